//! The routes that take events, and read them back.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::{IntoResponse, Response};

use super::parameters::Parameters;
use super::read::{parse_matchers, parse_range};
use super::reply::{Reply, run_query};
use super::write::{count_refusal, precision, with_error};
use super::{Api, ApiError, Caller, Shared, body, guard};
use crate::ingest::{EventFailure, EventOrigin};
use crate::model::Reason;
use crate::model::labels::{ExtraLabel, check_extra};
use crate::model::time::Unit;
use crate::protocol::json::EventParser;
use crate::query::{EventCursor, EventQuery, Warnings};
use crate::telemetry::Protocol;

/// A request whose body has been read.
struct Post {
    origin: EventOrigin,
    precision: Option<Unit>,
    body: body::Body,
}

pub async fn post(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let count_refusal = count_refusal(&api, Protocol::EVENTS);
    let post = read_post(&api, request).await.inspect_err(&count_refusal)?;
    let parser = EventParser::new(&post.body, post.precision);
    let parser = parser.map_err(|refusal| ApiError::bad_request(refusal.cause)).inspect_err(&count_refusal)?;
    let receipt = api.events.write(parser, &post.origin).await?;
    if receipt.accepted == 0 && receipt.rejected > 0 {
        return Ok(with_error(format!("no event was usable: {}", receipt.errors.join("; ")), &receipt));
    }
    Ok(Json(receipt).into_response())
}

async fn read_post(api: &Api, request: Request) -> Result<Post, ApiError> {
    let parameters = Parameters::of(request.uri());
    let precision = parameters.read("precision", precision)?.flatten();
    let mut extra_labels: Vec<ExtraLabel> = parameters.all("extra_label")?;
    check_extra(&mut extra_labels).map_err(|error| ApiError::bad_request(format!("parameter extra_label: {error}")))?;
    let origin = EventOrigin { sender: guard::sender(&request), extra_labels };
    Ok(Post { origin, precision, body: body::read(api, request).await? })
}

impl From<EventFailure> for ApiError {
    fn from(failure: EventFailure) -> Self {
        match failure.reason() {
            Reason::WrongType => Self::bad_request(failure),
            _ => Self::unavailable(failure),
        }
    }
}

pub async fn list(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    let parameters = Parameters::of(&uri).allow_only(&["from", "to", "match", "kind", "limit", "cursor"])?;
    run_query(&caller, read_page(caller.clone(), parameters)).await
}

async fn read_page(caller: Caller, parameters: Parameters) -> Result<Reply, ApiError> {
    let parse_cursor = |text: &str| EventCursor::parse(text).ok_or("it is not the `next` of an earlier page");
    let query = EventQuery {
        range: parse_range(&parameters, None)?,
        matchers: parse_matchers(&parameters)?,
        kinds: parameters.all("kind")?,
        limit: parameters.count("limit")?,
        cursor: parameters.read("cursor", parse_cursor)?,
    };
    let warnings = Warnings::default();
    let page = caller.queries.events(&query, &warnings).await?;
    Reply::json(&page, &warnings)
}

//! The routes that take JSON samples and line protocol.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::parameters::Parameters;
use super::{Api, ApiError, Shared, body};
use crate::config::OnSkew;
use crate::ingest::{Delivery, Origin, Receipt};
use crate::model::excerpt;
use crate::model::time::Unit;
use crate::protocol::json::JsonParser;
use crate::protocol::line::LineParser;
use crate::telemetry::Protocol;

/// A write whose body has been read.
pub struct Write {
    pub body: body::Body,
    precision: Option<Unit>,
    pub origin: Origin,
}

impl Write {
    pub async fn read(api: &Api, request: Request, protocol: Protocol) -> Result<Self, ApiError> {
        let read = async {
            let parameters = Parameters::of(request.uri());
            let on_skew = parameters.read("on_skew", |text| match text {
                "correct" => Ok(OnSkew::Correct),
                "reject" => Ok(OnSkew::Reject),
                _ => Err(format!("{} is neither correct nor reject", excerpt(text))),
            })?;
            // Remote write carries history, which must not be moved to the present.
            let usual =
                if protocol == Protocol::REMOTE_WRITE { OnSkew::Reject } else { api.serving.config.clock.on_skew };
            let on_skew = on_skew.unwrap_or(usual);
            let origin = Origin { protocol, delivery: Delivery::Request, on_skew };
            Ok(Self { precision: parameters.get("precision")?, origin, body: body::read(api, request).await? })
        };
        // How many points it held is unknown, so it counts as one.
        read.await.inspect_err(|error: &ApiError| api.serving.metrics.refuse(protocol, error.reason(), 1, &error.cause))
    }
}

pub async fn lines(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let Write { body, precision, origin } = Write::read(&api, request, Protocol::LINE_HTTP).await?;
    let receipt = api.ingest.write(LineParser::new(&body, precision), body.len(), origin).await?;
    Ok(match receipt.rejected {
        0 => answer(&receipt, StatusCode::NO_CONTENT),
        // Influx clients know by these words that the rest was stored.
        _ => refusal(&receipt, "partial write"),
    })
}

pub async fn samples(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let Write { body, precision, origin } = Write::read(&api, request, Protocol::JSON).await?;
    let receipt = api.ingest.write(JsonParser::new(&body, precision), body.len(), origin).await?;
    // Telegraf would send a body that got 400 again for ever, so one good sample makes it a success.
    Ok(match receipt {
        Receipt { accepted: 0, rejected: 1.., .. } => refusal(&receipt, "no sample was usable"),
        _ => answer(&receipt, Json(&receipt)),
    })
}

pub fn answer(receipt: &Receipt, reply: impl IntoResponse) -> Response {
    ((receipt.corrected > 0).then_some([("x-tidegate-corrected", receipt.corrected)]), reply).into_response()
}

pub fn refusal(receipt: &Receipt, summary: &str) -> Response {
    #[derive(Serialize)]
    struct Refused<'a> {
        error: String,
        #[serde(flatten)]
        receipt: &'a Receipt,
    }
    let error = format!("{summary}: {}", receipt.errors.join("; "));
    answer(receipt, (StatusCode::BAD_REQUEST, Json(Refused { error, receipt })))
}

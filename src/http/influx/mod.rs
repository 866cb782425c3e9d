//! The calls that Influx clients make before they write, and the database that a write names.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use super::parameters::Parameters;
use super::{ApiError, Shared, body};
use crate::model::limits;

/// Clients choose their API by this header. 1.8 is the version that has both write routes.
const VERSION_HEADER: (&str, &str) = ("x-influxdb-version", "1.8.10");
/// Bounds the reply to a request with very many statements.
const MAX_RESULTS: usize = 100;

pub async fn ping() -> impl IntoResponse {
    (StatusCode::NO_CONTENT, [VERSION_HEADER])
}

/// A database needs no setting up, so creating one succeeds and the list of them is empty.
pub async fn query(State(api): Shared, request: Request) -> Result<impl IntoResponse, ApiError> {
    let in_url: Option<String> = Parameters::of(request.uri()).get("q")?;
    let form = body::read(&api, request).await?;
    let in_form = Parameters::parse(&form).get("q")?;
    let text = in_url.or(in_form).ok_or_else(|| ApiError::bad_request("parameter q is missing"))?;
    let text = text.to_lowercase();
    let statements = text.split(';').filter(|statement| !statement.trim().is_empty());
    if !statements.clone().all(is_handshake) {
        return Err(ApiError::bad_request("tidegate does not run InfluxQL: read points with GET /v1/query"));
    }
    let result_count = statements.take(MAX_RESULTS).count();
    let results: Vec<_> = (0..result_count).map(|number| json!({"statement_id": number})).collect();
    Ok(([VERSION_HEADER], Json(json!({"results": results}))))
}

/// `statement` must be in lower case.
fn is_handshake(statement: &str) -> bool {
    let first_words: Vec<&str> = statement.split_whitespace().take(2).collect();
    matches!(first_words[..], ["create", "database"] | ["show", "databases"])
}

/// The `bucket` or `db` of a write. A retention policy holds series of its own, so any but the default one is part of
/// the name, as in InfluxDB 2's `database/policy`.
pub fn database(parameters: &Parameters) -> Result<Option<String>, ApiError> {
    let bucket: Option<String> = parameters.get("bucket")?;
    let Some(mut name) = bucket.or(parameters.get("db")?) else { return Ok(None) };
    if let Some(policy) = parameters.get::<String>("rp")? {
        name = format!("{name}/{policy}");
    }
    if name.len() > limits::NAME_BYTES {
        let cause = format!("the database's name is longer than the limit of {} bytes", limits::NAME_BYTES);
        return Err(ApiError::bad_request(cause));
    }
    let name = name.strip_suffix("/autogen").or(name.strip_suffix('/')).unwrap_or(&name);
    Ok((!name.is_empty()).then(|| name.into()))
}

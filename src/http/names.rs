//! The routes that list names.

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use serde_json::json;

use super::parameters::Parameters;
use super::reply::Reply;
use super::{Api, ApiError, Shared, read};
use crate::query::Kind;

pub async fn metrics(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    list(&api, Kind::Metrics, &parameters(&uri, &[])?).await
}

pub async fn fields(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    let parameters = parameters(&uri, &["metric"])?;
    parameters.require("metric")?;
    list(&api, Kind::Fields, &parameters).await
}

pub async fn labels(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    list(&api, Kind::Labels, &parameters(&uri, &["metric", "match"])?).await
}

pub async fn values(State(api): Shared, uri: Uri) -> Result<Response, ApiError> {
    let parameters = parameters(&uri, &["label", "metric", "match"])?;
    list(&api, Kind::Values { label: parameters.require("label")? }, &parameters).await
}

fn parameters(uri: &Uri, own: &[&str]) -> Result<Parameters, ApiError> {
    Parameters::of(uri).allow_only(&[own, &["search", "from", "to", "limit", "cursor"]].concat())
}

async fn list(api: &Api, kind: Kind, parameters: &Parameters) -> Result<Response, ApiError> {
    let search: String = parameters.get("search")?.unwrap_or_default();
    let (names, next) = api.queries.list(&kind, &read::query(parameters, None)?, &search).await?;
    Reply::json(&json!({"names": names, "next": next}))?.send(api)
}

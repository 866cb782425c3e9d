//! The routes that list names.

use axum::http::Uri;
use axum::response::Response;
use serde_json::json;

use super::parameters::Parameters;
use super::reply::{Reply, run_query};
use super::{ApiError, Caller, read};
use crate::query::{NameKind, Warnings};

pub async fn metrics(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    list(&caller, NameKind::Metrics, parameters(&uri, &[])?).await
}

pub async fn fields(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    let parameters = parameters(&uri, &["metric"])?;
    parameters.require("metric")?;
    list(&caller, NameKind::Fields, parameters).await
}

pub async fn labels(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    list(&caller, NameKind::Labels, parameters(&uri, &["metric", "match"])?).await
}

pub async fn values(caller: Caller, uri: Uri) -> Result<Response, ApiError> {
    let parameters = parameters(&uri, &["label", "metric", "match"])?;
    list(&caller, NameKind::Values { label: parameters.require("label")? }, parameters).await
}

/// Allows the route's `own` parameters, and those that all lists take.
fn parameters(uri: &Uri, own: &[&str]) -> Result<Parameters, ApiError> {
    Parameters::of(uri).allow_only(&[own, &["search", "from", "to", "limit", "cursor"]].concat())
}

async fn list(caller: &Caller, kind: NameKind, parameters: Parameters) -> Result<Response, ApiError> {
    run_query(caller, find_names(caller.clone(), kind, parameters)).await
}

async fn find_names(caller: Caller, kind: NameKind, parameters: Parameters) -> Result<Reply, ApiError> {
    let search: String = parameters.get("search")?.unwrap_or_default();
    let query = read::parse_query(&parameters, None)?;
    let warnings = Warnings::default();
    let (names, next) = caller.queries.list_names(&kind, &query, &search, &warnings).await?;
    Reply::json(&json!({"names": names, "next": next}), &warnings)
}

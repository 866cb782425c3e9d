//! The routes for probes and scrapers.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{ApiError, Shared};
use crate::ingest::Unavailable;

/// The bodies of this and of `ready` are in the shape that Influx's v2 clients expect.
pub async fn health() -> Json<Value> {
    Json(json!({"name": "tidegate", "status": "pass", "version": env!("CARGO_PKG_VERSION")}))
}

pub async fn ready(State(api): Shared) -> Result<Json<Value>, ApiError> {
    if api.serving.stop.is_cancelled() {
        return Err(Unavailable::stopping().into());
    }
    api.ingest.readiness()?;
    Ok(Json(json!({"status": "ready"})))
}

pub async fn metrics(State(api): Shared) -> Result<impl IntoResponse, ApiError> {
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], api.serving.metrics.render().map_err(ApiError::internal)?))
}

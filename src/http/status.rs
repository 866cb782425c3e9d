//! The routes about the daemon itself, for probes, scrapers and the explorer.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::Extensions;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::core::Collector;
use serde_json::{Value, json};

use super::{ApiError, Caller, Shared, guard};
use crate::ingest::Unavailable;
use crate::model::time;

/// This reply and that of `ready` are in the shape that Influx's v2 clients expect.
pub async fn health() -> Json<Value> {
    Json(json!({"name": "tidegate", "status": "pass", "version": env!("CARGO_PKG_VERSION")}))
}

pub async fn ready(State(api): Shared) -> Result<Json<Value>, ApiError> {
    if api.serving.stop.is_cancelled() {
        return Err(Unavailable::stopping().into());
    }
    Ok(Json(match api.ingest.readiness()? {
        None => json!({"status": "ready"}),
        Some(warning) => json!({"status": "ready", "warnings": [warning]}),
    }))
}

pub async fn metrics(State(api): Shared) -> Result<impl IntoResponse, ApiError> {
    // Polling keeps the figures about Redis fresh for the next scrape.
    api.ingest.poll_health();
    let text = api.serving.metrics.render().map_err(ApiError::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

/// The figures that the explorer shows about the daemon.
pub async fn summary(caller: Caller, extensions: Extensions) -> Json<Value> {
    let api = &caller.api;
    let metrics = &api.serving.metrics;
    let now = time::now();
    let skewed = api.ingest.skewed(caller.team(), now).into_iter().map(|(series, seconds)| {
        let labels: BTreeMap<_, _> = series.labels().collect();
        json!({"metric": series.metric(), "labels": labels, "offset_seconds": seconds})
    });
    Json(json!({
        "time": now / time::MILLISECOND,
        "points_accepted": total(&metrics.accepted),
        "queue_points": metrics.queue_points.get(),
        "spool_bytes": metrics.spool_bytes.get(),
        "redis": {
            "up": api.ingest.poll_health().error().is_none(),
            "memory_used_bytes": total(&metrics.redis_memory_used),
            "memory_max_bytes": total(&metrics.redis_memory_max),
        },
        "signed_in_as": guard::signed_in_as(&extensions),
        "skewed": skewed.collect::<Value>(),
    }))
}

/// A counter or a gauge, summed over its labels.
fn total(metric: &impl Collector) -> u64 {
    let families = metric.collect();
    let samples = families.iter().flat_map(|family| family.get_metric());
    samples.map(|sample| sample.get_counter().get_value() + sample.get_gauge().get_value()).sum::<f64>() as u64
}

//! The routes that say what the server is and holds, and those that clients only probe.

use axum::Json;
use axum::extract::Request;
use axum::response::Response;
use serde_json::{Value, json};

use super::failure::Failure;
use super::listings::scope;
use super::respond;
use crate::http::Caller;
use crate::model::time::{self, DAY, MILLISECOND};
use crate::query::Scope;

/// Clients choose their features by this, so it is the version of Prometheus whose language and API are served.
const PROMETHEUS_VERSION: &str = "3.14.0";
const DEFAULT_LIST_LENGTH: usize = 10;

pub async fn build() -> Json<Value> {
    let revision = concat!("tidegate ", env!("CARGO_PKG_VERSION"));
    success(json!({
        "version": PROMETHEUS_VERSION, "revision": revision, "branch": "", "buildUser": "", "buildDate": "", "goVersion": "",
    }))
}

/// vmalert or Grafana evaluates the rules, so the daemon has none.
pub async fn rules() -> Json<Value> {
    success(json!({"groups": []}))
}

/// Exemplars are not stored.
pub async fn exemplars() -> Json<Value> {
    success(json!([]))
}

fn success(data: Value) -> Json<Value> {
    Json(json!({"status": "success", "data": data}))
}

pub async fn tsdb(caller: Caller, request: Request) -> Result<Response, Failure> {
    respond(caller, request, async |call| {
        let now = time::now() / MILLISECOND;
        let start = call.form.time("start")?.unwrap_or(now - DAY / MILLISECOND);
        let end = call.form.time("end")?;
        let scope = Scope { range: start..=end.unwrap_or(i64::MAX), ..scope(&call)? };
        let counts = call.queries.cardinality(&scope, call.form.limit()?.unwrap_or(DEFAULT_LIST_LENGTH)).await?;
        let list = |counts: &[(String, usize)]| {
            Value::from_iter(counts.iter().map(|(name, count)| json!({"name": name, "value": count})))
        };
        call.success(&json!({
            "headStats": {
                "numSeries": counts.series,
                "numLabelPairs": counts.label_pairs,
                "chunkCount": 0,
                "minTime": start,
                "maxTime": end.unwrap_or(now),
            },
            "seriesCountByMetricName": list(&counts.series_by_metric),
            "labelValueCountByLabelName": list(&counts.values_by_label),
            "memoryInBytesByLabelName": list(&counts.bytes_by_label),
            "seriesCountByLabelValuePair": list(&counts.series_by_pair),
        }))
    })
    .await
}

//! The routes that take what an exporter would expose to Prometheus: Pushgateway's, and VictoriaMetrics' import.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;

use super::parameters::Parameters;
use super::write::{Write, answer_whole_or_partial, count_refusal};
use super::{Api, ApiError, Shared, body};
use crate::ingest::Receipt;
use crate::model::labels::ExtraLabel;
use crate::model::time;
use crate::protocol::grouping_key;
use crate::protocol::prometheus_protobuf::Families;
use crate::protocol::prometheus_text::{self, Dialect, PrometheusTextParser};
use crate::protocol::stamped::Stamped;
use crate::telemetry::Protocol;

pub async fn import(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let receipt = store(&api, request, Protocol::PROMETHEUS_TEXT, Vec::new()).await?;
    Ok(answer_whole_or_partial(&receipt, StatusCode::NO_CONTENT))
}

pub async fn push(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let labels = grouping_labels(&request).inspect_err(count_refusal(&api, Protocol::PUSHGATEWAY))?;
    let receipt = store(&api, request, Protocol::PUSHGATEWAY, labels).await?;
    // Prometheus's Go client takes 204 for a failure.
    Ok(answer_whole_or_partial(&receipt, StatusCode::OK))
}

/// A job deletes its group so that a Pushgateway stops repeating it. Nothing is repeated here, so that is done already.
pub async fn delete_group(request: Request) -> Result<StatusCode, ApiError> {
    grouping_labels(&request)?;
    Ok(StatusCode::ACCEPTED)
}

fn grouping_labels(request: &Request) -> Result<Vec<ExtraLabel>, ApiError> {
    let (_, key) = request.uri().path().split_once("/metrics/").unwrap_or_default();
    grouping_key::parse(key).map_err(|error| ApiError::bad_request(format!("the path: {error}")))
}

async fn store(api: &Api, request: Request, protocol: Protocol, labels: Vec<ExtraLabel>) -> Result<Receipt, ApiError> {
    let content_type = body::header(request.headers(), CONTENT_TYPE);
    let time = Parameters::of(request.uri()).read("timestamp", |text| time::parse(text, None));
    let time = time.inspect_err(count_refusal(api, protocol))?;
    let write = Write::read_with_labels(api, request, protocol, labels).await?;
    if content_type.starts_with("application/vnd.google.protobuf") {
        store_protobuf(api, &write, protocol).await
    } else {
        store_text(api, &write, dialect(&content_type), time).await
    }
}

fn dialect(content_type: &str) -> Dialect {
    if content_type.starts_with("application/openmetrics-text") {
        Dialect::OpenMetrics
    } else if content_type.starts_with("text/plain") && content_type.contains("version=") {
        Dialect::Prometheus
    } else {
        Dialect::Unstated
    }
}

async fn store_text(api: &Api, write: &Write, dialect: Dialect, time: Option<i64>) -> Result<Receipt, ApiError> {
    let parser = PrometheusTextParser::new(&write.body, dialect).with_precision(write.precision);
    let receipt = write.store(api, Stamped { parser, time }, write.body.len()).await?;
    prometheus_text::visit_metadata(&write.body, |metric, metadata| write.note_metadata(api, metric, metadata));
    api.serving.metrics.exemplars_dropped.inc_by(prometheus_text::count_exemplars(&write.body) as u64);
    Ok(receipt)
}

async fn store_protobuf(api: &Api, write: &Write, protocol: Protocol) -> Result<Receipt, ApiError> {
    let damaged = |damage| ApiError::bad_request(format!("the body is not delimited MetricFamily messages: {damage}"));
    let families = Families::new(&write.body).map_err(damaged).inspect_err(count_refusal(api, protocol))?;
    let receipt = write.store(api, families.parser(), write.body.len()).await?;
    families.visit_metadata(|metric, metadata| write.note_metadata(api, metric, metadata));
    api.serving.metrics.exemplars_dropped.inc_by(families.exemplars as u64);
    Ok(receipt)
}

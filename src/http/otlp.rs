//! OpenTelemetry's OTLP, over HTTP and over gRPC.

use std::fmt::Display;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;

use super::body::{self, Body};
use super::write::{Write, answer, count_refusal};
use super::{Api, ApiError, Shared, grpc};
use crate::ingest::{Receipt, Unavailable};
use crate::model::Reason;
use crate::protocol::otlp::{self, ExportRequest};
use crate::telemetry::Protocol;

const PROTOCOL: Protocol = Protocol::OTLP;
/// A histogram's buckets take few bytes each, and each becomes a point with all the labels.
const EXPANSION: usize = 4;

pub async fn export(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let content_type = body::header(request.headers(), CONTENT_TYPE);
    let mut write = Write::read(&api, request, PROTOCOL).await?;
    // No protobuf request starts with a brace.
    let is_json = content_type.contains("json") || write.body.starts_with(b"{");
    if is_json {
        let converted = otlp::json::to_protobuf(&std::mem::take(&mut write.body)).map_err(unreadable);
        let held = converted.and_then(|converted| Body::holding(&api, &converted));
        write.body = held.inspect_err(count_refusal(&api, PROTOCOL))?;
    }
    let receipt = store(&api, &write).await?;
    let reply = otlp::reply(receipt.rejected, &receipt.errors.join("; "), is_json);
    let content_type = if is_json { "application/json" } else { "application/x-protobuf" };
    Ok(answer(&receipt, ([(CONTENT_TYPE, content_type)], reply)))
}

pub async fn export_over_grpc(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    if !grpc::is_call(&request) {
        let cause = "this route takes application/grpc over HTTP/2: other exporters send to /v1/metrics";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause))
            .inspect_err(count_refusal(&api, PROTOCOL));
    }
    let encoding = body::header(request.headers(), grpc::ENCODING);
    let mut write = Write::read(&api, request, PROTOCOL).await?;
    let message = grpc::read_message(&api, std::mem::take(&mut write.body), &encoding).await;
    write.body = message.inspect_err(count_refusal(&api, PROTOCOL))?;
    let receipt = store(&api, &write).await?;
    let reply = otlp::reply(receipt.rejected, &receipt.errors.join("; "), false);
    Ok(answer(&receipt, grpc::success(&reply)))
}

/// The body of `write` is protobuf.
async fn store(api: &Api, write: &Write) -> Result<Receipt, ApiError> {
    let metrics = &api.serving.metrics;
    let request = ExportRequest::new(&write.body).map_err(unreadable).inspect_err(count_refusal(api, PROTOCOL))?;
    let listed = &api.serving.config.otlp.resource_labels.0;
    let count = |cause: &Unavailable| metrics.refuse(PROTOCOL, Reason::Unavailable, 1, cause);
    let owners = api.ingest.owners(&request.candidates(listed), write.team()).await.inspect_err(count)?;
    let receipt = write.store(api, request.parser(listed, &owners), EXPANSION * write.body.len()).await?;
    request.visit_metadata(|metric, metadata| write.note_metadata(api, metric, metadata));
    metrics.exemplars_dropped.inc_by(request.exemplars as u64);
    Ok(receipt)
}

fn unreadable(cause: impl Display) -> ApiError {
    ApiError::bad_request(format!("the body is not an OTLP request for metrics: {cause}"))
}

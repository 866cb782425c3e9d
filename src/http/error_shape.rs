//! Gives an error the shape that its client reads. Routes and guards all answer with `{"error":"<cause>"}`, and need
//! not know who asked.

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value};

use super::error::RETRY_AFTER_SECONDS;
use super::{body, grpc};
use crate::protocol::rpc_status::{Code, Status};

enum Shape {
    Grpc,
    OtlpProtobuf,
    OtlpJson,
    InfluxV2,
}

impl Shape {
    /// `None` for a client that reads the usual shape.
    fn wanted_by(request: &Request) -> Option<Self> {
        if grpc::is_call(request) {
            return Some(Self::Grpc);
        }
        let is_protobuf = || body::header(request.headers(), CONTENT_TYPE).contains("protobuf");
        match request.uri().path() {
            "/v1/metrics" | "/v1/traces" | "/v1/logs" if is_protobuf() => Some(Self::OtlpProtobuf),
            "/v1/metrics" | "/v1/traces" | "/v1/logs" => Some(Self::OtlpJson),
            path if path.starts_with("/api/v2/") => Some(Self::InfluxV2),
            _ => None,
        }
    }
}

pub async fn reshape_errors(request: Request, next: Next) -> Response {
    let shape = Shape::wanted_by(&request);
    let response = next.run(request).await;
    match shape {
        Some(shape) if !response.status().is_success() => reshape(response, shape).await,
        _ => response,
    }
}

async fn reshape(response: Response, shape: Shape) -> Response {
    let (mut head, json) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_TYPE);
    let json = to_bytes(json, usize::MAX).await.unwrap_or_default();
    let mut members: Map<String, Value> = serde_json::from_slice(&json).unwrap_or_default();
    let message = members.get("error").and_then(Value::as_str).unwrap_or_default().to_owned();
    let code = rpc_code(head.status);
    let retry_after_seconds = (code == Code::Unavailable).then_some(RETRY_AFTER_SECONDS);
    let status = Status { code, message: &message, retry_after_seconds };
    let json_code = match shape {
        Shape::Grpc => return grpc::failure(&status),
        Shape::OtlpProtobuf => {
            return (head, [(CONTENT_TYPE, "application/x-protobuf")], status.to_protobuf()).into_response();
        }
        Shape::OtlpJson => Value::from(code as u8),
        Shape::InfluxV2 => Value::from(influx_code(head.status)),
    };
    members.insert("code".into(), json_code);
    members.insert("message".into(), message.into());
    (head, Json(members)).into_response()
}

fn rpc_code(status: StatusCode) -> Code {
    match status {
        StatusCode::BAD_REQUEST => Code::InvalidArgument,
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::UNSUPPORTED_MEDIA_TYPE => {
            Code::Unimplemented
        }
        StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
        StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
        _ => Code::Internal,
    }
}

/// InfluxDB 2's API has a fixed list of these.
fn influx_code(status: StatusCode) -> &'static str {
    match status {
        StatusCode::BAD_REQUEST => "invalid",
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::FORBIDDEN => "forbidden",
        StatusCode::NOT_FOUND => "not found",
        StatusCode::METHOD_NOT_ALLOWED => "method not allowed",
        StatusCode::PAYLOAD_TOO_LARGE => "request too large",
        StatusCode::UNSUPPORTED_MEDIA_TYPE => "unsupported media type",
        StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        _ => "internal error",
    }
}

//! As much of gRPC as a call with one request and one reply needs: a message's framing, and the call's status.

use std::convert::Infallible;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::{self, Body};
use super::{Api, ApiError};
use crate::protocol::rpc_status::Status;

pub const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const REPLY_HEADERS: [(&str, &str); 2] =
    [("content-type", "application/grpc"), ("grpc-accept-encoding", "gzip,deflate,snappy,zstd")];
/// A message follows a byte that says whether it is compressed, and four that give its length.
const PREFIX_BYTES: usize = 5;
const ESCAPED_IN_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

pub fn is_call(request: &Request) -> bool {
    let content_type = || body::header(request.headers(), CONTENT_TYPE);
    request.version() == Version::HTTP_2 && matches!(&*content_type(), "application/grpc" | "application/grpc+proto")
}

/// The one message in a call's body, unpacked. `encoding` is the value of [`ENCODING`].
pub async fn read_message(api: &Api, mut framed: Body, encoding: &str) -> Result<Body, ApiError> {
    let is_compressed = match framed.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[flag @ (0 | 1), a, b, c, d], message))
            if u32::from_be_bytes([a, b, c, d]) as usize == message.len() =>
        {
            flag == 1
        }
        _ => return Err(ApiError::bad_request("the body is not one whole gRPC message")),
    };
    framed.remove_prefix(PREFIX_BYTES);
    if !is_compressed {
        return Ok(framed);
    }
    let encoding = body::Encoding::named(encoding)?;
    encoding.unpack(api, framed).await
}

pub fn success(message: &[u8]) -> Response {
    let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
    let trailers = HeaderMap::from_iter([(STATUS, HeaderValue::from(0))]);
    // A stream has no Content-Length. A client that is told one may stop reading before the trailers.
    let frames = [Frame::data(Bytes::from(framed)), Frame::trailers(trailers)];
    let body = StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>)));
    (REPLY_HEADERS, axum::body::Body::new(body)).into_response()
}

/// A failed call has no body, and its HTTP status is 200.
pub fn failure(status: &Status) -> Response {
    let headers = [
        (STATUS, (status.code as u8).to_string()),
        (HeaderName::from_static("grpc-message"), utf8_percent_encode(status.message, ESCAPED_IN_MESSAGE).to_string()),
        (HeaderName::from_static("grpc-status-details-bin"), STANDARD_NO_PAD.encode(status.to_protobuf())),
    ];
    (StatusCode::OK, REPLY_HEADERS, headers).into_response()
}

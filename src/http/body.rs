//! Reads and unpacks a request's body, within the limit on one body and the budget for all.

use std::fmt::Display;
use std::io::Read;
use std::ops::Deref;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header::{CONTENT_ENCODING, USER_AGENT};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use tokio::sync::OwnedSemaphorePermit;

use super::{Api, ApiError};
use crate::model::excerpt;

/// This much is unpacked between yields to other tasks.
const UNPACK_STEP_BYTES: usize = 64 << 10;
/// At best, three bytes of snappy stand for 64.
const MAX_SNAPPY_RATIO: usize = 22;
/// Framed snappy starts with these bytes, and no valid snappy block does.
const FRAMED_SNAPPY_MAGIC: &[u8] = b"\xff\x06\0\0sNaPpY";

/// Bytes that count against `limits.bodies` until they are dropped.
#[derive(Default)]
pub struct Body {
    bytes: Vec<u8>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A header's value, trimmed and in lower case. It is empty if the header is missing.
pub fn header(headers: &HeaderMap, name: HeaderName) -> String {
    let Some(value) = headers.get(name) else { return String::new() };
    String::from_utf8_lossy(value.as_bytes()).trim().to_lowercase()
}

pub async fn read(api: &Api, request: Request) -> Result<Body, ApiError> {
    let is_vmagent = header(request.headers(), USER_AGENT).starts_with("vmagent");
    match receive_and_unpack(api, request).await {
        // After a 413, vmagent would send the same body again for ever.
        Err(error) if is_vmagent && error.status == StatusCode::PAYLOAD_TOO_LARGE => {
            Err(ApiError::bad_request(error.cause))
        }
        outcome => outcome,
    }
}

async fn receive_and_unpack(api: &Api, request: Request) -> Result<Body, ApiError> {
    let encoding = Encoding::named(&header(request.headers(), CONTENT_ENCODING))?;
    encoding.unpack(api, receive(api, request).await?).await
}

/// How a body is compressed.
#[derive(Clone, Copy)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
    Snappy,
    Zstd,
}

impl Encoding {
    pub fn named(name: &str) -> Result<Self, ApiError> {
        match name {
            "" | "identity" => Ok(Self::Identity),
            "gzip" | "x-gzip" => Ok(Self::Gzip),
            "deflate" | "zlib" => Ok(Self::Deflate),
            "snappy" | "x-snappy-framed" => Ok(Self::Snappy),
            "zstd" => Ok(Self::Zstd),
            _ => {
                let cause = format!("the encoding {} is not one of gzip, deflate, snappy, zstd", excerpt(name));
                Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause))
            }
        }
    }

    pub async fn unpack(self, api: &Api, packed: Body) -> Result<Body, ApiError> {
        match self {
            Self::Identity => Ok(packed),
            Self::Gzip => unpack(api, "gzip", MultiGzDecoder::new(&*packed)).await,
            Self::Deflate => unpack_deflate(api, &packed).await,
            Self::Snappy => unpack_snappy(api, &packed).await,
            Self::Zstd => unpack_zstd(api, &packed).await,
        }
    }
}

async fn receive(api: &Api, request: Request) -> Result<Body, ApiError> {
    let mut incoming = request.into_body();
    let declared = incoming.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    check_size(api, declared.unwrap_or(0))?;
    let receive_all = async {
        let mut body = Body::default();
        while let Some(frame) = incoming.frame().await {
            let frame = frame.map_err(|error| ApiError::bad_request(format!("the body was cut short: {error}")))?;
            if let Some(data) = frame.data_ref() {
                body.push(api, data, declared)?;
            }
        }
        Ok(body)
    };
    let client_timeout = api.serving.config.limits.client_timeout;
    tokio::time::timeout(client_timeout.get(), receive_all).await.unwrap_or_else(|_| {
        let cause = format!("the body did not arrive within limits.client_timeout = {client_timeout}");
        // The status is not 408, because senders of remote write and OTLP must not retry that one.
        Err(ApiError::unavailable(cause))
    })
}

async fn unpack(api: &Api, format: &str, mut decoder: impl Read) -> Result<Body, ApiError> {
    let mut body = Body::default();
    let mut buffer = vec![0; UNPACK_STEP_BYTES];
    loop {
        match decoder.read(&mut buffer) {
            Ok(0) => return Ok(body),
            Ok(length) => body.push(api, &buffer[..length], None)?,
            Err(error) => return Err(ApiError::bad_request(format!("the body is not valid {format}: {error}"))),
        }
        tokio::task::consume_budget().await;
    }
}

/// HTTP's deflate is a zlib stream, but some clients send the bare stream that zlib wraps.
async fn unpack_deflate(api: &Api, mut packed: &[u8]) -> Result<Body, ApiError> {
    let body = if has_zlib_header(packed) {
        unpack(api, "deflate", ZlibDecoder::new(&mut packed)).await?
    } else {
        unpack(api, "deflate", DeflateDecoder::new(&mut packed)).await?
    };
    if !packed.is_empty() {
        return Err(ApiError::bad_request("the body is not valid deflate: bytes follow the end of the stream"));
    }
    Ok(body)
}

/// By RFC 1950, the header's two bytes name the method 8 and are a multiple of 31.
fn has_zlib_header(packed: &[u8]) -> bool {
    packed.first_chunk().is_some_and(|&header| header[0] & 0x0f == 8 && u16::from_be_bytes(header).is_multiple_of(31))
}

/// Prometheus sends snappy's block format. OpenTelemetry's Collector before 0.131 sends frames under the same name.
async fn unpack_snappy(api: &Api, packed: &[u8]) -> Result<Body, ApiError> {
    if packed.starts_with(FRAMED_SNAPPY_MAGIC) {
        return unpack(api, "snappy", snap::read::FrameDecoder::new(packed)).await;
    }
    unpack_snappy_block(api, packed)
}

/// A block starts with its unpacked size.
fn unpack_snappy_block(api: &Api, packed: &[u8]) -> Result<Body, ApiError> {
    let invalid = |cause: &dyn Display| ApiError::bad_request(format!("the body is not valid snappy: {cause}"));
    let size = snap::raw::decompress_len(packed).map_err(|error| invalid(&error))?;
    check_size(api, size)?;
    if size > MAX_SNAPPY_RATIO * packed.len() {
        return Err(invalid(&"it is too short for the size that it declares"));
    }
    let mut body = Body::default();
    body.reserve(api, size, Some(size))?;
    body.bytes.resize(size, 0);
    if !packed.is_empty() {
        snap::raw::Decoder::new().decompress(packed, &mut body.bytes).map_err(|error| invalid(&error))?;
    }
    Ok(body)
}

async fn unpack_zstd(api: &Api, packed: &[u8]) -> Result<Body, ApiError> {
    let declared = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten().unwrap_or(0);
    check_size(api, usize::try_from(declared).unwrap_or(usize::MAX))?;
    // The decoder's window takes memory only as it fills, and so no more than the body does.
    let decoder = zstd::Decoder::with_buffer(packed).map_err(ApiError::internal)?;
    unpack(api, "zstd", decoder).await
}

fn check_size(api: &Api, bytes: usize) -> Result<(), ApiError> {
    let limit = api.serving.config.limits.body;
    if bytes > limit.bytes() {
        let cause = format!("the body is larger than limits.body = {limit}: send smaller batches");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(())
}

impl Body {
    /// A copy of `bytes` that counts against the budget, for a body that has been converted to another format.
    pub fn holding(api: &Api, bytes: &[u8]) -> Result<Self, ApiError> {
        let mut body = Self::default();
        body.push(api, bytes, Some(bytes.len()))?;
        Ok(body)
    }

    pub fn remove_prefix(&mut self, bytes: usize) {
        self.bytes.drain(..bytes);
    }

    /// The budget is charged as bytes arrive, so a client cannot tie it up by declaring a size and sending little.
    fn push(&mut self, api: &Api, bytes: &[u8], declared: Option<usize>) -> Result<(), ApiError> {
        self.reserve(api, self.bytes.len() + bytes.len(), declared)?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Grows the capacity to at least `needed`. It doubles, but not beyond the `declared` size or `limits.body`.
    fn reserve(&mut self, api: &Api, needed: usize, declared: Option<usize>) -> Result<(), ApiError> {
        check_size(api, needed)?;
        let reserved = self.permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if needed <= reserved {
            return Ok(());
        }
        let max_capacity = declared.unwrap_or(api.serving.config.limits.body.bytes());
        let capacity = (2 * reserved).min(max_capacity).max(needed);
        let Ok(more) = api.body_budget.clone().try_acquire_many_owned((capacity - reserved) as u32) else {
            return Err(ApiError::unavailable("the bodies being read are at limits.bodies"));
        };
        match &mut self.permit {
            Some(permit) => permit.merge(more),
            None => self.permit = Some(more),
        }
        self.bytes.reserve_exact(capacity - self.bytes.len());
        Ok(())
    }
}

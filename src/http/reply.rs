//! Replies to reads: their formats, their share of memory, and their way through the cache.

use axum::body::Bytes;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use super::{Api, ApiError, REPLY_BYTES};
use crate::query::{Cursor, Page, Sheet};

/// A page's CSV is larger than the page when its series have little in common, as each lacks the others' columns.
const CSV_BYTES: usize = 64 << 20;

pub struct Reply {
    /// Only for CSV, which has no place for it in its body.
    next: Option<String>,
    content_type: String,
    body: Bytes,
}

impl Reply {
    pub fn new(content_type: &str, body: Vec<u8>) -> Self {
        Self { next: None, content_type: content_type.into(), body: body.into() }
    }

    pub fn json(reply: &impl Serialize) -> Result<Self, ApiError> {
        Ok(Self::new("application/json", serde_json::to_vec(reply).map_err(ApiError::internal)?))
    }

    pub fn csv(page: &Page) -> Result<Self, ApiError> {
        let mut body = Vec::new();
        for line in Sheet::new(&page.series).csv() {
            body.extend(line.bytes());
            if body.len() > CSV_BYTES {
                return Err(ApiError::bad_request(
                    "the CSV is over the limit of 64 MiB: name fewer fields, or lower limit",
                ));
            }
        }
        Ok(Self { next: page.next.as_ref().map(Cursor::text), ..Self::new("text/csv; charset=utf-8", body) })
    }

    /// It counts against the budget until its client has taken it.
    pub fn send(self, api: &Api) -> Result<Response, ApiError> {
        struct Held {
            bytes: Bytes,
            _room: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        let room = api.replies.clone().try_acquire_many_owned(self.body.len().min(REPLY_BYTES) as u32);
        let _room = room.map_err(|_| ApiError::passing("too many large replies are waiting for their clients"))?;
        let (next, body) = (self.next.map(|next| [("x-tidegate-next", next)]), Held { bytes: self.body, _room });
        Ok(([(CONTENT_TYPE, self.content_type)], next, Bytes::from_owner(body)).into_response())
    }

    fn pack(self) -> Vec<u8> {
        [format!("{}\n{}\n", self.content_type, self.next.unwrap_or_default()).as_bytes(), &self.body].concat()
    }

    fn unpack(packed: Bytes) -> Option<Self> {
        let mut parts = packed.splitn(3, |&byte| byte == b'\n');
        let mut line = || String::from_utf8(parts.next()?.into()).ok();
        let (content_type, next) = (line()?, Some(line()?).filter(|next| !next.is_empty()));
        Some(Self { next, content_type, body: packed.slice_ref(parts.next()?) })
    }
}

/// Sends what `compute` gives, or with the cache on, what it lately gave for the same request.
pub async fn cached(
    api: &Api,
    uri: &Uri,
    compute: impl Future<Output = Result<Reply, ApiError>>,
) -> Result<Response, ApiError> {
    let Some(cache) = &api.cache else { return compute.await?.send(api) };
    let (packed, hit) = cache.answer(question(uri).as_bytes(), async { Ok(compute.await?.pack()) }).await?;
    let reply =
        Reply::unpack(Bytes::from_owner(packed)).ok_or_else(|| ApiError::internal("a cached result is damaged"))?;
    Ok(([("x-tidegate-cache", if hit { "hit" } else { "miss" })], reply.send(api)?).into_response())
}

/// The request as it was written, so that `from=-1h` is the same question a moment later, but in one order and
/// spelling, and without its credentials.
fn question(uri: &Uri) -> String {
    let parameters = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let mut parameters: Vec<_> =
        parameters.filter(|(name, value)| !value.is_empty() && name != "u" && name != "p").collect();
    parameters.sort();
    let parameters = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    format!("{} {}?{parameters}", env!("CARGO_PKG_VERSION"), uri.path())
}

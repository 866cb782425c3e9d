//! Replies to reads: their formats, their share of memory, and their way through the cache.

use axum::body::{Body, Bytes};
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use super::parameters::Parameters;
use super::{Api, ApiError, Caller, REPLY_BUDGET_BYTES};
use crate::protocol::line::{self, LineWriter};
use crate::query::{Computed, Page, Sheet, SheetStyle, Warnings};

/// The version of [`Reply::pack`]. It is part of a cache key, so daemons that pack differently share no replies.
const PACKING_VERSION: u8 = 2;
/// CSV and line protocol can be far larger than their page, as each line repeats its series.
const MAX_TEXT_BYTES: usize = 64 << 20;

pub struct Reply {
    /// Names and values, in printable ASCII.
    headers: Vec<(String, String)>,
    body: Bytes,
    is_cacheable: bool,
}

impl Reply {
    /// `answer` is an object. It gets the member `warnings` if there are any.
    pub fn json(answer: &impl Serialize, warnings: &Warnings) -> Result<Self, ApiError> {
        #[derive(Serialize)]
        struct WithWarnings<'a, T> {
            #[serde(flatten)]
            answer: &'a T,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            warnings: Vec<String>,
        }
        let body = serde_json::to_vec(&WithWarnings { answer, warnings: warnings.sentences() });
        Ok(Self::new("application/json", body.map_err(ApiError::internal)?, warnings))
    }

    /// For JSON that has its warnings in it already.
    pub fn of_json_bytes(body: Vec<u8>) -> Self {
        Self::new("application/json", body, &Warnings::default())
    }

    /// A reply in a format that has no place for warnings. Few clients show headers, so an answer with a temporary
    /// warning is an error, unless the request has `partial=true`.
    pub fn with_warning_headers(
        content_type: &str,
        body: Vec<u8>,
        warnings: &Warnings,
        parameters: &Parameters,
    ) -> Result<Self, ApiError> {
        let accepts_partial = parameters.get("partial")?.unwrap_or(false);
        if warnings.any_is_temporary() && !accepts_partial {
            let reasons = warnings.sentences().join(" ");
            let cause =
                format!("the answer would not be whole. {reasons} Add partial=true to the URL to get the rest.");
            return Err(ApiError::unavailable(cause));
        }
        let mut reply = Self::new(content_type, body, warnings);
        for sentence in warnings.sentences() {
            reply.add_warning_header(&sentence);
        }
        Ok(reply)
    }

    fn new(content_type: &str, body: Vec<u8>, warnings: &Warnings) -> Self {
        let headers = vec![(CONTENT_TYPE.to_string(), content_type.into())];
        Self { headers, body: body.into(), is_cacheable: !warnings.any_is_temporary() }
    }

    pub fn csv(page: &Page, warnings: &Warnings, parameters: &Parameters) -> Result<Self, ApiError> {
        let mut body = Vec::new();
        for line in Sheet::of(SheetStyle::Csv, &page.series).with_header(&page.series) {
            body.extend(line.bytes());
            check_size(&body, "CSV")?;
        }
        Ok(Self::with_warning_headers("text/csv; charset=utf-8", body, warnings, parameters)?.with_next(page))
    }

    pub fn line_protocol(page: &Page, warnings: &Warnings, parameters: &Parameters) -> Result<Self, ApiError> {
        let mut body = Vec::new();
        let mut commented = 0;
        for (series, columns) in &page.series {
            let writer = LineWriter::new(series);
            for (time, fields) in columns.points() {
                commented += writer.write(&mut body, time, &fields).map_err(ApiError::internal)?;
                check_size(&body, "line protocol")?;
            }
        }
        let mut reply = Self::with_warning_headers("text/plain; charset=utf-8", body, warnings, parameters)?;
        if commented > 0 {
            reply.add_warning_header(&line::comment_warning(commented));
        }
        Ok(reply.with_next(page))
    }

    fn add_warning_header(&mut self, sentence: &str) {
        self.headers.push(("x-tidegate-warning".into(), printable(sentence)));
    }

    fn with_next(mut self, page: &Page) -> Self {
        self.headers.extend(page.next.iter().map(|next| ("x-tidegate-next".into(), next.text())));
        self
    }

    /// The body counts against the budget for replies until the client has taken it.
    pub fn into_response(self, api: &Api) -> Result<Response, ApiError> {
        let permits = self.body.len().min(REPLY_BUDGET_BYTES) as u32;
        let Ok(permit) = api.reply_budget.clone().try_acquire_many_owned(permits) else {
            return Err(ApiError::unavailable("too many large replies are waiting for their clients"));
        };
        let body = Bytes::from_owner(BudgetedBytes { bytes: self.body, _permit: permit });
        Ok((AppendHeaders(self.headers), Body::from(body)).into_response())
    }

    /// The form in which a reply is cached: a line for each header, an empty line, and the body.
    fn pack(self) -> Computed {
        let head = String::from_iter(self.headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
        Computed { answer: [head.as_bytes(), b"\n", &self.body].concat(), is_cacheable: self.is_cacheable }
    }

    fn unpack(packed: Bytes) -> Option<Self> {
        let head_length = memchr::memmem::find(&packed, b"\n\n")?;
        let mut headers = Vec::new();
        for line in str::from_utf8(&packed[..head_length]).ok()?.lines() {
            let (name, value) = line.split_once(':')?;
            headers.push((name.into(), value.into()));
        }
        Some(Self { headers, body: packed.slice(head_length + 2..), is_cacheable: false })
    }
}

fn check_size(body: &[u8], format: &str) -> Result<(), ApiError> {
    if body.len() <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(ApiError::bad_request(format!("the {format} is over the limit of 64 MiB: name fewer fields, or lower limit")))
}

/// Bytes that give their share of the budget back when they are dropped.
struct BudgetedBytes {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for BudgetedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Escapes all but printable ASCII, so that `text` can be a header's value.
fn printable(text: &str) -> String {
    let escape = |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_default().to_string() };
    text.chars().map(escape).collect()
}

/// Runs `compute` on the threads for queries, and answers with its reply.
pub async fn run_query(
    caller: &Caller,
    compute: impl Future<Output = Result<Reply, ApiError>> + Send + 'static,
) -> Result<Response, ApiError> {
    let reply = caller.queries.run(compute).await??;
    reply.into_response(&caller.api)
}

/// As [`run_query`], but if the cache is on, the reply may be one that was lately computed for the same request.
pub async fn run_cached_query(
    caller: &Caller,
    uri: &Uri,
    compute: impl Future<Output = Result<Reply, ApiError>> + Send + 'static,
) -> Result<Response, ApiError> {
    let Some(cache) = &caller.api.cache else { return run_query(caller, compute).await };
    let compute_packed = async {
        let reply = caller.queries.run(compute).await??;
        Ok(reply.pack())
    };
    let (packed, is_hit) = cache.get_or_compute(caller.team(), &canonical_request(uri), compute_packed).await?;
    let Some(reply) = Reply::unpack(Bytes::from_owner(packed)) else {
        return Err(ApiError::internal("a cached result is damaged"));
    };
    let outcome = if is_hit { "hit" } else { "miss" };
    Ok(([("x-tidegate-cache", outcome)], reply.into_response(&caller.api)?).into_response())
}

/// What identifies a request in the cache. Times stay as written, so `from=-1h` is the same request a moment later.
fn canonical_request(uri: &Uri) -> String {
    let parameters = Parameters::of(uri).canonical();
    format!("{} {PACKING_VERSION} {}?{parameters}", env!("CARGO_PKG_VERSION"), uri.path())
}

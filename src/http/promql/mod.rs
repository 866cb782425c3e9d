//! Prometheus's HTTP API for queries. docs/read/promql.md describes it.

mod encode;
mod failure;
mod form;
pub mod listings;
pub mod queries;
pub mod status;

use std::io::Write;

use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
use axum::response::{IntoResponse, Response};
use failure::Failure;
use flate2::Compression;
use flate2::write::GzEncoder;
use form::Form;
use tokio_util::sync::CancellationToken;

use super::reply::Reply;
use super::{ApiError, Caller, body};
use crate::model::{Budget, Charge};
use crate::query::{Queries, Warnings};

/// A shorter reply fits in one packet as it is.
const MIN_COMPRESSED_BYTES: usize = 1024;

/// One request, as its handler sees it on the threads for queries.
struct Call {
    queries: Queries,
    form: Form,
    budget: Budget,
    warnings: Warnings,
    /// It is cancelled once nobody waits for the reply.
    stop: CancellationToken,
}

/// The body of a success.
struct Json {
    bytes: Vec<u8>,
    _charge: Charge,
}

/// Reads the request's parameters, and runs `handle` within the limits on queries.
async fn respond<F>(
    Caller { api, queries }: Caller,
    request: Request,
    handle: impl FnOnce(Call) -> F + Send + 'static,
) -> Result<Response, Failure>
where
    F: Future<Output = Result<Json, Failure>> + Send + 'static,
{
    let takes_gzip = takes_gzip(request.headers());
    let form = Form::read(&api, request).await?;
    let timeout = form.timeout()?;
    let stop = CancellationToken::new();
    let _stop_on_drop = stop.clone().drop_guard();
    let call = Call { queries: queries.clone(), form, budget: queries.budget(), warnings: Warnings::default(), stop };
    let work = queries.run(async move {
        let json = handle(call).await?;
        let is_compressed = takes_gzip && json.bytes.len() >= MIN_COMPRESSED_BYTES;
        Ok::<_, Failure>((if is_compressed { gzip(&json.bytes)? } else { json.bytes }, is_compressed))
    });
    let (bytes, is_compressed) =
        tokio::time::timeout(timeout, work).await.map_err(|_| Failure::timed_out(timeout))???;
    let encoding = is_compressed.then_some([(CONTENT_ENCODING, "gzip")]);
    Ok((encoding, [(VARY, "Accept-Encoding")], Reply::of_json_bytes(bytes).into_response(&api)?).into_response())
}

fn takes_gzip(headers: &HeaderMap) -> bool {
    body::header(headers, ACCEPT_ENCODING).split(',').any(|choice| {
        let (name, weight) = choice.split_once(';').unwrap_or((choice, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        name.trim() == "gzip" && !is_refused
    })
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>, ApiError> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).map_err(ApiError::internal)
}

impl Call {
    /// Cuts a list to the parameter `limit`, with a warning if that leaves anything out.
    fn limited<T>(&self, mut items: Vec<T>) -> Result<Vec<T>, Failure> {
        if let Some(limit) = self.form.limit()?.filter(|&limit| limit < items.len()) {
            items.truncate(limit);
            self.warnings.add_truncated();
        }
        Ok(items)
    }

    fn success(&self, data: &impl serde::Serialize) -> Result<Json, Failure> {
        let mut out = encode::Encoder::begin(&self.budget);
        out.value(data)?;
        let (bytes, charge) = out.finish(&self.warnings.sentences(), &[])?;
        Ok(Json { bytes, _charge: charge })
    }
}

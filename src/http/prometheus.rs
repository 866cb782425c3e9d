//! Prometheus's remote write and remote read.

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use super::parameters::Parameters;
use super::reply::{Reply, run_query};
use super::write::{Write, answer_whole_or_partial, count_refusal};
use super::{ApiError, Caller, Shared, body};
use crate::model::{Reason, excerpt};
use crate::protocol::remote_read;
use crate::protocol::remote_write::{Version, WriteRequest};
use crate::query::Warnings;
use crate::telemetry::Protocol;

/// Each remote read holds its whole reply in memory.
pub const MAX_CONCURRENT_READS: usize = 4;
const PROTOCOL: Protocol = Protocol::REMOTE_WRITE;
const NO_HISTOGRAMS: &str = "native histograms are not stored: scrape them as classic histograms";

pub async fn write(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let metrics = &api.serving.metrics;
    let version = version(&body::header(request.headers(), CONTENT_TYPE)).inspect_err(count_refusal(&api, PROTOCOL))?;
    let write = Write::read(&api, snappy_by_default(request), PROTOCOL).await?;
    let damaged = |damage| ApiError::bad_request(format!("the body is not a remote write request: {damage}"));
    let request =
        WriteRequest::new(&write.body, version).map_err(damaged).inspect_err(count_refusal(&api, PROTOCOL))?;

    let known = api.ingest.known_series();
    let mut receipt = write.store(&api, request.parser(&known), write.body.len()).await?;
    request.visit_metadata(|metric, metadata| write.note_metadata(&api, metric, metadata));
    metrics.exemplars_dropped.inc_by(request.exemplars as u64);
    if request.histograms > 0 {
        metrics.refuse(PROTOCOL, Reason::Unsupported, request.histograms, NO_HISTOGRAMS);
        // Version 2.0 forbids a success here. In 1.0, a failure would have the sender count its samples as lost too.
        if version == Version::Two {
            receipt.rejected += request.histograms;
            receipt.errors.push(NO_HISTOGRAMS.into());
        }
    }
    // A sender takes a count of zero for a failure, even if the rules have dropped all its samples.
    let written = (version == Version::Two).then_some([
        ("x-prometheus-remote-write-samples-written", receipt.accepted + receipt.dropped),
        ("x-prometheus-remote-write-histograms-written", 0),
        ("x-prometheus-remote-write-exemplars-written", 0),
    ]);
    Ok((written, answer_whole_or_partial(&receipt, StatusCode::NO_CONTENT)).into_response())
}

pub async fn read(caller: Caller, request: Request) -> Result<Response, ApiError> {
    let parameters = Parameters::of(request.uri());
    let body = body::read(&caller.api, snappy_by_default(request)).await?;
    let _permit = caller.api.remote_reads.acquire().await;
    let reply = run_query(&caller, read_samples(caller.clone(), body, parameters)).await?;
    Ok(([(CONTENT_ENCODING, "snappy")], reply).into_response())
}

async fn read_samples(caller: Caller, body: body::Body, parameters: Parameters) -> Result<Reply, ApiError> {
    let warnings = Warnings::default();
    let mut reply = Vec::new();
    let mut sample_count = 0;
    for query in remote_read::read_request(&body).map_err(ApiError::bad_request)? {
        let series = caller.queries.prometheus_series(&query, &mut sample_count, &warnings).await?;
        remote_read::put_result(&mut reply, series);
    }
    let mut packed = snap::raw::Encoder::new().compress_vec(&reply).map_err(ApiError::internal)?;
    packed.shrink_to_fit();
    Reply::with_warning_headers("application/x-protobuf", packed, &warnings, &parameters)
}

/// Prometheus takes a body without Content-Encoding for snappy, so some senders leave the header out.
fn snappy_by_default(mut request: Request) -> Request {
    request.headers_mut().entry(CONTENT_ENCODING).or_insert(HeaderValue::from_static("snappy"));
    request
}

fn version(content_type: &str) -> Result<Version, ApiError> {
    let message = content_type.split(';').find_map(|parameter| parameter.trim().strip_prefix("proto="));
    match message.map(|message| message.trim_matches('"')) {
        None | Some("prometheus.writerequest") => Ok(Version::One),
        Some("io.prometheus.write.v2.request") => Ok(Version::Two),
        Some(other) => {
            let cause = format!("the message {} is neither remote write 1.0 nor 2.0", excerpt(other));
            Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause))
        }
    }
}

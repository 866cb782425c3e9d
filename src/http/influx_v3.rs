//! InfluxDB 3's route for line protocol, which lists its bad lines and can refuse a body as a whole.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use memchr::memchr_iter;
use serde_json::json;

use super::parameters::Parameters;
use super::write::{Write, answer, count_refusal};
use super::{Api, ApiError, Shared};
use crate::ingest::Receipt;
use crate::model::{Batch, Refusal};
use crate::protocol::Parser;
use crate::protocol::line::LineParser;
use crate::telemetry::Protocol;

const PROTOCOL: Protocol = Protocol::LINE_HTTP;
// InfluxDB 3's clients know by these words whether the good lines were stored.
const PARTLY_STORED: &str = "partial write of line protocol occurred";
const NOT_STORED: &str = "parsing failed for write_lp endpoint";
/// How much of a bad line a reply repeats.
const QUOTED_BYTES: usize = 200;
/// How many lines are checked between yields to other tasks.
const LINES_PER_STEP: usize = 1000;

pub async fn write(State(api): Shared, request: Request) -> Result<Response, ApiError> {
    let accepts_partial = Parameters::of(request.uri()).get("accept_partial");
    let accepts_partial = accepts_partial.inspect_err(count_refusal(&api, PROTOCOL))?.unwrap_or(true);
    let write = Write::read(&api, request, PROTOCOL).await?;
    if !accepts_partial && let Some(receipt) = refuse_if_any_is_bad(&api, &write).await {
        return Ok(refusal(&receipt, NOT_STORED, &write.body));
    }
    let receipt = write.store_lines(&api).await?;
    Ok(match receipt.rejected {
        0 => answer(&receipt, StatusCode::NO_CONTENT),
        _ => refusal(&receipt, PARTLY_STORED, &write.body),
    })
}

/// Parses the body without storing it. If a line is bad, all are counted as refused, and the receipt names the first.
async fn refuse_if_any_is_bad(api: &Api, write: &Write) -> Option<Receipt> {
    let mut parser = LineParser::new(&write.body, write.precision);
    let mut batch = Batch::default();
    let mut lines = 0;
    let mut first_refusal = None;
    while let Some(outcome) = parser.next(&mut batch) {
        first_refusal = first_refusal.or(outcome.err());
        lines += 1;
        if lines % LINES_PER_STEP == 0 {
            batch = Batch::default();
            tokio::task::consume_budget().await;
        }
    }
    let refusal = first_refusal?;
    let error = format!("line {}: {}", refusal.position, refusal.cause);
    api.serving.metrics.refuse(PROTOCOL, refusal.reason, lines, &error);
    Some(Receipt { rejected: lines, errors: vec![error], refusals: vec![refusal], ..Receipt::default() })
}

fn refusal(receipt: &Receipt, summary: &str, body: &[u8]) -> Response {
    let describe = |Refusal { position, cause, .. }: &Refusal| {
        let quoted = String::from_utf8_lossy(start_of_line(body, *position));
        json!({"line_number": position, "original_line": quoted, "error_message": cause})
    };
    let mut reply = json!(receipt);
    reply["error"] = format!("{summary}: {}", receipt.errors.join("; ")).into();
    reply["data"] = receipt.refusals.iter().map(describe).collect();
    answer(receipt, (StatusCode::BAD_REQUEST, Json(reply)))
}

/// Up to [`QUOTED_BYTES`] of the line with this `number`.
fn start_of_line(body: &[u8], number: u32) -> &[u8] {
    let newlines_before = number.saturating_sub(1) as usize;
    let start = memchr_iter(b'\n', body).take(newlines_before).last().map_or(0, |newline| newline + 1);
    let length = body[start..].iter().take(QUOTED_BYTES).take_while(|&&byte| byte != b'\n').count();
    body[start..start + length].trim_ascii_end()
}

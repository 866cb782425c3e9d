//! Reads Prometheus's text format and OpenMetrics, one line at a time.

use std::io::{BufRead, Read};

use super::StopReason;
use super::sink::Sink;
use crate::model::limits;
use crate::model::time::Unit;
use crate::protocol::Parser;
use crate::protocol::prometheus_text::{Dialect, PrometheusTextParser};

/// This much of a longer line is enough for the parser to refuse it.
const MAX_READ_BYTES: usize = 2 * limits::LINE_BYTES;

/// Only the last line of a file shows whether it is OpenMetrics, so the magnitude of its times decides their unit.
pub fn read(mut input: impl BufRead, precision: Option<Unit>, sink: &mut Sink) -> Result<(), StopReason> {
    let mut text = Vec::new();
    let mut line = 0_u32;
    while input.by_ref().take(MAX_READ_BYTES as u64).read_until(b'\n', &mut text)? > 0 {
        line = line.saturating_add(1);
        if !text.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        let parser = PrometheusTextParser::new(&text, Dialect::Unstated).with_precision(precision);
        if let Some(outcome) = parser.starting_at_line(line).next(&mut sink.batch) {
            sink.record(line, outcome)?;
        }
        text.clear();
    }
    Ok(())
}

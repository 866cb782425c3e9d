//! Prometheus's text format, and OpenMetrics: `name{label="value"} 1.5 timestamp`.
//!
//! A sample is a point with the float field `value`, as in remote write. Each line stands alone, so any run of whole
//! lines can be parsed.

mod comments;
mod sample;
#[cfg(test)]
mod tests;

pub use comments::{count_exemplars, visit_metadata};

use super::Parser;
use super::text::{Line, Lines, parse_float};
use crate::model::time::{self, Unit};
use crate::model::{Batch, Invalid, Label, Refusal, SAMPLE_FIELD, Value, excerpt};

/// The formats differ in the unit of their timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Milliseconds.
    Prometheus,
    /// Seconds, with fractions.
    OpenMetrics,
    /// The input does not say which it is, so each timestamp's magnitude decides.
    Unstated,
}

impl Dialect {
    fn unit(self) -> Option<Unit> {
        match self {
            Self::Prometheus => Some(Unit::Milliseconds),
            Self::OpenMetrics => Some(Unit::Seconds),
            Self::Unstated => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct PrometheusTextParser<'a> {
    lines: Lines<'a>,
    unit: Option<Unit>,
    labels: Vec<Label<'a>>,
}

impl<'a> PrometheusTextParser<'a> {
    pub fn new(input: &'a [u8], dialect: Dialect) -> Self {
        Self { lines: Lines::new(input), unit: dialect.unit(), labels: Vec::new() }
    }

    /// For an input that is a part of a file, and whose first line has this number there.
    pub fn starting_at_line(self, number: u32) -> Self {
        Self { lines: self.lines.starting_at(number), ..self }
    }

    /// A precision that the sender states replaces the dialect's unit.
    pub fn with_precision(self, precision: Option<Unit>) -> Self {
        Self { unit: precision.or(self.unit), ..self }
    }

    fn read(&mut self, Line { number, text }: Line<'a>, batch: &mut Batch) -> Result<(), Refusal> {
        let malformed = |cause: String| Refusal::malformed(number, cause);
        let invalid = |invalid: Invalid| invalid.at(number);
        let sample = sample::split(text, &mut self.labels).map_err(|error| malformed(error.to_string()))?;
        let value = parse_float(sample.value)
            .ok_or_else(|| malformed(format!("value {} is not a 64-bit float", excerpt(sample.value))))?;
        let time = sample.timestamp.map(|timestamp| time::parse(timestamp, self.unit));
        let time = time.transpose().map_err(|error| malformed(error.to_string()))?;

        let mut draft = batch.draft();
        draft.series(&sample.metric, &mut self.labels).map_err(invalid)?;
        draft.field(SAMPLE_FIELD, &Value::Float(value)).map_err(invalid)?;
        draft.finish(time, number).map_err(invalid)
    }
}

impl Parser for PrometheusTextParser<'_> {
    const ITEM: &'static str = "line";

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let line = self.lines.next_uncommented()?;
        Some(line.and_then(|line| self.read(line, batch).map_err(|refusal| line.quoted_in(refusal))))
    }
}

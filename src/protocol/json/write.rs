//! Writes points as JSON samples, one a line, that read back exactly.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::model::{Series, Value, limits, time};

/// The room for fields in one sample. As JSON, a series can be twice as long as its own limit.
const FIELD_BYTES: usize = limits::LINE_BYTES - 3 * limits::SERIES_BYTES;
/// Enough for a number, with the quotes, colon and comma around it and its name.
const FIELD_OVERHEAD_BYTES: usize = 32;

/// Writes the points of one series.
pub struct SampleWriter {
    /// What each of its samples starts with.
    start: String,
}

impl SampleWriter {
    pub fn new(series: &Series) -> Self {
        let labels = BTreeMap::from_iter(series.labels());
        let start =
            format!(r#"{{"metric":{},"labels":{}"#, serde_json::json!(series.metric()), serde_json::json!(labels));
        Self { start }
    }

    /// Each line starts with `prefix`. The time is RFC 3339, because a count before 1973 would not show its unit.
    pub fn write(&self, out: &mut impl Write, prefix: &str, time: i64, fields: &[(&str, &Value)]) -> io::Result<()> {
        for fields in within_limits(fields) {
            write!(out, r#"{prefix}{},"timestamp":"{}","fields":"#, self.start, time::timestamp(time))?;
            serde_json::to_writer(&mut *out, &BTreeMap::from_iter(fields.iter().copied()))?;
            out.write_all(b"}\n")?;
        }
        Ok(())
    }
}

/// Splits a point's fields into parts that each fit one sample. Several writes may have merged into a larger point.
pub fn within_limits<'f, 'a>(
    mut fields: &'f [(&'a str, &'a Value<'a>)],
) -> impl Iterator<Item = &'f [(&'a str, &'a Value<'a>)]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = fields.iter().take(limits::FIELDS).take_while(|(name, value)| {
            bytes += FIELD_OVERHEAD_BYTES + escaped_length(name) + max_length(value);
            bytes <= FIELD_BYTES
        });
        let count = fitting.count().max(1);
        fields.split_off(..count)
    })
}

/// The most that a value takes in JSON, beyond what a number may.
fn max_length(value: &Value) -> usize {
    match value {
        Value::Str(text) => escaped_length(text),
        // No number is more than three times as long in JSON as it is in memory, with its comma.
        Value::Histogram(histogram) => 3 * histogram.bytes(),
        _ => 0,
    }
}

fn escaped_length(text: &str) -> usize {
    let length = |byte| match byte {
        ..b' ' => 6,
        b'"' | b'\\' => 2,
        _ => 1,
    };
    text.bytes().map(length).sum()
}

//! Writes points as line protocol.
//!
//! The protocol has no spelling for NaN, the infinities, histograms, or some names. Those values go into a comment, as a JSON
//! sample: `tidegate import` reads it, and other readers pass over it.

use std::io::{self, Write};

use super::point::{FIELD_ESCAPES, LABEL_ESCAPES, METRIC_ESCAPES, STRING_ESCAPES};
use crate::model::time::Unit;
use crate::model::{Series, Value};
use crate::protocol::json::{SampleWriter, within_limits};

/// What a comment that holds a JSON sample starts with.
pub const SAMPLE_COMMENT: &str = "# tidegate-sample: ";

/// Writes the points of one series.
pub struct LineWriter {
    /// The metric and the labels, unless the protocol cannot spell them.
    series: Option<String>,
    comments: SampleWriter,
}

impl LineWriter {
    pub fn new(series: &Series) -> Self {
        Self { series: spell_series(series), comments: SampleWriter::new(series) }
    }

    /// Returns how many of the values went into a comment.
    pub fn write(&self, out: &mut impl Write, time: i64, fields: &[(&str, &Value)]) -> io::Result<usize> {
        // A reader that goes by magnitude would take an earlier time for another unit.
        let series = self.series.as_ref().filter(|_| Unit::by_magnitude(time) == Unit::Nanoseconds);
        let can_spell = |(name, value): &(&str, &Value)| {
            is_spellable(name) && value.float_name().is_none() && value.histogram().is_none()
        };
        let (plain, commented): (Vec<_>, Vec<_>) =
            fields.iter().copied().partition(|field| series.is_some() && can_spell(field));
        if let Some(series) = series {
            for fields in within_limits(&plain) {
                write_line(out, series, time, fields)?;
            }
        }
        self.comments.write(out, SAMPLE_COMMENT, time, &commented)?;
        Ok(commented.len())
    }
}

/// Tells a reader that some values are in comments.
pub fn comment_warning(values: usize) -> String {
    format!(
        "Line protocol cannot hold {values} of the values, so they are in comments that only tidegate import reads."
    )
}

fn write_line(out: &mut impl Write, series: &str, time: i64, fields: &[(&str, &Value)]) -> io::Result<()> {
    out.write_all(series.as_bytes())?;
    for (index, (name, value)) in fields.iter().enumerate() {
        let separator = if index == 0 { ' ' } else { ',' };
        write!(out, "{separator}{}=", escape(name, FIELD_ESCAPES))?;
        match value {
            Value::Float(float) => write!(out, "{float:?}"),
            Value::Int(integer) => write!(out, "{integer}i"),
            Value::UInt(integer) => write!(out, "{integer}u"),
            Value::Bool(flag) => write!(out, "{flag}"),
            Value::Str(text) => write!(out, "\"{}\"", escape(text, STRING_ESCAPES)),
            Value::Histogram(_) => Err(io::Error::other("line protocol cannot hold a histogram")),
        }?;
    }
    writeln!(out, " {time}")
}

fn spell_series(series: &Series) -> Option<String> {
    let metric = series.metric();
    // These would start a comment, be dropped as a byte order mark, or make a file look like JSON.
    if metric.starts_with(['#', '\u{feff}', '{', '[']) || !is_spellable(&metric) {
        return None;
    }
    let mut text = escape(&metric, METRIC_ESCAPES);
    for (name, value) in series.labels() {
        if !is_spellable(&name) || !is_spellable(&value) {
            return None;
        }
        text += &format!(",{}={}", escape(&name, LABEL_ESCAPES), escape(&value, LABEL_ESCAPES));
    }
    Some(text)
}

/// A name has no escape for a line end or for a backslash, so a backslash must not come before a separator.
fn is_spellable(name: &str) -> bool {
    let escapes_nothing = |after: &str| after.starts_with(|next| !FIELD_ESCAPES.contains(&next));
    !name.contains(char::is_control) && name.match_indices('\\').all(|(at, _)| escapes_nothing(&name[at + 1..]))
}

fn escape(text: &str, special: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if special.contains(&character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

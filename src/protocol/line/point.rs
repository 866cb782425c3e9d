//! The grammar of one point.

use std::borrow::Cow;

use super::scratch::Scratch;
use super::{hint, number, scan};
use crate::model::known::Spelling;
use crate::model::time::{self, TimeError, Unit};
use crate::model::{Batch, Draft, Invalid, Reason, Refusal, Value, excerpt, limits};

pub const METRIC_ESCAPES: &[char] = &[',', ' '];
pub const LABEL_ESCAPES: &[char] = &[',', ' ', '='];
pub const FIELD_ESCAPES: &[char] = &[',', ' ', '=', '"'];
pub const STRING_ESCAPES: &[char] = &['"', '\\'];

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("the line is longer than the limit of {} bytes", limits::LINE_BYTES)]
    Long,
    #[error("the line is not UTF-8")]
    Encoding,
    #[error("the comment may hide points")]
    Comment,
    #[error("{0}")]
    Syntax(String),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl LineError {
    #[cold]
    pub fn refusal(self, position: u32, line: &[u8]) -> Refusal {
        // `excerpt` cuts well before 512 bytes, so it still marks a long line as cut.
        let shown = excerpt(&String::from_utf8_lossy(&line[..line.len().min(512)]));
        let mut refusal = match self {
            Self::Invalid(invalid) => invalid.at(position),
            Self::Long => Refusal::new(position, Reason::Limit, self.to_string()),
            _ => Refusal::malformed(position, self.to_string()),
        };
        refusal.cause = match hint::for_line(line) {
            Some(hint) => format!("{}, in {shown}; {hint}", refusal.cause),
            None => format!("{}, in {shown}", refusal.cause),
        };
        refusal
    }
}

/// Adds the point on `line`, which has no padding around it.
#[inline]
pub fn read<'a>(
    line: &'a str,
    precision: Option<Unit>,
    position: u32,
    scratch: &mut Scratch<'a>,
    batch: &mut Batch,
) -> Result<(), LineError> {
    let bytes = line.as_bytes();
    let mut draft = batch.draft();
    let series_end = match draft.plain_series(line) {
        Some(end) => end,
        None => known_or_new_series(line, scratch, &mut draft)?,
    };
    let mut at = field(line, scan::skip_blanks(bytes, series_end), scratch, &mut draft)?;
    while bytes.get(at) == Some(&b',') {
        at = field(line, at + 1, scratch, &mut draft)?;
    }
    let time = if at < line.len() { Some(timestamp(&line[scan::skip_blanks(bytes, at)..], precision)?) } else { None };
    Ok(draft.finish(time, position)?)
}

/// Reads a series that needs unescaping or sorting, or is invalid, and returns where it ends.
fn known_or_new_series<'a>(line: &'a str, scratch: &mut Scratch<'a>, draft: &mut Draft) -> Result<usize, LineError> {
    let sent = &line.as_bytes()[..scan::series_end(line.as_bytes())];
    let key = scratch.known.as_ref().map(|known| known.key(Spelling::Line, sent));
    if let Some(series) = scratch.known.as_mut().zip(key).and_then(|(known, key)| known.find(key)) {
        draft.known_series(series);
        return Ok(sent.len());
    }
    let end = new_series(line, scratch, draft);
    scratch.recycle_labels();
    let end = end?;
    if let Some((known, key)) = scratch.known.as_ref().zip(key).filter(|_| end == sent.len()) {
        known.remember(key, draft.series_text());
    }
    Ok(end)
}

fn new_series<'a>(line: &'a str, scratch: &mut Scratch<'a>, draft: &mut Draft) -> Result<usize, LineError> {
    let bytes = line.as_bytes();
    let mut at = scan::name_end_past(bytes, 0, b"=");
    let metric = scratch.unescape(&line[..at], METRIC_ESCAPES);
    while bytes.get(at) == Some(&b',') {
        let (name, equals) = word(line, at + 1, LABEL_ESCAPES, scratch);
        if bytes.get(equals) != Some(&b'=') {
            return Err(not_a_label(&name));
        }
        let (value, end) = word(line, equals + 1, LABEL_ESCAPES, scratch);
        if bytes.get(end) == Some(&b'=') {
            return Err(equals_in_label(&name, &line[equals..end]));
        }
        if scratch.labels.len() == limits::LABELS {
            return Err(Invalid::ManyLabels.into());
        }
        scratch.labels.push((name, value));
        at = end;
    }
    draft.series(&metric, &mut scratch.labels)?;
    scratch.recycle(metric);
    Ok(at)
}

/// The unescaped name or label value at `start`, and where it ends.
#[inline(always)]
fn word<'a>(line: &'a str, start: usize, escapes: &[char], scratch: &mut Scratch) -> (Cow<'a, str>, usize) {
    let (end, has_backslash) = scan::name_end(line.as_bytes(), start);
    let text = &line[start..end];
    let word = if has_backslash { scratch.unescape(text, escapes) } else { Cow::Borrowed(text) };
    (word, end)
}

/// Adds the field at `start`, and returns its end: a comma, a blank or the end of the line.
#[inline(always)]
fn field(line: &str, start: usize, scratch: &mut Scratch, draft: &mut Draft) -> Result<usize, LineError> {
    let (name, equals) = word(line, start, FIELD_ESCAPES, scratch);
    if line.as_bytes().get(equals) != Some(&b'=') {
        return Err(not_a_field(&line[..start], &name, equals == line.len()));
    }
    let (value, end) = match number::quick_value(line.as_bytes(), equals + 1) {
        Some(found) => found,
        None => value(line, equals + 1, &name, scratch)?,
    };
    draft.field(&name, &value)?;
    scratch.recycle(name);
    if let Value::Str(text) = value {
        scratch.recycle(text);
    }
    Ok(end)
}

/// Reads a value that [`number::quick_value`] did not take, and returns it with its end.
fn value<'a>(line: &'a str, start: usize, name: &str, scratch: &mut Scratch) -> Result<(Value<'a>, usize), LineError> {
    let bytes = line.as_bytes();
    let error = |what: &str| LineError::Syntax(format!("field {} {what}", excerpt(name)));
    if bytes.get(start) == Some(&b'"') {
        let quote = scan::closing_quote(bytes, start + 1).ok_or_else(|| error("has a string with no closing quote"))?;
        if !scan::ends_value(bytes.get(quote + 1)) {
            return Err(error("goes on after its closing quote; a quote inside a string needs a backslash"));
        }
        let text = scratch.unescape(&line[start + 1..quote], STRING_ESCAPES);
        return Ok((Value::Str(text), quote + 1));
    }
    let end = scan::value_end(bytes, start);
    let text = &line[start..end];
    if text.is_empty() {
        return Err(error("has no value"));
    }
    let value = number::value(text).map_err(|why| error(&format!("has the value {}, which {why}", excerpt(text))))?;
    Ok((value, end))
}

/// Explains a label's `name` that no equals sign follows.
#[cold]
fn not_a_label(name: &str) -> LineError {
    if name.is_empty() {
        return LineError::Syntax("a comma is not followed by a label".to_owned());
    }
    LineError::Syntax(format!("label {} has no =value; a comma or space in a name needs a backslash", excerpt(name)))
}

/// Explains a label whose value, still escaped, runs into a second equals sign.
#[cold]
fn equals_in_label(name: &str, escaped_value: &str) -> LineError {
    let advice = if escaped_value.contains("\\ ") {
        "a value cannot end in a backslash, which escapes the space after it"
    } else {
        "write it as \\="
    };
    LineError::Syntax(format!("label {} has an equals sign in its value ({advice})", excerpt(name)))
}

/// Explains a `word` that stands where a field should, but has no equals sign.
#[cold]
fn not_a_field(before: &str, word: &str, ends_line: bool) -> LineError {
    let numeric = word.starts_with(|c: char| c.is_ascii_digit());
    let advice = match before.as_bytes() {
        [.., b','] if word.is_empty() => return LineError::Syntax("a comma is not followed by a field".to_owned()),
        [.., b'0'..=b'9', b','] if numeric => "numbers take a decimal point, and no comma",
        [.., b','] => "a comma or space in a name needs a backslash",
        _ if ends_line && (numeric || word.is_empty()) => return Invalid::NoField.into(),
        _ => "a space in a name or label needs a backslash",
    };
    LineError::Syntax(format!("{} is not field=value ({advice})", excerpt(word)))
}

#[inline]
fn timestamp(text: &str, precision: Option<Unit>) -> Result<i64, LineError> {
    match number::quick_count(text.as_bytes()).map_or_else(|| text.parse(), Ok) {
        Ok(count) => Ok(time::from_count(count, precision)?),
        Err(error) if number::overflows(&error) => {
            Err(TimeError::Range(excerpt(text), precision.unwrap_or(Unit::Nanoseconds)).into())
        }
        Err(_) => {
            let advice = if text.contains('=') { " (commas separate fields, not spaces)" } else { "" };
            Err(LineError::Syntax(format!("timestamp {} is not a whole number{advice}", excerpt(text))))
        }
    }
}

//! JSON samples. A body is a run of samples, arrays of samples, and objects that wrap such an array.
//!
//! This file walks between samples, and `serde_json` reads each one, so memory does not grow with their number.

mod collectd;
mod events;
mod explain;
mod flat;
mod layout;
mod sample;
#[cfg(test)]
mod tests;
mod victoria;
mod write;

pub use events::{EventParser, SentEvent};
use explain::{describe, show};
pub use flat::FlatSchema;
use layout::Extent;
use memchr::{memchr_iter, memrchr};
use sample::Members;
use serde::de::IgnoredAny;
pub use victoria::VictoriaParser;
pub use write::{SampleWriter, within_limits};

use super::Parser;
use crate::model::time::Unit;
use crate::model::{Batch, Reason, Refusal, limits};

#[derive(Clone, Debug)]
pub struct JsonParser<'a> {
    input: &'a [u8],
    precision: Option<Unit>,
    /// Set if the samples are devices' own objects.
    flat_schema: Option<&'a FlatSchema>,
    at: usize,
    /// The number of the sample being read.
    position: u32,
    /// The array of samples that `at` is inside.
    array: Option<Array>,
    /// The offset whose line was last asked for, and that line's number. [`Self::line_of`] counts on from there.
    counted_offset: usize,
    counted_line: usize,
    /// How many bytes of the first line came before `input`.
    indent: usize,
    /// Where the sample last read starts, or the broken JSON that was found in its place.
    last_start: usize,
}

/// A place between samples, from which another parser can go on with more input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    position: u32,
    array: Option<Array>,
    lines: usize,
    indent: usize,
}

#[derive(Clone, Copy, Debug)]
struct Array {
    /// Where the array starts, or the object that wraps it.
    start: usize,
    wrapped: bool,
    /// Whether a comma is due.
    after_item: bool,
}

/// An error that hides where its sample ends, so that the parser must search for a place to go on from.
struct BrokenJson {
    reason: Reason,
    cause: String,
}

/// Whether a sample was added or refused, unless the JSON around it is broken.
type Verdict = Result<Result<(), Refusal>, BrokenJson>;

impl<'a> JsonParser<'a> {
    pub fn new(input: &'a [u8], precision: Option<Unit>) -> Self {
        Self::resume(input, precision, Bookmark::default())
    }

    /// `input` starts with what was unread at the bookmark.
    pub fn resume(input: &'a [u8], precision: Option<Unit>, bookmark: Bookmark) -> Self {
        let Bookmark { position, array, lines, indent } = bookmark;
        Self {
            input,
            precision,
            flat_schema: None,
            at: 0,
            position,
            array,
            counted_offset: 0,
            counted_line: lines + 1,
            indent,
            last_start: 0,
        }
    }

    /// With a schema, each sample is read as a device's own flat object.
    pub fn with_flat_schema(self, flat_schema: Option<&'a FlatSchema>) -> Self {
        Self { flat_schema, ..self }
    }

    pub fn bookmark(&mut self) -> Bookmark {
        Bookmark {
            position: self.position,
            array: self.array.map(|array| Array { start: 0, ..array }),
            lines: self.line_of(self.at) - 1,
            indent: self.column_of(self.at) - 1,
        }
    }

    /// How many bytes of the input have not been read.
    pub fn unread(&self) -> usize {
        self.input.len() - self.at
    }

    /// The line on which the sample last read starts.
    pub fn last_line(&mut self) -> usize {
        self.line_of(self.last_start)
    }

    /// Moves to the start of the next sample, if there is one.
    fn seek(&mut self) -> Result<Option<usize>, BrokenJson> {
        loop {
            let Some(array) = &mut self.array else {
                self.at = layout::skip_separators(self.input, self.at);
                let rest = &self.input[self.at..];
                let Some(opening) = layout::array_opening(rest) else {
                    return Ok((!rest.is_empty()).then_some(self.at));
                };
                self.array = Some(Array { start: self.at, wrapped: rest[0] == b'{', after_item: false });
                self.at += opening;
                continue;
            };
            let next = layout::skip_space(self.input, self.at);
            match (self.input.get(next), array.after_item) {
                (Some(b']'), _) if array.wrapped => {
                    let brace = layout::skip_space(self.input, next + 1);
                    if self.input.get(brace) != Some(&b'}') {
                        return Err(self.syntax(brace, "expected `}` after the array"));
                    }
                    self.at = brace + 1;
                    self.array = None;
                }
                (Some(b']'), _) => {
                    self.at = next + 1;
                    self.array = None;
                }
                (Some(b','), true) => {
                    self.at = next + 1;
                    array.after_item = false;
                }
                (_, true) => return Err(self.syntax(next, "expected `,` or `]`")),
                (_, false) => {
                    array.after_item = true;
                    return Ok(Some(next));
                }
            }
        }
    }

    /// Reads the sample at `start`, and adds its line to a refusal unless that is the first line.
    fn read(&mut self, start: usize, batch: &mut Batch) -> Verdict {
        let is_object = self.input.get(start) == Some(&b'{');
        let mut outcome = if is_object { self.read_object(start, batch)? } else { self.not_an_object(start)? };
        if let Err(refusal) = &mut outcome {
            let line = self.line_of(start);
            if line > 1 {
                refusal.cause += &format!(" (line {line})");
            }
        }
        Ok(outcome)
    }

    fn not_an_object(&mut self, start: usize) -> Verdict {
        let what = "a sample must be a JSON object";
        if self.array.is_none() {
            return Err(self.syntax(start, what));
        }
        self.skip_value(start, &self.input[start..])?;
        let found = show(&self.input[start..self.at]);
        Ok(Err(Refusal::malformed(self.position, format!("{what}, not {found}"))))
    }

    fn read_object(&mut self, start: usize, batch: &mut Batch) -> Verdict {
        let rest = &self.input[start..];
        let (text, closed) = match layout::extent(rest, limits::JSON_DEPTH) {
            Extent::Closed(length) => (&rest[..length], true),
            Extent::Open(length) => (&rest[..length], false),
            Extent::Deep(length) => return self.too_deep(start, length),
        };
        let parsed = (text.len() <= limits::LINE_BYTES).then(|| serde_json::from_slice::<Members>(text));
        if matches!(parsed, Some(Ok(_))) || (closed && self.is_delimited(start, text)) {
            self.at = start + text.len();
        } else {
            self.skip_value(start, text)?;
        }
        Ok(match parsed {
            Some(Ok(members)) => match self.flat_schema {
                Some(schema) => schema.add(&members, self.precision, batch, self.position),
                None if members.has("dsnames") => collectd::add(text, batch, self.position),
                None => sample::add(&members, self.precision, batch, self.position),
            },
            Some(Err(error)) => Err(Refusal::malformed(self.position, explain::unreadable(text, &error))),
            None => Err(Refusal::new(self.position, Reason::Limit, explain::too_long(text))),
        })
    }

    /// Whether the brackets of `text` can be trusted to enclose one sample, whatever is wrong between them.
    fn is_delimited(&self, start: usize, text: &[u8]) -> bool {
        let next = self.input.get(layout::skip_separators(self.input, start + text.len()));
        // Outside an array, a truncated line may have borrowed its bracket from a later one.
        matches!(next, None | Some(b'{' | b'[' | b']')) && (self.array.is_some() || !text.contains(&b'\n'))
    }

    fn too_deep(&mut self, start: usize, length: usize) -> Verdict {
        let cause = format!("the sample is nested deeper than the limit of {} levels", limits::JSON_DEPTH);
        let rest = &self.input[start..];
        if self.array.is_some() {
            self.skip_value(start, rest)?;
            return Ok(Err(Refusal::new(self.position, Reason::Limit, cause)));
        }
        // Several truncated lines also add up to a great depth. That is reported as the syntax error that it is.
        match serde_json::from_slice::<IgnoredAny>(&rest[..length]) {
            Err(error) if !error.is_eof() => Err(self.rejected(start, &error)),
            _ => Err(BrokenJson { reason: Reason::Limit, cause: format!("{cause} (line {})", self.line_of(start)) }),
        }
    }

    /// Moves past the value that `text`, found at `start`, begins with.
    fn skip_value(&mut self, start: usize, text: &[u8]) -> Result<(), BrokenJson> {
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => {
                self.at = start + values.byte_offset();
                Ok(())
            }
            Some(Err(error)) => {
                let broken = self.rejected(start, &error);
                // Give up on the body. Each later line could be searched as far again, which would take quadratic time.
                if matches!(layout::extent(text, limits::JSON_DEPTH), Extent::Deep(_)) {
                    self.at = self.input.len();
                }
                Err(broken)
            }
            None => Err(self.syntax(start, "expected a sample")),
        }
    }

    /// Explains what `serde_json` found in the value at `start`.
    fn rejected(&mut self, start: usize, error: &serde_json::Error) -> BrokenJson {
        let rest = &self.input[start..];
        let error_at = start + explain::offset(rest, error);
        let next_line = layout::next_line(self.input, start);
        let line = self.input[start..next_line].trim_ascii_end();
        let unfinished = || serde_json::from_slice::<IgnoredAny>(line).is_err_and(|error| error.is_eof());
        if self.array.is_none() && !layout::is_pretty_printed(line) && unfinished() {
            let cause = format!("line {} ends before its sample does: {}", self.line_of(start), show(rest));
            return BrokenJson { reason: Reason::Malformed, cause };
        }
        let first_line = self.line_of(start);
        let shown_at = if error.is_eof() { self.input.len() } else { error_at };
        let mut broken = self.syntax(shown_at, &describe(error));
        if self.array.is_none() && error_at >= next_line {
            broken.cause = format!("the sample that starts on line {first_line} is broken: {}", broken.cause);
        }
        broken
    }

    /// A syntax error at offset `at`, with its line and column.
    fn syntax(&mut self, at: usize, what: &str) -> BrokenJson {
        let line = self.line_of(at);
        let rest = &self.input[at..];
        if rest.is_empty() {
            return BrokenJson { reason: Reason::Malformed, cause: format!("the JSON is cut short at line {line}") };
        }
        let column = self.column_of(at);
        let cause = format!("{what} at line {line}, column {column}: {}", explain::show_with_hint(rest));
        BrokenJson { reason: Reason::Malformed, cause }
    }

    fn column_of(&self, at: usize) -> usize {
        memrchr(b'\n', &self.input[..at]).map_or(self.indent + at + 1, |newline| at - newline)
    }

    fn line_of(&mut self, at: usize) -> usize {
        if at < self.counted_offset {
            self.counted_line -= memchr_iter(b'\n', &self.input[at..self.counted_offset]).count();
        } else {
            self.counted_line += memchr_iter(b'\n', &self.input[self.counted_offset..at]).count();
        }
        self.counted_offset = at;
        self.counted_line
    }

    /// Moves on to where samples can be told apart again.
    fn recover(&mut self, BrokenJson { reason, mut cause }: BrokenJson) -> Refusal {
        match self.array.take() {
            None => self.at = layout::after_broken(self.input, self.at),
            Some(array) => {
                let next_line = layout::next_line(self.input, array.start);
                let one_line = self.at < next_line && !layout::is_pretty_printed(&self.input[array.start..next_line]);
                self.at = if one_line { next_line } else { self.input.len() };
                let more = layout::skip_space(self.input, self.at) < self.input.len();
                cause += &format!("; the rest of the {} was not read", if more { "line" } else { "body" });
            }
        }
        Refusal::new(self.position, reason, cause)
    }
}

impl Parser for JsonParser<'_> {
    const ITEM: &'static str = "sample";

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let start = self.seek().transpose()?;
        self.position = self.position.saturating_add(1);
        self.last_start = match start {
            Ok(start) => start,
            Err(_) => layout::skip_space(self.input, self.at),
        };
        match start.and_then(|start| self.read(start, batch)) {
            Ok(outcome) => Some(outcome),
            Err(broken) => Some(Err(self.recover(broken))),
        }
    }
}

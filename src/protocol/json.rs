//! JSON samples. A body is a run of samples, arrays of samples, and objects that wrap such an array.
//!
//! This file walks between samples, and `serde_json` reads each one, so memory does not grow with their number.

mod collectd;
mod explain;
mod layout;
mod sample;
#[cfg(test)]
mod tests;

use explain::{describe, show};
use layout::Extent;
use memchr::{memchr_iter, memrchr};
use sample::Members;
use serde::de::IgnoredAny;

use super::Parser;
use crate::model::time::Unit;
use crate::model::{Batch, Reason, Refusal, limits};

#[derive(Clone, Debug)]
pub struct JsonParser<'a> {
    input: &'a [u8],
    precision: Option<Unit>,
    at: usize,
    /// The number of the sample being read.
    position: u32,
    array: Option<Array>,
    /// An offset, and the number of its line: messages count on from the last one.
    counted: (usize, usize),
    /// The bytes of the first line that came before `input`.
    indent: usize,
    /// Where the sample last read starts, or the fault that was found in its place.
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
    /// Where it starts, or its wrapper does.
    start: usize,
    wrapped: bool,
    /// Whether a comma is due.
    after_item: bool,
}

/// A fault that hides where its sample ends.
struct Break {
    reason: Reason,
    cause: String,
}

/// The verdict on a sample, unless the JSON around it is broken.
type Step = Result<Result<(), Refusal>, Break>;

impl<'a> JsonParser<'a> {
    pub fn new(input: &'a [u8], precision: Option<Unit>) -> Self {
        Self::resume(input, precision, Bookmark::default())
    }

    /// `input` starts with what was unread at the bookmark.
    pub fn resume(input: &'a [u8], precision: Option<Unit>, bookmark: Bookmark) -> Self {
        let Bookmark { position, array, lines, indent } = bookmark;
        Self { input, precision, at: 0, position, array, counted: (0, lines + 1), indent, last_start: 0 }
    }

    pub fn bookmark(&mut self) -> Bookmark {
        let (array, indent) = (self.array.map(|array| Array { start: 0, ..array }), self.column_of(self.at) - 1);
        Bookmark { position: self.position, array, lines: self.line_of(self.at) - 1, indent }
    }

    pub fn unread(&self) -> usize {
        self.input.len() - self.at
    }

    pub fn last_line(&mut self) -> usize {
        self.line_of(self.last_start)
    }

    /// Moves to the start of the next sample, if there is one.
    fn seek(&mut self) -> Result<Option<usize>, Break> {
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
                    (self.at, self.array) = (brace + 1, None);
                }
                (Some(b']'), _) => (self.at, self.array) = (next + 1, None),
                (Some(b','), true) => (self.at, array.after_item) = (next + 1, false),
                (_, true) => return Err(self.syntax(next, "expected `,` or `]`")),
                (_, false) => {
                    array.after_item = true;
                    return Ok(Some(next));
                }
            }
        }
    }

    fn read(&mut self, start: usize, batch: &mut Batch) -> Step {
        let rest = &self.input[start..];
        if rest.first() != Some(&b'{') {
            let what = "a sample must be a JSON object";
            if self.array.is_none() {
                return Err(self.syntax(start, what));
            }
            self.pass(start, rest)?;
            return Ok(Err(Refusal::malformed(
                self.position,
                format!("{what}, not {}", show(&rest[..self.at - start])),
            )));
        }
        let (text, closed) = match layout::extent(rest, limits::JSON_DEPTH) {
            Extent::Closed(length) => (&rest[..length], true),
            Extent::Open(length) => (&rest[..length], false),
            Extent::Deep(length) => return self.too_deep(start, length),
        };
        let parsed = (text.len() <= limits::LINE_BYTES).then(|| serde_json::from_slice::<Members>(text));
        if matches!(parsed, Some(Ok(_))) || closed && self.stands_apart(start, text) {
            self.at = start + text.len();
        } else {
            self.pass(start, text)?;
        }
        Ok(match parsed {
            Some(Ok(members)) if members.has("dsnames") => collectd::add(text, batch, self.position),
            Some(Ok(members)) => sample::add(&members, self.precision, batch, self.position),
            Some(Err(error)) => Err(Refusal::malformed(self.position, explain::unreadable(text, &error))),
            None => Err(Refusal::new(self.position, Reason::Limit, explain::too_long(text))),
        })
    }

    /// Whether the brackets of `text` can be trusted to enclose one sample, whatever is wrong between them.
    fn stands_apart(&self, start: usize, text: &[u8]) -> bool {
        let next = self.input.get(layout::skip_separators(self.input, start + text.len()));
        // Outside an array, a truncated line may have borrowed its bracket from a later one.
        matches!(next, None | Some(b'{' | b'[' | b']')) && (self.array.is_some() || !text.contains(&b'\n'))
    }

    fn too_deep(&mut self, start: usize, length: usize) -> Step {
        let cause = format!("the sample is nested deeper than the limit of {} levels", limits::JSON_DEPTH);
        let rest = &self.input[start..];
        if self.array.is_some() {
            self.pass(start, rest)?;
            return Ok(Err(Refusal::new(self.position, Reason::Limit, cause)));
        }
        // Several truncated lines also add up to a great depth.
        match serde_json::from_slice::<IgnoredAny>(&rest[..length]) {
            Err(error) if !error.is_eof() => Err(self.rejected(start, &error)),
            _ => Err(Break { reason: Reason::Limit, cause: format!("{cause} (line {})", self.line_of(start)) }),
        }
    }

    /// Moves past the value that `text`, found at `start`, begins with.
    fn pass(&mut self, start: usize, text: &[u8]) -> Result<(), Break> {
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => {
                self.at = start + values.byte_offset();
                Ok(())
            }
            Some(Err(error)) => {
                let broken = self.rejected(start, &error);
                // The next line would be searched as far again, so the body ends here.
                if matches!(layout::extent(text, limits::JSON_DEPTH), Extent::Deep(_)) {
                    self.at = self.input.len();
                }
                Err(broken)
            }
            None => Err(self.syntax(start, "expected a sample")),
        }
    }

    /// Explains what `serde_json` found in the value at `start`.
    fn rejected(&mut self, start: usize, error: &serde_json::Error) -> Break {
        let rest = &self.input[start..];
        let fault = start + explain::offset(rest, error);
        let next_line = layout::next_line(self.input, start);
        let line = self.input[start..next_line].trim_ascii_end();
        let unfinished = || serde_json::from_slice::<IgnoredAny>(line).is_err_and(|error| error.is_eof());
        if self.array.is_none() && !layout::is_spread(line) && unfinished() {
            let cause = format!("line {} ends before its sample does: {}", self.line_of(start), show(rest));
            return Break { reason: Reason::Malformed, cause };
        }
        let first_line = self.line_of(start);
        let mut broken = self.syntax(if error.is_eof() { self.input.len() } else { fault }, &describe(error));
        if self.array.is_none() && fault >= next_line {
            broken.cause = format!("the sample that starts on line {first_line} is broken: {}", broken.cause);
        }
        broken
    }

    fn syntax(&mut self, at: usize, what: &str) -> Break {
        let (line, rest) = (self.line_of(at), &self.input[at..]);
        if rest.is_empty() {
            return Break { reason: Reason::Malformed, cause: format!("the JSON is cut short at line {line}") };
        }
        let column = self.column_of(at);
        let cause = format!("{what} at line {line}, column {column}: {}", explain::show_with_hint(rest));
        Break { reason: Reason::Malformed, cause }
    }

    fn column_of(&self, at: usize) -> usize {
        memrchr(b'\n', &self.input[..at]).map_or(self.indent + at + 1, |newline| at - newline)
    }

    fn line_of(&mut self, at: usize) -> usize {
        let (from, line) = self.counted;
        let between = memchr_iter(b'\n', &self.input[from.min(at)..from.max(at)]).count();
        self.counted = (at, if at < from { line - between } else { line + between });
        self.counted.1
    }

    /// Moves on to where samples can be told apart again.
    fn recover(&mut self, Break { reason, mut cause }: Break) -> Refusal {
        match self.array.take() {
            None => self.at = layout::after_broken(self.input, self.at),
            Some(array) => {
                let next_line = layout::next_line(self.input, array.start);
                let one_line = self.at < next_line && !layout::is_spread(&self.input[array.start..next_line]);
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
        self.last_start = *start.as_ref().unwrap_or(&layout::skip_space(self.input, self.at));
        let step = start.and_then(|start| {
            Ok(self.read(start, batch)?.map_err(|mut refusal| {
                if let line @ 2.. = self.line_of(start) {
                    refusal.cause += &format!(" (line {line})");
                }
                refusal
            }))
        });
        Some(step.unwrap_or_else(|broken| Err(self.recover(broken))))
    }
}

//! Influx line protocol: `metric,label=value field=1.5,other="text" timestamp`.

mod frame;
mod hint;
mod number;
mod point;
mod scan;
mod scratch;
#[cfg(test)]
mod tests;

use std::ops::Range;

use frame::Span;
pub use frame::complete_prefix;
use memchr::{memchr, memchr_iter};
use point::Fault;
use scratch::Scratch;

use super::Parser;
use crate::model::time::Unit;
use crate::model::{Batch, Refusal, limits};

#[derive(Clone, Debug)]
pub struct LineParser<'a> {
    input: &'a [u8],
    precision: Option<Unit>,
    /// Where the next line starts.
    at: usize,
    /// The number of the line last read.
    line: u32,
    /// The part of the input, from `checked_start`, that is known to be UTF-8: usually all of it.
    checked: &'a str,
    checked_start: usize,
    /// Lines before this offset were searched once for a closing quote, and are now read one by one.
    single_until: usize,
    scratch: Scratch<'a>,
}

impl<'a> LineParser<'a> {
    pub fn new(input: &'a [u8], precision: Option<Unit>) -> Self {
        let checked = utf8_prefix(input);
        Self {
            input,
            precision,
            at: 0,
            line: 0,
            checked,
            checked_start: 0,
            single_until: 0,
            scratch: Scratch::default(),
        }
    }

    #[inline]
    fn text(&mut self, range: Range<usize>) -> Option<&'a str> {
        if range.start > self.checked_start + self.checked.len() {
            (self.checked, self.checked_start) = (utf8_prefix(&self.input[range.start..]), range.start);
        }
        self.checked.get(range.start - self.checked_start..range.end - self.checked_start)
    }

    fn read(&mut self, range: Range<usize>, batch: &mut Batch) -> Result<(), Fault> {
        if range.len() > limits::LINE_BYTES {
            return Err(Fault::Long);
        }
        let text = self.text(range).ok_or(Fault::Encoding)?;
        point::read(text, self.precision, self.line, &mut self.scratch, batch)
    }

    /// The line at `start` failed by itself, but may be the first of several that a string joins.
    #[cold]
    fn read_joined(&mut self, start: usize, end: usize, fault: Fault, batch: &mut Batch) -> Result<(), Fault> {
        if start < self.single_until {
            return Err(fault);
        }
        match frame::span(self.input, start, end, true) {
            Span::Joined { end } => {
                // Even if the point is refused, the lines in its string are text, and must not be read as points.
                let read = self.read(scan::content(self.input, start..end), batch);
                let joined = memchr_iter(b'\n', &self.input[start..end]).count();
                self.line = self.line.saturating_add(joined as u32);
                self.at = end + 1;
                read
            }
            Span::Stray { searched } => {
                self.single_until = searched;
                Err(fault)
            }
            Span::Single | Span::Pending => Err(fault),
        }
    }
}

impl Parser for LineParser<'_> {
    const ITEM: &'static str = "line";

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        while self.at < self.input.len() {
            let start = self.at;
            let end = memchr(b'\n', &self.input[start..]).map_or(self.input.len(), |length| start + length);
            self.at = end + 1;
            self.line = self.line.saturating_add(1);
            let content = scan::content(self.input, start..end);
            let (position, line) = (self.line, &self.input[content.clone()]);
            if !scan::is_skipped(line) {
                let read = self.read(content, batch).or_else(|fault| self.read_joined(start, end, fault, batch));
                return Some(read.map_err(|fault| fault.refusal(position, line)));
            }
            // A file whose lines end in CR alone would otherwise vanish into its first comment.
            if line.contains(&b'\r') {
                return Some(Err(Fault::Comment.refusal(position, line)));
            }
        }
        None
    }
}

fn utf8_prefix(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).or_else(|error| str::from_utf8(&bytes[..error.valid_up_to()])).unwrap_or_default()
}

//! Influx line protocol: `metric,label=value field=1.5,other="text" timestamp`.

mod frame;
mod hint;
mod number;
mod point;
mod scan;
mod scratch;
#[cfg(test)]
mod tests;
mod write;

use std::ops::Range;
use std::sync::Arc;

use frame::Span;
pub use frame::complete_prefix;
use memchr::{memchr, memchr_iter};
use point::LineError;
use scratch::Scratch;
pub use write::{LineWriter, SAMPLE_COMMENT, comment_warning};

use super::Parser;
use crate::model::known::{KnownSeries, Lookup};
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
    /// The part of the input, from `checked_start` on, that is known to be UTF-8. Usually that is all of it.
    checked: &'a str,
    checked_start: usize,
    /// The lines before this offset have been searched in vain for a closing quote. They are read one by one, because
    /// searching them again would take quadratic time.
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

    /// Series whose labels need sorting or unescaping are then looked up in `known`.
    pub fn with_known(mut self, known: &'a Arc<KnownSeries>) -> Self {
        self.scratch.known = Some(Lookup::new(known));
        self
    }

    /// The input in `range`, or `None` if it is not UTF-8.
    #[inline]
    fn text(&mut self, range: Range<usize>) -> Option<&'a str> {
        if range.start > self.checked_start + self.checked.len() {
            self.checked = utf8_prefix(&self.input[range.start..]);
            self.checked_start = range.start;
        }
        self.checked.get(range.start - self.checked_start..range.end - self.checked_start)
    }

    fn read(&mut self, range: Range<usize>, batch: &mut Batch) -> Result<(), LineError> {
        if range.len() > limits::LINE_BYTES {
            return Err(LineError::Long);
        }
        let text = self.text(range).ok_or(LineError::Encoding)?;
        point::read(text, self.precision, self.line, &mut self.scratch, batch)
    }

    /// Retries a line that failed with `error`, in case a string with newlines in it joins it to the next lines.
    #[cold]
    fn read_joined(&mut self, start: usize, end: usize, error: LineError, batch: &mut Batch) -> Result<(), LineError> {
        if start < self.single_until {
            return Err(error);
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
                Err(error)
            }
            Span::Single | Span::Pending => Err(error),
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
            let position = self.line;
            let line = &self.input[content.clone()];
            if !scan::is_skipped(line) {
                let read = self.read(content, batch).or_else(|error| self.read_joined(start, end, error, batch));
                return Some(read.map_err(|error| error.refusal(position, line)));
            }
            // A file whose lines end in CR alone would otherwise vanish into its first comment.
            if line.contains(&b'\r') {
                return Some(Err(LineError::Comment.refusal(position, line)));
            }
        }
        None
    }
}

fn utf8_prefix(bytes: &[u8]) -> &str {
    match str::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => str::from_utf8(&bytes[..error.valid_up_to()]).unwrap_or_default(),
    }
}

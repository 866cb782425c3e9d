//! Numbered lines, for the protocols in which every newline ends one.

use memchr::memchr;

use super::BYTE_ORDER_MARK;
use crate::model::{Reason, Refusal, excerpt, limits};

/// Gives each line that is not blank, without the space around it.
#[derive(Clone, Debug)]
pub struct Lines<'a> {
    rest: &'a [u8],
    number: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub number: u32,
    pub text: &'a str,
}

impl<'a> Lines<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { rest: input, number: 0 }
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Result<Line<'a>, Refusal>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let line;
            (line, self.rest) = self.rest.split_at(memchr(b'\n', self.rest).map_or(self.rest.len(), |at| at + 1));
            self.number = self.number.saturating_add(1);
            let (number, line) = (self.number, line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii());
            return Some(match str::from_utf8(line) {
                Ok("") => continue,
                _ if line.len() > limits::LINE_BYTES => {
                    let cause = format!("the line is longer than the limit of {} bytes", limits::LINE_BYTES);
                    Err(Refusal::new(number, Reason::Limit, cause))
                }
                Ok(text) if text.contains('\r') => {
                    Err(Refusal::malformed(number, "a line ends with LF or CRLF, not with CR alone"))
                }
                Ok(text) if !text.contains('\0') => Ok(Line { number, text }),
                _ => Err(Refusal::malformed(number, "the line is not UTF-8 text")),
            });
        }
        None
    }
}

impl Line<'_> {
    /// Adds the line to a refusal of it: over a socket, its number says little.
    pub fn quoted_in(self, refusal: Refusal) -> Refusal {
        Refusal { cause: format!("{}, in {}", refusal.cause, excerpt(self.text)), ..refusal }
    }
}

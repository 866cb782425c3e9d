//! What text protocols share: numbered lines, where every newline ends one, and the spelling of floats.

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

    /// Gives the first line this number, in place of 1.
    pub fn starting_at(self, number: u32) -> Self {
        Self { number: number.saturating_sub(1), ..self }
    }

    /// The next line that does not start with `#`.
    pub fn next_uncommented(&mut self) -> Option<Result<Line<'a>, Refusal>> {
        self.find(|line| !line.as_ref().is_ok_and(|line| line.text.starts_with('#')))
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Result<Line<'a>, Refusal>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let length = memchr(b'\n', self.rest).map_or(self.rest.len(), |newline| newline + 1);
            let (line, rest) = self.rest.split_at(length);
            self.rest = rest;
            self.number = self.number.saturating_add(1);
            let content = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
            if !content.is_empty() {
                return Some(Line::checked(self.number, content));
            }
        }
        None
    }
}

impl<'a> Line<'a> {
    fn checked(number: u32, content: &'a [u8]) -> Result<Self, Refusal> {
        if content.len() > limits::LINE_BYTES {
            let cause = format!("the line is longer than the limit of {} bytes", limits::LINE_BYTES);
            return Err(Refusal::new(number, Reason::Limit, cause));
        }
        match str::from_utf8(content) {
            Ok(text) if text.contains('\r') => {
                Err(Refusal::malformed(number, "a line ends with LF or CRLF, not with CR alone"))
            }
            Ok(text) if !text.contains('\0') => Ok(Self { number, text }),
            _ => Err(Refusal::malformed(number, "the line is not UTF-8 text")),
        }
    }

    /// Quotes the line in its refusal, because a line number is of little use to a sender on a socket.
    pub fn quoted_in(self, refusal: Refusal) -> Refusal {
        Refusal { cause: format!("{}, in {}", refusal.cause, excerpt(self.text)), ..refusal }
    }
}

/// `inf` is a value, but a number that is too large for a float is a mistake.
pub fn parse_float(text: &str) -> Option<f64> {
    let float: f64 = text.parse().ok()?;
    let has_overflowed = float.is_infinite() && text.contains(|c: char| c.is_ascii_digit());
    (!has_overflowed).then_some(float)
}

/// A bucket's bound or a quantile, as the value of its label.
pub fn bound_label(bound: f64) -> String {
    match bound {
        f64::INFINITY => "+Inf".into(),
        f64::NEG_INFINITY => "-Inf".into(),
        _ => bound.to_string(),
    }
}

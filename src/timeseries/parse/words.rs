//! Reads single words: keywords in any case, numbers, times and keys.

use std::ops::RangeInclusive;

use crate::model::{excerpt, limits};
use crate::protocol::resp::Words;
use crate::timeseries::{Aggregator, Error, LAST_TIME};

/// No command or option has a longer name.
const MAX_KEYWORD_BYTES: usize = 24;
const MAX_AGGREGATORS: usize = 16;

/// A word in upper case, to match against the names of commands and options.
pub struct Keyword {
    upper: [u8; MAX_KEYWORD_BYTES],
    length: usize,
}

impl Keyword {
    pub fn new(word: &[u8]) -> Self {
        let length = if word.len() <= MAX_KEYWORD_BYTES { word.len() } else { 0 };
        let mut upper = [0; MAX_KEYWORD_BYTES];
        upper[..length].copy_from_slice(&word[..length]);
        upper.make_ascii_uppercase();
        Self { upper, length }
    }

    /// It is empty for a word that cannot be a keyword.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.upper[..self.length]).unwrap_or_default()
    }
}

/// The next word. A missing one is empty, which is no valid number, key or keyword.
#[inline]
pub fn next<'a>(words: &mut Words<'a>) -> &'a [u8] {
    words.next().unwrap_or_default()
}

/// A word that is only digits, and fits in an `i64`.
#[inline]
pub fn unsigned(word: &[u8]) -> Option<i64> {
    let push_digit =
        |number: i64, byte: &u8| number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
    word.iter().try_fold(0, push_digit).filter(|_| !word.is_empty())
}

pub fn signed(word: &[u8]) -> Option<i64> {
    word.strip_prefix(b"-").map_or_else(|| unsigned(word), |digits| unsigned(digits).map(i64::wrapping_neg))
}

#[inline]
pub fn float(word: &[u8]) -> Option<f64> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// A time or a span. One beyond the last time that can be stored is taken for that time.
#[inline]
pub fn milliseconds(word: &[u8]) -> Option<i64> {
    unsigned(word).map(|count| count.min(LAST_TIME))
}

#[inline]
pub fn key(word: &[u8]) -> Result<&str, Error> {
    let name = str::from_utf8(word).ok().filter(|name| (1..=limits::NAME_BYTES).contains(&name.len()));
    name.ok_or_else(|| Error::refused(format!("a key must be 1 to {} bytes of UTF-8", limits::NAME_BYTES)))
}

/// The name of a key or label to look for. What is not UTF-8 simply finds nothing.
pub fn name(word: &[u8]) -> String {
    String::from_utf8_lossy(word).into()
}

/// The next two words, where `-` and `+` are the ends of time.
pub fn time_range(words: &mut Words) -> Result<RangeInclusive<i64>, Error> {
    let time = |word, open_end: &[u8], end| if word == open_end { Some(end) } else { milliseconds(word) };
    let from = time(next(words), b"-", 0).ok_or(Error::Invalid("wrong fromTimestamp"))?;
    let to = time(next(words), b"+", LAST_TIME).ok_or(Error::Invalid("wrong toTimestamp"))?;
    Ok(from..=to)
}

pub fn quoted(word: &[u8]) -> String {
    excerpt(&String::from_utf8_lossy(word))
}

/// The module passes over a word that it does not know. A mistyped option would then do nothing, without a sign.
pub fn unknown_option(word: &[u8]) -> Error {
    Error::refused(format!("unknown option {}", quoted(word)))
}

/// The two words after `AGGREGATION`: aggregators with commas between them, and the step.
pub fn aggregation(words: &mut Words) -> Result<(Vec<Aggregator>, i64), Error> {
    let names = next(words);
    let step = signed(next(words)).ok_or(Error::Invalid("Couldn't parse AGGREGATION"))?;
    let aggregators: Option<Vec<_>> = names.split(|&byte| byte == b',').map(Aggregator::parse).collect();
    let aggregators = aggregators.ok_or(Error::Invalid("Unknown aggregation type"))?;
    if aggregators.len() > MAX_AGGREGATORS {
        return Err(Error::refused(format!("there are more aggregators than the limit of {MAX_AGGREGATORS}")));
    }
    if step <= 0 {
        return Err(Error::Invalid("bucketDuration must be greater than zero"));
    }
    Ok((aggregators, step.min(LAST_TIME)))
}

//! Writes replies. Version 2 lacks maps, sets, doubles and a null of its own, and gets what Redis sends in their place.

use std::fmt::Display;
use std::io::Write;

/// From here on, a number's last digits would only be zeros.
const FIRST_WITH_EXPONENT: f64 = 1e17;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    Two,
    Three,
}

/// Any number of replies, one after another.
#[derive(Default)]
pub struct Reply {
    pub version: Version,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn new(version: Version) -> Self {
        Self { version, bytes: Vec::new() }
    }

    pub fn ok(&mut self) {
        self.simple("OK");
    }

    /// Not for a user's text, which could have line breaks.
    pub fn simple(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    /// `error` starts with its code, such as `ERR`.
    pub fn error(&mut self, error: &impl Display) {
        self.line(b'-', error.to_string().replace(['\r', '\n'], " ").as_bytes());
    }

    #[inline]
    pub fn integer(&mut self, number: i64) {
        self.line(b':', itoa::Buffer::new().format(number).as_bytes());
    }

    pub fn bulk(&mut self, text: impl AsRef<[u8]>) {
        self.header(b'$', text.as_ref().len());
        self.bytes.extend_from_slice(text.as_ref());
        self.bytes.extend_from_slice(b"\r\n");
    }

    pub fn bulk_or_null(&mut self, text: Option<impl AsRef<[u8]>>) {
        match (text, self.version) {
            (Some(text), _) => self.bulk(text),
            (None, Version::Two) => self.line(b'$', b"-1"),
            (None, Version::Three) => self.line(b'_', b""),
        }
    }

    /// In version 2 it is a simple string, spelled as RedisTimeSeries does: `100`, `1E-3` or `NaN`.
    pub fn double(&mut self, number: f64) {
        let is_plain = number == 0.0 || (1.0..FIRST_WITH_EXPONENT).contains(&number.abs());
        // Writing to a vector cannot fail.
        _ = match self.version {
            Version::Two if is_plain => write!(self.bytes, "+{number}\r\n"),
            Version::Two => write!(self.bytes, "+{number:E}\r\n"),
            Version::Three if number.is_nan() => write!(self.bytes, ",nan\r\n"),
            Version::Three if is_plain => write!(self.bytes, ",{number}\r\n"),
            Version::Three => write!(self.bytes, ",{number:?}\r\n"),
        };
    }

    /// Its `length` elements must follow.
    pub fn array(&mut self, length: usize) {
        self.header(b'*', length);
    }

    pub fn array_of_bulks(&mut self, texts: &[impl AsRef<[u8]>]) {
        self.array(texts.len());
        texts.iter().for_each(|text| self.bulk(text));
    }

    pub fn set(&mut self, length: usize) {
        self.header(if self.version == Version::Two { b'*' } else { b'~' }, length);
    }

    /// A name and a value must follow for each entry. Version 2 has them all in one flat array.
    pub fn map(&mut self, entries: usize) {
        match self.version {
            Version::Two => self.array(2 * entries),
            Version::Three => self.header(b'%', entries),
        }
    }

    /// Like [`Self::map`], but version 2 has an array for each entry. Start each with [`Self::entry`].
    pub fn nested_map(&mut self, entries: usize) {
        self.header(if self.version == Version::Two { b'*' } else { b'%' }, entries);
    }

    /// Starts an entry of a nested map whose value is a list. Its `length` elements must follow.
    pub fn entry(&mut self, name: &str, length: usize) {
        if self.version == Version::Two {
            self.array(1 + length);
            self.bulk(name);
        } else {
            self.bulk(name);
            self.array(length);
        }
    }

    /// A whole entry of a nested map, whose value is a text.
    pub fn text_entry(&mut self, name: &str, text: Option<&str>) {
        if self.version == Version::Two {
            self.array(2);
        }
        self.bulk(name);
        self.bulk_or_null(text);
    }

    fn header(&mut self, marker: u8, length: usize) {
        self.line(marker, itoa::Buffer::new().format(length).as_bytes());
    }

    #[inline]
    fn line(&mut self, marker: u8, text: &[u8]) {
        self.bytes.push(marker);
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
    }
}

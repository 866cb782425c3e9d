//! A series' identity: its canonical text, its id and its shard.
//!
//! The canonical text is `metric,name=value,...`, labels sorted by name, with every byte that means something in
//! it or in a Redis key written as `%XX`. Two series are the same exactly when their texts are.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Invalid, excerpt, limits};

pub type Label<'a> = (Cow<'a, str>, Cow<'a, str>);

/// A label that is not yet known to be UTF-8.
pub type RawLabel<'a> = (&'a [u8], &'a [u8]);

/// The number of shards is part of the stored format, so it cannot change.
pub const SHARDS: usize = 32;

/// The unit of atomicity: all keys of a shard's series live in one Cluster slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shard(u8);

impl Shard {
    pub const FIRST: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..SHARDS as u8).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    /// The shard whose number is the remainder of this one's.
    #[inline]
    pub fn modulo(self, count: usize) -> Self {
        Self((self.index() % count) as u8)
    }
}

/// The low 96 bits of the XXH3-128 of a series' canonical text, little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeriesId(pub [u8; 12]);

impl Hash for SeriesId {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.bits());
    }
}

impl SeriesId {
    #[inline]
    pub fn of(text: &str) -> Self {
        let [low @ .., _, _, _, _] = xxhash_rust::xxh3::xxh3_128(text.as_bytes()).to_le_bytes();
        Self(low)
    }

    #[inline]
    pub fn shard(self) -> Shard {
        Shard(self.0[0] % SHARDS as u8)
    }

    /// 64 bits that are independent of the shard.
    #[inline]
    pub fn bits(self) -> u64 {
        let [_, _, _, _, high @ ..] = self.0;
        u64::from_le_bytes(high)
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &[u8]) -> Option<Self> {
        URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok().map(Self)
    }
}

impl fmt::Display for SeriesId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        base64::display::Base64Display::new(&self.0, &URL_SAFE_NO_PAD).fmt(out)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Series {
    text: Box<str>,
    id: SeriesId,
}

/// It is stored as its canonical text.
impl Serialize for Series {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Series {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(|text| Self::from_text(&text))
    }
}

impl Series {
    /// `text` is canonical: it comes from a batch or from the store.
    pub fn from_text(text: &str) -> Self {
        Self { text: text.into(), id: SeriesId::of(text) }
    }

    pub fn new(metric: &str, labels: &mut [Label]) -> Result<Self, Invalid> {
        let mut text = String::new();
        write_canonical(&mut text, metric, labels)?;
        Ok(Self::from_text(&text))
    }

    /// Sets `text` to the canonical text of a series whose parts are not yet known to be UTF-8.
    #[inline]
    pub fn text_from_bytes(text: &mut String, metric: &[u8], labels: &mut [RawLabel]) -> Result<(), Invalid> {
        text.clear();
        // Comparing byte by byte is quicker than `memcmp` here, because most names differ in their first byte.
        labels.sort_unstable_by(|a, b| a.0.iter().cmp(b.0));
        let mut bytes = std::mem::take(text).into_bytes();
        if try_write_canonical(&mut bytes, metric, labels) {
            // Checking UTF-8 once for the whole text is much quicker than checking each part.
            *text = String::from_utf8(bytes).map_err(|_| Invalid::Encoding)?;
            return Ok(());
        }

        // The series breaks a rule. The slow path finds out which one.
        let utf8 = |bytes| str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| Invalid::Encoding);
        let metric = utf8(metric)?;
        let mut checked = Vec::with_capacity(labels.len());
        for &(name, value) in &*labels {
            checked.push((utf8(name)?, utf8(value)?));
        }
        write_canonical(text, &metric, &mut checked)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn id(&self) -> SeriesId {
        self.id
    }

    pub fn metric(&self) -> Cow<'_, str> {
        Self::unescape(Self::split(&self.text).0)
    }

    /// The labels, sorted by name.
    pub fn labels(&self) -> impl Iterator<Item = Label<'_>> {
        Self::labels_of(&self.text)
    }

    /// The labels of a canonical text, sorted by name.
    pub fn labels_of(text: &str) -> impl Iterator<Item = Label<'_>> {
        let (_, labels) = Self::split(text);
        let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (Self::unescape(name), Self::unescape(value)))
    }

    /// A canonical text's metric and labels, both still escaped.
    pub fn split(text: &str) -> (&str, &str) {
        match memchr::memchr(b',', text.as_bytes()) {
            Some(comma) => (&text[..comma], &text[comma + 1..]),
            None => (text, ""),
        }
    }

    pub fn escape(text: &str) -> String {
        let mut escaped = String::new();
        push_escaped(&mut escaped, text);
        escaped
    }

    pub fn unescape(text: &str) -> Cow<'_, str> {
        if text.contains('%') { percent_decode_str(text).decode_utf8_lossy() } else { text.into() }
    }
}

/// The bytes that a canonical text escapes.
static RESERVED: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 0x80 {
        table[byte as usize] = matches!(byte, 0..=b' ' | 0x7f | b'%' | b',' | b'=' | b':' | b'{' | b'}' | b'~' | b'\\');
        byte += 1;
    }
    table
};

fn push_escaped(out: &mut String, text: &str) {
    let mut rest = text;
    while let Some(at) = rest.bytes().position(|byte| RESERVED[usize::from(byte)]) {
        out.push_str(&rest[..at]);
        out.push_str(percent_encode_byte(rest.as_bytes()[at]));
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
}

#[inline]
fn push_escaped_bytes(out: &mut Vec<u8>, mut rest: &[u8]) {
    while let Some(at) = rest.iter().position(|&byte| RESERVED[usize::from(byte)]) {
        out.extend_from_slice(&rest[..at]);
        out.extend_from_slice(percent_encode_byte(rest[at]).as_bytes());
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}

pub fn check_name(kind: &'static str, name: &str) -> Result<(), Invalid> {
    match name.len() {
        0 => Err(Invalid::EmptyName(kind)),
        1..=limits::NAME_BYTES => Ok(()),
        _ => Err(Invalid::LongName(kind)),
    }
}

pub(super) fn write_canonical(out: &mut String, metric: &str, labels: &mut [Label]) -> Result<(), Invalid> {
    check_name("metric", metric)?;
    if labels.len() > limits::LABELS {
        return Err(Invalid::ManyLabels);
    }
    labels.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let start = out.len();
    push_escaped(out, metric);
    let mut previous = "";
    for (name, value) in &*labels {
        check_name("label", name)?;
        if name == previous {
            return Err(Invalid::DuplicateLabel(excerpt(name)));
        }
        if value.is_empty() {
            return Err(Invalid::EmptyLabel(excerpt(name)));
        }
        if value.len() > limits::SERIES_BYTES {
            return Err(Invalid::LongSeries);
        }
        out.push(',');
        push_escaped(out, name);
        out.push('=');
        push_escaped(out, value);
        if out.len() - start > limits::SERIES_BYTES {
            return Err(Invalid::LongSeries);
        }
        previous = name;
    }
    Ok(())
}

/// A quick [`write_canonical`] for sorted labels, which does not check UTF-8. Returns false if the series is invalid.
#[inline]
fn try_write_canonical(out: &mut Vec<u8>, metric: &[u8], labels: &[RawLabel]) -> bool {
    let is_valid_name = |name: &[u8]| (1..=limits::NAME_BYTES).contains(&name.len());
    let has_duplicate = labels.windows(2).any(|pair| pair[0].0 == pair[1].0);
    if !is_valid_name(metric) || labels.len() > limits::LABELS || has_duplicate {
        return false;
    }
    push_escaped_bytes(out, metric);
    for &(name, value) in labels {
        if !is_valid_name(name) || !(1..=limits::SERIES_BYTES).contains(&value.len()) {
            return false;
        }
        out.push(b',');
        push_escaped_bytes(out, name);
        out.push(b'=');
        push_escaped_bytes(out, value);
        if out.len() > limits::SERIES_BYTES {
            return false;
        }
    }
    true
}

/// The length of the valid, canonical, escape-free series that `input` starts with, if a space follows it.
#[inline]
pub(super) fn plain_prefix(input: &[u8]) -> Option<usize> {
    // A series this short cannot exceed the limit on a name or on the whole text, so neither needs a check.
    let input = &input[..input.len().min(limits::NAME_BYTES)];
    let word_end = |from: usize| {
        let length = input[from..].iter().position(|&byte| RESERVED[usize::from(byte)])?;
        (length > 0).then_some(from + length)
    };
    let mut at = word_end(0)?;
    let mut previous: &[u8] = &[];
    for _ in 0..limits::LABELS {
        if input[at] != b',' {
            break;
        }
        let equals = word_end(at + 1)?;
        let name = &input[at + 1..equals];
        if input[equals] != b'=' || name.iter().le(previous) {
            return None;
        }
        previous = name;
        at = word_end(equals + 1)?;
    }
    (input[at] == b' ').then_some(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_series, seeded};

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn names_come_back_from_the_text((metric, labels) in any_series()) {
            let mut given: Vec<Label> = labels.iter().rev().map(|(k, v)| (k.into(), v.into())).collect();
            let series = Series::new(&metric, &mut given).unwrap();
            let mut raw = Vec::from_iter(labels.iter().rev().map(|(k, v)| (k.as_bytes(), v.as_bytes())));
            let mut text = String::new();
            Series::text_from_bytes(&mut text, metric.as_bytes(), &mut raw).unwrap();
            prop_assert_eq!(text, series.text());
            prop_assert_eq!(series.metric(), metric);
            prop_assert_eq!(series.labels().collect::<Vec<_>>(), given);
        }

        #[test]
        fn a_plain_prefix_is_already_canonical(line in "[ab]{1,2}(,[ab%]{0,2}=?[ab:=]{0,2}){0,3} v") {
            if let Some(length) = plain_prefix(line.as_bytes()) {
                let series = Series::from_text(&line[..length]);
                let rebuilt = Series::new(&series.metric(), &mut series.labels().collect::<Vec<_>>());
                prop_assert_eq!(rebuilt, Ok(series));
            }
        }
    }

    #[test]
    fn ordinary_series_take_the_plain_path() {
        assert_eq!(plain_prefix(b"cpu,host=a,region=eu-1 value=1"), Some(22));
        assert_eq!(plain_prefix(b"cpu value=1"), Some(3));
        assert_eq!(plain_prefix(b"cpu,region=eu-1,host=a value=1"), None);
    }
}

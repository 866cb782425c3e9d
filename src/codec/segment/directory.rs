//! The end of a segment, which says what it holds and where its pages are.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::codec::page::{self, Compression};
use crate::model::time::{self, Bucket, Width};
use crate::model::wire::Damaged;

const VERSION: u8 = 2;
/// The last bytes of a segment: the length of its directory's page, and the version.
pub const FOOTER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    /// Raw points of the packed layout.
    Samples,
    /// Which fields of which series were written to the open layout, and in which hours.
    Listing,
    /// The rollups of the tier with this step.
    Windows(i64),
}

impl Content {
    pub fn is_raw(self) -> bool {
        matches!(self, Self::Samples | Self::Listing)
    }
}

/// What a segment is. The manifest repeats it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Header {
    pub content: Content,
    /// The start and the width of the bucket that it is part of. Windows are kept by the day.
    pub start: i64,
    pub width: Width,
    /// No time in it is outside these.
    pub first: i64,
    pub last: i64,
    /// Where two segments have a value for one field and instant, that of the higher number is the newer. Windows have
    /// the number of the newest samples that they were made from.
    pub sequence: u64,
    /// How many times its samples have been merged.
    pub level: u8,
    /// When the oldest of the segments that it was merged from was written.
    pub since: i64,
    /// The Unix second at which its retention ends.
    pub until: i64,
    /// Samples that came after their retention are kept until this Unix second, in case more of their windows follow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfilled_until: Option<i64>,
    /// `None` if the store had no retention rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
}

/// The series that match the same retention rules, and so expire together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Class {
    /// A hash of the rules' selectors and steps. When those change, the segment must be split anew.
    pub rules: u32,
    /// For each list of rules that is in force, the index of the first that matches. It is empty for no series at all.
    pub matches: Vec<Option<usize>>,
}

impl Header {
    /// For a segment that is written now, and may have any time of its bucket.
    pub fn new(content: Content, bucket: Bucket, sequence: u64, until: i64) -> Self {
        Self {
            content,
            start: bucket.start,
            width: bucket.width,
            first: bucket.start,
            last: bucket.end() - 1,
            sequence,
            level: 0,
            since: time::now(),
            until,
            backfilled_until: None,
            class: None,
        }
    }

    pub fn bucket(&self) -> Bucket {
        self.width.bucket(self.start)
    }

    pub fn day(&self) -> Bucket {
        Width::Day.bucket(self.start)
    }

    pub fn times(&self) -> RangeInclusive<i64> {
        self.first..=self.last
    }
}

/// Where a page is: its offset, its length, and the number of the first item or chunk in it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Place(pub u64, pub u32, pub u32);

impl Place {
    pub fn bytes(self) -> Range<u64> {
        self.0..self.0.saturating_add(self.1.into())
    }

    pub fn first_number(self) -> u32 {
        self.2
    }
}

/// The pages of one numbered list of items.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct ItemList(pub Vec<Place>);

impl ItemList {
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|place| u64::from(place.1)).sum()
    }

    /// The mean size of the items in the page of item `number`, of `count` in the whole list.
    pub fn mean_bytes_around(&self, number: u32, count: u32) -> u64 {
        let after = self.0.partition_point(|place| place.first_number() <= number);
        let Some(place) = after.checked_sub(1).map(|index| self.0[index]) else { return 0 };
        let end = self.0.get(after).map_or(count, |next| next.first_number());
        u64::from(place.1 / end.saturating_sub(place.first_number()).max(1))
    }

    pub fn page_of(&self, number: u32) -> Result<Place, Damaged> {
        let after = self.0.partition_point(|place| place.first_number() <= number);
        after.checked_sub(1).map(|index| self.0[index]).ok_or(Damaged("an item is in no page"))
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Directory {
    pub header: Header,
    /// The pages of names, each with the first series in it.
    pub names: Vec<(String, Place)>,
    pub times: ItemList,
    /// The values of each chunk, in the order of the chunks.
    pub values: ItemList,
    /// An item `<metric> <field>` for each field of each metric.
    pub fields: ItemList,
}

impl Directory {
    /// Appends its page and the footer.
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        page::put(out, serde_json::json!(self).to_string().as_bytes(), Compression::Good);
        out.extend(((out.len() - start) as u32).to_le_bytes());
        out.push(VERSION);
    }

    /// How many bytes at the end of a segment [`Directory::decode`] needs, given at least its footer.
    pub fn length(tail: &[u8]) -> Result<usize, Damaged> {
        match tail.last_chunk::<FOOTER_BYTES>() {
            Some(&[length @ .., VERSION]) => Ok(u32::from_le_bytes(length) as usize + FOOTER_BYTES),
            _ => Err(Damaged("a segment's version is unknown")),
        }
    }

    pub fn decode(tail: &[u8]) -> Result<Self, Damaged> {
        let start = tail.len().checked_sub(Self::length(tail)?).ok_or(Damaged("it ends too early"))?;
        let json = page::read(&tail[start..tail.len() - FOOTER_BYTES])?;
        serde_json::from_slice(&json).map_err(|_| Damaged("a segment's directory is of an unknown kind"))
    }

    /// The index of the first page of names that may have `series`, or any that sorts after it.
    pub fn first_page_from(&self, series: &str) -> usize {
        self.names.partition_point(|(first, _)| first.as_str() < series).saturating_sub(1)
    }

    /// About the memory that it takes.
    pub fn weight(&self) -> usize {
        let name_bytes: usize = self.names.iter().map(|(first, _)| first.len() + size_of::<(String, Place)>()).sum();
        let places = self.times.0.len() + self.values.0.len() + self.fields.0.len();
        size_of::<Self>() + name_bytes + places * size_of::<Place>()
    }
}

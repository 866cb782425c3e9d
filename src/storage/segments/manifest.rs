//! A partition's manifest, as it was read: its segments, and its journals that are sealed but not yet folded.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::segment::Segment;
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket, DAY};
use crate::storage::deletion::Deletion;
use crate::storage::keys::Partition;

#[derive(Debug, Default)]
pub struct Manifest {
    /// A random text that changes with each commit.
    pub version: String,
    /// False if Redis has lost the manifest, and its keys have not yet been searched for.
    pub(super) is_complete: bool,
    /// The highest sequence number that has been given out.
    pub sequence: u64,
    /// How many sequence numbers the upgrade has given out, from its own lower range.
    pub upgraded: u64,
    /// The segments of each bucket's start and content, oldest first.
    stacks: BTreeMap<(i64, Content), Vec<Arc<Segment>>>,
    /// By their sequence numbers.
    pub sealed: BTreeMap<u64, SealedJournal>,
    /// For each day, the sequence number up to which the archive has its points.
    pub archived: BTreeMap<Bucket, u64>,
    /// The days of which the partition has all that the archive has. Each has the archive's number of values that day.
    pub whole: BTreeMap<Bucket, u64>,
    /// The deletes that have begun and not ended. Queries leave their points out.
    pub deletions: Vec<Deletion>,
    /// The number of segments that this version cannot read the record of. They are left as they are.
    pub unknown: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct SealedJournal {
    /// Set once the journal has been folded except for some blocks that could not be read, and says why not.
    pub damage: Option<String>,
}

impl Manifest {
    pub(super) fn parse(partition: Partition, fields: Vec<(String, String)>) -> Self {
        let mut manifest = Self::default();
        for (field, value) in fields {
            match field.split_once(':').unwrap_or((&field, "")) {
                ("version", _) => manifest.version = value,
                ("complete", _) => manifest.is_complete = true,
                ("sequence", _) => manifest.sequence = value.parse().unwrap_or(0),
                ("upgraded", _) => manifest.upgraded = value.parse().unwrap_or(0),
                ("seg", id) => match parse_segment(partition, id, value) {
                    Some(segment) => manifest.add(segment),
                    None => manifest.unknown += 1,
                },
                ("sealed", sequence) => {
                    manifest.sealed.extend(sequence.parse().ok().zip(serde_json::from_str(&value).ok()));
                }
                ("archived", day) => manifest.archived.extend(Bucket::parse_day(day).zip(value.parse().ok())),
                ("whole", day) => manifest.whole.extend(Bucket::parse_day(day).zip(value.parse().ok())),
                ("delete", _) => manifest.deletions.extend(serde_json::from_str(&value)),
                _ => {}
            }
        }
        manifest
    }

    pub fn add(&mut self, segment: Segment) {
        let stack = self.stacks.entry((segment.header.start, segment.header.content)).or_default();
        let rank = |segment: &Segment| (segment.header.sequence, segment.header.since, segment.id);
        let place = stack.partition_point(|older| rank(older) < rank(&segment));
        stack.insert(place, Arc::new(segment));
    }

    /// The segments with one content in one bucket, oldest first. Where they disagree, the later one is right.
    pub fn stack(&self, bucket: Bucket, content: Content) -> &[Arc<Segment>] {
        self.stacks.get(&(bucket.start, content)).map_or(&[], Vec::as_slice)
    }

    /// Every stack, none of which is empty.
    pub fn stacks(&self) -> impl Iterator<Item = &[Arc<Segment>]> {
        self.stacks.values().map(Vec::as_slice)
    }

    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.stacks.values().flatten()
    }

    /// The segments of the days that `range` touches, in the order of their buckets.
    pub fn on_days(&self, range: &RangeInclusive<i64>) -> impl Iterator<Item = &Arc<Segment>> + use<'_> {
        let (first, last) = time::widen(range, DAY).into_inner();
        let stacks = self.stacks.range((first, Content::Samples)..);
        stacks.take_while(move |((start, _), _)| *start <= last).flat_map(|(_, stack)| stack)
    }

    /// A day's samples and listings that jobs can read.
    pub fn raw_of(&self, day: Bucket) -> impl Iterator<Item = &Arc<Segment>> + use<'_> {
        self.on_days(&day.range()).filter(|segment| segment.header.content.is_raw() && !segment.is_damaged)
    }

    /// The days that have samples or listings, in order.
    pub fn raw_days(&self) -> Vec<Bucket> {
        let raw = self.segments().filter(|segment| segment.header.content.is_raw());
        let mut days = Vec::from_iter(raw.map(|segment| segment.header.day()));
        days.dedup();
        days
    }

    /// The sequence number up to which a tier has been made for `day`. `None` if it has not been made.
    pub fn rolled_up(&self, day: Bucket, step: i64) -> Option<u64> {
        let newest = self.stack(day, Content::Windows(step)).iter().rfind(|segment| !segment.is_damaged);
        newest.map(|segment| segment.header.sequence)
    }

    /// Whether `segment` has points that the archive may lack.
    pub fn is_unarchived(&self, segment: &Segment) -> bool {
        self.archived.get(&segment.header.day()).copied() < Some(segment.header.sequence)
    }

    /// The highest sequence number of any segment.
    pub fn newest_sequence(&self) -> u64 {
        self.segments().map(|segment| segment.header.sequence).max().unwrap_or(0)
    }

    pub fn has(&self, segment: &Segment) -> bool {
        self.stack(segment.header.bucket(), segment.header.content).iter().any(|listed| listed.id == segment.id)
    }

    /// The sequence numbers of the sealed journals that wait to be folded, oldest first.
    pub fn unfolded(&self) -> impl Iterator<Item = u64> {
        self.sealed.iter().filter(|(_, sealed)| sealed.damage.is_none()).map(|(&sequence, _)| sequence)
    }
}

fn parse_segment(partition: Partition, id: &str, text: String) -> Option<Segment> {
    let record: Segment = serde_json::from_str(&text).ok()?;
    Some(Segment { partition, id: u64::from_str_radix(id, 16).ok()?, text, ..record })
}

/// The deletes that any of `manifests` has under way.
pub fn pending_deletions(manifests: impl IntoIterator<Item = Arc<Manifest>>) -> Vec<Deletion> {
    let mut all = Vec::new();
    for manifest in manifests {
        all.extend(Vec::from_iter(manifest.deletions.iter().filter(|deletion| !all.contains(*deletion)).cloned()));
    }
    all
}

//! The latest writes that Redis confirmed, kept in memory within a bound, oldest first.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use super::Failure;
use crate::codec::rows::{Encoder, Rows};
use crate::model::known::KnownSeries;
use crate::model::wire::Damaged;
use crate::model::{Point, SHARDS, time};
use crate::storage::keys::Partition;
use crate::storage::policy::Policy;

/// Redis's default snapshots are at most an hour apart.
const MAX_AGE: Duration = Duration::from_secs(3600);
/// What a write costs beside its rows.
const OVERHEAD_BYTES: usize = 128;
/// Of the writes that no longer fit, a summary for each minute is kept, and the oldest summaries are joined.
const SUMMARY_SPAN: Duration = Duration::from_secs(60);
const MAX_SUMMARIES: usize = 64;
/// No canonical text starts with this byte.
const NUMBERED: u8 = 0;

/// The stored points of one partition and flush.
pub struct RecentWrite {
    pub extent: Extent,
    /// In the format of `codec::rows`. A row's key is its series' text, or [`NUMBERED`] and its number in `known`.
    rows: Vec<u8>,
    known: Option<Arc<KnownSeries>>,
    partition: Partition,
}

/// Which points some writes held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// A writer numbers the points of each partition in the order of their writing.
    pub numbers: Range<u64>,
    pub times: RangeInclusive<i64>,
    written_at: Instant,
}

impl RecentWrite {
    pub fn new(partition: Partition, numbers: Range<u64>, points: &[Point], failures: &[Failure]) -> Self {
        let failed = HashSet::from_iter(failures.iter().map(|failure| failure.point));
        let known = points.iter().find_map(|point| point.known).map(|(table, _)| table);
        let key_bytes = |point: &Point| if point.known.is_some() { 5 } else { point.series.len() };
        let bytes: usize = points.iter().map(|point| key_bytes(point) + point.values.len() + 5).sum();
        let mut rows = Encoder::with_capacity(bytes + 64);
        let mut earliest = i64::MAX;
        let mut latest = i64::MIN;
        for (_, point) in points.iter().enumerate().filter(|(place, _)| failed.is_empty() || !failed.contains(place)) {
            match (point.known, known) {
                (Some((own, number)), Some(table)) if Arc::ptr_eq(own, table) => {
                    let [a, b, c, d] = number.to_le_bytes();
                    rows.push(&[NUMBERED, a, b, c, d], point.time, point.shape, point.values);
                }
                _ => rows.push(point.series.as_bytes(), point.time, point.shape, point.values),
            }
            earliest = earliest.min(point.time);
            latest = latest.max(point.time);
        }
        let extent = Extent { numbers, times: earliest..=latest, written_at: Instant::now() };
        Self { extent, rows: rows.finish(), known: known.cloned(), partition }
    }

    /// Its rows, each with the text of its series as its key. It leaves out those that have been deleted since.
    pub fn decode(&self, policy: &Policy) -> Result<Rows<'_>, Damaged> {
        let mut decoded = Rows::decode(&self.rows)?;
        for row in &mut decoded.rows {
            if let &[NUMBERED, a, b, c, d] = row.key {
                let number = u32::from_le_bytes([a, b, c, d]) as usize;
                let entry = self.known.as_ref().and_then(|table| table.entry(number));
                row.key = entry.ok_or(Damaged("a series' number is unknown"))?.text.as_bytes();
            }
        }
        let written_at = time::now() - time::nanos(self.extent.written_at.elapsed());
        let is_deleted = |key, time| str::from_utf8(key).is_ok_and(|text| policy.has_deleted(text, time, written_at));
        decoded.rows.retain(|row| !is_deleted(row.key, row.time));
        Ok(decoded)
    }

    pub fn partition(&self) -> Partition {
        self.partition
    }

    fn bytes(&self) -> usize {
        self.rows.capacity() + OVERHEAD_BYTES
    }
}

impl Extent {
    fn join(&mut self, later: &Self) {
        self.numbers.end = later.numbers.end;
        self.times = *self.times.start().min(later.times.start())..=*self.times.end().max(later.times.end());
    }
}

pub struct RecentWrites {
    writes: VecDeque<Arc<RecentWrite>>,
    bytes: usize,
    max_bytes: usize,
    /// For each partition, the summaries of the writes that are no longer kept.
    dropped: [VecDeque<Extent>; SHARDS],
}

impl RecentWrites {
    pub fn new(max_bytes: usize) -> Self {
        Self { writes: VecDeque::new(), bytes: 0, max_bytes, dropped: Default::default() }
    }

    pub fn push(&mut self, write: RecentWrite) {
        self.bytes += write.bytes();
        self.writes.push_back(Arc::new(write));
        self.trim();
    }

    pub fn trim(&mut self) {
        let now = Instant::now();
        while let Some(oldest) =
            self.writes.pop_front_if(|oldest| self.bytes > self.max_bytes || now - oldest.extent.written_at > MAX_AGE)
        {
            self.bytes -= oldest.bytes();
            self.summarise(&oldest);
        }
    }

    fn summarise(&mut self, write: &RecentWrite) {
        let summaries = &mut self.dropped[write.partition.index()];
        match summaries.back_mut() {
            Some(last) if write.extent.written_at - last.written_at < SUMMARY_SPAN => last.join(&write.extent),
            _ => summaries.push_back(write.extent.clone()),
        }
        if summaries.len() > MAX_SUMMARIES
            && let Some(second) = summaries.remove(1)
        {
            summaries[0].join(&second);
        }
    }

    /// The partition's writes that are still kept, and the extent of those from number `first_lost` on that are not.
    pub fn for_resend(&mut self, partition: Partition, first_lost: u64) -> (Vec<Arc<RecentWrite>>, Option<Extent>) {
        (self.of_partition(partition), self.take_dropped(partition, first_lost))
    }

    fn of_partition(&self, partition: Partition) -> Vec<Arc<RecentWrite>> {
        self.writes.iter().filter(|write| write.partition == partition).cloned().collect()
    }

    /// The extent of the points from number `first` on that are no longer kept. Each is reported once.
    fn take_dropped(&mut self, partition: Partition, first: u64) -> Option<Extent> {
        let summaries = &mut self.dropped[partition.index()];
        let mut lost = summaries.split_off(summaries.partition_point(|summary| summary.numbers.end <= first));
        let mut extent = lost.pop_front()?;
        for later in &lost {
            extent.join(later);
        }
        extent.numbers.start = extent.numbers.start.max(first);
        Some(extent)
    }

    pub fn clear(&mut self, partition: Partition) {
        self.writes.retain(|write| write.partition != partition);
        self.bytes = self.writes.iter().map(|write| write.bytes()).sum();
        self.dropped[partition.index()].clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::known::{Lookup, Spelling};
    use crate::testing::batch_of;

    #[test]
    fn a_known_series_is_kept_as_its_number_and_comes_back_as_its_text() {
        let text = format!("m,host={}", "a".repeat(500));
        let table = Arc::default();
        let lookup = Lookup::new(&table);
        let mut batch = batch_of("other v=1 1");
        batch.add_sample(lookup.remember(lookup.key(Spelling::Line, b"sent"), &text).unwrap(), 2, 0.5, 2).unwrap();
        let write = RecentWrite::new(Partition::default(), 0..2, &Vec::from_iter(batch.points()), &[]);
        assert!(write.bytes() < text.len());
        let rows = write.decode(&Policy::new(&crate::config::Config::default())).unwrap();
        assert_eq!(Vec::from_iter(rows.points().unwrap().iter().map(|point| point.series)), ["other", &text]);
    }

    #[test]
    fn what_does_not_fit_is_reported_once_and_only_from_the_first_lost_number() {
        let write = |number| {
            let batch = batch_of(&format!("m v=1 {}", 100 + number));
            RecentWrite::new(Partition::default(), number..number + 1, &Vec::from_iter(batch.points()), &[])
        };
        let mut recent = RecentWrites::new(2 * write(0).bytes());
        for number in 0..5 {
            recent.push(write(number));
        }
        let kept = recent.of_partition(Partition::default());
        assert_eq!(Vec::from_iter(kept.iter().map(|write| write.extent.numbers.start)), [3, 4]);
        assert_eq!(recent.take_dropped(Partition::default(), 3), None);
        assert_eq!(recent.take_dropped(Partition::default(), 1).unwrap().numbers, 1..3);
        assert_eq!(recent.take_dropped(Partition::default(), 1), None);
    }
}

//! Computes the windows of compaction rules. Each comes from the source's samples, so a repeated write changes nothing.

use std::ops::RangeInclusive;

use futures_util::future::try_join_all;

use super::draft::{Draft, DueWindows};
use crate::query::QueryError;
use crate::resp::keys::samples::{KEYS_AT_ONCE, KeySamples, Reading, times_of_newest};
use crate::storage::Policy;
use crate::timeseries::{LAST_TIME, Record, Sample};

impl Draft<'_> {
    /// Adds the windows that the draft's samples have closed or changed to the rules' destinations.
    pub async fn add_due_windows(&mut self, policy: &Policy, reading: &Reading) -> Result<(), QueryError> {
        let mut work = Vec::new();
        for key in &self.keys {
            work.extend(
                key.record
                    .as_deref()
                    .into_iter()
                    .flat_map(|record| key.due.values().map(move |due| (key, record, due))),
            );
        }
        let Some(earliest) = work.iter().filter_map(|&(_, record, due)| due.earliest(record, policy)).min() else {
            return Ok(());
        };
        let sources = Vec::from_iter(work.iter().map(|&(_, record, _)| record));
        let scan = reading.scan_records(&sources, &(earliest.max(0)..=LAST_TIME)).await?;
        let mut windows = Vec::new();
        for some in work.chunks(KEYS_AT_ONCE) {
            let mut reads = Vec::new();
            for &(key, record, due) in some {
                let mut samples = KeySamples::of_record(&scan, record);
                samples.unwritten = &key.written;
                reads.push(due.compute(samples));
            }
            windows.extend(try_join_all(reads).await?);
        }
        for (destination, samples) in windows {
            samples.into_iter().for_each(|window| self.add_window(&destination, window));
        }
        Ok(())
    }
}

impl DueWindows {
    /// A late window comes after the closed ones, because it covers more and so must replace any of them.
    fn ranges(&self) -> Vec<RangeInclusive<i64>> {
        let mut late = Vec::<RangeInclusive<i64>>::new();
        for &start in &self.late {
            let run = late.pop_if(|run| run.end() + 1 == start);
            late.push(run.map_or(start, |run| *run.start())..=start + self.rule.step - 1);
        }
        self.closed
            .map(|(first, last)| first..=last)
            .into_iter()
            .chain(late)
            .filter(|range| !range.is_empty())
            .collect()
    }

    /// The earliest time that computing the windows may have to read.
    fn earliest(&self, source: &Record, policy: &Policy) -> Option<i64> {
        let first = self.ranges().iter().map(|range| *range.start()).min()?;
        let needs_neighbours = self.rule.aggregation().needs_neighbours();
        Some(if needs_neighbours { first.min(*times_of_newest(source, policy).start()) } else { first })
    }

    /// The rule's destination, and the windows to write there.
    async fn compute(&self, source: KeySamples<'_>) -> Result<(String, Vec<Sample>), QueryError> {
        let mut windows = Vec::new();
        for range in self.ranges() {
            windows.extend(source.compact(&self.rule, &range).await?.samples());
        }
        Ok((self.rule.destination.clone(), windows))
    }
}

//! Rewrites the stored samples of keys: deletes them, corrects the windows of rules, and moves them to another series.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::KeyStore;
use super::edit::ByName;
use super::errors::{check_whole, not_whole};
use super::owner::Owner;
use super::samples::{ALL_TIMES, KeySamples, Reading, times_of_newest};
use crate::config::SelectorText;
use crate::ingest::SeriesSample;
use crate::jobs;
use crate::model::time::{self, MILLISECOND, SECOND};
use crate::model::{SAMPLE_FIELD, Series};
use crate::storage::Deletion;
use crate::timeseries::{self, Error, Record, Rule, Sample};

/// The store remembers each delete with its series, so one delete lists no more than this many.
const SERIES_PER_DELETION: usize = 100;

/// Whether all the samples have gone. They stay in a series that has other fields too, because a delete takes every field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Erased {
    All,
    NotShared,
}

impl Erased {
    pub fn check(self) -> Result<(), Error> {
        if self == Self::All { Ok(()) } else { Err(Error::SharedSeries) }
    }
}

pub struct Eraser<'a> {
    pub keys: &'a KeyStore,
    /// It has no sender, because what is written here counts against no quota.
    pub owner: &'a Owner,
    pub reading: Reading,
}

impl Eraser<'_> {
    pub async fn delete_samples(
        &self,
        record: &Record,
        times: &RangeInclusive<i64>,
        all: &ByName,
    ) -> Result<Erased, Error> {
        let erased = self.erase(&record.all_series(), times).await?;
        for rule in record.rules.iter().filter(|_| erased == Erased::All) {
            if let Some(destination) = all.get(&rule.destination) {
                self.update_windows(record, rule, destination, times).await?;
            }
        }
        Ok(erased)
    }

    /// Removes the windows that the delete of `times` has touched, and writes those at its ends again.
    async fn update_windows(
        &self,
        source: &Record,
        rule: &Rule,
        destination: &Record,
        times: &RangeInclusive<i64>,
    ) -> Result<(), Error> {
        let first = rule.window_start(*times.start());
        let last = rule.window_start(*times.end());
        let readable = (*times_of_newest(source, &self.keys.store.policy()).start()).min(first.max(0));
        let scan = self.reading.scan_records(&[source], &(readable..=*ALL_TIMES.end())).await?;
        let samples = KeySamples::of_record(&scan, source);
        // If the newest samples have gone, an earlier window is the open one again.
        let open = samples.newest().await?.map_or(first, |newest| rule.window_start(newest.time));
        let mut windows = Vec::new();
        for start in BTreeSet::from([first, last]).into_iter().filter(|&start| start < open) {
            windows.extend(samples.compact(rule, &(start..=start + rule.step - 1)).await?.samples());
        }
        check_whole(&self.reading.warnings)?;
        self.erase(&destination.all_series(), &(first.min(open).max(0)..=last.max(0))).await?;
        self.write(&windows, |time| destination.series_at(time)).await
    }

    pub async fn move_samples(&self, record: &Record) -> Result<(), Error> {
        let scan = self.reading.scan_records(&[record], &ALL_TIMES).await?;
        let samples = KeySamples::of_record(&scan, record);
        let oldest = timeseries::now() - self.keys.naming().max_age(record);
        let mut first_moved = None;
        for day in samples.days(&(oldest.max(0)..=*ALL_TIMES.end())) {
            let of_day = samples.read(&day).await?;
            first_moved = first_moved.or(of_day.first().map(|sample| sample.time));
            self.write(&of_day, |_| record.series.as_ref()).await?;
        }
        check_whole(&self.reading.warnings)?;
        let mut former = record.all_series();
        former.retain(|&series| Some(series) != record.series.as_ref());
        // Rollups from before the first raw point stay where they are.
        if let Some(first) = first_moved {
            self.erase(&former, &(first..=*ALL_TIMES.end())).await?;
        }
        Ok(())
    }

    async fn write<'s>(&self, samples: &[Sample], series_at: impl Fn(i64) -> Option<&'s Series>) -> Result<(), Error> {
        let placed =
            |&Sample { time, value }| Some(SeriesSample { series: series_at(time)?, time: time * MILLISECOND, value });
        let has_old = samples.first().is_some_and(|first| self.keys.naming().is_old(first.time, timeseries::now()));
        let samples = Vec::from_iter(samples.iter().filter_map(placed));
        let written = self.keys.ingest.write_samples(&samples, &self.owner.origin(has_old), false).await;
        let refusals = written.map_err(|abort| Error::unavailable(abort.cause))?;
        refusals.first().map_or(Ok(()), |refusal| Err(Error::refused(&refusal.cause)))
    }

    /// Deletes the series' points within `times` from Redis, the rollups and the archive.
    pub async fn erase(&self, series: &[&Series], times: &RangeInclusive<i64>) -> Result<Erased, Error> {
        if series.is_empty() {
            return Ok(Erased::All);
        }
        let KeyStore { store, archive, .. } = self.keys;
        // A delete that an earlier try has begun hides its points from the search below.
        jobs::delete::finish(store, archive, &|_, _| {}).await.map_err(Error::unavailable)?;
        let scan = self.reading.scan_series(series, true, times).await?;
        if let Some(cause) = self.reading.warnings.temporary_cause() {
            return Err(not_whole(&cause));
        }
        let by_series = scan.columns.chunk_by(|a, b| a.found.series == b.found.series);
        let (own, shared): (Vec<_>, Vec<_>) =
            by_series.partition(|columns| columns.iter().all(|column| column.field == SAMPLE_FIELD));
        let latest = time::now() + store.config().clock.max_future.nanos() + SECOND;
        let (from, to) = (times.start() * MILLISECOND, latest.min((times.end() + 1) * MILLISECOND - 1));
        for some in own.chunks(SERIES_PER_DELETION) {
            let selector = SelectorText::exactly(some.iter().map(|columns| columns[0].found.series.text()));
            jobs::delete::run_now(store, archive, &Deletion { selector, from, to })
                .await
                .map_err(Error::unavailable)?;
        }
        Ok(if shared.is_empty() { Erased::All } else { Erased::NotShared })
    }
}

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
use crate::model::{Refusal, SAMPLE_FIELD, Series};
use crate::query::Column;
use crate::storage::{Deletion, Lease};
use crate::timeseries::{self, Error, Record, Rule, Sample};

/// The store remembers each delete with its series, so one delete lists no more than this many.
const SERIES_PER_DELETION: usize = 100;

/// Whether all the samples have gone. They stay in a series that had points before its key, or has other fields too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Erased {
    All,
    AllButShared,
}

impl Erased {
    pub fn check(self) -> Result<(), Error> {
        if self == Self::All { Ok(()) } else { Err(Error::SharedSeries) }
    }
}

pub struct Eraser<'a> {
    pub keys: &'a KeyStore,
    pub lease: &'a Lease<'a>,
    /// It has no sender, because what is written here counts against no quota.
    pub owner: &'a Owner,
    pub reading: Reading,
}

impl Eraser<'_> {
    /// `first` is the time of the first sample that goes. A destination keeps the windows from before that.
    pub async fn delete_samples(
        &self,
        record: &Record,
        times: &RangeInclusive<i64>,
        first: Option<i64>,
        all: &ByName,
    ) -> Result<Erased, Error> {
        let erased = self.erase_keys(&[record], times).await?;
        let Some(first) = first.filter(|_| erased == Erased::All) else { return Ok(erased) };
        for rule in &record.rules {
            if let Some(destination) = all.get(&rule.destination) {
                self.update_windows(record, rule, destination, &(first..=*times.end())).await?;
            }
        }
        Ok(erased)
    }

    pub async fn erase_keys(&self, records: &[&Record], times: &RangeInclusive<i64>) -> Result<Erased, Error> {
        let series = Vec::from_iter(records.iter().flat_map(|record| record.all_series()));
        let shared = BTreeSet::from_iter(records.iter().flat_map(|record| &record.shared));
        self.erase(&series, &shared, times).await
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
        self.erase_keys(&[destination], &(first.min(open).max(0)..=last.max(0))).await?;
        // A window that is refused has been counted, and must not keep the source from being written again.
        self.write(&windows, |time| destination.series_at(time)).await.map(drop)
    }

    pub async fn move_samples(&self, record: &Record) -> Result<(), Error> {
        let scan = self.reading.scan_records(&[record], &ALL_TIMES).await?;
        let samples = KeySamples::of_record(&scan, record);
        let oldest = timeseries::now() - self.keys.naming().max_age(record);
        let mut moved: Option<RangeInclusive<i64>> = None;
        for day in samples.days(&(oldest.max(0)..=*ALL_TIMES.end())) {
            let of_day = samples.read(&day).await?;
            let Some((first, last)) = of_day.first().zip(of_day.last()) else { continue };
            moved = Some(moved.map_or(first.time, |moved| *moved.start())..=last.time);
            if let Some(refusal) = self.write(&of_day, |_| record.series.as_ref()).await?.first() {
                return Err(Error::refused(&refusal.cause));
            }
        }
        check_whole(&self.reading.warnings)?;
        // Older rollups stay where they are, as does a newer sample that was still on its way to a former series.
        let Some(moved) = moved else { return Ok(()) };
        let mut former = record.all_series();
        former.retain(|&series| Some(series) != record.series.as_ref());
        self.erase(&former, &record.shared.iter().collect(), &moved).await.map(drop)
    }

    async fn write<'s>(
        &self,
        samples: &[Sample],
        series_at: impl Fn(i64) -> Option<&'s Series>,
    ) -> Result<Vec<Refusal>, Error> {
        let placed =
            |&Sample { time, value }| Some(SeriesSample { series: series_at(time)?, time: time * MILLISECOND, value });
        let samples = Vec::from_iter(samples.iter().filter_map(placed));
        let origin = self.owner.origin(self.keys.naming().has_old(&samples));
        let written = self.keys.ingest.write_samples(&samples, &origin, false).await;
        written.map_err(|abort| Error::unavailable(abort.cause))
    }

    /// Deletes the series' points within `times` from Redis, the rollups and the archive.
    async fn erase(
        &self,
        series: &[&Series],
        shared: &BTreeSet<&Series>,
        times: &RangeInclusive<i64>,
    ) -> Result<Erased, Error> {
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
        // A delete takes every field of a series.
        let is_own = |column: &Column| column.field == SAMPLE_FIELD && !shared.contains(&column.found.series);
        let (own, others): (Vec<_>, Vec<_>) = by_series.partition(|columns| columns.iter().all(is_own));
        let latest = time::now() + store.config().clock.max_future.nanos() + SECOND;
        let (from, to) = (times.start() * MILLISECOND, latest.min((times.end() + 1) * MILLISECOND - 1));
        for some in own.chunks(SERIES_PER_DELETION) {
            let selector = SelectorText::exactly(some.iter().map(|columns| columns[0].found.series.text()));
            let deletion = Deletion { selector, from, to };
            self.lease.check().await?;
            jobs::delete::run_now(store, archive, &deletion).await.map_err(Error::unavailable)?;
        }
        Ok(if others.is_empty() { Erased::All } else { Erased::AllButShared })
    }
}

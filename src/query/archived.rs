//! Adds what the archive has to what Redis's index found.
//!
//! The archive is asked about every day that has ended, since Redis may have lost any of them. A query that Redis should
//! be able to answer alone does not fail with it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use prometheus::IntCounter;

use crate::archive::{Archive, ArchiveError, Shelf};
use crate::model::Series;
use crate::model::time::{self, Bucket, DAY, SECOND};
use crate::store::{Found, Names, Portion, Selector};
use crate::telemetry::Metrics;

/// After a failure, queries that can do without the archive do not wait for it for this long.
const REST: i64 = 30 * SECOND;

pub struct Archived {
    archive: Option<Archive>,
    resting_until: AtomicI64,
    skipped: IntCounter,
}

/// What the archive has of one query's series.
pub struct Holdings<'a> {
    archived: &'a Archived,
    shelf: Shelf,
    redis_will_do: bool,
    given_up: AtomicBool,
}

impl Holdings<'_> {
    pub fn values(&self, series: &Series, day: Bucket) -> Option<u64> {
        self.shelf.series().get(series)?.get(&day).copied()
    }

    /// Rows can fail to come when footers did not, as those are often cached.
    pub async fn read(
        &self,
        series: &Series,
        range: &RangeInclusive<i64>,
        fields: &[String],
        wanted: usize,
    ) -> Result<Portion, ArchiveError> {
        if self.given_up.load(Ordering::Relaxed) {
            return Ok(Portion::default());
        }
        match self.shelf.read(series, range, fields, wanted).await {
            Err(error) if self.redis_will_do => {
                if !self.given_up.swap(true, Ordering::Relaxed) {
                    self.archived.rest(&error);
                    self.archived.skipped.inc();
                }
                Ok(Portion::default())
            }
            read => read,
        }
    }
}

impl Archived {
    pub fn new(metrics: &Metrics, archive: Option<Archive>) -> Self {
        Self { archive, resting_until: AtomicI64::new(0), skipped: metrics.archive_skipped.clone() }
    }

    /// It stops looking once there are more than `most`. Redis keeps what the query needs for `kept`.
    pub async fn add_series(
        &self,
        found: &mut Vec<Found>,
        selector: &Selector,
        range: &RangeInclusive<i64>,
        kept: i64,
        most: usize,
    ) -> Result<Option<Holdings<'_>>, ArchiveError> {
        let Some((archive, ended)) = self.part_of(range) else { return Ok(None) };
        let redis_will_do = !found.is_empty() && is_within(range, kept);
        let shelf = self.ask(redis_will_do, archive.find(selector, &ended, most)).await?;
        if let Some(shelf) = &shelf {
            let mut all = BTreeMap::from_iter(found.drain(..).map(|found| (found.series, found.days)));
            for (series, archived) in shelf.series() {
                let days = all.entry(series.clone()).or_default();
                days.extend(archived.keys());
                days.sort_unstable();
                days.dedup();
            }
            found.extend(all.into_iter().map(|(series, days)| Found { series, days }));
        }
        Ok(shelf.map(|shelf| Holdings { archived: self, shelf, redis_will_do, given_up: AtomicBool::new(false) }))
    }

    /// It stops looking once there are more than `most` fields.
    pub async fn add_names(
        &self,
        names: &mut Names,
        prefix: &str,
        range: &RangeInclusive<i64>,
        kept: i64,
        most: usize,
    ) -> Result<(), ArchiveError> {
        let Some((archive, ended)) = self.part_of(range) else { return Ok(()) };
        let archived =
            self.ask(!names.is_empty() && is_within(range, kept), archive.names(prefix, &ended, most)).await?;
        archived.into_iter().flatten().for_each(|(metric, fields)| names.entry(metric).or_default().extend(fields));
        Ok(())
    }

    /// The archive, if it can have some of `range`, and that part.
    fn part_of(&self, range: &RangeInclusive<i64>) -> Option<(&Archive, RangeInclusive<i64>)> {
        let ended = time::overlap(range, &(i64::MIN..=time::floor(time::now(), DAY) - 1));
        self.archive.as_ref().zip(Some(ended).filter(|ended| !ended.is_empty()))
    }

    async fn ask<T>(
        &self,
        redis_will_do: bool,
        lookup: impl Future<Output = Result<T, ArchiveError>>,
    ) -> Result<Option<T>, ArchiveError> {
        if !redis_will_do {
            return lookup.await.map(Some);
        }
        if time::now() >= self.resting_until.load(Ordering::Relaxed) {
            match lookup.await {
                Ok(answer) => return Ok(Some(answer)),
                Err(ArchiveError::TooWide(_)) => {}
                Err(error) => self.rest(&error),
            }
        }
        self.skipped.inc();
        Ok(None)
    }

    fn rest(&self, error: &ArchiveError) {
        tracing::warn!("queries within its retention are answered from Redis alone: {error}");
        self.resting_until.store(time::now() + REST, Ordering::Relaxed);
    }
}

/// With a minute's slack, for `from=-7d` and the pages after its first.
fn is_within(range: &RangeInclusive<i64>, kept: i64) -> bool {
    *range.start() >= time::now() - kept - time::MINUTE
}

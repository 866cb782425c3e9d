//! A scan's rollups. A day may have some in Redis and some in the archive, as when it gets late points after its move.

use std::ops::RangeInclusive;

use super::Scan;
use crate::config::{Tier, Tiers};
use crate::model::time::{Bucket, Width};
use crate::model::{Floats, Series, Windows};
use crate::query::QueryError;
use crate::query::archived::Snapshot;
use crate::storage::ColumnRange;
use crate::storage::segments::WindowRead;

/// A day of which the archive has all of a series, and has it rolled up.
pub struct MovedDay {
    /// The steps of its tiers, the finest first.
    pub steps: Vec<i64>,
    pub has_raw_points: bool,
}

impl Scan<'_> {
    /// The tiers that are kept for `day`. Another store's archive may have some that this store does not.
    pub fn tiers_of(&self, day: Bucket) -> Tiers {
        let own = self.policy.tiers_of(day);
        let snapshot = self.archive.last_snapshot();
        let Some(catalog) = snapshot.catalog_for(day) else { return own };
        let is_foreign = |step: &i64| own.all().iter().all(|tier| tier.step != *step);
        let foreign = catalog.files_of(day).map(|file| file.name.step).filter(is_foreign);
        Tiers::new(foreign.map(|step| Tier { step, retention: i64::MAX }).chain(own.all().iter().copied()).collect())
    }

    pub fn has_archived_rollups(&self, day: Bucket) -> bool {
        self.archive.last_snapshot().catalog_for(day).is_some_and(|catalog| catalog.files_of(day).next().is_some())
    }

    /// `None` unless the day is such a one for the series.
    pub async fn moved_day(&self, series: &Series, day: Bucket) -> Result<Option<MovedDay>, QueryError> {
        if !self.archive.covers(day) || self.is_being_deleted(series, day) {
            return Ok(None);
        }
        let snapshot = self.archive.snapshot(&self.redis).await?;
        let Some(catalog) = snapshot.catalog_for(day).filter(|catalog| catalog.is_rolled_up(day)) else {
            return Ok(None);
        };
        if self.checked(Box::pin(self.redis.has_any(series, day)).await)? {
            return Ok(None);
        }
        let steps = catalog
            .files_of(day)
            .map(|file| file.name.step)
            .filter(|&step| catalog.keeps(series.text(), step, day))
            .collect();
        Ok(Some(MovedDay { steps, has_raw_points: catalog.has_raw(day) }))
    }

    /// Prepares to read a series on `days`, from the coarsest tier that divides `step`, or else from the finest.
    pub async fn read_ahead(&self, series: &Series, field: Option<&str>, step: i64, days: &[Bucket]) {
        let snapshot = self.archive.last_snapshot();
        let Some(catalog) = snapshot.catalog.as_ref().filter(|_| days.len() > 1) else { return };
        let Some(&latest) = days.iter().rfind(|&&day| catalog.is_rolled_up(day)) else { return };
        let steps = || catalog.files_of(latest).map(|file| file.name.step);
        if let Some(step) = steps().rfind(|own| step % own == 0).or(steps().next()) {
            // The reads themselves will meet any error again, and handle it.
            _ = Box::pin(catalog.read_ahead(series, field, step, days)).await;
        }
    }

    /// Whether the tier with `step` has any window of the series on `day`.
    pub async fn has_windows(&self, series: &Series, step: i64, day: Bucket) -> Result<bool, QueryError> {
        loop {
            let snapshot = self.archive.snapshot(&self.redis).await?;
            let attempt = async {
                if self.checked(self.redis.has_windows(series, step, day).await)? {
                    return Ok(true);
                }
                let Some(catalog) = snapshot.catalog_for(day) else { return Ok(false) };
                Ok(catalog.has_windows(series, step, day).await?)
            };
            if let Some(answer) = self.archive.accept(&snapshot, &self.redis, Box::pin(attempt).await)? {
                return Ok(answer);
            }
        }
    }

    /// The stored windows of `step` that start in `range`, for `fields`, or for all fields if none is given.
    ///
    /// It stops at about `max_windows` over all fields, and then also returns the start of the first window left out.
    pub async fn windows(
        &self,
        series: &Series,
        step: i64,
        range: &RangeInclusive<i64>,
        fields: &[String],
        max_windows: usize,
    ) -> Result<(Windows, Option<i64>), QueryError> {
        let unread = WindowRead::new(series, step, range, fields, max_windows);
        loop {
            let snapshot = self.archive.snapshot(&self.redis).await?;
            let outcome = Box::pin(self.try_windows(&snapshot, &unread)).await;
            if let Some(mut read) = self.archive.accept(&snapshot, &self.redis, outcome)? {
                for deletion in self.deletions_of(series) {
                    read.windows.0.values_mut().for_each(|windows| _ = deletion.remove_windows(windows, step));
                }
                read.windows.0.retain(|_, windows| !windows.is_empty());
                return Ok((read.windows, read.rest));
            }
        }
    }

    /// Appends the column's values on a [`MovedDay`], if the tier has kept those. Returns whether it has.
    pub async fn read_kept_samples(
        &self,
        column: &ColumnRange<'_>,
        step: i64,
        day: Bucket,
        out: &mut Floats,
    ) -> Result<bool, QueryError> {
        let length_before = out.len();
        loop {
            let snapshot = self.archive.snapshot(&self.redis).await?;
            let Some(catalog) = snapshot.catalog_for(day) else { return Ok(false) };
            let outcome = Box::pin(catalog.read_kept_samples(column, step, day, out)).await.map_err(QueryError::from);
            if let Some(has_kept) = self.archive.accept(&snapshot, &self.redis, outcome)? {
                return Ok(has_kept);
            }
            out.truncate(length_before);
        }
    }

    /// The time from which the day's rollups may be behind its raw points. Ask before reading them.
    pub async fn rollups_behind_from(&self, series: &Series, day: Bucket) -> Result<Option<i64>, QueryError> {
        let in_redis = self.checked(Box::pin(self.redis.rollups_behind_from(series, day)).await)?;
        let is_outdated = self.moved_day(series, day).await?.is_none() && self.has_archived_rollups(day);
        if is_outdated || self.is_being_deleted(series, day) {
            return Ok(Some(day.start));
        }
        Ok(in_redis)
    }

    async fn try_windows<'a>(
        &self,
        snapshot: &Snapshot,
        unread: &WindowRead<'a>,
    ) -> Result<WindowRead<'a>, QueryError> {
        let in_redis = self.checked(self.redis.windows(unread).await)?;
        let Some(catalog) = snapshot.catalog_for(Width::Day.bucket(*unread.range.start())) else { return Ok(in_redis) };
        let mut read = unread.clone();
        catalog.read_windows(&mut read).await?;
        read.merge(in_redis);
        Ok(read)
    }
}

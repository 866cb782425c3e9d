//! Summarizes a series by window, from the coarsest source that is up to date.

use std::ops::RangeInclusive;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::QueryError;
use super::source::Source;
use crate::config::{Tier, Tiers};
use crate::model::Windows;
use crate::model::time::{Bucket, floor, overlap, widen};
use crate::store::{Found, Portion};

const DAYS_AHEAD: usize = 4;
/// Together these bound the raw points that one query holds.
const POINTS_A_READ: usize = 16 * 1024;
const RAW_READS: usize = 8;

pub struct Summaries<'a> {
    source: &'a Source<'a>,
    pub tiers: &'a Tiers,
    raw_reads: Semaphore,
}

/// One day of one series, as one query sees it.
struct Day<'a> {
    summaries: &'a Summaries<'a>,
    found: &'a Found,
    /// The query's range.
    counted: &'a RangeInclusive<i64>,
    day: Bucket,
    unsettled_from: Option<i64>,
    rollups_are_partial: bool,
}

impl<'a> Summaries<'a> {
    pub fn new(source: &'a Source<'a>, tiers: &'a Tiers) -> Self {
        Self { source, tiers, raw_reads: Semaphore::new(RAW_READS) }
    }

    /// The windows of `step` from the start of `range`. If it stops after `wanted` of them, it also returns the start
    /// of the first that is not complete.
    pub async fn read(
        &self,
        found: &Found,
        range: &RangeInclusive<i64>,
        step: i64,
        wanted: usize,
    ) -> Result<(Windows, Option<i64>), QueryError> {
        let chain = self.tiers.chain(step);
        if chain.is_empty() {
            return self.read_raw(found, range, range, step, wanted).await;
        }
        let (chain, mut all) = (&chain[..], Windows::default());
        let days = Vec::from_iter(found.days.iter().copied().filter(|day| !overlap(&day.range(), range).is_empty()));
        let read_day = |day: Bucket| async move {
            let unsettled_from = self.source.view.unsettled_from((&found.series).into(), day).await?;
            let rollups_are_partial = self.rollups_are_partial(found, day).await?;
            let own = Day { summaries: self, found, counted: range, day, unsettled_from, rollups_are_partial };
            Ok::<_, QueryError>((day, own.windows(chain, overlap(range, &day.range()), step).await?))
        };
        let mut days = stream::iter(days).map(read_day).buffered(DAYS_AHEAD);
        while let Some((day, windows)) = days.try_next().await? {
            all.add_windows(&windows, step, i64::MIN);
            if all.longest() > wanted && range.contains(&day.end()) {
                return Ok((all, Some(floor(day.end(), step))));
            }
        }
        Ok((all, None))
    }

    /// Whether they have seen less than the archive has, as when Redis lost the day and then took late points for it.
    async fn rollups_are_partial(&self, found: &Found, day: Bucket) -> Result<bool, QueryError> {
        let archived = self.source.archived.as_ref().and_then(|archived| archived.values(&found.series, day));
        let Some(archived) = archived else { return Ok(false) };
        for &tier in self.tiers.all().iter().rev() {
            let rollup = self.source.view.rollup((&found.series).into(), tier, day).await?;
            if rollup.reach()?.is_some() {
                let windows = rollup.windows(&day.range(), &[]).await?;
                return Ok(windows.0.values().flatten().map(|(_, window)| window.seen).sum::<u64>() < archived);
            }
        }
        Ok(false)
    }

    async fn read_raw(
        &self,
        found: &Found,
        cover: &RangeInclusive<i64>,
        counted: &RangeInclusive<i64>,
        step: i64,
        wanted: usize,
    ) -> Result<(Windows, Option<i64>), QueryError> {
        let (_turn, mut windows, mut from) = (self.raw_reads.acquire().await, Windows::default(), *cover.start());
        loop {
            let Portion { columns, rest, .. } = self.source.points(found, from..=*cover.end(), POINTS_A_READ).await?;
            windows.add_points(&columns, step, counted);
            match rest {
                Some(rest) if windows.longest() <= wanted => from = rest,
                _ => return Ok((windows, rest.map(|rest| floor(rest, step)))),
            }
        }
    }
}

impl Day<'_> {
    /// The windows of `step` over `cover`, from the first tier in `chain` where that is sure, and else from the rest.
    async fn windows(&self, chain: &[Tier], cover: RangeInclusive<i64>, step: i64) -> Result<Windows, QueryError> {
        let Self { summaries, found, counted, day, .. } = *self;
        let mut windows = Windows::default();
        let Some((&tier, finer)) = chain.split_first() else {
            return Ok(summaries.read_raw(found, &cover, counted, step, usize::MAX).await?.0);
        };
        let rollup = summaries.source.view.rollup((&found.series).into(), tier, day).await?;
        if self.rollups_are_partial || rollup.reach()?.is_none() {
            windows.add_windows(&Box::pin(self.windows(finer, cover, tier.step)).await?, step, i64::MIN);
            return Ok(windows);
        }
        let (cover, touched) = (widen(&cover, tier.step), widen(counted, tier.step));
        let mut own = rollup.windows(&cover, summaries.source.fields).await?;
        own.count_only(&touched);
        // Whole windows are read, so that `update` can tell whether their points are still there.
        for unsure in self.unsure(&overlap(&cover, &touched), tier.step).into_iter().filter(|part| !part.is_empty()) {
            own.update(Box::pin(self.windows(finer, unsure, tier.step)).await?);
        }
        windows.add_windows(&own, step, i64::MIN);
        Ok(windows)
    }

    /// The windows at either end of `cover` that the query's range cuts, or that are behind their points.
    fn unsure(&self, cover: &RangeInclusive<i64>, step: i64) -> [RangeInclusive<i64>; 2] {
        let (start, end) = (*cover.start(), *cover.end());
        let sure_from = if *self.counted.start() > start { start + step } else { start };
        let sure_until = self.unsettled_from.unwrap_or(i64::MAX).min(self.counted.end().saturating_add(1));
        [start..=end.min(sure_from - 1), floor(sure_until, step).max(sure_from)..=end]
    }
}

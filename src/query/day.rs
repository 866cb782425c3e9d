//! Summarizes one day of one series, from the coarsest source that is up to date and fits the step.
//!
//! Two ranges recur here. `range` is what a call reads. `counted` is what the query wants: a value outside it adds to
//! its window's `seen`, but not to the aggregates. Comparing `seen` tells whether raw points have been lost.

use std::ops::RangeInclusive;

use tokio::sync::OnceCell;

use super::QueryError;
use super::context::{Context, PartialWindows, WindowLimit};
use super::scan::covered_range;
use super::warnings::Warning;
use crate::config::{Tier, Tiers};
use crate::model::time::{self, Bucket, MILLISECOND, floor, overlap, widen};
use crate::model::{LeftOut, Windows};
use crate::storage::{Age, Found};

/// The limit for reads that only count values.
const COUNTING_LIMIT: WindowLimit = WindowLimit { per_field: usize::MAX, total: 8 * 1024 };

pub struct Day<'a> {
    context: &'a Context<'a>,
    found: &'a Found,
    day: Bucket,
    step: i64,
    /// Every tier that is kept for this day, including those that have since been taken out of the settings.
    tiers: Tiers,
    /// Whether each of `tiers` has windows of this day. It is looked up when it is first needed.
    is_stored: Vec<OnceCell<bool>>,
    /// The tiers from which windows of `step` are added up, the coarsest first.
    chain: Vec<Tier>,
    /// Whether a tier of `chain` has a rollup that can be used.
    is_rolled_up: bool,
    /// The time from which the rollups may be behind the raw points.
    behind_from: Option<i64>,
}

impl<'a> Day<'a> {
    /// A day whose windows are made from raw points alone.
    pub fn without_tiers(context: &'a Context<'a>, found: &'a Found, day: Bucket, step: i64) -> Self {
        let tiers = context.scan.tiers_of(day);
        let is_stored = tiers.all().iter().map(|_| OnceCell::new()).collect();
        Self { context, found, day, step, tiers, is_stored, chain: Vec::new(), is_rolled_up: false, behind_from: None }
    }

    /// Chooses the tiers from which to make windows of `step`.
    pub async fn open(context: &'a Context<'a>, found: &'a Found, day: Bucket, step: i64) -> Result<Self, QueryError> {
        let mut opened = Self::without_tiers(context, found, day, step);
        opened.chain = opened.tiers.chain(step);
        if opened.chain.is_empty() {
            return Ok(opened);
        }
        opened.behind_from = context.scan.rollups_behind_from(&found.series, day).await?;
        let coarsest_first = opened.tiers.all().iter().rev().copied();
        let fitting: Vec<Tier> = coarsest_first.filter(|tier| step % tier.step == 0).collect();
        let Some(coarsest) = opened.first_stored(&fitting).await? else { return Ok(opened) };
        if !opened.chain.contains(&coarsest) {
            opened.chain = opened.tiers.chain(coarsest.step);
        }
        opened.is_rolled_up = !opened.has_less_than_archive(coarsest).await?;
        Ok(opened)
    }

    pub fn range(&self) -> RangeInclusive<i64> {
        self.day.range()
    }

    /// The day's windows from the start of `range`, which is all of `counted` or the end of it.
    pub async fn windows(
        &self,
        range: RangeInclusive<i64>,
        counted: &RangeInclusive<i64>,
        limit: WindowLimit,
    ) -> Result<PartialWindows, QueryError> {
        let part = self.summarize(&self.chain, &range, counted, self.step, limit).await?;
        let has_points = part.windows.count() > 0;
        if !self.is_rolled_up && self.context.should_check_for_loss(self.found, self.day, has_points) {
            self.check_for_loss(&covered_range(&range, part.rest)).await?;
        }
        Ok(part)
    }

    /// Warns if points around `range` are left only for the tiers, and the answer is not made from those.
    pub async fn check_for_loss(&self, range: &RangeInclusive<i64>) -> Result<(), QueryError> {
        let age = self.age();
        if age == Age::Retained
            && let Some(finest) = self.unexpired_tiers().next()
            && self.context.scan.has_overdue(&self.found.series, range).await?
        {
            self.context.warnings.add(Warning::OnlyRolledUp { step: finest.step });
            return Ok(());
        }
        // Raw points were lost if the finest stored tier has seen more values than there are now.
        let Some(tier) = self.first_stored(self.tiers.all()).await? else { return Ok(()) };
        let range = widen(range, tier.step);
        let mut missing = self.values_seen(tier, &range, self.context.scan.fields).await?;
        let mut next = Some(*range.start());
        while missing > 0
            && let Some(from) = next
        {
            let unread = from..=*range.end();
            let raw = self.context.summarize_raw(self.found, &unread, &range, tier.step, COUNTING_LIMIT, age).await?;
            missing = missing.saturating_sub(values_in(&raw.windows));
            next = raw.rest;
        }
        if missing > 0 {
            self.context.warnings.add(Warning::OnlyRolledUp { step: tier.step });
        }
        Ok(())
    }

    /// The windows of `step` from the start of `range`. They are always added up along the whole `chain`, so that
    /// floats are the same to the last bit whichever tiers are stored.
    async fn summarize(
        &self,
        chain: &[Tier],
        range: &RangeInclusive<i64>,
        counted: &RangeInclusive<i64>,
        step: i64,
        limit: WindowLimit,
    ) -> Result<PartialWindows, QueryError> {
        let Some((&tier, finer)) = chain.split_first() else {
            return self.context.summarize_raw(self.found, range, counted, step, limit, self.age()).await;
        };
        let tier_limit = WindowLimit { per_field: usize::MAX, ..limit };
        let mut windows = Windows::default();
        let mut unread = range.clone();
        loop {
            let part = if self.is_rolled_up && self.is_stored(tier).await? {
                Box::pin(self.read_tier(tier, finer, &unread, counted, tier_limit)).await?
            } else {
                Box::pin(self.summarize(finer, &unread, counted, tier.step, tier_limit)).await?
            };
            windows.add_windows(&part.windows, step, i64::MIN);
            let Some(rest) = part.rest.filter(|rest| range.contains(rest)) else {
                return Ok(PartialWindows::complete(windows));
            };
            let boundary = floor(rest, step);
            if limit.should_stop(&windows, *range.start(), boundary) {
                return Ok(PartialWindows::cut_at(windows, boundary));
            }
            unread = rest..=*range.end();
        }
    }

    /// A tier's own windows. Those that cannot be used as they are stored are recomputed from the `finer` tiers.
    async fn read_tier(
        &self,
        tier: Tier,
        finer: &[Tier],
        range: &RangeInclusive<i64>,
        counted: &RangeInclusive<i64>,
        limit: WindowLimit,
    ) -> Result<PartialWindows, QueryError> {
        // Whole windows are read, so that `update` can tell whether all their points are still there.
        let range = widen(range, tier.step);
        let counted_windows = widen(counted, tier.step);
        let scan = self.context.scan;
        let (mut windows, mut rest) =
            scan.windows(&self.found.series, tier.step, &range, scan.fields, limit.total).await?;
        windows.count_only(&counted_windows);

        let wanted = overlap(&covered_range(&range, rest), &counted_windows);
        let mut recomputed = Windows::default();
        for stale in self.ranges_to_recompute(&windows, &wanted, counted, tier.step) {
            let fresh = Box::pin(self.summarize(finer, &stale, counted, tier.step, limit)).await?;
            let taken = windows.update(fresh.windows);
            recomputed.add_windows(&taken, tier.step, i64::MIN);
            if let Some(boundary) = fresh.rest {
                windows.truncate(boundary);
                rest = Some(boundary);
                break;
            }
        }
        for boundary in [*counted.start(), counted.end().saturating_add(1)] {
            self.resolve_cut_window(&mut windows, &recomputed, counted, boundary, tier.step);
        }
        Ok(PartialWindows { windows, rest })
    }

    /// The head and the tail of `range` whose stored windows will not do: `counted` cuts through them, they are behind
    /// the raw points, or an old version left values out of them.
    fn ranges_to_recompute(
        &self,
        stored: &Windows,
        range: &RangeInclusive<i64>,
        counted: &RangeInclusive<i64>,
        step: i64,
    ) -> Vec<RangeInclusive<i64>> {
        let start = *range.start();
        let end = *range.end();
        let usable_from = if *counted.start() > start { start + step } else { start };
        let mut usable_until = counted.end().saturating_add(1);
        if let Some(behind_from) = self.behind_from {
            usable_until = usable_until.min(behind_from);
        }
        if self.context.scan.may_have_raw_points(&self.found.series, self.day) {
            let from_old_version = stored.all().filter(|(_, summary)| summary.left_out == LeftOut::Unknown);
            usable_until = from_old_version.map(|(start, _)| *start).fold(usable_until, i64::min);
        }
        let head = start..=end.min(usable_from - 1);
        let tail = floor(usable_until, step).max(usable_from)..=end;
        [head, tail].into_iter().filter(|range| !range.is_empty()).collect()
    }

    /// Handles a stored window that `boundary`, an edge of `counted`, cuts through. If nothing finer was left from
    /// which to recompute it, the window is counted whole and only once, with a warning.
    fn resolve_cut_window(
        &self,
        windows: &mut Windows,
        recomputed: &Windows,
        counted: &RangeInclusive<i64>,
        boundary: i64,
        step: i64,
    ) {
        let start = floor(boundary, step);
        let is_query_start = boundary == *self.context.range.start();
        let is_query_end = boundary > *self.context.range.end();
        // An inclusive `to` in milliseconds, such as 23:59:59.999, means the end of its window.
        let ends_window = is_query_end && step - (boundary - start) < MILLISECOND;
        if start == boundary || ends_window {
            return;
        }
        let is_still_whole = |field: &str| {
            let is_counted =
                windows.get(field, start).is_some_and(|summary| summary.count + summary.histogram_count() > 0);
            is_counted && recomputed.get(field, start).is_none()
        };
        let whole_fields: Vec<String> = windows.0.keys().filter(|field| is_still_whole(field)).cloned().collect();
        if whole_fields.is_empty() {
            return;
        }
        if is_query_start || is_query_end {
            self.context.warnings.add(Warning::RangeCutsRollup { step });
            return;
        }
        self.context.warnings.add(Warning::CalendarCutsRollup { step });
        if boundary == *counted.start() {
            // The calendar window before this one has already counted it.
            for field in whole_fields {
                windows.uncount(&field, start);
            }
        }
    }

    /// A rollup has seen fewer values than the archive if Redis lost the day, and then took late points for it.
    async fn has_less_than_archive(&self, tier: Tier) -> Result<bool, QueryError> {
        let Some(archived) = self.context.scan.archived_values(&self.found.series, self.day) else { return Ok(false) };
        let seen = self.values_seen(tier, &self.range(), &[]).await?;
        Ok(seen < archived)
    }

    async fn values_seen(&self, tier: Tier, range: &RangeInclusive<i64>, fields: &[String]) -> Result<u64, QueryError> {
        let scan = self.context.scan;
        let mut seen = 0;
        let mut next = Some(*range.start());
        while let Some(from) = next {
            let unread = from..=*range.end();
            let (windows, rest) =
                scan.windows(&self.found.series, tier.step, &unread, fields, COUNTING_LIMIT.total).await?;
            seen += values_in(&windows);
            next = rest;
        }
        Ok(seen)
    }

    async fn first_stored(&self, tiers: &[Tier]) -> Result<Option<Tier>, QueryError> {
        for &tier in tiers {
            if self.is_stored(tier).await? {
                return Ok(Some(tier));
            }
        }
        Ok(None)
    }

    /// `tier` must be one of `self.tiers`.
    async fn is_stored(&self, tier: Tier) -> Result<bool, QueryError> {
        let index = self.tiers.all().partition_point(|other| other.step < tier.step);
        let look_up = || self.context.scan.has_windows(&self.found.series, tier.step, self.day);
        self.is_stored[index].get_or_try_init(look_up).await.copied()
    }

    /// Overdue samples stand in for a tier that has yet to be made from them, and for nothing finer.
    fn age(&self) -> Age {
        if self.unexpired_tiers().any(|tier| self.chain.contains(tier)) { Age::Any } else { Age::Retained }
    }

    fn unexpired_tiers(&self) -> impl Iterator<Item = &Tier> {
        let now = time::now();
        self.tiers.all().iter().filter(move |tier| self.day.end().saturating_add(tier.retention) > now)
    }
}

fn values_in(windows: &Windows) -> u64 {
    windows.all().map(|(_, summary)| summary.seen).sum()
}

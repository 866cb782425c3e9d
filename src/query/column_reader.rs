//! Reads one column for PromQL: its raw values, and the windows of the finest tier wherever those are gone.
//!
//! On a day that has moved to the archive, it takes the cheapest source that gives the same answer as the raw values.

use std::ops::{Range, RangeInclusive};

use super::QueryError;
use super::columns::Column;
use super::scan::{MovedDay, Scan};
use super::series::days_within;
use crate::model::histogram::{HistogramSummary, Total};
use crate::model::time::{self, Bucket, MILLISECOND};
use crate::model::{Budget, Charge, Floats, LeftOut, STALE_BITS, Summary, Window, Windows};
use crate::promql::ranges::RangeFunction;
use crate::promql::samples::{HistogramRollup, Rollup, Samples, Totals};
use crate::storage::ColumnRange;

/// A tier's step is at least a second, so a day of one field has fewer than this.
const MAX_WINDOWS_IN_DAY: usize = 100_000;

/// A query with more than this would be too slow on Parquet files.
const MAX_RAW_DAYS: usize = 31;
const MAX_RAW_SERIES_DAYS: usize = 1_000;

/// What a query needs of its columns. Spans are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Need {
    pub function: RangeFunction,
    /// Windows whose step divides this lie wholly inside or outside each range. It is 1 if totals are of no use.
    pub alignment: i64,
    /// The longest window that may stand in for raw values although it changes the answer. It is 0 if none may.
    pub tolerance: i64,
    /// The length of each range. It is 0 if only their ends count.
    pub width: i64,
}

impl Need {
    pub const EVERY_SAMPLE: Self = Self { function: RangeFunction::Last, alignment: 1, tolerance: 0, width: 0 };

    /// Only a large query gives up exact answers for speed.
    pub fn for_columns(self, columns: &[Column]) -> Self {
        let day_counts = columns.iter().map(|column| column.found.days.len());
        let is_large =
            day_counts.clone().any(|count| count > MAX_RAW_DAYS) || day_counts.sum::<usize>() > MAX_RAW_SERIES_DAYS;
        Self { tolerance: if is_large { self.tolerance } else { 0 }, ..self }
    }

    /// Whether an aligned window gives just what its values would.
    fn is_met_by(&self, (start, summary): &Window) -> bool {
        if let Some(histograms) = &summary.histograms {
            return summary.seen == histograms.count() && self.is_met_by_histograms(histograms);
        }
        // A value at the very start of a window belongs to the range that ends there.
        let is_cut = summary.first_time < start + MILLISECOND && summary.count > 2 && !self.function.sees_staleness();
        summary.is_timed && !summary.is_crowded && summary.seen == summary.count && !is_cut
    }

    fn is_met_by_histograms(&self, HistogramSummary { run, .. }: &HistogramSummary) -> bool {
        match run.total {
            _ if run.count <= 2 => true,
            Total::BeforeResets(_) => !matches!(self.function, RangeFunction::Sum | RangeFunction::Avg),
            Total::Sum(_) => !self.function.is_for_counters(),
            Total::Unknown => false,
        }
    }
}

struct Reading<'a> {
    need: Need,
    scan: &'a Scan<'a>,
    column: ColumnRange<'a>,
    budget: &'a Budget,
    samples: Samples,
    rollups_charge: Charge,
}

/// The samples may reach a little beyond `range`. The charge is that of their rollups.
pub async fn read(
    scan: &Scan<'_>,
    Column { found, field }: &Column,
    range: &RangeInclusive<i64>,
    need: Need,
    budget: &Budget,
) -> Result<(Samples, Charge), QueryError> {
    let mut reading = Reading {
        need,
        scan,
        column: ColumnRange { series: &found.series, field, range: range.clone() },
        budget,
        samples: Samples::of(Floats::new(budget)),
        rollups_charge: budget.empty_charge(),
    };
    let days = days_within(found, range);
    scan.read_ahead(&found.series, Some(field), need.alignment, days).await;
    for &day in days {
        reading.add_day(day).await?;
        tokio::task::consume_budget().await;
    }
    reading.samples.floats.convert_to_milliseconds();
    Ok((reading.samples, reading.rollups_charge))
}

/// The nanoseconds of a range of milliseconds.
pub fn to_nanoseconds(range: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    range.start().saturating_mul(MILLISECOND)..=range.end().saturating_mul(MILLISECOND).saturating_add(MILLISECOND - 1)
}

fn milliseconds(nanoseconds: i64) -> i64 {
    nanoseconds.div_euclid(MILLISECOND)
}

impl Reading<'_> {
    async fn add_day(&mut self, day: Bucket) -> Result<(), QueryError> {
        if let Some(moved) = self.scan.moved_day(self.column.series, day).await?
            && Box::pin(self.add_moved_day(day, moved)).await?
        {
            return Ok(());
        }
        if !self.scan.is_expiring(self.column.series, day) {
            let length_before = self.samples.floats.len();
            self.scan.read_floats(&self.column, day, &mut self.samples.floats).await?;
            if self.samples.floats.len() > length_before || day.end() > time::now() {
                return Ok(());
            }
        }
        Box::pin(self.add_day_with_rollups(day)).await
    }

    /// Returns false, and adds nothing, if the day's raw points or its finest tier must be read after all.
    async fn add_moved_day(
        &mut self,
        day: Bucket,
        MovedDay { steps, has_raw_points }: MovedDay,
    ) -> Result<bool, QueryError> {
        let alignment = self.need.alignment;
        for (index, &step) in steps.iter().enumerate().rev() {
            let is_aligned = alignment % step == 0;
            let is_finest = index == 0;
            if !is_aligned && !is_finest && !self.must_be_coarse(step) {
                continue;
            }
            // Samples that a tier has kept must not outlast the retention of raw points.
            if has_raw_points
                && !self.must_be_coarse(step)
                && self.scan.read_kept_samples(&self.column, step, day, &mut self.samples.floats).await?
            {
                return Ok(true);
            }
            let is_tolerated = (is_finest && step <= self.need.tolerance) || self.must_be_coarse(step);
            if !is_aligned && !is_tolerated {
                break;
            }
            let (_, windows) = self.windows(step, day).await?;
            if is_tolerated || windows.all().all(|window| self.need.is_met_by(window)) {
                windows.all().try_for_each(|window| self.add_window(window, step))?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether windows of `step` are to be taken even if they change the answer. Months of finer histograms would not
    /// fit in a query's memory.
    fn must_be_coarse(&self, step: i64) -> bool {
        step <= self.need.tolerance.min(self.need.width) && !self.samples.floats.histograms().is_empty()
    }

    /// Adds the coarsest tier that will do, if the day has no raw points. Returns false if only the `finest` will.
    async fn add_coarser_tier(&mut self, day: Bucket, finest: i64) -> Result<bool, QueryError> {
        let tiers = self.scan.tiers_of(day);
        for step in tiers.all().iter().rev().map(|tier| tier.step).filter(|&step| step > finest) {
            let is_tolerated = self.must_be_coarse(step);
            let may_do = is_tolerated || self.need.alignment % step == 0;
            if !may_do || !self.scan.has_windows(self.column.series, step, day).await? {
                continue;
            }
            let (range, windows) = self.windows(step, day).await?;
            let mut raw = Floats::new(self.budget);
            self.scan.read_floats(&ColumnRange { range, ..self.column }, day, &mut raw).await?;
            if !raw.is_empty() {
                break;
            }
            if is_tolerated || windows.all().all(|window| self.need.is_met_by(window)) {
                windows.all().try_for_each(|window| self.add_window(window, step))?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The windows that the column's range touches on `day`, and the range that those cover.
    async fn windows(&self, step: i64, day: Bucket) -> Result<(RangeInclusive<i64>, Windows), QueryError> {
        let range = time::widen(&time::overlap(&self.column.range, &day.range()), step);
        let fields = std::slice::from_ref(self.column.field);
        let (windows, _) = self.scan.windows(self.column.series, step, &range, fields, MAX_WINDOWS_IN_DAY).await?;
        Ok((range, windows))
    }

    /// Takes each stored window in place of its raw values, if it has seen more values than are left.
    async fn add_day_with_rollups(&mut self, day: Bucket) -> Result<(), QueryError> {
        let Some(step) = self.finest_stored_step(day).await? else {
            return self.scan.read_floats(&self.column, day, &mut self.samples.floats).await;
        };
        if self.add_coarser_tier(day, step).await? {
            return Ok(());
        }
        let (range, windows) = self.windows(step, day).await?;
        let mut raw = Floats::new(self.budget);
        self.scan.read_floats(&ColumnRange { range, ..self.column }, day, &mut raw).await?;

        let index_of = |time: i64| raw.times().partition_point(|&own| own < time);
        let mut taken = 0;
        for window @ (start, summary) in windows.all() {
            let within = index_of(*start)..index_of(start + step);
            if summary.seen > within.len() as u64 {
                self.samples.floats.extend_from(&raw, taken..within.start)?;
                self.add_window(window, step)?;
                taken = within.end;
            }
        }
        Ok(self.samples.floats.extend_from(&raw, taken..raw.len())?)
    }

    async fn finest_stored_step(&self, day: Bucket) -> Result<Option<i64>, QueryError> {
        for tier in self.scan.tiers_of(day).all() {
            if self.scan.has_windows(self.column.series, tier.step, day).await? {
                return Ok(Some(tier.step));
            }
        }
        Ok(None)
    }

    fn add_window(&mut self, window @ (_, summary): &Window, step: i64) -> Result<(), QueryError> {
        if let Some(histograms) = &summary.histograms {
            self.add_histograms(summary, histograms, step)?;
            if summary.count == 0 {
                return Ok(());
            }
        }
        self.add_numbers(window, step)
    }

    fn add_histograms(
        &mut self,
        summary: &Summary,
        histograms: &HistogramSummary,
        step: i64,
    ) -> Result<(), QueryError> {
        for sample in histograms.samples() {
            self.samples.floats.push_histogram(sample.clone())?;
        }
        let run = &histograms.run;
        let has_uncounted = summary.seen > histograms.count();
        if run.count > 2 || has_uncounted {
            let total_bytes = run.total.histogram().map_or(0, |total| total.bytes());
            self.rollups_charge.grow(2 * size_of::<HistogramRollup>() + total_bytes)?;
            self.samples.histogram_rollups.push(HistogramRollup {
                step: milliseconds(step),
                count: run.count,
                first_time: milliseconds(run.first.0),
                last_time: milliseconds(run.last.0),
                total: run.total.clone(),
                has_uncounted,
            });
        }
        Ok(())
    }

    fn add_numbers(&mut self, (start, summary): &Window, step: i64) -> Result<(), QueryError> {
        let floats = &mut self.samples.floats;
        if summary.count == 0 {
            if matches!(summary.left_out, LeftOut::Nothing) {
                floats.push(start + step - 1, f64::from_bits(STALE_BITS))?;
                self.rollups_charge.grow(2 * size_of::<Range<i64>>())?;
                self.samples.stale_windows.push(milliseconds(*start)..milliseconds(start + step));
            }
            return Ok(());
        }
        // A window of one or two values has them whole.
        let is_whole = summary.is_timed && summary.seen == summary.count && summary.count <= 2;
        if is_whole && summary.count == 2 {
            floats.push(summary.first_time, summary.first.float())?;
        }
        floats.push(summary.last_time, summary.last.float())?;
        if is_whole {
            return Ok(());
        }
        let totals = Totals {
            count: summary.count as f64,
            sum: summary.sum.float(),
            min: summary.min.float(),
            max: summary.max.float(),
            first: summary.first.float(),
            last: summary.last.float(),
            first_time: milliseconds(summary.first_time),
            last_time: milliseconds(summary.last_time),
            before_resets: summary.before_resets,
        };
        self.rollups_charge.grow(2 * size_of::<Rollup>())?;
        self.samples.rollups.push(Rollup {
            start: milliseconds(*start),
            step: milliseconds(step),
            totals,
            is_timed: summary.is_timed,
            is_crowded: summary.is_crowded,
            has_uncounted: summary.seen > summary.count,
        });
        Ok(())
    }
}

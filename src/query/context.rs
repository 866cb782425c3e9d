//! What all the days and series of one query share: its scan, its warnings, and a bound on the raw points in memory.

use std::ops::RangeInclusive;

use tokio::sync::Semaphore;

use super::QueryError;
use super::scan::{FULL_PART, Scan};
use super::warnings::{Warning, Warnings};
use crate::model::time::{self, Bucket, floor};
use crate::model::{Columns, Windows};
use crate::storage::{Age, Found, PartialRead};

/// Bounds the raw points that one query holds while it summarizes them.
const MAX_CONCURRENT_RAW_READS: usize = 4;

pub struct Context<'a> {
    pub scan: &'a Scan<'a>,
    /// The whole query's range. One read may cover only the end of it.
    pub range: RangeInclusive<i64>,
    pub warnings: Warnings,
    raw_reads: Semaphore,
}

/// A series' windows from the start of a range, with none left out.
pub struct PartialWindows {
    pub windows: Windows,
    /// The start of the next window, if the range may hold more.
    pub rest: Option<i64>,
}

/// A read stops soon after it has more windows than either of these.
#[derive(Clone, Copy)]
pub struct WindowLimit {
    pub per_field: usize,
    pub total: usize,
}

impl PartialWindows {
    /// The windows of a read that reached the end of its range.
    pub fn complete(windows: Windows) -> Self {
        Self { windows, rest: None }
    }

    /// The windows before `boundary`, where the next read is to start.
    pub fn cut_at(mut windows: Windows, boundary: i64) -> Self {
        windows.truncate(boundary);
        Self { windows, rest: Some(boundary) }
    }
}

impl WindowLimit {
    /// Whether a read that began at `start`, and has made `windows`, should stop at `boundary`. Every read must get
    /// past at least one boundary, or the next would begin at `start` again.
    pub fn should_stop(self, windows: &Windows, start: i64, boundary: i64) -> bool {
        boundary > start && (windows.longest() > self.per_field || windows.weight() > self.total)
    }

    /// Where to cut `columns` if they would make too many windows of `step`.
    fn last_time_within(self, columns: &Columns, step: i64) -> Option<i64> {
        let span = columns.span()?;
        // A field has at most one window for each step, and at most one for each cell. Either bound is enough, so the
        // later one is taken.
        let steps_per_field = (self.total / columns.0.len()).max(1) as i64;
        let by_steps = span.start().checked_add(steps_per_field.checked_mul(step)?)?;
        if by_steps >= *span.end() {
            return None;
        }
        let by_cells = columns.time_of_weight(self.total).filter(|end| end < span.end())?;
        Some(by_steps.max(by_cells))
    }
}

impl<'a> Context<'a> {
    pub fn new(scan: &'a Scan<'a>, range: RangeInclusive<i64>, warnings: &Warnings) -> Self {
        Self { scan, range, warnings: warnings.clone(), raw_reads: Semaphore::new(MAX_CONCURRENT_RAW_READS) }
    }

    /// The windows of `step` from the start of `range`, made from raw points. A point outside `counted` adds only to
    /// its window's `seen`, and not to its aggregates.
    pub async fn summarize_raw(
        &self,
        found: &Found,
        range: &RangeInclusive<i64>,
        counted: &RangeInclusive<i64>,
        step: i64,
        limit: WindowLimit,
        age: Age,
    ) -> Result<PartialWindows, QueryError> {
        let _permit = self.raw_reads.acquire().await;
        let mut windows = Windows::default();
        let mut from = *range.start();
        loop {
            let PartialRead { mut columns, mut rest, .. } =
                self.scan.read(found, from..=*range.end(), FULL_PART, age).await?;
            if let Some(end) = limit.last_time_within(&columns, step) {
                columns.narrow(&(from..=end), &[]);
                rest = Some(end + 1);
            }
            windows.add_points(&columns, step, counted);
            let Some(rest) = rest else { return Ok(PartialWindows::complete(windows)) };
            let boundary = floor(rest, step);
            if limit.should_stop(&windows, *range.start(), boundary) {
                return Ok(PartialWindows::cut_at(windows, boundary));
            }
            from = rest;
        }
    }

    /// Whether a day may have lost raw points that its rollups still count, and no warning says so yet.
    pub fn should_check_for_loss(&self, found: &Found, day: Bucket, has_points: bool) -> bool {
        let is_suspect = if has_points { self.scan.is_expiring(&found.series, day) } else { day.end() <= time::now() };
        let is_in_footers = self.scan.archived_values(&found.series, day).is_some();
        // The archive's rollups may have been made from more points than its Parquet files have.
        (self.scan.has_archived_rollups(day) || (is_suspect && !is_in_footers))
            && !self.warnings.any(|warning| matches!(warning, Warning::OnlyRolledUp { .. }))
    }
}

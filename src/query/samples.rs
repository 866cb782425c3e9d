//! Reads columns as floats by the millisecond, for RedisTimeSeries's commands. Times here are milliseconds.

use std::ops::RangeInclusive;

use super::column_listing::may_have_numbers;
use super::column_reader::to_nanoseconds;
use super::columns::{Column, IsWanted};
use super::context::{Context, PartialWindows};
use super::scan::{FULL_PART, Scan};
use super::series::{days_within, read_windows};
use super::{Queries, QueryError, Warnings};
use crate::model::time::{self, MILLISECOND};
use crate::model::{Budget, Charge, Floats, Grid, Matcher, STALE_BITS, Summary};
use crate::storage::{ColumnRange, Found, Policy};

/// Some columns, and the means to read them.
pub struct SampleScan {
    /// In the order of their series' texts.
    pub columns: Vec<Column>,
    scan: Scan<'static>,
    budget: Budget,
    warnings: Warnings,
    _charge: Charge,
}

impl Queries {
    /// Finds the columns that have points on the days of `range`, and that both `matchers` and `is_wanted` select.
    pub async fn scan_samples(
        &self,
        matchers: &[Matcher],
        is_wanted: IsWanted<'_>,
        range: &RangeInclusive<i64>,
        budget: &Budget,
        warnings: &Warnings,
    ) -> Result<SampleScan, QueryError> {
        let (scan, columns, charge) =
            self.gather_columns(matchers, is_wanted, &to_nanoseconds(range), budget, warnings).await?;
        Ok(SampleScan { columns, scan, budget: budget.clone(), warnings: warnings.clone(), _charge: charge })
    }

    /// Why a read would lack acknowledged points for now. Ask before reading.
    pub async fn pending_cause(&self) -> Result<Option<String>, QueryError> {
        let warnings = Warnings::default();
        self.warn_of_gaps(&(i64::MIN..=i64::MAX), &warnings).await?;
        Ok(warnings.temporary_cause())
    }
}

impl SampleScan {
    pub fn policy(&self) -> &Policy {
        &self.scan.policy
    }

    /// The columns of the series with this text.
    pub fn columns_of(&self, series: &str) -> &[Column] {
        let first = self.columns.partition_point(|column| column.found.series.text() < series);
        let count = self.columns[first..].partition_point(|column| column.found.series.text() == series);
        &self.columns[first..first + count]
    }

    /// The column's numbers within `range`. Of several in one millisecond, the last counts.
    pub async fn read(&self, column: &Column, range: &RangeInclusive<i64>) -> Result<Floats, QueryError> {
        let Column { found, field } = column;
        let wanted = ColumnRange { series: &found.series, field, range: to_nanoseconds(range) };
        let mut floats = Floats::new(&self.budget);
        for &day in days_within(found, &wanted.range) {
            self.scan.read_floats(&wanted, day, &mut floats).await?;
        }
        floats.convert_to_milliseconds();
        floats.remove(|value| value.to_bits() == STALE_BITS);
        Ok(floats)
    }

    /// The time of the newest raw point of the column's series, whichever field that has.
    pub async fn newest_time(&self, column: &Column) -> Result<Option<i64>, QueryError> {
        Ok(self.scan.newest_time(&column.found).await?.map(|time| time.div_euclid(MILLISECOND)))
    }

    /// False if the column's last day begins with strings.
    pub async fn may_have_numbers(&self, Column { found, field }: &Column) -> Result<bool, QueryError> {
        let last_day = Found { series: found.series.clone(), days: Vec::from_iter(found.days.last().copied()) };
        may_have_numbers(&self.scan, &last_day, field).await
    }

    /// Summarizes each window of `step` that has numbers, from rollups where raw points are gone. `range` is within one day.
    pub async fn summarize(
        &self,
        Column { found, field }: &Column,
        range: &RangeInclusive<i64>,
        step: i64,
    ) -> Result<Vec<Summary>, QueryError> {
        let range = to_nanoseconds(range);
        let context = Context::new(&self.scan, range.clone(), &self.warnings);
        let grid = Grid::Fixed(step * MILLISECOND);
        let mut summaries = Vec::new();
        let mut next = Some(*range.start());
        while let Some(from) = next {
            let unread = time::overlap(&range, &(from..=i64::MAX));
            let PartialWindows { mut windows, rest } =
                Box::pin(read_windows(&context, found, &unread, &grid, FULL_PART)).await?;
            let of_field = windows.0.remove(field).unwrap_or_default();
            summaries.extend(of_field.into_iter().map(|(_, summary)| summary).filter(|summary| summary.count > 0));
            next = rest;
        }
        Ok(summaries)
    }
}

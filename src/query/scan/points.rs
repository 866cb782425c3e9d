//! A scan's raw points.

use std::ops::RangeInclusive;

use futures_util::future::BoxFuture;

use super::{FULL_PART, MAX_INSTANT_WEIGHT, Scan, covered_range};
use crate::model::time::{self, Bucket};
use crate::model::{Floats, Series};
use crate::query::QueryError;
use crate::query::archived::Snapshot;
use crate::storage::{Age, Amount, ColumnRange, Found, PartialRead, ReadRequest};

impl Scan<'_> {
    /// A series' raw points from the start of `range`. The future is boxed, so that it is compiled only once.
    ///
    /// If the first instant is too heavy for `amount`, a small part ends before it, and a [`FULL_PART`] fails.
    pub fn read<'s>(
        &'s self,
        Found { series, days }: &'s Found,
        range: RangeInclusive<i64>,
        amount: Amount,
        age: Age,
    ) -> BoxFuture<'s, Result<PartialRead, QueryError>> {
        Box::pin(self.read_both(ReadRequest { series, days, range, fields: self.fields, amount, age }))
    }

    /// Like [`Self::read`], for one field, which need not be among the scan's own.
    pub fn read_field<'s>(
        &'s self,
        Found { series, days }: &'s Found,
        field: &'s String,
        range: RangeInclusive<i64>,
        amount: Amount,
    ) -> BoxFuture<'s, Result<PartialRead, QueryError>> {
        let fields = std::slice::from_ref(field);
        Box::pin(self.read_both(ReadRequest { series, days, range, fields, amount, age: Age::Any }))
    }

    /// Appends one field's raw values on `day`, in time order.
    pub async fn read_floats(&self, column: &ColumnRange<'_>, day: Bucket, out: &mut Floats) -> Result<(), QueryError> {
        if self.is_being_deleted(column.series, day) {
            return Box::pin(self.read_floats_as_points(column, day, out)).await;
        }
        if !self.archive.covers(day) {
            return self.checked(self.redis.read_floats(column, day, out).await);
        }
        let length_before = out.len();
        loop {
            let snapshot = self.archive.snapshot(&self.redis).await?;
            if self.is_in_archive(&snapshot, column.series, day) {
                return Box::pin(self.read_floats_as_points(column, day, out)).await;
            }
            let outcome = self.checked(self.redis.read_floats(column, day, out).await);
            if self.archive.accept(&snapshot, &self.redis, outcome)?.is_some() {
                return Ok(());
            }
            out.truncate(length_before);
        }
    }

    /// The time of the series' last raw point.
    pub async fn newest_time(&self, found: &Found) -> Result<Option<i64>, QueryError> {
        let mut newest = self.checked(Box::pin(self.redis.newest_time(found)).await)?;
        let is_deleted =
            |time: &mut i64| self.deletions_of(&found.series).any(|deletion| deletion.range().contains(time));
        let must_read = newest.take_if(is_deleted).is_some();
        let snapshot = self.archive.snapshot(&self.redis).await?;
        for &day in
            found.days.iter().rev().filter(|&&day| must_read || self.is_in_archive(&snapshot, &found.series, day))
        {
            let mut next = Some(newest.map_or(day.start, |newest| day.start.max(newest + 1)));
            while let Some(from) = next.filter(|&from| from < day.end()) {
                let part = self.read(found, from..=day.end() - 1, FULL_PART, Age::Any).await?;
                newest = newest.max(part.columns.span().map(|span| *span.end()));
                next = part.rest;
            }
        }
        Ok(newest)
    }

    /// How many values the archive has of a series' day. It is known only if the day has no rollups there.
    pub fn archived_values(&self, series: &Series, day: Bucket) -> Option<u64> {
        self.footers.values_of(series, day)
    }

    pub fn may_have_raw_points(&self, series: &Series, day: Bucket) -> bool {
        self.redis.may_have_points(series, day) || self.is_in_archive(&self.archive.last_snapshot(), series, day)
    }

    /// Whether Redis has samples within `range` that are past their retention, and are served only as windows.
    pub async fn has_overdue(&self, series: &Series, range: &RangeInclusive<i64>) -> Result<bool, QueryError> {
        self.checked(Box::pin(self.redis.has_overdue(series, range)).await)
    }

    /// Whether the archive may have raw points of the series on `day` that Redis lacks.
    fn is_in_archive(&self, snapshot: &Snapshot, series: &Series, day: Bucket) -> bool {
        snapshot
            .catalog_for(day)
            .is_some_and(|catalog| catalog.has_raw(day) && !self.footers.rule_out(catalog, series, day))
    }

    async fn read_floats_as_points(
        &self,
        column: &ColumnRange<'_>,
        day: Bucket,
        out: &mut Floats,
    ) -> Result<(), QueryError> {
        let found = Found { series: column.series.clone(), days: vec![day] };
        let (start, end) = time::overlap(&column.range, &day.range()).into_inner();
        let mut next = Some(start);
        while let Some(from) = next {
            let part = self.read_field(&found, column.field, from..=end, FULL_PART).await?;
            part.columns.0.values().try_for_each(|cells| out.extend_with_cells(cells))?;
            next = part.rest;
        }
        Ok(())
    }

    async fn read_both(&self, request: ReadRequest<'_>) -> Result<PartialRead, QueryError> {
        loop {
            let snapshot = self.archive.snapshot(&self.redis).await?;
            let outcome = self.try_read_both(&snapshot, &request).await;
            if let Some(part) = self.archive.accept(&snapshot, &self.redis, outcome)? {
                return Ok(part);
            }
        }
    }

    async fn try_read_both(&self, snapshot: &Snapshot, request: &ReadRequest<'_>) -> Result<PartialRead, QueryError> {
        let ReadRequest { series, range, fields, amount, .. } = request;
        let archived = self.read_archive(snapshot, request).await?;
        let covered = covered_range(range, archived.rest);
        let recent = self.checked(self.redis.read(ReadRequest { range: covered, ..*request }).await)?;
        let made_no_progress = recent.rest == Some(*range.start());
        if made_no_progress && amount.instant_weight >= MAX_INSTANT_WEIGHT {
            return Err(QueryError::huge_instant(series, *range.start()));
        }

        // Where both have a value, the one in Redis was written later, so it is appended last and wins.
        let mut columns = archived.columns;
        columns.append(recent.columns);
        columns.sort_and_dedup();
        let rest = recent.rest.or(archived.rest);
        for deletion in self.deletions_of(series) {
            columns.0.values_mut().for_each(|cells| deletion.remove_cells(cells));
        }
        columns.narrow(&covered_range(range, rest), fields);
        Ok(PartialRead { points: columns.longest(), columns, rest })
    }

    async fn read_archive(&self, snapshot: &Snapshot, request: &ReadRequest<'_>) -> Result<PartialRead, QueryError> {
        let ReadRequest { series, days, range, fields, amount, .. } = request;
        let Some(catalog) = &snapshot.catalog else { return Ok(PartialRead::default()) };
        let within = days.iter().copied().filter(|day| !time::overlap(range, &day.range()).is_empty());
        let days = Vec::from_iter(within.filter(|&day| self.is_in_archive(snapshot, series, day)));
        let mut part = catalog.read_raw(series, &days, range, fields, amount.points).await?;
        // The archive reads whole row groups, however little is wanted, so a large excess is dropped here.
        if part.columns.weight() > 2 * amount.weight
            && let Some(end) = part.columns.time_of_weight(amount.weight)
            && end < *range.end()
        {
            part.rest = Some(end + 1);
        }
        part.columns.narrow(&covered_range(range, part.rest), fields);
        Ok(part)
    }
}

//! Copies one day's unarchived series from Redis into its files.

use futures_util::future::join_all;

use super::{ArchiveJobError, Report, commit};
use crate::archive::{Catalog, Rewrite};
use crate::client::StoreError;
use crate::model::time::Bucket;
use crate::model::{Columns, Series};
use crate::storage::unarchived::{Counts, Pass};
use crate::storage::{Lease, PartialRead, ReadRequest, View};

/// The first points of this many series are read at once, so that short series do not each wait for Redis in turn.
const SERIES_AHEAD: usize = 8;
const POINTS_AHEAD: usize = 128;
const POINTS_PER_READ: usize = 16 * 1024;
const MAX_REPORTED_ERRORS: usize = 100;

struct DayCopy<'a> {
    lease: &'a Lease<'a>,
    catalog: &'a Catalog,
    day: Bucket,
    /// The file that is being written.
    rewrite: Option<Rewrite>,
    values: u64,
    is_noted_outdated: bool,
    /// Whether a series could not be read. The day then stays unarchived.
    has_left_out: bool,
    report: &'a mut Report,
}

/// Returns whether it has copied all that the pass covers.
pub async fn copy_day(
    lease: &Lease<'_>,
    catalog: &Catalog,
    pass: &Pass,
    report: &mut Report,
) -> Result<bool, ArchiveJobError> {
    let mut copy = DayCopy {
        lease,
        catalog,
        day: pass.day,
        rewrite: None,
        values: 0,
        is_noted_outdated: false,
        has_left_out: false,
        report,
    };
    let mut series = pass.series_after(None).await?;
    while !series.is_empty() {
        for group in series.chunks(SERIES_AHEAD) {
            copy.copy_series(&pass.view, group).await?;
        }
        series = pass.series_after(series.last()).await?;
    }
    copy.commit().await?;
    copy.report.days += u64::from(copy.values > 0);
    copy.report.values += copy.values;
    let problems = pass.view.problems();
    let is_complete = problems.is_empty() && !copy.has_left_out;
    if is_complete {
        let read = copy.values;
        let has_rollups = catalog.files_of(pass.day).next().is_some();
        let archived = if has_rollups { None } else { Some(catalog.archive.count_values(pass.day).await?) };
        pass.finish(Counts { read, archived }).await?;
        if pass.covers_every_series() {
            report.compared_days.insert(pass.day);
        }
    }
    report
        .errors
        .extend(problems.iter().map(|problem| format!("cannot archive all of {}: {problem}", pass.day.date())));
    Ok(is_complete)
}

impl DayCopy<'_> {
    async fn copy_series(&mut self, view: &View, group: &[Series]) -> Result<(), ArchiveJobError> {
        let day = self.day;
        let read = async |series: &Series, from: i64, max_points| {
            view.read(ReadRequest::all(series, &[day], from..=i64::MAX, max_points)).await
        };
        let first_parts = join_all(group.iter().map(|series| read(series, day.start, POINTS_AHEAD))).await;
        for (series, mut part) in group.iter().zip(first_parts) {
            while let Some(rest) = self.add_part(series, part).await? {
                part = read(series, rest, POINTS_PER_READ).await;
            }
        }
        Ok(())
    }

    /// Returns the time from which to read on, or `None` if the series is done.
    async fn add_part(
        &mut self,
        series: &Series,
        part: Result<PartialRead, StoreError>,
    ) -> Result<Option<i64>, ArchiveJobError> {
        match part {
            Ok(PartialRead { columns, rest, .. }) => {
                self.add(series, columns).await?;
                Ok(rest)
            }
            // A damaged series is left for the next pass, and the rest of the day goes on.
            Err(error @ (StoreError::Damaged { .. } | StoreError::WrongType(_))) => {
                if self.report.errors.len() < MAX_REPORTED_ERRORS {
                    self.report.errors.push(format!("cannot archive a series of {}: {error}", self.day.date()));
                }
                self.has_left_out = true;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn add(&mut self, series: &Series, columns: Columns) -> Result<(), ArchiveJobError> {
        if columns.is_empty() {
            return Ok(());
        }
        if self.rewrite.as_ref().is_some_and(|rewrite| !rewrite.takes(series)) {
            self.commit().await?;
        }
        let rewrite = match &mut self.rewrite {
            Some(rewrite) => rewrite,
            None => {
                // Beginning a rewrite aborts all other uploads, which only the lease's holder may do.
                self.lease.renew().await?;
                self.rewrite.insert(self.catalog.archive.rewrite(self.day, series).await?)
            }
        };
        self.values += columns.count() as u64;
        Ok(rewrite.add(series, columns).await?)
    }

    async fn commit(&mut self) -> Result<(), ArchiveJobError> {
        let Some(rewrite) = self.rewrite.take() else { return Ok(()) };
        let Some(upload) = rewrite.finish().await? else { return Ok(()) };
        if !self.is_noted_outdated {
            self.catalog.note_outdated(self.day).await?;
            self.is_noted_outdated = true;
        }
        commit(self.lease, upload, self.report).await
    }
}

//! The job that copies ended days to the archive, moves them out of Redis, and keeps the archive in order.

mod column;
mod copy;
mod daemon;
mod delete;
mod owner;
mod roll_up;
mod upkeep;

pub(super) use daemon::run;
pub(super) use delete::erase;
pub use owner::{claim, locate};

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::info;

use self::upkeep::Upkeep;
use super::Job;
use crate::archive::{Archive, ArchiveError, Upload};
use crate::client::StoreError;
use crate::model::time::{self, Bucket, HOUR};
use crate::storage::segments::{Manifest, ReadError};
use crate::storage::{Lease, Store, StoreConnection, Work, segments, unarchived};

#[derive(Debug, Default, serde::Serialize)]
pub struct Report {
    /// The days that had points.
    pub days: u64,
    /// The values that were read from Redis.
    pub values: u64,
    /// A file that has all its values already is not written again.
    pub files_written: u64,
    pub bytes_written: u64,
    /// The days that have left Redis.
    pub days_moved: u64,
    /// The files that had expired, or been replaced.
    pub files_removed: u64,
    pub errors: Vec<String>,
    /// The days of which every series has just been compared with its file.
    #[serde(skip)]
    compared_days: BTreeSet<Bucket>,
}

impl Report {
    /// A damaged file or key fails only one step, so it is noted, and `None` is returned. Any other error would fail
    /// the later steps too.
    fn note_damage<T>(
        &mut self,
        outcome: Result<T, ArchiveJobError>,
        step: impl Fn() -> String,
    ) -> Result<Option<T>, ArchiveJobError> {
        match outcome {
            Err(
                error @ (ArchiveJobError::Archive(ArchiveError::Damaged { .. })
                | ArchiveJobError::Segment(ReadError::Unreadable(..))),
            ) => {
                self.errors.push(format!("{}: {error}", step()));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn note_failure(&mut self, error: &ArchiveJobError) {
        self.errors.push(format!("cannot archive: {error}"));
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveJobError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Segment(#[from] ReadError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
}

/// Compares every day that has ended with its files, whatever is on record, and writes what they lack. Then does all
/// the upkeep that is due.
pub async fn finish(
    store: &Store,
    archive: &Archive,
    progress: impl Fn(usize, usize),
) -> Result<Report, ArchiveJobError> {
    let folded = super::fold_all(store).await?;
    let connection = Job::new("archive", store).connect_to_all().await?;
    let lease = match Lease::take(&connection, Work::Archive).await? {
        Some(lease) => lease,
        None => {
            info!("waiting for another process to end its archiving");
            Lease::wait_for(&connection, Work::Archive).await?
        }
    };
    let mut report = Report::default();
    let work = async {
        let days = Vec::from_iter(ended_days(&connection).await?.into_keys());
        copy_days(&connection, &lease, archive, &days, true, &mut report, &progress).await?;
        if has_ended_days(&segments::load_all(&connection).await?) || archive.marker().await?.is_some() {
            owner::claim(&connection, archive).await?;
        }
        Upkeep::begin(&connection, &lease, archive, &mut report).await?.run(None).await
    };
    if let Err(error) = lease.hold_during(work).await {
        report.note_failure(&error);
    }
    if !report.errors.is_empty() {
        for (day, unarchived_since) in ended_days(&connection).await? {
            if unarchived_since.is_some() {
                hold(&connection, day).await?;
            }
        }
    }
    report.errors.extend(folded.errors);
    Ok(report)
}

/// See [`unarchived::ended_days`].
async fn ended_days(connection: &StoreConnection) -> Result<BTreeMap<Bucket, Option<i64>>, StoreError> {
    Ok(unarchived::ended_days(&segments::load_all(connection).await?, time::now()))
}

/// A store without any claims nothing, as it may be there only to read another store's archive.
fn has_ended_days(manifests: &[Arc<Manifest>]) -> bool {
    let now = time::now();
    manifests.iter().flat_map(|manifest| manifest.segments()).any(|segment| segment.header.day().end() <= now)
}

async fn commit(lease: &Lease<'_>, upload: Upload, report: &mut Report) -> Result<(), ArchiveJobError> {
    // If the lease is still ours, any next holder starts later, and so finds this upload and aborts it.
    if let Err(error) = lease.renew().await {
        _ = upload.abort().await;
        return Err(error.into());
    }
    report.bytes_written += upload.commit().await?;
    report.files_written += 1;
    Ok(())
}

/// Keeps the day's unarchived points as if the day ended an hour from now, up to `archive.max_hold`.
async fn hold(connection: &Arc<StoreConnection>, day: Bucket) -> Result<(), StoreError> {
    let extra = (time::now() + HOUR - day.end()).min(connection.store.policy().longest_hold());
    Box::pin(unarchived::hold(connection, day, extra)).await
}

/// With `every_series`, it also compares the series that are on record as archived.
async fn copy_days(
    connection: &Arc<StoreConnection>,
    lease: &Lease<'_>,
    archive: &Archive,
    days: &[Bucket],
    every_series: bool,
    report: &mut Report,
    progress: &dyn Fn(usize, usize),
) -> Result<(), ArchiveJobError> {
    for (index, &day) in days.iter().enumerate() {
        // The archive is claimed anew for each day, as another store may take it over at any time.
        owner::claim(connection, archive).await?;
        let catalog = Upkeep::begin(connection, lease, archive, report).await?.catalog;
        let pass = unarchived::Pass::begin(connection.clone(), day, every_series).await?;
        let copied = Box::pin(copy::copy_day(lease, &catalog, &pass, report)).await;
        report.note_damage(copied, || format!("cannot archive {}", day.date()))?;
        progress(index + 1, days.len());
    }
    Ok(())
}

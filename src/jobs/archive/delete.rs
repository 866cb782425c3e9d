//! Removes the points of a delete from the archive's files.

use std::sync::Arc;

use super::owner::claim;
use super::upkeep::Upkeep;
use super::{ArchiveJobError, Report, commit};
use crate::archive::{Archive, Replacement};
use crate::storage::{Deletion, Lease, StoreConnection};

/// Call this once Redis no longer has the points, or the next pass would archive them again.
pub async fn erase(
    connection: &Arc<StoreConnection>,
    lease: &Lease<'_>,
    archive: &Archive,
    deletion: &Deletion,
    progress: &dyn Fn(usize, usize),
) -> Result<(), ArchiveJobError> {
    if archive.marker().await?.is_none() && !archive.has_days().await? {
        return Ok(());
    }
    claim(connection, archive).await?;
    let mut report = Report::default();
    let mut upkeep = Upkeep::begin(connection, lease, archive, &mut report).await?;
    let days = Vec::from_iter(upkeep.catalog.raw_days().filter(|day| deletion.touches(&day.range())));
    let months = upkeep.catalog.months();
    let steps = days.len() + months.len();
    for (index, &day) in days.iter().enumerate() {
        for file in upkeep.catalog.files_with_selected(day, &deletion.selector).await? {
            lease.renew().await?;
            match archive.without_deleted(day, &file, deletion).await? {
                Replacement::Unchanged => {}
                Replacement::Upload(upload) => commit(lease, *upload, &mut Report::default()).await?,
                Replacement::Nothing => {
                    lease.renew().await?;
                    archive.remove_file(&file).await?;
                }
            }
        }
        progress(index + 1, steps);
    }
    for (index, files) in months.iter().enumerate() {
        if upkeep.catalog.has_deleted(files, deletion).await? {
            upkeep.merge(files, Some(deletion)).await?;
        }
        progress(days.len() + index + 1, steps);
    }
    upkeep.renew_outdated().await?;
    upkeep.remove_unused().await
}

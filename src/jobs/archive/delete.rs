//! Removes a metric from the archive's files.

use super::owner::claim;
use super::upkeep::Upkeep;
use super::{ArchiveJobError, Report, commit};
use crate::archive::{Archive, Replacement};
use crate::jobs::Job;
use crate::model::Series;
use crate::storage::segments::Change;
use crate::storage::{Lease, Store, Work};

/// Call this once Redis no longer has the metric, or the next pass would archive it again.
pub async fn delete_metric(store: &Store, archive: &Archive, metric: &str) -> Result<(), ArchiveJobError> {
    let connection = Job::new("archive", store).connect_to_all().await?;
    let lease = Lease::wait_for(&connection, Work::Archive).await?;
    let delete = async {
        claim(&connection, archive).await?;
        // The files are listed under the lease, because a pass that was under way may have added some.
        let mut report = Report::default();
        let mut upkeep = Upkeep::begin(&connection, &lease, archive, &mut report).await?;
        for file in upkeep.catalog.files_of_metric(metric).await? {
            lease.renew().await?;
            match archive.without_metric(&file, metric).await? {
                Replacement::Upload(upload) => commit(&lease, *upload, &mut Report::default()).await?,
                Replacement::Nothing => {
                    lease.renew().await?;
                    archive.delete(&file).await?;
                }
            }
        }
        let escaped = Series::escape(metric);
        for files in upkeep.catalog.months() {
            let mut has_metric = false;
            for file in &files {
                has_metric = has_metric || upkeep.catalog.has_metric(file, metric).await?;
            }
            if has_metric {
                upkeep.merge(&files, &|text| Series::split(text).0 == escaped).await?;
            }
        }
        upkeep.remove_unused().await
    };
    lease.hold_during(delete).await?;
    // Daemons list the archive anew when a manifest has changed.
    for partition in connection.keys.partitions() {
        Change::announce(&connection, partition).await?;
    }
    Ok(())
}

//! Restores the records of RedisTimeSeries keys. A key that the store has already keeps its own record.

use super::lines;
use super::target::Target;
use super::verified::Backup;
use crate::backup::error::BackupError;
use crate::backup::manifest::{Holds, RecordLine};
use crate::client::StoreError;
use crate::storage::records::{Changes, Records, Table};

/// Call this once the points are restored. Returns how many keys the store lacked.
pub async fn restore(target: &Target, backup: &Backup<'_>) -> Result<u64, BackupError> {
    let mut added = 0;
    for file in backup.files.iter().filter(|file| matches!(file.entry.holds, Holds::Records)) {
        let add = async |some: &[RecordLine]| target.with_room(async || Ok(add_missing(target, some).await?)).await;
        added += lines::for_each(backup, file, add).await?;
    }
    Ok(added)
}

async fn add_missing(target: &Target, lines: &[RecordLine]) -> Result<usize, StoreError> {
    let records = Records(&target.connection);
    let lease = records.wait_for_lease().await?;
    let work = async {
        let fields = Vec::from_iter(lines.iter().map(|line| line.field.clone()));
        let mut changes = Changes::outdating_copies();
        let mut added = 0;
        for (line, stored) in lines.iter().zip(records.read(Table::Records, &fields).await?) {
            // The backup may have given the key a newer sample.
            changes.remove(Table::Newest, line.field.clone());
            if stored.is_none() {
                changes.add_record(line.field.clone(), line.record.get().into());
                added += 1;
            }
        }
        records.change(&lease, changes).await?;
        Ok(added)
    };
    lease.hold_during(work).await
}

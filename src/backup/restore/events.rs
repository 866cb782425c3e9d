//! Restores events. Those that the store has already are not added again.

use super::lines;
use super::target::Target;
use super::verified::{Backup, File, bytes_of};
use crate::backup::error::BackupError;
use crate::backup::manifest::{Day, Holds};
use crate::backup::progress::Progress;
use crate::client::Purpose;
use crate::model::{Event, time};
use crate::storage::events;

/// Returns how many events the store lacked. Days that have expired are left out.
pub async fn restore(target: &Target, backup: &Backup<'_>, progress: &Progress<'_>) -> Result<u64, BackupError> {
    let policy = target.store.policy();
    let is_kept = |file: &&File| match file.entry.holds {
        Holds::Events { day: Day(day) } => day.end().saturating_add(policy.events_of(day)) > time::now(),
        _ => false,
    };
    let files = Vec::from_iter(backup.files.iter().filter(is_kept));
    progress.begin("restoring events", bytes_of(&files));
    let mut added = 0;
    for file in files {
        let add = async |some: &[Event]| {
            target.with_room(async || Ok(events::add(&target.connection, some, Purpose::Intake).await?)).await
        };
        added += lines::for_each(backup, file, add).await?;
        progress.advance(file.entry.bytes);
    }
    Ok(added)
}

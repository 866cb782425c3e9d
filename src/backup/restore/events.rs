//! Restores events. Those that the store has already are not added again.

use super::target::Target;
use super::verified::{Backup, File, bytes_of};
use crate::backup::error::BackupError;
use crate::backup::location::{FILES, pieces};
use crate::backup::manifest::{Day, Holds};
use crate::backup::progress::Progress;
use crate::client::Purpose;
use crate::model::{Event, time};
use crate::storage::events;

const EVENTS_AT_ONCE: usize = 1000;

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
        added += restore_file(target, backup, file).await?;
        progress.advance(file.entry.bytes);
    }
    Ok(added)
}

async fn restore_file(target: &Target, backup: &Backup<'_>, file: &File) -> Result<u64, BackupError> {
    let damaged = |error| backup.location.damaged(&format!("{FILES}/{}", file.entry.name), error);
    let mut added = 0;
    let mut unread = Vec::new();
    for piece in pieces(file.stored.size) {
        unread.extend(backup.location.read(&file.stored, piece).await?);
        // A piece may end inside a line, whose start then waits for the next piece.
        let whole_lines = memchr::memrchr(b'\n', &unread).map_or(0, |newline| newline + 1);
        let parsed = serde_json::Deserializer::from_slice(&unread[..whole_lines]).into_iter();
        let parsed: Vec<Event> = parsed.collect::<Result<_, _>>().map_err(damaged)?;
        unread.drain(..whole_lines);
        for some in parsed.chunks(EVENTS_AT_ONCE) {
            let add = async || Ok(events::add(&target.connection, some, Purpose::Intake).await?);
            added += target.with_room(add).await? as u64;
        }
    }
    Ok(added)
}

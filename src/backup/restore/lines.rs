//! Reads a file of a backup that has one JSON value on each line, a piece at a time.

use serde::de::DeserializeOwned;

use super::verified::{Backup, File};
use crate::backup::error::BackupError;
use crate::backup::location::{FILES, pieces};

/// `take` is given no more than this many values at once.
const VALUES_AT_ONCE: usize = 1000;

/// Gives the values to `take` in order, and adds up what it returns.
pub async fn for_each<T: DeserializeOwned>(
    backup: &Backup<'_>,
    file: &File,
    mut take: impl AsyncFnMut(&[T]) -> Result<usize, BackupError>,
) -> Result<u64, BackupError> {
    let damaged = |error| backup.location.damaged(&format!("{FILES}/{}", file.entry.name), error);
    let mut total = 0;
    let mut unread = Vec::new();
    for piece in pieces(file.stored.size) {
        unread.extend(backup.location.read(&file.stored, piece).await?);
        // A piece may end inside a line, whose start then waits for the next piece.
        let whole_lines = memchr::memrchr(b'\n', &unread).map_or(0, |newline| newline + 1);
        let parsed = serde_json::Deserializer::from_slice(&unread[..whole_lines]).into_iter();
        let parsed: Vec<T> = parsed.collect::<Result<_, _>>().map_err(damaged)?;
        unread.drain(..whole_lines);
        for some in parsed.chunks(VALUES_AT_ONCE) {
            total += take(some).await? as u64;
        }
    }
    Ok(total)
}

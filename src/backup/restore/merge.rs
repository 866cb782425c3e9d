//! Merges a tier of the backup with the store's own. Of two versions of a window, the one that has seen more values
//! is kept, and of two that have seen as many, the backup's.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::backup::error::BackupError;
use crate::backup::segment_file::InBackup;
use crate::codec::chunk::{self, Chunk};
use crate::codec::segment::{Builder, ChunkPlace};
use crate::model::time::Bucket;
use crate::model::wire::Damaged;
use crate::model::{Window, update_field};
use crate::storage::segments::{ColumnChunks, Source, Union};

pub struct TierMerge<'a, S> {
    pub step: i64,
    pub restored: Union<InBackup<'a>>,
    pub stored: Union<S>,
}

/// One day of one field, with where each side has it.
pub struct ColumnDay {
    pub field: String,
    pub day: Bucket,
    restored: Option<ColumnChunks>,
    stored: Option<ColumnChunks>,
}

pub struct Merged {
    /// Whether it differs from what the store has.
    pub is_new: bool,
    content: MergedContent,
}

enum MergedContent {
    /// One side's chunks, each with its first time. They may hold samples, which windows could not give back.
    Chunks(Vec<(i64, Chunk<Bytes>)>),
    Windows(Vec<Window>),
}

impl ColumnDay {
    pub fn is_in_backup(&self) -> bool {
        self.restored.is_some()
    }
}

impl<S: Source> TierMerge<'_, S>
where
    BackupError: From<S::Error>,
{
    /// The next series of either side, with its columns in the order of their fields and days.
    pub async fn next_series(&mut self) -> Result<Option<(String, Vec<ColumnDay>)>, BackupError> {
        let next = self.restored.peek().into_iter().chain(self.stored.peek()).min();
        let Some(series) = next.map(String::from) else { return Ok(None) };
        let mut both = BTreeMap::<_, (Option<_>, Option<_>)>::new();
        for (key, chunks) in take_series(&mut self.restored, &series).await? {
            both.entry(key).or_default().0 = Some(chunks);
        }
        for (key, chunks) in take_series(&mut self.stored, &series).await? {
            both.entry(key).or_default().1 = Some(chunks);
        }
        let column = |((field, day), (restored, stored))| ColumnDay { field, day, restored, stored };
        Ok(Some((series, both.into_iter().map(column).collect())))
    }

    pub async fn merge(&self, column: &ColumnDay) -> Result<Merged, BackupError> {
        let restored = read_chunks(&self.restored, column.restored.as_ref(), self.step).await?;
        let stored = read_chunks(&self.stored, column.stored.as_ref(), self.step).await?;
        let chunks = |is_new, chunks| Ok(Merged { is_new, content: MergedContent::Chunks(chunks) });
        let Some(restored_part) = column.restored.as_ref().filter(|_| restored != stored) else {
            return chunks(false, stored);
        };
        let Some(stored_part) = &column.stored else { return chunks(true, restored) };
        let of_backup = self.restored.readers[restored_part.reader].windows(&restored_part.chunks, self.step).await?;
        let mut windows = self.stored.readers[stored_part.reader].windows(&stored_part.chunks, self.step).await?;
        let taken = update_field(&mut windows, of_backup).len();
        if taken == 0 {
            chunks(false, stored)
        } else if taken == windows.len() {
            chunks(true, restored)
        } else {
            Ok(Merged { is_new: true, content: MergedContent::Windows(windows) })
        }
    }
}

impl Merged {
    pub fn add_to(&self, builder: &mut Builder, series: &str, column: &ColumnDay) {
        match &self.content {
            MergedContent::Windows(windows) => builder.add_windows(series, &column.field, windows),
            MergedContent::Chunks(chunks) => {
                for (first_time, chunk) in chunks {
                    builder.add_chunk(series, &column.field, column.day.start.max(*first_time), chunk);
                }
            }
        }
    }
}

/// The chunks of `series` by their fields and days, if that is the union's next series.
async fn take_series<S: Source>(
    union: &mut Union<S>,
    series: &str,
) -> Result<BTreeMap<(String, Bucket), ColumnChunks>, S::Error> {
    let mut taken = BTreeMap::new();
    let columns = if union.peek() == Some(series) { union.next_series().await? } else { Vec::new() };
    for column in columns {
        // A tier's newest segment has all of the column, so a later part replaces an earlier one.
        for ColumnChunks { reader, chunks } in column.parts {
            let day_of = |chunk: &ChunkPlace| union.readers[reader].source.day_of(*chunk);
            for chunks in chunks.chunk_by(|one, next| day_of(one) == day_of(next)) {
                let key = day_of(&chunks[0]).map(|day| (column.field.clone(), day));
                taken.extend(key.map(|key| (key, ColumnChunks { reader, chunks: chunks.into() })));
            }
        }
    }
    Ok(taken)
}

/// Each chunk comes with its first time, except that the first needs none.
async fn read_chunks<S: Source>(
    union: &Union<S>,
    part: Option<&ColumnChunks>,
    step: i64,
) -> Result<Vec<(i64, Chunk<Bytes>)>, S::Error> {
    let mut chunks = Vec::new();
    let Some(part) = part else { return Ok(chunks) };
    let reader = &union.readers[part.reader];
    for &place in &part.chunks {
        let chunk = reader.chunk(place).await?;
        // A file of the archive records only a chunk's day.
        let time = if chunks.is_empty() { Ok(None) } else { first_time(&chunk, step) };
        chunks.push((time.map_err(|damage| reader.source.damaged(damage))?.unwrap_or(i64::MIN), chunk));
    }
    Ok(chunks)
}

fn first_time(chunk: &Chunk<Bytes>, step: i64) -> Result<Option<i64>, Damaged> {
    if chunk::has_cells(&chunk.values) {
        return Ok(chunk::decode_times(&chunk.times)?.first().copied());
    }
    let mut windows = Vec::new();
    chunk.add_windows_to(&mut windows, step)?;
    Ok(windows.first().map(|window| window.0))
}

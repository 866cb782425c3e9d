//! Fetches the bytes of a segment from its file in a backup.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use object_store::ObjectMeta;
use xxhash_rust::xxh3::xxh3_64;

use super::error::BackupError;
use super::location::{FILES, Location};
use super::manifest::{Day, Holds};
use crate::codec::segment::{ChunkPlace, Directory, FOOTER_BYTES};
use crate::model::time::{Bucket, Width};
use crate::model::wire::Damaged;
use crate::storage::segments::{PageCache, SegmentReader, Source};

/// A file is read through from its start, so one request fetches a block of many pages.
const BLOCK_BYTES: u64 = 512 << 10;
/// A block is cached under its offset with this bit, which no page's offset has.
const BLOCK: u64 = 1 << 62;

pub struct InBackup<'a> {
    location: &'a Location,
    cache: &'a PageCache,
    file: &'a ObjectMeta,
    holds: &'a Holds,
    id: u64,
}

pub async fn open<'a>(
    location: &'a Location,
    cache: &'a PageCache,
    file: &'a ObjectMeta,
    holds: &'a Holds,
) -> Result<SegmentReader<InBackup<'a>>, BackupError> {
    let source = InBackup { location, cache, file, holds, id: xxh3_64(file.location.as_ref().as_bytes()) };
    let footer = source.fetch(file.size.saturating_sub(FOOTER_BYTES as u64)..file.size).await?;
    let length = Directory::length(&footer).map_err(|damage| source.damaged(damage))?;
    SegmentReader::new(source, file.size.saturating_sub(length as u64)..file.size).await
}

impl InBackup<'_> {
    async fn block(&self, start: u64) -> Result<Arc<Bytes>, BackupError> {
        let load = async {
            let block = self.location.read(self.file, start..self.file.size.min(start + BLOCK_BYTES)).await?;
            let weight = block.len();
            Ok::<_, BackupError>((block, weight))
        };
        let block = self.cache.get_or_load(self.id, BLOCK | start, load).await?;
        block.ok_or_else(|| self.damaged(Damaged("two pages are in one place")))
    }
}

impl Source for InBackup<'_> {
    type Error = BackupError;

    fn id(&self) -> u64 {
        self.id
    }

    fn cache(&self) -> &PageCache {
        self.cache
    }

    fn fetch(&self, bytes: Range<u64>) -> BoxFuture<'_, Result<Bytes, BackupError>> {
        Box::pin(async move {
            if bytes.is_empty() || bytes.end > self.file.size {
                return Err(self.damaged(Damaged("a page is outside its segment")));
            }
            let mut fetched = Vec::new();
            for number in bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES) {
                let start = number * BLOCK_BYTES;
                let block = self.block(start).await?;
                let from = bytes.start.saturating_sub(start) as usize;
                let to = block.len().min((bytes.end - start) as usize);
                fetched.extend_from_slice(&block[from..to]);
            }
            Ok(fetched.into())
        })
    }

    fn damaged(&self, damage: Damaged) -> BackupError {
        self.location.damaged(&format!("{FILES}/{}", self.file.location.filename().unwrap_or_default()), damage)
    }

    fn day_of(&self, chunk: ChunkPlace) -> Option<Bucket> {
        match self.holds {
            Holds::Samples { day } | Holds::Windows { day, .. } | Holds::Parquet { day } => Some(day.0),
            Holds::Rollups { days, .. } => {
                Some(Width::Day.bucket(chunk.first_time)).filter(|&day| days.contains(&Day(day)))
            }
            Holds::Events { .. } | Holds::Records => None,
        }
    }

    fn hides_days(&self) -> bool {
        matches!(self.holds, Holds::Rollups { .. })
    }
}

//! Fetches the bytes of a segment from its file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use object_store::ObjectStoreExt;

use crate::archive::catalog::RollupFile;
use crate::archive::rollup_name::Days;
use crate::archive::{Archive, ArchiveError};
use crate::codec::segment::{ChunkPlace, Content, Directory};
use crate::model::time::{Bucket, Width};
use crate::model::wire::Damaged;
use crate::storage::segments::{PageCache, SegmentReader, Source};

/// A file's last bytes are fetched in one request. They have its directory, and all of a small file.
const TAIL_BYTES: u64 = 128 << 10;
/// The tail is cached as if it were a page at this offset.
const TAIL_OFFSET: u64 = u64::MAX;

pub struct InArchive<'a> {
    archive: &'a Archive,
    cache: &'a PageCache,
    pub file: Arc<RollupFile>,
    /// The days that are to be seen.
    days: Days,
    tail: Arc<Bytes>,
}

pub type FileReader<'a> = SegmentReader<InArchive<'a>>;

impl Archive {
    /// A reader that sees only `days` of the file.
    pub async fn open_rollups<'a>(
        &'a self,
        file: &Arc<RollupFile>,
        days: Days,
        cache: &'a PageCache,
    ) -> Result<FileReader<'a>, ArchiveError> {
        let tail = match cache.get(file.id, TAIL_OFFSET) {
            Some(tail) => tail,
            None => Box::pin(self.load_tail(file, cache)).await?,
        };
        let source = InArchive { archive: self, cache, file: file.clone(), days, tail };
        let length = Directory::length(&source.tail).map_err(|damage| source.damaged(damage))?;
        let reader = SegmentReader::new(source, file.meta.size.saturating_sub(length as u64)..file.meta.size).await?;
        let header = &reader.directory.header;
        if header.content != Content::Windows(file.name.step) || header.start != file.name.days.month.start {
            return Err(reader.source.damaged(Damaged("it does not hold what its name says")));
        }
        Ok(reader)
    }

    /// Fails unless every page of the file matches its checksum.
    pub async fn verify_rollups(&self, file: &Arc<RollupFile>) -> Result<(), ArchiveError> {
        self.open_rollups(file, file.name.days, &PageCache::for_one_pass()).await?.verify().await
    }

    async fn load_tail(&self, file: &RollupFile, cache: &PageCache) -> Result<Arc<Bytes>, ArchiveError> {
        let load = async {
            let tail = self.fetch_range(file, file.meta.size.saturating_sub(TAIL_BYTES)..file.meta.size).await?;
            let weight = tail.len();
            Ok::<_, ArchiveError>((tail, weight))
        };
        Ok(cache.get_or_load(file.id, TAIL_OFFSET, load).await?.unwrap_or_default())
    }

    async fn fetch_range(&self, file: &RollupFile, bytes: Range<u64>) -> Result<Bytes, ArchiveError> {
        let cut_short = || ArchiveError::damaged(&file.meta.location, "it is cut short");
        if bytes.is_empty() || bytes.end > file.meta.size {
            return Err(cut_short());
        }
        let fetched = self.0.backend.reads.get_range(&file.meta.location, bytes.clone()).await?;
        self.0.bytes_read.inc_by(fetched.len() as u64);
        if fetched.len() as u64 == bytes.end - bytes.start { Ok(fetched) } else { Err(cut_short()) }
    }
}

impl Source for InArchive<'_> {
    type Error = ArchiveError;

    fn id(&self) -> u64 {
        self.file.id
    }

    fn cache(&self) -> &PageCache {
        self.cache
    }

    fn fetch(&self, bytes: Range<u64>) -> BoxFuture<'_, Result<Bytes, ArchiveError>> {
        Box::pin(async move {
            let tail_start = self.file.meta.size - self.tail.len() as u64;
            if tail_start <= bytes.start && bytes.end <= self.file.meta.size {
                return Ok(self.tail.slice((bytes.start - tail_start) as usize..(bytes.end - tail_start) as usize));
            }
            self.archive.fetch_range(&self.file, bytes).await
        })
    }

    fn damaged(&self, damage: Damaged) -> ArchiveError {
        ArchiveError::damaged(&self.file.meta.location, damage)
    }

    #[inline]
    fn day_of(&self, chunk: ChunkPlace) -> Option<Bucket> {
        Some(Width::Day.bucket(chunk.first_time)).filter(|&day| self.days.contains(day))
    }

    fn hides_days(&self) -> bool {
        self.days != self.file.name.days
    }
}

//! Fetches the bytes of a segment from its slices in Redis.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use redis::pipe;

use super::cache::PageCache;
use super::columns::Union;
use super::reader::{SegmentReader, Source};
use super::segment::{SLICE_BYTES, Segment};
use crate::client::{NodeHandle, StoreError};
use crate::codec::segment::ChunkPlace;
use crate::model::time::Bucket;
use crate::model::wire::Damaged;
use crate::storage::connection::StoreConnection;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The segment is missing or damaged. It may simply have been replaced since the manifest was read.
    #[error("{1}")]
    Unreadable(Arc<Segment>, StoreError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<ReadError> for StoreError {
    fn from(error: ReadError) -> Self {
        let (ReadError::Unreadable(_, error) | ReadError::Store(error)) = error;
        error
    }
}

pub struct InRedis<'a> {
    connection: &'a StoreConnection,
    cache: &'a PageCache,
    pub segment: Arc<Segment>,
}

pub type RedisReader<'a> = SegmentReader<InRedis<'a>>;

impl<'a> RedisReader<'a> {
    pub async fn open(
        connection: &'a StoreConnection,
        cache: &'a PageCache,
        segment: &Arc<Segment>,
    ) -> Result<Self, ReadError> {
        let directory = segment.bytes.saturating_sub(segment.directory_bytes)..segment.bytes;
        Self::new(InRedis { connection, cache, segment: segment.clone() }, directory).await
    }
}

impl<'a> Union<InRedis<'a>> {
    pub async fn open(
        connection: &'a StoreConnection,
        cache: &'a PageCache,
        segments: &[Arc<Segment>],
        first: &str,
    ) -> Result<Self, ReadError> {
        let mut readers = Vec::new();
        for segment in segments {
            readers.push(RedisReader::open(connection, cache, segment).await?);
        }
        Self::new(readers, first).await
    }
}

impl Source for InRedis<'_> {
    type Error = ReadError;

    fn id(&self) -> u64 {
        self.segment.id
    }

    fn cache(&self) -> &PageCache {
        self.cache
    }

    fn fetch(&self, bytes: Range<u64>) -> BoxFuture<'_, Result<Bytes, ReadError>> {
        let Self { connection, segment, .. } = self;
        Box::pin(async move {
            if bytes.is_empty() || bytes.end > segment.bytes {
                return Err(self.damaged(Damaged("a page is outside its segment")));
            }
            let slice = |number| connection.keys.slice(segment.partition, segment.id, number);
            match read_slices(connection.on_partition(segment.partition), slice, bytes).await {
                Err(error @ (StoreError::WrongType(_) | StoreError::Damaged { .. })) => {
                    Err(ReadError::Unreadable(segment.clone(), error))
                }
                outcome => Ok(outcome?.into()),
            }
        })
    }

    fn damaged(&self, damage: Damaged) -> ReadError {
        let key = self.segment.key(&self.connection.keys);
        ReadError::Unreadable(self.segment.clone(), StoreError::damaged(&key, damage))
    }

    #[inline]
    fn day_of(&self, _: ChunkPlace) -> Option<Bucket> {
        Some(self.segment.header.day())
    }

    fn hides_days(&self) -> bool {
        false
    }
}

/// Reads a range of bytes, which is not empty. `key_of` names a slice by its number.
pub(super) async fn read_slices(
    node: NodeHandle<'_>,
    key_of: impl Fn(u64) -> String,
    bytes: Range<u64>,
) -> Result<Vec<u8>, StoreError> {
    let first_key = key_of(bytes.start / SLICE_BYTES);
    let mut reads = pipe();
    for number in bytes.start / SLICE_BYTES..bytes.end.div_ceil(SLICE_BYTES) {
        let slice_start = number * SLICE_BYTES;
        let first = bytes.start.saturating_sub(slice_start);
        let last = (bytes.end - slice_start).min(SLICE_BYTES) - 1;
        reads.cmd("GETRANGE").arg(key_of(number)).arg(first).arg(last);
    }
    let parts: Vec<Vec<u8>> = node.pipeline(&first_key, &reads).await?;
    let joined = parts.concat();
    if joined.len() as u64 != bytes.end - bytes.start {
        return Err(StoreError::damaged(&first_key, "it is missing or cut short"));
    }
    Ok(joined)
}

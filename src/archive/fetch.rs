//! Fetches and decodes footers and row groups, and caches them.

use std::sync::Arc;

use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStoreExt};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::footer::{Footer, GroupEntry};
use super::group::{self, Group, parquet_error, weight_of_names};
use super::{Archive, ArchiveError};
use crate::model::Columns;
use crate::storage::segments::PageCache;

const FOOTER_CACHE_BYTES: u64 = 32 << 20;
const GROUP_CACHE_BYTES: u64 = 64 << 20;
/// How much of a file's end is fetched at first. Most footers fit in it.
const FIRST_FETCH_BYTES: usize = if cfg!(test) { 64 } else { 16 * 1024 };

/// A file's path, and a text that differs between versions of the file.
type Key = (Path, String);

pub struct Caches {
    footers: Cache<Key, Arc<Footer>, ByMemory>,
    groups: Cache<Key, Arc<Group>, ByMemory>,
    pub pages: PageCache,
}

impl Default for Caches {
    fn default() -> Self {
        // A cache that expects few items is not split into shards, so one item may take a large share of it.
        Self {
            footers: Cache::with_weighter(32, FOOTER_CACHE_BYTES, ByMemory),
            groups: Cache::with_weighter(32, GROUP_CACHE_BYTES, ByMemory),
            pages: PageCache::for_archive(),
        }
    }
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Key, Arc<Footer>> for ByMemory {
    fn weight(&self, _: &Key, footer: &Arc<Footer>) -> u64 {
        footer.memory as u64
    }
}

impl Weighter<Key, Arc<Group>> for ByMemory {
    fn weight(&self, _: &Key, group: &Arc<Group>) -> u64 {
        let cells: usize =
            group.iter().map(|(series, columns)| columns.weight() + weight_of_names(series, columns)).sum();
        (cells * Columns::CELL_BYTES) as u64
    }
}

pub fn version_of(file: &ObjectMeta) -> String {
    format!("{:?} {} {}", file.e_tag, file.last_modified, file.size)
}

impl Archive {
    /// Returns the footer of `file` as it was listed, or of a later version, from the cache if possible.
    pub(super) async fn footer(&self, file: &ObjectMeta) -> Result<Arc<Footer>, ArchiveError> {
        let key = (file.location.clone(), version_of(file));
        if file.size == 0 {
            return Err(ArchiveError::damaged(&file.location, "it is empty"));
        }
        self.0.caches.footers.get_or_insert_async(&key, self.fetch_footer(&file.location)).await
    }

    /// Fetches the footer of the file as it is now, without using the cache.
    pub(super) async fn fetch_footer(&self, file: &Path) -> Result<Arc<Footer>, ArchiveError> {
        let mut wanted = FIRST_FETCH_BYTES;
        loop {
            // Each try fetches the whole footer again, so that none is pieced together from two versions of the file.
            let options = GetOptions { range: Some(GetRange::Suffix(wanted as u64)), ..GetOptions::default() };
            let reply = self.0.backend.reads.get_opts(file, options).await?;
            let file_size = reply.meta.size;
            let end = reply.bytes().await?;
            self.0.bytes_read.inc_by(end.len() as u64);
            match Footer::length(&end) {
                Ok(length) if length > wanted && length as u64 <= file_size => wanted = length,
                _ => return decode_off_thread(file, move || Footer::parse(&end).map(Arc::new)).await,
            }
        }
    }

    pub(super) async fn group(&self, file: &Path, entry: &GroupEntry) -> Result<Arc<Group>, ArchiveError> {
        let key = (file.clone(), format!("{:?} {}", entry.bytes, entry.checksum));
        let fetch = async { self.fetch_group(file, entry).await.map(Arc::new) };
        self.0.caches.groups.get_or_insert_async(&key, fetch).await
    }

    /// Fetches a row group without using the cache. The checksum also fails if the file has been replaced since its
    /// footer was read.
    pub(super) async fn fetch_group(&self, file: &Path, entry: &GroupEntry) -> Result<Group, ArchiveError> {
        let bytes = self.0.backend.reads.get_range(file, entry.bytes.clone()).await?;
        self.0.bytes_read.inc_by(bytes.len() as u64);
        let entry = entry.clone();
        let decode = move || {
            if crc32fast::hash(&bytes) != entry.checksum {
                return Err(parquet_error("a row group does not match its checksum"));
            }
            group::decode(&entry.layout, bytes, entry.bytes.start)
        };
        decode_off_thread(file, decode).await
    }
}

/// Decodes on another thread, so that requests are not held up. Any failure is reported as damage to `file`.
pub async fn decode_off_thread<T: Send + 'static, E: ToString + Send + 'static>(
    file: &Path,
    decode: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, ArchiveError> {
    let decoded = tokio::task::spawn_blocking(decode).await.map_err(|panic| ArchiveError::damaged(file, panic))?;
    decoded.map_err(|cause| ArchiveError::damaged(file, cause))
}

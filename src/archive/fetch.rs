//! Fetches and decodes footers and row groups, and keeps those that queries use most.

use std::sync::Arc;

use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStoreExt};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::footer::{Footer, GroupEntry};
use super::group::{self, Group};
use super::writer::weight_of_names;
use super::{Archive, ArchiveError};
use crate::model::Columns;

const FOOTER_CACHE_BYTES: u64 = 32 << 20;
const GROUP_CACHE_BYTES: u64 = 64 << 20;
/// Enough for most footers.
const FIRST_GUESS: usize = if cfg!(test) { 64 } else { 16 * 1024 };

/// A file, and what tells this content of it from any other.
type Key = (Path, String);

pub struct Caches {
    footers: Cache<Key, Arc<Footer>, Memory>,
    groups: Cache<Key, Arc<Group>, Memory>,
}

impl Default for Caches {
    fn default() -> Self {
        // With room for few items a cache is not split into shards, and so admits large ones.
        Self {
            footers: Cache::with_weighter(32, FOOTER_CACHE_BYTES, Memory),
            groups: Cache::with_weighter(32, GROUP_CACHE_BYTES, Memory),
        }
    }
}

#[derive(Clone)]
struct Memory;

impl Weighter<Key, Arc<Footer>> for Memory {
    fn weight(&self, _: &Key, footer: &Arc<Footer>) -> u64 {
        footer.memory as u64
    }
}

impl Weighter<Key, Arc<Group>> for Memory {
    fn weight(&self, _: &Key, group: &Arc<Group>) -> u64 {
        let cells: usize = group.iter().map(|(series, own)| own.weight() + weight_of_names(series, own)).sum();
        (cells * Columns::CELL_BYTES) as u64
    }
}

impl Archive {
    /// That of `file` as it was listed, or of a later version.
    pub(super) async fn footer(&self, file: &ObjectMeta) -> Result<Arc<Footer>, ArchiveError> {
        let key = (file.location.clone(), format!("{:?} {} {}", file.e_tag, file.last_modified, file.size));
        if file.size == 0 {
            return Err(ArchiveError::damaged(&file.location, "it is empty"));
        }
        self.0.caches.footers.get_or_insert_async(&key, self.fetch_footer(&file.location)).await
    }

    /// That of the file as it is now.
    pub(super) async fn fetch_footer(&self, file: &Path) -> Result<Arc<Footer>, ArchiveError> {
        let mut wanted = FIRST_GUESS;
        loop {
            // Each try is one request, so that no footer is pieced together from two versions.
            let options = GetOptions { range: Some(GetRange::Suffix(wanted as u64)), ..GetOptions::default() };
            let reply = self.0.place.reads.get_opts(file, options).await?;
            let (size, end) = (reply.meta.size, reply.bytes().await?);
            self.0.bytes_read.inc_by(end.len() as u64);
            match Footer::length(&end) {
                Ok(length) if length > wanted && length as u64 <= size => wanted = length,
                _ => return aside(file, move || Footer::parse(&end).map(Arc::new)).await,
            }
        }
    }

    pub(super) async fn group(&self, file: &Path, entry: &GroupEntry) -> Result<Arc<Group>, ArchiveError> {
        let key = (file.clone(), format!("{:?} {}", entry.bytes, entry.checksum));
        self.0
            .caches
            .groups
            .get_or_insert_async(&key, async { self.fetch_group(file, entry).await.map(Arc::new) })
            .await
    }

    /// This fails too if the file has been replaced since its footer was read.
    pub(super) async fn fetch_group(&self, file: &Path, entry: &GroupEntry) -> Result<Group, ArchiveError> {
        let (bytes, entry) = (self.0.place.reads.get_range(file, entry.bytes.clone()).await?, entry.clone());
        self.0.bytes_read.inc_by(bytes.len() as u64);
        aside(file, move || match crc32fast::hash(&bytes) == entry.checksum {
            true => group::decode(&entry.layout, bytes, entry.bytes.start),
            false => Err(group::fault("a row group does not match its checksum")),
        })
        .await
    }
}

/// Decodes on another thread, so that requests are not held up.
pub async fn aside<T: Send + 'static, E: ToString + Send + 'static>(
    file: &Path,
    decode: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, ArchiveError> {
    let decoded = tokio::task::spawn_blocking(decode).await.map_err(|panic| ArchiveError::damaged(file, panic))?;
    decoded.map_err(|cause| ArchiveError::damaged(file, cause))
}

//! A backup whose every file has been checked.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use crate::backup::error::BackupError;
use crate::backup::location::{FILES, Location, MANIFEST, ROOT, UNFINISHED, checksum};
use crate::backup::manifest::{Entry, Holds, total_bytes};
use crate::backup::progress::Progress;
use crate::backup::segment_file::{self, InBackup};
use crate::model::time::Bucket;
use crate::storage::Policy;
use crate::storage::segments::{PageCache, Union};

const FILES_AT_ONCE: usize = 8;

pub struct Backup<'a> {
    pub location: &'a Location,
    pub began_at: i64,
    pub policy: Policy,
    pub files: Vec<File>,
}

pub struct File {
    pub entry: Entry,
    pub stored: ObjectMeta,
}

impl<'a> Backup<'a> {
    pub async fn verify(location: &'a Location, progress: &Progress<'_>) -> Result<Self, BackupError> {
        let root = location.list(ROOT).await?;
        let manifest = match root.files.get(MANIFEST) {
            Some(file) => location.read_manifest(file).await?,
            None if root.files.contains_key(UNFINISHED) => return Err(BackupError::Partial(location.to_string())),
            None if root.folders.iter().any(|folder| folder == FILES) => {
                return Err(location.damaged(MANIFEST, "it is missing"));
            }
            None => return Err(BackupError::Absent(location.to_string())),
        };
        progress.begin("checking the backup", total_bytes(&manifest.files));
        let damaged = |entry: &Entry, cause: &str| location.damaged(&format!("{FILES}/{}", entry.name), cause);
        let listed = location.list(FILES).await?.files;
        let mut files = Vec::new();
        for entry in manifest.files {
            let stored = listed.get(&entry.name).ok_or_else(|| damaged(&entry, "it is missing"))?.clone();
            if stored.size != entry.bytes {
                return Err(damaged(&entry, &format!("it has {} bytes, and not {}", stored.size, entry.bytes)));
            }
            files.push(File { entry, stored });
        }
        let check = async |File { entry, stored }: &File| {
            let found = checksum(&location.files, stored, |bytes| progress.advance(bytes)).await;
            let matches = found.map_err(|error| location.failed(error))? == entry.sha256;
            if matches { Ok(()) } else { Err(damaged(entry, "it does not match its checksum")) }
        };
        stream::iter(&files).map(&check).buffered(FILES_AT_ONCE).try_collect::<()>().await?;
        Ok(Self { location, began_at: manifest.began_at, policy: manifest.policy, files })
    }

    /// The files for which `key_of` has a key. Those of one key stay in their order.
    pub fn group<K: Ord>(&self, key_of: impl Fn(&Holds) -> Option<K>) -> BTreeMap<K, Vec<&File>> {
        let mut groups = BTreeMap::<K, Vec<_>>::new();
        for file in &self.files {
            if let Some(key) = key_of(&file.entry.holds) {
                groups.entry(key).or_default().push(file);
            }
        }
        groups
    }

    /// Each day's Parquet files, in the order of their series.
    pub fn parquet_by_day(&self) -> BTreeMap<Bucket, Vec<&File>> {
        self.group(|holds| if let Holds::Parquet { day } = holds { Some(day.0) } else { None })
    }

    /// Reads the columns of some segments together.
    pub async fn open<'s>(
        &'s self,
        cache: &'s PageCache,
        files: &[&'s File],
    ) -> Result<Union<InBackup<'s>>, BackupError> {
        let mut readers = Vec::new();
        for file in files {
            readers.push(segment_file::open(self.location, cache, &file.stored, &file.entry.holds).await?);
        }
        Union::new(readers, "").await
    }
}

pub fn bytes_of(files: &[&File]) -> u64 {
    total_bytes(files.iter().map(|file| &file.entry))
}

//! Writes a backup's files beside those of the previous backup, which stays whole until the new one is.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use object_store::ObjectMeta;
use sha2::{Digest, Sha256};

use crate::archive::{ArchiveError, Upload, is_upload};
use crate::backup::error::BackupError;
use crate::backup::location::{FILES, Location, MANIFEST, ROOT, UNFINISHED};
use crate::backup::manifest::{Entry, Holds, Manifest, hex};
use crate::backup::segment_file;
use crate::storage::Policy;
use crate::storage::segments::PageCache;

/// An interrupted backup loses about this much of its work.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Destination<'a> {
    location: &'a Location,
    /// The files that earlier runs have left, and that have not been touched since.
    existing: BTreeMap<String, Entry>,
    /// The backup that is to be replaced.
    previous: Option<Manifest>,
    unfinished: RefCell<Manifest>,
    /// `None` while it is being saved.
    next_save: Cell<Option<Instant>>,
    files_copied: Cell<u64>,
    bytes_copied: Cell<u64>,
}

/// A file that is being written.
pub struct NewFile<'a> {
    location: &'a Location,
    name: &'a str,
    path: object_store::path::Path,
    upload: Upload,
    hash: Sha256,
}

/// Fails unless the store of `policy` may back up to `location`. Returns the manifests that are there, each with its
/// file.
pub async fn check(location: &Location, policy: &Policy) -> Result<Vec<(Manifest, ObjectMeta)>, BackupError> {
    if policy.archive.as_ref().is_some_and(|archive| location.overlaps(&archive.url)) {
        return Err(BackupError::OverlapsArchive(location.to_string()));
    }
    let root = location.list(ROOT).await?;
    let mut manifests = Vec::new();
    for file in [MANIFEST, UNFINISHED].into_iter().filter_map(|name| root.files.get(name)) {
        let manifest = location.read_manifest(file).await?;
        if manifest.policy.id != policy.id && policy.restored_from.as_ref() != Some(&manifest.policy.id) {
            return Err(BackupError::OfAnotherStore(location.to_string()));
        }
        manifests.push((manifest, file.clone()));
    }
    // The root of a fresh volume counts as empty.
    let folders = root.folders.iter().filter(|name| *name != "lost+found");
    let files = root.files.iter().filter(|(_, file)| !is_upload(&file.location)).map(|(name, _)| name);
    match folders.chain(files).next() {
        Some(found) if manifests.is_empty() => {
            Err(BackupError::Occupied { location: location.to_string(), found: found.clone() })
        }
        _ => Ok(manifests),
    }
}

impl<'a> Destination<'a> {
    pub async fn open(location: &'a Location, policy: &Policy, began_at: i64) -> Result<Self, BackupError> {
        let manifests = check(location, policy).await?;
        location.create_parents()?;
        for folder in [ROOT, FILES] {
            location.files.abort_uploads_in(folder).await.map_err(|error| location.failed(error))?;
        }
        let listed = location.list(FILES).await?.files;
        let finished = manifests.iter().find(|(_, file)| file.location.filename() == Some(MANIFEST));
        let previous = finished.map(|(manifest, _)| manifest.clone());
        let mut existing = BTreeMap::new();
        for (manifest, manifest_file) in manifests {
            let is_untouched = |entry: &Entry| {
                let file = listed.get(&entry.name);
                file.is_some_and(|file| file.size == entry.bytes && file.last_modified <= manifest_file.last_modified)
            };
            existing.extend(manifest.files.into_iter().filter(is_untouched).map(|entry| (entry.name.clone(), entry)));
        }
        let unfinished = Manifest { began_at, policy: policy.clone(), files: existing.values().cloned().collect() };
        // This marks the place as the store's, before any other file is there.
        location.write_manifest(UNFINISHED, &unfinished).await?;
        Ok(Self {
            location,
            existing,
            previous,
            unfinished: unfinished.into(),
            next_save: Some(Instant::now()).into(),
            files_copied: Cell::default(),
            bytes_copied: Cell::default(),
        })
    }

    pub fn existing(&self, name: &str) -> Option<&Entry> {
        self.existing.get(name)
    }

    /// How many files this run has written, and their bytes.
    pub fn copied(&self) -> (u64, u64) {
        (self.files_copied.get(), self.bytes_copied.get())
    }

    pub async fn start(&self, name: &'a str) -> Result<NewFile<'a>, BackupError> {
        let location = self.location;
        let (upload, path) = location.files.start_file(FILES, name).await.map_err(|error| location.failed(error))?;
        Ok(NewFile { location, name, path, upload, hash: Sha256::new() })
    }

    /// Puts a file in place. Fails unless its own checksums hold, so that no damage is backed up unnoticed.
    pub async fn commit(&self, new: NewFile<'_>, holds: &Holds) -> Result<Entry, BackupError> {
        let NewFile { location, name, path, mut upload, hash } = new;
        let put = async {
            upload.end(&[]).await?;
            upload.commit().await?;
            let file = location.files.describe_file(&path).await?;
            if let Holds::Parquet { .. } = holds {
                location.files.verify_part(&file).await?;
            }
            Ok::<_, ArchiveError>(file)
        };
        let file = put.await.map_err(|error| location.failed(error))?;
        if !matches!(holds, Holds::Parquet { .. } | Holds::Events { .. } | Holds::Records) {
            segment_file::open(location, &PageCache::for_one_pass(), &file, holds).await?.verify().await?;
        }
        let entry = Entry { name: name.into(), bytes: file.size, sha256: hex(&hash.finalize()), holds: holds.clone() };
        self.files_copied.update(|files| files + 1);
        self.bytes_copied.update(|bytes| bytes + entry.bytes);
        self.unfinished.borrow_mut().files.push(entry.clone());
        self.save_if_due().await?;
        Ok(entry)
    }

    /// Makes `manifest` the backup. Then removes the files that it does not list, and returns their number.
    pub async fn finish(&self, manifest: &Manifest) -> Result<u64, BackupError> {
        let location = self.location;
        if let Some(day) = self.previous.as_ref().and_then(|previous| manifest.first_lost_day(previous)) {
            return Err(BackupError::WouldLose { location: location.to_string(), date: day.date().to_string() });
        }
        location.write_manifest(MANIFEST, manifest).await?;
        let needed = BTreeSet::from_iter(manifest.files.iter().map(|entry| &entry.name));
        let mut unneeded = location.list(FILES).await?.files;
        unneeded.retain(|name, _| !needed.contains(name));
        let remove = async {
            location.files.abort_uploads_in(FILES).await?;
            for name in unneeded.keys() {
                location.files.remove_named(FILES, name).await?;
            }
            location.files.remove_named(ROOT, UNFINISHED).await
        };
        remove.await.map_err(|error| location.failed(error))?;
        Ok(unneeded.len() as u64)
    }

    async fn save_if_due(&self) -> Result<(), BackupError> {
        if self.next_save.get().is_some_and(|due| due <= Instant::now()) {
            self.next_save.set(None);
            let unfinished = self.unfinished.borrow().clone();
            self.location.write_manifest(UNFINISHED, &unfinished).await?;
            self.next_save.set(Some(Instant::now() + SAVE_INTERVAL));
        }
        Ok(())
    }
}

impl NewFile<'_> {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), BackupError> {
        self.hash.update(bytes);
        self.upload.write(bytes).await.map_err(|error| self.location.failed(error))
    }
}

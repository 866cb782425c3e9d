//! Removes what the archive no longer needs. Only the holder of the lease may do any of this.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::backend::WriteClient;
use super::catalog::Catalog;
use super::files::parts_among;
use super::{Archive, ArchiveError, private};
use crate::model::time::Bucket;

impl Archive {
    /// Aborts every upload of rollups, so that none of them can complete from now on.
    pub async fn abort_other_uploads(&self) -> Result<(), ArchiveError> {
        self.abort_uploads(&self.rollups_folder()).await?;
        self.abort_uploads(&self.0.backend.root).await.map(drop)
    }

    /// Returns the number of files that it has removed.
    pub async fn remove_raw_day(&self, day: Bucket) -> Result<u64, ArchiveError> {
        let folder = self.day_folder(day);
        let parts = parts_among(self.abort_uploads(&folder).await?);
        for part in &parts {
            self.0.backend.delete(&part.location).await?;
        }
        if let WriteClient::Directory(directory) = &self.0.backend.writes {
            private::remove_folder(directory.path_to_filesystem(&folder)?).await?;
        }
        Ok(parts.len() as u64)
    }
}

impl Catalog {
    /// Removes the files of rollups that have expired or been replaced, and returns their number.
    ///
    /// A replacement that is older than `verified_from` is checked first, since its writer may have died before that.
    pub async fn remove_unused(&self, verified_from: u64) -> Result<u64, ArchiveError> {
        let mut checks = BTreeMap::new();
        let mut removed = 0;
        for file in self.files.iter().filter(|file| file.current.is_empty()) {
            let replacements = file.name.days.iter().filter_map(|day| self.file_of(day, file.name.step));
            let mut is_needed = false;
            for replacement in replacements.filter(|replacement| replacement.name.generation < verified_from) {
                let check = match checks.entry(replacement.id) {
                    Entry::Occupied(done) => done.into_mut(),
                    Entry::Vacant(place) => place.insert(self.archive.verify_rollups(replacement).await),
                };
                is_needed |= check.is_err();
            }
            if !is_needed {
                self.archive.0.backend.delete(&file.meta.location).await?;
                removed += 1;
            }
        }
        for note in self.notes.iter().filter(|note| !self.applies(note)) {
            self.archive.0.backend.delete(&self.archive.rollups_folder().join(note.to_string())).await?;
        }
        checks.into_values().collect::<Result<(), _>>().map(|()| removed)
    }
}

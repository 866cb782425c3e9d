//! Writes a file of rollups, and notes that a day's rollups are outdated.

use crate::archive::catalog::Catalog;
use crate::archive::rollup_name::{OutdatedNote, RollupName};
use crate::archive::upload::Upload;
use crate::archive::{Archive, ArchiveError};
use crate::codec::segment::{Builder, Content, Header};
use crate::model::time::Bucket;

const BYTES_PER_WRITE: usize = 1 << 20;

pub struct FileWriter {
    /// After adding to it, call [`FileWriter::flush`].
    pub builder: Builder,
    pub name: RollupName,
    upload: Upload,
}

impl Archive {
    pub async fn write_rollups(&self, name: RollupName) -> Result<FileWriter, ArchiveError> {
        let upload = self.start_in_rollups(name.to_string()).await?;
        Ok(FileWriter { builder: Builder::for_archive(), name, upload })
    }

    /// Removes a file of rollups that has just been written wrongly.
    pub async fn take_back(&self, name: RollupName) -> Result<(), ArchiveError> {
        self.0.backend.delete(&self.rollups_folder().join(name.to_string())).await
    }

    pub async fn put_note(&self, note: OutdatedNote) -> Result<(), ArchiveError> {
        let mut upload = self.start_in_rollups(note.to_string()).await?;
        upload.end(b"").await?;
        upload.commit().await.map(drop)
    }

    async fn start_in_rollups(&self, name: String) -> Result<Upload, ArchiveError> {
        let folder = self.rollups_folder();
        self.start_upload(&folder, folder.clone().join(name)).await
    }
}

impl Catalog {
    /// Call this before changing the day's raw points, so that its rollups are made anew whatever happens next.
    pub async fn note_outdated(&self, day: Bucket) -> Result<(), ArchiveError> {
        match self.files_of(day).map(|file| file.name.generation).max() {
            Some(generation) => self.archive.put_note(OutdatedNote { day, generation }).await,
            None => Ok(()),
        }
    }
}

impl FileWriter {
    pub async fn flush(&mut self) -> Result<(), ArchiveError> {
        while let Some(bytes) = self.builder.take(BYTES_PER_WRITE) {
            self.upload.write(&bytes).await?;
        }
        Ok(())
    }

    /// Returns an upload that is ready to be committed.
    pub async fn finish(mut self) -> Result<Upload, ArchiveError> {
        let RollupName { step, days, generation } = self.name;
        let of_first_day = Header::new(Content::Windows(step), days.month, generation, 0);
        let header = Header { last: days.last_of_month().end() - 1, ..of_first_day };
        self.upload.end(&self.builder.finish(header)).await?;
        Ok(self.upload)
    }

    pub async fn abort(self) -> Result<(), ArchiveError> {
        self.upload.abort().await
    }
}

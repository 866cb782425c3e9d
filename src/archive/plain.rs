//! Files as plain bytes, for copying them. A backup keeps its own files through these too.

use std::ops::Range;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStoreExt};

use super::files::{next_number, parts_among};
use super::upload::Upload;
use super::{Archive, ArchiveError};
use crate::model::time::Bucket;

impl Archive {
    /// `folder` is one below the root, or empty for the root itself.
    pub async fn list_folder(&self, folder: &str) -> Result<ListResult, ArchiveError> {
        Ok(self.0.backend.patient().list_with_delimiter(Some(&self.folder(folder))).await?)
    }

    pub async fn read_bytes(&self, file: &ObjectMeta, bytes: Range<u64>) -> Result<Bytes, ArchiveError> {
        let read = self.0.backend.patient().get_range(&file.location, bytes.clone()).await?;
        if read.len() as u64 != bytes.end - bytes.start {
            return Err(ArchiveError::damaged(&file.location, "it is cut short"));
        }
        Ok(read)
    }

    /// Also returns the path that the file will have.
    pub async fn start_file(&self, folder: &str, name: &str) -> Result<(Upload, Path), ArchiveError> {
        let folder = self.folder(folder);
        let path = folder.clone().join(name);
        Ok((self.start_upload(&folder, path.clone()).await?, path))
    }

    pub async fn describe_file(&self, path: &Path) -> Result<ObjectMeta, ArchiveError> {
        Ok(self.0.backend.patient().head(path).await?)
    }

    pub async fn remove_named(&self, folder: &str, name: &str) -> Result<(), ArchiveError> {
        self.0.backend.delete(&self.folder(folder).join(name)).await
    }

    pub async fn abort_uploads_in(&self, folder: &str) -> Result<(), ArchiveError> {
        self.abort_uploads(&self.folder(folder)).await.map(drop)
    }

    /// The day's Parquet files, in the order of their series.
    pub async fn list_parts(&self, day: Bucket) -> Result<Vec<ObjectMeta>, ArchiveError> {
        self.parts(day).await
    }

    /// Starts a Parquet file that follows the day's others. Every earlier upload to the day is aborted first.
    pub async fn start_next_part(&self, day: Bucket) -> Result<Upload, ArchiveError> {
        let folder = self.day_folder(day);
        let parts = parts_among(self.abort_uploads(&folder).await?);
        self.start_upload(&folder, self.part_path(day, next_number(&parts))).await
    }

    /// Fails unless every row group of a Parquet file matches its checksum. It decodes none.
    pub async fn verify_part(&self, file: &ObjectMeta) -> Result<(), ArchiveError> {
        for group in &self.fetch_footer(&file.location).await?.groups {
            if crc32fast::hash(&self.read_bytes(file, group.bytes.clone()).await?) != group.checksum {
                return Err(ArchiveError::damaged(&file.location, "a row group does not match its checksum"));
            }
        }
        Ok(())
    }

    fn folder(&self, name: &str) -> Path {
        let root = self.0.backend.root.clone();
        if name.is_empty() { root } else { root.join(name) }
    }
}

//! Puts a file in place atomically, unless the upload has been aborted.
//!
//! Each upload has a staging file beside its target. In a directory it holds the content so far, and is renamed in
//! the end; on S3 it names a multipart upload. Either way, another process that finds the staging file can make sure
//! that the upload never completes, with no need for conditional writes.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use object_store::aws::AmazonS3;
use object_store::local::LocalFileSystem;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use super::backend::WriteClient;
use super::error::if_found;
use super::files::{is_upload, new_staging_path};
use super::{Archive, ArchiveError, private};

/// The size of a multipart upload's pieces. S3 requires at least 5 MiB, and some servers require all but the last piece
/// to have the same size.
const PIECE_BYTES: usize = 8 << 20;

pub struct Upload {
    archive: Archive,
    staging: Path,
    target: Path,
    sink: Sink,
    unsent: Vec<u8>,
    bytes_sent: u64,
    checksum: crc32fast::Hasher,
}

enum Sink {
    File { directory: LocalFileSystem, file: Arc<File> },
    S3 { client: AmazonS3, id: String, pieces: Vec<PartId> },
}

/// The content of a staging file on S3: all that is needed to abort its multipart upload.
#[derive(Deserialize, Serialize)]
struct MultipartUpload {
    key: String,
    upload_id: String,
}

impl Archive {
    /// Starts an upload that will create or replace `target`, which is in `folder`.
    pub(super) async fn start_upload(&self, folder: &Path, target: Path) -> Result<Upload, ArchiveError> {
        let staging = new_staging_path(folder);
        let sink = match &self.0.backend.writes {
            WriteClient::Directory(directory) => {
                let file = private::create_in_folder(directory.path_to_filesystem(&staging)?).await?;
                Sink::File { directory: directory.clone(), file: Arc::new(file) }
            }
            WriteClient::S3(client) => {
                let id = client.create_multipart(&target).await?;
                let multipart = MultipartUpload { key: target.to_string(), upload_id: id.clone() };
                let content = serde_json::to_vec(&multipart).map_err(ArchiveError::unavailable)?;
                client.put(&staging, content.into()).await?;
                Sink::S3 { client: client.clone(), id, pieces: Vec::new() }
            }
        };
        let checksum = crc32fast::Hasher::new();
        Ok(Upload { archive: self.clone(), staging, target, sink, unsent: Vec::new(), bytes_sent: 0, checksum })
    }

    /// Aborts every upload to `folder`, and returns the files that it has after that.
    pub(super) async fn abort_uploads(&self, folder: &Path) -> Result<Vec<ObjectMeta>, ArchiveError> {
        let files = self.list(folder).await?.objects;
        if !files.iter().any(|file| is_upload(&file.location)) {
            return Ok(files);
        }
        for staging in files.iter().filter(|file| is_upload(&file.location)) {
            self.abort_upload(&staging.location).await?;
        }
        // The folder is listed again, because an upload may have completed just before it could be aborted.
        Ok(self.list(folder).await?.objects)
    }

    /// Once this returns, the upload with this staging file has completed or never will.
    async fn abort_upload(&self, staging: &Path) -> Result<(), ArchiveError> {
        if let WriteClient::S3(client) = &self.0.backend.writes {
            abort_multipart(client, staging).await?;
        }
        self.0.backend.delete(staging).await
    }
}

async fn abort_multipart(client: &AmazonS3, staging: &Path) -> Result<(), ArchiveError> {
    let read = async { client.get(staging).await?.bytes().await };
    let Some(content) = if_found(read.await)? else { return Ok(()) };
    let Ok(MultipartUpload { key, upload_id }) = serde_json::from_slice(&content) else { return Ok(()) };
    let target = Path::parse(key).map_err(|error| ArchiveError::damaged(staging, error))?;
    if_found(client.abort_multipart(&target, &upload_id).await)?;
    Ok(())
}

fn cannot_write(target: &Path, error: &io::Error) -> ArchiveError {
    ArchiveError::Unavailable(format!("cannot write /{target}: {error}"))
}

impl Upload {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), ArchiveError> {
        self.unsent.extend(bytes);
        while self.unsent.len() > PIECE_BYTES {
            let later = self.unsent.split_off(PIECE_BYTES);
            let piece = std::mem::replace(&mut self.unsent, later);
            self.send(piece).await?;
        }
        Ok(())
    }

    /// Writes the last bytes.
    pub async fn end(&mut self, bytes: &[u8]) -> Result<(), ArchiveError> {
        self.write(bytes).await?;
        let piece = std::mem::take(&mut self.unsent);
        self.send(piece).await
    }

    async fn send(&mut self, piece: Vec<u8>) -> Result<(), ArchiveError> {
        self.bytes_sent += piece.len() as u64;
        self.checksum.update(&piece);
        match &mut self.sink {
            Sink::File { file, .. } => {
                let file = file.clone();
                let write = move || (&*file).write_all(&piece).and_then(|()| file.sync_all());
                let written = tokio::task::spawn_blocking(write).await.map_err(ArchiveError::unavailable)?;
                written.map_err(|error| cannot_write(&self.target, &error))?;
            }
            Sink::S3 { client, id, pieces } => {
                let piece_id = client.put_part(&self.target, id, pieces.len(), piece.into()).await?;
                pieces.push(piece_id);
            }
        }
        Ok(())
    }

    /// Puts the file in place, and returns its size once it is durable and has been read back.
    pub async fn commit(mut self) -> Result<u64, ArchiveError> {
        match &mut self.sink {
            Sink::S3 { client, id, pieces } => {
                client.complete_multipart(&self.target, id, std::mem::take(pieces)).await?;
                if_found(client.delete(&self.staging).await)?;
            }
            Sink::File { directory, .. } => directory.rename(&self.staging, &self.target).await?,
        }
        self.archive.0.bytes_written.inc_by(self.bytes_sent);
        self.read_back().await?;
        Ok(self.bytes_sent)
    }

    async fn read_back(&self) -> Result<(), ArchiveError> {
        let mut checksum = crc32fast::Hasher::new();
        for start in (0..self.bytes_sent).step_by(PIECE_BYTES) {
            let range = start..self.bytes_sent.min(start + PIECE_BYTES as u64);
            checksum.update(&self.archive.0.backend.patient().get_range(&self.target, range).await?);
        }
        if checksum.finalize() != self.checksum.clone().finalize() {
            return Err(ArchiveError::damaged(&self.target, "it does not read back as it was written"));
        }
        Ok(())
    }

    pub async fn abort(self) -> Result<(), ArchiveError> {
        self.archive.abort_upload(&self.staging).await
    }
}

//! The folder or the S3 prefix that a backup is in.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::DirBuilder;
use std::io;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object_store::ObjectMeta;
use sha2::{Digest, Sha256};

use super::error::BackupError;
use super::manifest::{DecodeError, Manifest, hex};
use crate::archive::{Archive, ArchiveError};
use crate::config::{ArchiveUrl, Config, Optional};
use crate::telemetry::Metrics;

pub const ROOT: &str = "";
pub const FILES: &str = "files";
pub const MANIFEST: &str = "manifest.json";
/// The manifest of a backup that is under way, as far as it has got.
pub const UNFINISHED: &str = "unfinished.json";

const PIECE_BYTES: u64 = 4 << 20;

pub struct Location {
    url: ArchiveUrl,
    /// A backup is no archive, but its files are read and written in the same way.
    pub(super) files: Archive,
}

/// What one folder has.
pub struct Listing {
    pub files: BTreeMap<String, ObjectMeta>,
    pub folders: Vec<String>,
}

impl Location {
    /// `text` is a path or a URL. S3 is reached with the `archive` settings. No request is made yet.
    pub fn new(text: &str, config: &Config, metrics: &Metrics) -> Result<Self, BackupError> {
        // The text is not repeated, because a wrong URL may have a key in it.
        let unusable = |cause: &dyn Display| BackupError::Unusable {
            location: "the backup's location".into(),
            cause: cause.to_string(),
        };
        let mut url = ArchiveUrl::Directory(text.into());
        if text.contains("://") {
            url = text.parse().map_err(|cause| unusable(&cause))?;
        }
        if let ArchiveUrl::Directory(path) = &mut url {
            *path = resolve(path).map_err(|error| unusable(&error))?;
        }
        let mut settings = config.archive.clone();
        settings.url = Optional(Some(url.clone()));
        let files = Archive::open(&settings, metrics).map_err(|error| unusable(&error))?;
        Ok(Self { url, files: files.ok_or_else(|| unusable(&"it is empty"))? })
    }

    /// Whether either of the two is within the other.
    pub(super) fn overlaps(&self, other: &ArchiveUrl) -> bool {
        let are_nested = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
        match (&self.url, other) {
            (ArchiveUrl::Directory(own), ArchiveUrl::Directory(other)) => {
                are_nested(own, &resolve(other).unwrap_or_else(|_| other.clone()))
            }
            (ArchiveUrl::S3 { bucket, prefix }, ArchiveUrl::S3 { bucket: other_bucket, prefix: other_prefix }) => {
                bucket == other_bucket && are_nested(prefix.as_ref(), other_prefix.as_ref())
            }
            _ => false,
        }
    }

    /// Creates the folders above the backup's own, which its first file creates.
    pub(super) fn create_parents(&self) -> Result<(), BackupError> {
        let ArchiveUrl::Directory(path) = &self.url else { return Ok(()) };
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path));
        created.map_err(|error| self.unusable(error))
    }

    pub(super) async fn list(&self, folder: &str) -> Result<Listing, BackupError> {
        let listed = self.files.list_folder(folder).await.map_err(|error| self.failed(error))?;
        let name = |path: &object_store::path::Path| path.filename().unwrap_or_default().to_owned();
        Ok(Listing {
            files: listed.objects.into_iter().map(|file| (name(&file.location), file)).collect(),
            folders: listed.common_prefixes.iter().map(name).collect(),
        })
    }

    pub(super) async fn read(&self, file: &ObjectMeta, bytes: Range<u64>) -> Result<Bytes, BackupError> {
        self.files.read_bytes(file, bytes).await.map_err(|error| self.failed(error))
    }

    pub(super) async fn read_manifest(&self, file: &ObjectMeta) -> Result<Manifest, BackupError> {
        let mut bytes = Vec::new();
        for piece in pieces(file.size) {
            bytes.extend(self.read(file, piece).await?);
        }
        Manifest::decode(&bytes).map_err(|error| match error {
            DecodeError::Damaged(cause) => self.damaged(file.location.filename().unwrap_or_default(), cause),
            DecodeError::TooNew => BackupError::TooNew(self.to_string()),
        })
    }

    pub(super) async fn write_manifest(&self, name: &str, manifest: &Manifest) -> Result<(), BackupError> {
        let bytes = manifest.encode().map_err(|error| self.unusable(error))?;
        let write = async {
            let (mut upload, _) = self.files.start_file(ROOT, name).await?;
            upload.end(&bytes).await?;
            upload.commit().await
        };
        write.await.map(drop).map_err(|error| self.failed(error))
    }

    /// `path` starts at the backup's root.
    pub(super) fn damaged(&self, path: &str, cause: impl ToString) -> BackupError {
        BackupError::Damaged { file: format!("{self}/{path}"), cause: cause.to_string() }
    }

    /// Rewords an error of [`Location::files`], which would speak of the archive.
    pub(super) fn failed(&self, error: ArchiveError) -> BackupError {
        match error {
            ArchiveError::Unavailable(cause) => self.unusable(cause),
            ArchiveError::Damaged { file, cause } => BackupError::Damaged { file, cause },
            ArchiveError::Gone(file) => BackupError::Damaged { file, cause: "it is missing".into() },
            other => other.into(),
        }
    }

    fn unusable(&self, cause: impl ToString) -> BackupError {
        BackupError::Unusable { location: self.to_string(), cause: cause.to_string() }
    }
}

impl Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.url {
            ArchiveUrl::Directory(path) => path.display().fmt(out),
            ArchiveUrl::S3 { bucket, prefix } => write!(out, "s3://{bucket}/{prefix}"),
        }
    }
}

/// The ranges in which to read a whole file.
pub fn pieces(size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..size).step_by(PIECE_BYTES as usize).map(move |start| start..size.min(start + PIECE_BYTES))
}

/// `note_read` is told the size of each piece.
pub async fn checksum(place: &Archive, file: &ObjectMeta, note_read: impl Fn(u64)) -> Result<String, ArchiveError> {
    let mut hash = Sha256::new();
    for piece in pieces(file.size) {
        let bytes = place.read_bytes(file, piece).await?;
        hash.update(&bytes);
        note_read(bytes.len() as u64);
    }
    Ok(hex(&hash.finalize()))
}

/// The absolute path without links. Its end need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, _) => resolved,
    }
}

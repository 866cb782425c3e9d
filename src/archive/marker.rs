//! The marker file at the archive's root. It tells a missing archive from an empty one, and names the one store that
//! may write there: two would mix their series, and undo each other's files.

use std::sync::atomic::Ordering;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::backend::WriteClient;
use super::error::if_found;
use super::files::new_staging_path;
use super::{Archive, ArchiveError, private};
use crate::storage::{ArchivePolicy, Policy};

/// Readers of Parquet folders pass over names that start with an underscore.
const MARKER_NAME: &str = "_tidegate.json";

#[derive(Deserialize, Serialize)]
pub struct Marker {
    store: String,
    /// A copy of that store's policy, so that the archive's retention outlives its Redis.
    #[serde(default)]
    pub policy: Option<Policy>,
}

/// Who owns the archive, as one store sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    ThisStore,
    AnotherStore,
}

impl Owner {
    pub fn of(marker: Option<&Marker>, policy: &Policy) -> Self {
        match marker {
            None => Self::Nobody,
            Some(marker) if marker.store == policy.id => Self::ThisStore,
            Some(_) => Self::AnotherStore,
        }
    }
}

impl Archive {
    /// From now on, the archive counts as missing if it lacks the marker or the days that the store has `recorded`.
    pub(super) fn require(&self, recorded: &ArchivePolicy) {
        self.0.requires_marker.fetch_or(recorded.has_marker, Ordering::Relaxed);
        self.0.requires_days.fetch_or(recorded.has_unmarked_days, Ordering::Relaxed);
    }

    /// `None` if no marker has been written yet. Fails if the archive is missing.
    pub async fn marker(&self) -> Result<Option<Marker>, ArchiveError> {
        let Some(content) = self.read_marker().await? else { return Ok(None) };
        serde_json::from_slice(&content).map_err(|error| {
            let cause = format!("{error}; write it anew with `tidegate archive --take-over`");
            ArchiveError::damaged(self.marker_path(), cause)
        })
    }

    /// The policy in the marker, if there is a marker that can be read.
    pub async fn recorded_policy(&self) -> Result<Option<Policy>, ArchiveError> {
        let marker = self.fetch_marker().await?.and_then(|content| serde_json::from_slice::<Marker>(&content).ok());
        Ok(marker.and_then(|marker| marker.policy))
    }

    /// Makes the store of `policy` the owner, whoever had the archive before, and creates its folder if there is none.
    pub async fn put_marker(&self, policy: &Policy) -> Result<(), ArchiveError> {
        let marker = Marker { store: policy.id.clone(), policy: Some(policy.clone()) };
        let content = serde_json::to_vec(&marker).map_err(ArchiveError::unavailable)?;
        let path = &self.marker_path();
        match &self.0.backend.writes {
            WriteClient::Directory(directory) => {
                let staging_name = new_staging_path(&Path::default()).to_string();
                private::put_marker(directory.path_to_filesystem(path)?, staging_name, content).await
            }
            WriteClient::S3(client) => {
                client.put(path, content.into()).await?;
                Ok(())
            }
        }
    }

    pub fn not_ours(&self) -> ArchiveError {
        ArchiveError::Unavailable(format!(
            "{} belongs to another store. Give each store an archive.url of its own; \
             or, if this Redis has replaced that store's, run `tidegate archive --take-over`",
            self.0.backend.name
        ))
    }

    /// Returns the marker's content, or `None` if none has been written yet. Fails if the archive is missing.
    pub(super) async fn read_marker(&self) -> Result<Option<Vec<u8>>, ArchiveError> {
        // The flag is read before the file, because another task may write the marker and set the flag in between.
        let is_required = self.0.requires_marker.load(Ordering::Relaxed);
        if let Some(content) = self.fetch_marker().await? {
            self.0.requires_marker.store(true, Ordering::Relaxed);
            return Ok(Some(content));
        }
        if is_required || self.has_lost_its_days().await? {
            return Err(ArchiveError::Unavailable(format!(
                "{} is missing, or has lost its {MARKER_NAME}. Mount it or move it there; \
                 or, to go on without its files, run `tidegate archive --take-over`",
                self.0.backend.name
            )));
        }
        Ok(None)
    }

    async fn fetch_marker(&self) -> Result<Option<Vec<u8>>, ArchiveError> {
        let read = async { self.0.backend.reads.get(&self.marker_path()).await?.bytes().await };
        Ok(if_found(read.await)?.map(Vec::from))
    }

    async fn has_lost_its_days(&self) -> Result<bool, ArchiveError> {
        Ok(self.0.requires_days.load(Ordering::Relaxed) && !self.has_days().await?)
    }

    fn marker_path(&self) -> Path {
        self.0.backend.root.clone().join(MARKER_NAME)
    }
}

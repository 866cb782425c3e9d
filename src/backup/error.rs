//! What can go wrong with a backup or a restore.

use crate::archive::ArchiveError;
use crate::client::StoreError;
use crate::jobs::archive::ArchiveJobError;
use crate::storage::segments::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("cannot use {location}: {cause}")]
    Unusable { location: String, cause: String },
    #[error("{0} has no backup")]
    Absent(String),
    #[error("the backup in {0} is partial: run `tidegate backup` again to finish it")]
    Partial(String),
    #[error("backup file {file} is damaged: {cause}")]
    Damaged { file: String, cause: String },
    #[error("the backup in {0} was made by a later version of tidegate: upgrade this one")]
    TooNew(String),
    #[error("{location} holds {found}, which is no part of a backup: choose an empty folder or prefix")]
    Occupied { location: String, found: String },
    #[error("{0} has the backup of another store: choose another place, or remove that backup")]
    OfAnotherStore(String),
    #[error("{0} overlaps the store's archive: choose a place outside it")]
    OverlapsArchive(String),
    #[error(
        "the store has lost {date}, which its backup in {location} has: restore that backup, or choose another place"
    )]
    WouldLose { location: String, date: String },
    #[error("the backup would lack acknowledged points, so try again later. {0}")]
    PointsWaiting(String),
    #[error("cannot back up {what}: {cause}; run `tidegate doctor`")]
    Unreadable { what: String, cause: String },
    #[error(
        "the backup's first Influx database is {restored}, and this store's is {own}. Their series have no label \
         to tell them apart: restore into an empty store"
    )]
    OtherDatabase { restored: String, own: String },
    #[error("cannot restore a point: {0}")]
    Refused(String),
    #[error("{0}. Make room, and run the restore again")]
    Full(StoreError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    ArchiveJob(#[from] ArchiveJobError),
}

impl From<ReadError> for BackupError {
    fn from(error: ReadError) -> Self {
        Self::Store(error.into())
    }
}

//! The replies for the errors of other modules. Trouble that will pass is `TRYAGAIN`, as it is 503 over HTTP.

use super::samples::Reading;
use crate::archive::ArchiveError;
use crate::client::StoreError;
use crate::model::{Invalid, OverBudget};
use crate::query::{QueryError, Warnings};
use crate::timeseries::Error;

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Transient { .. } | StoreError::OverBudget(OverBudget::Busy(_)) => Self::unavailable(error),
            _ => Self::refused(error),
        }
    }
}

impl From<QueryError> for Error {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Store(cause) => cause.into(),
            QueryError::Archive(ArchiveError::Unavailable(_)) => Self::unavailable(error),
            _ => Self::refused(error),
        }
    }
}

impl From<OverBudget> for Error {
    fn from(cause: OverBudget) -> Self {
        StoreError::from(cause).into()
    }
}

impl From<Invalid> for Error {
    fn from(cause: Invalid) -> Self {
        Self::refused(cause)
    }
}

/// A reply has no place for a warning, so this fails if a read has had to go without some samples.
pub fn check_whole(warnings: &Warnings) -> Result<(), Error> {
    match (warnings.temporary_cause(), warnings.loss()) {
        (Some(cause), _) => Err(not_whole(&cause)),
        (None, Some(cause)) => Err(Error::refused(format!("{cause} Run `tidegate doctor`."))),
        (None, None) => Ok(()),
    }
}

/// Fails while a daemon holds acknowledged samples that Redis lacks.
pub async fn check_nothing_waits(reading: &Reading) -> Result<(), Error> {
    reading.queries.pending_cause().await?.map_or(Ok(()), |cause| Err(not_whole(&cause)))
}

pub fn not_whole(cause: &str) -> Error {
    Error::unavailable(format!("some samples cannot be reached now. {cause}"))
}

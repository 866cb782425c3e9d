//! Why a query fails.

use crate::archive::ArchiveError;
use crate::client::StoreError;
use crate::config::Span;
use crate::model::{OverBudget, Series, excerpt, time};
use crate::promql::duration::DurationError;

/// How much a query may read of one series at one instant.
pub const MAX_INSTANT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum QueryError {
    #[error("more than query.max_series = {0} series match: add a matcher, or shorten the range")]
    TooManySeries(usize),
    #[error("more than query.max_samples = {0} samples match: add a matcher, or shorten the range")]
    TooManySamples(usize),
    #[error("the query took longer than query.timeout = {0}: add a matcher, shorten the range or lower the limit")]
    TooSlow(Span),
    #[error("parameter field is needed, as there are several: {0}, {1}...")]
    WhichField(String, String),
    #[error(
        "series {series} has more than the limit of {} MiB at the one instant {time}: \
         name fewer fields, or leave that instant out of the range",
        MAX_INSTANT_BYTES >> 20
    )]
    HugeInstant { series: String, time: String },
    #[error("the stored series and field {0:?} have the same name and labels in PromQL as another")]
    SameName(String),
    /// A PromQL expression has no meaning for the series that it has met.
    #[error("{0}")]
    Execution(String),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error("the query was cancelled")]
    Cancelled,
    #[error("the query failed: {0}")]
    Crashed(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Archive(ArchiveError),
}

impl From<ArchiveError> for QueryError {
    fn from(error: ArchiveError) -> Self {
        match error {
            ArchiveError::Store(cause) => Self::Store(cause),
            other => Self::Archive(other),
        }
    }
}

impl From<OverBudget> for QueryError {
    fn from(cause: OverBudget) -> Self {
        Self::Store(cause.into())
    }
}

impl QueryError {
    pub(super) fn huge_instant(series: &Series, time: i64) -> Self {
        Self::HugeInstant { series: excerpt(series.text()), time: time::timestamp(time).to_string() }
    }
}

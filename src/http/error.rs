//! Turns errors into HTTP replies.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::archive::ArchiveError;
use crate::client::StoreError;
use crate::ingest::Unavailable;
use crate::model::{OverBudget, Reason};
use crate::query::QueryError;

pub const RETRY_AFTER_SECONDS: u64 = 1;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub cause: String,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self { status, cause: cause.to_string() }
    }

    pub fn bad_request(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    /// A transient error. 503 is the only status that every agent retries, if it retries at all.
    pub fn unavailable(cause: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    /// The `reason` label under which a write that fails with this error is counted.
    pub fn reason(&self) -> Reason {
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Reason::Overload,
            StatusCode::PAYLOAD_TOO_LARGE => Reason::Limit,
            _ => Reason::Malformed,
        }
    }
}

impl From<Unavailable> for ApiError {
    fn from(cause: Unavailable) -> Self {
        Self::unavailable(cause)
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Store(StoreError::WrongType(_) | StoreError::Damaged { .. }) => Self::internal(error),
            QueryError::Archive(ArchiveError::Damaged { .. }) | QueryError::Crashed(_) => Self::internal(error),
            QueryError::Store(StoreError::TooLarge(_) | StoreError::OverBudget(OverBudget::TooLarge(_))) => {
                Self::bad_request(error)
            }
            QueryError::Store(_) | QueryError::Archive(ArchiveError::Unavailable(_) | ArchiveError::Gone(_)) => {
                Self::unavailable(error)
            }
            _ => Self::bad_request(error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, RETRY_AFTER_SECONDS)]);
        (self.status, retry, Json(json!({"error": self.cause}))).into_response()
    }
}

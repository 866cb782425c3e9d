//! Which metrics and fields there are.

use std::ops::RangeInclusive;

use super::{Queries, QueryError};
use crate::store::Names;

impl Queries {
    /// The metrics that start with `prefix`, with their fields. The index keeps these by the month, so some may have
    /// no point within `range`.
    pub async fn names(&self, prefix: &str, range: &RangeInclusive<i64>) -> Result<Names, QueryError> {
        let most = self.config.query.max_series.get();
        self.in_turn(async { self.reader.names(prefix, range, most).await?.ok_or(QueryError::TooManySeries(most)) })
            .await
    }
}

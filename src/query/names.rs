//! Which metrics and fields there are.

use std::ops::RangeInclusive;

use super::{Queries, QueryError};
use crate::store::Names;

impl Queries {
    /// The metrics that start with `prefix`, with their fields. The index keeps these by the month, so some may have
    /// no point within `range`.
    pub async fn names(&self, prefix: &str, range: &RangeInclusive<i64>) -> Result<Names, QueryError> {
        self.in_turn(self.find_names(prefix, range)).await
    }

    pub(super) async fn find_names(&self, prefix: &str, range: &RangeInclusive<i64>) -> Result<Names, QueryError> {
        let most = self.config.query.max_series.get();
        let mut names = self.reader.names(prefix, range, most).await?.ok_or(QueryError::TooManySeries(most))?;
        let retention = &self.config.retention;
        self.archived.add_names(&mut names, prefix, range, retention.longest_of(retention.rollups.all()), most).await?;
        match names.values().map(|fields| fields.len()).sum::<usize>() > most {
            true => Err(QueryError::TooManySeries(most)),
            false => Ok(names),
        }
    }
}

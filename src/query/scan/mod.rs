//! The only way in which a query reads stored data. It reads Redis and the archive as one store, in bounded parts.

mod points;
mod rollups;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use rollups::MovedDay;

use super::archive_search::Footers;
use super::archived::Lookup;
use super::error::{MAX_INSTANT_BYTES, QueryError};
use super::find::Selection;
use super::warnings::Warnings;
use crate::client::StoreError;
use crate::model::time::{self, Bucket, Width};
use crate::model::{Columns, Series};
use crate::storage::{Amount, Deletion, Found, Policy, View};

const MAX_INSTANT_WEIGHT: usize = MAX_INSTANT_BYTES / Columns::CELL_BYTES;

/// The size of a part that is read on its own: 2 MiB of cells.
pub const FULL_PART: Amount = Amount { points: usize::MAX, weight: 64 * 1024, instant_weight: MAX_INSTANT_WEIGHT };
/// The size of a part when many are held at the same time.
pub const SMALL_PART: Amount = Amount { points: usize::MAX, weight: 8 * 1024, instant_weight: 32 * 1024 };

/// One query's series, and the means to read them.
pub struct Scan<'a> {
    /// Sorted by their text.
    pub series: Vec<Found>,
    /// An empty list selects every field.
    pub fields: &'a [String],
    pub policy: Arc<Policy>,
    bucket_width: Width,
    // Both sources are private, so that no query can read one and forget the other.
    redis: View,
    archive: Lookup,
    footers: Footers,
    warnings: Warnings,
}

impl<'a> Scan<'a> {
    pub fn new(
        selection: Selection,
        fields: &'a [String],
        policy: Arc<Policy>,
        bucket_width: Width,
        warnings: &Warnings,
    ) -> Self {
        let Selection { series, redis, archive, footers } = selection;
        Self { series, fields, policy, bucket_width, redis, archive, footers, warnings: warnings.clone() }
    }

    /// The deletes of the series that are under way. Their points may still be stored, and must not be served.
    fn deletions_of(&self, series: &Series) -> impl Iterator<Item = &Deletion> {
        self.redis.deletions().iter().filter(|deletion| deletion.selector.selects(series.text()))
    }

    fn is_being_deleted(&self, series: &Series, day: Bucket) -> bool {
        self.deletions_of(series).any(|deletion| deletion.touches(&day.range()))
    }

    /// Passes on the outcome of a read from Redis, and warns of any key that it had to go without.
    fn checked<T>(&self, read: Result<T, StoreError>) -> Result<T, QueryError> {
        self.warnings.add_problems(&self.redis);
        Ok(read?)
    }

    /// Whether the day's first bucket is past the series' retention.
    pub fn is_expiring(&self, series: &Series, day: Bucket) -> bool {
        let first = self.bucket_width.bucket(day.start);
        first.end().saturating_add(self.policy.of_series(series.text()).raw_of(first)) < time::now()
    }
}

/// How much of `range` a partial read has covered, if the next read is to start at `rest`.
pub fn covered_range(range: &RangeInclusive<i64>, rest: Option<i64>) -> RangeInclusive<i64> {
    match rest {
        Some(rest) => *range.start()..=rest - 1,
        None => range.clone(),
    }
}

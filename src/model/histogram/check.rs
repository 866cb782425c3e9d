//! The rules that a stored histogram keeps, which are those of Prometheus, and the limit on its buckets.

use super::{EXACT_INTEGERS, EXPONENTIAL_SCHEMAS, Histogram, IndexedCount};
use crate::model::limits::NATIVE_BUCKETS;

/// Prometheus reserves the schemas up to this one, and lowers them on arrival.
const FINEST_SENT_SCHEMA: i32 = 52;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHistogram {
    #[error("its schema {0} is neither from -4 to {FINEST_SENT_SCHEMA}, nor -53 for custom buckets")]
    Schema(i32),
    #[error("a count is negative")]
    NegativeCount,
    #[error("its count is {count}, but its buckets hold {in_buckets} observations")]
    WrongCount { count: u64, in_buckets: u64 },
    #[error("its zero threshold is negative or not finite")]
    ZeroThreshold,
    #[error("the indexes of its buckets do not rise")]
    Indexes,
    #[error("its custom bounds do not rise, or end with +Inf")]
    Bounds,
    #[error("it has a bucket outside its custom bounds")]
    OutsideBounds,
    #[error("it has custom buckets, and also a zero bucket or negative ones")]
    CustomWithExponentialParts,
    #[error("it has custom bounds, but its schema is not -53")]
    ExponentialWithBounds,
    #[error("an integer count is not below the limit of 2^53")]
    LargeCount,
    #[error("it has more than the limit of {NATIVE_BUCKETS} buckets, and its resolution cannot be lowered")]
    ManyBuckets,
}

impl InvalidHistogram {
    pub fn is_limit(self) -> bool {
        matches!(self, Self::LargeCount | Self::ManyBuckets)
    }
}

impl Histogram {
    /// Checks a histogram that was sent, and lowers its resolution until it may be stored.
    pub fn into_storable(mut self) -> Result<Self, InvalidHistogram> {
        self.check_buckets()?;
        self.check_counts()?;
        self.positive.retain(|&(_, count)| count != 0.0);
        self.negative.retain(|&(_, count)| count != 0.0);
        self.lower_schema(*EXPONENTIAL_SCHEMAS.end());
        while self.bucket_count() > NATIVE_BUCKETS && self.schema > *EXPONENTIAL_SCHEMAS.start() {
            self.lower_schema(self.schema - 1);
        }
        if self.bucket_count() > NATIVE_BUCKETS || self.bounds.len() >= NATIVE_BUCKETS {
            return Err(InvalidHistogram::ManyBuckets);
        }
        Ok(self)
    }

    /// Checks all but the counts, which arithmetic may take anywhere.
    pub(super) fn check_buckets(&self) -> Result<(), InvalidHistogram> {
        let is_rising = |side: &[IndexedCount]| side.is_sorted_by(|a, b| a.0 < b.0);
        if !is_rising(&self.positive) || !is_rising(&self.negative) {
            return Err(InvalidHistogram::Indexes);
        }
        if !(0.0..f64::INFINITY).contains(&self.zero_threshold) {
            return Err(InvalidHistogram::ZeroThreshold);
        }
        if self.is_custom() {
            return self.check_custom_buckets();
        }
        if !(*EXPONENTIAL_SCHEMAS.start()..=FINEST_SENT_SCHEMA).contains(&self.schema) {
            return Err(InvalidHistogram::Schema(self.schema));
        }
        if self.bounds.is_empty() { Ok(()) } else { Err(InvalidHistogram::ExponentialWithBounds) }
    }

    fn check_custom_buckets(&self) -> Result<(), InvalidHistogram> {
        if self.zero_count != 0.0 || self.zero_threshold != 0.0 || !self.negative.is_empty() {
            return Err(InvalidHistogram::CustomWithExponentialParts);
        }
        if !self.bounds.iter().chain([&f64::INFINITY]).is_sorted_by(|a, b| a < b) {
            return Err(InvalidHistogram::Bounds);
        }
        let is_inside = |&(index, _): &IndexedCount| usize::try_from(index).is_ok_and(|at| at <= self.bounds.len());
        if self.positive.iter().all(is_inside) { Ok(()) } else { Err(InvalidHistogram::OutsideBounds) }
    }

    /// Float counts need not add up, because they may have been rounded.
    fn check_counts(&self) -> Result<(), InvalidHistogram> {
        if self.count < 0.0 || self.bucket_counts().any(|count| count < 0.0) {
            return Err(InvalidHistogram::NegativeCount);
        }
        if !self.is_integer {
            return Ok(());
        }
        let in_buckets: f64 = self.bucket_counts().sum();
        if self.count.max(in_buckets) >= EXACT_INTEGERS {
            return Err(InvalidHistogram::LargeCount);
        }
        // An observation of NaN is counted, but is in no bucket.
        if in_buckets == self.count || (self.sum.is_nan() && in_buckets < self.count) {
            return Ok(());
        }
        Err(InvalidHistogram::WrongCount { count: self.count as u64, in_buckets: in_buckets as u64 })
    }
}

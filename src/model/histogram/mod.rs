//! A native histogram, as Prometheus defines it: a count, a sum, and buckets whose bounds follow from a schema.

mod arithmetic;
mod binary;
mod check;
mod json;
mod layout;
mod summary;
#[cfg(test)]
pub mod tests;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use check::InvalidHistogram;
pub use layout::Incompatible;
use serde::{Deserialize, Serialize};
pub use summary::{HistogramRun, HistogramSummary, Total};

use super::named_float::STALE_BITS;

/// The schema of a histogram that lists its own bounds.
pub const CUSTOM_SCHEMA: i32 = -53;
/// In schema `n`, each bound is `2^(2^-n)` times the one below.
pub const EXPONENTIAL_SCHEMAS: RangeInclusive<i32> = -4..=8;
/// Below this, a float holds every integer exactly.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;

/// A bucket's index, and the observations in that bucket alone.
pub type IndexedCount = (i32, f64);
/// A time, and the histogram then.
pub type TimedHistogram = (i64, Arc<Histogram>);

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    pub schema: i32,
    pub hint: ResetHint,
    /// Whether its counts were sent as integers. They are held as floats either way.
    pub is_integer: bool,
    pub count: f64,
    pub sum: f64,
    /// The zero bucket has the observations that are no further from zero than this.
    pub zero_threshold: f64,
    pub zero_count: f64,
    /// The buckets that are not empty, by rising index. Custom buckets are all here, whatever their sign.
    pub positive: Vec<IndexedCount>,
    pub negative: Vec<IndexedCount>,
    /// The upper bounds of custom buckets, without the last, which is infinite.
    pub bounds: Vec<f64>,
}

/// What the sender says about the step from the series' previous histogram to this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ResetHint {
    #[default]
    Unknown,
    Reset,
    NotReset,
    /// It is not a counter, so its counts may fall.
    Gauge,
}

/// A bucket with its bounds worked out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    pub lower: f64,
    pub upper: f64,
    pub count: f64,
}

impl ResetHint {
    /// In the order of their numbers, which are the same in remote write and in the stored formats.
    pub const ALL: [Self; 4] = [Self::Unknown, Self::Reset, Self::NotReset, Self::Gauge];
}

impl Histogram {
    pub fn is_custom(&self) -> bool {
        self.schema == CUSTOM_SCHEMA
    }

    pub fn is_gauge(&self) -> bool {
        self.hint == ResetHint::Gauge
    }

    /// Whether it only marks the end of its series.
    pub fn is_stale(&self) -> bool {
        self.sum.to_bits() == STALE_BITS
    }

    pub fn bucket_count(&self) -> usize {
        self.positive.len() + self.negative.len()
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        const ALLOCATION_BYTES: usize = 32;
        let buckets = self.positive.capacity() + self.negative.capacity();
        ALLOCATION_BYTES + size_of::<Self>() + buckets * size_of::<IndexedCount>() + size_of_val(&self.bounds[..])
    }

    /// The count of the zero bucket and of each other bucket.
    pub fn bucket_counts(&self) -> impl Iterator<Item = f64> {
        self.negative.iter().chain(&self.positive).map(|&(_, count)| count).chain([self.zero_count])
    }

    /// Whether all its counts can be stored as integers, and read back with the same bits.
    pub fn has_whole_counts(&self) -> bool {
        let is_whole = |count: f64| count < EXACT_INTEGERS && (count as u64 as f64).to_bits() == count.to_bits();
        is_whole(self.count) && self.bucket_counts().all(is_whole)
    }

    /// The buckets that are not empty, from the lowest values to the highest.
    pub fn buckets(&self) -> impl DoubleEndedIterator<Item = Bucket> {
        let negative = self.negative.iter().rev().map(|&bucket| self.positive_bucket(bucket).mirrored());
        let zero = Some(self.zero_bucket()).filter(|zero| zero.count > 0.0);
        negative.chain(zero).chain(self.positive.iter().map(|&bucket| self.positive_bucket(bucket)))
    }

    /// Whether one of its buckets includes its lower bound, and whether it includes its upper one.
    pub fn included_bounds(&self, bucket: Bucket) -> (bool, bool) {
        if self.is_custom() {
            return (bucket.lower == f64::NEG_INFINITY, true);
        }
        (bucket.lower <= 0.0, bucket.upper >= 0.0)
    }

    pub fn zero_bucket(&self) -> Bucket {
        Bucket { lower: -self.zero_threshold, upper: self.zero_threshold, count: self.zero_count }
    }

    /// An exponential bucket starts no lower than where the zero bucket ends.
    pub fn positive_bucket(&self, (index, count): IndexedCount) -> Bucket {
        let lower = self.upper_bound(index.saturating_sub(1));
        let upper = self.upper_bound(index);
        let overlaps_zero_bucket = !self.is_custom() && lower < self.zero_threshold;
        Bucket { lower: if overlaps_zero_bucket { self.zero_threshold } else { lower }, upper, count }
    }

    fn upper_bound(&self, index: i32) -> f64 {
        if self.is_custom() {
            let Ok(index) = usize::try_from(index) else { return f64::NEG_INFINITY };
            return self.bounds.get(index).copied().unwrap_or(f64::INFINITY);
        }
        let exponent = f64::from(index) / 2_f64.powi(self.schema);
        // The last finite bucket ends at the largest float, and the next one has the infinite observations.
        if exponent == f64::from(f64::MAX_EXP) { f64::MAX } else { exponent.exp2() }
    }

    /// Whether both have the same buckets, counts and sum. Floats compare by their bits.
    pub fn has_same_values(&self, other: &Self) -> bool {
        let totals = |own: &Self| [own.count, own.sum, own.zero_threshold, own.zero_count].map(f64::to_bits);
        let bits = |&(index, count): &IndexedCount| (index, count.to_bits());
        self.schema == other.schema
            && totals(self) == totals(other)
            && self.bounds == other.bounds
            && self.positive.iter().map(bits).eq(other.positive.iter().map(bits))
            && self.negative.iter().map(bits).eq(other.negative.iter().map(bits))
    }
}

impl PartialEq for Histogram {
    fn eq(&self, other: &Self) -> bool {
        self.hint == other.hint && self.is_integer == other.is_integer && self.has_same_values(other)
    }
}

impl Bucket {
    /// The negative bucket with the same index.
    pub fn mirrored(self) -> Self {
        Self { lower: -self.upper, upper: -self.lower, ..self }
    }
}

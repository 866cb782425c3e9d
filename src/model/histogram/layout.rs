//! Moves a histogram's counts into wider buckets, so that two histograms come to have the same ones.

use std::borrow::Cow;

use super::{Histogram, IndexedCount};

/// One histogram has custom buckets, and the other has exponential ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("exponential and custom buckets cannot be combined")]
pub struct Incompatible;

impl Histogram {
    /// Both histograms, in the finest buckets that can hold the counts of either.
    pub(super) fn aligned<'a>(&'a self, other: &'a Self) -> Result<[Cow<'a, Self>; 2], Incompatible> {
        if self.is_custom() != other.is_custom() {
            return Err(Incompatible);
        }
        let mut both = [Cow::Borrowed(self), Cow::Borrowed(other)];
        if self.bounds != other.bounds {
            let is_shared = |bound: &f64| other.bounds.get(other.custom_index(*bound)) == Some(bound);
            let shared = Vec::from_iter(self.bounds.iter().copied().filter(is_shared));
            both.iter_mut().for_each(|own| own.to_mut().keep_bounds(&shared));
        }
        // Widening one zero bucket may take it past the other, which must then follow.
        while let Some(narrower) = (0..2).find(|&at| both[at].zero_threshold < both[1 - at].zero_threshold) {
            let threshold = both[1 - narrower].zero_threshold;
            both[narrower].to_mut().widen_zero_bucket(threshold);
        }
        let schema = self.schema.min(other.schema);
        for finer in both.iter_mut().filter(|own| own.schema > schema) {
            finer.to_mut().lower_schema(schema);
        }
        Ok(both)
    }

    /// Each step down joins the buckets in pairs. A schema that is not lower changes nothing.
    pub fn lower_schema(&mut self, schema: i32) {
        let steps = self.schema.saturating_sub(schema).clamp(0, 32);
        let wider = |index: i32| (((i64::from(index) - 1) >> steps) + 1) as i32;
        join_buckets(&mut self.positive, wider);
        join_buckets(&mut self.negative, wider);
        self.schema = self.schema.min(schema);
    }

    /// The index of the custom bucket that holds `value`.
    fn custom_index(&self, value: f64) -> usize {
        self.bounds.partition_point(|&bound| bound < value)
    }

    /// `bounds` are some of its custom bounds.
    fn keep_bounds(&mut self, bounds: &[f64]) {
        let mut buckets = std::mem::take(&mut self.positive);
        join_buckets(&mut buckets, |index| bounds.partition_point(|&bound| bound < self.upper_bound(index)) as i32);
        self.positive = buckets;
        self.bounds = bounds.to_vec();
    }

    /// If `threshold` is inside a bucket that is not empty, the zero bucket takes in all of that bucket.
    fn widen_zero_bucket(&mut self, threshold: f64) {
        let lower_bound = |index: i32| self.upper_bound(index.saturating_sub(1));
        let [positive, negative] = [&self.positive, &self.negative]
            .map(|side| &side[..side.partition_point(|&(index, _)| lower_bound(index) < threshold)]);
        let taken = || positive.iter().chain(negative);
        let widened = taken().map(|&(index, _)| self.upper_bound(index)).fold(threshold, f64::max);
        let taken_count: f64 = taken().map(|&(_, count)| count).sum();
        let [positive, negative] = [positive.len(), negative.len()];
        self.positive.drain(..positive);
        self.negative.drain(..negative);
        self.zero_count += taken_count;
        self.zero_threshold = widened;
    }
}

/// Gives each bucket a new index, in the same order, and adds up those that come to share one.
fn join_buckets(buckets: &mut Vec<IndexedCount>, new_index: impl Fn(i32) -> i32) {
    for (index, _) in buckets.iter_mut() {
        *index = new_index(*index);
    }
    buckets.dedup_by(|(index, count), (kept_index, kept_count)| {
        let is_same = index == kept_index;
        if is_same {
            *kept_count += *count;
        }
        is_same
    });
    buckets.retain(|&(_, count)| count != 0.0);
}

//! The operators `</` and `>/`, which keep a histogram's observations on one side of a value.

use super::estimates::{Spread, narrow_first_bucket, narrow_zero_bucket};
use crate::model::Histogram;
use crate::model::histogram::{Bucket, IndexedCount};
use crate::promql::operators::Keep;

/// Goes through a histogram's buckets, and adds up what is kept of them.
struct Trimmer<'a> {
    histogram: &'a Histogram,
    keep: Keep,
    limit: f64,
    count: f64,
    sum: f64,
    has_cut: bool,
}

/// If anything is cut off, the sum is estimated from the buckets that are left.
pub fn trim(histogram: &Histogram, keep: Keep, limit: f64) -> Histogram {
    let mut trimmer = Trimmer { histogram, keep, limit, count: 0.0, sum: 0.0, has_cut: false };
    let positive = trimmer.side(&histogram.positive, |bucket| bucket);
    let negative = trimmer.side(&histogram.negative, Bucket::mirrored);
    let zero_count = trimmer.kept_count(narrow_zero_bucket(histogram, histogram.zero_bucket()));
    let Trimmer { count, sum, has_cut, .. } = trimmer;
    if !has_cut {
        return histogram.clone();
    }
    Histogram { is_integer: false, count, sum, zero_count, positive, negative, ..histogram.clone() }
}

impl Trimmer<'_> {
    fn side(&mut self, buckets: &[IndexedCount], orient: fn(Bucket) -> Bucket) -> Vec<IndexedCount> {
        let kept = |&bucket: &IndexedCount| (bucket.0, self.kept_count(orient(self.histogram.positive_bucket(bucket))));
        buckets.iter().map(kept).filter(|&(_, count)| count != 0.0).collect()
    }

    fn kept_count(&mut self, bucket: Bucket) -> f64 {
        let spread = Spread::of(self.histogram, bucket);
        let kept = self.kept_part(bucket, spread).unwrap_or_default();
        self.has_cut |= kept.count != bucket.count;
        if kept.count != 0.0 {
            self.count += kept.count;
            self.sum += kept.count * typical_value(kept, spread);
        }
        kept.count
    }

    fn kept_part(&mut self, bucket: Bucket, spread: Spread) -> Option<Bucket> {
        let limit = self.limit;
        let (is_whole, is_any) = match self.keep {
            Keep::Below => (bucket.upper <= limit, bucket.lower < limit),
            Keep::Above => (bucket.lower >= limit, bucket.upper > limit),
        };
        if is_whole || !is_any {
            return is_whole.then_some(bucket);
        }
        let narrowed = narrow_first_bucket(bucket);
        let is_unbounded = bucket.lower.is_infinite() && bucket.upper.is_infinite();
        if is_unbounded || limit < narrowed.lower {
            return None;
        }
        // The observations of a bucket with an infinite bound may lie anywhere, so they count as beyond any limit.
        let share_below = match (narrowed.lower, narrowed.upper) {
            (f64::NEG_INFINITY, _) => 1.0,
            (_, f64::INFINITY) => 0.0,
            _ => spread.share_below(narrowed, limit),
        };
        self.has_cut |= limit != narrowed.lower;
        Some(match self.keep {
            Keep::Below => Bucket { upper: limit, count: bucket.count * share_below, ..narrowed },
            Keep::Above => Bucket { lower: limit, count: bucket.count * (1.0 - share_below), ..narrowed },
        })
    }
}

fn typical_value(bucket: Bucket, spread: Spread) -> f64 {
    let bucket = narrow_first_bucket(bucket);
    match (bucket.lower, bucket.upper) {
        (f64::NEG_INFINITY, bound) | (bound, f64::INFINITY) => bound,
        _ => spread.middle(bucket),
    }
}

//! Quantiles, fractions and the variance of one histogram, which rest on a guess at where in a bucket its values lie.

use super::remarks::{Remark, Remarks};
use crate::model::Histogram;
use crate::model::histogram::Bucket;
use crate::promql::statistics::{Statistic, Sum, invalid_quantile};

/// How a bucket's observations are taken to be spread between its bounds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spread {
    Linear,
    /// Evenly on a logarithmic scale, as the buckets themselves are.
    Exponential,
}

impl Spread {
    pub fn of(histogram: &Histogram, bucket: Bucket) -> Self {
        if histogram.is_custom() || has_zero(bucket) { Self::Linear } else { Self::Exponential }
    }

    /// The share of a bucket's observations that are below `value`, which is inside it.
    pub fn share_below(self, Bucket { lower, upper, .. }: Bucket, value: f64) -> f64 {
        let [lower, upper, value] = [lower, upper, value].map(|number| self.position(number));
        (value - lower) / (upper - lower)
    }

    /// The value below which `share` of a bucket's observations are.
    fn value_at(self, Bucket { lower, upper, .. }: Bucket, share: f64) -> f64 {
        let position = self.position(lower) + (self.position(upper) - self.position(lower)) * share;
        if self == Self::Linear { position } else { position.exp2().copysign(upper) }
    }

    pub fn middle(self, Bucket { lower, upper, .. }: Bucket) -> f64 {
        if self == Self::Linear { (lower + upper) / 2.0 } else { (lower * upper).sqrt().copysign(upper) }
    }

    fn position(self, value: f64) -> f64 {
        if self == Self::Linear { value } else { value.abs().log2() }
    }
}

fn has_zero(bucket: Bucket) -> bool {
    bucket.lower <= 0.0 && bucket.upper >= 0.0
}

/// If all the other buckets are on one side of zero, so are the observations in the zero bucket.
pub(super) fn narrow_zero_bucket(histogram: &Histogram, bucket: Bucket) -> Bucket {
    match (histogram.negative.is_empty(), histogram.positive.is_empty()) {
        _ if histogram.is_custom() || !has_zero(bucket) => bucket,
        (true, false) => Bucket { lower: 0.0, ..bucket },
        (false, true) => Bucket { upper: 0.0, ..bucket },
        _ => bucket,
    }
}

/// A first custom bucket that ends above zero is taken to start there.
pub(super) fn narrow_first_bucket(bucket: Bucket) -> Bucket {
    let starts_at_zero = bucket.lower == f64::NEG_INFINITY && bucket.upper > 0.0;
    if starts_at_zero { Bucket { lower: 0.0, ..bucket } } else { bucket }
}

/// An observation of NaN is counted, but is in no bucket.
fn has_nan_observations(histogram: &Histogram) -> bool {
    histogram.sum.is_nan() && histogram.bucket_counts().sum::<f64>() < histogram.count
}

pub fn quantile(histogram: &Histogram, fraction: f64, remarks: &mut Remarks) -> f64 {
    if let Some(value) = invalid_quantile(fraction) {
        return value;
    }
    if histogram.count == 0.0 {
        return f64::NAN;
    }
    // Counting from the nearer end rounds less. NaN observations rank above all others, so they rule that out.
    let is_from_below = fraction < 0.5 || histogram.sum.is_nan();
    let rank = histogram.count * if is_from_below { fraction } else { 1.0 - fraction };
    let (bucket, reached) =
        if is_from_below { find_rank(histogram.buckets(), rank) } else { find_rank(histogram.buckets().rev(), rank) };
    let bucket = narrow_zero_bucket(histogram, bucket);
    if histogram.is_custom() {
        match (bucket.lower, bucket.upper) {
            (f64::NEG_INFINITY, ..=0.0) => return bucket.upper,
            (f64::NEG_INFINITY, _) => {}
            (_, f64::INFINITY) => return bucket.lower,
            _ => {}
        }
    }
    let reached = reached.min(histogram.count);
    if reached < rank && histogram.sum.is_nan() {
        remarks.add(Remark::QuantileIsNan);
        return f64::NAN;
    }
    if reached < rank {
        return bucket.upper;
    }
    if has_nan_observations(histogram) {
        remarks.add(Remark::QuantileIsSkewed);
    }
    let below = if is_from_below { rank - (reached - bucket.count) } else { reached - rank };
    Spread::of(histogram, bucket).value_at(narrow_first_bucket(bucket), below / bucket.count)
}

/// The first bucket that brings the observations to `rank`, or else the last, and the observations up to its far end.
fn find_rank(buckets: impl Iterator<Item = Bucket>, rank: f64) -> (Bucket, f64) {
    let mut found = Bucket::default();
    let mut reached = 0.0;
    for bucket in buckets {
        found = bucket;
        reached += bucket.count;
        if reached >= rank {
            break;
        }
    }
    (found, reached)
}

/// The share of the observations that lie between two values.
pub fn fraction(histogram: &Histogram, lower: f64, upper: f64, remarks: &mut Remarks) -> f64 {
    if histogram.count == 0.0 || lower.is_nan() || upper.is_nan() {
        return f64::NAN;
    }
    if lower >= upper {
        return 0.0;
    }
    let mut ranked = histogram.count;
    if has_nan_observations(histogram) {
        remarks.add(Remark::FractionExcludesNan);
        ranked = histogram.bucket_counts().sum();
    }
    let [lower, upper] = [lower, upper].map(|value| rank_of(histogram, value).map_or(ranked, |rank| rank.min(ranked)));
    (upper - lower) / histogram.count
}

/// The number of observations below `value`. `None` if it is above all the buckets.
fn rank_of(histogram: &Histogram, value: f64) -> Option<f64> {
    let mut rank = 0.0;
    for bucket in histogram.buckets() {
        let spread = Spread::of(histogram, bucket);
        let bucket = narrow_first_bucket(narrow_zero_bucket(histogram, bucket));
        if value <= bucket.lower {
            return Some(rank);
        }
        if value < bucket.upper {
            let share = if bucket.lower.is_infinite() { 1.0 } else { spread.share_below(bucket, value) };
            return Some(rank + bucket.count * share);
        }
        rank += bucket.count;
    }
    None
}

/// It takes each observation to be in the middle of its bucket.
pub fn variance(histogram: &Histogram) -> f64 {
    let mean = histogram.sum / histogram.count;
    let mut squares = Sum::default();
    for bucket in histogram.buckets() {
        let distance = Spread::of(histogram, bucket).middle(bucket) - mean;
        squares.add(bucket.count * distance * distance);
    }
    squares.get() / histogram.count
}

//! Adding, subtracting and scaling histograms, and telling whether a counter was reset between two.

use super::layout::Incompatible;
use super::{Histogram, IndexedCount, ResetHint};

impl Histogram {
    pub fn plus(&self, other: &Self) -> Result<Self, Incompatible> {
        self.combine(other, |own, other| own + other)
    }

    /// A difference is a gauge.
    pub fn minus(&self, other: &Self) -> Result<Self, Incompatible> {
        Ok(self.combine(other, |own, other| own - other)?.into_gauge())
    }

    pub fn into_gauge(self) -> Self {
        Self { hint: ResetHint::Gauge, ..self }
    }

    /// Applies `operation` to each pair of counts, and to the sums. A bucket that one of them lacks counts as 0 there.
    pub fn combine(&self, other: &Self, operation: impl Fn(f64, f64) -> f64) -> Result<Self, Incompatible> {
        let [left, right] = self.aligned(other)?;
        let combine_side = |left: &[IndexedCount], right: &[IndexedCount]| {
            let mut buckets = Vec::with_capacity(left.len().max(right.len()));
            let combined = paired(left, right).map(|(index, left, right)| (index, operation(left, right)));
            buckets.extend(combined.filter(|&(_, count)| count != 0.0));
            buckets
        };
        Ok(Self {
            schema: left.schema,
            hint: if left.is_gauge() || right.is_gauge() { ResetHint::Gauge } else { ResetHint::Unknown },
            is_integer: false,
            count: operation(left.count, right.count),
            sum: operation(left.sum, right.sum),
            zero_threshold: left.zero_threshold,
            zero_count: operation(left.zero_count, right.zero_count),
            positive: combine_side(&left.positive, &right.positive),
            negative: combine_side(&left.negative, &right.negative),
            bounds: left.bounds.clone(),
        })
    }

    /// A negative factor makes a gauge.
    pub fn times(self, factor: f64) -> Self {
        let product = self.map(|number| number * factor);
        if factor < 0.0 { product.into_gauge() } else { product }
    }

    /// As in Prometheus, a division by zero leaves no bucket but the zero bucket.
    pub fn divided_by(mut self, divisor: f64) -> Self {
        if divisor == 0.0 {
            self.positive.clear();
            self.negative.clear();
        }
        let quotient = self.map(|number| number / divisor);
        if divisor < 0.0 { quotient.into_gauge() } else { quotient }
    }

    fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        for number in [&mut self.count, &mut self.sum, &mut self.zero_count] {
            *number = change(*number);
        }
        for side in [&mut self.positive, &mut self.negative] {
            side.iter_mut().for_each(|(_, count)| *count = change(*count));
            side.retain(|&(_, count)| count != 0.0);
        }
        self.is_integer = false;
        self
    }

    /// Whether a counter must have started again to get from `previous` to this.
    ///
    /// A hint that there was no reset is not trusted, because the sample that it refers to may never have arrived.
    pub fn is_reset_after(&self, previous: &Self) -> bool {
        // Buckets only ever get wider while a counter runs.
        let is_finer = self.schema > previous.schema || self.zero_threshold < previous.zero_threshold;
        if self.hint == ResetHint::Reset || self.count < previous.count || is_finer {
            return true;
        }
        let Ok([now, before]) = self.aligned(previous) else { return true };
        let has_fallen = |now, before| paired(now, before).any(|(_, now, before)| now < before);
        now.zero_threshold != self.zero_threshold
            || now.zero_count < before.zero_count
            || has_fallen(&now.positive, &before.positive)
            || has_fallen(&now.negative, &before.negative)
    }
}

/// Each index that either side has, with the count of both.
fn paired<'a>(
    mut left: &'a [IndexedCount],
    mut right: &'a [IndexedCount],
) -> impl Iterator<Item = (i32, f64, f64)> + use<'a> {
    std::iter::from_fn(move || {
        let index = match (left.first(), right.first()) {
            (Some(left), Some(right)) => left.0.min(right.0),
            (left, right) => left.or(right)?.0,
        };
        Some((index, take_count(&mut left, index), take_count(&mut right, index)))
    })
}

/// Takes the first bucket if it has `index`.
#[inline]
fn take_count(buckets: &mut &[IndexedCount], index: i32) -> f64 {
    match **buckets {
        [(first, count), ref rest @ ..] if first == index => {
            *buckets = rest;
            count
        }
        _ => 0.0,
    }
}

//! The sum or the mean of histograms, gathered one at a time.

use super::remarks::{Remark, Remarks};
use crate::model::Histogram;
use crate::promql::statistics::rounding_error;

/// A power of two, so that scaling by it rounds nothing.
const OVERFLOW_SCALE: f64 = (1_u128 << 64) as f64;

/// Like a sum of floats, it keeps its rounding errors.
#[derive(Clone)]
pub struct HistogramSum {
    is_mean: bool,
    count: f64,
    /// `None` once it has met both exponential and custom buckets.
    rounded: Option<Histogram>,
    error: Option<Histogram>,
    /// Whether all is divided by [`OVERFLOW_SCALE`]. A mean can be finite although the sum is not.
    is_scaled: bool,
}

impl HistogramSum {
    /// `first` is the sum of `count` samples.
    pub fn new(first: &Histogram, count: f64, is_mean: bool) -> Self {
        Self { is_mean, count, rounded: Some(first.clone()), error: None, is_scaled: false }
    }

    /// `term` is the sum of `count` samples.
    pub fn add(&mut self, term: &Histogram, count: f64, remarks: &mut Remarks) {
        self.count += count;
        let Some(earlier) = self.rounded.take() else { return };
        let scaled = self.is_scaled.then(|| term.clone().divided_by(OVERFLOW_SCALE));
        let term = scaled.as_ref().unwrap_or(term);
        let Some(sum) = remarks.combine(&earlier, term, Histogram::plus) else { return };
        if self.is_mean && !self.is_scaled && has_infinity(&sum) {
            self.is_scaled = true;
            self.rounded = Some(earlier.divided_by(OVERFLOW_SCALE));
            self.error = self.error.take().map(|error| error.divided_by(OVERFLOW_SCALE));
            return self.add(term, 0.0, remarks);
        }
        let Ok(lost) = earlier.combine(term, rounding_error) else { return };
        self.error = match &self.error {
            Some(error) => error.plus(&lost).ok(),
            None => Some(lost),
        };
        self.rounded = Some(sum);
    }

    pub fn finish(self) -> Option<Histogram> {
        let sum = match self.error {
            Some(error) => self.rounded?.plus(&error).ok()?,
            None => self.rounded?,
        };
        let scale = if self.is_scaled { OVERFLOW_SCALE } else { 1.0 };
        Some(if self.is_mean { sum.divided_by(self.count / scale) } else { sum })
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.rounded.iter().chain(&self.error).map(Histogram::bytes).sum()
    }

    /// The value of a group that may also have had floats, which cannot be added to histograms.
    pub fn finish_unless_mixed(self, has_floats: bool, remarks: &mut Remarks) -> Option<Histogram> {
        if has_floats { remarks.instead(Remark::MixedTypes) } else { self.finish() }
    }
}

fn has_infinity(histogram: &Histogram) -> bool {
    histogram.bucket_counts().chain([histogram.count, histogram.sum]).any(f64::is_infinite)
}

//! The warnings and infos that histograms give rise to.

use crate::model::Histogram;
use crate::model::histogram::Incompatible;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    MixedTypes,
    MixedSchemas,
    MixedClassicAndNative,
    NotCounter,
    NotGauge,
    IgnoredHistograms,
    IncompatibleTypes,
    ReconciledBounds,
    QuantileIsNan,
    QuantileIsSkewed,
    FractionExcludesNan,
}

/// Each remark that has been made, once.
#[derive(Default)]
pub struct Remarks(Vec<Remark>);

impl Remark {
    /// The others are infos.
    pub fn is_warning(self) -> bool {
        use Remark::*;
        matches!(self, MixedTypes | MixedSchemas | MixedClassicAndNative | NotCounter | NotGauge)
    }

    /// In Prometheus's words, as far as they go.
    pub fn sentence(self) -> &'static str {
        match self {
            Self::MixedTypes => "encountered a mix of histograms and floats",
            Self::MixedSchemas => "vector contains a mix of histograms with exponential and custom buckets schemas",
            Self::MixedClassicAndNative => "vector contains a mix of classic and native histograms",
            Self::NotCounter => "this native histogram metric is not a counter",
            Self::NotGauge => "this native histogram metric is not a gauge",
            Self::IgnoredHistograms => "ignored histograms, as only floats are taken here",
            Self::IncompatibleTypes => "incompatible sample types encountered for binary operator",
            Self::ReconciledBounds => "mismatched custom buckets were reconciled",
            Self::QuantileIsNan => "input to histogram_quantile has NaN observations, result is NaN",
            Self::QuantileIsSkewed => "input to histogram_quantile has NaN observations, result is skewed higher",
            Self::FractionExcludesNan => {
                "input to histogram_fraction has NaN observations, which are excluded from all fractions"
            }
        }
    }
}

impl Remarks {
    pub fn add(&mut self, remark: Remark) {
        if !self.0.contains(&remark) {
            self.0.push(remark);
        }
    }

    /// Makes the remark in place of a value.
    pub fn instead<T>(&mut self, remark: Remark) -> Option<T> {
        self.add(remark);
        None
    }

    pub fn iter(&self) -> impl Iterator<Item = Remark> {
        self.0.iter().copied()
    }

    /// Applies `operation`, and remarks on any difference between the operands' custom buckets.
    pub(super) fn combine(
        &mut self,
        left: &Histogram,
        right: &Histogram,
        operation: fn(&Histogram, &Histogram) -> Result<Histogram, Incompatible>,
    ) -> Option<Histogram> {
        let Ok(result) = operation(left, right) else { return self.instead(Remark::MixedSchemas) };
        if left.bounds != right.bounds {
            self.add(Remark::ReconciledBounds);
        }
        Some(result)
    }
}

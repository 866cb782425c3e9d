//! What PromQL does with native histograms. `promql::buckets` has the classic ones.

pub mod estimates;
pub mod operators;
pub mod ranges;
mod remarks;
mod sum;
mod text;
mod trim;

use std::sync::Arc;

pub use remarks::{Remark, Remarks};
pub use sum::HistogramSum;
pub use text::HistogramText;

use crate::model::Histogram;

/// A series' value at one time.
#[derive(Clone)]
pub enum Sample {
    Float(f64),
    Histogram(Arc<Histogram>),
}

impl From<Histogram> for Sample {
    fn from(histogram: Histogram) -> Self {
        Self::Histogram(Arc::new(histogram))
    }
}

//! What a window keeps of its histograms: enough for the increase of a counter, or for the sum of a gauge.

use std::sync::Arc;

use super::{Histogram, TimedHistogram};
use crate::model::limits::NATIVE_BUCKETS;
use crate::model::time::{MILLISECOND, SECOND};

/// A total has the buckets of all its parts. One with more than this is given up, so that a window stays small.
const MAX_TOTAL_BUCKETS: usize = 4 * NATIVE_BUCKETS;

#[derive(Clone, Debug, PartialEq)]
pub struct HistogramSummary {
    /// Up to [`Self::MAX_LEADING`] samples at the window's start that are kept whole. A sample exactly on the boundary
    /// belongs to the previous range. `rate` ignores a first sample just before a reset, so that must not lower the
    /// schema of the total.
    pub leading: Vec<TimedHistogram>,
    pub run: HistogramRun,
}

/// Consecutive samples, of which only the first and the last are kept.
#[derive(Clone, Debug, PartialEq)]
pub struct HistogramRun {
    pub count: u64,
    pub first: TimedHistogram,
    pub last: TimedHistogram,
    pub total: Total,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Total {
    /// The samples are of a counter. This is the sum of those that were followed by a reset, if any was.
    BeforeResets(Option<Arc<Histogram>>),
    /// The samples are of a gauge, and this is the sum of them all.
    Sum(Arc<Histogram>),
    /// The samples are of both kinds, or cannot be added up, or two of them share a millisecond.
    Unknown,
}

impl HistogramSummary {
    pub const MAX_LEADING: usize = 2;

    pub fn of(sample: TimedHistogram) -> Self {
        Self { leading: Vec::new(), run: HistogramRun::of(sample) }
    }

    pub fn count(&self) -> u64 {
        self.run.count.saturating_add(self.leading.len() as u64)
    }

    pub fn first(&self) -> &TimedHistogram {
        self.leading.first().unwrap_or(&self.run.first)
    }

    /// The samples that it has whole, in time order.
    pub fn samples(&self) -> impl Iterator<Item = &TimedHistogram> {
        self.leading.iter().chain([&self.run.first]).chain((self.run.count > 1).then_some(&self.run.last))
    }

    /// The sum of all its samples, if they are of a gauge.
    pub fn sum(&self) -> Option<Histogram> {
        let Total::Sum(sum) = &self.run.total else { return None };
        self.leading.iter().try_fold(Histogram::clone(sum), |sum, (_, sample)| sum.plus(sample).ok())
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        let histograms = self.samples().map(|(_, histogram)| histogram).chain(self.run.total.histogram());
        size_of::<Self>() + histograms.map(|histogram| histogram.bytes()).sum::<usize>()
    }

    /// Merges a later summary into this one.
    pub fn add(&mut self, later: &Self) {
        for sample in &later.leading {
            self.add_run(HistogramRun::of(sample.clone()));
        }
        self.add_run(later.run.clone());
    }

    fn add_run(&mut self, later: HistogramRun) {
        if self.run.count == 1 && self.must_lead(&later.first.1) {
            let alone = std::mem::replace(&mut self.run, later);
            self.leading.push(alone.first);
        } else {
            self.run.extend(later);
        }
    }

    /// Whether the run's only sample must be kept apart from `next`.
    fn must_lead(&self, next: &Histogram) -> bool {
        let (time, histogram) = &self.run.first;
        // Every tier's windows start on a whole second.
        let may_start_window = self.leading.is_empty() && time.rem_euclid(SECOND) < MILLISECOND;
        let is_before_reset = || !next.is_gauge() && next.is_reset_after(histogram);
        may_start_window || (self.leading.len() < Self::MAX_LEADING && is_before_reset())
    }
}

impl HistogramRun {
    pub fn of(sample: TimedHistogram) -> Self {
        let total = if sample.1.is_gauge() { Total::Sum(sample.1.clone()) } else { Total::BeforeResets(None) };
        Self { count: 1, first: sample.clone(), last: sample, total }
    }

    fn extend(&mut self, later: Self) {
        self.total = self.total_with(&later).unwrap_or(Total::Unknown);
        self.count = self.count.saturating_add(later.count);
        self.last = later.last;
    }

    fn total_with(&self, later: &Self) -> Option<Total> {
        let (last_time, last) = &self.last;
        let (next_time, next) = &later.first;
        if last_time.div_euclid(MILLISECOND) == next_time.div_euclid(MILLISECOND) {
            return None;
        }
        match (&self.total, &later.total) {
            (Total::Sum(own), Total::Sum(other)) => add(own, other).map(Total::Sum),
            (Total::BeforeResets(own), Total::BeforeResets(other)) => {
                let mut parts = own.iter().chain(next.is_reset_after(last).then_some(last)).chain(other);
                let Some(first) = parts.next() else { return Some(Total::BeforeResets(None)) };
                let sum = parts.try_fold(first.clone(), |sum, part| add(&sum, part))?;
                Some(Total::BeforeResets(Some(sum)))
            }
            _ => None,
        }
    }
}

impl Total {
    pub fn histogram(&self) -> Option<&Arc<Histogram>> {
        match self {
            Self::BeforeResets(sum) => sum.as_ref(),
            Self::Sum(sum) => Some(sum),
            Self::Unknown => None,
        }
    }
}

fn add(one: &Histogram, other: &Histogram) -> Option<Arc<Histogram>> {
    one.plus(other).ok().filter(|sum| sum.bucket_count() <= MAX_TOTAL_BUCKETS).map(Arc::new)
}

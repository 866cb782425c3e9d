//! The aggregators, and what they need to know of some samples.

use serde::{Deserialize, Serialize};

use super::Sample;
use crate::model::Summary;
use crate::model::time::MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregator {
    Avg,
    Sum,
    Min,
    Max,
    Range,
    Count,
    First,
    Last,
    StdP,
    StdS,
    VarP,
    VarS,
    /// The time-weighted average.
    Twa,
    CountNan,
    CountAll,
}

/// What is known of some samples, which are added in time order. Only `nans` counts those that are NaN.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accumulator {
    count: u64,
    nans: u64,
    sum: f64,
    min: f64,
    max: f64,
    pub first: Option<Sample>,
    pub last: Option<Sample>,
    /// The running mean and squared deviations of Welford's method, which stays exact for large values that differ little.
    mean: f64,
    squared_deviations: f64,
    /// The area under the straight lines from the first sample to the last.
    pub area: f64,
}

impl Aggregator {
    const NAMES: [(&str, Self); 15] = [
        ("avg", Self::Avg),
        ("sum", Self::Sum),
        ("min", Self::Min),
        ("max", Self::Max),
        ("range", Self::Range),
        ("count", Self::Count),
        ("first", Self::First),
        ("last", Self::Last),
        ("std.p", Self::StdP),
        ("std.s", Self::StdS),
        ("var.p", Self::VarP),
        ("var.s", Self::VarS),
        ("twa", Self::Twa),
        ("countnan", Self::CountNan),
        ("countall", Self::CountAll),
    ];

    pub fn parse(word: &[u8]) -> Option<Self> {
        Self::NAMES.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(word)).map(|&(_, found)| found)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, aggregator)| *aggregator == self).map_or("", |(name, _)| name)
    }

    /// Whether it can combine the values that several keys have at one time, which are in no order.
    pub fn is_reducer(self) -> bool {
        !matches!(self, Self::First | Self::Last | Self::Twa)
    }

    pub fn follows_from_rollups(self) -> bool {
        matches!(
            self,
            Self::Avg | Self::Sum | Self::Min | Self::Max | Self::Range | Self::Count | Self::First | Self::Last
        )
    }
}

impl Accumulator {
    #[inline]
    pub fn add(&mut self, sample: Sample) {
        let Sample { time, value } = sample;
        if value.is_nan() {
            self.nans += 1;
            return;
        }
        if let Some(last) = self.last {
            self.area += (last.value + value) / 2.0 * (time - last.time) as f64;
        }
        self.extend(sample, sample, value, value);
        self.count += 1;
        self.sum += value;
        let deviation = value - self.mean;
        self.mean += deviation / self.count as f64;
        self.squared_deviations += deviation * (value - self.mean);
    }

    /// After this, only the aggregators that [follow from rollups](Aggregator::follows_from_rollups) are right.
    pub fn add_rollup(&mut self, summary: &Summary) {
        let first = Sample { time: summary.first_time / MILLISECOND, value: summary.first.float() };
        let last = Sample { time: summary.last_time / MILLISECOND, value: summary.last.float() };
        self.extend(first, last, summary.min.float(), summary.max.float());
        self.count += summary.count;
        self.sum += summary.sum.float();
    }

    #[inline]
    fn extend(&mut self, first: Sample, last: Sample, min: f64, max: f64) {
        self.min = if self.count == 0 { min } else { self.min.min(min) };
        self.max = if self.count == 0 { max } else { self.max.max(max) };
        self.first.get_or_insert(first);
        self.last = Some(last);
    }

    /// Whether it has any sample that the aggregator looks at.
    pub fn has_any_for(&self, aggregator: Aggregator) -> bool {
        match aggregator {
            Aggregator::CountNan => self.nans > 0,
            Aggregator::CountAll => self.count + self.nans > 0,
            _ => self.count > 0,
        }
    }

    /// The value of a reducer. Unlike a window, a group whose values are all NaN has no sum.
    pub fn reduced(&self, reducer: Aggregator) -> f64 {
        if reducer == Aggregator::Sum && self.count == 0 { f64::NAN } else { self.value(reducer) }
    }

    /// Without samples, a count or a sum is 0 and anything else is NaN. So is `twa`, which needs the samples around too.
    pub fn value(&self, aggregator: Aggregator) -> f64 {
        let count = self.count as f64;
        let variance = |divisor: f64| if self.count == 1 { 0.0 } else { self.squared_deviations / divisor };
        let value_of = |sample: Option<Sample>| sample.map_or(f64::NAN, |sample| sample.value);
        match aggregator {
            Aggregator::Sum => self.sum,
            Aggregator::Count => count,
            Aggregator::CountNan => self.nans as f64,
            Aggregator::CountAll => count + self.nans as f64,
            Aggregator::First => value_of(self.first),
            Aggregator::Last => value_of(self.last),
            Aggregator::Twa => f64::NAN,
            _ if self.count == 0 => f64::NAN,
            Aggregator::Avg => self.sum / count,
            Aggregator::Min => self.min,
            Aggregator::Max => self.max,
            Aggregator::Range => self.max - self.min,
            Aggregator::VarP => variance(count),
            Aggregator::VarS => variance(count - 1.0),
            Aggregator::StdP => variance(count).sqrt(),
            Aggregator::StdS => variance(count - 1.0).sqrt(),
        }
    }
}

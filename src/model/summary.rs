//! What is known of one field over a stretch of time, and the aggregates that follow from it.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use super::histogram::HistogramSummary;
use super::time::MILLISECOND;
use super::{Number, Value, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aggregate {
    Avg,
    Min,
    Max,
    Sum,
    Count,
    First,
    Last,
}

impl FromStr for Aggregate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "avg" => Self::Avg,
            "min" => Self::Min,
            "max" => Self::Max,
            "sum" => Self::Sum,
            "count" => Self::Count,
            "first" => Self::First,
            "last" => Self::Last,
            _ => return Err(format!("{} is not one of avg, min, max, sum, count, first, last", excerpt(text))),
        })
    }
}

/// Which values a summary could not count. Staleness markers are not reported, because they stand for no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    Nothing,
    Strings,
    /// The rollup was written by version 0.1, which left out booleans too and did not record what it left out.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Summary {
    /// How many values the window had, counted or not. If a recomputed window has fewer, raw points were lost, so the
    /// stored window is kept.
    pub seen: u64,
    /// How many of them were numbers or booleans. If none was, the numbers below are zero.
    pub count: u64,
    pub left_out: LeftOut,
    pub sum: Number,
    pub min: Number,
    pub max: Number,
    pub first: Number,
    pub last: Number,
    /// The times of `first` and `last`.
    pub first_time: i64,
    pub last_time: i64,
    /// The sum of the values that were followed by a lower one. A counter rose by `last - first` plus this.
    pub before_resets: f64,
    /// False if any of it is from a rollup of store format 1. Its times are then the bounds of that rollup's window,
    /// and the resets within that window are unknown.
    pub is_timed: bool,
    /// Whether two of the counted values are less than a millisecond apart. PromQL may see only the later one.
    pub is_crowded: bool,
    /// Histograms are among the values that were seen, but not among those that were counted.
    pub histograms: Option<Arc<HistogramSummary>>,
}

impl Summary {
    pub const EMPTY: Self = Self::uncounted(0);

    /// A summary that has seen `seen` values and counted none of them.
    pub const fn uncounted(seen: u64) -> Self {
        let zero = Number::ZERO;
        Self {
            seen,
            count: 0,
            left_out: LeftOut::Nothing,
            sum: zero,
            min: zero,
            max: zero,
            first: zero,
            last: zero,
            first_time: 0,
            last_time: 0,
            before_resets: 0.0,
            is_timed: true,
            is_crowded: false,
            histograms: None,
        }
    }

    #[inline]
    pub fn of(time: i64, value: &Value) -> Self {
        match (Number::of(value), value) {
            (Some(x), _) => {
                let counted = Self { count: 1, first_time: time, last_time: time, ..Self::uncounted(1) };
                Self { sum: x, min: x, max: x, first: x, last: x, ..counted }
            }
            (None, Value::Str(_)) => Self { left_out: LeftOut::Strings, ..Self::uncounted(1) },
            (None, Value::Histogram(histogram)) => {
                let histograms = Some(Arc::new(HistogramSummary::of((time, histogram.clone()))));
                Self { histograms, ..Self::uncounted(1) }
            }
            (None, _) => Self::uncounted(1),
        }
    }

    /// Adds a value that is later than all that it has.
    #[inline]
    pub fn add_value(&mut self, time: i64, value: &Value) {
        use Number::Float;
        match (value, self) {
            // What `add` does for ordinary floats, at a fraction of its cost.
            (
                &Value::Float(x),
                Self {
                    sum: Float(sum),
                    min: Float(min),
                    max: Float(max),
                    last: Float(last),
                    seen,
                    count,
                    last_time,
                    before_resets,
                    is_crowded,
                    ..
                },
            ) if !x.is_nan() && !min.is_nan() => {
                *seen += 1;
                *count += 1;
                *sum += x;
                *min = if x < *min { x } else { *min };
                *max = if x > *max { x } else { *max };
                *before_resets += if x < *last { *last } else { 0.0 };
                *last = x;
                *is_crowded |= are_close(*last_time, time);
                *last_time = time;
            }
            (_, summary) => summary.add(&Self::of(time, value)),
        }
    }

    /// Merges a later summary into this one. A NaN makes the sum NaN, but is the minimum or maximum only if there is
    /// no other value.
    #[inline]
    pub fn add(&mut self, later: &Self) {
        let seen = self.seen + later.seen;
        let left_out = self.left_out.max(later.left_out);
        if let Some(histograms) = &later.histograms {
            self.add_histograms(histograms);
        }
        if self.count == 0 {
            *self = Self { histograms: self.histograms.take(), ..*later };
        } else if later.count > 0 {
            self.count += later.count;
            self.sum = self.sum.plus(later.sum);
            if later.first < self.last {
                self.before_resets += self.last.float();
            }
            self.before_resets += later.before_resets;
            self.is_timed &= later.is_timed;
            self.is_crowded |= later.is_crowded || (self.is_timed && are_close(self.last_time, later.first_time));
            self.last = later.last;
            self.last_time = later.last_time;
            if later.min < self.min || self.min.is_nan() {
                self.min = later.min;
            }
            if later.max > self.max || self.max.is_nan() {
                self.max = later.max;
            }
        }
        self.seen = seen;
        self.left_out = left_out;
    }

    #[inline(never)]
    fn add_histograms(&mut self, later: &Arc<HistogramSummary>) {
        match &mut self.histograms {
            Some(own) => Arc::make_mut(own).add(later),
            None => self.histograms = Some(later.clone()),
        }
    }

    pub fn histogram_count(&self) -> u64 {
        self.histograms.as_ref().map_or(0, |histograms| histograms.count())
    }

    /// The times of its first and its last value. They are known if it has only numbers, or only histograms.
    pub fn span(&self) -> Option<RangeInclusive<i64>> {
        match &self.histograms {
            Some(own) => (own.count() == self.seen).then(|| own.first().0..=own.run.last.0),
            None => (self.count == self.seen).then_some(self.first_time..=self.last_time),
        }
    }

    /// The memory that its histograms take.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.histograms.as_ref().map_or(0, |histograms| histograms.bytes())
    }

    /// The aggregate of its numbers, or else of its histograms.
    #[inline]
    pub fn value(&self, aggregate: Aggregate) -> Option<Value<'static>> {
        self.get(aggregate).map(Number::value).or_else(|| self.histogram_value(aggregate))
    }

    /// Whether it has histograms that [`Self::value`] leaves out.
    pub fn leaves_out_histograms(&self, aggregate: Aggregate) -> bool {
        self.histograms.is_some() && (self.count > 0 || self.histogram_value(aggregate).is_none())
    }

    fn histogram_value(&self, aggregate: Aggregate) -> Option<Value<'static>> {
        let histograms = self.histograms.as_ref()?;
        let histogram = match aggregate {
            Aggregate::Count => return Some(Value::unsigned(histograms.count())),
            Aggregate::First => histograms.first().1.clone(),
            Aggregate::Last => histograms.run.last.1.clone(),
            Aggregate::Sum => Arc::new(histograms.sum()?),
            Aggregate::Avg => Arc::new(histograms.sum()?.divided_by(histograms.count() as f64)),
            Aggregate::Min | Aggregate::Max => return None,
        };
        Some(Value::Histogram(histogram))
    }

    /// The aggregate of its numbers.
    pub fn get(&self, aggregate: Aggregate) -> Option<Number> {
        (self.count > 0).then(|| match aggregate {
            Aggregate::Avg => Number::Float(self.sum.float() / self.count as f64),
            Aggregate::Min => self.min,
            Aggregate::Max => self.max,
            Aggregate::Sum => self.sum,
            Aggregate::Count => Number::Int(self.count.into()),
            Aggregate::First => self.first,
            Aggregate::Last => self.last,
        })
    }

    /// Whether any value of `later` moves the aggregate, even if a further one moves it back.
    pub fn is_moved_by(&self, later: &Self, aggregate: Aggregate) -> bool {
        if later.count == 0 {
            return false;
        }
        let Some(current) = self.get(aggregate) else { return true };
        let has_value_other_than = |number: Number| later.min != number || later.max != number;
        match aggregate {
            Aggregate::Avg | Aggregate::Last => has_value_other_than(current),
            Aggregate::Min => later.min < current || current.is_nan(),
            Aggregate::Max => later.max > current || current.is_nan(),
            Aggregate::Sum => has_value_other_than(Number::ZERO),
            Aggregate::Count => true,
            Aggregate::First => false,
        }
    }
}

#[inline]
fn are_close(time: i64, other: i64) -> bool {
    time.abs_diff(other) < MILLISECOND as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(values: &[Value], aggregate: &str, expected: Option<Value>) {
        let mut summary = Summary::EMPTY;
        for (time, value) in (0..).zip(values) {
            summary.add(&Summary::of(time, value));
        }
        assert_eq!(summary.get(aggregate.parse().unwrap()).map(Number::value), expected, "{aggregate} of {values:?}");
        assert_eq!(summary.seen, values.len() as u64);
    }

    #[test]
    fn integers_stay_exact_for_as_long_as_they_fit() {
        let odd = (1 << 53) + 1;
        check(&[Value::Int(odd), Value::Int(2)], "sum", Some(Value::Int(odd + 2)));
        check(&[Value::Int(i64::MAX), Value::Int(2)], "sum", Some(Value::UInt((1 << 63) + 1)));
        check(&[Value::UInt(u64::MAX), Value::Int(1)], "sum", Some(Value::Float(2_f64.powi(64))));
        check(&[Value::Int(1), Value::Float(0.5)], "sum", Some(Value::Float(1.5)));
        check(&[Value::Float(2_f64.powi(53)), Value::Int(odd)], "max", Some(Value::Int(odd)));
        check(&[Value::Int(1), Value::Int(2)], "avg", Some(Value::Float(1.5)));
    }

    #[test]
    fn only_numbers_and_booleans_count() {
        check(&[true, false, false, false].map(Value::Bool), "avg", Some(Value::Float(0.25)));
        let others = [Value::named_float("stale").unwrap(), Value::Str("7".into())];
        check(&others, "count", None);
        let mixed = [&others[..], &[Value::Int(4)], &others].concat();
        for aggregate in ["min", "max", "sum", "first", "last"] {
            check(&mixed, aggregate, Some(Value::Int(4)));
        }
        check(&mixed, "count", Some(Value::Int(1)));
    }

    #[test]
    fn a_counters_resets_count_within_windows_and_between_them() {
        let summarize = |first_time: i64, values: &[i64]| {
            let mut summary = Summary::EMPTY;
            for (time, &value) in (first_time..).zip(values) {
                summary.add(&Summary::of(time, &Value::Int(value)));
            }
            summary
        };
        let mut both = summarize(10, &[5, 9, 2, 7]);
        both.add(&summarize(20, &[1, 1, 4, 3]));
        assert_eq!(both.before_resets, 9.0 + 7.0 + 4.0);
        assert_eq!([both.first_time, both.last_time], [10, 23]);
    }

    #[test]
    fn nan_is_no_extreme() {
        let values = [f64::NAN, 3.0, f64::NAN, 5.0].map(Value::Float);
        check(&values, "min", Some(Value::Float(3.0)));
        check(&values, "max", Some(Value::Float(5.0)));
        check(&values[..1], "max", Some(Value::Float(f64::NAN)));
    }
}

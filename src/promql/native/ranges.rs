//! The functions over a range of a series that has histograms, and perhaps floats too.
//!
//! A rollup's first and last histogram are among the samples. The rollup itself says what lay between those two.

use std::ops::Range;

use super::Sample;
use super::remarks::{Remark, Remarks};
use super::sum::HistogramSum;
use crate::model::Histogram;
use crate::model::histogram::{TimedHistogram, Total};
use crate::promql::ranges::{RangeFunction, Step, Sweep, seconds};
use crate::promql::samples::{HistogramRollup, Samples, is_stale};

/// Moves a range forwards over one series.
pub struct MixedSweep<'a> {
    function: RangeFunction,
    width: i64,
    floats: Sweep<'a>,
    histograms: &'a [TimedHistogram],
    rollups: &'a [HistogramRollup],
    /// For each histogram, the rollup that ends with it, if there is one.
    rollups_by_last: Vec<Option<&'a HistogramRollup>>,
    /// For a counter, the index of each histogram that follows a reset, and the counts that were reset.
    resets: Vec<(usize, &'a Histogram)>,
    /// The histograms that are in the range now.
    within: Range<usize>,
    approximated_by: Option<i64>,
    pub remarks: Remarks,
}

impl<'a> MixedSweep<'a> {
    pub fn new(function: RangeFunction, width: i64, samples: &'a Samples) -> Self {
        let histograms = samples.floats.histograms();
        let rollups = &samples.histogram_rollups[..];
        let ending_at = |&(time, _): &TimedHistogram| {
            rollups.binary_search_by_key(&time, |rollup| rollup.last_time).ok().map(|index| &rollups[index])
        };
        let rollups_by_last = Vec::from_iter(histograms.iter().map(ending_at));
        let reset_before = |index: usize| {
            let previous = &*histograms[index - 1].1;
            let counts = match rollups_by_last[index].map(|rollup| &rollup.total) {
                Some(Total::BeforeResets(counts)) => counts.as_deref(),
                _ => histograms[index].1.is_reset_after(previous).then_some(previous),
            };
            Some((index, counts?))
        };
        let compared = if function.is_for_counters() { 1..histograms.len() } else { 0..0 };
        Self {
            function,
            width,
            floats: Sweep::new(function, width, samples),
            histograms,
            rollups,
            resets: compared.filter_map(reset_before).collect(),
            rollups_by_last,
            within: 0..0,
            approximated_by: None,
            remarks: Remarks::default(),
        }
    }

    /// The step of the coarsest rollup that has made a value approximate.
    pub fn approximated_by(&self) -> Option<i64> {
        self.approximated_by.max(self.floats.approximated_by)
    }

    /// The function's value at a step, whose range must not end before that of the last one.
    pub fn value(&mut self, step: Step) -> Option<Sample> {
        use RangeFunction::*;
        let of_floats = self.floats.value(step);
        self.move_to(step.end);
        if self.within.is_empty() {
            return of_floats.map(Sample::Float);
        }
        let has_floats = self.floats.samples_in_range() > 0;
        if !self.function.needs_only_totals() {
            self.approximate_where(|_| true);
        }
        match self.function {
            Current | CurrentTime | Last => self.newest(),
            First => self.in_time_order().next().map(|(_, sample)| sample),
            Present => Some(Sample::Float(1.0)),
            Count => Some(Sample::Float(of_floats.unwrap_or(0.0) + self.histogram_count())),
            Changes => Some(self.count_pairs(is_change)),
            Resets => Some(self.count_pairs(is_reset)),
            Idelta | Irate => self.last_change(of_floats),
            Avg | Delta | Increase | Rate | Sum if has_floats => self.remarks.instead(Remark::MixedTypes),
            Avg | Sum => self.sum().map(Sample::from),
            Delta | Increase | Rate => self.extrapolated_change(step.end).map(Sample::from),
            Deriv | Max | Min | PredictLinear | Quantile | Stddev | Stdvar => {
                if has_floats {
                    self.remarks.add(Remark::IgnoredHistograms);
                }
                of_floats.map(Sample::Float)
            }
        }
    }

    /// A rollup counts, whole, in the ranges that have its last sample, and in a range that lies within it.
    fn move_to(&mut self, end: i64) {
        let start = end - self.width;
        let cut_at_start = self.rollup_around(start);
        let cut_at_end = self.rollup_around(end);
        let is_lookback = self.function.sees_staleness();
        // Without the rollup in which the range ends, a counter would seem to stop early, and its rate to drop.
        let is_change = self.function.is_for_counters() || self.function == RangeFunction::Delta;
        let takes_whole = |rollup: &&HistogramRollup| !is_lookback && (is_change || rollup.first_time <= start);
        let after = cut_at_start.map_or(start, |rollup| rollup.first_time - 1);
        let until = cut_at_end.filter(takes_whole).map_or(end, |rollup| rollup.last_time);
        let [first, past_last] = [after, until].map(|time| self.histograms.partition_point(|(own, _)| *own <= time));
        self.within = first..past_last;
        for cut in cut_at_start.filter(|_| !is_lookback).into_iter().chain(cut_at_end) {
            self.approximate(cut);
        }
    }

    /// The rollup that has samples both up to `time` and after it.
    fn rollup_around(&self, time: i64) -> Option<&'a HistogramRollup> {
        let ending_later = self.rollups.get(self.rollups.partition_point(|rollup| rollup.last_time <= time));
        ending_later.filter(|rollup| rollup.first_time <= time)
    }

    fn in_range(&self) -> &'a [TimedHistogram] {
        &self.histograms[self.within.clone()]
    }

    fn rollups_in_range(&self) -> impl Iterator<Item = &'a HistogramRollup> {
        self.rollups_by_last[self.within.clone()].iter().copied().flatten()
    }

    fn approximate(&mut self, rollup: &HistogramRollup) {
        self.approximated_by = self.approximated_by.max(Some(rollup.step));
    }

    /// Notes the rollups in the range that lack something which the function needs.
    fn approximate_where(&mut self, is_lacking: impl Fn(&Total) -> bool) {
        let lacking = self.rollups_in_range().filter(|rollup| rollup.count > 2 && is_lacking(&rollup.total));
        self.approximated_by = self.approximated_by.max(lacking.map(|rollup| rollup.step).max());
    }

    fn histogram_count(&mut self) -> f64 {
        self.approximate_where(|total| *total == Total::Unknown);
        let between_ends: f64 = self.rollups_in_range().map(|rollup| rollup.count.saturating_sub(2) as f64).sum();
        self.within.len() as f64 + between_ends
    }

    fn in_time_order(&self) -> impl Iterator<Item = (i64, Sample)> + use<'a> {
        let mut floats = self.floats.in_range().peekable();
        let mut histograms = self.in_range().iter().peekable();
        std::iter::from_fn(move || {
            let is_earlier = |&(time, _): &(i64, f64)| histograms.peek().is_none_or(|(next, _)| time < *next);
            match floats.next_if(is_earlier) {
                Some((time, float)) => Some((time, Sample::Float(float))),
                None => histograms.next().map(|(time, histogram)| (*time, Sample::Histogram(histogram.clone()))),
            }
        })
    }

    fn newest(&mut self) -> Option<Sample> {
        let (histogram_time, histogram) = self.in_range().last()?;
        let (time, sample) = match self.floats.in_range().next_back().filter(|(time, _)| time > histogram_time) {
            Some((_, float)) if is_stale(float) => return None,
            Some((time, float)) => (time, Sample::Float(float)),
            None => (*histogram_time, Sample::Histogram(histogram.clone())),
        };
        let may_have_ended = |rollup: &&HistogramRollup| rollup.has_uncounted && self.function.sees_staleness();
        if let Some(unsure) = self.rollups_by_last[self.within.end - 1].filter(may_have_ended) {
            self.approximate(unsure);
        }
        Some(if self.function == RangeFunction::CurrentTime { Sample::Float(seconds(time)) } else { sample })
    }

    fn count_pairs(&self, counts: fn(&Sample, &Sample) -> bool) -> Sample {
        let pairs = self.in_time_order().zip(self.in_time_order().skip(1));
        Sample::Float(pairs.filter(|((_, earlier), (_, later))| counts(earlier, later)).count() as f64)
    }

    /// `irate` and `idelta`.
    fn last_change(&mut self, of_floats: Option<f64>) -> Option<Sample> {
        let pairs = self.in_time_order().zip(self.in_time_order().skip(1));
        let ((earlier_time, earlier), (later_time, later)) = pairs.last()?;
        let (earlier, later) = match (earlier, later) {
            (Sample::Histogram(earlier), Sample::Histogram(later)) => (earlier, later),
            (Sample::Float(_), Sample::Float(_)) => return of_floats.map(Sample::Float),
            _ => return self.remarks.instead(Remark::MixedTypes),
        };
        if self.function == RangeFunction::Idelta {
            return self.gauge_change(&earlier, &later).map(Sample::from);
        }
        if earlier.is_gauge() || later.is_gauge() {
            self.remarks.add(Remark::NotCounter);
        }
        let increase = match later.is_reset_after(&earlier) {
            true => Histogram::clone(&later).into_gauge(),
            false => self.remarks.combine(&later, &earlier, Histogram::minus)?,
        };
        Some(increase.divided_by(seconds(later_time - earlier_time)).into())
    }

    fn sum(&mut self) -> Option<Histogram> {
        self.approximate_where(|total| !matches!(total, Total::Sum(_)));
        let mut terms = Vec::<(&Histogram, f64)>::with_capacity(self.within.len());
        for index in self.within.clone() {
            if let Some(HistogramRollup { total: Total::Sum(sum), count: count @ 3.., .. }) =
                self.rollups_by_last[index]
            {
                // The sum has the rollup's first sample too.
                terms.pop();
                terms.push((sum, *count as f64));
            } else {
                terms.push((&self.histograms[index].1, 1.0));
            }
        }
        let (&(first, count), others) = terms.split_first()?;
        let mut sum = HistogramSum::new(first, count, self.function == RangeFunction::Avg);
        for &(term, count) in others {
            sum.add(term, count, &mut self.remarks);
        }
        sum.finish()
    }

    /// `rate`, `increase` and `delta`.
    fn extrapolated_change(&mut self, end: i64) -> Option<Histogram> {
        let [(first_time, first), .., (last_time, last)] = self.in_range() else { return None };
        let change = if self.function.is_for_counters() { self.increase()? } else { self.gauge_change(first, last)? };
        let gaps = [first_time - (end - self.width), end - last_time];
        let count = self.histogram_count();
        let factor = self.floats.stretch_factor(count, gaps, first.count, change.count);
        Some(change.times(factor))
    }

    fn gauge_change(&mut self, earlier: &Histogram, later: &Histogram) -> Option<Histogram> {
        if !earlier.is_gauge() || !later.is_gauge() {
            self.remarks.add(Remark::NotGauge);
        }
        self.remarks.combine(later, earlier, Histogram::minus)
    }

    /// The range has two histograms or more.
    fn increase(&mut self) -> Option<Histogram> {
        self.approximate_where(|total| !matches!(total, Total::BeforeResets(_)));
        if self.in_range().iter().any(|(_, histogram)| histogram.is_gauge()) {
            self.remarks.add(Remark::NotCounter);
        }
        let Range { start, end } = self.within;
        let [first, second, last] = [start, start + 1, end - 1].map(|index| &*self.histograms[index].1);
        let [from, until] = [start + 1, end].map(|bound| self.resets.partition_point(|&(index, _)| index < bound));
        let mut resets = self.resets[from..until].iter().peekable();

        // A first sample that is reset at once adds nothing, so its buckets need not fit those of the others.
        let is_second = |reset: &&(usize, &Histogram)| reset.0 == start + 1;
        let is_reset_at_once = self.rollups_by_last[start + 1].is_none_or(|rollup| rollup.count <= 2)
            && resets.next_if(is_second).is_some();
        let empty = Histogram { schema: second.schema, bounds: second.bounds.clone(), ..Histogram::default() };
        let mut increase =
            self.remarks.combine(last, if is_reset_at_once { &empty } else { first }, Histogram::minus)?;
        for (_, counts) in resets {
            increase = self.remarks.combine(&increase, counts, Histogram::plus)?;
        }
        Some(increase)
    }
}

fn is_change(earlier: &Sample, later: &Sample) -> bool {
    match (earlier, later) {
        (Sample::Float(a), Sample::Float(b)) => a != b && !(a.is_nan() && b.is_nan()),
        (Sample::Histogram(a), Sample::Histogram(b)) => !a.has_same_values(b),
        _ => true,
    }
}

fn is_reset(earlier: &Sample, later: &Sample) -> bool {
    match (earlier, later) {
        (Sample::Float(earlier), Sample::Float(later)) => later < earlier,
        (Sample::Histogram(earlier), Sample::Histogram(later)) => later.is_reset_after(earlier),
        _ => true,
    }
}

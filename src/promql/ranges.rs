//! The functions over a range of one series. A range leaves out its start, and includes its end.

use std::ops::Range;

use super::samples::{Rollup, Samples, Totals, is_stale};
use super::statistics::{Deviation, Line, Max, Mean, Min, Statistic, Sum, Variance, quantile};

/// A gap at the edge of a range that is this many times the usual one means that the series begins or ends there.
const LONGEST_USUAL_GAP: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeFunction {
    /// What an instant selector gives: the last value within the lookback, unless that is a staleness marker.
    Current,
    /// The Unix time of that value.
    CurrentTime,
    Avg,
    Changes,
    Count,
    Delta,
    Deriv,
    First,
    Idelta,
    Increase,
    Irate,
    Last,
    Max,
    Min,
    PredictLinear,
    Present,
    Quantile,
    Rate,
    Resets,
    Stddev,
    Stdvar,
    Sum,
}

impl RangeFunction {
    pub fn sees_staleness(self) -> bool {
        matches!(self, Self::Current | Self::CurrentTime)
    }

    /// Whether the totals of whole windows give the same result as their samples.
    pub fn needs_only_totals(self) -> bool {
        use RangeFunction::*;
        matches!(
            self,
            Current | CurrentTime | Avg | Count | Delta | First | Increase | Last | Max | Min | Present | Rate | Sum
        )
    }

    pub fn keeps_name(self) -> bool {
        matches!(self, Self::Current | Self::First | Self::Last)
    }

    pub fn is_for_counters(self) -> bool {
        matches!(self, Self::Rate | Self::Increase)
    }
}

/// One step of a query.
#[derive(Clone, Copy)]
pub struct Step {
    /// The step's own time.
    pub time: i64,
    /// The end of its range, which `offset` and `@` may have moved away from that.
    pub end: i64,
    /// The function's scalar argument, if it has one.
    pub parameter: f64,
}

/// Moves a range forwards over one series.
pub struct Sweep<'a> {
    function: RangeFunction,
    width: i64,
    times: &'a [i64],
    values: &'a [f64],
    rollups: &'a [Rollup],
    /// The samples that are in the range now.
    within: Range<usize>,
    /// For a counter, the index of each sample that is lower than the one before.
    resets: Vec<usize>,
    /// The stretch of the previous range. Evenly spaced samples give the next range the same one, so it is reused.
    stretch: Stretch,
    /// The step of the coarsest rollup that has made a value approximate.
    pub approximated_by: Option<i64>,
}

/// Where a range's samples lie within it, and how far a change between them is stretched to reach its edges.
#[derive(Clone, Copy, Default)]
struct Stretch {
    count: f64,
    /// The milliseconds from the start of the range to its first sample, and from its last sample to its end.
    gaps: [i64; 2],
    /// The seconds between those two samples, and the seconds that are added on each side.
    sampled: f64,
    before: f64,
    after: f64,
    factor: f64,
}

impl<'a> Sweep<'a> {
    /// `samples` have no staleness markers, unless the function [sees](RangeFunction::sees_staleness) them.
    pub fn new(function: RangeFunction, width: i64, samples: &'a Samples) -> Self {
        let times = samples.floats.times();
        let values = samples.floats.values();
        let mut resets = Vec::new();
        let has_reset = || values.windows(2).fold(false, |any, pair| any | (pair[1] < pair[0]));
        if function.is_for_counters() && has_reset() {
            resets.extend((1..).zip(values.windows(2)).filter(|(_, pair)| pair[1] < pair[0]).map(|(index, _)| index));
        }
        let rollups = &samples.rollups;
        let stretch = Stretch::default();
        Self { function, width, times, values, rollups, within: 0..0, resets, stretch, approximated_by: None }
    }

    /// How many samples the last step had.
    #[inline]
    pub fn samples_in_range(&self) -> usize {
        self.within.len()
    }

    /// The times and values that the last step had.
    pub(super) fn in_range(&self) -> impl DoubleEndedIterator<Item = (i64, f64)> + use<'a> {
        self.times[self.within.clone()].iter().copied().zip(self.values[self.within.clone()].iter().copied())
    }

    /// The function's value at a step, whose range must not end before that of the last one.
    #[inline(always)]
    pub fn value(&mut self, step: Step) -> Option<f64> {
        self.within =
            self.first_after(self.within.start, step.end - self.width)..self.first_after(self.within.end, step.end);
        if self.rollups.is_empty() { self.of_samples(step) } else { self.of_rollups(step) }
    }

    #[inline]
    fn first_after(&self, mut index: usize, time: i64) -> usize {
        while self.times.get(index).is_some_and(|&own| own <= time) {
            index += 1;
        }
        index
    }

    /// The functions that dashboards use most are kept apart, so that they are inlined into the loop over steps.
    #[inline(always)]
    fn of_samples(&mut self, step: Step) -> Option<f64> {
        let Range { start: first, end } = self.within;
        let last = self.within.clone().next_back()?;
        match self.function {
            RangeFunction::Current => Some(self.values[last]).filter(|&value| !is_stale(value)),
            RangeFunction::Delta | RangeFunction::Increase | RangeFunction::Rate => {
                let totals = Totals {
                    count: (end - first) as i64 as f64,
                    last: self.values[last],
                    last_time: self.times[last],
                    before_resets: self.before_resets(),
                    ..Totals::of(self.times[first], self.values[first])
                };
                self.extrapolate(&totals, step.end)
            }
            _ => self.other_function_of_samples(step),
        }
    }

    fn other_function_of_samples(&self, step: Step) -> Option<f64> {
        let times = &self.times[self.within.clone()];
        let values = &self.values[self.within.clone()];
        let last = *values.last()?;
        let last_time = *times.last()?;
        let count_pairs =
            |counts: fn(f64, f64) -> bool| values.windows(2).filter(|pair| counts(pair[0], pair[1])).count() as f64;
        let previous = values.len().checked_sub(2);
        Some(match self.function {
            RangeFunction::Current | RangeFunction::Delta | RangeFunction::Increase | RangeFunction::Rate => {
                return None;
            }
            RangeFunction::CurrentTime => Some(seconds(last_time)).filter(|_| !is_stale(last))?,
            RangeFunction::First => values[0],
            RangeFunction::Last => last,
            RangeFunction::Present => 1.0,
            RangeFunction::Count => values.len() as f64,
            RangeFunction::Sum => Sum::of(values),
            RangeFunction::Avg => Mean::of(values),
            RangeFunction::Min => Min::of(values),
            RangeFunction::Max => Max::of(values),
            RangeFunction::Stddev => Deviation::of(values),
            RangeFunction::Stdvar => Variance::of(values),
            RangeFunction::Quantile => quantile(step.parameter, &mut values.to_vec()),
            RangeFunction::Changes => count_pairs(|a, b| a != b && !(a.is_nan() && b.is_nan())),
            RangeFunction::Resets => count_pairs(|a, b| b < a),
            RangeFunction::Idelta => last - values[previous?],
            RangeFunction::Irate => {
                let before = values[previous?];
                let increase = if last < before { last } else { last - before };
                increase / seconds(last_time - times[previous?])
            }
            RangeFunction::Deriv => previous.map(|_| Line::fit(times, values, times[0]).slope)?,
            RangeFunction::PredictLinear => {
                let line = previous.map(|_| Line::fit(times, values, step.time))?;
                line.slope * step.parameter + line.intercept
            }
        })
    }

    #[inline(always)]
    fn before_resets(&self) -> f64 {
        if self.resets.is_empty() {
            return 0.0;
        }
        let first = self.resets.partition_point(|&index| index <= self.within.start);
        let in_range = self.resets[first..].iter().take_while(|&&index| index < self.within.end);
        in_range.fold(0.0, |sum, &index| sum + self.values[index - 1])
    }

    /// The change from the first sample to the last, stretched or shrunk to the edges of the range.
    #[inline(always)]
    fn extrapolate(&mut self, totals: &Totals, end: i64) -> Option<f64> {
        if totals.count < 2.0 {
            return None;
        }
        let gaps = [totals.first_time - (end - self.width), end - totals.last_time];
        if self.stretch.count != totals.count || self.stretch.gaps != gaps {
            self.stretch = self.stretch_of(totals.count, gaps);
        }
        let is_counter = self.function.is_for_counters();
        let change = totals.last - totals.first + if is_counter { totals.before_resets } else { 0.0 };
        Some(change * self.limited_factor(self.stretch, totals.first, change))
    }

    /// What a histogram's change is multiplied by. `first` and `change` are of its count of observations.
    pub(super) fn stretch_factor(&self, samples: f64, gaps: [i64; 2], first: f64, change: f64) -> f64 {
        self.limited_factor(self.stretch_of(samples, gaps), first, change)
    }

    /// A counter is not stretched to below zero.
    #[inline(always)]
    fn limited_factor(&self, Stretch { sampled, before, after, factor, .. }: Stretch, first: f64, change: f64) -> f64 {
        let would_start_below_zero = first * sampled < change * before;
        if self.function.is_for_counters() && would_start_below_zero && change > 0.0 && first >= 0.0 {
            let since_zero = sampled * (first / change);
            return self.factor(sampled, since_zero, after);
        }
        factor
    }

    fn stretch_of(&self, count: f64, gaps: [i64; 2]) -> Stretch {
        let sampled = seconds(self.width - gaps[0] - gaps[1]);
        let usual_gap = sampled / (count - 1.0);
        let reach = |gap: f64| if gap >= usual_gap * LONGEST_USUAL_GAP { usual_gap / 2.0 } else { gap };
        let [before, after] = gaps.map(|gap| reach(seconds(gap)));
        Stretch { count, gaps, sampled, before, after, factor: self.factor(sampled, before, after) }
    }

    fn factor(&self, sampled: f64, before: f64, after: f64) -> f64 {
        let factor = (sampled + before + after) / sampled;
        if self.function == RangeFunction::Rate { factor / seconds(self.width) } else { factor }
    }

    /// A rollup counts, whole, in the ranges that have its last sample.
    fn of_rollups(&mut self, step: Step) -> Option<f64> {
        let start = step.end - self.width;
        let from_start = &self.rollups[self.rollups.partition_point(|rollup| rollup.totals.last_time <= start)..];
        let (inside, later) =
            from_start.split_at(from_start.partition_point(|rollup| rollup.totals.last_time <= step.end));
        let begun = later.first().filter(|rollup| rollup.totals.first_time <= step.end);
        if self.function.sees_staleness() {
            return self.current_of_rollups(step, inside.last(), begun);
        }
        let cut_at_end = begun.filter(|rollup| rollup.is_cut_at(step.end));
        let Some(first) = inside.first().or(cut_at_end) else { return self.of_samples(step) };

        let counted = self.totals(inside);
        // A range that lies within one rollup has nothing else to go by.
        let totals = counted.unwrap_or(first.totals);
        let exact = match self.function {
            RangeFunction::First => Some(totals.first),
            RangeFunction::Last => Some(totals.last),
            RangeFunction::Present => Some(1.0),
            RangeFunction::Count => Some(totals.count),
            RangeFunction::Sum => Some(totals.sum),
            RangeFunction::Avg => Some(totals.sum / totals.count),
            RangeFunction::Min => Some(totals.min),
            RangeFunction::Max => Some(totals.max),
            RangeFunction::Delta | RangeFunction::Increase | RangeFunction::Rate => {
                // Without the rollup in which the range ends, the series would seem to stop early, and its rate to drop.
                let spanned = counted.zip(cut_at_end).map_or(totals, |(counted, cut)| counted.then(cut.totals));
                self.extrapolate(&spanned, step.end)
            }
            _ => None,
        };
        let needs_times = self.function.is_for_counters() || self.function == RangeFunction::Delta;
        let lacks_times = needs_times && inside.iter().any(|rollup| !rollup.is_timed);
        let is_crowded = inside.iter().any(|rollup| rollup.is_crowded);
        if exact.is_none() || lacks_times || is_crowded || cut_at_end.is_some() || first.is_cut_at(start) {
            self.approximate(first);
        }
        exact.or_else(|| self.of_samples(step))
    }

    /// `ended` is the last rollup that ends in the range, and `begun` is the one that goes on past it.
    fn current_of_rollups(&mut self, step: Step, ended: Option<&Rollup>, begun: Option<&Rollup>) -> Option<f64> {
        let Some(begun) = begun else {
            let is_latest = |rollup: &&Rollup| rollup.totals.last_time == self.times[self.within.end - 1];
            if let Some(unsure) = ended.filter(is_latest).filter(|rollup| rollup.has_uncounted) {
                self.approximate(unsure);
            }
            return self.of_samples(step);
        };
        if begun.totals.first_time < step.end || !begun.is_timed {
            self.approximate(begun);
        }
        Some(if self.function == RangeFunction::Current {
            begun.totals.first
        } else {
            seconds(begun.totals.first_time)
        })
    }

    /// The totals of the range, in which each of `rollups` replaces its last sample. `None` if it is empty.
    fn totals(&self, rollups: &[Rollup]) -> Option<Totals> {
        let mut rollups = rollups.iter().peekable();
        let parts = self.within.clone().map(|index| {
            let time = self.times[index];
            let rollup = rollups.next_if(|rollup| rollup.totals.last_time == time);
            rollup.map_or_else(|| Totals::of(time, self.values[index]), |rollup| rollup.totals)
        });
        parts.reduce(Totals::then)
    }

    fn approximate(&mut self, rollup: &Rollup) {
        self.approximated_by = self.approximated_by.max(Some(rollup.step));
    }
}

#[inline]
pub fn seconds(milliseconds: i64) -> f64 {
    milliseconds as f64 / 1000.0
}

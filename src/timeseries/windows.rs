//! Turns samples into the rows of `AGGREGATION`, one for each window. RedisTimeSeries calls a window a bucket.

use std::ops::RangeInclusive;

use super::Sample;
use super::aggregator::{Accumulator, Aggregator};
use crate::model::Summary;
use crate::model::time::MILLISECOND;

#[derive(Clone, Debug)]
pub struct Aggregation {
    pub aggregators: Vec<Aggregator>,
    pub step: i64,
    /// A time at which a window starts.
    pub alignment: i64,
    /// How long after its window's start a row's time is.
    pub time_offset: i64,
    /// Whether a window without samples has a row too, if the key has samples before and after it.
    pub has_empty: bool,
}

/// Times in order, each with `width` values.
#[derive(Debug, PartialEq)]
pub struct Rows {
    pub times: Vec<i64>,
    pub values: Vec<f64>,
    pub width: usize,
}

/// Takes the samples of a range in time order.
pub struct Windows<'a> {
    aggregation: &'a Aggregation,
    range: RangeInclusive<i64>,
    /// The last number before the open window.
    before: Option<Sample>,
    /// The start of the open window, and its samples so far.
    open: Option<(i64, Accumulator)>,
    /// Windows that have ended, and wait for the next number, because `twa` reaches towards it.
    waiting: Vec<Ended>,
    rows: Rows,
    max_rows: usize,
}

struct Ended {
    start: i64,
    samples: Accumulator,
    /// How many windows after it are to get a row without having samples.
    empty_after: i64,
}

impl Aggregation {
    pub fn window_start(&self, time: i64) -> i64 {
        time - (time - self.alignment).rem_euclid(self.step)
    }

    /// Whether the rows depend on the samples just outside the range.
    pub fn needs_neighbours(&self) -> bool {
        self.has_empty || self.aggregators.contains(&Aggregator::Twa)
    }
}

impl Rows {
    pub fn new(width: usize) -> Self {
        Self { times: Vec::new(), values: Vec::new(), width }
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn bytes(&self) -> usize {
        self.times.capacity() * size_of::<i64>() + self.values.capacity() * size_of::<f64>()
    }

    /// For rows with one value.
    pub fn push(&mut self, sample: Sample) {
        self.times.push(sample.time);
        self.values.push(sample.value);
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (i64, &[f64])> + ExactSizeIterator {
        self.times.iter().copied().zip(self.values.chunks(self.width))
    }

    /// Each row's time and first value.
    pub fn samples(&self) -> impl DoubleEndedIterator<Item = Sample> {
        self.iter().map(|(time, values)| Sample { time, value: values[0] })
    }

    /// Keeps the first `count` rows, or with `is_reverse` the last.
    pub fn limit(&mut self, count: usize, is_reverse: bool) {
        let excess = self.len().saturating_sub(count);
        let removed = if is_reverse { 0..excess } else { self.len() - excess..self.len() };
        self.values.drain(removed.start * self.width..removed.end * self.width);
        self.times.drain(removed);
    }
}

impl<'a> Windows<'a> {
    /// `before` is the last number before `range`. No more than `max_rows` rows are made.
    pub fn new(
        aggregation: &'a Aggregation,
        range: RangeInclusive<i64>,
        before: Option<Sample>,
        max_rows: usize,
    ) -> Self {
        let open = before.map(|_| (aggregation.window_start(*range.start()), Accumulator::default()));
        let rows = Rows::new(aggregation.aggregators.len());
        Self { aggregation, range, before, open, waiting: Vec::new(), rows, max_rows }
    }

    #[inline]
    pub fn add(&mut self, sample: Sample) {
        self.window_at(sample.time).add(sample);
        if !self.waiting.is_empty() && !sample.value.is_nan() {
            self.add_waiting_rows(Some(sample));
        }
    }

    pub fn bytes(&self) -> usize {
        self.rows.bytes() + self.waiting.capacity() * size_of::<Ended>()
    }

    /// The rollup must lie within one window.
    pub fn add_rollup(&mut self, summary: &Summary) {
        self.window_at(summary.first_time / MILLISECOND).add_rollup(summary);
        self.add_waiting_rows(None);
    }

    /// `after` is the first number after the range.
    pub fn finish(mut self, after: Option<Sample>) -> Rows {
        if after.is_some() && self.open.is_some() {
            self.window_at(*self.range.end());
        }
        if let Some((start, samples)) = self.open.take()
            && (after.is_some() || samples.has_any_for(Aggregator::CountAll))
        {
            self.waiting.push(Ended { start, samples, empty_after: 0 });
        }
        self.add_waiting_rows(after);
        self.rows
    }

    /// Makes the window of `time` the open one.
    #[inline]
    fn window_at(&mut self, time: i64) -> &mut Accumulator {
        let step = self.aggregation.step;
        if let Some((start, samples)) = self.open.take_if(|(start, _)| time - *start >= step) {
            let empty_after = if self.aggregation.has_empty { (time - start) / step - 1 } else { 0 };
            self.waiting.push(Ended { start, samples, empty_after });
        }
        &mut self.open.get_or_insert_with(|| (self.aggregation.window_start(time), Accumulator::default())).1
    }

    /// `after` is the first number after all the waiting windows.
    fn add_waiting_rows(&mut self, after: Option<Sample>) {
        for Ended { start, samples, empty_after } in std::mem::take(&mut self.waiting) {
            self.add_row(start, &samples, after);
            let room = self.max_rows.saturating_sub(self.rows.len());
            for place in (1..=empty_after).take(room) {
                self.add_row(start + place * self.aggregation.step, &Accumulator::default(), after);
            }
        }
    }

    fn add_row(&mut self, start: i64, window: &Accumulator, after: Option<Sample>) {
        let Aggregation { aggregators, time_offset, has_empty, .. } = self.aggregation;
        let last = window.last.or(self.before);
        let has_row = *has_empty || aggregators.iter().any(|&aggregator| window.has_any_for(aggregator));
        if has_row && self.rows.len() < self.max_rows {
            self.rows.times.push(start.max(0) + time_offset);
            for &aggregator in aggregators {
                self.rows.values.push(match (aggregator, last) {
                    (Aggregator::Twa, _) => self.time_weighted_average(start, window, after),
                    (Aggregator::Last, Some(last)) => last.value,
                    _ => window.value(aggregator),
                });
            }
        }
        self.before = last;
    }

    /// The average of the straight lines between samples, over the part of the window that those lines and the range cover.
    fn time_weighted_average(&self, start: i64, window: &Accumulator, after: Option<Sample>) -> f64 {
        let from = start.max(*self.range.start());
        let to = (start + self.aggregation.step).min(*self.range.end());
        let Some((first, last)) = window.first.zip(window.last) else {
            let across =
                |(before, after)| (on_line(before, after, from).value + on_line(before, after, to).value) / 2.0;
            return self.before.zip(after).map_or(f64::NAN, across);
        };
        let left = self.before.map_or(first, |before| on_line(before, first, from));
        let right = after.map_or(last, |after| on_line(last, after, to));
        if left.time == right.time {
            return last.value;
        }
        let area_between = |a: Sample, b: Sample| (a.value + b.value) / 2.0 * (b.time - a.time) as f64;
        (area_between(left, first) + window.area + area_between(last, right)) / (right.time - left.time) as f64
    }
}

/// Where the straight line through two samples is at `time`.
fn on_line(a: Sample, b: Sample, time: i64) -> Sample {
    Sample { time, value: a.value + (time - a.time) as f64 * (b.value - a.value) / (b.time - a.time) as f64 }
}

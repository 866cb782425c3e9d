//! One field's values as floats, which is how PromQL reads them. Any histograms are kept beside the floats.

use std::ops::Range;
use std::sync::Arc;

use super::budget::{Budget, Charge, OverBudget};
use super::histogram::TimedHistogram;
use super::time::MILLISECOND;
use super::{Cell, Histogram, Value};

/// The NaN that stands for a string until duplicates are gone, since a string may have replaced a number.
const TEXT_BITS: u64 = 0x7ff0_0000_0000_0003;
/// Likewise for a histogram.
const HISTOGRAM_BITS: u64 = 0x7ff0_0000_0000_0004;
const SAMPLE_BYTES: usize = 16;

/// Times and values in two columns, whose memory counts against a budget.
pub struct Floats {
    times: Vec<i64>,
    values: Vec<f64>,
    /// False only if the times are known to be strictly rising, which spares checking them.
    may_be_unsorted: bool,
    /// In the order they were added. Each has a placeholder NaN in `values`, and is dropped if a later value replaces that.
    histograms: Vec<TimedHistogram>,
    charge: Charge,
}

/// Values as [`float_of`] gives them, and each histogram with the index of its value.
#[derive(Default)]
pub struct FloatColumn {
    pub floats: Vec<f64>,
    pub histograms: Vec<(usize, Arc<Histogram>)>,
}

#[inline]
pub fn float_of(value: &Value) -> f64 {
    value.as_float().unwrap_or(f64::from_bits(if value.text().is_some() { TEXT_BITS } else { HISTOGRAM_BITS }))
}

#[inline]
fn whole_milliseconds(nanoseconds: u64) -> i64 {
    (nanoseconds / MILLISECOND as u64) as i64
}

impl Floats {
    pub fn new(budget: &Budget) -> Self {
        Self {
            times: Vec::new(),
            values: Vec::new(),
            may_be_unsorted: false,
            histograms: Vec::new(),
            charge: budget.empty_charge(),
        }
    }

    #[inline]
    pub fn times(&self) -> &[i64] {
        &self.times
    }

    #[inline]
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty() && self.histograms.is_empty()
    }

    /// After [`Self::convert_to_milliseconds`], these are in time order, and no float has the time of one.
    #[inline]
    pub fn histograms(&self) -> &[TimedHistogram] {
        &self.histograms
    }

    /// Adds a histogram that takes part in the removal of duplicates.
    pub fn push_histogram(&mut self, (time, histogram): TimedHistogram) -> Result<(), OverBudget> {
        self.push(time, f64::from_bits(HISTOGRAM_BITS))?;
        self.attach_histogram(time, histogram)
    }

    /// Adds a histogram without its placeholder NaN. Add that first, unless no duplicates are left to remove.
    pub fn attach_histogram(&mut self, time: i64, histogram: Arc<Histogram>) -> Result<(), OverBudget> {
        self.charge.grow(2 * size_of::<TimedHistogram>() + histogram.bytes())?;
        self.histograms.push((time, histogram));
        Ok(())
    }

    /// Appends the values of `other` at `indexes`, with their histograms.
    pub fn extend_from(&mut self, other: &Self, indexes: Range<usize>) -> Result<(), OverBudget> {
        let times = &other.times[indexes.clone()];
        let Some((&first, &last)) = times.first().zip(times.last()) else { return Ok(()) };
        for (time, histogram) in other.histograms.iter().filter(|(time, _)| (first..=last).contains(time)) {
            self.attach_histogram(*time, histogram.clone())?;
        }
        self.extend(times, &other.values[indexes])
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, f64)> {
        self.times.iter().copied().zip(self.values.iter().copied())
    }

    pub fn push(&mut self, time: i64, value: f64) -> Result<(), OverBudget> {
        self.extend_rising(&[time], &[value])
    }

    #[inline]
    pub fn extend(&mut self, times: &[i64], values: &[f64]) -> Result<(), OverBudget> {
        self.may_be_unsorted |= !times.is_sorted_by(|a, b| a < b);
        self.extend_rising(times, values)
    }

    /// Like [`Self::extend`], for times that are known to be strictly rising.
    #[inline]
    pub fn extend_rising(&mut self, times: &[i64], values: &[f64]) -> Result<(), OverBudget> {
        self.may_be_unsorted |= self.times.last().zip(times.first()).is_some_and(|(last, next)| last >= next);
        self.reserve(times.len())?;
        self.times.extend_from_slice(times);
        self.values.extend_from_slice(values);
        Ok(())
    }

    pub fn extend_with_cells(&mut self, cells: &[Cell]) -> Result<(), OverBudget> {
        self.may_be_unsorted = true;
        self.reserve(cells.len())?;
        self.times.extend(cells.iter().map(|(time, _)| time));
        self.values.extend(cells.iter().map(|(_, value)| float_of(value)));
        for (time, value) in cells {
            if let Value::Histogram(histogram) = value {
                self.attach_histogram(*time, histogram.clone())?;
            }
        }
        Ok(())
    }

    pub fn truncate(&mut self, length: usize) {
        self.times.truncate(length);
        self.values.truncate(length);
    }

    /// Sorts the samples from index `start` on. If two have the same time, the one that was added later is kept.
    pub fn sort_and_dedup_from(&mut self, start: usize) {
        if !self.may_be_unsorted || self.times[start..].is_sorted_by(|a, b| a < b) {
            return;
        }
        let mut samples = Vec::from_iter(self.times.drain(start..).zip(self.values.drain(start..)));
        samples.sort_by_key(|&(time, _)| time);
        let last_of_each = samples.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
        for &(time, value) in last_of_each {
            self.times.push(time);
            self.values.push(value);
        }
    }

    /// Drops the strings, and turns sorted nanoseconds into milliseconds. Within each, the last value counts.
    pub fn convert_to_milliseconds(&mut self) {
        if self.histograms.is_empty() {
            return self.convert_floats();
        }
        self.sort_and_dedup_from(0);
        self.drop_replaced_histograms();
        self.histograms.iter_mut().for_each(|(time, _)| *time = time.div_euclid(MILLISECOND));
        self.convert_floats();
        self.drop_replaced_histograms();
        self.remove(|value| value.to_bits() == HISTOGRAM_BITS);
    }

    fn drop_replaced_histograms(&mut self) {
        // The sort is stable, so reversing puts the last of each time first, where `dedup` keeps it.
        self.histograms.reverse();
        self.histograms.sort_by_key(|&(time, _)| time);
        self.histograms.dedup_by_key(|&mut (time, _)| time);
        let stands_for_histogram = |index: usize| self.values[index].to_bits() == HISTOGRAM_BITS;
        self.histograms.retain(|(time, _)| self.times.binary_search(time).is_ok_and(stands_for_histogram));
    }

    fn convert_floats(&mut self) {
        self.remove(|value| value.to_bits() == TEXT_BITS);
        let mut previous = i64::MIN;
        let mut has_repeats = false;
        for time in &mut self.times {
            // Unsigned division is quicker, and nearly every time is after 1970.
            *time = u64::try_from(*time).map_or_else(|_| time.div_euclid(MILLISECOND), whole_milliseconds);
            has_repeats |= *time == previous;
            previous = *time;
        }
        self.may_be_unsorted |= has_repeats;
        self.sort_and_dedup_from(0);
    }

    #[inline]
    pub fn remove(&mut self, is_unwanted: impl Fn(f64) -> bool) {
        if self.values.iter().fold(false, |any, &value| any | is_unwanted(value)) {
            let mut values = self.values.iter();
            self.times.retain(|_| values.next().is_some_and(|&value| !is_unwanted(value)));
            self.values.retain(|&value| !is_unwanted(value));
        }
    }

    #[inline]
    fn reserve(&mut self, more: usize) -> Result<(), OverBudget> {
        let capacity = self.times.capacity();
        if self.len() + more > capacity {
            let wanted = (self.len() + more).max(capacity + capacity / 2).max(16);
            self.charge.grow((wanted - capacity) * SAMPLE_BYTES)?;
            self.times.reserve_exact(wanted - self.len());
            self.values.reserve_exact(wanted - self.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MemoryPool;

    #[test]
    fn the_last_number_of_each_millisecond_counts_and_a_string_hides_the_number_that_it_replaced() {
        let mut floats = Floats::new(&Budget::new(&MemoryPool::new(1 << 20)));
        let first = [(-1, Value::Int(1)), (5, Value::Int(2)), (7, Value::Bool(true)), (MILLISECOND, Value::Int(3))];
        floats.extend_with_cells(&first).unwrap();
        floats.extend_with_cells(&[(6, Value::Int(4)), (MILLISECOND, Value::Str("gone".into()))]).unwrap();
        floats.sort_and_dedup_from(0);
        floats.convert_to_milliseconds();
        assert_eq!(Vec::from_iter(floats.iter()), [(-1, 1.0), (0, 1.0)]);
    }
}

//! What is known of one series over a query's range: its samples, and rollups where the samples are gone.

use std::ops::Range;

use crate::model::histogram::Total;
use crate::model::{Floats, STALE_BITS};

pub struct Samples {
    /// Times are milliseconds. Each rollup's last sample is here too, and stands for the rollup.
    pub floats: Floats,
    /// In time order.
    pub rollups: Vec<Rollup>,
    /// In time order. The first and the last histogram of each are beside the `floats`.
    pub histogram_rollups: Vec<HistogramRollup>,
    /// The windows that had only staleness markers, in time order. `floats` has a marker at the end of each.
    pub stale_windows: Vec<Range<i64>>,
}

/// A window of several samples, of which only the totals are left.
#[derive(Clone, Copy)]
pub struct Rollup {
    pub start: i64,
    pub step: i64,
    pub totals: Totals,
    /// Whether its times and resets are known. They are not if it was made by store format 1.
    pub is_timed: bool,
    /// Whether it may have counted several values of one millisecond, of which only the last is a sample.
    pub is_crowded: bool,
    /// Whether it had values that it did not count, such as staleness markers.
    pub has_uncounted: bool,
}

/// Consecutive histograms of one window.
pub struct HistogramRollup {
    pub step: i64,
    pub count: u64,
    pub first_time: i64,
    pub last_time: i64,
    pub total: Total,
    /// Whether the window had other values too, such as staleness markers.
    pub has_uncounted: bool,
}

/// The totals of one or more samples.
#[derive(Clone, Copy)]
pub struct Totals {
    pub count: f64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    pub first: f64,
    pub last: f64,
    pub first_time: i64,
    pub last_time: i64,
    /// The sum of the values that were followed by a lower one.
    pub before_resets: f64,
}

#[inline]
pub fn is_stale(value: f64) -> bool {
    value.to_bits() == STALE_BITS
}

impl Samples {
    pub fn of(floats: Floats) -> Self {
        Self { floats, rollups: Vec::new(), histogram_rollups: Vec::new(), stale_windows: Vec::new() }
    }

    /// The length of the stale window that `time` is inside, if any. The series may or may not have ended by then.
    pub fn stale_window_around(&self, time: i64) -> Option<i64> {
        let window = self.stale_windows.get(self.stale_windows.partition_point(|window| window.end <= time))?;
        (window.start < time).then_some(window.end - window.start)
    }
}

impl Rollup {
    /// Whether `time` is among its samples. One that is exactly on the window's start may count on either side.
    pub fn is_cut_at(&self, time: i64) -> bool {
        (self.totals.first_time..self.totals.last_time).contains(&time) && time != self.start
    }
}

impl Totals {
    #[inline]
    pub fn of(time: i64, value: f64) -> Self {
        Self {
            count: 1.0,
            sum: value,
            min: value,
            max: value,
            first: value,
            last: value,
            first_time: time,
            last_time: time,
            before_resets: 0.0,
        }
    }

    pub fn then(self, later: Self) -> Self {
        let reset_between = if later.first < self.last { self.last } else { 0.0 };
        Self {
            count: self.count + later.count,
            sum: self.sum + later.sum,
            min: self.min.min(later.min),
            max: self.max.max(later.max),
            last: later.last,
            last_time: later.last_time,
            before_resets: self.before_resets + reset_between + later.before_resets,
            ..self
        }
    }
}

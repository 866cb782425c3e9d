//! What one delete removes: some series' points within a range of time.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::SelectorText;
use crate::model::time::{Bucket, overlap};
use crate::model::{Cell, Window};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Deletion {
    pub selector: SelectorText,
    /// Both ends are included.
    pub from: i64,
    pub to: i64,
}

impl Deletion {
    pub fn id(&self) -> u64 {
        xxh3_64(format!("{} {} {}", self.from, self.to, self.selector).as_bytes())
    }

    pub fn range(&self) -> RangeInclusive<i64> {
        self.from..=self.to
    }

    pub fn touches(&self, times: &RangeInclusive<i64>) -> bool {
        !overlap(&self.range(), times).is_empty()
    }

    pub fn covers(&self, times: &RangeInclusive<i64>) -> bool {
        self.from <= *times.start() && *times.end() <= self.to
    }

    /// Whether it begins or ends inside the day.
    pub fn cuts(&self, day: Bucket) -> bool {
        self.touches(&day.range()) && !self.covers(&day.range())
    }

    /// Whether it removes every point that the series can have on `day`, up to `now`.
    pub fn empties(&self, series: &str, day: Bucket, now: i64) -> bool {
        self.covers(&(day.start..=(day.end() - 1).min(now))) && self.selector.selects(series)
    }

    pub fn remove_cells(&self, cells: &mut Vec<Cell>) {
        cells.retain(|(time, _)| !self.range().contains(time));
    }

    /// Removes each window that has a value in the range. Returns the starts of those that had others too.
    pub fn remove_windows(&self, windows: &mut Vec<Window>, step: i64) -> Vec<i64> {
        let times_of = |(start, summary): &Window| {
            let has_only_numbers = summary.count == summary.seen;
            if has_only_numbers { summary.first_time..=summary.last_time } else { *start..=start + step - 1 }
        };
        let removed = windows.extract_if(.., |window| self.touches(&times_of(window)));
        removed.filter(|window| !self.covers(&times_of(window))).map(|(start, _)| start).collect()
    }
}

//! One series' summaries, by field and window.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Aggregate, Cell, Columns, Summary, time};

/// The start of a window, and what it holds.
pub type Window = (i64, Summary);

/// Each field's windows are in time order.
#[derive(Clone, Debug, Default)]
pub struct Windows(pub BTreeMap<String, Vec<Window>>);

impl Windows {
    /// Adds points, which must be later than everything here. Points outside `counted` add to [`Summary::seen`] only.
    pub fn add_points(&mut self, points: &Columns, step: i64, counted: &RangeInclusive<i64>) {
        for (field, cells) in &points.0 {
            let windows = self.0.entry(field.clone()).or_default();
            let start = cells.partition_point(|(time, _)| time < counted.start());
            let end = cells.partition_point(|(time, _)| time <= counted.end()).max(start);
            let uncounted = |(time, _): &Cell| (*time, Summary::uncounted(1));
            add_summaries(windows, cells[..start].iter().map(uncounted), step);
            add_cells(windows, &cells[start..end], step);
            add_summaries(windows, cells[end..].iter().map(uncounted), step);
        }
    }

    /// Adds the windows of `finer` that start at `from` or later. They must be later than everything here, and their
    /// step must divide `step`.
    pub fn add_windows(&mut self, finer: &Self, step: i64, from: i64) {
        for (field, windows) in &finer.0 {
            self.add(field, step, windows.iter().skip_while(|(start, _)| *start < from).cloned());
        }
    }

    /// Adds all of `finer`, which must be later than everything here, to the one window that begins at `start`.
    pub fn add_to_window(&mut self, finer: &Self, start: i64) {
        for (field, windows) in &finer.0 {
            self.add(field, 1, windows.iter().map(|(_, summary)| (start, summary.clone())));
        }
    }

    fn add(&mut self, field: &str, step: i64, parts: impl Iterator<Item = Window>) {
        add_summaries(self.0.entry(field.into()).or_default(), parts, step);
    }

    /// Stores recomputed windows, and returns those that were stored. A window that was made from fewer values than
    /// the one here is skipped, because some of its source has been lost.
    pub fn update(&mut self, recomputed: Self) -> Self {
        let mut stored = Self::default();
        for (field, candidates) in recomputed.0 {
            let windows = self.0.entry(field.clone()).or_default();
            let accepted = update_field(windows, candidates);
            if !accepted.is_empty() {
                stored.0.insert(field, accepted);
            }
        }
        stored
    }

    /// Clears the windows that start outside `counted`, apart from their [`Summary::seen`].
    pub fn count_only(&mut self, counted: &RangeInclusive<i64>) {
        for (_, summary) in self.0.values_mut().flatten().filter(|(start, _)| !counted.contains(start)) {
            *summary = Summary::uncounted(summary.seen);
        }
    }

    /// Clears one window, apart from its [`Summary::seen`].
    pub fn uncount(&mut self, field: &str, start: i64) {
        let Some(windows) = self.0.get_mut(field) else { return };
        if let Some((_, summary)) = windows.iter_mut().find(|window| window.0 == start) {
            *summary = Summary::uncounted(summary.seen);
        }
    }

    /// Drops the windows that start at `time` or later.
    pub fn truncate(&mut self, time: i64) {
        self.0.retain(|_, windows| {
            windows.truncate(windows.partition_point(|(start, _)| *start < time));
            !windows.is_empty()
        });
    }

    pub fn get(&self, field: &str, start: i64) -> Option<&Summary> {
        let windows = self.0.get(field)?;
        let at = windows.binary_search_by_key(&start, |window| window.0).ok()?;
        Some(&windows[at].1)
    }

    /// The windows of all fields, field by field.
    pub fn all(&self) -> impl Iterator<Item = &Window> {
        self.0.values().flatten()
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Like [`Self::count`], but a window with histograms counts as several.
    pub fn weight(&self) -> usize {
        self.all().map(weight_of_window).sum()
    }

    pub fn longest(&self) -> usize {
        self.0.values().map(Vec::len).max().unwrap_or(0)
    }

    /// One cell for each window that counted a value.
    pub fn aggregate(&self, aggregate: Aggregate) -> Columns {
        let cell = |(start, summary): &Window| Some((*start, summary.value(aggregate)?));
        let mut columns = Columns::default();
        for (field, windows) in &self.0 {
            let cells = Vec::from_iter(windows.iter().filter_map(cell));
            if !cells.is_empty() {
                columns.0.insert(field.clone(), cells);
            }
        }
        columns
    }
}

/// Adds summaries to one field's windows of `step`. They must be later than all that those have.
pub fn add_summaries(windows: &mut Vec<Window>, parts: impl Iterator<Item = Window>, step: i64) {
    for (time, part) in parts {
        match windows.last_mut() {
            Some((start, summary)) if time.abs_diff(*start) < step as u64 => summary.add(&part),
            _ => windows.push((time::floor(time, step), part)),
        }
    }
}

/// Like [`add_summaries`], for sorted cells.
pub fn add_cells(windows: &mut Vec<Window>, cells: &[Cell], step: i64) {
    for (time, value) in cells {
        match windows.last_mut() {
            Some((start, summary)) if time.abs_diff(*start) < step as u64 => summary.add_value(*time, value),
            _ => windows.push((time::floor(*time, step), Summary::of(*time, value))),
        }
    }
}

/// [`Windows::update`] for one field. Returns the candidates that were stored.
pub fn update_field(windows: &mut Vec<Window>, candidates: Vec<Window>) -> Vec<Window> {
    let old_count = windows.len();
    let mut accepted = Vec::with_capacity(candidates.len());
    for (start, summary) in candidates {
        match windows[..old_count].binary_search_by_key(&start, |window| window.0) {
            Ok(at) if summary.seen < windows[at].1.seen => continue,
            Ok(at) => windows[at].1 = summary.clone(),
            Err(_) => windows.push((start, summary.clone())),
        }
        accepted.push((start, summary));
    }
    windows.sort_by_key(|window| window.0);
    accepted
}

/// Its size, as a multiple of that of a window of numbers.
pub fn weight_of_window((_, summary): &Window) -> usize {
    1 + summary.heap_bytes() / size_of::<Window>()
}

/// Adds to each window those of the sorted `cells` that lie before its first value or after its last. It cannot have
/// seen those, so it grows even if its own points are gone.
pub fn extend_windows(windows: &mut [Window], cells: &[Cell], step: i64) {
    let from = |time: i64| cells.partition_point(|cell| cell.0 < time);
    for (start, stored) in windows.iter_mut().filter(|(_, summary)| summary.is_timed) {
        let Some(span) = stored.span() else { continue };
        let mut extended = Summary::EMPTY;
        for (time, value) in &cells[from(*start)..from(*span.start()).max(from(*start))] {
            extended.add_value(*time, value);
        }
        extended.add(stored);
        let end = from(start.saturating_add(step));
        for (time, value) in &cells[from(span.end().saturating_add(1)).min(end)..end] {
            extended.add_value(*time, value);
        }
        *stored = extended;
    }
}

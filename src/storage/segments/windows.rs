//! Gathers one series' windows from the segments of a tier, up to a limit.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::reader::{SegmentReader, Source};
use crate::model::{Series, Windows};
use crate::storage::pace::Pace;

#[derive(Clone)]
pub struct WindowRead<'a> {
    pub series: &'a Series,
    pub step: i64,
    /// The starts of the wanted windows. They are all of one day.
    pub range: &'a RangeInclusive<i64>,
    /// An empty list selects every field.
    fields: &'a [String],
    max_windows: usize,
    pub windows: Windows,
    /// The start of the first window that was left out to keep to the limit.
    pub rest: Option<i64>,
    seen_fields: BTreeSet<String>,
}

impl<'a> WindowRead<'a> {
    /// It stops at about `max_windows` over all fields.
    pub fn new(
        series: &'a Series,
        step: i64,
        range: &'a RangeInclusive<i64>,
        fields: &'a [String],
        max_windows: usize,
    ) -> Self {
        let windows = Windows::default();
        Self { series, step, range, fields, max_windows, windows, rest: None, seen_fields: BTreeSet::new() }
    }

    /// Add the newest segment first, as each column is taken whole from the newest that has it.
    pub async fn add<S: Source>(&mut self, reader: &SegmentReader<S>) -> Result<(), S::Error> {
        let mut count = self.windows.count();
        let mut pace = Pace::default();
        for (field, chunks) in reader.columns_of(self.series.text()).await? {
            let is_wanted = self.fields.is_empty() || self.fields.contains(&field);
            if !is_wanted || !self.seen_fields.insert(field.clone()) {
                continue;
            }
            let mut windows = reader.windows(&chunks, self.step).await?;
            windows.retain(|(start, _)| self.range.contains(start) && self.rest.is_none_or(|rest| *start < rest));
            windows.shrink_to_fit();
            count += windows.len();
            if !windows.is_empty() {
                self.windows.0.insert(field, windows);
            }
            if count > self.max_windows.saturating_mul(2) {
                count = self.shorten();
            }
            pace.yield_if_due().await;
        }
        Ok(())
    }

    /// Takes in a later read of the same windows from another place. Of two windows, the fuller one is kept.
    pub fn merge(&mut self, later: Self) {
        if self.windows.0.is_empty() {
            self.windows = later.windows;
        } else {
            self.windows.update(later.windows);
        }
        self.rest = self.rest.into_iter().chain(later.rest).min();
        if let Some(rest) = self.rest {
            self.windows.truncate(rest);
        }
    }

    /// Drops the latest windows, but never those of the first step. Returns how many are left.
    fn shorten(&mut self) -> usize {
        let mut starts = Vec::from_iter(self.windows.all().map(|window| window.0));
        starts.sort_unstable();
        let rest = starts[self.max_windows].max(starts[0].saturating_add(self.step));
        self.windows.truncate(rest);
        for windows in self.windows.0.values_mut() {
            windows.shrink_to_fit();
        }
        self.rest = Some(rest);
        self.windows.count()
    }
}

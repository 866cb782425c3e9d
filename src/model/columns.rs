//! One series' points as they are read back: a column of timed values for each field.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::wire::Damaged;
use super::{Shape, Value};

/// A time in nanoseconds and the value then.
pub type Cell = (i64, Value<'static>);

/// Cells are pushed in the order they were written; [`Columns::sort_and_dedup`] then puts them in time order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns(pub BTreeMap<String, Vec<Cell>>);

// Most values are numbers, and must not pay for the size of the rarer types.
const _: () = assert!(size_of::<Cell>() <= Columns::CELL_BYTES);

impl Columns {
    /// The memory that one cell takes, apart from a string or a histogram.
    pub const CELL_BYTES: usize = 32;

    /// What one value adds to [`Columns::weight`].
    #[inline]
    pub fn weight_of(value: &Value) -> usize {
        1 + value.heap_bytes() / Self::CELL_BYTES
    }

    pub fn push(&mut self, field: &str, time: i64, value: Value<'static>) {
        // `entry` would allocate the field's name for every cell.
        if let Some(cells) = self.0.get_mut(field) {
            cells.push((time, value));
        } else {
            self.0.insert(field.to_owned(), vec![(time, value)]);
        }
    }

    /// Adds the encoded `values` of a point.
    pub fn push_point(&mut self, time: i64, shape: &Shape, values: &[u8]) -> Result<(), Damaged> {
        for (field, value) in shape.fields(values, &mut Vec::new())? {
            self.push(field, time, value.clone().into_owned());
        }
        Ok(())
    }

    /// Adds cells of one field that were written after those already here.
    pub fn extend(&mut self, field: &str, mut cells: Vec<Cell>) {
        if let Some(column) = self.0.get_mut(field) {
            column.append(&mut cells);
        } else if !cells.is_empty() {
            self.0.insert(field.to_owned(), cells);
        }
    }

    /// Adds cells that were written after those already here.
    pub fn append(&mut self, later: Self) {
        for (field, cells) in later.0 {
            self.extend(&field, cells);
        }
    }

    /// Applies [`sort_and_dedup`] to each column.
    pub fn sort_and_dedup(&mut self) {
        for cells in self.0.values_mut() {
            sort_and_dedup(cells);
        }
    }

    /// Keeps only the cells that are within `range` and belong to `fields`. An empty `fields` means all fields.
    pub fn narrow(&mut self, range: &RangeInclusive<i64>, fields: &[String]) {
        self.0.retain(|field, cells| {
            cells.retain(|cell| range.contains(&cell.0));
            // Otherwise a few cells would keep the memory of their whole column.
            cells.shrink_to(2 * cells.len());
            !cells.is_empty() && (fields.is_empty() || fields.contains(field))
        });
    }

    /// Removes the cells up to `last` from sorted columns, and returns them.
    pub fn take_until(&mut self, last: i64) -> Self {
        let mut taken = Self::default();
        self.0.retain(|field, cells| {
            let count = cells.partition_point(|cell| cell.0 <= last);
            if count > 0 {
                taken.0.insert(field.clone(), cells.drain(..count).collect());
            }
            !cells.is_empty()
        });
        taken
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The earliest and the latest time in sorted columns.
    pub fn span(&self) -> Option<RangeInclusive<i64>> {
        let ends = || self.0.values().flat_map(|cells| [cells.first(), cells.last()]).flatten().map(|cell| cell.0);
        Some(ends().min()?..=ends().max()?)
    }

    /// The length of the longest column. There are at least that many points.
    pub fn longest(&self) -> usize {
        self.0.values().map(Vec::len).max().unwrap_or(0)
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// The memory that the columns take, in cells. A long string or a histogram counts as several cells.
    pub fn weight(&self) -> usize {
        self.0.values().flatten().map(|(_, value)| Self::weight_of(value)).sum()
    }

    /// Adds up the cells' weights in time order, and returns the time at which the total exceeds `max_weight`.
    pub fn time_of_weight(&self, max_weight: usize) -> Option<i64> {
        let cells = self.0.values().flatten();
        let mut weights = Vec::from_iter(cells.map(|(time, value)| (*time, Self::weight_of(value))));
        weights.sort();
        let mut total = 0;
        for (time, weight) in weights {
            total += weight;
            if total > max_weight {
                return Some(time);
            }
        }
        None
    }

    /// Sorted columns as points: each instant with its fields, sorted by name.
    pub fn points(&self) -> Vec<(i64, Vec<(&str, &Value<'static>)>)> {
        let mut cells = Vec::with_capacity(self.count());
        for (field, column) in &self.0 {
            cells.extend(column.iter().map(|(time, value)| (*time, field.as_str(), value)));
        }
        // The sort is stable, so the fields of one instant stay in name order.
        cells.sort_by_key(|&(time, ..)| time);
        let mut points = Vec::new();
        for instant in cells.chunk_by(|(a, ..), (b, ..)| a == b) {
            let (time, ..) = instant[0];
            let fields = instant.iter().map(|&(_, field, value)| (field, value)).collect();
            points.push((time, fields));
        }
        points
    }
}

/// Sorts cells by time. If two have the same time, the one that was written later is kept.
pub fn sort_and_dedup(cells: &mut Vec<Cell>) {
    if cells.is_sorted_by(|a, b| a.0 < b.0) {
        return;
    }
    cells.sort_by_key(|cell| cell.0);
    cells.dedup_by(|later, kept| {
        let same_instant = later.0 == kept.0;
        if same_instant {
            std::mem::swap(later, kept);
        }
        same_instant
    });
}

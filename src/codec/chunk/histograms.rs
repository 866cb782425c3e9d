//! A list of histograms, turned on its side: each bucket's counts over time are one sequence.
//!
//! Histograms with the same layout form a table, even if others come between them. A table has a column for each
//! bucket that any of its histograms has.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::{plan, read_count, sequence, spend};
use crate::model::histogram::{Histogram, IndexedCount};
use crate::model::wire::{self, Cursor, Damaged};

/// A table takes no histogram that would leave it with more places than this for each count that is not zero.
const MAX_PLACES_PER_COUNT: usize = 16;
/// That does not apply to a table with fewer places than this.
const SMALL_TABLE_PLACES: usize = 4096;

#[derive(Default)]
struct Table<'a> {
    layout: Vec<u8>,
    is_whole: bool,
    rows: Vec<&'a Histogram>,
    /// The indexes of its negative buckets, and of its positive ones.
    indexes: [BTreeSet<i32>; 2],
    filled_places: usize,
}

fn sides(histogram: &Histogram) -> [&[IndexedCount]; 2] {
    [&histogram.negative, &histogram.positive]
}

/// Writes nothing for an empty list. The count is not written.
pub fn put(out: &mut Vec<u8>, histograms: &[&Histogram]) {
    let mut tables = Vec::<Table>::new();
    let mut latest_by_layout = HashMap::<Vec<u8>, usize>::default();
    let mut table_numbers = Vec::with_capacity(histograms.len());
    for &histogram in histograms {
        let is_whole = histogram.has_whole_counts();
        let mut layout = Vec::new();
        histogram.put_layout(&mut layout, is_whole);
        let latest = latest_by_layout.get(&layout).copied();
        let number = latest.filter(|&number| tables[number].has_room_for(histogram)).unwrap_or(tables.len());
        if number == tables.len() {
            latest_by_layout.insert(layout.clone(), number);
            tables.push(Table { layout, is_whole, ..Table::default() });
        }
        tables[number].add(histogram);
        table_numbers.push(number as i64);
    }
    out.extend(plan::integers(&table_numbers));
    for table in tables {
        table.put(out);
    }
}

impl<'a> Table<'a> {
    fn has_room_for(&self, histogram: &Histogram) -> bool {
        let columns_with = |(indexes, side): (&BTreeSet<i32>, &[IndexedCount])| {
            indexes.len() + side.iter().filter(|(index, _)| !indexes.contains(index)).count()
        };
        let columns: usize = self.indexes.iter().zip(sides(histogram)).map(columns_with).sum();
        let allowed = MAX_PLACES_PER_COUNT * (self.filled_places + histogram.bucket_count());
        columns * (self.rows.len() + 1) <= allowed.max(SMALL_TABLE_PLACES)
    }

    fn add(&mut self, histogram: &'a Histogram) {
        let previous = self.rows.last().map_or([&[][..]; 2], |previous| sides(previous));
        for ((indexes, side), previous) in self.indexes.iter_mut().zip(sides(histogram)).zip(previous) {
            // Most histograms have the buckets of the one before, and comparing is quicker than inserting.
            if !side.iter().map(|bucket| bucket.0).eq(previous.iter().map(|bucket| bucket.0)) {
                indexes.extend(side.iter().map(|bucket| bucket.0));
            }
        }
        self.filled_places += histogram.bucket_count();
        self.rows.push(histogram);
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.extend(&self.layout);
        out.extend(plan::floats(&Vec::from_iter(self.rows.iter().map(|row| row.sum.to_bits() as i64))));
        self.put_counts(out, self.rows.iter().map(|row| row.zero_count));
        for (side, indexes) in self.indexes.iter().enumerate() {
            wire::put_uint(out, indexes.len() as u64);
            out.extend(plan::integers(&Vec::from_iter(indexes.iter().map(|&index| index.into()))));
            let mut unwritten = Vec::from_iter(self.rows.iter().map(|row| sides(row)[side].iter().peekable()));
            for &index in indexes {
                let buckets = unwritten.iter_mut().map(|row| row.next_if(|bucket| bucket.0 == index));
                self.put_counts(out, buckets.map(|bucket| bucket.map_or(0.0, |bucket| bucket.1)));
            }
        }
        if self.is_whole {
            let outside_buckets = self.rows.iter().map(|row| (row.count as i64).wrapping_sub(count_in_buckets(row)));
            out.extend(plan::integers(&Vec::from_iter(outside_buckets)));
        } else {
            self.put_counts(out, self.rows.iter().map(|row| row.count));
        }
    }

    fn put_counts(&self, out: &mut Vec<u8>, counts: impl Iterator<Item = f64>) {
        if self.is_whole {
            out.extend(plan::integers(&Vec::from_iter(counts.map(|count| count as i64))));
        } else {
            out.extend(plan::floats(&Vec::from_iter(counts.map(|count| count.to_bits() as i64))));
        }
    }
}

fn count_in_buckets(histogram: &Histogram) -> i64 {
    histogram.bucket_counts().fold(0, |sum, count| sum.wrapping_add(count as i64))
}

/// Reads `count` histograms, and charges their memory to `bytes_left` before it is taken.
pub fn read(input: &mut Cursor, count: usize, bytes_left: &mut usize) -> Result<Vec<Arc<Histogram>>, Damaged> {
    const MISNUMBERED: Damaged = Damaged("the tables of its histograms are misnumbered");
    spend(bytes_left, count.saturating_mul(size_of::<Histogram>()))?;
    let table_numbers = sequence::read(input, count)?;
    let mut row_counts = Vec::new();
    for &number in &table_numbers {
        if number == row_counts.len() as i64 {
            row_counts.push(0);
        }
        *row_counts.get_mut(number as usize).ok_or(MISNUMBERED)? += 1;
    }
    let mut tables = Vec::new();
    for rows in row_counts {
        tables.push(read_table(input, rows, bytes_left)?.into_iter());
    }
    table_numbers.iter().map(|&number| tables[number as usize].next().map(Arc::new).ok_or(MISNUMBERED)).collect()
}

fn read_table(input: &mut Cursor, count: usize, bytes_left: &mut usize) -> Result<Vec<Histogram>, Damaged> {
    let (empty, is_whole) = Histogram::read_layout(input)?;
    let count_of = |number: i64| if is_whole { number as f64 } else { f64::from_bits(number as u64) };
    spend(bytes_left, count.saturating_mul(size_of_val(&empty.bounds[..])))?;
    let mut rows = vec![empty; count];
    let sums = sequence::read(input, count)?;
    let zero_counts = sequence::read(input, count)?;
    let negative = read_side(input, count, count_of, bytes_left)?;
    let positive = read_side(input, count, count_of, bytes_left)?;
    let counts = sequence::read(input, count)?;
    for (at, ((row, negative), positive)) in rows.iter_mut().zip(negative).zip(positive).enumerate() {
        row.sum = f64::from_bits(sums[at] as u64);
        row.zero_count = count_of(zero_counts[at]);
        row.negative = negative;
        row.positive = positive;
        row.count = count_of(if is_whole { counts[at].wrapping_add(count_in_buckets(row)) } else { counts[at] });
        row.check_stored()?;
    }
    Ok(rows)
}

/// The negative or the positive buckets of each of a table's `rows`.
fn read_side(
    input: &mut Cursor,
    rows: usize,
    count_of: impl Fn(i64) -> f64,
    bytes_left: &mut usize,
) -> Result<Vec<Vec<IndexedCount>>, Damaged> {
    // Each column takes at least a byte.
    let columns = read_count(input, input.0.len())?;
    spend(bytes_left, columns.saturating_mul(rows).saturating_mul(size_of::<IndexedCount>()))?;
    let indexes = sequence::read(input, columns)?;
    let numbers: Vec<_> = indexes.iter().map(|_| sequence::read(input, rows)).collect::<Result<_, _>>()?;
    let buckets_of = |row: usize| {
        let filled = || indexes.iter().zip(&numbers).filter(|(_, column)| column[row] != 0);
        let mut buckets = Vec::with_capacity(filled().count());
        buckets.extend(filled().map(|(&index, column)| (index as i32, count_of(column[row]))));
        buckets
    };
    Ok((0..rows).map(buckets_of).collect())
}

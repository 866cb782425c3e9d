//! A chunk is the compressed form of a run of one field's values, or of its windows.
//!
//! Its times and its values are encoded apart, because many series have the same times. Both are turned into sequences
//! of 64-bit integers, and each sequence is stored as a small tree of transforms. `docs/reference/format/chunk.md`
//! describes the bytes.

mod bits;
mod decimal;
mod entropy;
mod form;
#[cfg(test)]
mod histogram_tests;
mod histogram_windows;
mod histograms;
mod plan;
mod sequence;
#[cfg(test)]
mod tests;
pub(super) mod values;
mod windows;

use crate::model::wire::{self, Cursor, Damaged};
use crate::model::{Cell, FloatColumn, Window, add_cells};
use values::Lanes;

/// A writer ends a chunk at this many cells or windows, so that a reader decodes little that it does not need.
pub const USUAL_MAX_CELLS: usize = 8192;
/// A writer also ends a chunk once its strings have this many bytes.
pub const USUAL_MAX_TEXT_BYTES: usize = 256 << 10;
/// Or once its histograms take this much memory.
pub const USUAL_MAX_HISTOGRAM_BYTES: usize = 2 << 20;
/// A few bytes can stand for any number of cells, so a reader refuses a chunk with more than this.
pub const MAX_CELLS: usize = 1 << 24;
/// Likewise for the memory of all its strings and histograms, repeats included.
pub const MAX_DECODED_BYTES: usize = 1 << 28;

// The byte that a chunk's values start with.
const CELLS: u8 = 0;
const WINDOWS: u8 = 1;
const WINDOWS_WITH_HISTOGRAMS: u8 = 2;

/// Times are stored in a unit of up to 10^9 ns.
const MAX_TIME_EXPONENT: u8 = 9;

const TOO_LARGE: Damaged = Damaged("it holds more than a chunk may");

/// A chunk's two parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk<B> {
    pub times: B,
    pub values: B,
}

/// Encodes times, which must be strictly rising.
pub fn encode_times(times: &[i64]) -> Vec<u8> {
    let mut out = Vec::new();
    put_times(&mut out, times);
    out
}

pub fn encode_values(cells: &[Cell]) -> Vec<u8> {
    let mut out = vec![CELLS];
    Lanes::split(cells).put(&mut out);
    out
}

pub fn encode_cells(cells: &[Cell]) -> Chunk<Vec<u8>> {
    let times = Vec::from_iter(cells.iter().map(|cell| cell.0));
    Chunk { times: encode_times(&times), values: encode_values(cells) }
}

pub fn encode_windows(windows: &[Window]) -> Chunk<Vec<u8>> {
    let has_histograms = windows.iter().any(|(_, summary)| summary.histograms.is_some());
    let mut values = vec![if has_histograms { WINDOWS_WITH_HISTOGRAMS } else { WINDOWS }];
    windows::put_numbers(&mut values, windows);
    if has_histograms {
        histogram_windows::put(&mut values, windows);
    }
    Chunk { times: windows::encode_frames(windows), values }
}

/// How many of the first `cells` belong in one chunk.
pub fn fitting(cells: &[Cell]) -> usize {
    let cells = &cells[..cells.len().min(USUAL_MAX_CELLS)];
    let mut text_bytes = 0;
    let mut histogram_bytes = 0;
    let is_last = |(_, value): &Cell| {
        text_bytes += value.text().map_or(0, str::len);
        histogram_bytes += value.histogram().map_or(0, |histogram| histogram.bytes());
        text_bytes >= USUAL_MAX_TEXT_BYTES || histogram_bytes >= USUAL_MAX_HISTOGRAM_BYTES
    };
    cells.iter().position(is_last).map_or(cells.len(), |last| last + 1)
}

/// How many of the first `windows` belong in one chunk.
pub fn fitting_windows(windows: &[Window]) -> usize {
    let windows = &windows[..windows.len().min(USUAL_MAX_CELLS)];
    let mut histogram_bytes = 0;
    let is_last = |(_, summary): &Window| {
        histogram_bytes += summary.heap_bytes();
        histogram_bytes >= USUAL_MAX_HISTOGRAM_BYTES
    };
    windows.iter().position(is_last).map_or(windows.len(), |last| last + 1)
}

pub fn decode_times(times: &[u8]) -> Result<Vec<i64>, Damaged> {
    read_times(&mut Cursor(times), MAX_CELLS)
}

/// The values of a chunk of `count` cells, without the text of any string.
pub fn decode_floats(values: &[u8], count: usize) -> Result<FloatColumn, Damaged> {
    values::read_floats(&mut cell_values(values)?, count)
}

/// Whether a chunk with these values holds cells, and not windows.
pub fn has_cells(values: &[u8]) -> bool {
    cell_values(values).is_ok()
}

fn cell_values(values: &[u8]) -> Result<Cursor<'_>, Damaged> {
    match values {
        [CELLS, values @ ..] => Ok(Cursor(values)),
        _ => Err(Damaged("a chunk holds an unknown kind of value")),
    }
}

impl<B: AsRef<[u8]>> Chunk<B> {
    /// Its cells, in time order.
    pub fn cells(&self) -> Result<Vec<Cell>, Damaged> {
        let mut bytes_left = MAX_DECODED_BYTES;
        values::read(&mut cell_values(self.values.as_ref())?, &decode_times(self.times.as_ref())?, &mut bytes_left)
    }

    /// Adds its windows to the earlier ones of its column. A tier keeps samples where those are smaller than their
    /// windows, and the windows of `step` are then computed here.
    pub fn add_windows_to(&self, earlier: &mut Vec<Window>, step: i64) -> Result<(), Damaged> {
        match self.values.as_ref() {
            [WINDOWS, numbers @ ..] => earlier.extend(windows::decode(self.times.as_ref(), &mut Cursor(numbers))?),
            [WINDOWS_WITH_HISTOGRAMS, rest @ ..] => {
                let mut input = Cursor(rest);
                let mut windows = windows::decode(self.times.as_ref(), &mut input)?;
                histogram_windows::read(&mut input, &mut windows)?;
                earlier.extend(windows);
            }
            _ => add_cells(earlier, &self.cells()?, step),
        }
        Ok(())
    }
}

/// Subtracts `amount` from what is `left` of a limit, and fails if too little is left.
pub(super) fn spend(left: &mut usize, amount: usize) -> Result<(), Damaged> {
    *left = left.checked_sub(amount).ok_or(TOO_LARGE)?;
    Ok(())
}

pub(super) fn read_count(input: &mut Cursor, max_count: usize) -> Result<usize, Damaged> {
    let count = usize::try_from(input.uint()?).ok();
    count.filter(|&count| count <= max_count).ok_or(Damaged("a count is too large"))
}

/// Writes the times in the largest power of ten that divides them all.
fn put_times(out: &mut Vec<u8>, times: &[i64]) {
    let mut exponent = MAX_TIME_EXPONENT;
    let mut unit = 10_i64.pow(exponent.into());
    for time in times {
        while time % unit != 0 {
            exponent -= 1;
            unit /= 10;
        }
    }
    let scaled = Vec::from_iter(times.iter().map(|time| time / unit));
    wire::put_uint(out, times.len() as u64);
    out.push(exponent);
    out.extend(plan::times(&scaled));
}

pub(super) fn read_times(input: &mut Cursor, max_count: usize) -> Result<Vec<i64>, Damaged> {
    let count = read_count(input, max_count)?;
    let exponent = read_count(input, MAX_TIME_EXPONENT.into())?;
    let unit = 10_i64.pow(exponent as u32);
    let mut times = sequence::read(input, count)?;
    for time in &mut times {
        *time = time.checked_mul(unit).ok_or(Damaged("a time is out of range"))?;
    }
    if !times.is_sorted_by(|a, b| a < b) {
        return Err(Damaged("its times are out of order"));
    }
    Ok(times)
}

//! One histogram as bytes, in a batch, a journal or the spool. docs/reference/format/rows.md has the layout.

use super::{Histogram, IndexedCount, ResetHint};
use crate::model::wire::{self, Cursor, Damaged};

// The bits of the first byte.
const HINT: u8 = 0b11;
const INTEGER: u8 = 0b100;
/// Its counts are written as variable-length integers, and not as floats.
const WHOLE: u8 = 0b1000;

const INVALID: Damaged = Damaged("a histogram is invalid");

impl Histogram {
    #[inline(never)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let is_whole = self.has_whole_counts();
        self.put_layout(out, is_whole);
        out.extend(self.sum.to_le_bytes());
        put_count(out, self.count, is_whole);
        put_count(out, self.zero_count, is_whole);
        for side in [&self.negative, &self.positive] {
            wire::put_uint(out, side.len() as u64);
            let mut previous = 0;
            for &(index, count) in side {
                wire::put_int(out, index.wrapping_sub(previous).into());
                put_count(out, count, is_whole);
                previous = index;
            }
        }
    }

    #[inline(never)]
    pub fn decode(input: &mut Cursor) -> Result<Self, Damaged> {
        let (mut histogram, is_whole) = Self::read_layout(input)?;
        histogram.sum = f64::from_le_bytes(input.array()?);
        histogram.count = read_count(input, is_whole)?;
        histogram.zero_count = read_count(input, is_whole)?;
        histogram.negative = read_side(input, is_whole)?;
        histogram.positive = read_side(input, is_whole)?;
        histogram.check_stored()?;
        Ok(histogram)
    }

    /// Writes what seldom changes within a series. `is_whole` says how the counts that follow are written.
    pub fn put_layout(&self, out: &mut Vec<u8>, is_whole: bool) {
        out.push(self.hint as u8 | if self.is_integer { INTEGER } else { 0 } | if is_whole { WHOLE } else { 0 });
        wire::put_int(out, self.schema.into());
        if self.is_custom() {
            wire::put_uint(out, self.bounds.len() as u64);
            out.extend(self.bounds.iter().flat_map(|bound| bound.to_le_bytes()));
        } else {
            out.extend(self.zero_threshold.to_le_bytes());
        }
    }

    /// An empty histogram with the layout, and whether the counts that follow are whole.
    pub fn read_layout(input: &mut Cursor) -> Result<(Self, bool), Damaged> {
        let flags = input.byte()?;
        if flags & !(HINT | INTEGER | WHOLE) != 0 {
            return Err(INVALID);
        }
        let mut histogram = Self {
            schema: input.int()?.try_into().map_err(|_| INVALID)?,
            hint: ResetHint::ALL[usize::from(flags & HINT)],
            is_integer: flags & INTEGER != 0,
            ..Self::default()
        };
        if histogram.is_custom() {
            let length = read_length(input)?;
            let (bounds, _) = input.take(length * size_of::<f64>())?.as_chunks();
            histogram.bounds = bounds.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect();
        } else {
            histogram.zero_threshold = f64::from_le_bytes(input.array()?);
        }
        Ok((histogram, flags & WHOLE != 0))
    }

    /// Fails unless arithmetic can rely on its buckets.
    pub fn check_stored(&self) -> Result<(), Damaged> {
        self.check_buckets().map_err(|_| INVALID)
    }
}

fn put_count(out: &mut Vec<u8>, count: f64, is_whole: bool) {
    if is_whole { wire::put_uint(out, count as u64) } else { out.extend(count.to_le_bytes()) }
}

fn read_count(input: &mut Cursor, is_whole: bool) -> Result<f64, Damaged> {
    Ok(if is_whole { input.uint()? as f64 } else { f64::from_le_bytes(input.array()?) })
}

/// The length of a list, each of whose items takes at least a byte.
fn read_length(input: &mut Cursor) -> Result<usize, Damaged> {
    usize::try_from(input.uint()?).ok().filter(|&length| length <= input.0.len()).ok_or(INVALID)
}

fn read_side(input: &mut Cursor, is_whole: bool) -> Result<Vec<IndexedCount>, Damaged> {
    let length = read_length(input)?;
    let mut buckets = Vec::with_capacity(length);
    let mut index = 0_i32;
    for _ in 0..length {
        index = index.wrapping_add(input.int()? as i32);
        buckets.push((index, read_count(input, is_whole)?));
    }
    Ok(buckets)
}

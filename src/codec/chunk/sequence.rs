//! The stored forms of a sequence of integers, and how to read them. [`super::plan`] chooses among them.
//!
//! Arithmetic wraps, so every transform is exact over the whole range. The count comes from the context, and an
//! empty sequence takes no bytes.

use super::decimal::Scale;
use super::{bits, entropy, read_count};
use crate::model::wire::{Cursor, Damaged};

pub const CONSTANT: u8 = 0;
pub const BITS: u8 = 1;
pub const PCO: u8 = 2;
pub const DELTA: u8 = 3;
pub const SCALED: u8 = 4;
pub const GRID: u8 = 5;
pub const RUNS: u8 = 6;
pub const SPARSE: u8 = 7;
pub const DICTIONARY: u8 = 8;
pub const DECIMAL: u8 = 9;
pub const BURSTS: u8 = 10;

/// Bounds on one tree, which keep the stack, memory and time of a read in proportion to its count.
const MAX_DEPTH: u8 = 12;
const MAX_NODES: u8 = 64;

pub fn read(input: &mut Cursor, count: usize) -> Result<Vec<i64>, Damaged> {
    Reader { input, nodes: 0 }.node(count, 1)
}

pub fn entry<T>(table: &[T], index: i64) -> Result<&T, Damaged> {
    usize::try_from(index).ok().and_then(|index| table.get(index)).ok_or(Damaged("an index is out of range"))
}

struct Reader<'a, 'b> {
    input: &'a mut Cursor<'b>,
    nodes: u8,
}

impl Reader<'_, '_> {
    fn node(&mut self, count: usize, depth: u8) -> Result<Vec<i64>, Damaged> {
        if count == 0 {
            return Ok(Vec::new());
        }
        self.nodes += 1;
        if depth > MAX_DEPTH || self.nodes > MAX_NODES {
            return Err(Damaged("a sequence has too many transforms"));
        }
        let below = depth + 1;
        match self.input.byte()? {
            CONSTANT => Ok(vec![self.input.int()?; count]),
            BITS => bits::read(self.input, count),
            PCO => entropy::read(self.input, count),
            DELTA => {
                let first = self.input.int()?;
                Ok(running_sums(first, &self.node(count - 1, below)?))
            }
            SCALED => {
                let (offset, factor) = (self.input.int()?, self.input.int()?);
                Ok(self.node(count, below)?.into_iter().map(|x| x.wrapping_mul(factor).wrapping_add(offset)).collect())
            }
            GRID => {
                let (origin, step) = (self.input.int()?, self.input.int()?);
                self.pairs(count, below, |slot, offset| {
                    slot.wrapping_mul(step).wrapping_add(origin).wrapping_add(offset)
                })
            }
            RUNS => {
                let runs = read_count(self.input, count)?;
                expand_runs(&self.node(runs, below)?, &self.node(runs, below)?, count)
            }
            SPARSE => {
                let (usual, others) = (self.input.int()?, read_count(self.input, count)?);
                scatter(&self.node(others, below)?, &self.node(others, below)?, vec![usual; count])
            }
            DICTIONARY => {
                let size = read_count(self.input, count)?;
                let entries = self.node(size, below)?;
                self.node(count, below)?.into_iter().map(|index| entry(&entries, index).copied()).collect()
            }
            DECIMAL => {
                let scale = Scale::from_byte(self.input.byte()?)?;
                self.pairs(count, below, |digits, error| scale.float_bits(digits).wrapping_add(error))
            }
            BURSTS => {
                let (width, calm) = (self.input.byte()?, read_count(self.input, count)?);
                interleave(&self.node(calm, below)?, &self.node(count - calm, below)?, width.into())
            }
            _ => Err(Damaged("a sequence has an unknown form")),
        }
    }

    fn pairs(&mut self, count: usize, depth: u8, join: impl Fn(i64, i64) -> i64) -> Result<Vec<i64>, Damaged> {
        let (left, right) = (self.node(count, depth)?, self.node(count, depth)?);
        Ok(left.into_iter().zip(right).map(|(a, b)| join(a, b)).collect())
    }
}

fn running_sums(mut sum: i64, deltas: &[i64]) -> Vec<i64> {
    let add = |delta: &i64| {
        sum = sum.wrapping_add(*delta);
        sum
    };
    [0].iter().chain(deltas).map(add).collect()
}

fn expand_runs(lengths: &[i64], values: &[i64], count: usize) -> Result<Vec<i64>, Damaged> {
    const MISCOUNTED: Damaged = Damaged("runs do not add up to their count");
    let mut out = Vec::with_capacity(count);
    for (&length, &value) in lengths.iter().zip(values) {
        let length = usize::try_from(length).ok().filter(|&length| length <= count - out.len()).ok_or(MISCOUNTED)?;
        out.resize(out.len() + length, value);
    }
    if out.len() == count { Ok(out) } else { Err(MISCOUNTED) }
}

fn scatter(gaps: &[i64], values: &[i64], mut out: Vec<i64>) -> Result<Vec<i64>, Damaged> {
    let mut slots = out.iter_mut();
    for (&gap, &value) in gaps.iter().zip(values) {
        *usize::try_from(gap).ok().and_then(|gap| slots.nth(gap)).ok_or(Damaged("a gap passes the end"))? = value;
    }
    Ok(out)
}

fn interleave(calm: &[i64], busy: &[i64], width: u32) -> Result<Vec<i64>, Damaged> {
    let count = calm.len() + busy.len();
    let (mut out, mut parts, mut part) = (Vec::with_capacity(count), [calm.iter(), busy.iter()], 0);
    for _ in 0..count {
        let number = *parts[part].next().ok_or(Damaged("bursts do not add up to their count"))?;
        out.push(number);
        part = usize::from(bits::magnitude(number) > width);
    }
    Ok(out)
}

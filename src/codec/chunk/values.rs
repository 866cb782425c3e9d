//! A column's values: the type of each cell, then the cells of each type as one sequence.

use std::io::Read;
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use foldhash::HashMap;

use super::{MAX_DECODED_BYTES, histograms, plan, read_count, sequence, spend};
use crate::model::wire::{self, Cursor, Damaged};
use crate::model::{Cell, FloatColumn, Histogram, Value, float_of};

const FLOAT: usize = 0;
const INT: usize = 1;
const UINT: usize = 2;
const BOOL: usize = 3;
const STR: usize = 4;
/// The types before this one have a lane.
const HISTOGRAM: usize = 5;
const TYPES: usize = 6;

/// Setting up deflate costs more than it could save on less text than this.
const DEFLATE_FROM_BYTES: usize = 128;

/// A column's values, split into one sequence of integers (a lane) for each type.
#[derive(Default)]
pub struct Lanes<'a> {
    /// The type of each cell.
    types: Vec<i64>,
    /// By type: a float's bits, an integer, 0 or 1, or an index into `texts`.
    numbers: [Vec<i64>; HISTOGRAM],
    /// The distinct strings.
    texts: Vec<&'a str>,
    histograms: Vec<&'a Histogram>,
}

impl<'a> Lanes<'a> {
    pub fn split(cells: &'a [Cell]) -> Self {
        let mut lanes = Self { types: Vec::with_capacity(cells.len()), ..Self::default() };
        if cells.iter().all(|(_, value)| matches!(value, Value::Float(_))) {
            let bits = |(_, value): &Cell| if let Value::Float(x) = value { x.to_bits() as i64 } else { 0 };
            lanes.types.resize(cells.len(), FLOAT as i64);
            lanes.numbers[FLOAT].extend(cells.iter().map(bits));
            return lanes;
        }
        let mut known_texts = HashMap::default();
        for (_, value) in cells {
            let (kind, number) = match value {
                Value::Float(x) => (FLOAT, x.to_bits() as i64),
                Value::Int(x) => (INT, *x),
                Value::UInt(x) => (UINT, *x as i64),
                Value::Bool(x) => (BOOL, i64::from(*x)),
                Value::Str(text) => {
                    let index = known_texts.entry(text).or_insert_with(|| {
                        lanes.texts.push(text);
                        lanes.texts.len() - 1
                    });
                    (STR, *index as i64)
                }
                Value::Histogram(histogram) => {
                    lanes.types.push(HISTOGRAM as i64);
                    lanes.histograms.push(histogram);
                    continue;
                }
            };
            if lanes.numbers[kind].is_empty() {
                lanes.numbers[kind].reserve(cells.len() - lanes.types.len());
            }
            lanes.types.push(kind as i64);
            lanes.numbers[kind].push(number);
        }
        lanes
    }

    /// Reads all but the texts, and also returns the histograms.
    fn read(input: &mut Cursor, count: usize, bytes_left: &mut usize) -> Result<(Self, Vec<Arc<Histogram>>), Damaged> {
        let mut lanes = Self { types: sequence::read(input, count)?, ..Self::default() };
        let counts = count_types(&lanes.types)?;
        for (lane, count) in lanes.numbers.iter_mut().zip(counts) {
            *lane = sequence::read(input, count)?;
        }
        Ok((lanes, histograms::read(input, counts[HISTOGRAM], bytes_left)?))
    }

    /// The values in the order of their cells. `text_at` looks up a string.
    fn values(
        &self,
        histograms: &[Arc<Histogram>],
        text_at: impl Fn(usize) -> String,
    ) -> impl Iterator<Item = Value<'static>> {
        let mut taken = [0; TYPES];
        self.types.iter().map(move |&kind| {
            let kind = kind as usize;
            let place = taken[kind];
            taken[kind] += 1;
            if kind == HISTOGRAM {
                return Value::Histogram(histograms[place].clone());
            }
            let number = self.numbers[kind][place];
            match kind {
                FLOAT => Value::Float(f64::from_bits(number as u64)),
                INT => Value::Int(number),
                UINT => Value::unsigned(number as u64),
                BOOL => Value::Bool(number != 0),
                _ => Value::Str(text_at(number as usize).into()),
            }
        })
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend(plan::integers(&self.types));
        for (kind, numbers) in self.numbers.iter().enumerate() {
            out.extend(if kind == FLOAT { plan::floats(numbers) } else { plan::integers(numbers) });
        }
        if !self.histograms.is_empty() {
            histograms::put(out, &self.histograms);
        }
        if !self.texts.is_empty() {
            put_texts(out, &self.texts);
        }
    }
}

/// Reads a value for each of `times`, charging strings and histograms to `bytes_left` before they are copied.
pub fn read(input: &mut Cursor, times: &[i64], bytes_left: &mut usize) -> Result<Vec<Cell>, Damaged> {
    let (lanes, histograms) = Lanes::read(input, times.len(), bytes_left)?;
    if lanes.numbers[FLOAT].len() == times.len() {
        let cell = |(&time, &bits): (&i64, &i64)| (time, Value::Float(f64::from_bits(bits as u64)));
        return Ok(times.iter().zip(&lanes.numbers[FLOAT]).map(cell).collect());
    }
    let text_indexes = &lanes.numbers[STR];
    let texts = if text_indexes.is_empty() { Vec::new() } else { read_texts(input, text_indexes.len(), *bytes_left)? };
    for &index in text_indexes {
        spend(bytes_left, sequence::entry(&texts, index)?.len())?;
    }
    Ok(times.iter().copied().zip(lanes.values(&histograms, |index| texts[index].clone())).collect())
}

/// Reads `count` values as floats, without decoding the text of any string.
pub fn read_floats(input: &mut Cursor, count: usize) -> Result<FloatColumn, Damaged> {
    let mut after_types = Cursor(input.0);
    if sequence::take_constant(&mut after_types) == Some(FLOAT as i64) {
        let bits = sequence::read(&mut after_types, count)?;
        let floats = bits.iter().map(|&bits| f64::from_bits(bits as u64)).collect();
        return Ok(FloatColumn { floats, histograms: Vec::new() });
    }
    let mut bytes_left = MAX_DECODED_BYTES;
    let (lanes, histograms) = Lanes::read(input, count, &mut bytes_left)?;
    let floats = lanes.values(&histograms, |_| String::new()).map(|value| float_of(&value)).collect();
    let places = (0..count).filter(|&place| lanes.types[place] == HISTOGRAM as i64);
    Ok(FloatColumn {
        floats,
        histograms: histograms.into_iter().zip(places).map(|(own, place)| (place, own)).collect(),
    })
}

fn count_types(types: &[i64]) -> Result<[usize; TYPES], Damaged> {
    let mut counts = [0; TYPES];
    if types.iter().fold(0, |all, kind| all | kind) == FLOAT as i64 {
        counts[FLOAT] = types.len();
        return Ok(counts);
    }
    counts = std::array::from_fn(|kind| types.iter().filter(|&&x| x == kind as i64).count());
    if counts.iter().sum::<usize>() != types.len() {
        return Err(Damaged("a value has an unknown type"));
    }
    Ok(counts)
}

/// Writes the number of texts, their lengths, and then all their bytes, deflated if that makes them shorter.
fn put_texts(out: &mut Vec<u8>, texts: &[&str]) {
    let lengths = Vec::from_iter(texts.iter().map(|text| text.len() as i64));
    let joined = texts.concat().into_bytes();
    let stored = deflate_if_shorter(&joined).unwrap_or(joined);
    wire::put_uint(out, texts.len() as u64);
    out.extend(plan::integers(&lengths));
    wire::put_bytes(out, &stored);
}

fn deflate_if_shorter(bytes: &[u8]) -> Option<Vec<u8>> {
    if bytes.len() < DEFLATE_FROM_BYTES {
        return None;
    }
    let mut deflated = Vec::new();
    DeflateEncoder::new(bytes, Compression::default()).read_to_end(&mut deflated).ok()?;
    (deflated.len() < bytes.len()).then_some(deflated)
}

fn read_texts(input: &mut Cursor, max_count: usize, max_bytes: usize) -> Result<Vec<String>, Damaged> {
    let count = read_count(input, max_count)?;
    let lengths = sequence::read(input, count)?;
    let mut left = max_bytes;
    for &length in &lengths {
        spend(&mut left, usize::try_from(length).unwrap_or(usize::MAX))?;
    }
    let total = max_bytes - left;

    let mut joined = input.bytes()?;
    let mut inflated = Vec::new();
    // No flag says that the bytes are deflated: they are if they are fewer than the lengths add up to.
    if joined.len() < total {
        let mut reader = DeflateDecoder::new(joined).take(total as u64 + 1);
        reader.read_to_end(&mut inflated).map_err(|_| Damaged("its strings do not inflate"))?;
        joined = &inflated;
    }
    if joined.len() != total {
        return Err(Damaged("its strings differ from their stated lengths"));
    }

    let mut joined = Cursor(joined);
    let mut texts = Vec::with_capacity(count);
    for length in lengths {
        let bytes = joined.take(length as usize)?;
        let text = str::from_utf8(bytes).map_err(|_| Damaged("a text is not UTF-8"))?;
        texts.push(text.to_owned());
    }
    Ok(texts)
}

//! The windows of one field. Each number is stored as its difference from what the others predict, so the minimum and
//! the maximum of a rising counter take no room.

use super::decimal::Scale;
use super::{MAX_CELLS, plan, put_times, read_times, sequence};
use crate::model::wire::{self, Cursor, Damaged};
use crate::model::{LeftOut, Number, Summary, Window};

// A window's numbers, in the order in which they are stored.
const FIRST: usize = 0;
const LAST: usize = 1;
const MIN: usize = 2;
const MAX: usize = 3;
const SUM: usize = 4;
const BEFORE_RESETS: usize = 5;
const NUMBERS: usize = 6;

// The types of a number.
const FLOAT: i64 = 0;
const INT: i64 = 1;
const UINT: i64 = 2;

/// In place of a scale: the digits of a float are its bits.
const NO_SCALE: u8 = 0x7f;
/// Added to the number of a window's [`LeftOut`] if the times of its first and last value are unknown.
const UNTIMED: i64 = 4;
/// Likewise if two of its values are less than a millisecond apart.
const CROWDED: i64 = 8;
const LEFT_OUT: [LeftOut; 3] = [LeftOut::Nothing, LeftOut::Strings, LeftOut::Unknown];

/// One number, as three integers that are mostly small or zero.
#[derive(Clone, Copy)]
struct Split {
    kind: i64,
    digits: i64,
    /// What the float that the digits spell lacks, in its bits.
    error: i64,
}

/// Encodes all that windows have besides their numbers. The series of one host usually have the same frames.
pub fn encode_frames(windows: &[Window]) -> Vec<u8> {
    let mut out = Vec::new();
    put_times(&mut out, &Vec::from_iter(windows.iter().map(|window| window.0)));
    let frames = Vec::from_iter(windows.iter().map(frame));
    for part in 0..5 {
        out.extend(plan::integers(&Vec::from_iter(frames.iter().map(|frame| frame[part]))));
    }
    out
}

fn frame((start, summary): &Window) -> [i64; 5] {
    let untimed = if summary.is_timed { 0 } else { UNTIMED };
    let crowded = if summary.is_crowded { CROWDED } else { 0 };
    let flags = summary.left_out as i64 + untimed + crowded;
    let delay = if summary.count == 0 { 0 } else { summary.first_time.wrapping_sub(*start) };
    let span = summary.last_time.wrapping_sub(summary.first_time);
    [summary.seen as i64, (summary.seen - summary.count) as i64, flags, delay, span]
}

fn window_of_frame(start: i64, [seen, uncounted, flags, delay, span]: [i64; 5]) -> Result<Window, Damaged> {
    let count = (seen as u64).checked_sub(uncounted as u64).ok_or(Damaged("a window's counts disagree"))?;
    let first_time = if count == 0 { 0 } else { start.wrapping_add(delay) };
    let summary = Summary {
        count,
        left_out: *sequence::entry(&LEFT_OUT, flags & !(UNTIMED | CROWDED))?,
        is_timed: flags & UNTIMED == 0,
        is_crowded: flags & CROWDED != 0,
        first_time,
        last_time: first_time.wrapping_add(span),
        ..Summary::uncounted(seen as u64)
    };
    Ok((start, summary))
}

pub fn put_numbers(out: &mut Vec<u8>, windows: &[Window]) {
    let scale = choose_scale(windows);
    let usual_kind = windows.first().map_or(FLOAT, |(_, summary)| split(summary.first, scale).kind);
    let start = windows.first().map_or(0, |(_, summary)| split(summary.first, scale).digits);

    let mut lanes = vec![Vec::new(); 3 * NUMBERS];
    let mut previous_last = start;
    for (_, summary) in windows {
        let Summary { first, last, min, max, sum, before_resets, .. } = *summary;
        let parts = [first, last, min, max, sum, Number::Float(before_resets)].map(|number| split(number, scale));
        let digits = parts.map(|part| part.digits);
        for (place, part) in parts.iter().enumerate() {
            lanes[3 * place].push(part.kind ^ expected_kind(place, usual_kind));
            lanes[3 * place + 1].push(part.digits.wrapping_sub(predict(place, &digits, previous_last, summary.count)));
            lanes[3 * place + 2].push(part.error);
        }
        previous_last = digits[LAST];
    }

    let stored = Vec::from_iter(lanes.iter().enumerate().filter(|(_, lane)| lane.iter().any(|&number| number != 0)));
    out.push(scale.map_or(NO_SCALE, Scale::to_byte));
    out.push(usual_kind as u8);
    wire::put_int(out, start);
    wire::put_uint(out, stored.iter().map(|(number, _)| 1 << number).sum());
    for (_, lane) in stored {
        out.extend(plan::integers(lane));
    }
}

pub fn decode(frames: &[u8], input: &mut Cursor) -> Result<Vec<Window>, Damaged> {
    let mut windows = decode_frames(frames)?;
    let scale = match input.byte()? {
        NO_SCALE => None,
        byte => Some(Scale::from_byte(byte)?),
    };
    let usual_kind = i64::from(input.byte()?);
    let mut previous_last = input.int()?;
    let stored = input.uint()?;
    let mut lanes = vec![Vec::new(); 3 * NUMBERS];
    for (number, lane) in lanes.iter_mut().enumerate() {
        if stored >> number & 1 == 1 {
            *lane = sequence::read(input, windows.len())?;
        }
    }

    for (index, (_, summary)) in windows.iter_mut().enumerate() {
        let from_lane = |number: usize| lanes[number].get(index).copied().unwrap_or(0);
        let mut digits = [0; NUMBERS];
        let mut numbers = [Number::ZERO; NUMBERS];
        for place in 0..NUMBERS {
            let predicted = predict(place, &digits, previous_last, summary.count);
            digits[place] = predicted.wrapping_add(from_lane(3 * place + 1));
            let kind = from_lane(3 * place) ^ expected_kind(place, usual_kind);
            numbers[place] = join(Split { kind, digits: digits[place], error: from_lane(3 * place + 2) }, scale)?;
        }
        previous_last = digits[LAST];
        let [first, last, min, max, sum, before_resets] = numbers;
        *summary =
            Summary { first, last, min, max, sum, before_resets: before_resets.float(), histograms: None, ..*summary };
    }
    Ok(windows)
}

fn decode_frames(frames: &[u8]) -> Result<Vec<Window>, Damaged> {
    let mut input = Cursor(frames);
    let starts = read_times(&mut input, MAX_CELLS / 8)?;
    let mut parts: [Vec<i64>; 5] = Default::default();
    for part in &mut parts {
        *part = sequence::read(&mut input, starts.len())?;
    }
    let window = |(index, &start): (usize, &i64)| window_of_frame(start, parts.each_ref().map(|part| part[index]));
    starts.iter().enumerate().map(window).collect()
}

/// The digits that are expected at `place`. Only the `digits` before that place are looked at.
fn predict(place: usize, digits: &[i64; NUMBERS], previous_last: i64, count: u64) -> i64 {
    match place {
        FIRST => previous_last,
        LAST => digits[FIRST],
        MIN => digits[FIRST].min(digits[LAST]),
        MAX => digits[FIRST].max(digits[LAST]),
        SUM => {
            let twice_the_mean = i128::from(digits[FIRST]) + i128::from(digits[LAST]);
            (twice_the_mean.wrapping_mul(count.into()) >> 1) as i64
        }
        _ => 0,
    }
}

fn expected_kind(place: usize, usual_kind: i64) -> i64 {
    if place == BEFORE_RESETS { FLOAT } else { usual_kind }
}

/// `None` if most of the floats did not begin as decimals.
fn choose_scale(windows: &[Window]) -> Option<Scale> {
    let mut floats = Vec::new();
    for (_, summary) in windows {
        for number in [summary.first, summary.last, summary.min, summary.max] {
            if let Number::Float(float) = number {
                floats.push(float.to_bits() as i64);
            }
        }
    }
    if floats.is_empty() { Some(Scale::WHOLE) } else { Scale::fit(&plan::sample(floats.len(), |at| floats[at])) }
}

fn split(number: Number, scale: Option<Scale>) -> Split {
    match number {
        Number::Int(integer) => {
            let kind = if integer > i64::MAX.into() { UINT } else { INT };
            Split { kind, digits: integer as i64, error: 0 }
        }
        Number::Float(float) => {
            let bits = float.to_bits() as i64;
            let Some(scale) = scale else { return Split { kind: FLOAT, digits: bits, error: 0 } };
            let digits = scale.digits(bits).unwrap_or(0);
            Split { kind: FLOAT, digits, error: scale.error(bits, digits) }
        }
    }
}

fn join(Split { kind, digits, error }: Split, scale: Option<Scale>) -> Result<Number, Damaged> {
    match kind {
        FLOAT => {
            let bits = scale.map_or(digits, |scale| scale.float_bits(digits)).wrapping_add(error);
            Ok(Number::Float(f64::from_bits(bits as u64)))
        }
        INT => Ok(Number::Int(digits.into())),
        UINT => Ok(Number::Int((digits as u64).into())),
        _ => Err(Damaged("a value has an unknown type")),
    }
}

//! Chooses how to store a sequence. Any choice reads back exactly, so all of this may change within a version.
//!
//! The stages run in a fixed order, which bounds the tree: runs, dictionary, decimals, common divisor, grid, deltas,
//! bursts, sparse, code. Most decide from a sample or an estimate; a second candidate is built only if it might win.

use std::borrow::Cow;

use foldhash::HashMap;

use super::bits::{self, Code};
use super::decimal::Scale;
use super::entropy;
use super::sequence::{BURSTS, CONSTANT, DECIMAL, DELTA, DICTIONARY, GRID, RUNS, SCALED, SPARSE};
use crate::model::wire;

/// How many numbers an estimate looks at.
const SAMPLE: usize = 32;
/// Below this count, a transform with two parts costs more in headers than it saves.
const SHORT: usize = 8;
/// About what those headers take.
const HEADERS_BYTES: usize = 12;
const WORTH_A_SECOND_TRY_BYTES: usize = 32;
/// The largest dictionary that is ordered by frequency.
const RANKED_ENTRIES: usize = 64;
/// The sum of squares, in bits, that a split into bursts must explain. Chance alone seldom reaches it.
const BURST_EVIDENCE: f32 = 100.0;
/// From this size on, pco's fixed cost is small, and it may find clusters that the estimate cannot see.
const ALWAYS_PCO_BITS: usize = 8192;

type Stage = fn(&[i64]) -> Vec<u8>;

pub fn integers(numbers: &[i64]) -> Vec<u8> {
    repeats(numbers, divided)
}

/// Takes the floats' bits.
pub fn floats(numbers: &[i64]) -> Vec<u8> {
    match trivial(numbers) {
        // Both forms of one float hold for any count.
        Some(constant) if !numbers.is_empty() => shorter(constant, decimals(&numbers[..1])),
        _ => repeats(numbers, decimals),
    }
}

/// Takes rising times.
pub fn times(numbers: &[i64]) -> Vec<u8> {
    let plain = divided(numbers);
    match grid(numbers, plain.len()) {
        Some(gridded) => shorter(plain, gridded),
        None => plain,
    }
}

fn repeats(numbers: &[i64], next: Stage) -> Vec<u8> {
    if let Some(done) = trivial(numbers) {
        return done;
    }
    let changes = numbers.windows(2).filter(|pair| pair[0] != pair[1]).count();
    if numbers.len() < SHORT || changes > numbers.len() / 2 {
        return tabled(numbers, next);
    }
    let (lengths, values): (Vec<_>, Vec<_>) = numbers.chunk_by(i64::eq).map(|run| (run.len() as i64, run[0])).unzip();
    let mut out = vec![RUNS];
    wire::put_uint(&mut out, values.len() as u64);
    out.extend(residuals(&lengths));
    out.extend(tabled(&values, next));
    out
}

fn tabled(numbers: &[i64], next: Stage) -> Vec<u8> {
    let plain = next(numbers);
    match dictionary(numbers, next, plain.len()) {
        Some(tabled) => shorter(plain, tabled),
        None => plain,
    }
}

/// For a few distinct values that lie far apart or carry noise.
fn dictionary(numbers: &[i64], next: Stage, to_beat: usize) -> Option<Vec<u8>> {
    if numbers.len() < SHORT || to_beat * 8 < numbers.len() {
        return None;
    }
    let most = numbers.len() / 2;
    let mut counts = HashMap::with_capacity_and_hasher(most.min(1024), Default::default());
    for &number in numbers {
        *counts.entry(number).or_insert(0_i64) += 1;
        if counts.len() > most {
            return None;
        }
    }
    let total = numbers.len() as f32;
    let index_bits: usize = counts.values().map(|&count| (count as f32 * (total / count as f32).log2()) as usize).sum();
    if index_bits / 8 + counts.len() / 2 + HEADERS_BYTES >= to_beat {
        return None;
    }
    let mut entries: Vec<i64> = counts.keys().copied().collect();
    entries.sort_unstable();
    // In value order the entries are cheap; with the commonest first, the indices are.
    if entries.len() <= RANKED_ENTRIES {
        entries.sort_by_key(|entry| -counts[entry]);
    }
    counts.extend(entries.iter().copied().zip(0..));
    let mut out = vec![DICTIONARY];
    wire::put_uint(&mut out, entries.len() as u64);
    out.extend(next(&entries));
    out.extend(predicted(&numbers.iter().map(|number| counts[number]).collect::<Vec<_>>()));
    Some(out)
}

fn decimals(floats: &[i64]) -> Vec<u8> {
    let Some(scale) = Scale::fit(&sample(floats.len(), |at| floats[at])) else {
        return divided(floats);
    };
    let (digits, errors) = scale.split(floats);
    let mut out = vec![DECIMAL, scale.to_byte()];
    out.extend(divided(&digits));
    out.extend(residuals(&errors));
    // Floats widened from 32 bits, or with all their digits in use, only look like long decimals.
    if out.len() > floats.len() * 3 { shorter(out, divided(floats)) } else { out }
}

/// Takes out a divisor that all the differences share, such as a page size.
fn divided(numbers: &[i64]) -> Vec<u8> {
    if let Some(done) = trivial(numbers) {
        return done;
    }
    let mut divisor = 0;
    for pair in numbers.windows(2) {
        divisor = gcd(pair[0].abs_diff(pair[1]), divisor);
        if divisor == 1 {
            break;
        }
    }
    let Ok(divisor @ 2..) = i64::try_from(divisor) else {
        return predicted(numbers);
    };
    let mut out = node(SCALED, numbers[0].rem_euclid(divisor));
    wire::put_int(&mut out, divisor);
    out.extend(predicted(&numbers.iter().map(|number| number.div_euclid(divisor)).collect::<Vec<_>>()));
    // A short sequence may not repay the header.
    if out.len() < WORTH_A_SECOND_TRY_BYTES { shorter(predicted(numbers), out) } else { out }
}

/// For times that keep to a schedule but are each a little off. Deltas would hold every such error twice.
fn grid(times: &[i64], to_beat: usize) -> Option<Vec<u8>> {
    if times.len() < SHORT || to_beat < WORTH_A_SECOND_TRY_BYTES {
        return None;
    }
    let usual = median(sample(times.len() - 1, |at| times[at + 1].wrapping_sub(times[at]))).max(1);
    let mut slots = vec![0_i64];
    let mut slot = 0_i64;
    for pair in times.windows(2) {
        let interval = pair[1].checked_sub(pair[0])?;
        slot = slot.checked_add(interval.checked_add(usual / 2)? / usual)?;
        slots.push(slot);
    }
    // Jitter blurs one interval, but not the mean of them all.
    let step = times.last()?.checked_sub(times[0])?.checked_add(slot / 2)?.checked_div(slot)?;
    let offsets: Vec<_> =
        times.iter().zip(&slots).map(|(time, slot)| (time - times[0]).wrapping_sub(slot.wrapping_mul(step))).collect();
    let mut out = node(GRID, times[0]);
    wire::put_int(&mut out, step);
    out.extend(predicted(&slots));
    out.extend(predicted(&offsets));
    Some(out)
}

/// Takes differences, up to twice, while that makes the numbers smaller.
fn predicted(numbers: &[i64]) -> Vec<u8> {
    let (mut out, mut numbers) = (Vec::new(), Cow::Borrowed(numbers));
    for _ in 0..2 {
        if numbers.len() < 2 {
            break;
        }
        let delta = |at: usize| numbers[at + 1].wrapping_sub(numbers[at]);
        let count = numbers.len() - 1;
        // A quarter of a bit a number is within what a sample gets wrong.
        let margin = count.min(SAMPLE) as u32 / 4;
        if count > 1 && spread(sample(count, delta)) + margin >= spread(sample(count, |at| numbers[at])) {
            break;
        }
        out.extend(node(DELTA, numbers[0]));
        numbers = (0..count).map(delta).collect();
    }
    out.extend(bursts(&numbers));
    out
}

/// For a source that is idle and busy by turns: what follows a small number is coded apart from the rest.
fn bursts(numbers: &[i64]) -> Vec<u8> {
    let plain = residuals(numbers);
    let Some(width) = (plain.len() >= WORTH_A_SECOND_TRY_BYTES).then(|| calm_width(numbers)).flatten() else {
        return plain;
    };
    let (mut parts, mut busy) = ([Vec::new(), Vec::new()], false);
    for &number in numbers {
        parts[usize::from(busy)].push(number);
        busy = bits::magnitude(number) > width;
    }
    let mut out = vec![BURSTS, width as u8];
    wire::put_uint(&mut out, parts[0].len() as u64);
    out.extend(parts.iter().flat_map(|part| residuals(part)));
    shorter(plain, out)
}

/// The magnitude that best tells the magnitude of the next number, if any tells much.
fn calm_width(numbers: &[i64]) -> Option<u32> {
    let mut after = [(0_u32, 0_u32); 65];
    for pair in numbers.windows(2) {
        let (count, sum) = &mut after[bits::magnitude(pair[0]) as usize];
        *count += 1;
        *sum += bits::magnitude(pair[1]);
    }
    let (all, all_sum) = ((numbers.len() - 1) as f32, after.iter().map(|seen| seen.1).sum::<u32>() as f32);
    let (mut calm, mut calm_sum) = (0.0, 0.0);
    let (mut best, mut most) = (None, BURST_EVIDENCE);
    for (width, (count, sum)) in (0..).zip(after).filter(|(_, seen)| seen.0 > 0) {
        (calm, calm_sum) = (calm + count as f32, calm_sum + sum as f32);
        let gap = (all_sum - calm_sum) / (all - calm) - calm_sum / calm;
        let explained = gap * gap * calm * (all - calm) / all;
        if calm < all && explained > most {
            (best, most) = (Some(width), explained);
        }
    }
    best
}

/// Numbers with no order left to use. If one value fills most places, only the others are listed.
fn residuals(numbers: &[i64]) -> Vec<u8> {
    if let Some(done) = trivial(numbers) {
        return done;
    }
    let usual = median(sample(numbers.len(), |at| numbers[at]));
    let others = numbers.iter().filter(|&&number| number != usual).count();
    if numbers.len() < SHORT || others > numbers.len() / 4 {
        return coded(numbers);
    }
    let (mut gaps, mut values, mut next) = (Vec::with_capacity(others), Vec::with_capacity(others), 0);
    for (at, &number) in (0..).zip(numbers).filter(|&(_, &number)| number != usual) {
        gaps.push(at - next);
        values.push(number);
        next = at + 1;
    }
    let mut out = node(SPARSE, usual);
    wire::put_uint(&mut out, others as u64);
    out.extend(coded(&gaps));
    out.extend(coded(&values));
    out
}

fn coded(numbers: &[i64]) -> Vec<u8> {
    if let Some(done) = trivial(numbers) {
        return done;
    }
    let code = Code::fit(numbers, median(sample(numbers.len(), |at| numbers[at])));
    let promising = code.bits >= ALWAYS_PCO_BITS || code.pco_bits() < code.bits;
    match promising.then(|| entropy::encode(numbers)).flatten() {
        Some(packed) if packed.len() < code.bits / 8 + 4 => packed,
        _ => code.encode(numbers),
    }
}

/// An empty or constant sequence.
fn trivial(numbers: &[i64]) -> Option<Vec<u8>> {
    match numbers {
        [] => Some(Vec::new()),
        [first, rest @ ..] => rest.iter().all(|number| number == first).then(|| node(CONSTANT, *first)),
    }
}

fn node(form: u8, number: i64) -> Vec<u8> {
    let mut out = vec![form];
    wire::put_int(&mut out, number);
    out
}

fn shorter(a: Vec<u8>, b: Vec<u8>) -> Vec<u8> {
    std::cmp::min_by_key(a, b, Vec::len)
}

/// Spreads by the golden ratio, since an even stride can fall in step with a period in the data.
fn sample(count: usize, get: impl Fn(usize) -> i64) -> Vec<i64> {
    if count <= SAMPLE {
        return (0..count).map(get).collect();
    }
    (0..SAMPLE as u32)
        .map(|turn| get(((u64::from(turn.wrapping_mul(0x9e37_79b9)) * count as u64) >> 32) as usize))
        .collect()
}

fn median(mut sample: Vec<i64>) -> i64 {
    let middle = sample.len() / 2;
    *sample.select_nth_unstable(middle).1
}

/// About the bits that the sample takes as distances from its median, with a sign, or from its least number.
fn spread(sample: Vec<i64>) -> u32 {
    let middle = median(sample.clone());
    let least = sample.iter().copied().min().unwrap_or(middle);
    let from = |base, signed| sample.iter().map(|&x| bits::bit_length(bits::distance(x, base, signed))).sum::<u32>();
    from(middle, true).min(from(least, false))
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::form::{BITS, BURSTS, CONSTANT, DECIMAL, DELTA, DICTIONARY, GRID, PCO, RUNS, SCALED, SPARSE};
use super::*;
use crate::codec::format1::chunk::{checked_body, decode};
use crate::model::{Columns, STALE_BITS, Value};
use crate::testing::{awkward_text, seeded};

const SECOND: i64 = 1_000_000_000;
const START: i64 = 1_800_000_000 * SECOND;
const STALE: Value = Value::Float(f64::from_bits(STALE_BITS));

/// A fixed pseudo-random number in `0..below`. The golden files depend on it.
fn noise(at: i64, below: i64) -> i64 {
    let mix = |x: u64| (x ^ (x >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix(mix(at as u64 + 1))) >> 1) as i64 % below
}

fn cells(count: i64, mut value: impl FnMut(i64) -> Value<'static>) -> Vec<Cell> {
    (0..count).map(|at| (START + at * 10 * SECOND, value(at))).collect()
}

fn one(cells: Vec<Cell>) -> Columns {
    Columns([("value".to_owned(), cells)].into())
}

fn ints(count: i64, value: impl Fn(i64) -> i64) -> Columns {
    one(cells(count, |at| Value::Int(value(at))))
}

fn floats(count: i64, value: impl Fn(i64) -> f64) -> Columns {
    one(cells(count, |at| Value::Float(value(at))))
}

fn sums(step: impl Fn(i64) -> i64) -> impl Fn(i64) -> i64 {
    move |at| (0..at).map(&step).sum()
}

/// The bytes of each column's chunk, added up.
fn size(columns: &Columns) -> usize {
    let size_of_chunk = |cells: &Vec<Cell>| {
        let chunk = encode_cells(cells);
        assert_eq!(&chunk.cells().unwrap(), cells);
        chunk.times.len() + chunk.values.len()
    };
    columns.0.values().map(size_of_chunk).sum()
}

/// A chunk of store format 1, whose container holds the same sequences as a segment does.
fn seal(body: &[u8]) -> Vec<u8> {
    let mut chunk = [&[1], body].concat();
    chunk.extend(crc32fast::hash(&chunk).to_le_bytes());
    chunk
}

/// Each file of `tests/golden/chunk`, by name, with what it holds.
fn golden() -> Vec<(&'static str, Vec<u8>, Columns)> {
    let extremes = [
        Value::Float(-0.0),
        STALE,
        Value::Float(f64::from_bits(0xfff8_0000_dead_beef)),
        Value::Float(f64::INFINITY),
        Value::Float(5e-324),
        Value::Int(i64::MIN),
        Value::Int(i64::MAX),
        Value::UInt(u64::MAX),
        Value::Bool(true),
        Value::Bool(false),
        Value::Str("".into()),
        Value::Str("潮\n".into()),
    ];
    let times = [i64::MIN, -1].into_iter().chain(0..9).chain([i64::MAX]);
    let late = |at: i64| (START + (at + at / 150) * 15 * SECOND + noise(at, 8) * 1_000_000, Value::Bool(true));
    let level = |at| Value::Int(noise(at, 1000));
    let rollup = [
        ("load.count", cells(50, |_| Value::Int(1))),
        ("load.max", cells(50, level)),
        ("load.min", cells(50, level)),
        ("none", Vec::new()),
        ("other", cells(7, level)),
    ];
    let skewed =
        |bits: i64| move |at| if noise(at, 2) == 0 { noise(at + 999, 4) } else { (1 << bits) + noise(at + 999, 16) };
    let cases = [
        ("point", floats(1, |_| 21.5)),
        ("constant", ints(1000, |_| 7)),
        ("bits-packed", ints(100, |at| noise(at, 256))),
        ("bits-even", ints(100, |at| (0..6).map(|turn| noise(at * 6 + turn, 50)).sum())),
        ("bits-doubling", ints(100, |at| noise(at, 1 << 20) >> noise(at + 999, 20))),
        ("pco-8", ints(2000, |at| noise(at, 2) * 160 + noise(at + 9999, 64))),
        ("pco-16", ints(1500, |at| noise(at, 2) * 40_000 + noise(at + 9999, 4096))),
        ("pco-32", ints(600, |at| skewed(30)(at) + noise(at + 9999, 4096))),
        ("pco-64", ints(600, |at| skewed(50)(at) + noise(at + 9999, 4096))),
        ("delta", ints(200, sums(|at| 1000 + noise(at, 16)))),
        ("scaled", ints(200, |at| noise(at, 4096) * 4096 + 5)),
        ("grid", one((0..200).map(late).collect())),
        ("runs", ints(1000, |at| noise(at / 97, 1 << 20))),
        ("sparse", ints(1000, sums(|at| if at % 211 == 7 { noise(at, 99) } else { 3 }))),
        ("dictionary", floats(200, |at| [0.1, 1.0 / 3.0, 1e300, -7.25][noise(at, 4) as usize])),
        ("bursts", ints(400, sums(|at| 1 + noise(at, if at / 40 % 2 == 0 { 4 } else { 1 << 16 })))),
        ("decimal-divided", floats(200, |at| noise(at, 4096) as f64 / 100.0)),
        ("decimal-multiplied", floats(200, |at| noise(at, 4096) as f64 * 0.001)),
        ("decimal-noisy", floats(200, |at| noise(at, 2048) as f64 / 10.0 + 0.1 + 0.2)),
        ("strings", one(cells(100, |at| Value::Str(format!("backup of volume {} is done", noise(at, 16)).into())))),
        ("mixed", one(times.zip(extremes).collect())),
        ("shared", Columns(rollup.map(|(name, cells)| (name.to_owned(), cells)).into())),
    ];
    let file = |name| std::fs::read(format!("{}/tests/golden/chunk/{name}.bin", env!("CARGO_MANIFEST_DIR"))).unwrap();
    cases.map(|(name, columns)| (name, file(name), columns)).into()
}

#[test]
fn golden_chunks_go_on_decoding() {
    for (name, chunk, columns) in golden() {
        assert_eq!(decode(&chunk), Ok(columns), "{name}");
    }
}

#[test]
fn the_encoder_does_as_well_as_the_golden_chunks() {
    // In format 2 it is the segment that stores equal times only once.
    for (name, chunk, columns) in golden().into_iter().filter(|(_, _, columns)| columns.0.len() == 1) {
        assert!(size(&columns) <= chunk.len() * 21 / 20, "{name}: {} bytes against {}", size(&columns), chunk.len());
    }
}

#[test]
fn plain_columns_take_few_bytes() {
    let check =
        |columns: Columns, max_bytes: usize| assert!(size(&columns) <= max_bytes, "{} > {max_bytes}", size(&columns));
    check(ints(1, |_| 7), 21);
    check(floats(1, |_| 21.5), 26);
    check(floats(10, |at| (200 + noise(at, 16)) as f64 / 10.0), 36);
    check(floats(8640, |_| 0.0), 24);
    check(floats(8640, |at| at as f64 * 0.25), 32);
    // 12 bits of entropy a value are 1,500 bytes, whatever is mixed in and however the floats were made.
    check(floats(1000, |at| noise(at, 4096) as f64 / 1e9), 1550);
    check(floats(1000, |at| f64::from(1.0 + noise(at, 4096) as f32 / 8_388_608.0)), 1550);
    check(one(cells(1000, |at| if at == 500 { STALE } else { Value::Float(noise(at, 4096) as f64 / 10.0) })), 1550);
}

#[test]
fn a_chunk_ends_at_its_count_or_its_text() {
    assert_eq!(fitting(&cells(10_000, Value::Int)), USUAL_MAX_CELLS);
    assert_eq!(fitting(&cells(100, |_| Value::Str("x".repeat(USUAL_MAX_TEXT_BYTES / 4).into()))), 4);
}

fn windows_of(cells: &[Cell], step: i64) -> Vec<Window> {
    let mut windows = Vec::new();
    add_cells(&mut windows, cells, step);
    windows
}

/// Numbers that are equal may differ in their type or their bits, and those must be kept too.
fn exactly(windows: &[Window]) -> String {
    let bits = |number: crate::model::Number| number.float().to_bits();
    let of_each = windows.iter().map(|(_, s)| [s.sum, s.min, s.max, s.first, s.last].map(bits));
    format!("{windows:?} {:?}", Vec::from_iter(of_each))
}

#[test]
fn a_rising_counters_windows_take_a_few_bytes_each() {
    let hours = |columns: Columns| encode_windows(&windows_of(&columns.0["value"], 3600 * SECOND)).values.len();
    assert!(hours(floats(8640, |_| 1.5)) <= 8);
    let bytes = hours(floats(8640, |at| (1_000_000 + 10 * at + noise(at, 8)) as f64 / 100.0));
    assert!(bytes <= 24 * 6, "{bytes}");
}

#[test]
fn too_much_text_is_refused() {
    let text = "x".repeat(1 << 16);
    let count = MAX_DECODED_BYTES / text.len() + 1;
    let mut body = vec![5, 0, 0];
    wire::put_uint(&mut body, count as u64);
    body.extend([0, DELTA, 0, CONSTANT, 2, 0]);
    Lanes::split(&[(0, Value::Str(text.into()))]).put(&mut body);
    assert_eq!(decode(&seal(&body)), Err(TOO_LARGE));
}

#[test]
fn faults_behind_a_good_checksum_are_named() {
    let body = |body: &[u8], cause| assert_eq!(decode(&seal(body)), Err(Damaged(cause)), "{body:?}");
    // Follows the field "value" with the times 0, 1 and 2.
    let values = |values: &[u8], cause| body(&[&[5, 0, 0, 3, 0, DELTA, 0, CONSTANT, 2, 0], values].concat(), cause);
    let ints = |sequence: &[u8], cause| values(&[&[CONSTANT, 2], sequence].concat(), cause);
    body(&[6, 0], "a name's prefix is too long");
    body(&[0, 1, 0xff], "a name is not UTF-8");
    body(&[5, 0, 0, 0, 0, 0, 5, 0], "its fields are out of order");
    body(&[5, 0, 1], "a count is too large");
    body(&[5, 0, 0, 0x81, 0x80, 0x80, 0x08], "a count is too large");
    body(&[5, 0, 0, 2, 0, CONSTANT, 0], "its times are out of order");
    body(&[5, 0, 0, 1, 9, CONSTANT, 0xff, 0xff, 0xff, 0xff, 0x7f], "a time is out of range");
    body(&[0, 0, 0, 0, 0, 0, 0, 1, b'a', 0, 1, 0, CONSTANT, 0, 1], "a field repeats one of another length");
    values(&[CONSTANT, 12], "a value has an unknown type");
    values(&[CONSTANT, 8, CONSTANT, 2, 1, CONSTANT, 0, 0], "an index is out of range");
    values(&[CONSTANT, 8, CONSTANT, 0, 1, CONSTANT, 2, 2, b'a', b'b'], "its strings differ from their stated lengths");
    values(&[CONSTANT, 8, CONSTANT, 0, 1, CONSTANT, 20, 1, 0xff], "its strings do not inflate");
    ints(&[99], "a sequence has an unknown form");
    ints(&[BITS, 0, 65, 0], "a code is wider than 64 bits");
    ints(&[BITS, 0, 8, 0, 1, 2], "it ends too early");
    ints(&[PCO, 0, 3, 0], "pco cannot read a sequence");
    ints(&[SCALED, 0, 2].repeat(13), "a sequence has too many transforms");
    let wide = (0..6).fold(vec![CONSTANT, 0], |part, _| [&[GRID, 0, 0], &part[..], &part[..]].concat());
    ints(&wide, "a sequence has too many transforms");
    ints(&[RUNS, 1, CONSTANT, 4, CONSTANT, 0], "runs do not add up to their count");
    ints(&[RUNS, 1, CONSTANT, 8, CONSTANT, 0], "runs do not add up to their count");
    ints(&[SPARSE, 0, 1, CONSTANT, 6, CONSTANT, 0], "a gap passes the end");
    ints(&[DICTIONARY, 1, CONSTANT, 0, CONSTANT, 1], "an index is out of range");
    ints(&[DECIMAL, 23], "a scale is out of range");
    ints(&[BURSTS, 1, 1, CONSTANT, 0, CONSTANT, 0], "bursts do not add up to their count");
    assert_eq!(decode(&[2, 0, 0, 0, 0]), Err(Damaged("its version is unknown")));
}

/// Sequences with the kinds of order that the planner looks for, at any size, wrapping included.
fn any_numbers() -> impl Strategy<Value = Vec<i64>> {
    let edge = || prop_oneof![Just(0), -99..99_i64, any::<i64>(), select(&[i64::MIN, i64::MAX, 1 << 53][..])];
    let count = prop_oneof![0..12_i64, 0..700_i64];
    let shape = (count, 0..1_i64 << 40, prop_oneof![1..12_u32, 1..63_u32], 0..7, 0..3);
    let factor = prop_oneof![3 => Just(1), 1 => edge()];
    (shape, factor, edge(), prop::collection::vec((any::<Index>(), edge()), 0..3)).prop_map(
        |((count, seed, width, pattern, sums), factor, offset, outliers)| {
            let wide = |at| noise(seed + at, 1 << width);
            let number = |at| match pattern {
                0 => wide(at),
                1 => wide(at / 9),
                2 => wide(noise(at, 5)),
                3 => wide(at) * i64::from(noise(at, 9) == 0),
                4 => wide(at) >> (at / 30 % 2 * i64::from(width - 1)),
                5 => wide(at) >> noise(at, width.into()),
                _ => at * 10_000 + wide(at) % 50,
            };
            let mut numbers: Vec<i64> = (0..count).map(number).collect();
            for _ in 0..sums {
                for at in 1..numbers.len() {
                    numbers[at] = numbers[at].wrapping_add(numbers[at - 1]);
                }
            }
            for number in &mut numbers {
                *number = number.wrapping_mul(factor).wrapping_add(offset);
            }
            for (at, outlier) in outliers.into_iter().filter(|_| count > 0) {
                *at.get_mut(&mut numbers) = outlier;
            }
            numbers
        },
    )
}

fn value_of(kind: i64, number: i64) -> Value<'static> {
    match kind {
        0 => Value::Int(number),
        1 => Value::unsigned(number as u64),
        2 => Value::Float(f64::from_bits(number as u64)),
        3 => Value::Float(number as f64 / 100.0),
        4 => Value::Float(number as f64 * 0.001 + 0.3),
        5 => Value::Bool(number % 2 == 0),
        6 => Value::Str(format!("état {number}").into()),
        7 if number % 11 == 0 => {
            [STALE, Value::Float(-0.0), Value::Float(f64::NEG_INFINITY)][(number % 3).unsigned_abs() as usize].clone()
        }
        7 => Value::Float(number as f64 / 10.0),
        _ => value_of(number.rem_euclid(8), number / 8),
    }
}

/// Columns draw from two sequences of times and two of values, so that they often share one.
fn any_columns() -> impl Strategy<Value = Columns> {
    let picks = prop::collection::btree_map(awkward_text(), (0..2_usize, 0..2_usize), 0..5);
    let values = [(0..9_i64, any_numbers()), (0..9_i64, any_numbers())];
    ([any_numbers(), any_numbers()], values, picks).prop_map(|(mut times, values, picks)| {
        for sequence in &mut times {
            sequence.sort();
        }
        let column = |(name, (when, what)): (String, (usize, usize))| {
            let (kind, numbers) = &values[what];
            let values = numbers.iter().cycle().map(|&number| value_of(*kind, number));
            (name, times[when].iter().copied().zip(values).collect())
        };
        let mut columns = Columns(picks.into_iter().map(column).collect());
        columns.sort_and_dedup();
        columns
    })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_sequence_reads_back_exactly(numbers in any_numbers()) {
        for bytes in [plan::integers(&numbers), plan::floats(&numbers)] {
            let mut input = Cursor(&bytes);
            prop_assert_eq!(&sequence::read(&mut input, numbers.len()).unwrap(), &numbers);
            prop_assert!(input.is_empty());
            prop_assert!(bytes.len() <= numbers.len() * 9 + 48);
        }
    }

    #[test]
    fn any_columns_read_back_exactly_and_always_have_the_same_bytes(columns in any_columns()) {
        for cells in columns.0.values() {
            let chunk = encode_cells(cells);
            prop_assert_eq!(&encode_cells(cells), &chunk);
            prop_assert_eq!(&chunk.cells().unwrap(), cells);
        }
    }

    #[test]
    fn any_windows_read_back_exactly_and_so_do_samples_kept_for_them(columns in any_columns(), bits in 0..62_u32) {
        for cells in columns.0.values() {
            let windows = windows_of(cells, 1 << bits);
            for chunk in [encode_windows(&windows), encode_cells(cells)] {
                let mut read = Vec::new();
                chunk.add_windows_to(&mut read, 1 << bits).unwrap();
                prop_assert_eq!(exactly(&read), exactly(&windows));
            }
        }
    }

    #[test]
    fn damage_behind_a_good_checksum_gives_an_error_or_sorted_columns(
        columns in any_columns().prop_filter("nothing to damage", |columns| !columns.is_empty()),
        changes in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let cells = columns.0.values().next().unwrap();
        for mut chunk in [encode_cells(cells), encode_windows(&windows_of(cells, 1 << 40))] {
            for &(at, byte) in &changes {
                *at.get_mut(if byte % 2 == 0 { &mut chunk.times } else { &mut chunk.values }) = byte;
            }
            let mut windows = Vec::new();
            if chunk.add_windows_to(&mut windows, 1).is_ok() {
                prop_assert!(windows.is_sorted_by(|a, b| a.0 < b.0));
            }
        }
    }
}

/// Random damage seldom lands on a header, so this goes through them in turn.
#[test]
fn damaged_headers_give_an_error_or_sorted_columns() {
    for (_, chunk, _) in golden() {
        let mut body = checked_body(&chunk).unwrap().to_vec();
        for at in 0..body.len().min(48) {
            assert_error_or_sorted(&body[..at]);
            for flip in [0x01, 0x08, 0x40, 0x80, 0xff] {
                body[at] ^= flip;
                assert_error_or_sorted(&body);
                body[at] ^= flip;
            }
        }
    }
}

fn assert_error_or_sorted(body: &[u8]) {
    if let Ok(columns) = decode(&seal(body)) {
        assert!(columns.0.values().all(|cells| cells.is_sorted_by(|a, b| a.0 < b.0)));
    }
}

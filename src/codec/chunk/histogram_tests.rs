use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::model::histogram::tests::{any_histogram, from_json};
use crate::model::histogram::{Histogram, HistogramSummary};
use crate::model::time::{MINUTE, SECOND};
use crate::model::{Value, add_summaries};
use crate::testing::seeded;

fn value(histogram: Histogram) -> Value<'static> {
    Value::Histogram(Arc::new(histogram))
}

fn windows_of(cells: &[Cell], step: i64) -> Vec<Window> {
    let mut windows = Vec::new();
    add_cells(&mut windows, cells, step);
    windows
}

fn kept(windows: &[Window]) -> Vec<(i64, u64, Option<Arc<HistogramSummary>>)> {
    windows.iter().map(|(start, summary)| (*start, summary.seen, summary.histograms.clone())).collect()
}

fn decode_windows(chunk: &Chunk<Vec<u8>>) -> Result<Vec<Window>, Damaged> {
    let mut windows = Vec::new();
    chunk.add_windows_to(&mut windows, MINUTE).map(|()| windows)
}

/// Four minutes: a counter that is reset, a gauge with custom buckets, other types, and both kinds in one window.
fn golden_cells() -> Vec<Cell> {
    let counter = |n: i64| {
        let buckets = json!([[-3, n], [4, 2 * n]]);
        json!({"schema": 3, "count": 4 * n + 1, "sum": 1.5 * n as f64, "zero_threshold": 0.001, "zero_count": 1,
               "negative": [[0, n]], "positive": buckets})
    };
    let gauge = |n: f64| json!({"schema": -53, "count": n, "sum": 9.0, "bounds": [0.5, 2.0], "positive": [[2, n]], "hint": "gauge"});
    let native = |json| value(from_json(json));
    let counters = [1, 2, 9, 1].map(counter).map(native);
    let gauges = [0.5, 2.0, 0.25, 7.0].map(gauge).map(native);
    let others = [Value::Float(1.5), Value::Str("text".into()), native(counter(3)), Value::Int(2)];
    let both = [counter(4), counter(5), gauge(1.0), counter(6)].map(native);
    (0..).map(|at| 1_800_000_000 * SECOND + at * 15 * SECOND).zip([counters, gauges, others, both].concat()).collect()
}

/// A golden file has a chunk's times and then its values, each after its length.
fn golden_chunk(name: &str) -> Chunk<Vec<u8>> {
    let path = format!("{}/tests/golden/histogram-{name}", env!("CARGO_MANIFEST_DIR"));
    let file = std::fs::read(path).unwrap();
    let mut input = Cursor(&file);
    Chunk { times: input.bytes().unwrap().into(), values: input.bytes().unwrap().into() }
}

#[test]
fn golden_chunks_go_on_decoding() {
    assert_eq!(golden_chunk("cells").cells(), Ok(golden_cells()));
    let windows = decode_windows(&golden_chunk("windows")).unwrap();
    assert_eq!(kept(&windows), kept(&windows_of(&golden_cells(), MINUTE)));
}

#[test]
fn damage_is_an_error_and_never_a_panic() {
    for mut chunk in ["cells", "windows"].map(golden_chunk) {
        for at in 0..chunk.values.len() {
            assert!(decode_windows(&Chunk { times: chunk.times.clone(), values: chunk.values[..at].into() }).is_err());
            for flip in [0x01, 0x40, 0xff] {
                chunk.values[at] ^= flip;
                let windows = decode_windows(&chunk).unwrap_or_default();
                add_summaries(&mut Vec::new(), windows.into_iter().filter(|window| window.1.count == 0), 60 * MINUTE);
                chunk.values[at] ^= flip;
            }
        }
    }
}

#[test]
fn a_steady_counter_is_small_and_scattered_buckets_stay_in_proportion() {
    let size = |buckets_at: fn(i32) -> Vec<(i32, f64)>| {
        let histogram = |at| Histogram { positive: buckets_at(at), ..Histogram::default() };
        let cells = Vec::from_iter((0..2000).map(|at| (at.into(), value(histogram(at)))));
        let chunk = encode_cells(&cells);
        let mut bytes_left = 4 << 20;
        let times = Vec::from_iter(0..2000);
        assert_eq!(values::read(&mut Cursor(&chunk.values[1..]), &times, &mut bytes_left), Ok(cells));
        chunk.values.len()
    };
    assert!(size(|at| (1..=20).map(|index| (index, f64::from(index * (at + 1)))).collect()) < 200);
    // As one table, these would have four million places.
    size(|at| vec![(at, 1.0)]);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn cells_and_windows_read_back_exactly(
        values in prop::collection::vec(prop_oneof![8 => any_histogram().prop_map(value), 1 => Just(Value::Int(1))], 1..40),
        interval in prop::sample::select(&[15 * SECOND, 7 * SECOND + 1_500_000][..]),
    ) {
        let cells = Vec::from_iter((1..).map(|at| at * interval).zip(values));
        prop_assert_eq!(&encode_cells(&cells).cells().unwrap(), &cells);
        let windows = windows_of(&cells, MINUTE);
        prop_assert_eq!(kept(&decode_windows(&encode_windows(&windows)).unwrap()), kept(&windows));
    }
}

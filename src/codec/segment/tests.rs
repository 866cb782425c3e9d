use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::codec::chunk::Chunk;
use crate::model::time::{MINUTE, SECOND, Width};
use crate::model::wire::Damaged;
use crate::model::{Aggregate, Cell, Number, Value, Window, add_cells};
use crate::testing::{awkward_text, seeded};

const START: i64 = 1_718_150_400 * SECOND;
const GOLDEN_SAMPLES: &[u8] = include_bytes!("../../../tests/golden/segment-v2-samples");
const GOLDEN_WINDOWS: &[u8] = include_bytes!("../../../tests/golden/segment-v2-windows");

/// By series and field.
type Table<T> = BTreeMap<(String, String), Vec<T>>;

fn header(content: Content) -> Header {
    let until = 1_718_844_300;
    Header {
        content,
        start: START,
        width: Width::Day,
        first: START,
        last: START + MINUTE,
        sequence: 9,
        level: 1,
        since: 5,
        until,
        backfilled_until: None,
        class: None,
    }
}

fn build(columns: &Table<Cell>) -> Vec<u8> {
    let mut builder = Builder::default();
    let mut bytes = Vec::new();
    for ((series, field), cells) in columns {
        builder.add_cells(series, field, cells);
        while let Some(some) = builder.take(1000) {
            bytes.extend(some);
        }
    }
    [bytes, builder.finish(header(Content::Samples))].concat()
}

fn chunks(bytes: &[u8]) -> Result<Table<Chunk<bytes::Bytes>>, Damaged> {
    let directory = Directory::decode(bytes)?;
    let page = |place: Place| &bytes[place.bytes().start as usize..place.bytes().end as usize];
    let item = |list: &ItemList, number| {
        let place = list.page_of(number)?;
        ItemPage::decode(page(place), place.first_number())?.get(number)
    };
    item(&directory.fields, 0)?;
    let mut table = Table::new();
    for &(_, place) in &directory.names {
        let names = NamePage::decode(page(place), place.first_number())?;
        for index in 0..names.len() {
            let ChunkPlace { times, values, .. } = names.place(index);
            let chunk = Chunk { times: item(&directory.times, times)?, values: item(&directory.values, values)? };
            table.entry((names.series(index).into(), names.field(index).into())).or_default().push(chunk);
        }
    }
    Ok(table)
}

fn read(bytes: &[u8]) -> Table<Cell> {
    let cells = |chunks: Vec<Chunk<_>>| chunks.iter().flat_map(|chunk| chunk.cells().unwrap()).collect();
    chunks(bytes).unwrap().into_iter().map(|(key, chunks)| (key, cells(chunks))).collect()
}

fn column(values: impl IntoIterator<Item = Value<'static>>) -> Vec<Cell> {
    (0..).map(|step| START + 15 * step * SECOND).zip(values).collect()
}

fn golden_columns() -> Table<Cell> {
    let columns = [
        ("cpu,host=a", "idle", column([5, 9, 2, 7, 8].map(Value::Int))),
        ("cpu,host=a", "user", column([37.2, 37.5, -0.0, 1e300, 0.1].map(Value::Float))),
        ("cpu,host=b", "user", column([Value::UInt(u64::MAX), Value::Bool(true), Value::Str("潮".into())])),
    ];
    columns.into_iter().map(|(series, field, cells)| ((series.into(), field.into()), cells)).collect()
}

fn minutes(cells: &[Cell]) -> Vec<Window> {
    let mut windows = Vec::new();
    add_cells(&mut windows, cells, MINUTE);
    windows
}

#[test]
fn the_golden_samples_read_whole() {
    assert_eq!(read(GOLDEN_SAMPLES), golden_columns());
    assert_eq!(Directory::decode(GOLDEN_SAMPLES).unwrap().header, header(Content::Samples));
}

#[test]
fn the_golden_windows_read_whole() {
    let stored = chunks(GOLDEN_WINDOWS).unwrap();
    assert!(stored.keys().eq(golden_columns().keys()));
    for (chunks, cells) in stored.values().zip(golden_columns().values()) {
        let mut windows = Vec::new();
        chunks[0].add_windows_to(&mut windows, MINUTE).unwrap();
        assert_eq!(format!("{windows:?}"), format!("{:?}", minutes(cells)));
    }
    let mut idle = Vec::new();
    stored.values().next().unwrap()[0].add_windows_to(&mut idle, MINUTE).unwrap();
    let (_, first) = idle[0];
    assert_eq!(first.get(Aggregate::Sum), Some(Number::Int(23)));
    assert_eq!(first.before_resets, 9.0);
    assert_eq!([first.first_time, first.last_time], [START, START + 45 * SECOND]);
}

#[test]
fn every_flipped_bit_is_noticed() {
    for bit in 0..8 * GOLDEN_SAMPLES.len() {
        let mut flipped = GOLDEN_SAMPLES.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(chunks(&flipped).is_err(), "{bit}");
    }
}

#[test]
fn a_hosts_times_are_stored_once_and_a_constant_series_takes_a_few_bytes() {
    let jittered = Vec::from_iter(
        (0..720).map(|step| (START + 15 * step * SECOND + (step * 7919 % 999_983).pow(3) % 999_983, Value::Float(1.5))),
    );
    let size =
        |count| build(&(0..count).map(|n| ((format!("m,n={n:04}"), "value".into()), jittered.clone())).collect()).len();
    assert!(size(1) > 720);
    assert!(size(301) - size(1) < 300 * 16);
}

#[test]
fn long_columns_and_many_names_span_pages() {
    let mut columns = Table::new();
    columns.insert(("a".into(), "v".into()), column((0..20_000).map(|n: i64| Value::Int(n * n % 65_521))));
    for n in 0..300 {
        columns.insert((format!("b,id={n:03}{}", "x".repeat(1000)), "v".into()), column([Value::Int(n)]));
    }
    let bytes = build(&columns);
    let directory = Directory::decode(&bytes).unwrap();
    assert!(directory.names.len() > 2 && directory.values.0.len() > 1);
    assert_eq!(read(&bytes), columns);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_names_read_back(names in prop::collection::btree_set(("[a-c]{1,2}(,k=[a-c])?", awkward_text()), 1..30)) {
        let columns = names.into_iter().zip(1..).map(|(key, count)| (key, column((0..count).map(Value::Int)))).collect();
        prop_assert_eq!(read(&build(&columns)), columns);
    }
}

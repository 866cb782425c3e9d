use proptest::prelude::*;

use super::*;
use crate::protocol::resp::{Framer, Reply};
use crate::testing::seeded;

/// Every command and option, with values at and past their limits.
const VOCABULARY: &str = "TS.ADD TS.MADD TS.INCRBY TS.CREATE TS.ALTER TS.DEL TS.CREATERULE TS.DELETERULE TS.GET TS.RANGE \
    TS.MRANGE TS.MGET TS.QUERYINDEX TS.INFO DEL SCAN EXPIRE PEXPIREAT HELLO SELECT CLIENT MODULE";
const ARGUMENTS: &str = "k - + * ~ 0 1 -1 7 1.5 nan inf 9223372036854775807 -9223372036854775808 99999999999999999999 é \
    a=b a!= a=( a=() a=(b,) = [ [^ \\ min,max twa last start end RETENTION DUPLICATE_POLICY ON_DUPLICATE TIMESTAMP ENCODING \
    CHUNK_SIZE IGNORE LABELS LATEST FILTER_BY_TS FILTER_BY_VALUE COUNT ALIGN AGGREGATION BUCKETTIMESTAMP EMPTY WITHLABELS \
    SELECTED_LABELS FILTER GROUPBY REDUCE MATCH TYPE AUTH SETNAME NX";

fn word_of(words: &'static str) -> impl Strategy<Value = &'static str> {
    prop::sample::select(Vec::from_iter(words.split_whitespace()))
}

fn framed(words: &[impl AsRef<[u8]>]) -> Framer {
    let mut encoded = Reply::default();
    encoded.array_of_bulks(words);
    let mut framer = Framer::new(1 << 20);
    framer.input = encoded.bytes;
    framer.frame().unwrap();
    framer
}

fn aggregate(
    aggregation: &Aggregation,
    times: &std::ops::RangeInclusive<i64>,
    all: &[Sample],
    max_rows: usize,
) -> Rows {
    let numbers = || all.iter().copied().filter(|sample| !sample.value.is_nan());
    let before = numbers().rfind(|sample| sample.time < *times.start());
    let mut windows = Windows::new(aggregation, times.clone(), before, max_rows);
    all.iter().filter(|sample| times.contains(&sample.time)).for_each(|&sample| windows.add(sample));
    windows.finish(numbers().find(|sample| sample.time > *times.end()))
}

proptest! {
    #![proptest_config(seeded(4096))]

    #[test]
    fn any_words_give_a_command_or_an_error_with_a_code(
        name in word_of(VOCABULARY),
        arguments in prop::collection::vec(word_of(ARGUMENTS).prop_map(Vec::from).prop_union(word_of("\0").prop_map(Vec::from)), 0..10),
    ) {
        let framer = framed(&[vec![Vec::from(name)], arguments].concat());
        if let Err(error) = parse(framer.commands().next().unwrap()) {
            let text = error.to_string();
            prop_assert!(text.starts_with("ERR ") || text.starts_with("NOPROTO "), "{}", text);
        }
    }

    #[test]
    fn extreme_ranges_and_steps_give_rows_in_order(
        from in word_of("- 0 5 9223372036854775807"),
        to in word_of("+ 20 9223372036854775807"),
        step in word_of("1 7 9223372036854775807"),
        alignment in word_of("0 3 9223372036854775807"),
    ) {
        let framer = framed(&["TS.RANGE", "k", from, to, "ALIGN", alignment, "AGGREGATION", "twa,last", step, "EMPTY", "BUCKETTIMESTAMP", "+"]);
        let Ok(Command::Read(read)) = parse(framer.commands().next().unwrap()) else { panic!("not a read") };
        let Read::Range { range, .. } = *read else { panic!("not a range") };
        let samples = [1, 10, LAST_TIME].map(|time| Sample { time, value: 1.0 });
        let rows = aggregate(range.aggregation.as_ref().unwrap(), &range.times, &samples, 50);
        prop_assert!(rows.len() <= 50 && rows.times.is_sorted() && rows.values.iter().all(|&value| value == 1.0), "{:?}", rows);
    }

    #[test]
    fn the_time_weighted_average_of_a_straight_line_is_its_middle(
        times in prop::collection::btree_set(101..900_i64, 0..12),
        step in 1..200_i64,
    ) {
        let line = |time: i64| Sample { time, value: 3.0 * time as f64 };
        let samples = Vec::from_iter([0].into_iter().chain(times).chain([1000]).map(line));
        let aggregation =
            Aggregation { aggregators: vec![Aggregator::Twa], step, alignment: 0, time_offset: 0, has_empty: true };
        let rows = aggregate(&aggregation, &(100..=900), &samples, usize::MAX);
        prop_assert_eq!(rows.len() as i64, 900 / step - 100 / step + 1);
        for Sample { time, value } in rows.samples() {
            let middle = (time.max(100) + (time + step).min(900)) as f64 / 2.0;
            prop_assert!((value - 3.0 * middle).abs() < 1e-6, "{} at {}", value, time);
        }
    }
}

#[test]
fn a_pattern_matches_as_in_redis() {
    let matching = |pattern| {
        let glob = Glob::new(pattern).unwrap();
        Vec::from_iter(["a.b", "aXb", "a*b", "ab", "é\nb"].into_iter().filter(|name| glob.matches(name)))
    };
    assert_eq!(matching("a.b"), ["a.b"]);
    assert_eq!(matching(r"a\*b"), ["a*b"]);
    assert_eq!(matching("??b"), ["a.b", "aXb", "a*b", "é\nb"]);
    assert_eq!(matching("a[A-Z.]*"), ["a.b", "aXb"]);
    assert_eq!(matching("[^a]*"), ["é\nb"]);
}

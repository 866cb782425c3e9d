use std::collections::BTreeMap;

use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::model::histogram::tests::any_histogram;
use crate::model::time::MILLISECOND;
use crate::model::{Reason, STALE_BITS, wire};
use crate::protocol::protobuf::{message, put, put_message};
use crate::protocol::testing::{Outcome, assert_linear, drain, labels, mutated};
use crate::testing::{Sample, any_series, seeded};

/// Labels, and samples as milliseconds and the bits of a value.
type TimeSeries<'a> = (Vec<RawLabel<'a>>, Vec<(i64, u64)>);

const VERSIONS: [Version; 2] = [Version::One, Version::Two];

fn encode(version: Version, all: &[TimeSeries]) -> Vec<u8> {
    let mut body = Vec::new();
    let mut symbols = vec![&b""[..]];
    for (labels, samples) in all {
        put_message(&mut body, version.numbers().series, |out| {
            match version {
                Version::One => {
                    for (name, value) in labels {
                        let label = message(&[(1, Field::Bytes(name)), (2, Field::Bytes(value))]);
                        put(out, LABELS, Field::Bytes(&label));
                    }
                }
                Version::Two => put_message(out, LABELS, |out| {
                    for text in labels.iter().flat_map(|&(name, value)| [name, value]) {
                        wire::put_uint(out, symbols.len() as u64);
                        symbols.push(text);
                    }
                }),
            }
            for &(millis, bits) in samples {
                // As senders do, it leaves out what is zero.
                let mut fields = vec![(1, Field::Fixed64(bits)), (2, Field::Varint(millis as u64))];
                fields.retain(|(_, field)| !matches!(field, Field::Fixed64(0) | Field::Varint(0)));
                put(out, SAMPLES, Field::Bytes(&message(&fields)));
            }
        });
    }
    if version == Version::Two {
        for symbol in symbols {
            put(&mut body, SYMBOLS, Field::Bytes(symbol));
        }
    }
    body
}

fn parse(version: Version, body: &[u8]) -> Outcome {
    let request = WriteRequest::new(body, version).unwrap();
    let known = Arc::default();
    let first = Outcome::of(request.parser(&known));
    let again = Outcome::of(request.parser(&known));
    assert_eq!(first.points, again.points, "known series must give the same points as new ones");
    first
}

fn named<'a>(metric: &'a str, labels: &[RawLabel<'a>]) -> TimeSeries<'a> {
    ([&[(&b"__name__"[..], metric.as_bytes())], labels].concat(), vec![(1, 0)])
}

#[test]
fn special_floats_keep_their_bits_and_empty_labels_go() {
    let bits = [0, STALE_BITS, f64::NAN.to_bits() | 1, f64::NEG_INFINITY.to_bits(), (-0.0_f64).to_bits()];
    let series = (named("m", &[(b"z", b"a:1"), (b"gone", b""), (b"A", b"2")]).0, (-1..).zip(bits).collect());
    for version in VERSIONS {
        let points = parse(version, &encode(version, std::slice::from_ref(&series))).points;
        let found = points.iter().map(|point| (point.time.unwrap() / MILLISECOND, point.fields["value"].clone()));
        assert!(found.eq((-1..).zip(bits.map(|bits| Value::Float(f64::from_bits(bits))))));
        assert_eq!(points[4].labels, labels(&[("A", "2"), ("z", "a:1")]));
    }
}

#[test]
fn a_bad_series_costs_only_its_samples() {
    let check = |series: TimeSeries, reason, cause| {
        for version in VERSIONS {
            let body = encode(version, &[named("a", &[]), series.clone(), named("z", &[])]);
            parse(version, &body).assert_middle_refused(reason, cause);
        }
    };
    check((vec![(b"job", b"x")], vec![(1, 0)]), Reason::Malformed, "no __name__");
    check(named("m", &[(b"__name__", b"n")]), Reason::Malformed, "twice");
    check(named("m", &[(b"a", b"1"), (b"b", b"1"), (b"a", b"2")]), Reason::Malformed, "twice");
    check(named("m", &[(b"", b"1")]), Reason::Malformed, "empty");
    check(named("m", &[(b"a\xc3", b"\xa9")]), Reason::Malformed, "UTF-8");
    check((named("m", &[]).0, vec![(i64::MAX, 0)]), Reason::Malformed, "outside the years");
    check(named("m", &[(&b"job"[..], &b"abc"[..]); 200]), Reason::Limit, "more labels");
    check(named("m", &[(b"a", &[b':'; 6000])]), Reason::Limit, "longer");
    check(named("m", &[(&[b'a'; 1025], b"1")]), Reason::Limit, "longer");
}

#[test]
fn references_must_pair_up_and_exist() {
    let check = |references: &[(u64, Field)], outline: &str| {
        let series = message(&[references, &[(SAMPLES, Field::Bytes(b"\x10\x01"))]].concat());
        let symbols = ["", "__name__", "m"].map(|symbol| (SYMBOLS, Field::Bytes(symbol.as_bytes())));
        let body = message(&[&symbols[..], &[(5, Field::Bytes(&series))]].concat());
        assert_eq!(parse(Version::Two, &body).outline(), outline);
    };
    check(&[(LABELS, Field::Varint(1)), (LABELS, Field::Varint(2))], "1m");
    check(&[(LABELS, Field::Bytes(&[1, 2, 2]))], "1!");
    check(&[(LABELS, Field::Bytes(&[1, 3]))], "1!");
}

#[test]
fn exemplars_are_counted() {
    for (version, number) in VERSIONS.into_iter().zip([3, 4]) {
        let series = message(&[(number, Field::Bytes(b"")); 2]);
        let body = message(&[(version.numbers().series, Field::Bytes(&series)), (3, Field::Bytes(b"\x08\x01"))]);
        assert_eq!(parse(version, &body), Outcome::default());
        assert_eq!(WriteRequest::new(&body, version).unwrap().exemplars, 2);
    }
}

/// A request of version 1.0 with the floats `a` and `z`, and between them the series `m` with one histogram.
fn around_histogram(histogram: &[u8]) -> Vec<u8> {
    let label = message(&[(1, Field::Bytes(b"__name__")), (2, Field::Bytes(b"m"))]);
    let series = message(&[(1, Field::Bytes(&label)), (4, Field::Bytes(histogram))]);
    let [a, z] = ["a", "z"].map(|name| encode(Version::One, &[named(name, &[])]));
    [a, message(&[(1, Field::Bytes(&series))]), z].concat()
}

#[test]
fn a_bad_histogram_costs_only_itself() {
    let check = |fields: &[(u64, Field)], reason, cause| {
        parse(Version::One, &around_histogram(&message(fields))).assert_middle_refused(reason, cause);
    };
    let two_buckets = (11, Field::Bytes(b"\x10\x02"));
    check(&[two_buckets, (12, Field::Bytes(&[2]))], Reason::Malformed, "spans and its counts differ");
    check(&[(12, Field::Bytes(&[2]))], Reason::Malformed, "spans and its counts differ");
    check(&[two_buckets, (12, Field::Bytes(&[2, 3]))], Reason::Malformed, "negative");
    check(&[(1, Field::Varint(3)), two_buckets, (12, Field::Bytes(&[2, 0]))], Reason::Malformed, "buckets hold 2");
    check(&[(4, Field::Varint(9))], Reason::Malformed, "schema -5");
    check(&[(12, Field::Bytes(&[0; limits::SENT_BUCKETS + 1]))], Reason::Limit, "buckets");
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_histogram_is_read_as_remote_read_writes_it(histogram in any_histogram()) {
        let mut sample = Vec::new();
        native_histogram::put_sample(&mut sample, 5, &histogram);
        let point = parse(Version::One, &around_histogram(&sample)).points.remove(1);
        prop_assert_eq!(point.time, Some(5 * MILLISECOND));
        prop_assert_eq!(&point.fields["value"], &Value::Histogram(Arc::new(histogram)));
    }
}

#[test]
fn a_body_of_the_other_version_or_cut_short_is_refused_whole() {
    let [one, two] = VERSIONS.map(|version| encode(version, &[named("m", &[])]));
    assert!(WriteRequest::new(&one, Version::Two).is_err() && WriteRequest::new(&two, Version::One).is_err());
    assert!(WriteRequest::new(&one[..one.len() - 1], Version::One).is_err());
}

#[test]
fn one_long_symbol_cannot_be_used_without_end() {
    let long = vec![b'x'; 1 << 20];
    let series = message(&[(LABELS, Field::Bytes(&[0, 1]))]);
    let mut body = message(&[(SYMBOLS, Field::Bytes(b"__name__")), (SYMBOLS, Field::Bytes(&long))]);
    body.extend(message(&[(5, Field::Bytes(&series))]).repeat(100_000));
    let refusals = parse(Version::Two, &body).refusals;
    assert!(refusals.len() == 1 && refusals[0].cause.contains("the rest was not read"), "{refusals:?}");
}

#[test]
fn samples_cost_no_allocation() {
    for version in VERSIONS {
        let body = encode(version, &vec![named("m", &[(b"job", b"node"), (b"instance", b"a:9100")]); 10_000]);
        let known = Arc::default();
        let work = || drain(WriteRequest::new(&body, version).unwrap().parser(&known));
        assert!(allocation_counter::measure(work).count_total < 100);
    }
}

#[test]
fn cost_is_linear() {
    let known = Arc::default();
    for unit in [&b"\x0a\x00"[..], b"\x0a\x02\x12\x00", &encode(Version::One, &[named("m", &[])])] {
        assert_linear(b"", unit, |body| drain(WriteRequest::new(body, Version::One).unwrap().parser(&known)));
    }
}

/// All generated requests share it, so one that is mistaken for another would show.
static KNOWN: LazyLock<Arc<KnownSeries>> = LazyLock::new(Arc::default);

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn what_is_written_is_read(
        all in prop::collection::vec((any_series(), prop::collection::vec((-1_i64 << 42..1 << 42, any::<u64>()), 0..3)), 0..4),
    ) {
        let mut written = Vec::new();
        let mut expected = Vec::new();
        for ((metric, labels), samples) in &all {
            let raw = Vec::from_iter(labels.iter().rev().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
            written.push((named(metric, &raw).0, samples.clone()));
            for &(millis, bits) in samples {
                let fields = BTreeMap::from([("value".into(), Value::Float(f64::from_bits(bits)))]);
                let time = Some(millis * MILLISECOND);
                let position = expected.len() as u32 + 1;
                expected.push(Sample { metric: metric.clone(), labels: labels.clone(), fields, time, position });
            }
        }
        for version in VERSIONS {
            prop_assert_eq!(&parse(version, &encode(version, &written)).points, &expected);
        }
    }

    #[test]
    fn any_damage_is_survived(
        body in mutated(VERSIONS.map(|version| encode(version, &[named("m", &[(b"a", b"1")]), named("n", &[])])).into()),
    ) {
        for request in VERSIONS.iter().flat_map(|&version| WriteRequest::new(&body, version)) {
            Outcome::of(request.parser(&KNOWN)).assert_sound();
        }
    }
}

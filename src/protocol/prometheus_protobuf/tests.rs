//! Field numbers are written out here, as in `metrics.proto`, so that a wrong constant in the parser shows.

use proptest::prelude::*;

use super::*;
use crate::model::wire;
use crate::protocol::prometheus_text::{Dialect, PrometheusTextParser};
use crate::protocol::protobuf::Field::{Bytes, Varint};
use crate::protocol::protobuf::message;
use crate::protocol::testing::{Outcome, mutated};
use crate::testing::{Sample, seeded};

fn float(value: f64) -> Field<'static> {
    Field::Fixed64(value.to_bits())
}

fn family(name: &str, type_number: u64, metric: &[(u64, Field)]) -> Vec<u8> {
    let fields = [(1, Bytes(name.as_bytes())), (2, Bytes(b"Help.")), (3, Varint(type_number))];
    let mut delimited = Vec::new();
    wire::put_bytes(&mut delimited, &[message(&fields), message(&[(4, Bytes(&message(metric)))])].concat());
    delimited
}

fn gauge(name: &str) -> Vec<u8> {
    family(name, 1, &[(2, Bytes(&message(&[(1, float(1.0))])))])
}

fn every_type() -> Vec<u8> {
    let label = message(&[(1, Bytes(b"shard")), (2, Bytes(b"7"))]);
    let empty_label = message(&[(1, Bytes(b"empty"))]);
    let counter = message(&[(1, float(5.0)), (2, Bytes(b""))]);
    let quantile = message(&[(1, float(0.5)), (2, float(0.25))]);
    let summary = message(&[(1, Varint(4)), (2, float(1.5)), (3, Bytes(&quantile))]);
    let bucket = message(&[(1, Varint(3)), (2, float(0.5)), (3, Bytes(b""))]);
    let histogram = message(&[(1, Varint(4)), (2, float(2.25)), (3, Bytes(&bucket)), (5, Varint(0))]);
    let last_bucket = message(&[(4, float(1.5)), (2, float(f64::INFINITY))]);
    let float_histogram = message(&[(4, float(1.5)), (3, Bytes(&last_bucket))]);
    [
        family("c_total", 0, &[(1, Bytes(&label)), (3, Bytes(&counter)), (6, Varint(1500))]),
        gauge("g"),
        family("u", 3, &[(1, Bytes(&empty_label)), (5, Bytes(b""))]),
        family("s", 2, &[(4, Bytes(&summary))]),
        family("h", 4, &[(1, Bytes(&label)), (7, Bytes(&histogram))]),
        family("f", 5, &[(7, Bytes(&float_histogram))]),
    ]
    .concat()
}

fn parse(body: &[u8]) -> Outcome {
    Outcome::of(Families::new(body).unwrap().parser())
}

#[test]
fn it_gives_the_same_points_as_the_text() {
    let text = br#"c_total{shard="7"} 5 1500
        g 1
        u 0
        s{quantile="0.5"} 0.25
        s_sum 1.5
        s_count 4
        h_bucket{shard="7",le="0.5"} 3
        h_bucket{shard="7",le="+Inf"} 4
        h_sum{shard="7"} 2.25
        h_count{shard="7"} 4
        f_bucket{le="+Inf"} 1.5
        f_sum 0
        f_count 1.5"#;
    let unnumbered = |outcome: Outcome| {
        assert_eq!(outcome.refusals, []);
        Vec::from_iter(outcome.points.into_iter().map(|point| Sample { position: 0, ..point }))
    };
    let expected = unnumbered(Outcome::of(PrometheusTextParser::new(text, Dialect::Prometheus)));
    assert_eq!(unnumbered(parse(&every_type())), expected);
}

#[test]
fn native_buckets_are_stored_beside_any_classic_ones() {
    let span = message(&[(1, Varint(3)), (2, Varint(2))]);
    let native = [(1, Varint(4)), (2, float(2.5)), (5, Varint(6)), (6, float(0.001)), (7, Varint(1))];
    let native = message(&[&native[..], &[(12, Bytes(&span)), (13, Varint(4)), (13, Varint(1))]].concat());
    let expected = r#"{"histogram":{"schema":3,"count":4,"sum":2.5,"zero_threshold":0.001,"zero_count":1,"positive":[[-2,2],[-1,1]]"#;
    let json = |point: &Sample| serde_json::to_string(&point.fields["value"]).unwrap();
    let gauge = parse(&family("h", 5, &[(7, Bytes(&native))])).only();
    assert_eq!(json(&gauge), format!(r#"{expected},"hint":"gauge"}}}}"#));

    let bucket = message(&[(1, Varint(3)), (2, float(0.5))]);
    let both = parse(&family("h", 4, &[(7, Bytes(&[native, message(&[(3, Bytes(&bucket))])].concat()))]));
    assert_eq!(both.outline(), "1h 1h_bucket 1h_bucket 1h_count 1h_sum");
    assert_eq!(json(&both.points[0]), format!("{expected}}}}}"));
}

#[test]
fn metadata_and_exemplars_are_found() {
    let body = every_type();
    let families = Families::new(&body).unwrap();
    let mut found = Vec::new();
    families
        .visit_metadata(|name, metadata| found.push(format!("{name} {:?} {}", metadata.metric_type, metadata.help)));
    assert_eq!([&found[0], &found[4]], ["c_total Counter Help.", "h Histogram Help."]);
    assert_eq!((found.len(), families.exemplars), (6, 2));
}

#[test]
fn a_bad_metric_costs_only_itself() {
    let check = |bad: Vec<u8>, reason, cause| {
        parse(&[gauge("a"), bad, gauge("z")].concat()).assert_middle_refused(reason, cause);
    };
    check(gauge(""), Reason::Malformed, "name is empty");
    check(family("m", 1, &[]), Reason::Malformed, "no value");
    check(family("m", 1, &[(2, Bytes(b"")), (6, Varint(1 << 62))]), Reason::Malformed, "outside the years");
    check(
        family("m", 4, &[(7, Bytes(&message(&[(1, Varint(1)), (5, Varint(6))])))]),
        Reason::Malformed,
        "buckets hold 0",
    );
    check(family("m", 4, &[(7, Bytes(&message(&[(3, Bytes(b"")); 513])))]), Reason::Limit, "buckets");
    // Only the name of its count is too long, and its sum must not stay without that.
    check(family(&"m".repeat(limits::NAME_BYTES - 4), 2, &[(4, Bytes(b""))]), Reason::Limit, "longer");
}

#[test]
fn damage_refuses_the_body() {
    let whole = gauge("a");
    for body in [&whole[..whole.len() - 1], b"up 1\n", &family("m", 1, &[(2, Bytes(b"\x09\x01"))])] {
        assert!(Families::new(body).is_err(), "{body:?}");
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_input_is_survived(body in mutated(vec![every_type()])) {
        if let Ok(families) = Families::new(&body) {
            families.visit_metadata(|_, _| {});
            let Outcome { points, refusals } = Outcome::of(families.parser());
            prop_assert!(points.iter().all(|point| refusals.iter().all(|refusal| refusal.position != point.position)));
        }
    }
}

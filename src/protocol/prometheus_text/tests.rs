use proptest::prelude::*;

use super::*;
use crate::model::time::{MILLISECOND, SECOND};
use crate::model::{Metadata, MetricType, Reason, limits};
use crate::protocol::testing::{Outcome, assert_linear, drain, jumble, labels};
use crate::testing::seeded;

fn parse(input: impl AsRef<[u8]>) -> Outcome {
    Outcome::of(PrometheusTextParser::new(input.as_ref(), Dialect::Prometheus))
}

#[test]
fn every_spelling_of_a_sample_is_the_same_point() {
    let clean = parse(r#"up{job="a",zone="b # {}"} 18 1718150400000"#).only();
    assert_eq!((&*clean.metric, &clean.labels), ("up", &labels(&[("job", "a"), ("zone", "b # {}")])));
    assert_eq!((&clean.fields["value"], clean.time), (&Value::Float(18.0), Some(1_718_150_400 * SECOND)));
    for line in [
        "\u{feff}up{zone=\"b # {}\",job=\"a\",} 18.0 1718150400000\r\n# EOF\r\n",
        " up { job = \"a\" ,\tzone=\"b # {}\", empty=\"\" }\t+1.8e+01  1718150400000 ",
        r#"{"up","job"="a",zone="b # {}"} 18 1718150400000"#,
        r#"{job="a", __name__="up", zone="b # {}"}18 1718150400000"#,
        r#"up{job="a",zone="b # {}"} 18 1718150400000 # {trace_id="a1"} 1 1718150399"#,
    ] {
        assert_eq!(parse(line).only(), clean, "{line}");
    }
}

#[test]
fn the_dialect_decides_the_unit() {
    let time = |line: &str, dialect| Outcome::of(PrometheusTextParser::new(line.as_bytes(), dialect)).only().time;
    assert_eq!(time("m 1 1500", Dialect::Prometheus), Some(1500 * MILLISECOND));
    assert_eq!(time("m 1 1500.25", Dialect::OpenMetrics), Some(1_500_250 * MILLISECOND));
    assert_eq!(time("m 1 1718150400", Dialect::Unstated), time("m 1 1718150400000", Dialect::Unstated));
    assert_eq!(time("m 1 # {a=\"b\"} 1 1500", Dialect::OpenMetrics), None);
}

#[test]
fn floats_without_digits_and_unknown_escapes_are_kept() {
    for (text, value) in [("NaN", f64::NAN), ("+Inf", f64::INFINITY), ("-Inf", f64::NEG_INFINITY), ("-0", -0.0)] {
        assert_eq!(parse(format!("m{{}} {text}")).only().fields["value"], Value::Float(value));
    }
    assert_eq!(parse(r#"m{dir="C:\tmp\\new"} 1"#).only().labels["dir"], r"C:\tmp\new");
}

#[test]
fn a_bad_line_costs_only_itself() {
    let check = |line: &str, reason, cause| parse(format!("a 1\n{line}\nz 1")).assert_middle_refused(reason, cause);
    check("m", Reason::Malformed, "no value");
    check("m 1,5", Reason::Malformed, "\"1,5\"");
    check("m 1e999", Reason::Malformed, "64-bit");
    check("m 1 noon", Reason::Malformed, "\"noon\"");
    check("m 1 2 3", Reason::Malformed, "only a timestamp");
    check("cpu,host=a value=1", Reason::Malformed, "must follow the metric name");
    check("m{a=1} 1", Reason::Malformed, "double quotes");
    check("m{a=\"1} 1", Reason::Malformed, "not closed");
    check("m{a=\"1\" b=\"2\"} 1", Reason::Malformed, "a comma");
    check("m{a=\"1\",a=\"2\"} 1", Reason::Malformed, "twice");
    check("m{\"n\"} 1", Reason::Malformed, "named twice");
    check("{a=\"1\"} 1", Reason::Malformed, "no metric name");
    check(&format!("m{{{}}} 1", "a=\"1\",".repeat(200)), Reason::Limit, "labels");
    check(&"m".repeat(limits::LINE_BYTES + 1), Reason::Limit, "longer");
}

#[test]
fn a_part_of_a_file_keeps_its_line_numbers() {
    let parser = PrometheusTextParser::new(b"a 1\n\n# note\nb\n", Dialect::Prometheus).starting_at_line(40);
    assert_eq!(Outcome::of(parser).outline(), "40a 43!");
}

#[test]
fn comments_give_metadata_and_exemplars() {
    let input = b"# HELP a One\\ntwo.\n# TYPE a counter\na_total{b=\"# {\"} 1\na_total 1 # {id=\"1\"} 1\n\
        # a note\n# TYPE \"b.c\" gauge\n# UNIT \"b.c\" bytes\n# EOF\n";
    let mut found = Vec::new();
    visit_metadata(input, |name, metadata| found.push((name.to_owned(), metadata)));
    let counter = Metadata::new(MetricType::Counter, b"One\ntwo.", b"");
    assert_eq!(found, [("a".into(), counter), ("b.c".into(), Metadata::new(MetricType::Gauge, b"", b"bytes"))]);
    assert_eq!(count_exemplars(input), 1);
}

#[test]
fn cost_is_linear() {
    for unit in [&b"a=\"1\","[..], b"\"\\", b" ", b"\n"] {
        assert_linear(b"m{", unit, |input| drain(PrometheusTextParser::new(input, Dialect::Prometheus)));
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn what_is_written_is_read(
        metric in "[an \\\\\"\n{},=#潮]{1,6}",
        labels in prop::collection::btree_map("[an\\\\\"=.]{1,3}", "[an \\\\\"\n{},=#潮]{1,6}", 0..4),
        value in any::<f64>(),
        millis in -9_000_000_000_000..9_000_000_000_000_i64,
    ) {
        let spelled: String = labels.iter().map(|(name, value)| format!(",{}={}", quoted(name), quoted(value))).collect();
        let point = parse(format!("{{{}{spelled}}} {value:?} {millis}", quoted(&metric))).only();
        prop_assert_eq!((point.metric, point.labels, point.time), (metric, labels, Some(millis * MILLISECOND)));
        prop_assert_eq!(&point.fields["value"], &Value::Float(value));
    }

    #[test]
    fn any_input_is_survived(input in jumble(
        &[b"m", b" ", b"{", b"}", b"a=\"", b"\"", b"\\", b",", b"1", b"#", b"# TYPE ", b"\n", b"\xc3\xa9", b"\xff"],
        30,
    )) {
        parse(&input).assert_sound();
        visit_metadata(&input, |_, _| {});
        count_exemplars(&input);
    }
}

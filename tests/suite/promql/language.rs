//! What expressions mean. The expected values are worked out by hand from [`SERIES`].

use serde_json::json;

use super::{assert_fails, assert_rows, data, instant, past_hour, range, rows, seconds, write_minutes};
use crate::rig::{self, Daemon, MILLISECOND, MINUTE, Reply, SECOND, Store, assert_mentions};

/// Minutes 0 to 4.
const SERIES: &[&str] = &[
    "calls_total,host=a,job=api 0 60 120 180 240",
    "calls_total,host=b,job=api 600 720 840 60 180",
    "calls_total,host=a,job=db 30 30 30 30 30",
    "heat,host=a 20 24 _ 18 22",
    "heat,host=b 5 6 stale",
    "machine,host=a,rack=r1 1 1 1 1 1",
    "machine,host=b,rack=r2 1 1 1 1 1",
    "odd,kind=nan _ _ _ _ NaN",
    "odd,kind=one _ _ _ _ 1",
    "odd,kind=two _ _ _ _ 2",
    "wait_bucket,le=1 _ _ _ _ 2",
    "wait_bucket,le=2 _ _ _ _ 6",
    "wait_bucket,le=4 _ _ _ _ 9",
    "wait_bucket,le=+Inf _ _ _ _ 10",
    "web.cpu,k8s.pod=é _ _ _ _ 7",
];

/// A daemon that has [`SERIES`].
struct Loaded {
    _store: Store,
    daemon: Daemon,
    start: i64,
}

impl Loaded {
    fn new() -> Self {
        let (_store, daemon) = rig::start(&[]);
        let start = past_hour();
        write_minutes(&daemon, start, SERIES);
        Self { _store, daemon, start }
    }

    fn minute(&self, minute: i64) -> i64 {
        self.start + minute * MINUTE
    }

    #[track_caller]
    fn at_end(&self, expression: &str) -> Reply {
        instant(&self.daemon, expression, self.minute(4))
    }

    /// Checks the answer at minute 4.
    #[track_caller]
    fn check(&self, expression: &str, expected: &[&str]) {
        assert_rows(&self.daemon, expression, self.minute(4), expected);
    }

    /// Checks the answers at minutes 0 to 4.
    #[track_caller]
    fn check_range(&self, expression: &str, expected: &[&str]) {
        let found = data(range(&self.daemon, expression, self.start, self.minute(4), MINUTE));
        assert_eq!(rows(&found), expected, "{expression}");
    }
}

#[test]
fn selectors_match_labels_and_move_in_time() {
    let loaded = Loaded::new();
    loaded.check(r#"calls_total{job="api", host!="a"}"#, &["calls_total{host=b,job=api} 180"]);
    loaded.check(r#"calls_total{job=~"d.", rack=""}"#, &["calls_total{host=a,job=db} 30"]);
    loaded.check(r#"calls_total{job=~"ap"}"#, &[]);
    loaded.check(r#"{__name__=~"heat|machine", rack!~"r\\d"}"#, &["heat{host=a} 22"]);
    loaded.check(r#"{rack="r2"}"#, &["machine{host=b,rack=r2} 1"]);
    loaded.check(r#"sum by ("k8s.pod") ({"web.cpu", "k8s.pod"="é"})"#, &["{k8s.pod=é} 7"]);
    loaded.check("heat offset 3m", &["heat{host=a} 24", "heat{host=b} 6"]);
    loaded.check(&format!("heat @ {} offset -3m", seconds(loaded.start)), &["heat{host=a} 18"]);
    loaded.check_range("heat @ end()", &["heat{host=a} 22 22 22 22 22"]);
    loaded.check_range(r#"heat{host="a"} - heat @ start()"#, &["{host=a} 0 4 4 -2 2"]);
}

#[test]
fn a_series_lasts_five_minutes_or_until_its_staleness_marker() {
    let loaded = Loaded::new();
    loaded.check_range("heat", &["heat{host=a} 20 24 24 18 22", "heat{host=b} 5 6"]);
    assert_rows(&loaded.daemon, "heat", loaded.minute(9) - MILLISECOND, &["heat{host=a} 22"]);
    assert_rows(&loaded.daemon, "heat", loaded.minute(9), &[]);
    // A range leaves out its first instant, and the marker.
    loaded.check("heat[4m]", &["heat{host=a} 24 18 22", "heat{host=b} 6"]);
    loaded.check_range(r#"absent(heat{host="b"}) * on () minute()"#, &["{} 2 3 4"]);
    loaded.check(r#"absent_over_time(heat{host="b"}[3m])"#, &["{host=b} 1"]);
    loaded.check(r#"absent_over_time(heat{host="b"}[4m])"#, &[]);
    loaded.check("time() - timestamp(heat offset 2m)", &["{host=a} 180"]);
}

#[test]
fn counters_are_extrapolated_across_resets() {
    let loaded = Loaded::new();
    // Minutes 1 to 4 of host b rise by 120, 60 and 120, and are stretched from three minutes to four.
    loaded.check("increase(calls_total[4m])", &["{host=a,job=api} 240", "{host=b,job=api} 400", "{host=a,job=db} 0"]);
    loaded.check(r#"rate(calls_total{host="b"}[2m * 2])"#, &["{host=b,job=api} 1.666667"]);
    // Host a starts at zero, so it is not stretched. Host b gains half a minute before its first sample.
    loaded.check(r#"increase(calls_total{job="api"}[1h])"#, &["{host=a,job=api} 240", "{host=b,job=api} 472.5"]);
    loaded.check("rate(calls_total[1m])", &[]);
    loaded.check_range(r#"irate(calls_total{host="b"}[5m])"#, &["{host=b,job=api} 2 2 1 2"]);
    loaded.check("resets(calls_total[5m]) > 0", &["{host=b,job=api} 1"]);
}

#[test]
fn default_rollup_gives_vmalert_the_last_value_of_a_series_that_has_not_ended() {
    let loaded = Loaded::new();
    let restore = r#"default_rollup(heat{host=~"a|b"}[3600s])"#;
    loaded.check_range(restore, &["heat{host=a} 20 24 24 18 22", "heat{host=b} 5 6"]);
    assert_rows(&loaded.daemon, restore, loaded.minute(64) - MILLISECOND, &["heat{host=a} 22"]);
    assert_rows(&loaded.daemon, restore, loaded.minute(64), &[]);
}

#[test]
fn functions_reduce_ranges_and_subqueries() {
    let loaded = Loaded::new();
    let of_heat = |function: &str, expected: &str| {
        loaded.check(&format!(r#"{function}(heat{{host="a"}}[5m])"#), &[expected]);
    };
    of_heat("avg_over_time", "{host=a} 21");
    of_heat("min_over_time", "{host=a} 18");
    of_heat("max_over_time", "{host=a} 24");
    of_heat("sum_over_time", "{host=a} 84");
    of_heat("count_over_time", "{host=a} 4");
    of_heat("stdvar_over_time", "{host=a} 5");
    of_heat("present_over_time", "{host=a} 1");
    of_heat("first_over_time", "heat{host=a} 20");
    of_heat("last_over_time", "heat{host=a} 22");
    of_heat("changes", "{host=a} 3");
    of_heat("delta", "{host=a} 2.5");
    of_heat("idelta", "{host=a} 4");
    loaded.check("quantile_over_time(0.5, heat[5m])", &["{host=a} 21", "{host=b} 5.5"]);
    loaded.check(r#"deriv(calls_total{host="a",job="api"}[5m])"#, &["{host=a,job=api} 1"]);
    loaded.check(r#"predict_linear(calls_total{host="a",job="api"}[5m], 100)"#, &["{host=a,job=api} 340"]);
    // The subquery fills the gap at minute 2 with the value before.
    loaded.check("sum_over_time(heat[5m:])", &["{host=a} 108", "{host=b} 11"]);
    loaded.check("sum(heat)[5m:2m]", &["{} 25 24 22"]);
    loaded.check_range(r#"count_over_time(heat{host="a"}[step() * 2])"#, &["{host=a} 1 2 1 1 2"]);
}

#[test]
fn aggregations_group_and_rank() {
    let loaded = Loaded::new();
    loaded.check("sum by (job) (calls_total)", &["{job=api} 420", "{job=db} 30"]);
    loaded.check("avg(calls_total) without (job)", &["{host=a} 135", "{host=b} 180"]);
    loaded.check(r#"stddev(calls_total{job="api"})"#, &["{} 30"]);
    loaded.check("quantile(0.75, calls_total)", &["{} 210"]);
    loaded.check("group by (host) (calls_total)", &["{host=a} 1", "{host=b} 1"]);
    loaded.check(r#"count_values("level", machine)"#, &["{level=1} 2"]);
    loaded.check("sum(nothing)", &[]);
    loaded.check("sum(odd)", &["{} NaN"]);
    loaded.check("max(odd) - min(odd)", &["{} 1"]);
    loaded.check("bottomk(1, odd)", &["odd{kind=one} 1"]);
    loaded.check_range("count(heat)", &["{} 2 2 1 1 1"]);
    let leaders = ["calls_total{host=a,job=api} 180 240", "calls_total{host=b,job=api} 600 720 840"];
    loaded.check_range("topk(1, calls_total)", &leaders);
    let sorted = rows(&data(loaded.at_end("sort_desc(odd)")));
    assert_eq!(sorted, ["odd{kind=two} 2", "odd{kind=one} 1", "odd{kind=nan} NaN"]);
}

#[test]
fn operators_match_series() {
    let loaded = Loaded::new();
    loaded.check("vector(-2 ^ 2 + 2 ^ 3 ^ 2 - 7 % 4 * 2)", &["{} 502"]);
    loaded.check("200 < calls_total", &["calls_total{host=a,job=api} 240"]);
    loaded.check("heat > bool 30", &["{host=a} 0"]);
    loaded.check("heat / scalar(heat) + scalar(count(machine))", &["{host=a} 3"]);
    loaded.check("heat + machine", &[]);
    loaded.check("heat + ignoring (rack) machine", &["{host=a} 23"]);
    loaded.check(r#"calls_total{job="db"} * on (host) group_left (rack) machine"#, &["{host=a,job=db,rack=r1} 30"]);
    loaded.check("heat - on (host) group_right calls_total", &["{host=a,job=api} -218", "{host=a,job=db} -8"]);
    loaded.check("machine and on (host) heat", &["machine{host=a,rack=r1} 1"]);
    loaded.check_range("machine unless on (host) heat", &["machine{host=b,rack=r2} 1 1 1"]);
    loaded.check("heat or on (host) machine", &["heat{host=a} 22", "machine{host=b,rack=r2} 1"]);
    // The two series on the right take turns, so no step has two matches.
    loaded.check_range(r#"vector(1) * on () (heat{host="b"} or on () heat{host="a"})"#, &["{} 5 6 24 18 22"]);
}

#[test]
fn functions_change_values_and_labels() {
    let loaded = Loaded::new();
    loaded.check("sqrt(abs(-heat - 3))", &["{host=a} 5"]);
    loaded.check("round(heat, 5)", &["{host=a} 20"]);
    loaded.check_range(r#"clamp(heat{host="a"}, 19, 23)"#, &["{host=a} 20 23 23 19 22"]);
    loaded.check("days_in_month(vector(1707955200))", &["{} 29"]);
    loaded.check(r#"label_replace(heat, "site", "${1}1", "host", "(.)")"#, &["heat{host=a,site=a1} 22"]);
    loaded.check(r#"label_replace(heat, "host", "", "host", "a")"#, &["heat{} 22"]);
    loaded.check(r#"label_join(heat, "id", "/", "__name__", "host")"#, &["heat{host=a,id=heat/a} 22"]);
    loaded.check("histogram_quantile(0.4, wait_bucket)", &["{} 1.5"]);
    loaded.check("histogram_quantile(0.99, wait_bucket)", &["{} 4"]);
    loaded.check("histogram_fraction(1, 3, wait_bucket)", &["{} 0.55"]);
    assert_eq!(data(loaded.at_end("scalar(odd)"))["result"][1], "NaN");
    assert_eq!(data(loaded.at_end("'a'"))["result"], json!([loaded.minute(4) / SECOND, "a"]));
}

#[test]
fn doubtful_expressions_get_remarks_and_meaningless_ones_fail() {
    let loaded = Loaded::new();
    let remarks = |expression, kind: &str| loaded.at_end(expression).is(200).json()[kind].to_string();
    assert_mentions(&remarks("rate(heat[5m])", "infos"), &["might not be a counter", "heat", "(1:6)"]);
    assert_eq!(remarks("rate(calls_total[5m])", "infos"), "null");
    assert_mentions(&remarks("quantile(2, heat)", "warnings"), &["between 0 and 1", "(1:10)"]);
    assert_mentions(&remarks("histogram_quantile(0.5, heat)", "warnings"), &["bucket label"]);

    let fails = |expression, cause| assert_fails(loaded.at_end(expression), 422, "execution", cause);
    fails("heat * on (host) calls_total", "duplicate series");
    fails("calls_total * on (host) heat", "group_left");
    fails(r#"label_replace(odd, "kind", "x", "", "")"#, "same labelset");
    fails(r#"label_replace(heat, "a", "b", "host", "(")"#, "regular expression");
}

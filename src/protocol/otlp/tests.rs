use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::model::{Reason, Value};
use crate::protocol::testing::{Outcome, assert_linear, drain, labels, mutated};
use crate::testing::seeded;

fn parse_with(request: &Json, promoted: &[&str]) -> Outcome {
    let promoted = Vec::from_iter(promoted.iter().map(|name| name.to_string()));
    let body = json::to_protobuf(request.to_string().as_bytes()).unwrap();
    let request = ExportRequest::new(&body).unwrap();
    Outcome::of(request.parser(&promoted, &request.candidates(&promoted)))
}

fn request(resource: Json, metrics: Json) -> Json {
    json!({"resourceMetrics": [{"resource": {"attributes": resource}, "scopeMetrics": [{"metrics": metrics}]}]})
}

fn parse(metrics: Json) -> Outcome {
    parse_with(&request(json!([]), metrics), &[])
}

fn gauge(name: &str, point: Json) -> Json {
    json!({"name": name, "gauge": {"dataPoints": [point]}})
}

fn histogram(point: Json) -> Json {
    json!({"name": "h", "histogram": {"aggregationTemporality": 2, "dataPoints": [point]}})
}

fn exponential(temporality: u8, point: Json) -> Json {
    json!({"name": "e", "exponentialHistogram": {"aggregationTemporality": temporality, "dataPoints": [point]}})
}

fn strings(pairs: &[(&str, &str)]) -> Json {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

/// Each point as its metric, the values of its labels, and its value.
fn listed(outcome: Outcome) -> Vec<String> {
    assert_eq!(outcome.refusals, []);
    let spell = |point: &crate::testing::Sample| {
        let value = serde_json::to_string(&point.fields["value"]).unwrap();
        format!("{}{} {value}", point.metric, String::from_iter(point.labels.values().map(|value| format!(" {value}"))))
    };
    outcome.points.iter().map(spell).collect()
}

#[test]
fn metrics_are_named_as_prometheus_names_them() {
    let check = |name, unit, temporality: Option<(u8, bool)>, expected| {
        let mut metric = json!({"name": name, "unit": unit});
        let (kind, (temporality, monotonic)) = temporality.map_or(("gauge", (0, false)), |sum| ("sum", sum));
        metric[kind] =
            json!({"aggregationTemporality": temporality, "isMonotonic": monotonic, "dataPoints": [{"asInt": 0}]});
        assert_eq!(parse(json!([metric])).only().metric, expected);
    };
    let counter = Some((2, true));
    let up_down = Some((2, false));
    let delta = Some((1, true));
    check("system.network.io", "By", counter, "system_network_io_bytes_total");
    check("total.requests", "{request}", counter, "requests_total");
    check("cpu_seconds_total", "s", counter, "cpu_seconds_total");
    check("events", "1", counter, "events_total");
    check("queue..size", "1", up_down, "queue_size");
    check("cpu.utilization", "1", None, "cpu_utilization_ratio");
    check("speed", "m/s", None, "speed_meters_per_second");
    check("rate", "{packet}/h", None, "rate_per_hour");
    check("o.day.cost", "USD/d", None, "o_day_cost_USD_per_day");
    check("cost.USD.per.day", "USD/d", None, "cost_USD_per_day");
    check("5xx.level", "dB(A)", None, "_5xx_level_dB_A");
    check("sent", "By", delta, "sent_bytes_delta");
    check("delta.sent.total", "", delta, "sent_total_delta");
}

#[test]
fn histograms_and_summaries_become_classic_series() {
    let point = json!({"count": "6", "sum": 9.5, "bucketCounts": ["1", 2, "3"], "explicitBounds": [0.25, 10]});
    let expected = ["h_bucket 0.25 1", "h_bucket 10 3", "h_bucket +Inf 6", "h_sum 9.5", "h_count 6"];
    assert_eq!(listed(parse(json!([histogram(point)]))), expected);
    let mut delta = histogram(json!({"count": 1}));
    delta["histogram"]["aggregationTemporality"] = json!("AGGREGATION_TEMPORALITY_DELTA");
    assert_eq!(listed(parse(json!([delta]))), ["h_delta_bucket +Inf 1", "h_delta_count 1"]);
    let point = json!({"count": 2, "sum": 3, "quantile_values": [{"value": 1}, {"quantile": 0.99, "value": "NaN"}]});
    let expected = ["s 0 1.0", r#"s 0.99 {"float":"NaN"}"#, "s_sum 3.0", "s_count 2"];
    assert_eq!(listed(parse(json!([{"name": "s", "summary": {"data_points": [point]}}]))), expected);
}

#[test]
fn a_point_without_a_recorded_value_is_a_staleness_marker() {
    assert_eq!(listed(parse(json!([gauge("m", json!({"flags": 1}))]))), [r#"m {"float":"stale"}"#]);
}

#[test]
fn attributes_of_every_type_become_labels() {
    let attributes = json!([
        {"key": "a_b", "value": {"intValue": "-2"}},
        {"key": "a.b", "value": {"boolValue": false}},
        {"key": "1st", "value": {"doubleValue": 2.0}},
        {"key": "list", "value": {"arrayValue": {"values": [{"intValue": 1}, {"stringValue": "x"}]}}},
        {"key": "map", "value": {"kvlistValue": {"values": strings(&[("k", "v")])}}},
        {"key": "raw", "value": {"bytesValue": "aGk="}},
        {"key": "empty", "value": {"stringValue": ""}},
        {"key": "none", "value": null},
    ]);
    let point = parse(json!([gauge("m", json!({"asInt": 1, "attributes": attributes}))])).only();
    let expected =
        [("a_b", "false;-2"), ("key_1st", "2"), ("list", r#"[1,"x"]"#), ("map", r#"{"k":"v"}"#), ("raw", "aGk=")];
    assert_eq!(point.labels, labels(&expected));
}

#[test]
fn a_resource_needs_its_further_labels_unless_it_has_a_lasting_id() {
    let check = |id, promoted, expected: &[(&str, &str)]| {
        let resource =
            [("service.name", "cart"), ("service.namespace", "shop"), ("service.instance.id", id), ("host.name", "h")];
        let metrics = json!([gauge("m", json!({"asInt": 1, "attributes": strings(&[("job", "own")])}))]);
        let found = parse_with(&request(strings(&resource), metrics), promoted).only().labels;
        assert_eq!(found, labels(&[expected, &[("job", "shop/cart"), ("exported_job", "own")]].concat()));
    };
    let random = "627cc493-f310-47de-96bd-71410b7dec09";
    let derived = "627cc493-f310-57de-96bd-71410b7dec09";
    check("", &[], &[("host_name", "h")]);
    check(random, &[], &[("instance", random), ("host_name", "h")]);
    check(random, &["service.instance.id"], &[("instance", random)]);
    check(derived, &[], &[("instance", derived)]);
    check("web-1", &[], &[("instance", "web-1")]);
    check("web-1", &["host.name", "absent"], &[("instance", "web-1"), ("host_name", "h")]);
}

#[test]
fn a_data_points_label_does_not_hide_the_resources() {
    let metrics = json!([gauge("m", json!({"asInt": 1, "attributes": strings(&[("host.name", "peer")])}))]);
    let found = parse_with(&request(strings(&[("host.name", "h")]), metrics), &["host.name"]).only().labels;
    assert_eq!(found, labels(&[("host_name", "peer"), ("resource_host_name", "h")]));
}

#[test]
fn attributes_that_make_poor_labels_are_hashed_in_any_order() {
    let labels_of = |resource: &[(&str, &str)]| {
        parse_with(&request(strings(resource), json!([gauge("m", json!({"asInt": 1}))])), &[]).only().labels
    };
    let long = "x".repeat(20_000);
    let found = labels_of(&[("zone", "a"), ("os.type", "linux"), ("le", "1"), ("notes", &long)]);
    assert_eq!(Vec::from_iter(found.keys()), ["otel_resource", "zone"]);
    assert_eq!(found, labels_of(&[("notes", &long), ("le", "1"), ("os.type", "linux"), ("zone", "a")]));
    assert_ne!(found, labels_of(&[("zone", "a"), ("os.type", "linux"), ("le", "2"), ("notes", &long)]));
}

#[test]
fn an_exponential_histogram_is_one_native_histogram() {
    let point = json!({
        "attributes": strings(&[("route", "pay")]), "count": "7", "sum": 1.5, "scale": 9, "zeroCount": "1",
        "positive": {"offset": -2, "bucketCounts": ["1", "2", "0", "0", "2"]}, "negative": {"bucketCounts": [1]},
    });
    let stored = r#"{"schema":8,"count":7,"sum":1.5,"zero_count":1,"negative":[[1,1]],"positive":[[0,3],[2,2]]"#;
    let metrics = json!([exponential(2, point.clone()), exponential(1, point), exponential(2, json!({"flags": 1}))]);
    let expected = [
        format!(r#"e pay {{"histogram":{stored}}}}}"#),
        format!(r#"e_delta pay {{"histogram":{stored},"hint":"gauge"}}}}"#),
        r#"e {"float":"stale"}"#.into(),
    ];
    assert_eq!(listed(parse(metrics)), expected);
}

#[test]
fn a_bad_data_point_costs_only_itself() {
    let check = |metric: Json, reason, cause| {
        let [a, z] = ["a", "z"].map(|name| gauge(name, json!({"asInt": 1})));
        parse(json!([a, metric, z])).assert_middle_refused(reason, cause);
    };
    check(gauge("m", json!({})), Reason::Malformed, "no value");
    check(gauge("..", json!({"asInt": 1})), Reason::Malformed, "no ASCII letter");
    check(gauge("m", json!({"asInt": 1, "timeUnixNano": u64::MAX})), Reason::Malformed, "2261");
    check(gauge("m", json!({"asInt": 1, "attributes": strings(&[("a", "1"); 129])})), Reason::Limit, "labels");
    check(json!({"name": "m", "sum": {"dataPoints": [{"asInt": 1}]}}), Reason::Malformed, "cumulative or a delta");
    check(exponential(2, json!({"scale": -5})), Reason::Malformed, "schema -5");
    check(exponential(2, json!({"positive": {"offset": i32::MAX, "bucketCounts": [1]}})), Reason::Malformed, "range");
    check(histogram(json!({"bucketCounts": [1], "explicitBounds": [1]})), Reason::Malformed, "one more");
    check(histogram(json!({"bucketCounts": [1, 1, 1], "explicitBounds": [2, 1]})), Reason::Malformed, "rise");
    check(histogram(json!({"bucketCounts": vec![0; 2000]})), Reason::Limit, "buckets");
    // Only its second bucket is too long.
    let attributes = strings(&[("a", &"x".repeat(16_200))]);
    let long = json!({"bucketCounts": [1, 1, 1], "explicitBounds": [1, 1e300], "attributes": attributes});
    check(histogram(long), Reason::Limit, "longer");
    let nested = (0..20).fold(json!({}), |value, _| json!({"arrayValue": {"values": [value]}}));
    check(gauge("m", json!({"asInt": 1, "attributes": [{"key": "a", "value": nested}]})), Reason::Malformed, "nested");
}

#[test]
fn a_whole_number_may_have_a_point_or_an_exponent() {
    let spellings =
        [("1e3", 1000), ("5.0", 5), ("-1.50E+1", -15), ("120e-1", 12), ("9.007199254740993e15", (1 << 53) + 1)];
    for (text, expected) in spellings {
        let point = parse(json!([gauge("m", json!({"asInt": text, "timeUnixNano": "1.7e18"}))])).only();
        assert_eq!(point.fields["value"], Value::Int(expected));
        assert_eq!(point.time, Some(1_700_000_000_000_000_000));
    }
    for text in ["1e-1", "1e19", "1e999999", "e3", "1.-5", ""] {
        let request = request(json!([]), json!([gauge("m", json!({"asInt": text}))]));
        assert!(json::to_protobuf(request.to_string().as_bytes()).is_err(), "{text}");
    }
}

#[test]
fn json_that_is_no_request_is_named() {
    let check = |json: &str, cause| {
        let error = json::to_protobuf(json.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    check(r#"{"resourceSpans":[]}"#, "no resourceMetrics");
    check(r#"{"resourceMetrics":{}}"#, "an array for resourceMetrics");
    check(&request(json!([]), json!([gauge("m", json!({"asInt": 1.5}))])).to_string(), "asInt cannot be \"1.5\"");
    check("{} x", "line 1");
    check("", "EOF");
    assert_eq!(json::to_protobuf(b"\xef\xbb\xbf{}\r\n{}").unwrap(), b"");
}

#[test]
fn cost_is_linear() {
    let one = json::to_protobuf(request(json!([]), json!([gauge("m", json!({"asInt": 1}))])).to_string().as_bytes());
    for unit in [&b"\x0a\x00"[..], &one.unwrap()] {
        assert_linear(b"", unit, |body| drain(ExportRequest::new(body).unwrap().parser(&[], &Owners::new())));
    }
}

fn example() -> Vec<u8> {
    let point =
        json!({"count": 1, "bucketCounts": [1, 0], "explicitBounds": [1], "attributes": strings(&[("a", "b")])});
    request(strings(&[("service.name", "s")]), json!([histogram(point), gauge("m", json!({"asInt": 1}))]))
        .to_string()
        .into()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn numbers_are_exact(int: i64, float in any::<f64>(), time in 1..i64::MAX, quoted: bool) {
        let spell = |number: Json| if quoted { json!(number.to_string()) } else { number };
        let first = gauge("m", json!({"asInt": spell(json!(int)), "timeUnixNano": spell(json!(time))}));
        let points = parse(json!([first, gauge("m", json!({"asDouble": spell(json!(float))}))])).points;
        prop_assert_eq!((&points[0].fields["value"], points[0].time), (&Value::Int(int), Some(time)));
        prop_assert_eq!((&points[1].fields["value"], points[1].time), (&Value::Float(float), None));
    }

    #[test]
    fn any_damage_is_survived(body in mutated(vec![example(), json::to_protobuf(&example()).unwrap()])) {
        let converted = json::to_protobuf(&body).ok();
        match ExportRequest::new(converted.as_ref().unwrap_or(&body)) {
            Ok(request) => drain(request.parser(&[], &Owners::new())),
            Err(_) => prop_assert!(converted.is_none()),
        }
    }
}

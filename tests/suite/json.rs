//! POST /v1/samples.

use serde_json::{Value, json};

use crate::rig::{self, MILLISECOND, Point, SECOND, assert_mentions, assert_same_points, gzip, recent, rfc3339};

const SAMPLES: &str = "/v1/samples";

fn all_accepted(count: usize) -> Value {
    json!({"accepted": count, "corrected": 0, "rejected": 0, "errors": []})
}

#[test]
fn every_form_of_body_stores_the_same() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let forms = [
        "[A,B]",
        "A\nB",
        "A\r\n\r\nB\r\n",
        r#"{"samples":[A,B]}"#,
        r#"{"metrics":[A,B]}"#,
        "\u{feff}[A,B]",
        "\n {\n  \"samples\": [\n    A,\n    B\n  ]\n}\n",
    ];
    for (number, form) in forms.iter().enumerate() {
        let metric = format!("form{number}");
        let sample =
            |host, value| json!({"metric": metric, "labels": {"host": host}, "timestamp": time, "value": value});
        let body = form.replace('A', &sample("a", 1.5).to_string()).replace('B', &sample("b", 2.0).to_string());
        assert_eq!(daemon.post(SAMPLES, body).is(200).json(), all_accepted(2), "{form:?}");
        let point = |host, value| Point::new(&metric, json!({"host": host}), time, json!({"value": value}));
        assert_same_points(&daemon.points(&metric), &[point("a", 1.5), point("b", 2.0)]);
    }
}

#[test]
fn aliases_name_the_same_series() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    for sample in [
        json!({"metric": "cpu", "labels": {"host": "a", "core": "0"}, "timestamp": time, "value": 1}),
        json!({"name": "cpu", "tags": {"core": "0", "host": "a"}, "timestamp": time, "fields": {"idle": 2}}),
        json!({"metric": "cpu", "host": "a", "labels": {"core": "0"}, "timestamp": time, "fields": {"user": 3}}),
    ] {
        assert_eq!(daemon.post(SAMPLES, format!("{sample:#}")).is(200).json(), all_accepted(1));
    }
    daemon.write(format!("cpu,host=a,core=0 nice=4i {time}"));
    let fields = json!({"value": 1, "idle": 2, "user": 3, "nice": 4});
    assert_eq!(daemon.everything(), [Point::new("cpu", json!({"host": "a", "core": "0"}), time, fields)]);
}

#[test]
fn fields_keep_their_type_and_every_digit() {
    let (_store, daemon) = rig::start(&[]);
    let fields = json!({
        "whole": 18.0, "count": 18, "odd": 9_007_199_254_740_993_i64, "top": u64::MAX, "bottom": i64::MIN,
        "sum": 0.300_000_000_000_000_04, "huge": f64::MAX, "tiny": 5e-324, "round": 1e21, "minus_zero": -0.0,
        "on": true, "digits": "007", "text": "a \"b\" \\ \n \u{0} \u{1f30a}",
        "nan": {"float": "NaN"}, "up": {"float": "+Inf"}, "down": {"float": "-Inf"}, "gone": {"float": "stale"},
    });
    daemon.post(SAMPLES, json!({"metric": "types", "fields": fields}).to_string()).is(200);
    // As text, where 0.0 and -0.0 differ.
    assert_eq!(json!(daemon.fields("types")).to_string(), json!([fields]).to_string());
}

#[test]
fn every_spelling_of_a_timestamp_is_exact() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let s = time / SECOND;
    let ms = time / MILLISECOND;
    let in_delhi = rfc3339(time + 19_800 * SECOND).replace('Z', "+05:30");
    let spellings = [
        (format!("{s}"), 0),
        (format!("{}", ms + 1), MILLISECOND),
        (format!("{}", time / 1000 + 1), 1000),
        (format!("{}", time + 1), 1),
        (format!("{s}.123456789"), 123_456_789),
        (format!("{ms}.25"), 250_000),
        (format!("{s}e3"), 0),
        (format!("\"{ms}\""), 0),
        (format!("\"{s}.5\""), 500 * MILLISECOND),
        (format!("\"{}\"", rfc3339(time + 7)), 7),
        (format!("\"{in_delhi}\""), 0),
    ];
    for (number, (spelling, offset)) in spellings.iter().enumerate() {
        let body = format!(r#"{{"metric":"t{number}","timestamp":{spelling},"value":1}}"#);
        assert_eq!(daemon.post(SAMPLES, body).is(200).json(), all_accepted(1), "{spelling}");
        assert_eq!(daemon.times(&format!("t{number}")), [time + offset], "{spelling}");
    }
}

#[test]
fn content_type_is_not_consulted_and_gzip_is_unpacked() {
    let (_store, daemon) = rig::start(&[]);
    let body = r#"{"metric":"any","fields":{"text":"a+b%20&c=d"}}"#;
    for kind in ["application/json", "text/plain", "application/x-www-form-urlencoded", ""] {
        daemon.request("POST", SAMPLES, &[("Content-Type", kind)], body).is(200);
    }
    daemon.request("POST", SAMPLES, &[("Content-Encoding", "gzip")], gzip(body)).is(200);
    assert_eq!(daemon.fields("any"), vec![json!({"text": "a+b%20&c=d"}); 5]);
}

#[test]
fn a_bad_sample_is_named_and_its_neighbours_are_stored() {
    let (_store, daemon) = rig::start(&[]);
    let faults = [
        (r#"{"value":1}"#, "metric"),
        (r#"{"metric":"","value":1}"#, "metric"),
        (r#"{"metric":"bad"}"#, "field"),
        (r#"{"metric":"bad","fields":{}}"#, "field"),
        (r#"{"metric":"bad","fields":{"list":[1]}}"#, "list"),
        (r#"{"metric":"bad","value":1,"timestamp":"noon"}"#, "noon"),
        (r#"{"metric":"bad","value":1,"timestamp":1e30}"#, "1e30"),
        (r#"{"metric":"bad","value":1,"labels":{"rack":{"row":1}}}"#, "rack"),
        ("7", "object"),
    ];
    for (sample, cause) in faults {
        let body = format!(r#"[{{"metric":"good","value":1}},{sample},{{"metric":"good","value":2}}]"#);
        let reply = daemon.post(SAMPLES, body).is(200).json();
        assert_eq!([&reply["accepted"], &reply["rejected"]], [2, 1], "{sample}");
        assert_mentions(reply["errors"][0].as_str().unwrap(), &["sample 2", cause]);
    }
    assert_eq!(daemon.series(""), [json!({"metric": "good", "labels": {}})]);
    assert_eq!(daemon.points("good").len(), 2 * faults.len());
    assert_eq!(daemon.refused("json", "malformed"), faults.len());
}

#[test]
fn a_broken_line_costs_only_itself() {
    let (_store, daemon) = rig::start(&[]);
    let body = "{\"metric\":\"m\",\"value\":1}\n{\"metric\":\"m\",\"val\n{\"metric\":\"m\",\"value\":3}\n";
    let reply = daemon.post(SAMPLES, body).is(200).json();
    assert_eq!([&reply["accepted"], &reply["rejected"]], [2, 1]);
    assert_eq!(daemon.fields("m"), [json!({"value": 1}), json!({"value": 3})]);
}

#[test]
fn nothing_usable_is_400_but_nothing_at_all_is_200() {
    let (_store, daemon) = rig::start(&[]);
    for body in [&br#"{"metric":"m"}"#[..], br#"[{"value":1},{"value":2}]"#, b"cpu value=1", b"{", b"\xff\xfe{"] {
        daemon.post(SAMPLES, body).fails_with(400, &[]);
    }
    for body in ["", "\n", "[]", r#"{"samples":[]}"#, r#"{"metrics":[]}"#] {
        assert_eq!(daemon.post(SAMPLES, body).is(200).json(), all_accepted(0), "{body:?}");
    }
    assert_eq!(daemon.everything(), []);
}

#[test]
fn all_faults_are_counted_but_few_are_listed() {
    let (_store, daemon) = rig::start(&[]);
    let body = "{\"value\":1}\n".repeat(500) + r#"{"metric":"m","value":1}"#;
    let reply = daemon.post(SAMPLES, body).is(200).json();
    assert_eq!([&reply["accepted"], &reply["rejected"]], [1, 500]);
    assert_eq!(reply["errors"].as_array().unwrap().len(), 20);
}

#[test]
fn the_url_names_the_metric_and_labels_of_a_flat_object() {
    let (_store, daemon) = rig::start(&[]);
    let body = r#"{"device":"a1","room":7,"floor":2,"temp":21.5}"#;
    daemon.post("/v1/samples?labels=device", body).fails_with(400, &["labels needs metric"]);
    daemon.post("/v1/samples?metric=climate&labels=device,room&labels=floor&extra_label=site=b", body).is(200);
    let point = daemon.points("climate").remove(0);
    assert_eq!(point.labels, json!({"device": "a1", "room": "7", "floor": "2", "site": "b"}));
    assert_eq!(point.fields, json!({"temp": 21.5}));
}

//! Prometheus's text and protobuf, pushed or imported over HTTP, and the other routes that import.

use serde_json::json;

use crate::rig::protobuf::{nested, varint};
use crate::rig::{self, DAY, MILLISECOND, Point, SECOND, recent};

#[test]
fn a_push_gets_the_labels_of_its_path_in_either_format() {
    let (_store, daemon) = rig::start(&[]);
    let path = "/metrics/job@base64/YS9i/instance/db%201?extra_label=site=dock";
    daemon.request("PUT", path, &[], "# HELP rows Copied.\nrows{job=\"other\"} 45\n").is(200);
    let family = [nested(1, "rows"), nested(4, nested(2, [&[0x09], &46_f64.to_le_bytes()[..]].concat()))].concat();
    let delimited = [varint(family.len() as u64), family].concat();
    let protobuf = [("content-type", "application/vnd.google.protobuf; encoding=delimited")];
    daemon.request("POST", &format!("/api/v1/import/prometheus{path}"), &protobuf, &delimited).is(200);

    daemon.request("POST", path, &protobuf, &delimited[1..]).fails_with(400, &["MetricFamily"]);
    daemon.post("/metrics/job/a/instance", "rows 1").fails_with(400, &["instance", "no value"]);
    daemon.request("DELETE", path, &[], ()).is(202);

    let labels = json!({"job": "a/b", "instance": "db 1", "site": "dock"});
    let stored = Vec::from_iter(daemon.everything().into_iter().map(|point| (point.labels, point.fields)));
    assert_eq!(stored, [45.0, 46.0].map(|value| (labels.clone(), json!({"value": value}))));
    assert_eq!((daemon.counted("accepted", "pushgateway"), daemon.refused("pushgateway", "malformed")), (2, 2));
}

#[test]
fn an_import_keeps_its_good_lines_and_moves_no_time() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let body = format!(
        "# TYPE m gauge\nm 1 {}\nm{{a=1}} 2\nm 3 {}.5 # {{id=\"1\"}} 1\nold 4 {}\n",
        time / MILLISECOND,
        time / SECOND,
        (time - 30 * DAY) / MILLISECOND
    );
    daemon.post("/api/v1/import/prometheus", body).fails_with(400, &["line 3", "line 5"]);
    let point = |time, value: f64| Point::new("m", json!({}), time, json!({"value": value}));
    assert_eq!(daemon.everything(), [point(time, 1.0), point(time + SECOND / 2, 3.0)]);
    assert_eq!((daemon.refused("prometheus_text", "skew"), daemon.metric("exemplars_dropped_total", &[])), (1, 1.0));
    assert_eq!(daemon.get("/api/v1/metadata").is(200).json()["data"]["m"][0]["type"], "gauge");
}

#[test]
fn json_lines_are_imported_as_history() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let times = [time, time - 30 * DAY].map(|time| time / MILLISECOND);
    let series = json!({"metric": {"__name__": "m", "site": "own"}, "values": [1, 2], "timestamps": times});
    daemon.post("/api/v1/import?extra_label=site=dock", format!("{{}}\n{series}")).fails_with(400, &["line 1"]);
    assert_eq!(daemon.everything(), [Point::new("m", json!({"site": "dock"}), time, json!({"value": 1.0}))]);
    assert_eq!(daemon.refused("json_import", "malformed"), 1);
    assert_eq!(daemon.query("metric=m&from=-40d&to=-20d&step=1h&agg=sum")[0].fields["value"], 2.0);
}

#[test]
fn the_url_may_give_a_time_to_lines_that_have_none() {
    let (_store, daemon) = rig::start(&[]);
    let millis = recent() / MILLISECOND;
    daemon.post(&format!("/api/v1/import/prometheus?timestamp={millis}"), format!("m 1\nm 2 {}\n", millis + 5)).is(204);
    assert_eq!(daemon.times("m"), [millis * MILLISECOND, (millis + 5) * MILLISECOND]);
    daemon.post("/api/v1/import/prometheus?timestamp=soon", "m 1").fails_with(400, &["timestamp"]);
}

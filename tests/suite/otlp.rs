//! OpenTelemetry over HTTP.

use std::io::Write;

use serde_json::{Value, json};

use crate::rig::protobuf::{nested, number};
use crate::rig::{self, Daemon, Point, assert_mentions, assert_same_points, gzip, python, recent, run};

const JSON: (&str, &str) = ("content-type", "application/json");
const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");

fn request(metrics: Value) -> String {
    let attribute = |key, value| json!({"key": key, "value": {"stringValue": value}});
    let attributes = [("service.name", "cart"), ("service.instance.id", "1"), ("host.name", "a"), ("team", "t")];
    let resource = json!({"attributes": attributes.map(|(key, value)| attribute(key, value))});
    json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": metrics}]}]}).to_string()
}

fn gauge(time: i64) -> Value {
    let point = json!({"timeUnixNano": time.to_string(), "asDouble": 18, "exemplars": [{"asInt": "1"}]});
    json!({"name": "room.heat", "unit": "Cel", "gauge": {"dataPoints": [point]}})
}

#[test]
fn json_is_stored_with_the_chosen_resource_labels() {
    for (settings, label, value) in [(&[][..], "host_name", "a"), (&[("otlp.resource_labels", "team")], "team", "t")] {
        let (_store, daemon) = rig::start(settings);
        let time = recent() + 7;
        let body = gzip(request(json!([gauge(time)])));
        assert_eq!(
            daemon.request("POST", "/v1/metrics", &[JSON, ("content-encoding", "gzip")], body).is(200).json(),
            json!({})
        );
        let labels = json!({"job": "cart", "instance": "1", label: value});
        assert_eq!(daemon.everything(), [Point::new("room_heat_celsius", labels, time, json!({"value": 18.0}))]);
        assert_eq!(daemon.metric("exemplars_dropped_total", &[]), 1.0);
    }
}

#[test]
fn refused_points_make_a_partial_success() {
    let (_store, daemon) = rig::start(&[]);
    let exponential = json!({"name": "e", "exponentialHistogram": {"aggregationTemporality": 2, "dataPoints": [{"count": 1}, {"scale": -9}]}});
    let reply = daemon.post("/v1/metrics", request(json!([exponential, gauge(recent())]))).is(200).json();
    assert_eq!(reply["partialSuccess"]["rejectedDataPoints"], "2");
    assert_mentions(reply["partialSuccess"]["errorMessage"].as_str().unwrap(), &["data point 1", "buckets hold 0"]);
    assert_eq!((daemon.everything().len(), daemon.refused("otlp", "malformed")), (1, 2));
}

#[test]
fn an_unreadable_body_is_final_and_an_outage_is_not() {
    let (mut store, daemon) = rig::start(&[]);
    assert_eq!(daemon.post("/v1/metrics", "").is(200).header("content-type"), Some("application/x-protobuf"));
    daemon.post("/v1/metrics", b"\x0a\x05ab").fails_with(400, &["OTLP"]);
    let status = daemon.request("POST", "/v1/metrics", &[JSON], "[").fails_with(400, &["OTLP"]).json();
    assert_eq!((&status["code"], &status["message"]), (&json!(3), &status["error"]));
    let reply = daemon.request("POST", "/v1/metrics", &[PROTOBUF], b"\x0a\x05ab").is(400);
    assert_eq!(reply.header("content-type"), Some(PROTOBUF.1));
    assert_eq!(reply.body, [number(1, 3), nested(2, &reply.body[4..])].concat());
    assert_mentions(&reply.text(), &["OTLP"]);
    store.kill();
    daemon.post("/v1/metrics", request(json!([gauge(recent())]))).asks_for_retry();
}

#[test]
fn snappy_may_be_a_block_or_frames() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let mut frames = snap::write::FrameEncoder::new(Vec::new());
    frames.write_all(request(json!([gauge(time)])).as_bytes()).unwrap();
    for body in [frames.into_inner().unwrap(), rig::protobuf::snappy(request(json!([gauge(time + 1)])))] {
        daemon.request("POST", "/v1/metrics", &[JSON, ("content-encoding", "snappy")], body).is(200);
    }
    assert_eq!(daemon.times("room_heat_celsius"), [time, time + 1]);
}

/// Without what the SDK chooses: the time, the instance's id and its own description.
fn timeless(daemon: &Daemon) -> Vec<Point> {
    let mut points = daemon.everything();
    for point in &mut points {
        point.time = 0;
        for label in ["instance", "otel_resource"] {
            assert!(point.labels.as_object_mut().unwrap().remove(label).is_some(), "{point:?}");
        }
    }
    points
}

#[test]
#[ignore = "needs Python's OpenTelemetry SDK: scripts/test --all"]
fn the_python_sdk_exports() {
    let (_store, daemon) = rig::start(&[]);
    run(python("agents/export_otlp.py").arg(daemon.url("/v1/metrics"))).succeeded();
    let point = |metric, mut labels: Value, value: Value| {
        labels["job"] = json!("shop/cart");
        labels["otel_scope_name"] = json!("test");
        Point::new(metric, labels, 0, json!({"value": value}))
    };
    let route = || json!({"http_route": "/pay", "code": "200", "cached": "true"});
    let sizes = json!({"schema": 4, "count": 4, "sum": 1028.0, "zero_count": 1, "positive": [[16, 2], [160, 1]]});
    let expected = [
        point("sent_bytes_total", route(), json!(5)),
        point("sent_bytes_total", route(), json!(12)),
        point("sent_bytes_delta", route(), json!(5)),
        point("sent_bytes_delta", route(), json!(7)),
        point("queue_depth", json!({}), json!(-3)),
        point("room_heat_celsius", json!({}), json!(21.5)),
        point("wait_seconds_bucket", json!({"le": "0.5"}), json!(1)),
        point("wait_seconds_bucket", json!({"le": "2"}), json!(2)),
        point("wait_seconds_bucket", json!({"le": "+Inf"}), json!(3)),
        point("wait_seconds_sum", json!({}), json!(5.25)),
        point("wait_seconds_count", json!({}), json!(3)),
        point("size_bytes", json!({}), json!({"histogram": sizes})),
    ];
    assert_same_points(&timeless(&daemon), &expected);
}

//! What InfluxDB's clients ask before they write, and how they are told of errors.

use serde_json::{Value, json};

use crate::rig::protobuf::{self, nested, number, series};
use crate::rig::{self, Daemon, MILLISECOND, Point, SECOND, assert_mentions, encode, recent};

fn results(daemon: &Daemon, query: &str) -> Value {
    daemon.post("/query", format!("q={}", encode(query))).is(200).json()["results"].take()
}

#[test]
fn what_was_created_is_listed_with_the_stores_own_retention() {
    let (store, daemon) = rig::start(&[("retention.raw", "36h")]);
    daemon.post("/write?db=first", "m n=1i").is(204);
    let created = results(&daemon, "CREATE DATABASE \"a;b\"; CREATE RETENTION POLICY y ON farm DURATION 52w DEFAULT");
    assert_eq!(created[0], json!({"statement_id": 0}));
    assert_mentions(created[1]["messages"][0]["text"].as_str().unwrap(), &["retention.raw"]);

    let listed = results(&daemon, "SHOW DATABASES; SHOW RETENTION POLICIES ON farm");
    assert_eq!(listed[0]["series"][0]["values"], json!([["a;b"], ["farm"], ["first"]]));
    let policies = json!([["autogen", "36h0m0s", "24h0m0s", 1, false], ["y", "36h0m0s", "24h0m0s", 1, true]]);
    assert_eq!(listed[1]["series"][0]["values"], policies);

    // It has no retention among its settings, and has heard no name.
    let other = store.daemon(&[]);
    let buckets = other.get("/api/v2/buckets").is(200).json()["buckets"].take();
    assert_eq!(buckets[0]["name"], "first");
    assert_eq!(buckets[0]["retentionRules"], json!([{"type": "expire", "everySeconds": 36 * 3600}]));
    assert_eq!(other.get("/api/v2/buckets?offset=1").is(200).json()["buckets"], json!([]));
}

#[test]
fn no_retention_is_claimed_before_redis_has_told_it() {
    let mut store = rig::Store::single(&[]);
    store.kill();
    let daemon = store.launch(&[]);
    results(&daemon, "CREATE DATABASE a; SHOW DATABASES");
    daemon.get("/query?q=SHOW+RETENTION+POLICIES&db=a").asks_for_retry();
    daemon.get("/api/v2/buckets?name=a").asks_for_retry();
}

#[test]
fn every_v2_error_has_a_code_and_a_message() {
    let (_store, daemon) = rig::start(&[("auth.token", "t")]);
    for (reply, status, code) in [
        (daemon.post("/api/v2/write?p=t", "m n="), 400, "invalid"),
        (daemon.post("/api/v2/write", "m n=1"), 401, "unauthorized"),
        (daemon.get("/api/v2/buckets/0123456789abcdef?p=t"), 404, "not found"),
    ] {
        assert_eq!(reply.header("www-authenticate").is_some(), status == 401);
        let error = reply.fails_with(status, &[]).json();
        assert_eq!((&error["code"], &error["message"]), (&json!(code), &error["error"]));
    }
}

#[test]
fn v3_lists_bad_lines_and_may_refuse_all_for_them() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let body = format!("m n=1i {}\r\n\r\nm n=oops\r\n", time / SECOND);
    let write = |options| daemon.post(&format!("/api/v3/write_lp?db=lab&precision=second&{options}"), &body);
    write("accept_partial=false").fails_with(400, &["parsing failed", "line 3"]);
    assert_eq!((daemon.everything(), daemon.refused("line_http", "malformed")), (vec![], 2));

    let bad = write("no_sync=true").fails_with(400, &["partial write"]).json()["data"][0].take();
    assert_eq!((&bad["line_number"], &bad["original_line"]), (&json!(3), &json!("m n=oops")));
    daemon.post("/api/v3/write_lp?db=lab&precision=auto&accept_partial=false", format!("m k=2i {time}")).is(204);
    assert_eq!(daemon.everything(), [Point::new("m", json!({}), time, json!({"n": 1, "k": 2}))]);
}

#[test]
fn prometheus_writes_and_reads_at_influxdbs_paths() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let written = nested(1, series(&[("__name__", "up")], &[(time, 1.0)]));
    protobuf::post(&daemon, "/api/v1/prom/write?db=prometheus", &written).is(204);
    let matcher = nested(3, [nested(2, "__name__"), nested(3, "up")].concat());
    let query = nested(1, [number(1, time / MILLISECOND), number(2, time / MILLISECOND), matcher].concat());
    let reply = protobuf::post(&daemon, "/api/v1/prom/read?db=prometheus", query).is(200);
    assert_eq!(snap::raw::Decoder::new().decompress_vec(&reply.body).unwrap(), nested(1, written));
}

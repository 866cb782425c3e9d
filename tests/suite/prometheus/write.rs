use serde_json::json;

use crate::rig::protobuf::{nested, number, post, sample, series, snappy, varint};
use crate::rig::{self, DAY, Daemon, MILLISECOND, Point, Reply, SECOND, recent};

const PATH: &str = "/api/v1/write";
const VERSION_2: (&str, &str) = ("content-type", "application/x-protobuf;proto=io.prometheus.write.v2.Request");

fn one(metric: &str, samples: &[(i64, f64)]) -> Vec<u8> {
    nested(1, series(&[("__name__", metric), ("instance", "a:9100")], samples))
}

fn post_packed(daemon: &Daemon, encoding: &str, body: &[u8]) -> Reply {
    daemon.request("POST", PATH, &[("content-encoding", encoding)], body)
}

#[test]
fn every_float_is_kept_and_a_resend_changes_nothing() {
    let (_store, daemon) = rig::start(&[]);
    let values = [0.0, 0.1, f64::NAN, f64::INFINITY, f64::from_bits(0x7ff0_0000_0000_0002)];
    let samples: Vec<_> = (recent()..).step_by(SECOND as usize).zip(values).collect();
    let body = one("m", &samples);
    post(&daemon, PATH, &body).is(204);
    post_packed(&daemon, "zstd", &zstd::bulk::compress(&body, 1).unwrap()).is(204);
    daemon.post(PATH, snappy(&body)).is(204);
    let stored = [json!(0.0), json!(0.1), json!({"float": "NaN"}), json!({"float": "+Inf"}), json!({"float": "stale"})];
    let point = |(&(time, _), value)| Point::new("m", json!({"instance": "a:9100"}), time, json!({"value": value}));
    assert_eq!(daemon.points("m"), Vec::from_iter(samples.iter().zip(stored).map(point)));
    assert_eq!(daemon.counted("stored", "remote_write"), 15);
}

#[test]
fn metadata_alone_succeeds() {
    let (_store, daemon) = rig::start(&[]);
    post(&daemon, PATH, nested(3, [number(1, 1), nested(2, "m")].concat())).is(204);
    post(&daemon, PATH, "").is(204);
    assert_eq!(daemon.counted("refused", "remote_write"), 0);
}

#[test]
fn history_is_refused_rather_than_moved() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let body = one("m", &[(time - 30 * DAY, 1.0), (time, 2.0)]);
    post(&daemon, PATH, body).fails_with(400, &["sample 1", "retention.raw"]);
    assert_eq!(daemon.times("m"), [time]);
}

#[test]
fn exemplars_are_counted() {
    let (_store, daemon) = rig::start(&[]);
    let extras = nested(3, "");
    post(&daemon, PATH, nested(1, [series(&[("__name__", "m")], &[(recent(), 1.0)]), extras].concat())).is(204);
    assert_eq!(daemon.points("m").len(), 1);
    assert_eq!(daemon.metric("exemplars_dropped_total", &[]), 1.0);
}

#[test]
fn version_2_is_answered_with_counts() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let symbols = ["", "__name__", "m", "job", "node"].map(|symbol| nested(4, symbol)).concat();
    let body = |extra: Vec<u8>| {
        let series = [nested(1, [1, 2, 3, 4]), sample(time, 1.5), sample(time + SECOND, 2.5), extra].concat();
        snappy([symbols.clone(), nested(5, series)].concat())
    };
    for (extra, status) in [(vec![], 204), (nested(4, ""), 204), (nested(3, ""), 400), (sample(0, 1.0), 400)] {
        let reply = daemon.request("POST", PATH, &[VERSION_2], body(extra)).is(status);
        let written = |kind| reply.header(&format!("x-prometheus-remote-write-{kind}-written")).unwrap();
        assert_eq!(["samples", "histograms", "exemplars"].map(written), ["2", "0", "0"]);
    }
    let point = |time, value: f64| Point::new("m", json!({"job": "node"}), time, json!({"value": value}));
    assert_eq!(daemon.points("m"), [point(time, 1.5), point(time + SECOND, 2.5)]);

    // One histogram is empty, one marks the end of the series, and one counts an observation that it lacks.
    let stale_sum = [&[0x19][..], &0x7ff0_0000_0000_0002_u64.to_le_bytes()].concat();
    let at = |seconds: i64| number(15, (time + seconds * SECOND) / MILLISECOND);
    let histograms = [at(2), [stale_sum, at(3)].concat(), [number(1, 1), at(4)].concat()];
    let reply = daemon.request("POST", PATH, &[VERSION_2], body(histograms.map(|own| nested(3, own)).concat()));
    let reply = reply.fails_with(400, &["sample 5", "buckets hold 0"]);
    let written = |kind| reply.header(&format!("x-prometheus-remote-write-{kind}-written")).unwrap();
    assert_eq!(["samples", "histograms"].map(written), ["2", "2"]);
    assert_eq!(daemon.points("m").len(), 4);

    daemon.post(PATH, body(vec![])).fails_with(400, &["2.0", "Content-Type"]);
    let unknown = ("content-type", "application/x-protobuf;proto=io.prometheus.write.v3.Request");
    daemon.request("POST", PATH, &[unknown], body(vec![])).fails_with(415, &["v3"]);
}

#[test]
fn bodies_past_the_limit_or_damaged_store_nothing() {
    let (_store, daemon) = rig::start(&[("limits.body", "1MiB")]);
    let zeros = vec![0; 2 << 20];
    post_packed(&daemon, "snappy", &varint(3 << 30)).fails_with(413, &["limits.body"]);
    post_packed(&daemon, "snappy", &varint(1 << 19)).fails_with(400, &["snappy", "too short"]);
    // Only the header is there, so it is the declared size that is refused.
    post_packed(&daemon, "zstd", &zstd::bulk::compress(&zeros, 1).unwrap()[..12]).fails_with(413, &["limits.body"]);
    post_packed(&daemon, "zstd", &zstd::encode_all(&zeros[..], 1).unwrap()).fails_with(413, &["limits.body"]);
    post_packed(&daemon, "zstd", b"not zstd").fails_with(400, &["zstd"]);
    daemon.request("POST", PATH, &[("user-agent", "vmagent")], snappy(&zeros)).fails_with(400, &["limits.body"]);
    let body = one("m", &[(recent(), 1.0)]).repeat(2);
    post(&daemon, PATH, &body[..body.len() - 1]).fails_with(400, &["not a remote write request"]);
    assert_eq!((daemon.counted("accepted", "remote_write"), daemon.counted("refused", "remote_write")), (0, 7));
}

#[test]
fn without_redis_the_sender_is_asked_to_retry() {
    let (mut store, daemon) = rig::start(&[]);
    store.kill();
    post(&daemon, PATH, one("m", &[(recent(), 1.0)])).asks_for_retry();
}

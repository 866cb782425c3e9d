//! `ingest.relabel_file`. The comparison with a real Prometheus is in prometheus/real.rs.

use std::fs;
use std::net::UdpSocket;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::rig::protobuf::{nested, post, series};
use crate::rig::{self, Point, Signal, assert_mentions, eventually_eq, recent, run, tidegate};

const RULES: &str = "
- {action: drop, source_labels: [__name__], regex: debug.*}
- {source_labels: [__name__], regex: old_(.*), target_label: __name__}
";

pub fn rules_file(yaml: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, yaml).unwrap();
    let path = file.path().to_str().unwrap().to_owned();
    (file, path)
}

#[test]
fn rules_apply_on_every_listener_and_what_they_drop_is_counted() {
    let (_file, path) = rules_file(RULES);
    let (_store, daemon) = rig::start(&[
        ("ingest.relabel_file", &path),
        ("graphite.udp", "127.0.0.1:0"),
        ("statsd.udp", "127.0.0.1:0"),
        ("statsd.interval", "100ms"),
    ]);
    let send = |listener, lines: &str| {
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(lines.as_bytes(), daemon.address(listener)).unwrap();
    };
    daemon.write("debug v=1\nold_http idle=1i,user=2.5");
    daemon.line_tcp().send("debug v=1\nold_tcp v=1\n").finish();
    send("line.udp", "debug v=1\nold_udp v=1");
    send("graphite.udp", "debug 1 -1\nold_graphite 1 -1\n");
    send("statsd.udp", "debug:1|c\nold_statsd:1|c");
    let samples = [(recent() - rig::SECOND, 1.0), (recent(), 2.0)];
    let remote = ["debug", "old_remote"].map(|name| nested(1, series(&[("__name__", name)], &samples)));
    post(&daemon, "/api/v1/write", remote.concat()).is(204);
    let receipt = daemon.post("/v1/samples", r#"[{"metric":"debug","value":1},{"metric":"bad"}]"#).is(200).json();
    assert_eq!([&receipt["accepted"], &receipt["dropped"], &receipt["rejected"]], [0, 1, 1]);

    let names = || daemon.get("/v1/names/metrics").json()["names"].clone();
    eventually_eq(names, json!(["graphite", "http", "remote", "statsd", "tcp", "udp"]));
    assert_eq!((daemon.fields("http"), daemon.points("remote").len()), (vec![json!({"idle": 1, "user": 2.5})], 2));
    let protocols = ["line_http", "line_tcp", "line_udp", "graphite", "statsd", "remote_write"];
    assert_eq!(protocols.map(|protocol| daemon.counted("dropped", protocol)), [1, 1, 1, 1, 1, 2]);
    assert_eq!(daemon.metric("points_refused_total", &[]), 1.0);
}

#[test]
fn sighup_applies_new_rules_to_known_series_and_keeps_the_old_ones_if_the_file_is_bad() {
    let version = |number| format!("- {{target_label: rules, replacement: {number}}}");
    let (_file, path) = rules_file(&version(1));
    let settings = [("ingest.relabel_file", path.as_str())];
    let (_store, mut daemon) = rig::start(&settings);
    daemon.write("m,b=1,a=1 n=1i");

    fs::write(&path, version(2) + "\n- action: dorp").unwrap();
    daemon.signal(Signal::HUP);
    daemon.logged(&["ingest.relabel_file", &path, "rule 2", "dorp", "stays in use"]);
    assert_eq!(daemon.metric("reload_failing", &[]), 1.0);
    daemon.write("m,b=1,a=1 n=2i");
    for command in ["check-config", "serve"] {
        assert_mentions(&run(tidegate(&settings).arg(command)).failed(), &["ingest.relabel_file", &path, "rule 2"]);
    }

    fs::write(&path, version(2)).unwrap();
    daemon.signal(Signal::HUP);
    daemon.logged(&["reloaded"]);
    assert_eq!(daemon.metric("reload_failing", &[]), 0.0);
    daemon.write("m,b=1,a=1 n=3i");
    let summary = |point: Point| json!([point.fields["n"], point.labels["rules"]]);
    let stored = Vec::from_iter(daemon.points("m").into_iter().map(summary));
    assert_eq!(stored, [json!([1, "1"]), json!([2, "1"]), json!([3, "2"])]);
}

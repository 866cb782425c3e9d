//! OpenTelemetry over gRPC.

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::json;
use tempfile::TempDir;

use crate::rig::protobuf::{nested, number};
use crate::rig::{self, Authority, Daemon, Point, Store, assert_mentions, gzip, python, recent, run};

pub const EXPORT: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
const TOKEN: &str = "authorization: Bearer t";

/// Returns the reply's headers and trailers, and its body.
pub fn call(daemon: &Daemon, path: &str, headers: &[&str], body: &[u8]) -> (String, Vec<u8>) {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("request"), body).unwrap();
    let mut curl = Command::new("curl");
    curl.current_dir(&dir).args(["-sS", "--noproxy", "*", "--http2-prior-knowledge", &daemon.url(path)]);
    curl.args(["--data-binary", "@request", "-o", "reply", "-D", "-", "-H", "content-type: application/grpc"]);
    let head = run(curl.args(headers.iter().flat_map(|header| ["-H", header]))).succeeded();
    assert_mentions(&head, &["HTTP/2 200", "content-type: application/grpc"]);
    (head, fs::read(dir.path().join("reply")).unwrap_or_default())
}

pub fn framed(is_compressed: bool, message: &[u8]) -> Vec<u8> {
    [&[u8::from(is_compressed)], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// A request with one data point of the gauge `heat`, and `more` metrics.
pub fn request(time: i64, more: &[u8]) -> Vec<u8> {
    let point = [&[0x19], &time.to_le_bytes()[..], &[0x21], &21.5_f64.to_le_bytes()].concat();
    let gauge = nested(2, [nested(1, "heat"), nested(5, nested(1, point))].concat());
    nested(1, nested(2, [&gauge, more].concat()))
}

#[test]
fn a_success_may_be_whole_or_partial() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let (head, reply) = call(&daemon, EXPORT, &[], &framed(false, &request(time, b"")));
    assert_mentions(&head, &["grpc-status: 0"]);
    assert_eq!(reply, framed(false, b""));

    let exponential = nested(2, [nested(1, "sizes"), nested(10, nested(1, b""))].concat());
    let packed = framed(true, &gzip(request(time + 1, &exponential)));
    let (head, reply) = call(&daemon, EXPORT, &["grpc-encoding: gzip"], &packed);
    assert_mentions(&head, &["grpc-status: 0"]);
    assert_eq!(reply, framed(false, &nested(1, [number(1, 1), nested(2, &reply[11..])].concat())));
    let point = |time| Point::new("heat", json!({}), time, json!({"value": 21.5}));
    assert_eq!(daemon.everything(), [point(time), point(time + 1)]);
}

#[test]
fn only_a_temporary_failure_has_a_code_that_is_retried() {
    let (mut store, daemon) = rig::start(&[("auth.token", "t"), ("limits.body", "1MiB")]);
    let good = framed(false, &request(recent(), b""));
    let check = |path, headers: &[&str], body: &[u8], code: u8, cause: &str| {
        let (head, reply) = call(&daemon, path, headers, body);
        assert_mentions(&head, &[&format!("grpc-status: {code}\r"), cause]);
        assert_eq!(reply, b"");
        let details = head.lines().find_map(|line| line.strip_prefix("grpc-status-details-bin: ")).unwrap();
        let retry_info = [nested(1, "type.googleapis.com/google.rpc.RetryInfo"), nested(2, nested(1, number(1, 1)))];
        assert_eq!(STANDARD_NO_PAD.decode(details).unwrap().ends_with(&nested(3, retry_info.concat())), code == 14);
    };
    check(EXPORT, &[], &good, 16, "token");
    check(EXPORT, &[TOKEN], &good[..good.len() - 1], 3, "gRPC message");
    check(EXPORT, &[TOKEN], &framed(false, b"\x0a\x05ab"), 3, "OTLP");
    check(EXPORT, &[TOKEN, "grpc-encoding: gzip"], &framed(true, &gzip(vec![0; 2 << 20])), 8, "limits.body");
    check(EXPORT, &[TOKEN, "grpc-encoding: é%"], &framed(true, b""), 12, "%C3%A9%25");
    check("/opentelemetry.proto.collector.trace.v1.TraceService/Export", &[TOKEN], &good, 12, "no such route");
    assert_eq!(daemon.counted("refused", "otlp"), 4);
    store.kill();
    check(EXPORT, &[TOKEN], &good, 14, "grpc-message");
}

#[test]
#[ignore = "needs Python's OpenTelemetry SDK: scripts/test --all"]
fn the_python_sdk_exports_with_and_without_tls() {
    let store = Store::under_test();
    let plain = store.daemon(&[]);
    let authority = Authority::new();
    let chain = authority.file("server.pem");
    let key = authority.file("server.key");
    let secured = store.launch(&[("http.tls_cert_file", &chain), ("http.tls_key_file", &key), ("auth.token", "t")]);

    let export = |room, endpoint: String, variables: &[(&str, &str)]| {
        let mut sdk = python("agents/export_grpc.py");
        let finished = run(sdk.arg(room).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).envs(variables.iter().copied()));
        let points = plain.query(&format!("metric=room_heat_celsius&match=room={room}"));
        assert_eq!(points.len(), 1500, "{finished:?}");
        assert!(points.iter().all(|point| point.fields == json!({"value": 21.5})));
    };
    export("plain", plain.url(""), &[]);
    let variables = [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &*authority.file("ca.pem")),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20t"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ];
    export("secured", format!("https://{}", secured.http), &variables);
}

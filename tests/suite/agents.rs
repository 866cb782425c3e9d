//! Real agents, unchanged, write to the daemon.

use std::process::Command;
use std::{env, fs};

use serde_json::json;
use tempfile::TempDir;

use crate::rig::{self, Daemon, Point, SECOND, assert_mentions, assert_same_points, recent, run};

fn influx(daemon: &Daemon, home: &TempDir) -> Command {
    let mut command = Command::new("influx");
    command.env("HOME", home.path()).env("NO_PROXY", "127.0.0.1");
    command.args(["-host", "127.0.0.1", "-port", &daemon.http.port().to_string()]);
    command
}

#[test]
#[ignore = "needs influx: scripts/test --all"]
fn influx_cli_inserts() {
    let (_store, daemon) = rig::start(&[]);
    let home = TempDir::new().unwrap();
    let time = recent();
    let execute = |statement: &str| run(influx(&daemon, &home).args(["-database", "any", "-execute", statement]));
    execute(&format!("INSERT boiler,site=north\\ end temp=61.5,starts=14i,lit=True,mode=\"eco\" {time}")).succeeded();
    execute("INSERT untimed n=1i").succeeded();
    let fields = json!({"temp": 61.5, "starts": 14, "lit": true, "mode": "eco"});
    assert_eq!(daemon.points("boiler"), [Point::new("boiler", json!({"site": "north end"}), time, fields)]);
    assert_eq!(daemon.fields("untimed"), [json!({"n": 1})]);
    let refusal = execute("SELECT * FROM boiler");
    assert_mentions(&(refusal.stdout + &refusal.stderr), &["/v1/query"]);
}

#[test]
#[ignore = "needs influx: scripts/test --all"]
fn influx_cli_imports() {
    let (_store, daemon) = rig::start(&[]);
    // More than the 5,000 lines that it sends at a time.
    let home = TempDir::new().unwrap();
    let newest = recent() / SECOND;
    let times: Vec<_> = (newest - 6000..newest).collect();
    let lines: String = times.iter().map(|time| format!("m,host=a n={time}i {time}\n")).collect();
    let export = home.path().join("export.txt");
    fs::write(&export, format!("# DDL\nCREATE DATABASE any\n\n# DML\n# CONTEXT-DATABASE: any\n{lines}")).unwrap();
    run(influx(&daemon, &home).args(["-import", "-precision", "s", "-path"]).arg(export)).succeeded();
    let point = |time: &i64| Point::new("m", json!({"host": "a"}), time * SECOND, json!({"n": time}));
    assert_same_points(&daemon.everything(), &times.iter().map(point).collect::<Vec<_>>());
}

/// Runs a driver in tests/agents, which writes the same reading once in each of `modes`.
fn check_python_driver(driver: &str, modes: &[&str]) {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let arguments = [daemon.http.port().to_string(), (time / SECOND).to_string()];
    run(rig::python(&format!("agents/{driver}")).args(arguments)).succeeded();
    let fields = json!({"temp": 61.5, "whole": 18.0, "starts": 14, "lit": true, "note": "say \"hi\" \\ é"});
    let point = |mode| Point::new("boiler room", json!({"mode": mode, "site": "a, b=c"}), time, fields.clone());
    assert_same_points(&daemon.points("boiler room"), &modes.iter().map(point).collect::<Vec<_>>());
    assert_eq!(daemon.fields("untimed"), [json!({"n": 1}), json!({"n": 2})]);
}

#[test]
#[ignore = "needs Python's influxdb-client: scripts/test --all"]
fn python_influxdb_client_writes() {
    check_python_driver("write_v2.py", &["plain", "gzip", "batching"]);
}

#[test]
#[ignore = "needs Python's influxdb: scripts/test --all"]
fn python_influxdb_writes() {
    check_python_driver("write_v1.py", &["plain", "gzip"]);
}

#[test]
#[ignore = "needs Python's influxdb3-python: scripts/test --all"]
fn python_influxdb3_writes() {
    check_python_driver("write_v3.py", &["plain", "gzip", "compatible"]);
}

#[test]
#[ignore = "needs Python's prometheus-client: scripts/test --all"]
fn python_prometheus_client_pushes() {
    let (_store, daemon) = rig::start(&[]);
    run(rig::python("agents/push_metrics.py").arg(daemon.http.to_string())).succeeded();
    let labels = json!({"job": "nightly backup", "dir": "/srv/a+b", "table": "say \"hi\"\n\\ é"});
    let pushed = Vec::from_iter(daemon.points("rows_total").into_iter().map(|point| (point.labels, point.fields)));
    assert_eq!(pushed, [5.0, 12.0].map(|value| (labels.clone(), json!({"value": value}))));
    assert_eq!(daemon.points("copy_seconds_bucket").len(), 4);
    assert_eq!(daemon.counted("refused", "pushgateway"), 0);
}

#[test]
#[ignore = "needs k6: scripts/test --all"]
fn k6_reports_by_each_of_its_outputs() {
    let (_store, daemon) = rig::start(&[]);
    let home = TempDir::new().unwrap();
    let script = home.path().join("script.js");
    // It sleeps because k6 gives OpenTelemetry only what was flushed before the run ended.
    let source = "import { sleep } from 'k6';
        import { Counter } from 'k6/metrics';
        const orders = new Counter('orders');
        export default function () { orders.add(3, { shop: 'north end' }); sleep(1); }";
    fs::write(&script, source).unwrap();
    let mut k6 = Command::new(env::var_os("SUITE_K6").expect("SUITE_K6 names the k6 program"));
    k6.env("HOME", home.path()).env("NO_PROXY", "127.0.0.1");
    k6.args(["run", "--quiet", "--no-usage-report", "--address", "127.0.0.1:0"]).arg(script);
    k6.args(["--out", &format!("influxdb={}", daemon.url("/k6"))]);
    k6.args(["--out", "experimental-prometheus-rw"]).env("K6_PROMETHEUS_RW_SERVER_URL", daemon.url("/api/v1/write"));
    k6.args(["--out", "experimental-opentelemetry"]).env("K6_OTEL_METRIC_PREFIX", "otel_");
    k6.env("K6_OTEL_FLUSH_INTERVAL", "50ms");
    k6.env("K6_OTEL_GRPC_EXPORTER_ENDPOINT", daemon.http.to_string()).env("K6_OTEL_GRPC_EXPORTER_INSECURE", "true");
    let finished = run(&mut k6);
    assert!(finished.status.success() && !finished.stderr.contains("level="), "{finished:?}");
    for metric in ["orders", "k6_orders_total", "otel_orders_total"] {
        let point = daemon.points(metric).pop().expect(metric);
        assert_eq!((&point.labels["shop"], point.fields), (&json!("north end"), json!({"value": 3.0})), "{metric}");
    }
}

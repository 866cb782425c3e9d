//! `tidegate import`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{
    self, DAY, Daemon, HOUR, Point, Process, SECOND, Signal, Store, assert_mentions, assert_same_points, eventually,
    fleet, free_port, gzip, recent, rfc3339, run, tidegate,
};

/// The command, in a folder that has `files`.
fn import(url: &str, files: &[(&str, &[u8])], flags: &[&str]) -> (TempDir, Command) {
    let folder = TempDir::new().unwrap();
    let mut command = tidegate(&[]);
    command.current_dir(&folder).env("TZ", "UTC").args(["import", "--url", url]).args(flags);
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
        command.arg(name);
    }
    (folder, command)
}

fn finished(daemon: &Daemon, files: &[(&str, &[u8])], flags: &[&str]) -> rig::Finished {
    let (_folder, mut command) = import(&daemon.url(""), files, flags);
    run(&mut command)
}

#[test]
fn each_format_is_stored_exactly_packed_or_not() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent() - 2 * DAY + 1;
    let lines = gzip(format!("m,from=line whole=18,n=18446744073709551615u,s=\"a\nb\" {time}\n"));
    let samples = json!([{"metric": "m", "labels": {"from": "json"}, "timestamp": time, "value": {"float": "stale"}}]);
    let table = format!("\u{feff}Report\r\ntime;from;temp\r\n{};Tromsø;61,5\r\n", rfc3339(time));
    let utf16: Vec<_> = table.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (folder, mut command) = import(&daemon.url(""), &[("a.gz", &lines), ("m.csv.gz", &gzip(utf16))], &["-"]);
    fs::write(folder.path().join("piped"), samples.to_string()).unwrap();
    let report = run(command.stdin(File::open(folder.path().join("piped")).unwrap())).succeeded();
    assert_mentions(
        &report,
        &["labels \"from\"; fields \"temp\"", "standard input: 1 stored", "in all: 3 stored, 0 refused"],
    );
    let point = |from, fields| Point::new("m", json!({"from": from}), time, fields);
    let expected = [
        point("line", json!({"whole": 18.0, "n": u64::MAX, "s": "a\nb"})),
        point("json", json!({"value": {"float": "stale"}})),
        point("Tromsø", json!({"temp": 61.5})),
    ];
    assert_same_points(&daemon.everything(), &expected);
}

#[test]
fn refused_lines_are_named_and_history_is_not_moved() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let good = fleet(1, 1, recent()).repeat(6000);
    let text = format!("# note\nbroken\n{good}\nold n=1i {}\n{}", time - 30 * DAY, "bad\n".repeat(30));
    let report = finished(&daemon, &[("f", text.as_bytes())], &[]).failed();
    assert_mentions(&report, &["f: line 2: ", "f: line 6004: time ", "retention.raw", "12 more were refused"]);
    assert_eq!(daemon.points("old"), []);

    let report: Value =
        serde_json::from_str(&finished(&daemon, &[("f", text.as_bytes())], &["--json"]).stdout).unwrap();
    assert_eq!([&report["accepted"], &report["refused"], &report["files"][0]["errors"][1]["line"]], [6000, 32, 6004]);
}

#[test]
fn an_outage_and_a_restart_are_waited_out_and_store_nothing_twice() {
    let mut store = Store::under_test();
    let mut daemon = store.daemon(&[("http.listen", &format!("127.0.0.1:{}", free_port()))]);
    store.freeze();
    let (_folder, mut command) = import(&daemon.url(""), &[("f", b"m n=1i\nm n=2i\n")], &[]);
    let mut importing = Process::spawn(&mut command);
    eventually("a retry", || importing.stderr().contains("trying again after 503"));
    daemon.stop(Signal::KILL);
    store.thaw();
    daemon.revive();
    assert!(importing.wait().success());
    assert_eq!(daemon.fields("m"), [json!({"n": 1}), json!({"n": 2})]);
}

#[test]
fn what_stops_an_import_is_named() {
    let (_store, daemon) = rig::start(&[("auth.token", "a-token-long-enough-to-pass")]);
    let point = &b"m n=1i"[..];
    let token = "--token=a-token-long-enough-to-pass";
    let refusal = finished(&daemon, &[("a", point), ("b", point)], &[]).failed();
    assert_mentions(&refusal, &["a: stopped: from line 1", "401", "b: stopped: it was not read"]);
    assert_mentions(&finished(&daemon, &[("a", point)], &[token, "absent"]).failed(), &["\"absent\"", "No such file"]);
    assert_mentions(&finished(&daemon, &[("a", point)], &[token, "--metric=x"]).failed(), &["not CSV"]);
    let cut = gzip(fleet(100, 1, recent()));
    let outcome = finished(&daemon, &[("cut", &cut[..cut.len() - 20]), ("a", point)], &[token]);
    assert_mentions(&outcome.stdout, &["a: 1 stored"]);
    assert_mentions(&outcome.failed(), &["cut: stopped"]);
    let (_folder, mut nowhere) = import(&format!("127.0.0.1:{}", free_port()), &[("a", point)], &[]);
    assert_mentions(&run(&mut nowhere).failed(), &["no daemon answers", "--url"]);
}

#[test]
fn a_time_without_a_zone_is_utc_only_where_the_machine_agrees() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let attempt = |zone, flags: &[&str]| {
        let table = b"time,v\n1970-07-01 02:00,1\n";
        let (_folder, mut command) = import(&nowhere, &[("m.csv", table)], &[&["--dry-run"], flags].concat());
        run(command.env("TZ", zone))
    };
    let time =
        |outcome: rig::Finished| serde_json::from_str::<Value>(&outcome.succeeded()).unwrap()["timestamp"].clone();
    let east = "EET-2";
    let midnight = 181 * 86_400 * SECOND;
    assert_mentions(&attempt("UTC", &[]).stderr, &["read as UTC"]);
    assert_eq!(time(attempt("UTC", &[])), midnight + 2 * HOUR);
    assert_mentions(&attempt(east, &[]).failed(), &["line 2", "--timezone"]);
    assert_eq!(time(attempt(east, &["--timezone", "local"])), midnight);
    let changing = "STD0DST,J182/2,J300/2";
    assert_mentions(&attempt(changing, &["--timezone", "local"]).failed(), &["clocks change"]);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (folder, _) = import("", &[("f", b"m n=1i 5\nm n=2i 6")], &[]);
    for arguments in [&["import", "--dry-run", "f"][..], &["plan", "f"]] {
        let closed = std::io::pipe().unwrap().1;
        let output = tidegate(&[]).current_dir(&folder).args(arguments).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_file_that_turns_ambiguous_late_stores_nothing() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let rows = String::from_iter((0..2500).map(|row| format!("{},750 ms\n", time + row)));
    let text = format!("Time,wait\n{rows}{},1.5 s\n", time + SECOND);
    let files = [("api.csv", text.as_bytes())];
    assert_mentions(&finished(&daemon, &files, &[]).failed(), &["line 2502", "--unit ms"]);
    assert_eq!(daemon.everything(), []);
    let dry_run = finished(&daemon, &files, &["--dry-run", "--unit", "s"]);
    assert_mentions(&dry_run.stderr, &["recognised as Grafana CSV", "\"wait\" in \"s\"", "2501 read"]);
}

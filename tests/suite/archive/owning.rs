//! The store's record of its archive, and the archive's of its store.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Folder, all_points, archive, archived};
use crate::rig::{Signal, Store, assert_mentions, days_ago, eventually, run};

/// A store with one archived point, and no daemon.
fn archived_store() -> (Store, Folder) {
    let store = Store::under_test();
    let folder = Folder::new();
    store.write(&[], format!("m v=1i {}", days_ago(3)));
    archive(&store, &[folder.setting()]);
    (store, folder)
}

fn doctors_finding(store: &Store, arguments: &[&str]) -> Value {
    let report = run(store.command(&[]).args(["doctor", "--json"]).args(arguments));
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    findings.iter().find(|finding| finding["check"] == "archive").cloned().unwrap_or_default()
}

#[test]
fn a_running_daemon_follows_the_stores_archive() {
    let store = Store::under_test();
    let folder = Folder::new();
    let daemon = store.daemon(&[]);
    daemon.write(format!("m v=1i {}", days_ago(3)));
    store.compact(&[folder.setting()]);
    daemon.logged(&["archived", "\"values\":1,"]);
    store.lose_raw_points();
    assert_eq!(daemon.fields("m"), [json!({"v": 1})]);
}

#[test]
fn only_a_yes_switches_the_archive_off() {
    let (store, _folder) = archived_store();
    let off = [("archive.url", "")];
    store.lose_raw_points();
    let mut daemon = store.daemon(&off);
    daemon.logged(&["keeps its archive", "doctor --fix --yes"]);
    assert_eq!(all_points(&daemon).len(), 1);
    daemon.stop(Signal::TERM);

    assert_mentions(&run(store.command(&off).args(["doctor", "--fix"])).failed(), &["switch the archive off", "--yes"]);
    assert_eq!(doctors_finding(&store, &[])["status"], "ok");
    run(store.command(&off).args(["doctor", "--fix", "--yes"]));
    assert_eq!(doctors_finding(&store, &[]), Value::Null);
}

#[test]
fn a_missing_folder_is_an_error_until_it_is_found_or_given_up() {
    let (store, folder) = archived_store();
    let moved = Folder::new();
    fs::rename(&folder.path, &moved.path).unwrap();
    // As a volume that is not mounted leaves it.
    fs::create_dir(&folder.path).unwrap();
    let mut daemon = store.daemon(&[]);
    for from in ["-9d", "0"] {
        daemon.get(&format!("/v1/query?metric=other&from={from}")).fails_with(503, &["cold storage is missing"]);
    }
    daemon.stop(Signal::TERM);
    assert_mentions(&run(store.command(&[]).arg("archive")).failed(), &["is missing", "--take-over"]);
    assert_mentions(&doctors_finding(&store, &[]).to_string(), &["fault", "is missing"]);
    assert_eq!(fs::read_dir(&folder.path).unwrap().count(), 0);

    let mistyped = Folder::new();
    assert_mentions(&run(store.command(&[mistyped.setting()]).arg("archive")).failed(), &["is missing"]);
    assert_eq!(archive(&store, &[moved.setting()])["files_written"], 0);
    assert_eq!(doctors_finding(&store, &[])["status"], "ok");

    fs::remove_dir_all(&moved.path).unwrap();
    run(store.command(&[]).args(["archive", "--take-over"])).succeeded();
    assert_eq!(archived(&[moved.setting()]).len(), 1);
}

#[test]
fn a_second_store_reads_the_archive_and_writes_only_after_taking_it_over() {
    let (first, folder) = archived_store();
    let second = Store::under_test();
    second.write(&[], format!("m v=2i {}", days_ago(3) + 1));
    let refusal = run(second.command(&[folder.setting()]).arg("archive")).failed();
    assert_mentions(&refusal, &["belongs to another store", "--take-over"]);
    assert_mentions(&doctors_finding(&second, &[]).to_string(), &["fault", "another store"]);
    assert_mentions(&run(second.command(&[]).args(["doctor", "--delete-metric=m", "--yes"])).failed(), &["another"]);
    let mut daemon = second.daemon(&[]);
    assert_eq!(all_points(&daemon).len(), 2);
    daemon.stop(Signal::TERM);
    assert_eq!(archived(&[folder.setting()]).len(), 1);

    run(second.command(&[]).args(["archive", "--take-over"])).succeeded();
    assert_eq!(archived(&[folder.setting()]).len(), 2);
    assert_mentions(&run(first.command(&[]).arg("archive")).failed(), &["belongs to another store"]);
}

#[test]
fn folders_and_files_are_private() {
    let (_store, folder) = archived_store();
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let file = folder.files().remove(0);
    assert_eq!([mode(&folder.path), mode(file.parent().unwrap())], [0o700; 2]);
    assert_eq!([mode(&file), mode(&folder.path.join("_tidegate.json"))], [0o600; 2]);
}

#[test]
fn the_doctor_finds_damaged_files_and_days_that_wait() {
    let (store, folder) = archived_store();
    assert_mentions(&doctors_finding(&store, &[]).to_string(), &["\"ok\"", "1 day in 1 file,"]);
    store.write(&[("retention.raw", "90d")], format!("m v=1i {}", days_ago(70)));
    store.compact(&[]);
    for segment in store.all_segments().iter().filter(|segment| segment.start() == days_ago(70)) {
        segment.edit(|record| record["header"]["since"] = days_ago(2).into());
    }
    assert_mentions(&doctors_finding(&store, &[]).to_string(), &["warning", "has waited"]);

    let file = folder.files().pop().unwrap();
    let mut bytes = fs::read(&file).unwrap();
    bytes[20] ^= 1;
    fs::write(&file, bytes).unwrap();
    assert_mentions(&doctors_finding(&store, &["--thorough"]).to_string(), &["fault", "checksum"]);
    fs::write(&file, "torn").unwrap();
    assert_mentions(&doctors_finding(&store, &[]).to_string(), &["fault", "part-00000.parquet is damaged"]);
}

#[test]
fn a_deleted_metric_leaves_the_archive_and_the_cache() {
    let store = Store::under_test();
    let folder = Folder::new();
    let shared_day = days_ago(3);
    store.write(
        &[],
        format!("a v=1i {shared_day}\nm,user=x v=2i {shared_day}\nm2 v=3i {shared_day}\nm v=4i {}", days_ago(4)),
    );
    store.compact(&[]);
    archive(&store, &[folder.setting()]);
    // Only the archive has it now.
    for pattern in ["ts:*ms:*", "ts:*v2:*", "ts:*ix:*"] {
        store.delete(pattern);
    }
    let daemon = store.daemon(&[("query.cache_ttl", "10m")]);
    let sums = format!("metric=m&from={}&to={}&step=1d&agg=sum", days_ago(5), days_ago(1));
    assert_eq!(daemon.query(&sums).len(), 2);
    eventually("the reply to be cached", || !store.keys("ts:*cache:*:sizes").is_empty());

    let dry_run = run(store.command(&[]).args(["doctor", "--delete-metric", "m"])).succeeded();
    assert_mentions(&dry_run, &["Would delete 2 points of 2 series"]);
    assert_eq!(all_points(&daemon).len(), 4);
    run(store.command(&[]).args(["doctor", "--delete-metric", "m", "--yes"])).succeeded();
    assert_eq!(daemon.query(&sums), []);
    let left = archived(&[folder.setting()]);
    assert_eq!(Vec::from_iter(left.iter().map(|point| point.metric.as_str())), ["a", "m2"]);
    assert_eq!(folder.files().len(), 1);
}

#[test]
fn a_slow_refusal_by_s3_is_retried() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    // An empty bucket, whose first answer is a late 503.
    thread::spawn(move || {
        for (number, connection) in listener.incoming().enumerate() {
            let mut connection = connection.unwrap();
            let head = BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let (status, body) = if number == 0 {
                head.count();
                thread::sleep(Duration::from_millis(3500));
                ("503 Slow Down", "")
            } else if String::from_iter(head).contains("list-type") {
                ("200 OK", "<ListBucketResult></ListBucketResult>")
            } else {
                ("404 Not Found", "")
            };
            let length = body.len();
            write!(connection, "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}")
                .unwrap();
        }
    });
    let settings = [
        ("archive.url", "s3://bucket/cold"),
        ("archive.endpoint", &endpoint),
        ("archive.access_key_id", "a"),
        ("archive.secret_access_key", "b"),
    ];
    let report = run(Store::single(&[]).command(&settings).arg("doctor"));
    assert_mentions(&report.stdout, &["0 days in 0 files"]);
}

#[test]
fn a_shorter_retention_moves_the_days_that_were_archived_and_those_that_waited() {
    let (store, _folder) = archived_store();
    store.compact(&[]);
    archive(&store, &[]);
    store.write(&[], format!("m v=2i {}", days_ago(4)));
    store.compact(&[]);

    let report = run(store.command(&[("retention.raw", "1d")]).args(["doctor", "--fix", "--yes"]));
    assert_mentions(&report.stderr, &["this will:\n  delete ", "run `tidegate archive` first"]);
    assert!(store.all_segments().is_empty());
    assert_eq!(all_points(&store.daemon(&[])).len(), 2);
}

//! Stores that the first release wrote, which record no retention. tests/golden/upgrade-v1/make.py made them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::retention::recorded_retention;
use crate::rig::{Daemon, SECOND, Signal, Store, assert_mentions, eventually, eventually_eq, recent, run};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/upgrade-v1");
const RANGE: &str = "metric=m&from=2024-06-12T00:00:00Z&to=2024-06-15T23:59:59Z";

fn old_store(layout: &str) -> Store {
    let store = Store::standalone(layout, &[]);
    let commands = File::open(format!("{FOLDER}/{layout}/store.redis")).unwrap();
    run(Command::new("redis-cli").args(["-e", "-u", &store.redis().url()]).stdin(commands)).succeeded();
    store
}

pub fn old_store_without_archive(layout: &str) -> Store {
    let store = old_store(layout);
    store.delete("ts:archive:*");
    store
}

fn values(daemon: &Daemon, parameters: &str) -> Vec<Value> {
    daemon.query(&format!("{RANGE}{parameters}")).into_iter().map(|point| point.fields["v"].clone()).collect()
}

/// When each key of points and rollups expires, in store format 1.
fn expiries(store: &Store) -> BTreeMap<String, i64> {
    store.expiries(&["ts:ms:*", "ts:p:*", "ts:r:*"])
}

/// Checks that each key is still there, or that a segment has its day for at least as long.
#[track_caller]
fn assert_none_is_shortened(store: &Store, before: &BTreeMap<String, i64>) {
    let after = store.lifetimes();
    for (key, expiry) in before {
        let (content, day) = match Vec::from_iter(key.split(':'))[..] {
            ["ts", "p", _, day] => ("samples", day),
            ["ts", "r", step, _, day] => (step, day),
            _ => {
                assert!(after[key] >= *expiry, "{key} was shortened");
                continue;
            }
        };
        let start = format!("{day}T00Z").parse::<jiff::Timestamp>().unwrap().as_second() * SECOND;
        let until = after.iter().find(|(name, _)| name.ends_with(&format!(" {content} {start}")));
        assert!(until.is_some_and(|(_, until)| until >= expiry), "{key} was deleted or shortened");
    }
}

/// Runs the cases at once, as each upgrade first waits for old daemons to stop.
fn for_each<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| check(case));
        }
    });
}

fn upgraded(daemon: Daemon) -> Daemon {
    eventually("the upgrade", || daemon.get(&format!("/v1/query?{RANGE}")).status == 200);
    daemon
}

#[test]
fn writes_go_on_during_the_upgrade_and_win_over_old_values() {
    let store = old_store_without_archive("packed");
    let daemon = store.daemon(&[]);
    let refusal = daemon.get(&format!("/v1/query?{RANGE}")).fails_with(503, &[]);
    assert_eq!(refusal.json()["error"], "the store is being upgraded to format 2, and no day is converted yet");
    let old_time = "2024-06-13T12:00:00Z".parse::<jiff::Timestamp>().unwrap().as_second() * SECOND;
    daemon.write(format!("m,host=a v=20i {old_time}\nnew v=1i {}", recent()));
    let daemon = upgraded(daemon);
    assert_eq!(values(&daemon, ""), [20, 3]);
    assert_eq!(daemon.fields("new"), [json!({"v": 1})]);
    daemon.logged(&["the store is in format 2"]);
    assert_eq!(store.keys("ts:[prjt]*"), [""; 0]);
    assert!(!store.keys("ts:ev:*").is_empty(), "the upgrade left no audit event");
}

#[test]
fn a_damaged_pile_costs_only_its_damaged_piece_and_answers_say_so() {
    let store = old_store_without_archive("packed");
    for pile in store.keys("ts:p:*:20240613") {
        store.redis().call::<()>(&["APPEND", &pile, "not a piece"]);
    }
    let daemon = upgraded(store.daemon(&[]));
    assert_eq!(values(&daemon, ""), [2, 3]);
    let warnings = daemon.get(&format!("/v1/query?{RANGE}")).json()["warnings"].to_string();
    assert!(warnings.contains("damaged before the upgrade"), "{warnings}");
    assert_eq!(daemon.get("/v1/query?metric=m").is(200).json().get("warnings"), None);
}

#[test]
fn a_store_opens_whole_with_its_spool_and_archive() {
    for_each(["open", "packed"], |layout| {
        let store = old_store(layout);
        let before = expiries(&store);
        let copy = TempDir::new().unwrap();
        run(Command::new("cp").arg("-r").arg(format!("{FOLDER}/{layout}/.")).arg(copy.path())).succeeded();
        let spool = format!("{}/spool", copy.path().display());
        let archive = format!("file://{}/archive", copy.path().display());

        let mut daemon = upgraded(store.daemon(&[("spool.dir", &spool), ("archive.url", &archive)]));
        eventually_eq(|| values(&daemon, ""), [1, 2, 3, 4].map(Value::from).into());
        assert_eq!(recorded_retention(&store), json!({"raw": "50y", "rollups": "5m:60y,1d:70y"}));
        daemon.stop(Signal::TERM);

        run(store.command(&[]).arg("archive")).succeeded();
        assert_none_is_shortened(&store, &before);
        let old_file = copy.path().join("archive/date=2024-06-12/part-00000.parquet");
        assert_eq!(fs::metadata(old_file).unwrap().permissions().mode() & 0o777, 0o600);
        let empty = Store::single(&[]);
        assert_eq!(values(&empty.daemon(&[("archive.url", &archive)]), ""), [1, 2, 3, 4]);
    });
}

#[test]
fn commands_without_the_old_settings_shorten_nothing() {
    let cases = [
        ("open", &["compact"][..]),
        ("packed", &["compact"]),
        ("open", &["doctor", "--fix", "--yes"]),
        ("packed", &["doctor", "--fix", "--yes"]),
    ];
    for_each(cases, |(layout, command)| {
        let store = old_store_without_archive(layout);
        let before = expiries(&store);
        // The doctor may find fault with a server that persists nothing.
        run(store.command(&[]).args(command));
        run(store.command(&[]).arg("compact")).succeeded();
        run(store.command(&[]).args(command));
        assert_eq!(recorded_retention(&store), json!({"raw": "50y", "rollups": "5m:60y,1d:70y"}), "{command:?}");
        assert_none_is_shortened(&store, &before);
        let daemon = store.daemon(&[]);
        assert_eq!(values(&daemon, ""), [2, 3]);
        assert_eq!(values(&daemon, "&step=1d&agg=sum"), [1, 2, 3]);
    });
}

#[test]
fn a_migration_without_the_old_settings_keeps_every_point() {
    for_each([("open", "packed"), ("packed", "open")], |(from, to)| {
        let store = old_store_without_archive(from);
        run(store.command(&[("storage.layout", to)]).arg("migrate")).succeeded();
        assert_eq!(values(&store.daemon(&[("storage.layout", to)]), ""), [2, 3]);
    });
}

#[test]
fn a_journal_that_was_never_folded_tells_the_retention() {
    let store = old_store_without_archive("packed");
    store.delete("ts:p:*");
    store.compact(&[]);
    assert_eq!(recorded_retention(&store)["raw"], "50y");
    assert_eq!(values(&store.daemon(&[]), ""), [3]);
}

#[test]
fn a_shorter_retention_at_the_upgrade_leaves_stored_points_alone() {
    let store = old_store_without_archive("packed");
    let before = expiries(&store);
    let daemon = store.daemon(&[("retention.raw", "7d"), ("retention.rollups", "1m:90d")]);
    store.compact(&[]);
    assert_eq!(recorded_retention(&store), json!({"raw": "7d", "rollups": "1m:90d"}));
    assert_none_is_shortened(&store, &before);
    assert_eq!(values(&daemon, ""), [2, 3]);
}

#[test]
fn a_store_that_had_an_archive_must_be_told_where_it_is() {
    let store = old_store("open");
    let before = expiries(&store);
    for command in ["serve", "compact"] {
        assert_mentions(&run(store.command(&[]).arg(command)).failed(), &["written with an archive", "archive.url"]);
    }
    assert_eq!(expiries(&store), before);
    assert_eq!(values(&upgraded(store.daemon(&[("archive.url", "")])), ""), [2, 3]);
}

#[test]
fn an_archive_that_is_missing_at_the_upgrade_is_not_taken_for_a_new_one() {
    let store = old_store("open");
    let unmounted = TempDir::new().unwrap();
    let url = format!("file://{}", unmounted.path().display());
    assert_mentions(&run(store.command(&[("archive.url", &url)]).arg("archive")).failed(), &["is missing"]);
    assert_eq!(fs::read_dir(unmounted.path()).unwrap().count(), 0);
}

//! `tidegate migrate`.

use std::collections::BTreeSet;

use serde_json::json;

use crate::retention::recorded_retention;
use crate::rig::{
    DAY, HOUR, Point, Process, Signal, Store, assert_mentions, assert_same_points, eventually, fleet, now, run,
};

const OPEN: &[(&str, &str)] = &[("storage.layout", "open")];
const PACKED: &[(&str, &str)] = &[("storage.layout", "packed")];

/// A store in the open layout, with no daemon, and its points.
fn filled(hosts: usize) -> (Store, Vec<Point>) {
    let store = Store::under_test();
    let mut daemon = store.daemon(OPEN);
    let lines: String = (1..12).map(|n| fleet(hosts, n, now() - n * 7 * HOUR)).collect();
    daemon.write_with_retries(lines);
    let awkward = json!({
        "metric": "a:b c".repeat(30), "labels": {"{x}": "潮"}, "timestamp": now() - HOUR + 250,
        "fields": {"f": -0.0, "u": u64::MAX, "s": "\"", "b": false, "stale": {"float": "stale"},
                   "h": {"histogram": {"schema": 3, "count": 2, "sum": 0.1, "positive": [[-7, 2]]}}},
    });
    daemon.post("/v1/samples", awkward.to_string()).is(200);
    let points = daemon.everything();
    assert_eq!(points.len(), 11 * hosts + 1);
    daemon.stop(Signal::TERM);
    (store, points)
}

#[test]
fn a_store_converts_either_way() {
    let (store, mut points) = filled(20);
    for (settings, gone) in [(PACKED, "listing"), (OPEN, "samples")] {
        assert_mentions(&run(store.command(settings).arg("serve")).failed(), &["tidegate migrate"]);
        let migration = run(store.command(settings).arg("migrate"));
        assert_mentions(&migration.stderr, &["100%"]);
        migration.succeeded();
        assert_eq!((store.slices(gone), store.keys("ts:*:journal")), (vec![], vec![]));
        assert_eq!(store.keys("ts:*ms:*").is_empty(), settings == PACKED);
        store.assert_only_meta_lasts();

        let mut daemon = store.daemon(settings);
        assert_same_points(&daemon.everything(), &points);
        let counts = daemon.query("metric=m&from=-5d&step=1d&agg=count");
        assert_eq!(counts.iter().filter_map(|day| day.fields["n"].as_i64()).sum::<i64>(), 11 * 20);
        daemon.write("unfolded v=1");
        points = daemon.everything();
        daemon.stop(Signal::TERM);
    }
    assert_mentions(&run(store.command(OPEN).args(["migrate", "--json"])).succeeded(), &["\"buckets_moved\":0"]);
}

#[test]
fn a_killed_migration_can_be_finished_or_turned_back() {
    for settings in [PACKED, OPEN] {
        let (store, points) = filled(100);
        let mut migration = Process::spawn(store.command(PACKED).arg("migrate"));
        eventually("progress", || migration.stderr().contains('%'));
        migration.signal(Signal::KILL);
        migration.wait();
        store.delete("ts:*lease:*");
        assert!(!store.keys("ts:*ms:*").is_empty(), "it was over before it was killed");
        assert_mentions(&run(store.command(settings).arg("serve")).failed(), &["between", "tidegate migrate"]);
        run(store.command(settings).arg("migrate")).succeeded();
        assert_same_points(&store.daemon(settings).everything(), &points);
        store.assert_only_meta_lasts();
    }
}

#[test]
fn points_beyond_the_default_retention_are_moved_without_the_daemons_settings() {
    let store = Store::under_test();
    let mut daemon = store.daemon(&[OPEN[0], ("retention.raw", "30d")]);
    daemon.write(format!("m v=1 {}", now() - 20 * DAY));
    daemon.stop(Signal::TERM);
    run(store.command(PACKED).arg("migrate")).succeeded();
    assert_eq!(store.daemon(PACKED).query("metric=m&from=-30d").len(), 1);
}

#[test]
fn it_refuses_beside_a_daemon_and_waits_out_a_killed_one() {
    let store = Store::under_test();
    let mut daemon = store.daemon(PACKED);
    daemon.write("m v=1i");
    assert_mentions(&run(store.command(OPEN).arg("migrate")).failed(), &["daemons are running", "stop every one"]);
    daemon.write("m v=2i");
    daemon.stop(Signal::KILL);
    run(store.command(OPEN).arg("migrate")).succeeded();
    assert_eq!(store.daemon(OPEN).fields("m"), [json!({"v": 1}), json!({"v": 2})]);
}

#[test]
fn a_key_that_the_index_lacks_is_not_left_behind() {
    let (store, _) = filled(1);
    store.delete("ts:*v2:*");
    assert_mentions(&run(store.command(PACKED).arg("migrate")).failed(), &["not in the index", ":ms:"]);
}

#[test]
fn a_held_bucket_keeps_its_hold_even_past_its_retention() {
    let store = Store::under_test();
    let mut daemon = store.daemon(OPEN);
    daemon.write(format!("m v=1i {}", now() - 5 * DAY));
    daemon.stop(Signal::TERM);
    let failing = ("archive.url", "file:///dev/null/archive");
    run(store.command(&[OPEN[0], failing]).arg("archive")).failed();
    // As if its retention had ended days ago.
    let server = store.primaries().find(|server| !server.keys("ts:meta").is_empty()).unwrap();
    let meta = server.call::<String>(&["GET", "ts:meta"]).replace("\"raw\":\"7d\"", "\"raw\":\"1d\"");
    server.call::<()>(&["SET", "ts:meta", &meta]);
    assert_eq!(recorded_retention(&store)["raw"], "1d");

    let raw_expiries = || {
        let raw = store.lifetimes().into_iter().filter(|(key, _)| !key.contains(" 1m ") && !key.contains(" 1h "));
        BTreeSet::from_iter(raw.map(|(_, expiry)| expiry))
    };
    let held = raw_expiries();
    assert!(held.first().unwrap() > &(now() + 7 * DAY));
    for settings in [PACKED, OPEN] {
        let report = run(store.command(settings).arg("migrate")).succeeded();
        assert_mentions(&report, &["moved 1 bucket:"]);
        let moved = raw_expiries();
        assert!(moved.iter().all(|expiry| (held.first().unwrap()..&(held.last().unwrap() + HOUR)).contains(&expiry)));
        assert!(!moved.is_empty());
    }
}

#[test]
fn a_full_redis_can_be_packed() {
    let (store, points) = filled(20);
    store.configure("maxmemory", "1");
    run(store.command(PACKED).arg("migrate")).succeeded();
    let daemon = store.launch(PACKED);
    assert_same_points(&daemon.everything(), &points);

    // The rollups that had no room are made once there is some.
    store.configure("maxmemory", "0");
    store.compact(PACKED);
    store.lose_raw_points();
    let counts = daemon.query("metric=m&from=-5d&step=1d&agg=count");
    assert_eq!(counts.iter().filter_map(|day| day.fields["n"].as_i64()).sum::<i64>(), 11 * 20);
}

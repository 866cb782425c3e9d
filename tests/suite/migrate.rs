//! `tidegate migrate`.

use serde_json::json;

use crate::rig::{
    DAY, HOUR, Point, Process, Signal, Store, assert_mentions, assert_same_points, eventually, fleet, now, run,
};

const OPEN: &[(&str, &str)] = &[("storage.layout", "open")];
const PACKED: &[(&str, &str)] = &[("storage.layout", "packed")];

/// A store in the open layout, with no daemon, and its points.
fn filled(hosts: usize) -> (Store, Vec<Point>) {
    let store = Store::under_test();
    let mut daemon = store.daemon(OPEN);
    daemon.write_patiently(String::from_iter((1..12).map(|n| fleet(hosts, n, now() - n * 7 * HOUR))));
    let awkward = json!({
        "metric": "a:b c".repeat(30), "labels": {"{x}": "潮"}, "timestamp": now() - HOUR + 250,
        "fields": {"f": -0.0, "u": u64::MAX, "s": "\"", "b": false, "stale": {"float": "stale"}},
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
    for (settings, gone) in [(PACKED, "ts:*ms:*"), (OPEN, "ts:*p:????????????????:*")] {
        assert_mentions(&run(store.command(settings).arg("serve")).failed(), &["tidegate migrate"]);
        let migration = run(store.command(settings).arg("migrate"));
        assert_mentions(&migration.stderr, &["100%"]);
        migration.succeeded();
        assert_eq!((store.keys(gone), store.keys("ts:*journal:*")), (vec![], vec![]));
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
fn points_beyond_the_retention_in_its_settings_are_not_left_behind() {
    let (store, longer) = (Store::under_test(), ("retention.raw", "30d"));
    store.daemon(&[OPEN[0], longer]).write(format!("m v=1 {}", now() - 20 * DAY));
    assert_mentions(&run(store.command(PACKED).arg("migrate")).failed(), &["retention.raw", ":ms:m:"]);
    run(store.command(&[PACKED[0], longer]).arg("migrate")).succeeded();
    assert_eq!(store.daemon(&[PACKED[0], longer]).query("metric=m&from=-30d").len(), 1);
}

#[test]
fn a_full_redis_can_be_packed() {
    let (store, points) = filled(20);
    store.configure("maxmemory", "1");
    run(store.command(PACKED).arg("migrate")).succeeded();
    assert_same_points(&store.launch(PACKED).everything(), &points);
}

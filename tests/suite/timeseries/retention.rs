//! `RETENTION`, beside the store's own retention, rollups and archive.

use serde_json::json;
use tempfile::TempDir;

use super::{Client, DAY, HOUR, MINUTE, days_ago, now, serve, start, values_over_http};
use crate::archive::grow_old;
use crate::rig::{self, Daemon, MILLISECOND, Settings, Signal, Store, assert_mentions, run, shift_clock};

/// Does what the next `days` days would: runs the jobs that fall due, and removes the raw points that would expire.
fn let_pass(store: &Store, days: i64) {
    let ahead = days * rig::DAY;
    store.compact(&[]);
    run(shift_clock(&mut store.command(&[]), ahead).arg("compact")).succeeded();
    store.expire_raw_points(rig::now() + ahead);
}

fn stop(mut daemon: Daemon) {
    daemon.stop(Signal::TERM);
}

#[test]
fn a_long_retention_keeps_its_keys_samples_and_no_others() {
    let (store, daemon, mut client) = start(&[]);
    let [old, young] = [days_ago(20), days_ago(2)];
    client.call(format!("TS.CREATE long RETENTION {}", 60 * DAY));
    client.call(format!("TS.MADD long {old} 1 long {young} 2"));
    client.call(format!("TS.ADD short {young} 3"));
    client.call(format!("TS.ADD raised {young} 4"));
    client.refused(format!("TS.ADD raised {old} 5"), "ERR TSDB: timestamp");
    client.call(format!("TS.ALTER raised RETENTION {}", 60 * DAY));
    client.call(format!("TS.ADD raised {old} 5"));
    assert_eq!(values_over_http(&daemon, "metric=raised"), [5.0, 4.0]);
    stop(daemon);

    // These rules replace the store's, and even select the key.
    let daemon = serve(&store, &[("retention.rules", r#"[{ match = "long", raw = "3d" }]"#)]);
    Client::to(&daemon).call(format!("TS.ADD long {} 6", old + DAY));
    daemon.write(format!("agent value=7 {}", young * MILLISECOND));
    stop(daemon);
    store.assert_only_meta_lasts();

    let_pass(&store, 30);
    let daemon = serve(&store, &[]);
    let mut client = Client::to(&daemon);
    assert_eq!(client.range("long"), [(old, 1.0), (old + DAY, 6.0), (young, 2.0)]);
    assert_eq!(client.range("raised"), [(old, 5.0), (young, 4.0)]);
    assert_eq!(client.info("long")["retentionTime"], 60 * DAY);
    for metric in ["short", "agent"] {
        assert_eq!(daemon.points(metric), [], "{metric}");
    }
}

#[test]
fn a_raised_retention_covers_the_samples_from_before_a_change_of_labels() {
    let (store, daemon, mut client) = start(&[]);
    let day = days_ago(3);
    client.call(format!("TS.ADD temp {day} 1 LABELS room hall"));
    client.call("TS.ALTER temp LABELS room attic");
    client.call(format!("TS.ADD temp {} 2", day + DAY));
    for days in [20, 400] {
        client.call(format!("TS.ALTER temp RETENTION {}", days * DAY));
    }
    assert_eq!(values_over_http(&daemon, "metric=temp&step=1d&agg=sum"), [1.0, 2.0]);
    stop(daemon);

    let_pass(&store, 40);
    let daemon = serve(&store, &[]);
    assert_eq!(Client::to(&daemon).range("temp"), [(day, 1.0), (day + DAY, 2.0)]);
}

#[test]
fn a_time_outside_the_window_is_refused_and_never_moved() {
    let (_store, daemon, mut client) = start(&[]);
    client.call("TS.CREATE blocking");
    client.call("TS.CREATE last DUPLICATE_POLICY LAST");
    client.call(format!("TS.CREATE long RETENTION {}", 30 * DAY));
    for (key, too_old) in [("blocking", 8 * DAY), ("last", 8 * DAY), ("long", 31 * DAY)] {
        for (time, cause) in [
            (now() + 11 * MINUTE, "clock.max_future"),
            (i64::MAX / 2, "timestamp"),
            (now() - too_old, "RETENTION"),
            (now() / 1000, "milliseconds"),
        ] {
            assert_mentions(&client.refused(format!("TS.ADD {key} {time} 1"), "ERR TSDB"), &[cause]);
        }
    }
    assert_eq!(daemon.everything(), []);
    assert_eq!(daemon.counted("refused", "resp"), 12);

    let edges = [now() - 7 * DAY + MINUTE / 2, now() + 9 * MINUTE];
    client.call(format!("TS.MADD last {} 1 last {} 1", edges[0], edges[1]));
    assert_eq!(client.range("last"), edges.map(|time| (time, 1.0)));
}

/// Gives the key `temp` three samples on a day that is past the default retention, and returns that day. The store
/// keeps raw points for longer, until [`grow_old`].
fn write_old_day(store: &Store) -> i64 {
    let day = days_ago(20);
    let daemon = serve(store, &[("retention.raw", "30d")]);
    let mut client = Client::to(&daemon);
    client.call("TS.CREATE temp LABELS room hall");
    client.call(format!("TS.MADD temp {day} 1 temp {} 3 temp {} 8", day + MINUTE, day + HOUR));
    stop(daemon);
    store.compact(&[]);
    day
}

#[test]
fn aggregations_come_from_rollups_where_raw_points_are_gone() {
    let store = Store::under_test();
    let day = write_old_day(&store);
    store.lose_raw_points();
    grow_old(&store);

    let daemon = serve(&store, &[]);
    let mut client = Client::to(&daemon);
    let today = now();
    client.call(format!("TS.ADD temp {today} 5"));
    assert_eq!(client.range("temp"), [(today, 5.0)]);
    for (aggregator, [first, second, third]) in
        [("avg", [2.0, 8.0, 5.0]), ("max", [3.0, 8.0, 5.0]), ("count", [2.0, 1.0, 1.0]), ("first", [1.0, 8.0, 5.0])]
    {
        let windows = client.samples(format!("TS.RANGE temp - + AGGREGATION {aggregator} {HOUR}"));
        assert_eq!(windows, [(day, first), (day + HOUR, second), (today / HOUR * HOUR, third)], "{aggregator}");
    }
    let daily = client.call(format!("TS.MRANGE - {} AGGREGATION sum {DAY} FILTER room=hall", day + DAY));
    assert_eq!(daily, json!([["temp", [], [[day, "12"]]]]));

    assert_eq!(client.call("DEL temp"), 1);
    assert_eq!(values_over_http(&daemon, "metric=temp&step=1h&agg=sum"), [0.0; 0]);
}

#[test]
fn a_key_without_retention_reads_and_deletes_in_the_archive() {
    let store = Store::under_test();
    let folder = TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let archive: Settings = &[("archive.url", &url)];
    let day = write_old_day(&store);
    run(store.command(archive).arg("archive")).succeeded();
    grow_old(&store);
    assert_eq!(run(store.command(&[]).args(["archive", "--json"])).json()["days_moved"], 1);
    store.expire_raw_points(rig::now() + rig::DAY);
    assert!(store.keys("ts:*ms:*").is_empty() && store.segments("samples").is_empty());

    let daemon = serve(&store, archive);
    let mut client = Client::to(&daemon);
    assert_eq!(client.range("temp"), [(day, 1.0), (day + MINUTE, 3.0), (day + HOUR, 8.0)]);
    assert_eq!(client.info("temp")["totalSamples"], 3);
    assert_eq!(client.call(format!("TS.DEL temp {0} {0}", day + MINUTE)), 1);
    assert_eq!(values_over_http(&daemon, "metric=temp"), [1.0, 8.0]);
    assert_eq!(client.newest("temp"), (day + HOUR, 8.0));
    client.call("TS.INCRBY temp 1");
    assert_eq!(client.newest("temp").1, 9.0);
}

//! The store's record of its retention and tiers, and the jobs that work by it.

use std::collections::BTreeSet;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{
    DAY, MINUTE, Process, Signal, Store, assert_mentions, days_ago, eventually, fleet, now, run, shift_clock,
};

pub fn recorded_retention(store: &Store) -> Value {
    store.meta()["policy"]["retention"].clone()
}

#[test]
fn commands_and_daemons_without_settings_adopt_the_stores() {
    let store = Store::under_test();
    let lines: String = (1..25).map(|days| format!("m v=1i {}\n", days_ago(days))).collect();
    store.write(&[("retention.raw", "30d"), ("retention.rollups", "5m:1y")], lines);
    store.compact(&[]);
    let before = store.lifetimes();
    run(store.command(&[]).args(["doctor", "--fix", "--yes"]));
    store.compact(&[("retention.raw", "1d"), ("retention.rollups", "")]);
    assert_eq!(store.lifetimes(), before);

    let daemon = store.daemon(&[]);
    daemon.write(format!("m v=1i {}", days_ago(26)));
    assert_eq!(daemon.query("metric=m&from=-29d").len(), 25);
    assert_eq!(recorded_retention(&store), json!({"raw": "30d", "rollups": "5m:1y"}));
    drop(daemon);
    store.delete("ts:*lease:*");
    // The packed layout makes this tier only when the retention of its samples ends.
    run(shift_clock(&mut store.command(&[]), 31 * DAY).arg("compact")).succeeded();
    assert_eq!(store.segments("5m").len(), 25);
    assert_eq!(store.slices("1m"), [""; 0]);
}

#[test]
fn a_shorter_retention_reaches_stored_points_only_with_a_yes() {
    let store = Store::under_test();
    store.write(&[("retention.raw", "30d")], format!("m v=1i {}\nm v=2i {}", days_ago(20), days_ago(1)));
    store.compact(&[]);
    let before = store.lifetimes();

    let mut second = store.daemon(&[("retention.raw", "7d"), ("retention.rollups", "1h:2y")]);
    second.write(format!("m v=3i {}", days_ago(1) + 1));
    store.compact(&[]);
    assert_eq!(second.query("metric=m&from=-29d").len(), 3);
    second.stop(Signal::TERM);
    let refusal = run(store.command(&[]).args(["doctor", "--fix"])).failed();
    assert_mentions(&refusal, &["retention.raw = 7d", "--yes would:\n  delete "]);
    assert_eq!(store.lifetimes(), before);

    run(store.command(&[]).args(["doctor", "--fix", "--yes"]));
    assert_eq!(store.slices("1m"), [""; 0]);
    let daemon = store.daemon(&[]);
    daemon.write(format!("m v=4i {}", days_ago(1) + 2));
    store.compact(&[]);
    assert_eq!(daemon.query("metric=m&from=-29d").len(), 3);
    assert_eq!(store.slices("1m"), [""; 0]);
    let mut raw = store.lifetimes();
    raw.retain(|key, _| !key.contains(" 1h "));
    assert!(!raw.is_empty() && raw.values().all(|expiry| *expiry < now() + 8 * DAY), "{raw:?}");
}

#[test]
fn a_longer_retention_and_a_new_tier_reach_stored_points_by_themselves() {
    let store = Store::under_test();
    store.write(&[], fleet(3, 1, days_ago(5)));
    store.compact(&[]);
    let before = store.lifetimes();

    let daemon = store.daemon(&[("retention.raw", "30d"), ("retention.rollups", "1m:100d,1h:2y,1d:5y")]);
    eventually("the later expiries", || {
        let after = store.lifetimes();
        before.iter().all(|(key, expiry)| {
            let gained = (after[key] - expiry) / DAY;
            match key {
                _ if key.contains(" 1m ") => gained == 10,
                _ if key.contains(" 1h ") => gained == 0,
                _ => gained == 23,
            }
        })
    });
    store.compact(&[]);
    assert_ne!(store.slices("1d"), [""; 0]);
    store.lose_raw_points();
    store.remove_segments("1m");
    store.remove_segments("1h");
    assert_eq!(daemon.query("metric=m&from=-7d&step=1d&agg=count").len(), 3);
}

/// What MONITOR has shown, as the client and the words of each command.
fn commands(monitor: &Process) -> Vec<(String, Vec<String>)> {
    let parse = |line: &str| {
        let (client, words) = line.split_once("] \"")?;
        let words = words.strip_suffix('"')?.split("\" \"").map(String::from).collect();
        Some((client.rsplit(' ').next()?.to_owned(), words))
    };
    monitor.stdout().lines().filter_map(parse).collect()
}

fn monitor(store: &Store) -> Process {
    let monitor = Process::spawn(Command::new("redis-cli").args(["-u", &store.redis().url(), "MONITOR"]));
    eventually("the monitor to start", || monitor.stdout().starts_with("OK"));
    monitor
}

#[test]
fn scripts_use_only_the_keys_that_they_are_given() {
    for layout in ["open", "packed"] {
        let store = Store::standalone(layout, &[]);
        let monitor = monitor(&store);
        let settings = [("quota.series", "1000")];
        let lines: String = (0..100).map(|n| format!("m,a={n},b=1,c=1 v=1i {}\n", days_ago(2))).collect();
        store.write(&settings, lines);
        let second = store.daemon(&settings);
        second.write(fleet(100, 1, days_ago(2)));
        assert_eq!(second.points("m").len(), 200);
        store.compact(&[]);
        run(store.command(&[("archive.url", "file:///dev/null/archive")]).arg("archive")).failed();

        let mut declared = BTreeSet::new();
        let mut used = BTreeSet::new();
        for (client, words) in commands(&monitor) {
            if words[0].starts_with("EVAL") {
                declared = words[3..3 + words[2].parse::<usize>().unwrap()].iter().cloned().collect();
            } else if client == "lua" {
                for key in words.into_iter().filter(|word| word.starts_with("ts:")) {
                    assert!(declared.contains(&key), "{key} is not among {declared:?}");
                    used.insert(key.split(':').nth(1).unwrap().to_owned());
                }
            }
        }
        assert!(["v2", "active", "lease"].iter().all(|kind| used.contains(*kind)), "{used:?}");
    }
}

#[test]
fn idle_jobs_leave_redis_alone_and_wake_for_a_write() {
    let store = Store::standalone("packed", &[]);
    let folder = TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let daemon = store.daemon(&[("archive.url", &url)]);
    eventually("the manifests", || store.keys("ts:v2:*:manifest").len() == 4);
    let monitor = monitor(&store);
    sleep(Duration::from_secs(8));
    let is_of_a_job = |words: &Vec<String>| {
        words.iter().any(|word| ["v2", "ix", "lease"].iter().any(|kind| word.starts_with(&format!("ts:{kind}:"))))
    };
    let sent: Vec<_> = commands(&monitor).into_iter().map(|(_, words)| words).filter(is_of_a_job).collect();
    assert!(sent.len() <= 24, "{sent:?}");

    daemon.write(format!("m v=1i {}", days_ago(1) - MINUTE));
    eventually("the rollup", || !store.segments("1h").is_empty());
}

#[test]
fn jobs_go_on_without_a_dead_primary_and_compact_does_not() {
    let mut store = Store::cluster(0, &["--cluster-require-full-coverage", "no"]);
    let open = [("storage.layout", "open")];
    let daemon = store.daemon(&open);
    daemon.write(fleet(60, 1, days_ago(1)));
    store.servers[2].kill();
    assert_mentions(&run(store.command(&open).arg("compact")).failed(), &["unavailable"]);
    eventually("the rollups", || !store.segments("1h").is_empty());
}

#[test]
fn a_clock_that_is_years_ahead_removes_nothing() {
    let store = Store::standalone("packed", &[]);
    store.write(&[], format!("m v=1i {}", days_ago(2)));
    store.compact(&[]);
    run(shift_clock(&mut store.command(&[]), 4000 * DAY).arg("compact")).succeeded();
    let daemon = store.daemon(&[]);
    assert_eq!(daemon.query("metric=m&from=-3d").len(), 1);
    assert_eq!(store.segments("1h").len(), 1);
}

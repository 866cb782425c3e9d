//! Rollups and the job that keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::rig::{
    self, DAY, Daemon, HOUR, MIB, MINUTE, Point, Process, SECOND, Signal, Store, days_ago, eventually, now, run,
};

const AGGREGATES: [&str; 7] = ["avg", "min", "max", "sum", "count", "first", "last"];

/// Host, time and value, in order: three days of decimals at uneven times.
fn recording(hosts: usize, each: usize) -> Vec<(usize, i64, f64)> {
    let mut random = StdRng::seed_from_u64(1);
    let mut points = Vec::new();
    for host in 0..hosts {
        let mut time = days_ago(4);
        for _ in 0..each {
            time += random.random_range(1..6 * DAY / each as i64);
            points.push((host, time, f64::from(random.random_range(-5_000..5_000)) / 100.0));
        }
    }
    points
}

fn send(daemon: &Daemon, points: &[(usize, i64, f64)]) {
    let lines = points.iter().map(|(host, time, value)| format!("m,host=h{host:02} value={value:?} {time}\n"));
    daemon.write_with_retries(lines.collect::<String>());
}

/// Checks every aggregate against a direct computation, and returns what was served.
#[track_caller]
fn check(daemon: &Daemon, points: &[(usize, i64, f64)], from: i64, to: i64, step: i64) -> Vec<Point> {
    let mut windows = BTreeMap::<_, Vec<f64>>::new();
    let mut served = Vec::new();
    for &(host, time, value) in points.iter().filter(|(_, time, _)| (from..=to).contains(time)) {
        windows.entry((format!("h{host:02}"), time / step * step)).or_default().push(value);
    }
    for agg in AGGREGATES {
        let found = daemon.query(&format!("metric=m&from={from}&to={to}&step={}s&agg={agg}", step / SECOND));
        let places = found.iter().map(|point| (point.labels["host"].as_str().unwrap().to_owned(), point.time));
        assert!(places.eq(windows.keys().cloned()), "{agg}: {} windows for {}", found.len(), windows.len());
        for (point, values) in found.iter().zip(windows.values()) {
            let all = values.iter().copied();
            let count = values.len() as f64;
            let expected = match agg {
                "avg" => all.sum::<f64>() / count,
                "min" => all.fold(f64::MAX, f64::min),
                "max" => all.fold(f64::MIN, f64::max),
                "sum" => all.sum(),
                "count" => count,
                "first" => values[0],
                _ => values[values.len() - 1],
            };
            assert!(
                (point.fields["value"].as_f64().unwrap() - expected).abs() < 1e-9,
                "{agg}: {point:?}, not {expected}"
            );
        }
        served.extend(found);
    }
    served
}

fn check_shuffled(settings: rig::Settings, steps: &[i64]) {
    let (store, daemon) = rig::start(settings);
    let points = recording(2, 600);
    let mut sent = [&points[..], &points[..]].concat();
    sent.shuffle(&mut StdRng::seed_from_u64(2));
    let (last, earlier) = sent.split_at(100);
    for late in earlier.chunks(800) {
        send(&daemon, late);
        store.compact(settings);
    }
    send(&daemon, last);

    let from = days_ago(4) + 5 * HOUR + 7 * MINUTE + SECOND;
    let to = days_ago(2) + 95 * MINUTE;
    let whole = || Vec::from_iter(steps.iter().map(|&step| check(&daemon, &points, days_ago(5), now(), step)));
    let before = whole();
    let cut = check(&daemon, &points, from, to, 2 * HOUR);
    store.compact(settings);
    assert!(cut == check(&daemon, &points, from, to, 2 * HOUR), "rollups changed an answer");
    store.lose_raw_points();
    assert_eq!(daemon.points("m"), []);
    assert!(before == whole(), "rollups changed an answer");
    store.assert_only_meta_lasts();
}

#[test]
fn points_sent_shuffled_late_and_twice_count_once_and_outlive_their_buckets() {
    check_shuffled(&[], &[5 * MINUTE, HOUR, 2 * DAY]);
}

#[test]
fn tiers_need_not_divide_each_other() {
    check_shuffled(
        &[("retention.rollups", "10m:30d,4m:30d,1h:1y"), ("storage.bucket", "hour")],
        &[8 * MINUTE, 30 * MINUTE, DAY],
    );
}

fn hourly(daemon: &Daemon, agg: &str) -> Vec<Value> {
    daemon.query(&format!("metric=m&from=-5d&step=1h&agg={agg}")).into_iter().map(|point| point.fields).collect()
}

#[test]
fn a_correction_replaces_what_it_corrects() {
    let (store, daemon) = rig::start(&[]);
    let time = days_ago(1);
    daemon.write(format!("m a=9i,b=1i {time}\nm a=2i {}", time + SECOND));
    store.compact(&[]);
    daemon.write(format!("m a=1i,b=\"off\" {time}"));
    assert_eq!(hourly(&daemon, "max"), [json!({"a": 2})]);
    store.compact(&[]);
    store.lose_raw_points();
    assert_eq!(hourly(&daemon, "max"), [json!({"a": 2})]);
}

#[test]
fn a_late_point_in_an_evicted_bucket_takes_nothing_away() {
    let (store, daemon) = rig::start(&[]);
    let time = days_ago(1);
    daemon.write(format!("m v=1i {time}\nm v=2i {}", time + SECOND));
    store.compact(&[]);
    store.lose_raw_points();
    daemon.write(format!("m v=10i {}\nm v=100i {}", time + 2 * SECOND, time + 5 * MINUTE));
    for _ in ["before the job", "after it"] {
        // The point in the first minute is added only where the rollup can tell that it is new.
        let sums = hourly(&daemon, "sum");
        assert!(sums == [json!({"v": 103})] || sums == [json!({"v": 113})], "{sums:?}");
        store.compact(&[]);
    }
}

#[test]
fn a_window_that_the_range_cuts_counts_whole_once_its_points_are_gone() {
    let (store, daemon) = rig::start(&[]);
    let time = days_ago(1) + 10 * SECOND;
    daemon.write(format!("m v=1i {time}\nm v=2i {}\nm v=4i {}", time + 5 * MINUTE, time + 9 * MINUTE));
    store.compact(&[]);
    store.lose_raw_points();
    let found = daemon.query(&format!("metric=m&from={time}&to={}&step=1h&agg=sum", time + 5 * MINUTE));
    assert_eq!(found[0].fields, json!({"v": 3}));
}

#[test]
fn a_daemon_makes_up_the_work_that_another_left() {
    let (store, mut daemon) = rig::start(&[]);
    let points = recording(1, 50);
    send(&daemon, &points);
    daemon.stop(Signal::KILL);
    let daemon = store.daemon(&[]);
    let days = BTreeSet::from_iter(points.iter().map(|(_, time, _)| time / DAY).filter(|day| *day < now() / DAY));
    eventually("the rollups", || store.segments("1h").len() >= days.len());
    store.lose_raw_points();
    check(&daemon, &points, days_ago(5), days_ago(0) - 1, HOUR);
    assert_eq!(daemon.metric("job_failures_total", &[("task", "rollup")]), 0.0);
}

#[test]
fn rollups_last_as_long_as_their_tier() {
    let store = Store::single(&[]);
    let day = days_ago(1);
    store.write(&[], format!("m v=1 {day}"));
    store.compact(&[]);
    store.lose_raw_points();
    for (tier, days) in [("1m", 90.0), ("1h", 730.5)] {
        let [key] = &store.slices(tier)[..] else { panic!("{tier} should have one slice") };
        let expiry = store.redis().call::<i64>(&["EXPIRETIME", key]);
        let beyond = expiry - (day + DAY) / SECOND - (days * 86_400.0) as i64;
        assert!((0..=3_600).contains(&beyond), "{tier}: {beyond}");
    }
}

#[test]
fn tiers_that_cannot_work_are_refused() {
    let check = |rollups, part| {
        let said = run(rig::tidegate(&[("retention.rollups", rollups)]).arg("check-config")).failed();
        rig::assert_mentions(&said, &["retention.rollups", part]);
    };
    check("7m:30d", "divide");
    check("1m", "1m:90d");
    check("90d:1m", "1m:90d");
    check("1m:30d,60s:1y", "twice");
    check("500ms:1d", "whole seconds");
}

/// Starts `compact`, and returns it frozen at a moment when it holds a lease.
fn stall_a_worker(store: &Store) -> Process {
    let start = || Process::spawn(store.command(&[]).arg("compact"));
    let mut worker = start();
    let mut turn = Duration::from_millis(1);
    eventually("a worker in the middle of its job", || {
        // The worker's calls to Redis can time out while it is stopped.
        if !worker.signal_if_alive(Signal::CONT) {
            assert!(!worker.wait().success(), "it was over before it was stalled");
            worker = start();
        }
        // On a busy machine, a short turn may end before the worker has had a core.
        turn += Duration::from_micros(200);
        sleep(turn);
        let stopped = worker.signal_if_alive(Signal::STOP);
        sleep(Duration::from_millis(20));
        stopped && !store.keys("ts:*lease:*").is_empty()
    });
    worker
}

#[test]
fn a_worker_that_is_killed_or_stalls_past_its_lease_changes_no_answer() {
    let (store, mut daemon) = rig::start(&[]);
    let mut points = recording(40, 100);
    send(&daemon, &points);
    for _ in 0..3 {
        let mut worker = stall_a_worker(&store);
        worker.signal(Signal::KILL);
        worker.wait();
        store.delete("ts:*lease:*");
    }
    check(&daemon, &points, days_ago(5), now(), DAY);

    // The daemon's own job must not finish the work first.
    daemon.stop(Signal::KILL);
    store.delete("ts:*lease:*");
    let mut stalled = stall_a_worker(&store);
    store.delete("ts:*lease:*");
    daemon.revive();
    for (.., value) in &mut points {
        *value += 1.0;
    }
    send(&daemon, &points);
    store.compact(&[]);
    stalled.signal(Signal::CONT);
    stalled.wait();
    assert!(daemon.fields("m").into_iter().eq(points.iter().map(|(.., value)| json!({"value": value}))));
    store.lose_raw_points();
    check(&daemon, &points, days_ago(5), now(), DAY);
}

#[test]
fn queries_work_on_a_full_redis_and_the_job_waits_for_room() {
    let (store, daemon) = rig::start(&[]);
    let points = recording(3, 100);
    send(&daemon, &points);
    store.configure("maxmemory", "1");
    assert_eq!(daemon.points("m").len(), points.len());
    check(&daemon, &points, days_ago(5), now(), HOUR);
    rig::assert_mentions(&run(store.command(&[]).arg("compact")).failed(), &["storage.max_memory"]);

    store.configure("maxmemory", "0");
    store.compact(&[]);
    store.lose_raw_points();
    check(&daemon, &points, days_ago(5), now(), HOUR);
}

#[test]
fn the_job_works_a_little_above_the_memory_limit_where_writes_have_stopped() {
    let store = Store::single(&[]);
    // The room above the limit is a share of it, so the ballast makes that room larger than any noise.
    store.redis().call::<()>(&["SETRANGE", "ballast", &(40 * MIB).to_string(), "x"]);
    let daemon = store.daemon(&[]);
    let points = recording(3, 100);
    send(&daemon, &points);
    let used: usize = store.redis().info("used_memory").parse().unwrap();
    // The limit is 80% of maxmemory, which this puts at 96% of the memory in use.
    store.configure("maxmemory", &(used * 12 / 10).to_string());
    eventually("writes to stop", || daemon.get("/ready").text().contains("storage.max_memory"));
    store.compact(&[]);
    store.lose_raw_points();
    check(&daemon, &points, days_ago(5), now(), HOUR);
}

#[test]
fn a_tier_that_has_lost_its_older_segment_is_made_anew() {
    let store = Store::open();
    let settings = &[("retention.rollups", "1h:1y")];
    let day = days_ago(2);
    let lines = (0..2000).map(|host| format!("m,host=h{host} v={host}i {day}\n"));
    store.write(settings, String::from_iter(lines));
    store.compact(settings);
    let older = store.slices("1h");
    let daemon = store.daemon(settings);
    daemon.write(format!("m,host=h0 v=5i {}", day + HOUR));
    eventually("the late point's rollup", || store.slices("1h").len() > older.len());
    for slice in &older {
        store.redis().call::<()>(&["DEL", slice]);
    }
    run(store.command(settings).args(["doctor", "--fix", "--yes"]));
    store.compact(settings);
    store.delete("ts:ms:*");
    assert_eq!(daemon.query(&format!("metric=m&from={day}&step=1h&agg=sum")).len(), 2001);
}

//! `tidegate delete` on points that are in Redis. `archive::deleting` has those in the archive.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::rig::{
    DAY, Daemon, HOUR, MINUTE, Proxy, SECOND, Signal, Store, assert_mentions, days_ago, encode, eventually,
    eventually_eq, recent, run, start,
};

#[track_caller]
pub fn delete(store: &Store, selector: &str, from: i64, to: i64) -> Value {
    let range = [format!("--from={from}"), format!("--to={to}")];
    run(store.command(&[]).args(["delete", selector, "--yes", "--json"]).args(range)).json()
}

#[track_caller]
pub fn values(daemon: &Daemon, parameters: &str) -> Value {
    Value::from_iter(
        daemon.query(&format!("metric=m&from=0&{parameters}")).iter().map(|point| point.fields["v"].clone()),
    )
}

/// Ten minutes of a spike on two hosts, with a point every 20 seconds.
fn spike(day: i64) -> String {
    let value = |index| if index == 13 { 9000 } else { 1 };
    let line = |host, index: i64| format!("m,host={host} v={}i {}\n", value(index), day + index * 20 * SECOND);
    (0..30).flat_map(|index| ["a", "b"].map(|host| line(host, index))).collect()
}

#[test]
fn without_yes_it_only_counts() {
    let (store, daemon) = start(&[]);
    daemon.write(spike(days_ago(2)));
    let shown = run(store.command(&[]).args(["delete", r#"m{host!="b"}"#, "--to", "-1d"])).succeeded();
    assert_mentions(&shown, &["30  m,host=a", "Would delete 30 points of 1 series", "--yes"]);
    assert_eq!(values(&daemon, "step=1d&agg=count"), json!([30, 30]));
    assert_mentions(&run(store.command(&[]).args(["delete", "other", "--yes"])).succeeded(), &["No stored point"]);
    for (arguments, cause) in [
        (&["m{host="][..], "m{host="),
        (&["rate(m[1h])"], "selector"),
        (&["{}"], "{}"),
        (&["m", "--from", "now", "--to", "-1h"], "--from is after --to"),
        (&["m", "--from", "soon"], "--from"),
    ] {
        assert_mentions(&run(store.command(&[]).arg("delete").args(arguments).arg("--yes")).failed(), &[cause]);
    }
    assert_eq!(values(&daemon, "step=1d&agg=count"), json!([30, 30]));
}

#[test]
fn a_spike_goes_from_every_answer_and_its_windows_are_recomputed() {
    let (store, daemon) = start(&[]);
    let day = days_ago(2);
    daemon.write(spike(day));
    store.compact(&[]);
    let peaks = || {
        let path = format!("/api/v1/query?query={}&time={}", encode("max_over_time(m_v[1h])"), (day + HOUR) / SECOND);
        let result = daemon.get(&path).is(200).json()["data"]["result"].take();
        Value::from_iter(result.as_array().unwrap().iter().map(|each| each["value"][1].clone()))
    };
    // These answers are cached from now on.
    assert_eq!((peaks(), values(&daemon, "step=1h&agg=max")), (json!(["9000", "9000"]), json!([9000, 9000])));

    let time = day + 13 * 20 * SECOND;
    let report = delete(&store, r#"m{host="a"}"#, time, time);
    assert_eq!((&report["series"], &report["points"], &report["warnings"]), (&json!(1), &json!(1), &json!([])));
    assert_eq!((peaks(), values(&daemon, "step=1h&agg=max")), (json!(["1", "9000"]), json!([1, 9000])));
    assert_eq!(delete(&store, r#"m{host="a"}"#, time, time)["points"], 0);

    store.lose_raw_points();
    let reader = store.daemon(&[]);
    assert_eq!(values(&reader, "step=1h&agg=sum"), json!([29, 9029]));
    assert_eq!(values(&reader, "step=1m&agg=count&match=host%3Da"), json!([3, 3, 3, 3, 2, 3, 3, 3, 3, 3]));
}

#[test]
fn deleted_times_can_be_written_again() {
    let (store, daemon) = start(&[]);
    let day = days_ago(2);
    daemon.write(spike(day));
    store.compact(&[]);
    assert_eq!(delete(&store, "m", day, day + DAY)["points"], 60);
    assert_eq!((values(&daemon, "step=1h&agg=sum"), daemon.series("from=0")), (json!([]), vec![]));
    daemon.write(format!("m,host=a v=5i {day}"));
    store.compact(&[]);
    assert_eq!([values(&daemon, ""), values(&daemon, "step=1h&agg=sum")], [json!([5]), json!([5])]);
}

#[test]
fn a_cut_through_rollups_whose_points_are_gone_is_announced() {
    let store = Store::under_test();
    let day = days_ago(2);
    let lines = (0..2 * 3600).map(|second| format!("m v=1i {}\n", day + second * SECOND));
    store.write(&[], String::from_iter(lines));
    store.compact(&[]);
    store.lose_raw_points();
    let report = delete(&store, "m", day + 10 * MINUTE + 30 * SECOND, day + 12 * MINUTE - 1);
    assert_mentions(&report["warnings"].to_string(), &["1m rollup"]);
    assert_eq!(values(&store.daemon(&[]), "step=1h&agg=sum"), json!([3480, 3600]));
}

#[test]
fn a_daemon_finishes_a_delete_whose_command_has_died() {
    let store = Store::single(&[]);
    let day = days_ago(2);
    store.write(&[], spike(day));
    store.compact(&[]);
    let has_begun = AtomicBool::new(false);
    let proxy = Proxy::to(store.redis(), move |words| {
        let is_recording = words[0].starts_with("EVAL") && words.iter().any(|word| word.starts_with("delete:"));
        let is_taking_a_lease = words.iter().any(|word| word.contains(":lease:"));
        (has_begun.fetch_or(is_recording, Ordering::SeqCst) && is_taking_a_lease).then(|| Proxy::error("ERR killed"))
    });
    run(store.command(&[("redis.url", &proxy.url())]).args(["delete", r#"m{host="a"}"#, "--yes"])).failed();

    let daemon = store.daemon(&[]);
    assert_eq!(values(&daemon, "step=1h&agg=count"), json!([30]));
    daemon.logged(&["\"deleted\""]);
    daemon.write(format!("m,host=a v=5i {day}"));
    assert_eq!(values(&daemon, "step=1h&agg=count"), json!([1, 30]));
}

#[test]
fn a_daemon_that_sends_its_recent_writes_again_leaves_deleted_points_out() {
    let mut store = Store::single(&[]);
    let daemon = store.daemon(&[]);
    let time = recent();
    daemon.write(format!("m,host=a v=1i {time}\nm,host=b v=2i {time}"));
    delete(&store, r#"m{host="a"}"#, time, time);
    store.redis().call::<()>(&["SAVE"]);
    daemon.write(format!("m,host=c v=3i {time}"));
    store.kill();
    store.revive();
    eventually("the resend", || daemon.get("/v1/query?metric=m&match=host%3Dc").text().contains("\"v\":3"));
    eventually_eq(|| values(&daemon, ""), json!([2, 3]));
}

#[test]
fn the_spool_of_a_stopped_daemon_does_not_bring_points_back() {
    let mut store = Store::single(&[]);
    let folder = tempfile::TempDir::new().unwrap();
    let spool = [("spool.dir", folder.path().to_str().unwrap())];
    let mut daemon = store.daemon(&spool);
    let time = recent();
    daemon.write(format!("other v=1i {time}"));
    store.redis().call::<()>(&["SAVE"]);
    store.kill();
    daemon.write(format!("m,host=a v=1i {time}\nm,host=b v=2i {time}"));
    daemon.stop(Signal::KILL);
    store.revive();
    delete(&store, r#"m{host="a"}"#, time, time);
    let daemon = store.daemon(&spool);
    daemon.drain();
    assert_eq!(values(&daemon, ""), json!([2]));
}

#[test]
fn a_damaged_segment_stops_a_delete_before_it_begins() {
    let store = Store::standalone("packed", &[]);
    store.write(&[], spike(days_ago(2)) + &format!("other v=1i {}", days_ago(3)));
    store.compact(&[]);
    let segments = store.segments("samples");
    let slice = segments.iter().find(|segment| segment.start() == days_ago(3)).unwrap().slices().remove(0);
    store.redis().call::<()>(&["SET", &slice, "torn", "KEEPTTL"]);
    assert_mentions(&run(store.command(&[]).args(["delete", "m", "--yes"])).failed(), &["damaged"]);
    assert_eq!(values(&store.daemon(&[]), "step=1d&agg=count"), json!([30, 30]));
}

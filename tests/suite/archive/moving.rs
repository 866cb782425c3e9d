//! Days move from Redis to the archive, and no answer changes.

use std::fs;

use serde_json::json;

use super::history::{History, LONG_RETENTION, assert_same_answers, grow_old};
use super::{Folder, archive, write_bulk};
use crate::rig::{
    DAY, Daemon, HOUR, MIB, MINUTE, SECOND, Signal, Store, assert_mentions, days_ago, encode, eventually,
    eventually_slow, now, run,
};

/// A store whose history is all in the archive, and the answers that it gave before.
pub fn moved_store(history: &History) -> (Store, Folder, Vec<serde_json::Value>) {
    let store = Store::under_test();
    let folder = Folder::new();
    let answers = history.write(&store);
    archive(&store, &[folder.setting()]);
    grow_old(&store);
    assert_eq!(archive(&store, &[])["days_moved"], history.days);
    assert!(store.expiries(&["ts:*ms:*"]).values().all(|expiry| *expiry <= now() + HOUR));
    store.delete("ts:*ms:*");
    (store, folder, answers)
}

fn promql(daemon: &Daemon, expression: &str, time: i64) -> serde_json::Value {
    daemon.get(&format!("/api/v1/query?query={}&time={}", encode(expression), time / SECOND)).is(200).json()
}

#[test]
fn answers_stay_the_same_while_days_move_and_when_redis_is_lost() {
    let store = Store::under_test();
    let folder = Folder::new();
    let history = History::of_days(4);
    let expected = history.write(&store);
    archive(&store, &[folder.setting()]);
    grow_old(&store);

    let daemons = [store.daemon(&[]), store.daemon(&[])];
    eventually_slow("the days to move, and their files to be merged", || {
        daemons.iter().for_each(|daemon| assert_same_answers(&history.answers(daemon), &expected));
        store.all_segments().is_empty() && folder.rollups().len() == 4
    });
    assert_eq!((store.keys("ts:*seg:*"), folder.files().len()), (vec![], 4));
    store.delete("ts:*ms:*");
    assert_same_answers(&history.answers(&daemons[0]), &expected);
    assert!(daemons.iter().all(|daemon| daemon.metric("job_failures_total", &[("task", "archive")]) == 0.0));
    store.assert_only_meta_lasts();

    // This store has another layout and other tiers, and perhaps another topology.
    let empty = Store::standalone(if store.meta()["layout"] == "open" { "packed" } else { "open" }, &[]);
    let reader = empty.daemon(&[folder.setting(), ("retention.rollups", "")]);
    assert_same_answers(&history.answers(&reader), &expected);
}

#[test]
fn long_queries_read_no_parquet_and_a_damaged_file_of_rollups_is_named_and_made_anew() {
    let history = History::of_days(3);
    let (store, folder, expected) = moved_store(&history);
    let rate = |daemon: &Daemon| promql(daemon, r#"rate(calls{host!="busy"}[3d])"#, history.end());
    let sums = format!("/v1/query?metric=calls&step=1d&agg=sum&from={}", history.start);
    let before = rate(&store.daemon(&[]));
    let raw_files = Vec::from_iter(folder.files().into_iter().map(|file| (fs::read(&file).unwrap(), file)));
    for (_, file) in &raw_files {
        fs::write(file, "torn").unwrap();
    }
    let daemon = store.daemon(&[]);
    assert_eq!((rate(&daemon), daemon.get(&sums).is(200).json().get("warnings")), (before, None));
    drop(daemon);
    for (bytes, file) in raw_files {
        fs::write(file, bytes).unwrap();
    }

    let file = folder.rollups().remove(0);
    let name = file.file_name().unwrap().to_str().unwrap();
    let whole = fs::read(&file).unwrap();
    let flipped = [&whole[..9], &[!whole[9]], &whole[10..]].concat();
    for damaged in [&flipped[..], &whole[..whole.len() - 1], &[]] {
        fs::write(&file, damaged).unwrap();
        store.daemon(&[]).get(&sums).fails_with(500, &[name, "damaged"]);
        assert_mentions(&run(store.command(&[]).args(["doctor", "--thorough"])).stdout, &["damaged files: 1", name]);
    }
    fs::remove_file(&file).unwrap();
    store.delete("ts:*lease:*");
    archive(&store, &[]);
    assert_eq!(folder.rollups().len(), 4);
    assert_same_answers(&history.answers(&store.daemon(&[])), &expected);
}

#[test]
fn a_late_point_joins_a_day_that_has_moved_even_if_redis_is_lost_before_it_moves_too() {
    let history = History::of_days(3);
    let (store, folder, _) = moved_store(&history);
    let day = history.start;
    // It replaces a value, so no count shows that the rollups are behind.
    store.write(LONG_RETENTION, format!("calls,host=b value=5000i {}\nnew v=1 {day}", day + 3 * MINUTE));
    let check = |daemon: &Daemon| {
        let range = format!("from={day}&to={}", day + DAY - 1);
        let value = |aggregate| daemon.query(&format!("metric=calls&match=host%3Db&step=1d&agg={aggregate}&{range}"));
        assert_eq!(["max", "count"].map(|aggregate| value(aggregate)[0].fields["value"].clone()), [5000, 480]);
        assert_eq!(promql(daemon, "max(max_over_time(calls[1d]))", day + DAY)["data"]["result"][0]["value"][1], "5000");
        assert_eq!(daemon.series(&range).len(), 3);
    };
    check(&store.daemon(&[]));

    store.delete("ts:*lease:*");
    archive(&store, &[]);
    let empty = Store::single(&[]);
    let reader = empty.daemon(&[folder.setting()]);
    check(&reader);
    if store.meta()["layout"] == "open" {
        // The day is young again, so it stays in Redis, and its old rollups stay marked.
        assert_eq!(folder.rollups().len(), 5);
    }
    run(empty.command(&[]).args(["archive", "--take-over"])).succeeded();
    assert!(folder.rollups().iter().all(|file| file.extension().unwrap() == "seg"));
    check(&reader);
}

#[test]
fn nothing_leaves_redis_while_the_archive_fails_or_has_lost_the_day() {
    let store = Store::standalone("packed", &[]);
    let folder = Folder::new();
    let history = History::of_days(3);
    let expected = history.write(&store);
    archive(&store, &[folder.setting()]);
    grow_old(&store);
    folder.spoil();
    assert_mentions(&run(store.command(&[]).arg("archive")).failed(), &["cannot archive"]);
    let mut daemon = store.daemon(&[]);
    eventually("the lag", || daemon.metric("job_backlog", &[("task", "archive")]) == 3.0);
    let points = daemon.get(&format!("/v1/query?metric=door&from={}&to={}", history.start, history.end() - 1));
    assert_eq!(points.is(200).json()["series"], expected[0]["series"]);

    // The daemon has these days on record as archived.
    daemon.signal(Signal::STOP);
    folder.restore();
    fs::remove_file(folder.files().remove(0)).unwrap();
    daemon.signal(Signal::CONT);
    eventually_slow("the days to move", || store.all_segments().is_empty());
    assert_same_answers(&history.answers(&daemon), &expected);
}

#[test]
fn packed_days_move_early_when_redis_is_short_of_room() {
    let store = Store::standalone("packed", &[]);
    let folder = Folder::new();
    let mut daemon = store.daemon(&[]);
    let mut points = write_bulk(&daemon, days_ago(4), 40);
    points.extend(write_bulk(&daemon, days_ago(3), 40));
    daemon.write(format!("silent v=1i {0}\nsilent v=2i {1}", days_ago(4), days_ago(4) + HOUR));
    daemon.stop(Signal::TERM);
    assert_eq!(archive(&store, &[folder.setting()])["days_moved"], 0);

    // Each day takes about 2 MiB, so one has to go to get under three quarters of this.
    let used: usize = store.redis().info("used_memory").parse().unwrap();
    let limit = format!("{}B", (used - MIB) / 3 * 4);
    assert_eq!(archive(&store, &[("storage.max_memory", &limit)])["days_moved"], 1);
    assert!(store.segments("samples").iter().all(|segment| segment.start() == days_ago(3)));
    let used: usize = store.redis().info("used_memory").parse().unwrap();
    let daemon = store.daemon(&[("storage.max_memory", &format!("{}B", used / 7 * 8))]);
    daemon.logged(&["archived", "\"days_moved\":1"]);
    assert!(daemon.points("bulk") == points);
    let latest = daemon.get("/v1/latest?metric=silent&silent_for=1d").is(200).json();
    assert_eq!(latest["series"][0]["points"][0]["fields"], json!({"v": 2}));
}

#[test]
fn an_archive_of_format_1_gains_rollups_by_itself() {
    let folder = Folder::of_format_1();
    let store = Store::under_test();
    let daemon = store.daemon(&[folder.setting(), ("retention.rollups", "1h:99y")]);
    let answers = || [super::all_points(&daemon), daemon.query("metric=m&from=0&step=1d&agg=sum")];
    let expected = answers();
    assert_eq!(expected.each_ref().map(Vec::len), [62, 10]);
    eventually(
        "the month's file",
        || matches!(&folder.rollups()[..], [file] if file.ends_with("3600s_2024-06_00001800_3.seg")),
    );
    assert_eq!(answers(), expected);
}

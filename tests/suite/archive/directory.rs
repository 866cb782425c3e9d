//! Writing to the archive, by the command and by the job.

use std::fs;

use serde_json::json;

use super::{Folder, all_points, archive, archived, write_bulk, write_samples};
use crate::rig::{
    self, HOUR, Point, Process, Signal, Store, assert_mentions, assert_same_points, days_ago, eventually,
    eventually_eq, rfc3339, run, tidegate,
};

#[test]
fn days_that_have_ended_read_back_exactly_from_either_layout() {
    for (layout, bucket) in [("open", "day"), ("packed", "day"), ("open", "hour"), ("packed", "hour")] {
        let store = Store::standalone(layout, &[]);
        let folder = Folder::new();
        let day = days_ago(3);
        let mut daemon = store.daemon(&[("storage.bucket", bucket)]);
        let points = write_samples(&daemon, day);
        daemon.write(format!("today v=1 {}", rig::now() + 5 * rig::MINUTE));
        // A running daemon would follow the store's archive, and do the command's work.
        daemon.stop(Signal::TERM);

        let settings = [folder.setting(), ("storage.bucket", bucket)];
        let first = run(store.command(&settings).arg("archive"));
        assert_mentions(&first.stderr, &["100%"]);
        assert_mentions(&first.succeeded(), &["131 values of 2 days", "2 files"]);
        assert_eq!(folder.files()[0], folder.path.join(format!("date={}/part-00000.parquet", &rfc3339(day)[..10])));
        assert_same_points(&archived(&settings), &points);

        let again = json!({"days": 2, "values": 131, "files_written": 0, "bytes_written": 0, "days_moved": 0, "files_removed": 0, "errors": []});
        assert_eq!((archive(&store, &settings), folder.files().len()), (again, 2));
        store.assert_only_meta_lasts();
    }
}

#[test]
fn late_points_merge_into_files_whose_points_redis_has_lost() {
    let store = Store::under_test();
    let folder = Folder::new();
    let day = days_ago(3);
    store.write(&[], format!("m,host=b kept=1i,changed=1i {day}\nm,host=b kept=2i {}", day + 2));
    archive(&store, &[folder.setting()]);
    // It starts now, so that it knows the store's claim on the archive, and can restore that.
    let mut daemon = store.daemon(&[]);
    store.flush_all();
    daemon.write(format!("m,host=b changed=true,added=3i {day}\nm,host=b n=4i {}\nm,host=a n=5i {day}", day + 1));
    let expected = [
        Point::new("m", json!({"host": "a"}), day, json!({"n": 5})),
        Point::new("m", json!({"host": "b"}), day, json!({"kept": 1, "changed": true, "added": 3})),
        Point::new("m", json!({"host": "b"}), day + 1, json!({"n": 4})),
        Point::new("m", json!({"host": "b"}), day + 2, json!({"kept": 2})),
    ];
    archive(&store, &[folder.setting()]);
    daemon.stop(Signal::TERM);
    assert_eq!((archived(&[folder.setting()]), folder.files().len()), (expected.into(), 1));
}

#[test]
fn daemons_archive_earlier_days_and_then_only_what_has_changed() {
    let store = Store::under_test();
    let folder = Folder::new();
    let day = days_ago(3);
    // Without rollups, these points leave no mark.
    let settings = [("retention.rollups", ""), folder.setting()];
    let mut points = write_samples(&store.daemon(&settings[..1]), day);
    store.compact(&settings[..1]);
    let daemons = [store.daemon(&settings), store.daemon(&settings)];
    let empty = Store::single(&[]);
    let reader = empty.daemon(&settings);
    let log = || daemons[0].log() + &daemons[1].log();
    eventually("the first pass", || log().contains("\"values\":131"));
    assert_same_points(&all_points(&reader), &points);

    daemons[0].write(format!("m,host=h1 late=true {}", day + HOUR));
    points.push(Point::new("m", json!({"host": "h1"}), day + HOUR, json!({"late": true})));
    store.compact(&settings);
    rig::eventually_slow("a pass over one series", || log().contains("\"values\":13,"));
    assert_same_points(&all_points(&reader), &points);
    assert_eq!((store.keys("ts:*archive:*:2*"), folder.files().len()), (vec![], 2));
    assert!(daemons.iter().map(|daemon| daemon.metric("archive_written_bytes_total", &[])).sum::<f64>() > 1000.0);
    eventually_eq(|| daemons[0].metric("job_backlog", &[("task", "archive")]), 0.0);
}

/// A run that has begun its upload.
fn uploading(store: &Store, folder: &Folder) -> Process {
    let mut process = Process::spawn(store.command(&[folder.setting()]).arg("archive"));
    assert!(process.work_until(|| folder.files().iter().any(|file| file.extension().is_none())), "no upload was seen");
    process
}

#[test]
fn a_killed_run_leaves_no_half_file_and_the_next_clears_up() {
    let (store, mut daemon) = rig::start(&[]);
    let folder = Folder::new();
    let points = write_bulk(&daemon, days_ago(3), 100);
    daemon.stop(Signal::TERM);
    let mut killed = uploading(&store, &folder);
    killed.signal(Signal::KILL);
    killed.wait();
    assert_eq!(archived(&[folder.setting()]).len(), 0, "it was over before it was killed");
    store.delete("ts:*lease:*");
    archive(&store, &[folder.setting()]);
    assert!(archived(&[folder.setting()]) == points && folder.files().len() == 1);
}

#[test]
fn a_run_that_stalls_past_its_lease_cannot_undo_its_successor() {
    let (store, mut daemon) = rig::start(&[]);
    let folder = Folder::new();
    let day = days_ago(3);
    let mut points = write_bulk(&daemon, day, 100);
    // A running daemon would learn of the archive, and might be the one that uploads.
    daemon.stop(Signal::TERM);
    let mut stalled = uploading(&store, &folder);
    stalled.signal(Signal::STOP);
    store.write(&[], format!("bulk text=\"later\" {day}"));
    points[0].fields = json!({"text": "later"});
    store.delete("ts:*lease:0:archive");
    archive(&store, &[folder.setting()]);
    stalled.signal(Signal::CONT);
    assert!(!stalled.wait().success());
    assert!(archived(&[folder.setting()]) == points && folder.files().len() == 1);
}

#[test]
fn a_damaged_file_or_key_holds_up_nothing_else() {
    let store = Store::open();
    let folder = Folder::new();
    let day = days_ago(4);
    let daemon = store.daemon(&[]);
    let settings = [folder.setting()];
    daemon.write(format!("m,host=a v=1i {day}"));
    archive(&store, &settings);
    let file = folder.files().remove(0);
    fs::write(&file, "torn").unwrap();
    daemon.write(format!("m,host=a v=2i {0}\nm,host=b v=3i {0}", days_ago(3)));
    let key = store.keys("ts:ms:m:a:*:detail").pop().unwrap();
    store.redis().call::<()>(&["HSET", &key, &(days_ago(3) / rig::MILLISECOND).to_string(), "{"]);

    assert_mentions(&run(store.command(&settings).arg("archive")).failed(), &["part-00000.parquet is damaged", &key]);
    assert_eq!(fs::read(&file).unwrap(), b"torn");
    let empty = Store::single(&[]);
    let reader = empty.daemon(&settings);
    reader.get("/v1/query?metric=m&from=0").fails_with(500, &["part-00000.parquet is damaged"]);
    assert_eq!(reader.query(&format!("metric=m&from={}", days_ago(3)))[0].fields, json!({"v": 3}));

    fs::remove_file(file).unwrap();
    daemon.write(format!("m,host=a v=2i {}", days_ago(3)));
    archive(&store, &settings);
    assert_eq!(all_points(&reader).len(), 3);
}

/// `check-config` connects to nothing.
#[test]
fn wrong_settings_are_named_and_keys_are_never_shown() {
    let s3 = [("archive.url", "s3://bucket/a"), ("archive.endpoint", "http://127.0.0.1:1")];
    let check = |more: &[(&str, &str)]| run(tidegate(&[&s3, more].concat()).arg("check-config"));
    let shown = check(&[("archive.access_key_id", "hunter1"), ("archive.secret_access_key", "hunter2")]).succeeded();
    assert!(shown.contains("s3://bucket/a") && !shown.contains("hunter"), "{shown}");
    for (more, named) in [
        (&[][..], "AWS_ACCESS_KEY_ID"),
        (&[("archive.access_key_id", "hunter1")], "archive.secret_access_key"),
        (&[("archive.url", "s3://hunter1:hunter2@bucket")], "archive.access_key_id"),
        (&[("archive.endpoint", "http://hunter1:hunter2@127.0.0.1:1")], "archive.endpoint"),
        (&[("archive.url", "archive/")], "file:///"),
        (&[("storage.bucket", "hour"), ("retention.raw", "12h")], "retention.raw"),
    ] {
        let message = check(more).failed();
        assert!(message.contains(named) && !message.contains("hunter"), "{message}");
    }
    assert_mentions(&run(Store::single(&[]).command(&[]).arg("archive")).failed(), &["archive.url"]);
}

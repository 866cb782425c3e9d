//! A restored store answers as the original did.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{Folder, attempt, back_up, data_files, restore};
use crate::archive::history::{History, LONG_RETENTION, assert_same_answers, grow_old};
use crate::archive::{all_points, write_bulk, write_samples};
use crate::rig::{
    DAY, Daemon, HOUR, MINUTE, Point, Process, Signal, Store, assert_mentions, assert_same_points, days_ago,
    eventually, recent, rfc3339, run,
};

fn windows(daemon: &Daemon, metric: &str) -> Vec<Point> {
    let queries = ["1m&agg=last", "1h&agg=sum", "1d&agg=count"];
    queries.iter().flat_map(|step| daemon.query(&format!("metric={metric}&from=0&step={step}"))).collect()
}

fn hosts(metric: &str, time: i64) -> String {
    let line = |n: i64| format!("{metric},host=h{} v={n}i,w={n}.5 {}\n", n % 10, time + n * 7 * MINUTE);
    (0..60).map(line).collect()
}

#[test]
fn points_and_rollups_go_from_the_open_layout_to_a_packed_cluster_and_back() {
    let retention = [("retention.raw", "20d"), ("retention.rollups", "1m:30d,1h:3y")];
    let original = Store::open();
    original.write(&retention, hosts("old", days_ago(15)));
    original.compact(&[]);
    original.lose_raw_points();
    original.remove_segments("listing");
    let daemon = original.daemon(&[]);
    write_samples(&daemon, days_ago(12));
    daemon.post("/write?db=first", format!("young v=1i {}", recent())).is(204);
    let answers = |daemon: &Daemon| [all_points(daemon), windows(daemon, "old"), windows(daemon, "m")];
    let expected = answers(&daemon);
    assert_eq!((expected[0].len(), expected[1].len()), (63, 130));

    let folder = Folder::new();
    back_up(&original, &folder);
    let cluster = Store::cluster(0, &[]);
    let packed = [("storage.layout", "packed"), ("storage.bucket", "hour")];
    let running = cluster.daemon(&packed);
    assert_eq!(restore(&cluster, &packed, &folder)["warnings"], json!([]));
    assert_eq!(answers(&running), expected);

    // A store may go on with the backup that it was restored from.
    attempt(&cluster, &packed, "backup", &folder.path).succeeded();
    let again = Store::open();
    restore(&again, &[], &folder);
    assert_eq!(answers(&again.daemon(&[])), expected);
    for setting in ["retention", "database"] {
        assert_eq!(again.meta()["policy"][setting], original.meta()["policy"][setting]);
    }
    assert_eq!(again.expiries(&["ts:ms:*"]), original.expiries(&["ts:ms:*"]));
}

#[test]
fn an_archive_is_restored_into_a_new_one_into_none_and_beside_itself() {
    let original = Store::standalone("packed", &[]);
    let history = History::of_days(3);
    let expected = history.write(&original);
    let [archive, new_archive, folder] = [(); 3].map(|()| Folder::new());
    run(original.command(&[archive.setting()]).arg("archive")).succeeded();
    grow_old(&original);
    run(original.command(&[]).arg("archive")).succeeded();
    assert!(original.all_segments().is_empty());
    let expected_windows = windows(&original.daemon(&[]), "calls");
    original.delete("ts:lease:*");
    back_up(&original, &folder);
    assert_eq!(back_up(&original, &folder)["files_copied"], 0);

    let with_archive = Store::open();
    assert_eq!(restore(&with_archive, &[new_archive.setting()], &folder)["points"], 0);
    assert_same_answers(&history.answers(&with_archive.daemon(&[])), &expected);

    let without = Store::standalone("packed", &[]);
    assert_mentions(&restore(&without, &[], &folder)["warnings"].to_string(), &["only rollups of 3 archived days"]);
    assert_mentions(&attempt(&without, &[], "backup", &folder.path).failed(), &["another store"]);
    assert_eq!(windows(&without.daemon(&[]), "calls"), expected_windows);

    // The original may still be running, so it keeps its archive until that is taken over.
    let successor = Store::open();
    let marker = || fs::read(archive.path.join("_tidegate.json")).unwrap();
    let before = marker();
    assert_mentions(&restore(&successor, &[archive.setting()], &folder)["warnings"].to_string(), &["--take-over"]);
    assert_eq!(marker(), before);
    fs::remove_dir_all(archive.path.join("_rollups")).unwrap();
    run(successor.command(&[]).args(["archive", "--take-over"])).succeeded();
    assert_eq!(restore(&successor, &[], &folder)["warnings"], json!([]));
    assert_same_answers(&history.answers(&successor.daemon(&[])), &expected);
}

#[test]
fn a_restore_merges_with_what_the_store_and_its_archive_have() {
    let (old, young) = (days_ago(30), days_ago(2));
    let archived = |layout, lines: &str| {
        let (store, archive) = (Store::standalone(layout, &[]), Folder::new());
        store.write(LONG_RETENTION, lines);
        run(store.command(&[archive.setting()]).arg("archive")).succeeded();
        grow_old(&store);
        run(store.command(&[]).arg("archive")).succeeded();
        // Had the day really grown old, its keys would have expired.
        store.delete(&format!("ts:ms:*:{}*", rfc3339(old)[..10].replace('-', "")));
        (store, archive)
    };
    let on_both_days = |lines: fn(i64) -> String| lines(old) + &lines(young);
    let (original, _archive) =
        archived("packed", &on_both_days(|day| format!("m v=1i {day}\nm v=2i {}\nm,host=a v=4i {day}\n", day + 1)));
    let folder = Folder::new();
    back_up(&original, &folder);
    let own = on_both_days(|day| format!("m v=8i {day}\nm v=16i {}\nm,host=b v=32i {day}\n", day + HOUR));
    for layout in ["open", "packed"] {
        let (store, _archive) = archived(layout, &own);
        restore(&store, &[], &folder);
        let daemon = store.daemon(&[]);
        let values = |step: &str| {
            Value::from_iter(
                daemon.query(&format!("metric=m&from=0{step}")).iter().map(|point| point.fields["v"].clone()),
            )
        };
        assert_eq!(values(""), json!([1, 2, 16, 1, 2, 16, 4, 4, 32, 32]), "{layout}");
        assert_eq!(values("&step=1d&agg=sum"), json!([19, 19, 4, 4, 32, 32]), "{layout}");
    }
}

#[test]
fn a_restore_undoes_a_delete_and_the_next_backup_does_not() {
    for layout in ["open", "packed"] {
        let (store, folder) = (Store::standalone(layout, &[]), Folder::new());
        let (old, young) = (days_ago(30), days_ago(2));
        let mut daemon = store.daemon(&[]);
        daemon.post("/write?on_skew=backfill", hosts("m", old) + &hosts("m", young)).is(204);
        daemon.stop(Signal::TERM);
        back_up(&store, &folder);
        let answers = |store: &Store| {
            store.compact(&[]);
            let mut daemon = store.daemon(&[]);
            let answers = [daemon.points("m"), windows(&daemon, "m")];
            daemon.stop(Signal::TERM);
            answers
        };
        let whole = answers(&store);
        let range = ["--from", &rfc3339(old + 2 * HOUR), "--to", &rfc3339(young + 2 * HOUR)];
        let delete = || run(store.command(&[]).args(["delete", "m", "--yes"]).args(range)).succeeded();
        delete();
        let after_delete = answers(&store);
        assert_eq!([whole[0].len(), after_delete[0].len()], [60, 42]);
        restore(&store, &[], &folder);
        assert_eq!(answers(&store), whole, "{layout}");

        back_up(&store, &folder);
        delete();
        back_up(&store, &folder);
        let restored = Store::under_test();
        restore(&restored, &[], &folder);
        assert_eq!(answers(&restored), after_delete, "{layout}");
    }
}

#[test]
fn a_store_with_data_keeps_restored_series_by_the_rules_of_their_original() {
    let rules = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    fs::write(&rules, "[[retention.rules]]\nmatch = 'billing'\nraw = '40d'\nrollups = '1h:5y'").unwrap();
    let (original, folder) = (Store::standalone("packed", &[]), Folder::new());
    run(original.command(&[]).args(["compact", "--config"]).arg(rules.path())).succeeded();
    original.write(&[], hosts("billing", days_ago(3)) + &hosts("debug", days_ago(3)));
    original.compact(&[]);
    back_up(&original, &folder);
    let store = Store::standalone("packed", &[]);
    store.write(&[], format!("own v=1i {}", recent()));
    let lifetimes = |store: &Store| {
        let segments = store.all_segments().into_iter().filter(|segment| segment.start() == days_ago(3));
        BTreeSet::from_iter(segments.map(|segment| (segment.content(), segment.until())))
    };
    restore(&store, &[], &folder);
    assert_eq!((lifetimes(&store).len(), lifetimes(&store)), (4, lifetimes(&original)));
    let former = store.meta()["policy"]["former"].clone();
    restore(&store, &[], &folder);
    assert_eq!(store.meta()["policy"]["former"], former);
    assert_eq!(store.meta()["policy"]["retention"].get("rules"), None);
}

#[test]
fn a_second_backup_copies_only_what_has_changed_or_was_touched() {
    for layout in ["open", "packed"] {
        let (store, folder) = (Store::standalone(layout, &[]), Folder::new());
        let day = days_ago(3);
        store.write(&[], format!("m v=1i {day}\nm v=2i {}\nm v=3i {}", day + DAY, day + 2 * DAY));
        store.compact(&[]);
        let first = back_up(&store, &folder);
        assert_eq!(first["files_copied"], data_files(&folder).len());
        let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!([mode(&folder.path), mode(&data_files(&folder)[0])], [0o700, 0o600]);
        assert_eq!(back_up(&store, &folder)["files_copied"], 0);

        let touched = &data_files(&folder)[0];
        fs::write(touched, vec![0; fs::read(touched).unwrap().len()]).unwrap();
        assert_eq!(back_up(&store, &folder)["files_copied"], 1);

        store.write(&[], format!("m v=20i {}", day + DAY));
        store.compact(&[]);
        let changed = back_up(&store, &folder);
        assert_eq!(changed["files"], data_files(&folder).len());
        assert_eq!(changed["files_copied"], first["files"].as_u64().unwrap() / 3, "{layout}");
        let restored = Store::under_test();
        restore(&restored, &[], &folder);
        assert_eq!(restored.daemon(&[]).fields("m"), [1, 20, 3].map(|value| json!({"v": value})));
    }
}

#[test]
fn a_backup_waits_for_the_points_in_a_spool() {
    let (store, folder, spool) = (Store::standalone("packed", &[]), Folder::new(), Folder::new());
    let spooling = [("spool.dir", spool.path.to_str().unwrap()), ("storage.max_memory", "8MiB")];
    let daemon = store.daemon(&spooling);
    store.redis().call::<()>(&["SETRANGE", "ballast", "10000000", "x"]);
    let mut written = 0;
    eventually("a spooled point", || {
        written += 1;
        daemon.write(format!("m v=1i {}", days_ago(1) + written));
        store.redis().call::<Vec<String>>(&["HVALS", "ts:daemons"]).iter().any(|entry| entry.ends_with(" 1"))
    });
    let mut backup = Process::spawn(store.command(&[]).arg("backup").arg(&folder.path));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(backup.status(), None);
    store.delete("ballast");
    assert!(backup.wait().success());
    assert_eq!(restore(&Store::under_test(), &[], &folder)["points"], written);
}

#[test]
fn a_restore_stops_at_the_memory_limit_and_goes_on_once_there_is_room() {
    let (original, folder) = (Store::open(), Folder::new());
    let expected = write_bulk(&original.daemon(&[]), days_ago(1), 30);
    original.delete("ts:lease:*");
    back_up(&original, &folder);
    let store = Store::open();
    let error = attempt(&store, &[("storage.max_memory", "3MiB")], "restore", &folder.path).failed();
    assert_mentions(&error, &["storage.max_memory", "run the restore again"]);
    restore(&store, &[], &folder);
    assert_same_points(&store.daemon(&[]).points("bulk"), &expected);
}

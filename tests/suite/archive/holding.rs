//! What Redis keeps while the archive fails.

use std::collections::BTreeMap;

use super::{Folder, all_points, archive, write_samples};
use crate::rig::{
    self, DAY, HOUR, SECOND, Store, assert_mentions, assert_same_points, days_ago, eventually, fleet, now, run,
};

/// When the open layout's keys expire.
fn lifetimes(store: &Store) -> BTreeMap<String, i64> {
    store.expiries(&["ts:*ms:*"])
}

#[test]
fn unarchived_buckets_are_held_up_to_the_bound_and_nothing_undoes_it() {
    for layout in ["open", "packed"] {
        let store = Store::under_test();
        let folder = Folder::new();
        let day = days_ago(3);
        let usual = [("storage.layout", layout), ("retention.rollups", "")];
        let settings = [usual[0], usual[1], folder.setting(), ("archive.max_hold", "1d")];
        let unheld_keys = || {
            let mut expiries = store.expiries(&[if layout == "open" { "ts:*ms:*" } else { "ts:*seg:*" }]);
            assert!(!expiries.is_empty());
            let bound = day + DAY + 7 * DAY + DAY;
            expiries.retain(|_, expiry| !(bound..=bound + HOUR).contains(expiry));
            expiries
        };
        folder.spoil();
        store.write(&settings, format!("m,host=a,rack=1 v=1i {day}"));
        assert_mentions(&run(store.command(&settings).arg("archive")).failed(), &["cannot archive", "cold storage"]);
        assert_eq!(unheld_keys(), [].into());

        store.write(&usual, format!("m,host=a,rack=1 v=2i {day}\nm,host=a,rack=1 v=3i {}", day + 1));
        store.compact(&usual);
        let report = run(store.command(&settings).args(["doctor", "--fix", "--yes"])).stdout;
        assert_mentions(&report, &["every expiry follows", "FAULT    archive"]);
        assert_eq!(unheld_keys(), [].into());
    }
}

#[test]
fn a_late_point_brings_a_raised_retention_to_its_open_bucket() {
    let store = Store::open();
    let folder = Folder::new();
    let day = days_ago(3);
    store.daemon(&[folder.setting()]).write(format!("m,host=a v=1i {day}"));
    store.daemon(&[folder.setting(), ("retention.raw", "30d")]).write(format!("m,host=a v=2i {}", day + 1));
    let buckets = lifetimes(&store);
    assert!(buckets.len() == 2 && buckets.values().all(|expiry| *expiry > day + 31 * DAY), "{buckets:?}");
}

#[test]
fn of_an_archived_day_only_series_with_late_points_are_held() {
    let store = Store::open();
    let daemon = store.daemon(&[]);
    let folder = Folder::new();
    let day = days_ago(3);
    daemon.write(fleet(5, 1, day));
    store.compact(&[]);
    archive(&store, &[folder.setting()]);
    let before = lifetimes(&store);
    folder.spoil();
    drop(daemon);
    store.daemon(&[folder.setting()]).write(fleet(1, 2, day + 1));
    store.delete("ts:*lease:*");
    run(store.command(&[folder.setting()]).arg("archive")).failed();
    let mut held = lifetimes(&store);
    held.retain(|key, expiry| *expiry > before[key] && !key.ends_with(":detail"));
    assert_eq!(held.len(), 1, "{held:?}");
}

#[test]
fn a_daemon_holds_a_day_past_its_retention_and_archives_it_once_it_can() {
    let store = Store::open();
    let folder = Folder::new();
    let points = write_samples(&store.daemon(&[]), days_ago(6));
    store.compact(&[]);
    let soon = now() / SECOND + 600;
    for server in store.primaries() {
        for key in server.keys("ts:*ms:*") {
            server.call::<()>(&["EXPIREAT", &key, &soon.to_string()]);
        }
    }
    // These days are now as those whose retention ended days ago.
    let settings = [folder.setting(), ("retention.raw", "1d")];
    folder.spoil();
    let daemon = store.daemon(&settings);
    daemon.logged(&["cannot archive", "\"task\":\"archive\""]);
    eventually("the hold", || lifetimes(&store).values().all(|expiry| *expiry > now() + DAY));
    eventually("the lag", || daemon.metric("job_lag_seconds", &[("task", "archive")]) > 0.0);
    assert!(daemon.metric("job_failures_total", &[("task", "archive")]) > 0.0);

    folder.restore();
    assert_same_points(&all_points(&daemon), &points);
    rig::eventually_slow("the backlog to go", || daemon.metric("job_backlog", &[("task", "archive")]) == 0.0);
    store.flush_all();
    assert_same_points(&all_points(&daemon), &points);
}

//! What leaves the archive: expired files, and deleted metrics.

use serde_json::json;

use super::history::History;
use super::moving::moved_store;
use super::{all_points, archive};
use crate::rig::{DAY, Settings, Store, assert_mentions, run, shift_clock};

#[test]
fn raw_points_and_tiers_expire_on_their_own_terms_and_only_with_consent() {
    let history = History::of_days(3);
    let (store, folder, _) = moved_store(&history);
    let shorter: Settings = &[("archive.retention", "20d"), ("retention.rollups", "1m:30d,1h:2y")];
    let file_counts = || [folder.files().len(), folder.rollups().len()];

    // None of these may remove anything: a daemon's settings, a new owner's, or a clock that is years ahead.
    drop(store.daemon(shorter));
    store.delete("ts:*lease:*");
    run(shift_clock(&mut store.command(shorter), 1000 * DAY).arg("archive")).succeeded();
    store.flush_all();
    run(store.command(&[shorter, &[folder.setting()]].concat()).args(["archive", "--take-over"])).succeeded();
    let preview = run(store.command(shorter).args(["doctor", "--fix"])).failed();
    assert_mentions(&preview, &["the archive's raw points of 3 days", "the archive's rollups of 3 days", "--yes"]);
    assert_eq!(file_counts(), [3, 4]);

    run(store.command(shorter).args(["doctor", "--fix", "--yes"]));
    assert_eq!(file_counts(), [0, 2]);
    let daemon = store.daemon(&[]);
    let range = format!("metric=calls&match=host%3Da&from={}&to={}", history.start, history.end() - 1);
    let counts = daemon.query(&format!("{range}&step=1d&agg=count"));
    assert_eq!(Vec::from_iter(counts.into_iter().map(|point| point.fields)), vec![json!({"value": 480}); 3]);
    let raw = daemon.get(&format!("/v1/query?{range}")).is(200).json();
    assert_eq!(raw["series"], json!([]));
    assert_mentions(&raw["warnings"].to_string(), &["left only as 1h rollups"]);
}

#[test]
fn a_deleted_metric_leaves_the_archives_rollups_at_once() {
    let history = History::of_days(3);
    let (store, folder, _) = moved_store(&history);
    let daemon = store.daemon(&[]);
    let metrics = || daemon.get("/v1/names/metrics?from=0").is(200).json()["names"].clone();
    assert_eq!(metrics(), json!(["calls", "door"]));
    run(store.command(&[]).args(["doctor", "--delete-metric", "calls", "--yes"])).succeeded();
    assert_eq!(metrics(), json!(["door"]));
    assert_eq!(daemon.query("metric=calls&from=0&step=1d&agg=max"), []);

    archive(&store, &[]);
    assert_eq!(all_points(&Store::single(&[]).daemon(&[folder.setting()])).len(), 1);
    assert_eq!([folder.files().len(), folder.rollups().len()], [1, 4]);
}

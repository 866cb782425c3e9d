//! Deletes and backfill on days that have left Redis.

use std::fs;

use serde_json::json;

use super::{Folder, archive};
use crate::delete::{delete, values};
use crate::rig::{DAY, HOUR, SECOND, Signal, Store, days_ago, run};

/// Backfills two hours on each of two days, and moves them to the archive.
fn fill(store: &Store, folder: &Folder, day: i64) {
    let mut daemon = store.daemon(&[folder.setting()]);
    let times = (0..720).flat_map(|index| [day, day + DAY].map(|day| day + index * 10 * SECOND));
    let lines = times.map(|time| format!("m,host=a v=1i {time}\nm,host=secret v=2i {time}\n"));
    daemon.post("/write?on_skew=backfill", String::from_iter(lines)).is(204);
    daemon.stop(Signal::TERM);
    archive(store, &[]);
    assert!(store.all_segments().is_empty());
}

#[test]
fn a_delete_reaches_the_files_and_the_days_can_be_filled_again() {
    let (store, folder, day) = (Store::under_test(), Folder::new(), days_ago(40));
    fill(&store, &folder, day);
    let daemon = store.daemon(&[]);
    let sums = json!([360, 360, 360, 360, 720, 720, 720, 720]);
    assert_eq!(values(&daemon, "step=1h&agg=sum"), sums);

    assert_eq!(delete(&store, r#"m{host="secret"}"#, 0, day + 2 * DAY)["points"], 1440);
    assert_eq!(delete(&store, "m", day + HOUR + 15 * SECOND, day + DAY + 25 * SECOND)["points"], 361);
    let elsewhere = Store::single(&[]);
    for reader in [&daemon, &elsewhere.daemon(&[folder.setting()])] {
        assert_eq!(values(reader, "step=1h&agg=sum"), json!([360, 2, 357, 360]));
        assert_eq!((reader.query("metric=m&from=0").len(), reader.series("from=0").len()), (1079, 1));
    }
    for file in folder.files() {
        assert!(!fs::read(&file).unwrap().windows(6).any(|bytes| bytes == b"secret"), "{file:?}");
    }

    drop(daemon);
    store.delete("ts:lease:*");
    fill(&store, &folder, day);
    assert_eq!(values(&store.daemon(&[]), "step=1h&agg=sum"), sums);
    run(store.command(&[]).args(["doctor", "--thorough"])).succeeded();
}

//! A job that dies at any one of its steps changes no answer, and the next one finishes its work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::rig::{DAY, HOUR, MINUTE, Point, Proxy, SECOND, Settings, Signal, Store, days_ago, now, run};
use crate::upgrade::old_store_without_archive;

/// Runs `command` until it has made `steps` changes to segments and journals. From then on Redis hears nothing of it,
/// just as if it had been killed. Returns whether it got to its end first.
fn run_for(store: &Store, command: &[&str], steps: usize) -> bool {
    let taken = Arc::new(AtomicUsize::new(0));
    let proxy = Proxy::to(store.redis(), move |words| {
        let is_about_data = words.iter().any(|word| word.contains(":seg:") || word.contains(":sealed:"));
        let is_step = words[0].starts_with("EVAL") && is_about_data && words.len() > 5;
        let before = taken.fetch_add(is_step.into(), Ordering::SeqCst);
        (before + usize::from(is_step) > steps).then(|| Proxy::error("ERR killed"))
    });
    let has_finished = run(store.command(&[("redis.url", &proxy.url())]).args(command)).status.success();
    store.delete("ts:lease:*");
    has_finished
}

/// Calls `check` after a death at each step in turn, each time starting from the store as it is now.
fn die_at_each_step(store: &mut Store, command: &[&str], check: impl Fn(&Store)) {
    store.redis().call::<()>(&["SAVE"]);
    for steps in 0.. {
        let has_finished = run_for(store, command, steps);
        check(store);
        if has_finished {
            return assert!(steps > 3, "it took only {steps} steps");
        }
        store.kill();
        store.revive();
    }
}

fn answers(store: &Store, range: &str) -> [Vec<Point>; 2] {
    let daemon = store.daemon(&[]);
    ["", "&step=1d&agg=sum"].map(|step| daemon.query(&format!("metric=m&{range}{step}")))
}

#[test]
fn sealing_merging_and_rolling_up_may_die_at_any_step() {
    for layout in ["open", "packed"] {
        let mut store = Store::standalone(layout, &[]);
        let time = days_ago(2);
        store.write(&[], format!("m v=1i,w=1i {time}\nm v=2i {}", time + HOUR));
        store.compact(&[]);
        store.write(&[], format!("m v=10i {time}\nm v=20i {}", time + 2 * HOUR));
        let expected = answers(&store, "from=-5d");
        assert_eq!(expected[1][0].fields.to_string(), r#"{"v":32,"w":1}"#);
        die_at_each_step(&mut store, &["compact"], |store| {
            store.assert_only_meta_lasts();
            assert_eq!(answers(store, "from=-5d"), expected);
            store.delete("ts:lease:*");
            store.compact(&[]);
            assert_eq!(answers(store, "from=-5d"), expected);
        });
    }
}

#[test]
fn a_move_may_die_with_a_day_in_some_partitions_only() {
    let folder = tempfile::TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let mut store = Store::standalone("packed", &[]);
    store.write(
        &[("retention.raw", "80d")],
        String::from_iter((0..20).map(|host| format!("m,host={host} v=1i {}\n", days_ago(20)))),
    );
    let expected = answers(&store, "from=0");
    store.delete("ts:lease:*");
    run(store.command(&[("archive.url", &url)]).arg("archive")).succeeded();
    crate::archive::grow_old(&store);
    die_at_each_step(&mut store, &["archive"], |store| {
        assert_eq!(answers(store, "from=0"), expected);
        store.delete("ts:lease:*");
        run(store.command(&[]).arg("archive")).succeeded();
        assert!(store.all_segments().is_empty());
        assert_eq!(answers(store, "from=0"), expected);
    });
}

#[test]
fn a_delete_may_die_at_any_step() {
    for layout in ["open", "packed"] {
        let mut store = Store::standalone(layout, &[]);
        let day = days_ago(2);
        store.write(&[], format!("m v=1i {day}\nm v=10i {}\nm v=100i {}", day + MINUTE, day + DAY));
        store.compact(&[]);
        store.delete("ts:lease:*");
        let range = [format!("--from={}", day + SECOND), format!("--to={}", day + DAY)];
        let delete = ["delete", "m", &range[0], &range[1], "--yes"];
        die_at_each_step(&mut store, &delete, |store| {
            store.assert_only_meta_lasts();
            run(store.command(&[]).args(delete)).succeeded();
            let left = answers(store, "from=-5d").map(|points| Value::from_iter(points.into_iter().map(|p| p.fields)));
            assert_eq!(left.map(|fields| fields.to_string()), [r#"[{"v":1}]"#; 2]);
        });
    }
}

#[test]
fn rolling_up_backfill_may_die_at_any_step() {
    for layout in ["open", "packed"] {
        let mut store = Store::standalone(layout, &[]);
        let day = days_ago(30);
        let mut daemon = store.daemon(&[]);
        daemon.post("/write?on_skew=backfill", format!("m v=1i {day}\nm v=10i {}", day + HOUR)).is(204);
        daemon.stop(Signal::KILL);
        store.delete("ts:lease:*");
        die_at_each_step(&mut store, &["compact"], |store| {
            store.assert_only_meta_lasts();
            store.compact(&[]);
            assert_eq!(answers(store, "from=0")[1][0].fields.to_string(), r#"{"v":11}"#);
        });
    }
}

#[test]
fn an_upgrade_may_die_at_any_step() {
    const RANGE: &str = "from=2024-06-12&to=2024-06-16";
    const NO_SETTINGS: Settings = &[];
    let mut store = old_store_without_archive("packed");
    drop(store.daemon(NO_SETTINGS));
    // The wait for old daemons to stop is over.
    let mut meta = store.meta();
    meta["policy"]["upgrade"]["since"] = (now() - 60 * SECOND).into();
    store.redis().call::<()>(&["SET", "ts:meta", &meta.to_string()]);
    store.delete("ts:lease:*");
    die_at_each_step(&mut store, &["compact"], |store| {
        store.assert_only_meta_lasts();
        store.compact(NO_SETTINGS);
        let values = answers(store, RANGE).map(|points| Value::from_iter(points.iter().map(|p| p.fields["v"].clone())));
        assert_eq!(values.map(|values| values.to_string()), ["[2,3]", "[1,2,3]"]);
        assert_eq!(store.keys("ts:[pr]:*"), [""; 0]);
    });
}

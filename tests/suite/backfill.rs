//! History that is older than `retention.raw` goes into the rollups and the archive.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::delete::values;
use crate::rig::{
    DAY, HOUR, MIB, MILLISECOND, SECOND, Store, assert_mentions, days_ago, eventually, eventually_slow, now, recent,
    run, shift_clock, start,
};

const BACKFILL: &str = "/write?on_skew=backfill";

/// One of three pieces of two hours. They interleave, and so share every window.
fn piece(day: i64, number: usize) -> String {
    (0..1440).skip(number).step_by(3).map(|index| format!("m v=1i {}\n", day + index * 5 * SECOND)).collect()
}

#[test]
fn pieces_may_come_in_any_order_and_twice() {
    let (store, daemon) = start(&[]);
    let day = days_ago(30);
    for number in [2, 0, 2, 1, 0] {
        daemon.post(BACKFILL, piece(day, number)).is(204);
        store.compact(&[]);
    }
    assert_eq!(values(&daemon, "step=1h&agg=sum"), json!([720, 720]));
    drop(daemon);

    // Once the points themselves have gone, a second run still adds nothing, and a new hour is added.
    store.delete("ts:lease:*");
    run(shift_clock(&mut store.command(&[]), 3 * DAY).arg("compact")).succeeded();
    store.remove_segments("samples");
    let daemon = store.daemon(&[]);
    daemon.post(BACKFILL, piece(day, 1) + &format!("m v=7i {}", day + 5 * HOUR)).is(204);
    assert_eq!(values(&daemon, "step=1h&agg=sum"), json!([720, 720, 7]));
    store.compact(&[]);
    assert_eq!(values(&daemon, "step=1h&agg=sum"), json!([720, 720, 7]));
    assert_eq!(values(&daemon, "step=1d&agg=sum"), json!([1447]));
    store.assert_only_meta_lasts();
}

#[test]
fn every_way_in_keeps_the_times_and_refuses_what_nothing_would_keep() {
    let (store, daemon) = start(&[]);
    let day = days_ago(400);
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("history.lp");
    fs::write(&file, format!("m v=1i {day}\nm v=2i {}\n", recent())).unwrap();
    let import =
        |flags: &[&str]| run(store.command(&[]).args(["import", "--url", &daemon.url("")]).arg(&file).args(flags));
    assert_mentions(&import(&[]).failed(), &["--backfill"]);
    import(&["--backfill"]).succeeded();
    assert_eq!(values(&daemon, "step=1d&agg=sum"), json!([1, 2]));

    let line = json!({"metric": {"__name__": "vm"}, "values": [4], "timestamps": [day / MILLISECOND]});
    daemon.post("/api/v1/import", line.to_string()).is(204);
    assert_eq!(daemon.query("metric=vm&from=0&step=1h&agg=sum")[0].time, day);

    daemon.post(BACKFILL, format!("m v=1i {}", days_ago(1000))).fails_with(400, &["too old to backfill", "2y"]);
    daemon.post(BACKFILL, format!("m v=1i {}", now() + 30 * DAY)).fails_with(400, &["clock.max_future"]);
}

#[test]
fn history_larger_than_redis_goes_to_the_archive_while_live_writes_go_on() {
    use base64::Engine;
    use rand::{Rng, SeedableRng};

    const DAYS: i64 = 24;
    let store = Store::single(&[]);
    let folder = TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let daemon = store.daemon(&[("archive.url", &url), ("storage.max_memory", "12MiB")]);
    let mut random = rand::rngs::SmallRng::seed_from_u64(1);
    let mut noise = vec![0; 45_000];
    let (first_day, live) = (days_ago(60), recent());
    // A day takes about 1 MiB, and its texts hardly compress.
    for (day, part) in (0..DAYS).flat_map(|day| (0..4).map(move |part| (day, part))) {
        let line = |index| {
            random.fill_bytes(&mut noise);
            let text = base64::engine::general_purpose::STANDARD.encode(&noise);
            format!("m v=1i,text=\"{text}\" {}\n", first_day + day * DAY + part * HOUR + index)
        };
        daemon.post_with_retries(BACKFILL, String::from_iter((0..5).map(line)));
        daemon.write_with_retries(format!("live v=1i {}", live + day * 4 + part));
    }
    eventually("the last fold to end", || store.redis().info("used_memory").parse::<usize>().unwrap() < 12 * MIB);
    assert_eq!(values(&daemon, "step=1d&agg=sum&field=v"), json!(vec![20; DAYS as usize]));
    assert_eq!(daemon.points("live").len() as i64, DAYS * 4);
    eventually_slow("the history to leave Redis", || {
        store.all_segments().iter().all(|each| each.start() > days_ago(7))
    });
    assert_eq!(daemon.query("metric=m&from=0&field=v").len() as i64, DAYS * 20);
}

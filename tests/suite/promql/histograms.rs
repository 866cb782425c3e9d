//! Native histograms: stored, queried, rolled up and moved about.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_rows, data, instant, past_hour, range, rows};
use crate::delete::delete;
use crate::rig::{
    self, DAY, Daemon, HOUR, MILLISECOND, MINUTE, SECOND, Store, assert_mentions, days_ago, eventually, run,
};

const INTERVAL: i64 = 15 * SECOND;
const LENGTH: i64 = 3 * HOUR;

/// Bucket `n` of schema 0 is from `2^(n-1)` to `2^n`.
fn histogram(schema: i32, counts: &[i64], hint: &str) -> Value {
    let count: i64 = counts.iter().sum();
    let positive = Vec::from_iter((1..).zip(counts).filter(|(_, count)| **count > 0));
    json!({"histogram": {"schema": schema, "count": count, "sum": count as f64 * 2.5, "positive": positive, "hint": hint}})
}

fn sample(metric: &str, host: &str, time: i64, value: Value) -> Value {
    json!({"metric": metric, "host": host, "timestamp": time, "value": value})
}

#[track_caller]
fn write(daemon: &Daemon, parameters: &str, samples: &[Value]) {
    let reply = daemon.post(&format!("/v1/samples?{parameters}"), json!(samples).to_string()).is(200).json();
    assert_eq!(reply["accepted"], samples.len(), "{reply}");
}

/// Counters that are reset and change their schema, and deltas. The host `on` sends on the boundaries of windows.
fn history(start: i64) -> Vec<Value> {
    // After a window's first and second sample, twice in a window, and between two minutes, hours and days.
    let resets = [1, 42, 81, 83, 100, 240, 480];
    let mut samples = Vec::new();
    for (host, delay) in [("on", 0), ("off", 3210 * MILLISECOND)] {
        let mut counts = [0; 6];
        let mut schema = 0;
        for index in 0..LENGTH / INTERVAL {
            if resets.contains(&index) {
                counts = [0; 6];
                schema = (schema + 1) % 3;
            }
            let observed = [1, 2, 3, 5, 7, 11].map(|prime| (index * index + prime) % (prime + 2));
            counts.iter_mut().zip(observed).for_each(|(count, more)| *count += more);
            let time = start + index * INTERVAL + delay;
            samples.push(sample("wait", host, time, histogram(schema, &counts, "unknown")));
            samples.push(sample("wait_delta", host, time, histogram(schema, &observed, "gauge")));
        }
    }
    samples
}

/// What rollups must give exactly, for ranges of one and two steps. No answer may have a warning.
#[track_caller]
fn answers(daemon: &Daemon, start: i64, step: i64) -> Vec<(String, Value)> {
    let mut expressions = vec!["wait".to_owned()];
    for width in [step / SECOND, 2 * step / SECOND] {
        expressions.extend([
            format!("increase(wait[{width}s])"),
            format!("histogram_quantile(0.99, sum(rate(wait[{width}s])))"),
            format!("count_over_time(wait[{width}s])"),
            format!("sum_over_time(wait_delta[{width}s])"),
        ]);
    }
    let answer = |expression: String| {
        let found = data(range(daemon, &expression, start, start + LENGTH + step, step));
        assert_ne!(found["result"], json!([]), "{expression}");
        (expression, found)
    };
    expressions.into_iter().map(answer).collect()
}

#[track_caller]
fn assert_same(found: &[(String, Value)], expected: &[(String, Value)]) {
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found, expected);
    }
}

#[test]
fn functions_and_operators_take_histograms() {
    let (_store, daemon) = rig::start(&[]);
    let time = past_hour();
    let counts = [[10, 0, 0], [40, 0, 10], [10, 0, 20]];
    let at = |minute: usize| time - (2 - minute as i64) * MINUTE;
    let mut samples = Vec::from_iter((0..3).map(|n| sample("wait", "a", at(n), histogram(0, &counts[n], "unknown"))));
    samples.extend([sample("wait", "b", at(1), json!(7)), sample("wait", "b", time, histogram(1, &[4, 6], "unknown"))]);
    write(&daemon, "", &samples);

    let buckets = json!([[0, "1", "2", "20"], [0, "4", "8", "20"]]);
    let sum = &data(instant(&daemon, "sum(wait)", time))["result"][0];
    assert_eq!(sum["histogram"], json!([time / SECOND, {"count": "40", "sum": "100", "buckets": buckets}]));
    let mixed = &data(instant(&daemon, "wait{host='b'}[5m]", time))["result"][0];
    assert_eq!([&mixed["values"][0][1], &mixed["histograms"][0][1]["count"]], ["7", "10"]);

    let check = |expression, expected: &[&str]| assert_rows(&daemon, expression, time, expected);
    check("histogram_quantile(0.75, sum(wait))", &["{} 5.656854"]);
    check("histogram_fraction(0, 4, sum(wait))", &["{} 0.5"]);
    check("histogram_avg(-avg(wait) * 3)", &["{} 2.5"]);
    check("histogram_stdvar(wait{host='a'})", &["{host=a} 7.036797"]);
    check("histogram_count(sum(wait) >/ 4)", &["{} 20"]);
    check("histogram_sum(wait - wait offset 1m)", &["{host=a} -50"]);
    // It rises by 40, is reset, and rises by 30. That is stretched by a seventh, back to where it was zero.
    check("histogram_count(increase(wait{host='a'}[3m]))", &["{host=a} 80"]);
    check("histogram_count(irate(wait{host='a'}[3m]))", &["{host=a} 0.5"]);
    check("resets(wait[3m])", &["{host=a} 1", "{host=b} 1"]);
    check("count(wait == wait)", &["{} 2"]);
    check("abs(wait)", &[]);

    let remarks = |expression, kind: &str, words| {
        let reply = instant(&daemon, expression, time).is(200).json();
        assert_eq!(rows(&reply["data"]), [""; 0], "{expression}");
        assert_mentions(&reply[kind].to_string(), &[words]);
    };
    remarks("rate(wait{host='b'}[3m])", "warnings", "mix of histograms and floats");
    remarks("sum(wait offset 1m)", "warnings", "mix of histograms and floats");
    remarks("max(wait)", "infos", "ignored histograms");
    remarks("wait + 1", "infos", "incompatible sample types");
}

#[test]
fn the_later_write_wins_whatever_its_type_and_every_route_shows_it() {
    let (store, daemon) = rig::start(&[]);
    let time = past_hour();
    let [first, second] = [1, 2].map(|count| histogram(0, &[count], "gauge"));
    let at = |seconds: i64, value: &Value| sample("wait", "a", time + seconds * SECOND, value.clone());
    write(&daemon, "", &[at(1, &first), at(2, &json!(5)), at(3, &first)]);
    store.compact(&[]);
    write(&daemon, "", &[at(1, &json!(6)), at(2, &first), at(3, &second)]);

    let values = |path: &str| {
        let reply = daemon.get(&format!("{path}&metric=wait")).is(200).json();
        let points = reply["series"][0]["points"].as_array().cloned().unwrap_or_default();
        (Vec::from_iter(points.iter().map(|point| point["fields"]["value"].clone())), reply["warnings"].to_string())
    };
    assert_eq!(values("/v1/query?from=-3h").0, [json!(6), first, second.clone()]);
    assert_eq!(values("/v1/latest?").0, [second]);
    assert_rows(&daemon, "histogram_count(sum_over_time(wait[2s]))", time + 3 * SECOND, &["{host=a} 3"]);
    assert_rows(&daemon, "wait", time + SECOND, &["wait{host=a} 6"]);
    let later = format!("/v1/query?from={}&step=1m", time + 2 * SECOND);
    assert_eq!(values(&format!("{later}&agg=count")), (vec![json!(2)], "null".into()));
    assert_eq!(values(&format!("{later}&agg=sum")).0[0]["histogram"]["positive"], json!([[1, 3.0]]));
    assert_mentions(&values(&format!("{later}&agg=max")).1, &["has histograms"]);

    write(&daemon, "", &[at(4, &histogram(8, &[1; 1025], "unknown"))]);
    assert_eq!(values("/v1/latest?").0[0]["histogram"]["schema"], 7);
    assert_eq!(daemon.metric("histograms_lowered_total", &[]), 1.0);
}

#[test]
fn whole_windows_give_what_the_raw_points_gave() {
    let (store, daemon) = rig::start(&[]);
    let start = days_ago(3) - 2 * HOUR;
    write(&daemon, "", &history(start));
    let by_minutes = answers(&daemon, start, 5 * MINUTE);
    let by_hours = answers(&daemon, start, HOUR);

    store.compact(&[]);
    store.lose_raw_points();
    assert_eq!(daemon.points("wait"), []);
    assert_same(&answers(&daemon, start, 5 * MINUTE), &by_minutes);
    store.remove_segments("1m");
    assert_same(&answers(&daemon, start, HOUR), &by_hours);
    for expression in ["rate(wait[5m])", "irate(wait[2h])", "sum_over_time(wait[1h])"] {
        let reply = instant(&daemon, expression, start + HOUR).is(200).json();
        assert_mentions(&reply["warnings"].to_string(), &["approximate", "1h rollups"]);
        assert_eq!(reply["data"]["result"].as_array().unwrap().len(), 2, "{expression}");
    }
}

#[test]
fn a_backup_brings_points_and_rollups_into_either_layout() {
    let (store, daemon) = rig::start(&[]);
    let start = days_ago(3) - 2 * HOUR;
    let (old, young): (Vec<_>, Vec<_>) = history(start).into_iter().partition(|sample| sample["host"] == "on");
    write(&daemon, "", &old);
    store.compact(&[]);
    store.lose_raw_points();
    write(&daemon, "", &young);
    let expected = answers(&daemon, start, HOUR);

    let folder = TempDir::new().unwrap();
    run(store.command(&[]).arg("backup").arg(folder.path())).succeeded();
    for layout in ["open", "packed"] {
        let copy = Store::standalone(layout, &[]);
        run(copy.command(&[]).arg("restore").arg(folder.path())).succeeded();
        let reader = copy.daemon(&[]);
        assert_eq!(reader.points("wait"), daemon.points("wait"));
        assert_same(&answers(&reader, start, HOUR), &expected);
    }
}

#[test]
fn spooled_histograms_are_stored_and_a_delete_reaches_their_rollups() {
    let spool = TempDir::new().unwrap();
    let (mut store, daemon) = rig::start(&[("spool.dir", spool.path().to_str().unwrap())]);
    let start = days_ago(3);
    let delta = |index: i64| sample("wait", "a", start + SECOND + index * INTERVAL, histogram(0, &[index], "gauge"));
    store.kill();
    write(&daemon, "", &Vec::from_iter((0..8).map(delta)));
    store.revive();
    daemon.drain();
    store.compact(&[]);

    // The daemon takes a moment to tell the store that its spool is empty.
    let other = store.daemon(&[]);
    eventually("an answer without warnings", || {
        other.get("/v1/query?metric=wait&from=-4d").json()["warnings"].is_null()
    });
    delete(&store, "wait", start + 2 * INTERVAL, start + 3 * INTERVAL);
    store.lose_raw_points();
    assert_rows(&daemon, "histogram_count(sum_over_time(wait[1h]))", start + HOUR, &["{host=a} 26"]);
}

#[test]
fn backfilled_history_is_exact_in_the_archive_with_and_without_its_raw_points() {
    let start = days_ago(40) - 2 * HOUR;
    let (_young, reference) = rig::start(&[("retention.raw", "80d")]);
    write(&reference, "", &history(start));

    let folder = TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let settings = &[("archive.url", &*url)];
    let (store, daemon) = rig::start(settings);
    write(&daemon, "on_skew=backfill", &history(start));
    run(store.command(settings).arg("archive")).succeeded();
    let raw = format!("/v1/query?metric=wait&from={start}&to={}", start + DAY);
    assert_eq!(daemon.get(&raw).is(200).json(), reference.get(&raw).is(200).json());

    for entry in std::fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().starts_with("date=") {
            std::fs::remove_dir_all(entry.path()).unwrap();
        }
    }
    let empty = Store::single(&[]);
    let reader = empty.daemon(settings);
    for step in [5 * MINUTE, HOUR] {
        assert_same(&answers(&reader, start, step), &answers(&reference, start, step));
    }
}

#[test]
fn months_of_histograms_are_read_from_the_coarse_tier_and_cut_windows_count_once() {
    let store = Store::under_test();
    let daemon = store.daemon(&[("query.max_memory", "16MiB")]);
    let (start, days) = (days_ago(40), 33);
    for day in 0..days {
        let times = (0..480).map(|index| start + day * DAY + index * 3 * MINUTE + SECOND);
        let samples = times.map(|time| sample("wait_delta", "a", time, histogram(3, &[1; 80], "gauge")));
        write(&daemon, "on_skew=backfill", &Vec::from_iter(samples));
    }
    store.compact(&[]);
    store.remove_segments("samples");
    let counts = |shift| {
        let (from, to) = (start + DAY + shift, start + (days - 1) * DAY + shift);
        range(&daemon, "histogram_count(sum_over_time(wait_delta[1d]))", from, to, DAY).is(200).json()
    };
    for (reply, is_exact) in [(counts(0), true), (counts(30 * MINUTE), false)] {
        let count: i64 = reply["data"]["result"][0]["values"][20][1].as_str().unwrap().parse().unwrap();
        let samples_in_an_hour = 20;
        assert!((count / 80 - 480).abs() <= if is_exact { 0 } else { samples_in_an_hour }, "{count}");
        assert_eq!(reply.get("warnings").is_none(), is_exact, "{}", reply["warnings"]);
    }

    store.remove_segments("1m");
    let page = daemon.get("/v1/query?metric=wait_delta&from=0&step=1d&tz=Asia/Kolkata&agg=count").is(200).json();
    let total: i64 = rig::Point::on_page(&page).iter().filter_map(|point| point.fields["value"].as_i64()).sum();
    assert_eq!(total, days * 480);
}

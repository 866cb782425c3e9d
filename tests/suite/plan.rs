//! `tidegate plan`, held against what a real Redis uses.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::rig::{
    Finished, SECOND, Settings, Signal, Store, assert_mentions, fleet, gzip, recent, run, tidegate, yesterday,
};

/// With the default `redis.url`, a plan would adopt the settings of any store on this machine.
fn without_redis(settings: Settings) -> Command {
    let nowhere = concat!("unix://", env!("CARGO_TARGET_TMPDIR"), "/no-redis.sock");
    tidegate(&[settings, &[("redis.url", nowhere)]].concat())
}

fn plan_of(sample: &[u8], arguments: &str) -> Finished {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, sample).unwrap();
    run(without_redis(&[]).args(["plan", "--json"]).arg(file.path()).args(arguments.split_whitespace()))
}

fn plan(settings: Settings, arguments: &str) -> Value {
    run(without_redis(settings).args(["plan", "--json"]).args(arguments.split(' '))).json()
}

fn choice<'a>(plan: &'a Value, layout: &str, bucket: &str) -> &'a Value {
    plan["choices"].as_array().unwrap().iter().find(|c| c["layout"] == layout && c["bucket"] == bucket).unwrap()
}

/// From 0 to 9,999, the same in each run.
fn noise(seed: impl ToString) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(seed.to_string().as_bytes()) % 10_000) as i64
}

/// Yesterday's lines, in time order, from the fields of each host at each second.
fn day(hosts: i64, interval: usize, fields: impl Fn(i64, i64) -> String) -> Vec<String> {
    let start = yesterday();
    let moments = (0..86_400).step_by(interval);
    let line = |host, second| {
        format!("cpu_usage,host=web-{host},zone=north {} {}\n", fields(host, second), start + second * SECOND)
    };
    moments
        .flat_map(|second| (0..hosts).map(move |host| (host, second)))
        .map(|(host, second)| line(host, second))
        .collect()
}

/// Stores `lines`, and checks that each part takes what the plan says that a day of it does. A part is given by the
/// content of its segments, or by a pattern for its keys.
#[track_caller]
fn assert_holds(plan: &Value, layout: &str, bucket: &str, lines: &[String], parts: &[(&str, &str)]) {
    let store = Store::standalone(layout, &["--lazyfree-lazy-user-del", "no"]);
    let settings = [("storage.bucket", bucket), ("flush.smoothing", "false")];
    let mut daemon = store.daemon(&settings);
    for lines in lines.chunks(5000) {
        daemon.write_with_retries(lines.concat());
    }
    daemon.stop(Signal::TERM);
    store.compact(&settings);
    let mut real_bytes = BTreeMap::new();
    let content_bytes = |content| {
        let size = |key: &String| store.redis().call::<f64>(&["MEMORY", "USAGE", key]);
        store.slices(content).iter().map(size).sum::<f64>()
    };
    if layout == "packed" {
        real_bytes.insert("samples", content_bytes("samples"));
        store.lose_raw_points();
        real_bytes.extend(["1m", "1h"].map(|tier| (tier, content_bytes(tier))));
    }
    let mut redis = store.redis().connect();
    let mut free = |keys: &[String]| {
        // With no keys, this only lets Redis set up what it keeps for these commands and this client.
        redis::cmd("DEL").arg("none").arg(keys).exec(&mut redis).unwrap();
        let stats: Vec<(String, redis::Value)> = redis::cmd("MEMORY").arg("STATS").query(&mut redis).unwrap();
        let figure = |name| {
            stats.iter().find(|(own, _)| own == name).map(|(_, n)| redis::from_redis_value_ref::<f64>(n).unwrap())
        };
        figure("total.allocated").unwrap() - figure("clients.normal").unwrap()
    };
    // The plan is for Redis 7.0. Later servers keep keys in less, and it must not fall short of them either.
    let max_ratio = if store.redis().info("redis_version").starts_with("7.0.") { 1.2 } else { 2.0 };
    free(&[]);
    for (name, pattern) in parts {
        let real = real_bytes.get(pattern).copied().unwrap_or_else(|| free(&[]) - free(&store.keys(pattern)));
        let parts = choice(plan, layout, bucket)["parts"].as_array().unwrap();
        let planned = parts.iter().find(|part| part["name"] == *name).unwrap()["bytes_per_day"].as_f64().unwrap();
        println!("{layout}, {bucket}, {name}: planned {planned}, real {real}");
        assert!(
            (0.8..=max_ratio).contains(&(planned / real)),
            "{layout}, {bucket}, {name}: planned {planned}, real {real}"
        );
    }
}

#[test]
fn the_open_layout_is_planned_to_within_a_fifth() {
    for (series, interval, fields, bucket) in
        [(4, 10, 1, "day"), (12, 60, 5, "day"), (20, 60, 2, "hour"), (90, 300, 1, "day")]
    {
        let plan = plan(&[], &format!("--series {series} --interval {interval}s --fields {fields}"));
        let lines = day(series, interval, |host, second| {
            let field = |n| format!("usage_{n}={:?}", noise(format!("{host} {second} {n}")) as f64 / 100.0);
            Vec::from_iter((0..fields).map(field)).join(",")
        });
        assert_holds(&plan, "open", bucket, &lines, &[("raw", "ts:ms:*")]);
    }
}

#[test]
fn the_packed_layout_and_rollups_are_planned_to_within_a_fifth_from_a_part_of_a_day() {
    let lines = day(90, 30, |host, second| {
        let noise = noise(format!("{host} {second}"));
        match host % 3 {
            0 => format!("load={:?},cores=8i", noise as f64 / 100.0),
            1 => format!("bytes={}i,errors={}i", second * 1000 + noise, second / 5000),
            _ => format!("ratio={:?},state=\"{}\"", (noise as f64).sqrt(), if noise < 500 { "slow" } else { "ok" }),
        }
    });
    let plan = plan_of(lines[..lines.len() / 6].concat().as_bytes(), "").json();
    assert_eq!((&plan["series"], &plan["points_per_second"]), (&90.into(), &3.0.into()));
    assert_holds(&plan, "packed", "day", &lines, &[("raw", "samples"), ("rollup 1m", "1m"), ("rollup 1h", "1h")]);
}

#[test]
fn it_follows_the_retention_leaves_headroom_and_advises_a_bucket() {
    let advised =
        |plan: &Value, layout| ["day", "hour"].map(|bucket| choice(plan, layout, bucket)["advised"].is_string());
    let fast = plan(&[], "--series 1000 --interval 1s");
    assert_eq!([advised(&fast, "open"), advised(&fast, "packed")], [[false, true], [true, false]]);
    assert_eq!(advised(&plan(&[], "--series 1000 --interval 1h"), "open"), [true, false]);

    let month = plan(&[("retention.raw", "30d"), ("retention.rollups", "")], "--series 1000 --interval 10s");
    let open = choice(&month, "open", "day");
    let figure = |value: &Value| value.as_f64().unwrap();
    assert_eq!((figure(&open["parts"][0]["bytes"]) / figure(&open["parts"][0]["bytes_per_day"])).round(), 31.0);
    assert!((0.6..0.7).contains(&(figure(&open["bytes"]) / figure(&open["maxmemory"]))));
    assert!(!month.to_string().contains("rollup 1m"));
    let text = run(without_redis(&[]).args(["plan", "--series=10", "--interval=1m"])).succeeded();
    assert_mentions(&text, &["rollup 1h for 2y", "set maxmemory", "storage.bucket"]);
}

#[test]
fn the_plan_and_the_log_say_early_that_the_open_layout_will_not_fit() {
    let store = Store::standalone("open", &["--maxmemory", "200mb"]);
    let advice = ["open layout will not fit", "storage.layout = ", "tidegate migrate"];
    let planned = |series| run(store.command(&[("retention.rollups", "")]).args(["plan", "--interval=1m", series]));
    assert_mentions(&planned("--series=1000").succeeded(), &advice);
    assert!(!planned("--series=10").succeeded().contains("not fit"));
    let daemon = store.daemon(&[]);
    daemon.write(fleet(1000, 1, recent()));
    daemon.logged(&advice);
}

#[test]
fn it_adopts_the_stores_settings_unless_they_are_given_and_writes_nothing() {
    let store = Store::standalone("packed", &[]);
    let folder = tempfile::TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let recorded =
        [("retention.raw", "30d"), ("retention.rollups", "5m:1y"), ("archive.url", &url), ("archive.retention", "90d")];
    store.write(&recorded, "m v=1");

    let changes = store.redis().info("rdb_changes_since_last_save");
    let arguments = "--series 1000 --interval 10s";
    let redis_url = store.redis().url();
    for given in [&[][..], &[("retention.raw", "2d")], &[("archive.url", "")]] {
        let mut command = tidegate(&[given, &[("redis.url", &redis_url)]].concat());
        let adopted = run(command.args(["plan", "--json"]).args(arguments.split(' '))).json();
        let expected = plan(&[&recorded, given].concat(), arguments);
        assert_eq!(adopted["choices"], expected["choices"], "{given:?}");
        assert_eq!(adopted["archive"], expected["archive"], "{given:?}");
        assert_mentions(&adopted["notes"].to_string(), &["the store's"]);
    }
    assert_eq!(store.redis().info("rdb_changes_since_last_save"), changes);
}

#[test]
fn rules_that_the_store_added_apply_and_take_no_number() {
    let store = Store::standalone("packed", &[]);
    store.write(&[], "m v=1");
    let own = json!({"match": r#"{__retention__="31d"}"#, "raw": "31d"});
    let record = |rules: Value| {
        let mut meta: Value = serde_json::from_str(&store.redis().call::<String>(&["GET", "ts:meta"])).unwrap();
        meta["policy"]["retention"]["rules"] = rules;
        store.redis().call::<()>(&["SET", "ts:meta", &meta.to_string()]);
    };
    let planned = |argument: &str| run(store.command(&[]).args(["plan", "--interval=10s", argument])).succeeded();

    record(json!([own]));
    assert!(!planned("--series=10").contains("retention rules"));

    record(json!([own, {"match": "debug", "raw": "2d"}]));
    let sample = NamedTempFile::new().unwrap();
    fs::write(&sample, "debug v=1\nkey,__retention__=31d v=1\nother v=1\n").unwrap();
    let text = planned(sample.path().to_str().unwrap());
    assert_mentions(&text, &["\nraw for 7d", "rule 1 raw for 2d", "own 31d raw for 31d"]);
}

#[test]
fn a_sample_gives_one_plan_however_it_was_saved() {
    let lines: String =
        (0..50).map(|n| format!("m,host=a value={}.5 {}\n", noise(n), 1_718_150_400 + 10 * n)).collect();
    let json =
        |n| format!(r#"{{"metric":"m","host":"a","value":{}.5,"timestamp":{}}}"#, noise(n), 1_718_150_400 + 10 * n);
    let expected = plan_of(lines.as_bytes(), "--series 9").succeeded();
    let windows = format!("\u{feff}{}", lines.replace('\n', "\r\n"));
    let json: Vec<_> = (0..50).map(json).collect();
    let reversed = Vec::from_iter(lines.lines().rev()).join("\n");
    for sample in [
        gzip(&lines),
        windows.into(),
        reversed.into(),
        json.join("\n").into(),
        format!("\u{feff} [{}]", json.join(",")).into(),
    ] {
        assert_eq!(plan_of(&sample, "--series 9").succeeded(), expected);
    }
    let rows: String = (0..50).map(|n| format!("{};a;{},5\n", 1_718_150_400 + 10 * n, noise(n))).collect();
    let choices = |plan: &str| serde_json::from_str::<Value>(plan).unwrap()["choices"].clone();
    let table = plan_of(format!("time;host;value\n{rows}").as_bytes(), "--series 9 --metric m").succeeded();
    assert_eq!(choices(&table), choices(&expected));
}

#[test]
fn a_sample_that_says_too_little_is_explained() {
    assert_mentions(&plan_of(b"", "").failed(), &["no usable point"]);
    assert_mentions(&plan_of(b"time;value\nnoon;2\n", "").failed(), &["line 2"]);
    assert_mentions(&plan_of(b"m n=1\nm n=2\n", "").failed(), &["--interval"]);
    assert_mentions(&plan_of(b"m n=1 5\n", "").failed(), &["--interval"]);
    assert_mentions(&plan_of(b"m n=1\nbad\n", "--interval 10s").succeeded(), &["guesses", "line 2"]);
    assert_mentions(&plan_of(b"m n=1\n", "--interval 0s").failed(), &["1ms"]);
    assert_mentions(&run(without_redis(&[]).args(["plan", "--series=5"])).failed(), &["--interval"]);
    let mistyped = run(without_redis(&[]).args(["plan", "--series=5", "--interval=1s", "--field=4"]));
    assert_mentions(&mistyped.failed(), &["--fields"]);
}

#[test]
fn with_an_archive_redis_needs_room_for_days_and_the_files_are_as_planned() {
    let folder = tempfile::TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let lines = day(12, 30, |host, second| format!("value={}", second * 100 + noise((host * 86_400) + second) % 3000));
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, lines.concat()).unwrap();
    let plan = run(without_redis(&[("archive.url", &url)]).args(["plan", "--json"]).arg(file.path())).json();
    let raw = &choice(&plan, "packed", "day")["parts"][0];
    assert!(raw["bytes"].as_f64() < raw["bytes_per_day"].as_f64().map(|bytes| 2.1 * bytes), "{raw}");

    let store = Store::standalone("packed", &[]);
    store.write(&[], lines.concat());
    run(crate::rig::shift_clock(&mut store.command(&[("archive.url", &url)]), 9 * crate::rig::DAY).arg("archive"))
        .succeeded();
    let files =
        fs::read_dir(&folder).unwrap().flat_map(|entry| fs::read_dir(entry.unwrap().path()).into_iter().flatten());
    let sizes = Vec::from_iter(files.flatten().map(|file| (file.file_name(), file.metadata().unwrap().len() as f64)));
    for (part, prefix) in ["part-", "60s_", "3600s_"].into_iter().enumerate() {
        let (_, real) = sizes.iter().find(|(name, _)| name.to_str().unwrap().starts_with(prefix)).unwrap();
        let planned = plan["archive"][part]["bytes_per_day"].as_f64().unwrap();
        assert!((0.7..1.3).contains(&(planned / real)), "{prefix}: {planned} planned, {real} real");
    }
}

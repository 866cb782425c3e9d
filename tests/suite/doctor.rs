//! `tidegate doctor`: each finding is planted in a real Redis, and found.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::access::documented_rule;
use crate::rig::{
    DAY, Daemon, HOUR, MILLISECOND, MINUTE, SECOND, Settings, Signal, Store, assert_mentions, eventually, fleet, now,
    recent, run, yesterday,
};

/// A busy machine makes any command slow.
const HEALTHY: &[&str] = &["--appendonly", "yes", "--maxmemory", "200mb", "--slowlog-log-slower-than", "-1"];

struct Report {
    passed: bool,
    json: Value,
    stderr: String,
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let finished = run(command);
        let json = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
        Self { passed: finished.status.success(), json, stderr: finished.stderr }
    }

    /// Each finding that is not ok, as `check=status`.
    fn problems(&self) -> Vec<String> {
        let findings = self.json["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] != "ok");
        findings.map(|finding| format!("{}={}", finding["check"], finding["status"]).replace('"', "")).collect()
    }

    /// Checks that this is all that is wrong, that it comes with a remedy, and that only a fault fails the command.
    #[track_caller]
    fn finds(&self, problem: &str, parts: &[&str]) {
        assert_eq!(self.problems(), [problem], "{}", self.json);
        let finding =
            self.json["findings"].as_array().unwrap().iter().find(|finding| finding["status"] != "ok").unwrap();
        assert_mentions(&finding.to_string(), parts);
        assert!(finding["remedy"].is_string());
        assert_eq!(self.passed, !problem.ends_with("=fault"));
    }

    #[track_caller]
    fn is_clean(&self) {
        assert!(self.passed && self.problems().is_empty(), "{}", self.json);
    }
}

fn doctor_with(store: &Store, settings: Settings, arguments: &[&str]) -> Report {
    Report::of(store.command(settings).args(["doctor", "--json"]).args(arguments))
}

fn doctor(store: &Store, arguments: &[&str]) -> Report {
    doctor_with(store, &[], arguments)
}

/// Writes through a daemon that is then stopped, so that only the test changes the store.
fn fill(store: &Store, settings: Settings, lines: &str) {
    let mut daemon = store.daemon(settings);
    daemon.post_with_retries("/write?p=t", lines).is(204);
    daemon.stop(Signal::TERM);
}

fn healthy(lines: &str) -> Store {
    let store = Store::standalone("open", HEALTHY);
    fill(&store, &[], lines);
    store.compact(&[]);
    store
}

fn points(series: &str, count: i64) -> String {
    (0..count).map(|n| format!("{series} n={n}i {}\n", yesterday() + n * SECOND)).collect()
}

fn expiries(store: &Store) -> BTreeMap<String, i64> {
    store.expiries(&["*"])
}

#[test]
fn an_empty_store_is_healthy_and_stays_empty() {
    let store = Store::under_test_with(HEALTHY);
    doctor(&store, &["--fix"]).is_clean();
    assert_mentions(&run(store.command(&[]).arg("doctor")).succeeded(), &["0 keys", "noeviction"]);
    assert_eq!(store.keys("*"), [""; 0]);
}

#[test]
fn every_kind_of_key_is_known_and_gets_its_expiry_back() {
    for (store, layout, bucket) in [
        (Store::single(HEALTHY), "open", "hour"),
        (Store::single(HEALTHY), "packed", "day"),
        (Store::cluster(0, HEALTHY), "open", "day"),
    ] {
        let quotas = [("auth.token", "t"), ("quota.points", "9999"), ("quota.series", "999"), ("quota.window", "1h")];
        let settings = &[&quotas[..], &[("storage.layout", layout), ("storage.bucket", bucket)]].concat();
        let odd = format!("bare n=1i\n{0},a=b,c={0} n=1i\nm:x,host=a\\=b n=1i\n", "long".repeat(40));
        fill(&store, settings, &(fleet(20, 1, yesterday()) + &odd));
        store.compact(settings);
        fill(&store, settings, &fleet(20, 2, recent()));
        doctor_with(&store, settings, &[]).is_clean();

        let before = expiries(&store);
        for server in store.primaries() {
            let mut connection = server.connect();
            for key in server.keys("*") {
                redis::cmd("PERSIST").arg(key).exec(&mut connection).unwrap();
            }
        }
        doctor_with(&store, settings, &[]).finds("expiry=fault", &[&format!(": {}\"", before.len() - 1), "--fix"]);
        doctor_with(&store, settings, &["--fix"]).is_clean();
        store.assert_only_meta_lasts();
        let after = expiries(&store);
        for (key, expiry) in before.iter().filter(|(key, _)| [":ms:", ":seg:"].iter().any(|kind| key.contains(kind))) {
            assert_eq!(after[key], *expiry, "{key}");
        }
    }
}

#[test]
fn the_query_caches_keys_are_known() {
    let store = Store::single(HEALTHY);
    store.daemon(&[("query.cache_ttl", "10m")]).get("/v1/top?metric=m").is(200);
    let reply = store.keys("ts:cache:*").into_iter().find(|key| !key.ends_with(":sizes")).unwrap();
    store.redis().call::<()>(&["SET", &format!("{reply}:claim"), ""]);
    doctor(&store, &[]).finds("expiry=fault", &[":claim"]);
    doctor(&store, &["--fix"]).is_clean();
}

#[test]
fn the_documented_acl_rule_gives_a_full_report() {
    let store = healthy(&points("m,host=a", 1));
    let manual = include_str!("../../docs/run/doctor.md");
    let more = manual.split('`').find(|code| code.starts_with("+slowlog")).unwrap();
    let rule = format!("ACL SETUSER {} {more}", documented_rule());
    store.redis().call::<()>(&Vec::from_iter(rule.split_whitespace()));
    store.configure("appendonly", "no");
    let url = store.redis().url().replace("//", "//tidegate:PASSWORD@");
    let report = doctor_with(&store, &[("redis.url", &url)], &["--fix"]);
    report.finds("persistence=warning", &["restart loses"]);
    assert!(report.json["bytes"].is_u64());
}

#[test]
fn a_bucket_whose_keys_disagree_is_found_and_rebuilt() {
    let store = healthy(&points("m,host=a", 700));
    let set = store.keys("ts:ms:*[0-9]").remove(0);
    let redis = store.redis();
    let hash = format!("{set}:detail");
    let first = (yesterday() / MILLISECOND).to_string();
    let last = (yesterday() / MILLISECOND + 699_000).to_string();
    let plants: [(&[&str], &[&str], usize); 6] = [
        (&["ZREM", &set, &first], &[], 700),
        (&["ZADD", &set, "9e15", &last], &[], 700),
        (&["ZADD", &set, "5", &first], &["--thorough"], 700),
        (&["DEL", &set], &[], 700),
        (&["HDEL", &hash, &first], &[], 699),
        (&["DEL", &hash], &[], 0),
    ];
    for (plant, how, left) in plants {
        redis.call::<()>(plant);
        doctor(&store, how).finds("buckets=fault", &[&set, ": 1\""]);
        doctor(&store, &[how, &["--fix"]].concat()).is_clean();
        assert_eq!(redis.call::<usize>(&["ZCOUNT", &set, &first, &last]), left, "{plant:?}");
    }
}

#[test]
fn keys_that_are_not_tidegates_are_found_and_never_touched() {
    let store = healthy(&points("m,host=a", 1));
    let redis = store.redis();
    let set = store.keys("ts:ms:*[0-9]").remove(0);
    for outside in ["other", "ts", &set.replace("ts:", "ts2:"), &format!("x:{set}")] {
        redis.call::<()>(&["ZADD", outside, "1", "1"]);
    }
    redis.call::<()>(&["SET", &set, "text", "EX", "999"]);
    let theirs = || store.expiries(&["[^t]*", "ts", "ts2*", &set]);
    let before = theirs();
    doctor(&store, &["--fix", "--yes"]).finds("types=fault", &[&set, "is a string, not a zset"]);
    assert_eq!(theirs(), before);

    redis.call::<()>(&["DEL", &set, &format!("{set}:detail")]);
    redis::cmd("SET").arg(b"ts:\x1b[2J\xff").arg(("", "EX", 999)).exec(&mut redis.connect()).unwrap();
    doctor(&store, &["--fix", "--yes"]).finds("foreign_keys=warning", &[": 1\""]);
    assert!(!run(store.command(&[]).arg("doctor")).succeeded().contains('\x1b'));
}

#[test]
fn big_keys_are_found() {
    let store = healthy(&points("m,host=a", 10_001));
    doctor(&store, &[]).finds("big_keys=warning", &["ts:ms:m:a:", "10001 members", "hour"]);
    store.redis().call::<()>(&["SETRANGE", &store.keys("ts:confirmed:*")[0], "17000000", "x"]);
    store.configure("maxmemory", "100gb");
    doctor(&store, &[]).finds("big_keys=fault", &["ts:confirmed:"]);
}

#[test]
fn the_faults_of_a_server_are_found() {
    let store = healthy(&points("m,host=a", 1));
    let redis = store.redis();
    let used = store.redis().info("used_memory").parse::<u64>().unwrap();
    let check = |setting, planted: &str, normal, problem, parts: &[&str]| {
        redis.configure(setting, planted);
        doctor(&store, &[]).finds(problem, &[parts, &[&redis.address()]].concat());
        redis.configure(setting, normal);
    };
    check("maxmemory-policy", "volatile-lru", "noeviction", "eviction=fault", &["volatile-lru", "noeviction"]);
    check("maxmemory", &(used * 9 / 8).to_string(), "200mb", "memory=fault", &["% of maxmemory"]);
    check("maxmemory", "1", "200mb", "memory=fault", &["it is full"]);
    check("maxmemory", "0", "200mb", "memory=warning", &["no maxmemory"]);
    redis.call::<()>(&["SETRANGE", "other", "3000000", "x"]);
    let report = doctor_with(&store, &[("storage.max_memory", "1%")], &[]);
    report.finds("memory=fault", &["storage.max_memory = 1% (2.0 MiB)", "503"]);
    let idle: Vec<_> = (0..16).map(|_| redis.connect()).collect();
    check("maxclients", "21", "1000", "connections=fault", &["maxclients 21"]);
    drop(idle);
    // Only CONFIG tells snapshots from nothing, and SUITE_DENY may have taken it.
    redis.call::<()>(&["ACL", "SETUSER", "default", "+config"]);
    check("appendonly", "no", "no", "persistence=warning", &["restart loses"]);
    check("save", "3600 1", "", "persistence=warning", &["only snapshots"]);

    redis.configure("appendonly", "yes");
    redis.configure("slowlog-log-slower-than", "50000");
    redis.call::<()>(&["EVAL", "for n = 1, 3e7 do end return 0", "0", "private"]);
    redis.configure("slowlog-log-slower-than", "-1");
    let report = doctor(&store, &[]);
    report.finds("slow_log=warning", &["EVAL"]);
    assert!(!report.json.to_string().contains("private"));
}

#[test]
fn the_days_until_full_follow_from_the_last_day() {
    let settings = [("retention.raw", "60d"), ("retention.rollups", "")];
    let store = Store::standalone("open", HEALTHY);
    fill(&store, &settings, &points("m,host=a", 8000));
    let daily = doctor_with(&store, &settings, &[]).json["most_bytes"][0]["bytes"].as_u64().unwrap();
    let used: u64 = store.redis().info("used_memory").parse().unwrap();
    // Writes stop at 80% of it.
    store.configure("maxmemory", &((used + daily * 19 / 2) * 5 / 4).to_string());
    doctor_with(&store, &settings, &[]).finds("memory=warning", &["full in about 10 days"]);
    store.configure("maxmemory", &((used + daily * 70) * 5 / 4).to_string());
    doctor_with(&store, &settings, &[]).is_clean();
}

#[test]
fn a_clock_offset_is_found() {
    let store = Store::single(HEALTHY);
    let plain = store.command(&[]);
    let mut early = Command::new("faketime");
    early.args(["--exclude-monotonic", "-f", "-630"]).arg(plain.get_program()).args(["doctor", "--json"]);
    early.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Report::of(&mut early).finds("clock=fault", &["is 10m", "ahead of"]);
}

#[test]
fn rollup_lag_is_found() {
    let store = Store::standalone("open", HEALTHY);
    fill(&store, &[], &points("m,host=a", 1));
    store.compact(&[]);
    store.remove_segments("1h");
    store.segments("listing")[0].edit(|record| record["header"]["since"] = (now() - 3 * HOUR - MINUTE).into());
    doctor(&store, &[]).finds("rollup_lag=fault", &["1 day waits,", "for 3h", "compact"]);
    store.compact(&[]);
    doctor(&store, &[]).is_clean();
}

#[test]
fn what_a_hosted_redis_refuses_is_unknown() {
    let user =
        ["--user", "hosted", "on", ">secret", "~*", "+@all", "-config", "-slowlog", "-memory", "-keys", "-client"];
    let store = Store::single(&[&user[..], &["--maxmemory", "200mb"]].concat());
    fill(&store, &[], &points("m,host=a", 1));
    let url = store.redis().url().replace("//", "//hosted:secret@");
    let report = doctor_with(&store, &[("redis.url", &url)], &[]);
    assert_eq!(report.problems(), ["persistence=unknown", "slow_log=unknown"]);
    assert!(report.passed && !report.json.to_string().contains("secret"));
    assert_eq!(report.json["most_series"], json!([{"metric": "m", "series": 1, "bytes": null}]));

    store.redis().call::<()>(&["ACL", "SETUSER", "hosted", "-info"]);
    let report = doctor_with(&store, &[("redis.url", &url)], &[]);
    assert!(report.passed && report.problems().contains(&"eviction=unknown".into()));
    assert_mentions(&report.json.to_string(), &["may evict", "provider's console"]);
}

#[test]
fn a_stores_own_keys_are_never_called_foreign_or_too_old() {
    let store = Store::standalone("open", HEALTHY);
    fill(&store, &[("retention.raw", "30d"), ("retention.rollups", "5m:1y")], &fleet(3, 1, now() - 20 * DAY));
    store.compact(&[]);
    let daemon = store.daemon(&[]);
    daemon.write("m v=1");
    doctor(&store, &[]).is_clean();
    drop(daemon);

    // A later format has keys that this version does not know.
    store.redis().call::<()>(&["SET", "ts:meta", r#"{"format":3}"#]);
    store.redis().call::<()>(&["SET", "ts:segment:1", "", "EX", "999"]);
    doctor(&store, &[]).finds("settings=fault", &["another version"]);
}

#[test]
fn other_settings_than_the_stores_are_a_fault_and_fix_nothing() {
    let store = healthy(&points("m,host=a", 1));
    let hourly = [("storage.bucket", "hour"), ("retention.raw", "1s")];
    let before = expiries(&store);
    doctor_with(&store, &hourly[..1], &[]).finds("settings=fault", &["storage.bucket"]);
    for change in [["--fix", "--yes"], ["--delete-metric=m", "--yes"]] {
        assert_mentions(&run(store.command(&hourly).arg("doctor").args(change)).failed(), &["storage.bucket"]);
    }
    assert_eq!(expiries(&store), before);
}

#[test]
fn a_longer_retention_is_applied_at_once_and_a_shorter_one_needs_a_yes() {
    let store = Store::under_test_with(HEALTHY);
    fill(&store, &[], &(fleet(3, 1, now() - 5 * DAY) + &fleet(3, 2, recent())));
    store.compact(&[]);
    let before = store.lifetimes();

    let longer = [("retention.raw", "30d"), ("retention.rollups", "1m:90d,1h:3y")];
    doctor_with(&store, &longer, &[]).finds("retention=warning", &["past it: 0"]);
    doctor_with(&store, &longer, &["--fix"]).is_clean();
    let lengthened = store.lifetimes();
    for (key, expiry) in &before {
        let gained = (lengthened[key] - expiry) / DAY;
        match key {
            _ if key.contains(":ms:") || key.contains(" samples ") => assert_eq!(gained, 23, "{key}"),
            _ if key.contains(" 1h ") => assert!(gained >= 365, "{key}"),
            _ => assert_eq!(gained, 0, "{key}"),
        }
    }

    let shorter = [("retention.raw", "2d"), ("retention.rollups", "1h:3y")];
    let report = doctor_with(&store, &shorter, &["--fix"]);
    assert_mentions(&report.stderr, &["retention.raw = 2d", "--yes would:\n  delete ", "shorten the life of"]);
    assert!(!report.passed && store.lifetimes() == lengthened);
    let report = doctor_with(&store, &shorter, &["--fix", "--yes"]);
    report.is_clean();
    assert_mentions(&report.stderr, &[&format!("this will:\n  delete {} keys", report.json["fixed"]["deleted"])]);
    assert_eq!(store.slices("1m"), [""; 0]);
    assert_eq!(store.daemon(&[]).query("metric=m&from=-7d&step=1h").len(), 6);
    assert_eq!(store.daemon(&[]).fields("m"), vec![json!({"n": 2}); 3]);
}

#[test]
fn a_runaway_metric_is_named_and_deleted_beside_a_running_daemon() {
    for (store, layout) in [(Store::single(HEALTHY), "open"), (Store::cluster(0, HEALTHY), "packed")] {
        let settings = [("storage.layout", layout), ("quota.series", "304"), ("quota.series_idle", "90y")];
        let daemon = store.daemon(&settings);
        let time = recent();
        let runaway = |time: i64| {
            (0..300).map(|n| format!("a\\ b,id={n}{},z=1 n=1i {time}\n", "x".repeat(n))).collect::<String>()
        };
        let neighbours = format!("a n=1i {time}\na\\ bc,id=1 n=1i {time}\nm,a=a\\ b n=1i {time}\n");
        daemon.write_with_retries(runaway(yesterday()) + &neighbours + &format!("text s=\"x\" {time}"));
        store.compact(&settings);
        daemon.write_with_retries(runaway(time));
        daemon.post("/write", "new n=1i").is(400);
        let report = doctor_with(&store, &settings, &[]).json;
        assert_eq!([&report["most_series"][0]["metric"], &report["most_bytes"][0]["metric"]], ["a b", "a b"]);
        assert_eq!(report["most_series"][0]["series"], 300);

        let dry = doctor_with(&store, &settings, &["--delete-metric", "a b"]).json;
        assert_eq!((&dry["deleted"], &dry["series"], daemon.points("a b").len()), (&json!(false), &json!(300), 600));
        assert!(doctor_with(&store, &settings, &["--delete-metric", "a b", "--yes"]).passed);
        store.compact(&settings);
        assert_left_with_four_series(&store, &daemon, layout);
        doctor_with(&store, &settings, &[]).is_clean();
        assert_mentions(
            &run(store.command(&settings).args(["doctor", "--delete-metric", "a b"])).failed(),
            &["no metric"],
        );

        daemon.write("new n=1i");
        daemon.write(runaway(time));
        eventually("the series to be indexed again", || daemon.points("a b").len() == 300);
    }
}

#[track_caller]
fn assert_left_with_four_series(store: &Store, daemon: &Daemon, layout: &str) {
    assert_eq!((daemon.series("").len(), daemon.everything().len()), (4, 4));
    assert_eq!(store.keys("*:detail").len(), if layout == "open" { 4 } else { 0 });
    assert_eq!(daemon.query("metric=a+b&from=-5d&step=1h"), []);
    // The runaway metric's names alone would take more than this.
    let bytes: u64 = store.all_segments().iter().map(|segment| segment.record["bytes"].as_u64().unwrap()).sum();
    assert!(bytes < 6_000, "{bytes}");
}

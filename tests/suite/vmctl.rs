//! The real vmctl moves history in, with the commands that the manual gives.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{self, DAY, Daemon, HOUR, Process, SECOND, TIMEOUT, days_ago, encode, eventually, free_port, run};

/// The history starts this many days ago, far beyond `retention.raw`.
const AGE: i64 = 30;

fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("NO_PROXY", "127.0.0.1");
    command
}

/// Runs the first vmctl command on a page of the manual, with the test's addresses and paths in place of the page's.
/// The origin has this many `samples`.
#[track_caller]
fn run_as_shown(page: &str, daemon: &Daemon, (shown, real): (&str, &str), samples: usize) {
    let page = page.replace("\\\n", "").replace("http://tidegate:8086", &daemon.url("")).replace(shown, real);
    let command = page.lines().find(|line| line.starts_with("vmctl ")).unwrap();
    // vmctl's progress bar needs a terminal, which `script` gives it.
    let in_terminal = ["--quiet", "--return", "--command", command, "/dev/null"];
    // Debian's vmctl 1.79 sometimes ends without sending its last series, as its own count then shows.
    eventually("vmctl to send every sample", || {
        let report = run(program("script").stdin(Stdio::null()).args(in_terminal)).succeeded();
        report.contains(&format!("total samples: {samples};"))
    });
}

/// The labels and the value of each series in the answer to a PromQL query.
#[track_caller]
fn ask(daemon: &Daemon, query: &str, time: i64) -> Value {
    let reply = daemon.get(&format!("/api/v1/query?query={}&time={}", encode(query), time / SECOND)).is(200).json();
    assert_eq!(reply.get("warnings"), None);
    reply["data"]["result"].as_array().unwrap().iter().map(|row| json!([row["metric"], row["value"][1]])).collect()
}

/// The times of 48 samples: one in the middle of each hour of two old days.
fn old_times() -> impl Iterator<Item = (i64, i64)> {
    (0..48).map(|hour| (hour, days_ago(AGE) + hour * HOUR + HOUR / 2))
}

struct InfluxDb {
    url: String,
    _process: Process,
    _folder: TempDir,
}

impl InfluxDb {
    fn with_lines(database: &str, lines: String) -> Self {
        let folder = TempDir::new().unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        let config = format!(
            "reporting-disabled = true\nbind-address = '127.0.0.1:{}'\n[meta]\ndir = 'meta'\n\
             [data]\ndir = 'data'\nwal-dir = 'wal'\n[http]\nbind-address = '{address}'\n",
            free_port()
        );
        fs::write(folder.path().join("config"), config).unwrap();
        let process = Process::spawn(program("influxd").current_dir(&folder).args(["-config", "config"]));
        let url = format!("http://{address}");
        let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT)).build().new_agent();
        eventually("InfluxDB", || agent.post(format!("{url}/query?q=CREATE+DATABASE+{database}")).send_empty().is_ok());
        agent.post(format!("{url}/write?db={database}")).send(lines).unwrap();
        Self { url, _process: process, _folder: folder }
    }
}

#[test]
#[ignore = "needs vmctl and InfluxDB: scripts/test --all"]
fn history_moves_in_from_influxdb_under_the_names_that_promql_gives_to_live_writes() {
    let line = |user, time| format!("cpu,host=a user={user},cores=4i,busy=true,state=\"ok\" {time}\n");
    let recent = rig::recent();
    let lines = old_times().map(|(hour, time)| line(hour, time)).chain([line(100, recent)]);
    let influx = InfluxDb::with_lines("telegraf", lines.collect());
    let (_store, daemon) = rig::start(&[]);
    for _ in 0..2 {
        run_as_shown(
            include_str!("../../docs/manage/from-influxdb.md"),
            &daemon,
            ("http://influxdb:8086", &influx.url),
            3 * 49,
        );
    }

    let end = days_ago(AGE) + 2 * DAY;
    for (name, sum) in [("cpu_user", "1128"), ("cpu_cores", "192"), ("cpu_busy", "48")] {
        assert_eq!(ask(&daemon, &format!("sum_over_time({name}[2d])"), end), json!([[{"host": "a"}, sum]]));
    }
    assert_eq!(daemon.get("/v1/names/metrics").json()["names"], json!(["cpu_busy", "cpu_cores", "cpu_user"]));
    assert_eq!(daemon.fields("cpu_user"), [json!({"value": 100.0})]);

    daemon.post("/write?db=telegraf", line(200, recent + SECOND)).is(204);
    let joined = "sum without (tidegate_stored) (sum_over_time(cpu_user[1h]))";
    assert_eq!(ask(&daemon, joined, recent + SECOND), json!([[{"host": "a"}, "300"]]));
    assert_eq!(daemon.counted("refused", "json_import"), 0);
}

#[test]
#[ignore = "needs vmctl and promtool: scripts/test --all"]
fn history_moves_in_from_a_snapshot_of_prometheus() {
    let folder = TempDir::new().unwrap();
    // The counter is reset after its first day.
    let sample =
        |(hour, time): (i64, i64)| format!("calls_total{{job=\"shop\"}} {} {}\n", hour % 24 * 10, time / SECOND);
    fs::write(folder.path().join("samples"), String::from_iter(old_times().map(sample)) + "# EOF\n").unwrap();
    let create = ["tsdb", "create-blocks-from", "--max-block-duration=24h", "openmetrics", "samples", "snapshot"];
    run(program("promtool").current_dir(&folder).args(create)).succeeded();
    let (_store, daemon) = rig::start(&[]);
    let snapshot = folder.path().join("snapshot");
    let page = include_str!("../../docs/manage/from-prometheus.md");
    run_as_shown(page, &daemon, ("/var/lib/prometheus/snapshots/NAME", snapshot.to_str().unwrap()), 48);

    let over_both_days = |function| ask(&daemon, &format!("{function}(calls_total[2d])"), days_ago(AGE) + 2 * DAY);
    assert_eq!(over_both_days("count_over_time"), json!([[{"job": "shop"}, "48"]]));
    assert_eq!(over_both_days("sum_over_time"), json!([[{"job": "shop"}, "5520"]]));
    assert_eq!(daemon.counted("refused", "json_import"), 0);
}

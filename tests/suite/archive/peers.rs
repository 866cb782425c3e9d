//! The archive with other programs: DuckDB, and an S3-compatible server.

use std::env;
use std::process::Command;

use serde_json::{Value, json};

use super::seaweed::{KEY, SECRET, Seaweed};
use super::{Folder, archive, archived, write_bulk, write_samples};
use crate::rig::{self, HOUR, Process, assert_mentions, assert_same_points, days_ago, eventually, rfc3339, run};

fn duckdb(query: &str) -> Value {
    let mut command = Command::new(env::var_os("SUITE_DUCKDB").expect("SUITE_DUCKDB names DuckDB's program"));
    command.args(["-no-init", "-json", "-c", "SET autoinstall_known_extensions = false"]);
    run(command.args(["-c", query])).json()
}

/// The manual's query, and some for what it does not show, on the points of `write_samples`.
fn assert_duckdb_reads(root: &str, day: i64) {
    let manual = include_str!("../../../docs/manage/archive.md");
    let query = manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    let query = query.replace("/var/lib/tidegate/archive", root).replace("2024-06-12", &rfc3339(day)[..10]);
    let query = query.replace("'cpu'", "'m'").replace("'user'", "'n'").replace("'web1'", "'h2'");
    let row = |n: i64| json!({"time": rfc3339(day + n * 4 * HOUR)[..19].replace('T', " "), "value": 2.0 * n as f64});
    assert_eq!(duckdb(&query), Value::from_iter((0..6).map(row)));

    let values = "concat(value_float, value_int, value_uint, value_bool, value_string)";
    let awkward = duckdb(&format!(
        "SELECT string_agg(concat_ws(' ', epoch_ns(time) - {day}, field, {values}), '|' ORDER BY time, field) AS all
         FROM '{root}/*/*.parquet' WHERE metric = 'awkward: name' AND (labels ->> '{{x}}') = 'a,b=c 潮'"
    ));
    let expected = "1 a text 潮 \"x\"\n|1 empty |1 flag false|1 least -9223372036854775808|1 most 18446744073709551615|\
                    1 nan nan|1 stale nan|1 tiny 5e-324|1 whole 18.0|1 zero -0.0|86399999999999 zero now a text";
    assert_eq!(awkward[0]["all"], expected);
}

#[test]
#[ignore = "needs DuckDB: scripts/test --all"]
fn duckdb_reads_files_with_and_without_the_column_for_histograms() {
    let folder = Folder::with_histograms();
    let files = format!("'{}/*/*.parquet'", folder.path.display());
    let metrics = duckdb(&format!("SELECT count(DISTINCT metric) AS found FROM read_parquet({files})"));
    assert_eq!(metrics[0]["found"], 3);
    let sum = duckdb(&format!(
        "SELECT max(value_histogram ->> 'sum') AS found FROM read_parquet({files}, union_by_name = true)"
    ));
    assert_eq!(sum[0]["found"], "0.5");
}

#[test]
#[ignore = "needs DuckDB: scripts/test --all"]
fn duckdb_reads_a_directory() {
    let (store, daemon) = rig::start(&[]);
    let folder = Folder::new();
    let day = days_ago(3);
    write_samples(&daemon, day);
    archive(&store, &[folder.setting()]);
    assert_duckdb_reads(folder.path.to_str().unwrap(), day);
}

#[test]
#[ignore = "needs SeaweedFS and DuckDB: scripts/test --all"]
fn s3_gets_each_value_once_even_if_it_is_killed_during_an_upload() {
    let mut server = Seaweed::start();
    let (store, daemon) = rig::start(&[]);
    let day = days_ago(4);
    let mut points = write_samples(&daemon, day);
    let wrong = [&server.settings()[..], &[("archive.secret_access_key", "hunter2"), ("log.level", "debug")]].concat();
    let refusal = run(store.command(&wrong).arg("archive")).failed();
    assert!(refusal.contains("SignatureDoesNotMatch") && !refusal.contains("hunter2") && !refusal.contains(KEY));
    let mut by_environment = store.command(&server.settings()[..1]);
    by_environment.envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
    run(by_environment.env("AWS_ENDPOINT_URL", &server.endpoint).arg("archive")).succeeded();

    // These replace a file, in an upload of two pieces.
    let late = write_bulk(&daemon, day, 200);
    let mut cut_off = Process::spawn(store.command(&server.settings()).arg("archive"));
    eventually("the first piece", || server.stored_bytes() > 1 << 20);
    server.kill();
    assert!(!cut_off.wait().success(), "it was over before the server was killed");
    assert_mentions(&cut_off.stderr(), &["cannot archive", "unavailable"]);
    server.revive();
    assert_same_points(&archived(&server.settings()), &points);
    assert_eq!(server.count_objects_and_uploads(), [4, 1]);

    assert_eq!(archive(&store, &server.settings())["files_written"], 1);
    assert_eq!(server.count_objects_and_uploads(), [3, 0]);
    points.splice(2..2, late);
    assert!(archived(&server.settings()) == points);

    // conda-forge's httpfs extension is not signed, so DuckDB is given a copy of the objects.
    let copy = server.download();
    let root = copy.path().join("cold");
    assert_duckdb_reads(root.to_str().unwrap(), day);
    assert_eq!(
        duckdb(&format!("SELECT count(*) AS rows FROM read_parquet('{}/*/*')", root.display()))[0]["rows"],
        131 + 200
    );
}

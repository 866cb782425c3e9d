//! The explorer page and its strip's route. tests/browser/explorer.py has the steps of each browser test.

use serde_json::json;

use crate::rig::{self, HOUR, MILLISECOND, eventually, now, python, run};

/// With a `token`, the daemon asks for it.
fn in_chromium(scenario: &str, token: &str) {
    let (_store, daemon) = rig::start(&[("auth.token", token)]);
    let mut script = python("browser/explorer.py");
    script.args([scenario, &daemon.url("/"), token]).env("SUITE_BINARY", rig::tidegate(&[]).get_program());
    run(&mut script).succeeded();
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn an_empty_store_shows_a_curl_line_that_fills_it() {
    in_chromium("first_use", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn what_is_chosen_is_drawn_and_kept_in_the_url() {
    in_chromium("choosing", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn histograms_are_a_heatmap_with_percentiles() {
    in_chromium("heatmap", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn the_chart_has_axes_hover_values_and_zoom() {
    in_chromium("reading", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn names_stay_text_and_extremes_fit() {
    in_chromium("awkward_data", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn promql_is_drawn_or_listed_and_kept_in_the_url() {
    in_chromium("promql", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn an_error_is_marked_in_the_expression() {
    in_chromium("errors", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn names_are_completed_with_the_quotes_they_need() {
    in_chromium("completion", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn times_are_local() {
    in_chromium("local_time", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn silent_series_are_listed_and_lead_to_their_points() {
    in_chromium("silent", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn series_are_counted_by_metric_and_label() {
    in_chromium("cardinality", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn names_stay_text_in_every_view() {
    in_chromium("awkward_names", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn the_strip_follows_the_daemon() {
    in_chromium("strip", "");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn a_browser_logs_in_with_the_token_as_its_password() {
    in_chromium("with_token", "a-token-for-the-browser");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn a_link_signs_a_browser_in_once_until_it_signs_out() {
    in_chromium("with_code", "a-token-for-the-browser");
}

#[test]
#[ignore = "needs Chromium: scripts/test --all"]
fn events_are_marked_as_text_and_reached_by_keyboard() {
    in_chromium("events", "");
}

#[test]
fn the_page_may_load_only_the_daemons_own_files() {
    let (_store, daemon) = rig::start(&[]);
    let page = daemon.get("/?metric=cpu").is(200);
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'self';"));
    daemon.get("/explorer/main.js").is(200);
    daemon.get("/explorer/..%2FCargo.toml").fails_with(404, &["no such file"]);
}

#[test]
fn every_script_and_style_sheet_is_served() {
    // The page needs them in order to sign in.
    let (_store, daemon) = rig::start(&[("auth.token", "t")]);
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/http/explorer")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".js") || name.ends_with(".css") {
            daemon.get(&format!("/explorer/{name}")).is(200);
        }
    }
}

/// The lines of a table in source code, between the line that has `heading` and the one that closes it.
fn rows_of<'a>(source: &'a str, heading: &str) -> Vec<&'a str> {
    let rest = source.lines().skip_while(|line| !line.contains(heading)).skip(1);
    rest.take_while(|line| line.starts_with(' ')).collect()
}

#[test]
fn the_page_completes_every_function_and_aggregator() {
    let check = |rust: &str, heading: &str| {
        let script = include_str!("../../src/http/explorer/functions.js");
        let known: Vec<_> = rows_of(rust, heading).into_iter().filter_map(|row| row.split('"').nth(1)).collect();
        let rows = rows_of(script, heading);
        let offered: Vec<_> = rows.into_iter().filter_map(|row| row.trim().split(':').next()).collect();
        assert!(!known.is_empty(), "{heading} was not found");
        assert_eq!(offered, known);
    };
    check(include_str!("../../src/promql/functions.rs"), " FUNCTIONS");
    check(include_str!("../../src/promql/operators.rs"), " AGGREGATORS");
}

#[test]
fn the_status_counts_points_and_names_skewed_series() {
    let (_store, daemon) = rig::start(&[]);
    let before = now();
    daemon.write(format!("good v=1\nfast,host=a v=1 {}", before + HOUR));
    daemon.post("/write?on_skew=reject&precision=ns", "slow v=1 1").is(400);
    eventually("Redis's figures", || daemon.get("/v1/status").json()["redis"]["memory_used_bytes"] != 0);
    let status = daemon.get("/v1/status").is(200).json();
    assert!((before / MILLISECOND..=now() / MILLISECOND).contains(&status["time"].as_i64().unwrap()));
    assert_eq!(status["points_accepted"], 2);
    let [fast, slow] = status["skewed"].as_array().unwrap().as_slice() else { panic!("{status}") };
    assert_eq!((&fast["metric"], &fast["labels"]), (&json!("fast"), &json!({"host": "a"})));
    assert!((3500..=3600).contains(&fast["offset_seconds"].as_i64().unwrap()), "{fast}");
    assert!(slow["offset_seconds"].as_i64().unwrap() < -1_000_000_000, "{slow}");
}

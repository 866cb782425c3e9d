//! `[[retention.rules]]`

use std::collections::BTreeSet;

use serde_json::json;

use crate::delete::values;
use crate::rig::{DAY, HOUR, Settings, Signal, Store, assert_mentions, days_ago, run, tidegate, yesterday};

const RULES: Settings = &[(
    "retention.rules",
    r#"[{ match = 'm{kind="billing"}', raw = "40d", rollups = "1h:7y" }, { match = '{kind!=""}', raw = "2d", rollups = "" }]"#,
)];

fn three_kinds(time: i64) -> String {
    format!("m v=1i {time}\nm,kind=billing v=2i {time}\nm,kind=debug v=3i {time}")
}

/// How many days after yesterday's end the raw points and the tiers expire.
fn days_kept(store: &Store) -> BTreeSet<i64> {
    let segments = store.all_segments().into_iter().filter(|segment| segment.content() != "listing");
    let ends = segments.map(|segment| segment.until()).chain(store.expiries(&["ts:*ms:*"]).into_values());
    ends.map(|end| (end - days_ago(0)) / DAY).filter(|&days| days != 90).collect()
}

#[test]
fn each_series_expires_by_the_first_rule_that_matches() {
    let store = Store::under_test();
    store.write(RULES, three_kinds(yesterday()));
    store.compact(&[]);
    assert_eq!(days_kept(&store), [2, 7, 40, 730, 2556].into());
    store.assert_only_meta_lasts();

    // A daemon that is not given the rules follows the store's.
    let daemon = store.daemon(&[]);
    daemon.post("/write?on_skew=reject", three_kinds(days_ago(20))).fails_with(400, &["line 1", "retention.raw"]);
    assert_eq!(values(&daemon, ""), json!([1, 2, 2, 3]));
    let report = run(store.command(&[]).arg("doctor")).succeeded();
    assert_mentions(&report, &[r#"m{kind="billing"}"#, "40d"]);
}

#[test]
fn a_new_rule_lengthens_stored_data_at_once_and_shortens_it_only_with_consent() {
    let store = Store::under_test();
    store.write(&[], three_kinds(yesterday()));
    store.compact(&[]);
    drop(store.daemon(RULES));
    store.delete("ts:lease:*");
    store.compact(&[]);
    assert_eq!(days_kept(&store), [7, 40, 730, 2556].into());

    run(store.command(RULES).args(["doctor", "--fix", "--yes"])).succeeded();
    store.compact(&[]);
    assert_eq!(days_kept(&store), [2, 7, 40, 730, 2556].into());
    assert_eq!(values(&store.daemon(&[]), "step=1h&agg=sum"), json!([1, 2, 3]));
}

#[test]
fn a_bad_rule_is_named() {
    for (rule, cause) in [
        (r#"{ match = "m{", raw = "1d" }"#, "not a selector"),
        (r#"{ match = "m", keep = "1d" }"#, "keep"),
        (r#"{ match = "m", rollups = "7h:1y" }"#, "does not divide"),
        (r#"{ raw = "1d" }"#, "match"),
    ] {
        let error = run(tidegate(&[("retention.rules", &format!("[{rule}]"))]).arg("check-config")).failed();
        assert_mentions(&error, &["retention.rules", cause]);
    }
}

#[test]
fn a_tier_is_whole_though_the_series_has_no_finer_one() {
    let store = Store::under_test();
    let rules: Settings = &[("retention.rules", r#"[{ match = "m", rollups = "1d:10y" }]"#)];
    for hour in [1, 5, 9] {
        store.write(rules, format!("m v={hour}i {0}\nother v=1i {0}", days_ago(2) + hour * HOUR));
        store.compact(&[]);
    }
    store.lose_raw_points();
    assert_eq!(values(&store.daemon(&[]), "step=1d&agg=sum"), json!([15]));
}

#[test]
fn a_series_that_gains_a_tier_is_rolled_up() {
    for new_rules in ["[]", r#"[{ match = '{kind="debug"}', rollups = "1h:1y" }]"#] {
        let store = Store::under_test();
        let lines = (0..40).map(|n| format!("other,n={n} v=1i {}\n", yesterday()));
        let rules = r#"[{ match = '{kind="debug"}', rollups = "" }]"#;
        store.write(&[("retention.rules", rules)], String::from_iter(lines) + &three_kinds(yesterday()));
        store.compact(&[]);
        drop(store.daemon(&[("retention.rules", new_rules)]));
        store.delete("ts:lease:*");
        store.compact(&[]);
        store.lose_raw_points();
        assert_eq!(values(&store.daemon(&[]), "step=1h&agg=sum"), json!([1, 2, 3]));
    }
}

#[test]
fn a_series_without_tiers_is_found_in_the_archive_and_a_long_rule_does_not_keep_backfill_in_redis() {
    let store = Store::under_test();
    let folder = tempfile::TempDir::new().unwrap();
    let url = format!("file://{}", folder.path().display());
    let mut daemon = store.daemon(&[RULES[0], ("archive.url", &url)]);
    for day in [days_ago(20), days_ago(21)] {
        daemon.post("/write?on_skew=backfill", format!("m v=1i {day}\nm,kind=debug v=3i {day}")).is(204);
    }
    daemon.stop(Signal::TERM);
    run(store.command(&[]).arg("archive")).succeeded();
    assert!(store.all_segments().is_empty());
    let daemon = store.daemon(&[]);
    assert_eq!([values(&daemon, ""), values(&daemon, "step=1h&agg=sum")], [json!([1, 1, 3, 3]), json!([1, 1, 3, 3])]);
}

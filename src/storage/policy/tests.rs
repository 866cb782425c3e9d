use super::*;
use crate::config::Given;
use crate::model::time::Width;

const NOON: i64 = 20_000 * DAY + 12 * time::HOUR;

fn given(raw: &str, rollups: &str) -> Config {
    let mut config = Config { given: Given { raw: true, rollups: true, ..Given::default() }, ..Config::default() };
    config.retention.raw = raw.parse().unwrap();
    config.retention.rollups = rollups.parse().unwrap();
    config
}

#[test]
fn a_former_retention_holds_for_its_buckets_until_they_have_expired() {
    let mut policy = Policy::new(&given("30d", "1m:90d"));
    policy.apply(&given("7d", "1h:1y"), Authority::Replace, NOON);
    let today = Width::Day.bucket(NOON);
    let tomorrow = Width::Day.bucket(NOON + DAY);
    assert_eq!([policy.raw_of(today), policy.raw_of(tomorrow)], [30 * DAY, 7 * DAY]);
    assert_eq!([today, tomorrow].map(|day| policy.tiers_of(day).to_string()), ["1m:90d,1h:1y", "1h:1y"]);

    policy.forget_expired(NOON + 31 * DAY);
    assert_eq!(policy.longest_raw(), 30 * DAY);
    policy.forget_expired(NOON + 40 * DAY);
    assert_eq!(policy.longest_raw(), 7 * DAY);
    assert_eq!(policy.all_tiers().to_string(), "1m:90d,1h:1y");
    assert_eq!(serde_json::from_value::<Policy>(serde_json::json!(policy)).unwrap(), policy);
    policy.forget_expired(NOON + 100 * DAY);
    assert!(!policy.has_former());
}

#[test]
fn a_shorter_archive_retention_spares_the_days_before_it_even_those_of_another_store() {
    let with = |archive: &str| {
        let mut config = given("7d", "");
        config.archive.url = "file:///archive".parse().unwrap();
        config.archive.retention = archive.parse().unwrap();
        config.given.archive_retention = true;
        config
    };
    let around_noon =
        |policy: &Policy| [NOON, NOON + DAY].map(|time| policy.archive_retention_of(Width::Day.bucket(time)));
    let mut first = Policy::new(&given("7d", "1h:1y"));
    first.apply(&with("90d"), Authority::Extend, NOON - DAY);
    assert_eq!(around_noon(&first), [Some(90 * DAY); 2]);
    first.apply(&with("1d"), Authority::Replace, NOON);
    assert_eq!(around_noon(&first), [Some(90 * DAY), Some(7 * DAY)]);

    let mut second = Policy::new(&with("30d"));
    second.inherit(&first, NOON);
    assert_eq!(around_noon(&second), [Some(90 * DAY), Some(30 * DAY)]);
    assert_eq!(second.tiers_of(Width::Day.bucket(NOON - DAY)).to_string(), "1h:1y");
    second.inherit_unknown(&[].into(), NOON);
    second.forget_expired(NOON + 1000 * DAY);
    assert_eq!(around_noon(&second), [None, Some(30 * DAY)]);
}

#[test]
fn a_series_keeps_the_longest_that_its_first_rule_has_ever_given_a_bucket() {
    let with = |rules: serde_json::Value| {
        let mut config = given("7d", "1h:1y");
        config.retention.rules = serde_json::from_value(rules).unwrap();
        config.given.rules = true;
        config
    };
    let first = serde_json::json!([{"match": "a{x='1'}", "raw": "1d"}, {"match": "a", "raw": "30d", "rollups": ""}]);
    let mut policy = Policy::new(&with(first));
    let days = |policy: &Policy, time| {
        ["a,x=1", "a", "b"].map(|series| policy.of_series(series).raw_of(Width::Day.bucket(time)) / DAY)
    };
    assert_eq!(days(&policy, NOON), [1, 30, 7]);
    assert_eq!(["a,x=1", "a"].map(|series| policy.of_series(series).all_tiers().to_string()), ["1h:1y", ""]);

    let old_class = policy.class_of("a,x=1");
    let second = with(serde_json::json!([{"match": "b", "raw": "2d"}]));
    policy.apply(&second, Authority::Extend, NOON);
    assert_eq!(days(&policy, NOON + DAY), [1, 30, 7]);
    policy.apply(&second, Authority::Replace, NOON);
    assert_eq!([days(&policy, NOON), days(&policy, NOON + DAY)], [[7, 30, 7], [7, 7, 2]]);
    assert_eq!(policy.of_class(old_class.as_ref()).longest_raw(), 30 * DAY);
    assert_eq!(serde_json::from_value::<Policy>(serde_json::json!(policy)).unwrap(), policy);
}

#[test]
fn daemons_that_disagree_do_not_make_the_record_grow() {
    let mut policy = Policy::new(&given("30d", ""));
    for restart in 0..100 {
        let raw = if restart % 2 == 0 { "7d" } else { "30d" };
        policy.apply(&given(raw, ""), Authority::Replace, NOON + restart);
    }
    assert_eq!(policy.former.len(), 1);
}

#[test]
fn a_store_outlives_a_newer_record_in_an_emptied_redis() {
    let old = Policy { created_at: 1, ..Policy::new(&given("30d", "")) };
    let new = Policy { created_at: 2, ..Policy::new(&given("7d", "")) };
    let survivor = old.reconciled(&new, NOON);
    assert_eq!(survivor.id, old.id);
    assert_eq!(survivor.raw(), 30 * DAY);
    assert_eq!(new.reconciled(&survivor, NOON), survivor);
}

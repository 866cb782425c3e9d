//! Redis goes away, or comes back empty.

use serde_json::json;
use tempfile::TempDir;

use super::client::error_of;
use super::{Client, DAY, NO_KEY, days_ago, over_http, past_hour, serve, start};
use crate::rig::{MILLISECOND, Store, eventually};

#[test]
fn without_redis_only_samples_that_replace_others_are_spooled() {
    let mut store = Store::under_test_with(&["--appendonly", "yes", "--appendfsync", "always"]);
    let spool = TempDir::new().unwrap();
    let daemon = serve(&store, &[("spool.dir", spool.path().to_str().unwrap())]);
    let mut client = Client::to(&daemon);
    let time = past_hour();
    client.call("TS.CREATE last DUPLICATE_POLICY LAST");
    client.call(format!("TS.ADD blocking {time} 1"));
    client.call(format!("TS.INCRBY hits 1 TIMESTAMP {time}"));
    client.call(format!("TS.ADD last {time} 1"));

    store.kill();
    client.call(format!("TS.MADD last {time} 2 last {} 3", time + 1));
    for command in ["TS.ADD blocking * 2", "TS.INCRBY hits 100", "TS.ADD new * 1", "DEL last", "TS.GET last"] {
        client.refused(command, "TRYAGAIN");
    }
    client.call(format!("TS.ADD last {} 4", time + 1));
    assert_eq!(client.call("PING"), "PONG");

    store.revive();
    daemon.drain();
    eventually("reads to be answered", || error_of(&client.ask("TS.GET last")).is_empty());
    assert_eq!(client.range("last"), [(time, 2.0), (time + 1, 4.0)]);
    assert_eq!(client.range("blocking"), [(time, 1.0)]);
    client.call(format!("TS.INCRBY hits 1 TIMESTAMP {}", time + 1));
    assert_eq!(client.range("hits"), [(time, 1.0), (time + 1, 2.0)]);
    assert_eq!(client.keys("*"), ["blocking", "hits", "last"]);
    store.assert_only_meta_lasts();
}

#[test]
fn an_increment_refused_while_redis_is_frozen_does_not_count_later() {
    let (mut store, _daemon, mut client) = start(&[]);
    client.call("TS.INCRBY hits 1");
    store.freeze();
    client.refused("TS.INCRBY hits 100", "TRYAGAIN");
    store.thaw();
    eventually("an increment to be taken", || client.ask("TS.INCRBY hits 1").is_i64());
    assert_eq!(client.newest("hits").1, 2.0);
}

#[test]
fn a_counter_goes_on_from_its_series_when_a_daemon_died_before_noting_the_newest_sample() {
    let (store, daemon, mut client) = start(&[]);
    let time = past_hour();
    client.call(format!("TS.INCRBY hits 5 TIMESTAMP {time}"));
    // Such a daemon leaves a sample that the note lacks, and no epoch.
    daemon.write(format!("hits value=7 {}", (time + 1) * MILLISECOND));
    store.delete("ts:*rts*:epoch");

    client.call(format!("TS.INCRBY hits 1 TIMESTAMP {}", time + 2));
    assert_eq!(client.range("hits"), [(time, 5.0), (time + 1, 7.0), (time + 2, 8.0)]);
}

#[test]
fn keys_start_afresh_when_redis_is_emptied() {
    let (store, daemon, mut client) = start(&[]);
    let time = past_hour();
    let add_old = format!("TS.ADD long {} 1 RETENTION {}", days_ago(20), 60 * DAY);
    client.call(&add_old);
    client.call("TS.INCRBY hits 5");
    client.call("TS.CREATE last DUPLICATE_POLICY LAST LABELS room hall");
    client.call(format!("TS.ADD last {time} 1"));

    store.flush_all();
    eventually("reads to be answered", || error_of(&client.ask("TS.GET last")) == NO_KEY);
    eventually("a write to be taken", || client.ask(format!("TS.ADD last {time} 2")) == time);
    client.call("TS.INCRBY hits 1");
    client.call(&add_old);
    assert_eq!(over_http(&daemon, "metric=last"), [(json!({}), time, 2.0)]);
    assert_eq!(client.newest("hits").1, 1.0);
    assert_eq!(client.range("long"), [(days_ago(20), 1.0)]);
    assert_eq!(client.keys("*"), ["hits", "last", "long"]);
    store.assert_only_meta_lasts();
}

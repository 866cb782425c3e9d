//! `DEL`, `TS.DEL` and expiry, as the rest of the daemon sees them.

use serde_json::json;

use super::{HOUR, NO_KEY, days_ago, over_http, past_hour, start, values_over_http};
use crate::delete::delete;
use crate::events;
use crate::rig::{MILLISECOND, assert_mentions, eventually_eq};

#[test]
fn deletes_reach_http_and_rollups_and_spare_an_agents_series_with_more_labels() {
    let (store, daemon, mut client) = start(&[]);
    let day = days_ago(2);
    client.call("TS.CREATE temp LABELS room hall");
    client.call(format!("TS.MADD temp {day} 1 temp {} 2 temp {} 4", day + 1, day + HOUR));
    daemon.write(format!("temp,room=hall,sensor=x value=100 {}", (day + 1) * MILLISECOND));
    store.compact(&[]);

    assert_eq!(client.call(format!("TS.DEL temp {} {}", day + 1, day + HOUR - 1)), 1);
    assert_eq!(values_over_http(&daemon, "metric=temp"), [1.0, 4.0, 100.0]);
    assert_eq!(values_over_http(&daemon, "metric=temp&step=1d&agg=sum"), [5.0, 100.0]);
    client.call(format!("TS.ADD temp {} 8", day + 1));
    assert_eq!(values_over_http(&daemon, "metric=temp&step=1d&agg=sum"), [13.0, 100.0]);

    assert_eq!(client.call("DEL temp"), 1);
    assert_eq!(over_http(&daemon, "metric=temp"), [(json!({"room": "hall", "sensor": "x"}), day + 1, 100.0)]);
    assert_eq!(values_over_http(&daemon, "metric=temp&step=1d&agg=sum"), [100.0]);
    assert_eq!(client.keys("*"), ["temp,room=hall,sensor=x"]);
    store.assert_only_meta_lasts();
}

#[test]
fn deletes_spare_a_series_that_an_agent_wrote_first() {
    let (_store, daemon, mut client) = start(&[]);
    let time = past_hour();
    daemon.write(format!("temp,room=hall value=100 {}", time * MILLISECOND));
    client.call(format!("TS.ADD temp {} 1 LABELS room hall", time + 1));

    client.refused("TS.DEL temp - +", "ERR TSDB: the samples stay");
    client.refused("DEL temp", "ERR TSDB: the samples stay");
    assert_eq!(values_over_http(&daemon, "metric=temp"), [100.0, 1.0]);
    assert_eq!(client.keys("*"), ["temp,room=hall"]);
}

#[test]
fn each_delete_leaves_an_audit_event() {
    let (_store, daemon, mut client) = start(&[]);
    let time = past_hour();
    client.call(format!("TS.ADD trimmed {time} 1"));
    client.call(format!("TS.ADD removed {time} 1"));
    assert_eq!(client.call("TS.DEL trimmed - +"), 1);
    assert_eq!(client.call("DEL removed"), 1);
    assert_eq!(client.call("DEL missing"), 0);
    eventually_eq(|| events::texts(&daemon, "kind=audit").len(), 2);
    assert_mentions(&events::texts(&daemon, "kind=audit").concat(), &["trimmed", "removed"]);
}

#[test]
fn the_points_of_an_expired_key_go_without_any_command() {
    let (_store, daemon, mut client) = start(&[]);
    let time = past_hour();
    for key in ["brief", "spared"] {
        client.call(format!("TS.ADD {key} {time} 1"));
    }
    client.pipeline(&["PEXPIRE spared 900", "PERSIST spared", "PEXPIRE brief 1000"].map(String::from));
    eventually_eq(|| values_over_http(&daemon, "metric=brief"), Vec::new());
    client.refused("TS.GET brief", NO_KEY);
    assert_eq!(client.range("spared"), [(time, 1.0)]);
}

#[test]
fn a_key_goes_on_from_what_the_delete_command_has_left() {
    let (store, _daemon, mut client) = start(&[]);
    let time = past_hour();
    client.call(format!("TS.INCRBY hits 5 TIMESTAMP {time}"));
    client.call(format!("TS.INCRBY hits 9000 TIMESTAMP {}", time + 10));
    delete(&store, "hits", (time + 10) * MILLISECOND, (time + 20) * MILLISECOND);

    assert_eq!(client.newest("hits"), (time, 5.0));
    client.call(format!("TS.INCRBY hits 1 TIMESTAMP {}", time + 5));
    client.call(format!("TS.ADD hits {} 7", time + 10));
    assert_eq!(client.range("hits"), [(time, 5.0), (time + 5, 6.0), (time + 10, 7.0)]);
}

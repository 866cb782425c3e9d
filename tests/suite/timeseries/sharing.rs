//! Keys are series for the rest of the daemon, and agents' series are keys.

use serde_json::{Value, json};

use super::{Client, NO_KEY, SECOND, over_http, past_hour, start, values_over_http};
use crate::relabel::rules_file;
use crate::rig::{Daemon, MILLISECOND, encode};

const READ_ONLY: &str = "ERR TSDB: the key is read-only";

/// The labels and the value of each result of an instant query.
#[track_caller]
fn promql(daemon: &Daemon, query: &str, time: i64) -> Value {
    let reply = daemon.get(&format!("/api/v1/query?query={}&time={}", encode(query), time / SECOND)).is(200).json();
    reply["data"]["result"].as_array().unwrap().iter().map(|each| json!([each["metric"], each["value"][1]])).collect()
}

#[test]
fn samples_are_points_for_http_and_promql() {
    let (_store, daemon, mut client) = start(&[]);
    let time = past_hour();
    client.call(format!("TS.ADD temp:hall {time} 21.5 LABELS floor 1"));
    assert_eq!(over_http(&daemon, "metric=temp:hall"), [(json!({"floor": "1"}), time, 21.5)]);
    assert_eq!(promql(&daemon, "temp:hall", time), json!([[{"__name__": "temp:hall", "floor": "1"}, "21.5"]]));

    // These two differ in nothing but their keys.
    for (key, value) in [("meter:1", 3), ("meter:2", 4)] {
        client.call(format!("TS.ADD {key} {time} {value} LABELS __name__ power site north"));
    }
    let labels = |key| json!({"__key__": key, "site": "north"});
    assert_eq!(over_http(&daemon, "metric=power"), [(labels("meter:1"), time, 3.0), (labels("meter:2"), time, 4.0)]);
    assert_eq!(promql(&daemon, "sum by (site) (power)", time), json!([[{"site": "north"}, "7"]]));
    assert_eq!(client.call("TS.QUERYINDEX __name__=power"), json!(["meter:1", "meter:2"]));
    assert_eq!(client.info("meter:1")["labels"], json!([["__name__", "power"], ["site", "north"]]));
    assert_eq!(client.keys("*"), ["meter:1", "meter:2", "temp:hall"]);
    assert_eq!([daemon.counted("accepted", "resp"), daemon.counted("stored", "resp")], [3, 3]);
}

#[test]
fn each_numeric_field_of_an_agent_is_a_key_that_can_only_be_read() {
    let (_store, daemon, mut client) = start(&[]);
    let time = past_hour();
    let [first, second] = [time, time + SECOND].map(|time| time * MILLISECOND);
    daemon.write(format!(
        "cpu,host=a idle=90i,user=2.5,state=\"ok\" {first}\ncpu,host=a idle=80i {second}\n\
         cpu,host=b idle=70i {first}\ndisk.io,host=a value=7 {first}"
    ));

    let of_a = ["cpu_idle,host=a", "cpu_user,host=a", "disk_io,host=a"];
    assert_eq!(client.call("TS.QUERYINDEX host=a"), json!(of_a));
    assert_eq!(client.keys("*=a"), of_a);
    for name in ["disk.io", "disk_io"] {
        assert_eq!(client.call(format!("TS.QUERYINDEX __name__={name}")), json!(["disk_io,host=a"]));
    }
    assert_eq!(client.range("cpu_idle,host=a"), [(time, 90.0), (time + SECOND, 80.0)]);
    assert_eq!(client.range("disk_io,host=a"), [(time, 7.0)]);
    assert_eq!(client.newest("cpu_user,host=a"), (time, 2.5));
    assert_eq!(client.call("TYPE cpu_idle,host=a"), "TSDB-TYPE");
    assert_eq!(client.call("TYPE cpu_state,host=a"), "none");
    client.refused("TS.RANGE cpu_state,host=a - +", NO_KEY);
    assert_eq!(
        client.call("TS.MGET FILTER __name__=cpu_idle"),
        json!([["cpu_idle,host=a", [], [time + SECOND, "80"]], ["cpu_idle,host=b", [], [time, "70"]]])
    );
    assert_eq!(
        client.call("TS.MRANGE - + WITHLABELS FILTER __name__=cpu_idle host!=a"),
        json!([["cpu_idle,host=b", [["__name__", "cpu_idle"], ["host", "b"]], [[time, "70"]]]])
    );
    let grouped = client.call("TS.MRANGE - + FILTER __name__=cpu_idle GROUPBY __name__ REDUCE sum");
    assert_eq!(grouped[0][2], json!([[time, "160"], [time + SECOND, "80"]]));

    for command in ["TS.ADD KEY * 1", "TS.INCRBY KEY 1", "TS.ALTER KEY LABELS a b", "TS.DEL KEY - +", "DEL KEY"] {
        client.refused(command.replace("KEY", "cpu_idle,host=a"), READ_ONLY);
    }
    client.refused("TS.CREATE cpu_idle,host=a", "ERR TSDB: key already exists");
    assert_eq!(daemon.points("cpu").len(), 3);
}

#[test]
fn the_series_of_a_key_are_listed_only_under_that_key() {
    let (_store, daemon, mut client) = start(&[]);
    let time = past_hour();
    for (key, name) in [("temp", ""), ("probe:1", "__name__ heat")] {
        client.call(format!("TS.ADD {key} {time} 1 LABELS room hall {name}"));
        client.call(format!("TS.ALTER {key} LABELS room attic {name}"));
        client.call(format!("TS.ADD {key} {} 2", time + 1));
    }
    daemon.write(format!("temp,room=hall,sensor=x value=3 {}", time * MILLISECOND));

    assert_eq!(client.keys("*"), ["probe:1", "temp", "temp,room=hall,sensor=x"]);
    assert_eq!(client.call("TS.QUERYINDEX room=hall"), json!(["temp,room=hall,sensor=x"]));
    let both = json!([[time, "1"], [time + 1, "2"]]);
    assert_eq!(client.call("TS.MRANGE - + FILTER room=attic"), json!([["probe:1", [], both], ["temp", [], both]]));
    assert_eq!(client.call("EXISTS temp,room=hall temp,room=attic"), 0);
}

#[test]
fn each_database_has_its_own_keys() {
    let (_store, daemon, mut zero) = start(&[]);
    let mut one = Client::to(&daemon);
    one.call("SELECT 1");
    let time = past_hour();
    zero.call(format!("TS.ADD temp {time} 10 LABELS room hall"));
    one.refused("TS.GET temp", NO_KEY);
    one.call(format!("TS.ADD temp {time} 11 LABELS room hall"));
    one.call(format!("TS.ADD extra {time} 12 LABELS room hall"));

    assert_eq!([zero.range("temp"), one.range("temp")], [[(time, 10.0)], [(time, 11.0)]]);
    assert_eq!(zero.keys("*"), ["temp"]);
    assert_eq!(one.keys("*"), ["extra", "temp"]);
    assert_eq!(zero.call("TS.QUERYINDEX room=hall"), json!(["temp"]));
    assert_eq!(values_over_http(&daemon, "metric=temp&match=__db__%3D1"), [11.0]);

    assert_eq!(zero.call("DEL temp extra"), 1);
    assert_eq!(one.range("temp"), [(time, 11.0)]);
    assert_eq!(one.range("extra"), [(time, 12.0)]);
}

#[test]
fn relabelling_rules_change_the_series_and_leave_the_key() {
    let (_file, path) = rules_file(
        "- {action: drop, source_labels: [__name__], regex: debug.*}\n\
         - {source_labels: [__name__], regex: old_(.*), target_label: __name__}\n\
         - {action: labeldrop, regex: request}",
    );
    let (_store, daemon, mut client) = start(&[("ingest.relabel_file", &path)]);
    let time = past_hour();
    client.call(format!("TS.ADD old_temp {time} 1 LABELS room hall request 17"));
    assert_eq!(over_http(&daemon, "metric=temp"), [(json!({"__key__": "old_temp", "room": "hall"}), time, 1.0)]);
    assert_eq!(client.range("old_temp"), [(time, 1.0)]);
    assert_eq!(client.call("TS.QUERYINDEX request=17"), json!(["old_temp"]));

    assert_eq!(client.call(format!("TS.ADD debug_depth {time} 1")), time);
    assert_eq!(client.range("debug_depth"), []);
    assert_eq!((daemon.everything().len(), daemon.counted("dropped", "resp")), (1, 1));
    assert_eq!(client.keys("*"), ["debug_depth", "old_temp"]);
}

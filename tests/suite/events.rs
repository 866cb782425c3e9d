//! `/v1/events`, its streams, and the audit events.

use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::auth::{entry, tokens_file};
use crate::rig::{
    DAY, Daemon, HOUR, MILLISECOND, MINUTE, Redis, SECOND, Signal, Store, assert_mentions, days_ago, encode,
    eventually_eq, gzip, now, recent, rfc3339, run, start, yesterday,
};

type Entries = Vec<(String, Vec<String>)>;

fn event(text: impl ToString, time: i64) -> Value {
    json!({"text": text.to_string(), "timestamp": time})
}

#[track_caller]
fn post(daemon: &Daemon, events: &[Value]) {
    let receipt = daemon.post("/v1/events", json!(events).to_string()).is(200).json();
    assert_eq!(receipt, json!({"accepted": events.len(), "rejected": 0, "errors": []}));
}

/// The events of every page.
#[track_caller]
pub fn read(daemon: &Daemon, parameters: &str) -> Vec<Value> {
    let mut events = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = daemon.get(&format!("/v1/events?{parameters}&cursor={cursor}")).is(200).json();
        events.extend(page["events"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { return events };
        cursor = next.into();
    }
}

#[track_caller]
pub fn texts(daemon: &Daemon, parameters: &str) -> Vec<String> {
    read(daemon, parameters).iter().map(|event| event["text"].as_str().unwrap().into()).collect()
}

fn stream_of(time: i64) -> String {
    format!("ts:ev:{}", rfc3339(time)[..10].replace('-', ""))
}

fn server_of<'a>(store: &'a Store, key: &str) -> &'a Redis {
    store.primaries().find(|server| !server.keys(key).is_empty()).unwrap()
}

fn length(store: &Store, stream: &str) -> usize {
    server_of(store, stream).call(&["XLEN", stream])
}

#[test]
fn an_event_is_a_plain_entry_that_a_consumer_group_gets_even_if_it_is_late() {
    let (store, daemon) = start(&[]);
    let time = yesterday() + 12 * HOUR;
    let millis = time / MILLISECOND;
    let deploy = json!({"text": "released 1.4", "kind": "deploy", "labels": {"app": "shop"}, "timestamp": millis});
    daemon.post("/v1/events", deploy.to_string()).is(200);
    assert_eq!(daemon.get("/v1/events").json(), json!({"events": [deploy], "next": null}));

    let stream = stream_of(time);
    let server = server_of(&store, &stream);
    let entries: Entries = server.call(&["XRANGE", &stream, "-", "+"]);
    let fields = ["timestamp", &millis.to_string(), "kind", "deploy", "text", "released 1.4", "label.app", "shop"];
    assert_eq!(entries[0].1, fields);

    server.call::<()>(&["XGROUP", "CREATE", &stream, "chat", "$"]);
    post(&daemon, &[event("late", time - HOUR + 250)]);
    let delivered: Vec<(String, Entries)> = server.call(&["XREADGROUP", "GROUP", "chat", "a", "STREAMS", &stream, ">"]);
    assert_eq!(delivered[0].1[0].1[2..], ["nanos", "250", "kind", "", "text", "late"]);
    assert_eq!(texts(&daemon, ""), ["late", "released 1.4"]);

    // What was read can be posted as it is.
    post(&daemon, &read(&daemon, ""));
    assert_eq!(length(&store, &stream), 2);
    let expiry = days_ago(0) + 90 * DAY + 45 * MINUTE;
    assert_eq!(Vec::from_iter(store.expiries(&["ts:*ev:*"]).into_values()), [expiry; 2]);
    assert_eq!(daemon.counted("stored", "events"), 4);
}

#[test]
fn bodies_are_taken_as_people_send_them_and_a_bad_event_costs_only_itself() {
    let (_store, daemon) = start(&[]);
    let time = recent();
    let seconds = time / SECOND;
    daemon.post("/v1/events", format!("\u{feff}{{\"text\":\"é\\n<b>\",\"timestamp\":\"{seconds}\"}}\r\n")).is(200);
    let lines =
        format!("{}\n{}\n", json!({"text": "b", "timestamp": rfc3339(time + SECOND)}), event("c", time + MINUTE));
    daemon.request("POST", "/v1/events", &[("content-encoding", "gzip")], gzip(lines)).is(200);
    let timeless = r#"[{"text":"z"},{"text":"z"},{"text":"a","kind":null,"tags":{"n":1,"env":"x","none":""}}]"#;
    daemon.post("/v1/events?extra_label=env=prod", timeless).is(200);
    assert_eq!(texts(&daemon, ""), ["é\n<b>", "b", "c", "z", "z", "a"]);
    assert_eq!(read(&daemon, "match=n=1")[0]["labels"], json!({"n": "1", "env": "prod"}));

    let refused = |body: &str, cause| _ = daemon.post("/v1/events", body).fails_with(400, &[cause]);
    refused("", "empty");
    refused(r#"[{"text":"cut"},"#, "not JSON");
    refused(r#"{"kind":"deploy"}"#, "no \"text\"");
    refused(r#"{"text":5}"#, "not a string");
    refused(r#"{"text":"a","title":"b"}"#, "\"title\" is unknown");
    refused(r#"{"text":"a","kind":" AUD\u0049T"}"#, "tidegate's own");
    refused(r#"{"text":"a","labels":{"a":{}}}"#, "nested");
    refused(r#"{"text":"a","timestamp":"noon"}"#, "RFC 3339");
    refused(&event("a", now() - 91 * DAY).to_string(), "retention.events = 90d");
    refused(&event("a", now() + HOUR).to_string(), "clock.max_future");
    refused(&event("a".repeat(70_000), time).to_string(), "65536 bytes");
    refused(&json!({"text": "a", "labels": {"a": "a".repeat(17_000)}}).to_string(), "labels are longer");
    let receipt = daemon.post("/v1/events", r#"[7,{"text":"good"}]"#).is(200).json();
    assert_eq!([&receipt["accepted"], &receipt["rejected"]], [1, 1]);
    assert_mentions(receipt["errors"][0].as_str().unwrap(), &["event 1", "object"]);
    assert_eq!((read(&daemon, "").len(), daemon.refused("events", "skew")), (7, 2));

    daemon.get("/v1/events?cursor=abc").fails_with(400, &["cursor"]);
    daemon.get("/v1/events?metric=cpu").fails_with(400, &["not one of"]);
    daemon.request("DELETE", "/v1/events", &[], ()).fails_with(405, &["method"]);
}

#[test]
fn events_are_stored_once_by_two_daemons_whichever_key_was_lost() {
    let store = Store::under_test();
    let daemons = [store.daemon(&[]), store.daemon(&[])];
    let events = Vec::from_iter((0..450).map(|n| event(n, yesterday() + n / 3 * MINUTE)));
    let reversed = Vec::from_iter(events.iter().rev().cloned());
    let stream = stream_of(yesterday());
    let post_together = || {
        thread::scope(|scope| {
            for daemon in &daemons {
                scope.spawn(|| post(daemon, &events));
                scope.spawn(|| post(daemon, &reversed));
            }
        });
        assert_eq!((length(&store, &stream), read(&daemons[0], "").len()), (450, 450));
        store.assert_only_meta_lasts();
    };
    post_together();
    let expected = read(&daemons[0], "");
    for lost in ["ts:index-ev:*", "ts:ev:*"] {
        store.delete(lost);
        post_together();
    }
    store.delete("ts:index-ev:*");
    assert_eq!(read(&daemons[1], ""), expected);
    store.assert_only_meta_lasts();

    // Other programs may trim the stream, or add to it.
    let server = server_of(&store, &stream);
    server.call::<()>(&["XTRIM", &stream, "MAXLEN", "50"]);
    let foreign: String = server.call(&["XADD", &stream, "*", "timestamp", "noon", "note", "no event"]);
    assert_eq!(read(&daemons[0], "limit=7").len(), 50);
    server.call::<()>(&["XDEL", &stream, &foreign]);
    post_together();
}

#[test]
fn pages_are_in_time_order_and_stay_put_while_events_arrive() {
    let (store, daemon) = start(&[]);
    // Each hour has five events of the same instant.
    let time_of = |n: i64| days_ago(6) + n / 5 * HOUR;
    let numbered = |n: i64| {
        let kind = ["deploy", "incident", "note"][n as usize % 3];
        json!({"text": n.to_string(), "kind": kind, "labels": {"app": format!("a{}", n % 4)}, "timestamp": time_of(n)})
    };
    post(&daemon, &Vec::from_iter((0..600).map(|n| numbered(n * 277 % 600))));
    let all = read(&daemon, "");
    let times = Vec::from_iter(all.iter().map(|event| event["timestamp"].as_i64().unwrap() * MILLISECOND));
    assert_eq!(times, Vec::from_iter((0..600).map(time_of)));
    assert_eq!(read(&daemon, "limit=37"), all);
    assert_eq!(daemon.get("/v1/events?limit=600").json()["next"], Value::Null);

    let count = |parameters: &str| read(&daemon, &format!("{parameters}&limit=90")).len();
    assert_eq!([count("kind=deploy"), count("kind=deploy&kind=note"), count("kind=other")], [200, 400, 0]);
    assert_eq!([count("match=app=a1&kind=note"), count(&format!("match={}", encode("app!~a[01]")))], [50, 300]);
    let between = |from: i64, to: i64| count(&format!("from={from}&to={to}"));
    assert_eq!([between(time_of(115), time_of(120)), between(time_of(115) + 1, time_of(120) - 1)], [10, 0]);
    assert_eq!([count("from=-1h"), count("to=0"), count("from=2200-01-01")], [0; 3]);

    let first = daemon.get("/v1/events?limit=302").json();
    post(&daemon, &[event("earlier", time_of(0))]);
    store.delete("ts:index-ev:*");
    let rest = daemon.get(&format!("/v1/events?cursor={}", first["next"].as_str().unwrap())).json();
    assert_eq!(rest["events"], json!(all[302..]));
}

#[test]
fn a_write_that_redis_cannot_keep_is_to_be_sent_again() {
    let mut store = Store::replicated();
    let spool = TempDir::new().unwrap();
    let spool = ("spool.dir", spool.path().to_str().unwrap());
    let daemon = store.daemon(&[("redis.wait_replicas", "1"), ("storage.max_memory", "16MiB"), spool]);
    let body = event("a", recent()).to_string();
    daemon.post_with_retries("/v1/events", &body).is(200);
    assert_eq!(store.servers[1].call::<usize>(&["XLEN", &stream_of(recent())]), 1);

    // Even an event that the primary has already must wait for the replica.
    store.servers[1].signal(Signal::STOP);
    daemon.post("/v1/events", &body).fails_with(503, &["wait_replicas"]).asks_for_retry();
    store.servers[1].signal(Signal::CONT);

    store.servers[0].call::<()>(&["SETRANGE", "ballast", "20000000", "x"]);
    eventually_eq(|| daemon.post("/v1/events", &body).text().contains("storage.max_memory"), true);
    store.kill();
    daemon.post("/v1/events", &body).asks_for_retry();
    daemon.get("/v1/events").asks_for_retry();
}

#[test]
fn an_answer_warns_once_redis_has_evicted_keys() {
    let store = Store::single(&["--maxmemory-policy", "volatile-lru"]);
    let daemon = store.daemon(&[]);
    post(&daemon, &[event("a", recent())]);
    store.configure("maxmemory", "1");
    eventually_eq(|| store.keys("ts:ev:*").len(), 0);
    store.configure("maxmemory", "0");
    daemon.wait_until_ready();
    eventually_eq(|| daemon.get("/v1/events").text().contains("events may be missing"), true);
}

#[test]
fn a_token_has_its_scope_its_labels_and_its_quota() {
    let of_team =
        |team| entry(team, &format!("token-{team}"), "read,write") + &format!("labels = {{ team = '{team}' }}\n");
    let (_file, tokens) = tokens_file(&[of_team("a"), "quota = 2\n".into(), of_team("b")].concat());
    let (_store, daemon) = start(&[("auth.tokens_file", &tokens), ("auth.token", "token-all"), ("quota.window", "1h")]);
    let body = json!({"text": "same", "labels": {"team": "b"}, "timestamp": recent()}).to_string();
    for path in ["p=token-a&extra_label=team=b", "p=token-a", "p=token-b"] {
        daemon.post(&format!("/v1/events?{path}"), &body).is(200);
    }
    daemon.post("/v1/events?p=token-all", r#"{"text":"of nobody"}"#).is(200);
    let teams =
        |parameters| Value::from_iter(read(&daemon, parameters).iter().map(|event| event["labels"]["team"].clone()));
    assert_eq!(
        [teams("p=token-a"), teams("p=token-b"), teams("p=token-a&match=team=b")],
        [json!(["a"]), json!(["b"]), json!([])]
    );
    assert_eq!(read(&daemon, "p=token-all").len(), 3);
    daemon.post("/v1/events?p=token-a", &body).fails_with(503, &["quota"]);
}

#[test]
fn only_doctor_shortens_the_life_of_stored_events() {
    let store = Store::under_test();
    let days_kept = || {
        let expiries = store.expiries(&[&format!("ts:*ev:{}*", &stream_of(days_ago(5))["ts:ev:".len()..])]);
        Vec::from_iter(expiries.into_values().map(|expiry| (expiry - days_ago(4)) / DAY))
    };
    let post_with = |settings| {
        let mut daemon = store.daemon(settings);
        post(&daemon, &[event("a", days_ago(5)), event(now(), days_ago(5))]);
        daemon.stop(Signal::TERM);
    };
    for settings in [&[("retention.events", "30d")][..], &[], &[("retention.events", "2d")]] {
        post_with(settings);
        assert_eq!(days_kept(), [30; 2]);
    }
    let mut daemon = store.daemon(&[("retention.events", "200d")]);
    eventually_eq(days_kept, vec![200; 2]);
    daemon.stop(Signal::TERM);

    let doctor = |retention, arguments: &[&str]| {
        run(store.command(&[("retention.events", retention)]).arg("doctor").args(arguments))
    };
    let report: Value = serde_json::from_str(&doctor("200d", &["--json"]).stdout).unwrap();
    assert!(!report.to_string().contains("ev:"), "{report}");
    assert_mentions(&doctor("10d", &["--fix"]).failed(), &["retention.events = 10d", "2 keys", "--yes"]);
    assert_eq!(days_kept(), [200; 2]);
    store.delete("ts:*lease:*");
    doctor("10d", &["--fix", "--yes"]);
    assert_eq!(days_kept(), [10; 2]);
    assert_mentions(&texts(&store.daemon(&[]), "kind=audit")[0], &["doctor", "shorten the life of 2 keys"]);
}

#[test]
fn a_backup_has_the_events_and_deletes_migrations_and_restores_are_on_record() {
    let original = Store::standalone("open", &[]);
    let mut daemon = original.daemon(&[("retention.events", "200d")]);
    daemon.write("m,host=a v=1");
    let odd = json!({"text": "a\n\"b\"", "kind": "k", "labels": {"é": "=,"}, "timestamp": days_ago(150) + 7});
    post(&daemon, &[odd, event("second", yesterday())]);
    run(original.command(&[]).args(["delete", "m"])).succeeded();
    run(original.command(&[]).args(["delete", r#"m{host="a"}"#, "--yes"])).succeeded();
    daemon.stop(Signal::TERM);
    let packed = [("storage.layout", "packed")];
    run(original.command(&packed).arg("migrate")).succeeded();

    let folder = TempDir::new().unwrap();
    let back_up = || run(original.command(&packed).args(["backup", "--json"]).arg(folder.path()));
    assert_eq!([back_up().json()["files_copied"].clone(), back_up().json()["files_copied"].clone()], [3, 0]);
    let expected = read(&original.daemon(&packed), "");
    let actions = Vec::from_iter(expected.iter().map(|event| event["labels"]["action"].as_str()));
    assert_eq!(actions, [None, None, Some("delete"), Some("migrate")]);
    assert_mentions(expected[2]["text"].as_str().unwrap(), &["deleted 1 point of 1 series", r#"m{host="a"}"#]);

    let store = Store::under_test();
    let restore = || run(store.command(&[]).args(["restore", "--json"]).arg(folder.path())).json()["events"].clone();
    assert_eq!([restore(), restore()], [4, 0]);
    let daemon = store.daemon(&[]);
    assert_eq!(read(&daemon, "match=action!=restore"), expected);
    assert_eq!(read(&daemon, "kind=audit&match=action=restore").len(), 2);
    store.assert_only_meta_lasts();

    original.delete("ts:lease:*");
    original.delete(&stream_of(yesterday()));
    assert_mentions(&back_up().failed(), &["the store has lost"]);
}

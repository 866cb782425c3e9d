//! The password is a token, with its scope, its team and its quota. TLS is that of `http.listen`.

use std::fs;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use super::client::{encode, error_of, socket};
use super::{Client, LISTENER, NO_KEY, over_http, past_hour, start, values_over_http};
use crate::auth::{entry, tokens_file};
use crate::rig::{Authority, MILLISECOND, Signal, Store, assert_mentions, eventually};

const READS: [&str; 10] = [
    "TS.GET temp",
    "TS.RANGE temp - +",
    "TS.INFO temp",
    "TS.MGET FILTER room=hall",
    "TS.MREVRANGE - + FILTER room=hall",
    "TS.QUERYINDEX room=hall",
    "SCAN 0",
    "EXISTS temp",
    "TYPE temp",
    "TTL temp",
];
const WRITES: [&str; 11] = [
    "TS.CREATE new",
    "TS.ALTER temp LABELS room attic",
    "TS.ADD temp * 2",
    "TS.MADD temp * 2",
    "TS.INCRBY temp 1",
    "TS.CREATERULE temp new AGGREGATION sum 10",
    "TS.DELETERULE temp new",
    "TS.DEL temp - +",
    "DEL temp",
    "EXPIRE temp 0",
    "PERSIST temp",
];

#[test]
fn a_command_needs_a_current_token_with_its_scope() {
    let reader_entry = entry("board", "r-secret", "read");
    let (_file, path) = tokens_file(&(entry("agent", "w-secret", "write") + &reader_entry));
    let (_store, mut daemon, mut writer) = start(&[("auth.tokens_file", &path), ("log.level", "debug")]);
    let time = past_hour();
    for command in ["AUTH bad-secret", "AUTH default bad-secret", "HELLO 2 AUTH default bad-secret"] {
        writer.refused(command, "WRONGPASS");
    }
    for command in READS.iter().chain(&WRITES).chain(&["PING", "HELLO 3", "INFO", "MULTI", "w-secret"]) {
        writer.refused(command, "NOAUTH");
    }

    writer.call("HELLO 2 AUTH anyone w-secret");
    writer.call(format!("TS.ADD temp {time} 1 LABELS room hall"));
    let mut reader = Client::with_token(&daemon, "r-secret");
    for command in READS {
        writer.refused(command, "NOPERM token agent lacks the read scope");
        reader.call(command);
    }
    for command in WRITES {
        reader.refused(command, "NOPERM token board lacks the write scope");
    }
    reader.call("MULTI");
    reader.refused("DEL temp", "NOPERM");
    reader.refused("EXEC", "EXECABORT");

    // Even what was queued while the token was good does not run.
    let mut queued = Client::with_token(&daemon, "w-secret");
    queued.call("MULTI");
    queued.call("DEL temp");
    fs::write(&path, reader_entry).unwrap();
    daemon.signal(Signal::HUP);
    eventually("the token to stop working", || error_of(&writer.ask("PING")).starts_with("NOAUTH"));
    writer.refused("TS.ADD temp * 2", "NOAUTH");
    queued.refused("EXEC", "NOAUTH");
    assert_eq!(reader.range("temp"), [(time, 1.0)]);
    assert!(!daemon.log().contains("-secret"), "{}", daemon.log());
}

#[test]
fn a_team_has_its_own_keys_and_learns_nothing_of_anothers() {
    let of_team = |team| entry(team, team, "read,write") + &format!("labels = {{ team = \"{team}\" }}\n");
    let (_file, path) = tokens_file(&(of_team("a") + &of_team("b")));
    let (_store, daemon, mut admin) = start(&[("auth.tokens_file", &path), ("auth.token", "all")]);
    admin.call("AUTH all");
    let [mut ours, mut theirs] = ["a", "b"].map(|token| Client::with_token(&daemon, token));
    let time = past_hour();
    ours.call(format!("TS.ADD temp {time} 1 LABELS room hall team b"));
    theirs.call(format!("TS.ADD temp {time} 2 LABELS room hall"));
    theirs.call(format!("TS.ADD secret {time} 3 LABELS room hall"));
    admin.call(format!("TS.ADD unowned {time} 4 LABELS room hall"));
    daemon.post("/write?p=b", format!("secret_load,room=hall value=5 {}", time * MILLISECOND)).is(204);

    let labels = |team| json!({"room": "hall", "team": team});
    assert_eq!(over_http(&daemon, "metric=temp&p=all"), [(labels("a"), time, 1.0), (labels("b"), time, 2.0)]);
    assert_eq!([ours.range("temp"), theirs.range("temp")], [[(time, 1.0)], [(time, 2.0)]]);
    assert_eq!(admin.range("secret"), [(time, 3.0)]);
    admin.refused("TS.GET temp", "ERR TSDB: several teams have this key");
    assert_eq!(admin.call("TS.MGET FILTER team=a")[0][2], json!([time, "1"]));
    assert_eq!(admin.keys("secret*"), ["secret", "secret_load,room=hall,team=b"]);

    assert_eq!(ours.keys("*"), ["temp"]);
    assert_eq!(ours.call("TS.QUERYINDEX room=hall"), json!(["temp"]));
    assert_eq!(ours.call("TS.QUERYINDEX team=b"), json!([]));
    assert_eq!(ours.call("TS.MGET FILTER team=(a,b)"), json!([["temp", [], [time, "1"]]]));
    assert_eq!(ours.call("TS.MRANGE - + FILTER room=hall GROUPBY room REDUCE sum")[0][2], json!([[time, "1"]]));
    for key in ["secret", "unowned", "secret_load,room=hall,team=b"] {
        assert_eq!(admin.call(format!("EXISTS {key}")), 1);
        for command in READS.iter().chain(&WRITES).filter(|command| command.contains("temp")) {
            // These would make a key of the team's own.
            if !command.starts_with("TS.ADD") && !command.starts_with("TS.INCRBY") {
                let [hidden, missing] = [key, "missing"].map(|key| ours.ask(command.replace("temp", key)));
                assert_eq!(hidden, missing, "{command} on {key}");
            }
        }
    }

    ours.call("TS.ALTER temp LABELS team b");
    assert_eq!(ours.info("temp")["labels"], json!([["team", "a"]]));
    assert_eq!(ours.call("DEL temp"), 1);
    ours.refused("TS.GET temp", NO_KEY);
    ours.call(format!("TS.INCRBY secret 1 TIMESTAMP {time}"));
    assert_eq!(values_over_http(&daemon, "metric=secret&p=all"), [3.0, 1.0]);
    assert_eq!([theirs.range("temp"), theirs.range("secret")], [[(time, 2.0)], [(time, 3.0)]]);
}

#[test]
fn samples_count_against_the_quota_and_the_caps_on_series() {
    let (_file, path) = tokens_file(&(entry("small", "small", "read,write") + "quota = 3\n"));
    let (_store, daemon, mut client) =
        start(&[("auth.tokens_file", &path), ("auth.token", "all"), ("quota.window", "90y"), ("quota.series", "3")]);
    let time = past_hour();
    client.call("AUTH small");
    client.call(format!("TS.ADD last {time} 1 DUPLICATE_POLICY LAST"));
    client.call(format!("TS.ADD last {time} 2"));
    client.call(format!("TS.INCRBY hits 1 TIMESTAMP {time}"));
    for command in ["TS.ADD last * 3", "TS.INCRBY hits 1"] {
        assert_mentions(&client.refused(command, "TRYAGAIN"), &["token small", "3 points"]);
    }
    assert_eq!([client.range("last"), client.range("hits")], [[(time, 2.0)], [(time, 1.0)]]);
    assert_eq!(daemon.refused("resp", "quota"), 2);

    client.call("AUTH all");
    client.call(format!("TS.ADD third {time} 1"));
    assert_mentions(&client.refused(format!("TS.ADD fourth {time} 1"), "ERR TSDB"), &["quota.series = 3"]);
    let replies = client.ask(format!("TS.MADD fourth {time} 1 third {} 2", time + 1));
    assert!(!error_of(&replies[0]).is_empty() && replies[1] == time + 1, "{replies}");
    client.call("TS.INCRBY hits 1");
    assert_eq!(client.newest("hits").1, 2.0);
    assert_eq!(values_over_http(&daemon, "metric=fourth&p=all"), [0.0; 0]);
}

#[test]
fn the_certificate_for_http_secures_this_listener_too() {
    let store = Store::under_test();
    let authority = Authority::new();
    let [chain, key] = ["server.pem", "server.key"].map(|name| authority.file(name));
    let daemon = store.launch(&[
        LISTENER,
        ("http.tls_cert_file", &chain),
        ("http.tls_key_file", &key),
        ("auth.token", "t-secret"),
    ]);
    let plain = socket(&daemon).send(encode("AUTH t-secret") + &encode("TS.CREATE plain")).read_until_closed();
    assert_eq!(plain, "-ERR this port expects TLS\r\n");

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority.file("ca.pem")).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the daemon uses")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let tls = ClientConnection::new(Arc::new(config), daemon.http.ip().into()).unwrap();
    let mut client = Client::over(StreamOwned::new(tls, socket(&daemon).0));
    client.call("AUTH t-secret");
    let time = past_hour();
    eventually("a write to be taken", || client.ask(format!("TS.ADD temp {time} 1")) == time);
    assert_eq!(client.range("temp"), [(time, 1.0)]);
    assert_eq!(client.keys("*"), ["temp"]);
    assert!(!daemon.log().contains("-secret"));
}

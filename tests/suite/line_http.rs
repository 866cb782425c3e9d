//! Line protocol over HTTP: routes, precisions, handshakes and encodings.

use std::io::Read;

use flate2::Compression;
use flate2::read::ZlibEncoder;
use serde_json::json;
use ureq::SendBody;

use crate::rig::{self, HOUR, MILLISECOND, MINUTE, SECOND, assert_mentions, encode, gzip, recent};

const GZIP: (&str, &str) = ("Content-Encoding", "gzip");

#[test]
fn every_precision_is_obeyed_on_both_routes() {
    let (_store, daemon) = rig::start(&[]);
    let hour = recent() / HOUR * HOUR - 2 * HOUR;
    let units = [
        ("n", 1),
        ("ns", 1),
        ("u", 1000),
        ("us", 1000),
        ("ms", MILLISECOND),
        ("s", SECOND),
        ("m", MINUTE),
        ("h", HOUR),
    ];
    for (version, route) in [("v1", "/write?db=d&rp=&consistency=all"), ("v2", "/api/v2/write?org=o&bucket=b")] {
        for (precision, unit) in units {
            let metric = format!("{version}_{precision}");
            daemon
                .post(&format!("{route}&precision={precision}"), format!("{metric} n=1i {}", hour / unit + 1))
                .is(204);
            assert_eq!(daemon.times(&metric), [hour + unit], "{metric}");
        }
    }
}

#[test]
fn an_empty_precision_is_none_and_an_unknown_one_is_refused() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    daemon.post("/write?precision=", format!("m n=1i {time}")).is(204);
    daemon.post("/write?precision=weeks", "m n=2i").fails_with(400, &["precision", "weeks"]);
    assert_eq!(daemon.times("m"), [time]);
}

#[test]
fn bad_lines_are_named_by_their_number_in_the_body() {
    let (_store, daemon) = rig::start(&[]);
    let body = b"# comment\n\nm n=1i\nm n=oops\nm text=\"two\nlines\"\nm,k=\xff n=1i\nm n=3i\n";
    let reply =
        daemon.post("/write", body).fails_with(400, &["partial write", "line 4", "oops", "line 7", "UTF-8"]).json();
    assert_eq!([&reply["accepted"], &reply["rejected"]], [3, 2]);
    assert_eq!(daemon.fields("m"), [json!({"n": 1}), json!({"text": "two\nlines"}), json!({"n": 3})]);
}

#[test]
fn ping_carries_a_version() {
    let (_store, daemon) = rig::start(&[]);
    for method in ["GET", "HEAD"] {
        let reply = daemon.request(method, "/ping", &[], ()).is(204);
        assert!(reply.header("x-influxdb-version").is_some_and(|version| !version.is_empty()));
    }
}

#[test]
fn database_handshakes_succeed() {
    let (_store, daemon) = rig::start(&[]);
    let form = [("Content-Type", "application/x-www-form-urlencoded")];
    for statement in ["CREATE DATABASE \"telegraf\"", "create database x", "SHOW DATABASES"] {
        let q = format!("q={}", encode(statement));
        let in_url = format!("/query?{q}&db=");
        for reply in [daemon.get(&in_url), daemon.post(&in_url, ""), daemon.request("POST", "/query", &form, &q)] {
            let result = &reply.is(200).json()["results"][0];
            assert_eq!((&result["statement_id"], result.get("error")), (&json!(0), None), "{statement}");
        }
    }
}

#[test]
fn influxql_is_refused_with_a_pointer() {
    let (_store, daemon) = rig::start(&[]);
    for statement in ["SELECT * FROM cpu", "DROP DATABASE x", "CREATE DATABASE x; SELECT * FROM cpu"] {
        daemon.get(&format!("/query?q={}", encode(statement))).fails_with(400, &["InfluxQL", "/v1/query"]);
    }
}

#[test]
fn credentials_are_ignored_while_there_is_no_token() {
    let (_store, daemon) = rig::start(&[]);
    for credentials in ["Basic cm9vdDpyb290", "Token x", "Bearer x"] {
        daemon.request("POST", "/write?u=root&p=root", &[("Authorization", credentials)], "m n=1i").is(204);
    }
    assert_eq!(daemon.points("m").len(), 3);
}

#[test]
fn a_large_chunked_gzip_body_is_stored_whole() {
    let (_store, daemon) = rig::start(&[]);
    let time = recent();
    let body: String = (0..20_000).map(|n| format!("big,host=h{} n={n}i {}\n", n % 50, time + n)).collect();
    let packed = std::io::Cursor::new(gzip(body));
    daemon.request("POST", "/write", &[GZIP], SendBody::from_owned_reader(packed)).is(204);
    let point = |n| rig::Point::new("big", json!({"host": format!("h{}", n % 50)}), time + n, json!({"n": n}));
    rig::assert_same_points(&daemon.points("big"), &(0..20_000).map(point).collect::<Vec<_>>());
}

#[test]
fn every_member_of_a_gzip_file_is_read() {
    let (_store, daemon) = rig::start(&[]);
    daemon.request("POST", "/write", &[GZIP], [gzip("m n=1i\n"), gzip("m n=2i\n")].concat()).is(204);
    assert_eq!(daemon.fields("m"), [json!({"n": 1}), json!({"n": 2})]);
}

#[test]
fn deflate_may_be_wrapped_or_bare_but_must_be_whole() {
    let (_store, daemon) = rig::start(&[]);
    let send = |body: &[u8]| daemon.request("POST", "/write", &[("Content-Encoding", "deflate")], body);
    let mut wrapped = Vec::new();
    ZlibEncoder::new(&b"m n=12345i\n"[..], Compression::fast()).read_to_end(&mut wrapped).unwrap();
    let bare = &wrapped[2..wrapped.len() - 4];
    for broken in [&wrapped[..wrapped.len() - 1], &bare[..bare.len() - 3], &wrapped.repeat(2)] {
        send(broken).fails_with(400, &["deflate"]);
    }
    send(&wrapped).is(204);
    send(bare).is(204);
    assert_eq!(daemon.fields("m"), vec![json!({"n": 12345}); 2]);
}

#[test]
fn a_body_that_cannot_be_unpacked_stores_nothing() {
    let (_store, daemon) = rig::start(&[]);
    let packed = gzip("m n=12345i\n");
    daemon.request("POST", "/write", &[GZIP], "m n=1i").fails_with(400, &["gzip"]);
    daemon.request("POST", "/write", &[GZIP], &packed[..packed.len() - 6]).fails_with(400, &["gzip"]);
    daemon.request("POST", "/write", &[("Content-Encoding", "br")], "m n=1i").fails_with(415, &["br"]);
    assert_eq!(daemon.everything(), []);
    daemon.request("POST", "/write", &[("Content-Encoding", "identity")], "m n=1i").is(204);
}

#[test]
fn a_body_cut_short_stores_nothing() {
    let (_store, daemon) = rig::start(&[]);
    daemon.raw_http().send("POST /write HTTP/1.1\r\nHost: t\r\nContent-Length: 9\r\n\r\nm n=12").finish();
    daemon.write("m n=12345");
    assert_eq!(daemon.fields("m"), [json!({"n": 12345.0})]);
}

#[test]
fn a_slow_write_goes_on_after_its_sender_has_closed_its_side() {
    let (store, daemon) = rig::start(&[]);
    store.pause_writes(std::time::Duration::from_millis(1200));
    let reply = daemon.raw_http().send("POST /write HTTP/1.1\r\nHost: t\r\nContent-Length: 6\r\n\r\nm n=1i").finish();
    assert_mentions(&reply, &["HTTP/1.1 204"]);
    assert_eq!(daemon.fields("m"), [json!({"n": 1})]);
}

#[test]
fn one_connection_serves_many_writes_and_expect_continue() {
    let (_store, daemon) = rig::start(&[]);
    let mut socket = daemon.raw_http();
    for n in 0..3 {
        socket.send("POST /write HTTP/1.1\r\nHost: t\r\nExpect: 100-continue\r\nContent-Length: 6\r\n\r\n");
        assert_mentions(&socket.read_head(), &["HTTP/1.1 100"]);
        assert_mentions(&socket.send(format!("m n={n}i")).read_head(), &["HTTP/1.1 204"]);
    }
    assert_eq!(daemon.points("m").len(), 3);
}

#[test]
fn wrong_routes_and_methods_get_json_errors() {
    let (_store, daemon) = rig::start(&[]);
    daemon.post("/v1/sample", "{}").fails_with(404, &[]);
    daemon.get("/write").fails_with(405, &[]);
}

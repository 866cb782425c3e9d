//! Ways in to the daemon: tokens, scopes, allowed networks and TLS.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use socket2::{Domain, Type};
use tempfile::NamedTempFile;

use crate::rig::{
    Authority, Daemon, Finished, Signal, Socket, Store, assert_mentions, eventually, eventually_eq, run, start,
    tidegate,
};

const OPEN: [&str; 5] = ["/health", "/ready", "/ping", "/metrics", "/"];
/// These need no token either. `explorer.rs` and `session.rs` try them.
const FOR_SIGNING_IN: [&str; 2] = ["/explorer/{file}", "/v1/session"];
/// How the routes that need the write scope start.
const WRITES: [&str; 11] = [
    "/v1/samples",
    "/write",
    "/query",
    "/api/v2/",
    "/api/v3/",
    "/api/v1/write",
    "/api/v1/prom/write",
    "/api/v1/import",
    "/metrics/",
    "/v1/metrics",
    "/opentelemetry.",
];

pub fn is_write(method: &str, route: &str) -> bool {
    (method, route) == ("POST", "/v1/events") || WRITES.iter().any(|start| route.starts_with(start))
}

pub fn entry(name: &str, token: &str, scope: &str) -> String {
    format!("[[tokens]]\nname = \"{name}\"\ntoken = \"{token}\"\nscope = \"{scope}\"\n")
}

pub fn tokens_file(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let path = file.path().to_str().unwrap().to_owned();
    (file, path)
}

fn status(daemon: &Daemon, method: &str, path: &str, authorization: &str) -> u16 {
    let headers = [("authorization", authorization)];
    match method {
        "GET" => daemon.request(method, path, &headers, ()).status,
        _ => daemon.request(method, path, &headers, "m n=1i").status,
    }
}

/// From the router's source, so that a new route is tried too.
pub fn routes() -> Vec<&'static str> {
    let source = include_str!("../../src/http/mod.rs").split(".route(").skip(1);
    source.map(|rest| rest.split('"').nth(1).unwrap()).collect()
}

#[test]
fn each_route_needs_a_token_with_its_scope() {
    let (_file, path) = tokens_file(&(entry("agent", "w-secret", "write") + &entry("board", "r-secret", "read")));
    let (_store, daemon) = start(&[("auth.tokens_file", &path), ("auth.token", "all-secret"), ("log.level", "debug")]);
    assert!(routes().contains(&"/v1/query") && routes().contains(&"/write"));
    for (route, method) in routes().into_iter().flat_map(|route| [(route, "GET"), (route, "POST")]) {
        if FOR_SIGNING_IN.contains(&route) {
            continue;
        }
        let with = |token| status(&daemon, method, route, &format!("Bearer {token}"));
        let bare = if method == "GET" { daemon.get(route) } else { daemon.post(route, "m n=1i") };
        if OPEN.contains(&route) && method == "GET" {
            assert!(bare.status < 300 && with("wrong-secret") < 300, "{route}");
            continue;
        }
        if OPEN.contains(&route) {
            bare.is(405);
            continue;
        }
        let challenge = bare.fails_with(401, &["token"]);
        assert!(challenge.header("www-authenticate").unwrap().starts_with("Basic realm="));
        let (right, other) = if is_write(method, route) { ("w-secret", "r-secret") } else { ("r-secret", "w-secret") };
        assert_eq!([with("wrong-secret"), with(other)], [401, 403], "{method} {route}");
        assert!(![with(right), with("all-secret")].iter().any(|status| [401, 403].contains(status)), "{route}");
    }
    daemon.get("/elsewhere").is(401);
    assert_eq!(status(&daemon, "POST", "/wirte", "Bearer w-secret"), 404);
    daemon.logged(&["denied", "127.0.0.1", "not known"]);
    assert!(daemon.metric("access_denied_total", &[("reason", "scope")]) > 0.0);
    assert!(!daemon.log().contains("-secret") && !daemon.get("/metrics").text().contains("-secret"));
}

#[test]
fn a_token_is_taken_in_every_way_that_clients_send_one() {
    let (_store, daemon) = start(&[("auth.token", "a+b:c=")]);
    let basic = |credentials: &str| format!("Basic {}", STANDARD.encode(credentials));
    let check = |path, header: &str, expected| assert_eq!(status(&daemon, "POST", path, header), expected, "{header}");
    check("/write", "Bearer a+b:c=", 204);
    check("/write", "bearer   a+b:c=", 204);
    check("/write", "Token a+b:c=", 204);
    check("/write", "Token anyone:a+b:c=", 204);
    check("/write", &basic("anyone:a+b:c="), 204);
    check("/write", &basic(":a+b:c="), 204);
    check("/write", &basic("a+b:c=:"), 204);
    check("/write?u=anyone&p=a%2Bb%3Ac%3D", &basic("root:root"), 204);
    check("/write?p=a+b:c=", "", 204);
    for wrong in ["", "Bearer", "Bearer a+b:c", "Bearer a+b:c==", "Digest a+b:c=", "Basic a+b:c=", &basic(":")] {
        check("/write?u=&p=", wrong, 401);
    }
    assert_eq!(daemon.query("metric=m&u=anyone&p=a%2Bb%3Ac%3D").len(), 9);
}

#[test]
fn credentials_are_ignored_without_auth() {
    let (_store, daemon) = start(&[]);
    assert_eq!(status(&daemon, "POST", "/write?u=root&p=root", "Basic cm9vdDpyb290"), 204);
    assert!(!daemon.log().contains("beyond loopback"));
}

#[test]
fn tokens_overlap_and_are_revoked_without_a_restart() {
    let old = entry("agent", "old-secret", "write");
    let new = entry("agent", "new-secret", "write");
    let (_file, path) = tokens_file(&old);
    let (_store, mut daemon) = start(&[("auth.tokens_file", &path)]);
    let both = |daemon: &Daemon| ["Token old-secret", "Token new-secret"].map(|t| status(daemon, "POST", "/write", t));
    assert_eq!(both(&daemon), [204, 401]);

    fs::write(&path, format!("{old}{new}")).unwrap();
    eventually_eq(|| both(&daemon), [204, 204]);
    daemon.signal(Signal::HUP);

    fs::write(&path, "[[tokens]]\ntoken = new-secret\n").unwrap();
    daemon.logged(&["auth.tokens_file", "line 2", "stays in use"]);
    assert_eq!((both(&daemon), daemon.metric("reload_failing", &[])), ([204, 204], 1.0));

    fs::write(&path, new).unwrap();
    eventually_eq(|| (both(&daemon), daemon.metric("reload_failing", &[])), ([401, 204], 0.0));
    fs::write(&path, "").unwrap();
    eventually_eq(|| both(&daemon), [401, 401]);
    assert!(!daemon.log().contains("-secret"));
}

#[test]
fn no_secret_is_shown_by_check_config_or_by_its_errors() {
    let check = |text: &str| {
        let (_file, path) = tokens_file(text);
        let finished = run(tidegate(&[]).args(["check-config", "--config", &path]));
        assert!(!format!("{finished:?}").contains("hunter2"), "{finished:?}");
        finished
    };
    assert_mentions(&check("[auth]\ntoken = \"hunter2\"").succeeded(), &["auth.token = \"***\""]);
    assert_mentions(&check("[auth]\ntoken = \"hunter2 x\"").failed(), &["auth.token"]);
    assert_mentions(&check("[auth]\ntokens_file = \"hunter2\"").failed(), &["auth.tokens_file"]);
    assert_mentions(&check("[auth]\ntokn = \"hunter2\"").failed(), &["auth.tokn"]);
    assert_mentions(&check("auth = \"hunter2\"").failed(), &["[auth]"]);
    assert_mentions(&check("redis = \"redis://:hunter2@db\"").failed(), &["[redis]"]);
    assert_mentions(&check("[redis]\nsentinels = \"redis://:hunter2@db\"").succeeded(), &["@db"]);
    assert_mentions(&check("[redis]\nseeds = \"redis://:hunter2@db:1\"").failed(), &["redis.seeds"]);
}

#[test]
fn raw_listeners_take_only_the_allowed_networks() {
    let more = [
        ("graphite.tcp", "127.0.0.1:0"),
        ("graphite.udp", "127.0.0.1:0"),
        ("statsd.udp", "127.0.0.1:0"),
        ("statsd.interval", "50ms"),
    ];
    let (_store, daemon) =
        start(&[&more[..], &[("auth.token", "t"), ("auth.allowed_networks", "127.0.0.2/31")]].concat());
    for (listener, rest) in [
        ("line.tcp", " n=1i"),
        ("line.udp", " n=1i"),
        ("graphite.tcp", " 1"),
        ("graphite.udp", " 1"),
        ("statsd.udp", ":1|c"),
    ] {
        for (source, metric) in [("127.0.0.4:0", "stranger"), ("127.0.0.3:0", listener)] {
            let source: SocketAddr = source.parse().unwrap();
            let kind = if listener.ends_with("tcp") { Type::STREAM } else { Type::DGRAM };
            let socket = socket2::Socket::new(Domain::IPV4, kind, None).unwrap();
            socket.bind(&source.into()).unwrap();
            socket.connect(&daemon.address(listener).into()).unwrap();
            _ = socket.send(format!("{metric}{rest}\n").as_bytes());
        }
        eventually_eq(|| daemon.query(&format!("metric={listener}&p=t")).len(), 1);
        assert_eq!(daemon.metric("access_denied_total", &[("listener", listener), ("reason", "network")]), 1.0);
    }
    assert_eq!(daemon.query("metric=stranger&p=t"), []);
    daemon.logged(&["auth.allowed_networks", "127.0.0.4"]);
}

#[test]
fn listening_beyond_loopback_without_auth_is_warned_of() {
    // An address that no machine has, so that nothing is ever exposed: the warning comes before the attempt to bind.
    let store = Store::under_test();
    let log =
        |token| run(store.command(&[("http.listen", "192.0.2.1:0"), ("auth.token", token)]).arg("serve")).failed();
    assert_mentions(&log(""), &["without auth", "http.listen"]);
    assert!(!log("t").contains("without auth"));
}

fn curl(daemon: &Daemon, authority: &Authority, path: &str, more: &[&str]) -> Finished {
    let url = daemon.url(path).replace("http:", "https:");
    let arguments = ["-sSf", "--noproxy", "*", "--cacert", &authority.file("ca.pem"), &url];
    run(Command::new("curl").args(arguments).args(more))
}

#[test]
fn tls_serves_and_takes_up_a_renewed_certificate() {
    let store = Store::under_test();
    let first = Authority::new();
    let second = Authority::new();
    let chain = first.file("server.pem");
    let key = first.file("server.key");
    let tls = [("http.tls_cert_file", chain.as_str()), ("http.tls_key_file", &key), ("auth.token", "t")];
    let daemon = store.launch(&[&tls[..], &[("limits.client_timeout", "5s")]].concat());
    let mut stalled = daemon.raw_http();
    stalled.send([22, 3, 1]);

    let address = daemon.http.to_string();
    let settings = [&tls[..], &[("http.listen", &address)]].concat();
    eventually("health over TLS", || run(tidegate(&settings).arg("health")).status.success());
    curl(&daemon, &first, "/write", &["-u", "me:t", "-d", "m n=7i"]).succeeded();
    assert_mentions(&curl(&daemon, &first, "/v1/query?metric=m&p=t", &["--tls-max", "1.2"]).succeeded(), &["\"n\":7"]);
    daemon.get("/health").fails_with(400, &["https://"]);
    curl(&daemon, &second, "/health", &[]).failed();

    fs::copy(second.file("server.pem"), &chain).unwrap();
    daemon.logged(&["http.tls_key_file", "stays in use"]);
    curl(&daemon, &first, "/health", &[]).succeeded();
    fs::copy(second.file("server.key"), &key).unwrap();
    eventually("the new certificate", || curl(&daemon, &second, "/health", &[]).status.success());
    Socket::read_until_closed(&mut stalled);
}

#[test]
fn unusable_tls_files_are_named() {
    let authority = Authority::new();
    let check = |chain, key, expected| {
        let chain = authority.file(chain);
        let key = authority.file(key);
        let settings = [("http.tls_cert_file", chain.as_str()), ("http.tls_key_file", &key)];
        assert_mentions(&run(tidegate(&settings).arg("check-config")).failed(), &[expected]);
    };
    check("server.key", "server.pem", "http.tls_cert_file: it holds no");
    check("server.pem", "server.pem", "http.tls_key_file: it holds no");
    check("server.pem", "ca.key", "does not go with");
    check("server.pem", "missing.key", "http.tls_key_file: cannot read");
    assert_mentions(&run(tidegate(&[("http.tls_key_file", "a")]).arg("check-config")).failed(), &["together"]);
}

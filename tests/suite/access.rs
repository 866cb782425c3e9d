//! Ways in to Redis: users, TLS and Unix sockets.

use serde_json::json;
use tempfile::TempDir;

use crate::rig::{Authority, Daemon, Store, assert_mentions, eventually, fleet, free_port, recent, run};

/// Writes, merges and reads.
#[track_caller]
fn exercise(daemon: &Daemon) {
    let time = recent();
    daemon.write(fleet(100, 1, time));
    daemon.write(fleet(100, 2, time));
    assert_eq!(daemon.fields("m"), vec![json!({"n": 2}); 100]);
    assert_eq!(daemon.series("").len(), 100);
    eventually("Redis's own figures", || daemon.get("/metrics").text().contains("redis_memory_used_bytes{"));
}

/// The store's URL for a daemon, with `user:password`.
fn url_as(store: &Store, credentials: &str) -> String {
    store.servers[0].url().replace("//", &format!("//{credentials}@"))
}

/// The user's name, and then its rule.
pub fn documented_rule() -> String {
    let manual = include_str!("../../docs/run/connect-to-redis.md").replace("\\\n", " ").replace('\'', "");
    manual.lines().find_map(|line| line.strip_prefix("redis-cli ACL SETUSER ")).unwrap().into()
}

#[test]
fn the_documented_acl_rule_is_enough() {
    let rule = documented_rule();
    let store = Store::under_test();
    for server in &store.servers {
        server.call::<()>(&[vec!["ACL", "SETUSER"], rule.split_whitespace().collect()].concat());
    }
    let url = url_as(&store, "tidegate:PASSWORD");
    let daemon = store.daemon(&[("redis.url", &url)]);
    exercise(&daemon);
    let guarded = store.daemon(&[("redis.url", &url), ("auth.token", "t")]);
    guarded.post("/v1/session", r#"{"code":"wrong"}"#).is(401);
    let code = guarded.post("/v1/login?p=t", "").is(200).body;
    let signed_in = guarded.post("/v1/session", code).is(204);
    let cookie = [("cookie", signed_in.header("set-cookie").unwrap())];
    assert_mentions(&guarded.request("GET", "/v1/events", &cookie, ()).text(), &["signed in"]);
    guarded.request("DELETE", "/v1/session", &cookie, ()).is(204);
    for server in &store.servers {
        assert_eq!(server.call::<Vec<redis::Value>>(&["ACL", "LOG"]), [], "a command was denied");
        let clients: String = server.call(&["CLIENT", "LIST"]);
        assert_mentions(&clients, &["user=tidegate"]);
    }
}

#[test]
fn it_works_where_the_administrative_commands_are_denied() {
    let denied = ["-config", "-keys", "-client", "-command", "-object", "-@admin"];
    let store = Store::under_test_with(&[&["--user", "hosted", "on", ">secret", "~*", "+@all"][..], &denied].concat());
    exercise(&store.daemon(&[("redis.url", &url_as(&store, "hosted:secret"))]));
}

#[test]
fn a_refused_login_or_command_is_explained_and_can_be_fixed() {
    for (rule, fix, cause) in [(">other +@all", ">secret", "password"), (">secret +@all -@write", "+@write", "NOPERM")]
    {
        let store = Store::single(&[]);
        let set_user = |rule: &str| {
            store.redis().call::<()>(&[vec!["ACL", "SETUSER", "me", "on", "~*"], rule.split(' ').collect()].concat());
        };
        set_user(rule);
        let daemon = store.launch(&[("redis.url", &url_as(&store, "me:secret"))]);
        daemon.post("/write", "early n=1i").asks_for_retry();
        eventually(cause, || daemon.log().to_lowercase().contains(&cause.to_lowercase()));
        assert!(!daemon.log().contains("secret"));
        set_user(fix);
        daemon.write_with_retries("m n=1i");
    }
}

#[test]
fn a_unix_socket_works() {
    let dir = TempDir::new().unwrap();
    let socket = dir.path().join("redis.sock").to_str().unwrap().to_owned();
    let store = Store::single(&["--unixsocket", &socket]);
    exercise(&store.daemon(&[("redis.url", &format!("unix://{socket}"))]));
}

impl Authority {
    /// A store that also listens with TLS, and the port for that.
    fn store(&self) -> (Store, u16) {
        let port = free_port();
        let certificate = self.file("server.pem");
        let key = self.file("server.key");
        let files = ["--tls-cert-file", &certificate, "--tls-key-file", &key];
        (Store::single(&[files, ["--tls-port", &port.to_string(), "--tls-auth-clients", "no"]].concat()), port)
    }
}

#[test]
fn tls_works_with_a_private_ca() {
    let authority = Authority::new();
    let (store, port) = authority.store();
    let url = format!("rediss://127.0.0.1:{port}");
    exercise(&store.daemon(&[("redis.url", &url), ("redis.ca_file", &authority.file("ca.pem"))]));
}

#[test]
fn a_certificate_from_another_ca_or_for_another_name_is_refused() {
    let authority = Authority::new();
    let stranger = Authority::new();
    let (store, port) = authority.store();
    for (host, ca_file) in
        [("127.0.0.1", stranger.file("ca.pem")), ("127.0.0.1", String::new()), ("localhost", authority.file("ca.pem"))]
    {
        let daemon = store.launch(&[("redis.url", &format!("rediss://{host}:{port}")), ("redis.ca_file", &ca_file)]);
        daemon.logged(&["certificate"]);
        daemon.get("/ready").asks_for_retry();
    }
    assert_eq!(store.keys("*"), [""; 0]);
}

#[test]
fn a_ca_file_that_cannot_be_read_is_named() {
    let authority = Authority::new();
    let (store, port) = authority.store();
    let missing = authority.file("missing.pem");
    let mut command =
        store.command(&[("redis.url", &format!("rediss://127.0.0.1:{port}")), ("redis.ca_file", &missing)]);
    assert_mentions(&run(command.arg("serve")).failed(), &["redis.ca_file", &missing]);
}

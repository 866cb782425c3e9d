//! `tidegate login`, its codes, and the sessions that they begin. `explorer.rs` tries them in a browser.

use std::fs;
use std::process::Command;
use std::sync::Barrier;
use std::thread;

use serde_json::json;

use crate::auth::{entry, is_write, routes, tokens_file};
use crate::events::texts;
use crate::rig::{
    Authority, Daemon, Finished, MINUTE, Reply, SECOND, Settings, Store, assert_mentions, eventually, eventually_eq,
    free_port, now, run, start, tidegate,
};

const TOKEN: &str = "token-of-all";
const AUTH: Settings = &[("auth.token", TOKEN)];

/// Runs `tidegate login` with no way to reach Redis.
fn login(daemon: &Daemon, settings: Settings, arguments: &[&str]) -> Finished {
    let address = daemon.http.to_string();
    let nowhere = format!("redis://127.0.0.1:{}", free_port());
    let places = [("http.listen", address.as_str()), ("redis.url", &nowhere)];
    run(tidegate(&[&places, settings].concat()).arg("login").args(arguments))
}

#[track_caller]
fn code_in(printed: Finished) -> String {
    printed.succeeded().trim_end().split_once("/#code=").unwrap().1.to_owned()
}

#[track_caller]
fn new_code(daemon: &Daemon, token: &str) -> String {
    daemon.post(&format!("/v1/login?p={token}"), "").is(200).json()["code"].as_str().unwrap().into()
}

fn redeem(daemon: &Daemon, code: &str) -> Reply {
    daemon.post("/v1/session", json!({"code": code}).to_string())
}

/// The cookie, as a browser sends it back.
#[track_caller]
fn sign_in(daemon: &Daemon, code: &str) -> String {
    redeem(daemon, code).is(204).header("set-cookie").unwrap().split(';').next().unwrap().into()
}

fn get(daemon: &Daemon, cookie: &str, path: &str) -> Reply {
    daemon.request("GET", path, &[("cookie", &format!("other=1; {cookie}"))], ())
}

#[track_caller]
fn minutes_left(store: &Store, pattern: &str) -> Vec<i64> {
    store.expiries(&[pattern]).into_values().map(|expiry| (expiry - now() + 30 * SECOND) / MINUTE).collect()
}

#[test]
fn eight_uses_of_a_code_at_once_on_two_daemons_give_one_cookie() {
    let store = Store::under_test();
    let daemons = [store.daemon(AUTH), store.daemon(AUTH)];
    for _ in 0..5 {
        let code = new_code(&daemons[0], TOKEN);
        let barrier = Barrier::new(8);
        let use_code = |daemon| {
            barrier.wait();
            let reply = redeem(daemon, &code);
            (reply.status, reply.header("set-cookie").is_some())
        };
        let mut outcomes = thread::scope(|scope| {
            let uses = Vec::from_iter(daemons.iter().cycle().take(8).map(|daemon| scope.spawn(|| use_code(daemon))));
            Vec::from_iter(uses.into_iter().map(|thread| thread.join().unwrap()))
        });
        outcomes.sort();
        assert_eq!(outcomes, [vec![(204, true)], vec![(401, false); 7]].concat());
    }
    assert_eq!(store.keys("ts:*session:*").len(), 5);
    assert_eq!(texts(&daemons[1], &format!("kind=audit&p={TOKEN}")), ["signed in as default from 127.0.0.1"; 5]);

    // The daemons count wrong codes together.
    let statuses = Vec::from_iter((0..22).map(|n| redeem(&daemons[n % 2], &format!("{n:032x}")).status));
    assert_eq!(statuses, [vec![401; 20], vec![429; 2]].concat());
    let limited = redeem(&daemons[0], "wrong").fails_with(429, &["too many wrong codes"]);
    assert!((1..=10).contains(&limited.header("retry-after").unwrap().parse().unwrap()));
    assert!(store.expiries(&["ts:*guesses:*"]).values().all(|expiry| *expiry <= now() + 11 * SECOND));
    store.assert_only_meta_lasts();
    let report = run(store.command(&[]).args(["doctor", "--json"])).stdout;
    assert!(
        report.contains("foreign_keys") && !["code:", "session:", "guesses:"].iter().any(|key| report.contains(key))
    );

    let mut from_elsewhere = Command::new("curl");
    from_elsewhere.args(["-sSf", "--noproxy", "*", "--interface", "127.0.0.2", &daemons[0].url("/v1/session")]);
    assert_mentions(&run(from_elsewhere.args(["-d", r#"{"code":"wrong"}"#])).stderr, &["401"]);
    assert_eq!(redeem(&daemons[0], &new_code(&daemons[0], TOKEN)).status, 204);

    let ask = || daemons[1].post(&format!("/v1/login?p={TOKEN}"), "");
    (0..200).map(|_| ask()).find(|reply| reply.status != 200).unwrap().fails_with(503, &["100 codes"]);
}

#[test]
fn a_session_only_reads_and_ends_when_it_is_idle_or_signed_out() {
    let (store, daemon) = start(&[AUTH[0], ("log.level", "debug")]);
    let code = code_in(login(&daemon, AUTH, &[]));
    assert_eq!(minutes_left(&store, "ts:*code:*"), [5]);
    let set_cookie = redeem(&daemon, &code).is(204).header("set-cookie").unwrap().to_owned();
    let (cookie, attributes) = set_cookie.split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; HttpOnly; SameSite=Strict");

    for (route, method) in routes().into_iter().flat_map(|route| ["GET", "POST", "PUT"].map(|method| (route, method))) {
        let status = daemon.request(method, route, &[("cookie", cookie)], "").status;
        assert_eq!(status == 401, is_write(method, route) || route == "/v1/login", "{method} {route}");
    }
    for foreign in [("sec-fetch-site", "cross-site"), ("sec-fetch-site", "same-site"), ("origin", "http://127.0.0.1:1")]
    {
        daemon.request("GET", "/v1/series", &[("cookie", cookie), foreign], ()).is(401);
        daemon.request("DELETE", "/v1/session", &[("cookie", cookie), foreign], ()).is(403);
    }
    get(&daemon, &format!("tidegate_session={code}"), "/v1/series").is(401);

    let mut stored = daemon.log();
    for server in store.primaries() {
        for key in [server.keys("ts:*code:*"), server.keys("ts:*session:*")].concat() {
            stored += &format!("{key} {}", server.call::<String>(&["GET", &key]));
            server.call::<()>(&["EXPIRE", &key, "60"]);
        }
    }
    for secret in [TOKEN, &code, cookie.split_once('=').unwrap().1] {
        assert!(!stored.contains(secret), "{stored}");
    }
    assert_eq!(get(&daemon, cookie, "/v1/status").is(200).json()["signed_in_as"], "default");
    assert_eq!(minutes_left(&store, "ts:*session:*"), [30]);

    let signed_out = daemon.request("DELETE", "/v1/session", &[("cookie", cookie)], ()).is(204);
    assert_mentions(signed_out.header("set-cookie").unwrap(), &["tidegate_session=;", "Max-Age=0"]);
    get(&daemon, cookie, "/v1/series").fails_with(401, &["session has ended"]);
    redeem(&daemon, &code).fails_with(401, &["tidegate login"]);
    daemon.post("/v1/session", "code").fails_with(400, &["CODE"]);
}

#[test]
fn a_session_sees_what_its_token_sees_and_ends_with_it() {
    let shop = |token, scope| entry("shop", token, scope) + "labels = { team = 'shop' }\n";
    let agent = entry("agent", "token-of-agent", "write");
    let (_file, path) = tokens_file(&(shop("token-of-shop", "read") + &agent));
    let settings = [("auth.tokens_file", path.as_str())];
    let (_store, daemon) = start(&settings);
    daemon.post("/write?p=token-of-agent", "ours,team=shop v=1\nsecret v=1").is(204);
    let cookie = sign_in(&daemon, &code_in(login(&daemon, &settings, &[])));
    assert_eq!(get(&daemon, &cookie, "/v1/names/metrics").json()["names"], json!(["ours"]));
    assert_eq!(get(&daemon, &cookie, "/v1/events").json()["events"], json!([]));
    assert_mentions(&login(&daemon, &[], &["--token", "token-of-agent"]).failed(), &["lacks the read scope"]);
    assert_mentions(&login(&daemon, &[], &[]).failed(), &["needs a token"]);

    let unused = new_code(&daemon, "token-of-shop");
    fs::write(&path, shop("token-renewed", "read") + &entry("board", "token-of-board", "read")).unwrap();
    eventually_eq(|| get(&daemon, &cookie, "/v1/series").status, 401);
    redeem(&daemon, &unused).is(401);
    assert_mentions(&login(&daemon, &settings, &[]).failed(), &["board, shop", "--name"]);
    assert_mentions(&login(&daemon, &settings, &["--name", "agent"]).failed(), &["\"agent\""]);

    let link = login(&daemon, &settings, &["--name", "shop", "--json"]).json();
    let code = link["code"].as_str().unwrap();
    assert_eq!(link["url"], daemon.url(&format!("/#code={code}")));
    let cookie = sign_in(&daemon, code);
    fs::write(&path, shop("token-renewed", "write")).unwrap();
    eventually_eq(|| get(&daemon, &cookie, "/v1/series").status, 401);
}

#[test]
fn login_says_that_auth_is_off_and_works_through_redis_and_over_tls() {
    let (store, open) = start(&[]);
    assert_mentions(&login(&open, &[], &[]).failed(), &["auth is off"]);
    assert_mentions(&login(&open, AUTH, &[]).failed(), &["no tokens"]);
    redeem(&open, "a").is(401);

    let authority = Authority::new();
    let [chain, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|name| authority.file(name));
    let address = format!("127.0.0.1:{}", free_port());
    let settings = [AUTH[0], ("http.listen", &address), ("http.tls_cert_file", &chain), ("http.tls_key_file", &key)];
    let link = run(store.command(&settings).arg("login"));
    assert_mentions(&link.stderr, &["no daemon answers"]);
    assert!(link.stdout.starts_with(&format!("https://{address}/#code=")));

    let _daemon = store.launch(&settings);
    eventually("the daemon to be ready", || run(tidegate(&settings).arg("health")).status.success());
    let mut curl = Command::new("curl");
    curl.args(["-sSfi", "--noproxy", "*", "--cacert", &ca, &format!("https://{address}/v1/session")]);
    let reply = run(curl.args(["-d", &json!({"code": code_in(link)}).to_string()])).succeeded();
    assert_mentions(&reply, &["SameSite=Strict; Secure"]);
}

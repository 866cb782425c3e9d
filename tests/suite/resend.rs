//! A Redis that comes back with less than it confirmed.

use serde_json::json;
use tempfile::TempDir;

use crate::rig::topology::SENTINEL_NAME;
use crate::rig::{self, Daemon, Relay, Signal, Store, eventually, eventually_eq, fleet, recent};

/// The points of `m` once queries work again.
fn count(daemon: &Daemon) -> usize {
    if daemon.get("/v1/query?metric=m").status == 200 { daemon.points("m").len() } else { 0 }
}

fn warnings(daemon: &Daemon, parameters: &str) -> String {
    daemon.get(&format!("/v1/query?metric=m{parameters}")).is(200).json()["warnings"].to_string()
}

/// A primary and a copy of it that gets no further writes, as a replica that has fallen behind.
fn with_stale_copy(write_first: impl FnOnce(&Daemon)) -> (Store, Relay, Daemon) {
    let store = Store::replicated();
    let relay = Relay::to(&store.servers[0]);
    let daemon = store.daemon(&[("redis.url", &relay.url())]);
    write_first(&daemon);
    store.servers[0].call::<()>(&["SET", "barrier", "1", "EX", "60"]);
    eventually("the replica to catch up", || store.servers[1].call(&["EXISTS", "barrier"]));
    store.servers[1].call::<()>(&["REPLICAOF", "NO", "ONE"]);
    (store, relay, daemon)
}

#[test]
fn an_idle_daemon_refills_a_redis_that_restarted_empty() {
    let (mut store, daemon) = rig::start(&[]);
    let time = recent();
    daemon.write(fleet(100, 1, time));
    daemon.write(fleet(100, 2, time));
    store.kill();
    store.revive();
    eventually_eq(|| daemon.metric("points_resent_total", &[]), 200.0);
    eventually_eq(|| count(&daemon), 100);
    assert_eq!(daemon.fields("m"), vec![json!({"n": 2}); 100]);
    assert_eq!(daemon.metric("points_lost_total", &[]), 0.0);
    assert_eq!(warnings(&daemon, ""), "null");
    store.assert_only_meta_lasts();
}

#[test]
fn only_what_the_new_primary_lacks_is_sent_again_and_before_newer_writes() {
    let time = recent();
    let (mut store, relay, daemon) = with_stale_copy(|daemon| _ = daemon.write(fleet(100, 1, time)));
    daemon.write(fleet(100, 2, time) + &fleet(100, 2, time + 1));
    relay.redirect(&store.servers[1]);
    store.servers.remove(0).kill();
    daemon.write_with_retries(fleet(100, 3, time + 1));
    assert_eq!(daemon.metric("points_resent_total", &[]), 200.0);
    let each_series = vec![json!({"n": 2}), json!({"n": 3})];
    assert_eq!(store.daemon(&[]).fields("m"), vec![each_series; 100].concat());
}

#[test]
fn a_resend_keeps_what_another_daemon_has_written_since() {
    let time = recent();
    let (mut store, relay, daemon) = with_stale_copy(|daemon| _ = daemon.write(format!("m own=1i {time}")));
    daemon.write(format!("m own=2i,contested=2i,missing=2i {time}"));
    let other = store.daemon(&[("redis.url", &store.servers[1].url())]);
    other.write(format!("m contested=3i {time}"));
    relay.redirect(&store.servers[1]);
    store.servers.remove(0).kill();
    eventually_eq(|| other.fields("m"), vec![json!({"own": 2, "contested": 3, "missing": 2})]);
    // The first daemon cannot know whether the other value is the newer one.
    eventually_eq(|| daemon.metric("points_lost_total", &[]), 1.0);
}

#[test]
fn what_no_longer_fits_in_memory_is_counted_logged_and_told_to_queries_of_its_range() {
    let (mut store, daemon) = rig::start(&[("limits.queue", "1MiB")]);
    let time = recent();
    let text = "x".repeat(1_000);
    for first in (0..2_000).step_by(50) {
        let lines: String = (first..first + 50).map(|n| format!("m text=\"{text}\" {}\n", time + n)).collect();
        daemon.write(lines);
    }
    store.kill();
    store.revive();
    daemon.logged(&["ERROR", "lost acknowledged points"]);
    eventually("the rest to be sent again", || daemon.metric("points_resent_total", &[]) > 0.0);
    let lost = daemon.metric("points_lost_total", &[]) as usize;
    assert!((900..1_200).contains(&lost), "{lost}");
    eventually_eq(|| count(&daemon), 2_000 - lost);

    let other = store.daemon(&[]);
    eventually("another daemon to warn", || warnings(&other, "").contains("lost acknowledged points"));
    eventually_eq(|| warnings(&other, "&from=-1m"), "null".into());
    store.assert_only_meta_lasts();
}

#[test]
fn a_store_that_was_emptied_on_purpose_stays_empty() {
    let (store, daemon) = rig::start(&[]);
    let time = recent();
    daemon.write(format!("m n=1i {time}"));
    store.flush_all();
    daemon.write(format!("m n=2i {}", time + 1));
    for server in &store.servers {
        server.call::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    }
    daemon.write_with_retries(format!("m n=3i {}", time + 2));
    assert_eq!(daemon.fields("m"), [json!({"n": 2}), json!({"n": 3})]);
}

#[test]
fn a_planned_failover_loses_nothing_even_if_the_daemon_stops_after_it() {
    let store = Store::sentinel(1, &[]);
    let mut daemon = store.daemon(&[]);
    let time = recent();
    let mut failover = redis::cmd("SENTINEL");
    failover.arg("FAILOVER").arg(SENTINEL_NAME);
    eventually("the failover to begin", || failover.exec(&mut store.sentinels[0].connect()).is_ok());
    let mut written = 0;
    eventually("the daemon to follow", || {
        daemon.write_with_retries(fleet(10, written, time + written));
        written += 1;
        daemon.log().contains("new primary")
    });
    assert!(daemon.stop(Signal::TERM).success());
    assert_eq!(store.daemon(&[]).points("m").len() as i64, 10 * written);
}

#[test]
fn answers_warn_on_every_daemon_until_the_lost_writes_are_back() {
    let time = recent();
    let (mut store, relay, daemon) = with_stale_copy(|daemon| _ = daemon.write(fleet(10, 1, time)));
    daemon.write(fleet(10, 1, time + 1));
    // Past 80% of this, the resend has no room.
    for server in &store.servers {
        server.call::<()>(&["SETRANGE", "ballast", &(25 * rig::MIB).to_string(), "x"]);
        server.configure("maxmemory", "32mb");
    }
    daemon.logged(&["no room"]);
    let copy = &store.servers[1];
    let other = store.launch(&[("redis.url", &copy.url())]);
    relay.redirect(copy);
    store.servers.remove(0).kill();

    eventually_eq(|| count(&daemon), 10);
    assert!(warnings(&daemon, "").contains("sent again"));
    eventually("the other daemon to warn", || warnings(&other, "").contains("resent"));
    store.servers[0].call::<()>(&["DEL", "ballast"]);
    eventually_eq(|| warnings(&daemon, ""), "null".into());
    assert_eq!(count(&daemon), 20);
}

#[test]
fn a_resend_under_way_notices_that_another_daemon_has_begun_to_write() {
    let time = recent();
    let (mut store, relay, daemon) = with_stale_copy(|daemon| _ = daemon.write(format!("other n=1i {time}")));
    let text = "x".repeat(100);
    daemon.write(String::from_iter((0..3_000).map(|n| format!("m n=1i,text=\"{text}\" {}\n", time + n))));
    let other = store.daemon(&[("redis.url", &store.servers[1].url())]);

    // A slow link gives the other daemon time to write between the resend's first part and its last.
    relay.limit_speed(200_000);
    relay.redirect(&store.servers[1]);
    store.servers.remove(0).kill();
    eventually("the resend to begin", || count(&other) > 0);
    other.write(format!("m n=2i {}", time + 2_999));
    relay.limit_speed(u32::MAX);
    eventually("the resend to end", || daemon.metric("points_resent_total", &[]) > 0.0);
    let fields = other.fields("m");
    assert_eq!(fields.len(), 3_000);
    assert_eq!(fields[2_999], json!({"n": 2, "text": text}));
}

#[test]
fn after_a_restart_only_the_shards_in_the_spool_wait_for_a_dead_primary() {
    let mut store = Store::cluster(0, &["--cluster-require-full-coverage", "no"]);
    let spool = TempDir::new().unwrap();
    let settings = [("spool.dir", spool.path().to_str().unwrap())];
    let mut daemon = store.daemon(&settings);
    daemon.logged(&["Redis takes writes"]);
    // The next start needs the first server, which its URL names, and the one with the meta key.
    let dead = store.servers.iter().rposition(|server| server.keys("ts:meta").is_empty()).unwrap();
    store.servers[dead].kill();
    let time = recent();
    daemon.write_with_retries(fleet(300, 1, time));
    daemon.stop(Signal::TERM);

    let daemon = store.daemon(&settings);
    daemon.logged(&["replay must wait"]);
    daemon.write_with_retries(fleet(300, 2, time));
    let stored = daemon.counted("stored", "line_http");
    assert!((150..250).contains(&stored), "{stored} of 300 points were stored");
}

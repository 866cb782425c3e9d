//! Redis takes nothing for 30 s while 1,000 senders push at a daemon on default settings.

use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::ledger::{Load, ONE_CROWD};
use crate::rig::Store;

const OUTAGE: Duration = Duration::from_secs(30);
const MIB: usize = 1 << 20;
const CROWD: Load = Load { senders: 1000, series: 2, interval: Duration::from_secs(4) };
/// With this ballast the crowd offers 300 MB during the outage, which is more than the daemon may hold.
const HEAVY: usize = 40_000;
/// A debug build needs half a minute for the heavy load, so only the frozen Redis gets that.
const LIGHT: usize = 4_000;

fn check_outage(with_spool: bool, ballast: usize, begin: fn(&mut Store), end: fn(&mut Store)) {
    let _turn = ONE_CROWD.lock();
    let (mut store, dir) = (Store::under_test(), TempDir::new().unwrap());
    let daemon = store.daemon(&[("spool.dir", if with_spool { dir.path().to_str().unwrap() } else { "" })]);
    let traffic = CROWD.start(&[&daemon]);
    crate::rig::eventually("the first writes", || traffic.acknowledged() > 100);
    begin(&mut store);
    traffic.set_ballast(ballast);
    thread::sleep(OUTAGE);
    traffic.set_ballast(0);
    end(&mut store);
    traffic.flows();
    let ledger = traffic.stop();
    daemon.drain();
    let peak = daemon.peak_memory();
    println!("peak memory {} MiB", peak / MIB);
    ledger.audit(&store, &[&daemon]);
    assert!(peak < 256 * MIB, "{peak} bytes");
    assert!(ledger.slowest() < Duration::from_secs(4), "a reply took {:?}", ledger.slowest());
    assert_eq!(ledger.unanswered(), 0);
    assert_eq!(ledger.refused() == 0, with_spool);
}

fn fill(store: &mut Store) {
    store.configure("maxmemory", "1");
}

fn make_room(store: &mut Store) {
    store.configure("maxmemory", "0");
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn redis_is_frozen() {
    check_outage(false, HEAVY, Store::freeze, Store::thaw);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn redis_is_full() {
    check_outage(false, LIGHT, fill, make_room);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn redis_is_frozen_under_a_daemon_with_a_spool() {
    check_outage(true, HEAVY, Store::freeze, Store::thaw);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn redis_is_full_under_a_daemon_with_a_spool() {
    check_outage(true, LIGHT, fill, make_room);
}

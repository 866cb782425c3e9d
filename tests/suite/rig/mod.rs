//! Starts servers and talks to them. Each test has its own servers on loopback, which end when the test does.
//!
//! | Variable | Default | |
//! |---|---|---|
//! | `REDIS_SERVER` | `redis-server` | the server program |
//! | `SUITE_BINARY` | the one built with the tests | the daemon, such as a release build |
//! | `SUITE_DENY` | | commands that the servers deny to the daemon, such as `config,keys` |
//! | `SUITE_LAYOUT` | `open` | the layout of [`Store::under_test`] |
//! | `SUITE_TOPOLOGY` | `standalone` | the topology of that store: also `sentinel` or `cluster` |
//! | `SUITE_PYTHON` | | an interpreter with tests/agents/requirements.txt, for the ignored tests |
//! | `SUITE_DUCKDB`, `SUITE_K6`, `SUITE_WEED` | | the programs of DuckDB, k6 and SeaweedFS, for the ignored tests |

mod authority;
mod daemon;
mod http;
mod metrics;
mod midnight;
mod points;
mod process;
pub mod protobuf;
mod proxy;
mod redis;
mod relay;
mod segments;
mod socket;
mod store;
pub mod topology;

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use rustix::process::Signal;

pub use self::authority::Authority;
pub use self::daemon::{Daemon, Settings, tidegate};
pub use self::http::{Reply, encode, fleet, gzip};
pub use self::points::{Point, assert_same_points};
pub use self::process::{Finished, Process, free_port, python, run};
pub use self::proxy::Proxy;
pub use self::redis::Redis;
pub use self::relay::Relay;
pub use self::segments::shift_clock;
pub use self::socket::Socket;
pub use self::store::Store;

pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1_000 * MILLISECOND;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

pub const MIB: usize = 1 << 20;

pub const NO_ROLLUPS: Settings = &[("retention.rollups", "")];

/// How long any wait may take before its test fails. This is generous, because only a failing test waits so long.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Starts an empty store and a daemon that is ready to write to it.
pub fn start(settings: Settings) -> (Store, Daemon) {
    let store = Store::under_test();
    let daemon = store.daemon(settings);
    (store, daemon)
}

/// Nanoseconds since the epoch. Every time in the suite has this unit.
pub fn now() -> i64 {
    midnight::avoid();
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos().try_into().unwrap()
}

/// A whole second, a few minutes ago.
pub fn recent() -> i64 {
    now() / SECOND * SECOND - 5 * MINUTE
}

/// The midnight in UTC that began that day.
pub fn days_ago(days: i64) -> i64 {
    (now() / DAY - days) * DAY
}

pub fn yesterday() -> i64 {
    days_ago(1)
}

pub fn rfc3339(time: i64) -> String {
    jiff::Timestamp::from_nanosecond(time.into()).unwrap().to_string()
}

/// Repeats `attempt` until it succeeds or `timeout` has passed, and returns its last result.
fn retry<T, E>(timeout: Duration, mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + timeout;
    loop {
        let result = attempt();
        if result.is_ok() || Instant::now() >= deadline {
            return result;
        }
        sleep(Duration::from_millis(20));
    }
}

/// Repeats `attempt` until it gives a value. If it never does, the failure names `what` was awaited.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    match retry(TIMEOUT, || attempt().ok_or(())) {
        Ok(found) => found,
        Err(()) => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Like [`eventually`], with a longer timeout. Some jobs pause in proportion to the duration of their last run, so a
/// busy machine delays their next one by much.
#[track_caller]
pub fn eventually_slow(what: &str, mut holds: impl FnMut() -> bool) {
    let result = retry(5 * TIMEOUT, || if holds() { Ok(()) } else { Err(()) });
    assert!(result.is_ok(), "gave up waiting for {what}");
}

#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(mut observe: impl FnMut() -> T, expected: T) {
    let result = retry(TIMEOUT, || {
        let seen = observe();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
    if let Err(seen) = result {
        panic!("gave up waiting for {expected:?}; last saw {seen:?}");
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

//! Keeps tests from running across midnight in UTC, where "yesterday" would change its meaning halfway through.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;
/// Longer than the tests that count days, even on a busy machine.
const MARGIN: Duration = Duration::from_secs(60);

thread_local! {
    static HAS_BEGUN: Cell<bool> = const { Cell::new(false) };
}

/// If the test is just beginning and midnight is near, waits until it has passed.
pub fn avoid() {
    // Each test has a thread with its name. A thread without one belongs to a test that is under way.
    if thread::current().name().is_none() || HAS_BEGUN.replace(true) {
        return;
    }
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let until_midnight = Duration::from_secs(SECONDS_PER_DAY - seconds % SECONDS_PER_DAY);
    if until_midnight <= MARGIN {
        thread::sleep(until_midnight);
    }
}

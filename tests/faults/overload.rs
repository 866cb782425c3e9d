//! Redis works, but senders offer several times what it can take.

use std::time::Duration;

use crate::ledger::{Load, ONE_CROWD};
use crate::rig::{Relay, Store, eventually};

const BYTES_PER_SECOND: u32 = 1_000_000;
const CROWD: Load = Load { senders: 200, series: 10, interval: Duration::from_secs(2) };
/// One request from each sender is then ten seconds of work.
const BALLAST: usize = 50_000;

#[test]
#[ignore = "slow: scripts/test --all"]
fn a_slow_redis_still_has_writes_acknowledged() {
    let _turn = ONE_CROWD.lock();
    let store = Store::single(&[]);
    let relay = Relay::to(store.redis());
    relay.limit_speed(BYTES_PER_SECOND);
    let daemon = store.daemon(&[("redis.url", &relay.url())]);
    let traffic = CROWD.start(&[&daemon]);
    traffic.set_ballast(BALLAST);
    eventually("the overload", || daemon.counted("refused", "line_http") > 0);
    // A quarter of what fits through before patience is spent.
    let goal = traffic.acknowledged() + 150;
    eventually("writes to be acknowledged", || traffic.acknowledged() >= goal);
    let ledger = traffic.stop();
    ledger.audit(&store, &[&daemon]);
    assert_eq!(ledger.unanswered(), 0);
}

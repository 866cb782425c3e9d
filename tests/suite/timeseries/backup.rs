//! A backup holds keys, and not only their samples.

use tempfile::TempDir;

use super::{BLOCKED, Client, DAY, MINUTE, days_ago, past_hour, serve, start};
use crate::rig::{Store, run};

#[test]
fn restored_keys_have_their_options_rules_and_samples() {
    let (original, _daemon, mut before) = start(&[]);
    let time = past_hour();
    before.call(format!("TS.CREATE sales RETENTION {} DUPLICATE_POLICY SUM LABELS shop north", 60 * DAY));
    before.call("TS.CREATE by_minute LABELS shop north");
    before.call("TS.CREATE empty IGNORE 5 0.5 DUPLICATE_POLICY LAST");
    before.call(format!("TS.CREATERULE sales by_minute AGGREGATION sum {MINUTE}"));
    before.call(format!("TS.MADD sales {time} 1 sales {} 2 sales {} 7", time + MINUTE, days_ago(20)));
    before.call("EXPIRE empty 5000");
    before.call("SELECT 1");
    before.call(format!("TS.INCRBY hits 5 TIMESTAMP {time}"));
    before.call("SELECT 0");

    let folder = TempDir::new().unwrap();
    let place = folder.path().join("backup");
    run(original.command(&[]).arg("backup").arg(&place)).succeeded();
    let copy = Store::under_test();
    run(copy.command(&[]).arg("restore").arg(&place)).succeeded();
    copy.assert_only_meta_lasts();

    let daemon = serve(&copy, &[]);
    let mut after = Client::to(&daemon);
    assert_eq!(after.keys("*"), ["by_minute", "empty", "sales"]);
    for key in ["by_minute", "empty", "sales"] {
        assert_eq!(after.info(key), before.info(key));
        assert_eq!(after.range(key), before.range(key));
    }
    assert!((4000..=5000).contains(&after.call("TTL empty").as_i64().unwrap()));
    after.call(format!("TS.MADD sales {} 3 sales {} 1", time + MINUTE, time + 2 * MINUTE));
    assert_eq!(after.newest("by_minute"), (time + MINUTE, 5.0));
    assert_eq!(after.range("sales")[0], (days_ago(20), 7.0));

    after.call("SELECT 1");
    after.refused(format!("TS.ADD hits {time} 1"), BLOCKED);
    after.call("TS.INCRBY hits 1");
    assert_eq!(after.newest("hits").1, 6.0);
}

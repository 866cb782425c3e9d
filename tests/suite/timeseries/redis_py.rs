//! The real redis-py runs the tests in tests/agents/timeseries.

use std::process::Command;

use super::serve;
use crate::rig::{self, Signal, Store, run};

fn check_every_command(layout: &str, protocol: &str) {
    let store = Store::standalone(layout, &["--slowlog-log-slower-than", "-1"]);
    let mut daemon = serve(&store, &[]);
    let script = rig::python("agents/timeseries");
    let mut python = Command::new(script.get_program());
    python.args(["-B", "-m", "unittest", "discover", "-s"]).args(script.get_args());
    python.env("RESP_PORT", daemon.address("resp.tcp").port().to_string()).env("RESP_PROTOCOL", protocol);
    let finished = run(&mut python);
    let report = &finished.stderr;
    assert!(finished.status.success(), "{report}");
    let count = report.lines().find_map(|line| line.strip_prefix("Ran ")?.split(' ').next()?.parse::<usize>().ok());
    assert!(count >= Some(100), "too few tests were run: {report}");

    daemon.stop(Signal::TERM);
    store.assert_only_meta_lasts();
    run(store.command(&[]).args(["doctor", "--thorough"])).succeeded();
}

#[test]
#[ignore = "needs Python's redis: scripts/test --all"]
fn every_command_works_in_resp2_on_the_open_layout() {
    check_every_command("open", "2");
}

#[test]
#[ignore = "needs Python's redis: scripts/test --all"]
fn every_command_works_in_resp3_on_the_open_layout() {
    check_every_command("open", "3");
}

#[test]
#[ignore = "needs Python's redis: scripts/test --all"]
fn every_command_works_in_resp2_on_the_packed_layout() {
    check_every_command("packed", "2");
}

#[test]
#[ignore = "needs Python's redis: scripts/test --all"]
fn every_command_works_in_resp3_on_the_packed_layout() {
    check_every_command("packed", "3");
}

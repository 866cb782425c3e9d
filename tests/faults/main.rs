//! Slow proofs on real servers. Senders keep a ledger of what was acknowledged while something breaks, and each test
//! ends with no point lost, none doubled and no key without an expiry.
//!
//! `SUITE_LAYOUT` picks the layout, `SUITE_TOPOLOGY` the servers for crashes and outages, and `FAULTS_SEED` the
//! moments at which processes are killed.

// Clippy allows these in `#[test]` functions only, and here a helper's panic is a test's failure too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
#[path = "../suite/rig/mod.rs"]
mod rig;

mod client;
mod crashes;
mod failovers;
mod ledger;
mod outages;
mod overload;
mod sharing;

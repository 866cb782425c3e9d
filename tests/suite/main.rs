//! Black-box tests: the real binary, a real Redis and real sockets. `rig` starts them; each other module is a topic.

// Clippy allows these in `#[test]` functions only, and here a helper's panic is a test's failure too.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod rig;

mod access;
mod agents;
mod aggregates;
mod archive;
mod auth;
mod cache;
mod calendar;
mod cases;
mod clock;
mod collectd;
mod crashes;
mod csv;
mod deploy;
mod doctor;
mod explorer;
mod export;
mod help;
mod history;
mod hosted;
mod import;
mod json;
mod layers;
mod leaks;
mod lifecycle;
mod limits;
mod line_http;
mod load;
mod memory_limit;
mod migrate;
mod model;
mod monitoring;
mod names;
mod open_layout;
mod openapi;
mod otlp;
mod packed;
mod patterns;
mod plan;
mod prometheus;
mod promises;
mod promql;
mod query;
mod query_command;
mod query_limits;
mod quotas;
mod readme;
mod redis_faults;
mod resend;
mod retention;
mod rollups;
mod sender_cases;
mod settings;
mod sockets;
mod spool;
mod statsd;
mod stored;
mod streams;
mod telegraf;
mod topologies;
mod upgrade;
mod warnings;

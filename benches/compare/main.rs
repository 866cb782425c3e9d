//! tidegate beside its peers, on the same points, in one run. docs/reference/performance.md has the method.
//!
//!     cargo bench --bench compare [-- ingest | scale | remote-write | timeseries | query | size FILE.lp.gz...]
//!
//! It starts its own servers on loopback, and needs `victoria-metrics` and `influxd`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
#[path = "../../tests/suite/rig/mod.rs"]
mod rig;

mod ingest;
mod query;
mod remote_write;
mod servers;
mod size;
mod timeseries;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.first().map(String::as_str) {
        None => {
            ingest::compare();
            ingest::scale();
            remote_write::compare();
            timeseries::compare();
            query::latency();
        }
        Some("ingest") => ingest::compare(),
        Some("scale") => ingest::scale(),
        Some("remote-write") => remote_write::compare(),
        Some("timeseries") => timeseries::compare(),
        Some("query") => query::latency(),
        Some("size") => {
            for file in &arguments[1..] {
                size::compare(file);
            }
        }
        Some(other) => panic!("{other} is not ingest, scale, remote-write, timeseries, query or size"),
    }
}

//! The listener for RedisTimeSeries's commands, together with the rest of the daemon. Each command, option and error
//! is tested in tests/agents/timeseries, which `redis_py` runs.
//!
//! Times here are milliseconds, as they are in the commands. The rig's are nanoseconds.

mod access;
mod backup;
mod client;
mod deleting;
mod frames;
mod outages;
mod peers;
mod redis_py;
mod retention;
mod sharing;

use serde_json::Value;

use self::client::Client;
use crate::rig::{self, Daemon, MILLISECOND, Settings, Store};

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

const LISTENER: (&str, &str) = ("resp.tcp", "127.0.0.1:0");
const NO_KEY: &str = "ERR TSDB: the key does not exist";
const BLOCKED: &str = "ERR TSDB: Error at upsert";

/// A daemon with the listener on.
fn serve(store: &Store, settings: Settings) -> Daemon {
    store.daemon(&[&[LISTENER], settings].concat())
}

fn start(settings: Settings) -> (Store, Daemon, Client) {
    let store = Store::under_test();
    let daemon = serve(&store, settings);
    let client = Client::to(&daemon);
    (store, daemon, client)
}

fn now() -> i64 {
    rig::now() / MILLISECOND
}

/// A whole hour, one to two hours ago.
fn past_hour() -> i64 {
    now() / HOUR * HOUR - HOUR
}

fn days_ago(days: i64) -> i64 {
    rig::days_ago(days) / MILLISECOND
}

/// The labels, the time and the field `value` of each point that /v1/query finds.
#[track_caller]
fn over_http(daemon: &Daemon, parameters: &str) -> Vec<(Value, i64, f64)> {
    let points = daemon.query(&format!("{parameters}&from=0")).into_iter();
    points.map(|point| (point.labels, point.time / MILLISECOND, point.fields["value"].as_f64().unwrap())).collect()
}

/// Only the values of [`over_http`].
#[track_caller]
fn values_over_http(daemon: &Daemon, parameters: &str) -> Vec<f64> {
    over_http(daemon, parameters).into_iter().map(|(.., value)| value).collect()
}

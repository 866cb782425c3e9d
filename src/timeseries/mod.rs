//! The commands of RedisTimeSeries: their syntax, the record of a key, and their arithmetic. No I/O.
//!
//! As in those commands, every time and span here is in milliseconds.

mod aggregator;
mod command;
mod error;
mod filter;
mod glob;
mod parse;
mod record;
#[cfg(test)]
mod tests;
mod windows;

pub use aggregator::{Accumulator, Aggregator};
pub use command::{Action, Change, Command, Connection, ExpiryCondition, GroupBy, LabelChoice, Range, Read, Selection};
pub use error::Error;
pub use filter::Filter;
pub use glob::Glob;
pub use parse::parse;
pub use record::{DuplicatePolicy, Former, Labels, Options, Pending, Record, Rule};
pub use windows::{Aggregation, Rows, Windows};

use crate::model::time::{self, MILLISECOND};

/// What `TYPE` says of a key.
pub const KEY_TYPE: &str = "TSDB-TYPE";
pub const DAY: i64 = time::DAY / MILLISECOND;
/// What `+` stands for. Like 0, for `-`, it still fits in nanoseconds.
pub const LAST_TIME: i64 = i64::MAX / MILLISECOND - 2 * DAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time: i64,
    pub value: f64,
}

pub fn now() -> i64 {
    time::now() / MILLISECOND
}

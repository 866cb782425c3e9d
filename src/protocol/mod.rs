//! Parsers, which turn bytes into points. Each protocol has a module, and none does I/O.
//!
//! A new protocol implements [`Parser`]. [`graphite`] is the shortest example.

mod budget;
pub mod graphite;
pub mod grouping_key;
pub mod influxql;
pub mod json;
mod labelled;
pub mod line;
mod native_histogram;
pub mod otlp;
pub mod prometheus_protobuf;
pub mod prometheus_text;
mod protobuf;
pub mod relabel;
pub mod remote_read;
pub mod remote_write;
pub mod resp;
pub mod rpc_status;
pub mod stamped;
pub mod statsd;
#[cfg(test)]
pub mod testing;
mod text;

pub use labelled::{Labelled, Relabelling};

use crate::model::{Batch, Refusal};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads an input one item at a time, so that a large body never has to exist as points all at once.
///
/// A clone goes on from the same place, and is cheap: admission looks ahead with one.
pub trait Parser: Clone + Send {
    /// What messages call an item, such as "line" or "sample".
    const ITEM: &'static str;

    /// Adds the next item's points to `batch`, or refuses the item. `None` once the input is used up.
    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>>;
}

//! Events, in a stream for each day. `lua/event_index.lua` explains the index that goes with each stream.

mod add;
mod audit;
mod days;
mod entry;
mod in_time_order;
mod snapshot;

pub use add::{add, expiry};
pub use audit::{Action, audit};
pub use days::stored_days;
pub use in_time_order::{DayReader, Position};
pub use snapshot::Snapshot;

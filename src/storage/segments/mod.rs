//! Segments in Redis, and the manifests that list them.
//!
//! A segment is written as slices that soon expire. One script then lists it in its partition's manifest, gives it its
//! real expiry, and deletes what it replaces. So a crash at any step leaves only slices that expire.

mod cache;
mod change;
mod classes;
mod columns;
mod in_redis;
mod load;
mod manifest;
mod reader;
mod recover;
mod segment;
mod windows;
mod writer;

pub use cache::PageCache;
pub use change::Change;
pub use classes::{ClassWriters, Classifier};
pub use columns::{Column, ColumnChunks, Union};
pub use in_redis::{InRedis, ReadError, RedisReader};
pub use load::{KnownManifests, inspect, load, load_all, recorded_policy};
pub use manifest::{Manifest, SealedJournal, pending_deletions};
pub use reader::{SegmentReader, Source};
pub use segment::Segment;
pub use windows::WindowRead;
pub use writer::SegmentWriter;

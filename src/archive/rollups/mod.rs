//! Files of rollups. Each is a segment with one tier's windows for some days of a month, and never changes.

mod merge;
mod read;
mod source;
mod write;

pub use source::{FileReader, InArchive};
pub use write::FileWriter;

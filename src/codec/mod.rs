//! The bytes that are stored. Each format has a page in `docs/format/`. No I/O.

pub mod chunk;
pub mod rows;

//! Searches for series, columns and fields. The pages of names in segments are the index, in Redis and in the archive.
//!
//! A search may be given the same segment twice, so it can simply be repeated if a segment is replaced meanwhile.

mod columns;
mod fields;
mod filter;
mod pages;
mod series;

pub(super) use columns::ColumnFilter;
pub use columns::{ColumnSearch, VisitColumn};
pub use fields::{FieldSearch, Names};
pub(super) use filter::QuickFilter;
pub use series::{Found, SeriesSearch, has_selected};

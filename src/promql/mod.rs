//! The PromQL language, with no I/O: its syntax, and the arithmetic of its functions. `query::engine` evaluates it.
//!
//! Times here are milliseconds, as they are in Prometheus.

pub mod ast;
pub mod buckets;
pub mod duration;
mod error;
mod float;
pub mod functions;
mod labels;
pub mod native;
pub mod operators;
mod parser;
mod print;
pub mod ranges;
pub mod samples;
mod series_selector;
pub mod statistics;
#[cfg(test)]
mod tests;
mod value_type;

pub use error::Position;
pub use float::Float;
pub use labels::LabelSet;
pub use parser::{parse, parse_selector};
pub use print::pretty;
pub use series_selector::SeriesSelector;

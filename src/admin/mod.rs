//! What an operator does to a whole store: inspect and repair it, convert it, and estimate its size.

pub mod capacity;
pub mod footprint;
mod inspect;
pub mod migrate;
mod peers;

pub use inspect::{Inspector, Offenders, Persistence, Repaired, Server, Survey};

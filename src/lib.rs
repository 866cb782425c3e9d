//! A metrics ingestion daemon that stores samples in plain Redis.
//!
//! The product is the `tidegate` binary; this library has no stable interface beyond running it.

// Without the feature, what only the archive uses is left over.
#![cfg_attr(not(feature = "archive"), allow(dead_code, unused_imports))]

mod access;
mod app;
#[cfg_attr(not(feature = "archive"), path = "archive/absent.rs")]
mod archive;
mod cli;
mod codec;
mod config;
mod http;
mod ingest;
mod jobs;
mod listen;
mod model;
mod net;
mod protocol;
mod query;
mod spool;
mod store;
mod telemetry;
#[cfg(test)]
mod testing;

pub use cli::run;

//! A metrics ingestion daemon that stores samples in plain Redis.
//!
//! The product is the `tidegate` binary; this library has no stable interface beyond running it.

mod access;
mod admin;
mod app;
mod archive;
mod backup;
mod cache;
mod cli;
mod client;
mod codec;
mod config;
mod http;
mod ingest;
mod jobs;
mod listen;
mod model;
mod net;
mod promql;
mod protocol;
mod query;
mod quota;
mod resp;
mod spool;
mod storage;
mod telemetry;
#[cfg(test)]
mod testing;
mod timeseries;

pub use cli::run;

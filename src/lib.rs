//! A metrics ingestion daemon that stores samples in plain Redis.
//!
//! The product is the `tidegate` binary; this library has no stable interface beyond running it.

mod codec;
mod model;
mod protocol;
mod spool;
#[cfg(test)]
mod testing;

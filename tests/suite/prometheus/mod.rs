//! Prometheus remote write and remote read.

mod read;
mod real;
mod write;

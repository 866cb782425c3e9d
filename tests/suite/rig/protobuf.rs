//! Just enough protobuf to make Prometheus's messages, sharing nothing with the daemon's.

use super::{Daemon, MILLISECOND, Reply};

pub fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number > 127 {
        bytes.push(number as u8 | 128);
        number /= 128;
    }
    [bytes, vec![number as u8]].concat()
}

pub fn number(field: u8, value: i64) -> Vec<u8> {
    [vec![field * 8], varint(value as u64)].concat()
}

pub fn nested(field: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[field * 8 + 2], &varint(bytes.as_ref().len() as u64)[..], bytes.as_ref()].concat()
}

pub fn sample(time: i64, value: f64) -> Vec<u8> {
    nested(2, [&[9][..], &value.to_le_bytes(), &number(2, time / MILLISECOND)].concat())
}

/// What is inside a series of version 1.0.
pub fn series(labels: &[(&str, &str)], samples: &[(i64, f64)]) -> Vec<u8> {
    let labels = labels.iter().flat_map(|(name, value)| nested(1, [nested(1, name), nested(2, value)].concat()));
    labels.chain(samples.iter().flat_map(|&(time, value)| sample(time, value))).collect()
}

pub fn snappy(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes.as_ref()).unwrap()
}

#[track_caller]
pub fn post(daemon: &Daemon, path: &str, message: impl AsRef<[u8]>) -> Reply {
    let headers = [("content-encoding", "snappy"), ("content-type", "application/x-protobuf")];
    daemon.request("POST", path, &headers, snappy(message))
}

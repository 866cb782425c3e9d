//! `google.rpc.Status`, the error of gRPC and of OTLP.

use super::protobuf::{Field, put, put_message};

// Protobuf field numbers: of a status,
const CODE: u64 = 1;
const MESSAGE: u64 = 2;
const DETAILS: u64 = 3;
// of a detail, which is an `Any`,
const TYPE_URL: u64 = 1;
const VALUE: u64 = 2;
// and of a `RetryInfo` and its duration.
const RETRY_DELAY: u64 = 1;
const SECONDS: u64 = 1;

const RETRY_INFO: &[u8] = b"type.googleapis.com/google.rpc.RetryInfo";

/// Of these, an OTLP exporter retries only `Unavailable`. It would retry `ResourceExhausted` if that came with a delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
}

pub struct Status<'a> {
    pub code: Code,
    pub message: &'a str,
    pub retry_after_seconds: Option<u64>,
}

impl Status<'_> {
    pub fn to_protobuf(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, CODE, Field::Varint(self.code as u64));
        put(&mut out, MESSAGE, Field::Bytes(self.message.as_bytes()));
        if let Some(seconds) = self.retry_after_seconds {
            let mut retry_info = Vec::new();
            put_message(&mut retry_info, RETRY_DELAY, |out| put(out, SECONDS, Field::Varint(seconds)));
            put_message(&mut out, DETAILS, |out| {
                put(out, TYPE_URL, Field::Bytes(RETRY_INFO));
                put(out, VALUE, Field::Bytes(&retry_info));
            });
        }
        out
    }
}

//! The protobuf field numbers of OTLP's messages, with one module for each message.

pub mod request {
    pub const RESOURCE_METRICS: u64 = 1;
}

pub mod resource_metrics {
    pub const RESOURCE: u64 = 1;
    pub const SCOPE_METRICS: u64 = 2;
}

pub mod resource {
    pub const ATTRIBUTES: u64 = 1;
}

pub mod scope_metrics {
    pub const SCOPE: u64 = 1;
    pub const METRICS: u64 = 2;
    pub const SCHEMA_URL: u64 = 3;
}

pub mod scope {
    pub const NAME: u64 = 1;
    pub const VERSION: u64 = 2;
    pub const ATTRIBUTES: u64 = 3;
}

pub mod metric {
    pub const NAME: u64 = 1;
    pub const DESCRIPTION: u64 = 2;
    pub const UNIT: u64 = 3;
}

/// A metric's gauge, sum, histogram or summary.
pub mod data {
    pub const POINTS: u64 = 1;
    pub const TEMPORALITY: u64 = 2;
    pub const IS_MONOTONIC: u64 = 3;
}

/// A data point of any kind. The kinds use some numbers for different fields.
pub mod point {
    pub const TIME: u64 = 3;
    pub const ATTRIBUTES: u64 = 7;
    pub const FLAGS: u64 = 8;

    // Gauges and sums.
    pub const AS_DOUBLE: u64 = 4;
    pub const AS_INT: u64 = 6;

    // Histograms and summaries.
    pub const COUNT: u64 = 4;
    pub const SUM: u64 = 5;

    // Histograms.
    pub const BUCKET_COUNTS: u64 = 6;
    pub const BOUNDS: u64 = 7;
    pub const HISTOGRAM_ATTRIBUTES: u64 = 9;
    pub const HISTOGRAM_FLAGS: u64 = 10;

    // Exponential histograms, whose flags have the same number as other histograms'.
    pub const EXPONENTIAL_ATTRIBUTES: u64 = 1;
    pub const SCALE: u64 = 6;
    pub const ZERO_COUNT: u64 = 7;
    pub const POSITIVE: u64 = 8;
    pub const NEGATIVE: u64 = 9;
    pub const ZERO_THRESHOLD: u64 = 14;

    // Summaries.
    pub const QUANTILES: u64 = 6;
}

/// The positive or the negative buckets of an exponential histogram.
pub mod buckets {
    pub const OFFSET: u64 = 1;
    pub const COUNTS: u64 = 2;
}

pub mod quantile {
    pub const QUANTILE: u64 = 1;
    pub const VALUE: u64 = 2;
}

pub mod key_value {
    pub const KEY: u64 = 1;
    pub const VALUE: u64 = 2;
}

pub mod any_value {
    pub const STRING: u64 = 1;
    pub const BOOL: u64 = 2;
    pub const INT: u64 = 3;
    pub const DOUBLE: u64 = 4;
    pub const ARRAY: u64 = 5;
    pub const KEY_VALUE_LIST: u64 = 6;
    pub const BYTES: u64 = 7;
}

/// An array, or a list of keys and values.
pub mod list {
    pub const VALUES: u64 = 1;
}

pub mod response {
    pub const PARTIAL_SUCCESS: u64 = 1;
}

pub mod partial_success {
    pub const REJECTED_POINTS: u64 = 1;
    pub const ERROR_MESSAGE: u64 = 2;
}

//! Limits on one point, the same for every protocol. Each is well above what real agents send.

/// One line of a text protocol, or one JSON sample, in bytes.
pub const LINE_BYTES: usize = 256 * 1024;
/// A metric, label or field name, in bytes.
pub const NAME_BYTES: usize = 1024;
/// A metric name with all its labels, in bytes, once escaped.
pub const SERIES_BYTES: usize = 16 * 1024;
/// A string field's value, in bytes.
pub const STRING_BYTES: usize = 64 * 1024;
/// The JSON of one series and instant in the open layout, once several writes are merged, in bytes.
pub const MERGED_BYTES: usize = 1 << 20;
pub const LABELS: usize = 128;
pub const FIELDS: usize = 2048;
pub const JSON_DEPTH: usize = 16;
/// The buckets of one classic histogram, or the quantiles of one summary.
pub const BUCKETS: usize = 512;
/// The buckets of one native histogram that are not empty. Past this, its resolution is lowered.
pub const NATIVE_BUCKETS: usize = 1024;
/// The positive or the negative buckets of one native histogram as it is sent, before its resolution is lowered.
pub const SENT_BUCKETS: usize = 64 * 1024;
/// One request, in bytes, once each of its points has its own copy of its metric name and labels.
pub const EXPANDED_BYTES: usize = 1 << 30;

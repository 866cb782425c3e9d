//! An exponential histogram's data point, as a native histogram.

use super::field;
use crate::model::histogram::{EXPONENTIAL_SCHEMAS, Histogram, IndexedCount, ResetHint};
use crate::model::wire::Damaged;
use crate::protocol::native_histogram::{ReadError, signed, varints};
use crate::protocol::protobuf::{self, Fields};

/// A delta has only the observations since the one before, so it is a gauge.
pub fn read(point: Fields, is_delta: bool) -> Result<Histogram, ReadError> {
    let bits = |number| point.number(number).unwrap_or(0);
    let positive = read_side(point.single(field::point::POSITIVE))?;
    let negative = read_side(point.single(field::point::NEGATIVE))?;
    let scale = signed(point, field::point::SCALE)?;
    // Some SDKs send scale 0 while they have seen only zeros, which would coarsen every sum that the point is in.
    let has_buckets = positive.iter().chain(&negative).any(|(_, count)| *count > 0.0);
    Ok(Histogram {
        schema: if !has_buckets && EXPONENTIAL_SCHEMAS.contains(&scale) { *EXPONENTIAL_SCHEMAS.end() } else { scale },
        hint: if is_delta { ResetHint::Gauge } else { ResetHint::Unknown },
        is_integer: true,
        count: bits(field::point::COUNT) as f64,
        sum: f64::from_bits(bits(field::point::SUM)),
        zero_threshold: f64::from_bits(bits(field::point::ZERO_THRESHOLD)),
        zero_count: bits(field::point::ZERO_COUNT) as f64,
        positive,
        negative,
        bounds: Vec::new(),
    })
}

fn read_side(side: &[u8]) -> Result<Vec<IndexedCount>, ReadError> {
    protobuf::check(side)?;
    let offset = signed(Fields(side), field::buckets::OFFSET)?;
    let mut buckets = Vec::new();
    // OpenTelemetry numbers a bucket by its lower bound, and Prometheus by its upper one.
    for (place, count) in (1..).zip(varints(Fields(side), field::buckets::COUNTS)?) {
        let index = offset.checked_add(place).ok_or(Damaged("a bucket's index is out of range"))?;
        buckets.push((index, count as f64));
    }
    Ok(buckets)
}

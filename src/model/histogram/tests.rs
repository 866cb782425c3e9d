use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::model::limits::NATIVE_BUCKETS;
use crate::model::wire::Cursor;
use crate::testing::seeded;

/// A valid histogram of any kind.
pub fn any_histogram() -> impl Strategy<Value = Histogram> {
    let side = || prop::collection::btree_map(-4..6, 1..1000_u32, 0..6);
    let schema = prop::sample::select(&[CUSTOM_SCHEMA, -4, 0, 3, 8][..]);
    let hint = prop::sample::select(&ResetHint::ALL[..]);
    let sum = prop_oneof![-1e9..1e9, Just(f64::NAN), Just(f64::INFINITY)];
    let unit = prop::sample::select(&[None, Some(1.0), Some(0.1)][..]);
    (schema, hint, sum, unit, 0..3_u32, side(), side()).prop_map(
        |(schema, hint, sum, unit, zeros, negative, positive)| {
            let count = |whole: u32| f64::from(whole) * unit.unwrap_or(1.0);
            let bucket = |(index, whole)| (index, count(whole));
            let mut histogram = Histogram { schema, hint, sum, is_integer: unit.is_none(), ..Histogram::default() };
            histogram.positive.extend(positive.into_iter().map(bucket));
            if histogram.is_custom() {
                histogram.bounds = vec![-1.0, 0.0, 0.25, 2.5, f64::from(10 + zeros)];
                histogram.positive.retain(|&(index, _)| index >= 0);
            } else {
                histogram.zero_threshold = f64::from(zeros) * 1e-30;
                histogram.zero_count = count(zeros);
                histogram.negative.extend(negative.into_iter().map(bucket));
            }
            Histogram { count: histogram.bucket_counts().sum(), ..histogram }
        },
    )
}

pub fn from_json(json: serde_json::Value) -> Histogram {
    serde_json::from_value(json).unwrap()
}

/// Its count is that of its buckets.
fn exponential(schema: i32, zero_threshold: f64, positive: &[IndexedCount]) -> Histogram {
    let count = positive.iter().map(|(_, count)| count).sum();
    Histogram { schema, zero_threshold, count, positive: positive.into(), ..Histogram::default() }
}

fn custom(bounds: &[f64], buckets: &[IndexedCount]) -> Histogram {
    Histogram { bounds: bounds.into(), ..exponential(CUSTOM_SCHEMA, 0.0, buckets) }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn bytes_and_json_read_back_exactly(histogram in any_histogram()) {
        prop_assert_eq!(&histogram.clone().into_storable().unwrap(), &histogram);
        let mut bytes = Vec::new();
        histogram.encode(&mut bytes);
        prop_assert_eq!(&Histogram::decode(&mut Cursor(&bytes)).unwrap(), &histogram);
        prop_assert!(Histogram::decode(&mut Cursor(&bytes[..bytes.len() - 1])).is_err());
        let json = serde_json::to_string(&histogram).unwrap();
        prop_assert_eq!(serde_json::from_str::<Histogram>(&json).unwrap(), histogram);
    }
}

#[test]
fn the_stored_bytes_are_those_of_the_format_page() {
    let histogram = from_json(json!({"schema": 3, "count": 5, "sum": 2.0, "positive": [[-1, 2], [2, 3]]}));
    let stored = b"\x0c\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x40\x05\0\0\x02\x01\x02\x06\x03";
    assert_eq!(Histogram::decode(&mut Cursor(stored)), Ok(histogram));
}

#[test]
fn an_invalid_histogram_is_refused_with_its_cause() {
    use InvalidHistogram::*;
    let check = |histogram: Histogram, cause| assert_eq!(histogram.into_storable(), Err(cause));
    let integers = |histogram| Histogram { is_integer: true, ..histogram };
    check(exponential(53, 0.0, &[]), Schema(53));
    check(exponential(0, f64::NAN, &[]), ZeroThreshold);
    check(exponential(0, 0.0, &[(1, 1.0), (1, 1.0)]), Indexes);
    check(exponential(0, 0.0, &[(1, -1.0), (2, 2.0)]), NegativeCount);
    check(integers(Histogram { count: 2.0, ..Histogram::default() }), WrongCount { count: 2, in_buckets: 0 });
    check(integers(exponential(0, 0.0, &[(1, EXACT_INTEGERS)])), LargeCount);
    check(custom(&[2.0, 1.0], &[]), Bounds);
    check(custom(&[f64::INFINITY], &[]), Bounds);
    check(custom(&[1.0], &[(2, 1.0)]), OutsideBounds);
    check(Histogram { zero_count: 1.0, ..custom(&[], &[]) }, CustomWithExponentialParts);
    check(Histogram { schema: 0, ..custom(&[1.0], &[]) }, ExponentialWithBounds);
    check(custom(&Vec::from_iter((0..NATIVE_BUCKETS as i32).map(f64::from)), &[]), ManyBuckets);
}

#[test]
fn too_many_buckets_are_joined_until_they_fit() {
    let ones = |count: usize| Vec::from_iter((1..=count as i32).map(|index| (index, 1.0)));
    assert_eq!(exponential(8, 0.0, &ones(NATIVE_BUCKETS)).into_storable().unwrap().schema, 8);
    let stored = exponential(8, 0.0, &ones(2 * NATIVE_BUCKETS + 1)).into_storable().unwrap();
    assert_eq!((stored.schema, stored.positive[0], stored.positive[512]), (6, (1, 4.0), (513, 1.0)));
}

#[test]
fn a_sum_has_the_buckets_that_both_fit_into() {
    let fine = exponential(1, 0.0, &[(-1, 1.0), (1, 2.0), (2, 3.0), (3, 4.0)]);
    assert_eq!(fine.plus(&exponential(0, 0.0, &[(1, 1.0)])), Ok(exponential(0, 0.0, &[(0, 1.0), (1, 6.0), (2, 4.0)])));
    // 0.6 is inside the first bucket, which ends at the square root of a half.
    let widened = fine.plus(&exponential(1, 0.6, &[])).unwrap();
    assert_eq!((widened.zero_threshold, widened.zero_count, widened.bucket_count()), ((-0.5_f64).exp2(), 1.0, 3));

    let sum = custom(&[1.0, 2.0], &[(0, 1.0), (1, 2.0), (2, 4.0)]).plus(&custom(&[2.0, 3.0], &[(1, 8.0)]));
    assert_eq!(sum, Ok(custom(&[2.0], &[(0, 3.0), (1, 12.0)])));
    assert_eq!(fine.plus(&custom(&[], &[])), Err(Incompatible));
}

#[test]
fn a_reset_shows_in_any_bucket_or_in_finer_buckets() {
    let before = exponential(1, 0.0, &[(1, 2.0), (2, 3.0)]);
    let is_reset = |now: Histogram| now.is_reset_after(&before);
    assert!(!is_reset(before.clone()));
    assert!(!is_reset(exponential(0, 0.0, &[(1, 5.0)])));
    assert!(is_reset(exponential(1, 0.0, &[(1, 1.0), (2, 9.0)])));
    assert!(is_reset(exponential(1, 0.0, &[(2, 9.0)])));
    assert!(is_reset(exponential(2, 0.0, &[(2, 9.0), (4, 9.0)])));
    assert!(is_reset(custom(&[], &[(0, 9.0)])));
    assert!(is_reset(Histogram { hint: ResetHint::Reset, ..before.clone() }));
}

//! Prometheus remote read: its request, and its reply of plain samples and histograms.

use super::native_histogram;
use super::protobuf::{self, Field, Fields, put, put_message, walk};
use super::remote_write::{HISTOGRAMS_V1, LABEL_NAME, LABEL_VALUE, LABELS, SAMPLE_TIME, SAMPLE_VALUE, SAMPLES};
use crate::model::time::MILLISECOND;
use crate::model::wire::Damaged;
use crate::model::{MatchKind, Matcher, MatcherError, PatternBudget, prometheus_view};

/// These limits are low because Prometheus sends one query, and each pattern takes memory to compile.
const MAX_QUERIES: usize = 16;
const MAX_MATCHERS: usize = 64;
/// The only type of response that is served.
const SAMPLES_RESPONSE: u8 = 0;

// Protobuf field numbers: of a request,
const QUERIES: u64 = 1;
const ACCEPTED_RESPONSE_TYPES: u64 = 2;
// of a query and its hints,
const START: u64 = 1;
const END: u64 = 2;
const MATCHERS: u64 = 3;
const HINTS: u64 = 4;
const HINTED_FUNCTION: u64 = 2;
// of a matcher,
const MATCHER_TYPE: u64 = 1;
const MATCHER_NAME: u64 = 2;
const MATCHER_VALUE: u64 = 3;
// and of a reply and its results. A series is the same message as in remote write 1.0.
const RESULTS: u64 = 1;
const SERIES: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the body is not a remote read request: {0}")]
    Damaged(#[from] Damaged),
    #[error(transparent)]
    Matcher(#[from] MatcherError),
    #[error("the request has more than the limit of {MAX_QUERIES} queries, or of {MAX_MATCHERS} matchers")]
    Large,
    #[error("the request does not accept a reply of SAMPLES, which is the only kind served")]
    Streamed,
}

pub fn read_request(body: &[u8]) -> Result<Vec<prometheus_view::Query>, ReadError> {
    let mut queries = Vec::new();
    let mut matchers = 0;
    let mut budget = PatternBudget::default();
    // A request that lists no response types accepts samples.
    let mut lists_types = false;
    let mut lists_samples = false;
    walk(body, |number, field| {
        match (number, field) {
            (QUERIES, Field::Bytes(query)) => {
                matchers += Fields(query).repeated(MATCHERS).count();
                if queries.len() == MAX_QUERIES || matchers > MAX_MATCHERS {
                    return Err(ReadError::Large);
                }
                queries.push(read_query(query, &mut budget)?);
            }
            (ACCEPTED_RESPONSE_TYPES, Field::Varint(kind)) => {
                lists_types = true;
                lists_samples |= kind == u64::from(SAMPLES_RESPONSE);
            }
            (ACCEPTED_RESPONSE_TYPES, Field::Bytes(packed)) => {
                lists_types |= !packed.is_empty();
                lists_samples |= packed.contains(&SAMPLES_RESPONSE);
            }
            _ => {}
        }
        Ok(())
    })?;
    if lists_types && !lists_samples { Err(ReadError::Streamed) } else { Ok(queries) }
}

fn read_query(query: &[u8], budget: &mut PatternBudget) -> Result<prometheus_view::Query, ReadError> {
    let mut matchers = Vec::new();
    walk::<ReadError>(query, |number, field| {
        if let (MATCHERS, Field::Bytes(matcher)) = (number, field) {
            let matcher = read_matcher(matcher)?;
            matchers.push(budget.admit(matcher)?);
        }
        Ok(())
    })?;
    let fields = Fields(query);
    let nanos = |number| (fields.number(number).unwrap_or(0) as i64).saturating_mul(MILLISECOND);
    let range = nanos(START)..=nanos(END).saturating_add(MILLISECOND - 1);
    let hints = Fields(fields.single(HINTS));
    let labels_only = hints.single(HINTED_FUNCTION) == b"series";
    Ok(prometheus_view::Query { matchers, range, labels_only })
}

fn read_matcher(matcher: &[u8]) -> Result<Matcher, ReadError> {
    protobuf::check(matcher)?;
    let fields = Fields(matcher);
    let kind = match fields.number(MATCHER_TYPE).unwrap_or(0) {
        0 => MatchKind::Equal,
        1 => MatchKind::NotEqual,
        2 => MatchKind::Like,
        3 => MatchKind::Unlike,
        _ => return Err(Damaged("a matcher has an unknown type").into()),
    };
    let text = |number| str::from_utf8(fields.single(number)).map_err(|_| Damaged("a matcher is not UTF-8"));
    Ok(Matcher::new(text(MATCHER_NAME)?, kind, text(MATCHER_VALUE)?)?)
}

/// Adds the result of the next query to a reply.
pub fn put_result(reply: &mut Vec<u8>, result: prometheus_view::Samples) {
    put_message(reply, RESULTS, |out| {
        for (labels, samples) in result {
            put_message(out, SERIES, |out| put_series(out, &labels, &samples));
        }
    });
}

fn put_series(out: &mut Vec<u8>, labels: &prometheus_view::Labels, samples: &prometheus_view::SeriesSamples) {
    for (name, value) in labels {
        put_message(out, LABELS, |out| {
            put(out, LABEL_NAME, Field::Bytes(name.as_bytes()));
            put(out, LABEL_VALUE, Field::Bytes(value.as_bytes()));
        });
    }
    for &(millis, value) in &samples.floats {
        put_message(out, SAMPLES, |out| {
            put(out, SAMPLE_VALUE, Field::Fixed64(value.to_bits()));
            put(out, SAMPLE_TIME, Field::Varint(millis as u64));
        });
    }
    for (millis, histogram) in &samples.histograms {
        put_message(out, HISTOGRAMS_V1, |out| native_histogram::put_sample(out, *millis, histogram));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::protobuf::message;
    use crate::protocol::testing::mutated;
    use crate::testing::seeded;

    fn request(start: i64, end: i64, kind: u64, value: &str) -> Vec<u8> {
        let matcher =
            message(&[(1, Field::Varint(kind)), (2, Field::Bytes(b"a")), (3, Field::Bytes(value.as_bytes()))]);
        let range = [(1, Field::Varint(start as u64)), (2, Field::Varint(end as u64))];
        message(&[(1, Field::Bytes(&message(&[range[0], range[1], (3, Field::Bytes(&matcher))])))])
    }

    #[test]
    fn what_cannot_be_answered_is_named() {
        let check =
            |body: &[u8], cause| assert!(read_request(body).unwrap_err().to_string().contains(cause), "{cause}");
        check(&request(0, 1, 2, "("), "usable pattern");
        check(&request(0, 1, 4, ""), "unknown type");
        check(&request(0, 1, 0, "").repeat(MAX_QUERIES + 1), "limit");
        check(b"\x12\x01\x01", "SAMPLES");
        check(b"\x0a\x05", "too early");
        assert!(read_request(b"\x12\x02\x01\x00").unwrap().is_empty());
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_range_takes_in_its_last_millisecond(start: i64, end in -1_i64 << 42..1 << 42, kind in 0..4_u64) {
            let query = read_request(&request(start, end, kind, "x")).unwrap().remove(0);
            prop_assert_eq!(query.range, start.saturating_mul(MILLISECOND)..=(end + 1) * MILLISECOND - 1);
            prop_assert_eq!(query.matchers[0].accepts("x"), kind % 2 == 0);
        }

        #[test]
        fn any_damage_is_survived(body in mutated(vec![request(i64::MIN, i64::MAX, 2, "a|b")])) {
            prop_assert!(read_request(&body).unwrap_or_default().len() <= MAX_QUERIES);
        }
    }
}

//! A native histogram in protobuf. Remote write and Prometheus's exposition format give the same fields other numbers.

use super::protobuf::{self, Field, Fields, put, put_message};
use crate::model::histogram::{Histogram, IndexedCount, ResetHint};
use crate::model::wire::{self, Cursor, Damaged};
use crate::model::{Reason, Refusal, limits};

// Protobuf field numbers: of a span, which is a run of neighbouring buckets,
const SPAN_OFFSET: u64 = 1;
const SPAN_LENGTH: u64 = 2;
// and of what only remote write has.
const RESET_HINT: u64 = 14;
const TIME: u64 = 15;
const CUSTOM_BOUNDS: u64 = 16;

pub struct FieldNumbers {
    count: CountNumbers,
    sum: u64,
    schema: u64,
    zero_threshold: u64,
    zero_count: CountNumbers,
    negative: SideNumbers,
    positive: SideNumbers,
}

struct CountNumbers {
    integer: u64,
    float: u64,
}

struct SideNumbers {
    spans: u64,
    /// Integer counts, each as its difference from the one before.
    deltas: u64,
    floats: u64,
}

const REMOTE_WRITE: FieldNumbers = FieldNumbers {
    count: CountNumbers { integer: 1, float: 2 },
    sum: 3,
    schema: 4,
    zero_threshold: 5,
    zero_count: CountNumbers { integer: 6, float: 7 },
    negative: SideNumbers { spans: 8, deltas: 9, floats: 10 },
    positive: SideNumbers { spans: 11, deltas: 12, floats: 13 },
};

pub const EXPOSITION: FieldNumbers = FieldNumbers {
    count: CountNumbers { integer: 1, float: 4 },
    sum: 2,
    schema: 5,
    zero_threshold: 6,
    zero_count: CountNumbers { integer: 7, float: 8 },
    negative: SideNumbers { spans: 9, deltas: 10, floats: 11 },
    positive: SideNumbers { spans: 12, deltas: 13, floats: 14 },
};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("its histogram is damaged: {0}")]
    Damaged(#[from] Damaged),
    #[error("its histogram has more than the limit of {} buckets that are read", limits::SENT_BUCKETS)]
    ManyBuckets,
}

impl ReadError {
    pub fn at(self, position: u32) -> Refusal {
        let reason = if matches!(self, Self::ManyBuckets) { Reason::Limit } else { Reason::Malformed };
        Refusal::new(position, reason, self.to_string())
    }
}

const LARGE_INDEX: Damaged = Damaged("a bucket's index is out of range");

/// The time in milliseconds, and the histogram, of a sample in remote write.
pub fn read_sample(message: &[u8]) -> Result<(i64, Histogram), ReadError> {
    protobuf::check(message)?;
    let fields = Fields(message);
    let hint = ResetHint::ALL.get(fields.number(RESET_HINT).unwrap_or(0) as usize).copied().unwrap_or_default();
    let histogram = Histogram { hint, bounds: floats(fields, CUSTOM_BOUNDS)?, ..REMOTE_WRITE.read(fields)? };
    Ok((fields.number(TIME).unwrap_or(0) as i64, histogram))
}

/// Writes what [`read_sample`] reads.
pub fn put_sample(out: &mut Vec<u8>, millis: i64, histogram: &Histogram) {
    let numbers = &REMOTE_WRITE;
    let put_count = |out: &mut Vec<u8>, numbers: &CountNumbers, count: f64| match histogram.is_integer {
        true => put(out, numbers.integer, Field::Varint(count as u64)),
        false => put(out, numbers.float, Field::Fixed64(count.to_bits())),
    };
    put_count(out, &numbers.count, histogram.count);
    put(out, numbers.sum, Field::Fixed64(histogram.sum.to_bits()));
    put(out, numbers.schema, Field::Varint(wire::zigzag(histogram.schema.into())));
    put(out, numbers.zero_threshold, Field::Fixed64(histogram.zero_threshold.to_bits()));
    put_count(out, &numbers.zero_count, histogram.zero_count);
    numbers.negative.put(out, &histogram.negative, histogram.is_integer);
    numbers.positive.put(out, &histogram.positive, histogram.is_integer);
    put(out, RESET_HINT, Field::Varint(histogram.hint as u64));
    put(out, TIME, Field::Varint(millis as u64));
    put_floats(out, CUSTOM_BOUNDS, histogram.bounds.iter().copied());
}

impl FieldNumbers {
    /// Whether the message has a native histogram. A classic one may have any of these fields, but only as zero.
    pub fn is_native(&self, message: Fields) -> bool {
        let scalars = [self.schema, self.zero_threshold, self.zero_count.integer, self.zero_count.float];
        let mut spans = message.repeated(self.negative.spans).chain(message.repeated(self.positive.spans));
        spans.next().is_some() || scalars.iter().any(|&number| message.number(number).is_some_and(|bits| bits != 0))
    }

    /// It is not checked against the rules for a histogram.
    pub fn read(&self, message: Fields) -> Result<Histogram, ReadError> {
        let double = |number| f64::from_bits(message.number(number).unwrap_or(0));
        let is_integer = match message.number(self.count.float) {
            Some(bits) => bits == 0 && message.number(self.count.integer).is_some(),
            None => true,
        };
        let count = |numbers: &CountNumbers| match is_integer {
            true => message.number(numbers.integer).unwrap_or(0) as f64,
            false => double(numbers.float),
        };
        Ok(Histogram {
            schema: signed(message, self.schema)?,
            is_integer,
            count: count(&self.count),
            sum: double(self.sum),
            zero_threshold: double(self.zero_threshold),
            zero_count: count(&self.zero_count),
            negative: self.negative.read(message, is_integer)?,
            positive: self.positive.read(message, is_integer)?,
            ..Histogram::default()
        })
    }
}

impl SideNumbers {
    fn read(&self, message: Fields, is_integer: bool) -> Result<Vec<IndexedCount>, ReadError> {
        const MISCOUNTED: Damaged = Damaged("its spans and its counts differ in their number of buckets");
        let counts =
            if is_integer { running_sums(varints(message, self.deltas)?) } else { floats(message, self.floats)? };
        let mut buckets = Vec::with_capacity(counts.len());
        let mut counts = counts.into_iter();
        let mut next_index = 0_i32;
        for span in message.repeated(self.spans) {
            protobuf::check(span)?;
            next_index = next_index.checked_add(signed(Fields(span), SPAN_OFFSET)?).ok_or(LARGE_INDEX)?;
            for _ in 0..Fields(span).number(SPAN_LENGTH).unwrap_or(0) {
                buckets.push((next_index, counts.next().ok_or(MISCOUNTED)?));
                next_index = next_index.checked_add(1).ok_or(LARGE_INDEX)?;
            }
        }
        if counts.next().is_some() { Err(MISCOUNTED.into()) } else { Ok(buckets) }
    }

    fn put(&self, out: &mut Vec<u8>, buckets: &[IndexedCount], is_integer: bool) {
        let mut next_index = 0;
        for span in buckets.chunk_by(|a, b| a.0 + 1 == b.0) {
            let first_index = i64::from(span[0].0);
            put_message(out, self.spans, |out| {
                put(out, SPAN_OFFSET, Field::Varint(wire::zigzag(first_index - next_index)));
                put(out, SPAN_LENGTH, Field::Varint(span.len() as u64));
            });
            next_index = first_index + span.len() as i64;
        }
        let counts = buckets.iter().map(|&(_, count)| count);
        if !is_integer {
            put_floats(out, self.floats, counts);
        } else if !buckets.is_empty() {
            let deltas = counts.clone().zip([0.0].into_iter().chain(counts)).map(|(count, before)| count - before);
            put_message(out, self.deltas, |out| deltas.for_each(|delta| wire::put_int(out, delta as i64)));
        }
    }
}

fn running_sums(deltas: Vec<u64>) -> Vec<f64> {
    let mut sum = 0_i64;
    let add = |delta| {
        sum = sum.saturating_add(wire::unzigzag(delta));
        sum as f64
    };
    deltas.into_iter().map(add).collect()
}

/// The value of a field of the type `sint32`.
pub fn signed(message: Fields, number: u64) -> Result<i32, Damaged> {
    let value = wire::unzigzag(message.number(number).unwrap_or(0));
    value.try_into().map_err(|_| Damaged("a schema or an offset is out of range"))
}

pub fn varints(message: Fields, number: u64) -> Result<Vec<u64>, ReadError> {
    repeated(message, number, |packed| packed.uint())
}

fn floats(message: Fields, number: u64) -> Result<Vec<f64>, ReadError> {
    let bits = repeated(message, number, |packed| packed.array().map(u64::from_le_bytes))?;
    Ok(bits.into_iter().map(f64::from_bits).collect())
}

/// The values of a repeated number, whether they are packed or not.
fn repeated(
    message: Fields,
    wanted: u64,
    unpack: impl Fn(&mut Cursor) -> Result<u64, Damaged>,
) -> Result<Vec<u64>, ReadError> {
    let mut all = Vec::new();
    for (_, field) in message.filter(|(number, _)| *number == wanted) {
        match field {
            Field::Varint(bits) | Field::Fixed64(bits) => all.push(bits),
            Field::Bytes(packed) => {
                let mut packed = Cursor(packed);
                while !packed.is_empty() && all.len() <= limits::SENT_BUCKETS {
                    all.push(unpack(&mut packed)?);
                }
            }
            Field::Fixed32 => return Err(Damaged("a field has the wrong type").into()),
        }
        if all.len() > limits::SENT_BUCKETS {
            return Err(ReadError::ManyBuckets);
        }
    }
    Ok(all)
}

fn put_floats(out: &mut Vec<u8>, number: u64, floats: impl ExactSizeIterator<Item = f64>) {
    if floats.len() > 0 {
        put_message(out, number, |out| out.extend(floats.flat_map(f64::to_le_bytes)));
    }
}

//! A histogram as JSON, the same in the open layout, in Parquet, in replies and in samples that are sent.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Histogram, IndexedCount, ResetHint};
use crate::model::named_float;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Members {
    schema: i32,
    count: Number,
    sum: Number,
    #[serde(skip_serializing_if = "Option::is_none")]
    zero_threshold: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zero_count: Option<Number>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bounds: Vec<Number>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    negative: Vec<(i32, Number)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    positive: Vec<(i32, Number)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<ResetHint>,
}

/// A number, and whether it is written without a point.
#[derive(Clone, Copy)]
struct Number {
    value: f64,
    is_integer: bool,
}

impl Number {
    fn float(value: f64) -> Self {
        Self { value, is_integer: false }
    }

    /// `None` for the zero that a missing member stands for.
    fn unless_zero(self) -> Option<Self> {
        (self.value.to_bits() != 0).then_some(self)
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let count = |value| Number { value, is_integer: self.is_integer };
        let side = |buckets: &[IndexedCount]| buckets.iter().map(|&(index, value)| (index, count(value))).collect();
        let members = Members {
            schema: self.schema,
            count: count(self.count),
            sum: Number::float(self.sum),
            zero_threshold: Number::float(self.zero_threshold).unless_zero(),
            zero_count: count(self.zero_count).unless_zero(),
            bounds: self.bounds.iter().copied().map(Number::float).collect(),
            negative: side(&self.negative),
            positive: side(&self.positive),
            hint: Some(self.hint).filter(|&hint| hint != ResetHint::Unknown),
        };
        members.serialize(out)
    }
}

/// Its counts are integers if all of them are written so.
impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Members { schema, count, sum, zero_threshold, zero_count, bounds, negative, positive, hint } =
            Members::deserialize(input)?;
        let in_buckets = negative.iter().chain(&positive).map(|&(_, count)| count);
        let side = |buckets: &[(i32, Number)]| buckets.iter().map(|&(index, count)| (index, count.value)).collect();
        let histogram = Self {
            schema,
            hint: hint.unwrap_or_default(),
            is_integer: in_buckets.chain(zero_count).chain([count]).all(|count| count.is_integer),
            count: count.value,
            sum: sum.value,
            zero_threshold: zero_threshold.map_or(0.0, |number| number.value),
            zero_count: zero_count.map_or(0.0, |number| number.value),
            positive: side(&positive),
            negative: side(&negative),
            bounds: bounds.iter().map(|bound| bound.value).collect(),
        };
        histogram.check_buckets().map_err(de::Error::custom)?;
        Ok(histogram)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match named_float::name_of(self.value) {
            Some(name) => out.collect_map([("float", name)]),
            None if self.is_integer => out.serialize_u64(self.value as u64),
            None => out.serialize_f64(self.value),
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberVisitor)
    }
}

struct NumberVisitor;

impl<'de> Visitor<'de> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a number or a named float")
    }

    fn visit_f64<E>(self, value: f64) -> Result<Number, E> {
        Ok(Number::float(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Number, E> {
        Ok(Number { value: value as f64, is_integer: value >= 0 })
    }

    fn visit_u64<E>(self, value: u64) -> Result<Number, E> {
        Ok(Number { value: value as f64, is_integer: true })
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Number, M::Error> {
        map.next_entry::<String, String>()?
            .filter(|(key, _)| key == "float")
            .and_then(|(_, name)| named_float::from_name(&name))
            .map(Number::float)
            .ok_or_else(|| de::Error::invalid_type(de::Unexpected::Map, &self))
    }
}

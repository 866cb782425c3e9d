//! A field's value, and its binary and JSON forms.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde::ser::{Serialize, Serializer};

use super::histogram::Histogram;
use super::named_float;
use super::wire::{self, Cursor, Damaged};

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Float(f64),
    Int(i64),
    /// Only above `i64::MAX`, so that each integer has one form: use [`Value::unsigned`].
    UInt(u64),
    Bool(bool),
    Str(Cow<'a, str>),
    Histogram(Arc<Histogram>),
}

// The byte that starts an encoded value.
const FLOAT: u8 = 0;
const INT: u8 = 1;
const UINT: u8 = 2;
const FALSE: u8 = 3;
const TRUE: u8 = 4;
const STR: u8 = 5;
const HISTOGRAM: u8 = 6;

impl<'a> Value<'a> {
    pub fn unsigned(number: u64) -> Self {
        i64::try_from(number).map_or(Self::UInt(number), Self::Int)
    }

    /// The float that `{"float": name}` stands for.
    pub fn named_float(name: &str) -> Option<Self> {
        named_float::from_name(name).map(Self::Float)
    }

    /// The name of a float that JSON has no number for.
    pub fn float_name(&self) -> Option<&'static str> {
        if let Self::Float(x) = *self { named_float::name_of(x) } else { None }
    }

    #[inline]
    pub fn text(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    #[inline]
    pub fn histogram(&self) -> Option<&Arc<Histogram>> {
        if let Self::Histogram(histogram) = self { Some(histogram) } else { None }
    }

    /// The memory that a string or a histogram takes besides the value itself.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Str(text) => text.len(),
            Self::Histogram(histogram) => histogram.bytes(),
            _ => 0,
        }
    }

    /// A boolean is 0 or 1, and a string or a histogram is nothing.
    #[inline]
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(float) => Some(float),
            Self::Int(int) => Some(int as f64),
            Self::UInt(int) => Some(int as f64),
            Self::Bool(flag) => Some(u8::from(flag).into()),
            Self::Str(_) | Self::Histogram(_) => None,
        }
    }

    #[inline]
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Float(x) => Value::Float(x),
            Self::Int(x) => Value::Int(x),
            Self::UInt(x) => Value::UInt(x),
            Self::Bool(x) => Value::Bool(x),
            Self::Str(x) => Value::Str(Cow::Owned(x.into_owned())),
            Self::Histogram(x) => Value::Histogram(x),
        }
    }

    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Float(x) => out.extend_from_slice(&Self::encoded_float(*x)),
            Self::Int(x) => {
                out.push(INT);
                wire::put_int(out, *x);
            }
            Self::UInt(x) => {
                out.push(UINT);
                wire::put_uint(out, *x);
            }
            Self::Bool(x) => out.push(if *x { TRUE } else { FALSE }),
            Self::Str(x) => {
                out.push(STR);
                wire::put_bytes(out, x.as_bytes());
            }
            Self::Histogram(x) => {
                out.push(HISTOGRAM);
                x.encode(out);
            }
        }
    }

    #[inline(always)]
    pub fn encoded_float(float: f64) -> [u8; 9] {
        let mut encoded = [FLOAT; 9];
        encoded[1..].copy_from_slice(&float.to_le_bytes());
        encoded
    }

    /// The float that `encoded` is, if it is one float and nothing else.
    #[inline(always)]
    pub fn lone_float(encoded: &[u8]) -> Option<f64> {
        let [FLOAT, bits @ ..] = encoded else { return None };
        bits.try_into().ok().map(f64::from_le_bytes)
    }

    #[inline(always)]
    pub fn decode(input: &mut Cursor<'a>) -> Result<Self, Damaged> {
        Ok(match input.byte()? {
            FLOAT => Self::Float(f64::from_le_bytes(input.array()?)),
            INT => Self::Int(input.int()?),
            UINT => Self::unsigned(input.uint()?),
            FALSE => Self::Bool(false),
            TRUE => Self::Bool(true),
            STR => Self::Str(Cow::Borrowed(input.text()?)),
            HISTOGRAM => Self::Histogram(decode_histogram(input)?),
            _ => return Err(Damaged("a value has an unknown type")),
        })
    }
}

/// Kept apart, so that what is inlined for the other types stays small.
#[inline(never)]
fn decode_histogram(input: &mut Cursor) -> Result<Arc<Histogram>, Damaged> {
    Histogram::decode(input).map(Arc::new)
}

/// Floats compare by their bits, so that "kept exactly" can be checked for NaN and -0.0 too.
impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::UInt(a), Self::UInt(b)) => a == b,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Str(a), Self::Str(b)) => a == b,
            (Self::Histogram(a), Self::Histogram(b)) => a == b,
            _ => false,
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Some(name) = self.float_name() {
            return out.collect_map([("float", name)]);
        }
        match self {
            Self::Float(x) => out.serialize_f64(*x),
            Self::Int(x) => out.serialize_i64(*x),
            Self::UInt(x) => out.serialize_u64(*x),
            Self::Bool(x) => out.serialize_bool(*x),
            Self::Str(x) => out.serialize_str(x),
            Self::Histogram(x) => out.collect_map([("histogram", &**x)]),
        }
    }
}

/// Reads what `Serialize` wrote. Do not use it on senders' JSON: an integer past 64 bits would become a float.
impl<'de> Deserialize<'de> for Value<'static> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value<'static>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a number, a boolean, a string, a named float or a histogram")
    }

    fn visit_f64<E>(self, x: f64) -> Result<Self::Value, E> {
        Ok(Value::Float(x))
    }

    fn visit_i64<E>(self, x: i64) -> Result<Self::Value, E> {
        Ok(Value::Int(x))
    }

    fn visit_u64<E>(self, x: u64) -> Result<Self::Value, E> {
        Ok(Value::unsigned(x))
    }

    fn visit_bool<E>(self, x: bool) -> Result<Self::Value, E> {
        Ok(Value::Bool(x))
    }

    fn visit_str<E>(self, x: &str) -> Result<Self::Value, E> {
        Ok(Value::Str(Cow::Owned(x.to_owned())))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let value = match map.next_key::<String>()?.as_deref() {
            Some("float") => Value::named_float(&map.next_value::<String>()?),
            Some("histogram") => Some(Value::Histogram(Arc::new(map.next_value()?))),
            _ => None,
        };
        value.ok_or_else(|| de::Error::invalid_type(de::Unexpected::Map, &self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::STALE_BITS;

    #[test]
    fn every_type_survives_both_forms() {
        let check = |value: Value<'static>, json: &str| {
            assert_eq!(serde_json::to_string(&value).unwrap(), json);
            assert_eq!(serde_json::from_str::<Value>(json).unwrap(), value);
            let mut bytes = Vec::new();
            value.encode(&mut bytes);
            assert_eq!(Value::decode(&mut Cursor(&bytes)).unwrap(), value);
        };
        check(Value::Float(18.0), "18.0");
        check(Value::Float(-0.0), "-0.0");
        check(Value::Float(5e-324), "5e-324");
        check(Value::Float(f64::NAN), r#"{"float":"NaN"}"#);
        check(Value::Float(f64::INFINITY), r#"{"float":"+Inf"}"#);
        check(Value::Float(f64::NEG_INFINITY), r#"{"float":"-Inf"}"#);
        check(Value::Float(f64::from_bits(STALE_BITS)), r#"{"float":"stale"}"#);
        check(Value::Int(i64::MIN), "-9223372036854775808");
        check(Value::unsigned(7), "7");
        check(Value::unsigned(u64::MAX), "18446744073709551615");
        check(Value::Bool(true), "true");
        check(Value::Str("a\"\n".into()), r#""a\"\n""#);
    }
}

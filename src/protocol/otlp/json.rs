//! Turns OTLP's JSON into its protobuf, in one pass, so that there is one reader of what they mean.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::model::{excerpt, wire};
use crate::protocol::BYTE_ORDER_MARK;
use crate::protocol::protobuf::{Field, put, put_message};

/// The fields that are read, by name and number. The others are skipped, as the specification asks.
type Schema = [(&'static str, u64, Type)];

/// How a JSON value is written as protobuf. `Signed` and `Unsigned` are integers of a fixed 64 bits.
#[derive(Clone, Copy)]
enum Type {
    Message(&'static Schema),
    List(&'static Type),
    Text,
    Base64,
    Flag,
    Varint,
    Zigzag,
    Temporality,
    Signed,
    Unsigned,
    Double,
}

use Type::{Base64, Double, Flag, List, Message, Signed, Temporality, Text, Unsigned, Varint, Zigzag};

static REQUEST: [(&str, u64, Type); 1] = [("resourceMetrics", 1, List(&Message(RESOURCE_METRICS)))];
const RESOURCE_METRICS: &Schema =
    &[("resource", 1, Message(&[("attributes", 1, PAIRS)])), ("scopeMetrics", 2, List(&Message(SCOPE_METRICS)))];
const SCOPE_METRICS: &Schema = &[
    ("scope", 1, Message(&[("name", 1, Text), ("version", 2, Text), ("attributes", 3, PAIRS)])),
    ("metrics", 2, List(&Message(METRIC))),
    ("schemaUrl", 3, Text),
];
const METRIC: &Schema = &[
    ("name", 1, Text),
    ("description", 2, Text),
    ("unit", 3, Text),
    ("gauge", 5, Message(&[NUMBERS])),
    ("sum", 7, Message(&[NUMBERS, TEMPORALITY, ("isMonotonic", 3, Flag)])),
    ("histogram", 9, Message(&[("dataPoints", 1, List(&Message(HISTOGRAM))), TEMPORALITY])),
    ("exponentialHistogram", 10, Message(&[("dataPoints", 1, List(&Message(EXPONENTIAL))), TEMPORALITY])),
    ("summary", 11, Message(&[("dataPoints", 1, List(&Message(SUMMARY)))])),
];
const NUMBERS: (&str, u64, Type) = ("dataPoints", 1, List(&Message(NUMBER)));
const TEMPORALITY: (&str, u64, Type) = ("aggregationTemporality", 2, Temporality);
/// A list whose items are only counted, so none of their fields is needed.
const COUNTED: Type = List(&Message(&[]));
const NUMBER: &Schema = &[
    ("timeUnixNano", 3, Unsigned),
    ("asDouble", 4, Double),
    ("exemplars", 5, COUNTED),
    ("asInt", 6, Signed),
    ("attributes", 7, PAIRS),
    ("flags", 8, Varint),
];
const HISTOGRAM: &Schema = &[
    ("timeUnixNano", 3, Unsigned),
    ("count", 4, Unsigned),
    ("sum", 5, Double),
    ("bucketCounts", 6, List(&Unsigned)),
    ("explicitBounds", 7, List(&Double)),
    ("exemplars", 8, COUNTED),
    ("attributes", 9, PAIRS),
    ("flags", 10, Varint),
];
const EXPONENTIAL: &Schema = &[
    ("attributes", 1, PAIRS),
    ("timeUnixNano", 3, Unsigned),
    ("count", 4, Unsigned),
    ("sum", 5, Double),
    ("scale", 6, Zigzag),
    ("zeroCount", 7, Unsigned),
    ("positive", 8, BUCKETS),
    ("negative", 9, BUCKETS),
    ("flags", 10, Varint),
    ("exemplars", 11, COUNTED),
    ("zeroThreshold", 14, Double),
];
const BUCKETS: Type = Message(&[("offset", 1, Zigzag), ("bucketCounts", 2, List(&Varint))]);
const SUMMARY: &Schema = &[
    ("timeUnixNano", 3, Unsigned),
    ("count", 4, Unsigned),
    ("sum", 5, Double),
    ("quantileValues", 6, List(&Message(&[("quantile", 1, Double), ("value", 2, Double)]))),
    ("attributes", 7, PAIRS),
    ("flags", 8, Varint),
];
const PAIRS: Type = List(&PAIR);
static PAIR: Type = Message(&[("key", 1, Text), ("value", 2, Message(&ANY))]);
static ANY: [(&str, u64, Type); 7] = [
    ("stringValue", 1, Text),
    ("boolValue", 2, Flag),
    ("intValue", 3, Varint),
    ("doubleValue", 4, Double),
    ("arrayValue", 5, Message(&[("values", 1, List(&Message(&ANY)))])),
    ("kvlistValue", 6, Message(&[("values", 1, List(&PAIR))])),
    ("bytesValue", 7, Base64),
];

/// The result is at most five times as long as `json`, which may be several requests, one after the other.
pub fn to_protobuf(json: &[u8]) -> Result<Vec<u8>, serde_json::Error> {
    let json = json.strip_prefix(BYTE_ORDER_MARK).unwrap_or(json);
    let mut out = Vec::new();
    let mut input = serde_json::Deserializer::from_slice(json);
    loop {
        let members = input.deserialize_map(Members { out: &mut out, schema: &REQUEST })?;
        if members.known == 0 && members.skipped > 0 {
            return Err(Error::custom("it has no resourceMetrics"));
        }
        if input.end().is_ok() {
            return Ok(out);
        }
    }
}

#[derive(Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

/// Writes the members of an object.
struct Members<'o> {
    out: &'o mut Vec<u8>,
    schema: &'static Schema,
}

/// How many of an object's members were in its schema, and how many were not.
#[derive(Default)]
struct Seen {
    known: usize,
    skipped: usize,
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Seen;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Seen, M::Error> {
        let mut seen = Seen::default();
        while let Some(Borrowed(key)) = map.next_key()? {
            if let Some(&(name, number, kind)) = self.schema.iter().find(|(name, ..)| is_key_of(&key, name)) {
                map.next_value_seed(Member { out: self.out, name, number, kind })?;
                seen.known += 1;
            } else {
                map.next_value::<IgnoredAny>()?;
                seen.skipped += 1;
            }
        }
        Ok(seen)
    }
}

/// Case and underscores are ignored, because protobuf's JSON allows snake_case as well as camelCase.
fn is_key_of(key: &str, field_name: &str) -> bool {
    let letters = key.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters.eq(field_name.bytes().map(|byte| byte.to_ascii_lowercase()))
}

/// Writes one value as a field.
struct Member<'o> {
    out: &'o mut Vec<u8>,
    name: &'static str,
    number: u64,
    kind: Type,
}

impl<'de> DeserializeSeed<'de> for Member<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Member<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "an array for {}", self.name)
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        match self.kind {
            List(&kind) => input.deserialize_seq(Self { kind, ..self }),
            Message(schema) => {
                put_message(self.out, self.number, |out| input.deserialize_map(Members { out, schema })).map(drop)
            }
            _ => {
                let name = self.name;
                let raw = <&RawValue>::deserialize(input)?.get();
                self.put_scalar(raw).ok_or_else(|| Error::custom(format!("{name} cannot be {}", excerpt(raw))))
            }
        }
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        let Self { out, name, number, kind } = self;
        while items.next_element_seed(Member { out, name, number, kind })?.is_some() {}
        Ok(())
    }
}

impl Member<'_> {
    /// A number may be in quotes or not, and none passes through a float.
    fn put_scalar(self, raw: &str) -> Option<()> {
        let quoted = raw.starts_with('"');
        let text = if quoted { serde_json::from_str::<Borrowed>(raw).ok()?.0 } else { raw.into() };
        let decoded;
        let field = match (self.kind, &*text) {
            (Text, _) if quoted => Field::Bytes(text.as_bytes()),
            (Base64, text) if quoted => {
                decoded = STANDARD_PAD_INDIFFERENT.decode(text).or(URL_SAFE_PAD_INDIFFERENT.decode(text)).ok()?;
                Field::Bytes(&decoded)
            }
            (Flag, text) => Field::Varint(text.parse::<bool>().ok()?.into()),
            (Temporality, "AGGREGATION_TEMPORALITY_UNSPECIFIED") => Field::Varint(0),
            (Temporality, "AGGREGATION_TEMPORALITY_DELTA") => Field::Varint(1),
            (Temporality, "AGGREGATION_TEMPORALITY_CUMULATIVE") => Field::Varint(2),
            (Temporality | Varint, text) => Field::Varint(i64::try_from(integer(text)?).ok()? as u64),
            (Zigzag, text) => Field::Varint(wire::zigzag(integer(text)?.try_into().ok()?)),
            (Signed, text) => Field::Fixed64(i64::try_from(integer(text)?).ok()? as u64),
            (Unsigned, text) => Field::Fixed64(integer(text)?.try_into().ok()?),
            (Double, text) => Field::Fixed64(text.parse::<f64>().ok()?.to_bits()),
            _ => return None,
        };
        put(self.out, self.number, field);
        Some(())
    }
}

/// Protobuf's JSON lets an integer have a point or an exponent, as in `5.0` and `1e3`, as long as it is whole.
fn integer(text: &str) -> Option<i128> {
    if let Ok(plain) = text.parse() {
        return Some(plain);
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let decimals = i32::try_from(fraction.len()).ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(decimals)?;
    let scale = 10_i128.checked_pow(exponent.unsigned_abs())?;
    if exponent >= 0 { digits.checked_mul(scale) } else { (digits % scale == 0).then_some(digits / scale) }
}

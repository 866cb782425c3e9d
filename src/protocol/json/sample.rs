//! The meaning of one sample's members.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::model::time::{self, TimeError, Unit};
use crate::model::{Batch, Draft, Invalid, Label, Refusal, Value, excerpt};

/// An object's members in order. Values stay as they were written, so that no number passes through a float.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

/// A string that borrows from the input unless it has escapes. Serde always copies a bare `Cow`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Text(key), value)) = map.next_entry::<Text, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    #[error(
        "key {0} is unknown; a sample has metric (or name), labels (or tags), host, timestamp, value and fields; \
         for a device's own object, name its metric with ?metric=, or with --metric in an import"
    )]
    UnknownKey(String),
    #[error("key {0} must hold an array of samples, and be the only key of an outermost object")]
    Wrapper(String),
    #[error("{0} and {1} conflict; give only one")]
    Conflict(String, String),
    #[error("two members come to the name {0}")]
    SameName(String),
    #[error("there is no \"metric\" (or \"name\")")]
    NoMetric,
    #[error("there is no \"value\", and nothing in \"fields\"")]
    NoValue,
    #[error("{kind} {name} holds {text}, which {why}")]
    Content { kind: &'static str, name: String, text: String, why: &'static str },
    #[error("the histogram in {name} is invalid: {cause}")]
    Histogram { name: String, cause: String },
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl SampleError {
    pub fn at(self, position: u32) -> Refusal {
        match self {
            Self::Invalid(invalid) => invalid.at(position),
            _ => Refusal::malformed(position, self.to_string()),
        }
    }
}

/// A named value, as it was written.
#[derive(Clone, Copy)]
pub struct Member<'n, 'a> {
    /// What messages call it: "key", "label" or "field".
    pub kind: &'static str,
    pub name: &'n str,
    pub raw: &'a str,
}

/// The keys that a sample may have. One that holds `null` counts as missing.
#[derive(Default)]
struct Keys<'a> {
    metric: Option<Member<'a, 'a>>,
    labels: Option<Member<'a, 'a>>,
    host: Option<Member<'a, 'a>>,
    timestamp: Option<Member<'a, 'a>>,
    value: Option<Member<'a, 'a>>,
    fields: Option<Member<'a, 'a>>,
}

/// Adds the sample that has these members to `batch`.
pub fn add(members: &Members, precision: Option<Unit>, batch: &mut Batch, position: u32) -> Result<(), Refusal> {
    read(members, precision, batch, position).map_err(|error| error.at(position))
}

fn read(members: &Members, precision: Option<Unit>, batch: &mut Batch, position: u32) -> Result<(), SampleError> {
    let keys = known_keys(members)?;
    let mut draft = batch.draft();

    let metric = keys.metric.ok_or(SampleError::NoMetric)?.string()?;
    let labels = object_or_empty(keys.labels)?;
    draft.series(&metric, &mut label_list(&labels, keys.host)?)?;

    let fields = object_or_empty(keys.fields)?;
    add_fields(&mut draft, &fields, keys.value)?;

    let time = match keys.timestamp {
        Some(timestamp) => Some(time::parse(&timestamp.text()?, precision)?),
        None => None,
    };
    Ok(draft.finish(time, position)?)
}

fn known_keys<'a>(members: &'a Members) -> Result<Keys<'a>, SampleError> {
    let mut keys = Keys::default();
    for member in members.each("key") {
        let slot = match member.name {
            "metric" | "name" => &mut keys.metric,
            "labels" | "tags" => &mut keys.labels,
            "host" => &mut keys.host,
            "timestamp" => &mut keys.timestamp,
            "value" => &mut keys.value,
            "fields" => &mut keys.fields,
            "samples" | "metrics" => return Err(SampleError::Wrapper(excerpt(member.name))),
            unknown => return Err(SampleError::UnknownKey(excerpt(unknown))),
        };
        member.fill(slot)?;
    }
    Ok(keys)
}

fn object_or_empty<'a>(member: Option<Member<'_, 'a>>) -> Result<Members<'a>, SampleError> {
    match member {
        Some(member) => member.object(),
        None => Ok(Members::default()),
    }
}

fn add_fields(draft: &mut Draft, fields: &Members, value: Option<Member>) -> Result<(), SampleError> {
    let given = || fields.each("field").filter(|field| !field.is_null());
    if value.is_none() && given().next().is_none() {
        return Err(SampleError::NoValue);
    }
    if value.is_some() && given().any(|field| field.name == "value") {
        return Err(SampleError::Conflict(excerpt("value"), excerpt("fields.value")));
    }
    for field in given() {
        draft.field(field.name, &field.value()?)?;
    }
    if let Some(value) = value {
        draft.field(value.name, &value.value_or_quoted_number()?)?;
    }
    Ok(())
}

fn label_list<'a>(labels: &'a Members, host: Option<Member<'a, 'a>>) -> Result<Vec<Label<'a>>, SampleError> {
    let mut list: Vec<Label> = Vec::with_capacity(labels.0.len() + 1);
    for label in labels.each("label").filter(|label| label.has_text()) {
        list.push((label.name.into(), label.text()?));
    }
    if let Some(host) = host.filter(|host| host.has_text()) {
        let host = host.text()?;
        match list.iter().find(|(name, _)| name == "host") {
            None => list.push(("host".into(), host)),
            Some((_, label)) if *label == host => {}
            Some(_) => return Err(SampleError::Conflict(excerpt("host"), excerpt("labels.host"))),
        }
    }
    Ok(list)
}

/// Whether a string holds a number. It must have a digit, so that words such as `inf` and `NaN` stay text.
fn is_number(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok()
}

impl Members<'_> {
    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| name == key)
    }

    pub fn each(&self, kind: &'static str) -> impl Iterator<Item = Member<'_, '_>> {
        self.0.iter().map(move |(name, raw)| Member { kind, name, raw })
    }
}

impl<'a> Member<'_, 'a> {
    pub fn is_null(self) -> bool {
        self.raw == "null"
    }

    /// Puts it in `slot`, unless it is `null`. A key may come twice, or under two names, if its value is the same.
    pub fn fill(self, slot: &mut Option<Self>) -> Result<(), SampleError> {
        if self.is_null() {
            return Ok(());
        }
        if let Some(earlier) = *slot
            && earlier.raw != self.raw
        {
            return Err(SampleError::Conflict(excerpt(earlier.name), excerpt(self.name)));
        }
        *slot = Some(self);
        Ok(())
    }

    pub fn has_text(self) -> bool {
        !self.is_null() && self.raw != "\"\""
    }

    fn error(self, why: &'static str) -> SampleError {
        SampleError::Content { kind: self.kind, name: excerpt(self.name), text: excerpt(self.raw), why }
    }

    /// Decodes a value that starts with `opener`. Its syntax was checked with the sample's, but not its escapes.
    pub fn decode<T: Deserialize<'a>>(self, opener: char, otherwise: &'static str) -> Result<T, SampleError> {
        if !self.raw.starts_with(opener) {
            return Err(self.error(otherwise));
        }
        serde_json::from_str(self.raw).map_err(|_| self.error("has half of a surrogate pair"))
    }

    pub fn object(self) -> Result<Members<'a>, SampleError> {
        self.decode('{', "is not an object")
    }

    pub fn string(self) -> Result<Cow<'a, str>, SampleError> {
        self.decode('"', "is not a string").map(|Text(text)| text)
    }

    /// A string's content, or a number or boolean as written.
    pub fn text(self) -> Result<Cow<'a, str>, SampleError> {
        match self.raw.as_bytes() {
            [b'"', ..] => self.string(),
            [b'{' | b'[', ..] => Err(self.error("is nested; give a string or a number")),
            _ => Ok(self.raw.into()),
        }
    }

    pub fn value(self) -> Result<Value<'a>, SampleError> {
        const NESTED: &str = concat!(
            r#"is nested; give a number, a boolean, a string, {"histogram":{...}}, "#,
            r#"or {"float":NAME} with "NaN", "+Inf", "-Inf" or "stale""#
        );
        let raw = self.raw;
        match raw.as_bytes() {
            b"true" => Ok(Value::Bool(true)),
            b"false" => Ok(Value::Bool(false)),
            [b'"', ..] => self.string().map(Value::Str),
            [b'{' | b'[', ..] => {
                self.named_float().map(Ok).or_else(|| self.histogram()).unwrap_or_else(|| Err(self.error(NESTED)))
            }
            _ => self.number(raw),
        }
    }

    /// Shell scripts and templates often put a number in quotes.
    pub fn value_or_quoted_number(self) -> Result<Value<'a>, SampleError> {
        match self.value()? {
            Value::Str(text) if is_number(text.trim_ascii()) => self.number(text.trim_ascii()),
            other => Ok(other),
        }
    }

    fn number(self, text: &str) -> Result<Value<'static>, SampleError> {
        if text.contains(['.', 'e', 'E']) {
            let float = text.parse().ok().filter(|float: &f64| float.is_finite());
            return float.map(Value::Float).ok_or_else(|| self.error("is too large for a 64-bit float"));
        }
        let integer = text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::unsigned));
        integer
            .map_err(|_| self.error("is an integer outside -2^63 to 2^64-1; with a decimal point it would be a float"))
    }

    /// `None` unless it is an object whose only key is `histogram`.
    fn histogram(self) -> Option<Result<Value<'static>, SampleError>> {
        let members = self.object().ok()?;
        let [(key, raw)] = &members.0[..] else { return None };
        // The cause may quote a key of any length.
        let invalid = |cause: serde_json::Error| SampleError::Histogram {
            name: excerpt(self.name),
            cause: excerpt(&cause.to_string()),
        };
        (key == "histogram").then(|| Ok(Value::Histogram(Arc::new(serde_json::from_str(raw).map_err(invalid)?))))
    }

    pub fn named_float(self) -> Option<Value<'static>> {
        match &self.object().ok()?.0[..] {
            [(key, raw)] if key == "float" => Value::named_float(&Member { raw, ..self }.string().ok()?),
            _ => None,
        }
    }
}

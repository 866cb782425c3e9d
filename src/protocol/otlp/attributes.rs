//! Attributes as labels.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;

use super::name;
use crate::model::wire::Damaged;
use crate::model::{Invalid, Refusal, limits};
use crate::protocol::protobuf::{Field, Fields, walk};

/// Labels by their names.
pub type Attributes<'a> = BTreeMap<Cow<'a, str>, Cow<'a, str>>;

const INSTANCE: &str = "service.instance.id";

/// `job`, `instance` and the promoted attributes.
pub fn of_resource<'a>(resource: Fields<'a>, promoted: &[String]) -> Result<Attributes<'a>, Refusal> {
    let is_promoted = |key: &[u8]| promoted.iter().any(|name| name.as_bytes() == key);
    let key = |pair: &&'a [u8]| Fields(pair).single(1);
    let find = |wanted: &str| {
        let pair = resource.repeated(1).find(|pair| key(pair) == wanted.as_bytes());
        Ok::<_, Refusal>(pair.map(read).transpose()?.map(|(_, value)| value).filter(|value| !value.is_empty()))
    };
    let mut labels =
        collect(resource.repeated(1).filter(|pair| is_promoted(key(pair)) && key(pair) != INSTANCE.as_bytes()))?;
    if let Some(service) = find("service.name")? {
        let job = find("service.namespace")?.map(|namespace| format!("{namespace}/{service}").into());
        labels.insert("job".into(), job.unwrap_or(service));
    }
    let instance = find(INSTANCE)?.filter(|id| !is_random_uuid(id) || is_promoted(INSTANCE.as_bytes()));
    labels.extend(instance.map(|id| ("instance".into(), id)));
    Ok(labels)
}

/// Any version but 3 and 5, which are made from a name and so survive a restart.
fn is_random_uuid(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        && !matches!(id.as_bytes()[14], b'3' | b'5')
}

/// Keys that become one label have their values joined, in the order of the keys.
pub fn collect<'a>(pairs: impl Iterator<Item = &'a [u8]>) -> Result<Attributes<'a>, Refusal> {
    let mut pairs = pairs.take(limits::LABELS + 1).map(read).collect::<Result<Vec<_>, _>>()?;
    if pairs.len() > limits::LABELS {
        return Err(Invalid::ManyLabels.at(0));
    }
    pairs.sort_by_key(|(key, _)| *key);
    let mut labels = Attributes::new();
    for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        match labels.entry(name::label(key)).or_default() {
            joined if joined.is_empty() => *joined = value,
            joined => joined.to_mut().extend([";", &value]),
        }
    }
    Ok(labels)
}

fn read(pair: &[u8]) -> Result<(&str, Cow<'_, str>), Refusal> {
    if pair.len() > limits::SERIES_BYTES {
        return Err(Invalid::LongSeries.at(0));
    }
    let read = || {
        let (key, value) = split(pair)?;
        Ok(match last_field(value)? {
            Some((1, Field::Bytes(string))) => (key, text(string)?.into()),
            Some((4, Field::Fixed64(bits))) => (key, f64::from_bits(bits).to_string().into()),
            _ => match json(value, limits::JSON_DEPTH)? {
                Json::Null => (key, "".into()),
                Json::String(text) => (key, text.into()),
                other => (key, other.to_string().into()),
            },
        })
    };
    read().map_err(|damage: Damaged| Refusal::malformed(0, format!("an attribute is unreadable: {damage}")))
}

fn split(pair: &[u8]) -> Result<(&str, &[u8]), Damaged> {
    last_field(pair)?;
    Ok((text(Fields(pair).single(1))?, Fields(pair).single(2)))
}

fn last_field(message: &[u8]) -> Result<Option<(u64, Field<'_>)>, Damaged> {
    let mut last = None;
    walk::<Damaged>(message, |number, field| {
        last = Some((number, field));
        Ok(())
    })?;
    Ok(last)
}

fn text(bytes: &[u8]) -> Result<&str, Damaged> {
    str::from_utf8(bytes).map_err(|_| Damaged("it is not UTF-8"))
}

fn json(value: &[u8], depth: usize) -> Result<Json, Damaged> {
    let inner = |value| json(value, depth.checked_sub(1).ok_or(Damaged("it is nested too deeply"))?);
    let member = |pair| split(pair).and_then(|(key, value)| Ok((key.to_owned(), inner(value)?)));
    Ok(match last_field(value)? {
        Some((1, Field::Bytes(string))) => text(string)?.into(),
        Some((2, Field::Varint(flag))) => (flag != 0).into(),
        Some((3, Field::Varint(int))) => (int as i64).into(),
        Some((4, Field::Fixed64(bits))) => f64::from_bits(bits).into(),
        Some((5, Field::Bytes(array))) => Json::Array(Fields(array).repeated(1).map(inner).collect::<Result<_, _>>()?),
        Some((6, Field::Bytes(list))) => Json::Object(Fields(list).repeated(1).map(member).collect::<Result<_, _>>()?),
        Some((7, Field::Bytes(bytes))) => STANDARD.encode(bytes).into(),
        _ => Json::Null,
    })
}

//! Events as senders post them: one, an array of them, or one a line.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::explain;
use super::sample::{Member, Members, SampleError};
use crate::model::time::{self, MILLISECOND, Unit};
use crate::model::{AUDIT_KIND, Event, Invalid, Reason, Refusal, check_name, excerpt, limits};
use crate::protocol::BYTE_ORDER_MARK;

/// An event that has yet to be admitted.
#[derive(Debug, PartialEq, Eq)]
pub struct SentEvent {
    /// Its place in the body, counted from 1.
    pub position: u32,
    /// Without a timestamp, the event's time is left for the server to set.
    pub has_time: bool,
    pub event: Event,
}

/// Reads one event at a time, so that memory does not grow with their number.
pub struct EventParser<'a> {
    rest: &'a [u8],
    precision: Option<Unit>,
    position: u32,
}

#[derive(Debug, thiserror::Error)]
enum EventError {
    #[error("an event must be a JSON object, not {0}")]
    NotAnObject(String),
    #[error("it is not UTF-8 text: {0}")]
    Encoding(String),
    #[error("key {0} is unknown; an event has text, kind, labels (or tags) and timestamp")]
    UnknownKey(String),
    #[error("there is no \"text\", or it is blank")]
    NoText,
    #[error("the kind \"{AUDIT_KIND}\" is for tidegate's own events")]
    Audit,
    #[error("\"nanos\" must be a whole number below 1000000, beside a \"timestamp\"")]
    Nanos,
    #[error("{0} is longer than the limit of {1} bytes")]
    TooLong(&'static str, usize),
    #[error(transparent)]
    Member(#[from] SampleError),
}

/// The keys that an event may have. One that holds `null` counts as missing.
#[derive(Default)]
struct Keys<'a> {
    text: Option<Member<'a, 'a>>,
    kind: Option<Member<'a, 'a>>,
    labels: Option<Member<'a, 'a>>,
    timestamp: Option<Member<'a, 'a>>,
    nanos: Option<Member<'a, 'a>>,
}

impl<'a> EventParser<'a> {
    /// Refuses the whole body unless it is JSON.
    pub fn new(body: &'a [u8], precision: Option<Unit>) -> Result<Self, Refusal> {
        let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
        if body.trim_ascii().is_empty() {
            return Err(Refusal::malformed(0, r#"the body is empty: send an event, such as {"text":"released 1.4"}"#));
        }
        let mut values = serde_json::Deserializer::from_slice(body).into_iter::<IgnoredAny>();
        if let Some(error) = values.find_map(Result::err) {
            let found = explain::show_with_hint(&body[explain::offset(body, &error)..]);
            return Err(Refusal::malformed(0, format!("the body is not JSON ({error}): {found}")));
        }
        Ok(Self { rest: body, precision, position: 0 })
    }

    pub fn is_done(&self) -> bool {
        self.next_start().is_none()
    }

    /// Where the next value that is not an array starts. The body is valid JSON, so brackets need not be matched.
    fn next_start(&self) -> Option<usize> {
        self.rest.iter().position(|byte| !byte.is_ascii_whitespace() && !b"[],".contains(byte))
    }

    fn next_value(&mut self) -> Option<&'a [u8]> {
        let start = self.next_start()?;
        let rest = &std::mem::take(&mut self.rest)[start..];
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (value, rest) = rest.split_at(values.byte_offset());
        self.rest = rest;
        Some(value)
    }

    fn read(&self, value: &[u8]) -> Result<SentEvent, EventError> {
        check_length("the event", value.len(), limits::LINE_BYTES)?;
        if !value.starts_with(b"{") {
            return Err(EventError::NotAnObject(explain::show(value)));
        }
        let members: Members = serde_json::from_slice(value).map_err(|_| EventError::Encoding(explain::show(value)))?;
        let keys = known_keys(&members)?;
        let time = read_time(&keys, self.precision)?;
        let event = Event {
            time: time.unwrap_or_default(),
            kind: read_kind(keys.kind)?,
            text: read_text(keys.text)?,
            labels: read_labels(keys.labels)?,
        };
        Ok(SentEvent { position: self.position, has_time: time.is_some(), event })
    }
}

impl Iterator for EventParser<'_> {
    type Item = Result<SentEvent, Refusal>;

    fn next(&mut self) -> Option<Self::Item> {
        let value = self.next_value()?;
        self.position = self.position.saturating_add(1);
        Some(self.read(value).map_err(|error| error.at(self.position)))
    }
}

impl EventError {
    fn at(self, position: u32) -> Refusal {
        match self {
            Self::Member(error) => error.at(position),
            Self::TooLong(..) => Refusal::new(position, Reason::Limit, self.to_string()),
            _ => Refusal::malformed(position, self.to_string()),
        }
    }
}

fn known_keys<'a>(members: &'a Members) -> Result<Keys<'a>, EventError> {
    let mut keys = Keys::default();
    for member in members.each("key") {
        let slot = match member.name {
            "text" => &mut keys.text,
            "kind" => &mut keys.kind,
            "labels" | "tags" => &mut keys.labels,
            "timestamp" => &mut keys.timestamp,
            "nanos" => &mut keys.nanos,
            unknown => return Err(EventError::UnknownKey(excerpt(unknown))),
        };
        member.fill(slot)?;
    }
    Ok(keys)
}

/// `nanos` is taken so that an event that was read can be posted as it is.
fn read_time(keys: &Keys, precision: Option<Unit>) -> Result<Option<i64>, EventError> {
    let Some(timestamp) = keys.timestamp else {
        return if keys.nanos.is_some() { Err(EventError::Nanos) } else { Ok(None) };
    };
    let time = time::parse(&timestamp.text()?, precision).map_err(SampleError::from)?;
    let nanos = keys.nanos.map_or(Some(0), |nanos| nanos.raw.parse().ok());
    let nanos = nanos.filter(|nanos| (0..MILLISECOND).contains(nanos)).ok_or(EventError::Nanos)?;
    Ok(Some(time.saturating_add(nanos)))
}

fn read_text(member: Option<Member>) -> Result<String, EventError> {
    let text = member.ok_or(EventError::NoText)?.string()?;
    if text.trim().is_empty() {
        return Err(EventError::NoText);
    }
    check_length("the text", text.len(), limits::STRING_BYTES)?;
    Ok(text.into_owned())
}

fn read_kind(member: Option<Member>) -> Result<String, EventError> {
    let Some(member) = member else { return Ok(String::new()) };
    let kind = member.string()?;
    check_length("the kind", kind.len(), limits::NAME_BYTES)?;
    if passes_for_audit(&kind) {
        return Err(EventError::Audit);
    }
    Ok(kind.into_owned())
}

/// A reader overlooks case, spaces and invisible characters, so they do not make it another kind.
fn passes_for_audit(kind: &str) -> bool {
    let letters = String::from_iter(kind.chars().filter(|character| character.is_alphanumeric()));
    letters.to_uppercase() == AUDIT_KIND.to_uppercase()
}

/// As in a sample, a label without a value is left out.
fn read_labels(member: Option<Member>) -> Result<BTreeMap<String, String>, SampleError> {
    let mut labels = BTreeMap::new();
    let Some(member) = member else { return Ok(labels) };
    for label in member.object()?.each("label").filter(|label| label.has_text()) {
        check_name("label", label.name)?;
        if labels.insert(label.name.to_owned(), label.text()?.into_owned()).is_some() {
            return Err(Invalid::DuplicateLabel(excerpt(label.name)).into());
        }
    }
    Ok(labels)
}

fn check_length(what: &'static str, bytes: usize, limit: usize) -> Result<(), EventError> {
    if bytes > limit { Err(EventError::TooLong(what, limit)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn texts(body: &str) -> Vec<Result<String, u32>> {
        let events = EventParser::new(body.as_bytes(), None).unwrap();
        events.map(|sent| sent.map(|sent| sent.event.text).map_err(|refusal| refusal.position)).collect()
    }

    #[test]
    fn a_bad_event_costs_only_itself() {
        let body = "\u{feff}[{\"text\":\"[a],\"}, 5, null, \"]\", {\"text\":\"b\"}]\r\n{\"text\":\"c\"}";
        assert_eq!(texts(body), [Ok("[a],".into()), Err(2), Err(3), Err(4), Ok("b".into()), Ok("c".into())]);
        assert_eq!(texts("[]"), []);
    }

    #[test]
    fn no_spelling_of_audit_is_taken() {
        for kind in ["audit", "AUDIT", " Audit\\t", "\\u0061udit", "au\\u200bdit", "audit\\u0000", "aud\u{131}t"] {
            assert_eq!(texts(&format!(r#"{{"text":"a","kind":"{kind}"}}"#)), [Err(1)], "{kind}");
        }
        assert_eq!(texts(r#"{"text":"a","kind":"deploy","kind":"audit"}"#), [Err(1)]);
        assert_eq!(texts(r#"{"text":"a","kind":"tax audit"}"#), [Ok("a".into())]);
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn no_body_panics(body in r#"(\{"text":|"kind":|"nanos":|"timestamp":|"\\ud800"|"é"|-?9{1,20}|[\[\]{},\n]){0,12}"#) {
            if let Ok(events) = EventParser::new(body.as_bytes(), None) {
                prop_assert!(events.count() <= body.len());
            }
        }
    }
}

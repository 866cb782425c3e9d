//! An event as the fields of a stream's entry. No I/O.

use crate::model::Event;
use crate::model::time::Bucket;

const LABEL_PREFIX: &str = "label.";

/// Names and values, as XRANGE gives them.
pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

/// Equal events have equal fields, in the same order. That is how one that is sent again is recognised.
pub fn encode(event: &Event) -> Vec<(String, String)> {
    let (timestamp, nanos) = event.split_time();
    let mut fields = vec![("timestamp".to_owned(), timestamp.to_string())];
    if nanos != 0 {
        fields.push(("nanos".into(), nanos.to_string()));
    }
    fields.push(("kind".into(), event.kind.clone()));
    fields.push(("text".into(), event.text.clone()));
    fields.extend(event.labels.iter().map(|(name, value)| (format!("{LABEL_PREFIX}{name}"), value.clone())));
    fields
}

/// `None` unless the entry is an event of `day`. Another program may have added anything to the stream.
pub fn decode(fields: Fields, day: Bucket) -> Option<Event> {
    let mut event = Event::default();
    let mut timestamp = None;
    let mut nanos = 0;
    for (name, value) in fields {
        let value = String::from_utf8(value).ok()?;
        match str::from_utf8(&name).ok()? {
            "timestamp" => timestamp = value.parse().ok(),
            "nanos" => nanos = value.parse().ok()?,
            "kind" => event.kind = value,
            "text" => event.text = value,
            other => event.labels.extend(other.strip_prefix(LABEL_PREFIX).map(|label| (label.to_owned(), value))),
        }
    }
    event.time = Event::join_time(timestamp?, nanos);
    (event.day() == day && !event.text.is_empty()).then_some(event)
}

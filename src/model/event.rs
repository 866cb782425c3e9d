//! Something that happened at one instant, such as a deploy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::time::{Bucket, MILLISECOND, Width};

/// The kind of the events that tidegate itself records. No sender may use it.
pub const AUDIT_KIND: &str = "audit";

/// Roughly what an event, and each of its labels, takes beyond its texts.
const OVERHEAD_BYTES: usize = 200;
const LABEL_OVERHEAD_BYTES: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(into = "EventJson", from = "EventJson")]
pub struct Event {
    pub time: i64,
    /// It is empty if the sender gave none.
    pub kind: String,
    pub text: String,
    pub labels: BTreeMap<String, String>,
}

impl Event {
    pub fn day(&self) -> Bucket {
        Width::Day.bucket(self.time)
    }

    /// The time in whole milliseconds, and the nanoseconds that remain.
    pub fn split_time(&self) -> (i64, i64) {
        (self.time.div_euclid(MILLISECOND), self.time.rem_euclid(MILLISECOND))
    }

    /// Reverses [`Event::split_time`].
    pub fn join_time(milliseconds: i64, nanos: i64) -> i64 {
        milliseconds.saturating_mul(MILLISECOND).saturating_add(nanos)
    }

    /// The value of a label. As in a series, a missing label is empty.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// The bytes of all its labels' names and values.
    pub fn label_bytes(&self) -> usize {
        self.labels.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// About the memory that it takes, here or in Redis.
    pub fn bytes(&self) -> usize {
        let overhead = OVERHEAD_BYTES + self.labels.len() * LABEL_OVERHEAD_BYTES;
        overhead + self.kind.len() + self.text.len() + self.label_bytes()
    }
}

/// An event as `GET /v1/events` and a backup spell it.
#[derive(Deserialize, Serialize)]
struct EventJson {
    timestamp: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    nanos: Option<i64>,
    kind: String,
    text: String,
    labels: BTreeMap<String, String>,
}

impl From<Event> for EventJson {
    fn from(event: Event) -> Self {
        let (timestamp, nanos) = event.split_time();
        let Event { kind, text, labels, .. } = event;
        Self { timestamp, nanos: (nanos != 0).then_some(nanos), kind, text, labels }
    }
}

impl From<EventJson> for Event {
    fn from(EventJson { timestamp, nanos, kind, text, labels }: EventJson) -> Self {
        Self { time: Self::join_time(timestamp, nanos.unwrap_or(0)), kind, text, labels }
    }
}

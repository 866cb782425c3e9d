//! Adds events to the streams of their days.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use redis::Script;

use super::entry;
use crate::client::{NodeHandle, Purpose, StoreError};
use crate::model::Event;
use crate::model::time::Bucket;
use crate::storage::connection::StoreConnection;
use crate::storage::keys;
use crate::storage::policy::Policy;
use crate::storage::script::script;

static ADD: LazyLock<Script> = script!("event_add" using "event_index");
static ADD_WHEN_FULL: LazyLock<Script> = script!(even_when_full "event_add" using "event_index");

/// Few enough that no call holds Redis for long.
const EVENTS_PER_CALL: usize = 250;

/// When a day's events expire, in Unix seconds.
pub fn expiry(policy: &Policy, day: Bucket) -> i64 {
    keys::segment_expiry(day, policy.events_of(day))
}

/// Stores those of `events` that are not stored yet, and returns their number once any replicas have them all.
pub async fn add(connection: &StoreConnection, events: &[Event], purpose: Purpose) -> Result<usize, StoreError> {
    let mut by_day = BTreeMap::<Bucket, Vec<&Event>>::new();
    for event in events {
        by_day.entry(event.day()).or_default().push(event);
    }
    let mut added = 0;
    let mut nodes = Vec::new();
    for (day, of_day) in by_day {
        let node = connection.on_key(&connection.keys.events(day));
        for some in of_day.chunks(EVENTS_PER_CALL) {
            added += add_to_day(connection, node, day, some, purpose).await?;
        }
        if !nodes.contains(&node) {
            nodes.push(node);
        }
    }
    for node in nodes {
        node.wait_for_replicas().await?;
    }
    Ok(added)
}

async fn add_to_day(
    connection: &StoreConnection,
    node: NodeHandle<'_>,
    day: Bucket,
    events: &[&Event],
    purpose: Purpose,
) -> Result<usize, StoreError> {
    let script = if purpose == Purpose::Reclaim { &ADD_WHEN_FULL } else { &ADD };
    let stream = connection.keys.events(day);
    let mut call = script.key(&stream);
    call.key(connection.keys.event_index(day));
    call.arg(expiry(&connection.store.policy(), day));
    for event in events {
        let fields = entry::encode(event);
        call.arg(2 * fields.len()).arg(fields);
    }
    let bytes = events.iter().map(|event| event.bytes()).sum();
    let _room = connection.store.client().memory.reserve(node, bytes, purpose).await?;
    loop {
        // Until the index is whole, each call only rebuilds a part of it.
        if let Some(added) = node.script(&stream, &call).await? {
            return Ok(added);
        }
    }
}

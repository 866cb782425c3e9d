//! Reads a day's events in the order of time, through its index.

use std::sync::LazyLock;

use redis::Script;

use super::entry::{self, Fields};
use crate::client::StoreError;
use crate::model::Event;
use crate::model::time::Bucket;
use crate::storage::connection::StoreConnection;
use crate::storage::script::script;

static READ: LazyLock<Script> = script!("event_read" using "event_index");

const MAX_EVENTS_PER_CALL: usize = 250;
const BYTES_PER_CALL: usize = 1 << 20;

/// A place in the order of events. Those of one instant are in the order of their hashes, so no later write moves it.
#[derive(Clone, Debug)]
pub struct Position {
    pub time: i64,
    /// If it is empty, the position is before every event of that instant.
    pub hash: String,
}

pub struct DayReader<'a> {
    connection: &'a StoreConnection,
    day: Bucket,
    /// The ends of what is left to read, as ZRANGE takes them.
    start: String,
    end: String,
}

impl<'a> DayReader<'a> {
    /// Reads the events of `day` that are at `from` or after it, up to the instant `to`.
    pub fn new(connection: &'a StoreConnection, day: Bucket, from: &Position, to: i64) -> Self {
        let start = match from.time.saturating_sub(day.start) {
            ..0 => "-".to_owned(),
            nanosecond => format!("[{nanosecond:014}:{}", from.hash),
        };
        // A semicolon sorts just after the colon that follows a time.
        let end = format!("({:014};", to.min(day.end() - 1) - day.start);
        Self { connection, day, start, end }
    }

    /// Up to `wanted` more events, and perhaps none. `None` once the day has been read.
    pub async fn next(&mut self, wanted: usize) -> Result<Option<Vec<(Position, Event)>>, StoreError> {
        let members = self.read(wanted.clamp(1, MAX_EVENTS_PER_CALL)).await?;
        let Some((last, _)) = members.last() else { return Ok(None) };
        self.start = format!("({last}");
        let decode = |(member, fields): (String, Fields)| {
            let event = entry::decode(fields, self.day)?;
            let hash = member.split(':').nth(1)?.to_owned();
            Some((Position { time: event.time, hash }, event))
        };
        Ok(Some(members.into_iter().filter_map(decode).collect()))
    }

    async fn read(&self, count: usize) -> Result<Vec<(String, Fields)>, StoreError> {
        let keys = &self.connection.keys;
        let stream = keys.events(self.day);
        let mut call = READ.key(&stream);
        call.key(keys.event_index(self.day));
        call.arg((&self.start, &self.end, count, BYTES_PER_CALL));
        loop {
            // Until the index is whole, each call only rebuilds a part of it.
            if let Some(members) = self.connection.on_key(&stream).script(&stream, &call).await? {
                return Ok(members);
            }
        }
    }
}

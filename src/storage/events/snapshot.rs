//! Reads all that a day's stream held at one moment, in the order of arrival.

use redis::{cmd, pipe};

use super::entry::{self, Fields};
use crate::client::StoreError;
use crate::model::Event;
use crate::model::time::Bucket;
use crate::storage::connection::StoreConnection;

const ENTRIES_PER_CALL: usize = 100;

type Entries = Vec<(String, Fields)>;

#[derive(Clone)]
pub struct Snapshot {
    pub day: Bucket,
    length: u64,
    last_id: String,
    /// Where reading goes on, as XRANGE takes it.
    start: String,
}

impl Snapshot {
    /// A stream whose entries have all been deleted gives an empty snapshot.
    pub async fn take(connection: &StoreConnection, day: Bucket) -> Result<Self, StoreError> {
        let stream = connection.keys.events(day);
        let mut questions = pipe();
        questions.atomic();
        questions.cmd("XLEN").arg(&stream);
        questions.cmd("XREVRANGE").arg((&stream, "+", "-", "COUNT", 1));
        let (length, mut newest): (u64, Entries) = connection.on_key(&stream).pipeline(&stream, &questions).await?;
        let last_id = newest.pop().map_or("0-0".into(), |(id, _)| id);
        Ok(Self { day, length, last_id, start: "-".into() })
    }

    /// A text that changes whenever the stream does.
    pub fn version(&self) -> String {
        format!("{} {}", self.length, self.last_id)
    }

    /// How many entries the stream had.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Some more of its events. `None` once all have been read.
    pub async fn next(&mut self, connection: &StoreConnection) -> Result<Option<Vec<Event>>, StoreError> {
        let stream = connection.keys.events(self.day);
        let mut range = cmd("XRANGE");
        range.arg((&stream, &self.start, &self.last_id, "COUNT", ENTRIES_PER_CALL));
        let entries: Entries = connection.on_key(&stream).call(&stream, &range).await?;
        let Some((id, _)) = entries.last() else { return Ok(None) };
        self.start = format!("({id}");
        Ok(Some(entries.into_iter().filter_map(|(_, fields)| entry::decode(fields, self.day)).collect()))
    }
}

//! The list of a backup's files. No I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::model::time::{self, Bucket};
use crate::storage::{Partition, Policy, StoreConnection};

const FORMAT: u32 = 1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Manifest {
    /// The backup has every point that was acknowledged before this time.
    pub began_at: i64,
    pub policy: Policy,
    /// Where two files of one kind have the same value or column, the later one is right.
    pub files: Vec<Entry>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Entry {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
    pub holds: Holds,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Holds {
    /// A segment of raw points from Redis.
    Samples { day: Day },
    /// A segment of a tier from Redis. `shards` has a bit for each shard whose series it may have.
    Windows { day: Day, step: i64, shards: u32 },
    /// Raw points from the archive.
    Parquet { day: Day },
    /// A tier's file from the archive. Only `days` of it count, and the `outdated` ones may lack raw points.
    Rollups { step: i64, days: Vec<Day>, outdated: Vec<Day> },
    /// A day's events, one a line.
    Events { day: Day },
    /// The records of all RedisTimeSeries keys, as [`RecordLine`]s.
    Records,
}

#[derive(Deserialize, Serialize)]
pub struct RecordLine {
    /// Its field in a page of records.
    pub field: String,
    pub record: Box<RawValue>,
}

/// It is written as a date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Day(pub Bucket);

/// A manifest as it is stored.
#[derive(Deserialize, Serialize)]
struct Envelope<'a> {
    format: u32,
    sha256: String,
    #[serde(borrow)]
    backup: &'a RawValue,
}

pub enum DecodeError {
    Damaged(String),
    TooNew,
}

impl Manifest {
    /// The first day of the `previous` backup that this one lacks, though it has neither expired nor been deleted.
    pub fn first_lost_day(&self, previous: &Self) -> Option<Bucket> {
        let policy = &self.policy;
        let deletions = || policy.deleted.iter().filter(|(deleted_at, _)| *deleted_at >= previous.began_at);
        let is_lost = |day: &Bucket| {
            // Nothing tells which rule the day's series had.
            let life = if policy.has_rules() { policy.shortest_raw() } else { policy.longest_of(*day) };
            let has_expired = day.end().saturating_add(life) <= self.began_at;
            !has_expired && !deletions().any(|(_, deletion)| deletion.touches(&day.range()))
        };
        let keeps_events = |day: &Bucket| day.end().saturating_add(policy.events_of(*day)) > time::now();
        let of_points = previous.days().difference(&self.days()).copied().find(is_lost);
        of_points.or_else(|| previous.event_days().difference(&self.event_days()).copied().find(keeps_events))
    }

    fn event_days(&self) -> BTreeSet<Bucket> {
        let day_of = |file: &Entry| if let Holds::Events { day } = file.holds { Some(day.0) } else { None };
        self.files.iter().filter_map(day_of).collect()
    }

    /// The days that have points or rollups.
    fn days(&self) -> BTreeSet<Bucket> {
        let days = self.files.iter().flat_map(|file| match &file.holds {
            Holds::Samples { day } | Holds::Windows { day, .. } | Holds::Parquet { day } => std::slice::from_ref(day),
            Holds::Rollups { days, .. } => days,
            Holds::Events { .. } | Holds::Records => &[],
        });
        days.map(|day| day.0).collect()
    }

    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let backup = serde_json::value::to_raw_value(self)?;
        let sha256 = hex(&Sha256::digest(backup.get()));
        serde_json::to_vec(&Envelope { format: FORMAT, sha256, backup: &backup })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let envelope: Envelope =
            serde_json::from_slice(bytes).map_err(|error| DecodeError::Damaged(error.to_string()))?;
        if envelope.format != FORMAT {
            return Err(DecodeError::TooNew);
        }
        if hex(&Sha256::digest(envelope.backup.get())) != envelope.sha256 {
            return Err(DecodeError::Damaged("it does not match its checksum".into()));
        }
        // It is as it was written, so what cannot be read is of a kind that this version does not know.
        serde_json::from_str(envelope.backup.get()).map_err(|_| DecodeError::TooNew)
    }
}

pub fn total_bytes<'a>(files: impl IntoIterator<Item = &'a Entry>) -> u64 {
    files.into_iter().fold(0, |total, file| total.saturating_add(file.bytes))
}

/// A bit for each of the partition's shards.
pub fn shard_bits(connection: &StoreConnection, partition: Partition) -> u32 {
    connection.keys.shards_of(partition).map(|shard| 1 << shard.index()).sum()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Serialize for Day {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.0.date())
    }
}

impl<'de> Deserialize<'de> for Day {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let day = Bucket::parse_day(&String::deserialize(input)?);
        day.map(Self).ok_or_else(|| serde::de::Error::custom("a day is not a date"))
    }
}

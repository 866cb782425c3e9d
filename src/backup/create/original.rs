//! What a backup's files are copied from. A file's name follows from its original, and changes whenever that does.

use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::ObjectMeta;
use xxhash_rust::xxh3::xxh3_128;

use super::destination::{Destination, NewFile};
use super::open_keys;
use crate::archive::{Archive, ArchiveError, Catalog, version_of};
use crate::backup::error::BackupError;
use crate::backup::location::pieces;
use crate::backup::manifest::{Day, Entry, Holds, RecordLine, shard_bits};
use crate::client::StoreError;
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket, Width};
use crate::storage::events::{Snapshot, stored_days};
use crate::storage::records::{PAGES, Records};
use crate::storage::segments::{Manifest, PageCache, RedisReader, Segment, Source};
use crate::storage::{Partition, StoreConnection};

/// For the time estimate: reading the keys that a listing names takes about this many times as long as copying it.
const WORK_PER_LISTED_BYTE: u64 = 1_000;
/// Likewise, an event or a record takes about as long as this many bytes of a segment.
const WORK_PER_LINE: u64 = 1_000;

pub struct Original<'a> {
    pub name: String,
    pub holds: Holds,
    place: Place<'a>,
}

enum Place<'a> {
    Segment(&'a StoreConnection, Arc<Segment>),
    /// The open layout's keys of one partition and day, by their listings.
    Keys(&'a StoreConnection, Bucket, Vec<Arc<Segment>>),
    File(&'a Archive, ObjectMeta),
    Stream(&'a StoreConnection, Snapshot),
    /// All the pages of records, with the number of records in them.
    Pages(Records<'a>, u64),
}

/// The older of two come first.
pub fn in_partition<'a>(
    connection: &'a StoreConnection,
    partition: Partition,
    manifest: &Manifest,
) -> Vec<Original<'a>> {
    let now = time::now();
    let mut originals = Vec::new();
    let mut listings = BTreeMap::<Bucket, Vec<_>>::new();
    for segment in manifest.segments().filter(|segment| !segment.has_expired(now)) {
        let day = Day(segment.header.day());
        let holds = match segment.header.content {
            Content::Samples => Holds::Samples { day },
            Content::Windows(step) => Holds::Windows { day, step, shards: shard_bits(connection, partition) },
            Content::Listing => {
                listings.entry(day.0).or_default().push(segment.clone());
                continue;
            }
        };
        let name = format!("{}-{:016x}.seg", day.0.date(), segment.id);
        originals.push(Original { name, holds, place: Place::Segment(connection, segment.clone()) });
    }
    for (day, listings) in listings {
        // Each write to a key is listed, so the keys have not changed unless the listings have.
        let ids = Vec::from_iter(listings.iter().flat_map(|listing| listing.id.to_le_bytes()));
        let name = format!("{}-{:032x}.seg", day.date(), xxh3_128(&ids));
        let place = Place::Keys(connection, day, listings);
        originals.push(Original { name, holds: Holds::Samples { day: Day(day) }, place });
    }
    originals
}

pub async fn in_archive(catalog: &Catalog) -> Result<Vec<Original<'_>>, ArchiveError> {
    let original = |file: ObjectMeta, day: Bucket, extension: &str, holds| {
        let version = xxh3_128(format!("{} {}", file.location, version_of(&file)).as_bytes());
        let name = format!("{}-{version:032x}.{extension}", day.date());
        Original { name, holds, place: Place::File(&catalog.archive, file) }
    };
    let mut originals = Vec::new();
    for day in catalog.raw_days() {
        for part in catalog.archive.list_parts(day).await? {
            originals.push(original(part, day, "parquet", Holds::Parquet { day: Day(day) }));
        }
    }
    for file in catalog.files.iter().filter(|file| !file.current.is_empty()) {
        let days = file.current.iter().map(Day).collect();
        let outdated = file.current.iter().filter(|&day| catalog.is_outdated(day)).map(Day).collect();
        let holds = Holds::Rollups { step: file.name.step, days, outdated };
        originals.push(original(file.meta.clone(), file.name.days.month, "seg", holds));
    }
    Ok(originals)
}

/// The stream of each day that has events.
pub async fn of_events(connection: &StoreConnection) -> Result<Vec<Original<'_>>, StoreError> {
    let mut originals = Vec::new();
    for day in stored_days(connection, &(i64::MIN..=i64::MAX)).await? {
        let snapshot = Snapshot::take(connection, day).await?;
        let name = format!("{}-{:032x}.jsonl", day.date(), xxh3_128(snapshot.version().as_bytes()));
        let place = Place::Stream(connection, snapshot);
        originals.push(Original { name, holds: Holds::Events { day: Day(day) }, place });
    }
    Ok(originals)
}

/// `None` if the store has no RedisTimeSeries keys. Nothing tells whether a record has changed, so the name is always new.
pub async fn of_records(connection: &StoreConnection) -> Result<Option<Original<'_>>, StoreError> {
    let records = Records(connection);
    let count: usize = records.count(&Vec::from_iter(0..PAGES)).await?.iter().sum();
    let name = format!("{}-{:032x}.jsonl", Width::Day.bucket(time::now()).date(), rand::random::<u128>());
    Ok((count > 0).then_some(Original { name, holds: Holds::Records, place: Place::Pages(records, count as u64) }))
}

async fn write_records(records: Records<'_>, file: &mut NewFile<'_>) -> Result<(), BackupError> {
    let damaged = |cause| StoreError::damaged(&records.all_pages(), cause);
    for page in 0..PAGES {
        let mut lines = String::new();
        for (field, json) in records.search(page, &[]).await? {
            let record = serde_json::from_slice(&json).map_err(damaged)?;
            lines += &serde_json::to_string(&RecordLine { field, record }).map_err(damaged)?;
            lines.push('\n');
        }
        file.write(lines.as_bytes()).await?;
    }
    Ok(())
}

async fn write_events(
    connection: &StoreConnection,
    mut snapshot: Snapshot,
    file: &mut NewFile<'_>,
) -> Result<(), BackupError> {
    while let Some(events) = snapshot.next(connection).await? {
        let lines = String::from_iter(events.iter().map(|event| format!("{}\n", serde_json::json!(event))));
        file.write(lines.as_bytes()).await?;
    }
    Ok(())
}

impl Original<'_> {
    pub async fn copy_to(&self, destination: &Destination<'_>) -> Result<Entry, BackupError> {
        let mut file = destination.start(&self.name).await?;
        let copy = async {
            self.write_to(&mut file).await?;
            destination.commit(file, &self.holds).await
        };
        copy.await.map_err(|error| match error {
            BackupError::Damaged { cause, .. } => BackupError::Unreadable { what: self.describe(), cause },
            BackupError::Store(StoreError::Damaged { key, cause }) => {
                BackupError::Unreadable { what: format!("Redis key {key}"), cause }
            }
            other => other,
        })
    }

    /// About how long copying takes, as a number of bytes.
    pub fn work(&self) -> u64 {
        match &self.place {
            Place::Segment(_, segment) => segment.bytes,
            Place::Keys(.., listings) => listings.iter().map(|listing| listing.bytes * WORK_PER_LISTED_BYTE).sum(),
            Place::File(_, file) => file.size,
            Place::Stream(_, snapshot) => snapshot.length() * WORK_PER_LINE,
            Place::Pages(_, count) => count * WORK_PER_LINE,
        }
    }

    pub fn has_expired(&self) -> bool {
        let now = time::now();
        match &self.place {
            Place::Segment(_, segment) => segment.has_expired(now),
            Place::Keys(.., listings) => listings.iter().all(|listing| listing.has_expired(now)),
            Place::File(..) | Place::Stream(..) | Place::Pages(..) => false,
        }
    }

    async fn write_to(&self, file: &mut NewFile<'_>) -> Result<(), BackupError> {
        match &self.place {
            Place::Segment(connection, segment) => {
                let cache = PageCache::for_one_pass();
                let reader = RedisReader::open(connection, &cache, segment).await?;
                for (_, slice) in segment.slices(&connection.keys) {
                    file.write(&reader.source.fetch(slice).await?).await?;
                }
            }
            Place::Keys(connection, day, listings) => open_keys::write(connection, *day, listings, file).await?,
            Place::Stream(connection, snapshot) => write_events(connection, snapshot.clone(), file).await?,
            Place::Pages(records, _) => write_records(*records, file).await?,
            Place::File(archive, original) => {
                for piece in pieces(original.size) {
                    file.write(&archive.read_bytes(original, piece).await?).await?;
                }
            }
        }
        Ok(())
    }

    fn describe(&self) -> String {
        match &self.place {
            Place::Segment(connection, segment) => format!("Redis key {}", segment.key(&connection.keys)),
            Place::Keys(_, day, _) => format!("the keys of {}", day.date()),
            Place::File(_, file) => format!("archive file {}", file.location),
            Place::Stream(_, snapshot) => format!("the events of {}", snapshot.day.date()),
            Place::Pages(..) => "the records of the RedisTimeSeries keys".into(),
        }
    }
}

//! Restores rollups into Redis, divided among the store's own partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::merge::TierMerge;
use super::target::Target;
use super::verified::{Backup, File};
use crate::backup::error::BackupError;
use crate::backup::manifest::{Holds, shard_bits};
use crate::client::{Purpose, StoreError, TransientKind};
use crate::codec::segment::{Content, Header};
use crate::model::SeriesId;
use crate::model::time::{self, Bucket};
use crate::storage::compaction::lifetime;
use crate::storage::segments::{self, Change, ClassWriters, Classifier, PageCache, Segment, Union};
use crate::storage::{Lease, Pace, Partition, StoreConnection, Work};

/// Files of one tier that are read together: a day's segments, or one file of the archive.
pub struct TierFiles<'a> {
    pub step: i64,
    pub days: Vec<Bucket>,
    pub files: Vec<&'a File>,
}

pub async fn restore(target: &Target, backup: &Backup<'_>, tier: &TierFiles<'_>) -> Result<(), BackupError> {
    let connection = &*target.connection;
    for partition in connection.keys.partitions() {
        let may_have_series = |file: &&File| match file.entry.holds {
            Holds::Windows { shards, .. } => shards & shard_bits(connection, partition) != 0,
            _ => true,
        };
        let files = Vec::from_iter(tier.files.iter().copied().filter(may_have_series));
        if !files.is_empty() {
            let tier = TierFiles { step: tier.step, days: tier.days.clone(), files };
            target.with_room(async || restore_under_leases(connection, partition, backup, &tier).await).await?;
        }
    }
    Ok(())
}

/// A move or a rollup that did not know of the new segments would remove them, or hide their columns.
async fn restore_under_leases(
    connection: &StoreConnection,
    partition: Partition,
    backup: &Backup<'_>,
    tier: &TierFiles<'_>,
) -> Result<(), BackupError> {
    let restore = async {
        let change = Change::new(connection, partition);
        let prepared = write_segments(&change, backup, tier).await;
        if prepared.is_ok() && change.is_empty() || change.commit_unless_failed(prepared).await? {
            return Ok(());
        }
        Err(StoreError::transient(TransientKind::Refused, "another process has changed the store meanwhile").into())
    };
    let without_rollups =
        async { Lease::wait_for(connection, Work::Compact(partition)).await?.hold_during(restore).await };
    Lease::wait_for(connection, Work::Archive).await?.hold_during(without_rollups).await
}

/// Writes a segment for each day, with the columns that the backup changes.
async fn write_segments(change: &Change<'_>, backup: &Backup<'_>, tier: &TierFiles<'_>) -> Result<(), BackupError> {
    let Change { connection, partition, .. } = *change;
    let manifest = segments::load(connection, partition).await?;
    let now = time::now();
    let is_of_tier = |segment: &&Arc<Segment>| {
        segment.header.content == Content::Windows(tier.step) && !segment.is_damaged && !segment.has_expired(now)
    };
    let on_days = tier.days.iter().flat_map(|day| manifest.on_days(&day.range()));
    let stored = Vec::from_iter(on_days.filter(is_of_tier).cloned());
    let cache = PageCache::for_archive();
    let mut merge = TierMerge {
        step: tier.step,
        restored: backup.open(&cache, &tier.files).await?,
        stored: Union::open(connection, &cache, &stored, "").await?,
    };
    let mut classifier = Classifier::new(change);
    let mut by_day = BTreeMap::new();
    let mut pace = Pace::default();
    while let Some((series, columns)) = merge.next_series().await? {
        pace.yield_if_due().await;
        if connection.keys.partition_of(SeriesId::of(&series).shard()) != partition {
            continue;
        }
        let class = classifier.class_of(&series);
        let policy = classifier.policy.of_class(class.as_ref());
        let is_kept = |day| tier.days.contains(&day) && lifetime::keeps_tier(&policy, tier.step, day, now);
        for column in columns.iter().filter(|column| column.is_in_backup() && is_kept(column.day)) {
            let merged = merge.merge(column).await?;
            if merged.is_new {
                let writers = by_day.entry(column.day).or_insert_with(|| ClassWriters::new(change, Purpose::Intake));
                let writer = writers.of(class.clone());
                merged.add_to(&mut writer.builder, &series, column);
                writer.flush().await?;
            }
        }
    }
    for (day, of_day) in by_day {
        let below = Vec::from_iter(stored.iter().filter(|segment| segment.header.day() == day));
        for segment in &below {
            change.require(segment);
        }
        for (class, writer) in of_day.writers {
            let content = Content::Windows(tier.step);
            let until = lifetime::until(&classifier.policy.of_class(class.as_ref()), content, day).unwrap_or(1);
            writer.finish(Header { class, ..header_above(&below, content, day, until) }, until).await?;
        }
    }
    Ok(())
}

/// A header that sorts after those `below` but keeps their sequence number, so that raw points which they lack are still rolled up.
fn header_above(below: &[&Arc<Segment>], content: Content, day: Bucket, until: i64) -> Header {
    let sequence = below.iter().map(|segment| segment.header.sequence).max().unwrap_or(0);
    let since = below.iter().map(|segment| segment.header.since + 1).fold(time::now(), i64::max);
    Header { since, ..Header::new(content, day, sequence, until) }
}

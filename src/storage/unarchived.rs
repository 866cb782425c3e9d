//! What the archive still lacks, and keeping that in Redis for longer.
//!
//! Each manifest records, for each day, the sequence number up to which the archive has its points. So a late point is
//! unarchived from the moment at which it is folded.

use std::collections::BTreeMap;
use std::sync::Arc;

use redis::pipe;

use super::connection::StoreConnection;
use super::keys::{self, DETAIL, Partition};
use super::segments::{self, Change, Manifest, Segment};
use super::view::View;
use crate::client::StoreError;
use crate::model::Series;
use crate::model::time::{self, Bucket, HOUR, SECOND};

const SERIES_PER_PAGE: usize = 256;

/// The days that have ended and have raw points. Each has the time since when the archive has lacked some of them, or
/// `None` if it lacks nothing.
pub fn ended_days(manifests: &[Arc<Manifest>], now: i64) -> BTreeMap<Bucket, Option<i64>> {
    let mut days = BTreeMap::<Bucket, Option<i64>>::new();
    for manifest in manifests {
        for day in manifest.raw_days().into_iter().filter(|day| day.end() <= now) {
            let unarchived = manifest.raw_of(day).filter(|segment| manifest.is_unarchived(segment));
            let times = unarchived.map(|segment| segment.header.since.max(day.end()));
            let earliest = days.entry(day).or_default();
            *earliest = times.chain(*earliest).min();
        }
    }
    days
}

/// One attempt to archive a day. It covers what had been folded when it began.
pub struct Pass {
    pub day: Bucket,
    pub view: View,
    connection: Arc<StoreConnection>,
    /// For each partition, the sequence number up to which it may leave series out, and that up to which it goes.
    sequences: BTreeMap<Partition, (Option<u64>, u64)>,
    /// Whether Redis had all that the archive had of the day.
    was_whole: bool,
}

/// The values of a day, at the end of a pass.
pub struct Counts {
    /// How many the pass has read from Redis.
    pub read: u64,
    /// How many the archive has. `None` if it also has rollups of the day, which may hold more.
    pub archived: Option<u64>,
}

impl Pass {
    /// With `every_series`, it also covers the series that are on record as archived.
    pub async fn begin(connection: Arc<StoreConnection>, day: Bucket, every_series: bool) -> Result<Self, StoreError> {
        let view = View::of_segments(connection.clone(), &day.range()).await?;
        let mut sequences = BTreeMap::new();
        for partition in connection.keys.partitions() {
            let manifest = view.manifest(partition);
            let archived = manifest.archived.get(&day).copied().filter(|_| !every_series);
            if let Some(newest) = manifest.raw_of(day).map(|segment| segment.header.sequence).max() {
                sequences.insert(partition, (archived, newest));
            }
        }
        let was_whole = view.whole_days().contains(&day);
        Ok(Self { day, view, connection, sequences, was_whole })
    }

    /// The next of its series, in order from just `after` one. There are none at the end.
    pub async fn series_after(&self, after: Option<&Series>) -> Result<Vec<Series>, StoreError> {
        let is_covered = |segment: &Segment| {
            self.sequences
                .get(&segment.partition)
                .is_some_and(|&(archived, _)| archived < Some(segment.header.sequence))
        };
        self.view.series_after(after.map_or("", Series::text), SERIES_PER_PAGE, is_covered).await
    }

    pub fn covers_every_series(&self) -> bool {
        self.sequences.values().all(|(archived, _)| archived.is_none())
    }

    /// Records that the archive has all that the pass covers. Call this once its files are durable.
    pub async fn finish(&self, counts: Counts) -> Result<(), StoreError> {
        let is_whole = if self.covers_every_series() { counts.archived == Some(counts.read) } else { self.was_whole };
        let whole = counts.archived.filter(|_| is_whole && self.connection.store.is_packed());
        for partition in self.connection.keys.partitions() {
            let change = Change::new(&self.connection, partition);
            change.set_archived(self.day, self.sequences.get(&partition).map(|&(_, newest)| newest));
            change.set_whole(self.day, whole);
            change.commit().await?;
            segments::load(&self.connection, partition).await?;
        }
        Ok(())
    }
}

/// Makes the day's unarchived points last `extra` past `retention.raw`. No expiry is shortened.
///
/// The packed layout needs no hold, because its samples stay until their day has moved.
pub async fn hold(connection: &Arc<StoreConnection>, day: Bucket, extra: i64) -> Result<(), StoreError> {
    if connection.store.is_packed() {
        return Ok(());
    }
    let policy = connection.store.policy();
    let expiry_of = |series: &Series, bucket| {
        keys::expiry(series.id(), bucket, policy.of_series(series.text()).raw_of(day) + extra)
    };
    let pass = Pass::begin(connection.clone(), day, false).await?;
    pass.change_expiries("GT", &expiry_of).await
}

/// Ends any hold on the keys of a day that is archived, and past its retention.
pub async fn release(connection: &Arc<StoreConnection>, day: Bucket) -> Result<(), StoreError> {
    if connection.store.is_packed() {
        return Ok(());
    }
    // The keys are not deleted, because one may just have got a late point, which must have time to be archived.
    let soon = (time::now() + HOUR) / SECOND;
    Pass::begin(connection.clone(), day, true).await?.change_expiries("LT", &|_, _| soon).await
}

impl Pass {
    /// Sends EXPIREAT with `option` for the open layout's keys of each of its series.
    async fn change_expiries(
        &self,
        option: &str,
        expiry_of: &dyn Fn(&Series, Bucket) -> i64,
    ) -> Result<(), StoreError> {
        let connection = &self.connection;
        let mut some = self.series_after(None).await?;
        while !some.is_empty() {
            for node in connection.primaries() {
                for bucket in connection.store.config().storage.bucket.buckets(&self.day.range()) {
                    let mut changes = pipe();
                    for series in some.iter().filter(|series| connection.on(series.id().shard()) == node) {
                        let key = connection.keys.open_bucket(series.id(), series.text(), &bucket.to_string());
                        for key in [format!("{key}{DETAIL}"), key] {
                            changes.cmd("EXPIREAT").arg((key, expiry_of(series, bucket), option));
                        }
                    }
                    if !changes.is_empty() {
                        node.pipeline::<()>("", &changes).await?;
                    }
                }
            }
            some = self.series_after(some.last()).await?;
        }
        Ok(())
    }
}

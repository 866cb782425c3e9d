//! Writes points of one partition. This is the only place where writing depends on the layout.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;

use super::checkpoint::Checkpoint;
use super::{Failure, PartitionOutcome};
use crate::client::{Fence, Purpose, StoreError};
use crate::codec::block::RowKind;
use crate::config::Layout;
use crate::model::time::{self, Width};
use crate::model::{Point, Reason, excerpt};
use crate::storage::connection::StoreConnection;
use crate::storage::journal::Appender;
use crate::storage::keys::Partition;
use crate::storage::open;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Destination {
    /// Those of the open layout.
    Keys,
    Journal,
    Nowhere,
}

/// What a writer remembers about one partition.
pub struct PartitionWriter {
    pub partition: Partition,
    pub checkpoint: Checkpoint,
    /// Readers sort the two kinds of rows apart, so each kind must name its series itself.
    samples: Appender,
    listings: Appender,
    fence: Fence,
}

impl PartitionWriter {
    pub fn new(partition: Partition) -> Self {
        Self {
            partition,
            checkpoint: Checkpoint::default(),
            samples: Appender::default(),
            listings: Appender::default(),
            fence: Fence::default(),
        }
    }

    /// The future is boxed, so that it is compiled only once.
    pub fn write<'a>(
        &'a mut self,
        connection: &'a StoreConnection,
        points: &'a [Point<'a>],
    ) -> BoxFuture<'a, PartitionOutcome> {
        Box::pin(self.write_or_refuse(connection, points))
    }

    async fn write_or_refuse(&mut self, connection: &StoreConnection, points: &[Point<'_>]) -> PartitionOutcome {
        self.fence.wait_out().await;
        // An EXPIREAT in the past would delete the key, and Redis's clock says what is past.
        let now = time::now().max(connection.on_partition(self.partition).clock().await? * time::MILLISECOND);
        let policy = connection.store.policy();
        let store = &connection.store;
        let width = store.config().storage.bucket;
        let usual = if store.is_packed() { Destination::Journal } else { Destination::Keys };
        let oldest = |retention: i64| width.bucket(now - retention - time::MINUTE).start;
        let usual_oldest = oldest(policy.shortest_raw());
        if points.iter().all(|point| point.time >= usual_oldest) {
            return self.write_to(connection, usual, points).await;
        }

        // To a daemon whose clock is slow, current points would look like backfill, and be kept only as rollups.
        let may_backfill = now - time::now() < time::HOUR;
        let mut by_destination = BTreeMap::<Destination, Vec<usize>>::new();
        let mut next = 0;
        for run in points.chunk_by(|a, b| a.id == b.id && width.bucket(a.time) == width.bucket(b.time)) {
            let bucket = width.bucket(run[0].time);
            let policy = policy.of_series(run[0].series);
            let destination = match bucket.start {
                start if start >= oldest(policy.raw_of(bucket)) => usual,
                // Such points are kept as samples in both layouts, until they are in the rollups and the archive.
                start if may_backfill && start >= oldest(policy.longest_of(Width::Day.bucket(start))) => {
                    Destination::Journal
                }
                _ => Destination::Nowhere,
            };
            by_destination.entry(destination).or_default().extend(next..next + run.len());
            next += run.len();
        }
        let mut failures = Vec::new();
        for (destination, places) in by_destination {
            let failed =
                self.write_to(connection, destination, &Vec::from_iter(places.iter().map(|&at| points[at]))).await?;
            failures.extend(failed.into_iter().map(|failure| Failure { point: places[failure.point], ..failure }));
        }
        Ok(failures)
    }

    async fn write_to(
        &mut self,
        connection: &StoreConnection,
        destination: Destination,
        points: &[Point<'_>],
    ) -> PartitionOutcome {
        if points.is_empty() || destination == Destination::Nowhere {
            let expired = |(at, point): (usize, &Point)| {
                let cause =
                    format!("a point of {} is past retention.raw and cannot be backfilled", excerpt(point.series));
                Failure { point: at, reason: Reason::Expired, cause }
            };
            return Ok(points.iter().enumerate().map(expired).collect());
        }
        let refused = match self.store(connection, destination, points).await {
            // A key that the whole partition needs.
            Err(error @ StoreError::WrongType(_)) => (0..points.len()).map(|at| (at, error.clone())).collect(),
            other => other?,
        };
        let failure = |(point, error): (usize, StoreError)| {
            let reason = if matches!(error, StoreError::TooLarge(_)) { Reason::Limit } else { Reason::WrongType };
            Failure { point, reason, cause: error.to_string() }
        };
        Ok(refused.into_iter().map(failure).collect())
    }

    async fn store(
        &mut self,
        connection: &StoreConnection,
        destination: Destination,
        points: &[Point<'_>],
    ) -> Result<Vec<(usize, StoreError)>, StoreError> {
        let Self { partition, samples, listings, fence, .. } = self;
        let appender = if destination == Destination::Keys { listings } else { samples };
        appender.wait_for_room(connection, *partition, fence).await?;
        let layout = if destination == Destination::Keys { Layout::Open } else { Layout::Packed };
        let node = connection.on_partition(*partition);
        let _room =
            connection.store.client().memory.reserve(node, estimate_bytes(layout, points), Purpose::Intake).await?;
        let (refused, kind) = match layout {
            // The listing comes second, so that a job which sees it also sees the points.
            Layout::Open => {
                let refused = open::write(connection, fence, partition.first_shard(), points).await?;
                connection.store.0.outlook.note_write(points);
                (refused, RowKind::Listing)
            }
            Layout::Packed => (Vec::new(), RowKind::Samples),
        };
        appender.append(connection, *partition, fence, kind, points).await?;
        Ok(refused)
    }
}

/// About the most that `points` add to Redis's memory, if all their series are new.
fn estimate_bytes(layout: Layout, points: &[Point]) -> usize {
    // The allocator rounds sizes up by as much as a quarter.
    let point_bytes = |point: &Point| match layout {
        // Two entries, and the fields as JSON.
        Layout::Open => 200 + (point.values.len() + point.shape.encoded().len() + 16 * point.shape.len()) * 5 / 4,
        Layout::Packed => 16 + point.values.len() * 5 / 4,
    };
    let series_bytes = |point: &Point| match layout {
        Layout::Open => 400 + 3 * point.series.len(),
        Layout::Packed => point.series.len(),
    };
    let runs = points.chunk_by(|a, b| a.id == b.id);
    runs.map(|run| series_bytes(&run[0]) + run.iter().map(point_bytes).sum::<usize>()).sum()
}

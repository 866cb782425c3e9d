//! Stores a flush. For each partition that means the points, a checkpoint, and the wait for replicas.
//!
//! Partitions succeed or fail apart from each other, so that one dead primary of a Cluster costs only its own series.

mod checkpoint;
mod compare;
mod isolate;
mod partition;
mod recent;
mod resend;

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::connection::StoreConnection;
use super::connector::StoreConnector;
use super::keys::{Keys, Partition};
use super::{Store, databases, presence};
use crate::client::{StoreError, TransientKind};
use crate::model::{Point, Reason, SHARDS, Shard, ShardSet};
use crate::storage::policy::Policy;
use crate::telemetry::Throttle;
use partition::PartitionWriter;
use recent::{RecentWrite, RecentWrites};
use resend::Standing;

/// A point that will never be stored.
#[derive(Debug)]
pub struct Failure {
    /// Its place in the flush.
    pub point: usize,
    pub reason: Reason,
    pub cause: String,
}

/// What became of a flush. A point is stored and findable unless it is a failure, or its shard is unfinished.
#[derive(Debug, Default)]
pub struct Written {
    pub failures: Vec<Failure>,
    /// Any of their points may be stored, and it is safe to write them again.
    pub unfinished: ShardSet,
    /// Why one of them is unfinished.
    pub error: Option<StoreError>,
}

/// A daemon has one. Flushes of one shard take effect in the order in which they are made.
pub struct Writer {
    store: Store,
    /// Each serves every nth shard. They are used for nothing but writing.
    connectors: Vec<StoreConnector>,
    /// Enough for a Cluster, which has the most partitions.
    partitions: Vec<tokio::sync::Mutex<PartitionWriter>>,
    /// Kept outside `partitions`, so that a query can look at them during a flush.
    standings: Mutex<[Standing; SHARDS]>,
    recent: Mutex<RecentWrites>,
    resend_log: Throttle,
    loss_log: Throttle,
}

/// One partition's points, and the place of each in the flush.
struct Share<'a> {
    partition: Partition,
    shards: ShardSet,
    points: Vec<Point<'a>>,
    places: Vec<usize>,
}

impl Writer {
    /// It keeps up to `recent_bytes` of confirmed writes, to send them again if Redis loses them.
    pub fn new(store: &Store, connections: usize, recent_bytes: usize) -> Arc<Self> {
        let writer = Arc::new(Self {
            store: store.clone(),
            connectors: (0..connections).map(|_| StoreConnector::new(store)).collect(),
            partitions: Partition::all().map(|partition| PartitionWriter::new(partition).into()).collect(),
            standings: Mutex::new([Standing::Unused; SHARDS]),
            recent: Mutex::new(RecentWrites::new(recent_bytes)),
            resend_log: Throttle::default(),
            loss_log: Throttle::default(),
        });
        *store.0.writer.lock() = Arc::downgrade(&writer);
        writer
    }

    /// The store's policy. It connects first, which reads any change that was made during an outage.
    pub async fn policy(&self) -> Result<Arc<Policy>, StoreError> {
        self.connectors[0].connect().await?;
        Ok(self.store.policy())
    }

    /// The shards that are not done by `deadline` are unfinished. If the call is dropped, all of them are.
    pub async fn write(&self, points: &[Point<'_>], deadline: Option<Instant>) -> Written {
        self.store.0.in_use.notify_one();
        match within(deadline, self.store.resolve_databases(points)).await {
            Ok(None) => self.write_shards(points, ShardSet::ALL, deadline).await,
            Ok(Some(series)) => self.write_as(points, &series, deadline).await,
            Err(error) => self.write_except(points, databases::pending_shards(points), error, deadline).await,
        }
    }

    /// Writes `points[i]` to `series[i]`.
    async fn write_as(&self, points: &[Point<'_>], series: &[String], deadline: Option<Instant>) -> Written {
        let moved = databases::with_series(points, series);
        let mut written = self.write_shards(&moved, ShardSet::ALL, deadline).await;
        // A database label can move a point to another shard, and the caller knows only the old one.
        let pairs = points.iter().zip(&moved).filter(|(_, new)| written.unfinished.contains(new.id.shard()));
        written.unfinished = pairs.map(|(old, _)| old.id.shard()).collect();
        written.failures.retain(|failure| !written.unfinished.contains(points[failure.point].id.shard()));
        written
    }

    /// Leaves the `skipped` shards unfinished, because of `error`.
    async fn write_except(
        &self,
        points: &[Point<'_>],
        skipped: ShardSet,
        error: StoreError,
        deadline: Option<Instant>,
    ) -> Written {
        let written = self.write_shards(points, ShardSet::ALL - skipped, deadline).await;
        Written { unfinished: written.unfinished | skipped, error: Some(error), ..written }
    }

    /// Writes those of `points` that are in `shards`. The future is boxed, so that it is compiled only once.
    fn write_shards<'a>(
        &'a self,
        points: &'a [Point<'a>],
        shards: ShardSet,
        deadline: Option<Instant>,
    ) -> BoxFuture<'a, Written> {
        Box::pin(async move {
            let present: ShardSet = points.iter().map(|point| point.id.shard()).collect();
            let mut written = self.attempt(points, shards & present, deadline).await;
            // A connection that died while idle is no reason to spool.
            if written.error.as_ref().is_some_and(StoreError::is_stale_connection) {
                let earlier_failures = written.failures;
                written = self.attempt(points, written.unfinished, deadline).await;
                written.failures.extend(earlier_failures);
            }
            written
        })
    }

    async fn attempt(&self, points: &[Point<'_>], shards: ShardSet, deadline: Option<Instant>) -> Written {
        let mut attempts = Vec::new();
        for (connector, served) in self.connectors_with_shards() {
            if served.intersects(shards) {
                attempts.push(self.attempt_through(connector, points, shards & served, deadline));
            }
        }
        let mut written = Written::default();
        for own in join_all(attempts).await {
            written.failures.extend(own.failures);
            written.unfinished = written.unfinished | own.unfinished;
            written.error = written.error.or(own.error);
        }
        written
    }

    async fn attempt_through(
        &self,
        connector: &StoreConnector,
        points: &[Point<'_>],
        shards: ShardSet,
        deadline: Option<Instant>,
    ) -> Written {
        let connection = match within(deadline, connect_to_write(connector)).await {
            Ok(connection) => connection,
            Err(error) => return Written { failures: Vec::new(), unfinished: shards, error: Some(error) },
        };
        let shares = split_by_partition(points, shards, &connection.keys);
        let on_node =
            |node| Vec::from_iter(shares.iter().filter(|share| connection.on_partition(share.partition) == node));
        let by_node = Vec::from_iter(connection.primaries().map(on_node).filter(|shares| !shares.is_empty()));
        let writes = by_node.iter().map(|shares| within(deadline, self.write_node(&connection, shares)));
        let mut written = Written::default();
        for (shares, outcome) in by_node.iter().zip(join_all(writes).await) {
            let of_each = outcome.unwrap_or_else(|error| shares.iter().map(|_| Err(error.clone())).collect());
            for (share, outcome) in shares.iter().zip(of_each) {
                written.add(share, outcome);
            }
        }
        written
    }

    /// Each connector, with the shards that it serves.
    fn connectors_with_shards(&self) -> impl Iterator<Item = (&StoreConnector, ShardSet)> {
        let shards_from = |first| Shard::all().skip(first).step_by(self.connectors.len()).collect();
        self.connectors.iter().enumerate().map(move |(place, connector)| (connector, shards_from(place)))
    }

    /// Writes shares that have one primary, and returns the outcome of each. Their checkpoints go in one round trip.
    async fn write_node(
        &self,
        connection: &Arc<StoreConnection>,
        shares: &[&Share<'_>],
    ) -> Result<Vec<PartitionOutcome>, StoreError> {
        let node = connection.on_partition(shares[0].partition);
        node.check()?;
        // Shares are in the order of their partitions, so two flushes cannot wait for each other's locks.
        let mut writers = Vec::with_capacity(shares.len());
        for share in shares {
            writers.push(self.partitions[share.partition.index()].lock().await);
        }
        let writes = writers.iter_mut().zip(shares).map(|(writer, share)| self.write_share(connection, writer, share));
        let outcomes = join_all(writes).await;

        let mut done = Vec::with_capacity(shares.len());
        for ((writer, share), outcome) in writers.iter_mut().zip(shares).zip(&outcomes) {
            if let Ok(failures) = outcome {
                let numbers = writer.checkpoint.number(share.points.len() - failures.len());
                done.push((
                    &mut writer.checkpoint,
                    RecentWrite::new(share.partition, numbers, &share.points, failures),
                ));
            }
        }
        if !done.is_empty() {
            checkpoint::advance(connection, node, &mut done, &self.recent).await?;
        }
        Ok(outcomes)
    }

    async fn write_share(
        &self,
        connection: &Arc<StoreConnection>,
        writer: &mut PartitionWriter,
        share: &Share<'_>,
    ) -> PartitionOutcome {
        self.restore(connection, writer).await?;
        isolate::write(connection, writer, &share.points).await
    }
}

/// The failures have their places in the partition's share.
type PartitionOutcome = Result<Vec<Failure>, StoreError>;

impl Written {
    fn add(&mut self, share: &Share, outcome: PartitionOutcome) {
        match outcome {
            Ok(failures) => {
                let in_flush = |failure: Failure| Failure { point: share.places[failure.point], ..failure };
                self.failures.extend(failures.into_iter().map(in_flush));
            }
            Err(error) => {
                self.unfinished = self.unfinished | share.shards;
                self.error.get_or_insert(error);
            }
        }
    }
}

async fn connect_to_write(connector: &StoreConnector) -> Result<Arc<StoreConnection>, StoreError> {
    let connection = connector.connect().await?;
    presence::renew_before_writing(&connection).await?;
    Ok(connection)
}

/// The points of `shards`, in a share for each partition that has any. The shares are in the order of the partitions.
fn split_by_partition<'a>(points: &[Point<'a>], shards: ShardSet, keys: &Keys) -> Vec<Share<'a>> {
    let wanted = || points.iter().enumerate().filter(|(_, point)| shards.contains(point.id.shard()));
    let mut counts = [0; SHARDS];
    for (_, point) in wanted() {
        counts[keys.partition_of(point.id.shard()).index()] += 1;
    }
    let empty_share = |(partition, count)| Share {
        partition,
        shards: shards & keys.shards_of(partition).collect(),
        points: Vec::with_capacity(count),
        places: Vec::with_capacity(count),
    };
    let mut shares = Vec::from_iter(keys.partitions().zip(counts).map(empty_share));
    for (place, &point) in wanted() {
        let share = &mut shares[keys.partition_of(point.id.shard()).index()];
        share.points.push(point);
        share.places.push(place);
    }
    shares.retain(|share| !share.points.is_empty());
    shares
}

async fn within<T>(
    deadline: Option<Instant>,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let Some(deadline) = deadline else { return work.await };
    let late = |_| StoreError::transient(TransientKind::Timeout, "it did not confirm the write in time");
    timeout_at(deadline, work).await.map_err(late)?
}

//! Sends confirmed writes again to a server that lacks them, after a failover or a restart.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};
use tracing::{error, warn};

use super::Writer;
use super::checkpoint::{self, Rollback};
use super::compare::{self, SeriesHistory};
use super::partition::PartitionWriter;
use super::recent::RecentWrite;
use crate::client::StoreError;
use crate::codec::rows::Rows;
use crate::model::wire::Damaged;
use crate::model::{Batch, Point, ShardSet};
use crate::storage::connection::StoreConnection;
use crate::storage::connector::StoreConnector;
use crate::storage::keys::Partition;
use crate::storage::policy::Policy;
use crate::storage::view::View;

const POINTS_PER_WRITE: usize = 500;
const SERIES_PER_COMPARISON: usize = 256;

/// How long a query waits for a resend, before it answers with a warning.
const QUERY_WAITS_FOR: Duration = Duration::from_millis(500);
const STANDING_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What is known about one partition's confirmed writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Unused,
    /// The server behind the connection with this id has them all.
    VerifiedIn(u64),
    Resending,
}

impl Writer {
    /// Does what the next flush of each partition would do first. It sends no command while the connections hold.
    pub async fn restore_all(&self) -> Result<(), StoreError> {
        self.recent.lock().trim();
        let restores = self.connectors_with_shards().map(|(connector, shards)| self.restore_shards(connector, shards));
        join_all(restores).await.into_iter().collect()
    }

    async fn restore_shards(&self, connector: &StoreConnector, shards: ShardSet) -> Result<(), StoreError> {
        let used = self.used(shards);
        if used.is_empty() {
            return Ok(());
        }
        let connection = &connector.connect().await?;
        let restore = async |partition: Partition| {
            let mut writer = self.partitions[partition.index()].lock().await;
            self.restore(connection, &mut writer).await
        };
        join_all(used.into_iter().map(restore)).await.into_iter().collect()
    }

    /// The partitions of `shards` that have been written to.
    fn used(&self, shards: ShardSet) -> Vec<Partition> {
        let standings = self.standings.lock();
        let is_used = |partition: &Partition| standings[partition.index()] != Standing::Unused;
        Partition::all().filter(|partition| shards.contains(partition.first_shard())).filter(is_used).collect()
    }

    pub fn is_resending(&self) -> bool {
        self.standings.lock().contains(&Standing::Resending)
    }

    /// Waits a little until each reachable server is known to have all confirmed writes. False if one is not yet.
    pub async fn wait_until_restored(&self) -> bool {
        let wait = async {
            while !self.is_restored().await {
                sleep(STANDING_POLL_INTERVAL).await;
            }
        };
        timeout(QUERY_WAITS_FOR, wait).await.is_ok()
    }

    async fn is_restored(&self) -> bool {
        for (connector, shards) in self.connectors_with_shards() {
            let used = self.used(shards);
            if used.is_empty() {
                continue;
            }
            let Ok(connection) = connector.connect().await else { return false };
            let standings = self.standings.lock();
            let is_verified =
                |partition: Partition| standings[partition.index()] == Standing::VerifiedIn(connection.id);
            if !used.into_iter().all(|partition| is_verified(partition) || connection.is_down(partition.first_shard()))
            {
                return false;
            }
        }
        true
    }

    /// Makes sure that the connection's server has all that was confirmed of one partition.
    pub(super) async fn restore(
        &self,
        connection: &Arc<StoreConnection>,
        writer: &mut PartitionWriter,
    ) -> Result<(), StoreError> {
        if writer.checkpoint.is_verified_in(connection) {
            return Ok(());
        }
        connection.on_partition(writer.partition).check()?;
        let rollback = writer.checkpoint.find_rollback(connection, writer.partition).await?;
        if let Some(rollback) = rollback {
            self.standings.lock()[writer.partition.index()] = Standing::Resending;
            Box::pin(self.resend(connection, writer, rollback)).await?;
            writer.checkpoint.restore(connection, writer.partition).await?;
        }
        writer.checkpoint.set_verified_in(connection);
        self.standings.lock()[writer.partition.index()] = Standing::VerifiedIn(connection.id);
        Ok(())
    }

    async fn resend(
        &self,
        connection: &Arc<StoreConnection>,
        writer: &mut PartitionWriter,
        rollback: Rollback,
    ) -> Result<(), StoreError> {
        let (writes, dropped) = self.recent.lock().for_resend(writer.partition, rollback.first_lost);
        if let Some(dropped) = dropped {
            let points = (dropped.numbers.end - dropped.numbers.start) as usize;
            self.report_loss(points, dropped.times, "the daemon no longer holds them");
        }
        let damaged = |damage| StoreError::damaged("of a recent write", damage);
        let (survived, lost) =
            writes.split_at(writes.partition_point(|write| write.extent.numbers.end <= rollback.first_lost));
        let policy = connection.store.policy();
        let lost_rows = decode(lost, &policy).map_err(damaged)?;
        let lost = points_of(&lost_rows).map_err(damaged)?;
        let mut sent = 0;
        if !rollback.has_newer_writes {
            sent = resend_while_only_writer(connection, writer, &lost).await?;
        }
        if sent < lost.len() {
            let survived_rows = decode(survived, &policy).map_err(damaged)?;
            let mut survived = points_of(&survived_rows).map_err(damaged)?;
            survived.extend(&lost[..sent]);
            for some in compare::histories(&survived, &lost[sent..]).chunks(SERIES_PER_COMPARISON) {
                self.resend_unless_overwritten(connection, writer, some).await?;
            }
        }
        self.store.metrics().resent.inc_by(lost.len() as u64);
        if let Some(suppressed) = self.resend_log.allow().filter(|_| !lost.is_empty()) {
            let node = connection.on_partition(writer.partition).address();
            warn!(node, points = lost.len(), suppressed, "Redis lacked writes that it had confirmed: sent them again");
        }
        Ok(())
    }

    /// Another daemon may have written the same fields since, so only those that it has not are written.
    async fn resend_unless_overwritten(
        &self,
        connection: &Arc<StoreConnection>,
        writer: &mut PartitionWriter,
        series: &[SeriesHistory<'_>],
    ) -> Result<(), StoreError> {
        let names = Vec::from_iter(series.iter().map(|history| &history.series));
        let view = View::of_series(connection.clone(), &names, &(i64::MIN..=i64::MAX)).await?;
        let compared = try_join_all(series.iter().map(|history| history.compare(&view))).await?;
        let mut batch = Batch::default();
        for comparison in &compared {
            comparison.add_missing_to(&mut batch)?;
        }
        for some in Vec::from_iter(batch.points()).chunks(POINTS_PER_WRITE) {
            writer.write(connection, some).await?;
        }
        let mut in_doubt = Vec::from_iter(compared.iter().flat_map(|comparison| &comparison.in_doubt).copied());
        in_doubt.sort_unstable();
        if let (Some(&earliest), Some(&latest)) = (in_doubt.first(), in_doubt.last()) {
            self.report_loss(in_doubt.len(), earliest..=latest, "their fields hold other values, which may be newer");
        }
        Ok(())
    }

    fn report_loss(&self, points: usize, times: RangeInclusive<i64>, why: &str) {
        self.store.metrics().lost.inc_by(points as u64);
        self.store.note_rollback(times);
        if let Some(suppressed) = self.loss_log.allow() {
            error!(points, suppressed, "Redis lost acknowledged points, and they cannot be sent again: {why}");
        }
    }
}

/// Writes `lost` as it is, and stops if another daemon begins to write to the partition. Returns the number written.
async fn resend_while_only_writer(
    connection: &StoreConnection,
    writer: &mut PartitionWriter,
    lost: &[Point<'_>],
) -> Result<usize, StoreError> {
    let mut sent = 0;
    for some in lost.chunks(POINTS_PER_WRITE) {
        if checkpoint::another_daemon_wrote(connection, writer.partition).await? {
            break;
        }
        writer.write(connection, some).await?;
        sent += some.len();
    }
    Ok(sent)
}

fn decode<'a>(writes: &'a [Arc<RecentWrite>], policy: &Policy) -> Result<Vec<Rows<'a>>, Damaged> {
    writes.iter().map(|write| write.decode(policy)).collect()
}

fn points_of<'a>(rows: &'a [Rows]) -> Result<Vec<Point<'a>>, Damaged> {
    Ok(rows.iter().map(Rows::points).collect::<Result<Vec<_>, _>>()?.concat())
}

//! A lease is a lock that expires. It keeps two processes from doing the same background work.
//!
//! A holder that stalls may lose it, so each change checks its own inputs, or that the lease is still held.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::Script;

use super::connection::StoreConnection;
use super::keys::Partition;
use super::script::script;
use crate::client::{NodeHandle, StoreError};
use crate::model::Shard;

static SCRIPT: LazyLock<Script> = script!(even_when_full "lease");

const LENGTH: Duration = Duration::from_secs(10);
/// Clients wait for the lease of the records, also after its holder has died. It still outlasts that holder's last write.
const RECORDS_LENGTH: Duration = Duration::from_secs(3);
const RENEWALS_PER_LENGTH: u32 = 5;
const TURN_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The kinds of work that have a lease each.
#[derive(Clone, Copy)]
pub enum Work {
    Fold(Partition),
    Compact(Partition),
    Retention,
    Archive,
    Upgrade,
    /// Changing the records of RedisTimeSeries keys, and writing samples that depend on others.
    Records,
    /// Deleting or moving the samples of such keys.
    Samples,
}

pub struct Lease<'a> {
    node: NodeHandle<'a>,
    pub(super) key: String,
    pub(super) token: String,
    length: Duration,
    /// When the call that took or last renewed it was sent.
    asked_at: Mutex<Instant>,
}

impl<'a> Lease<'a> {
    /// `None` if another process has it.
    pub async fn take(connection: &'a StoreConnection, work: Work) -> Result<Option<Self>, StoreError> {
        let lease = Self::untaken(connection, work);
        Ok(lease.send("take").await?.then_some(lease))
    }

    /// Like [`Self::wait_for`], for a lease that is held briefly and often. Processes that all want it take turns.
    pub(super) async fn wait_in_turn(connection: &'a StoreConnection, work: Work) -> Result<Self, StoreError> {
        let lease = Self::untaken(connection, work);
        while !lease.send("queue").await? {
            tokio::time::sleep(TURN_POLL_INTERVAL).await;
        }
        Ok(lease)
    }

    /// Waits until no other process has it.
    pub async fn wait_for(connection: &'a StoreConnection, work: Work) -> Result<Self, StoreError> {
        loop {
            if let Some(lease) = Self::take(connection, work).await? {
                return Ok(lease);
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(20..40))).await;
        }
    }

    /// Does `work`, renews the lease meanwhile, and then releases it.
    pub async fn hold_during<T>(&self, work: impl Future<Output = T>) -> T {
        let keep_renewing = async {
            loop {
                tokio::time::sleep(self.length / RENEWALS_PER_LENGTH).await;
                _ = self.renew().await;
            }
        };
        let outcome = tokio::select! {
            outcome = Box::pin(work) => outcome,
            never = keep_renewing => never,
        };
        // A lease that cannot be released expires by itself.
        _ = self.send("release").await;
        outcome
    }

    /// Extends the lease, or fails if it has run out.
    pub async fn renew(&self) -> Result<(), StoreError> {
        self.send("renew").await.map(drop)
    }

    /// Fails if the lease has run out. Redis is asked only if this process has been held up.
    pub async fn check(&self) -> Result<(), StoreError> {
        let is_fresh = self.asked_at.lock().elapsed() < self.length / RENEWALS_PER_LENGTH;
        if is_fresh { Ok(()) } else { self.renew().await }
    }

    fn untaken(connection: &'a StoreConnection, work: Work) -> Self {
        let (shard, name) = match work {
            Work::Fold(partition) => (partition.first_shard(), "fold"),
            Work::Compact(partition) => (partition.first_shard(), "compact"),
            Work::Retention => (Shard::FIRST, "retention"),
            Work::Archive => (Shard::FIRST, "archive"),
            Work::Upgrade => (Shard::FIRST, "upgrade"),
            Work::Records => (Shard::FIRST, "records"),
            Work::Samples => (Shard::FIRST, "samples"),
        };
        Self {
            node: connection.on(shard),
            key: connection.keys.of_shard(shard, "lease", name),
            token: format!("{:032x}", rand::random::<u128>()),
            length: if matches!(work, Work::Records) { RECORDS_LENGTH } else { LENGTH },
            asked_at: Mutex::new(Instant::now()),
        }
    }

    async fn send(&self, action: &str) -> Result<bool, StoreError> {
        let mut script = SCRIPT.key(&self.key);
        script.key(format!("{}:next", self.key)).arg(&self.token).arg(action).arg(self.length.as_millis() as u64);
        let asked_at = Instant::now();
        let is_taken = self.node.script(&self.key, &script).await?;
        *self.asked_at.lock() = asked_at;
        Ok(is_taken)
    }
}

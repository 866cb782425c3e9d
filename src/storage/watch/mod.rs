//! Watches Redis: whether it takes writes, who the primaries are, and whether the store agrees with the settings.

mod node_monitor;

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{InfoDict, cmd};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::connection::StoreConnection;
use super::connector::StoreConnector;
use super::{Store, gaps, meta, metadata, presence};
use crate::client::{StoreError, TransientKind, Usage};
use crate::model::Shard;
use crate::telemetry::Throttle;
use node_monitor::NodeMonitor;

const PAUSE_WHILE_DOWN: Duration = Duration::from_millis(100);
const PAUSE_WHILE_IN_USE: Duration = Duration::from_secs(1);
/// An idle daemon probes seldom, because some hosted services charge for each command.
const PAUSE_WHILE_IDLE: Duration = Duration::from_secs(5);
/// How often an idle watcher checks what it can see without a command, such as a closed connection.
const LOCAL_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Whether Redis takes writes.
#[derive(Clone, Debug)]
pub enum Health {
    Up,
    /// Some primaries of a Cluster do, and others do not.
    Partial(StoreError),
    Down(StoreError),
}

impl Health {
    pub fn error(&self) -> Option<&StoreError> {
        match self {
            Self::Up => None,
            Self::Partial(error) | Self::Down(error) => Some(error),
        }
    }
}

struct Watcher<'a> {
    store: &'a Store,
    connector: StoreConnector,
    /// By the address of each primary.
    monitors: HashMap<String, NodeMonitor>,
    /// The connection of the last probe.
    connection_id: Option<u64>,
}

impl Store {
    /// Keeps [`Store::health`] up to date. It returns only if the store turns out to disagree with the settings.
    pub async fn watch(self) -> StoreError {
        // A counter that first appears with a value is invisible to rate().
        for kind in TransientKind::OF_REDIS.map(TransientKind::as_str).into_iter().chain(["wrong_type"]) {
            self.metrics().redis_errors.with_label_values(&[kind]);
        }
        let mut watcher = Watcher {
            store: &self,
            connector: StoreConnector::new(&self),
            monitors: HashMap::new(),
            connection_id: None,
        };
        let log = Throttle::default();
        let mut logged_cause = None;
        loop {
            let health = match watcher.probe().await {
                Err(error @ StoreError::Mismatch(_)) => return error,
                probed => probed.unwrap_or_else(Health::Down),
            };
            // A change of cause is logged too, as a server that was down may come back with another password.
            let cause = health.error().map(ToString::to_string);
            if logged_cause.as_ref() != Some(&cause) && log.allow().is_some() {
                match &cause {
                    None => info!("Redis takes writes"),
                    Some(cause) => warn!("{cause}"),
                }
                logged_cause = Some(cause);
            }
            self.metrics().redis_up.set(health.error().is_none().into());
            *self.0.health.lock() = health.clone();
            watcher.pause(&health).await;
        }
    }

    /// Takes this daemon off the list of running ones.
    pub async fn leave(&self) -> Result<(), StoreError> {
        let connection = StoreConnection::open_reachable(self).await?;
        presence::withdraw(&connection).await?;
        gaps::record_losses(&connection).await
    }
}

impl Watcher<'_> {
    /// Waits until the next probe is due.
    async fn pause(&self, health: &Health) {
        match health.error() {
            None => self.pause_while_up().await,
            // A full Redis answers, but is unlikely to have room a moment later.
            Some(error) if error.is_full() => sleep(LOCAL_CHECK_INTERVAL).await,
            Some(_) => sleep(PAUSE_WHILE_DOWN).await,
        }
    }

    async fn pause_while_up(&self) {
        let start = Instant::now();
        sleep(PAUSE_WHILE_IN_USE).await;
        while start.elapsed() < PAUSE_WHILE_IDLE && !self.needs_probe().await {
            if timeout(LOCAL_CHECK_INTERVAL, self.store.0.in_use.notified()).await.is_ok() {
                return;
            }
        }
    }

    /// Whether the connection has changed, or this daemon has something to record in Redis.
    async fn needs_probe(&self) -> bool {
        let shared = &self.store.0;
        let connection_id = self.connector.connect().await.ok().map(|connection| connection.id);
        connection_id != self.connection_id
            || shared.presence.is_due(self.store.has_waiting_points())
            || !shared.losses.is_empty()
            || shared.metadata.has_unrecorded()
    }

    async fn probe(&mut self) -> Result<Health, StoreError> {
        let mut connection = self.connector.connect().await?;
        // A replaced primary goes on taking writes until it is told, and loses them then.
        if let Ok(Some(primary)) = self.store.client().ask_sentinels().await
            && primary.to_string() != connection.on_meta().address()
        {
            info!(%primary, "the sentinels name a new primary");
            self.store.client().note_failover();
            connection = self.connector.connect().await?;
        }
        self.connection_id = Some(connection.id);

        let recorded = match self.update_records(&connection).await {
            Err(error @ StoreError::Mismatch(_)) => return Err(error),
            Err(error) if !connection.has_working_node() => return Err(error),
            outcome => outcome,
        };
        if let Err(error) = metadata::record(&connection).await {
            tracing::debug!("cannot record the metadata of metrics: {error}");
        }
        let shards = connection.one_for_each_node(Shard::all());
        let probes = join_all(shards.iter().map(|&shard| probe_node(&connection, shard))).await;
        self.update_monitors(&connection, &shards, &probes);
        let limit_of =
            |probe: &Probe| Some(Usage::from_info(probe.info.as_ref()?, self.store.config().storage.max_memory)?.limit);
        if let Some(limit) = probes.iter().map(limit_of).sum() {
            self.store.0.outlook.check(self.store, limit);
        }

        let some_take_writes = probes.iter().any(|probe| probe.write.is_ok());
        let all_writes = probes.into_iter().try_for_each(|probe| probe.write);
        Ok(match all_writes.and(recorded) {
            Ok(()) => Health::Up,
            Err(error) if some_take_writes && shards.len() > 1 => Health::Partial(error),
            Err(error) => Health::Down(error),
        })
    }

    /// Checks the meta key, and writes this daemon's presence and any losses that it has seen.
    async fn update_records(&self, connection: &StoreConnection) -> Result<(), StoreError> {
        if self.store.0.presence.is_due(self.store.has_waiting_points()) {
            presence::renew(connection).await?;
        } else {
            meta::check(connection).await?;
        }
        gaps::record_losses(connection).await
    }

    fn update_monitors(&mut self, connection: &StoreConnection, shards: &[Shard], probes: &[Probe]) {
        let addresses = Vec::from_iter(shards.iter().map(|&shard| connection.on(shard).address()));
        let is_first_reading = self.monitors.is_empty();
        let mut has_new_server = false;
        for (&address, probe) in addresses.iter().zip(probes) {
            let Some(info) = &probe.info else { continue };
            let old_run_id = self.monitors.get(address).map(|monitor| monitor.run_id.clone());
            let monitor = self.monitors.entry(address.into()).or_default();
            monitor.update(self.store, address, info);
            has_new_server |= old_run_id.as_ref() != Some(&monitor.run_id);
        }
        for (address, _) in self.monitors.extract_if(|address, _| !addresses.contains(&address.as_str())) {
            NodeMonitor::forget(self.store, &address);
        }
        if has_new_server && !is_first_reading {
            self.store.client().note_failover();
        }
    }
}

struct Probe {
    /// `None` if the node did not answer, and empty if it refuses INFO.
    info: Option<InfoDict>,
    write: Result<(), StoreError>,
}

async fn probe_node(connection: &StoreConnection, shard: Shard) -> Probe {
    let node = connection.on(shard);
    let info = match connection.store.client().memory.read_info(node).await {
        Ok(info) => info.unwrap_or_else(|| InfoDict::new("")),
        Err(error) => return Probe { info: None, write: Err(error) },
    };
    let write = match Usage::from_info(&info, connection.store.config().storage.max_memory) {
        Some(usage) if usage.is_full() => Err(usage.error(node.address())),
        _ => try_write(connection, shard).await,
    };
    Probe { info: Some(info), write }
}

/// Tests the node with a write, because PING also succeeds on a full server and on a replica.
async fn try_write(connection: &StoreConnection, shard: Shard) -> Result<(), StoreError> {
    let node = connection.on(shard);
    let key = connection.keys.of_shard(shard, "probe", "");
    let mut write = cmd("SET");
    write.arg(&key).arg("").arg("EX").arg(1);
    // XX makes it write nothing. But from Redis 7.2 on, WAIT asks the replicas only after a real write.
    if connection.store.config().redis.wait_replicas == 0 {
        write.arg("XX");
    }
    node.call::<()>(&key, &write).await?;
    node.wait_for_replicas().await
}

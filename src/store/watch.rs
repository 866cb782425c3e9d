//! Keeps an eye on Redis: whether it takes writes, whether the store still agrees with the settings, and its memory.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis::{InfoDict, cmd};
use tracing::{info, warn};

use super::error::Trouble;
use super::link::Link;
use super::session::Target;
use super::{Store, StoreError, meta};
use crate::model::Shard;
use crate::telemetry::Throttle;

const WHILE_UP: Duration = Duration::from_secs(1);
const WHILE_DOWN: Duration = Duration::from_millis(100);

/// What has been said about a node, so that each change is logged once.
#[derive(Default)]
struct Warned {
    policy: bool,
    memory: bool,
    evicted: u64,
}

impl Store {
    /// Runs until the store turns out to disagree with the settings, and returns that.
    pub async fn watch(&self) -> StoreError {
        let (link, mut warned, mut said, log) = (Link::new(self), HashMap::new(), None, Throttle::default());
        // A counter that first appears with a value is invisible to rate().
        for kind in Trouble::ALL.map(Trouble::as_str).into_iter().chain(["wrong_type"]) {
            self.metrics().redis_errors.with_label_values(&[kind]);
        }
        loop {
            let outcome = self.probe(&link, &mut warned).await;
            if let Err(error @ StoreError::Mismatch(_)) = outcome {
                return error;
            }
            // A new cause is news too: a server that was down may come back with another password.
            let (up, state) = (outcome.is_ok(), outcome.as_ref().map_err(ToString::to_string).copied());
            if said.as_ref() != Some(&state) && log.allow().is_some() {
                match said.insert(state) {
                    Ok(()) => info!("Redis takes writes"),
                    Err(cause) => warn!("{cause}"),
                }
            }
            self.metrics().redis_up.set(up.into());
            *self.0.health.lock() = outcome;
            tokio::time::sleep(if up { WHILE_UP } else { WHILE_DOWN }).await;
        }
    }

    async fn probe(&self, link: &Link, warned: &mut HashMap<String, Warned>) -> Result<(), StoreError> {
        let mut session = link.session().await?;
        // A replaced primary goes on taking writes until it is told, and loses them then.
        if let Ok(Some(primary)) = self.0.topology.ask_sentinels().await
            && primary.to_string() != session.on_meta().address()
        {
            info!(%primary, "the sentinels name a new primary");
            self.0.failovers.fetch_add(1, Ordering::Relaxed);
            session = link.session().await?;
        }
        meta::check(&session).await?;
        let shards = session.one_for_each_node(Shard::all());
        let is_primary = |node: &String| shards.iter().any(|&shard| session.on(shard).address() == node);
        warned.keys().filter(|node| !is_primary(node)).for_each(|node| self.forget_memory(node));
        for &shard in &shards {
            let node = session.on(shard);
            self.read_memory(node, warned.entry(node.address().into()).or_default()).await;
        }
        for &shard in &shards {
            // Writes nothing, yet is refused as a write would be. PING succeeds on a full server and on a replica.
            let key = session.keys.of_shard(shard, "probe", "");
            session.on(shard).call::<()>(&key, cmd("SET").arg(&key).arg("").arg("XX").arg("EX").arg(1)).await?;
        }
        session.wait_for_replicas(shards).await
    }

    /// The last figures of a former primary would keep an alert firing.
    fn forget_memory(&self, node: &str) {
        let metrics = self.metrics();
        for gauge in [&metrics.redis_memory_used, &metrics.redis_memory_max, &metrics.redis_eviction_risk] {
            _ = gauge.remove_label_values(&[node]);
        }
    }

    async fn read_memory(&self, node: Target<'_>, warned: &mut Warned) {
        // An ACL may deny INFO, and writes do not need it.
        let Ok(info) = node.call::<InfoDict>("", cmd("INFO").arg("memory").arg("stats")).await else { return };
        let (metrics, node) = (self.metrics(), node.address());
        let [used, most, evicted] =
            ["used_memory", "maxmemory", "evicted_keys"].map(|name| info.get(name).unwrap_or(0_u64));
        let policy = info.get::<String>("maxmemory_policy").filter(|policy| policy != "noeviction");
        metrics.redis_memory_used.with_label_values(&[node]).set(used as i64);
        metrics.redis_memory_max.with_label_values(&[node]).set(most as i64);
        metrics.redis_eviction_risk.with_label_values(&[node]).set(policy.is_some().into());
        // Redis counts from zero again when it restarts.
        metrics.redis_evicted.with_label_values(&[node]).inc_by(evicted.checked_sub(warned.evicted).unwrap_or(evicted));

        if let Some(policy) = policy.as_ref().filter(|_| !warned.policy) {
            warn!(node, "maxmemory-policy is {policy}, so a full Redis deletes points silently: set it to noeviction");
        }
        // The warning stands until use is well below the mark, or it would repeat with each small change.
        let memory = most > 0 && used > most / 100 * if warned.memory { 65 } else { 70 };
        if memory && !warned.memory {
            warn!(node, used, maxmemory = most, "Redis uses over 70% of maxmemory: raise it, or shorten retention");
        }
        *warned = Warned { policy: policy.is_some(), memory, evicted };
    }
}

//! A client for Redis, alone or behind Sentinel or as a Cluster. It knows servers and slots, and nothing of points.
//!
//! A [`Connector`] keeps a set of [`Connections`] open, one to each primary. A caller picks a primary by slot, and
//! sends commands through the [`NodeHandle`] that it gets.

mod connections;
mod connector;
mod cursor;
mod error;
mod fence;
mod handshake;
mod memory;
mod node_connection;
mod raw_pipeline;
mod tls;
mod topology;

pub use connections::{Connections, NodeHandle};
pub use connector::Connector;
pub use cursor::{Cursor, ScannedPairs};
pub use error::{StoreError, TransientKind};
pub use fence::{Fence, WRITE_LIFETIME};
pub use memory::{Purpose, Usage};
pub use raw_pipeline::{Commands, Reply};
pub use topology::{SLOTS, slot};

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memory::MemoryBudgets;
use topology::Topology;

use crate::config::{Config, HostPort};
use crate::telemetry::Metrics;

/// What all of a process's connections share. Making it connects to nothing.
pub struct Client {
    pub memory: MemoryBudgets,
    topology: Topology,
    wait_replicas: u8,
    failovers: AtomicU64,
    metrics: Arc<Metrics>,
}

impl Client {
    pub fn new(config: &Arc<Config>, metrics: &Arc<Metrics>) -> Result<Self, StoreError> {
        Ok(Self {
            memory: MemoryBudgets::new(config.storage.max_memory),
            topology: Topology::new(config)?,
            wait_replicas: config.redis.wait_replicas,
            failovers: AtomicU64::new(0),
            metrics: metrics.clone(),
        })
    }

    /// The primary that the sentinels name now; `None` if there are no sentinels.
    pub async fn ask_sentinels(&self) -> Result<Option<HostPort>, StoreError> {
        self.topology.ask_sentinels().await
    }

    /// Makes every [`Connector`] connect anew. An idle one would not notice by itself that its server was replaced.
    pub fn note_failover(&self) {
        self.failovers.fetch_add(1, Ordering::Relaxed);
    }

    fn failovers(&self) -> u64 {
        self.failovers.load(Ordering::Relaxed)
    }

    fn count_error(&self, error: &StoreError) {
        let kind = match error {
            StoreError::Transient { kind, .. } => kind.as_str(),
            StoreError::WrongType(_) => "wrong_type",
            _ => return,
        };
        self.metrics.redis_errors.with_label_values(&[kind]).inc();
    }
}

//! A connection to the store: Redis's primaries, addressed by shard, with the names of the keys.

use super::Store;
use super::keys::{Keys, Partition};
use crate::client::{Connections, NodeHandle, StoreError, slot};
use crate::model::Shard;
use crate::model::time::{self, MILLISECOND};

pub struct StoreConnection {
    pub store: Store,
    pub keys: Keys,
    /// Tells this connection from the others that the process has opened.
    pub id: u64,
    nodes: Connections,
}

impl StoreConnection {
    /// Fails unless every primary can be reached.
    pub async fn open(store: &Store) -> Result<Self, StoreError> {
        let connection = Self::open_reachable(store).await?;
        connection.nodes.check_all()?;
        Ok(connection)
    }

    /// Fails only if no primary can be reached. Calls to the other ones fail at once.
    pub async fn open_reachable(store: &Store) -> Result<Self, StoreError> {
        let prefix = &store.config().storage.prefix.0;
        let mut needed_slots: Vec<u16> = Shard::all().map(|shard| slot(Keys::tag(shard))).collect();
        needed_slots.push(slot(&Keys::new(prefix, true).meta()));
        let nodes = Connections::open(store.client(), &needed_slots).await?;
        Ok(Self { store: store.clone(), keys: Keys::new(prefix, nodes.needs_hash_tags), id: rand::random(), nodes })
    }

    /// The primary that has the shard's keys.
    pub fn on(&self, shard: Shard) -> NodeHandle<'_> {
        self.nodes.on_slot(slot(Keys::tag(shard)))
    }

    pub fn on_partition(&self, partition: Partition) -> NodeHandle<'_> {
        self.on(partition.first_shard())
    }

    /// All partitions, except those of a Cluster primary that is down.
    pub fn reachable_partitions(&self) -> Vec<Partition> {
        self.keys.partitions().filter(|partition| !self.is_down(partition.first_shard())).collect()
    }

    /// The primary that has `key`, which must have no hash tag.
    pub fn on_key(&self, key: &str) -> NodeHandle<'_> {
        self.nodes.on_slot(slot(key))
    }

    pub fn on_meta(&self) -> NodeHandle<'_> {
        self.on_key(&self.keys.meta())
    }

    /// The earlier of this process's time and Redis's, so that one wrong clock makes nothing expire.
    pub async fn earliest_now(&self) -> Result<i64, StoreError> {
        Ok(time::now().min(self.on_meta().clock().await?.saturating_mul(MILLISECOND)))
    }

    pub fn primaries(&self) -> impl Iterator<Item = NodeHandle<'_>> {
        self.nodes.primaries()
    }

    /// Fails if any primary is down.
    pub fn check_all(&self) -> Result<(), StoreError> {
        self.nodes.check_all()
    }

    pub fn has_working_node(&self) -> bool {
        self.nodes.has_working_node()
    }

    /// Whether the shard's primary is out of reach, while others of its Cluster are not.
    pub fn is_down(&self, shard: Shard) -> bool {
        self.on(shard).check().is_err() && self.has_working_node()
    }

    /// The first of `shards` on each node that has any of them.
    pub fn one_for_each_node(&self, shards: impl IntoIterator<Item = Shard>) -> Vec<Shard> {
        let mut chosen = Vec::new();
        for shard in shards {
            if !chosen.iter().any(|&other| self.on(other) == self.on(shard)) {
                chosen.push(shard);
            }
        }
        chosen
    }
}

impl AsRef<Connections> for StoreConnection {
    fn as_ref(&self) -> &Connections {
        &self.nodes
    }
}

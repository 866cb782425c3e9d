//! Reads manifests from Redis, and remembers the last one of each partition.

use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::{Cmd, Script};

use super::change::Change;
use super::manifest::{Manifest, SealedJournal};
use super::recover::{self, Recovered};
use crate::client::StoreError;
use crate::model::SHARDS;
use crate::storage::connection::StoreConnection;
use crate::storage::keys::Partition;
use crate::storage::policy::Policy;
use crate::storage::script::script;

static READ: LazyLock<Script> = script!("#!lua flags=no-writes\n", "manifest");

#[derive(Default)]
pub struct KnownManifests {
    latest: [Mutex<Arc<Manifest>>; SHARDS],
    /// Held during a search, so that all who need a lost manifest wait for the same one.
    searching: [tokio::sync::Mutex<()>; SHARDS],
}

impl KnownManifests {
    /// The manifest as this process last read it.
    pub fn get(&self, partition: Partition) -> Arc<Manifest> {
        self.latest[partition.index()].lock().clone()
    }
}

/// The partition's manifest as it is now. If Redis has none, it is first made from the keys that are there.
pub fn load(connection: &StoreConnection, partition: Partition) -> BoxFuture<'_, Result<Arc<Manifest>, StoreError>> {
    Box::pin(async move {
        loop {
            let manifest = read(connection, partition).await?;
            if manifest.is_complete {
                return Ok(manifest);
            }
            let _searching = connection.store.manifests().searching[partition.index()].lock().await;
            let manifest = read(connection, partition).await?;
            if !manifest.is_complete {
                complete(connection, partition, &manifest).await?;
            }
        }
    })
}

/// Every partition's manifest, in their order.
pub async fn load_all(connection: &StoreConnection) -> Result<Vec<Arc<Manifest>>, StoreError> {
    let mut manifests = Vec::new();
    for partition in connection.keys.partitions() {
        manifests.push(load(connection, partition).await?);
    }
    Ok(manifests)
}

/// Like [`load`], but writes nothing.
pub async fn inspect(connection: &StoreConnection, partition: Partition) -> Result<Arc<Manifest>, StoreError> {
    let manifest = read(connection, partition).await?;
    if manifest.is_complete {
        return Ok(manifest);
    }
    let Recovered { segments, sealed } = recover::search(connection, partition).await?;
    let mut found = Manifest::default();
    for segment in segments {
        found.add(segment);
    }
    found.sealed.extend(sealed.into_iter().map(|sequence| (sequence, SealedJournal::default())));
    Ok(Arc::new(found))
}

/// The latest copy of the store's policy that a manifest has.
pub async fn recorded_policy(connection: &StoreConnection) -> Result<Option<Policy>, StoreError> {
    let mut policies = Vec::new();
    for partition in connection.reachable_partitions() {
        let key = connection.keys.manifest(partition);
        let json: Option<Vec<u8>> = connection.on_partition(partition).call(&key, &Cmd::hget(&key, "policy")).await?;
        policies.extend(json.and_then(|json| serde_json::from_slice::<Policy>(&json).ok()));
    }
    Ok(policies.into_iter().max_by_key(|policy| policy.revision))
}

async fn read(connection: &StoreConnection, partition: Partition) -> Result<Arc<Manifest>, StoreError> {
    let manifests = connection.store.manifests();
    let known = manifests.get(partition);
    let key = connection.keys.manifest(partition);
    let mut call = READ.key(&key);
    call.arg(&known.version);
    let fields: Option<Vec<(String, String)>> = connection.on_partition(partition).script(&key, &call).await?;
    let Some(fields) = fields else { return Ok(known) };
    let manifest = Arc::new(Manifest::parse(partition, fields));
    *manifests.latest[partition.index()].lock() = manifest.clone();
    Ok(manifest)
}

/// Adds what a search finds to `manifest`. No job removes anything until that is done, so nothing found can be gone.
async fn complete(connection: &StoreConnection, partition: Partition, manifest: &Manifest) -> Result<(), StoreError> {
    let Recovered { segments, sealed } = recover::search(connection, partition).await?;
    let change = Change::new(connection, partition);
    change.complete();
    for segment in segments.iter().filter(|segment| !manifest.has(segment)) {
        change.list(segment);
    }
    for sequence in sealed.into_iter().filter(|sequence| !manifest.sealed.contains_key(sequence)) {
        change.list_sealed(sequence, &SealedJournal::default());
    }
    change.commit().await.map(drop)
}

//! Inspects the whole store, and repairs it on request. Inspecting writes nothing, not even the meta key.

mod buckets;
mod catalog;
mod expiry_rules;
mod growth;
mod purge;
mod repair;
mod segments;
mod servers;
mod survey;
mod unlisted;

pub use repair::Repaired;
pub use servers::{Persistence, Server};
pub use survey::{Offenders, Survey};

use std::sync::Arc;
use std::time::Instant;

use redis::{Pipeline, pipe};

use crate::client::{NodeHandle, StoreError};
use crate::model::time;
use crate::storage::events::{self, Action};
use crate::storage::keyspace::kinds::Kind;
use crate::storage::keyspace::scan::Scan;
use crate::storage::{Policy, Store, StoreConnection, meta, unarchived};

/// Few enough members that no call holds Redis for long.
const MEMBERS_PER_CALL: usize = 250;
/// What EXPIRETIME answers for a key that does not exist.
const NO_SUCH_KEY: i64 = -2;

pub struct Inspector {
    connection: StoreConnection,
    /// Why the store's policy could not be adopted.
    mismatch: Option<StoreError>,
}

struct Key<'a> {
    name: &'a [u8],
    kind: Kind<'a>,
    redis_type: &'a str,
    /// In Unix seconds. `None` if the key never expires.
    expires: Option<i64>,
    /// `None` if Redis refuses MEMORY USAGE.
    bytes: Option<u64>,
}

impl Key<'_> {
    /// Whether it is one of tidegate's keys, of the type that its name calls for.
    fn is_valid(&self) -> bool {
        self.kind.redis_type() == Some(self.redis_type)
    }

    /// The name, escaped and shortened so that it is safe to print.
    fn printable_name(&self) -> String {
        String::from_utf8_lossy(self.name).escape_debug().take(200).collect()
    }
}

impl Inspector {
    pub async fn open(store: &Store) -> Result<Self, StoreError> {
        let connection = StoreConnection::open(store).await?;
        let mismatch = match meta::adopt(&connection).await {
            Err(mismatch @ StoreError::Mismatch(_)) => Some(mismatch),
            Err(error) => return Err(error),
            Ok(()) => None,
        };
        Ok(Self { connection, mismatch })
    }

    /// Fails with [`StoreError::Mismatch`] if the store was made with other settings.
    pub async fn check_settings(&self) -> Result<(), StoreError> {
        meta::compare(&self.connection).await?;
        self.mismatch.clone().map_or(Ok(()), Err)
    }

    /// Whether the store has its meta key, as each does once a daemon has connected to it.
    pub async fn has_meta(&self) -> Result<bool, StoreError> {
        Ok(meta::stored_layout(&self.connection).await?.is_some())
    }

    /// The store's policy, with whatever the settings add to it.
    pub fn policy(&self) -> Arc<Policy> {
        self.connection.store.policy()
    }

    /// Records a delete as an audit event.
    pub async fn audit_delete(&self, text: String) {
        events::audit(&self.connection, Action::Delete, text).await;
    }

    /// The policy that a repair would record if it may delete.
    pub fn wanted_policy(&self) -> Policy {
        let mut policy = Policy::clone(&self.policy());
        policy.apply_to_stored(self.connection.store.config(), time::now());
        policy
    }

    /// The earliest time since which the archive has lacked points of a day that has ended.
    pub async fn unarchived_since(&self) -> Result<Option<i64>, StoreError> {
        Ok(unarchived::ended_days(&self.manifests().await?, time::now()).into_values().flatten().min())
    }

    /// Visits each primary's keys that match `pattern` after the prefix, a page at a time.
    async fn walk(
        &self,
        pattern: &str,
        mut visit: impl AsyncFnMut(NodeHandle<'_>, &[Key<'_>]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        for node in self.connection.primaries() {
            let mut scan = Scan::new(&self.connection, node, pattern);
            while let Some(names) = self.throttled(scan.next()).await? {
                if !names.is_empty() {
                    self.throttled(self.visit_page(node, &names, &mut visit)).await?;
                }
            }
        }
        Ok(())
    }

    /// Asks for the type, expiry and size of each of `names`, and visits those that still exist.
    async fn visit_page(
        &self,
        node: NodeHandle<'_>,
        names: &[Vec<u8>],
        visit: &mut impl AsyncFnMut(NodeHandle<'_>, &[Key<'_>]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut questions = pipe();
        // The sizes have a pipeline of their own, as Redis may refuse to tell them.
        let mut size_questions = pipe();
        for name in names {
            questions.cmd("TYPE").arg(&name[..]).cmd("EXPIRETIME").arg(&name[..]);
            size_questions.cmd("MEMORY").arg("USAGE").arg(&name[..]);
        }
        let answers: Vec<(String, i64)> = node.pipeline("", &questions).await?;
        let sizes: Vec<Option<u64>> = node.pipeline("", &size_questions).await.unwrap_or_default();
        let mut keys = Vec::new();
        for (index, (name, (redis_type, expires))) in names.iter().zip(&answers).enumerate() {
            if redis_type == "none" || *expires == NO_SUCH_KEY {
                continue;
            }
            keys.push(Key {
                name,
                kind: Kind::of(&self.connection.keys, name),
                redis_type,
                expires: (*expires >= 0).then_some(*expires),
                bytes: sizes.get(index).map(|bytes| bytes.unwrap_or(0)),
            });
        }
        visit(node, &keys).await
    }

    /// Does `work`, and then sleeps for as long as it took. So the busier Redis is, the less is asked of it.
    async fn throttled<T>(&self, work: impl Future<Output = T>) -> T {
        let start = Instant::now();
        let outcome = work.await;
        tokio::time::sleep(start.elapsed()).await;
        outcome
    }
}

/// Sends `changes`, unless there are none.
async fn apply(node: NodeHandle<'_>, changes: &Pipeline) -> Result<(), StoreError> {
    if changes.is_empty() { Ok(()) } else { node.pipeline("", changes).await }
}

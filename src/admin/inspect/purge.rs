//! Clears what is left of deleted series outside the stored data: cached replies, and their share of the caps on series.

use foldhash::HashSet;
use redis::{cmd, pipe};

use super::{Inspector, MEMBERS_PER_CALL, apply};
use crate::client::{Cursor, NodeHandle, StoreError};
use crate::model::Series;
use crate::quota;
use crate::storage::keyspace::kinds::Kind;

impl Inspector {
    pub async fn is_nearly_full(&self) -> Result<bool, StoreError> {
        let memory = &self.connection.store.client().memory;
        for node in self.connection.primaries() {
            memory.read_info(node).await?;
        }
        Ok(memory.is_too_full_for_backfill())
    }

    /// Call this after a deletion, as a cached reply may still have the deleted points.
    pub async fn clear_query_cache(&self) -> Result<(), StoreError> {
        self.walk("*cache:*", async |node, keys| {
            let mut changes = pipe();
            for key in keys.iter().filter(|key| key.is_valid() && matches!(key.kind, Kind::Cached | Kind::CacheSizes)) {
                changes.unlink(key.name);
            }
            apply(node, &changes).await
        })
        .await
    }

    /// Takes all of a metric's `series` out of the keys that list or count active series.
    pub async fn free_caps(&self, metric: &str, series: &[Series]) -> Result<(), StoreError> {
        let ids = HashSet::from_iter(series.iter().map(|series| series.id().to_string()));
        let (counter, _) = quota::metric_counter(&Series::escape(metric));
        self.walk("*", async |node, keys| {
            for key in keys.iter().filter(|key| key.is_valid()) {
                let name = String::from_utf8_lossy(key.name);
                match key.kind {
                    Kind::ActiveSeries => remove_members(node, &name, |id| ids.contains(id)).await?,
                    Kind::ActiveCounts => node.call(&name, cmd("HDEL").arg(key.name).arg(&counter)).await?,
                    _ => {}
                }
            }
            Ok(())
        })
        .await
    }
}

async fn remove_members(
    node: NodeHandle<'_>,
    set: &str,
    should_remove: impl Fn(&str) -> bool,
) -> Result<(), StoreError> {
    let mut cursor = Cursor::default();
    while let Some(page) = cursor.next_in_key::<Vec<String>>(node, "SSCAN", set, MEMBERS_PER_CALL).await? {
        let members = Vec::from_iter(page.iter().filter(|member| should_remove(member)));
        if !members.is_empty() {
            node.call::<()>(set, cmd("SREM").arg(set).arg(members)).await?;
        }
    }
    Ok(())
}

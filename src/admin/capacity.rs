//! How much a store's Redis can hold, and how long it has to.

use crate::client::{StoreError, Usage};
use crate::config::{Config, Span};
use crate::model::time::{self, MILLISECOND, Width};
use crate::storage::{Store, StoreConnection, meta};

/// The bytes that `storage.max_memory` allows on all primaries together. `None` if one does not tell its memory.
pub async fn memory_limit(store: &Store) -> Result<Option<u64>, StoreError> {
    let connection = StoreConnection::open(store).await?;
    let mut limits = Vec::new();
    for node in connection.primaries() {
        let info = store.client().memory.read_info(node).await?;
        limits.push(info.and_then(|info| Usage::from_info(&info, store.config().storage.max_memory)));
    }
    Ok(limits.into_iter().map(|usage| Some(usage?.limit)).sum())
}

/// The settings, with the store's retention, tiers, rules and archive in place of those that were not given.
/// `None` if the store records none. Nothing is written.
pub async fn adopted_settings(store: &Store) -> Result<Option<Config>, StoreError> {
    let connection = StoreConnection::open(store).await?;
    let Some(mut policy) = meta::read_policy(&connection).await? else { return Ok(None) };
    let now = time::now();
    // A given retention counts even if it is shorter, since stored buckets give way to new ones in the end.
    policy.apply_to_stored(store.config(), now);

    let span = |nanos: i64| Span::millis((nanos / MILLISECOND).unsigned_abs());
    let mut settings = Config::clone(store.config());
    settings.retention.raw = span(policy.raw());
    settings.retention.rollups = policy.tiers().clone();
    settings.retention.rules = policy.rules().to_vec();
    settings.archive.retention.0 = policy.archive_retention_of(Width::Day.bucket(now)).map(span);
    settings.archive.url.0 = policy.archive.map(|archive| archive.url);
    Ok(Some(settings))
}

//! Keeps the store's record of its archive and the archive's marker in step.

use std::sync::Arc;

use super::ArchiveJobError;
use crate::archive::{Archive, ArchiveError, CurrentArchive, Owner};
use crate::client::StoreError;
use crate::config::Config;
use crate::model::time;
use crate::storage::{Policy, Store, StoreConnection, StoreConnector, meta};
use crate::telemetry::Metrics;

/// The store's archive, for a command.
///
/// If the settings name another place than the store has on record, that place is recorded, provided its marker shows
/// that the archive has moved there. With `take_over`, the archive becomes this store's whatever its marker says.
pub async fn locate(
    config: &Arc<Config>,
    metrics: &Arc<Metrics>,
    store: &Store,
    take_over: bool,
) -> Result<Option<Archive>, ArchiveJobError> {
    let connection = StoreConnector::new(store).connect().await?;
    let mut policy = Arc::unwrap_or_clone(store.policy());
    let recorded_url = policy.archive.as_ref().map(|archive| archive.url.clone());
    policy.locate_archive(config);
    let current = CurrentArchive::new(config, metrics).map_err(|error| ArchiveError::Unavailable(error.to_string()))?;
    let Some(archive) = current.of(&policy)? else { return Ok(None) };
    let has_moved = policy.archive.as_ref().map(|archive| &archive.url) != recorded_url.as_ref();
    if take_over {
        self::take_over(&connection, &archive).await?;
    } else if has_moved {
        claim(&connection, &archive).await?;
    }
    if take_over || has_moved {
        meta::amend(&connection, &|policy| policy.locate_archive(config)).await?;
        record_marker(&connection).await?;
    }
    Ok(Some(archive))
}

/// Fails unless this store may write to the archive. If the archive has no owner, this store becomes its owner.
pub async fn claim(connection: &StoreConnection, archive: &Archive) -> Result<(), ArchiveJobError> {
    let policy = connection.store.policy();
    let marker = archive.marker().await?;
    let is_on_record = policy.archive.as_ref().is_some_and(|archive| archive.has_marker);
    match Owner::of(marker.as_ref(), &policy) {
        Owner::AnotherStore => Err(archive.not_ours().into()),
        Owner::ThisStore if is_on_record => {
            let recorded = marker.and_then(|marker| marker.policy);
            if recorded.as_ref() == Some(&policy) {
                return Ok(());
            }
            // Redis may have gone back to an earlier policy, as when it is restored from a snapshot.
            if let Some(recorded) = recorded.filter(|recorded| recorded.shortened_at >= policy.shortened_at) {
                meta::amend(connection, &|policy| policy.inherit(&recorded, time::now())).await?;
            }
            Ok(archive.put_marker(&connection.store.policy()).await?)
        }
        Owner::ThisStore | Owner::Nobody => take_over(connection, archive).await,
    }
}

async fn take_over(connection: &StoreConnection, archive: &Archive) -> Result<(), ArchiveJobError> {
    if let Some(earlier) = archive.recorded_policy().await? {
        meta::amend(connection, &|policy| policy.inherit(&earlier, time::now())).await?;
    } else {
        let steps = archive.steps().await?;
        if !steps.is_empty() || archive.has_days().await? {
            meta::amend(connection, &|policy| policy.inherit_unknown(&steps, time::now())).await?;
        }
    }
    let policy = connection.store.policy();
    archive.put_marker(&policy).await?;
    // If two stores claim the archive at once, the later marker wins.
    if Owner::of(archive.marker().await?.as_ref(), &policy) != Owner::ThisStore {
        return Err(archive.not_ours().into());
    }
    Ok(record_marker(connection).await?)
}

/// Records that the archive has its marker, so that every process notices when it goes missing.
pub(super) async fn record_marker(connection: &StoreConnection) -> Result<(), StoreError> {
    if connection.store.policy().archive.as_ref().is_none_or(|archive| archive.has_marker) {
        return Ok(());
    }
    let set_marker = |policy: &mut Policy| {
        if let Some(archive) = &mut policy.archive {
            archive.has_marker = true;
        }
    };
    meta::amend(connection, &set_marker).await
}

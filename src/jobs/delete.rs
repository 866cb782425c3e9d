//! Deletes. One is first recorded in the manifests, which hides its points at once, and then carried out.
//!
//! The command does both. A daemon carries out any that a command has left unfinished.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::info;

use super::archive::{self, ArchiveJobError};
use super::{Job, Report, fold, jittered, pause};
use crate::archive::{CurrentArchive, Owner};
use crate::client::StoreError;
use crate::model::time;
use crate::storage::records::Records;
use crate::storage::segments::{self, Change, pending_deletions};
use crate::storage::{Deletion, Lease, Store, StoreConnection, Work, erase, meta};

/// A check looks at the manifests as they were last read, and sends Redis nothing.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// It is given how many steps are done, and how many there are. It starts anew for the archive.
type Progress<'a> = &'a dyn Fn(usize, usize);

pub(super) async fn run(job: &Job, archive: &CurrentArchive, stop: &CancellationToken) {
    let mut wait = CHECK_INTERVAL;
    while pause(jittered(wait), stop).await {
        wait = CHECK_INTERVAL;
        let Ok(connection) = job.connector.connect().await else { continue };
        let pending =
            pending_deletions(connection.keys.partitions().map(|partition| job.store.manifests().get(partition)));
        job.backlog.set(pending.len() as i64);
        if pending.is_empty() {
            continue;
        }
        let work = async {
            let Some(lease) = Lease::take(&connection, Work::Archive).await? else { return Ok(()) };
            lease.hold_during(carry_out_all(&connection, &lease, archive, &|_, _| {})).await
        };
        if let Some(Err(error)) = stop.run_until_cancelled(Box::pin(work)).await {
            job.report_failure(&error);
            wait = PAUSE_AFTER_FAILURE;
        }
    }
}

/// Hides the points from every later query. Fails, and changes nothing, if a segment is damaged or the
/// archive cannot be changed too.
pub async fn begin(store: &Store, archive: &CurrentArchive, deletion: &Deletion) -> Result<(), ArchiveJobError> {
    super::fold_all(store).await?;
    let connection = Job::new("delete", store).connect_to_all().await?;
    let policy = store.policy();
    if let Some(archive) = archive.of(&policy)?
        && Owner::of(archive.marker().await?.as_ref(), &policy) == Owner::AnotherStore
    {
        return Err(archive.not_ours().into());
    }
    erase::check_segments(&connection, deletion).await?;
    remember(&connection, deletion).await?;
    Ok(change_all(&connection, &|change| change.begin_deletion(deletion)).await?)
}

/// Carries out every delete that has begun.
pub async fn finish(store: &Store, archive: &CurrentArchive, progress: Progress<'_>) -> Result<(), ArchiveJobError> {
    let connection = Job::new("delete", store).connect_to_all().await?;
    if load_pending(&connection).await?.is_empty() {
        return Ok(());
    }
    // With this lease, no day moves between Redis and the archive meanwhile.
    let lease = Lease::wait_for(&connection, Work::Archive).await?;
    lease.hold_during(carry_out_all(&connection, &lease, archive, progress)).await
}

/// Begins a delete and finishes it.
pub async fn run_now(store: &Store, archive: &CurrentArchive, deletion: &Deletion) -> Result<(), ArchiveJobError> {
    begin(store, archive, deletion).await?;
    finish(store, archive, &|_, _| {}).await
}

async fn load_pending(connection: &StoreConnection) -> Result<Vec<Deletion>, StoreError> {
    Ok(pending_deletions(segments::load_all(connection).await?))
}

async fn carry_out_all(
    connection: &Arc<StoreConnection>,
    lease: &Lease<'_>,
    archive: &CurrentArchive,
    progress: Progress<'_>,
) -> Result<(), ArchiveJobError> {
    let mut outcome = Ok(());
    // One that fails must not hold up the others.
    for deletion in load_pending(connection).await? {
        outcome = outcome.and(carry_out(connection, lease, archive, &deletion, progress).await);
    }
    outcome
}

async fn carry_out(
    connection: &Arc<StoreConnection>,
    lease: &Lease<'_>,
    archive: &CurrentArchive,
    deletion: &Deletion,
    progress: Progress<'_>,
) -> Result<(), ArchiveJobError> {
    Box::pin(erase_from_redis(connection, deletion, progress)).await?;
    if let Some(archive) = archive.of(&connection.store.policy())? {
        Box::pin(archive::erase(connection, lease, &archive, deletion, progress)).await?;
    }
    remember(connection, deletion).await?;
    change_all(connection, &|change| change.end_deletion(deletion)).await?;
    erase::wait_for_replicas(connection).await?;
    info!(selector = %deletion.selector, "deleted");
    Ok(())
}

async fn remember(connection: &StoreConnection, deletion: &Deletion) -> Result<(), StoreError> {
    let now = time::now();
    meta::amend(connection, &|policy| policy.remember(deletion, now)).await?;
    // The newest sample of a RedisTimeSeries key may be among the deleted points.
    Records(connection).outdate_copies().await
}

async fn erase_from_redis(
    connection: &Arc<StoreConnection>,
    deletion: &Deletion,
    progress: Progress<'_>,
) -> Result<(), StoreError> {
    for partition in connection.keys.partitions() {
        fold::finish(connection, partition, &mut Report::default()).await?;
    }
    let manifests = segments::load_all(connection).await?;
    let total = manifests.iter().flat_map(|manifest| manifest.on_days(&deletion.range())).count();
    let done = Cell::new(0);
    let count_one = || progress(done.replace(done.get() + 1) + 1, total);
    for partition in connection.keys.partitions() {
        let lease = Lease::wait_for(connection, Work::Compact(partition)).await?;
        lease.hold_during(erase::from_partition(connection, partition, deletion, &count_one)).await?;
    }
    erase::from_names(connection, deletion).await
}

async fn change_all(connection: &StoreConnection, prepare: &dyn Fn(&Change)) -> Result<(), StoreError> {
    for partition in connection.keys.partitions() {
        let change = Change::new(connection, partition);
        prepare(&change);
        change.commit().await?;
        segments::load(connection, partition).await?;
    }
    Ok(())
}

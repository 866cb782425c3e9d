//! Converts a store to the configured layout. Points are written anew and then deleted, so a migration that is cut
//! short can be run again, in either direction. The rollups are the same in both layouts.

mod pack;
mod unpack;

use std::collections::BTreeSet;
use std::sync::Arc;

use redis::{cmd, pipe};

use super::peers;
use crate::client::StoreError;
use crate::codec::segment::Content;
use crate::config::Layout;
use crate::jobs;
use crate::model::time::{Bucket, HOUR, MILLISECOND};
use crate::model::wording::counted;
use crate::storage::compaction::{self, Rank};
use crate::storage::events::{Action, audit};
use crate::storage::keyspace::kinds::Kind;
use crate::storage::keyspace::scan::Scan;
use crate::storage::segments::{self, Change};
use crate::storage::{Partition, Store, StoreConnection, View, meta, presence, upgrade};

const SERIES_PER_STEP: usize = 1024;
const POINTS_PER_READ: usize = 16 * 1024;

/// The layout that the store is in; `None` if it is new, or between the two.
pub async fn stored_layout(store: &Store) -> Result<Option<Layout>, StoreError> {
    meta::stored_layout(&StoreConnection::open(store).await?).await
}

/// Fails if a daemon is running: what it wrote to the old layout could no longer be read.
pub async fn refuse_daemons(store: &Store) -> Result<(), StoreError> {
    match peers::hear_from_daemons(&StoreConnection::open(store).await?).await? {
        0 => Ok(()),
        running => Err(daemons_are_running(running)),
    }
}

/// Returns the number of buckets that it moved. `packed` is the same store, with `storage.layout = "packed"`.
///
/// It tells `progress` how many days are done, of how many.
pub async fn migrate(store: &Store, packed: &Store, progress: &dyn Fn(usize, usize)) -> Result<usize, StoreError> {
    let connection = Arc::new(StoreConnection::open(store).await?);
    meta::adopt(&connection).await?;
    let packed = Arc::new(StoreConnection::open(packed).await?);
    meta::adopt(&packed).await?;
    begin(&connection).await?;

    let source = if store.is_packed() { Content::Listing } else { Content::Samples };
    let mut days = BTreeSet::new();
    for partition in connection.keys.partitions() {
        // A daemon may have come and gone since the journals were last folded.
        fold(&connection, partition).await?;
        let manifest = segments::load(&connection, partition).await?;
        days.extend(
            manifest.segments().filter(|segment| segment.header.content == source).map(|segment| segment.header.day()),
        );
    }
    let mut moved = 0;
    for (index, &day) in days.iter().enumerate() {
        progress(index, days.len());
        moved += Box::pin(move_day(&connection, &packed, day, source)).await?;
    }
    progress(days.len(), days.len());
    if store.is_packed() {
        clear_open_layout(&connection).await?;
    }
    meta::end_migration(&connection, store.config().storage.layout).await?;
    let layout = if store.is_packed() { "packed" } else { "open" };
    let buckets = counted(moved as u64, "bucket", "buckets");
    audit(&connection, Action::Migrate, format!("migrated {buckets} to the {layout} layout")).await;
    Ok(moved)
}

/// Finishes any upgrade, and converts what a daemon of format 1 has written since.
pub async fn convert_old_keys(store: &Store) -> Result<(), StoreError> {
    let report = jobs::fold_all(store).await?;
    let connection = StoreConnection::open(store).await?;
    if !report.errors.is_empty() || !upgrade::has_old_keys(&connection).await? {
        return Ok(());
    }
    refuse_daemons(store).await?;
    jobs::fold_all(store).await?;
    let listed = upgrade::listed_days(&connection).await?;
    let mut errors = Vec::new();
    for &day in listed.days.keys() {
        errors.extend(Box::pin(upgrade::convert_day(&connection, &listed, day, Rank::Newest)).await?);
    }
    errors.extend(Box::pin(upgrade::convert_journals(&connection, Rank::Newest)).await?);
    upgrade::delete_old_records(&connection).await?;
    audit(&connection, Action::Migrate, "migrated the keys that were left of store format 1".into()).await;
    errors.pop().map_or(Ok(()), Err)
}

/// Locks daemons out of the store, or fails if one is running.
///
/// A daemon lists itself and then reads the meta key. This writes the meta key and then reads the list, so at least one
/// of the two sees the other.
async fn begin(connection: &StoreConnection) -> Result<(), StoreError> {
    let old_layout = meta::stored_layout(connection).await?;
    meta::begin_migration(connection).await?;
    let running = presence::daemons(connection).await?.len();
    if running == 0 {
        return Ok(());
    }
    if let Some(old_layout) = old_layout {
        meta::end_migration(connection, old_layout).await?;
    }
    Err(daemons_are_running(running))
}

fn daemons_are_running(count: usize) -> StoreError {
    StoreError::Mismatch(format!("daemons are running on this store ({count}): stop every one, and then migrate"))
}

async fn fold(connection: &StoreConnection, partition: Partition) -> Result<(), StoreError> {
    compaction::fold(connection, partition).await?.errors.pop().map_or(Ok(()), Err)
}

/// Moves the points that the day's segments of `source` hold or list, and then removes those segments.
async fn move_day(
    connection: &Arc<StoreConnection>,
    packed: &Arc<StoreConnection>,
    day: Bucket,
    source: Content,
) -> Result<usize, StoreError> {
    let view = View::of_segments(packed.clone(), &day.range()).await?;
    let mut moved = 0;
    for partition in connection.keys.partitions() {
        let is_source =
            |segment: &segments::Segment| segment.partition == partition && segment.header.content == source;
        let mut series = view.series_after("", SERIES_PER_STEP, is_source).await?;
        while let Some(last) = series.last() {
            moved += match source {
                Content::Listing => pack::pack(connection, partition, &series, day).await?,
                _ => unpack::unpack(connection, &view, partition, &series, day).await?,
            };
            fold(connection, partition).await?;
            series = view.series_after(last.text(), SERIES_PER_STEP, is_source).await?;
        }
        if let Some(problem) = view.problems().pop() {
            return Err(StoreError::Mismatch(format!("{problem} `tidegate doctor --fix --yes` removes what is lost.")));
        }
        let change = Change::new(connection, partition);
        for segment in
            segments::load(connection, partition).await?.on_days(&day.range()).filter(|segment| is_source(segment))
        {
            change.remove(segment);
        }
        if !change.commit().await? {
            return Err(StoreError::Mismatch(
                "another process is changing the store: run `tidegate migrate` again".into(),
            ));
        }
    }
    Ok(moved)
}

/// Deletes the hashes of names. Fails if a bucket is left and is not about to expire, as it could no longer be read.
async fn clear_open_layout(connection: &StoreConnection) -> Result<(), StoreError> {
    for node in connection.primaries() {
        let mut deletions = pipe();
        let mut scan = Scan::new(connection, node, "*");
        while let Some(keys) = scan.next().await? {
            for key in &keys {
                match Kind::of(&connection.keys, key) {
                    Kind::Names { .. } => _ = deletions.unlink(&key[..]),
                    Kind::Open { .. }
                        if node.call::<i64>("", cmd("PTTL").arg(&key[..])).await? > HOUR / MILLISECOND =>
                    {
                        return Err(StoreError::Mismatch(format!(
                            "Redis key {} was not converted, as it is not in the index: delete it, or migrate back to \
                             the open layout and run `tidegate doctor --fix`; then run `tidegate migrate` again",
                            String::from_utf8_lossy(key)
                        )));
                    }
                    _ => {}
                }
            }
        }
        if !deletions.is_empty() {
            node.pipeline::<()>("", &deletions).await?;
        }
    }
    Ok(())
}

//! The work that turns journals into few and small segments, and samples into rollups.
//!
//! `schedule` decides what is due, from a manifest and the time alone. Each other file does one kind of step, and ends
//! it with one atomic change to the manifest.

mod fold;
pub mod lifetime;
mod merge;
mod open_rollup;
mod rollup;
pub mod schedule;
mod split;
mod staging;
mod tiers;

pub use fold::fold;
pub use staging::{Rank, Staging};

use redis::Cmd;

use super::connection::StoreConnection;
use super::keys::Partition;
use super::segments::{self, Change, Manifest, ReadError, Segment};
use crate::client::StoreError;
use schedule::Step;

/// What a step has done.
#[derive(Default)]
pub struct Done {
    /// The number of series whose day it rolled up.
    pub series: usize,
    /// What it could not read, and went on without.
    pub errors: Vec<StoreError>,
}

/// Does a step that was planned from `manifest`. Returns `None` if it changed nothing, as when that manifest is outdated.
///
/// `is_paced` makes a step that keeps Redis busy leave half of the time to others.
pub async fn perform(
    connection: &StoreConnection,
    partition: Partition,
    manifest: &Manifest,
    step: &Step,
    is_paced: bool,
) -> Result<Option<Done>, StoreError> {
    let Step::RollUp(plan) = step else { return commit(connection, partition, manifest, step, is_paced).await };
    let Some((from_keys, from_samples)) = plan.by_source() else {
        return commit(connection, partition, manifest, step, is_paced).await;
    };
    // The second step builds on what the first has written.
    if commit(connection, partition, manifest, &Step::RollUp(from_keys), is_paced).await?.is_none() {
        return Ok(None);
    }
    let manifest = segments::load(connection, partition).await?;
    commit(connection, partition, &manifest, &Step::RollUp(from_samples), is_paced).await
}

async fn commit(
    connection: &StoreConnection,
    partition: Partition,
    manifest: &Manifest,
    step: &Step,
    is_paced: bool,
) -> Result<Option<Done>, StoreError> {
    let change = Change::new(connection, partition);
    let mut done = Done::default();
    let prepared = match step {
        Step::Tidy(tidying) => tidy(&change, tidying).await.map_err(ReadError::from),
        Step::Split(segment) => split::split(&change, segment).await,
        Step::Merge(inputs) => merge::merge(&change, inputs).await,
        Step::RollUp(plan) => Box::pin(rollup::roll_up(&change, manifest, plan, is_paced, &mut done)).await,
    };
    if prepared.is_ok() && change.is_empty() {
        return Ok(None);
    }
    match change.commit_unless_failed(prepared).await {
        Ok(is_done) => Ok(is_done.then_some(done)),
        Err(ReadError::Store(error)) => Err(error),
        Err(ReadError::Unreadable(segment, error)) => {
            // The change fails if the segment was merely replaced, and then nothing is wrong.
            let change = Change::new(connection, partition);
            change.update(&segment, &Segment { is_damaged: true, ..Segment::clone(&segment) });
            change.outdate_tier_of(&segment, manifest, &[]);
            Ok(change.commit().await?.then(|| Done { series: 0, errors: vec![error] }))
        }
    }
}

async fn tidy(change: &Change<'_>, tidying: &schedule::Tidying) -> Result<(), StoreError> {
    for (old, new) in &tidying.updated {
        change.update(old, new);
    }
    for (segment, expiry) in &tidying.removed {
        if has_expired_in_redis(change, segment, *expiry).await? {
            change.remove(segment);
        } else if segment.expiry != *expiry {
            change.update(segment, &Segment { expiry: *expiry, ..Segment::clone(segment) });
        }
    }
    for &sequence in &tidying.removed_journals {
        change.remove_sealed(sequence);
    }
    for &day in &tidying.forgotten_days {
        change.set_archived(day, None);
        change.set_whole(day, None);
    }
    Ok(())
}

/// Redis has the last word on an expiry, or a daemon whose clock is years ahead would delete the store.
async fn has_expired_in_redis(change: &Change<'_>, segment: &Segment, expiry: i64) -> Result<bool, StoreError> {
    let node = change.connection.on_partition(change.partition);
    if expiry <= node.clock().await? / 1000 {
        return Ok(true);
    }
    let key = segment.key(&change.connection.keys);
    Ok(!node.call::<bool>(&key, &Cmd::exists(&key)).await?)
}

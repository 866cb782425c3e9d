//! Merges a point into one that is already stored. The merging is done here because Lua would round integers.

use std::sync::LazyLock;

use redis::{Script, cmd};

use super::write::{Instant, Run};
use super::{Fields, score};
use crate::model::Shard;
use crate::store::StoreError;
use crate::store::fence::Fence;
use crate::store::marks::Marks;
use crate::store::session::Session;

static SCRIPT: LazyLock<Script> = script!("merge");

/// Compares and sets until each instant has its fields. A failed round means that another writer got through.
pub async fn merge(
    session: &Session,
    shard: Shard,
    fence: &Fence,
    run: &Run<'_>,
    mut instants: Vec<&Instant>,
) -> Result<(), StoreError> {
    let (node, key) = (session.on(shard), run.detail_key());
    while !instants.is_empty() {
        let members = Vec::from_iter(instants.iter().map(|instant| &instant.member));
        let stored: Vec<Option<Vec<u8>>> = node.call(key, cmd("HMGET").arg(key).arg(members)).await?;
        let mut changes = Vec::new();
        for (instant, stored) in instants.into_iter().zip(stored.into_iter().map(Option::unwrap_or_default)) {
            let merged = overlay(&stored, &instant.detail).map_err(|error| StoreError::damaged(key, error))?;
            if merged != stored {
                changes.push((instant, stored, merged));
            }
        }
        if changes.is_empty() {
            break;
        }
        let mut script = SCRIPT.key(run.key());
        script.key(key).arg(fence.deadline(node).await?).arg(run.expiry).arg(changes.len());
        for (instant, stored, merged) in &changes {
            script.arg(score(instant.time)).arg(&instant.member).arg(&stored[..]).arg(&merged[..]);
        }
        // The job may have taken the first transaction's mark already.
        let change = changes.first().map(|(earliest, ..)| (earliest.time, run.series));
        Marks::new(session, shard, run.day)
            .add_to_script(&mut script, change.filter(|_| session.store.marks_changes()).into_iter());
        let raced: Vec<usize> = node.script(key, &script).await?;
        instants = raced.into_iter().filter_map(|place| changes.get(place)).map(|(instant, ..)| *instant).collect();
    }
    Ok(())
}

fn overlay(stored: &[u8], new: &[u8]) -> serde_json::Result<Vec<u8>> {
    if stored == new {
        return Ok(new.into());
    }
    // What is not a point's JSON has no fields to keep.
    let mut fields: Fields = serde_json::from_slice(stored).unwrap_or_default();
    fields.append(&mut serde_json::from_slice(new)?);
    serde_json::to_vec(&fields)
}

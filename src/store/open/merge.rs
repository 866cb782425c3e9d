//! Merges a point into one that is already stored. The merging is done here because Lua would round integers.

use std::sync::LazyLock;

use redis::{Script, cmd};

use super::{Fields, member, score};
use crate::model::Shard;
use crate::model::time::Bucket;
use crate::store::StoreError;
use crate::store::fence::Fence;
use crate::store::marks::Marks;
use crate::store::session::Session;

static SCRIPT: LazyLock<Script> = script!("merge");

/// Where some instants were found taken.
pub struct Conflict<'a> {
    pub series: &'a str,
    pub day: Bucket,
    /// The sorted set's and the hash's.
    pub keys: [&'a str; 2],
    pub expiry: i64,
}

/// Compares and sets until each time has its JSON's fields. A failed round means that another writer got through.
pub async fn merge(
    session: &Session,
    shard: Shard,
    fence: &Fence,
    Conflict { series, day, keys, expiry }: Conflict<'_>,
    mut instants: Vec<(i64, &[u8])>,
) -> Result<(), StoreError> {
    let (node, key) = (session.on(shard), keys[1]);
    while !instants.is_empty() {
        let members = Vec::from_iter(instants.iter().map(|&(time, _)| member(time)));
        let stored: Vec<Option<Vec<u8>>> = node.call(key, cmd("HMGET").arg(key).arg(members)).await?;
        let mut changes = Vec::new();
        for (instant, stored) in instants.into_iter().zip(stored.into_iter().map(Option::unwrap_or_default)) {
            let merged = overlay(&stored, instant.1).map_err(|error| StoreError::damaged(key, error))?;
            if merged != stored {
                changes.push((instant, stored, merged));
            }
        }
        if changes.is_empty() {
            break;
        }
        let mut script = SCRIPT.key(&keys[..]);
        script.arg(fence.deadline(node).await?).arg(expiry).arg(changes.len());
        for ((time, _), stored, merged) in &changes {
            script.arg(score(*time)).arg(member(*time)).arg(&stored[..]).arg(&merged[..]);
        }
        // The job may have taken the first transaction's mark already.
        let change = changes.first().map(|((earliest, _), ..)| (*earliest, series));
        Marks::new(session, shard, day)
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

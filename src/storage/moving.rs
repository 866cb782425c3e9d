//! Redis's side of a day's move to the archive: when it is due, and removing what the archive now has.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::compaction::lifetime;
use super::connection::StoreConnection;
use super::policy::Policy;
use super::segments::{self, Change, Manifest, Segment};
use super::{keys, unarchived};
use crate::client::StoreError;
use crate::codec::segment::Content;
use crate::model::time::{Bucket, SECOND};

/// Whether a day with these segments may have keys of the open layout. One that was only backfilled has none.
pub fn has_open_keys(segments: &[Arc<Segment>]) -> bool {
    segments.iter().any(|segment| segment.header.content == Content::Listing)
}

/// When a day is to leave Redis. Any open keys have all expired by then, also those that a rule keeps.
pub fn due_at(policy: &Policy, has_open_keys: bool, day: Bucket) -> i64 {
    let retention = if has_open_keys { policy.raw_of(day) } else { policy.default_raw_of(day) };
    keys::last_expiry(day, retention).saturating_mul(SECOND)
}

/// The segments that a move would take, by their days. Those of one stack are in its order.
pub fn segments_by_day(manifests: &[Arc<Manifest>], policy: &Policy, now: i64) -> BTreeMap<Bucket, Vec<Arc<Segment>>> {
    let mut by_day = BTreeMap::<Bucket, Vec<_>>::new();
    for segment in manifests.iter().flat_map(|manifest| manifest.segments()) {
        let day = segment.header.day();
        if day.end() <= now && can_move(segment, policy, now) {
            by_day.entry(day).or_default().push(segment.clone());
        }
    }
    by_day
}

/// A tier that the policy does not keep would be gone at once in the archive. It stays, and expires in its own time.
fn can_move(segment: &Segment, policy: &Policy, now: i64) -> bool {
    let is_kept = match segment.header.content {
        Content::Windows(step) => lifetime::keeps_tier(policy, step, segment.header.day(), now),
        Content::Samples | Content::Listing => true,
    };
    is_kept && !segment.has_expired(now)
}

/// Removes the day's `copied` segments, and any that a job has since made from them. Unarchived points stay.
pub async fn remove(
    connection: &Arc<StoreConnection>,
    day: Bucket,
    copied: &[Arc<Segment>],
    now: i64,
) -> Result<(), StoreError> {
    unarchived::release(connection, day).await?;
    let policy = connection.store.policy();
    for partition in connection.keys.partitions() {
        let own = copied.iter().filter(|segment| segment.partition == partition);
        let newest_copied = own.map(|segment| segment.header.sequence).max();
        loop {
            let manifest = segments::load(connection, partition).await?;
            let change = Change::new(connection, partition);
            change.set_whole(day, None);
            // Whatever raw points are left count as unarchived from now on.
            change.set_archived(day, None);
            for segment in manifest.on_days(&day.range()).filter(|segment| can_move(segment, &policy, now)) {
                let is_unarchived = segment.header.content.is_raw() && manifest.is_unarchived(segment);
                if Some(segment.header.sequence) <= newest_copied && !is_unarchived {
                    change.remove(segment);
                }
            }
            if change.commit().await? {
                break;
            }
        }
        segments::load(connection, partition).await?;
    }
    Ok(())
}

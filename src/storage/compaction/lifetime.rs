//! How long segments are kept. Give these functions the policy of the segment's class.

use crate::codec::segment::{Content, Header};
use crate::config::Tier;
use crate::model::time::{Bucket, SECOND};
use crate::storage::keys;
use crate::storage::policy::Policy;

/// When the retention of a segment ends, in Unix seconds. `None` for a tier that the policy does not have.
pub fn until(policy: &Policy, content: Content, bucket: Bucket) -> Option<i64> {
    match content {
        Content::Samples => Some(keys::segment_expiry(bucket, policy.raw_of(bucket))),
        // A listing must outlast every key that it lists, even one that is held for the archive.
        Content::Listing => Some(keys::last_expiry(bucket, policy.raw_of(bucket) + policy.longest_hold())),
        Content::Windows(step) => {
            let tiers = policy.tiers_of(bucket);
            tiers.all().iter().find(|tier| tier.step == step).map(|&tier| tier_until(bucket, tier))
        }
    }
}

/// Whether the policy still keeps the day's windows of `step`.
pub fn keeps_tier(policy: &Policy, step: i64, day: Bucket, now: i64) -> bool {
    until(policy, Content::Windows(step), day).is_some_and(|until| until > now / SECOND)
}

/// The step of the day's longest-lived tier. In the archive it has every series that has raw points, whatever its
/// rule, because queries find series by the names in the rollups.
pub fn naming_step(policy: &Policy, day: Bucket) -> Option<i64> {
    policy.tiers_of(day).all().iter().max_by_key(|tier| tier.retention).map(|tier| tier.step)
}

/// When the archive's raw points of a day expire, in Unix seconds. `None` if they never do.
pub fn archived_until(policy: &Policy, day: Bucket) -> Option<i64> {
    policy.archive_retention_of(day).map(|retention| keys::last_expiry(day, retention))
}

pub fn tier_until(day: Bucket, tier: Tier) -> i64 {
    keys::segment_expiry(day, tier.retention)
}

/// The expiry of a new segment's slices. Samples are kept for their longest tier and for the archive, so that an
/// outage costs neither of those anything.
pub fn first_expiry(policy: &Policy, header: &Header) -> i64 {
    if header.content != Content::Samples {
        return header.until;
    }
    let day = header.day();
    let held_until = header.until.max(header.backfilled_until.unwrap_or(0)) + policy.longest_hold() / SECOND;
    policy.tiers_of(day).all().iter().map(|&tier| tier_until(day, tier)).fold(held_until, i64::max)
}

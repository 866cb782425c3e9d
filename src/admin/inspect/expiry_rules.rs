//! Decides whether a key's expiry is right, for both a survey and a repair.

use std::collections::BTreeSet;

use super::Inspector;
use crate::client::StoreError;
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket, HOUR, SECOND, Width};
use crate::storage::compaction::lifetime;
use crate::storage::keyspace::catalog::Catalog;
use crate::storage::keyspace::expiry::Expiry;
use crate::storage::keyspace::kinds::Kind;
use crate::storage::segments::Segment;
use crate::storage::{Policy, StoreConnection, unarchived};

pub struct ExpiryRules {
    /// The policy that the keys are judged by.
    pub policy: Policy,
    /// Whether no series' raw points are kept for less time than they were written for.
    is_as_long: bool,
    /// The ended days of which the archive lacks something.
    unarchived: BTreeSet<Bucket>,
}

/// How a key's expiry compares with the one that it should have.
pub enum Verdict {
    Right,
    Missing,
    TooShort,
    TooLong,
    /// The key should have expired already.
    Outlived,
}

/// `expires` is the key's own expiry, in Unix seconds.
pub fn judge(expiry: &Expiry, expires: Option<i64>) -> Verdict {
    match expires {
        Some(expires) if expiry.acceptable.contains(&expires) => Verdict::Right,
        _ if expiry.wanted <= time::now() / SECOND => Verdict::Outlived,
        None => Verdict::Missing,
        Some(expires) if expires < expiry.wanted => Verdict::TooShort,
        Some(_) => Verdict::TooLong,
    }
}

impl Inspector {
    /// Call this before `policy` is recorded, while the store still has the one that its keys were written with.
    pub(super) async fn expiry_rules(&self, policy: Policy) -> Result<ExpiryRules, StoreError> {
        let written = self.policy();
        let mut unarchived = BTreeSet::new();
        if policy.archive.is_some() && !policy.covers(&written) {
            let ended = unarchived::ended_days(&self.manifests().await?, time::now());
            unarchived.extend(ended.into_iter().filter(|(_, since)| since.is_some()).map(|(day, _)| day));
        }
        let is_as_long =
            policy.covers(&written) || (!policy.has_rules() && policy.longest_raw() >= written.longest_raw());
        Ok(ExpiryRules { policy, is_as_long, unarchived })
    }
}

impl ExpiryRules {
    pub fn expiry(&self, connection: &StoreConnection, catalog: &Catalog, kind: Kind) -> Option<Expiry> {
        let mut expiry = kind.expiry(connection, &self.policy, catalog)?;
        if let Kind::Open { bucket, .. } = kind
            && !self.may_be_held(bucket)
        {
            let earliest = *expiry.acceptable.start();
            expiry.acceptable = earliest..=earliest + HOUR / SECOND;
        }
        Some(expiry)
    }

    /// How a segment's retention compares with the policy's, and when the policy has it end.
    pub fn judge_segment(&self, segment: &Segment) -> (Verdict, i64) {
        let header = &segment.header;
        // A tier that is no longer in the policy is kept for no time at all.
        let wanted =
            lifetime::until(&self.policy.of_class(header.class.as_ref()), header.content, header.bucket()).unwrap_or(1);
        let is_held = header.content == Content::Samples && self.may_be_held(header.bucket());
        let hold = if is_held { self.policy.longest_hold() } else { 0 };
        let expiry = Expiry { acceptable: wanted..=wanted + (hold + HOUR) / SECOND, wanted };
        (judge(&expiry, Some(header.until)), wanted)
    }

    /// A late expiry is usually accepted, as the bucket may be held for the archive. But a day that is archived needs
    /// no hold, so there a shortened retention does apply.
    fn may_be_held(&self, bucket: Bucket) -> bool {
        self.is_as_long || self.unarchived.contains(&Width::Day.bucket(bucket.start))
    }
}

//! Estimates from the last two days when a node will be full.

use std::collections::BTreeMap;

use super::Key;
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket, DAY, SECOND, Width};
use crate::storage::compaction::schedule::life_of_samples;
use crate::storage::keyspace::kinds::Kind;
use crate::storage::segments::Segment;
use crate::storage::{Policy, moving};

/// What comes into one node, and what leaves it.
#[derive(Default)]
pub struct Growth {
    /// The bytes that were stored for yesterday and for today, by their kind. The open layout's buckets count as its
    /// listings.
    recent: BTreeMap<Content, RecentBytes>,
    /// The bytes that expire, by the number of days from now.
    expiring: BTreeMap<i64, u64>,
}

#[derive(Default)]
struct RecentBytes {
    yesterday: u64,
    today: u64,
}

impl Growth {
    /// Counts a bucket of the open layout.
    pub(super) fn add_key(&mut self, key: &Key) {
        if let Kind::Open { bucket, .. } = key.kind {
            self.add(Content::Listing, bucket, key.bytes.unwrap_or(0), key.expires);
        }
    }

    pub(super) fn add_segment(&mut self, segment: &Segment, policy: &Policy) {
        let header = &segment.header;
        let policy = &*policy.of_class(header.class.as_ref());
        let mut freed_at = header.until;
        if header.content == Content::Samples {
            freed_at = freed_at.max(header.day().end().saturating_add(life_of_samples(policy, header.day())) / SECOND);
        }
        if policy.archive.is_some() {
            freed_at = freed_at.min(moving::due_at(policy, header.content != Content::Samples, header.day()) / SECOND);
        }
        self.add(header.content, header.bucket(), segment.bytes, Some(freed_at));
    }

    fn add(&mut self, content: Content, bucket: Bucket, bytes: u64, freed_at: Option<i64>) {
        let now = time::now();
        match now.div_euclid(DAY) - bucket.start.div_euclid(DAY) {
            0 => self.recent.entry(content).or_default().today += bytes,
            1 => self.recent.entry(content).or_default().yesterday += bytes,
            _ => {}
        }
        if let Some(freed_at) = freed_at {
            let days_left = (freed_at - now / SECOND) / (DAY / SECOND) + 1;
            *self.expiring.entry(days_left).or_default() += bytes;
        }
    }

    /// The days until `room` bytes are used up, if each day brings as much as the last one did. `None` if expiries
    /// catch up with the growth before that.
    pub fn days_to_fill(&self, room: u64, policy: &Policy) -> Option<i64> {
        let now = time::now();
        let tomorrow = Width::Day.bucket(now + DAY);
        // For each tier: its bytes a day, and the days for which it grows until its first new bucket expires.
        let mut tiers = Vec::new();
        for (&content, recent) in &self.recent {
            if let Some(retention) = life(policy, tomorrow, content) {
                tiers.push((recent.bytes_per_day(now), retention / DAY + 1));
            }
        }
        let last_day = tiers.iter().map(|&(_, growing_days)| growing_days).max()?;
        let mut freed = 0;
        for day in 1..=last_day {
            freed += self.expiring.get(&day).unwrap_or(&0);
            let added: f64 = tiers.iter().map(|&(daily, growing_days)| daily * day.min(growing_days) as f64).sum();
            if added > (room + freed) as f64 {
                return Some(day);
            }
        }
        None
    }
}

impl RecentBytes {
    fn bytes_per_day(&self, now: i64) -> f64 {
        if self.yesterday > 0 {
            return self.yesterday.max(self.today) as f64;
        }
        // A new store has only today to go by. At least an hour is taken to have passed, to damp the estimate.
        let share_of_day = (now - Width::Day.bucket(now).start) as f64 / DAY as f64;
        self.today as f64 / share_of_day.max(1.0 / 24.0)
    }
}

/// How long a day's data takes room. `None` for a tier that the policy does not have.
fn life(policy: &Policy, day: Bucket, content: Content) -> Option<i64> {
    match content {
        Content::Samples => Some(life_of_samples(policy, day)),
        Content::Listing => Some(policy.raw_of(day)),
        Content::Windows(_) if policy.archive.is_some() => Some(policy.raw_of(day)),
        Content::Windows(step) => {
            policy.tiers_of(day).all().iter().find(|tier| tier.step == step).map(|tier| tier.retention)
        }
    }
}

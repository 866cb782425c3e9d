//! All that follows the copying of a day: moving it out of Redis, merging rollups by the month, and expiry.
//!
//! What is to be done follows from the manifests and a listing, so a run may end at any step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::roll_up::{Sources, roll_up};
use super::{ArchiveJobError, Report, commit, copy};
use crate::archive::rollups::FileWriter;
use crate::archive::{Archive, ArchiveError, Catalog, Owner, RollupFile, RollupName};
use crate::client::StoreError;
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket, SECOND};
use crate::storage::compaction::lifetime;
use crate::storage::segments::{self, PageCache, ReadError, Segment};
use crate::storage::unarchived::Pass;
use crate::storage::{Deletion, Lease, Policy, Store, StoreConnection, moving};

/// A month that still gains days is merged once it has this many files.
const FILES_PER_MERGE: usize = 8;
/// When memory is short, a day moves early only if it takes at least one such part of `storage.max_memory`.
const PARTS_OF_MEMORY: u64 = 100;

pub struct Upkeep<'a> {
    connection: &'a Arc<StoreConnection>,
    lease: &'a Lease<'a>,
    pub catalog: Catalog,
    policy: Arc<Policy>,
    /// The time by which things expire.
    now: i64,
    first_generation: u64,
    next_generation: u64,
    report: &'a mut Report,
}

/// Whether a day with these segments should leave the packed layout before its time, to make room.
pub fn is_in_the_way(store: &Store, segments: &[Arc<Segment>]) -> bool {
    let bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
    store.is_packed() && store.client().memory.tight_limit().is_some_and(|limit| bytes >= limit / PARTS_OF_MEMORY)
}

/// The days that have raw points in the archive, but lack a tier or have an outdated one.
pub fn days_to_roll_up(catalog: &Catalog, policy: &Policy, now: i64) -> BTreeSet<Bucket> {
    let lacks_a_tier = |day: Bucket| {
        let is_lacking = |step| lifetime::keeps_tier(policy, step, day, now) && catalog.file_of(day, step).is_none();
        policy.tiers_of(day).all().iter().any(|tier| is_lacking(tier.step))
    };
    let outdated = catalog.rolled_up_days().into_iter().filter(|&day| catalog.is_outdated(day));
    catalog.raw_days().filter(|&day| lacks_a_tier(day)).chain(outdated).collect()
}

impl<'a> Upkeep<'a> {
    /// Every earlier upload of rollups is aborted first.
    pub async fn begin(
        connection: &'a Arc<StoreConnection>,
        lease: &'a Lease<'a>,
        archive: &Archive,
        report: &'a mut Report,
    ) -> Result<Self, ArchiveJobError> {
        let policy = connection.store.policy();
        let now = connection.earliest_now().await?;
        let mut catalog = archive.catalog(&policy, now).await?;
        if catalog.owner == Owner::AnotherStore {
            return Err(archive.not_ours().into());
        }
        if catalog.has_uploads {
            lease.renew().await?;
            archive.abort_other_uploads().await?;
            catalog = archive.catalog(&policy, now).await?;
        }
        let next_generation = catalog.next_generation();
        Ok(Self { connection, lease, catalog, policy, now, first_generation: next_generation, next_generation, report })
    }

    /// Does all that is due, but begins no day after the `deadline`. Returns whether any is left for that reason.
    pub async fn run(&mut self, deadline: Option<Instant>) -> Result<bool, ArchiveJobError> {
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let manifests = segments::load_all(self.connection).await?;
        let mut in_redis = BTreeSet::from_iter(moving::segments_by_day(&manifests, &self.policy, self.now).into_keys());
        let mut has_more = false;
        self.read_memory_use().await?;
        for day in in_redis.clone() {
            has_more |= is_late();
            let moved = if has_more { Ok(false) } else { Box::pin(self.move_if_due(day)).await };
            if self.report.note_damage(moved, || format!("cannot move {}", day.date()))? == Some(true) {
                in_redis.remove(&day);
            }
        }
        self.list_again().await?;

        let mut waiting = in_redis.clone();
        // Recent days are asked for most, so they come first.
        for day in days_to_roll_up(&self.catalog, &self.policy, self.now).into_iter().rev() {
            // In an archive without an owner, another store may still be adding to the young days.
            let is_young = self.now < self.due_at(day);
            if in_redis.contains(&day) || (is_young && self.catalog.owner == Owner::Nobody) {
                continue;
            }
            has_more |= is_late();
            let written = if has_more { Ok(false) } else { Box::pin(self.write_day(day, &[])).await.map(|()| true) };
            if self.report.note_damage(written, || format!("cannot roll up {}", day.date()))? != Some(true) {
                waiting.insert(day);
            }
        }
        self.list_again().await?;

        for files in self.catalog.months() {
            has_more |= is_late();
            let merge = async {
                if !has_more
                    && (self.is_worth_merging(&files, &waiting, deadline.is_none())
                        || self.has_expired_series(&files).await?)
                {
                    self.merge(&files, None).await?;
                }
                Ok(())
            };
            let merged = Box::pin(merge).await;
            self.report.note_damage(merged, || "cannot merge rollups".into())?;
        }
        let removed = self.remove_unused().await;
        self.report.note_damage(removed, || "cannot remove replaced rollups".into())?;
        self.expire_raw_days(&waiting).await?;
        Ok(has_more)
    }

    /// Replaces `files`, which are one of [`Catalog::months`], by one. It lacks the points of `deletion`.
    pub async fn merge(
        &mut self,
        files: &[Arc<RollupFile>],
        deletion: Option<&Deletion>,
    ) -> Result<(), ArchiveJobError> {
        let generation = self.take_generation();
        let writer = self.catalog.merge(files, generation, deletion).await?;
        self.commit(writer).await
    }

    /// Makes the rollups of each outdated day anew.
    pub async fn renew_outdated(&mut self) -> Result<(), ArchiveJobError> {
        self.list_again().await?;
        for day in self.catalog.rolled_up_days() {
            if self.catalog.is_outdated(day) {
                Box::pin(self.write_day(day, &[])).await?;
            }
        }
        Ok(())
    }

    /// Removes the files of rollups that have expired or been replaced.
    pub async fn remove_unused(&mut self) -> Result<(), ArchiveJobError> {
        self.list_again().await?;
        self.lease.renew().await?;
        self.report.files_removed += self.catalog.remove_unused(self.first_generation).await?;
        Ok(())
    }

    /// Returns whether the day has moved.
    async fn move_if_due(&mut self, day: Bucket) -> Result<bool, ArchiveJobError> {
        let store = &self.connection.store;
        let manifests = segments::load_all(self.connection).await?;
        let segments = moving::segments_by_day(&manifests, &self.policy, self.now).remove(&day).unwrap_or_default();
        // These are late points, or what is left of a move that was cut short.
        let has_moved_before = store.is_packed() && self.catalog.files_of(day).next().is_some();
        let due_at = moving::due_at(&self.policy, moving::has_open_keys(&segments), day);
        let is_due = due_at <= time::now() || has_moved_before || is_in_the_way(store, &segments);
        // Points that have come since the day was copied stay behind, so a trickle of them does not keep the day.
        let raw = Vec::from_iter(segments.iter().filter(|segment| segment.header.content.is_raw()));
        let is_copied = |segment: &&Arc<Segment>| !manifests[segment.partition.index()].is_unarchived(segment);
        if segments.is_empty() || !is_due || !(raw.is_empty() || raw.iter().any(is_copied)) {
            return Ok(false);
        }
        if let Some(damaged) = segments.iter().find(|segment| segment.is_damaged) {
            let key = damaged.key(&self.connection.keys);
            self.report.errors.push(format!("cannot move {}: Redis key {key} is damaged", day.date()));
            return Ok(false);
        }

        let has_samples = raw.iter().any(|segment| segment.header.content == Content::Samples);
        if has_samples && !self.report.compared_days.contains(&day) {
            // The day's files may have been lost or changed since they were written.
            let values = self.catalog.archive.count_values(day).await?;
            if manifests.iter().any(|manifest| manifest.whole.get(&day) != Some(&values)) {
                let pass = Pass::begin(self.connection.clone(), day, true).await?;
                if !copy::copy_day(self.lease, &self.catalog, &pass, self.report).await? {
                    return Ok(false);
                }
            }
        }
        let written = self.write_day(day, &segments).await;
        if let Err(ArchiveJobError::Segment(ReadError::Unreadable(segment, _))) = &written
            && !segments::load(self.connection, segment.partition).await?.has(segment)
        {
            // A job has merged it meanwhile.
            return Box::pin(self.move_if_due(day)).await;
        }
        written?;
        moving::remove(self.connection, day, &segments, self.now).await?;
        self.report.days_moved += 1;
        self.read_memory_use().await?;
        Ok(true)
    }

    async fn read_memory_use(&self) -> Result<(), StoreError> {
        for node in self.connection.primaries() {
            self.connection.store.client().memory.read_info(node).await?;
        }
        Ok(())
    }

    async fn write_day(&mut self, day: Bucket, segments: &[Arc<Segment>]) -> Result<(), ArchiveJobError> {
        // Reading the day aborts all uploads to it, which only the lease's holder may do.
        self.lease.renew().await?;
        let generation = self.take_generation();
        let sources = Sources { connection: self.connection, catalog: &self.catalog, day, segments };
        for writer in roll_up(&sources, generation, self.now).await? {
            self.commit(writer).await?;
        }
        Ok(())
    }

    async fn commit(&mut self, writer: FileWriter) -> Result<(), ArchiveJobError> {
        let name = writer.name;
        let outcome = commit(self.lease, writer.finish().await?, self.report).await;
        if let Err(ArchiveJobError::Archive(ArchiveError::Damaged { .. })) = outcome {
            // It would hide the good files that it was to replace.
            self.catalog.archive.take_back(name).await?;
        }
        outcome
    }

    /// A day that is `waiting` for its rollups keeps its raw points until it has them.
    async fn expire_raw_days(&mut self, waiting: &BTreeSet<Bucket>) -> Result<(), ArchiveJobError> {
        for day in self.catalog.raw_days().filter(|day| !waiting.contains(day)) {
            let has_expired =
                lifetime::archived_until(&self.policy, day).is_some_and(|until| until <= self.now / SECOND);
            if has_expired && self.catalog.owner == Owner::ThisStore {
                self.lease.renew().await?;
                self.report.files_removed += self.catalog.archive.remove_raw_day(day).await?;
            }
        }
        Ok(())
    }

    fn due_at(&self, day: Bucket) -> i64 {
        moving::due_at(&self.policy, !self.connection.store.is_packed(), day)
    }

    /// `waiting` has the days that will yet get files.
    fn is_worth_merging(&self, files: &[Arc<RollupFile>], waiting: &BTreeSet<Bucket>, is_thorough: bool) -> bool {
        let days = files[0].name.days;
        let last_day = days.last_of_month();
        let is_complete = self.due_at(last_day) <= self.now && waiting.range(days.month..=last_day).next().is_none();
        // A few late points are no reason to rewrite a whole month.
        let has_replaced_days = files.iter().any(|file| file.current != file.name.days);
        files.len() >= if is_complete && (is_thorough || !has_replaced_days) { 2 } else { FILES_PER_MERGE }
    }

    /// Whether a file may still hold series whose rule's retention has ended.
    async fn has_expired_series(&self, files: &[Arc<RollupFile>]) -> Result<bool, ArchiveError> {
        let RollupName { step, days, .. } = files[0].name;
        let tiers = self.policy.every_tier().filter(|tier| tier.step == step);
        let ends = tiers.map(|tier| lifetime::tier_until(days.last_of_month(), tier).saturating_mul(SECOND));
        let last_end = ends.chain(self.policy.shortened_at).filter(|&end| end <= self.now).max();
        let Some(last_end) = last_end.filter(|_| self.policy.has_rules()) else { return Ok(false) };
        let cache = PageCache::for_one_pass();
        for file in files {
            if self.catalog.archive.open_rollups(file, file.current, &cache).await?.directory.header.since < last_end {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn take_generation(&mut self) -> u64 {
        self.next_generation += 1;
        self.next_generation - 1
    }

    /// Does nothing unless a file has been written since the last listing.
    async fn list_again(&mut self) -> Result<(), ArchiveError> {
        if self.catalog.next_generation() < self.next_generation {
            self.catalog = self.catalog.archive.catalog(&self.policy, self.now).await?;
        }
        Ok(())
    }
}

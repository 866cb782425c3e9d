//! Checks the segments: that each is whole, and that its retention is the store's.

use std::sync::Arc;

use redis::pipe;

use super::Inspector;
use super::expiry_rules::{ExpiryRules, Verdict};
use super::repair::Repaired;
use super::survey::Survey;
use crate::client::StoreError;
use crate::codec::segment::{Content, Header};
use crate::model::time::{self, MILLISECOND, SECOND};
use crate::storage::Partition;
use crate::storage::compaction::schedule::{self, Effort, Step};
use crate::storage::segments::{self, Change, Manifest, PageCache, ReadError, RedisReader, Segment};

impl Inspector {
    pub(super) async fn survey_segments(
        &self,
        survey: &mut Survey,
        rules: &ExpiryRules,
        thorough: bool,
    ) -> Result<(), StoreError> {
        let keys = &self.connection.keys;
        let now = time::now();
        for partition in keys.partitions() {
            let manifest = self.manifest(partition).await?;
            let growth = survey.growth.entry(self.connection.on_partition(partition).address().into()).or_default();
            for segment in manifest.segments() {
                growth.add_segment(segment, &rules.policy);
            }
            for segment in manifest.segments().filter(|segment| !segment.has_expired(now)) {
                let offenders = match rules.judge_segment(segment).0 {
                    Verdict::TooShort => &mut survey.too_short,
                    Verdict::TooLong => &mut survey.too_long,
                    Verdict::Outlived => &mut survey.outlived,
                    Verdict::Right | Verdict::Missing => continue,
                };
                offenders.add_keys(segment.slice_count(), segment.bytes, || segment.key(keys));
            }
            for segment in self.lost_segments(partition, &manifest, thorough).await? {
                let example = || format!("{} of {}", segment.key(keys), segment.header.day().date());
                survey.lost.add_keys(segment.slice_count(), segment.bytes, example);
            }
            for (&sequence, sealed) in &manifest.sealed {
                if let Some(cause) = &sealed.damage {
                    survey.lost.add_keys(1, 0, || format!("{}: {cause}", keys.sealed_journal(partition, sequence)));
                }
            }
            for task in schedule::plan(&manifest, &self.policy(), now, Effort::Usual) {
                if let Step::RollUp(plan) = &task.step
                    && task.due <= now
                {
                    survey.backlog.add(plan, task.due);
                }
            }
        }
        Ok(())
    }

    /// Gives the segments the retention of `rules`. If it `may_delete`, that may be shorter, and lost ones are removed.
    pub(super) async fn repair_segments(
        &self,
        rules: &ExpiryRules,
        may_delete: bool,
        thorough: bool,
        repaired: &mut Repaired,
    ) -> Result<(), StoreError> {
        for partition in self.connection.keys.partitions() {
            loop {
                let manifest = segments::load(&self.connection, partition).await?;
                let lost =
                    if may_delete { self.lost_segments(partition, &manifest, thorough).await? } else { Vec::new() };
                let change = Change::new(&self.connection, partition);
                let mut counts = repaired.clone();
                for segment in manifest.segments() {
                    if lost.iter().any(|lost| lost.id == segment.id) {
                        change.remove(segment);
                        change.outdate_tier_of(segment, &manifest, &lost);
                        counts.deleted += segment.slice_count();
                    } else {
                        repair_retention(&change, segment, rules, may_delete, &mut counts);
                    }
                }
                for (&sequence, _) in manifest.sealed.iter().filter(|(_, sealed)| may_delete && sealed.damage.is_some())
                {
                    change.remove_sealed(sequence);
                    counts.deleted += 1;
                }
                if change.commit().await? {
                    *repaired = counts;
                    break;
                }
            }
        }
        Ok(())
    }

    /// The segments of `manifest` that are missing or damaged. If `thorough`, every page is read.
    async fn lost_segments(
        &self,
        partition: Partition,
        manifest: &Manifest,
        thorough: bool,
    ) -> Result<Vec<Arc<Segment>>, StoreError> {
        let cache = PageCache::for_one_pass();
        let mut lost = Vec::new();
        for segment in manifest.segments() {
            if segment.is_damaged || !self.throttled(self.is_whole(&cache, segment, thorough)).await? {
                lost.push(segment.clone());
            }
        }
        if !lost.is_empty() {
            // A job may have replaced one meanwhile, or it may have expired.
            let manifest = self.manifest(partition).await?;
            let redis_time = self.connection.on_partition(partition).clock().await? * MILLISECOND;
            lost.retain(|segment| manifest.has(segment) && !segment.has_expired(redis_time + SECOND));
        }
        Ok(lost)
    }

    async fn is_whole(&self, cache: &PageCache, segment: &Arc<Segment>, thorough: bool) -> Result<bool, StoreError> {
        let mut questions = pipe();
        for (key, _) in segment.slices(&self.connection.keys) {
            questions.strlen(key);
        }
        let lengths: Vec<u64> = match self.connection.on_partition(segment.partition).pipeline("", &questions).await {
            Err(StoreError::WrongType(_)) => return Ok(false),
            lengths => lengths?,
        };
        if lengths.iter().sum::<u64>() != segment.bytes {
            return Ok(false);
        }
        let read = async {
            let reader = RedisReader::open(&self.connection, cache, segment).await?;
            if thorough { reader.verify().await } else { Ok(()) }
        };
        match read.await {
            Err(ReadError::Unreadable(..)) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }
}

fn repair_retention(change: &Change, segment: &Segment, rules: &ExpiryRules, may_delete: bool, counts: &mut Repaired) {
    let (verdict, until) = rules.judge_segment(segment);
    let count = match verdict {
        Verdict::TooShort => &mut counts.lengthened,
        Verdict::TooLong if may_delete => &mut counts.shortened,
        Verdict::Outlived if may_delete => &mut counts.deleted,
        _ => return,
    };
    *count += segment.slice_count();
    // Samples keep their keys until the compaction that follows has made their tiers.
    let expiry = if segment.header.content == Content::Samples { segment.expiry.max(until) } else { until };
    change.update(segment, &Segment { header: Header { until, ..segment.header.clone() }, expiry, ..segment.clone() });
}

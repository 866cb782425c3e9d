//! Brings one column at a time up to date in all of a day's tiers, from the windows of its raw points.
//!
//! A window is recomputed and never added to, so a point that is sent twice counts once.

use std::sync::Arc;

use super::lifetime;
use super::schedule::{MAX_SAMPLES_PER_WINDOW, RollUp};
use crate::client::Purpose;
use crate::codec::chunk::{self, USUAL_MAX_CELLS};
use crate::codec::segment::{Content, Header};
use crate::config::Tier;
use crate::model::time::{self, Bucket};
use crate::model::{Cell, Window, add_summaries, extend_windows, update_field};
use crate::storage::segments::{
    Change, ClassWriters, Classifier, ColumnChunks, Manifest, ReadError, RedisReader, Segment, SegmentWriter,
};

pub struct TierWriters<'a> {
    day: Bucket,
    /// The tiers to write and those that they are made from, the finest first.
    tiers: Vec<TierWork<'a>>,
    classifier: Classifier,
}

struct TierWork<'a> {
    tier: Tier,
    /// The index of the tier that it is made from. `None` if it is made from raw points.
    source: Option<usize>,
    /// `None` if it is computed only for the sake of a coarser tier.
    writers: Option<ClassWriters<'a>>,
}

/// What has been recomputed of one column.
pub struct Fresh<'a> {
    pub series: &'a str,
    pub field: &'a str,
    /// The windows of each of [`TierWriters::raw_steps`].
    pub windows: Vec<Vec<Window>>,
    /// The cells that they were made from, unless they are too many. They may be kept in place of windows.
    pub samples: Option<&'a [Cell]>,
}

impl<'a> TierWriters<'a> {
    pub fn new(change: &'a Change<'a>, plan: &RollUp) -> Self {
        let all = change.connection.store.policy().tiers_of(plan.day);
        let mut needed =
            Vec::from_iter(plan.tiers.iter().flat_map(|tier| all.chain(tier.step)).chain(plan.tiers.clone()));
        needed.sort_by_key(|tier| tier.step);
        needed.dedup_by_key(|tier| tier.step);
        let purpose = if plan.is_overdue { Purpose::Reclaim } else { Purpose::Upkeep };
        let work = |(index, &tier): (usize, &Tier)| TierWork {
            tier,
            source: needed[..index].iter().rposition(|finer| tier.step % finer.step == 0),
            writers: plan.tiers.iter().any(|due| due.step == tier.step).then(|| ClassWriters::new(change, purpose)),
        };
        Self {
            day: plan.day,
            tiers: needed.iter().enumerate().map(work).collect(),
            classifier: Classifier::new(change),
        }
    }

    /// The steps of the tiers that are made from raw points.
    pub fn raw_steps(&self) -> Vec<i64> {
        self.tiers.iter().filter(|work| work.source.is_none()).map(|work| work.tier.step).collect()
    }

    /// The step of the longest window that cannot be put together from the series' own finer tier, if there is one.
    /// All of such a window must be read anew.
    pub fn longest_unbacked_step(&self, series: &str) -> Option<i64> {
        let policy = self.classifier.policy.of_series(series);
        let is_kept = |work: &TierWork| lifetime::keeps_tier(&policy, work.tier.step, self.day, time::now());
        let lacks_source = |work: &TierWork| work.source.is_some_and(|finer| !is_kept(&self.tiers[finer]));
        self.tiers.iter().filter(|work| is_kept(work) && lacks_source(work)).map(|work| work.tier.step).max()
    }

    /// The segments that these tiers have already.
    pub fn stored(&self, manifest: &Manifest) -> Vec<Arc<Segment>> {
        let stacks = self.tiers.iter().flat_map(|work| manifest.stack(self.day, Content::Windows(work.tier.step)));
        stacks.filter(|segment| !segment.is_damaged).cloned().collect()
    }

    /// `parts` must include what the stored segments have of the column. Columns must be added in order.
    pub async fn add(
        &mut self,
        fresh: Fresh<'_>,
        readers: &[RedisReader<'_>],
        parts: &[ColumnChunks],
    ) -> Result<(), ReadError> {
        let mut from_raw = fresh.windows.into_iter();
        let mut done = Vec::<Vec<Window>>::new();
        let class = self.classifier.class_of(fresh.series);
        let policy = self.classifier.policy.of_class(class.as_ref());
        for work in &mut self.tiers {
            let step = work.tier.step;
            let mut windows = Vec::new();
            match work.source {
                Some(finer) => add_summaries(&mut windows, done[finer].iter().copied(), step),
                None => windows = from_raw.next().unwrap_or_default(),
            }
            let stored =
                parts.iter().rfind(|part| readers[part.reader].source.segment.header.content == Content::Windows(step));
            if let Some(stored) = stored {
                let recomputed =
                    std::mem::replace(&mut windows, readers[stored.reader].windows(&stored.chunks, step).await?);
                if let Some(cells) = fresh.samples {
                    extend_windows(&mut windows, cells, step);
                }
                update_field(&mut windows, recomputed);
            }
            let is_kept = class.is_none() || lifetime::keeps_tier(&policy, step, self.day, time::now());
            if let Some(writers) = work.writers.as_mut().filter(|_| is_kept) {
                let seen: u64 = windows.iter().map(|(_, summary)| summary.seen).sum();
                let samples = fresh.samples.filter(|cells| work.source.is_none() && cells.len() as u64 == seen);
                let writer = writers.of(class.clone());
                add_smaller(writer, fresh.series, fresh.field, &windows, samples);
                writer.flush().await?;
            }
            done.push(windows);
        }
        Ok(())
    }

    /// `sequence` is the highest number of the samples and listings that the tiers are now made from. With `None`, each
    /// keeps the number that it has in `manifest`.
    pub async fn finish(self, manifest: &Manifest, sequence: Option<u64>) -> Result<(), ReadError> {
        let policy = &self.classifier.policy;
        for TierWork { tier, writers, .. } in self.tiers {
            let Some(mut outputs) = writers else { continue };
            let sequence = sequence.or(manifest.rolled_up(self.day, tier.step)).unwrap_or(0);
            if outputs.writers.is_empty() {
                // An empty segment records how far the tier is up to date.
                outputs.of(policy.class_of_all());
            }
            for (class, writer) in outputs.writers {
                let content = Content::Windows(tier.step);
                let until = lifetime::until(&policy.of_class(class.as_ref()), content, self.day).unwrap_or(1);
                writer.finish(Header { class, ..Header::new(content, self.day, sequence, until) }, until).await?;
            }
        }
        Ok(())
    }
}

/// Adds the windows, or the samples if those take less room. With few samples in a window, they usually do.
fn add_smaller(writer: &mut SegmentWriter, series: &str, field: &str, windows: &[Window], samples: Option<&[Cell]>) {
    let window_bytes =
        || windows.chunks(USUAL_MAX_CELLS).map(|some| chunk::encode_windows(some).values.len()).sum::<usize>();
    let sample_bytes =
        |cells: &[Cell]| cells.chunks(USUAL_MAX_CELLS).map(|some| chunk::encode_values(some).len()).sum::<usize>();
    match samples.filter(|cells| cells.len() <= MAX_SAMPLES_PER_WINDOW * windows.len()) {
        Some(cells) if sample_bytes(cells) <= window_bytes() => writer.builder.add_cells(series, field, cells),
        _ => writer.builder.add_windows(series, field, windows),
    }
}

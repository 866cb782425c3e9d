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
use crate::model::{Cell, Window, add_summaries, update_field};
use crate::storage::segments::{Change, ColumnChunks, Manifest, ReadError, RedisReader, Segment, SegmentWriter};

pub struct TierWriters<'a> {
    day: Bucket,
    /// The tiers to write and those that they are made from, the finest first.
    tiers: Vec<TierWork<'a>>,
}

struct TierWork<'a> {
    tier: Tier,
    /// The index of the tier that it is made from. `None` if it is made from raw points.
    source: Option<usize>,
    /// `None` if it is computed only for the sake of a coarser tier.
    writer: Option<SegmentWriter<'a>>,
}

/// What has been recomputed of one column.
pub struct Fresh<'a> {
    pub series: &'a str,
    pub field: &'a str,
    /// The windows of each of [`TierWriters::raw_steps`].
    pub windows: Vec<Vec<Window>>,
    /// The cells that they were made from, if those are all of the day's and may be kept in place of windows.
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
            writer: plan.tiers.iter().any(|due| due.step == tier.step).then(|| SegmentWriter::new(change, purpose)),
        };
        Self { day: plan.day, tiers: needed.iter().enumerate().map(work).collect() }
    }

    /// The steps of the tiers that are made from raw points.
    pub fn raw_steps(&self) -> Vec<i64> {
        self.tiers.iter().filter(|work| work.source.is_none()).map(|work| work.tier.step).collect()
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
        for work in &mut self.tiers {
            let step = work.tier.step;
            let mut windows = Vec::new();
            match work.source {
                Some(finer) => add_summaries(&mut windows, done[finer].iter().cloned(), step),
                None => windows = from_raw.next().unwrap_or_default(),
            }
            let stored =
                parts.iter().rfind(|part| readers[part.reader].source.segment.header.content == Content::Windows(step));
            if let Some(stored) = stored {
                let recomputed =
                    std::mem::replace(&mut windows, readers[stored.reader].windows(&stored.chunks, step).await?);
                update_field(&mut windows, recomputed);
            }
            if let Some(writer) = &mut work.writer {
                let samples = fresh.samples.filter(|_| work.source.is_none() && stored.is_none());
                add_smaller(writer, fresh.series, fresh.field, &windows, samples);
                writer.flush().await?;
            }
            done.push(windows);
        }
        Ok(())
    }

    /// `sequence` is the highest number of the samples and listings that the tiers are now made from.
    pub async fn finish(self, sequence: u64) -> Result<(), ReadError> {
        let Bucket { start, width } = self.day;
        let since = time::now();
        for TierWork { tier, writer, .. } in self.tiers {
            let content = Content::Windows(tier.step);
            let until = lifetime::tier_until(self.day, tier);
            let header = Header {
                content,
                start,
                width,
                first: start,
                last: self.day.end() - 1,
                sequence,
                level: 0,
                since,
                until,
            };
            if let Some(writer) = writer {
                writer.finish(header, until).await?;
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

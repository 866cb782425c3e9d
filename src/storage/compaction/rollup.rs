//! Makes a day's tiers, for the columns that have changed since they were last made.

use std::sync::Arc;

use super::merge::MergedCells;
use super::schedule::RollUp;
use super::tiers::{Fresh, TierWriters};
use super::{Done, open_rollup};
use crate::codec::segment::Content;
use crate::model::{Value, add_cells};
use crate::storage::pace::Pace;
use crate::storage::segments::{Change, ColumnChunks, InRedis, Manifest, PageCache, ReadError, Segment, Union};

/// A column with more samples than this in a day is always kept as windows.
const MAX_KEPT_SAMPLES: usize = 100_000;

pub async fn roll_up(
    change: &Change<'_>,
    manifest: &Manifest,
    plan: &RollUp,
    is_paced: bool,
    done: &mut Done,
) -> Result<(), ReadError> {
    let mut tiers = TierWriters::new(change, plan);
    // A changed bucket is read whole, as its new samples may replace old ones or share their windows.
    let first_changed = plan.changed.iter().map(|segment| segment.header.start).min().unwrap_or(plan.day.start);
    let is_needed =
        |segment: &&Arc<Segment>| segment.header.content == Content::Samples && segment.header.start >= first_changed;
    let has_samples = plan.changed.iter().any(|segment| segment.header.content == Content::Samples);
    let mut inputs =
        if has_samples { manifest.raw_of(plan.day).filter(is_needed).cloned().collect() } else { plan.changed.clone() };
    let raw_inputs = inputs.len();
    inputs.extend(tiers.stored(manifest));
    for segment in &inputs {
        change.require(segment);
    }

    let cache = PageCache::for_one_pass();
    let mut union = Union::open(change.connection, &cache, &inputs, "").await?;
    if has_samples {
        done.series = from_samples(&mut union, raw_inputs, plan, &mut tiers).await?;
    } else {
        open_rollup::from_buckets(change.connection, &mut union, raw_inputs, &mut tiers, is_paced, done).await?;
    }
    tiers.finish(manifest, plan.sequence).await
}

/// The first `raw_inputs` of the union's segments are samples. Returns the number of series that had changed.
async fn from_samples(
    union: &mut Union<InRedis<'_>>,
    raw_inputs: usize,
    plan: &RollUp,
    tiers: &mut TierWriters<'_>,
) -> Result<usize, ReadError> {
    let is_changed = |segment: &Segment| plan.changed.iter().any(|changed| changed.id == segment.id);
    let changed_readers = Vec::from_iter(union.readers.iter().map(|reader| is_changed(&reader.source.segment)));
    let steps = tiers.raw_steps();
    let mut series_count = 0;
    let mut last_series = String::new();
    let mut cells = Vec::new();
    let mut pace = Pace::default();
    while let Some(column) = union.next().await? {
        if !column.parts.iter().any(|part| changed_readers[part.reader]) {
            continue;
        }
        let (raw, stored) = column.parts.split_at(column.parts.partition_point(|part| part.reader < raw_inputs));
        let mut windows = vec![Vec::new(); steps.len()];
        let mut may_keep = true;
        let raw = &Vec::from_iter(kept_samples(union, stored).await?.into_iter().chain(raw.iter().cloned()));
        let mut merged = MergedCells::new(&union.readers, raw);
        cells.clear();
        let mut added = 0;
        while merged.add_next(&mut cells).await? {
            for (windows, &step) in windows.iter_mut().zip(&steps) {
                add_cells(windows, &cells[added..], step);
            }
            // A tier outlives the retention of its samples. Of a string, it may keep only that there was one.
            for (_, value) in cells[added..].iter_mut().filter(|(_, value)| value.text().is_some()) {
                *value = Value::Str("".into());
            }
            may_keep &= cells.len() <= MAX_KEPT_SAMPLES;
            if !may_keep {
                cells.clear();
            }
            added = cells.len();
        }
        let samples = may_keep.then_some(&cells[..]);
        tiers
            .add(Fresh { series: &column.series, field: &column.field, windows, samples }, &union.readers, stored)
            .await?;
        if column.series != last_series {
            series_count += 1;
            last_series = column.series;
        }
        pace.yield_if_due().await;
    }
    Ok(series_count)
}

/// The column of the finest stored tier, if that has kept its samples. They may be all that is left of earlier points.
async fn kept_samples(union: &Union<InRedis<'_>>, stored: &[ColumnChunks]) -> Result<Option<ColumnChunks>, ReadError> {
    let content_of = |part: &ColumnChunks| union.readers[part.reader].source.segment.header.content;
    // Of a tier's segments, the newest has the whole column.
    let Some(finest) = stored.iter().rev().min_by_key(|part| content_of(part)) else { return Ok(None) };
    let has_samples = union.readers[finest.reader].has_samples(finest.chunks[0]).await?;
    Ok(has_samples.then(|| finest.clone()))
}

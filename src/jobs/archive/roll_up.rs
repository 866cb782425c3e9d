//! Makes one day's files of rollups, from its raw points in the archive and from any rollups that it has already.
//!
//! Those may be in Redis or in earlier files, and may have seen points that are gone. So of two versions of a window,
//! the one that has seen more values is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ArchiveJobError;
use super::column::{RawColumn, StoredColumn, TierFile};
use crate::archive::rollups::{FileWriter, InArchive};
use crate::archive::{Catalog, Days, RawDay, RawSeries, RollupName};
use crate::codec::segment::Content;
use crate::config::Tiers;
use crate::model::time::{Bucket, DAY};
use crate::storage::compaction::lifetime;
use crate::storage::segments::{Column, InRedis, PageCache, Segment, Source, Union};
use crate::storage::{Pace, Policy, StoreConnection};

/// A series with more values than this, and more windows, is read several times, for some of its fields each time.
const MAX_VALUES: u64 = 50_000;
const MAX_WINDOWS: i64 = 50_000;

/// What a day's files are made from.
pub struct Sources<'a> {
    pub connection: &'a StoreConnection,
    pub catalog: &'a Catalog,
    pub day: Bucket,
    /// The day's segments in Redis.
    pub segments: &'a [Arc<Segment>],
}

struct RollUp<'a> {
    raw: RawDay,
    earlier: Union<InArchive<'a>>,
    in_redis: Union<InRedis<'a>>,
    tiers: Tiers,
    policy: &'a Policy,
    now: i64,
}

/// Returns a file for each tier that has not expired by the time `now`.
pub async fn roll_up(sources: &Sources<'_>, generation: u64, now: i64) -> Result<Vec<FileWriter>, ArchiveJobError> {
    let &Sources { connection, catalog, day, segments } = sources;
    let archive = &catalog.archive;
    let cache = PageCache::for_one_pass();
    let mut earlier = Vec::new();
    for file in catalog.files_of(day) {
        earlier.push(archive.open_rollups(file, Days::one(day), &cache).await?);
    }
    let rollups = Vec::from_iter(segments.iter().filter(|segment| !segment.header.content.is_raw()).cloned());
    let policy = connection.store.policy();
    let mut work = RollUp {
        raw: archive.raw_day(day).await?,
        earlier: Union::new(earlier, "").await?,
        in_redis: Union::open(connection, &cache, &rollups, "").await?,
        tiers: policy.tiers_of(day),
        policy: &policy,
        now,
    };

    let mut files = Vec::new();
    for tier in work.tiers.all() {
        let mut file = TierFile { step: tier.step, writer: None };
        if lifetime::keeps_tier(&policy, tier.step, day, now) {
            let name = RollupName { step: tier.step, days: Days::one(day), generation };
            file.writer = Some(archive.write_rollups(name).await?);
        }
        files.push(file);
    }
    let outcome = Box::pin(work.write_all(day, &mut files)).await;
    let writers = files.into_iter().filter_map(|file| file.writer);
    if let Err(error) = outcome {
        for writer in writers {
            _ = writer.abort().await;
        }
        return Err(error);
    }
    Ok(writers.collect())
}

impl RollUp<'_> {
    async fn write_all(&mut self, day: Bucket, files: &mut [TierFile]) -> Result<(), ArchiveJobError> {
        let mut next_raw = self.raw.next().await?;
        let mut pace = Pace::default();
        loop {
            let candidates =
                [next_raw.as_ref().map(|raw| raw.series.text()), self.earlier.peek(), self.in_redis.peek()];
            let Some(series) = candidates.into_iter().flatten().min().map(String::from) else { return Ok(()) };
            let raw = next_raw.take_if(|raw| raw.series.text() == series);
            let earlier = take_series(&mut self.earlier, &series).await?;
            let in_redis = take_series(&mut self.in_redis, &series).await?;

            let (policy, now) = (self.policy.of_series(&series), self.now);
            let naming_step = raw.as_ref().and_then(|_| lifetime::naming_step(self.policy, day));
            let is_kept = |step| naming_step == Some(step) || lifetime::keeps_tier(&policy, step, day, now);
            let mut fields = BTreeSet::from_iter(earlier.keys().chain(in_redis.keys()));
            fields.extend(raw.iter().flat_map(|raw| &raw.fields));
            for some in Vec::from_iter(fields).chunks(self.fields_at_once(raw.as_ref())) {
                for (&field, column) in some.iter().zip(self.read_raw(raw.as_ref(), some).await?) {
                    let mut stored = read_stored(&self.earlier, earlier.get(field)).await?;
                    stored.extend(read_stored(&self.in_redis, in_redis.get(field)).await?);
                    column.write(&series, field, day, stored, &is_kept, files).await?;
                }
                pace.yield_if_due().await;
            }
            if raw.is_some() {
                next_raw = self.raw.next().await?;
            }
        }
    }

    fn fields_at_once(&self, raw: Option<&RawSeries>) -> usize {
        if raw.is_none_or(|raw| raw.values <= MAX_VALUES) {
            return usize::MAX;
        }
        let windows_per_field: i64 = self.tiers.all().iter().map(|tier| DAY / tier.step).sum();
        (MAX_WINDOWS / windows_per_field.max(1)).max(1) as usize
    }

    /// One column for each of `fields`.
    async fn read_raw(
        &mut self,
        raw: Option<&RawSeries>,
        fields: &[&String],
    ) -> Result<Vec<RawColumn>, ArchiveJobError> {
        let mut columns = vec![RawColumn::new(&self.tiers); fields.len()];
        let Some(raw) = raw else { return Ok(columns) };
        for index in raw.groups.clone() {
            let Some(points) = self.raw.points(raw, index).await? else { continue };
            for (&field, column) in fields.iter().zip(&mut columns) {
                column.add(points.0.get(field).map_or(&[], Vec::as_slice));
            }
        }
        Ok(columns)
    }
}

/// The columns of `series` by their fields, if that is the union's next series.
async fn take_series<S: Source>(union: &mut Union<S>, series: &str) -> Result<BTreeMap<String, Column>, S::Error> {
    let columns = if union.peek() == Some(series) { union.next_series().await? } else { Vec::new() };
    Ok(columns.into_iter().map(|column| (column.field.clone(), column)).collect())
}

async fn read_stored<S: Source>(union: &Union<S>, column: Option<&Column>) -> Result<Vec<StoredColumn>, S::Error> {
    let mut stored = Vec::<StoredColumn>::new();
    for part in column.into_iter().flat_map(|column| &column.parts) {
        let reader = &union.readers[part.reader];
        let Content::Windows(step) = reader.directory.header.content else { continue };
        let mut chunks = Vec::new();
        for &place in &part.chunks {
            chunks.push(reader.chunk(place).await?);
        }
        // A tier's newest segment has all of the column.
        stored.retain(|older| older.step != step);
        stored.push(StoredColumn { step, windows: reader.windows(&part.chunks, step).await?, chunks });
    }
    Ok(stored)
}

//! Removes the points of a [`Deletion`] from Redis for good. Every step can be repeated.
//!
//! Raw points go first, and then each tier from the finest on, so a window that is cut is recomputed from what is left.

use std::sync::Arc;

use redis::cmd;
use tokio::sync::OnceCell;

use super::connection::StoreConnection;
use super::deletion::Deletion;
use super::keys::Partition;
use super::open;
use super::open::names::{Entries, first_of_month};
use super::pace::Pace;
use super::search::has_selected;
use super::segments::{
    self, Change, Column, PageCache, ReadError, RedisReader, Segment, SegmentWriter, Union, WindowRead,
};
use super::view::{ReadRequest, View};
use crate::client::{Purpose, StoreError};
use crate::codec::segment::Content;
use crate::model::time::{self, HOUR, Width};
use crate::model::{Cell, Series, Shard, Window, add_cells, add_summaries, update_field};

const POINTS_PER_READ: usize = 16 * 1024;
const REPLICAS_CATCH_UP_MS: u32 = 500;

struct Eraser<'a> {
    connection: &'a Arc<StoreConnection>,
    deletion: &'a Deletion,
    segment: &'a Arc<Segment>,
    writer: SegmentWriter<'a>,
    /// In the open layout, the last series whose keys were edited, and whether any of its bucket is left.
    edited: Option<(String, bool)>,
    /// Of the segment's day. It is opened when the first window is recomputed.
    view: OnceCell<View>,
}

/// Fails if a segment that may have to be rewritten cannot be opened.
pub async fn check_segments(connection: &StoreConnection, deletion: &Deletion) -> Result<(), StoreError> {
    let cache = PageCache::for_one_pass();
    for manifest in segments::load_all(connection).await? {
        for segment in manifest.on_days(&deletion.range()).filter(|segment| !segment.has_expired(time::now())) {
            let opened = RedisReader::open(connection, &cache, segment).await;
            // A job may simply have replaced it.
            if opened.is_err() && segments::load(connection, segment.partition).await?.has(segment) {
                opened?;
            }
        }
    }
    Ok(())
}

/// The caller has folded the partition's journal, and holds its lease for compaction.
pub async fn from_partition(
    connection: &Arc<StoreConnection>,
    partition: Partition,
    deletion: &Deletion,
    progress: &dyn Fn(),
) -> Result<(), StoreError> {
    let cache = PageCache::for_one_pass();
    'anew: loop {
        let manifest = segments::load(connection, partition).await?;
        let mut affected = Vec::from_iter(manifest.on_days(&deletion.range()));
        affected.sort_by_key(|segment| (segment.header.day(), segment.header.content));
        for segment in affected {
            progress();
            if !deletion.touches(&segment.header.bucket().range()) {
                continue;
            }
            let reader = match RedisReader::open(connection, &cache, segment).await {
                // Until Redis has removed an expired segment, a rollup could still read it.
                Err(ReadError::Unreadable(..)) if segment.has_expired(time::now()) => continue,
                opened => opened?,
            };
            if !has_selected(&reader, &deletion.selector).await? {
                continue;
            }
            let change = Change::new(connection, partition);
            let writer = SegmentWriter::new(&change, Purpose::Reclaim);
            change.retire(segment);
            let prepared = Box::pin(
                Eraser { connection, deletion, segment, writer, edited: None, view: OnceCell::new() }.rewrite(&cache),
            )
            .await;
            if !change.commit_unless_failed(prepared).await? {
                continue 'anew;
            }
        }
        return Ok(());
    }
}

/// Removes the series from the open layout's hashes of names, for each month of which nothing is left.
pub async fn from_names(connection: &StoreConnection, deletion: &Deletion) -> Result<(), StoreError> {
    let store = &connection.store;
    let now = time::now();
    let days = Width::Day.buckets(&time::overlap(&store.horizon(store.policy().longest_raw()), &deletion.range()));
    let mut months = Vec::from_iter(days.map(first_of_month));
    months.dedup();
    for month in months.into_iter().filter(|_| !store.is_packed()) {
        for shard in Shard::all() {
            let mut entries = Entries::new(connection, shard, month);
            while let Some(page) = entries.next().await? {
                let is_emptied = |entry: &&open::names::Entry| {
                    let mut days = (0..31).filter(|index| entry.days >> index & 1 == 1);
                    days.all(|index| {
                        deletion.empties(entry.series.text(), Width::Day.bucket(month.start + index * time::DAY), now)
                    })
                };
                entries.remove(&Vec::from_iter(page.iter().filter(is_emptied).map(|entry| entry.series.id()))).await?;
            }
        }
    }
    Ok(())
}

/// Gives the replicas that writes wait for a moment to catch up, so that a failover does not undo a delete.
pub async fn wait_for_replicas(connection: &StoreConnection) -> Result<(), StoreError> {
    let replicas = connection.store.config().redis.wait_replicas;
    for node in connection.primaries().filter(|_| replicas > 0) {
        node.call::<()>("", cmd("WAIT").arg(replicas).arg(REPLICAS_CATCH_UP_MS)).await?;
    }
    Ok(())
}

impl Eraser<'_> {
    async fn rewrite(mut self, cache: &PageCache) -> Result<(), ReadError> {
        let mut union = Union::open(self.connection, cache, std::slice::from_ref(self.segment), "").await?;
        let mut pace = Pace::default();
        while let Some(column) = union.next().await? {
            let reader = &union.readers[0];
            if self.deletion.selector.selects(&column.series) {
                self.add_what_is_left(reader, &column).await?;
            } else {
                self.writer.copy_column(&column.series, &column.field, reader, &column.parts[0].chunks).await?;
            }
            pace.yield_if_due().await;
        }
        let header = &self.segment.header;
        let manifest = segments::load(self.connection, self.segment.partition).await?;
        // While its day has raw points, even an empty tier records how far it is up to date.
        let is_record = !header.content.is_raw() && manifest.raw_of(header.day()).next().is_some();
        if self.writer.builder.chunks() > 0 || is_record {
            self.writer.finish(header.clone(), self.segment.expiry).await?;
        }
        Ok(())
    }

    async fn add_what_is_left(&mut self, reader: &RedisReader<'_>, column: &Column) -> Result<(), ReadError> {
        let Column { series, field, parts } = column;
        let chunks = &parts[0].chunks;
        let content = self.segment.header.content;
        if let Content::Windows(step) = content
            && !reader.has_samples(chunks[0]).await?
        {
            let mut windows = reader.windows(chunks, step).await?;
            for start in self.deletion.remove_windows(&mut windows, step) {
                update_field(&mut windows, self.recompute(&Series::from_text(series), field, start, step).await?);
            }
            self.writer.builder.add_windows(series, field, &windows);
            return Ok(self.writer.flush().await?);
        }
        for &chunk in chunks {
            let mut cells = reader.cells(chunk).await?;
            if content == Content::Listing {
                self.remove_from_keys(series, &mut cells).await?;
            } else {
                self.deletion.remove_cells(&mut cells);
            }
            self.writer.builder.add_cells(series, field, &cells);
            self.writer.flush().await?;
        }
        Ok(())
    }

    /// Edits the series' keys, and leaves in `hours` only those that may still have points.
    async fn remove_from_keys(&mut self, series: &str, hours: &mut Vec<Cell>) -> Result<(), StoreError> {
        let is_any_left = match &self.edited {
            Some((edited, is_any_left)) if edited == series => *is_any_left,
            _ => {
                open::erase(self.connection, &Series::from_text(series), self.segment.header.bucket(), self.deletion)
                    .await?
            }
        };
        self.edited = Some((series.into(), is_any_left));
        hours.retain(|(hour, _)| is_any_left && !self.deletion.covers(&(*hour..=hour + HOUR - 1)));
        Ok(())
    }

    /// The window at `start`, from the next finer tier or else from raw points. There is none if those are gone.
    async fn recompute(
        &self,
        series: &Series,
        field: &String,
        start: i64,
        step: i64,
    ) -> Result<Vec<Window>, StoreError> {
        let day = self.segment.header.day();
        let range = start..=start + step - 1;
        let fields = std::slice::from_ref(field);
        let whole_day = day.range();
        let view = self.view.get_or_try_init(|| View::of_segments(self.connection.clone(), &whole_day)).await?;
        let chain =
            Vec::from_iter(self.connection.store.policy().tiers_of(day).chain(step).iter().map(|tier| tier.step));
        let finer_steps = || chain.iter().copied().filter(|&finer| finer < step);

        let mut windows = Vec::new();
        let mut reached = finer_steps().min().unwrap_or(step);
        for finer in finer_steps() {
            if view.has_windows(series, finer, day).await? {
                windows.extend(
                    view.windows(&WindowRead::new(series, finer, &range, fields, usize::MAX)).await?.windows.all(),
                );
                reached = finer;
                break;
            }
        }
        let mut next = windows.is_empty().then_some(start);
        while let Some(from) = next {
            let request = ReadRequest::all(series, std::slice::from_ref(&day), from..=*range.end(), POINTS_PER_READ);
            let part = view.read(ReadRequest { fields, ..request }).await?;
            part.columns.0.values().for_each(|cells| add_cells(&mut windows, cells, reached));
            next = part.rest;
        }
        // Floats are added up along the same chain of tiers as ever, so that sums are the same to the last bit.
        for coarser in finer_steps().rev().chain([step]).filter(|&coarser| coarser > reached) {
            let finer = std::mem::take(&mut windows);
            add_summaries(&mut windows, finer.into_iter(), coarser);
        }
        Ok(windows)
    }
}

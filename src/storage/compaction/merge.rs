//! Rewrites neighbouring segments as one, a chunk at a time.

use std::sync::Arc;

use crate::client::Purpose;
use crate::codec::chunk;
use crate::codec::segment::ChunkPlace;
use crate::model::{Cell, sort_and_dedup};
use crate::storage::pace::Pace;
use crate::storage::segments::{
    Change, Column, ColumnChunks, PageCache, ReadError, RedisReader, Segment, SegmentWriter, Union,
};

/// `inputs` are neighbours of one class in one stack, oldest first.
pub async fn merge(change: &Change<'_>, inputs: &[Arc<Segment>]) -> Result<(), ReadError> {
    let mut header = inputs[0].header.clone();
    for Segment { header: other, .. } in inputs.iter().map(Arc::as_ref) {
        header.first = header.first.min(other.first);
        header.last = header.last.max(other.last);
        header.sequence = other.sequence;
        header.level = header.level.max(other.level.saturating_add(1));
        header.since = header.since.min(other.since);
        header.until = header.until.max(other.until);
        header.backfilled_until = header.backfilled_until.max(other.backfilled_until);
    }
    let cache = PageCache::for_one_pass();
    let mut union = Union::open(change.connection, &cache, inputs, "").await?;
    let mut writer = SegmentWriter::new(change, Purpose::Reclaim);
    let mut pace = Pace::default();
    let mut cells = Vec::new();
    while let Some(Column { series, field, parts }) = union.next().await? {
        match &parts[..] {
            [_, _, ..] if header.content.is_raw() => {
                let mut merged = MergedCells::new(&union.readers, &parts);
                while merged.add_next(&mut cells).await? {
                    // Less than a chunk is kept back, to be filled up with the next cells.
                    while chunk::fitting(&cells) < cells.len() {
                        let count = chunk::fitting(&cells);
                        writer.builder.add_cells(&series, &field, &cells[..count]);
                        cells.drain(..count);
                        writer.flush().await?;
                    }
                }
                writer.builder.add_cells(&series, &field, &cells);
                cells.clear();
                writer.flush().await?;
            }
            // A tier's newest column has all its windows.
            [.., newest] => writer.copy_column(&series, &field, &union.readers[newest.reader], &newest.chunks).await?,
            [] => {}
        }
        pace.yield_if_due().await;
    }
    for segment in inputs {
        change.retire(segment);
    }
    let expiry = inputs.iter().map(|segment| segment.expiry).fold(header.until, i64::max);
    Ok(writer.finish(header, expiry).await?)
}

/// One column's cells from several segments, in time order. Where two have one instant, the later segment's counts.
pub struct MergedCells<'a> {
    sources: Vec<Source<'a>>,
}

struct Source<'a> {
    reader: &'a RedisReader<'a>,
    unread: &'a [ChunkPlace],
    /// What is left of the last chunk that was read.
    cells: Vec<Cell>,
}

impl<'a> MergedCells<'a> {
    pub fn new(readers: &'a [RedisReader<'a>], parts: &'a [ColumnChunks]) -> Self {
        let source =
            |part: &'a ColumnChunks| Source { reader: &readers[part.reader], unread: &part.chunks, cells: Vec::new() };
        Self { sources: parts.iter().map(source).collect() }
    }

    /// Appends some more cells to `out`, all later than those before. Returns false if there were no more.
    pub async fn add_next(&mut self, out: &mut Vec<Cell>) -> Result<bool, ReadError> {
        for source in &mut self.sources {
            while source.cells.is_empty()
                && let Some(&chunk) = source.unread.split_off_first()
            {
                source.cells = source.reader.cells(chunk).await?;
            }
        }
        // Past the end of a source's chunk, its next chunk may have cells that must come first.
        let with_more = self.sources.iter().filter(|source| !source.unread.is_empty());
        let last = with_more.filter_map(|source| source.cells.last()).map(|cell| cell.0).min().unwrap_or(i64::MAX);
        let count_before = out.len();
        for source in &mut self.sources {
            let later = source.cells.split_off(source.cells.partition_point(|cell| cell.0 <= last));
            out.append(&mut source.cells);
            source.cells = later;
        }
        let has_added = out.len() > count_before;
        sort_and_dedup(out);
        Ok(has_added)
    }
}

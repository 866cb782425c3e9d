//! Writes a day of the open layout's keys as a segment of samples.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::destination::NewFile;
use crate::backup::error::BackupError;
use crate::codec::chunk::{self, Chunk, USUAL_MAX_CELLS};
use crate::codec::segment::{Builder, Content, Header};
use crate::model::time::Bucket;
use crate::model::{Cell, Series};
use crate::storage::segments::{PageCache, Segment, Union};
use crate::storage::{Amount, StoreConnection, open};

const BYTES_PER_WRITE: usize = 1 << 20;
/// A series whose chunks take more than this is read several times, for some of its fields each time.
const MAX_HELD_BYTES: usize = 16 << 20;

pub async fn write(
    connection: &StoreConnection,
    day: Bucket,
    listings: &[Arc<Segment>],
    file: &mut NewFile<'_>,
) -> Result<(), BackupError> {
    let Some(newest) = listings.last() else { return Ok(()) };
    let cache = PageCache::for_one_pass();
    let mut union = Union::open(connection, &cache, listings, "").await?;
    let mut output = Output { builder: Builder::default(), file };
    while let Some(series) = union.peek().map(Series::from_text) {
        let fields = Vec::from_iter(union.next_series().await?.into_iter().map(|column| column.field));
        let mut left = &fields[..];
        while let Some((first, others)) = left.split_first() {
            let done = copy_fields(connection, &series, day, first, others, &mut output).await?;
            left = &others[done..];
        }
    }
    // The same keys give the same bytes, so a file that is copied again still matches the previous manifest.
    let header = Header { since: newest.header.since, ..Header::new(Content::Samples, day, newest.header.sequence, 0) };
    output.file.write(&output.builder.finish(header)).await
}

/// Copies the field `first`, and as many of the `others` as fit in memory meanwhile. Returns how many of those did.
///
/// The keys are in the order of time, but a segment is in the order of fields.
async fn copy_fields(
    connection: &StoreConnection,
    series: &Series,
    day: Bucket,
    first: &str,
    mut others: &[String],
    output: &mut Output<'_, '_>,
) -> Result<usize, BackupError> {
    let mut held = BTreeMap::<&str, Vec<Encoded>>::new();
    let mut held_bytes = 0;
    for bucket in connection.store.config().storage.bucket.buckets(&day.range()) {
        let mut from = Some(bucket.start);
        while let Some(start) = from {
            let range = start..=bucket.end() - 1;
            let part = open::read(connection, series, bucket, range, &[], Amount::points(USUAL_MAX_CELLS)).await?;
            from = part.rest;
            let cells_of = |field: &str| part.columns.0.get(field).map_or(&[][..], Vec::as_slice);
            output.add(series, first, encode(cells_of(first)).await).await?;
            for field in others {
                let chunks = encode(cells_of(field)).await;
                held_bytes += bytes_of(&chunks);
                held.entry(field).or_default().extend(chunks);
            }
            while held_bytes > MAX_HELD_BYTES
                && let Some(last) = others.split_off_last()
            {
                held_bytes -= bytes_of(&held.remove(last.as_str()).unwrap_or_default());
            }
        }
    }
    for (field, chunks) in held {
        output.add(series, field, chunks).await?;
    }
    Ok(others.len())
}

struct Output<'a, 'f> {
    builder: Builder,
    file: &'a mut NewFile<'f>,
}

impl Output<'_, '_> {
    async fn add(&mut self, series: &Series, field: &str, chunks: Vec<Encoded>) -> Result<(), BackupError> {
        for Encoded { first_time, chunk } in chunks {
            self.builder.add_chunk(series.text(), field, first_time, &chunk);
        }
        while let Some(bytes) = self.builder.take(BYTES_PER_WRITE) {
            self.file.write(&bytes).await?;
        }
        Ok(())
    }
}

struct Encoded {
    first_time: i64,
    chunk: Chunk<Vec<u8>>,
}

async fn encode(mut cells: &[Cell]) -> Vec<Encoded> {
    let mut chunks = Vec::new();
    while let Some(some @ [(first_time, _), ..]) = cells.split_off(..chunk::fitting(cells)) {
        chunks.push(Encoded { first_time: *first_time, chunk: chunk::encode_cells(some) });
        // The leases are renewed by this same task.
        tokio::task::yield_now().await;
    }
    chunks
}

fn bytes_of(chunks: &[Encoded]) -> usize {
    chunks.iter().map(|Encoded { chunk, .. }| size_of::<Encoded>() + chunk.times.len() + chunk.values.len()).sum()
}

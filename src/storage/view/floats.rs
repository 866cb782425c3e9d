//! Reads one field as floats. In the packed layout that is several times quicker than reading it as points.

use std::ops::RangeInclusive;

use super::{PartitionView, View};
use crate::client::StoreError;
use crate::codec::journal::rows_within;
use crate::codec::segment::Content;
use crate::model::time::{Bucket, overlap};
use crate::model::{Floats, SAMPLE_FIELD, Series};
use crate::storage::open;
use crate::storage::partial_read::Amount;
use crate::storage::segments::ReadError;

/// Points are decoded in runs of at most this many.
const POINTS_PER_RUN: usize = 8 * 1024;

/// One field of one series, over a range.
#[derive(Clone)]
pub struct ColumnRange<'a> {
    pub series: &'a Series,
    pub field: &'a String,
    pub range: RangeInclusive<i64>,
}

impl View {
    /// Appends the column's values on `day` in time order, including any that are overdue.
    pub async fn read_floats(&self, column: &ColumnRange<'_>, day: Bucket, out: &mut Floats) -> Result<(), StoreError> {
        let Some(part) = self.part_of(column.series) else { return Ok(()) };
        let store = &self.connection.store;
        for bucket in store.config().storage.bucket.buckets(&overlap(&column.range, &day.range())) {
            let column = ColumnRange { range: overlap(&column.range, &bucket.range()), ..*column };
            let start = out.len();
            if store.is_packed() || self.has_samples(part, column.series, bucket) {
                while self.recover(self.add_from_segments(part, bucket, &column, out).await).await?.is_none() {
                    out.truncate(start);
                }
                self.add_from_journal(part, &column, out)?;
            }
            if !store.is_packed() && self.may_have_points(column.series, day) {
                Box::pin(self.add_from_keys(bucket, column, out)).await?;
            }
            out.sort_and_dedup_from(start);
        }
        Ok(())
    }

    async fn add_from_keys(&self, bucket: Bucket, column: ColumnRange<'_>, out: &mut Floats) -> Result<(), StoreError> {
        let fields = std::slice::from_ref(column.field);
        let mut next = Some(*column.range.start());
        while let Some(from) = next {
            let unread = from..=*column.range.end();
            let part =
                open::read(&self.connection, column.series, bucket, unread, fields, Amount::points(POINTS_PER_RUN));
            let part = part.await?;
            part.columns.0.values().try_for_each(|cells| out.extend_with_cells(cells))?;
            next = part.rest;
        }
        Ok(())
    }

    async fn add_from_segments(
        &self,
        part: &PartitionView,
        bucket: Bucket,
        ColumnRange { series, field, range }: &ColumnRange<'_>,
        out: &mut Floats,
    ) -> Result<(), ReadError> {
        for segment in self.stack(part, bucket, Content::Samples) {
            if overlap(range, &segment.header.times()).is_empty() {
                continue;
            }
            let reader = self.reader(&segment).await?;
            let chunks = reader.chunks_of(series.text(), field).await?;
            let first = chunks.partition_point(|chunk| chunk.first_time <= *range.start()).saturating_sub(1);
            for &chunk in chunks[first..].iter().take_while(|chunk| chunk.first_time <= *range.end()) {
                reader.add_floats(chunk, range, out).await?;
            }
        }
        Ok(())
    }

    fn add_from_journal(&self, part: &PartitionView, column: &ColumnRange, out: &mut Floats) -> Result<(), StoreError> {
        let rows = rows_within(part.journal.of(column.series.text()), &column.range);
        for run in rows.chunks(POINTS_PER_RUN) {
            if column.field == SAMPLE_FIELD
                && let Some(values) = part.journal.samples(run)
            {
                out.extend(&Vec::from_iter(run.iter().map(|row| row.time)), &values)?;
                continue;
            }
            let damaged = |damage| StoreError::damaged(&self.connection.keys.journal(part.partition), damage);
            let (columns, _) =
                part.journal.columns(run, std::slice::from_ref(column.field), usize::MAX).map_err(damaged)?;
            columns.0.values().try_for_each(|cells| out.extend_with_cells(cells))?;
        }
        Ok(())
    }
}

//! Restores raw points through the store's writer, which knows its layout and its limit on memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::target::Target;
use super::verified::{Backup, File};
use crate::backup::error::BackupError;
use crate::backup::segment_file::InBackup;
use crate::codec::segment::ChunkPlace;
use crate::jobs;
use crate::model::{Batch, Cell, Columns, Point, Reason, Series};
use crate::storage::segments::{Column, PageCache, SegmentReader};
use crate::storage::{Writer, Written, presence};

/// Weights are in cells, as in [`Columns::weight`].
const WEIGHT_PER_WRITE: usize = 32 * 1024;
/// Each point of a batch has its own copy of the series' text.
const NAME_BYTES_PER_BATCH: usize = 2 << 20;
/// The journals are folded after this much, so that they never fill, even if no daemon is running.
const WEIGHT_PER_FOLD: usize = 1 << 20;
/// One chunk of each of this many fields is in memory at a time.
const FIELDS_AT_ONCE: usize = 64;
/// How long a write is repeated while Redis is unavailable.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// Of confirmed points, this much is kept to be sent again after a failover.
const RECENT_BYTES: usize = 16 << 20;

pub struct PointWriter<'a> {
    target: &'a Target,
    writer: Arc<Writer>,
    unwritten: Vec<Batch>,
    unwritten_weight: usize,
    unfolded_weight: usize,
    pub written: u64,
    /// The points that the store no longer keeps in any form, or that are too large for its layout.
    pub refused: u64,
    pub first_refusal: Option<String>,
}

impl<'a> PointWriter<'a> {
    pub fn new(target: &'a Target) -> Self {
        let writer = Writer::new(&target.store, 1, RECENT_BYTES);
        Self {
            target,
            writer,
            unwritten: Vec::new(),
            unwritten_weight: 0,
            unfolded_weight: 0,
            written: 0,
            refused: 0,
            first_refusal: None,
        }
    }

    pub async fn add_parquet(&mut self, backup: &Backup<'_>, file: &File) -> Result<(), BackupError> {
        let failed = |error| backup.location.failed(error);
        let mut reader = backup.location.files.raw_points_of(vec![file.stored.clone()]);
        while let Some(raw) = reader.next().await.map_err(failed)? {
            for group in raw.groups.clone() {
                if let Some(columns) = reader.points(&raw, group).await.map_err(failed)? {
                    self.add(&raw.series, columns).await?;
                }
            }
        }
        self.flush().await
    }

    pub async fn add_segment(&mut self, backup: &Backup<'_>, file: &File) -> Result<(), BackupError> {
        let cache = PageCache::for_archive();
        let mut union = backup.open(&cache, &[file]).await?;
        while let Some(series) = union.peek().map(Series::from_text) {
            for columns in union.next_series().await?.chunks(FIELDS_AT_ONCE) {
                let mut fields = Vec::from_iter(columns.iter().map(FieldReader::new));
                while let Some(points) = next_points(&union.readers[0], &mut fields).await? {
                    self.add(&series, &points).await?;
                }
            }
        }
        self.flush().await
    }

    /// A writer counts as a running daemon until it withdraws.
    pub async fn withdraw(&self) -> Result<(), BackupError> {
        Ok(presence::withdraw(&self.target.connection).await?)
    }

    async fn add(&mut self, series: &Series, columns: &Columns) -> Result<(), BackupError> {
        let mut times = Vec::from_iter(columns.0.values().flatten().map(|cell| cell.0));
        times.sort_unstable();
        times.dedup();
        let mut rest = columns.clone();
        for last in times.chunks(NAME_BYTES_PER_BATCH / series.text().len().max(1)).filter_map(<[i64]>::last) {
            self.add_batch(series, &rest.take_until(*last)).await?;
        }
        Ok(())
    }

    async fn add_batch(&mut self, series: &Series, columns: &Columns) -> Result<(), BackupError> {
        let batch = Batch::of_columns(series, columns).map_err(|invalid| BackupError::Refused(invalid.to_string()))?;
        self.unwritten_weight += columns.weight().max(batch.bytes() / Columns::CELL_BYTES);
        self.unwritten.push(batch);
        if self.unwritten_weight >= WEIGHT_PER_WRITE {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), BackupError> {
        let batches = std::mem::take(&mut self.unwritten);
        let points = Vec::from_iter(batches.iter().flat_map(Batch::points));
        for points in points.chunks(WEIGHT_PER_WRITE / 4) {
            let causes = self.target.with_room(async || self.write(points).await).await?;
            self.refused += causes.len() as u64;
            self.written += (points.len() - causes.len()) as u64;
            self.first_refusal = self.first_refusal.take().or(causes.into_iter().next());
        }
        self.unfolded_weight += std::mem::take(&mut self.unwritten_weight);
        if self.unfolded_weight >= WEIGHT_PER_FOLD {
            self.unfolded_weight = 0;
            Box::pin(jobs::fold_all(&self.target.store)).await?;
        }
        Ok(())
    }

    /// Returns the cause for each point that this store can never take.
    async fn write(&self, points: &[Point<'_>]) -> Result<Vec<String>, BackupError> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let Written { failures, error, .. } = self.writer.write(points, None).await;
            if let Some(failure) =
                failures.iter().find(|failure| !matches!(failure.reason, Reason::Expired | Reason::Limit))
            {
                return Err(BackupError::Refused(failure.cause.clone()));
            }
            let Some(error) = error else { return Ok(failures.into_iter().map(|failure| failure.cause).collect()) };
            if error.transient_kind().is_none() || error.is_full() || Instant::now() >= deadline {
                return Err(error.into());
            }
            // The cause may be a full journal. If it is another, the next try shows it.
            _ = Box::pin(jobs::fold_all(&self.target.store)).await;
            sleep(RETRY_INTERVAL).await;
        }
    }
}

struct FieldReader<'a> {
    field: &'a str,
    unread: &'a [ChunkPlace],
    /// What is left of the last chunk that was read.
    cells: Vec<Cell>,
}

impl<'a> FieldReader<'a> {
    fn new(column: &'a Column) -> Self {
        let unread = column.parts.first().map_or(&[][..], |part| &part.chunks);
        Self { field: &column.field, unread, cells: Vec::new() }
    }
}

/// The next cells of all `fields` up to one time, so that the fields of a point are written together.
async fn next_points(
    reader: &SegmentReader<InBackup<'_>>,
    fields: &mut [FieldReader<'_>],
) -> Result<Option<Columns>, BackupError> {
    for field in fields.iter_mut() {
        while field.cells.is_empty()
            && let Some(&chunk) = field.unread.split_off_first()
        {
            field.cells = reader.cells(chunk).await?;
        }
    }
    let Some(last) = fields.iter().filter_map(|field| field.cells.last()).map(|cell| cell.0).min() else {
        return Ok(None);
    };
    let mut points = Columns::default();
    for FieldReader { field, cells, .. } in fields {
        let later = cells.split_off(cells.partition_point(|cell| cell.0 <= last));
        points.extend(field, std::mem::replace(cells, later));
    }
    Ok(Some(points))
}

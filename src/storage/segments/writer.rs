//! Writes a new segment to Redis a slice at a time, as part of a [`Change`].

use std::sync::LazyLock;

use redis::Script;

use super::change::Change;
use super::in_redis::{ReadError, RedisReader};
use super::segment::{DRAFT_SECONDS, SLICE_BYTES, Segment};
use crate::client::{Purpose, StoreError};
use crate::codec::segment::{Builder, ChunkPlace, Directory, Header};
use crate::model::Columns;
use crate::storage::script::script;

static SLICE: LazyLock<Script> = script!(even_when_full "slice");

pub struct SegmentWriter<'a> {
    /// After adding to it, call [`SegmentWriter::flush`].
    pub builder: Builder,
    change: &'a Change<'a>,
    purpose: Purpose,
    id: u64,
    written: u64,
}

impl<'a> SegmentWriter<'a> {
    pub fn new(change: &'a Change<'a>, purpose: Purpose) -> Self {
        Self { builder: Builder::default(), change, purpose, id: rand::random(), written: 0 }
    }

    /// Adds all the sorted columns of the next series.
    pub async fn add_series(&mut self, series: &str, columns: &Columns) -> Result<(), StoreError> {
        for (field, cells) in &columns.0 {
            self.builder.add_cells(series, field, cells);
            self.flush().await?;
        }
        Ok(())
    }

    /// Adds a column of another segment, without decoding it.
    pub async fn copy_column(
        &mut self,
        series: &str,
        field: &str,
        reader: &RedisReader<'_>,
        chunks: &[ChunkPlace],
    ) -> Result<(), ReadError> {
        for &place in chunks {
            self.builder.add_chunk(series, field, place.first_time, &reader.chunk(place).await?);
            self.flush().await?;
        }
        Ok(())
    }

    /// Sends the slices that are full.
    pub async fn flush(&mut self) -> Result<(), StoreError> {
        while let Some(slice) = self.builder.take(SLICE_BYTES as usize) {
            Box::pin(self.send(&slice)).await?;
        }
        Ok(())
    }

    /// Sends the rest, and adds the segment to the change. Its slices will expire at `expiry`.
    pub async fn finish(mut self, header: Header, expiry: i64) -> Result<(), StoreError> {
        let rest = std::mem::take(&mut self.builder).finish(header.clone());
        for slice in rest.chunks(SLICE_BYTES as usize) {
            Box::pin(self.send(slice)).await?;
        }
        let directory_bytes = Directory::length(&rest).map_err(|damage| StoreError::damaged("", damage))?;
        self.change.add(&Segment {
            partition: self.change.partition,
            id: self.id,
            header,
            bytes: self.written,
            directory_bytes: directory_bytes as u64,
            expiry,
            is_damaged: false,
            text: String::new(),
        });
        Ok(())
    }

    async fn send(&mut self, slice: &[u8]) -> Result<(), StoreError> {
        let Change { connection, partition, .. } = *self.change;
        let node = connection.on_partition(partition);
        let key = connection.keys.slice(partition, self.id, self.written / SLICE_BYTES);
        let _room = connection.store.client().memory.reserve(node, slice.len(), self.purpose).await?;
        self.change.note_draft(key.clone());
        node.script::<()>(&key, SLICE.key(&key).arg(slice).arg(DRAFT_SECONDS)).await?;
        self.written += slice.len() as u64;
        Ok(())
    }
}

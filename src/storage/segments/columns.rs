//! Goes through the columns of several segments together, in the order of their series and fields.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::reader::{SegmentReader, Source};
use crate::codec::segment::{ChunkPlace, NamePage};

/// One field of one series.
pub struct Column {
    pub series: String,
    pub field: String,
    /// What each segment that has it holds of it, in the order of the segments.
    pub parts: Vec<ColumnChunks>,
}

#[derive(Clone)]
pub struct ColumnChunks {
    /// An index into [`Union::readers`].
    pub reader: usize,
    pub chunks: Vec<ChunkPlace>,
}

pub struct Union<S> {
    pub readers: Vec<SegmentReader<S>>,
    /// Where each reader that has more stands. The lowest is on top.
    positions: BinaryHeap<Reverse<Position>>,
}

struct Position {
    reader: usize,
    page_index: usize,
    page: Arc<NamePage>,
    index: usize,
}

impl<S: Source> Union<S> {
    /// Starts at the series `first`, or at the next one after it.
    pub async fn new(readers: Vec<SegmentReader<S>>, first: &str) -> Result<Self, S::Error> {
        let mut positions = BinaryHeap::new();
        for (number, reader) in readers.iter().enumerate() {
            let page_index = reader.directory.first_page_from(first);
            if let Some(page) = reader.name_page(page_index).await? {
                let position = Position { reader: number, page_index, index: page.first_from(first), page };
                positions.extend(position.or_next_chunk(reader).await?.map(Reverse));
            }
        }
        Ok(Self { readers, positions })
    }

    /// The series of the next column.
    pub fn peek(&self) -> Option<&str> {
        self.positions.peek().map(|Reverse(lowest)| lowest.rank().0)
    }

    pub async fn next(&mut self) -> Result<Option<Column>, S::Error> {
        let Some(Reverse(lowest)) = self.positions.peek() else { return Ok(None) };
        let (series, field, _) = lowest.rank();
        let mut column = Column { series: series.into(), field: field.into(), parts: Vec::new() };
        while self.positions.peek().is_some_and(|Reverse(lowest)| lowest.is_at(&column))
            && let Some(Reverse(mut position)) = self.positions.pop()
        {
            let place = position.page.place(position.index);
            match column.parts.last_mut() {
                Some(part) if part.reader == position.reader => part.chunks.push(place),
                _ => column.parts.push(ColumnChunks { reader: position.reader, chunks: vec![place] }),
            }
            position.index += 1;
            let reader = &self.readers[position.reader];
            self.positions.extend(position.or_next_chunk(reader).await?.map(Reverse));
        }
        Ok(Some(column))
    }

    /// All the columns of the next series. The list is empty at the end.
    pub async fn next_series(&mut self) -> Result<Vec<Column>, S::Error> {
        let mut columns = Vec::from_iter(self.next().await?);
        while self.peek().is_some_and(|next| next == columns[0].series) {
            columns.extend(self.next().await?);
        }
        Ok(columns)
    }
}

impl Position {
    #[inline]
    fn rank(&self) -> (&str, &str, usize) {
        (self.page.series(self.index), self.page.field(self.index), self.reader)
    }

    fn is_at(&self, column: &Column) -> bool {
        let (series, field, _) = self.rank();
        series == column.series && field == column.field
    }

    /// Moves on unless it is at a chunk that the reader sees. `None` at the end of the segment.
    async fn or_next_chunk<S: Source>(mut self, reader: &SegmentReader<S>) -> Result<Option<Self>, S::Error> {
        loop {
            if self.index >= self.page.len() {
                let Some(page) = reader.name_page(self.page_index + 1).await? else { return Ok(None) };
                self = Self { page_index: self.page_index + 1, page, index: 0, ..self };
            } else if reader.source.day_of(self.page.place(self.index)).is_none() {
                self.index += 1;
            } else {
                return Ok(Some(self));
            }
        }
    }
}

impl Ord for Position {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Position {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl Eq for Position {}

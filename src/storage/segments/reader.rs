//! Reads the pages of one segment, wherever its bytes are kept.

use std::any::Any;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::cache::PageCache;
use crate::client::StoreError;
use crate::codec::chunk::{self, Chunk};
use crate::codec::segment::{ChunkPlace, Directory, ItemList, ItemPage, NamePage, Place};
use crate::model::time::Bucket;
use crate::model::wire::Damaged;
use crate::model::{Cell, Floats, Window};

/// Decoded times are cached under their item's number with this bit, which no page's offset has.
const DECODED_TIMES: u64 = 1 << 63;

/// Where a segment's bytes come from: Redis, or a file of the archive.
pub trait Source: Send + Sync {
    type Error: From<StoreError> + Send;

    /// Tells the segment from all others in the cache.
    fn id(&self) -> u64;
    fn cache(&self) -> &PageCache;
    fn fetch(&self, bytes: Range<u64>) -> BoxFuture<'_, Result<Bytes, Self::Error>>;
    fn damaged(&self, damage: Damaged) -> Self::Error;
    /// `None` if the chunk is of a day that this reader is not to see.
    fn day_of(&self, chunk: ChunkPlace) -> Option<Bucket>;
    /// Whether [`Source::day_of`] may return `None`.
    fn hides_days(&self) -> bool;
}

pub struct SegmentReader<S> {
    pub source: S,
    pub directory: Arc<Directory>,
}

/// A page from the cache, or else from the source. `decode` returns it with the memory that it takes.
async fn page<S: Source, T: Any + Send + Sync>(
    source: &S,
    bytes: Range<u64>,
    decode: impl FnOnce(&[u8]) -> Result<(T, usize), Damaged> + Send,
) -> Result<Arc<T>, S::Error> {
    let offset = bytes.start;
    if let Some(page) = source.cache().get(source.id(), offset) {
        return Ok(page);
    }
    let load = async move { decode(&source.fetch(bytes).await?).map_err(|damage| source.damaged(damage)) };
    // Unboxed, this would make the future of each of the many callers large.
    let loaded = Box::pin(source.cache().get_or_load(source.id(), offset, load)).await?;
    loaded.ok_or_else(|| source.damaged(Damaged("two pages are in one place")))
}

fn weighed<T>(page: T, weight_of: fn(&T) -> usize) -> (T, usize) {
    let weight = weight_of(&page);
    (page, weight)
}

impl<S: Source> SegmentReader<S> {
    /// `directory` is where the segment's directory lies, with the footer.
    pub async fn new(source: S, directory: Range<u64>) -> Result<Self, S::Error> {
        let decode = |bytes: &[u8]| Ok(weighed(Directory::decode(bytes)?, Directory::weight));
        let directory = page(&source, directory, decode).await?;
        Ok(Self { source, directory })
    }

    /// `None` past the last page.
    pub async fn name_page(&self, index: usize) -> Result<Option<Arc<NamePage>>, S::Error> {
        let Some(&(_, place)) = self.directory.names.get(index) else { return Ok(None) };
        let decode = |bytes: &[u8]| Ok(weighed(NamePage::decode(bytes, place.first_number())?, NamePage::weight));
        page(&self.source, place.bytes(), decode).await.map(Some)
    }

    pub fn cached_name_page(&self, index: usize) -> Option<Arc<NamePage>> {
        let (_, place) = self.directory.names.get(index)?;
        self.source.cache().get(self.source.id(), place.bytes().start)
    }

    pub async fn item_page(&self, place: Place) -> Result<Arc<ItemPage>, S::Error> {
        let decode = |bytes: &[u8]| Ok(weighed(ItemPage::decode(bytes, place.first_number())?, ItemPage::weight));
        page(&self.source, place.bytes(), decode).await
    }

    /// Each field of a series, with its chunks in time order.
    pub async fn columns_of(&self, series: &str) -> Result<Vec<(String, Vec<ChunkPlace>)>, S::Error> {
        let mut columns = Vec::<(String, Vec<ChunkPlace>)>::new();
        self.visit_chunks(series, |field, place| match columns.last_mut() {
            Some((last_field, chunks)) if last_field == field => chunks.push(place),
            _ => columns.push((field.into(), vec![place])),
        })
        .await?;
        Ok(columns)
    }

    /// The chunks of one column, in time order.
    pub async fn chunks_of(&self, series: &str, field: &str) -> Result<Vec<ChunkPlace>, S::Error> {
        let mut chunks = Vec::new();
        self.visit_chunks(series, |own_field, place| chunks.extend((own_field == field).then_some(place))).await?;
        Ok(chunks)
    }

    async fn visit_chunks(&self, series: &str, mut visit: impl FnMut(&str, ChunkPlace)) -> Result<(), S::Error> {
        let mut page_index = self.directory.first_page_from(series);
        while self.directory.names.get(page_index).is_some_and(|(first, _)| first.as_str() <= series)
            && let Some(page) = self.name_page(page_index).await?
        {
            for index in (page.first_from(series)..page.len()).take_while(|&index| page.series(index) == series) {
                if self.source.day_of(page.place(index)).is_some() {
                    visit(page.field(index), page.place(index));
                }
            }
            page_index += 1;
        }
        Ok(())
    }

    pub async fn chunk(&self, place: ChunkPlace) -> Result<Chunk<Bytes>, S::Error> {
        let times = self.item(&self.directory.times, place.times).await?;
        let values = self.item(&self.directory.values, place.values).await?;
        Ok(Chunk { times, values })
    }

    pub async fn cells(&self, place: ChunkPlace) -> Result<Vec<Cell>, S::Error> {
        self.chunk(place).await?.cells().map_err(|damage| self.damaged(damage))
    }

    /// All the series of a host usually have the same times, so those are decoded only once.
    pub async fn times(&self, place: ChunkPlace) -> Result<Arc<Vec<i64>>, S::Error> {
        let key = DECODED_TIMES | u64::from(place.times);
        if let Some(times) = self.source.cache().get(self.source.id(), key) {
            return Ok(times);
        }
        let item = self.item(&self.directory.times, place.times).await?;
        let times = chunk::decode_times(&item).map_err(|damage| self.damaged(damage))?;
        let weight = size_of_val(&times[..]);
        Ok(self.source.cache().insert(self.source.id(), key, times, weight))
    }

    /// Whether a chunk of a tier holds samples in place of their windows.
    pub async fn has_samples(&self, place: ChunkPlace) -> Result<bool, S::Error> {
        Ok(chunk::has_cells(&self.item(&self.directory.values, place.values).await?))
    }

    /// Appends a chunk's values that are within `range`.
    pub async fn add_floats(
        &self,
        place: ChunkPlace,
        range: &RangeInclusive<i64>,
        out: &mut Floats,
    ) -> Result<(), S::Error> {
        let times = self.times(place).await?;
        let wanted =
            times.partition_point(|time| time < range.start())..times.partition_point(|time| time <= range.end());
        if !wanted.is_empty() {
            let item = self.item(&self.directory.values, place.values).await?;
            let column = chunk::decode_floats(&item, times.len()).map_err(|damage| self.damaged(damage))?;
            out.extend_rising(&times[wanted.clone()], &column.floats[wanted.clone()]).map_err(StoreError::from)?;
            for (index, histogram) in column.histograms.into_iter().filter(|(index, _)| wanted.contains(index)) {
                out.attach_histogram(times[index], histogram).map_err(StoreError::from)?;
            }
        }
        Ok(())
    }

    /// The windows of one column, in a segment of the tier with `step`.
    pub async fn windows(&self, chunks: &[ChunkPlace], step: i64) -> Result<Vec<Window>, S::Error> {
        let mut windows = Vec::new();
        for &place in chunks {
            self.chunk(place).await?.add_windows_to(&mut windows, step).map_err(|damage| self.damaged(damage))?;
        }
        Ok(windows)
    }

    /// Fails unless every page matches its checksum.
    pub async fn verify(&self) -> Result<(), S::Error> {
        let Directory { names, times, values, fields, .. } = &*self.directory;
        for index in 0..names.len() {
            self.name_page(index).await?;
        }
        for &place in times.0.iter().chain(&values.0).chain(&fields.0) {
            self.item_page(place).await?;
        }
        Ok(())
    }

    async fn item(&self, list: &ItemList, number: u32) -> Result<Bytes, S::Error> {
        let place = list.page_of(number).map_err(|damage| self.damaged(damage))?;
        self.item_page(place).await?.get(number).map_err(|damage| self.damaged(damage))
    }

    fn damaged(&self, damage: Damaged) -> S::Error {
        self.source.damaged(damage)
    }
}

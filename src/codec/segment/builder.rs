//! Makes the bytes of a segment. They can be taken as they are made, so a segment need not fit in memory.

use std::collections::BTreeSet;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::directory::{Directory, Header, ItemList, Place};
use super::names::{ChunkPlace, NameDraft};
use crate::codec::chunk::{self, Chunk};
use crate::codec::page::{self, Compression};
use crate::model::time::{self, DAY};
use crate::model::{Cell, Series, Window, wire};

/// The directory repeats the first series of each page of names. With this many in a page, it stays small even if the
/// names are long.
const MIN_CHUNKS_PER_NAME_PAGE: usize = 64;
/// How many distinct lists of times are remembered, so that each is stored only once.
const MAX_REMEMBERED_TIMES: usize = 100_000;

// A list of times is remembered by two hashes. The first spares encoding it again.
const SEED_OF_NUMBERS: u64 = 0;
const SEED_OF_ENCODED: u64 = 1;

/// Chunks must be added in the order of their series, then their fields, then their times.
#[derive(Default)]
pub struct Builder {
    /// Whether the chunks may be of different days. Each then records its own.
    has_many_days: bool,
    output: Output,
    name_pages: Vec<(String, Place)>,
    names: NameDraft,
    times: ItemDraft,
    values: ItemDraft,
    fields: ItemDraft,
    /// The number of each list of times, by its hashes.
    known_times: HashMap<u128, u32>,
    /// The series and the field of the last chunk.
    series: String,
    field: String,
    /// The fields that have been listed for the metric of `series`.
    fields_of_metric: BTreeSet<String>,
    scratch: Vec<u8>,
}

struct Output {
    untaken: Vec<u8>,
    taken: u64,
    /// A page ends with the item or the name that takes it past these.
    item_page_bytes: usize,
    name_page_bytes: usize,
}

impl Default for Output {
    fn default() -> Self {
        Self { untaken: Vec::new(), taken: 0, item_page_bytes: 16 << 10, name_page_bytes: 64 << 10 }
    }
}

/// A numbered list of items, of which the last page is under construction.
#[derive(Default)]
struct ItemDraft {
    pages: ItemList,
    body: Vec<u8>,
    first_in_body: u32,
    count: u32,
}

impl Output {
    fn put_page(&mut self, body: &[u8], compression: Compression, first_number: u32) -> Place {
        let start = self.untaken.len();
        page::put(&mut self.untaken, body, compression);
        Place(self.taken + start as u64, (self.untaken.len() - start) as u32, first_number)
    }
}

impl ItemDraft {
    /// Returns the item's number.
    fn add(&mut self, item: &[u8], output: &mut Output, compression: Compression) -> u32 {
        wire::put_bytes(&mut self.body, item);
        self.count += 1;
        if self.body.len() >= output.item_page_bytes {
            self.end_page(output, compression);
        }
        self.count - 1
    }

    fn end_page(&mut self, output: &mut Output, compression: Compression) {
        if !self.body.is_empty() {
            self.pages.0.push(output.put_page(&self.body, compression, self.first_in_body));
            self.body.clear();
            self.first_in_body = self.count;
        }
    }
}

impl Builder {
    /// For a file of the archive. Its pages are larger, because each one costs a request.
    pub fn for_archive() -> Self {
        let output = Output { item_page_bytes: 128 << 10, name_page_bytes: 256 << 10, ..Output::default() };
        Self { has_many_days: true, output, ..Self::default() }
    }

    /// Adds cells whose times are strictly rising, in as many chunks as they need.
    pub fn add_cells(&mut self, series: &str, field: &str, mut cells: &[Cell]) {
        while let Some(some) = cells.split_off(..chunk::fitting(cells)).filter(|some| !some.is_empty()) {
            let times = self.number_times_of(some);
            self.add_values(series, field, some[0].0, times, &chunk::encode_values(some));
        }
    }

    pub fn add_windows(&mut self, series: &str, field: &str, mut windows: &[Window]) {
        while let Some(some) = windows.split_off(..chunk::fitting_windows(windows)).filter(|some| !some.is_empty()) {
            self.add_chunk(series, field, some[0].0, &chunk::encode_windows(some));
        }
    }

    /// Adds a chunk that is encoded already. Outside the archive, a column's first chunk needs no `first_time`.
    pub fn add_chunk(&mut self, series: &str, field: &str, first_time: i64, chunk: &Chunk<impl AsRef<[u8]>>) {
        let times = self.number_encoded_times(chunk.times.as_ref());
        self.add_values(series, field, first_time, times, chunk.values.as_ref());
    }

    /// The number of chunks so far.
    pub fn chunks(&self) -> u32 {
        self.values.count
    }

    /// The next `count` bytes of the segment, if that many are ready.
    pub fn take(&mut self, count: usize) -> Option<Vec<u8>> {
        let Output { untaken, taken, .. } = &mut self.output;
        if untaken.len() < count {
            return None;
        }
        *taken += count as u64;
        Some(untaken.drain(..count).collect())
    }

    /// The rest of the segment's bytes.
    pub fn finish(mut self, header: Header) -> Vec<u8> {
        self.values.end_page(&mut self.output, Compression::None);
        self.times.end_page(&mut self.output, Compression::None);
        self.fields.end_page(&mut self.output, Compression::Good);
        self.end_name_page();
        let directory = Directory {
            header,
            names: self.name_pages,
            times: self.times.pages,
            values: self.values.pages,
            fields: self.fields.pages,
        };
        directory.put(&mut self.output.untaken);
        self.output.untaken
    }

    fn number_times_of(&mut self, cells: &[Cell]) -> u32 {
        self.scratch.clear();
        self.scratch.resize(cells.len() * size_of::<i64>(), 0);
        for (bytes, cell) in self.scratch.as_chunks_mut().0.iter_mut().zip(cells) {
            *bytes = cell.0.to_le_bytes();
        }
        let hash = xxh3_128_with_seed(&self.scratch, SEED_OF_NUMBERS);
        if let Some(&number) = self.known_times.get(&hash) {
            return number;
        }
        let times = Vec::from_iter(cells.iter().map(|cell| cell.0));
        let number = self.number_encoded_times(&chunk::encode_times(&times));
        self.known_times.insert(hash, number);
        number
    }

    fn number_encoded_times(&mut self, times: &[u8]) -> u32 {
        if self.known_times.len() >= MAX_REMEMBERED_TIMES {
            self.known_times.clear();
        }
        let add = || self.times.add(times, &mut self.output, Compression::None);
        *self.known_times.entry(xxh3_128_with_seed(times, SEED_OF_ENCODED)).or_insert_with(add)
    }

    fn add_values(&mut self, series: &str, field: &str, first_time: i64, times: u32, values: &[u8]) {
        let continues_column = self.series == series && self.field == field;
        if !continues_column {
            self.start_column(series, field);
        }
        let values = self.values.add(values, &mut self.output, Compression::None);
        let first_time = match (self.has_many_days, continues_column) {
            (true, _) => time::floor(first_time, DAY),
            (false, true) => first_time,
            (false, false) => i64::MIN,
        };
        self.names.add(series, field, ChunkPlace { times, values, first_time });
        if self.names.bytes() >= self.output.name_page_bytes && self.names.chunks >= MIN_CHUNKS_PER_NAME_PAGE {
            self.end_name_page();
        }
    }

    fn start_column(&mut self, series: &str, field: &str) {
        let (metric, _) = Series::split(series);
        if Series::split(&self.series).0 != metric {
            self.fields_of_metric.clear();
        }
        if !self.fields_of_metric.contains(field) {
            self.fields_of_metric.insert(field.into());
            self.fields.add(format!("{metric} {field}").as_bytes(), &mut self.output, Compression::Good);
        }
        series.clone_into(&mut self.series);
        field.clone_into(&mut self.field);
    }

    fn end_name_page(&mut self) {
        let names = std::mem::take(&mut self.names);
        if names.chunks > 0 {
            let first_chunk = self.values.count - names.chunks as u32;
            let place = self.output.put_page(&names.body(), Compression::Good, first_chunk);
            self.name_pages.push((names.first_series().into(), place));
        }
    }
}

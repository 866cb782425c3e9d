//! A page of names, which says for each of some chunks whose it is. These pages are a segment's index.

use std::ops::Range;

use crate::codec::page;
use crate::model::wire::{self, Cursor, Damaged};

// The bits of the byte that starts each record.
const NEW_SERIES: u8 = 1;
const NEW_FIELD: u8 = 2;
const HAS_FIRST_TIME: u8 = 4;

/// Which items of its segment make up a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkPlace {
    pub times: u32,
    pub values: u32,
    /// The chunk's first time. For the first chunk of a column it is not stored, and is `i64::MIN`. In a file of the
    /// archive, it is always the start of the chunk's day.
    pub first_time: i64,
}

/// A page under construction.
#[derive(Default)]
pub struct NameDraft {
    /// The series, each followed by a line feed. They are kept together because that compresses better.
    texts: String,
    records: Vec<u8>,
    pub chunks: usize,
    /// Where the last series starts in `texts`.
    last_series: usize,
    last_field: String,
    last_times: u32,
}

impl NameDraft {
    pub fn add(&mut self, series: &str, field: &str, place: ChunkPlace) {
        let is_new_series = self.texts[self.last_series..].strip_suffix('\n') != Some(series);
        let is_new_field = self.last_field != field;
        let has_first_time = place.first_time != i64::MIN;
        let bits = [(is_new_series, NEW_SERIES), (is_new_field, NEW_FIELD), (has_first_time, HAS_FIRST_TIME)];
        self.records.push(bits.iter().filter(|(is_set, _)| *is_set).map(|(_, bit)| bit).sum());
        if is_new_series {
            self.last_series = self.texts.len();
            self.texts.extend([series, "\n"]);
        }
        if is_new_field {
            wire::put_bytes(&mut self.records, field.as_bytes());
            field.clone_into(&mut self.last_field);
        }
        if has_first_time {
            wire::put_int(&mut self.records, place.first_time);
        }
        wire::put_int(&mut self.records, i64::from(place.times) - i64::from(self.last_times));
        self.last_times = place.times;
        self.chunks += 1;
    }

    pub fn bytes(&self) -> usize {
        self.texts.len() + self.records.len()
    }

    pub fn first_series(&self) -> &str {
        self.texts.split('\n').next().unwrap_or_default()
    }

    pub fn body(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.bytes() + 4);
        wire::put_bytes(&mut body, self.texts.as_bytes());
        body.extend(&self.records);
        body
    }
}

pub struct NamePage {
    texts: String,
    fields: String,
    records: Vec<Record>,
}

struct Record {
    series: Range<u32>,
    field: Range<u32>,
    place: ChunkPlace,
}

impl NamePage {
    pub fn decode(stored: &[u8], first_chunk: u32) -> Result<Self, Damaged> {
        let body = page::read(stored)?;
        let mut input = Cursor(&body);
        let texts = input.text()?;
        let mut series_ends = memchr::memchr_iter(b'\n', texts.as_bytes()).map(|end| end as u32);
        let mut fields = String::new();
        let mut records = Vec::new();

        let mut series = None::<Range<u32>>;
        let mut field = 0..0;
        let mut times = 0_u32;
        while !input.is_empty() {
            let bits = input.byte()?;
            if bits & NEW_SERIES != 0 {
                let start = series.map_or(0, |previous| previous.end + 1);
                series = series_ends.next().map(|end| start..end);
            }
            if bits & NEW_FIELD != 0 {
                let start = fields.len() as u32;
                fields.push_str(input.text()?);
                field = start..fields.len() as u32;
            }
            let first_time = if bits & HAS_FIRST_TIME != 0 { input.int()? } else { i64::MIN };
            times = times.wrapping_add(input.int()? as u32);
            records.push(Record {
                series: series.clone().ok_or(Damaged("a chunk has no series"))?,
                field: field.clone(),
                place: ChunkPlace { times, values: first_chunk.wrapping_add(records.len() as u32), first_time },
            });
        }
        records.shrink_to_fit();
        Ok(Self { texts: texts.into(), fields, records })
    }

    /// The number of chunks that it names.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The texts of all its series, each followed by a line feed.
    pub fn texts(&self) -> &str {
        &self.texts
    }

    #[inline]
    pub fn series(&self, index: usize) -> &str {
        slice(&self.texts, &self.records[index].series)
    }

    #[inline]
    pub fn field(&self, index: usize) -> &str {
        slice(&self.fields, &self.records[index].field)
    }

    #[inline]
    pub fn place(&self, index: usize) -> ChunkPlace {
        self.records[index].place
    }

    /// The index of the first chunk of `series`, or of the first series after it.
    pub fn first_from(&self, series: &str) -> usize {
        let is_before = |record: &Record| slice(&self.texts, &record.series) < series;
        // A scan asks this of every page, and all but its first begin after `series`.
        if self.records.first().is_some_and(is_before) { self.records.partition_point(is_before) } else { 0 }
    }

    /// The chunks from `index` on that are of the same series and field.
    #[inline]
    pub fn column_from(&self, index: usize) -> Range<usize> {
        let first = &self.records[index];
        let is_same = |record: &&Record| record.series == first.series && record.field == first.field;
        index..index + self.records[index..].iter().take_while(is_same).count()
    }

    /// Where a chunk's series starts in [`Self::texts`].
    pub fn offset_of(&self, index: usize) -> usize {
        self.records[index].series.start as usize
    }

    /// The index of the first chunk of the series that has the byte at `offset` of [`Self::texts`].
    pub fn first_at(&self, offset: usize) -> usize {
        self.records.partition_point(|record| record.series.end as usize <= offset)
    }

    /// About the memory that it takes.
    pub fn weight(&self) -> usize {
        self.texts.len() + self.fields.len() + self.records.len() * size_of::<Record>()
    }
}

#[inline]
fn slice<'a>(text: &'a str, range: &Range<u32>) -> &'a str {
    &text[range.start as usize..range.end as usize]
}

//! What a file says about itself: where each series is, and what its row groups should add up to. No I/O.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::{Range, RangeInclusive};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::group::{self, SERIES, TIME, fault};
use crate::model::Series;

const FORMAT: (&str, &str) = ("tidegate.format", "1");
const CATALOG: &str = "tidegate.series";
const CHECKSUMS: &str = "tidegate.crc32";
/// The footer's length, and `PAR1`.
const TAIL_BYTES: usize = 8;

pub struct Footer {
    pub first: Series,
    pub last: Series,
    pub groups: Vec<GroupEntry>,
    /// Compressed.
    catalog: Vec<u8>,
    pub memory: usize,
}

#[derive(Clone)]
pub struct GroupEntry {
    pub series: RangeInclusive<Series>,
    pub times: RangeInclusive<i64>,
    pub bytes: Range<u64>,
    pub checksum: u32,
    pub layout: RowGroupMetaData,
}

/// What the catalog says of one series.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub text: &'a str,
    pub values: u64,
    /// Escaped, with spaces between them.
    pub fields: &'a str,
}

impl<'a> Listed<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.strip_suffix('\n')?.splitn(3, ' ');
        Some(Self { text: words.next()?, values: words.next()?.parse().ok()?, fields: words.next()? })
    }
}

impl Footer {
    /// How many of a file's last bytes are its footer, from at least the last eight.
    pub fn length(end: &[u8]) -> Result<usize> {
        match end.last_chunk::<TAIL_BYTES>() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => Ok(u32::from_le_bytes([a, b, c, d]) as usize + TAIL_BYTES),
            _ => Err(fault("it does not end as a Parquet file does")),
        }
    }

    /// `end` is the end of a file.
    pub fn parse(end: &[u8]) -> Result<Self> {
        let start = end.len().checked_sub(Self::length(end)?).ok_or_else(|| fault("its footer is cut short"))?;
        let all = ParquetMetaDataReader::decode_metadata(&end[start..end.len() - TAIL_BYTES])?;
        let notes = all.file_metadata().key_value_metadata().into_iter().flatten();
        let note =
            |key| notes.clone().find(|note| note.key == key).and_then(|note| note.value.as_deref()).unwrap_or("");
        if note(FORMAT.0) != FORMAT.1 || all.file_metadata().schema().get_fields() != group::schema()?.get_fields() {
            return Err(fault("it was written by another program, or by a later version of tidegate"));
        }
        let checksums = Vec::from_iter(note(CHECKSUMS).split(' '));
        let entry = |(place, layout): (usize, _)| GroupEntry::new(layout, checksums.get(place)?);
        let groups: Vec<_> = all.row_groups().iter().enumerate().map(entry).collect::<Option<_>>().unwrap_or_default();
        let (first, last) =
            groups.first().zip(groups.last()).ok_or_else(|| fault("its row groups are not described"))?;
        let (first, last) = (first.series.start().clone(), last.series.end().clone());
        let catalog = STANDARD.decode(note(CATALOG)).map_err(|error| ParquetError::External(error.into()))?;
        Ok(Self { first, last, groups, catalog, memory: all.memory_size() })
    }

    /// Gives `each` the series in order, for as long as it returns true.
    pub fn list(&self, mut each: impl FnMut(Listed) -> bool) -> io::Result<()> {
        let (mut lines, mut line) = (BufReader::new(zstd::Decoder::new(&self.catalog[..])?), String::new());
        while lines.read_line(&mut line)? > 0 {
            if !each(Listed::parse(&line).ok_or_else(|| io::Error::other("its list of series is unreadable"))?) {
                // The checksum is at the end.
                return io::copy(&mut lines, &mut io::sink()).map(drop);
            }
            line.clear();
        }
        Ok(())
    }

    /// The groups that may have rows of `series`.
    pub fn groups_of(&self, series: &Series) -> impl Iterator<Item = &GroupEntry> {
        let from = self.groups.partition_point(|group| group.series.end() < series);
        self.groups[from..].iter().take_while(move |group| group.series.start() <= series)
    }
}

impl GroupEntry {
    fn new(layout: &RowGroupMetaData, checksum: &str) -> Option<Self> {
        let (texts, Statistics::Int64(times)) =
            (layout.column(SERIES).statistics()?, layout.column(TIME).statistics()?)
        else {
            return None;
        };
        let series = |text: Option<&[u8]>| Some(Series::from_text(str::from_utf8(text?).ok()?));
        let first = layout.column(0);
        let start = u64::try_from(first.dictionary_page_offset().unwrap_or(first.data_page_offset())).ok()?;
        Some(Self {
            series: series(texts.min_bytes_opt())?..=series(texts.max_bytes_opt())?,
            times: *times.min_opt()?..=*times.max_opt()?,
            bytes: start..start.checked_add(layout.compressed_size().try_into().ok()?)?,
            checksum: u32::from_str_radix(checksum, 16).ok()?,
            layout: layout.clone(),
        })
    }
}

/// Gathers what tidegate adds to a footer, as the file is written.
pub struct Notes {
    catalog: zstd::Encoder<'static, Vec<u8>>,
    /// Its last line, which may get more values and fields.
    current: Option<(Series, usize, BTreeSet<String>)>,
    checksums: Vec<String>,
}

impl Notes {
    pub fn new() -> io::Result<Self> {
        let mut catalog = zstd::Encoder::new(Vec::new(), 3)?;
        catalog.include_checksum(true)?;
        Ok(Self { catalog, current: None, checksums: Vec::new() })
    }

    pub fn groups(&self) -> usize {
        self.checksums.len()
    }

    pub fn add(&mut self, group: &group::Group, bytes: &[u8]) -> io::Result<()> {
        self.checksums.push(format!("{:08x}", crc32fast::hash(bytes)));
        for (series, columns) in group {
            if self.current.as_ref().is_some_and(|(current, ..)| current != series) {
                self.end_line()?;
            }
            let (_, values, fields) = self.current.get_or_insert_with(|| (series.clone(), 0, BTreeSet::new()));
            *values += columns.count();
            fields.extend(columns.0.keys().map(|field| Series::escape(field)));
        }
        Ok(())
    }

    fn end_line(&mut self) -> io::Result<()> {
        let Some((series, values, fields)) = self.current.take() else { return Ok(()) };
        writeln!(self.catalog, "{} {values} {}", series.text(), Vec::from_iter(fields).join(" "))
    }

    pub fn finish(mut self) -> io::Result<[KeyValue; 3]> {
        self.end_line()?;
        let catalog = STANDARD.encode(self.catalog.finish()?);
        let notes = [(FORMAT.0, FORMAT.1.into()), (CATALOG, catalog), (CHECKSUMS, self.checksums.join(" "))];
        Ok(notes.map(|(key, value): (_, String)| KeyValue::new(key.into(), value)))
    }
}

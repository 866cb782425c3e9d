//! A file's footer: which series it has, where each row group is, and their checksums. No I/O.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::{Range, RangeInclusive};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::group::{self, SERIES, TIME, parquet_error};
use crate::model::Series;

const FORMAT_KEY: &str = "tidegate.format";
const FORMAT_VERSION: &str = "1";
const SERIES_KEY: &str = "tidegate.series";
const CHECKSUMS_KEY: &str = "tidegate.crc32";
/// A Parquet file ends with its footer's length in four bytes, and then `PAR1`.
const TAIL_BYTES: usize = 8;

pub struct Footer {
    pub first: Series,
    pub last: Series,
    pub groups: Vec<GroupEntry>,
    /// A line for each series, compressed with zstd.
    series_list: Vec<u8>,
    /// About how many bytes this takes in the cache.
    pub memory: usize,
}

/// What the footer says of one row group.
#[derive(Clone)]
pub struct GroupEntry {
    pub series: RangeInclusive<Series>,
    pub times: RangeInclusive<i64>,
    pub bytes: Range<u64>,
    pub checksum: u32,
    pub layout: RowGroupMetaData,
}

/// What the list of series says of one series.
#[derive(Clone, Copy)]
pub struct SeriesEntry<'a> {
    pub text: &'a str,
    pub values: u64,
    /// The fields' names, escaped, with spaces between them.
    fields: &'a str,
}

impl<'a> SeriesEntry<'a> {
    pub fn field_names(self) -> impl Iterator<Item = String> {
        self.fields.split(' ').map(|field| Series::unescape(field).into())
    }

    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.strip_suffix('\n')?.splitn(3, ' ');
        Some(Self { text: words.next()?, values: words.next()?.parse().ok()?, fields: words.next()? })
    }
}

impl Footer {
    /// How many of a file's last bytes are its footer. `end` must have at least the last eight.
    pub fn length(end: &[u8]) -> Result<usize> {
        match end.last_chunk::<TAIL_BYTES>() {
            Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => Ok(u32::from_le_bytes([a, b, c, d]) as usize + TAIL_BYTES),
            _ => Err(parquet_error("it does not end as a Parquet file does")),
        }
    }

    /// Parses the footer from a file's last bytes.
    pub fn parse(end: &[u8]) -> Result<Self> {
        let length = Self::length(end)?;
        let start = end.len().checked_sub(length).ok_or_else(|| parquet_error("its footer is cut short"))?;
        let metadata = ParquetMetaDataReader::decode_metadata(&end[start..end.len() - TAIL_BYTES])?;
        let schema = metadata.file_metadata().schema();
        if value_of(&metadata, FORMAT_KEY) != FORMAT_VERSION || !group::is_known_schema(schema)? {
            return Err(parquet_error("it was written by another program, or by a later version of tidegate"));
        }
        let groups = group_entries(&metadata).unwrap_or_default();
        let Some((first_group, last_group)) = groups.first().zip(groups.last()) else {
            return Err(parquet_error("its row groups are not described"));
        };
        let first = first_group.series.start().clone();
        let last = last_group.series.end().clone();
        let series_list = STANDARD.decode(value_of(&metadata, SERIES_KEY));
        let series_list = series_list.map_err(|error| ParquetError::External(error.into()))?;
        Ok(Self { first, last, groups, series_list, memory: metadata.memory_size() })
    }

    /// Calls `visit` with each series in order, for as long as it returns true.
    pub fn visit_series(&self, mut visit: impl FnMut(SeriesEntry) -> bool) -> io::Result<()> {
        let mut lines = BufReader::new(zstd::Decoder::new(&self.series_list[..])?);
        let mut line = String::new();
        while lines.read_line(&mut line)? > 0 {
            let entry =
                SeriesEntry::parse(&line).ok_or_else(|| io::Error::other("its list of series is unreadable"))?;
            if !visit(entry) {
                // The rest is still decompressed, because zstd verifies its checksum only at the end.
                io::copy(&mut lines, &mut io::sink())?;
                break;
            }
            line.clear();
        }
        Ok(())
    }

    /// The indexes of the groups that may have rows of `series`.
    pub fn groups_of(&self, series: &Series) -> Range<usize> {
        let first = self.groups.partition_point(|group| group.series.end() < series);
        first..first + self.groups[first..].iter().take_while(|group| group.series.start() <= series).count()
    }
}

/// The value of a key in the footer's metadata, or an empty text.
fn value_of<'a>(metadata: &'a ParquetMetaData, key: &str) -> &'a str {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    pairs.find(|pair| pair.key == key).and_then(|pair| pair.value.as_deref()).unwrap_or("")
}

/// Returns `None` if any row group lacks its statistics or its checksum.
fn group_entries(metadata: &ParquetMetaData) -> Option<Vec<GroupEntry>> {
    let mut checksums = value_of(metadata, CHECKSUMS_KEY).split(' ');
    let mut entries = Vec::new();
    for layout in metadata.row_groups() {
        entries.push(GroupEntry::new(layout, checksums.next()?)?);
    }
    Some(entries)
}

impl GroupEntry {
    fn new(layout: &RowGroupMetaData, checksum: &str) -> Option<Self> {
        let texts = layout.column(SERIES).statistics()?;
        let Statistics::Int64(times) = layout.column(TIME).statistics()? else { return None };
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
pub struct FooterBuilder {
    series_list: zstd::Encoder<'static, Vec<u8>>,
    /// The list's last line. It is not written yet, because the next row group may have more of its series.
    current: Option<SeriesLine>,
    checksums: Vec<String>,
}

struct SeriesLine {
    series: Series,
    values: usize,
    fields: BTreeSet<String>,
}

impl FooterBuilder {
    pub fn new() -> io::Result<Self> {
        let mut series_list = zstd::Encoder::new(Vec::new(), 3)?;
        series_list.include_checksum(true)?;
        Ok(Self { series_list, current: None, checksums: Vec::new() })
    }

    pub fn groups(&self) -> usize {
        self.checksums.len()
    }

    /// Records a row group, which was encoded as `bytes`.
    pub fn add(&mut self, group: &group::Group, bytes: &[u8]) -> io::Result<()> {
        self.checksums.push(format!("{:08x}", crc32fast::hash(bytes)));
        for (series, columns) in group {
            if self.current.as_ref().is_some_and(|line| line.series != *series) {
                self.end_line()?;
            }
            let new_line = || SeriesLine { series: series.clone(), values: 0, fields: BTreeSet::new() };
            let line = self.current.get_or_insert_with(new_line);
            line.values += columns.count();
            line.fields.extend(columns.0.keys().map(|field| Series::escape(field)));
        }
        Ok(())
    }

    fn end_line(&mut self) -> io::Result<()> {
        let Some(SeriesLine { series, values, fields }) = self.current.take() else { return Ok(()) };
        writeln!(self.series_list, "{} {values} {}", series.text(), Vec::from_iter(fields).join(" "))
    }

    pub fn finish(mut self) -> io::Result<[KeyValue; 3]> {
        self.end_line()?;
        let series_list = STANDARD.encode(self.series_list.finish()?);
        Ok([
            KeyValue::new(FORMAT_KEY.into(), FORMAT_VERSION.to_owned()),
            KeyValue::new(SERIES_KEY.into(), series_list),
            KeyValue::new(CHECKSUMS_KEY.into(), self.checksums.join(" ")),
        ])
    }
}

//! One row group, to and from Parquet's columns: a row for each value, by series, time and field. No I/O.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{RowGroupMetaData, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;

use crate::model::{Columns, Series, Value};

/// The time is UTC, but is not marked as UTC, because DuckDB would then cut it to microseconds.
const SCHEMA: &str = "message point {
    required binary series (STRING);
    required binary metric (STRING);
    required binary labels (JSON);
    required int64 time (TIMESTAMP(NANOS, false));
    required binary field (STRING);
    optional double value_float;
    optional int64 value_int;
    optional int64 value_uint (INTEGER(64, false));
    optional boolean value_bool;
    optional binary value_string (STRING);
    optional binary value_histogram (JSON);
}";

// The indexes of columns in the schema.
pub const SERIES: usize = 0;
pub const TIME: usize = 3;
const FIELD: usize = 4;
const FIRST_VALUE: usize = 5;
/// The last column. Files from before there were histograms lack it.
const HISTOGRAM: usize = 10;

/// A decoded row group. It has each series once, in order, with sorted columns that are not empty.
pub type Group = Vec<(Series, Columns)>;

/// The memory, counted in cells, that the names of a series and its fields take in a group.
pub fn weight_of_names(series: &Series, columns: &Columns) -> usize {
    let field_bytes: usize = columns.0.keys().map(|field| field.len() + 64).sum();
    // The series is stored twice: as its text, and as its metric and labels.
    let series_bytes = 2 * series.text().len();
    1 + (series_bytes + field_bytes) / Columns::CELL_BYTES
}

fn schema() -> Result<Type> {
    parse_message_type(SCHEMA)
}

/// Whether this version or an earlier one writes files with these columns.
pub fn is_known_schema(found: &Type) -> Result<bool> {
    let schema = schema()?;
    let columns = schema.get_fields();
    Ok(found.get_fields() == columns || found.get_fields() == &columns[..HISTOGRAM])
}

pub fn start_file() -> Result<SerializedFileWriter<Vec<u8>>> {
    let by = |column: usize| SortingColumn { column_idx: column as i32, descending: false, nulls_first: false };
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(3)?))
        .set_sorting_columns(Some([SERIES, TIME, FIELD].map(by).into()))
        // Readers find a series by each group's first and last, so those statistics must not be truncated.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_statistics_truncate_length(None)
        .set_column_statistics_enabled("labels".into(), EnabledStatistics::None)
        .set_column_statistics_enabled("value_string".into(), EnabledStatistics::None)
        .set_column_statistics_enabled("value_histogram".into(), EnabledStatistics::None)
        .set_column_dictionary_enabled("value_histogram".into(), false)
        .set_offset_index_disabled(true)
        // The dictionary must hold all of a group's distinct texts: repeated on each row, they could take gigabytes.
        .set_dictionary_page_size_limit(64 << 20)
        .set_column_dictionary_enabled("time".into(), false)
        .set_column_encoding("time".into(), Encoding::DELTA_BINARY_PACKED)
        .set_column_dictionary_enabled("value_int".into(), false)
        .set_column_encoding("value_int".into(), Encoding::DELTA_BINARY_PACKED)
        // A series' floats differ mostly in a few of their bytes, so the others compress to almost nothing.
        .set_column_dictionary_enabled("value_float".into(), false)
        .set_column_encoding("value_float".into(), Encoding::BYTE_STREAM_SPLIT);
    SerializedFileWriter::new(Vec::new(), Arc::new(schema()?), Arc::new(properties.build()))
}

/// Appends `group` to `file`. The columns are written in the order of the schema.
pub fn encode(group: &Group, file: &mut SerializedFileWriter<Vec<u8>>) -> Result<()> {
    let mut out = file.next_row_group()?;
    put_series(&mut out, group, |series| series.text().into())?;
    put_series(&mut out, group, |series| series.metric().into())?;
    put_series(&mut out, group, labels)?;

    let mut times = Vec::new();
    let mut fields = Vec::new();
    let mut values = Vec::new();
    // The rows of one field share one copy of its name.
    let mut names = foldhash::HashMap::<&str, ByteArray>::default();
    for (time, point) in group.iter().flat_map(|(_, columns)| columns.points()) {
        for (field, value) in point {
            let name = names.entry(field).or_insert_with(|| ByteArray::from(field));
            times.push(time);
            fields.push(name.clone());
            values.push(value);
        }
    }
    put::<Int64Type>(&mut out, &times, None)?;
    put::<ByteArrayType>(&mut out, &fields, None)?;

    put_values::<DoubleType>(&mut out, &values, |value| match value {
        Value::Float(float) => Some(*float),
        _ => None,
    })?;
    put_values::<Int64Type>(&mut out, &values, |value| match value {
        Value::Int(int) => Some(*int),
        _ => None,
    })?;
    put_values::<Int64Type>(&mut out, &values, |value| match value {
        Value::UInt(int) => Some(int.cast_signed()),
        _ => None,
    })?;
    put_values::<BoolType>(&mut out, &values, |value| match value {
        Value::Bool(flag) => Some(*flag),
        _ => None,
    })?;
    put_values::<ByteArrayType>(&mut out, &values, |value| match value {
        Value::Str(text) => Some(ByteArray::from(&**text)),
        _ => None,
    })?;
    put_values::<ByteArrayType>(&mut out, &values, |value| {
        serde_json::to_vec(&**value.histogram()?).ok().map(ByteArray::from)
    })?;
    out.close()?;
    Ok(())
}

/// Writes a column that has the same text on every row of a series.
fn put_series(
    out: &mut SerializedRowGroupWriter<Vec<u8>>,
    group: &Group,
    text_of: fn(&Series) -> String,
) -> Result<()> {
    let mut rows = Vec::new();
    for (series, columns) in group {
        let text = ByteArray::from(text_of(series).into_bytes());
        rows.extend(std::iter::repeat_n(text, columns.count()));
    }
    put::<ByteArrayType>(out, &rows, None)
}

/// Writes the column of one type of value. It is null on the rows for which `select` returns `None`.
fn put_values<T: DataType>(
    out: &mut SerializedRowGroupWriter<Vec<u8>>,
    rows: &[&Value],
    select: impl Fn(&Value) -> Option<T::T>,
) -> Result<()> {
    let mut values = Vec::new();
    let mut present = Vec::with_capacity(rows.len());
    for row in rows {
        let value = select(row);
        present.push(i16::from(value.is_some()));
        values.extend(value);
    }
    put::<T>(out, &values, Some(&present))
}

fn labels(series: &Series) -> String {
    serde_json::Value::from_iter(series.labels()).to_string()
}

fn put<T: DataType>(
    out: &mut SerializedRowGroupWriter<Vec<u8>>,
    values: &[T::T],
    present: Option<&[i16]>,
) -> Result<()> {
    let mut column = out.next_column()?.ok_or_else(|| parquet_error("the schema has too few columns"))?;
    column.typed::<T>().write_batch(values, present, None)?;
    column.close()
}

pub fn parquet_error(cause: &str) -> ParquetError {
    ParquetError::General(cause.into())
}

/// Decodes a row group from its `bytes`, which start at `offset` in the file.
pub fn decode(layout: &RowGroupMetaData, bytes: Bytes, offset: u64) -> Result<Group> {
    let decoder = ColumnDecoder { layout, bytes: Arc::new(FileSlice { bytes, offset }) };
    let mut values = vec![None; layout.num_rows().try_into()?];
    decoder.fill::<DoubleType>(FIRST_VALUE, &mut values, |float| Ok(Value::Float(float)))?;
    decoder.fill::<Int64Type>(FIRST_VALUE + 1, &mut values, |int| Ok(Value::Int(int)))?;
    decoder.fill::<Int64Type>(FIRST_VALUE + 2, &mut values, |int| Ok(Value::unsigned(int.cast_unsigned())))?;
    decoder.fill::<BoolType>(FIRST_VALUE + 3, &mut values, |flag| Ok(Value::Bool(flag)))?;
    decoder.fill::<ByteArrayType>(FIRST_VALUE + 4, &mut values, |text| {
        Ok(Value::Str(text.as_utf8()?.to_owned().into()))
    })?;
    if layout.num_columns() > HISTOGRAM {
        decoder.fill::<ByteArrayType>(HISTOGRAM, &mut values, |json| {
            let histogram = serde_json::from_slice(json.data()).map_err(|_| parquet_error("a histogram is invalid"))?;
            Ok(Value::Histogram(Arc::new(histogram)))
        })?;
    }

    let (series, _) = decoder.column::<ByteArrayType>(SERIES)?;
    let (times, _) = decoder.column::<Int64Type>(TIME)?;
    let (fields, _) = decoder.column::<ByteArrayType>(FIELD)?;
    let mut group = Group::new();
    for (((series, time), field), value) in series.iter().zip(times).zip(fields).zip(values) {
        if group.last().is_none_or(|(last, _)| last.text().as_bytes() != series.data()) {
            group.push((Series::from_text(series.as_utf8()?), Columns::default()));
        }
        if let Some((_, columns)) = group.last_mut() {
            columns.push(field.as_utf8()?, time, value.ok_or_else(|| parquet_error("a row has no value"))?);
        }
    }
    Ok(group)
}

struct ColumnDecoder<'a> {
    layout: &'a RowGroupMetaData,
    bytes: Arc<FileSlice>,
}

impl ColumnDecoder<'_> {
    /// Returns a column's values, and for an optional column a 1 for each row that has one and a 0 for each other.
    fn column<T: DataType>(&self, index: usize) -> Result<(Vec<T::T>, Vec<i16>)> {
        let column = self.layout.column(index);
        let rows = self.layout.num_rows().try_into()?;
        let pages = SerializedPageReader::new(self.bytes.clone(), column, rows, None)?;
        let mut reader = ColumnReaderImpl::<T>::new(column.column_descr_ptr(), Box::new(pages));
        let mut values = Vec::new();
        let mut present = Vec::new();
        let (rows_read, ..) = reader.read_records(rows, Some(&mut present), None, &mut values)?;
        if rows_read != rows {
            return Err(parquet_error("a column is short of rows"));
        }
        Ok((values, present))
    }

    /// Sets those of `rows` that have a value in the optional column at `index`.
    fn fill<T: DataType>(
        &self,
        index: usize,
        rows: &mut [Option<Value<'static>>],
        convert: impl Fn(T::T) -> Result<Value<'static>>,
    ) -> Result<()> {
        let (values, present) = self.column::<T>(index)?;
        let rows_with_value = rows.iter_mut().zip(present).filter(|(_, present)| *present == 1);
        for ((row, _), value) in rows_with_value.zip(values) {
            *row = Some(convert(value)?);
        }
        Ok(())
    }
}

/// A part of a file that is addressed by offsets in the whole file, as the Parquet reader expects.
struct FileSlice {
    bytes: Bytes,
    offset: u64,
}

impl FileSlice {
    fn relative(&self, start: u64) -> Result<u64> {
        start.checked_sub(self.offset).ok_or_else(|| parquet_error("a page is outside its row group"))
    }
}

impl Length for FileSlice {
    fn len(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl ChunkReader for FileSlice {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.bytes.get_read(self.relative(start)?)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.bytes.get_bytes(self.relative(start)?, length)
    }
}

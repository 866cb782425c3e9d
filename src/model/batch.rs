//! Points in flat buffers, so that adding one allocates nothing.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::histogram::Histogram;
use super::known::{Known, KnownSeries};
use super::labels::{WriteLabels, check_limits};
use super::series::{self, Label};
use super::{Columns, Invalid, STALE_BITS, Series, SeriesId, Shape, Value, excerpt, limits, wire};

/// The field of a point that has only one number, as Prometheus's samples do.
pub const SAMPLE_FIELD: &str = "value";

#[derive(Debug, Default)]
pub struct Batch {
    rows: Vec<Row>,
    series: String,
    /// The table of the rows that refer to a known series, and the bytes of those series' texts.
    known: Option<Arc<KnownSeries>>,
    known_bytes: usize,
    values: Vec<u8>,
    shapes: Vec<Shape>,
    shape_numbers: HashMap<Box<[u8]>, u32>,
    shape_bytes: usize,
    /// The index of the shape that has only the field `value`.
    sample_shape: Option<u32>,
    /// The field names of the point being drafted.
    draft_names: Vec<u8>,
    /// Two buffers that [`Self::rename_from`] reuses, so that labelling a point allocates nothing.
    label_scratch: [String; 2],
    dropped: usize,
    dropped_histograms: usize,
    /// False if no row has ever had a histogram, which spares looking for them.
    may_have_histograms: bool,
}

/// How many points had a histogram, dropped ones included, and how many are stored with wider buckets than were sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HistogramCounts {
    pub all: usize,
    pub lowered: usize,
}

/// What became of the histograms that a point was sent with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Histograms {
    None,
    Kept,
    Lowered,
}

/// What becomes of a point in [`Batch::rename_from`].
pub enum Renamed {
    Same,
    /// It belongs to the series whose text has been written out.
    To(SeriesId),
    Dropped,
}

/// One point of a batch. Its ranges refer to the batch's buffers.
#[derive(Clone, Debug)]
pub struct Row {
    pub id: SeriesId,
    /// Nanoseconds since the epoch; meaningless while `timed` is false.
    pub time: i64,
    pub timed: bool,
    /// The line or sample that it came from, counted from 1.
    pub position: u32,
    series: SeriesPlace,
    values: Range<u32>,
    shape: u32,
    histograms: Histograms,
}

#[derive(Clone, Debug)]
enum SeriesPlace {
    Text(Range<u32>),
    Known(u32),
}

/// One point, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct Point<'a> {
    pub id: SeriesId,
    /// The series' canonical text.
    pub series: &'a str,
    /// The series' table and its number there, if it is a known series.
    pub known: Option<(&'a Arc<KnownSeries>, u32)>,
    pub time: i64,
    pub shape: &'a Shape,
    /// Encoded values, one for each of the shape's names.
    pub values: &'a [u8],
}

impl Batch {
    /// A batch with room for the points of about `bytes` of text. Growing the buffers would copy the points twice.
    pub fn for_input(bytes: usize) -> Self {
        Self {
            rows: Vec::with_capacity(bytes / size_of::<Row>() / 2),
            series: String::with_capacity(bytes / 2),
            values: Vec::with_capacity(bytes / 4),
            ..Self::default()
        }
    }

    /// The points of one series' sorted columns.
    pub fn of_columns(series: &Series, columns: &Columns) -> Result<Self, Invalid> {
        let mut batch = Self::default();
        for (time, fields) in columns.points() {
            // Merged writes may have given an instant more fields than one point may have.
            for fields in fields.chunks(limits::FIELDS) {
                let mut draft = batch.draft();
                draft.canonical_series(series.text());
                for (name, value) in fields {
                    draft.field(name, value)?;
                }
                draft.finish(Some(time), 0)?;
            }
        }
        Ok(batch)
    }

    /// Shrinks each buffer that is mostly empty, because [`Self::bytes`] does not count spare capacity.
    pub fn trim(&mut self) {
        if self.rows.capacity() > 2 * self.rows.len() {
            self.rows.shrink_to_fit();
        }
        if self.series.capacity() > 2 * self.series.len() {
            self.series.shrink_to_fit();
        }
        if self.values.capacity() > 2 * self.values.len() {
            self.values.shrink_to_fit();
        }
    }

    /// Starts a point. Dropping the draft unfinished leaves the batch as it was.
    #[inline]
    pub fn draft(&mut self) -> Draft<'_> {
        self.draft_names.clear();
        Draft {
            series_start: self.series.len(),
            values_start: self.values.len(),
            fields: 0,
            known: None,
            histograms: Histograms::None,
            batch: self,
        }
    }

    /// Adds a point whose only field is the float `value`. It is quicker than a draft.
    #[inline(always)]
    pub fn add_sample(&mut self, series: Known, time: i64, value: f64, position: u32) -> Result<(), Invalid> {
        let Some(shape) = self.sample_shape.filter(|_| self.refers_to(series.table)) else {
            return self.add_first_sample(series, time, value, position);
        };
        let start = self.values.len() as u32;
        self.values.extend_from_slice(&Value::encoded_float(value));
        self.known_bytes += series.entry.text.len();
        self.rows.push(Row {
            id: series.entry.id,
            time,
            timed: true,
            position,
            series: SeriesPlace::Known(series.number),
            values: start..self.values.len() as u32,
            shape,
            histograms: Histograms::None,
        });
        Ok(())
    }

    #[cold]
    fn add_first_sample(&mut self, series: Known, time: i64, value: f64, position: u32) -> Result<(), Invalid> {
        let mut draft = self.draft();
        draft.known_series(series);
        draft.field(SAMPLE_FIELD, &Value::Float(value))?;
        draft.finish(Some(time), position)?;
        self.sample_shape = self.rows.last().map(|row| row.shape);
        Ok(())
    }

    #[inline(always)]
    fn refers_to(&self, table: &Arc<KnownSeries>) -> bool {
        self.known.as_ref().is_some_and(|own| Arc::ptr_eq(own, table))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Roughly the memory that its points take, or will take once known series are written out in full.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.rows.len() * size_of::<Row>() + self.series.len() + self.known_bytes + self.values.len() + self.shape_bytes
    }

    pub fn histogram_counts(&self) -> HistogramCounts {
        if !self.may_have_histograms {
            return HistogramCounts::default();
        }
        let count_from = |least| self.rows.iter().filter(|row| row.histograms >= least).count();
        HistogramCounts {
            all: count_from(Histograms::Kept) + self.dropped_histograms,
            lowered: count_from(Histograms::Lowered),
        }
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// For admission, which assigns times and removes the points that it refuses.
    pub fn rows_mut(&mut self) -> &mut Vec<Row> {
        &mut self.rows
    }

    /// How many points [`Self::rename_from`] has dropped.
    #[inline]
    pub fn dropped(&self) -> usize {
        self.dropped
    }

    /// Gives `labels`, which have no pending database, to the rows from `first` on. If one of them then exceeds a
    /// limit, all of them are removed.
    pub fn label_from(&mut self, first: usize, labels: &WriteLabels) -> Result<(), Invalid> {
        self.rename_from(first, |_, sent, series, scratch| {
            series.push_str(sent);
            labels.apply(series, scratch);
            check_limits(series)?;
            Ok(Renamed::To(SeriesId::of(series)))
        })
    }

    /// Calls `rename` for each row from `first` on, with its series' id and text, an empty buffer for the new text, and
    /// a spare one. If it fails for one of the rows, all of them are removed.
    #[inline]
    pub fn rename_from(
        &mut self,
        first: usize,
        mut rename: impl FnMut(SeriesId, &str, &mut String, &mut String) -> Result<Renamed, Invalid>,
    ) -> Result<(), Invalid> {
        let mut kept = first;
        for index in first..self.rows.len() {
            let row = &self.rows[index];
            let [series, scratch] = &mut self.label_scratch;
            series.clear();
            match rename(row.id, text_at(&row.series, &self.series, self.known.as_deref()), series, scratch) {
                Ok(Renamed::Same) => {}
                Ok(Renamed::To(id)) => {
                    self.release_series(index);
                    let start = self.series.len() as u32;
                    self.series.push_str(&self.label_scratch[0]);
                    self.rows[index].series = SeriesPlace::Text(start..self.series.len() as u32);
                    self.rows[index].id = id;
                }
                Ok(Renamed::Dropped) => {
                    self.dropped_histograms += usize::from(self.rows[index].histograms != Histograms::None);
                    self.release_series(index);
                    continue;
                }
                Err(invalid) => {
                    self.rows.truncate(first);
                    return Err(invalid);
                }
            }
            self.rows.swap(kept, index);
            kept += 1;
        }
        self.dropped += self.rows.len() - kept;
        self.rows.truncate(kept);
        Ok(())
    }

    /// Gives back the room of a row's series, where that is possible.
    fn release_series(&mut self, index: usize) {
        match &self.rows[index].series {
            SeriesPlace::Text(old) if old.end as usize == self.series.len() => self.series.truncate(old.start as usize),
            SeriesPlace::Text(_) => {}
            known => self.known_bytes -= text_at(known, "", self.known.as_deref()).len(),
        }
    }

    #[inline(always)]
    pub fn point(&self, row: &Row) -> Point<'_> {
        Point {
            id: row.id,
            series: text_at(&row.series, &self.series, self.known.as_deref()),
            known: match row.series {
                SeriesPlace::Known(number) => self.known.as_ref().map(|table| (table, number)),
                SeriesPlace::Text(_) => None,
            },
            time: row.time,
            shape: &self.shapes[row.shape as usize],
            values: &self.values[row.values.start as usize..row.values.end as usize],
        }
    }

    pub fn points(&self) -> impl Iterator<Item = Point<'_>> {
        self.rows.iter().map(|row| self.point(row))
    }

    /// The draft's index in `shapes`, to which a new shape is added. `None` if the draft has no field.
    #[inline(always)]
    fn intern_draft_shape(&mut self) -> Option<u32> {
        match self.rows.last() {
            Some(last) if self.shapes[last.shape as usize].encoded() == self.draft_names => Some(last.shape),
            _ => self.find_or_add_draft_shape(),
        }
    }

    fn find_or_add_draft_shape(&mut self) -> Option<u32> {
        if let Some(&number) = self.shape_numbers.get(&self.draft_names[..]) {
            return Some(number);
        }
        let shape = Shape::decode(&self.draft_names).ok().filter(|shape| shape.len() > 0)?;
        let number = self.shapes.len() as u32;
        self.shape_bytes += shape.heap_bytes();
        self.shape_numbers.insert(shape.encoded().into(), number);
        self.shapes.push(shape);
        Some(number)
    }
}

#[inline(always)]
fn text_at<'a>(place: &SeriesPlace, texts: &'a str, known: Option<&'a KnownSeries>) -> &'a str {
    match place {
        SeriesPlace::Text(range) => &texts[range.start as usize..range.end as usize],
        SeriesPlace::Known(number) => {
            known.and_then(|table| table.entry(*number as usize)).map_or("", |entry| &entry.text)
        }
    }
}

/// A point under construction: name its series once, add its fields, then finish it.
pub struct Draft<'a> {
    batch: &'a mut Batch,
    series_start: usize,
    values_start: usize,
    fields: usize,
    /// The id and the number of its series, if that is known.
    known: Option<(SeriesId, u32)>,
    histograms: Histograms,
}

impl Draft<'_> {
    /// Names the point's series. It sorts `labels` in place.
    pub fn series(&mut self, metric: &str, labels: &mut [Label]) -> Result<(), Invalid> {
        series::write_canonical(&mut self.batch.series, metric, labels)
    }

    /// Takes the series straight from the front of a line (`cpu,host=a ...`) when it needs no sorting or escaping,
    /// and returns its length. On `None`, nothing was taken.
    #[inline]
    pub fn plain_series(&mut self, line: &str) -> Option<usize> {
        let length = series::plain_prefix(line.as_bytes())?;
        self.batch.series.push_str(&line[..length]);
        Some(length)
    }

    /// Names the point's series by a canonical text that has been validated already.
    #[inline]
    pub fn canonical_series(&mut self, text: &str) {
        self.batch.series.push_str(text);
    }

    #[inline]
    pub fn known_series(&mut self, series: Known) {
        self.batch.known.get_or_insert_with(|| series.table.clone());
        if self.batch.refers_to(series.table) {
            self.batch.known_bytes += series.entry.text.len();
            self.known = Some((series.entry.id, series.number));
        } else {
            self.canonical_series(&series.entry.text);
        }
    }

    /// The canonical text of the point's series, unless that is a known one.
    pub fn series_text(&self) -> &str {
        &self.batch.series[self.series_start..]
    }

    /// Adds a field. If two fields have the same name, the later one wins.
    #[inline(always)]
    pub fn field(&mut self, name: &str, value: &Value) -> Result<(), Invalid> {
        series::check_name("field", name)?;
        self.fields += 1;
        if self.fields > limits::FIELDS {
            return Err(Invalid::ManyFields);
        }
        match value {
            Value::Str(text) if text.len() > limits::STRING_BYTES => return Err(Invalid::LongString(excerpt(name))),
            Value::Histogram(histogram) => self.put_histogram(histogram)?,
            _ => value.encode(&mut self.batch.values),
        }
        wire::put_bytes(&mut self.batch.draft_names, name.as_bytes());
        Ok(())
    }

    /// The end of a series is stored as one marker, whether the series had floats or histograms.
    #[inline(never)]
    fn put_histogram(&mut self, sent: &Histogram) -> Result<(), Invalid> {
        let mut outcome = Histograms::Kept;
        if sent.is_stale() {
            Value::Float(f64::from_bits(STALE_BITS)).encode(&mut self.batch.values);
        } else {
            let storable = sent.clone().into_storable()?;
            if storable.schema < sent.schema {
                outcome = Histograms::Lowered;
            }
            Value::Histogram(Arc::new(storable)).encode(&mut self.batch.values);
        }
        self.histograms = self.histograms.max(outcome);
        self.batch.may_have_histograms = true;
        Ok(())
    }

    /// Adds the point to the batch. `time` is in nanoseconds; if it is `None`, admission assigns the server's time.
    #[inline(always)]
    pub fn finish(mut self, time: Option<i64>, position: u32) -> Result<(), Invalid> {
        let batch = &mut *self.batch;
        let shape = batch.intern_draft_shape().ok_or(Invalid::NoField)?;
        let (id, series) = match self.known {
            Some((id, number)) => (id, SeriesPlace::Known(number)),
            None => {
                let id = SeriesId::of(&batch.series[self.series_start..]);
                (id, SeriesPlace::Text(self.series_start as u32..batch.series.len() as u32))
            }
        };
        batch.rows.push(Row {
            id,
            time: time.unwrap_or_default(),
            timed: time.is_some(),
            position,
            series,
            values: self.values_start as u32..batch.values.len() as u32,
            shape,
            histograms: self.histograms,
        });
        // Dropping the draft truncates the buffers to these offsets, so move them past the finished point.
        self.series_start = batch.series.len();
        self.values_start = batch.values.len();
        Ok(())
    }
}

impl Drop for Draft<'_> {
    #[inline]
    fn drop(&mut self) {
        self.batch.series.truncate(self.series_start);
        self.batch.values.truncate(self.values_start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_buffer_does_not_keep_the_others_from_being_trimmed() {
        let mut batch = Batch::for_input(40_000);
        batch.values = vec![0; 40_000];
        batch.trim();
        assert_eq!([batch.rows.capacity(), batch.series.capacity(), batch.values.len()], [0, 0, 40_000]);
    }
}

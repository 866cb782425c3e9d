//! Prometheus remote write, versions 1.0 and 2.0. A sample is a point with the field `value`, a float or a histogram.

mod metadata;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::budget::ExpansionBudget;
use super::protobuf::{Field, Fields, walk};
use super::{Parser, native_histogram};
use crate::model::known::{Key, Known, KnownSeries, Lookup, Spelling};
use crate::model::time::{self, MILLISECOND, Unit};
use crate::model::wire::{self, Cursor, Damaged};
use crate::model::{Batch, RawLabel, Refusal, SAMPLE_FIELD, Series, Value, limits};

// Protobuf field numbers: of a request,
const SERIES_V1: u64 = 1;
const SERIES_V2: u64 = 5;
const SYMBOLS: u64 = 4;
// of a series,
pub(super) const LABELS: u64 = 1;
pub(super) const SAMPLES: u64 = 2;
pub(super) const HISTOGRAMS_V1: u64 = 4;
// of a label in version 1.0,
pub(super) const LABEL_NAME: u64 = 1;
pub(super) const LABEL_VALUE: u64 = 2;
// and of a sample.
pub(super) const SAMPLE_VALUE: u64 = 1;
pub(super) const SAMPLE_TIME: u64 = 2;

// The bytes that start some of those fields.
const SERIES_V1_KEY: u8 = 0x0a;
const SAMPLE_KEY: u8 = 0x12;
const VALUE_KEY: u8 = 0x09;
const TIME_KEY: u8 = 0x10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

/// The field numbers in which the versions differ.
struct Numbers {
    series: u64,
    exemplars: u64,
    histograms: u64,
}

impl Version {
    /// Whether a series' field with this number is a float or a histogram.
    #[inline]
    fn is_sample(self, number: u64) -> bool {
        number == SAMPLES || number == self.numbers().histograms
    }

    fn numbers(self) -> Numbers {
        match self {
            Self::One => Numbers { series: SERIES_V1, exemplars: 3, histograms: HISTOGRAMS_V1 },
            Self::Two => Numbers { series: SERIES_V2, exemplars: 4, histograms: 3 },
        }
    }
}

/// A request in which neither the outer message nor any series is damaged.
#[derive(Debug)]
pub struct WriteRequest<'a> {
    body: &'a [u8],
    version: Version,
    /// Where in the body each symbol starts, and its length. This takes half the memory of a slice.
    symbols: Vec<(u32, u32)>,
    has_metadata_list: bool,
    /// How many exemplars the request has. They are not stored.
    pub exemplars: usize,
}

impl<'a> WriteRequest<'a> {
    pub fn new(body: &'a [u8], version: Version) -> Result<Self, Damaged> {
        let series_number = version.numbers().series;
        let mut request = Self { body, version, symbols: Vec::new(), has_metadata_list: false, exemplars: 0 };
        walk(body, |number, field| match (number, field, version) {
            (_, Field::Bytes(series), _) if number == series_number => request.check_series(series),
            (SYMBOLS, Field::Bytes(symbol), Version::Two) => request.add_symbol(symbol),
            (metadata::METADATA_V1, _, Version::One) => {
                request.has_metadata_list = true;
                Ok(())
            }
            // A request of the other version would otherwise pass for an empty one.
            (SERIES_V2, _, Version::One) => Err(Damaged("it is in version 2.0, but its Content-Type does not say so")),
            (SERIES_V1, _, Version::Two) => Err(Damaged("it is in version 1.0, but its Content-Type says 2.0")),
            _ if number == series_number => Err(Damaged("a series is not a message")),
            _ => Ok(()),
        })?;
        Ok(request)
    }

    /// Fails if a series is damaged, and counts its exemplars.
    #[inline]
    fn check_series(&mut self, series: &[u8]) -> Result<(), Damaged> {
        let numbers = self.version.numbers();
        walk(series, |number, _| {
            self.exemplars += usize::from(number == numbers.exemplars);
            Ok(())
        })
    }

    /// `symbol` is a part of the body.
    #[inline]
    fn add_symbol(&mut self, symbol: &[u8]) -> Result<(), Damaged> {
        // An empty symbol takes two bytes of the body and eight of the table, so their number needs a bound.
        if self.symbols.len() >= self.body.len() / 4 + 16 {
            return Err(Damaged("most of its symbols are empty"));
        }
        let start = symbol.as_ptr().addr() - self.body.as_ptr().addr();
        self.symbols.push((start as u32, symbol.len() as u32));
        Ok(())
    }

    pub fn parser(&'a self, known: &'a Arc<KnownSeries>) -> RemoteWriteParser<'a> {
        RemoteWriteParser {
            request: self,
            rest: Fields(self.body),
            samples: Fields::default(),
            labels: SeriesLabels::default(),
            known: Lookup::new(known),
            series: CurrentSeries::New,
            text: String::new(),
            symbols: Vec::new(),
            position: 0,
            budget: ExpansionBudget::default(),
        }
    }

    #[inline]
    fn symbol(&self, number: u64) -> Result<&'a [u8], Damaged> {
        let place = usize::try_from(number).ok().and_then(|number| self.symbols.get(number));
        let &(start, length) = place.ok_or(Damaged("a label refers to a symbol that is not there"))?;
        Ok(&self.body[start as usize..][..length as usize])
    }
}

#[derive(Clone, Debug)]
pub struct RemoteWriteParser<'a> {
    request: &'a WriteRequest<'a>,
    /// What is left of the request.
    rest: Fields<'a>,
    /// What is left of the current series.
    samples: Fields<'a>,
    labels: SeriesLabels<'a>,
    known: Lookup<'a>,
    series: CurrentSeries<'a>,
    /// The canonical text of the current series, if that is new.
    text: String,
    /// A buffer in which the current series' symbols are joined.
    symbols: Vec<u8>,
    position: u32,
    budget: ExpansionBudget,
}

#[derive(Clone, Debug)]
enum CurrentSeries<'a> {
    Known(Known<'a>),
    /// The table of known series has not taken it.
    New,
    /// Each of its samples is refused for this cause.
    Invalid(Refusal),
}

impl<'a> RemoteWriteParser<'a> {
    /// The quick path, for a known series with one sample, as nearly all are. On `None` it has taken nothing.
    #[inline(always)]
    fn next_known_sample(&mut self, batch: &mut Batch) -> Option<()> {
        if !self.samples.0.is_empty() || self.request.version != Version::One || self.budget.is_spent() {
            return None;
        }
        let mut input = Cursor(self.rest.0.strip_prefix(&[SERIES_V1_KEY])?);
        let (labels, millis, value) = split_last_sample(input.bytes().ok()?)?;
        // Only whole lists of labels are ever known, so if these bytes are, the sample is all that follows them.
        let series = self.known.find(self.known.key(Spelling::RemoteWriteLabels, labels))?;
        let position = self.position.saturating_add(1);
        batch.add_sample(series, millis * MILLISECOND, value, position).ok()?;
        self.position = position;
        self.rest = Fields(input.0);
        self.budget.spend(series.entry.text.len());
        Some(())
    }

    #[inline]
    fn start_series(&mut self, series: &'a [u8]) {
        let key = split_labels(series).and_then(|(labels, rest)| {
            self.samples = Fields(rest);
            self.key_of(labels)
        });
        self.series = match key.and_then(|key| self.known.find(key)) {
            Some(entry) => CurrentSeries::Known(entry),
            None => self.start_new_series(series, key),
        };
    }

    /// `None` if the labels are not spelled in the usual way, or are damaged.
    #[inline]
    fn key_of(&mut self, labels: &[u8]) -> Option<Key> {
        match self.request.version {
            Version::One => Some(self.known.key(Spelling::RemoteWriteLabels, labels)),
            Version::Two => self.key_of_symbols(labels),
        }
    }

    /// A symbol has another number in each request, so the key is made from the symbols themselves.
    fn key_of_symbols(&mut self, labels: &[u8]) -> Option<Key> {
        self.symbols.clear();
        for packed in Fields(labels).repeated(LABELS) {
            let mut references = Cursor(packed);
            while !references.is_empty() {
                let symbol = self.request.symbol(references.uint().ok()?).ok()?;
                if self.symbols.len() + symbol.len() > limits::SERIES_BYTES {
                    return None;
                }
                wire::put_bytes(&mut self.symbols, symbol);
            }
        }
        self.budget.spend(self.symbols.len());
        Some(self.known.key(Spelling::RemoteWriteSymbols, &self.symbols))
    }

    #[inline(never)]
    fn start_new_series(&mut self, series: &'a [u8], key: Option<Key>) -> CurrentSeries<'a> {
        if let Err(refusal) = self.make_text(series) {
            return CurrentSeries::Invalid(refusal);
        }
        key.and_then(|key| self.known.remember(key, &self.text)).map_or(CurrentSeries::New, CurrentSeries::Known)
    }

    #[inline]
    fn make_text(&mut self, series: &'a [u8]) -> Result<(), Refusal> {
        self.read_labels(series)
            .map_err(|damage| Refusal::malformed(0, format!("its labels are damaged: {damage}")))?;
        let metric = self.labels.metric.ok_or_else(|| Refusal::malformed(0, "its series has no __name__ label"))?;
        let labels = &mut self.labels.others;
        let label_bytes: usize = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.budget.spend(metric.len() + label_bytes);
        Series::text_from_bytes(&mut self.text, metric, labels).map_err(|invalid| invalid.at(0))
    }

    /// Fills `labels`, and points `samples` at the series' first sample, so that the labels are not walked twice.
    #[inline]
    fn read_labels(&mut self, series: &'a [u8]) -> Result<(), Damaged> {
        self.labels.clear();
        // If a label is damaged, the samples must still be found, so that each can be refused.
        self.samples = Fields(series);
        let mut fields = Fields(series);
        let mut from_first_sample = None;
        loop {
            let from_here = fields;
            let Some((number, field)) = fields.next() else { break };
            match (number, field, self.request.version) {
                (LABELS, Field::Bytes(label), Version::One) => {
                    let (name, value) = read_label(label)?;
                    self.labels.add(name, value)?;
                }
                (LABELS, Field::Bytes(packed), Version::Two) => {
                    let mut references = Cursor(packed);
                    while !references.is_empty() {
                        let symbol = self.request.symbol(references.uint()?)?;
                        self.labels.add_symbol(symbol)?;
                    }
                }
                (LABELS, Field::Varint(reference), Version::Two) => {
                    let symbol = self.request.symbol(reference)?;
                    self.labels.add_symbol(symbol)?;
                }
                _ if from_first_sample.is_none() && self.request.version.is_sample(number) => {
                    from_first_sample = Some(from_here)
                }
                _ => {}
            }
        }
        self.samples = from_first_sample.unwrap_or_default();
        if self.labels.unpaired_name.is_some() {
            return Err(Damaged("a label has a name and no value"));
        }
        Ok(())
    }

    #[inline]
    fn add_sample(&mut self, sample: &[u8], batch: &mut Batch) -> Result<(), Refusal> {
        let position = self.position;
        if let CurrentSeries::Invalid(refusal) = &self.series {
            return Err(Refusal { position, ..refusal.clone() });
        }
        let malformed = |cause: String| Refusal::malformed(position, cause);
        let (millis, value) = read_sample(sample).map_err(|damage| malformed(format!("it is damaged: {damage}")))?;
        let time = time::from_count(millis, Some(Unit::Milliseconds)).map_err(|error| malformed(error.to_string()))?;
        if let CurrentSeries::Known(series) = self.series {
            self.budget.spend(series.entry.text.len());
            return batch.add_sample(series, time, value, position).map_err(|invalid| invalid.at(position));
        }
        self.budget.spend(self.text.len());
        let mut draft = batch.draft();
        draft.canonical_series(&self.text);
        draft.field("value", &Value::Float(value)).map_err(|invalid| invalid.at(position))?;
        draft.finish(Some(time), position).map_err(|invalid| invalid.at(position))
    }

    #[inline(never)]
    fn add_histogram(&mut self, sample: &[u8], batch: &mut Batch) -> Result<(), Refusal> {
        let position = self.position;
        let mut draft = batch.draft();
        match &self.series {
            CurrentSeries::Invalid(refusal) => return Err(Refusal { position, ..refusal.clone() }),
            CurrentSeries::Known(series) => {
                self.budget.spend(series.entry.text.len());
                draft.known_series(*series);
            }
            CurrentSeries::New => {
                self.budget.spend(self.text.len());
                draft.canonical_series(&self.text);
            }
        }
        let (millis, histogram) = native_histogram::read_sample(sample).map_err(|error| error.at(position))?;
        let time = time::from_count(millis, Some(Unit::Milliseconds));
        let time = time.map_err(|error| Refusal::malformed(position, error.to_string()))?;
        draft.field(SAMPLE_FIELD, &Value::Histogram(Arc::new(histogram))).map_err(|invalid| invalid.at(position))?;
        draft.finish(Some(time), position).map_err(|invalid| invalid.at(position))
    }

    #[inline(never)]
    fn next_sample(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let version = self.request.version;
        let (number, sample) = loop {
            if let Err(refusal) = self.budget.check(self.position.saturating_add(1)) {
                self.stop();
                return Some(Err(refusal));
            }
            match self.samples.next() {
                Some((number, Field::Bytes(sample))) if version.is_sample(number) => break (number, sample),
                Some(_) => continue,
                None => {}
            }
            let series = self.rest.find_bytes(version.numbers().series)?;
            self.start_series(series);
        };
        self.position = self.position.saturating_add(1);
        Some(if number == SAMPLES { self.add_sample(sample, batch) } else { self.add_histogram(sample, batch) })
    }

    /// Gives up on the rest of the request.
    fn stop(&mut self) {
        self.rest = Fields::default();
        self.samples = Fields::default();
        // A spent budget would be reported again by every later call.
        self.budget = ExpansionBudget::default();
    }
}

/// The labels of one series, as they are being read.
#[derive(Clone, Debug, Default)]
struct SeriesLabels<'a> {
    /// The value of `__name__`.
    metric: Option<&'a [u8]>,
    others: Vec<RawLabel<'a>>,
    /// In version 2.0, a name whose value has yet to come.
    unpaired_name: Option<&'a [u8]>,
}

impl<'a> SeriesLabels<'a> {
    #[inline]
    fn clear(&mut self) {
        self.metric = None;
        self.others.clear();
        self.unpaired_name = None;
    }

    #[inline]
    fn add(&mut self, name: &'a [u8], value: &'a [u8]) -> Result<(), Damaged> {
        // To Prometheus, an empty label is no label.
        if value.is_empty() {
            return Ok(());
        }
        if name == b"__name__" {
            if self.metric.is_some() {
                return Err(Damaged("__name__ appears twice"));
            }
            self.metric = Some(value);
        } else if self.others.len() <= limits::LABELS {
            // One label past the limit is enough to have the series refused.
            self.others.push((name, value));
        }
        Ok(())
    }

    /// Version 2.0 refers to names and values by turns.
    #[inline]
    fn add_symbol(&mut self, symbol: &'a [u8]) -> Result<(), Damaged> {
        if let Some(name) = self.unpaired_name.take() {
            return self.add(name, symbol);
        }
        self.unpaired_name = Some(symbol);
        Ok(())
    }
}

/// Splits a sample off the end of a series, if one is there in the usual form: a value unless that is zero, and a time
/// of six bytes, which covers the years from 1971 to 2109. Returns the bytes before it, its time and its value.
#[inline(always)]
fn split_last_sample(series: &[u8]) -> Option<(&[u8], i64, f64)> {
    let (front, time) = series.split_last_chunk::<6>()?;
    let (front, value) = match front {
        [front @ .., SAMPLE_KEY, 16, VALUE_KEY, a, b, c, d, e, f, g, h, TIME_KEY] => {
            (front, f64::from_le_bytes([*a, *b, *c, *d, *e, *f, *g, *h]))
        }
        [front @ .., SAMPLE_KEY, 7, TIME_KEY] => (front, 0.0),
        _ => return None,
    };
    let mut input = Cursor(time);
    let millis = input.uint().ok()?;
    input.is_empty().then_some((front, millis as i64, value))
}

/// A series' label fields, and all that follows them. `None` if it has other fields among its labels.
#[inline(always)]
fn split_labels(series: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = Fields(series);
    let mut rest = series;
    while let Some((LABELS, field)) = fields.next() {
        let Field::Bytes(_) = field else { return None };
        rest = fields.0;
    }
    let has_later_label = fields.any(|(number, _)| number == LABELS);
    (!has_later_label).then(|| series.split_at(series.len() - rest.len()))
}

/// A sample's time in milliseconds, and its value.
#[inline(always)]
fn read_sample(sample: &[u8]) -> Result<(i64, f64), Damaged> {
    let mut millis = 0;
    let mut bits = 0;
    walk(sample, |number, field| {
        match (number, field) {
            (SAMPLE_VALUE, Field::Fixed64(value)) => bits = value,
            (SAMPLE_TIME, Field::Varint(time)) => millis = time as i64,
            (SAMPLE_VALUE | SAMPLE_TIME, _) => return Err(Damaged("a field has the wrong type")),
            _ => {}
        }
        Ok(())
    })?;
    Ok((millis, f64::from_bits(bits)))
}

#[inline(always)]
fn read_label(label: &[u8]) -> Result<RawLabel<'_>, Damaged> {
    let mut name: &[u8] = &[];
    let mut value: &[u8] = &[];
    walk::<Damaged>(label, |number, field| {
        match (number, field) {
            (LABEL_NAME, Field::Bytes(bytes)) => name = bytes,
            (LABEL_VALUE, Field::Bytes(bytes)) => value = bytes,
            _ => {}
        }
        Ok(())
    })?;
    Ok((name, value))
}

impl Parser for RemoteWriteParser<'_> {
    const ITEM: &'static str = "sample";

    #[inline(always)]
    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        match self.next_known_sample(batch) {
            Some(()) => Some(Ok(())),
            None => self.next_sample(batch),
        }
    }
}

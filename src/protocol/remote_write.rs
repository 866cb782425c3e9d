//! Prometheus remote write, versions 1.0 and 2.0. A sample is a point with the float field `value`.

#[cfg(test)]
mod tests;

use super::Parser;
use super::allowance::Allowance;
use super::protobuf::{Field, Fields, walk};
use crate::model::time::{self, Unit};
use crate::model::wire::{Cursor, Damaged};
use crate::model::{Batch, RawLabel, Refusal, Series, Value, limits};

const LABELS: u64 = 1;
const SAMPLES: u64 = 2;
const SYMBOLS: u64 = 4;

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
    fn numbers(self) -> Numbers {
        match self {
            Self::One => Numbers { series: 1, exemplars: 3, histograms: 4 },
            Self::Two => Numbers { series: 5, exemplars: 4, histograms: 3 },
        }
    }
}

/// A request whose series are whole.
#[derive(Debug)]
pub struct WriteRequest<'a> {
    body: &'a [u8],
    version: Version,
    /// Where in the body each symbol starts, and its length: half the size of a slice.
    symbols: Vec<(u32, u32)>,
    /// Neither is stored.
    pub histograms: usize,
    pub exemplars: usize,
}

impl<'a> WriteRequest<'a> {
    pub fn new(body: &'a [u8], version: Version) -> Result<Self, Damaged> {
        let (numbers, mut request) =
            (version.numbers(), Self { body, version, symbols: Vec::new(), histograms: 0, exemplars: 0 });
        walk(body, |number, field| match (number, field, version) {
            (_, Field::Bytes(series), _) if number == numbers.series => walk(series, |number, _| {
                request.histograms += usize::from(number == numbers.histograms);
                request.exemplars += usize::from(number == numbers.exemplars);
                Ok(())
            }),
            (SYMBOLS, Field::Bytes(_), Version::Two) if request.symbols.len() >= body.len() / 4 + 16 => {
                Err(Damaged("most of its symbols are empty"))
            }
            (SYMBOLS, Field::Bytes(symbol), Version::Two) => {
                let start = symbol.as_ptr().addr() - body.as_ptr().addr();
                request.symbols.push((start as u32, symbol.len() as u32));
                Ok(())
            }
            // Each would otherwise pass for an empty request of the other version.
            (5, _, Version::One) => Err(Damaged("it is in version 2.0, but its Content-Type does not say so")),
            (1, _, Version::Two) => Err(Damaged("it is in version 1.0, but its Content-Type says 2.0")),
            _ if number == numbers.series => Err(Damaged("a series is not a message")),
            _ => Ok(()),
        })?;
        Ok(request)
    }

    pub fn parser(&'a self) -> RemoteWriteParser<'a> {
        RemoteWriteParser {
            request: self,
            rest: Fields(self.body),
            samples: Fields::default(),
            labels: Vec::new(),
            series: String::new(),
            fault: None,
            position: 0,
            allowance: Allowance::default(),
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
    rest: Fields<'a>,
    /// What is left of the current series.
    samples: Fields<'a>,
    labels: Vec<RawLabel<'a>>,
    /// Its canonical text, unless it has a fault, for which each of its samples is refused.
    series: String,
    fault: Option<Refusal>,
    position: u32,
    allowance: Allowance,
}

impl<'a> RemoteWriteParser<'a> {
    #[inline]
    fn start_series(&mut self, series: &'a [u8]) -> Result<(), Refusal> {
        let metric = self.read_labels(series);
        let metric = metric.map_err(|damage| Refusal::malformed(0, format!("its labels are damaged: {damage}")))?;
        let metric = metric.ok_or_else(|| Refusal::malformed(0, "its series has no __name__ label"))?;
        self.allowance
            .spend(self.labels.iter().fold(metric.len(), |sum, (name, value)| sum + name.len() + value.len()));
        Series::spell(&mut self.series, metric, &mut self.labels).map_err(|invalid| invalid.at(0))
    }

    /// Returns the metric name, and leaves `samples` at the first sample.
    #[inline]
    fn read_labels(&mut self, series: &'a [u8]) -> Result<Option<&'a [u8]>, Damaged> {
        let (request, labels, mut metric) = (self.request, &mut self.labels, None);
        labels.clear();
        let mut add = |name: &'a [u8], value: &'a [u8]| match name {
            // To Prometheus, an empty label is no label.
            _ if value.is_empty() => Ok(()),
            b"__name__" => metric.replace(value).map_or(Ok(()), |_| Err(Damaged("__name__ appears twice"))),
            _ => {
                labels.extend((labels.len() <= limits::LABELS).then_some((name, value)));
                Ok(())
            }
        };
        let mut half_pair = None;
        let mut refer = |number: u64| -> Result<_, Damaged> {
            let symbol = request.symbol(number)?;
            Ok(half_pair.take().map(|name| (name, symbol)).or_else(|| half_pair.replace(symbol).and(None)))
        };
        let (mut fields, mut before, mut samples) = (Fields(series), Fields(series), None);
        self.samples = fields;
        while let Some(field) = fields.next() {
            match (field, request.version) {
                ((LABELS, Field::Bytes(label)), Version::One) => {
                    let (name, value) = read_label(label)?;
                    add(name, value)?;
                }
                ((LABELS, Field::Bytes(packed)), Version::Two) => {
                    let mut numbers = Cursor(packed);
                    while !numbers.is_empty() {
                        refer(numbers.uint()?)?.map_or(Ok(()), |(name, value)| add(name, value))?;
                    }
                }
                ((LABELS, Field::Varint(number)), Version::Two) => {
                    refer(number)?.map_or(Ok(()), |(name, value)| add(name, value))?;
                }
                ((SAMPLES, _), _) => _ = samples.get_or_insert(before),
                _ => {}
            }
            before = fields;
        }
        self.samples = samples.unwrap_or_default();
        half_pair.map_or(Ok(metric), |_| Err(Damaged("a label has a name and no value")))
    }

    #[inline]
    fn read_sample(&mut self, sample: &[u8], batch: &mut Batch) -> Result<(), Refusal> {
        let position = self.position;
        if let Some(fault) = &self.fault {
            return Err(Refusal { position, ..fault.clone() });
        }
        let (mut bits, mut millis) = (0, 0);
        let read = walk(sample, |number, field| {
            match (number, field) {
                (1, Field::Fixed64(value)) => bits = value,
                (2, Field::Varint(time)) => millis = time as i64,
                (1 | 2, _) => return Err(Damaged("a field has the wrong type")),
                _ => {}
            }
            Ok(())
        });
        read.map_err(|damage| Refusal::malformed(position, format!("it is damaged: {damage}")))?;
        let time = time::from_count(millis, Some(Unit::Milliseconds));
        let time = time.map_err(|error| Refusal::malformed(position, error.to_string()))?;
        self.allowance.spend(self.series.len());
        let mut draft = batch.draft();
        draft.known_series(&self.series);
        let valued = draft.field("value", &Value::Float(f64::from_bits(bits)));
        valued.and_then(|()| draft.finish(Some(time), position)).map_err(|invalid| invalid.at(position))
    }
}

#[inline(always)]
fn read_label(label: &[u8]) -> Result<RawLabel<'_>, Damaged> {
    let (mut name, mut value): RawLabel = (&[], &[]);
    walk::<Damaged>(label, |number, field| {
        match (number, field) {
            (1, Field::Bytes(bytes)) => name = bytes,
            (2, Field::Bytes(bytes)) => value = bytes,
            _ => {}
        }
        Ok(())
    })?;
    Ok((name, value))
}

impl Parser for RemoteWriteParser<'_> {
    const ITEM: &'static str = "sample";

    #[inline]
    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let sample = loop {
            if let Err(spent) = self.allowance.check(self.position.saturating_add(1)) {
                (self.rest, self.samples, self.allowance) = Default::default();
                return Some(Err(spent));
            }
            if let Some(sample) = self.samples.find_bytes(SAMPLES) {
                break sample;
            }
            let series = self.rest.find_bytes(self.request.version.numbers().series)?;
            self.fault = self.start_series(series).err();
        };
        self.position = self.position.saturating_add(1);
        Some(self.read_sample(sample, batch))
    }
}

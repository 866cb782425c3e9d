//! Reads the JSON that a query has answered, in tidegate's shape or in Prometheus's, one point at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::StopReason;
use super::sink::Sink;
use crate::cli::pages::Point;
use crate::model::prometheus_view::NAME_LABEL;
use crate::model::time::{self, Unit};
use crate::model::{Label, Refusal, SAMPLE_FIELD, Series, Value, excerpt};
use crate::protocol::json::within_limits;

/// A tool that reorders members may have put a series' points before its name. This many bytes of them can wait for it.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// `metric` is for series that have no name, as most results of PromQL do.
pub fn read(input: impl Read, metric: Option<&str>, sink: &mut Sink) -> Result<(), StopReason> {
    let line = Cell::new(1);
    let mut json = serde_json::Deserializer::from_reader(LineCounter { input, line: &line });
    let mut reader = Reader { sink, metric, line: &line, series: SeriesState::default(), stop: None, has_more: false };
    // A file may have several pages, one after another.
    while json.end().is_err() {
        if let Err(error) = Part(Level::Answer, &mut reader).deserialize(&mut json) {
            let cause = format!("the rest cannot be read as a query's answer: {}", excerpt(&error.to_string()));
            return Err(reader.stop.unwrap_or(StopReason::Content(format!("line {}: {cause}", line.get()))));
        }
    }
    if reader.has_more {
        reader.sink.summary.add_note("its query had more points, on a page that the file lacks".into());
    }
    Ok(())
}

struct LineCounter<'a, R> {
    input: R,
    line: &'a Cell<u32>,
}

impl<R: Read> Read for LineCounter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let line_ends = buffer[..length].iter().filter(|&&byte| byte == b'\n').count();
        self.line.set(self.line.get().saturating_add(line_ends as u32));
        Ok(length)
    }
}

struct Reader<'a, 's> {
    sink: &'a mut Sink<'s>,
    metric: Option<&'a str>,
    line: &'a Cell<u32>,
    series: SeriesState,
    /// Why the sink has ended the reading. Serde's errors can carry only text.
    stop: Option<StopReason>,
    /// Whether the last page has a `next`.
    has_more: bool,
}

/// What has been read of the current series.
#[derive(Default)]
struct SeriesState {
    metric: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    /// Set once the metric and the labels are known. The error is why they cannot be used.
    named: Option<Result<Series, String>>,
    waiting: Vec<(u32, Box<RawValue>)>,
    waiting_bytes: usize,
}

/// Prometheus has a series' labels and name together under `metric`.
#[derive(Deserialize)]
#[serde(untagged)]
enum Metric {
    Name(String),
    Labels(BTreeMap<String, String>),
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Answer,
    SeriesList,
    Series,
    Points,
}

/// Reads the value at one level of an answer.
struct Part<'r, 'a, 's>(Level, &'r mut Reader<'a, 's>);

impl<'de> DeserializeSeed<'de> for Part<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        match self.0 {
            Level::Answer | Level::Series => input.deserialize_map(self),
            Level::SeriesList | Level::Points => input.deserialize_seq(self),
        }
    }
}

impl<'de> Visitor<'de> for Part<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.0 {
            Level::Answer => "an answer",
            Level::SeriesList => "a list of series",
            Level::Series => "a series",
            Level::Points => "a list of points",
        })
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        let Self(level, reader) = self;
        if level == Level::SeriesList {
            while items.next_element_seed(Part(Level::Series, reader))?.is_some() {}
            return Ok(());
        }
        while let Some(point) = items.next_element()? {
            reader.take_point(point).map_err(|stop| reader.abort(stop))?;
        }
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(self, members: M) -> Result<(), M::Error> {
        let Self(level, reader) = self;
        if level == Level::Answer { reader.read_answer(members) } else { reader.read_series(members) }
    }
}

impl Reader<'_, '_> {
    fn abort<E: de::Error>(&mut self, stop: StopReason) -> E {
        self.stop = Some(stop);
        E::custom("stopped")
    }

    fn read_answer<'de, M: MapAccess<'de>>(&mut self, mut members: M) -> Result<(), M::Error> {
        while let Some(key) = members.next_key::<String>()? {
            match key.as_str() {
                "series" | "result" => members.next_value_seed(Part(Level::SeriesList, self))?,
                "data" => members.next_value_seed(Part(Level::Answer, self))?,
                "next" => self.has_more = members.next_value::<Option<IgnoredAny>>()?.is_some(),
                "error" => return Err(de::Error::custom(members.next_value::<String>()?)),
                "warnings" => {
                    for warning in members.next_value::<Vec<String>>()? {
                        self.sink.summary.add_note(format!("its query had the warning {}", excerpt(&warning)));
                    }
                }
                _ => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn read_series<'de, M: MapAccess<'de>>(&mut self, mut members: M) -> Result<(), M::Error> {
        self.series = SeriesState::default();
        while let Some(key) = members.next_key::<String>()? {
            match key.as_str() {
                "metric" => self.set_metric(members.next_value()?),
                "labels" => self.series.labels = Some(members.next_value()?),
                "points" | "values" => members.next_value_seed(Part(Level::Points, self))?,
                "value" => self.take_point(members.next_value()?).map_err(|stop| self.abort(stop))?,
                _ => return Err(de::Error::custom(format!("a series has the unknown key {key}"))),
            }
            if self.series.metric.is_some() && self.series.labels.is_some() {
                self.name_series().map_err(|stop| self.abort(stop))?;
            }
        }
        self.name_series().map_err(|stop| self.abort(stop))
    }

    fn set_metric(&mut self, metric: Metric) {
        match metric {
            Metric::Name(name) => self.series.metric = Some(name),
            Metric::Labels(mut labels) => {
                self.series.metric = Some(labels.remove(NAME_LABEL).unwrap_or_default());
                self.series.labels = Some(labels);
            }
        }
    }

    /// Settles which series the points are of, and adds those that have waited for that.
    fn name_series(&mut self) -> Result<(), StopReason> {
        if self.series.named.is_some() {
            return Ok(());
        }
        let Some(metric) = self.series.metric.as_deref().filter(|name| !name.is_empty()).or(self.metric) else {
            return Err(StopReason::Unclear(format!("line {}: a series has no name: give --metric", self.line.get())));
        };
        let labels = self.series.labels.iter().flatten().filter(|(_, value)| !value.is_empty());
        let mut labels: Vec<Label> = labels.map(|(name, value)| (name.into(), value.into())).collect();
        self.series.named = Some(Series::new(metric, &mut labels).map_err(|invalid| invalid.to_string()));
        std::mem::take(&mut self.series.waiting).into_iter().try_for_each(|(line, point)| self.add_point(line, &point))
    }

    fn take_point(&mut self, point: Box<RawValue>) -> Result<(), StopReason> {
        let line = self.line.get();
        if self.series.named.is_some() {
            return self.add_point(line, &point);
        }
        self.series.waiting_bytes += size_of::<(u32, Box<RawValue>)>() + point.get().len();
        self.series.waiting.push((line, point));
        if self.series.waiting_bytes > MAX_WAITING_BYTES {
            let cause = format!("line {line}: a series this long must have its metric and labels before its points");
            return Err(StopReason::Content(cause));
        }
        Ok(())
    }

    fn add_point(&mut self, line: u32, point: &RawValue) -> Result<(), StopReason> {
        let Some(series) = &self.series.named else { return Ok(()) };
        let parsed = series.as_ref().map_err(String::clone).and_then(|series| Ok((series, parse_point(point.get())?)));
        let (series, (time, fields)) = match parsed {
            Ok(parsed) => parsed,
            Err(cause) => return self.sink.record(line, Err(Refusal::malformed(line, cause))),
        };
        let fields = Vec::from_iter(fields.iter().map(|(name, value)| (name.as_str(), value)));
        for fields in within_limits(&fields) {
            let mut draft = self.sink.batch.draft();
            draft.canonical_series(series.text());
            let added = fields.iter().try_for_each(|(name, value)| draft.field(name, value));
            let added = added.and_then(move |()| draft.finish(Some(time), line));
            self.sink.record(line, added.map_err(|invalid| invalid.at(line)))?;
        }
        Ok(())
    }
}

/// The time and the fields of `{"timestamp":...,"fields":{...}}`, or of Prometheus's `[1718150400.5,"37.2"]`.
fn parse_point(text: &str) -> Result<(i64, BTreeMap<String, Value<'static>>), String> {
    let not_a_point = || format!("{} is not a point", excerpt(text));
    if text.starts_with('[') {
        let (seconds, value): (&RawValue, &str) = serde_json::from_str(text).map_err(|_| not_a_point())?;
        let time = time::parse(seconds.get(), Some(Unit::Seconds)).map_err(|error| error.to_string())?;
        let value = value.parse().map_err(|_| not_a_point())?;
        return Ok((time, [(SAMPLE_FIELD.into(), Value::Float(value))].into()));
    }
    let point: Point = serde_json::from_str(text).map_err(|_| not_a_point())?;
    if point.fields.is_empty() {
        return Err(not_a_point());
    }
    let time = point.time().ok_or_else(|| format!("the time of {} is not in milliseconds", excerpt(text)))?;
    Ok((time, point.fields))
}

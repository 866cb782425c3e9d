//! Prometheus's protobuf format: `MetricFamily` messages, each after its length.
//!
//! It gives the same series as the text, and can also have native histograms.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::Parser;
use super::budget::ExpansionBudget;
use super::native_histogram::EXPOSITION;
use super::protobuf::{self, Field, Fields, walk};
use super::text::bound_label;
use crate::model::histogram::ResetHint;
use crate::model::time::{self, Unit};
use crate::model::wire::{Cursor, Damaged};
use crate::model::{Batch, Invalid, Label, Metadata, MetricType, Reason, Refusal, SAMPLE_FIELD, Value, limits};

// Protobuf field numbers: of a family,
const NAME: u64 = 1;
const HELP: u64 = 2;
const TYPE: u64 = 3;
const METRICS: u64 = 4;
const UNIT: u64 = 5;
// of a metric,
const LABELS: u64 = 1;
const GAUGE: u64 = 2;
const COUNTER: u64 = 3;
const SUMMARY: u64 = 4;
const UNTYPED: u64 = 5;
const TIMESTAMP: u64 = 6;
const HISTOGRAM: u64 = 7;
// of a label,
const LABEL_NAME: u64 = 1;
const LABEL_VALUE: u64 = 2;
// of a gauge, a counter or an untyped metric,
const VALUE: u64 = 1;
const COUNTER_EXEMPLAR: u64 = 2;
// of a summary or a histogram,
const COUNT: u64 = 1;
const SUM: u64 = 2;
const QUANTILES: u64 = 3;
const BUCKETS: u64 = 3;
const FLOAT_COUNT: u64 = 4;
const NATIVE_SCHEMA: u64 = 5;
const NATIVE_EXEMPLARS: u64 = 16;
// of a quantile,
const QUANTILE: u64 = 1;
const QUANTILE_VALUE: u64 = 2;
// and of a bucket, whose counts have the same numbers as a histogram's.
const UPPER_BOUND: u64 = 2;
const BUCKET_EXEMPLAR: u64 = 3;

/// In the order of their numbers.
const TYPES: [MetricType; 6] = [
    MetricType::Counter,
    MetricType::Gauge,
    MetricType::Summary,
    MetricType::Unknown,
    MetricType::Histogram,
    MetricType::GaugeHistogram,
];

/// A body in which no message that holds a sample is damaged.
#[derive(Debug)]
pub struct Families<'a> {
    body: &'a [u8],
    /// How many exemplars it has. They are not stored.
    pub exemplars: usize,
}

impl<'a> Families<'a> {
    pub fn new(body: &'a [u8]) -> Result<Self, Damaged> {
        let mut families = Self { body, exemplars: 0 };
        let mut input = Cursor(body);
        while !input.is_empty() {
            walk(input.bytes()?, |number, field| match (number, field) {
                (METRICS, Field::Bytes(metric)) => families.check_metric(metric),
                (METRICS, _) => Err(Damaged("a metric is not a message")),
                _ => Ok(()),
            })?;
        }
        Ok(families)
    }

    fn check_metric(&mut self, metric: &[u8]) -> Result<(), Damaged> {
        walk(metric, |kind, field| match (kind, field) {
            (LABELS, Field::Bytes(label)) => protobuf::check(label),
            (GAUGE | COUNTER | SUMMARY | UNTYPED | HISTOGRAM, Field::Bytes(data)) => self.check_data(kind, data),
            _ => Ok(()),
        })
    }

    /// Fails if a metric's value is damaged, and counts its exemplars.
    fn check_data(&mut self, kind: u64, data: &[u8]) -> Result<(), Damaged> {
        walk(data, |number, field| {
            match (kind, number, field) {
                (GAUGE | COUNTER | UNTYPED, VALUE, Field::Fixed64(_)) => {}
                (GAUGE | COUNTER | UNTYPED, VALUE, _) => return Err(Damaged("a value is not a double")),
                (COUNTER, COUNTER_EXEMPLAR, _) | (HISTOGRAM, NATIVE_EXEMPLARS, _) => self.exemplars += 1,
                (SUMMARY, QUANTILES, Field::Bytes(quantile)) => protobuf::check(quantile)?,
                (HISTOGRAM, BUCKETS, Field::Bytes(bucket)) => {
                    protobuf::check(bucket)?;
                    self.exemplars += Fields(bucket).repeated(BUCKET_EXEMPLAR).count();
                }
                _ => {}
            }
            Ok(())
        })
    }

    pub fn visit_metadata(&self, mut visit: impl FnMut(&str, Metadata)) {
        let mut input = Cursor(self.body);
        while let Ok(family) = input.bytes().map(Fields) {
            if let Ok(name) = name_of(family) {
                visit(name, Metadata::new(type_of(family), family.single(HELP), family.single(UNIT)));
            }
        }
    }

    pub fn parser(&self) -> FamilyParser<'a> {
        FamilyParser {
            families: self.body,
            name: Ok(""),
            metric_type: MetricType::Unknown,
            metrics: Fields::default(),
            position: 0,
            budget: ExpansionBudget::default(),
        }
    }
}

fn type_of(family: Fields) -> MetricType {
    TYPES.get(family.number(TYPE).unwrap_or(0) as usize).copied().unwrap_or(MetricType::Unknown)
}

fn name_of(family: Fields<'_>) -> Result<&str, Invalid> {
    match family.single(NAME) {
        [] => Err(Invalid::EmptyName("metric")),
        name if name.len() > limits::NAME_BYTES => Err(Invalid::LongName("metric")),
        name => str::from_utf8(name).map_err(|_| Invalid::Encoding),
    }
}

#[derive(Clone, Debug)]
pub struct FamilyParser<'a> {
    /// What is left of the body.
    families: &'a [u8],
    /// The current family's name and type, and what is left of its metrics.
    name: Result<&'a str, Invalid>,
    metric_type: MetricType,
    metrics: Fields<'a>,
    position: u32,
    budget: ExpansionBudget,
}

impl<'a> FamilyParser<'a> {
    fn next_metric(&mut self) -> Option<Fields<'a>> {
        loop {
            if let Some(metric) = self.metrics.find_bytes(METRICS) {
                return Some(Fields(metric));
            }
            let mut input = Cursor(self.families);
            self.metrics = Fields(input.bytes().ok()?);
            self.families = input.0;
            self.name = name_of(self.metrics);
            self.metric_type = type_of(self.metrics);
        }
    }

    fn read(&self, metric: Fields, batch: &mut Batch) -> Result<(), Refusal> {
        let position = self.position;
        let name = self.name.clone().map_err(|invalid| invalid.at(position))?;
        let labels = labels_of(metric).map_err(|invalid| invalid.at(position))?;
        let time = metric.number(TIMESTAMP).map(|millis| time::from_count(millis as i64, Some(Unit::Milliseconds)));
        let time = time.transpose().map_err(|error| Refusal::malformed(position, error.to_string()))?;
        let mut samples = Samples { name, labels, time, position, batch };
        for (kind, field) in metric {
            match (kind, field) {
                (GAUGE | COUNTER | UNTYPED, Field::Bytes(data)) => {
                    return samples.add("", None, double(Fields(data), VALUE));
                }
                (SUMMARY, Field::Bytes(data)) => return samples.add_summary(Fields(data)),
                (HISTOGRAM, Field::Bytes(data)) => return samples.add_histogram(Fields(data), self.metric_type),
                _ => {}
            }
        }
        Err(Refusal::malformed(position, "it has no value"))
    }
}

impl Parser for FamilyParser<'_> {
    const ITEM: &'static str = "metric";

    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let metric = self.next_metric()?;
        self.position = self.position.saturating_add(1);
        if let Err(refusal) = self.budget.check(self.position) {
            self.families = &[];
            self.metrics = Fields::default();
            return Some(Err(refusal));
        }
        let rows_before = batch.len();
        let bytes_before = batch.bytes();
        let added = self.read(metric, batch);
        self.budget.spend(batch.bytes() - bytes_before);
        if added.is_err() {
            // A histogram is stored whole or not at all.
            batch.rows_mut().truncate(rows_before);
        }
        Some(added)
    }
}

fn labels_of(metric: Fields<'_>) -> Result<Vec<Label<'_>>, Invalid> {
    let pairs = metric.repeated(LABELS).map(Fields).map(|label| (label.single(LABEL_NAME), label.single(LABEL_VALUE)));
    let text = |bytes| str::from_utf8(bytes).map_err(|_| Invalid::Encoding);
    // To Prometheus, an empty label is no label. One label past the limit is enough to have the metric refused.
    let present = pairs.filter(|(_, value)| !value.is_empty()).take(limits::LABELS + 1);
    present.map(|(name, value)| Ok((text(name)?.into(), text(value)?.into()))).collect()
}

fn double(message: Fields, number: u64) -> f64 {
    f64::from_bits(message.number(number).unwrap_or(0))
}

/// The count of a histogram or of a bucket, which may be an integer or a float.
fn count_of(message: Fields) -> f64 {
    let float = double(message, FLOAT_COUNT);
    if float > 0.0 { float } else { message.number(COUNT).unwrap_or(0) as f64 }
}

/// Adds the samples of one metric to a batch.
struct Samples<'a> {
    name: &'a str,
    labels: Vec<Label<'a>>,
    time: Option<i64>,
    position: u32,
    batch: &'a mut Batch,
}

impl Samples<'_> {
    fn add_summary(&mut self, summary: Fields) -> Result<(), Refusal> {
        self.check_size(summary.repeated(QUANTILES).count())?;
        for quantile in summary.repeated(QUANTILES).map(Fields) {
            self.add("", Some(("quantile", double(quantile, QUANTILE))), double(quantile, QUANTILE_VALUE))?;
        }
        self.add("_sum", None, double(summary, SUM))?;
        self.add("_count", None, summary.number(COUNT).unwrap_or(0) as f64)
    }

    /// A histogram may have native buckets, classic ones, or both.
    fn add_histogram(&mut self, histogram: Fields, metric_type: MetricType) -> Result<(), Refusal> {
        let has_classic_buckets = histogram.repeated(BUCKETS).next().is_some();
        let is_only_native = !has_classic_buckets && histogram.number(NATIVE_SCHEMA).is_some();
        if is_only_native || EXPOSITION.is_native(histogram) {
            let mut native = EXPOSITION.read(histogram).map_err(|error| error.at(self.position))?;
            if metric_type == MetricType::GaugeHistogram {
                native.hint = ResetHint::Gauge;
            }
            self.add_value("", None, &Value::Histogram(Arc::new(native)))?;
            if !has_classic_buckets {
                return Ok(());
            }
        }
        self.add_classic_histogram(histogram)
    }

    fn add_classic_histogram(&mut self, histogram: Fields) -> Result<(), Refusal> {
        let buckets = histogram.repeated(BUCKETS).map(Fields);
        self.check_size(buckets.clone().count())?;
        // The last bucket is optional, since it holds the total.
        for bucket in buckets.filter(|&bucket| double(bucket, UPPER_BOUND) != f64::INFINITY) {
            self.add("_bucket", Some(("le", double(bucket, UPPER_BOUND))), count_of(bucket))?;
        }
        self.add("_bucket", Some(("le", f64::INFINITY)), count_of(histogram))?;
        self.add("_sum", None, double(histogram, SUM))?;
        self.add("_count", None, count_of(histogram))
    }

    fn check_size(&self, parts: usize) -> Result<(), Refusal> {
        if parts > limits::BUCKETS {
            let cause = format!("it has more than the limit of {} buckets or quantiles", limits::BUCKETS);
            return Err(Refusal::new(self.position, Reason::Limit, cause));
        }
        Ok(())
    }

    fn add(&mut self, suffix: &str, bound: Option<(&'static str, f64)>, value: f64) -> Result<(), Refusal> {
        self.add_value(suffix, bound, &Value::Float(value))
    }

    /// `suffix` follows the metric's name, and `bound` is the label of a bucket or a quantile.
    fn add_value(&mut self, suffix: &str, bound: Option<(&'static str, f64)>, value: &Value) -> Result<(), Refusal> {
        let position = self.position;
        let invalid = |invalid: Invalid| invalid.at(position);
        let mut labels = self.labels.clone();
        labels.extend(bound.map(|(name, bound)| (name.into(), bound_label(bound).into())));
        let mut draft = self.batch.draft();
        draft.series(&[self.name, suffix].concat(), &mut labels).map_err(invalid)?;
        draft.field(SAMPLE_FIELD, value).map_err(invalid)?;
        draft.finish(self.time, position).map_err(invalid)
    }
}

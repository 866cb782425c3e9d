//! The points that one data point becomes.

use std::sync::Arc;

use super::attributes::{self, Attributes};
use super::{exponential, field, name};
use crate::model::{Batch, Invalid, Label, MetricType, Reason, Refusal, STALE_BITS, Value, excerpt, limits};
use crate::protocol::budget::ExpansionBudget;
use crate::protocol::protobuf::{Field, Fields};
use crate::protocol::text::bound_label;

// The temporalities of a sum or a histogram.
const DELTA: u64 = 1;
const CUMULATIVE: u64 = 2;
/// The flag on a data point that marks the end of its series.
const NO_RECORDED_VALUE: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gauge,
    Sum,
    Histogram,
    ExponentialHistogram,
    Summary,
}

impl Kind {
    /// The kind of data that a metric has in the field with this number.
    pub fn numbered(number: u64) -> Option<Self> {
        Some(match number {
            5 => Self::Gauge,
            7 => Self::Sum,
            9 => Self::Histogram,
            10 => Self::ExponentialHistogram,
            11 => Self::Summary,
            _ => return None,
        })
    }

    /// The number of the field in which a data point of this kind has its exemplars.
    pub fn exemplars_number(self) -> Option<u64> {
        match self {
            Self::Gauge | Self::Sum => Some(5),
            Self::Histogram => Some(8),
            Self::ExponentialHistogram => Some(11),
            Self::Summary => None,
        }
    }
}

/// What the data points of one metric share.
#[derive(Clone, Debug)]
pub struct Instrument {
    pub name: String,
    pub metric_type: MetricType,
    kind: Kind,
}

impl Instrument {
    pub fn new(metric: Fields, kind: Kind, data: Fields) -> Result<Self, Refusal> {
        let text = |number| match metric.single(number) {
            bytes if bytes.len() > limits::NAME_BYTES => Err(Invalid::LongName("metric").at(0)),
            bytes => str::from_utf8(bytes).map_err(|_| Invalid::Encoding.at(0)),
        };
        let name = text(field::metric::NAME)?;
        let unit = text(field::metric::UNIT)?;
        let refuse = |reason, cause: &str| Refusal::new(0, reason, format!("metric {} {cause}", excerpt(name)));
        let ending = match (kind, data.number(field::data::TEMPORALITY)) {
            (Kind::Gauge, _) => (unit == "1").then_some("ratio"),
            (Kind::Summary, _) => None,
            (Kind::Sum, Some(CUMULATIVE)) => {
                let is_monotonic = data.number(field::data::IS_MONOTONIC).is_some_and(|flag| flag != 0);
                is_monotonic.then_some("total")
            }
            (Kind::Histogram | Kind::ExponentialHistogram, Some(CUMULATIVE)) => None,
            (_, Some(DELTA)) => Some("delta"),
            _ => return Err(refuse(Reason::Malformed, "does not say whether it is cumulative or a delta")),
        };
        let name = name::metric(name, unit, ending)
            .ok_or_else(|| refuse(Reason::Malformed, "has no ASCII letter or digit"))?;
        let metric_type = match (kind, ending) {
            (_, Some("total")) => MetricType::Counter,
            (Kind::Histogram | Kind::ExponentialHistogram, None) => MetricType::Histogram,
            (Kind::Histogram | Kind::ExponentialHistogram, _) => MetricType::GaugeHistogram,
            (Kind::Summary, _) => MetricType::Summary,
            _ => MetricType::Gauge,
        };
        Ok(Self { name, metric_type, kind })
    }

    /// Adds the points of one data point. After a refusal, the caller must remove those that were added.
    pub fn add(
        &self,
        point: Fields,
        main: &Attributes,
        further: &[&Attributes],
        batch: &mut Batch,
        position: u32,
        budget: &mut ExpansionBudget,
    ) -> Result<(), Refusal> {
        let (attributes, flags) = match self.kind {
            Kind::Histogram => (field::point::HISTOGRAM_ATTRIBUTES, field::point::HISTOGRAM_FLAGS),
            Kind::ExponentialHistogram => (field::point::EXPONENTIAL_ATTRIBUTES, field::point::HISTOGRAM_FLAGS),
            _ => (field::point::ATTRIBUTES, field::point::FLAGS),
        };
        let mut labels = attributes::collect(point.repeated(attributes))?;
        add_stream_labels(&mut labels, main, further);
        let label_bytes: usize = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        let mut writer = PointWriter {
            metric: &self.name,
            labels: &labels,
            series_bytes: self.name.len() + label_bytes,
            time: read_time(point)?,
            is_stale: point.number(flags).is_some_and(|flags| flags & NO_RECORDED_VALUE != 0),
            position,
            batch,
            budget,
        };
        match self.kind {
            Kind::Histogram => writer.add_histogram(point),
            Kind::ExponentialHistogram => writer.add_exponential(point, self.metric_type == MetricType::GaugeHistogram),
            Kind::Summary => writer.add_summary(point),
            _ => writer.add_number(point),
        }
    }
}

/// Adds the points that one data point becomes, which share their labels and their time.
struct PointWriter<'a> {
    metric: &'a str,
    labels: &'a Attributes<'a>,
    /// What each point costs the budget.
    series_bytes: usize,
    time: Option<i64>,
    /// Whether each value is replaced by a staleness marker.
    is_stale: bool,
    position: u32,
    batch: &'a mut Batch,
    budget: &'a mut ExpansionBudget,
}

impl PointWriter<'_> {
    fn add_number(&mut self, point: Fields) -> Result<(), Refusal> {
        let value = if let Some(bits) = point.number(field::point::AS_DOUBLE) {
            float(bits)
        } else if let Some(bits) = point.number(field::point::AS_INT) {
            Value::Int(bits as i64)
        } else if self.is_stale {
            float(STALE_BITS)
        } else {
            return Err(Refusal::malformed(0, "it has no value"));
        };
        self.add("", None, value)
    }

    fn add_histogram(&mut self, point: Fields) -> Result<(), Refusal> {
        let total = point.number(field::point::COUNT).unwrap_or(0);
        for (bound, count) in buckets(point)?.into_iter().chain([(f64::INFINITY, total)]) {
            self.add("_bucket", Some(("le", bound)), Value::unsigned(count))?;
        }
        if let Some(sum) = point.number(field::point::SUM) {
            self.add("_sum", None, float(sum))?;
        }
        self.add("_count", None, Value::unsigned(total))
    }

    fn add_exponential(&mut self, point: Fields, is_delta: bool) -> Result<(), Refusal> {
        let histogram = exponential::read(point, is_delta).map_err(|error| error.at(0))?;
        self.add("", None, Value::Histogram(Arc::new(histogram)))
    }

    fn add_summary(&mut self, point: Fields) -> Result<(), Refusal> {
        let quantiles = point.repeated(field::point::QUANTILES).map(Fields);
        check_size(quantiles.clone().count())?;
        for entry in quantiles {
            let quantile = f64::from_bits(entry.number(field::quantile::QUANTILE).unwrap_or(0));
            let value = float(entry.number(field::quantile::VALUE).unwrap_or(0));
            self.add("", Some(("quantile", quantile)), value)?;
        }
        let sum = point.number(field::point::SUM).unwrap_or(0);
        self.add("_sum", None, float(sum))?;
        let count = point.number(field::point::COUNT).unwrap_or(0);
        self.add("_count", None, Value::unsigned(count))
    }

    /// Adds one point. `suffix` follows the metric's name, and `bound` is the label of a bucket or a quantile.
    fn add(&mut self, suffix: &str, bound: Option<(&'static str, f64)>, value: Value) -> Result<(), Refusal> {
        self.budget.spend(self.series_bytes);
        let metric = [self.metric, suffix].concat();
        let mut labels: Vec<Label> =
            self.labels.iter().map(|(name, value)| (name.as_ref().into(), value.as_ref().into())).collect();
        if let Some((name, bound)) = bound {
            labels.push((name.into(), bound_label(bound).into()));
        }
        let value = if self.is_stale { float(STALE_BITS) } else { value };

        let invalid = |invalid: Invalid| invalid.at(0);
        let mut draft = self.batch.draft();
        draft.series(&metric, &mut labels).map_err(invalid)?;
        draft.field("value", &value).map_err(invalid)?;
        draft.finish(self.time, self.position).map_err(invalid)
    }
}

/// `None` if the data point has no time.
fn read_time(point: Fields) -> Result<Option<i64>, Refusal> {
    match point.number(field::point::TIME) {
        None | Some(0) => Ok(None),
        Some(time) => {
            i64::try_from(time).map(Some).map_err(|_| Refusal::malformed(0, "its time is after the year 2261"))
        }
    }
}

/// Adds the labels of the resource and the scope to a data point's own. Where they disagree, both values are kept.
fn add_stream_labels<'a>(labels: &mut Attributes<'a>, main: &'a Attributes, further: &[&'a Attributes]) {
    // As in a scrape, the sender's identity wins over the point's own label.
    for name in ["job", "instance"] {
        if main.get(name).is_some_and(|value| labels.get(name) != Some(value))
            && let Some(own) = labels.remove(name)
        {
            attributes::insert_beside(labels, format!("exported_{name}").into(), own, "exported_");
        }
    }
    for (name, value) in main.iter().chain(further.iter().copied().flatten()) {
        if labels.get(name) != Some(value) {
            attributes::insert_beside(labels, name.as_ref().into(), value.as_ref().into(), "resource_");
        }
    }
}

fn float(bits: u64) -> Value<'static> {
    Value::Float(f64::from_bits(bits))
}

fn check_size(buckets: usize) -> Result<(), Refusal> {
    if buckets > limits::BUCKETS {
        let cause = format!("it has more than the limit of {} buckets or quantiles", limits::BUCKETS);
        return Err(Refusal::new(0, Reason::Limit, cause));
    }
    Ok(())
}

/// Each bound below infinity, with the count up to it.
fn buckets(point: Fields) -> Result<Vec<(f64, u64)>, Refusal> {
    let counts = repeated_fixed(point, field::point::BUCKET_COUNTS)?;
    let bounds = repeated_fixed(point, field::point::BOUNDS)?;
    let bounds = Vec::from_iter(bounds.into_iter().map(f64::from_bits));
    let has_buckets = !counts.is_empty() || !bounds.is_empty();
    if has_buckets && counts.len() != bounds.len() + 1 {
        return Err(Refusal::malformed(0, "it must have one more bucket than bounds"));
    }
    if !bounds.is_sorted_by(|a, b| a < b) || bounds.iter().any(|bound| bound.is_nan()) {
        return Err(Refusal::malformed(0, "its bounds do not rise"));
    }
    let mut buckets = Vec::with_capacity(bounds.len());
    let mut total = 0_u64;
    for (bound, count) in bounds.into_iter().zip(counts) {
        total = total.saturating_add(count);
        if bound != f64::INFINITY {
            buckets.push((bound, total));
        }
    }
    Ok(buckets)
}

/// The values of a repeated 64-bit field, whether they are packed or not.
fn repeated_fixed(point: Fields, wanted: u64) -> Result<Vec<u64>, Refusal> {
    let mut all = Vec::new();
    for (_, field) in point.filter(|(number, _)| *number == wanted) {
        match field {
            Field::Fixed64(bits) => all.push(bits),
            Field::Bytes(packed) if packed.len() % 8 == 0 => {
                let (values, _) = packed.as_chunks();
                all.extend(values.iter().take(limits::BUCKETS + 1).map(|&bytes| u64::from_le_bytes(bytes)));
            }
            _ => return Err(Refusal::malformed(0, "its buckets are damaged")),
        }
        check_size(all.len())?;
    }
    Ok(all)
}

//! The table of functions.

use std::f64::consts::PI;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::native::estimates::variance;
use super::ranges::RangeFunction;
use super::value_type::Type;
use crate::model::Histogram;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// It maps each value to another.
    Math(fn(f64) -> f64),
    /// It takes each value for a Unix time, and gives a part of its date in UTC.
    Calendar(fn(DateTime) -> i16),
    OverRange(RangeFunction),
    /// It gives a property of a native histogram, and nothing for a float.
    OfNativeHistogram(fn(&Histogram) -> f64),
    Absent,
    AbsentOverTime,
    Clamp,
    ClampMax,
    ClampMin,
    HistogramFraction,
    HistogramQuantile,
    LabelJoin,
    LabelReplace,
    Pi,
    Round,
    Scalar,
    Sort {
        is_descending: bool,
    },
    Time,
    Timestamp,
    Vector,
}

pub(super) struct Signature {
    pub required: &'static [Type],
    /// The type of any further arguments, and how many there may be.
    pub optional: Option<(Type, usize)>,
    pub returns: Type,
}

const fn function(name: &'static str, kind: Kind) -> Function {
    Function { name, kind }
}

/// Sorted by name.
pub static FUNCTIONS: &[Function] = &[
    function("abs", Kind::Math(f64::abs)),
    function("absent", Kind::Absent),
    function("absent_over_time", Kind::AbsentOverTime),
    function("acos", Kind::Math(f64::acos)),
    function("acosh", Kind::Math(f64::acosh)),
    function("asin", Kind::Math(f64::asin)),
    function("asinh", Kind::Math(f64::asinh)),
    function("atan", Kind::Math(f64::atan)),
    function("atanh", Kind::Math(f64::atanh)),
    function("avg_over_time", Kind::OverRange(RangeFunction::Avg)),
    function("ceil", Kind::Math(f64::ceil)),
    function("changes", Kind::OverRange(RangeFunction::Changes)),
    function("clamp", Kind::Clamp),
    function("clamp_max", Kind::ClampMax),
    function("clamp_min", Kind::ClampMin),
    function("cos", Kind::Math(f64::cos)),
    function("cosh", Kind::Math(f64::cosh)),
    function("count_over_time", Kind::OverRange(RangeFunction::Count)),
    function("day_of_month", Kind::Calendar(|time| time.day().into())),
    function("day_of_week", Kind::Calendar(|time| time.weekday().to_sunday_zero_offset().into())),
    function("day_of_year", Kind::Calendar(DateTime::day_of_year)),
    function("days_in_month", Kind::Calendar(|time| time.days_in_month().into())),
    function("deg", Kind::Math(|radians| radians * 180.0 / PI)),
    function("delta", Kind::OverRange(RangeFunction::Delta)),
    function("deriv", Kind::OverRange(RangeFunction::Deriv)),
    function("exp", Kind::Math(f64::exp)),
    function("first_over_time", Kind::OverRange(RangeFunction::First)),
    function("floor", Kind::Math(f64::floor)),
    function("histogram_avg", Kind::OfNativeHistogram(|histogram| histogram.sum / histogram.count)),
    function("histogram_count", Kind::OfNativeHistogram(|histogram| histogram.count)),
    function("histogram_fraction", Kind::HistogramFraction),
    function("histogram_quantile", Kind::HistogramQuantile),
    function("histogram_stddev", Kind::OfNativeHistogram(|histogram| variance(histogram).sqrt())),
    function("histogram_stdvar", Kind::OfNativeHistogram(variance)),
    function("histogram_sum", Kind::OfNativeHistogram(|histogram| histogram.sum)),
    function("hour", Kind::Calendar(|time| time.hour().into())),
    function("idelta", Kind::OverRange(RangeFunction::Idelta)),
    function("increase", Kind::OverRange(RangeFunction::Increase)),
    function("irate", Kind::OverRange(RangeFunction::Irate)),
    function("label_join", Kind::LabelJoin),
    function("label_replace", Kind::LabelReplace),
    function("last_over_time", Kind::OverRange(RangeFunction::Last)),
    function("ln", Kind::Math(f64::ln)),
    function("log10", Kind::Math(f64::log10)),
    function("log2", Kind::Math(f64::log2)),
    function("max_over_time", Kind::OverRange(RangeFunction::Max)),
    function("min_over_time", Kind::OverRange(RangeFunction::Min)),
    function("minute", Kind::Calendar(|time| time.minute().into())),
    function("month", Kind::Calendar(|time| time.month().into())),
    function("pi", Kind::Pi),
    function("predict_linear", Kind::OverRange(RangeFunction::PredictLinear)),
    function("present_over_time", Kind::OverRange(RangeFunction::Present)),
    function("quantile_over_time", Kind::OverRange(RangeFunction::Quantile)),
    function("rad", Kind::Math(|degrees| degrees * PI / 180.0)),
    function("rate", Kind::OverRange(RangeFunction::Rate)),
    function("resets", Kind::OverRange(RangeFunction::Resets)),
    function("round", Kind::Round),
    function("scalar", Kind::Scalar),
    function("sgn", Kind::Math(|value| if value == 0.0 { value } else { value.signum() })),
    function("sin", Kind::Math(f64::sin)),
    function("sinh", Kind::Math(f64::sinh)),
    function("sort", Kind::Sort { is_descending: false }),
    function("sort_desc", Kind::Sort { is_descending: true }),
    function("sqrt", Kind::Math(f64::sqrt)),
    function("stddev_over_time", Kind::OverRange(RangeFunction::Stddev)),
    function("stdvar_over_time", Kind::OverRange(RangeFunction::Stdvar)),
    function("sum_over_time", Kind::OverRange(RangeFunction::Sum)),
    function("tan", Kind::Math(f64::tan)),
    function("tanh", Kind::Math(f64::tanh)),
    function("time", Kind::Time),
    function("timestamp", Kind::Timestamp),
    function("vector", Kind::Vector),
    function("year", Kind::Calendar(DateTime::year)),
];

/// MetricsQL's name for what an instant selector gives, with a range as its lookback. vmalert restores its alerts' state
/// with it. `last_over_time` would not do: it looks past the staleness marker of an alert that has ended.
static DEFAULT_ROLLUP: Function = function("default_rollup", Kind::OverRange(RangeFunction::Current));

impl Function {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().chain([&DEFAULT_ROLLUP]).find(|function| function.name == name)
    }

    pub(super) fn signature(&self) -> Signature {
        use Type::{Matrix, Scalar, String, Vector};
        let required: &[Type] = match self.kind {
            Kind::Calendar(_) | Kind::Pi | Kind::Time => &[],
            Kind::Vector => &[Scalar],
            Kind::OverRange(RangeFunction::Quantile) => &[Scalar, Matrix],
            Kind::OverRange(RangeFunction::PredictLinear) => &[Matrix, Scalar],
            Kind::OverRange(_) | Kind::AbsentOverTime => &[Matrix],
            Kind::Clamp => &[Vector, Scalar, Scalar],
            Kind::ClampMax | Kind::ClampMin => &[Vector, Scalar],
            Kind::HistogramFraction => &[Scalar, Scalar, Vector],
            Kind::HistogramQuantile => &[Scalar, Vector],
            Kind::LabelJoin => &[Vector, String, String],
            Kind::LabelReplace => &[Vector, String, String, String, String],
            _ => &[Vector],
        };
        let optional = match self.kind {
            Kind::Calendar(_) => Some((Vector, 1)),
            Kind::Round => Some((Scalar, 1)),
            Kind::LabelJoin => Some((String, usize::MAX)),
            _ => None,
        };
        let returns = if matches!(self.kind, Kind::Pi | Kind::Time | Kind::Scalar) { Scalar } else { Vector };
        Signature { required, optional, returns }
    }
}

/// A part of the date of a Unix time. It is NaN outside the years -9999 to 9999.
pub fn part_of_date(seconds: f64, part: fn(DateTime) -> i16) -> f64 {
    match Timestamp::from_second(seconds as i64) {
        Ok(time) if !seconds.is_nan() => part(Offset::UTC.to_datetime(time)).into(),
        _ => f64::NAN,
    }
}

/// The nearest multiple of `unit`. A tie is rounded up.
pub fn round(value: f64, unit: f64) -> f64 {
    // For a unit such as 0.1, its inverse is exact where the unit is not.
    let inverse = 1.0 / unit;
    (value * inverse + 0.5).floor() / inverse
}

/// `None` if the bounds are the wrong way round.
pub fn clamp(value: f64, min: f64, max: f64) -> Option<f64> {
    if max < min {
        return None;
    }
    let has_nan = value.is_nan() || min.is_nan() || max.is_nan();
    Some(if has_nan { f64::NAN } else { value.min(max).max(min) })
}

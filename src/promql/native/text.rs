//! A histogram as text, which is how `count_values` puts it in a label.

use std::fmt::{self, Display};

use crate::model::Histogram;
use crate::promql::float::Float;

/// Such as `{count:3, sum:4.5, (0.5,1]:1, (1,2]:2}`.
pub struct HistogramText<'a>(pub &'a Histogram);

/// A float as Go's `%g` writes it.
struct General(f64);

impl Display for HistogramText<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(histogram) = self;
        write!(out, "{{count:{}, sum:{}", General(histogram.count), General(histogram.sum))?;
        for bucket in histogram.buckets() {
            let (has_lower, has_upper) = histogram.included_bounds(bucket);
            let opening = if has_lower { '[' } else { '(' };
            let closing = if has_upper { ']' } else { ')' };
            let [lower, upper, count] = [bucket.lower, bucket.upper, bucket.count].map(General);
            write!(out, ", {opening}{lower},{upper}{closing}:{count}")?;
        }
        out.write_str("}")
    }
}

impl Display for General {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(float) = *self;
        if !float.is_finite() || float == 0.0 || (1e-4..1e6).contains(&float.abs()) {
            return Float(float).fmt(out);
        }
        let scientific = format!("{float:e}");
        let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
        write!(out, "{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
    }
}

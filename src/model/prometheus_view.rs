//! Series as Prometheus sees them: one for each field, under names that are legal in PromQL.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::histogram::TimedHistogram;
use super::{Matcher, Series};

pub const NAME_LABEL: &str = "__name__";
/// What a stored label with the name of [`NAME_LABEL`] is called instead.
pub const EXPORTED_NAME_LABEL: &str = "exported___name__";
/// Tells apart series that have come to share a name and labels.
pub const STORED_LABEL: &str = "tidegate_stored";

/// A series' labels, including [`NAME_LABEL`].
pub type Labels = BTreeMap<String, String>;
pub type Samples = BTreeMap<Labels, SeriesSamples>;

/// Milliseconds and values, in time order.
#[derive(Debug, Default)]
pub struct SeriesSamples {
    pub floats: Vec<(i64, f64)>,
    pub histograms: Vec<TimedHistogram>,
}

#[derive(Debug)]
pub struct Query {
    pub matchers: Vec<Matcher>,
    pub range: RangeInclusive<i64>,
    /// The samples are not wanted.
    pub labels_only: bool,
}

/// The name of a field's series, before it is made legal.
pub fn stored_name(metric: &str, field: &str) -> String {
    if field == "value" { metric.into() } else { format!("{metric}_{field}") }
}

/// The value of [`STORED_LABEL`].
pub fn stored_label(series: &Series, field: &str) -> String {
    format!("{} {}", series.text(), Series::escape(field))
}

pub fn metric_name(metric: &str, field: &str) -> String {
    legal_name(&stored_name(metric, field), "_", |c| c.is_ascii_alphanumeric() || c == ':').into()
}

pub fn label_name(name: &str) -> Cow<'_, str> {
    let name = legal_name(name, "_", |c| c.is_ascii_alphanumeric());
    if name == NAME_LABEL { EXPORTED_NAME_LABEL.into() } else { name }
}

/// Replaces each character that is not allowed with `_`, and puts `digit_prefix` before a leading digit.
#[inline]
pub fn legal_name<'a>(name: &'a str, digit_prefix: &str, is_allowed: impl Fn(char) -> bool) -> Cow<'a, str> {
    let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) { digit_prefix } else { "" };
    if prefix.is_empty() && name.chars().all(|c| is_allowed(c) || c == '_') {
        return name.into();
    }
    let replaced = name.chars().map(|c| if is_allowed(c) { c } else { '_' });
    prefix.chars().chain(replaced).collect()
}

/// A series' labels, without [`NAME_LABEL`]. Labels whose names become the same have their values joined.
pub fn labels(series: &Series) -> Labels {
    let mut labels = Labels::new();
    for (name, value) in series.labels() {
        let joined = labels.entry(label_name(&name).into()).or_default();
        if !joined.is_empty() {
            joined.push(';');
        }
        joined.push_str(&value);
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_made_legal() {
        assert_eq!(metric_name("job:up_5m", "value"), "job:up_5m");
        assert_eq!(metric_name("disk io", "read.é"), "disk_io_read__");
        assert_eq!(metric_name("5xx", "n"), "_5xx_n");
        let mut given = [("a.b", "1"), ("a:b", "2"), ("__name.-", "3"), ("0", "4")].map(|(k, v)| (k.into(), v.into()));
        let expected = [("a_b", "1;2"), ("exported___name__", "3"), ("_0", "4")].map(|(k, v)| (k.into(), v.into()));
        assert_eq!(labels(&Series::new("m", &mut given).unwrap()), Labels::from(expected));
    }
}

//! What follows a `#`: the type, help text and unit of a metric, and the exemplar of a sample.

use std::borrow::Cow;

use super::sample::{self, Scanner};
use crate::model::{Metadata, MetricType};
use crate::protocol::text::Lines;

/// What the comments say of one metric.
#[derive(Default)]
struct Family<'a> {
    name: Cow<'a, str>,
    type_name: &'a str,
    help: &'a str,
    unit: &'a str,
}

/// Comments that cannot be read are passed over, since no sample depends on them.
pub fn visit_metadata(input: &[u8], mut visit: impl FnMut(&str, Metadata)) {
    let mut finish = |family: Family| {
        if !family.name.is_empty() {
            let help = sample::unescape(family.help);
            visit(&family.name, Metadata::new(type_named(family.type_name), help.as_bytes(), family.unit.as_bytes()));
        }
    };
    let mut family = Family::default();
    for (keyword, name, text) in Lines::new(input).flatten().filter_map(|line| split_comment(line.text)) {
        if name != family.name {
            finish(std::mem::replace(&mut family, Family { name, ..Family::default() }));
        }
        match keyword {
            "TYPE" => family.type_name = text,
            "HELP" => family.help = text,
            _ => family.unit = text,
        }
    }
    finish(family);
}

/// The keyword, the metric and the text of a line such as `# TYPE up gauge`.
fn split_comment(line: &str) -> Option<(&str, Cow<'_, str>, &str)> {
    let (keyword, rest) = line.strip_prefix('#')?.trim_ascii_start().split_once([' ', '\t'])?;
    if !matches!(keyword, "TYPE" | "HELP" | "UNIT") {
        return None;
    }
    let mut scanner = Scanner { rest };
    let name = scanner.name().ok()?;
    Some((keyword, name, scanner.rest.trim_ascii_start()))
}

fn type_named(name: &str) -> MetricType {
    match name {
        "counter" => MetricType::Counter,
        "gauge" => MetricType::Gauge,
        "histogram" => MetricType::Histogram,
        "gaugehistogram" => MetricType::GaugeHistogram,
        "summary" => MetricType::Summary,
        "info" => MetricType::Info,
        "stateset" => MetricType::StateSet,
        _ => MetricType::Unknown,
    }
}

/// Exemplars are not stored, but they are counted.
pub fn count_exemplars(input: &[u8]) -> usize {
    let mut labels = Vec::new();
    let candidates = Lines::new(input).flatten().filter(|line| line.text.contains('#'));
    candidates.filter(|line| sample::split(line.text, &mut labels).is_ok_and(|sample| sample.has_exemplar)).count()
}

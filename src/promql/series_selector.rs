//! A selector that is written as in PromQL, but names stored metrics with all their fields: `cpu{host=~"web.*"}`.

use std::str::FromStr;

use super::error::ParseError;
use super::parser::parse_selector;
use crate::model::prometheus_view::NAME_LABEL;
use crate::model::{MatchKind, Matcher, PatternBudget, Selector};

#[derive(Clone, Debug)]
pub struct SeriesSelector {
    /// It has the metric, if the text names exactly one.
    pub series: Selector,
    /// The conditions on the metric's name. A [`Selector`] has no place for one such as `__name__=~"disk.*"`.
    pub on_metric: Vec<Matcher>,
}

impl SeriesSelector {
    pub fn selects_metric(&self, metric: &str) -> bool {
        self.on_metric.iter().all(|matcher| matcher.accepts(metric))
    }
}

impl FromStr for SeriesSelector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let quoted = with_quoted_name(text);
        let matchers = parse_selector(quoted.as_deref().unwrap_or(text), &mut PatternBudget::default())?;
        let (on_metric, matchers): (Vec<_>, _) = matchers.into_iter().partition(|matcher| matcher.label == NAME_LABEL);
        let metric = on_metric.iter().find(|matcher| matcher.kind == MatchKind::Equal && !matcher.value.is_empty());
        Ok(Self { series: Selector { metric: metric.map(|matcher| matcher.value.clone()), matchers }, on_metric })
    }
}

/// Rewrites `web.cpu{a="b"}` as `{"web.cpu",a="b"}`. PromQL wants the quotes, but here the name can mean nothing else.
fn with_quoted_name(text: &str) -> Option<String> {
    let (name, rest) = text.split_once('{').unwrap_or((text, "}"));
    let name = name.trim();
    let is_name = name.chars().all(|c| c.is_alphanumeric() || "_:.-/".contains(c));
    let needs_quotes = name.contains(['.', '-', '/']) || !name.is_ascii() || name.starts_with(char::is_numeric);
    (is_name && needs_quotes).then(|| format!("{{\"{name}\",{rest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metric_is_set_apart_from_the_labels() {
        let check = |text: &str, metric: Option<&str>, labels: usize| {
            let SeriesSelector { series, .. } = text.parse().unwrap();
            assert_eq!((series.metric.as_deref(), series.matchers.len()), (metric, labels), "{text}");
        };
        check("cpu", Some("cpu"), 0);
        check(r#"cpu{host=~"web.*", rack!="a"}"#, Some("cpu"), 2);
        check(r#"{"load (1 min)", "k8s.pod"="a"}"#, Some("load (1 min)"), 1);
        check("web-1.cpu", Some("web-1.cpu"), 0);
        check(r#"web.cpu {a!="b"}"#, Some("web.cpu"), 1);
        check(r#"{host="a"}"#, None, 1);

        let disks: SeriesSelector = r#"{__name__=~"disk.*", __name__!="diskio"}"#.parse().unwrap();
        assert_eq!(["disk", "diskio", "cpu"].map(|metric| disks.selects_metric(metric)), [true, false, false]);
        for bad in ["", "{}", "cpu[5m]", "rate(cpu)", "cpu{host=a}", "a.b{"] {
            assert!(bad.parse::<SeriesSelector>().is_err(), "{bad}");
        }
    }
}

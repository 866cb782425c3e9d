//! Tests the texts of series against a selector.

use foldhash::HashMap;
use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memmem::{Finder, FinderBuilder};

use crate::codec::segment::NamePage;
use crate::model::{MatchKind, Matcher, Selector, Series};
use crate::storage::pace::Pace;

/// How many bytes of label values one pattern remembers its verdict on.
const MAX_REMEMBERED_BYTES: usize = 1 << 20;

/// The part of a selector that can be tested without decoding a text: the metric, and the labels that it must contain.
pub struct QuickFilter {
    pub metrics: MetricRange,
    labels: Vec<Finder<'static>>,
}

/// One metric, or all that start alike. Their series lie close together in the order of texts.
#[derive(Clone)]
pub struct MetricRange {
    /// Escaped. No series of the range sorts before this.
    pub first: String,
    pub is_one_metric: bool,
}

/// Makes a search look for a label's digits first. Labels mostly differ only in those, as `web07` and `web08` do.
struct DigitsFirst;

impl HeuristicFrequencyRank for DigitsFirst {
    fn rank(&self, byte: u8) -> u8 {
        match byte {
            b'1'..=b'9' => 0,
            b'0' => 1,
            _ => 2,
        }
    }
}

impl MetricRange {
    /// Whether `text` sorts after every series of the range.
    pub fn is_past(&self, text: &str) -> bool {
        match text.strip_prefix(&self.first) {
            Some(rest) => self.is_one_metric && rest.bytes().next() > Some(b','),
            None => text > self.first.as_str(),
        }
    }

    #[inline]
    pub fn contains(&self, text: &str) -> bool {
        text.strip_prefix(&self.first)
            .is_some_and(|rest| !self.is_one_metric || rest.is_empty() || rest.starts_with(','))
    }
}

impl QuickFilter {
    pub fn new(selector: &Selector) -> Self {
        let is_required = |matcher: &&Matcher| matcher.kind == MatchKind::Equal && !matcher.value.is_empty();
        let finder = |matcher: &Matcher| {
            let label = format!(",{}={}", Series::escape(&matcher.label), Series::escape(&matcher.value));
            FinderBuilder::new().build_forward_with_ranker(DigitsFirst, &label).into_owned()
        };
        let first = Series::escape(selector.metric.as_deref().unwrap_or_default());
        Self {
            metrics: MetricRange { first, is_one_metric: selector.metric.is_some() },
            labels: selector.matchers.iter().filter(is_required).map(finder).collect(),
        }
    }

    /// False only if none of the series in `texts` is selected.
    #[inline]
    pub fn may_select_any(&self, texts: &str) -> bool {
        self.labels.iter().all(|label| label.find(texts.as_bytes()).is_some())
    }

    /// The first of the page's chunks from `index` on whose series may have the labels.
    pub fn next_candidate(&self, page: &NamePage, index: usize) -> Option<usize> {
        let mut candidate = Some(index).filter(|&index| index < page.len())?;
        for label in &self.labels {
            let start = page.offset_of(candidate);
            let found = label.find(&page.texts().as_bytes()[start..])?;
            candidate = candidate.max(page.first_at(start + found));
        }
        Some(candidate).filter(|&candidate| candidate < page.len())
    }

    #[inline]
    pub fn may_select(&self, text: &str) -> bool {
        self.metrics.contains(text) && self.may_select_any(text)
    }
}

/// A selector's matchers. Each pattern is tested once for each distinct value.
pub struct Matchers<'a> {
    matchers: Vec<(&'a Matcher, Verdicts)>,
    pace: Pace,
}

#[derive(Default)]
struct Verdicts {
    by_value: HashMap<String, bool>,
    bytes: usize,
}

impl<'a> Matchers<'a> {
    pub fn new(selector: &'a Selector) -> Self {
        let matchers = selector.matchers.iter().map(|matcher| (matcher, Verdicts::default())).collect();
        Self { matchers, pace: Pace::default() }
    }

    /// It yields after a pattern, since one can take long and a query can be stopped only where it yields.
    pub async fn select(&mut self, text: &str) -> bool {
        for (matcher, verdicts) in &mut self.matchers {
            let value = matcher.value_in(text);
            let is_pattern = matches!(matcher.kind, MatchKind::Like | MatchKind::Unlike);
            let is_accepted = match verdicts.by_value.get(&*value) {
                Some(&verdict) => verdict,
                None if is_pattern => {
                    self.pace.yield_if_due().await;
                    verdicts.remember(&value, matcher.accepts(&value))
                }
                None => matcher.accepts(&value),
            };
            if !is_accepted {
                return false;
            }
        }
        true
    }
}

impl Verdicts {
    fn remember(&mut self, value: &str, verdict: bool) -> bool {
        if self.bytes < MAX_REMEMBERED_BYTES {
            self.bytes += value.len() + size_of::<(String, bool)>();
            self.by_value.insert(value.into(), verdict);
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metrics_series_lie_between_those_of_metrics_that_start_like_it() {
        let filter = QuickFilter::new(&Selector { metric: Some("cpu".into()), matchers: Vec::new() });
        let sorted = ["cp", "cpu", "cpu!x,a=1", "cpu,a=1", "cpu-x", "cpu_x,a=1", "disk"];
        assert!(sorted.is_sorted());
        assert_eq!(sorted.map(|text| filter.may_select(text)), [false, true, false, true, false, false, false]);
        assert_eq!(sorted.map(|text| filter.metrics.is_past(text)), [false, false, false, false, true, true, true]);
    }
}

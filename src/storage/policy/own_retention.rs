//! Lets a series ask for a longer retention than the store's, with a label. RedisTimeSeries keys use this.
//!
//! The label is only a name. What keeps the series is a retention rule for that name, which the store adds on request.

use super::Policy;
use crate::config::{RetentionRule, Span};
use crate::model::Series;
use crate::model::time::{self, Width};
use crate::storage::retention::OWN_RETENTION_LABEL;

/// A retention is rounded up to one of these, because each has segments of its own.
const DAYS: [u64; 15] = [1, 3, 7, 14, 31, 62, 93, 186, 366, 732, 1098, 1830, 3660, 10_980, 36_525];

impl Policy {
    /// How long the series' raw points are kept, in Redis or in the archive.
    pub fn raw_anywhere(&self, series: &str) -> i64 {
        match self.archive {
            Some(_) => self.archive_retention_of(Width::Day.bucket(time::now())).unwrap_or(i64::MAX),
            None => self.of_series(series).raw(),
        }
    }

    /// The retention to name in the series' label, so that it is kept for `wanted`. `None` if it is kept so long anyway.
    pub fn own_retention_for(&self, series: &str, wanted: i64) -> Option<Span> {
        let spans = DAYS.map(Span::days);
        let enough = spans.into_iter().find(|span| span.nanos() >= wanted).or(spans.last().copied());
        // The archive keeps every series for the longest rule, so that must not make a rule's own label needless.
        let others = Self { retention: self.retention.without_own_rules(), ..self.without_former() };
        enough.filter(|_| wanted > others.raw_anywhere(series))
    }

    /// The retention that the series' label names.
    pub fn own_retention_of(series: &Series) -> Option<Span> {
        series.labels().find(|(name, _)| name == OWN_RETENTION_LABEL)?.1.parse().ok()
    }

    pub fn has_own_retention(&self, span: Span) -> bool {
        self.retention.own_rules().any(|rule| rule.raw == Some(span))
    }

    /// Adds the rule for the series whose label names `span`. It goes first, so that no other rule applies to them.
    pub fn add_own_retention(&mut self, span: Span, now: i64) {
        let Ok(selector) = format!("{{{OWN_RETENTION_LABEL}=\"{span}\"}}").parse() else { return };
        if self.has_own_retention(span) {
            return;
        }
        let rule = RetentionRule { selector, raw: Some(span), rollups: None };
        // No such series is stored yet, so stored buckets need not keep the list of rules without it.
        for retention in self.former.iter_mut().map(|former| &mut former.retention).chain([&mut self.retention]) {
            retention.rules.insert(0, rule.clone());
        }
        self.raised_at = Some(now);
    }
}

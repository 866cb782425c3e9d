//! Which series a key's samples go to, and which times it takes. Both depend on settings that can change.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::KeyStore;
use super::owner::Owner;
use crate::ingest::SeriesSample;
use crate::model::labels::{ExtraLabel, check_limits};
use crate::model::prometheus_view::NAME_LABEL;
use crate::model::time::{self, MILLISECOND};
use crate::model::{Label, Series};
use crate::protocol::relabel::Rules;
use crate::storage::{OWN_RETENTION_LABEL, Policy};
use crate::timeseries::{Error, Record};

/// Has the key's name, if that is not the metric. It keeps apart the keys that share a metric.
pub const KEY_LABEL: &str = "__key__";
/// Keeps apart the keys of different databases. Those of database 0 do not have it.
pub const DATABASE_LABEL: &str = "__db__";
/// A time this close to the oldest that is accepted may have passed it by the time that it is admitted.
const MARGIN: i64 = time::MINUTE;

/// The settings as they were at one moment.
#[derive(Clone)]
pub struct Naming {
    pub policy: Arc<Policy>,
    relabel_rules: Option<Arc<Rules>>,
    /// `clock.max_past` and `clock.max_future`.
    max_past: i64,
    max_future: i64,
}

impl KeyStore {
    pub(super) fn naming(&self) -> Naming {
        let clock = &self.store.config().clock;
        Naming {
            policy: self.store.policy(),
            relabel_rules: self.ingest.relabel_rules(),
            max_past: clock.max_past.get().map_or(i64::MAX, |span| span.nanos()) / MILLISECOND,
            max_future: clock.max_future.nanos() / MILLISECOND,
        }
    }
}

impl Naming {
    pub fn is_same(&self, other: &Self) -> bool {
        let rules = |naming: &Self| naming.relabel_rules.as_ref().map(Arc::as_ptr);
        (&self.policy.id, self.policy.revision) == (&other.policy.id, other.policy.revision)
            && rules(self) == rules(other)
    }

    /// `None` if a relabelling rule drops the series.
    pub fn series_of(&self, owner: &Owner, record: &Record) -> Result<Option<Series>, Error> {
        let mut labels = Vec::<Label>::new();
        for (name, value) in record.labels.iter().filter(|(name, _)| name != NAME_LABEL) {
            if [KEY_LABEL, DATABASE_LABEL, OWN_RETENTION_LABEL].contains(&name.as_str()) {
                return Err(Error::refused(format!("the label {name} is reserved")));
            }
            labels.push((name.into(), value.into()));
        }
        let mut series = Series::new(record.label(NAME_LABEL).unwrap_or_default(), &mut labels)?;
        if let Some(rules) = &self.relabel_rules {
            let Some(relabelled) = rules.apply(series.text())? else { return Ok(None) };
            series = relabelled;
        }

        let mut text = String::from(series.text());
        owner.team.force_on(&mut text, &mut String::new());
        if series.metric() != record.name {
            text = with_label(&text, KEY_LABEL, &record.name);
        }
        if owner.database != 0 {
            text = with_label(&text, DATABASE_LABEL, &owner.database.to_string());
        }
        if let Some(span) = self.policy.own_retention_for(&text, record.retention.saturating_mul(MILLISECOND)) {
            text = with_label(&text, OWN_RETENTION_LABEL, &span.to_string());
        }
        check_limits(&text)?;
        Ok(Some(Series::from_text(&text)))
    }

    /// Whether the record's series is the right one, and the store has any retention rule that it needs.
    pub fn is_current(&self, owner: &Owner, record: &Record) -> bool {
        let own_retention = record.series.as_ref().and_then(Policy::own_retention_of);
        self.series_of(owner, record).is_ok_and(|series| series == record.series)
            && own_retention.is_none_or(|span| self.policy.has_own_retention(span))
    }

    /// How old a new sample of the key may be.
    pub fn max_age(&self, record: &Record) -> i64 {
        let text = record.series.as_ref().map_or("", Series::text);
        let of_store = self.policy.of_series(text).raw() / MILLISECOND;
        of_store.min(self.max_past).max(record.retention.min(100 * time::YEAR / MILLISECOND))
    }

    pub fn accepted_times(&self, max_age: i64, now: i64) -> RangeInclusive<i64> {
        now - max_age..=now + self.max_future
    }

    /// Whether admission takes any of `samples` only as backfill.
    pub fn has_old(&self, samples: &[SeriesSample]) -> bool {
        let max_age = self.policy.raw().min(self.max_past * MILLISECOND);
        let oldest_accepted = time::now() - max_age + MARGIN;
        samples.iter().any(|sample| sample.time < oldest_accepted)
    }

    pub fn explain_refusal(&self, time: i64, max_age: i64, now: i64) -> Error {
        let spell = |span: i64| time::spell(span * MILLISECOND);
        let cause = if time > now {
            format!("timestamp {time} is further ahead than clock.max_future = {}", spell(self.max_future))
        } else {
            format!(
                "timestamp {time} is more than {} ago: timestamps are milliseconds since 1970, \
                 and older samples need a longer RETENTION",
                spell(max_age)
            )
        };
        Error::Skew(cause.into())
    }
}

fn with_label(series: &str, name: &str, value: &str) -> String {
    let mut labelled = String::new();
    ExtraLabel::new(name, value).add(series, &mut labelled);
    labelled
}

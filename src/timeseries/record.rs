//! What is kept about a key beside its samples. It is stored as JSON, so its names are part of the store's format.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::aggregator::Aggregator;
use super::error::Error;
use super::windows::Aggregation;
use super::{DAY, Sample};
use crate::model::Series;
use crate::model::prometheus_view::NAME_LABEL;

const DEFAULT_CHUNK_SIZE: i64 = 4096;

/// Names and values, in the order in which they were given.
pub type Labels = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Record {
    pub name: String,
    pub labels: Labels,
    /// How far before its newest sample a key has any. With 0, the store's retention applies.
    pub retention: i64,
    pub duplicate_policy: DuplicatePolicy,
    /// The differences in time and in value from the newest sample, within which a sample is ignored.
    pub ignore: (i64, f64),
    /// These two tune only the module's own storage. They are kept for `TS.INFO`.
    pub chunk_size: i64,
    pub is_compressed: bool,
    /// Where new samples go. `None` if a relabelling rule drops them.
    pub series: Option<Series>,
    /// Where samples went before its labels or its retention changed, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<Former>,
    /// Those of its series that had points before the key took them. No command on the key deletes from these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<Series>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// The key that has a rule with this one as its destination.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// When the key last got a sample. It is updated at most once a day.
    pub renewed_at: i64,
    /// The oldest time that it accepted then. Its newest sample is no older.
    pub accepted_from: i64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Former {
    pub series: Series,
    /// The time of the key's newest sample when it left this series.
    pub until: i64,
}

/// A compaction rule: it writes the aggregate of each of its key's windows to another key.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Rule {
    pub destination: String,
    pub aggregator: Aggregator,
    pub step: i64,
    pub alignment: i64,
    /// The samples before this time were there before the rule.
    pub covers_from: i64,
}

/// Slow work on a key's stored samples, which must end before the key can be changed again.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pending {
    DeleteKey,
    DeleteSamples {
        times: RangeInclusive<i64>,
        /// The time of the first sample that the key had within them, if any.
        first: Option<i64>,
    },
    /// The samples of its former series move to the present one, which is kept for longer.
    MoveSamples,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DuplicatePolicy {
    #[default]
    Block,
    First,
    Last,
    Min,
    Max,
    Sum,
}

/// What `TS.CREATE` or `TS.ALTER` sets.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub labels: Option<Labels>,
    pub retention: Option<i64>,
    pub duplicate_policy: Option<DuplicatePolicy>,
    pub ignore: Option<(i64, f64)>,
    pub chunk_size: Option<i64>,
    pub is_compressed: Option<bool>,
}

impl Record {
    /// It has the default options, and no series yet.
    pub fn new(name: &str, now: i64) -> Self {
        Self {
            name: name.into(),
            labels: Labels::new(),
            retention: 0,
            duplicate_policy: DuplicatePolicy::default(),
            ignore: (0, 0.0),
            chunk_size: DEFAULT_CHUNK_SIZE,
            is_compressed: true,
            series: None,
            former: Vec::new(),
            shared: Vec::new(),
            rules: Vec::new(),
            source: None,
            expires_at: None,
            pending: None,
            renewed_at: now,
            accepted_from: now,
        }
    }

    pub fn set(&mut self, options: &Options) {
        if let Some(labels) = &options.labels {
            self.labels.clone_from(labels);
        }
        self.retention = options.retention.unwrap_or(self.retention);
        self.duplicate_policy = options.duplicate_policy.unwrap_or(self.duplicate_policy);
        self.ignore = options.ignore.unwrap_or(self.ignore);
        self.chunk_size = options.chunk_size.unwrap_or(self.chunk_size);
        self.is_compressed = options.is_compressed.unwrap_or(self.is_compressed);
    }

    /// The value of a label. Unless the key has a label `__name__`, that is the key's own name.
    pub fn label(&self, name: &str) -> Option<&str> {
        let given = self.labels.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str());
        given.or((name == NAME_LABEL).then_some(&self.name))
    }

    /// Each series once. Where two have a sample at the same time, the later one is right.
    pub fn all_series(&self) -> Vec<&Series> {
        let mut all = Vec::new();
        for series in self.former.iter().map(|former| &former.series).chain(&self.series) {
            all.retain(|earlier| *earlier != series);
            all.push(series);
        }
        all
    }

    /// Where a sample of this time goes, so that it replaces any that the key has there.
    pub fn series_at(&self, time: i64) -> Option<&Series> {
        let former = self.former.iter().find(|former| time <= former.until);
        former.map(|former| &former.series).or(self.series.as_ref())
    }

    /// The keys that share a rule with it.
    pub fn related_keys(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| &rule.destination).chain(&self.source).map(String::as_str)
    }

    /// Whether a sample can be stored without a look at the key's other samples, apart from its retention.
    pub fn is_plain(&self) -> bool {
        self.duplicate_policy == DuplicatePolicy::Last && self.rules.is_empty() && self.ignore == (0, 0.0)
    }

    /// The work that must end before the key is changed.
    pub fn pending_at(&self, now: i64) -> Option<Pending> {
        if self.expires_at.is_some_and(|expiry| expiry <= now) {
            Some(Pending::DeleteKey)
        } else {
            self.pending.clone()
        }
    }

    /// Whether the key has been deleted or has expired. Its record stays until its samples are gone.
    pub fn has_ended(&self, now: i64) -> bool {
        self.pending_at(now) == Some(Pending::DeleteKey)
    }

    pub fn needs_renewal(&self, now: i64) -> bool {
        now - self.renewed_at > DAY
    }

    /// Whether the key's last sample is older than `lifetime`.
    pub fn is_unused_for(&self, lifetime: i64, now: i64) -> bool {
        now - self.renewed_at > lifetime + 2 * DAY
    }

    /// The earliest time that the key has, if its newest sample is at `newest`.
    pub fn oldest_time(&self, newest: i64) -> i64 {
        if self.retention == 0 { 0 } else { (newest - self.retention).max(0) }
    }

    /// Whether `IGNORE` applies to a sample. Ask only under the policy `LAST`.
    pub fn ignores(&self, sample: Sample, newest: Sample) -> bool {
        let (max_time_difference, max_value_difference) = self.ignore;
        self.source.is_none()
            && (0..=max_time_difference).contains(&(sample.time - newest.time))
            && (sample.value - newest.value).abs() <= max_value_difference
    }
}

impl Rule {
    pub fn aggregation(&self) -> Aggregation {
        let Self { aggregator, step, alignment, .. } = *self;
        Aggregation { aggregators: vec![aggregator], step, alignment, time_offset: 0, has_empty: false }
    }

    pub fn window_start(&self, time: i64) -> i64 {
        time - (time - self.alignment).rem_euclid(self.step)
    }
}

impl DuplicatePolicy {
    const NAMES: [(&str, Self); 6] = [
        ("block", Self::Block),
        ("first", Self::First),
        ("last", Self::Last),
        ("min", Self::Min),
        ("max", Self::Max),
        ("sum", Self::Sum),
    ];

    pub fn parse(word: &[u8]) -> Option<Self> {
        Self::NAMES.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(word)).map(|&(_, found)| found)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, policy)| *policy == self).map_or("", |(name, _)| name)
    }

    /// The value to store, when `new` is sent for a time that has `old`.
    pub fn resolve(self, old: f64, new: f64) -> Result<f64, Error> {
        match self {
            Self::Block => Err(Error::Duplicate),
            Self::First => Ok(if old.is_nan() { new } else { old }),
            Self::Last => Ok(if new.is_nan() { old } else { new }),
            _ if old.is_nan() != new.is_nan() => Err(Error::DuplicateNan),
            Self::Min => Ok(old.min(new)),
            Self::Max => Ok(old.max(new)),
            Self::Sum => Ok(old + new),
        }
    }
}

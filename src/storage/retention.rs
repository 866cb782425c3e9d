//! How long raw points and rollups are kept.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::config::{Config, Span, Tier, Tiers};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Retention {
    pub raw: Span,
    pub rollups: Tiers,
    /// Of the archive's raw points. `None` means for ever.
    #[serde(default)]
    pub archive: Option<Span>,
}

impl Retention {
    /// The longest that Redis keeps anything.
    pub fn longest(&self) -> i64 {
        self.rollups.all().iter().map(|tier| tier.retention).fold(self.raw.nanos(), i64::max)
    }

    /// This retention, with the parts that were set explicitly in `config` replaced.
    pub fn with_given(&self, config: &Config) -> Self {
        let mut retention = self.clone();
        if config.given.raw {
            retention.raw = config.retention.raw;
        }
        if config.given.rollups {
            retention.rollups = config.retention.rollups.clone();
        }
        if config.given.archive_retention {
            retention.archive = config.archive.retention.0;
        }
        retention
    }

    /// Whether this retention keeps all that `other` keeps.
    pub fn covers(&self, other: &Self) -> bool {
        self.or_longer(other) == *self
    }

    /// The shortest retention that keeps all that either of the two keeps.
    pub fn or_longer(&self, other: &Self) -> Self {
        let both = || self.rollups.all().iter().chain(other.rollups.all());
        let steps: BTreeSet<i64> = both().map(|tier| tier.step).collect();
        let longest = |step| both().filter(|tier| tier.step == step).max_by_key(|tier| tier.retention);
        let tiers: Vec<Tier> = steps.into_iter().filter_map(longest).copied().collect();
        let archive = self.archive.zip(other.archive).map(|(own, other)| own.max(other));
        Self { raw: self.raw.max(other.raw), rollups: Tiers::new(tiers), archive }
    }

    /// Drops each part that is shorter than `age`.
    pub fn forget_up_to(&mut self, age: i64) {
        for span in std::iter::once(&mut self.raw).chain(&mut self.archive).filter(|span| age > span.nanos()) {
            *span = Span::seconds(0);
        }
        let unexpired = self.rollups.all().iter().filter(|tier| age <= tier.retention);
        self.rollups = Tiers::new(unexpired.copied().collect());
    }
}

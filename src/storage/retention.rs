//! How long raw points, rollups and events are kept.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::config::{Config, RetentionRule, Span, Tier, Tiers};

/// The label with which a series names a retention of its own.
pub const OWN_RETENTION_LABEL: &str = "__retention__";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Retention {
    pub raw: Span,
    pub rollups: Tiers,
    /// Of the archive's raw points. `None` means for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<Span>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RetentionRule>,
    #[serde(default = "implied_events", skip_serializing_if = "is_implied_events")]
    pub events: Span,
}

/// The retention of events that a record means if it names none, as those from before events do.
fn implied_events() -> Span {
    Span::days(90)
}

fn is_implied_events(events: &Span) -> bool {
    *events == implied_events()
}

impl Retention {
    pub fn of_settings(config: &Config) -> Self {
        let settings = config.retention.clone();
        Self {
            raw: settings.raw,
            rollups: settings.rollups,
            archive: config.archive.retention.0,
            rules: settings.rules,
            events: settings.events,
        }
    }

    /// This retention, with the parts that were set explicitly in `config` replaced.
    pub fn with_given(&self, config: &Config) -> Self {
        let (own, settings, given) = (self.clone(), Self::of_settings(config), config.given);
        let added_by_store = self.own_rules().filter(|rule| !settings.rules.contains(rule));
        let given_rules = added_by_store.chain(&settings.rules).cloned().collect();
        Self {
            raw: if given.raw { settings.raw } else { own.raw },
            rollups: if given.rollups { settings.rollups } else { own.rollups },
            archive: if given.archive_retention { settings.archive } else { own.archive },
            rules: if given.rules { given_rules } else { own.rules },
            events: if given.events { settings.events } else { own.events },
        }
    }

    /// The rules that the store has added for the series that name a retention of their own.
    pub fn own_rules(&self) -> impl Iterator<Item = &RetentionRule> {
        self.rules.iter().filter(|rule| is_own_rule(rule))
    }

    pub fn without_own_rules(&self) -> Self {
        Self { rules: self.rules.iter().filter(|rule| !is_own_rule(rule)).cloned().collect(), ..self.clone() }
    }

    /// The index of the first rule that matches the series with this text.
    pub fn rule_of(&self, series: &str) -> Option<usize> {
        self.rules.iter().position(|rule| rule.selector.selects(series))
    }

    /// The retention of the series that match this rule, or with `None` of those that match none. It has no rules.
    pub fn under_rule(&self, index: Option<usize>) -> Self {
        let rule = index.and_then(|index| self.rules.get(index));
        Self {
            raw: rule.and_then(|rule| rule.raw).unwrap_or(self.raw),
            rollups: rule.and_then(|rule| rule.rollups.as_ref()).unwrap_or(&self.rollups).clone(),
            archive: self.archive,
            rules: Vec::new(),
            events: self.events,
        }
    }

    /// The raw retention of each rule, and the default.
    pub fn raw_spans(&self) -> impl Iterator<Item = i64> {
        self.rules.iter().filter_map(|rule| rule.raw).chain([self.raw]).map(Span::nanos)
    }

    /// The shortest retention without rules that keeps all that this one keeps.
    pub fn longest_of_rules(&self) -> Self {
        (0..self.rules.len())
            .fold(self.under_rule(None), |longest, rule| longest.or_longer(&self.under_rule(Some(rule))))
    }

    /// The longest that Redis keeps anything.
    pub fn longest(&self) -> i64 {
        self.every_tier().map(|tier| tier.retention).chain(self.raw_spans()).max().unwrap_or(0)
    }

    /// The tiers of each rule, and the default ones.
    pub fn every_tier(&self) -> impl Iterator<Item = Tier> {
        self.rules.iter().filter_map(|rule| rule.rollups.as_ref()).chain([&self.rollups]).flat_map(Tiers::all).copied()
    }

    /// Whether this retention is sure to keep all that `other` keeps.
    pub fn covers(&self, other: &Self) -> bool {
        let has_same_selectors = self.selectors().eq(other.selectors());
        let mut own_rules = (0..self.rules.len()).map(Some).chain([None]);
        own_rules.all(|rule| {
            let own = self.under_rule(rule);
            let theirs = if has_same_selectors { other.under_rule(rule) } else { other.longest_of_rules() };
            own.or_longer(&theirs) == own
        })
    }

    /// This retention, with its defaults raised to those of `other`.
    pub fn or_longer(&self, other: &Self) -> Self {
        let both = || self.rollups.all().iter().chain(other.rollups.all());
        let steps: BTreeSet<i64> = both().map(|tier| tier.step).collect();
        let longest = |step| both().filter(|tier| tier.step == step).max_by_key(|tier| tier.retention);
        let tiers: Vec<Tier> = steps.into_iter().filter_map(longest).copied().collect();
        let archive = self.archive.zip(other.archive).map(|(own, other)| own.max(other));
        let events = self.events.max(other.events);
        Self { raw: self.raw.max(other.raw), rollups: Tiers::new(tiers), archive, rules: self.rules.clone(), events }
    }

    pub fn selectors(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.selector.as_str())
    }

    /// Drops each part that is shorter than `age`.
    pub fn forget_up_to(&mut self, age: i64) {
        let of_rules = self.rules.iter_mut().filter_map(|rule| rule.raw.as_mut());
        let spans = of_rules.chain([&mut self.raw, &mut self.events]).chain(&mut self.archive);
        for span in spans.filter(|span| age > span.nanos()) {
            *span = Span::seconds(0);
        }
        for tiers in self.rules.iter_mut().filter_map(|rule| rule.rollups.as_mut()).chain([&mut self.rollups]) {
            *tiers = Tiers::new(tiers.all().iter().filter(|tier| age <= tier.retention).copied().collect());
        }
    }
}

/// Whether the store has added this rule, for the series that name a retention of their own.
pub fn is_own_rule(rule: &RetentionRule) -> bool {
    rule.selector.as_str().strip_prefix('{').is_some_and(|matchers| matchers.starts_with(OWN_RETENTION_LABEL))
}

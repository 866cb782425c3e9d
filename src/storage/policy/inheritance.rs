//! Takes on the retention of data that comes from another store, in an archive or a backup.

use std::collections::BTreeSet;

use super::{Authority, Former, Policy};
use crate::config::{Config, Span, Tier, Tiers};
use crate::model::time::YEAR;
use crate::storage::retention::Retention;

impl Policy {
    /// Keeps the days of an archive for as long as the `earlier` policy of that archive did.
    pub fn inherit(&mut self, earlier: &Self, now: i64) {
        let latest = Former { until: now, retention: earlier.retention.clone() };
        for mut former in earlier.former.iter().cloned().chain([latest]) {
            // Redis's own retention of raw points is left as it is.
            let longest_raw = former.retention.longest_of_rules().raw;
            former.retention.archive = former.retention.archive.map(|archive| archive.max(longest_raw));
            former.retention.raw = Span::seconds(0);
            // An archive has no events.
            former.retention.events = Span::seconds(0);
            former.retention.rules.iter_mut().for_each(|rule| rule.raw = None);
            if !self.in_force_for(former.until - 1).any(|own| own.covers(&former.retention)) {
                self.former.push(former);
            }
        }
        self.database = self.database.take().or_else(|| earlier.database.clone());
    }

    /// Keeps for ever the days of an archive whose policy is unknown. It has rollups with these `steps`.
    pub fn inherit_unknown(&mut self, steps: &BTreeSet<i64>, now: i64) {
        let rollups = Tiers::new(steps.iter().map(|&step| Tier { step, retention: 100 * YEAR }).collect());
        let no_time = Span::seconds(0);
        let retention = Retention { raw: no_time, rollups, archive: None, rules: Vec::new(), events: no_time };
        self.inherit(&Self { retention, ..self.without_former() }, now);
    }

    /// For a store without data, into which a backup of `original` is restored. Unless it has been given a retention of
    /// its own, it takes over that of `original`.
    pub fn adopt(&mut self, original: &Self, config: &Config, now: i64) {
        let archive = self.retention.archive;
        if self.retention == (Retention { archive, ..Retention::of_settings(&Config::default()) }) {
            self.retention = original.retention.clone();
            self.former.clear();
            if original.archive.is_none() || archive.is_some() {
                self.retention.archive = archive;
            }
            self.apply(config, Authority::Extend, now);
        }
        self.database = original.database.clone().or(self.database.take());
    }

    /// Keeps the buckets that begin before `until` for at least as long as `original` does.
    pub fn keep_as_long_as(&mut self, original: &Self, until: i64, now: i64) {
        let latest = Former { until, retention: original.retention.clone() };
        for mut former in original.former.iter().cloned().chain([latest]) {
            if original.archive.is_none() {
                former.retention.archive = Some(Span::seconds(0));
            }
            if !self.in_force_for(former.until.saturating_sub(1)).any(|own| own.covers(&former.retention)) {
                self.former.push(former);
                self.raised_at = Some(now);
            }
        }
        self.database = self.database.take().or_else(|| original.database.clone());
    }
}

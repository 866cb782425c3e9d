//! What a store records about itself: how long it keeps what, and where its archive is.
//!
//! Every daemon and command works by the store's policy, not by its own settings, so one that was started without the
//! right settings cannot shorten the life of stored points.

mod classes;
mod inheritance;
mod own_retention;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::deletion::Deletion;
use super::retention::Retention;
use crate::config::{ArchiveUrl, Config, Endpoint, Span, Tier, Tiers};
use crate::model::time::{self, Bucket, DAY, YEAR};

/// A stopped daemon's spool may be replayed this much later.
const DELETES_REMEMBERED_FOR: i64 = 30 * DAY;
const MAX_REMEMBERED_DELETES: usize = 100;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Policy {
    /// A random id, which tells this store from any other.
    pub id: String,
    created_at: i64,
    /// Counts changes, so that a daemon notices when Redis has lost the latest.
    pub revision: u64,
    retention: Retention,
    /// Retentions that have been replaced. Each is listed until the last bucket that it applies to has expired.
    former: Vec<Former>,
    /// When a retention was last raised. It is cleared once every stored key has got its later expiry.
    pub raised_at: Option<i64>,
    /// When a shorter retention was last applied to stored data, with the user's consent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortened_at: Option<i64>,
    /// Recent deletes, each with a time. Points that were accepted before it are not resent or replayed into the range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<(i64, Deletion)>,
    pub archive: Option<ArchivePolicy>,
    /// The first Influx database or bucket that was written to.
    pub database: Option<String>,
    /// The id of the store whose backup was last restored into this one, with nothing left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<String>,
    /// Set while keys of store format 1 are being converted.
    pub upgrade: Option<Upgrade>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Upgrade {
    /// When the meta key was changed to format 2.
    pub since: i64,
    /// The start of the earliest day that is converted. All later days are too.
    pub converted_from: Option<i64>,
}

/// A retention that still holds for the buckets that began before it was replaced.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Former {
    until: i64,
    #[serde(flatten)]
    retention: Retention,
}

/// The `archive` settings, without their secrets.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ArchivePolicy {
    pub url: ArchiveUrl,
    pub endpoint: Option<Endpoint>,
    pub region: Option<String>,
    pub max_hold: Span,
    /// Whether the archive has had its marker file. If so, an archive without one has gone missing, and is not new.
    pub has_marker: bool,
    /// Whether days were archived before markers existed. If so, an archive with no marker and no days has gone missing.
    #[serde(default)]
    pub has_unmarked_days: bool,
}

/// How far a process's own settings may change the store's policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    /// It may also shorten the retention of new buckets, and say where the archive has moved. A daemon has this.
    Replace,
    /// It may raise a retention, add a tier or name a first archive, and takes nothing away. Commands have this.
    Extend,
}

impl Policy {
    /// The policy of a new store.
    pub fn new(config: &Config) -> Self {
        Self {
            id: format!("{:032x}", rand::random::<u128>()),
            created_at: time::now(),
            revision: 0,
            retention: Retention::of_settings(config),
            former: Vec::new(),
            raised_at: None,
            shortened_at: None,
            deleted: Vec::new(),
            archive: ArchivePolicy::of(config),
            database: None,
            restored_from: None,
            upgrade: None,
        }
    }

    /// The policy of a store that has none on record. `newest` is the retention of its newest buckets, which applies
    /// from now on. Stored buckets keep the `longest` that any was written with.
    pub fn inferred(config: &Config, newest: Retention, longest: Retention, now: i64) -> Self {
        let mut policy = Self { retention: longest, ..Self::new(config) };
        policy.replace_retention(newest, config, now);
        policy
    }

    /// Takes over the settings that were given explicitly, and leaves the rest as the store has them. This never
    /// shortens the life of a stored point.
    pub fn apply(&mut self, config: &Config, authority: Authority, now: i64) {
        if self.archive.is_none() && config.given.archive_retention {
            // Nothing is archived yet. Any days that the new archive has already get their own retention.
            let former = self.former.iter_mut().map(|former| &mut former.retention);
            for retention in former.chain([&mut self.retention]) {
                retention.archive = config.archive.retention.0;
            }
        }
        let mut wanted = self.retention.with_given(config);
        if authority == Authority::Extend {
            // Any change to the rules could take something away.
            wanted = self.retention.or_longer(&wanted);
        }
        self.replace_retention(wanted, config, now);

        if self.archive.is_none() || authority == Authority::Replace {
            self.locate_archive(config);
        }
        if let Some(archive) = &mut self.archive
            && config.given.max_hold
        {
            archive.max_hold = archive.max_hold.max(config.archive.max_hold);
        }
    }

    /// Like [`Policy::apply`], but the settings apply to stored points too, which may shorten their life.
    pub fn apply_to_stored(&mut self, config: &Config, now: i64) {
        self.apply(config, Authority::Extend, now);
        let before = self.clone();
        self.retention = self.retention.with_given(config);
        self.former.clear();
        if !self.covers(&before) {
            self.shortened_at = Some(now);
        }
        if !before.retention.covers(&self.retention) {
            self.raised_at = Some(now);
        }
        if config.given.archive_url && !config.archive.is_on() {
            self.archive = None;
        }
        if let Some(archive) = &mut self.archive
            && config.given.max_hold
        {
            archive.max_hold = config.archive.max_hold;
        }
    }

    /// Records the place that `config` names for the archive, if it names one.
    pub fn locate_archive(&mut self, config: &Config) {
        let Some(mut named) = ArchivePolicy::of(config) else { return };
        if let Some(recorded) = self.archive.take() {
            // The marker must have moved too, or a mistyped URL would look like an empty archive.
            named.has_marker = recorded.has_marker;
            named.has_unmarked_days = recorded.has_unmarked_days;
            named.max_hold = recorded.max_hold;
            if named.url == recorded.url {
                named.endpoint = named.endpoint.or(recorded.endpoint);
                named.region = named.region.or(recorded.region);
            }
        }
        self.archive = Some(named);
    }

    /// Chooses the policy to go on with, when this process has worked by `self` and Redis now has `recorded`.
    pub fn reconciled(&self, recorded: &Self, now: i64) -> Self {
        if self.id == recorded.id {
            // A failover can lose the latest change.
            return if recorded.revision < self.revision { self.clone() } else { recorded.clone() };
        }
        if recorded.created_at <= self.created_at {
            return recorded.clone();
        }
        // Redis was emptied, and a process that never knew this store was the first to write the meta key again.
        let mut policy = self.clone();
        policy.retention = self.retention.or_longer(&recorded.retention);
        if policy.retention != recorded.retention || policy.retention != self.retention {
            policy.raised_at = Some(now);
        }
        policy.archive = policy.archive.or_else(|| recorded.archive.clone());
        policy.database = policy.database.or_else(|| recorded.database.clone());
        policy
    }

    /// Drops each part of a former retention once its last bucket has expired.
    pub fn forget_expired(&mut self, now: i64) {
        let slack = self.longest_hold() + 2 * DAY;
        for Former { until, retention } in &mut self.former {
            retention.forget_up_to(now.saturating_sub(*until).saturating_sub(slack));
        }
        self.former.retain(|former| !self.retention.covers(&former.retention));
        self.deleted.retain(|(ended_at, _)| now - ended_at < DELETES_REMEMBERED_FOR);
        // Programs delete keys all the time, and that must not make the store forget what `tidegate delete` removed.
        for of_keys in [true, false] {
            let is_of_kind = |(_, deletion): &(i64, Deletion)| deletion.selector.is_list() == of_keys;
            let excess =
                self.deleted.iter().filter(|entry| is_of_kind(entry)).count().saturating_sub(MAX_REMEMBERED_DELETES);
            self.deleted.extract_if(.., |entry| is_of_kind(entry)).take(excess).for_each(drop);
        }
    }

    fn replace_retention(&mut self, new: Retention, config: &Config, now: i64) {
        let old = std::mem::replace(&mut self.retention, new);
        if !old.covers(&self.retention) {
            self.raised_at = Some(now);
        }
        if !self.retention.covers(&old) {
            self.former.retain(|former| !old.covers(&former.retention));
            // A bucket that has not begun may have points already, from a clock that is ahead.
            let until = now.saturating_add(config.clock.max_future.nanos());
            self.former.push(Former { until, retention: old });
        }
    }

    /// Notes that `deletion` applies to all that was accepted up to `now`.
    pub fn remember(&mut self, deletion: &Deletion, now: i64) {
        self.deleted.retain(|(_, earlier)| earlier != deletion);
        self.deleted.push((now, deletion.clone()));
    }

    /// Whether a delete has removed a point since it was accepted.
    pub fn has_deleted(&self, series: &str, time: i64, accepted_at: i64) -> bool {
        let mut later = self.deleted.iter().filter(|(deleted_at, _)| accepted_at <= *deleted_at);
        later.any(|(_, deletion)| deletion.range().contains(&time) && deletion.selector.selects(series))
    }

    /// The same policy as if its retention had always been the present one.
    pub fn without_former(&self) -> Self {
        Self { former: Vec::new(), ..self.clone() }
    }

    /// Whether some stored buckets have a longer retention than new ones.
    pub fn has_former(&self) -> bool {
        !self.former.is_empty()
    }

    /// Whether it is sure to keep all that `other` keeps.
    pub fn covers(&self, other: &Self) -> bool {
        other.in_force_for(i64::MIN).all(|retention| self.retention.covers(retention))
    }

    /// `retention.raw`. Like every span that these methods return, it is in nanoseconds.
    pub fn raw(&self) -> i64 {
        self.retention.raw.nanos()
    }

    /// The shortest that any series' new points are kept.
    pub fn shortest_raw(&self) -> i64 {
        self.retention.raw_spans().min().unwrap_or_default()
    }

    /// `retention.rollups`.
    pub fn tiers(&self) -> &Tiers {
        &self.retention.rollups
    }

    /// How long after its end a bucket's points are kept. Here and below, that is the longest for any series.
    pub fn raw_of(&self, bucket: Bucket) -> i64 {
        self.in_force_for(bucket.start).flat_map(Retention::raw_spans).max().unwrap_or_default()
    }

    /// Like [`Policy::raw_of`], for the series that no rule matches.
    pub fn default_raw_of(&self, bucket: Bucket) -> i64 {
        self.in_force_for(bucket.start).map(|retention| retention.raw.nanos()).max().unwrap_or_default()
    }

    /// The tiers that are kept for a day: those that are set, and those that have been since the day began.
    pub fn tiers_of(&self, day: Bucket) -> Tiers {
        self.longest_for(day.start).rollups
    }

    /// How long after its end the archive keeps a day's raw points. `None` means for ever.
    pub fn archive_retention_of(&self, day: Bucket) -> Option<i64> {
        let longest = self.longest_for(day.start);
        longest.archive.map(|archive| archive.max(longest.raw).nanos())
    }

    /// How long after its end anything of a day is kept, in Redis or in the archive.
    pub fn longest_of(&self, day: Bucket) -> i64 {
        let in_archive = self.archive.as_ref().map(|_| self.archive_retention_of(day).unwrap_or(100 * YEAR));
        self.in_force_for(day.start).map(Retention::longest).chain(in_archive).max().unwrap_or_default()
    }

    /// The longest that any bucket's points are kept.
    pub fn longest_raw(&self) -> i64 {
        self.in_force_for(i64::MIN).flat_map(Retention::raw_spans).max().unwrap_or_default()
    }

    /// Every tier that may have windows, with the longest that any of them are kept.
    pub fn all_tiers(&self) -> Tiers {
        self.longest_for(i64::MIN).rollups
    }

    /// Each tier of each rule and default, present or former.
    pub fn every_tier(&self) -> impl Iterator<Item = Tier> {
        self.in_force_for(i64::MIN).flat_map(Retention::every_tier)
    }

    /// The longest that Redis keeps anything.
    pub fn longest(&self) -> i64 {
        self.in_force_for(i64::MIN).map(Retention::longest).max().unwrap_or_default()
    }

    /// How long after its end a day's events are kept.
    pub fn events_of(&self, day: Bucket) -> i64 {
        self.in_force_for(day.start).map(|retention| retention.events.nanos()).max().unwrap_or_default()
    }

    /// The longest that any day's events are kept.
    pub fn longest_events(&self) -> i64 {
        self.in_force_for(i64::MIN).map(|retention| retention.events.nanos()).max().unwrap_or_default()
    }

    /// How long past its retention a bucket may be kept for the archive.
    pub fn longest_hold(&self) -> i64 {
        self.archive.as_ref().map_or(0, |archive| archive.max_hold.nanos())
    }

    /// The retentions that apply to a bucket that begins at `start`. With `i64::MIN`, that is all of them.
    fn in_force_for(&self, start: i64) -> impl Iterator<Item = &Retention> {
        let former = self.former.iter().filter(move |former| start < former.until);
        former.map(|former| &former.retention).chain([&self.retention])
    }

    fn longest_for(&self, start: i64) -> Retention {
        let former = self.former.iter().filter(|former| start < former.until);
        former.fold(self.retention.longest_of_rules(), |longest, former| {
            longest.or_longer(&former.retention.longest_of_rules())
        })
    }
}

impl ArchivePolicy {
    fn of(config: &Config) -> Option<Self> {
        let settings = &config.archive;
        Some(Self {
            url: settings.url.get()?.clone(),
            endpoint: settings.endpoint.get().cloned(),
            region: settings.region.get().cloned(),
            max_hold: settings.max_hold,
            has_marker: false,
            has_unmarked_days: false,
        })
    }
}

//! Scales the sample's series up to the whole load, for each layout and bucket width.

use super::cost::Profile;
use super::report::{Choice, Part};
use crate::admin::{Survey, footprint};
use crate::config::{Config, Layout, Tier};
use crate::model::time::{self, DAY, MINUTE, Width, YEAR};
use crate::storage::compaction::schedule::is_made_late;
use crate::storage::is_own_rule;

const MONTH: i64 = YEAR / 12;
/// How long keys outlast their retention, on average.
const EXPIRY_SLACK: i64 = 45 * MINUTE;
/// One value in a journal. The journals hold up to two minutes of values, and no more than this many bytes.
const JOURNAL_VALUE_BYTES: f64 = 14.0;
const MAX_JOURNAL_BYTES: f64 = 192.0 * 1024.0 * 1024.0;
/// Today's segments are not yet merged, and a merge needs room for its result. Together that is this share of a day.
const UNMERGED_SHARE: f64 = 0.5;
/// When Redis is short of room, a packed day leaves it within this time of its end. That allows for an outage.
const TIME_TO_MOVE: i64 = DAY;

/// A number of series that are like those in `profiles`.
pub struct Workload<'a> {
    config: Config,
    profiles: Vec<Profile<'a>>,
    series_per_profile: f64,
    /// What comes before the names of its parts.
    title: String,
    /// The series of each retention rule that has any. They are not among `profiles`.
    under_rules: Vec<Self>,
}

impl<'a> Workload<'a> {
    pub fn new(config: &Config, mut profiles: Vec<Profile<'a>>, series: u64) -> Self {
        let series_per_profile = series as f64 / profiles.len() as f64;
        let of =
            |config, profiles, title| Self { config, profiles, series_per_profile, title, under_rules: Vec::new() };
        let mut under_rules = Vec::new();
        let mut number = 0;
        for rule in &config.retention.rules {
            let matching = Vec::from_iter(profiles.extract_if(.., |profile| rule.selector.selects(profile.text)));
            let mut own = config.clone();
            own.retention.raw = rule.raw.unwrap_or(own.retention.raw);
            own.retention.rollups = rule.rollups.clone().unwrap_or(own.retention.rollups);
            // The rules that the store has added get no number, so that the others keep those of the settings.
            let title = if is_own_rule(rule) {
                format!("own {} ", own.retention.raw)
            } else {
                number += 1;
                format!("rule {number} ")
            };
            under_rules.extend((!matching.is_empty()).then(|| of(own, matching, title)));
        }
        Self { under_rules, ..of(config.clone(), profiles, String::new()) }
    }

    pub fn points_per_second(&self) -> f64 {
        self.groups().map(|group| group.total(Profile::points_per_day)).sum::<f64>() / 86_400.0
    }

    fn groups(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.under_rules)
    }

    /// Each layout with each bucket width. One width of each layout is marked as advised.
    pub fn choices(&self) -> Vec<Choice> {
        let mut choices = Vec::new();
        for layout in [Layout::Open, Layout::Packed] {
            let rollups = Vec::from_iter(self.groups().map(|group| group.rollups(layout)));
            let mut day = self.choice(layout, Width::Day, &rollups);
            let mut hour = self.choice(layout, Width::Hour, &rollups);
            self.advise(layout, &mut day, &mut hour);
            choices.extend([day, hour]);
        }
        choices
    }

    /// The raw points and each tier, as files. It is empty without an archive.
    pub fn archive(&self) -> Vec<Part> {
        self.groups().filter(|_| self.config.archive.is_on()).flat_map(Self::own_archive).collect()
    }

    fn own_archive(&self) -> Vec<Part> {
        let Config { archive, retention, .. } = &self.config;
        let days = |retention: i64| retention as f64 / DAY as f64;
        let raw_per_day = self.total(Profile::parquet_bytes_per_day);
        let mut parts = vec![match archive.retention.get().map(|own| retention.raw.max(*own).nanos()) {
            Some(kept) => Part::new(format!("{}raw", self.title), kept, raw_per_day, days(kept)),
            None => Part::for_ever(format!("{}raw", self.title), raw_per_day),
        }];
        for tier in retention.rollups.all() {
            let bytes = self.total(Profile::name_bytes)
                + self.total(|profile| profile.archived_rollup_bytes_per_day(tier.step));
            let name = format!("{}rollup {}", self.title, time::spell(tier.step));
            parts.push(Part::new(name, tier.retention, bytes, days(tier.retention - retention.raw.nanos()).max(0.0)));
        }
        parts
    }

    /// Scales a figure of one series up to all the series.
    fn total(&self, of_one: impl Fn(&Profile<'a>) -> f64) -> f64 {
        self.profiles.iter().map(of_one).sum::<f64>() * self.series_per_profile
    }

    fn rollups(&self, layout: Layout) -> Vec<Part> {
        let tiers = &self.config.retention.rollups;
        let part = |&tier: &Tier| {
            let may_keep_samples = layout == Layout::Packed && tiers.chain(tier.step).len() == 1;
            let bytes = self.total(|profile| profile.rollup_bytes_per_day(tier.step, may_keep_samples));
            let name = format!("{}rollup {}", self.title, time::spell(tier.step));
            Part::new(
                name,
                self.life_in_redis(layout, tier.retention),
                footprint::segments(bytes),
                self.days_of_tier(layout, tier),
            )
        };
        tiers.all().iter().map(part).collect()
    }

    /// How long Redis must keep data that has this retention.
    fn life_in_redis(&self, layout: Layout, retention: i64) -> i64 {
        let raw = self.config.retention.raw.nanos();
        match layout {
            _ if !self.config.archive.is_on() => retention,
            Layout::Open => retention.min(raw),
            Layout::Packed => retention.min(raw).min(TIME_TO_MOVE),
        }
    }

    /// How many days of raw points Redis has at most.
    fn raw_days(&self, layout: Layout, bucket: Width) -> f64 {
        let leaves_by_the_day = layout == Layout::Packed && self.config.archive.is_on();
        let life = self.life_in_redis(layout, self.config.retention.raw.nanos());
        days_at_peak(life, if leaves_by_the_day { Width::Day } else { bucket })
    }

    /// How many days a tier has at its largest.
    fn days_of_tier(&self, layout: Layout, tier: Tier) -> f64 {
        let days = days_at_peak(self.life_in_redis(layout, tier.retention), Width::Day);
        if layout == Layout::Packed && is_made_late(tier.step) {
            return (days - self.raw_days(layout, Width::Day)).max(0.0);
        }
        days
    }

    /// `rollups` has the parts of each of [`Self::groups`].
    fn choice(&self, layout: Layout, bucket: Width, rollups: &[Vec<Part>]) -> Choice {
        let mut parts = Vec::new();
        let mut all_raw_per_day = 0.0;
        let mut spared_bytes = 0.0;
        for (group, rollups) in self.groups().zip(rollups) {
            let retention = &group.config.retention;
            let raw_per_day = group.raw_bytes_per_day(layout, bucket);
            let life = group.life_in_redis(layout, retention.raw.nanos());
            parts.push(Part::new(format!("{}raw", group.title), life, raw_per_day, group.raw_days(layout, bucket)));
            parts.extend_from_slice(rollups);
            all_raw_per_day += raw_per_day;

            let early_tiers = retention.rollups.all().iter().zip(rollups).filter(|(tier, _)| !is_made_late(tier.step));
            let bytes_per_day = raw_per_day + early_tiers.map(|(_, part)| part.bytes_per_day as f64).sum::<f64>();
            // A packed day moves whole, so every series stays for as long as the default says.
            let moves_early = layout == Layout::Packed && self.config.archive.is_on();
            let spared = if moves_early { (self.config.retention.raw.nanos() - life).max(0) } else { 0 };
            spared_bytes += bytes_per_day * spared as f64 / DAY as f64;
        }
        parts.push(Part::fixed("names", self.groups().map(|group| group.name_bytes(layout, bucket)).sum()));
        parts.push(Part::fixed("working", self.working_bytes(layout, all_raw_per_day)));
        let mut choice = Choice::new(layout, bucket, parts);
        choice.bytes_with_room = (spared_bytes > 0.0).then(|| choice.bytes.saturating_add(spared_bytes as u64));
        choice
    }

    fn raw_bytes_per_day(&self, layout: Layout, bucket: Width) -> f64 {
        let buckets = (DAY / bucket.nanos()) as f64;
        match layout {
            Layout::Open => self.total(|profile| profile.open_bytes_per_day(bucket)),
            Layout::Packed => {
                buckets * footprint::segments(self.total(|profile| profile.sample_bytes_per_day(bucket)) / buckets)
            }
        }
    }

    /// Each segment has the names of its series. The open layout also has them in a hash for each month.
    fn name_bytes(&self, layout: Layout, bucket: Width) -> f64 {
        let retention = &self.config.retention;
        let raw_days = self.raw_days(layout, bucket);
        let tier_days: f64 = retention.rollups.all().iter().map(|&tier| self.days_of_tier(layout, tier)).sum();
        let months = (raw_days * DAY as f64 / MONTH as f64).ceil() + 1.0;
        self.total(|profile| {
            let segments = raw_days * profile.buckets_per_day(bucket) + tier_days * profile.buckets_per_day(Width::Day);
            let in_hashes = if layout == Layout::Open { months * footprint::name_entry(profile.text) } else { 0.0 };
            segments * profile.name_bytes() + in_hashes
        })
    }

    /// The memory that does not grow with retention.
    fn working_bytes(&self, layout: Layout, raw_per_day: f64) -> f64 {
        let values_of = |profile: &Profile| profile.points_per_day() * profile.values_per_point();
        let values_per_day: f64 = self.groups().map(|group| group.total(values_of)).sum();
        let journals = (values_per_day * (2 * MINUTE) as f64 / DAY as f64 * JOURNAL_VALUE_BYTES).min(MAX_JOURNAL_BYTES);
        match layout {
            Layout::Open => footprint::EMPTY_SERVER,
            Layout::Packed => footprint::EMPTY_SERVER + journals + UNMERGED_SHARE * raw_per_day,
        }
    }

    fn advise(&self, layout: Layout, day: &mut Choice, hour: &mut Choice) {
        let mut tiers = self.groups().flat_map(|group| group.config.retention.rollups.all());
        let steps_divide_an_hour = tiers.all(|tier| Width::Hour.nanos() % tier.step == 0);
        let max_points_per_day =
            self.groups().flat_map(|group| &group.profiles).map(Profile::points_per_day).fold(0.0, f64::max);
        let (big_key_members, _) = Survey::BIG;
        if !steps_divide_an_hour {
            day.advised = Some("a step in retention.rollups does not divide an hour");
        } else if layout == Layout::Open && max_points_per_day > big_key_members as f64 {
            hour.advised = Some("a day's points would make big keys");
        } else if hour.bytes * 5 < day.bytes * 4 {
            hour.advised = Some("it takes much less memory");
        } else {
            day.advised = Some("it has fewer keys to read and expire");
        }
    }
}

/// How many days of data there are just before the oldest bucket expires.
fn days_at_peak(retention: i64, bucket: Width) -> f64 {
    (retention + bucket.nanos() + EXPIRY_SLACK) as f64 / DAY as f64
}

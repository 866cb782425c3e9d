//! Decides what is to be done to a partition's segments, and when. It is a pure function of the manifest and the time.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lifetime;
use crate::codec::segment::{Content, Header};
use crate::config::Tier;
use crate::model::time::{Bucket, DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use crate::storage::policy::Policy;
use crate::storage::segments::{Manifest, Segment};

/// While a bucket grows, this many segments of one level are merged. So a sample is compressed only a few times.
const SEGMENTS_PER_MERGE: usize = 8;
const MAX_MERGE_INPUTS: usize = 32;
/// A merge needs as much room again in Redis while it runs.
const MAX_MERGE_BYTES: u64 = 256 << 20;
/// A segment is not rewritten to add less than this share of its size, unless `tidegate compact` asks for it.
const WORTH_A_REWRITE: u64 = 4;

/// A bucket is taken to be complete this long after its end, as its last points are then in segments.
const CLOSED_AFTER: i64 = 5 * MINUTE;
/// Work on a closed bucket waits until it has not changed for this long, but no longer than [`MAX_WAIT`].
const QUIET_AFTER: i64 = 10 * SECOND;
const MAX_WAIT: i64 = 5 * MINUTE;
/// In the packed layout, a tier with a shorter step is about as large as its samples. So it is made only once their
/// retention ends.
const MIN_EARLY_STEP: i64 = HOUR;
/// A tier may keep samples in place of their windows. With more than this in a window it does not, as the windows are
/// then quicker to read, and seldom larger.
pub const MAX_SAMPLES_PER_WINDOW: usize = 16;
/// In the open layout, rollups of a growing bucket wait a second for each so many bytes of its new listings.
const LISTING_BYTES_PER_SECOND: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Only what repays its cost.
    Usual,
    /// Also what frees memory, because Redis is short of it.
    Reclaiming,
    /// Also every merge that is possible, and the rollups of buckets that are still growing.
    Full,
}

#[derive(Debug)]
pub struct Task {
    /// The time from which it should be done.
    pub due: i64,
    pub step: Step,
}

#[derive(Debug)]
pub enum Step {
    Tidy(Tidying),
    /// A segment that is not split into classes by the present retention rules.
    Split(Arc<Segment>),
    /// Neighbours of one class in one stack, oldest first.
    Merge(Vec<Arc<Segment>>),
    RollUp(RollUp),
}

/// Changes that need no segment to be read.
#[derive(Debug, Default)]
pub struct Tidying {
    /// Each segment with its new retention and expiry.
    pub updated: Vec<(Arc<Segment>, Segment)>,
    /// Each segment with the expiry that it has passed.
    pub removed: Vec<(Arc<Segment>, i64)>,
    pub removed_journals: Vec<u64>,
    /// The days whose record of being archived is of no more use.
    pub forgotten_days: Vec<Bucket>,
}

#[derive(Debug)]
pub struct RollUp {
    pub day: Bucket,
    /// The tiers to bring up to date.
    pub tiers: Vec<Tier>,
    /// The samples or listings that at least one of those has not been made from.
    pub changed: Vec<Arc<Segment>>,
    /// Whether samples past their retention are waiting for it.
    pub is_overdue: bool,
    /// The sequence number up to which the tiers are then up to date. `None` leaves it as it is.
    pub sequence: Option<u64>,
}

impl RollUp {
    /// Splits a plan that has both listings and samples, as a day of the open layout may after a backfill.
    pub fn by_source(&self) -> Option<(Self, Self)> {
        let (samples, listings): (Vec<_>, Vec<_>) =
            self.changed.iter().cloned().partition(|segment| segment.header.content == Content::Samples);
        let has_both = !samples.is_empty() && !listings.is_empty();
        let with = |changed, sequence| Self { changed, sequence, tiers: self.tiers.clone(), ..*self };
        has_both.then(|| (with(listings, None), with(samples, self.sequence)))
    }
}

impl Step {
    /// False if it is only about segments that were folded after the one with `sequence`.
    pub fn has_any_up_to(&self, sequence: u64) -> bool {
        match self {
            Self::Tidy(_) | Self::Split(_) => true,
            Self::Merge(inputs) => inputs[0].header.sequence <= sequence,
            Self::RollUp(plan) => plan.changed.iter().any(|segment| segment.header.sequence <= sequence),
        }
    }

    /// Two plans of the same work have the same name, even if the manifest has changed between them.
    pub fn name(&self) -> (i64, Option<Content>) {
        match self {
            Self::Tidy(_) => (i64::MIN, None),
            Self::Split(segment) => (segment.header.start, Some(segment.header.content)),
            Self::Merge(inputs) => (inputs[0].header.start, Some(inputs[0].header.content)),
            Self::RollUp(plan) => (plan.day.start, None),
        }
    }
}

/// How long a day's samples take room in Redis. Without an archive, the tiers that are made late keep them.
pub fn life_of_samples(policy: &Policy, day: Bucket) -> i64 {
    if policy.archive.is_some() {
        return policy.raw_of(day);
    }
    let tiers = policy.tiers_of(day);
    let late_tiers = tiers.all().iter().filter(|tier| is_made_late(tier.step));
    late_tiers.map(|tier| tier.retention).fold(policy.raw_of(day), i64::max)
}

/// Whether the packed layout makes the tier with `step` only once the retention of its samples ends.
pub fn is_made_late(step: i64) -> bool {
    step < MIN_EARLY_STEP
}

/// All that is waiting, the most urgent first. Each task is planned as if it were the only one to be done.
pub fn plan(manifest: &Manifest, policy: &Policy, now: i64, effort: Effort) -> Vec<Task> {
    let schedule = Schedule { manifest, policy, now, effort };
    let mut tasks = Vec::from_iter(schedule.tidying());
    if policy.upgrade.is_some() {
        // The upgrade adds segments below those that are there, which neither a merge nor a rollup could allow for.
        return tasks;
    }
    let rollups = manifest.raw_days().into_iter().filter_map(|day| schedule.rollup(day));
    let (overdue, others): (Vec<_>, Vec<_>) =
        rollups.partition(|task| matches!(&task.step, Step::RollUp(plan) if plan.is_overdue));
    tasks.extend(overdue);
    for stack in manifest.stacks() {
        // Until a stack is split, a series may be in two classes, and a merge could change the order of its values.
        match stack.iter().find(|segment| schedule.needs_split(segment)) {
            Some(segment) => tasks.push(Task { due: now, step: Step::Split(segment.clone()) }),
            None => tasks.extend(by_class(stack).iter().filter_map(|of_class| schedule.merge(of_class))),
        }
    }
    tasks.extend(others);
    tasks
}

struct Schedule<'a> {
    manifest: &'a Manifest,
    policy: &'a Policy,
    now: i64,
    effort: Effort,
}

impl Schedule<'_> {
    fn tidying(&self) -> Option<Task> {
        let mut tidying = Tidying::default();
        for stack in self.manifest.stacks().flat_map(by_class) {
            let (until, expiry) = self.lifetime(&stack);
            for segment in &stack {
                // No tier is made from a damaged segment, so it stays as a warning for as long as they would have.
                let expiry = if segment.is_damaged { expiry.max(segment.expiry) } else { expiry };
                if segment.has_expired(self.now) || expiry <= self.now / SECOND {
                    tidying.removed.push((segment.clone(), expiry.min(segment.expiry)));
                } else if segment.header.until != until || segment.expiry != expiry {
                    let header = Header { until, ..segment.header.clone() };
                    tidying.updated.push((segment.clone(), Segment { header, expiry, ..Segment::clone(segment) }));
                }
            }
        }
        let journal_life = self.policy.longest() + self.policy.longest_hold() + 3 * DAY;
        let has_expired = |sequence: u64| time_of(sequence).saturating_add(journal_life) < self.now;
        let damaged = self.manifest.sealed.iter().filter(|(_, sealed)| sealed.damage.is_some());
        tidying
            .removed_journals
            .extend(damaged.map(|(&sequence, _)| sequence).filter(|&sequence| has_expired(sequence)));
        let is_useless = |day: &&Bucket| {
            let has_expired = day.end().saturating_add(journal_life) < self.now;
            self.policy.archive.is_none() || (has_expired && self.manifest.raw_of(**day).next().is_none())
        };
        tidying
            .forgotten_days
            .extend(self.manifest.archived.keys().chain(self.manifest.whole.keys()).filter(is_useless));

        let Tidying { updated, removed, removed_journals, forgotten_days } = &tidying;
        let changes = updated.len() + removed.len() + removed_journals.len() + forgotten_days.len();
        (changes > 0).then_some(Task { due: self.now, step: Step::Tidy(tidying) })
    }

    /// When the retention of a stack's class ends, and when its slices should expire. Its retention never gets shorter here.
    ///
    /// All its segments get the same, or an old value could outlive the one that replaced it.
    fn lifetime(&self, stack: &[Arc<Segment>]) -> (i64, i64) {
        let header = &stack[0].header;
        let policy = self.policy.of_class(header.class.as_ref());
        let by_policy = lifetime::until(&policy, header.content, header.bucket());
        let until = stack.iter().map(|segment| segment.header.until).chain(by_policy).max().unwrap_or(header.until);
        if header.content != Content::Samples {
            return (until, until);
        }
        // A damaged segment never reaches a tier or the archive, so the others must not wait for that.
        let Some(newest) = stack.iter().rfind(|segment| !segment.is_damaged) else { return (until, until) };
        let backfilled_until = stack.iter().filter_map(|segment| segment.header.backfilled_until).max();
        if policy.archive.is_some() {
            return (until, lifetime::first_expiry(&policy, &Header { until, backfilled_until, ..header.clone() }));
        }
        let mut expiry = until.max(backfilled_until.filter(|_| self.effort != Effort::Reclaiming).unwrap_or(0));
        for &tier in policy.tiers_of(header.day()).all() {
            if self.manifest.rolled_up(header.day(), tier.step) < Some(newest.header.sequence) {
                expiry = expiry.max(lifetime::tier_until(header.day(), tier));
            }
        }
        (until, expiry)
    }

    fn needs_split(&self, segment: &Segment) -> bool {
        !segment.is_damaged && !self.policy.is_current(segment.header.class.as_ref())
    }

    fn rollup(&self, day: Bucket) -> Option<Task> {
        let mut stored_tiers = self.manifest.on_days(&day.range()).filter(|segment| !segment.header.content.is_raw());
        if stored_tiers.any(|segment| self.needs_split(segment)) {
            // Its split marks it as out of date, which a newer segment would hide.
            return None;
        }
        let raw = Vec::from_iter(self.manifest.raw_of(day).cloned());
        let has_tiers = |header: &Header| !self.policy.of_class(header.class.as_ref()).tiers_of(day).all().is_empty();
        let samples =
            raw.iter().filter(|segment| segment.header.content == Content::Samples && has_tiers(&segment.header));
        let overdue_at = samples.map(|segment| segment.header.until.saturating_mul(SECOND)).min().unwrap_or(i64::MAX);
        // With an archive, samples stay until their day moves there, and their last tiers are made on the way.
        let is_overdue = overdue_at <= self.now && self.policy.archive.is_none();
        let has_listing = raw.iter().any(|segment| segment.header.content == Content::Listing);
        let newest = raw.iter().map(|segment| segment.header.sequence).max()?;

        let mut tiers = self.policy.tiers_of(day).all().to_vec();
        tiers.retain(|&tier| {
            let rolled_up = self.manifest.rolled_up(day, tier.step);
            let can_wait = is_made_late(tier.step) && rolled_up.is_none() && !is_overdue && !has_listing;
            rolled_up < Some(newest) && !can_wait && lifetime::tier_until(day, tier) > self.now / SECOND
        });
        let covered = tiers.iter().map(|tier| self.manifest.rolled_up(day, tier.step)).min()?;
        let changed = Vec::from_iter(raw.into_iter().filter(|segment| Some(segment.header.sequence) > covered));

        let mut due =
            changed.chunk_by(|a, b| a.header.start == b.header.start).map(|stack| self.closed_at(stack)).min()?;
        if has_listing {
            // Queries would be slow if they had to read a whole day of the open layout.
            let bytes: u64 = changed.iter().map(|segment| segment.bytes).sum();
            let wait = ((bytes / LISTING_BYTES_PER_SECOND) as i64).saturating_mul(SECOND).clamp(QUIET_AFTER, HOUR);
            due = due.min(oldest_since(&changed) + wait);
        }
        if self.effort == Effort::Full {
            due = due.min(self.now);
        }
        // A backfill that is under way would have its days rolled up again and again.
        let is_backfill = changed.iter().all(|segment| segment.header.backfilled_until.is_some());
        if is_overdue && (!is_backfill || self.effort != Effort::Usual) {
            due = overdue_at;
        }
        Some(Task { due, step: Step::RollUp(RollUp { day, tiers, changed, is_overdue, sequence: Some(newest) }) })
    }

    fn merge(&self, stack: &[Arc<Segment>]) -> Option<Task> {
        if stack.len() < 2 {
            return None;
        }
        let boundaries = self.boundaries(&stack[0].header);
        let may_join = |older: &Arc<Segment>, newer: &Arc<Segment>| {
            let is_between = |boundary: &u64| (older.header.sequence..newer.header.sequence).contains(boundary);
            !older.is_damaged && !newer.is_damaged && !boundaries.iter().any(is_between)
        };
        let runs = || stack.chunk_by(may_join);
        let task = |due, inputs: &[Arc<Segment>]| Task { due, step: Step::Merge(inputs.to_vec()) };

        let is_at_once = self.effort == Effort::Full || !stack[0].header.content.is_raw();
        let closed_at = if is_at_once { self.now } else { self.closed_at(stack) };
        let whole = runs().find_map(|run| self.worth_merging_whole(run)).map(|inputs| task(closed_at, inputs));
        if closed_at <= self.now && whole.is_some() {
            return whole;
        }
        // A bucket that has ended is soon merged whole, so merges on the way only keep a backfill's segments few.
        let has_ended = stack[0].header.bucket().end() <= self.now;
        let enough = if has_ended { 2 * SEGMENTS_PER_MERGE } else { SEGMENTS_PER_MERGE };
        runs().find_map(|run| many_of_one_level(run, enough)).map(|inputs| task(self.now, inputs)).or(whole)
    }

    /// The sequence numbers up to which a tier or the archive is up to date. A merge across one would make them work
    /// through the old points again.
    fn boundaries(&self, header: &Header) -> Vec<u64> {
        if !header.content.is_raw() {
            return Vec::new();
        }
        let day = header.day();
        let tiers = self.policy.tiers_of(day);
        let rolled_up = tiers.all().iter().filter_map(|tier| self.manifest.rolled_up(day, tier.step));
        rolled_up.chain(self.manifest.archived.get(&day).copied()).collect()
    }

    fn worth_merging_whole<'s>(&self, run: &'s [Arc<Segment>]) -> Option<&'s [Arc<Segment>]> {
        (0..run.len()).map(|start| within_limits(&run[start..])).find(|inputs| {
            let largest = inputs.iter().map(|segment| segment.bytes).max().unwrap_or(0);
            let others = inputs.iter().map(|segment| segment.bytes).sum::<u64>() - largest;
            inputs.len() > 1 && (self.effort == Effort::Full || others * WORTH_A_REWRITE >= largest)
        })
    }

    /// When a stack's bucket has ended, and its segments have stopped changing or have waited long enough.
    fn closed_at(&self, stack: &[Arc<Segment>]) -> i64 {
        let newest = &stack[stack.len() - 1].header;
        let is_quiet_at = (time_of(newest.sequence) + QUIET_AFTER).min(oldest_since(stack) + MAX_WAIT);
        is_quiet_at.max(newest.bucket().end().saturating_add(CLOSED_AFTER))
    }
}

/// Each class of a stack, in the stack's order.
fn by_class(stack: &[Arc<Segment>]) -> Vec<Vec<Arc<Segment>>> {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for segment in stack {
        classes.entry(&segment.header.class).or_default().push(segment.clone());
    }
    classes.into_values().collect()
}

/// `enough` neighbours of one level, with any of a lower level that lie among them.
fn many_of_one_level(run: &[Arc<Segment>], enough: usize) -> Option<&[Arc<Segment>]> {
    let top_level = run.iter().map(|segment| segment.header.level).max()?;
    for level in 0..=top_level {
        for neighbours in run.split(|segment| segment.header.level > level) {
            let inputs = within_limits(neighbours);
            let count =
                |segments: &[Arc<Segment>]| segments.iter().filter(|segment| segment.header.level == level).count();
            if count(neighbours) >= enough && inputs.len() > 1 {
                return Some(inputs);
            }
        }
    }
    None
}

/// As many of the first `segments` as one merge may take.
fn within_limits(segments: &[Arc<Segment>]) -> &[Arc<Segment>] {
    let mut bytes = 0;
    let fits = |segment: &&Arc<Segment>| {
        bytes += segment.bytes;
        bytes <= MAX_MERGE_BYTES
    };
    &segments[..segments.iter().take(MAX_MERGE_INPUTS).take_while(fits).count()]
}

fn oldest_since(segments: &[Arc<Segment>]) -> i64 {
    segments.iter().map(|segment| segment.header.since).min().unwrap_or(0)
}

/// About when a journal was sealed, as sequence numbers follow Redis's clock.
fn time_of(sequence: u64) -> i64 {
    (sequence as i64).saturating_mul(MILLISECOND)
}

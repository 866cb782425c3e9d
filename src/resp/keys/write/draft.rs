//! Makes a round's changes in memory, one after another, as RedisTimeSeries would. No I/O.
//!
//! Where it lacks something that is stored, it notes a question and goes on with a guess. The round then reads the
//! answers, and makes a new draft.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::stored::{Question, StoredKeys};
use super::{Done, Outcome};
use crate::resp::keys::naming::Naming;
use crate::resp::keys::owner::Owner;
use crate::storage::Policy;
use crate::timeseries::{Action, Change, DuplicatePolicy, Error, Former, Options, Pending, Record, Rule, Sample};

/// The clocks of two daemons may differ by this much, and `TS.INCRBY` without a time still works on both.
const CLOCK_TOLERANCE: i64 = 1000;
const MAX_RULES: usize = 64;
const MAX_FORMER_SERIES: usize = 256;

pub struct Draft<'a> {
    /// In the order of the stored keys.
    pub keys: Vec<KeyDraft<'a>>,
    pub stored: &'a StoredKeys,
    owner: &'a Owner,
    naming: &'a Naming,
    now: i64,
}

pub struct KeyDraft<'a> {
    /// It is owned once it has been changed.
    pub record: Option<Cow<'a, Record>>,
    max_age: i64,
    is_current: bool,
    /// The new values, by their times.
    pub written: BTreeMap<i64, f64>,
    /// The windows of its rules that are to be computed, by the rules' destinations.
    pub due: BTreeMap<String, DueWindows>,
    needs_newest: bool,
    unknown_times: BTreeSet<i64>,
}

pub struct DueWindows {
    pub rule: Rule,
    /// The first and the last time of the windows that newer samples have closed.
    pub closed: Option<(i64, i64)>,
    /// The starts of the closed windows that have got a late sample.
    pub late: BTreeSet<i64>,
}

impl<'a> Draft<'a> {
    pub fn new(stored: &'a StoredKeys, owner: &'a Owner, naming: &'a Naming, now: i64) -> Self {
        let keys = stored.keys.iter().map(|key| KeyDraft {
            record: key.entry.as_ref().map(|entry| Cow::Borrowed(&entry.record)),
            max_age: key.entry.as_ref().map_or(0, |entry| entry.max_age),
            is_current: key.entry.as_ref().is_some_and(|entry| entry.is_current),
            written: BTreeMap::new(),
            due: BTreeMap::new(),
            needs_newest: false,
            unknown_times: BTreeSet::new(),
        });
        Self { keys: keys.collect(), stored, owner, naming, now }
    }

    /// The keys that `changes` touch, and whose samples must first be deleted or moved.
    pub fn pending_keys(&self, changes: &[Change]) -> Vec<String> {
        let is_pending = |record: &&Record| record.pending_at(self.now).is_some();
        if !self.keys.iter().filter_map(|key| key.record.as_deref()).any(|record| is_pending(&record)) {
            return Vec::new();
        }
        let record_of = |name: &str| self.keys[self.stored.index_of(name)?].record.as_deref();
        let named = changes.iter().flat_map(|change| [Some(&*change.key), change.destination()]).flatten();
        let mut touched = Vec::from_iter(BTreeSet::from_iter(named).into_iter().filter_map(record_of));
        let rules = touched.clone().into_iter().flat_map(|record| &record.rules);
        touched.extend(rules.filter_map(|rule| record_of(&rule.destination)));
        touched.into_iter().filter(is_pending).map(|record| record.name.clone()).collect()
    }

    pub fn apply(&mut self, change: &Change) -> Outcome {
        let index = self.stored.index_of(&change.key).ok_or(Error::NoKey)?;
        let exists = self.keys[index].record.is_some();
        let obstacle = &self.stored.keys[index].obstacle;
        match &change.action {
            Action::Fail(error) => Err(error.clone()),
            Action::Create(_) if exists || *obstacle == Some(Error::ReadOnly) => Err(Error::KeyExists),
            _ if *obstacle == Some(Error::ReadOnly) => Err(Error::ReadOnly),
            Action::Create(options) => self.create(index, options).map(|()| Done::Ok),
            Action::Alter(options) => self.redefine(index, options).map(|()| Done::Ok),
            Action::Add { if_new: None, .. } if !exists => Err(Error::NoKeyToAddTo),
            Action::Add { time, value, on_duplicate, if_new } => {
                let sample = Sample { time: time.unwrap_or(self.now), value: *value };
                self.with_key(index, if_new.as_deref(), |draft| draft.add(index, sample, *on_duplicate))
            }
            Action::Increment { time, by, if_new } => {
                self.with_key(index, Some(if_new), |draft| draft.increment(index, *time, *by))
            }
            Action::CreateRule(rule) => self.create_rule(index, rule).map(|()| Done::Ok),
            Action::DeleteRule { destination } => self.delete_rule(index, destination).map(|()| Done::Ok),
            Action::Expire { at, condition } => {
                Ok(self.set_expiry(index, Some(*at), |current| condition.allows(current, *at)))
            }
            Action::Persist => Ok(self.set_expiry(index, None, |current| current.is_some())),
        }
    }

    /// What it has had to guess, by the indexes of the keys. The draft is right only if there is nothing.
    pub fn questions(&self) -> Vec<(usize, Question)> {
        let unsure = self.keys.iter().enumerate().filter(|(_, key)| key.needs_newest || !key.unknown_times.is_empty());
        let question = |(index, key): (usize, &KeyDraft)| {
            let record = key.record.as_deref()?.clone();
            Some((index, Question { record, newest: key.needs_newest, times: key.unknown_times.clone() }))
        };
        unsure.filter_map(question).collect()
    }

    /// The key's newest sample with the changes so far, if it is known.
    pub fn known_newest(&self, index: usize) -> Option<Option<Sample>> {
        let stored = self.stored.keys[index].newest?;
        let written = self.keys[index].written.last_key_value().map(|(&time, &value)| Sample { time, value });
        Some([stored, written].into_iter().flatten().max_by_key(|sample| sample.time))
    }

    /// Adds a window of a rule to its destination. No policy and no retention applies to it.
    pub fn add_window(&mut self, destination: &str, window: Sample) {
        let Some(index) = self.stored.index_of(destination) else { return };
        if self.prepare_for_samples(index).is_ok() {
            self.keys[index].written.insert(window.time, window.value);
        }
    }

    fn newest(&mut self, index: usize) -> Option<Sample> {
        self.known_newest(index).unwrap_or_else(|| {
            self.keys[index].needs_newest = true;
            None
        })
    }

    fn value_at(&mut self, index: usize, time: i64) -> Option<f64> {
        let stored = &self.stored.keys[index];
        let key = &mut self.keys[index];
        match (key.written.get(&time), stored.newest.flatten()) {
            (Some(&value), _) => Some(value),
            (None, Some(newest)) if time == newest.time => Some(newest.value),
            (None, Some(newest)) if time < newest.time => stored.values.get(&time).copied().unwrap_or_else(|| {
                key.unknown_times.insert(time);
                None
            }),
            _ => None,
        }
    }

    fn record(&self, index: usize) -> Result<&Record, Error> {
        self.keys[index].record.as_deref().ok_or(Error::NoKey)
    }

    fn record_mut(&mut self, index: usize) -> Result<&mut Record, Error> {
        self.keys[index].record.as_mut().map(Cow::to_mut).ok_or(Error::NoKey)
    }

    /// Runs `add`, on a new key if there is none. A sample that is refused leaves no new key behind.
    fn with_key(&mut self, index: usize, if_new: Option<&Options>, add: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let if_new = if_new.filter(|_| self.keys[index].record.is_none());
        if_new.map_or(Ok(()), |options| self.create(index, options))?;
        self.prepare_for_samples(index)?;
        let outcome = add(self);
        if outcome.is_err() && if_new.is_some() && !self.keys[index].needs_newest {
            self.keys[index].record = None;
        }
        outcome
    }

    fn prepare_for_samples(&mut self, index: usize) -> Result<(), Error> {
        if !self.keys[index].is_current {
            self.redefine(index, &Options::default())?;
        }
        if self.record(index)?.needs_renewal(self.now) {
            self.record_mut(index)?.renewed_at = self.now;
        }
        Ok(())
    }

    fn create(&mut self, index: usize, options: &Options) -> Result<(), Error> {
        let stored = &self.stored.keys[index];
        if let Some(obstacle) = &stored.obstacle {
            return Err(obstacle.clone());
        }
        let record = self.with_options(Record::new(&stored.name, self.now), options)?;
        self.replace_record(index, record);
        Ok(())
    }

    /// Sets the options, and moves the key on to another series if it now needs one.
    fn redefine(&mut self, index: usize, options: &Options) -> Result<(), Error> {
        let old = self.record(index)?.clone();
        let mut record = self.with_options(old.clone(), options)?;
        if let Some(left) = old.series.filter(|left| Some(left) != record.series.as_ref()) {
            let kept_longer =
                record.series.as_ref().and_then(Policy::own_retention_of) > Policy::own_retention_of(&left);
            let until = self.newest(index).map_or(-1, |newest| newest.time);
            // A series that the key has had before is listed again only if it has got samples since.
            let is_listed = |former: &Former| former.series == left;
            if record.former.last().is_none_or(|last| last.until < until) || !record.former.iter().any(is_listed) {
                record.former.push(Former { series: left, until });
            }
            if record.former.len() > MAX_FORMER_SERIES {
                return Err(Error::refused(format!("a key's labels can change only {MAX_FORMER_SERIES} times")));
            }
            record.pending = record.pending.or(kept_longer.then_some(Pending::MoveSamples));
        }
        self.replace_record(index, record);
        Ok(())
    }

    fn with_options(&self, mut record: Record, options: &Options) -> Result<Record, Error> {
        record.set(options);
        for label in self.owner.team.labels() {
            record.labels.retain(|(name, _)| name != label.name());
            record.labels.push((label.name().into(), label.value().into()));
        }
        record.series = self.naming.series_of(self.owner, &record)?;
        Ok(record)
    }

    fn replace_record(&mut self, index: usize, record: Record) {
        let key = &mut self.keys[index];
        key.max_age = self.naming.max_age(&record);
        key.is_current = true;
        key.record = Some(Cow::Owned(record));
    }

    fn increment(&mut self, index: usize, time: Option<i64>, by: f64) -> Outcome {
        let newest = self.newest(index).unwrap_or(Sample { time: 0, value: 0.0 });
        let time = time.unwrap_or(newest.time.clamp(self.now, self.now + CLOCK_TOLERANCE));
        let value = newest.value + by;
        if time < newest.time {
            return Err(Error::IncrementInPast);
        }
        if value.is_nan() {
            return Err(Error::Invalid("cannot increment/decrement NaN value"));
        }
        self.add(index, Sample { time, value }, Some(DuplicatePolicy::Last))
    }

    fn add(&mut self, index: usize, mut sample: Sample, policy: Option<DuplicatePolicy>) -> Outcome {
        let max_age = self.keys[index].max_age;
        let accepted = self.naming.accepted_times(max_age, self.now);
        let record = self.record(index)?;
        let policy = policy.unwrap_or(record.duplicate_policy);
        let replaces_any = policy == DuplicatePolicy::Last && !sample.value.is_nan();
        let is_plain = replaces_any && record.is_plain() && sample.time >= record.oldest_time(*accepted.end());
        let newest = if is_plain { None } else { self.newest(index) };

        let record = self.record(index)?;
        if newest.is_some_and(|newest| sample.time < record.oldest_time(newest.time)) {
            return Err(Error::OlderThanRetention);
        }
        if !accepted.contains(&sample.time) {
            return Err(self.naming.explain_refusal(sample.time, max_age, self.now));
        }
        if let Some(newest) = newest.filter(|&newest| policy == DuplicatePolicy::Last && record.ignores(sample, newest))
        {
            return Ok(Done::Integer(newest.time));
        }
        if !replaces_any && let Some(old) = self.value_at(index, sample.time) {
            sample.value = policy.resolve(old, sample.value)?;
        }
        self.keys[index].written.insert(sample.time, sample.value);
        if let Some(newest) = newest {
            self.keys[index].note_due_windows(sample.time, newest.time);
        }
        Ok(Done::Integer(sample.time))
    }

    fn create_rule(&mut self, source: usize, rule: &Rule) -> Result<(), Error> {
        let destination = self.stored.index_of(&rule.destination).ok_or(Error::NoKey)?;
        let refuse_if = |is_wrong, cause| if is_wrong { Err(Error::Invalid(cause)) } else { Ok(()) };
        refuse_if(source == destination, "the source key and destination key should be different")?;
        refuse_if(self.record(source)?.source.is_some(), "the source key already has a source rule")?;
        refuse_if(!self.record(destination)?.rules.is_empty(), "the destination key already has a dst rule")?;
        refuse_if(self.record(destination)?.source.is_some(), "the destination key already has a src rule")?;
        if self.record(source)?.rules.len() >= MAX_RULES {
            return Err(Error::refused(format!("the source key has {MAX_RULES} rules, which is the limit")));
        }
        let covers_from = self.newest(source).map_or(0, |newest| newest.time + 1);
        self.record_mut(source)?.rules.push(Rule { covers_from, ..rule.clone() });
        self.record_mut(destination)?.source = Some(self.stored.keys[source].name.clone());
        Ok(())
    }

    fn delete_rule(&mut self, source: usize, destination: &str) -> Result<(), Error> {
        let place = self.record(source)?.rules.iter().position(|rule| rule.destination == destination);
        self.record_mut(source)?.rules.remove(place.ok_or(Error::NoRule)?);
        if let Some(record) = self.stored.index_of(destination).and_then(|index| self.record_mut(index).ok()) {
            record.source = None;
        }
        Ok(())
    }

    /// `is_allowed` is given the present expiry. The reply says whether the key has got the new one.
    fn set_expiry(&mut self, index: usize, expiry: Option<i64>, is_allowed: impl Fn(Option<i64>) -> bool) -> Done {
        let record = self.keys[index].record.as_mut().filter(|record| is_allowed(record.expires_at));
        Done::Integer(record.map(|record| record.to_mut().expires_at = expiry).is_some().into())
    }
}

impl KeyDraft<'_> {
    /// Notes what a sample at `time` means for each rule, if the newest sample before it was at `newest`.
    fn note_due_windows(&mut self, time: i64, newest: i64) {
        let Some(record) = &mut self.record else { return };
        for place in 0..record.rules.len() {
            let rule = &record.rules[place];
            let window = rule.window_start(time);
            let open = rule.window_start(newest);
            if window == open {
                // As in the module, a late sample makes the rule cover all of its window.
                if time <= newest && rule.covers_from > open {
                    record.to_mut().rules[place].covers_from = open;
                }
                continue;
            }
            let none_yet = || DueWindows { rule: rule.clone(), closed: None, late: BTreeSet::new() };
            let due = self.due.entry(rule.destination.clone()).or_insert_with(none_yet);
            if window < open {
                due.late.insert(window);
            } else {
                let first = due.closed.map_or(open.max(rule.covers_from), |(first, _)| first);
                due.closed = Some((first, window - 1));
            }
        }
    }
}

//! Makes a round's changes in memory, one after another, as RedisTimeSeries would. No I/O.
//!
//! Where it lacks something that is stored, it notes a question and goes on with a guess. The round then reads the
//! answers, and makes a new draft.

mod add;
mod define;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::due::{self, DueWindows};
use super::stored::{Newest, Question, StoredKey, StoredKeys};
use super::{Done, Outcome};
use crate::resp::keys::naming::Naming;
use crate::resp::keys::owner::Owner;
use crate::timeseries::{Action, Change, Error, Record, Sample};

pub struct Draft<'a> {
    /// In the order of the stored keys.
    pub keys: Vec<KeyDraft<'a>>,
    pub stored: &'a StoredKeys,
    owner: &'a Owner,
    pub naming: &'a Naming,
    pub now: i64,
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
    question: Question,
}

impl<'a> Draft<'a> {
    pub fn new(stored: &'a StoredKeys, owner: &'a Owner, naming: &'a Naming, now: i64) -> Self {
        Self { keys: stored.keys.iter().map(KeyDraft::new).collect(), stored, owner, naming, now }
    }

    /// The keys that `changes` touch, and whose samples must first be deleted or moved.
    pub fn pending_keys(&self, changes: &[Change]) -> Vec<String> {
        let is_pending = |record: &&Record| record.pending_at(self.now).is_some();
        let record_of = |name: &str| self.keys[self.stored.index_of(name)?].record.as_deref();
        let named = changes.iter().flat_map(Change::keys).filter_map(record_of);
        let destinations =
            named.clone().flat_map(|record| &record.rules).filter_map(|rule| record_of(&rule.destination));
        let pending = BTreeSet::from_iter(named.chain(destinations).filter(is_pending).map(|record| &record.name));
        pending.into_iter().cloned().collect()
    }

    pub fn apply(&mut self, change: &Change) -> Outcome {
        let index = self.stored.index_of(&change.key).ok_or(Error::NoKey)?;
        let exists = self.keys[index].record.is_some();
        let is_of_agent = self.stored.keys[index].obstacle == Some(Error::ReadOnly);
        match &change.action {
            Action::Fail(error) => Err(error.clone()),
            Action::Create(_) if exists || is_of_agent => Err(Error::KeyExists),
            _ if is_of_agent => Err(Error::ReadOnly),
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

    /// What it has had to guess, with each key's index and record. The draft is right only if there is nothing.
    pub fn questions(&self) -> Vec<(usize, Record, Question)> {
        let unsure = self.keys.iter().enumerate().filter(|(_, key)| key.question != Question::default());
        unsure.filter_map(|(index, key)| Some((index, key.record.as_deref()?.clone(), key.question.clone()))).collect()
    }

    /// The key's newest sample, with the changes so far.
    pub fn newest(&self, index: usize) -> Newest {
        let written = self.keys[index].written.last_key_value().map(|(&time, &value)| Sample { time, value });
        match self.stored.keys[index].newest {
            Newest::Unknown => Newest::Unknown,
            Newest::Known(stored) => Newest::Known(later_of(stored, written)),
        }
    }

    /// The guess is that the key has no samples.
    fn newest_or_ask(&mut self, index: usize) -> Option<Sample> {
        match self.newest(index) {
            Newest::Known(newest) => newest,
            Newest::Unknown => {
                self.keys[index].question.newest = true;
                None
            }
        }
    }

    fn record(&self, index: usize) -> Result<&Record, Error> {
        self.keys[index].record.as_deref().ok_or(Error::NoKey)
    }

    fn record_mut(&mut self, index: usize) -> Result<&mut Record, Error> {
        self.keys[index].record.as_mut().map(Cow::to_mut).ok_or(Error::NoKey)
    }
}

impl<'a> KeyDraft<'a> {
    fn new(stored: &'a StoredKey) -> Self {
        let entry = stored.entry.as_ref();
        let mut record = entry.map(|entry| Cow::Borrowed(&entry.record));
        let mut due = BTreeMap::new();
        // A round that died may have stored a sample, but not the windows that it closed.
        if let (Some(record), Some(noted), Newest::Known(Some(newest))) = (&mut record, stored.unchecked, stored.newest)
            && newest.time > noted.time
        {
            due::note_sample(&mut due, record, newest.time, noted.time);
        }
        Self {
            record,
            max_age: entry.map_or(0, |entry| entry.max_age),
            is_current: entry.is_some_and(|entry| entry.is_current),
            written: BTreeMap::new(),
            due,
            question: Question::default(),
        }
    }
}

/// Of two with the same time, the second.
fn later_of(first: Option<Sample>, second: Option<Sample>) -> Option<Sample> {
    first.into_iter().chain(second).max_by_key(|sample| sample.time)
}

//! What a round knows of its keys as they are stored. It reads only what the changes turn out to need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::try_join_all;

use super::note::Note;
use crate::client::StoreError;
use crate::model::Series;
use crate::query::{QueryError, SampleScan};
use crate::resp::keys::KeyStore;
use crate::resp::keys::agents::{self, Wanted};
use crate::resp::keys::cache::{Entry, Stamp};
use crate::resp::keys::owner::Owner;
use crate::resp::keys::samples::{ALL_TIMES, KEYS_AT_ONCE, KeySamples, Reading, times_of_newest};
use crate::storage::Policy;
use crate::storage::records::{self, RECORDS_PER_PAGE, Records, Table};
use crate::timeseries::{Change, Error, LAST_TIME, Record, Sample};

/// Keys are known by their indexes here.
#[derive(Default)]
pub struct StoredKeys {
    pub keys: Vec<StoredKey>,
    indexes: HashMap<String, usize>,
}

#[derive(Default)]
pub struct StoredKey {
    pub name: String,
    pub entry: Option<Arc<Entry>>,
    /// Why a key of this name cannot be made.
    pub obstacle: Option<Error>,
    pub newest: Newest,
    pub has_note: bool,
    /// The sample of a note that may be out of date.
    pub unchecked: Option<Sample>,
    /// The value, if any, at each time that has been looked up.
    pub values: BTreeMap<i64, Option<f64>>,
    /// Whether each series that has been looked up has recent points.
    pub has_points: BTreeMap<Series, bool>,
}

#[derive(Clone, Copy, Default)]
pub enum Newest {
    #[default]
    Unknown,
    /// `None` if the key has no samples.
    Known(Option<Sample>),
}

/// What a draft has had to guess about one key.
#[derive(Clone, Default, PartialEq)]
pub struct Question {
    pub newest: bool,
    /// The key's value at each of these.
    pub times: BTreeSet<i64>,
    /// Whether each of these has points.
    pub series: Vec<Series>,
}

impl StoredKeys {
    /// Has every key that `changes` name, and the destinations of their rules.
    pub async fn load(
        store: &KeyStore,
        records: Records<'_>,
        stamp: &Stamp,
        owner: &Owner,
        changes: &[&Change<'_>],
    ) -> Result<Self, StoreError> {
        let mut all = Self::default();
        let named = Vec::from_iter(changes.iter().flat_map(|change| change.keys()));
        all.add(store, records, stamp, owner, named).await?;
        let rules = all.keys.iter().filter_map(|key| key.entry.as_ref()).flat_map(|entry| &entry.record.rules);
        let destinations = Vec::from_iter(rules.map(|rule| rule.destination.clone()));
        all.add(store, records, stamp, owner, destinations.iter().map(String::as_str).collect()).await?;
        Ok(all)
    }

    /// A note of another `epoch` is checked against the key's series, when its sample is needed.
    pub async fn read_notes(&mut self, records: Records<'_>, owner: &Owner, epoch: u64) -> Result<(), StoreError> {
        let policy = records.0.store.policy();
        let fields = Vec::from_iter(self.keys.iter().map(|key| owner.field(&key.name)));
        for (key, stored) in self.keys.iter_mut().zip(records.read(Table::Newest, &fields).await?) {
            key.has_note = stored.is_some();
            let holds = |note: &Note| key.entry.as_ref().is_some_and(|entry| note.holds_for(&entry.record, &policy));
            match stored.as_deref().and_then(Note::decode).filter(holds) {
                Some(note) if note.epoch == epoch => key.newest = Newest::Known(Some(note.sample)),
                note => key.unchecked = note.map(|note| note.sample),
            }
        }
        Ok(())
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.indexes.get(name).copied()
    }

    /// Finds out which of the missing keys cannot be made.
    pub async fn find_obstacles(
        &mut self,
        records: Records<'_>,
        owner: &Owner,
        reading: &Reading,
    ) -> Result<(), Error> {
        let mut missing =
            Vec::from_iter(self.keys.iter_mut().filter(|key| key.entry.is_none() && !key.name.is_empty()));
        let pages = Vec::from_iter(missing.iter().map(|key| records::page_of(&key.name)).collect::<BTreeSet<_>>());
        let counts = HashMap::from_iter(pages.iter().copied().zip(records.count(&pages).await?));
        for key in &mut missing {
            if counts.get(&records::page_of(&key.name)).is_some_and(|&count| count >= RECORDS_PER_PAGE) {
                key.obstacle = Some(Error::refused("the store has as many keys as it can, which is about a million"));
            }
        }

        let names = Vec::from_iter(missing.iter().map(|key| key.name.as_str()).filter(|name| agents::has_labels(name)));
        if !names.is_empty() {
            let times = agents::recent_times(&records.0.store.policy());
            for (name, _) in reading.agent_keys(Wanted::Named(&names), owner.database, &times).await?.names {
                if let Some(index) = self.index_of(&name) {
                    self.keys[index].obstacle = Some(Error::ReadOnly);
                }
            }
        }
        Ok(())
    }

    /// Reads the answers to `questions`. Each comes with its key's index and record.
    pub async fn answer(
        &mut self,
        questions: &[(usize, Record, Question)],
        policy: &Policy,
        reading: &Reading,
    ) -> Result<(), QueryError> {
        let earliest = questions.iter().filter_map(|(_, record, question)| question.earliest(record, policy)).min();
        let records = Vec::from_iter(questions.iter().map(|(_, record, _)| record));
        let scan = reading.scan_records(&records, &(earliest.unwrap_or_default()..=LAST_TIME)).await?;
        for some in questions.chunks(KEYS_AT_ONCE) {
            let mut reads = Vec::new();
            for (_, record, question) in some {
                reads.push(question.read(record, &scan));
            }
            for ((index, _, question), (newest, values)) in some.iter().zip(try_join_all(reads).await?) {
                let key = &mut self.keys[*index];
                if question.newest {
                    // A note outlasts its sample, so that a counter goes on after a long pause.
                    let noted_or_stored = key.unchecked.into_iter().chain(newest).max_by_key(|sample| sample.time);
                    key.newest = Newest::Known(noted_or_stored);
                }
                key.values.extend(values);
                for series in &question.series {
                    key.has_points.insert(series.clone(), !scan.columns_of(series.text()).is_empty());
                }
            }
        }
        Ok(())
    }

    async fn add(
        &mut self,
        store: &KeyStore,
        records: Records<'_>,
        stamp: &Stamp,
        owner: &Owner,
        mut names: Vec<&str>,
    ) -> Result<(), StoreError> {
        names.retain(|&name| {
            let index = self.indexes.len();
            !self.indexes.contains_key(name) && self.indexes.insert(name.into(), index).is_none()
        });
        for (&name, entry) in names.iter().zip(store.load(records, stamp, owner, &names).await?) {
            self.keys.push(StoredKey { name: name.into(), entry, ..StoredKey::default() });
        }
        Ok(())
    }
}

impl Question {
    /// The earliest time that the answer depends on.
    fn earliest(&self, record: &Record, policy: &Policy) -> Option<i64> {
        let needs_recent = self.newest || !self.series.is_empty();
        let recent = needs_recent.then(|| *times_of_newest(record, policy).start());
        recent.into_iter().chain(self.times.first().copied()).min()
    }

    /// The newest sample if that was asked for, and the value at each time.
    async fn read(
        &self,
        record: &Record,
        scan: &SampleScan,
    ) -> Result<(Option<Sample>, BTreeMap<i64, Option<f64>>), QueryError> {
        let samples = KeySamples::of_record(scan, record);
        let newest = if self.newest { samples.newest().await? } else { None };
        let mut values = BTreeMap::from_iter(self.times.iter().map(|&time| (time, None)));
        for day in samples.days(&ALL_TIMES) {
            let mut asked = self.times.range(day).copied();
            let Some(first) = asked.next() else { continue };
            let last = asked.next_back().unwrap_or(first);
            for Sample { time, value } in samples.read(&(first..=last)).await? {
                values.entry(time).and_modify(|known| *known = Some(value));
            }
        }
        Ok((newest, values))
    }
}

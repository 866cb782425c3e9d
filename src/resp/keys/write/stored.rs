//! What a round knows of its keys as they are stored. It reads only what the changes turn out to need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::try_join_all;

use crate::client::StoreError;
use crate::model::time::MILLISECOND;
use crate::query::{QueryError, SampleScan};
use crate::resp::keys::KeyStore;
use crate::resp::keys::agents::{self, Wanted};
use crate::resp::keys::cache::{Entry, Stamp};
use crate::resp::keys::owner::Owner;
use crate::resp::keys::samples::{KEYS_AT_ONCE, KeySamples, Reading, times_of_newest};
use crate::storage::Policy;
use crate::storage::records::{self, RECORDS_PER_PAGE, Records, Table};
use crate::timeseries::{Change, Error, LAST_TIME, Record, Sample};

/// Keys are known by their indexes here.
#[derive(Default)]
pub struct StoredKeys {
    pub keys: Vec<StoredKey>,
    indexes: HashMap<String, usize>,
}

pub struct StoredKey {
    pub name: String,
    pub entry: Option<Arc<Entry>>,
    /// Why a key of this name cannot be made.
    pub obstacle: Option<Error>,
    /// `None` until it is known, and then `Some(None)` if the key has no samples.
    pub newest: Option<Option<Sample>>,
    /// Whether the table of newest samples has it.
    pub has_noted_newest: bool,
    /// The value, if any, at each time that has been looked up.
    pub values: BTreeMap<i64, Option<f64>>,
}

/// What a draft has had to guess about one key.
pub struct Question {
    pub record: Record,
    pub newest: bool,
    pub times: BTreeSet<i64>,
}

/// A sample and the time `now` at which it was written, as the table of newest samples has them.
pub fn encode_newest(sample: Sample, now: i64) -> Vec<u8> {
    [sample.time.to_le_bytes(), sample.value.to_le_bytes(), now.to_le_bytes()].concat()
}

/// `None` if `tidegate delete` has removed the sample since it was written.
fn decode_newest(bytes: &[u8], record: &Record, policy: &Policy) -> Option<Sample> {
    let (&[time, value, written_at], []) = bytes.as_chunks() else { return None };
    let sample = Sample { time: i64::from_le_bytes(time), value: f64::from_le_bytes(value) };
    let nanoseconds = |time: i64| time.saturating_mul(MILLISECOND);
    let written_at = nanoseconds(i64::from_le_bytes(written_at));
    let series = record.series_at(sample.time);
    let is_deleted =
        series.is_some_and(|series| policy.has_deleted(series.text(), nanoseconds(sample.time), written_at));
    (!is_deleted).then_some(sample)
}

impl StoredKeys {
    /// Has every key that `changes` name, and the destinations of their rules.
    pub async fn load<'a>(
        store: &KeyStore,
        records: Records<'_>,
        stamp: &Stamp,
        owner: &Owner,
        changes: &[&'a Change<'a>],
    ) -> Result<Self, StoreError> {
        let mut all = Self::default();
        let named = changes.iter().flat_map(|change| [Some(&*change.key), change.destination()]).flatten();
        all.add(store, records, stamp, owner, named.collect()).await?;
        let rules = all.keys.iter().filter_map(|key| key.entry.as_ref()).flat_map(|entry| &entry.record.rules);
        let destinations = Vec::from_iter(rules.map(|rule| rule.destination.clone()));
        all.add(store, records, stamp, owner, destinations.iter().map(String::as_str).collect()).await?;

        let fields = Vec::from_iter(all.keys.iter().map(|key| owner.field(&key.name)));
        for (key, noted) in all.keys.iter_mut().zip(records.read(Table::Newest, &fields).await?) {
            key.has_noted_newest = noted.is_some();
            // The samples of a plain key are written without a note.
            let record = key.entry.as_ref().map(|entry| &entry.record).filter(|record| !record.is_plain());
            let newest =
                noted.zip(record).and_then(|(bytes, record)| decode_newest(&bytes, record, &stamp.naming.policy));
            key.newest = newest.map(Some);
        }
        Ok(all)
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

    /// Reads the answers to `questions`, which are by the indexes of their keys.
    pub async fn answer(
        &mut self,
        questions: &[(usize, Question)],
        policy: &Policy,
        reading: &Reading,
    ) -> Result<(), QueryError> {
        let earliest_of = |Question { record, newest, times }: &Question| {
            let of_newest = newest.then(|| *times_of_newest(record, policy).start());
            of_newest.into_iter().chain(times.first().copied()).min()
        };
        let earliest = questions.iter().filter_map(|(_, question)| earliest_of(question)).min().unwrap_or_default();
        let records = Vec::from_iter(questions.iter().map(|(_, question)| &question.record));
        let scan = reading.scan_records(&records, &(earliest..=LAST_TIME)).await?;
        for some in questions.chunks(KEYS_AT_ONCE) {
            let mut reads = Vec::new();
            for (_, question) in some {
                reads.push(question.answer(&scan));
            }
            for ((index, question), (newest, values)) in some.iter().zip(try_join_all(reads).await?) {
                let key = &mut self.keys[*index];
                key.newest = if question.newest { Some(newest) } else { key.newest };
                key.values.extend(values);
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
            let values = BTreeMap::new();
            self.keys.push(StoredKey {
                name: name.into(),
                entry,
                obstacle: None,
                newest: None,
                has_noted_newest: false,
                values,
            });
        }
        Ok(())
    }
}

impl Question {
    /// The newest sample if that was asked for, and the value at each time.
    async fn answer(&self, scan: &SampleScan) -> Result<(Option<Sample>, BTreeMap<i64, Option<f64>>), QueryError> {
        let samples = KeySamples::of_record(scan, &self.record);
        let newest = if self.newest { samples.newest().await? } else { None };
        let mut values = BTreeMap::from_iter(self.times.iter().map(|&time| (time, None)));
        let span = self.times.first().zip(self.times.last()).map(|(&first, &last)| first..=last);
        for day in span.iter().flat_map(|span| samples.days(span)).collect::<Vec<_>>() {
            let mut asked = self.times.range(day);
            let Some(&first) = asked.next() else { continue };
            for Sample { time, value } in samples.read(&(first..=asked.next_back().map_or(first, |&last| last))).await?
            {
                values.entry(time).and_modify(|known| *known = Some(value));
            }
        }
        Ok((newest, values))
    }
}

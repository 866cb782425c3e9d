//! Finds keys by name, filter or pattern: the caller's own, those of others that its team may see, and agents' series.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use foldhash::HashSet;

use super::Reader;
use crate::model::prometheus_view::NAME_LABEL;
use crate::model::{Charge, SAMPLE_FIELD, Series};
use crate::query::{QueryError, SampleScan};
use crate::resp::keys::agents::{self, AgentKeys, Wanted};
use crate::resp::keys::cache;
use crate::resp::keys::naming::KEY_LABEL;
use crate::resp::keys::owner::Owner;
use crate::resp::keys::samples::{KeySamples, times_of_newest};
use crate::storage::records::page_of;
use crate::timeseries::{Error, Filter, Glob, LAST_TIME, Labels, Record};

/// About what a key takes in memory, beside its texts.
const KEY_BYTES: usize = 512;
/// Looking for more texts than this in each record would hold Redis longer than sending them all.
const MAX_NEEDLES: usize = 8;

/// A record that the caller may see, and whether it is the caller's own.
type Visible = (Record, bool);

pub struct Key {
    pub name: String,
    pub labels: Labels,
    pub record: Option<Record>,
    /// Whether the caller may change it.
    pub is_own: bool,
    /// The record of the key whose rule writes to it. It is loaded only for `LATEST`.
    pub source: Option<Record>,
    /// For an agent's series, the index of its column.
    column: Option<usize>,
}

/// Keys in the order of their names, and the means to read them.
pub struct Found {
    pub keys: Vec<Key>,
    of_records: Option<SampleScan>,
    of_agents: Option<SampleScan>,
    charge: Charge,
}

/// What a command will read of the keys that it finds.
#[derive(Clone, Copy)]
pub enum Needs {
    Names,
    /// The newest sample, and any from this time on.
    Samples {
        from: i64,
        latest: bool,
    },
}

impl Key {
    pub fn label(&self, name: &str) -> Option<&str> {
        match &self.record {
            Some(record) => record.label(name),
            None => self.labels.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str()),
        }
    }
}

impl Found {
    pub fn samples(&self, key: &Key) -> Result<KeySamples<'_>, Error> {
        match (&key.record, self.of_agents.as_ref().zip(key.column)) {
            (Some(record), _) => self.samples_of(record),
            (None, Some((scan, index))) => Ok(KeySamples::of_column(scan, &scan.columns[index])),
            (None, None) => Err(Error::NoKey),
        }
    }

    pub fn samples_of(&self, record: &Record) -> Result<KeySamples<'_>, Error> {
        Ok(KeySamples::of_record(self.of_records.as_ref().ok_or(Error::NoKey)?, record))
    }

    fn push(&mut self, key: Key) -> Result<(), Error> {
        let text_bytes: usize = key.labels.iter().map(|(name, value)| name.len() + value.len() + 64).sum();
        self.charge.grow(KEY_BYTES + 3 * (key.name.len() + text_bytes))?;
        self.keys.push(key);
        Ok(())
    }

    fn push_record(&mut self, mut record: Record, is_own: bool) -> Result<(), Error> {
        if !is_own {
            // They name keys that the caller may not be allowed to know of.
            record.rules.clear();
            record.source = None;
        }
        let (name, labels) = (record.name.clone(), record.labels.clone());
        self.push(Key { name, labels, record: Some(record), is_own, source: None, column: None })
    }
}

impl Reader<'_> {
    /// Fails if there is no such key.
    pub async fn find_one(&self, name: &str, needs: Needs) -> Result<Found, Error> {
        let found = self.find_named(&[name], needs).await?;
        if found.keys.is_empty() { Err(Error::NoKey) } else { Ok(found) }
    }

    pub async fn find_named(&self, names: &[&str], needs: Needs) -> Result<Found, Error> {
        let mut found = self.none_found();
        let mut missing = Vec::new();
        for (name, mut records) in self.records_named(names).await? {
            match records.pop() {
                None => missing.push(name),
                Some(_) if !records.is_empty() => return Err(Error::Ambiguous),
                Some((record, _)) if record.has_ended(self.now) => {}
                Some((record, is_own)) => found.push_record(record, is_own)?,
            }
        }
        if !missing.is_empty() {
            self.add_agents(&mut found, Wanted::Named(&missing), needs).await?;
            // Columns that share a name are found together.
            let wanted = HashSet::from_iter(names.iter().copied());
            found.keys.retain(|key| wanted.contains(key.name.as_str()));
        }
        self.complete(found, needs).await
    }

    pub async fn find_selected(&self, filter: &Filter, needs: Needs) -> Result<Found, Error> {
        let rarest = filter.required().min_by_key(|&(label, values)| (label != NAME_LABEL, values.len()));
        let values = rarest.map(|(_, values)| values).filter(|values| values.len() <= MAX_NEEDLES);
        let needles = Vec::from_iter(values.into_iter().flatten().map(|value| json_of(value)));
        let mut found = self.none_found();
        for pages in cache::page_groups() {
            self.add_records(&mut found, pages, &needles, &|record| filter.selects(|name| record.label(name))).await?;
        }
        self.add_agents(&mut found, Wanted::Selected(filter), needs).await?;
        self.complete(found, needs).await
    }

    /// The names of the keys that match and have their records in `pages`. Without pages, those of agents' series.
    pub async fn names_matching(&self, pattern: &Glob, pages: Option<Range<usize>>) -> Result<Vec<String>, Error> {
        let mut found = self.none_found();
        match pages {
            Some(pages) => self.add_records(&mut found, pages, &[], &|record| pattern.matches(&record.name)).await?,
            None => self.add_agents(&mut found, Wanted::Matching(pattern), Needs::Names).await?,
        }
        Ok(found.keys.into_iter().map(|key| key.name).collect())
    }

    fn none_found(&self) -> Found {
        Found { keys: Vec::new(), of_records: None, of_agents: None, charge: self.reading.budget.empty_charge() }
    }

    /// The visible records of `pages` that have any of `needles`, by name.
    async fn visible_records(
        &self,
        pages: Range<usize>,
        needles: &[String],
    ) -> Result<BTreeMap<String, Vec<Visible>>, Error> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (field, record) in cache::search(self.records, pages, needles).await? {
            let is_own = field == self.owner.field(&record.name);
            let is_shown = || {
                Owner::of_field(&field).is_some_and(|other| other.database == self.owner.database)
                    && record.series.as_ref().is_some_and(|series| self.owner.team.may_see(series.text()))
            };
            if !record.has_ended(self.now) && (is_own || is_shown()) {
                by_name.entry(record.name.clone()).or_default().push((record, is_own));
            }
        }
        Ok(by_name)
    }

    /// For each name, the caller's own record, or else those of others that it may see.
    async fn records_named<'n>(&self, names: &[&'n str]) -> Result<Vec<(&'n str, Vec<Visible>)>, Error> {
        let mut all = Vec::new();
        let mut others_by_page = BTreeMap::<usize, Vec<&str>>::new();
        for (&name, entry) in names.iter().zip(self.keys.load(self.records, &self.stamp, self.owner, names).await?) {
            match entry {
                Some(entry) => all.push((name, vec![(entry.record.clone(), true)])),
                None => others_by_page.entry(page_of(name)).or_default().push(name),
            }
        }
        for (page, names) in others_by_page {
            let needles = if let [name] = names[..] { vec![json_of(name)] } else { Vec::new() };
            let mut visible = self.visible_records(page..page + 1, &needles).await?;
            all.extend(names.into_iter().map(|name| (name, visible.remove(name).unwrap_or_default())));
        }
        Ok(all)
    }

    async fn add_records(
        &self,
        found: &mut Found,
        pages: Range<usize>,
        needles: &[String],
        is_wanted: &(dyn Fn(&Record) -> bool + Sync),
    ) -> Result<(), Error> {
        for mut alike in self.visible_records(pages, needles).await?.into_values() {
            alike.retain(|(record, _)| is_wanted(record));
            // Keys of others that share a name are left to be found as series.
            let is_alone = alike.len() == 1;
            for (record, is_own) in alike.into_iter().filter(|(_, is_own)| *is_own || is_alone) {
                found.push_record(record, is_own)?;
            }
        }
        let max_series = self.keys.store.config().query.max_series.get();
        if found.keys.len() > max_series { Err(QueryError::TooManySeries(max_series).into()) } else { Ok(()) }
    }

    /// Leaves out the series that belong to a record, and those that a record's name hides.
    async fn add_agents(&self, found: &mut Found, wanted: Wanted<'_>, needs: Needs) -> Result<(), Error> {
        let times = needs.widen(agents::recent_times(&self.stamp.naming.policy));
        let AgentKeys { scan, names } = self.reading.agent_keys(wanted, self.owner.database, &times).await?;
        let key_name_of = |series: &Series| {
            let named = series.labels().find(|(name, _)| name == KEY_LABEL);
            String::from(named.map_or_else(|| series.metric(), |(_, key)| key))
        };
        let of_samples = scan.columns.iter().filter(|column| column.field == SAMPLE_FIELD);
        let candidates = HashSet::from_iter(of_samples.map(|column| key_name_of(&column.found.series)));
        let candidates = Vec::from_iter(candidates.iter().map(String::as_str));
        let unlisted: Vec<Record> = if let Wanted::Matching(_) = wanted {
            // `SCAN` has given the keys of others in its earlier replies, so `found` lacks them.
            let named = self.records_named(&candidates).await?.into_iter().filter(|(_, alike)| alike.len() == 1);
            named.flat_map(|(_, alike)| alike).map(|(record, _)| record).collect()
        } else {
            let own = self.keys.load(self.records, &self.stamp, self.owner, &candidates).await?;
            own.into_iter().flatten().map(|entry| entry.record.clone()).collect()
        };

        let listed = found.keys.iter().filter_map(|key| key.record.as_ref());
        let records = listed.clone().chain(&unlisted);
        let taken_series = HashSet::from_iter(records.flat_map(Record::all_series));
        let taken_names = HashSet::from_iter(listed.map(|record| record.name.as_str()));
        let mut keys = Vec::new();
        for (name, index) in names {
            let column = &scan.columns[index];
            let has_record = column.field == SAMPLE_FIELD && taken_series.contains(&column.found.series);
            if !has_record && !taken_names.contains(name.as_str()) {
                let labels = agents::labels_of(column);
                keys.push(Key { name, labels, record: None, is_own: false, source: None, column: Some(index) });
            }
        }
        keys.into_iter().try_for_each(|key| found.push(key))?;
        found.of_agents = Some(scan);
        Ok(())
    }

    /// Sorts the keys, and finds the samples of those that have a record.
    async fn complete(&self, mut found: Found, needs: Needs) -> Result<Found, Error> {
        found.keys.sort_by(|a, b| a.name.cmp(&b.name));
        let Needs::Samples { latest, .. } = needs else { return Ok(found) };
        if latest {
            self.add_sources(&mut found.keys).await?;
        }
        let records = Vec::from_iter(found.keys.iter().flat_map(|key| key.record.iter().chain(&key.source)));
        let policy = &self.stamp.naming.policy;
        if let Some(earliest) = records.iter().map(|record| *times_of_newest(record, policy).start()).min() {
            found.of_records = Some(self.reading.scan_records(&records, &needs.widen(earliest..=LAST_TIME)).await?);
        }
        Ok(found)
    }

    async fn add_sources(&self, keys: &mut [Key]) -> Result<(), Error> {
        let source_of = |key: &Key| key.record.as_ref()?.source.clone();
        let names = Vec::from_iter(keys.iter().filter_map(source_of));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let entries = self.keys.load(self.records, &self.stamp, self.owner, &names).await?;
        for (key, entry) in keys.iter_mut().filter(|key| source_of(key).is_some()).zip(entries) {
            key.source = entry.map(|entry| entry.record.clone()).filter(|source| !source.has_ended(self.now));
        }
        Ok(())
    }
}

impl Needs {
    /// `times`, with any earlier ones that are needed.
    fn widen(self, times: RangeInclusive<i64>) -> RangeInclusive<i64> {
        match self {
            Self::Names => times,
            Self::Samples { from, .. } => from.min(*times.start())..=*times.end(),
        }
    }
}

/// A text as it stands in a record's JSON.
fn json_of(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

//! Answers the commands that read. They run on the query threads, within the limits on queries.

mod encode;
mod find;
mod rows;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use encode::Totals;
use find::{Found, Key, Needs};
use foldhash::HashSet;
use futures_util::future::{BoxFuture, try_join_all};
use rows::RowReader;

use super::KeyStore;
use super::cache::{PAGES_AT_ONCE, Stamp};
use super::errors::{check_nothing_waits, check_whole};
use super::owner::Owner;
use super::samples::{ALL_TIMES, KEYS_AT_ONCE, KeySamples, Reading};
use crate::model::time::{MILLISECOND, overlap};
use crate::model::{Budget, Charge};
use crate::protocol::resp::{Reply, Version};
use crate::storage::records::{PAGES, Records};
use crate::timeseries::{
    self, Accumulator, DAY, Error, Glob, GroupBy, KEY_TYPE, LAST_TIME, Range, Read, Record, Rows, Sample, Selection,
};

/// Ranges can be long, so fewer are read together than single samples are.
const RANGES_AT_ONCE: usize = 8;
/// About what each time of a group takes while the group is reduced.
const GROUP_TIME_BYTES: usize = 2 * size_of::<(i64, Accumulator)>();

/// One command's view of the keys.
struct Reader<'a> {
    keys: &'a KeyStore,
    owner: &'a Owner,
    records: Records<'a>,
    stamp: Stamp,
    reading: Reading,
    now: i64,
}

/// A reply whose memory counts against a budget as it grows.
struct Answer {
    reply: Reply,
    charge: Charge,
}

impl KeyStore {
    /// The encoded reply, which counts against `budget` until the charge is dropped.
    pub async fn read(
        self: &Arc<Self>,
        owner: &Owner,
        read: Read,
        version: Version,
        budget: &Budget,
    ) -> Result<(Vec<u8>, Charge), Error> {
        let mut answer = Answer { reply: Reply::new(version), charge: budget.empty_charge() };
        self.with_reader(owner, |reader| {
            Box::pin(async move {
                reader.answer(&read, &mut answer).await?;
                answer.count_memory()?;
                Ok((answer.reply.bytes, answer.charge))
            })
        })
        .await
    }

    /// For `TS.DEL`: the samples that one of the caller's own keys shows within `times`. `None` if it is sure to store none.
    pub(super) async fn count_to_delete(
        self: &Arc<Self>,
        owner: &Owner,
        name: &str,
        times: &RangeInclusive<i64>,
    ) -> Result<Option<Totals>, Error> {
        let (name, times) = (name.to_owned(), times.clone());
        self.with_reader(owner, |reader| Box::pin(reader.count_to_delete(name, times))).await
    }

    async fn with_reader<T: Send + 'static>(
        self: &Arc<Self>,
        owner: &Owner,
        work: impl for<'r> FnOnce(&'r Reader<'r>) -> BoxFuture<'r, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (keys, owner) = (self.clone(), owner.clone());
        let reading = self.reading(&owner);
        let queries = reading.queries.clone();
        let run = async move {
            let connection = keys.connector.connect().await?;
            let records = Records(&connection);
            let (stamp, waiting) = tokio::join!(keys.stamp(records), check_nothing_waits(&reading));
            waiting?;
            let reader = Reader { keys: &keys, owner: &owner, records, stamp: stamp?, reading, now: timeseries::now() };
            let outcome = work(&reader).await;
            check_whole(&reader.reading.warnings).and(outcome)
        };
        queries.run(run).await?
    }
}

impl Answer {
    fn count_memory(&mut self) -> Result<(), Error> {
        Ok(self.charge.grow(self.reply.bytes.capacity().saturating_sub(self.charge.bytes()))?)
    }
}

impl Reader<'_> {
    async fn answer(&self, read: &Read, answer: &mut Answer) -> Result<(), Error> {
        let reply = &mut answer.reply;
        match read {
            Read::Get { key, latest } => {
                let found = self.find_one(key, Needs::Samples { from: LAST_TIME, latest: *latest }).await?;
                encode::sample(reply, newest(&found, &found.keys[0]).await?);
            }
            Read::Range { key, range } => {
                let found = self.find_one(key, self.needs_of(range)).await?;
                encode::rows(reply, &self.rows(&found, &found.keys[0], range).await?, range.is_reverse);
            }
            Read::Info(key) => self.info(key, reply).await?,
            Read::MultiGet { selection, latest } => self.multi_get(selection, *latest, answer).await?,
            Read::MultiRange { selection, range, group_by: None } => self.multi_range(selection, range, answer).await?,
            Read::MultiRange { selection, range, group_by: Some(group_by) } => {
                self.groups(selection, range, group_by, answer).await?;
            }
            Read::QueryIndex(filter) => {
                let found = self.find_selected(filter, Needs::Names).await?;
                reply.set(found.keys.len());
                found.keys.iter().for_each(|key| reply.bulk(&key.name));
            }
            Read::Exists(names) => {
                let distinct = Vec::from_iter(HashSet::from_iter(names.iter().map(String::as_str)));
                let found = self.find_named(&distinct, Needs::Names).await?;
                let exists = |name: &&String| found.keys.binary_search_by(|key| key.name.cmp(name)).is_ok();
                reply.integer(names.iter().filter(exists).count() as i64);
            }
            Read::Type(name) => {
                let found = self.find_named(&[name], Needs::Names).await?;
                reply.simple(if found.keys.is_empty() { "none" } else { KEY_TYPE });
            }
            Read::TimeToLive { key, unit } => {
                let found = self.find_named(&[key], Needs::Names).await?;
                // Redis says -2 of a missing key, and -1 of one that does not expire.
                reply.integer(match found.keys.first().map(|key| key.record.as_ref()?.expires_at) {
                    None => -2,
                    Some(None) => -1,
                    Some(Some(expiry)) => (expiry - self.now).saturating_add(unit / 2) / unit,
                });
            }
            Read::Scan { cursor, pattern, count } => {
                let (next, names) = match pattern {
                    Some(pattern) => self.scan(*cursor, pattern, *count).await?,
                    None => (0, Vec::new()),
                };
                reply.array(2);
                reply.bulk(next.to_string());
                reply.array_of_bulks(&names);
            }
        }
        Ok(())
    }

    async fn count_to_delete(&self, name: String, times: RangeInclusive<i64>) -> Result<Option<Totals>, Error> {
        let found = self.find_one(&name, Needs::Samples { from: *times.start(), latest: false }).await?;
        let key = found.keys.first().filter(|key| key.is_own).ok_or(Error::ReadOnly)?;
        let samples = found.samples(key)?;
        let shared = key.record.as_ref().map_or(&[][..], |record| &record.shared);
        if samples.columns.iter().any(|column| shared.contains(&column.found.series)) {
            return Err(Error::SharedSeries);
        }
        let retained = rows::retained_times(&samples, key.record.as_ref()).await?;
        let shown = totals(&samples, &overlap(&times, &retained)).await?;
        // Before these times there may be rollups, or samples that only HTTP shows.
        let counted_from = (self.now - self.stamp.naming.policy.shortest_raw() / MILLISECOND).max(*retained.start());
        let uncounted = *times.start()..=(counted_from - 1).min(*times.end());
        Ok(Some(shown).filter(|shown| shown.samples > 0 || !samples.days(&uncounted).is_empty()))
    }

    /// The start of the first day that can have raw points.
    fn oldest_raw(&self) -> i64 {
        let policy = &self.stamp.naming.policy;
        if policy.archive.is_some() { 0 } else { (self.now - policy.longest_raw() / MILLISECOND - 2 * DAY).max(0) }
    }

    fn needs_of(&self, range: &Range) -> Needs {
        let oldest = if rows::may_use_rollups(range) { 0 } else { self.oldest_raw() };
        Needs::Samples { from: oldest.max(*range.times.start()), latest: range.latest }
    }

    async fn rows(&self, found: &Found, key: &Key, range: &Range) -> Result<Rows, Error> {
        let open_window = open_window(found, key).await?;
        let samples = found.samples(key)?.with_unwritten(&open_window);
        let budget = &self.reading.budget;
        let max_rows = self.keys.store.config().query.max_samples.get();
        Ok(Box::pin(RowReader { samples, record: key.record.as_ref(), range, max_rows, budget }.read()).await?)
    }

    async fn rows_of_each(&self, found: &Found, keys: &[&Key], range: &Range) -> Result<Vec<Rows>, Error> {
        let mut reads = Vec::new();
        for key in keys {
            reads.push(self.rows(found, key, range));
        }
        try_join_all(reads).await
    }

    async fn info(&self, name: &str, reply: &mut Reply) -> Result<(), Error> {
        let found = self.find_one(name, Needs::Samples { from: self.oldest_raw(), latest: false }).await?;
        let key = &found.keys[0];
        let samples = found.samples(key)?;
        let totals = totals(&samples, &rows::retained_times(&samples, key.record.as_ref()).await?).await?;
        let of_agent = Record { duplicate_policy: timeseries::DuplicatePolicy::Last, ..Record::new(name, self.now) };
        encode::info(reply, key, key.record.as_ref().unwrap_or(&of_agent), &totals);
        Ok(())
    }

    async fn multi_get(&self, selection: &Selection, latest: bool, answer: &mut Answer) -> Result<(), Error> {
        let found = self.find_selected(&selection.filter, Needs::Samples { from: LAST_TIME, latest }).await?;
        answer.reply.nested_map(found.keys.len());
        for some in found.keys.chunks(KEYS_AT_ONCE) {
            let mut reads = Vec::new();
            for key in some {
                reads.push(newest(&found, key));
            }
            for (key, sample) in some.iter().zip(try_join_all(reads).await?) {
                encode::key_with_sample(&mut answer.reply, key, &selection.labels, sample);
            }
            answer.count_memory()?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn multi_range(&self, selection: &Selection, range: &Range, answer: &mut Answer) -> Result<(), Error> {
        let found = self.find_selected(&selection.filter, self.needs_of(range)).await?;
        answer.reply.nested_map(found.keys.len());
        for some in Vec::from_iter(&found.keys).chunks(RANGES_AT_ONCE) {
            for (key, rows) in some.iter().zip(self.rows_of_each(&found, some, range).await?) {
                encode::key_with_rows(&mut answer.reply, key, &selection.labels, range, &rows);
                answer.count_memory()?;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn groups(
        &self,
        selection: &Selection,
        range: &Range,
        group_by: &GroupBy,
        answer: &mut Answer,
    ) -> Result<(), Error> {
        let found = self.find_selected(&selection.filter, self.needs_of(range)).await?;
        let mut groups = BTreeMap::<&str, Vec<&Key>>::new();
        for (key, value) in found.keys.iter().filter_map(|key| Some((key, key.label(&group_by.label)?))) {
            groups.entry(value).or_default().push(key);
        }
        answer.reply.nested_map(groups.len());
        for (value, members) in groups {
            let mut by_time = BTreeMap::<i64, Accumulator>::new();
            let mut charge = self.reading.budget.empty_charge();
            for some in members.chunks(RANGES_AT_ONCE) {
                for rows in self.rows_of_each(&found, some, range).await? {
                    rows.samples().for_each(|sample| by_time.entry(sample.time).or_default().add(sample));
                    charge.grow(by_time.len() * GROUP_TIME_BYTES - charge.bytes())?;
                }
                tokio::task::yield_now().await;
            }
            let mut reduced = Rows::new(1);
            by_time
                .iter()
                .for_each(|(&time, values)| reduced.push(Sample { time, value: values.reduced(group_by.reducer) }));
            reduced.limit(range.count.unwrap_or(usize::MAX), range.is_reverse);
            encode::group(&mut answer.reply, group_by, value, &members, &selection.labels);
            encode::rows(&mut answer.reply, &reduced, range.is_reverse);
            answer.count_memory()?;
        }
        Ok(())
    }

    /// A cursor is the number of the next page of records. After the last page come agents' series, all at once.
    async fn scan(&self, mut cursor: usize, pattern: &Glob, count: usize) -> Result<(usize, Vec<String>), Error> {
        let mut names = Vec::new();
        while cursor < PAGES {
            let end = PAGES.min(cursor + PAGES_AT_ONCE);
            names.extend(self.names_matching(pattern, Some(cursor..end)).await?);
            cursor = end;
            if names.len() >= count.min(self.keys.store.config().query.max_series.get()) {
                return Ok((cursor, names));
            }
        }
        names.extend(self.names_matching(pattern, None).await?);
        Ok((0, names))
    }
}

/// It is empty unless the key is a rule's destination, and its source was loaded for `LATEST`.
async fn open_window(found: &Found, key: &Key) -> Result<BTreeMap<i64, f64>, Error> {
    let Some(source) = &key.source else { return Ok(BTreeMap::new()) };
    Ok(Box::pin(rows::open_window(&found.samples_of(source)?, source, &key.name)).await?)
}

async fn newest(found: &Found, key: &Key) -> Result<Option<Sample>, Error> {
    match open_window(found, key).await?.pop_last() {
        Some((time, value)) => Ok(Some(Sample { time, value })),
        None => Ok(Box::pin(found.samples(key)?.newest()).await?),
    }
}

async fn totals(samples: &KeySamples<'_>, times: &RangeInclusive<i64>) -> Result<Totals, Error> {
    let mut totals = Totals::default();
    for day in samples.days(&overlap(times, &ALL_TIMES)) {
        let of_day = samples.read(&day).await?;
        let Some((first, last)) = of_day.first().zip(of_day.last()) else { continue };
        if totals.samples == 0 {
            totals.first_time = first.time;
        }
        totals.last_time = last.time;
        totals.samples += of_day.len() as i64;
        totals.days += 1;
    }
    Ok(totals)
}

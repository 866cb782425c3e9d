//! Deletes and moves the stored samples of keys. That takes far longer than a write, so it is done in three steps:
//!
//! 1. The key's record gets the work as [`Pending`]. Reads see the result from then on, and writes wait.
//! 2. The samples are deleted or moved, while other keys can be written.
//! 3. The record is cleared or removed.
//!
//! Whoever meets a record with pending work finishes that, so a daemon may die at any step.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::agents::{self, Wanted};
use super::errors::{check_nothing_waits, check_whole, not_whole};
use super::owner::Owner;
use super::samples::{ALL_TIMES, KeySamples, Reading, times_of_newest};
use super::{KeyStore, cache};
use crate::config::SelectorText;
use crate::ingest::SeriesSample;
use crate::jobs;
use crate::model::time::{self, MILLISECOND, SECOND};
use crate::model::{SAMPLE_FIELD, Series};
use crate::storage::records::{Changes, Records, Table};
use crate::storage::{Deletion, Lease, Work};
use crate::timeseries::{self, Error, Pending, Record, Rule, Sample};

/// The store remembers each delete with its series, so one delete lists no more than this many.
const SERIES_PER_DELETION: usize = 100;

/// Records by their keys' names.
type ByName = BTreeMap<String, Record>;

/// Whether all the samples have gone. They stay in a series that has other fields too, because a delete takes every field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Erased {
    All,
    NotShared,
}

impl KeyStore {
    /// `DEL`. Returns how many of the keys there were.
    pub async fn delete_keys(self: &Arc<Self>, owner: &Owner, names: &[&str]) -> Result<usize, Error> {
        let reading = self.reading(owner);
        check_nothing_waits(&reading).await?;
        let now = timeseries::now();
        let mark = |all: &mut ByName| {
            let named = BTreeSet::from_iter(names).into_iter().filter_map(|&name| {
                let record = all.get_mut(name)?;
                let was_there = !record.has_ended(now);
                record.pending = Some(Pending::DeleteKey);
                Some((String::from(name), was_there))
            });
            BTreeMap::from_iter(named)
        };
        let marked = self.edit(owner, names, mark).await?;
        let count = marked.values().filter(|&&was_there| was_there).count();
        let others = Vec::from_iter(
            names.iter().copied().filter(|&name| !marked.contains_key(name) && agents::has_labels(name)),
        );
        self.finish_pending(owner, marked.into_keys().collect()).await?.check()?;
        let recent = agents::recent_times(&self.store.policy());
        if !others.is_empty()
            && !reading.agent_keys(Wanted::Named(&others), owner.database, &recent).await?.names.is_empty()
        {
            return Err(Error::ReadOnly);
        }
        Ok(count)
    }

    /// `TS.DEL`. Returns how many samples there were.
    pub async fn delete_samples(
        self: &Arc<Self>,
        owner: &Owner,
        name: &str,
        times: RangeInclusive<i64>,
    ) -> Result<usize, Error> {
        loop {
            let (count, may_have_any) = self.count_to_delete(owner, name, &times).await?;
            if !may_have_any {
                return Ok(0);
            }
            let mark = |all: &mut ByName| {
                let record = all.get_mut(name).ok_or(Error::NoKey)?;
                let is_free = record.pending_at(timeseries::now()).is_none();
                if is_free {
                    record.pending = Some(Pending::DeleteSamples(times.clone()));
                }
                Ok::<_, Error>(is_free)
            };
            let is_marked = self.edit(owner, &[name], mark).await??;
            let erased = self.finish_pending(owner, vec![name.into()]).await?;
            if is_marked {
                return erased.check().map(|()| count);
            }
        }
    }

    /// Does the pending work of these keys, or waits while another daemon does.
    pub(super) async fn finish_pending(self: &Arc<Self>, owner: &Owner, names: Vec<String>) -> Result<Erased, Error> {
        if names.is_empty() {
            return Ok(Erased::All);
        }
        let _turn = self.erasing.lock().await;
        let (keys, owner) = (self.clone(), owner.clone());
        let work = async move || {
            let connection = keys.connector.connect().await?;
            let lease = Lease::wait_for(&connection, Work::Samples).await?;
            lease.hold_during(keys.finish(&owner, &Vec::from_iter(names.iter().map(String::as_str)))).await
        };
        // Rewriting segments would hold up the thread's other tasks.
        let thread = tokio::task::spawn_blocking(move || Handle::current().block_on(work()));
        thread.await.map_err(Error::unavailable)?
    }

    /// Runs `edit` on the records of `names` and of the keys that share a rule with them, and stores what it changes.
    pub(super) async fn edit<T>(
        &self,
        owner: &Owner,
        names: &[&str],
        edit: impl FnOnce(&mut ByName) -> T,
    ) -> Result<T, Error> {
        let connection = self.connector.connect().await?;
        let records = Records(&connection);
        let lease = records.wait_for_lease().await?;
        let work = async {
            let before = self.with_related(records, owner, names).await?;
            let mut after = before.clone();
            let outcome = edit(&mut after);
            let mut changes = Changes::default();
            let has_changed = before != after;
            changes.outdates_copies = has_changed;
            for (name, old) in before.iter().filter(|_| has_changed) {
                changes.remove(Table::Newest, owner.field(name));
                match after.get(name) {
                    Some(new) if new == old => {}
                    Some(new) => changes.set(Table::Records, owner.field(name), cache::encode(new)),
                    None => changes.remove(Table::Records, owner.field(name)),
                }
            }
            records.change(&lease, changes).await?;
            Ok(outcome)
        };
        lease.hold_during(work).await
    }

    async fn with_related(&self, records: Records<'_>, owner: &Owner, names: &[&str]) -> Result<ByName, Error> {
        let stamp = self.stamp(records).await?;
        let named = Vec::from_iter(self.load(records, &stamp, owner, names).await?.into_iter().flatten());
        let related = Vec::from_iter(named.iter().flat_map(|entry| entry.record.related_keys()));
        let related = self.load(records, &stamp, owner, &related).await?.into_iter().flatten();
        Ok(named
            .iter()
            .cloned()
            .chain(related)
            .map(|entry| (entry.record.name.clone(), entry.record.clone()))
            .collect())
    }

    /// The caller holds the lease [`Work::Samples`].
    async fn finish(&self, owner: &Owner, names: &[&str]) -> Result<Erased, Error> {
        let connection = self.connector.connect().await?;
        let all = self.with_related(Records(&connection), owner, names).await?;
        let now = timeseries::now();
        let work_of = |&name: &&str| Some((all.get(name)?, all.get(name)?.pending_at(now)?));
        let work = Vec::from_iter(names.iter().filter_map(work_of));
        let eraser = Eraser { keys: self, owner: &owner.without_sender(), reading: self.reading(owner) };

        let ended = work.iter().filter(|(_, pending)| *pending == Pending::DeleteKey);
        let ended_series = Vec::from_iter(ended.flat_map(|(record, _)| record.all_series()));
        let mut erased = eraser.erase(&ended_series, &ALL_TIMES).await?;
        for (record, pending) in &work {
            match pending {
                Pending::DeleteKey => {}
                Pending::DeleteSamples(times) => erased = erased.max(eraser.delete_samples(record, times, &all).await?),
                Pending::MoveSamples => eraser.move_samples(record).await?,
            }
        }
        self.edit(owner, names, |all| work.iter().for_each(|(record, done)| clear(all, &record.name, done))).await?;
        Ok(erased)
    }
}

impl Erased {
    fn check(self) -> Result<(), Error> {
        if self == Self::All { Ok(()) } else { Err(Error::SharedSeries) }
    }
}

/// Removes a key's record, and its place in any rule.
pub fn remove_key(all: &mut ByName, name: &str) {
    let Some(removed) = all.remove(name) else { return };
    for related in removed.related_keys() {
        if let Some(record) = all.get_mut(related) {
            record.rules.retain(|rule| rule.destination != name);
            record.source.take_if(|source| source == name);
        }
    }
}

/// Records that `done` has been done for a key. A `DEL` that has come meanwhile stays pending.
fn clear(all: &mut ByName, name: &str, done: &Pending) {
    if *done == Pending::DeleteKey {
        return remove_key(all, name);
    }
    let Some(record) = all.get_mut(name) else { return };
    record.pending.take_if(|pending| pending == done);
    if *done == Pending::MoveSamples {
        record.former.iter_mut().for_each(|former| former.until = -1);
    }
}

struct Eraser<'a> {
    keys: &'a KeyStore,
    /// It has no sender, because what is written here counts against no quota.
    owner: &'a Owner,
    reading: Reading,
}

impl Eraser<'_> {
    async fn delete_samples(
        &self,
        record: &Record,
        times: &RangeInclusive<i64>,
        all: &ByName,
    ) -> Result<Erased, Error> {
        let erased = self.erase(&record.all_series(), times).await?;
        for rule in record.rules.iter().filter(|_| erased == Erased::All) {
            if let Some(destination) = all.get(&rule.destination) {
                self.update_windows(record, rule, destination, times).await?;
            }
        }
        Ok(erased)
    }

    /// Removes the windows that the delete of `times` has touched, and writes those at its ends again.
    async fn update_windows(
        &self,
        source: &Record,
        rule: &Rule,
        destination: &Record,
        times: &RangeInclusive<i64>,
    ) -> Result<(), Error> {
        let first = rule.window_start(*times.start());
        let last = rule.window_start(*times.end());
        let readable = (*times_of_newest(source, &self.keys.store.policy()).start()).min(first.max(0));
        let scan = self.reading.scan_records(&[source], &(readable..=*ALL_TIMES.end())).await?;
        let samples = KeySamples::of_record(&scan, source);
        // If the newest samples have gone, an earlier window is the open one again.
        let open = samples.newest().await?.map_or(first, |newest| rule.window_start(newest.time));
        let mut windows = Vec::new();
        for start in BTreeSet::from([first, last]).into_iter().filter(|&start| start < open) {
            windows.extend(samples.compact(rule, &(start..=start + rule.step - 1)).await?.samples());
        }
        check_whole(&self.reading.warnings)?;
        self.erase(&destination.all_series(), &(first.min(open).max(0)..=last.max(0))).await?;
        self.write(&windows, |time| destination.series_at(time)).await
    }

    async fn move_samples(&self, record: &Record) -> Result<(), Error> {
        let scan = self.reading.scan_records(&[record], &ALL_TIMES).await?;
        let samples = KeySamples::of_record(&scan, record);
        let oldest = timeseries::now() - self.keys.naming().max_age(record);
        let mut first_moved = None;
        for day in samples.days(&(oldest.max(0)..=*ALL_TIMES.end())) {
            let of_day = samples.read(&day).await?;
            first_moved = first_moved.or(of_day.first().map(|sample| sample.time));
            self.write(&of_day, |_| record.series.as_ref()).await?;
        }
        check_whole(&self.reading.warnings)?;
        let mut former = record.all_series();
        former.retain(|&series| Some(series) != record.series.as_ref());
        // Rollups from before the first raw point stay where they are.
        if let Some(first) = first_moved {
            self.erase(&former, &(first..=*ALL_TIMES.end())).await?;
        }
        Ok(())
    }

    async fn write<'s>(&self, samples: &[Sample], series_at: impl Fn(i64) -> Option<&'s Series>) -> Result<(), Error> {
        let placed =
            |&Sample { time, value }| Some(SeriesSample { series: series_at(time)?, time: time * MILLISECOND, value });
        let has_old = samples.first().is_some_and(|first| self.keys.naming().is_old(first.time, timeseries::now()));
        let samples = Vec::from_iter(samples.iter().filter_map(placed));
        let written = self.keys.ingest.write_samples(&samples, &self.owner.origin(has_old), false).await;
        let refusals = written.map_err(|abort| Error::unavailable(abort.cause))?;
        refusals.first().map_or(Ok(()), |refusal| Err(Error::refused(&refusal.cause)))
    }

    /// Deletes the series' points within `times` from Redis, the rollups and the archive.
    async fn erase(&self, series: &[&Series], times: &RangeInclusive<i64>) -> Result<Erased, Error> {
        if series.is_empty() {
            return Ok(Erased::All);
        }
        let KeyStore { store, archive, .. } = self.keys;
        // A delete that an earlier try has begun hides its points from the search below.
        jobs::delete::finish(store, archive, &|_, _| {}).await.map_err(Error::unavailable)?;
        let scan = self.reading.scan_series(series, true, times).await?;
        if let Some(cause) = self.reading.warnings.temporary_cause() {
            return Err(not_whole(&cause));
        }
        let by_series = scan.columns.chunk_by(|a, b| a.found.series == b.found.series);
        let (own, shared): (Vec<_>, Vec<_>) =
            by_series.partition(|columns| columns.iter().all(|column| column.field == SAMPLE_FIELD));
        let latest = time::now() + store.config().clock.max_future.nanos() + SECOND;
        let (from, to) = (times.start() * MILLISECOND, latest.min((times.end() + 1) * MILLISECOND - 1));
        for some in own.chunks(SERIES_PER_DELETION) {
            let selector = SelectorText::exactly(some.iter().map(|columns| columns[0].found.series.text()));
            jobs::delete::run_now(store, archive, &Deletion { selector, from, to })
                .await
                .map_err(Error::unavailable)?;
        }
        Ok(if shared.is_empty() { Erased::All } else { Erased::NotShared })
    }
}

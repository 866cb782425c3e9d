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

use super::KeyStore;
use super::agents::{self, Wanted};
use super::edit::{ByName, remove_key};
use super::eraser::{Erased, Eraser};
use super::errors::check_nothing_waits;
use super::owner::Owner;
use super::samples::ALL_TIMES;
use crate::admin::Inspector;
use crate::model::excerpt;
use crate::storage::events::{Action, audit};
use crate::storage::{Lease, Work};
use crate::timeseries::{self, Error, Pending};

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
        let deleted = Vec::from_iter(marked.iter().filter(|(_, was_there)| **was_there).map(|(name, _)| excerpt(name)));
        if !deleted.is_empty() {
            self.audit(owner, format!("DEL {}", deleted.join(" "))).await?;
        }
        let mut others = names.to_vec();
        others.retain(|&name| !marked.contains_key(name) && agents::has_labels(name));
        self.finish_pending(owner, marked.into_keys().collect()).await?.check()?;
        if !others.is_empty() {
            let recent = agents::recent_times(&self.store.policy());
            let of_agents = reading.agent_keys(Wanted::Named(&others), owner.database, &recent).await?;
            if !of_agents.names.is_empty() {
                return Err(Error::ReadOnly);
            }
        }
        Ok(deleted.len())
    }

    /// `TS.DEL`. Returns how many samples there were.
    pub async fn delete_samples(
        self: &Arc<Self>,
        owner: &Owner,
        name: &str,
        times: RangeInclusive<i64>,
    ) -> Result<usize, Error> {
        loop {
            let Some(shown) = self.count_to_delete(owner, name, &times).await? else { return Ok(0) };
            let first = (shown.samples > 0).then_some(shown.first_time);
            let mark = |all: &mut ByName| {
                let record = all.get_mut(name).ok_or(Error::NoKey)?;
                let is_free = record.pending_at(timeseries::now()).is_none();
                if is_free {
                    record.pending = Some(Pending::DeleteSamples { times: times.clone(), first });
                }
                Ok::<_, Error>(is_free)
            };
            let is_marked = self.edit(owner, &[name], mark).await??;
            if is_marked {
                self.audit(owner, format!("TS.DEL {} {} {}", excerpt(name), times.start(), times.end())).await?;
            }
            let erased = self.finish_pending(owner, vec![name.into()]).await?;
            if is_marked {
                return erased.check().map(|()| shown.samples as usize);
            }
        }
    }

    /// Does the pending work of these keys, or waits while another daemon does. Once begun, it goes on without its caller.
    pub(super) async fn finish_pending(self: &Arc<Self>, owner: &Owner, names: Vec<String>) -> Result<Erased, Error> {
        if names.is_empty() {
            return Ok(Erased::All);
        }
        let turn = self.erasing.clone().lock_owned().await;
        let (keys, owner) = (self.clone(), owner.clone());
        let work = async move || {
            let _turn = turn;
            let connection = keys.connector.connect().await?;
            let lease = Lease::wait_for(&connection, Work::Samples).await?;
            let names = Vec::from_iter(names.iter().map(String::as_str));
            lease.hold_during(keys.finish(&lease, &owner, &names)).await
        };
        // Rewriting segments would hold up the thread's other tasks.
        let thread = tokio::task::spawn_blocking(move || Handle::current().block_on(work()));
        thread.await.map_err(Error::unavailable)?
    }

    async fn audit(&self, owner: &Owner, command: String) -> Result<(), Error> {
        let by = owner.sender.as_ref().map(|sender| format!(" with token {}", sender.name)).unwrap_or_default();
        audit(&*self.connector.connect().await?, Action::Delete, format!("deleted{by}: {command}")).await;
        Ok(())
    }

    async fn finish(&self, lease: &Lease<'_>, owner: &Owner, names: &[&str]) -> Result<Erased, Error> {
        // A key that has expired is marked first, so that no `EXPIRE` that is under way can renew it during the delete.
        let mark = |all: &mut ByName| {
            let now = timeseries::now();
            all.values_mut().for_each(|record| record.pending = record.pending_at(now));
            all.clone()
        };
        let all = self.edit(owner, names, mark).await?;
        let work_of = |&name: &&str| Some((all.get(name)?, all.get(name)?.pending.as_ref()?));
        let work = Vec::from_iter(names.iter().filter_map(work_of));
        let eraser = Eraser { keys: self, lease, owner: &owner.without_sender(), reading: self.reading(owner) };
        check_nothing_waits(&eraser.reading).await?;

        let ended = work.iter().filter(|(_, pending)| **pending == Pending::DeleteKey);
        let mut erased = eraser.erase_keys(&Vec::from_iter(ended.map(|(record, _)| *record)), &ALL_TIMES).await?;
        for (record, pending) in &work {
            match pending {
                Pending::DeleteKey => {}
                Pending::DeleteSamples { times, first } => {
                    erased = erased.max(eraser.delete_samples(record, times, *first, &all).await?);
                }
                Pending::MoveSamples => eraser.move_samples(record).await?,
            }
        }
        if self.store.config().query.cache_ttl.get().is_some() && !work.is_empty() {
            Inspector::open(&self.store).await?.clear_query_cache().await?;
        }
        self.edit(owner, names, |all| work.iter().for_each(|(record, done)| clear(all, &record.name, done))).await?;
        Ok(erased)
    }
}

/// Records that `done` has been done for a key. A `DEL` that has come meanwhile stays pending.
fn clear(all: &mut ByName, name: &str, done: &Pending) {
    let Some(record) = all.get_mut(name).filter(|record| record.pending.as_ref() == Some(done)) else { return };
    record.pending = None;
    match done {
        Pending::DeleteKey => remove_key(all, name),
        Pending::DeleteSamples { .. } => {}
        // Late samples go to the present series too from now on.
        Pending::MoveSamples => record.former.iter_mut().for_each(|former| former.until = -1),
    }
}

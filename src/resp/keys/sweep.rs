//! Looks after the keys that no command meets: it deletes those that have expired, and finishes abandoned deletes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::edit::{ByName, remove_key};
use super::owner::Owner;
use super::{KeyStore, cache};
use crate::model::time::MILLISECOND;
use crate::storage::records::{self, Records};
use crate::timeseries::{self, Error, Record};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A search of all records is followed by a pause that is this many times as long.
const PAUSE_FACTOR: u32 = 50;
const UNUSED_SWEEP_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// Only a record with one of these in its JSON can have work that is due.
const NEEDLES: [&str; 2] = ["\"expires_at\":", "\"pending\":"];

/// What the last sweep saw.
#[derive(Default)]
struct Seen {
    version: Option<String>,
    next_expiry: Option<i64>,
    /// When it last looked for unused keys too.
    swept_unused_at: Option<Instant>,
}

/// Names of keys, by the text of their owner.
type ByOwner = BTreeMap<String, (Owner, Vec<String>)>;

impl KeyStore {
    pub(super) async fn keep_sweeping(self: Arc<Self>) {
        let failures = self.store.metrics().job_failures.with_label_values(&["delete"]);
        let mut seen = Seen::default();
        loop {
            sleep(CHECK_INTERVAL).await;
            if let Err(error) = self.sweep_if_due(&mut seen).await
                && self.store.health().is_ok()
            {
                failures.inc();
                tracing::warn!("cannot delete the samples of expired RedisTimeSeries keys: {error}");
                sleep(30 * CHECK_INTERVAL).await;
            }
        }
    }

    async fn sweep_if_due(self: &Arc<Self>, seen: &mut Seen) -> Result<(), Error> {
        let connection = self.connector.connect().await?;
        let records = Records(&connection);
        // A new expiry changes the version, as does new pending work.
        let version = records.version().await?;
        let now = timeseries::now();
        let seeks_unused = seen.swept_unused_at.is_none_or(|last| last.elapsed() >= UNUSED_SWEEP_INTERVAL);
        if version == seen.version && seen.next_expiry.is_none_or(|expiry| expiry > now) && !seeks_unused {
            return Ok(());
        }

        let began = Instant::now();
        let lifetime = records::lifetime(&self.store.policy()) / MILLISECOND;
        let earliest_now = connection.earliest_now().await? / MILLISECOND;
        let is_unused = |record: &Record| record.is_unused_for(lifetime, earliest_now);
        let needles = if seeks_unused { Vec::new() } else { NEEDLES.map(String::from).into() };
        let mut next_expiry = None;
        let mut outcome = Ok(());
        let mut searching = Duration::ZERO;
        for pages in cache::page_groups() {
            let search_began = Instant::now();
            let (mut pending, mut unused) = (ByOwner::new(), ByOwner::new());
            for (field, record) in cache::search(records, pages, &needles).await? {
                if record.pending_at(now).is_some() {
                    add(&mut pending, &field, record.name);
                } else if is_unused(&record) {
                    add(&mut unused, &field, record.name);
                } else {
                    next_expiry = [next_expiry, record.expires_at].into_iter().flatten().min();
                }
            }
            searching += search_began.elapsed();
            for (owner, names) in pending.into_values() {
                // One key that fails must not hold up the others.
                outcome = outcome.and(self.finish_pending(&owner, names).await.map(drop));
            }
            for (owner, names) in unused.into_values() {
                self.forget(&owner, &names, is_unused).await?;
            }
        }
        outcome?;
        let swept_unused_at = if seeks_unused { Some(began) } else { seen.swept_unused_at };
        *seen = Seen { version, next_expiry, swept_unused_at };
        sleep(searching * PAUSE_FACTOR).await;
        Ok(())
    }

    /// Removes only the records. The keys' own samples have expired, and any others in their series must stay.
    async fn forget(&self, owner: &Owner, names: &[String], is_unused: impl Fn(&Record) -> bool) -> Result<(), Error> {
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let remove = |all: &mut ByName| {
            for &name in &names {
                if all.get(name).is_some_and(&is_unused) {
                    remove_key(all, name);
                }
            }
        };
        self.edit(owner, &names, remove).await
    }
}

fn add(all: &mut ByOwner, field: &str, name: String) {
    if let Some(owner) = Owner::of_field(field) {
        all.entry(owner.text().into()).or_insert((owner, Vec::new())).1.push(name);
    }
}

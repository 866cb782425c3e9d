//! Writes samples that depend on no others, as those of the policy `LAST` mostly do. They need no lease, and may be spooled.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Done, Outcome, failures};
use crate::client::StoreError;
use crate::ingest::SeriesSample;
use crate::model::Series;
use crate::model::time::MILLISECOND;
use crate::resp::keys::KeyStore;
use crate::resp::keys::cache::Entry;
use crate::resp::keys::naming::Naming;
use crate::resp::keys::owner::Owner;
use crate::storage::records::Records;
use crate::timeseries::{self, Action, Change, DuplicatePolicy, Error};

/// Redis has this long to confirm the copies of records, which leaves time to spool the samples.
const CONFIRMED_WITHIN: Duration = Duration::from_millis(500);

type Entries = Vec<Option<Arc<Entry>>>;

impl KeyStore {
    /// `None` if any of the changes needs a round. Nothing has been written then.
    pub(super) async fn write_plain(
        &self,
        owner: &Owner,
        changes: &[Change<'_>],
    ) -> Result<Option<Vec<Outcome>>, Error> {
        if !changes.iter().all(may_be_plain) {
            return Ok(None);
        }
        let entries = self.entries_for(owner, changes).await?;
        let naming = self.naming();
        let now = timeseries::now();
        let mut outcomes = Vec::with_capacity(changes.len());
        let mut samples = Vec::with_capacity(changes.len());
        for (change, entry) in changes.iter().zip(&entries) {
            outcomes.push(match (&change.action, entry) {
                (Action::Fail(error), _) => Err(error.clone()),
                (&Action::Add { time, value, .. }, Some(entry)) if !value.is_nan() => {
                    let time = time.unwrap_or(now);
                    let Some(series) = plain_series(entry, time, &naming, now) else { return Ok(None) };
                    samples.push(SeriesSample { series, time: time * MILLISECOND, value });
                    Ok(Done::Integer(time))
                }
                _ => return Ok(None),
            });
        }
        self.count_refusals(changes, &outcomes);

        let origin = owner.origin(naming.has_old(&samples));
        let refusals = match self.ingest.write_samples(&samples, &origin, true).await {
            Ok(refusals) => refusals,
            Err(abort) => return Ok(Some(failures(changes, &Error::unavailable(abort.cause)))),
        };
        let mut refusals = refusals.into_iter().peekable();
        for (position, outcome) in (1..).zip(outcomes.iter_mut().filter(|outcome| outcome.is_ok())) {
            if let Some(refusal) = refusals.next_if(|refusal| refusal.position == position) {
                *outcome = Err(Error::refused(refusal.cause));
            }
        }
        Ok(Some(outcomes))
    }

    async fn entries_for(&self, owner: &Owner, changes: &[Change<'_>]) -> Result<Entries, StoreError> {
        let names = Vec::from_iter(changes.iter().map(|change| &*change.key));
        let confirm = async {
            let connection = self.connector.connect().await?;
            let stamp = self.stamp(Records(&connection)).await?;
            Ok::<_, StoreError>((connection, stamp))
        };
        let (connection, stamp) = tokio::select! {
            biased;
            confirmed = confirm => match confirmed {
                Ok(confirmed) => confirmed,
                Err(error) if error.transient_kind().is_some() => return self.copies_for_spool(owner, &names).ok_or(error),
                Err(error) => return Err(error),
            },
            Some(copies) = self.copies_once_overdue(owner, &names) => return Ok(copies),
        };
        self.load(Records(&connection), &stamp, owner, &names).await
    }

    async fn copies_once_overdue(&self, owner: &Owner, names: &[&str]) -> Option<Entries> {
        sleep(CONFIRMED_WITHIN).await;
        self.copies_for_spool(owner, names)
    }

    /// While Redis is away, the last copies of the records will do, if there is one for each key and there is a spool.
    fn copies_for_spool(&self, owner: &Owner, names: &[&str]) -> Option<Entries> {
        self.store.config().spool.dir.get()?;
        let copies = self.last_copies(owner, names);
        // A change that could not be read has no key.
        let is_enough = names.iter().zip(&copies).all(|(name, copy)| name.is_empty() || copy.is_some());
        is_enough.then_some(copies)
    }
}

fn may_be_plain(change: &Change) -> bool {
    match change.action {
        Action::Add { on_duplicate, .. } => on_duplicate.is_none_or(|policy| policy == DuplicatePolicy::Last),
        Action::Fail(_) => true,
        _ => false,
    }
}

/// Where a sample goes, or `None` if it needs a round.
#[inline]
fn plain_series<'a>(entry: &'a Entry, time: i64, naming: &Naming, now: i64) -> Option<&'a Series> {
    let Entry { record, max_age, is_current } = entry;
    let accepted = naming.accepted_times(*max_age, now);
    let is_plain = *is_current && record.is_plain() && !record.needs_renewal(now) && record.pending_at(now).is_none();
    // However new the key's newest sample is, such a time is within its retention.
    let is_retained = time >= record.oldest_time(*accepted.end());
    record.series_at(time).filter(|_| is_plain && is_retained && accepted.contains(&time))
}

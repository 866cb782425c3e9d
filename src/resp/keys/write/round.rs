//! One round: take the lease, read the keys, draft the changes, store the samples, and then the records.
//!
//! The samples go first. If the daemon dies before the records follow, nothing was acknowledged, and the keys go on
//! from where they were.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::sleep;

use super::commit::changes_of;
use super::compaction::add_due_windows;
use super::draft::Draft;
use super::stored::StoredKeys;
use super::{Answer, Done, Job, Outcome, failures};
use crate::client::{StoreError, WRITE_LIFETIME};
use crate::ingest::{Abort, SeriesSample};
use crate::model::time::{self, MILLISECOND};
use crate::model::{Reason, Refusal};
use crate::resp::keys::KeyStore;
use crate::resp::keys::errors::{check_nothing_waits, check_whole};
use crate::resp::keys::naming::Naming;
use crate::resp::keys::owner::Owner;
use crate::storage::records::Records;
use crate::storage::{Lease, Policy, meta};
use crate::telemetry::Protocol;
use crate::timeseries::{self, Error};

/// Why each refused sample was refused, by its key's index and its time.
type Refusals = HashMap<(usize, i64), Error>;

/// What one round leaves for the next.
#[derive(Default)]
pub struct Previous {
    connection_id: u64,
    /// When a round first had that connection.
    connected_at: i64,
    version: Option<String>,
}

enum Failure {
    /// No sample has reached admission.
    Early(Error),
    Aborted(Abort),
    /// The samples are stored, but the records are as they were.
    Late(Error),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Early(error.into())
    }
}

impl KeyStore {
    /// The jobs all have the same owner.
    pub(super) async fn run_round(self: &Arc<Self>, mut jobs: Vec<Job>, previous: &mut Previous) {
        let round = async {
            let connection = self.connector.connect().await?;
            if previous.connection_id != connection.id {
                // A failover may have lost the latest notes. The samples are sent again, so they are read instead.
                self.ingest.resend_lost_points().await?;
                *previous = Previous { connection_id: connection.id, connected_at: timeseries::now(), version: None };
            }
            let records = Records(&connection);
            let lease = records.wait_for_lease().await?;
            let work = async {
                match self.make_changes(records, &lease, &jobs, previous).await {
                    Ok(answers) => jobs.drain(..).zip(answers).for_each(|(job, answer)| _ = job.answer.send(answer)),
                    Err(failure) => {
                        self.fail_jobs(std::mem::take(&mut jobs), &failure);
                        if matches!(failure, Failure::Aborted(Abort { reason: Reason::Unavailable, .. })) {
                            // Redis may yet carry the write out, and it must not replace one of the next round.
                            sleep(WRITE_LIFETIME).await;
                        }
                    }
                }
            };
            lease.hold_during(work).await;
            Ok(())
        };
        if let Err(failure) = round.await {
            self.fail_jobs(jobs, &failure);
        }
    }

    fn fail_jobs(&self, jobs: Vec<Job>, failure: &Failure) {
        for Job { changes, answer, .. } in jobs {
            let outcomes = match failure {
                Failure::Early(error) => self.fail_all(&changes, error),
                Failure::Aborted(abort) => failures(&changes, &Error::unavailable(&abort.cause)),
                Failure::Late(error) => failures(&changes, error),
            };
            _ = answer.send(Answer { outcomes: Some(outcomes), pending: Vec::new() });
        }
    }

    async fn make_changes(
        &self,
        records: Records<'_>,
        lease: &Lease<'_>,
        jobs: &[Job],
        previous: &mut Previous,
    ) -> Result<Vec<Answer>, Failure> {
        let owner = &jobs[0].owner;
        let reading = self.reading(owner);
        let mut stamp = self.stamp(records).await?;
        if stamp.version != previous.version {
            // A delete may have changed it. The policy says which samples that has removed.
            meta::check(records.0).await?;
            stamp.naming = self.naming();
            previous.version.clone_from(&stamp.version);
        }
        let naming = &stamp.naming;
        let changes = Vec::from_iter(jobs.iter().flat_map(|job| job.changes.iter()));
        let mut stored = StoredKeys::load(self, records, &stamp, owner, &changes).await?;
        stored.read_notes(records, owner, previous.connected_at).await?;
        stored.find_obstacles(records, owner, &reading).await?;

        let now = timeseries::now();
        let (mut draft, mut answers) = loop {
            let mut draft = Draft::new(&stored, owner, naming, now);
            let answers = Vec::from_iter(jobs.iter().map(|job| draft_job(&mut draft, job)));
            let questions = draft.questions();
            if questions.is_empty() {
                break (draft, answers);
            }
            check_nothing_waits(&reading).await?;
            Box::pin(stored.answer(&questions, &naming.policy, &reading)).await?;
        };
        Box::pin(add_due_windows(&mut draft, &naming.policy, &reading)).await?;
        check_whole(&reading.warnings)?;
        add_own_retentions(records, &draft, &naming.policy).await?;

        lease.check().await?;
        let refusals = self.store_samples(&draft, owner, naming).await.map_err(Failure::Aborted)?;
        let changes = changes_of(&draft, &refusals.keys().map(|&(index, _)| index).collect(), owner);
        records.change(lease, changes).await.map_err(|error| Failure::Late(error.into()))?;
        for (job, answer) in jobs.iter().zip(&mut answers) {
            let Some(outcomes) = &mut answer.outcomes else { continue };
            self.count_refusals(&job.changes, outcomes);
            apply_refusals(&refusals, &stored, job, outcomes);
        }
        Ok(answers)
    }

    async fn store_samples(&self, draft: &Draft<'_>, owner: &Owner, naming: &Naming) -> Result<Refusals, Abort> {
        let mut samples = Vec::new();
        let mut sources = Vec::new();
        let mut dropped = 0;
        for (index, key) in draft.keys.iter().enumerate() {
            for (&time, &value) in &key.written {
                match key.record.as_ref().and_then(|record| record.series_at(time)) {
                    Some(series) => {
                        samples.push(SeriesSample { series, time: time * MILLISECOND, value });
                        sources.push((index, time));
                    }
                    None => dropped += 1,
                }
            }
        }
        if dropped > 0 {
            self.store.metrics().count_dropped(Protocol::RESP, dropped);
        }
        let origin = owner.origin(naming.has_old(&samples));
        let mut refusals = Refusals::default();
        for Refusal { position, cause, .. } in self.ingest.write_samples(&samples, &origin, false).await? {
            let source = (position as usize).checked_sub(1).and_then(|place| sources.get(place));
            refusals.extend(source.map(|&source| (source, Error::refused(cause))));
        }
        Ok(refusals)
    }
}

/// Turns the outcome of each change whose sample was refused into that error.
fn apply_refusals(refusals: &Refusals, stored: &StoredKeys, job: &Job, outcomes: &mut [Outcome]) {
    if refusals.is_empty() {
        return;
    }
    for (change, outcome) in job.changes.iter().zip(outcomes) {
        if let (Ok(Done::Integer(time)), Some(index)) = (&outcome, stored.index_of(&change.key))
            && let Some(error) = refusals.get(&(index, *time))
        {
            *outcome = Err(error.clone());
        }
    }
}

fn draft_job(draft: &mut Draft, job: &Job) -> Answer {
    let pending = draft.pending_keys(&job.changes);
    if !pending.is_empty() {
        return Answer { outcomes: None, pending };
    }
    let outcomes = job.changes.iter().map(|change| draft.apply(change)).collect();
    Answer { outcomes: Some(outcomes), pending: draft.pending_keys(&job.changes) }
}

/// Makes sure that the store keeps each new series for as long as its label says.
async fn add_own_retentions(records: Records<'_>, draft: &Draft<'_>, policy: &Policy) -> Result<(), StoreError> {
    let changed =
        draft.keys.iter().filter_map(|key| key.record.as_ref()).filter(|record| matches!(record, Cow::Owned(_)));
    let spans = changed.filter_map(|record| Policy::own_retention_of(record.series.as_ref()?));
    let missing = BTreeSet::from_iter(spans.filter(|&span| !policy.has_own_retention(span)));
    if missing.is_empty() {
        return Ok(());
    }
    let add = |policy: &mut Policy| missing.iter().for_each(|&span| policy.add_own_retention(span, time::now()));
    Box::pin(meta::amend(records.0, &add)).await
}

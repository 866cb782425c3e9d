//! One round: take the lease, read the keys, draft the changes, and store the records, the samples and the notes.
//!
//! A round may die between those three. So it takes the notes' epoch out of Redis, and puts it back only with its own
//! notes. A round that finds none starts a new epoch, and checks each older note against the key's series.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::sleep;

use super::compaction::add_due_windows;
use super::draft::Draft;
use super::stored::StoredKeys;
use super::{Answer, Done, Job, commit};
use crate::client::{StoreError, WRITE_LIFETIME};
use crate::ingest::{Abort, SeriesSample};
use crate::model::time::{self, MILLISECOND};
use crate::model::{Reason, Refusal};
use crate::resp::keys::KeyStore;
use crate::resp::keys::cache::Stamp;
use crate::resp::keys::errors::{check_nothing_waits, check_whole};
use crate::storage::records::{Changes, Records};
use crate::storage::{Lease, Policy, meta};
use crate::telemetry::Protocol;
use crate::timeseries::{self, Action, Change, Error};

/// Why each refused sample was refused, by its key's index and its time.
type Refusals = HashMap<(usize, i64), Error>;

/// What one round leaves for the next.
#[derive(Default)]
pub struct Previous {
    connection_id: u64,
    version: Option<String>,
}

struct Round<'a> {
    keys: &'a KeyStore,
    records: Records<'a>,
    lease: &'a Lease<'a>,
    /// They all have the same owner.
    jobs: &'a [Job],
    /// Whether Redis may yet carry out a write of samples that was given up.
    has_stray_write: bool,
}

impl KeyStore {
    pub(super) async fn run_round(self: &Arc<Self>, mut jobs: Vec<Job>, previous: &mut Previous) {
        let with_lease = async {
            let connection = self.connector.connect().await?;
            let records = Records(&connection);
            let lease = records.wait_for_lease().await?;
            let work = async {
                let mut round = Round { keys: self, records, lease: &lease, jobs: &jobs, has_stray_write: false };
                let outcome = round.run(previous).await;
                let has_stray_write = round.has_stray_write;
                self.answer_jobs(std::mem::take(&mut jobs), outcome);
                if has_stray_write {
                    // It must not replace a sample of the next round.
                    sleep(WRITE_LIFETIME).await;
                }
            };
            lease.hold_during(work).await;
            Ok(())
        };
        if let Err(error) = with_lease.await {
            self.answer_jobs(jobs, Err(error));
        }
    }

    fn answer_jobs(&self, jobs: Vec<Job>, outcome: Result<Vec<Answer>, Error>) {
        let answers = outcome.unwrap_or_else(|error| {
            let failed =
                |job: &Job| Answer { outcomes: Some(self.fail_all(&job.changes, &error)), pending: Vec::new() };
            jobs.iter().map(failed).collect()
        });
        for (job, answer) in jobs.into_iter().zip(answers) {
            _ = job.answer.send(answer);
        }
    }
}

impl Round<'_> {
    /// Fails only if none of the samples has been written.
    async fn run(&mut self, previous: &mut Previous) -> Result<Vec<Answer>, Error> {
        let Self { keys, records, lease, jobs, .. } = *self;
        let owner = &jobs[0].owner;
        let reading = keys.reading(owner);
        let (stamp, epoch) = self.begin(previous).await?;
        let naming = &stamp.naming;
        let changes = Vec::from_iter(jobs.iter().flat_map(|job| job.changes.iter()));
        let mut stored = StoredKeys::load(keys, records, &stamp, owner, &changes).await?;
        stored.read_notes(records, owner, epoch).await?;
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

        Box::pin(self.store_records(&draft)).await?;
        lease.check().await?;
        for (job, outcomes) in
            jobs.iter().zip(&answers).filter_map(|(job, answer)| Some((job, answer.outcomes.as_ref()?)))
        {
            keys.count_refusals(&job.changes, outcomes);
        }
        let stored_samples = self.store_samples_and_notes(&draft, epoch).await;
        if !stored_samples.as_ref().is_ok_and(Refusals::is_empty) {
            fail_samples(jobs, &mut answers, |change, time| match &stored_samples {
                Ok(refusals) => refusals.get(&(stored.index_of(&change.key)?, time)).cloned(),
                Err(error) => Some(error.clone()),
            });
        }
        Ok(answers)
    }

    /// Returns what the copies of records must be as new as, and the epoch of the notes that can be trusted.
    async fn begin(&self, previous: &mut Previous) -> Result<(Stamp, u64), StoreError> {
        let Self { keys, records, .. } = *self;
        let (mut stamp, mut epoch) = tokio::try_join!(keys.stamp(records), records.take_epoch())?;
        if previous.connection_id != records.0.id {
            // A failover may have lost the latest notes. Their samples are sent again, and can be read instead.
            keys.ingest.resend_lost_points().await?;
            epoch = None;
        }
        if stamp.version != previous.version {
            // A delete may have changed it. The policy says which samples that has removed.
            meta::check(records.0).await?;
            stamp.naming = keys.naming();
        }
        *previous = Previous { connection_id: records.0.id, version: stamp.version.clone() };
        Ok((stamp, epoch.unwrap_or_else(rand::random)))
    }

    async fn store_records(&self, draft: &Draft<'_>) -> Result<(), StoreError> {
        let Self { keys, records, lease, jobs, .. } = *self;
        let owner = &jobs[0].owner;
        let changed = draft.keys.iter().filter_map(|key| key.record.as_ref());
        let changed = Vec::from_iter(changed.filter(|record| matches!(record, Cow::Owned(_))));

        // The store must keep each new series for as long as its label says.
        let spans = changed.iter().filter_map(|record| Policy::own_retention_of(record.series.as_ref()?));
        let missing = BTreeSet::from_iter(spans.filter(|&span| !draft.naming.policy.has_own_retention(span)));
        if !missing.is_empty() {
            let add =
                |policy: &mut Policy| missing.iter().for_each(|&span| policy.add_own_retention(span, time::now()));
            meta::amend(records.0, &add).await?;
        }
        records.change(lease, commit::records_of(draft, owner)).await?;

        // With copies of these, their next samples can be spooled if Redis goes away.
        let plain =
            Vec::from_iter(changed.iter().filter(|record| record.is_plain()).map(|record| record.name.as_str()));
        if !plain.is_empty() {
            keys.load(records, &keys.stamp(records).await?, owner, &plain).await?;
        }
        Ok(())
    }

    async fn store_samples_and_notes(&mut self, draft: &Draft<'_>, epoch: u64) -> Result<Refusals, Error> {
        let refusals = match self.store_samples(draft).await {
            Ok(refusals) => refusals,
            Err(Abort { reason, cause }) => {
                self.has_stray_write = reason == Reason::Unavailable;
                // A quota refuses all of the samples or none, so the notes still hold.
                if reason == Reason::Quota {
                    self.records.change(self.lease, Changes::with_epoch(epoch)).await?;
                }
                return Err(Error::unavailable(cause));
            }
        };
        let refused_keys = refusals.keys().map(|&(index, _)| index).collect();
        self.records.change(self.lease, commit::notes_of(draft, &refused_keys, &self.jobs[0].owner, epoch)).await?;
        Ok(refusals)
    }

    async fn store_samples(&self, draft: &Draft<'_>) -> Result<Refusals, Abort> {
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
            self.keys.store.metrics().count_dropped(Protocol::RESP, dropped);
        }
        let origin = self.jobs[0].owner.origin(draft.naming.has_old(&samples));
        let mut refusals = Refusals::default();
        for Refusal { position, cause, .. } in self.keys.ingest.write_samples(&samples, &origin, false).await? {
            let source = (position as usize).checked_sub(1).and_then(|place| sources.get(place));
            refusals.extend(source.map(|&source| (source, Error::refused(cause))));
        }
        Ok(refusals)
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

/// Gives an error to each sample that the draft has taken, if `error_of` has one for that change and time.
fn fail_samples(jobs: &[Job], answers: &mut [Answer], error_of: impl Fn(&Change, i64) -> Option<Error>) {
    for (job, answer) in jobs.iter().zip(answers) {
        for (change, outcome) in job.changes.iter().zip(answer.outcomes.iter_mut().flatten()) {
            if let (Action::Add { .. } | Action::Increment { .. }, Ok(Done::Integer(time))) = (&change.action, &outcome)
                && let Some(error) = error_of(change, *time)
            {
                *outcome = Err(error);
            }
        }
    }
}

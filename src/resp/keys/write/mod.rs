//! Changes keys and adds their samples.
//!
//! A sample that simply replaces any other at its time goes straight to the store (`plain`). Every other change
//! depends on what a key has already. Those are made in rounds (`round`), under a lease that all daemons share.

mod commit;
mod compaction;
mod draft;
mod due;
mod note;
mod plain;
mod round;
mod stored;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::KeyStore;
use super::owner::Owner;
use crate::ingest::Unavailable;
use crate::model::Reason;
use crate::telemetry::Protocol;
use crate::timeseries::{Action, Change, Error};

/// No more changes are made at once, so that a round is short.
pub const MAX_CHANGES: usize = 10_000;
/// How often a job is tried again, after it has helped a delete of one of its keys to end.
const MAX_ATTEMPTS: usize = 8;
/// A client that waits much longer sends its command again, and an increment would then count twice.
const MAX_PENDING_WAIT: Duration = Duration::from_secs(3);

pub type Outcome = Result<Done, Error>;

#[derive(Clone, Copy)]
pub enum Done {
    Ok,
    Integer(i64),
}

/// One connection's changes, which wait for a round.
pub struct Job {
    owner: Owner,
    changes: Arc<[Change<'static>]>,
    answer: oneshot::Sender<Answer>,
}

struct Answer {
    /// One for each change. `None` if none was made, because of the `pending` keys.
    outcomes: Option<Vec<Outcome>>,
    /// The keys whose samples must now be deleted or moved.
    pending: Vec<String>,
}

impl KeyStore {
    /// Returns the outcome of each change, once all are stored. It may take the changes out of the list.
    pub async fn write(self: &Arc<Self>, owner: &Owner, changes: &mut Vec<Change<'_>>) -> Vec<Outcome> {
        match self.write_plain(owner, changes).await {
            Ok(Some(outcomes)) => outcomes,
            Ok(None) => self.write_in_round(owner, changes.drain(..).map(Change::into_owned).collect()).await,
            Err(error) => self.fail_all(changes, &error),
        }
    }

    async fn write_in_round(self: &Arc<Self>, owner: &Owner, changes: Arc<[Change<'static>]>) -> Vec<Outcome> {
        for _ in 0..MAX_ATTEMPTS {
            let (answer, answered) = oneshot::channel();
            _ = self.jobs.send(Job { owner: owner.clone(), changes: changes.clone(), answer });
            let Ok(Answer { outcomes, pending }) = answered.await else {
                return self.fail_all(&changes, &Error::unavailable(Unavailable::stopping()));
            };
            let unfinished = |_| Error::unavailable("the key's samples are still being deleted or moved");
            let finished =
                timeout(MAX_PENDING_WAIT, self.finish_pending(owner, pending)).await.map_err(unfinished).flatten();
            match (outcomes, finished) {
                // The changes are stored, and whoever next meets the key finishes what is left.
                (Some(outcomes), _) => return outcomes,
                (None, Err(error)) => return self.fail_all(&changes, &error),
                (None, Ok(_)) => {}
            }
        }
        self.fail_all(&changes, &Error::unavailable("the key's samples are being deleted again and again"))
    }

    /// Runs for as long as the daemon does. A round takes all the jobs of one sender that have come since the last.
    pub(super) async fn run_rounds(self: Arc<Self>) {
        let mut arrivals = self.waiting_jobs.lock().await;
        let mut waiting = VecDeque::new();
        let mut previous = round::Previous::default();
        loop {
            let oldest = match waiting.pop_front() {
                Some(job) => Some(job),
                None => arrivals.recv().await,
            };
            let Some(oldest) = oldest else { return };
            let mut size = oldest.changes.len();
            let mut jobs = vec![oldest];
            let others = std::mem::take(&mut waiting).into_iter();
            for job in others.chain(std::iter::from_fn(|| arrivals.try_recv().ok())) {
                if size < MAX_CHANGES && job.owner.is_same(&jobs[0].owner) {
                    size += job.changes.len();
                    jobs.push(job);
                } else {
                    waiting.push_back(job);
                }
            }
            Box::pin(self.run_round(jobs, &mut previous)).await;
        }
    }

    /// For changes of which none has reached admission, which counts its own refusals.
    fn fail_all(&self, changes: &[Change], error: &Error) -> Vec<Outcome> {
        let outcomes = failures(changes, error);
        self.count_refusals(changes, &outcomes);
        outcomes
    }

    fn count_refusals(&self, changes: &[Change], outcomes: &[Outcome]) {
        for (change, outcome) in changes.iter().zip(outcomes) {
            let Err(error) = outcome else { continue };
            let reason = match (&change.action, error) {
                (Action::Fail(Error::Invalid(_)), _) => Reason::Malformed,
                (Action::Add { .. } | Action::Increment { .. }, _) => error.reason(),
                _ => continue,
            };
            self.store.metrics().refuse(Protocol::RESP, reason, 1, error);
        }
    }
}

/// A change that could not even be read keeps its own error.
fn failures(changes: &[Change], error: &Error) -> Vec<Outcome> {
    let failure = |change: &Change| Err(if let Action::Fail(own) = &change.action { own } else { error }.clone());
    changes.iter().map(failure).collect()
}

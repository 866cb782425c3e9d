//! Admits events, and stores them. They are few, so they go straight to Redis, past the queue and the spool.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::ANSWERED_WITHIN;
use crate::access::Sender;
use crate::client::{Purpose, StoreError};
use crate::model::labels::ExtraLabel;
use crate::model::time::{self, MILLISECOND, SECOND};
use crate::model::{Event, Invalid, Reason, Refusal, limits};
use crate::protocol::json::{EventParser, SentEvent};
use crate::quota::Counters;
use crate::storage::{Policy, Store, StoreConnection, StoreConnector, events};
use crate::telemetry::Protocol;

/// A body's events are stored a portion at a time. Together these two bound the memory that events take.
const PORTION_BYTES: usize = 1 << 20;
const PORTIONS_AT_ONCE: usize = 16;
const MAX_LISTED_ERRORS: usize = 20;

pub struct EventIntake {
    connector: StoreConnector,
    counters: Counters,
    turns: Semaphore,
    /// The last time that was given to an event without one.
    last_given_time: AtomicI64,
}

/// Who sends some events, and the labels that the request asks for.
pub struct EventOrigin {
    pub sender: Option<Arc<Sender>>,
    pub extra_labels: Vec<ExtraLabel>,
}

#[derive(Default, Serialize)]
pub struct EventReceipt {
    /// The events that are now stored, be it by this request or by an earlier one.
    pub accepted: usize,
    pub rejected: usize,
    pub errors: Vec<String>,
}

/// Why a request's remaining events are not known to be stored.
#[derive(Debug, thiserror::Error)]
pub enum EventFailure {
    #[error("Redis did not confirm the events in time")]
    TooSlow,
    #[error("token {0} is at its quota")]
    Quota(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl EventFailure {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Quota(_) => Reason::Quota,
            Self::Store(StoreError::WrongType(_)) => Reason::WrongType,
            Self::Store(_) | Self::TooSlow => Reason::Unavailable,
        }
    }
}

/// One request, as far as it has got.
struct Progress<'a> {
    parser: EventParser<'a>,
    origin: &'a EventOrigin,
    receipt: EventReceipt,
    /// The events that have been admitted, and are not yet known to be stored.
    portion: Vec<Event>,
}

impl EventIntake {
    pub fn new(store: &Store) -> Self {
        Self {
            connector: StoreConnector::new(store),
            counters: Counters::new(store),
            turns: Semaphore::new(PORTIONS_AT_ONCE),
            last_given_time: AtomicI64::new(0),
        }
    }

    /// Returns once every usable event is stored. A large body may take as long as Redis makes progress.
    pub async fn write(&self, parser: EventParser<'_>, origin: &EventOrigin) -> Result<EventReceipt, EventFailure> {
        let mut progress = Progress { parser, origin, receipt: EventReceipt::default(), portion: Vec::new() };
        while !progress.parser.is_done() {
            let outcome = timeout_at(Instant::now() + ANSWERED_WITHIN, self.write_portion(&mut progress)).await;
            if let Err(failure) = outcome.unwrap_or(Err(EventFailure::TooSlow)) {
                let lost = progress.portion.len().max(1);
                self.store().metrics().refuse(Protocol::EVENTS, failure.reason(), lost, &failure);
                return Err(failure);
            }
        }
        Ok(progress.receipt)
    }

    fn store(&self) -> &Store {
        &self.connector.store
    }

    async fn write_portion(&self, progress: &mut Progress<'_>) -> Result<(), EventFailure> {
        let _turn = self.turns.acquire().await;
        // Connecting comes first, because that reads the store's retention.
        let connection = self.connector.connect().await?;
        self.admit_portion(progress);
        if progress.portion.is_empty() {
            tokio::task::yield_now().await;
            return Ok(());
        }
        self.charge_quota(progress).await?;
        let metrics = self.store().metrics();
        let count = progress.portion.len();
        metrics.accepted.with_label_values(&[Protocol::EVENTS.0]).inc_by(count as u64);
        self.add(&connection, &progress.portion).await?;
        metrics.stored.with_label_values(&[Protocol::EVENTS.0]).inc_by(count as u64);
        progress.receipt.accepted += count;
        progress.portion = Vec::new();
        Ok(())
    }

    fn admit_portion(&self, progress: &mut Progress) {
        let policy = self.store().policy();
        let mut bytes = 0;
        while bytes < PORTION_BYTES
            && let Some(sent) = progress.parser.next()
        {
            match sent.and_then(|sent| self.admit(sent, progress.origin, &policy)) {
                Ok(event) => {
                    bytes += event.bytes();
                    progress.portion.push(event);
                }
                Err(refusal) => {
                    // Refusals count too, so that a body full of them does not keep the thread.
                    bytes += refusal.cause.len();
                    self.refuse(&refusal, &mut progress.receipt);
                }
            }
        }
    }

    fn admit(&self, sent: SentEvent, origin: &EventOrigin, policy: &Policy) -> Result<Event, Refusal> {
        let SentEvent { position, has_time, mut event } = sent;
        if has_time {
            self.check_time(&event, policy).map_err(|cause| Refusal::new(position, Reason::Skew, cause))?;
        } else {
            event.time = self.unused_time();
        }
        // The team's labels come last, so that they replace any others.
        let of_team = origin.sender.iter().flat_map(|sender| sender.team.labels());
        for label in origin.extra_labels.iter().chain(of_team) {
            event.labels.insert(label.name().into(), label.value().into());
        }
        if event.labels.len() > limits::LABELS {
            return Err(Invalid::ManyLabels.at(position));
        }
        if event.label_bytes() > limits::SERIES_BYTES {
            let cause = format!("the labels are longer than the limit of {} bytes", limits::SERIES_BYTES);
            return Err(Refusal::new(position, Reason::Limit, cause));
        }
        Ok(event)
    }

    /// A wrong time is never corrected: the event would then be stored again each time it was sent.
    fn check_time(&self, event: &Event, policy: &Policy) -> Result<(), String> {
        let now = time::now();
        let retention = policy.events_of(event.day());
        let max_future = self.store().config().clock.max_future;
        let problem = if event.time < now - retention {
            format!("older than retention.events = {}", time::spell(retention))
        } else if event.time > now + max_future.nanos() {
            format!("further ahead than clock.max_future = {max_future}")
        } else {
            return Ok(());
        };
        Err(format!("its time, {}, is {problem}; leave it out to use the server's", time::timestamp(event.time)))
    }

    /// The present millisecond. Events that share it are a nanosecond apart, so they stay distinct and in order.
    fn unused_time(&self) -> i64 {
        let now = time::floor(time::now(), MILLISECOND);
        // A last time that is far ahead means that the clock was set back.
        let after = |last: i64| if (now..now + SECOND).contains(&last) { last + 1 } else { now };
        let last_before = self.last_given_time.update(Ordering::Relaxed, Ordering::Relaxed, after);
        after(last_before)
    }

    fn refuse(&self, refusal: &Refusal, receipt: &mut EventReceipt) {
        let error = format!("event {}: {}", refusal.position, refusal.cause);
        self.store().metrics().refuse(Protocol::EVENTS, refusal.reason, 1, &error);
        receipt.rejected += 1;
        if receipt.errors.len() < MAX_LISTED_ERRORS {
            receipt.errors.push(error);
        }
    }

    /// An event counts as a point. As with points, only a request's first portion can be refused.
    async fn charge_quota(&self, progress: &Progress<'_>) -> Result<(), EventFailure> {
        let Some(sender) = progress.origin.sender.as_ref().filter(|sender| sender.quota > 0) else { return Ok(()) };
        let has_begun = progress.receipt.accepted > 0;
        let fits = self.counters.charge(&sender.name, sender.quota, progress.portion.len(), has_begun).await?;
        if fits { Ok(()) } else { Err(EventFailure::Quota(sender.name.clone())) }
    }

    /// An idle connection may have outlived its server. Adding twice is harmless, so a new one is tried at once.
    async fn add(&self, connection: &StoreConnection, portion: &[Event]) -> Result<usize, StoreError> {
        match events::add(connection, portion, Purpose::Intake).await {
            Err(error) if error.is_stale_connection() => {
                events::add(&*self.connector.connect().await?, portion, Purpose::Intake).await
            }
            outcome => outcome,
        }
    }
}

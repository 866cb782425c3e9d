//! Takes one input through the queue, a slice at a time, so that a large one never exists as points all at once.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};

use super::batcher::too_slow;
use super::queue::{self, Answers, OVERHEAD, Unavailable, WriteOptions};
use super::survey::Survey;
use super::{ANSWERED_WITHIN, HELD_FOR, Ingest, QUEUED_WITHIN, SPOOLED_AFTER, wait_until};
use crate::access::Sender;
use crate::config::OnSkew;
use crate::model::labels::WriteLabels;
use crate::model::{Batch, HistogramCounts, Reason, Refusal, Team, time};
use crate::protocol::{Labelled, Parser};
use crate::telemetry::Protocol;

/// A request's deadline starts again after each slice. A write of exactly 10,000 points must fit in one.
const SLICE_POINTS: usize = 10_001;
const SLICE_BYTES: usize = 2 << 20;
/// Points take at most about this many times the bytes of their text.
const EXPANSION: usize = 16;
const LISTED_ERRORS: usize = 20;
const NOT_KEEPING_UP: &str = "Redis is not keeping up";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The sender waits for an answer, and can send again.
    Request,
    /// The sender gets no answer, but can be kept waiting.
    Stream,
    /// The sender gets no answer, and cannot be kept waiting.
    Datagram,
}

/// Where an input comes from.
pub struct Origin {
    pub protocol: Protocol,
    pub delivery: Delivery,
    pub on_skew: OnSkew,
    /// The owner of its token. `None` while tokens are off, and on the TCP and UDP ports.
    pub sender: Option<Arc<Sender>>,
    /// What it asks to have set on each point. The labels of its sender's team need not be among them.
    pub labels: WriteLabels,
}

impl Origin {
    /// For a listener that has neither tokens nor parameters.
    pub fn anonymous(protocol: Protocol, delivery: Delivery, on_skew: OnSkew) -> Self {
        Self { protocol, delivery, on_skew, sender: None, labels: WriteLabels::default() }
    }

    pub fn team(&self) -> &Team {
        static UNRESTRICTED: Team = Team::UNRESTRICTED;
        self.sender.as_ref().map_or(&UNRESTRICTED, |sender| &sender.team)
    }
}

#[derive(Debug, Default, serde::Serialize)]
pub struct Receipt {
    pub accepted: usize,
    /// How many of the accepted and the dropped points were sent as native histograms.
    #[serde(skip)]
    pub histograms: usize,
    pub corrected: usize,
    pub rejected: usize,
    /// By the relabelling rules.
    #[serde(skip_serializing_if = "is_zero")]
    pub dropped: usize,
    /// The first few.
    pub errors: Vec<String>,
    /// The refusals that `errors` describes, by their positions in the input.
    #[serde(skip)]
    pub refusals: Vec<Refusal>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// How an input is treated, whoever sent it.
#[derive(Clone, Copy)]
pub struct Handling {
    pub is_urgent: bool,
    pub may_spool: bool,
    /// How many refusals the receipt lists.
    pub listed_refusals: usize,
}

/// One input on its way in.
struct Admission<'a, P> {
    ingest: &'a Ingest,
    origin: &'a Origin,
    handling: Handling,
    /// `None` once the input is used up.
    parser: Option<P>,
    input_bytes: usize,
    /// A copy of the parser at the start of the input.
    rewound: P,
    slices_read: usize,
    /// Made when the first time outside the accepted range turns up.
    survey: Option<Survey>,
    /// When the sender's time to wait began.
    arrived: Instant,
    /// How many points had been accepted, rejected or dropped by then.
    handled_before: usize,
    receipt: Receipt,
    /// Whether any of the input has been counted against its sender's quota.
    is_charged: bool,
}

/// Why the rest of an input is not taken.
pub struct Abort {
    pub reason: Reason,
    pub cause: Unavailable,
}

impl Ingest {
    /// Stores the points in the `input_bytes` that `parser` reads. For a datagram it returns once they are queued.
    pub async fn write<P: Parser>(
        &self,
        parser: P,
        input_bytes: usize,
        origin: &Origin,
    ) -> Result<Receipt, Unavailable> {
        let relabelling = self.relabel_file.as_ref().and_then(|file| file.current());
        let parser = Labelled::new(parser, &origin.labels, origin.team(), relabelling.as_ref());
        let handling = Handling { is_urgent: false, may_spool: true, listed_refusals: LISTED_ERRORS };
        let receipt = self.admit(parser, input_bytes, origin, handling).await.map_err(|abort| abort.cause)?;
        Ok(Receipt { errors: receipt.refusals.iter().map(describe::<P>).collect(), ..receipt })
    }

    /// Like [`Self::write`], for series that are stored as `parser` gives them.
    pub(super) async fn admit<P: Parser>(
        &self,
        parser: P,
        input_bytes: usize,
        origin: &Origin,
        handling: Handling,
    ) -> Result<Receipt, Abort> {
        let mut admission = Admission {
            ingest: self,
            origin,
            handling,
            rewound: parser.clone(),
            parser: Some(parser),
            input_bytes,
            slices_read: 0,
            survey: None,
            arrived: Instant::now(),
            handled_before: 0,
            receipt: Receipt::default(),
            is_charged: false,
        };
        while admission.parser.is_some() {
            if let Err(abort) = admission.admit_slice().await {
                return Err(admission.abandon(abort));
            }
            // A slice may have had nothing to wait for, and a long input must not keep other tasks from running.
            tokio::task::consume_budget().await;
        }
        Ok(admission.receipt)
    }
}

fn describe<P: Parser>(refusal: &Refusal) -> String {
    match refusal.position {
        0 => refusal.cause.clone(),
        position => format!("{} {position}: {}", P::ITEM, refusal.cause),
    }
}

/// Parses one slice into `batch`. `parser` is taken once it has no more.
fn read_slice<P: Parser>(
    parser: &mut Option<P>,
    mut batch: Batch,
    bytes: usize,
    mut refuse: impl FnMut(Refusal),
) -> Batch {
    let mut refused = 0;
    while batch.len() + batch.dropped() + refused < SLICE_POINTS && batch.bytes() < bytes {
        match parser.as_mut().and_then(|parser| parser.next(&mut batch)) {
            Some(Ok(())) => {}
            Some(Err(refusal)) => {
                refused += 1;
                refuse(refusal);
            }
            None => {
                *parser = None;
                break;
            }
        }
    }
    batch
}

/// The points that `parser` has left, without its refusals.
fn slices<P: Parser>(mut parser: Option<P>) -> impl Iterator<Item = Batch> {
    std::iter::from_fn(move || {
        parser.as_ref()?;
        Some(read_slice(&mut parser, Batch::default(), SLICE_BYTES, drop))
    })
}

impl<P: Parser> Admission<'_, P> {
    /// Parses the next slice, checks its times and quotas, queues it, and waits until it is stored.
    async fn admit_slice(&mut self) -> Result<(), Abort> {
        self.renew_deadline();
        self.wait_for_room_to_backfill().await?;
        let max_bytes = (EXPANSION * self.input_bytes + OVERHEAD).min(SLICE_BYTES).min(self.ingest.queue.capacity / 2);
        let mut room = self.reserve(max_bytes).await?;
        let mut batch = self.parse_slice(max_bytes);
        queue::release_spare_room(&mut room, &batch);

        self.wait_for_retention(&batch).await?;
        let corrected = self.assign_times(&mut batch).await;
        self.apply_quotas(&mut batch).await?;
        self.ingest.metrics.corrected.with_label_values(&[self.origin.protocol.0]).inc_by(corrected as u64);
        self.receipt.corrected += corrected;
        self.receipt.accepted += batch.len();
        let HistogramCounts { all, lowered } = batch.histogram_counts();
        self.receipt.histograms += all;
        self.ingest.metrics.histograms_lowered.inc_by(lowered as u64);
        if let Some(point) = batch.points().next() {
            self.ingest.store.note_admitted(point.series);
        }

        let has_no_deadline = self.origin.delivery != Delivery::Request;
        let Handling { is_urgent, may_spool, .. } = self.handling;
        let options = WriteOptions {
            protocol: self.origin.protocol,
            arrived: self.arrived,
            has_no_deadline,
            is_urgent,
            may_spool,
        };
        let answers = self.ingest.queue.submit(batch, room, options);
        self.wait_until_stored(answers).await
    }

    fn handled(&self) -> usize {
        self.receipt.accepted + self.receipt.rejected + self.receipt.dropped
    }

    /// A large request goes on for as long as it makes progress.
    fn renew_deadline(&mut self) {
        if self.origin.delivery != Delivery::Request || self.handled() - self.handled_before >= SLICE_POINTS {
            self.arrived = Instant::now();
            self.handled_before = self.handled();
        }
    }

    async fn reserve(&mut self, bytes: usize) -> Result<OwnedSemaphorePermit, Abort> {
        let Ingest { queue, store, spool, .. } = self.ingest;
        let overload = |cause: String| Abort { reason: Reason::Overload, cause: Unavailable::new(cause) };
        let room = match self.origin.delivery {
            Delivery::Request => timeout_at(self.arrived + QUEUED_WITHIN, queue.reserve(bytes)).await.ok().flatten(),
            Delivery::Stream => queue.reserve(bytes).await,
            Delivery::Datagram => queue.try_reserve(bytes),
        };
        let Some(room) = room else {
            let cause = store.health().err().map_or(NOT_KEEPING_UP.into(), |error| error.to_string());
            return Err(overload(format!("the queue is at limits.queue: {cause}")));
        };
        // A request that has begun goes on, or the work done for it would be wasted.
        let may_refuse = self.origin.delivery == Delivery::Request && self.handled() == 0 && spool.is_none();
        if may_refuse && self.arrived.elapsed() + queue.wait() > SPOOLED_AFTER {
            return Err(overload(NOT_KEEPING_UP.into()));
        }
        Ok(room)
    }

    fn parse_slice(&mut self, max_bytes: usize) -> Batch {
        let mut parser = self.parser.take();
        let empty = Batch::for_input(self.input_bytes.min(max_bytes / 4));
        let mut batch = read_slice(&mut parser, empty, max_bytes, |refusal| self.refuse(refusal));
        if batch.dropped() > 0 {
            self.ingest.metrics.count_dropped(self.origin.protocol, batch.dropped());
            self.receipt.dropped += batch.dropped();
        }
        batch.trim();
        self.parser = parser;
        self.slices_read += 1;
        batch
    }

    /// A backfill may be of any size, so it must not take the memory that current points need.
    async fn wait_for_room_to_backfill(&mut self) -> Result<(), Abort> {
        let memory = &self.ingest.store.client().memory;
        let has_room = || !memory.is_too_full_for_backfill();
        if self.origin.on_skew != OnSkew::Backfill || timeout(QUEUED_WITHIN, wait_until(has_room)).await.is_ok() {
            return Ok(());
        }
        let cause = "Redis is near storage.max_memory, so backfill waits until earlier history has left it";
        Err(Abort { reason: Reason::Overload, cause: Unavailable::new(cause) })
    }

    /// Until the store's retention is known, an old point could be wrongly moved or refused, so this waits for it.
    async fn wait_for_retention(&mut self, batch: &Batch) -> Result<(), Abort> {
        let Ingest { clock, store, closing, .. } = self.ingest;
        if self.origin.on_skew == OnSkew::AlwaysCorrect
            || !clock.needs_retention(batch, self.origin.on_skew, time::now())
        {
            return Ok(());
        }
        let known = wait_until(|| store.knows_policy());
        match self.origin.delivery {
            Delivery::Request => _ = timeout(HELD_FOR, known).await,
            Delivery::Stream => _ = closing.run_until_cancelled(known).await,
            Delivery::Datagram => {}
        }
        if store.knows_policy() {
            return Ok(());
        }
        let cause = "old points cannot be judged until Redis has told this daemon the store's retention";
        Err(self.refuse_slice(batch, Reason::Unavailable, Unavailable::new(cause)))
    }

    /// Returns the number of points whose times were corrected.
    async fn assign_times(&mut self, batch: &mut Batch) -> usize {
        let clock = &self.ingest.clock;
        let now = time::now();
        let skewed = clock.assign_times(batch, self.origin.on_skew, now);
        if skewed.is_empty() {
            return 0;
        }
        let survey = self.survey.take().unwrap_or_else(|| self.survey_input(now));
        let corrections = Box::pin(clock.correct_skewed(batch, &skewed, self.origin.on_skew, &survey, now)).await;
        self.survey = Some(survey);
        for refusal in corrections.refused {
            self.refuse(refusal);
        }
        corrections.corrected
    }

    async fn apply_quotas(&mut self, batch: &mut Batch) -> Result<(), Abort> {
        let Some(quotas) = &self.ingest.quotas else { return Ok(()) };
        let applied =
            Box::pin(quotas.apply(self.origin.sender.as_deref(), self.origin.team(), batch, &mut self.is_charged))
                .await;
        for refusal in applied.map_err(|cause| self.refuse_slice(batch, Reason::Quota, cause))? {
            self.refuse(refusal);
        }
        Ok(())
    }

    async fn wait_until_stored(&mut self, answers: Answers) -> Result<(), Abort> {
        let outcome = match self.origin.delivery {
            Delivery::Request => timeout_at(self.arrived + ANSWERED_WITHIN, answers.gather()).await,
            Delivery::Stream => Ok(answers.gather().await),
            Delivery::Datagram => return Ok(()),
        };
        let outcome = outcome.unwrap_or_else(|_| Err(too_slow()));
        let refusals = outcome.map_err(|cause| Abort { reason: Reason::Unavailable, cause })?;
        self.receipt.accepted -= refusals.len();
        // A refusal does not say whether its point was a histogram.
        self.receipt.histograms = self.receipt.histograms.min(self.receipt.accepted + self.receipt.dropped);
        for refusal in refusals {
            self.list(refusal);
        }
        Ok(())
    }

    /// Reads the whole input again, for the times that one slice cannot show. The survey is empty if none are needed.
    fn survey_input(&self, now: i64) -> Survey {
        let accepted = self.ingest.clock.accepted_range(now);
        let mut survey = Survey::default();
        let is_one_slice = self.slices_read == 1 && self.parser.is_none();
        if is_one_slice || !self.origin.on_skew.may_correct() {
            return survey;
        }
        for batch in slices(self.parser.clone()) {
            survey.note_ahead(&batch, &accepted);
        }
        if self.origin.on_skew == OnSkew::Correct {
            for batch in slices(Some(self.rewound.clone())) {
                survey.note_old_times(&batch, &accepted);
            }
        }
        if !survey.old.is_empty() {
            for batch in slices(Some(self.rewound.clone())) {
                survey.note_right_times(&batch, &accepted);
            }
        }
        survey
    }

    /// Counts the points of a slice that will not be queued.
    fn refuse_slice(&self, batch: &Batch, reason: Reason, cause: Unavailable) -> Abort {
        self.ingest.metrics.refuse(self.origin.protocol, reason, batch.len(), &cause);
        Abort { reason, cause }
    }

    /// Counts the points that were never parsed.
    fn abandon(mut self, abort: Abort) -> Abort {
        let points: usize = slices(self.parser.take()).map(|batch| batch.len()).sum();
        if points > 0 {
            self.ingest.metrics.refuse(self.origin.protocol, abort.reason, points, &abort.cause);
        }
        abort
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.ingest.metrics.refuse(self.origin.protocol, refusal.reason, 1, describe::<P>(&refusal));
        self.list(refusal);
    }

    fn list(&mut self, refusal: Refusal) {
        self.receipt.rejected += 1;
        let refusals = &mut self.receipt.refusals;
        let place = refusals.partition_point(|listed| listed.position <= refusal.position);
        if place < self.handling.listed_refusals {
            refusals.insert(place, refusal);
            refusals.truncate(self.handling.listed_refusals);
        }
    }
}

//! Takes one input through the queue, a slice at a time, so that a large one never exists as points all at once.

use std::cell::OnceCell;

use futures_util::future::try_join_all;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, timeout_at};

use super::batcher::too_slow;
use super::clock::Ahead;
use super::queue::{OVERHEAD, Outcome, Terms, Unavailable};
use super::{ANSWERED_WITHIN, Ingest, QUEUED_WITHIN, SPOOLED_AFTER};
use crate::config::OnSkew;
use crate::model::{Batch, Reason, Refusal, time};
use crate::protocol::Parser;
use crate::telemetry::Protocol;

/// Each time this many points are dealt with, their sender's time starts again. A write of 10,000 is one slice.
const SLICE_POINTS: usize = 10_001;
const SLICE_BYTES: usize = 2 << 20;
/// Points take at most about this many times the bytes of their text.
const EXPANSION: usize = 16;
const LISTED_ERRORS: usize = 20;
const SERIES_AHEAD: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The sender waits for an answer, and can send again.
    Request,
    /// It cannot be told, but can be kept waiting.
    Stream,
    /// It can be neither told nor kept waiting.
    Datagram,
}

#[derive(Clone, Copy)]
pub struct Origin {
    pub protocol: Protocol,
    pub delivery: Delivery,
    pub on_skew: OnSkew,
}

#[derive(Debug, Default, serde::Serialize)]
pub struct Receipt {
    pub accepted: usize,
    pub corrected: usize,
    pub rejected: usize,
    /// The first few.
    pub errors: Vec<String>,
}

/// One input on its way in.
struct Admission<'a, P> {
    ingest: &'a Ingest,
    origin: Origin,
    /// `None` once the input is used up.
    parser: Option<P>,
    input_bytes: usize,
    ahead: OnceCell<Ahead>,
    receipt: Receipt,
    listed: Vec<Refusal>,
    /// Whether any of it has been counted against its sender's quota.
    charged: bool,
}

impl Ingest {
    /// Stores the points in the `input_bytes` that `parser` reads. For a datagram it returns once they are queued.
    pub async fn write<P: Parser>(
        &self,
        parser: P,
        input_bytes: usize,
        origin: Origin,
    ) -> Result<Receipt, Unavailable> {
        let (parser, receipt) = (Some(parser), Receipt::default());
        let mut admission = Admission {
            ingest: self,
            origin,
            parser,
            input_bytes,
            ahead: OnceCell::new(),
            receipt,
            listed: Vec::new(),
            charged: false,
        };
        let slice_bytes = (EXPANSION * input_bytes + OVERHEAD).min(SLICE_BYTES).min(self.queue.capacity / 2);
        let (mut arrived, mut timed_points) = (Instant::now(), 0);
        while admission.parser.is_some() {
            let dealt_with = admission.receipt.accepted + admission.receipt.rejected;
            if origin.delivery != Delivery::Request || dealt_with - timed_points >= SLICE_POINTS {
                (arrived, timed_points) = (Instant::now(), dealt_with);
            }
            let room = match origin.delivery {
                Delivery::Request => {
                    timeout_at(arrived + QUEUED_WITHIN, self.queue.reserve(slice_bytes)).await.ok().flatten()
                }
                Delivery::Stream => self.queue.reserve(slice_bytes).await,
                Delivery::Datagram => self.queue.try_reserve(slice_bytes),
            };
            let Some(room) = room else {
                let cause =
                    self.store.health().err().map_or("Redis is not keeping up".into(), |error| error.to_string());
                let cause = Unavailable::new(format!("the queue is at limits.queue: {cause}"));
                return Err(admission.abandon(Reason::Overload, cause));
            };
            // A request that has begun goes on, or the work done for it would be wasted.
            let may_refuse = origin.delivery == Delivery::Request && dealt_with == 0 && self.spool.is_none();
            if may_refuse && arrived.elapsed() + self.queue.wait() > SPOOLED_AFTER {
                drop(room);
                return Err(admission.abandon(Reason::Overload, Unavailable::new("Redis is not keeping up")));
            }
            let answers = match admission.queue_slice(room, slice_bytes, arrived).await {
                Ok(answers) => answers,
                Err(cause) => return Err(admission.abandon(Reason::Quota, cause)),
            };
            let outcome = match origin.delivery {
                Delivery::Request => timeout_at(arrived + ANSWERED_WITHIN, gather(answers)).await,
                Delivery::Stream => Ok(gather(answers).await),
                Delivery::Datagram => continue,
            };
            match outcome.unwrap_or_else(|_| Err(too_slow())) {
                Ok(refusals) => {
                    admission.receipt.accepted -= refusals.len();
                    refusals.into_iter().for_each(|refusal| admission.list(refusal));
                }
                Err(cause) => return Err(admission.abandon(Reason::Unavailable, cause)),
            }
            // Also where a slice had nothing to wait for.
            tokio::task::consume_budget().await;
        }
        Ok(Receipt { errors: admission.listed.iter().map(describe::<P>).collect(), ..admission.receipt })
    }
}

async fn gather(answers: Vec<oneshot::Receiver<Outcome>>) -> Outcome {
    let answers =
        answers.into_iter().map(|answer| async { answer.await.unwrap_or_else(|_| Err(Unavailable::stopping())) });
    Ok(try_join_all(answers).await?.concat())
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
    while batch.len() + refused < SLICE_POINTS && batch.bytes() < bytes {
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

impl<P: Parser> Admission<'_, P> {
    /// Fails if the sender is past its quota.
    async fn queue_slice(
        &mut self,
        room: OwnedSemaphorePermit,
        bytes: usize,
        arrived: Instant,
    ) -> Result<Vec<oneshot::Receiver<Outcome>>, Unavailable> {
        let (ingest, origin, mut parser) = (self.ingest, self.origin, self.parser.take());
        let empty = Batch::for_input(self.input_bytes.min(bytes / 4));
        let mut batch = read_slice(&mut parser, empty, bytes, |refusal| self.refuse(refusal));
        batch.trim();
        self.parser = parser;

        let now = time::now();
        let settled =
            ingest.clock.settle(&mut batch, origin.on_skew, now, || self.ahead.get_or_init(|| self.look_ahead(now)));
        settled.refused.into_iter().for_each(|refusal| self.refuse(refusal));
        if let Some(quotas) = &ingest.quotas {
            let refused = Box::pin(quotas.apply(&mut batch, &mut self.charged)).await;
            let count = |cause: &_| ingest.metrics.refuse(origin.protocol, Reason::Quota, batch.len(), cause);
            refused.inspect_err(count)?.into_iter().for_each(|refusal| self.refuse(refusal));
        }
        ingest.metrics.corrected.with_label_values(&[origin.protocol.0]).inc_by(settled.corrected as u64);
        self.receipt.corrected += settled.corrected;
        self.receipt.accepted += batch.len();
        let terms = Terms { protocol: origin.protocol, arrived, patient: origin.delivery != Delivery::Request };
        Ok(ingest.queue.submit(batch, room, terms))
    }

    fn look_ahead(&self, now: i64) -> Ahead {
        let (mut parser, window, mut ahead) = (self.parser.clone(), self.ingest.clock.window(now), Ahead::default());
        while parser.is_some() && ahead.len() < SERIES_AHEAD {
            let batch = read_slice(&mut parser, Batch::default(), SLICE_BYTES, drop);
            for row in batch.rows().iter().filter(|row| row.timed && !window.contains(&row.time)) {
                ahead.entry(row.id).and_modify(|newest| *newest = row.time.max(*newest)).or_insert(row.time);
            }
        }
        ahead
    }

    /// Counts the points that were never queued.
    fn abandon(mut self, reason: Reason, cause: Unavailable) -> Unavailable {
        let mut points = 0;
        while self.parser.is_some() {
            points += read_slice(&mut self.parser, Batch::default(), SLICE_BYTES, drop).len();
        }
        if points > 0 {
            self.ingest.metrics.refuse(self.origin.protocol, reason, points, &cause);
        }
        cause
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.ingest.metrics.refuse(self.origin.protocol, refusal.reason, 1, describe::<P>(&refusal));
        self.list(refusal);
    }

    fn list(&mut self, refusal: Refusal) {
        self.receipt.rejected += 1;
        let place = self.listed.partition_point(|listed| listed.position <= refusal.position);
        if place < LISTED_ERRORS {
            self.listed.insert(place, refusal);
            self.listed.truncate(LISTED_ERRORS);
        }
    }
}

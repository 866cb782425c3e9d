//! The channels to the batchers, and the byte budget that bounds them all.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::Instant;

use super::BATCHERS;
use super::forecast::Forecast;
use crate::model::{Batch, Point, Reason, Refusal, ShardSet};
use crate::storage::Failure;
use crate::telemetry::{Metrics, Protocol};

/// One batcher's end of the queue.
type Outlet = (mpsc::Receiver<PendingWrite>, Arc<Forecast>);

/// What a batch costs beside its points. It also bounds the number of batches.
pub const OVERHEAD: usize = 2048;

/// A transient error: the sender should try again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(Arc<str>);

impl Unavailable {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string().into())
    }

    pub fn stopping() -> Self {
        Self::new("the daemon is stopping")
    }
}

/// The points that were refused for good; all the others are stored.
pub type Outcome = Result<Vec<Refusal>, Unavailable>;

pub struct Queue {
    pub capacity: usize,
    budget: Arc<Semaphore>,
    channels: Vec<(mpsc::Sender<PendingWrite>, Arc<Forecast>)>,
    metrics: Arc<Metrics>,
}

/// Where a batch comes from, and how long its sender will wait.
#[derive(Clone, Copy)]
pub struct WriteOptions {
    pub protocol: Protocol,
    pub arrived: Instant,
    /// Nobody would send it again, so it waits for as long as it takes.
    pub has_no_deadline: bool,
    /// Its sender sends nothing more until it is answered, so it does not wait for a batch to fill.
    pub is_urgent: bool,
    /// False if its values were computed from stored ones. Replayed later, they could replace newer values.
    pub may_spool: bool,
}

/// A batch in the queue. Its room is freed when the last of its pending writes is answered.
struct QueuedBatch {
    batch: Batch,
    options: WriteOptions,
    room: OwnedSemaphorePermit,
    metrics: Arc<Metrics>,
}

/// Some of a batch's points, all for one batcher. Dropping it unanswered fails its request.
pub struct PendingWrite {
    queued: Arc<QueuedBatch>,
    rows: Vec<u32>,
    shards: ShardSet,
    /// Each outcome is sent with the number of points that it is about.
    outcomes: mpsc::UnboundedSender<(usize, Outcome)>,
}

/// The outcomes of one batch's pending writes.
pub struct Answers {
    outcomes: mpsc::UnboundedReceiver<(usize, Outcome)>,
    points: usize,
}

impl Answers {
    /// Returns when every point is dealt with, or at the first failure.
    pub async fn gather(mut self) -> Outcome {
        let mut refusals = Vec::new();
        while self.points > 0 {
            let (points, outcome) = self.outcomes.recv().await.ok_or_else(Unavailable::stopping)?;
            refusals.extend(outcome?);
            self.points -= points;
        }
        Ok(refusals)
    }
}

impl Queue {
    pub fn new(capacity: usize, metrics: &Arc<Metrics>) -> (Self, Vec<Outlet>) {
        let mut channels = Vec::new();
        let mut outlets = Vec::new();
        for _ in 0..BATCHERS {
            let (sender, receiver) = mpsc::channel(capacity / OVERHEAD);
            let forecast = Arc::new(Forecast::default());
            channels.push((sender, forecast.clone()));
            outlets.push((receiver, forecast));
        }
        let queue = Self { capacity, budget: Arc::new(Semaphore::new(capacity)), channels, metrics: metrics.clone() };
        (queue, outlets)
    }

    /// How long the slowest batcher is likely to need for what it has.
    pub fn wait(&self) -> Duration {
        let now = Instant::now();
        self.channels.iter().map(|(_, forecast)| forecast.wait(now)).max().unwrap_or_default()
    }

    /// Waits, in turn, for room for a batch of up to `bytes`.
    pub async fn reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.budget.clone().acquire_many_owned((bytes + OVERHEAD) as u32).await.ok()
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.budget.clone().try_acquire_many_owned((bytes + OVERHEAD) as u32).ok()
    }

    /// Hands each batcher its share.
    pub fn submit(&self, batch: Batch, room: OwnedSemaphorePermit, options: WriteOptions) -> Answers {
        let mut shares: [Vec<u32>; BATCHERS] = std::array::from_fn(|_| Vec::with_capacity(batch.len() / 3));
        for (place, row) in batch.rows().iter().enumerate() {
            shares[row.id.shard().index() % BATCHERS].push(place as u32);
        }
        self.metrics.accepted.with_label_values(&[options.protocol.0]).inc_by(batch.len() as u64);
        self.metrics.queue_points.add(batch.len() as i64);
        self.metrics.queue_bytes.add(room.num_permits() as i64);
        let (sender, receiver) = mpsc::unbounded_channel();
        let answers = Answers { outcomes: receiver, points: batch.len() };
        let queued = Arc::new(QueuedBatch { batch, options, room, metrics: self.metrics.clone() });
        for (rows, (channel, forecast)) in shares.into_iter().zip(&self.channels).filter(|(rows, _)| !rows.is_empty()) {
            let write = PendingWrite::new(queued.clone(), rows, sender.clone());
            forecast.add(write.bytes());
            // The budget admits no more batches than a channel holds, so this fails only once it is closed.
            if let Err(closed) = channel.try_send(write) {
                closed.into_inner().fail(&Unavailable::stopping());
            }
        }
        answers
    }
}

/// Gives back the part of `room` that `batch` does not need.
pub fn release_spare_room(room: &mut OwnedSemaphorePermit, batch: &Batch) {
    let spare = room.num_permits().saturating_sub(batch.bytes() + OVERHEAD);
    drop(room.split(spare));
}

impl Drop for QueuedBatch {
    fn drop(&mut self) {
        self.metrics.queue_points.sub(self.batch.len() as i64);
        self.metrics.queue_bytes.sub(self.room.num_permits() as i64);
    }
}

impl PendingWrite {
    fn new(queued: Arc<QueuedBatch>, rows: Vec<u32>, outcomes: mpsc::UnboundedSender<(usize, Outcome)>) -> Self {
        let shards = rows.iter().map(|&row| queued.batch.rows()[row as usize].id.shard()).collect();
        Self { queued, rows, shards, outcomes }
    }

    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    /// The part that is in `shards`, and the part that is not. Either may be empty, and is then `None`.
    pub fn partition(self, shards: ShardSet) -> (Option<Self>, Option<Self>) {
        if !self.shards.intersects(shards) {
            return (None, Some(self));
        }
        if (self.shards - shards).is_empty() {
            return (Some(self), None);
        }
        let is_inside = |&row: &u32| shards.contains(self.queued.batch.rows()[row as usize].id.shard());
        let (inside, outside) = self.rows.iter().copied().partition(is_inside);
        let part = |rows| Some(Self::new(self.queued.clone(), rows, self.outcomes.clone()));
        (part(inside), part(outside))
    }

    pub fn options(&self) -> WriteOptions {
        self.queued.options
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The number of points in the batch that it is a share of.
    pub fn batch_len(&self) -> usize {
        self.queued.batch.len()
    }

    /// Its share of the batch's memory. The parts of a pending write add up to it exactly.
    pub fn bytes(&self) -> usize {
        self.queued.batch.bytes() / self.batch_len() * self.len()
    }

    pub fn points(&self) -> impl Iterator<Item = Point<'_>> {
        let batch = &self.queued.batch;
        self.rows.iter().map(|&row| batch.point(&batch.rows()[row as usize]))
    }

    /// Counts a point that Redis will never take. `failure` has its place within this pending write.
    pub fn refuse(&self, Failure { point, reason, cause }: Failure) -> Refusal {
        let QueuedBatch { batch, options, metrics, .. } = &*self.queued;
        metrics.refuse(options.protocol, reason, 1, &cause);
        Refusal::new(batch.rows()[self.rows[point] as usize].position, reason, cause)
    }

    /// Redis has all of its points but `refusals`.
    pub fn stored(self, refusals: Vec<Refusal>) {
        let QueuedBatch { options, metrics, .. } = &*self.queued;
        metrics.stored.with_label_values(&[options.protocol.0]).inc_by((self.len() - refusals.len()) as u64);
        self.answer(Ok(refusals));
    }

    pub fn spooled(self) {
        self.queued.metrics.spooled.with_label_values(&[self.options().protocol.0]).inc_by(self.len() as u64);
        self.answer(Ok(Vec::new()));
    }

    pub fn fail(self, cause: &Unavailable) {
        self.queued.metrics.refuse(self.options().protocol, Reason::Unavailable, self.len(), cause);
        self.answer(Err(cause.clone()));
    }

    fn answer(self, outcome: Outcome) {
        // Room is freed first, for the sender's next batch. The sender may have stopped waiting.
        drop(self.queued);
        _ = self.outcomes.send((self.rows.len(), outcome));
    }
}

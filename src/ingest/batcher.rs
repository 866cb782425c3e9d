//! Gathers parcels into flushes and sees each one stored, spooled or failed.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::backlog::Backlog;
use super::inbox::Inbox;
use super::pacer::Pacer;
use super::queue::{Parcel, Unavailable};
use super::{BATCHERS, DROPPED_AFTER, SPOOLED_AFTER};
use crate::config::{Config, Layout};
use crate::store::{Failure, StoreError, Writer};
use crate::telemetry::{Metrics, Throttle};

/// A batch of this many points waits for nothing, and nor does a share of a request of this many.
const FULL: usize = 1_000;
/// One flush stops growing here.
const FLUSH_POINTS: usize = 10_000;
const FLUSH_BYTES: usize = 2 << 20;
/// After a failure it starts again from here, as a slow Redis would time out on a large flush every time.
const CAUTIOUS_BYTES: usize = 128 << 10;
/// It doubles after a flush that took no longer than this.
const BRISK: Duration = Duration::from_millis(500);
const LAST_FLUSH_WITHIN: Duration = Duration::from_secs(3);

pub struct Batcher {
    inbox: Inbox,
    writer: Writer,
    backlog: Option<Backlog>,
    pacer: Option<Pacer>,
    flush_bytes: usize,
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    failure_log: Throttle,
}

pub fn retry_pause() -> Duration {
    Duration::from_millis(rand::rng().random_range(50..150))
}

impl Batcher {
    pub fn new(
        inbox: Inbox,
        writer: Writer,
        backlog: Option<Backlog>,
        config: &Arc<Config>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        // About a tenth of what one Redis can take.
        let easy_rate = match config.storage.layout {
            Layout::Open => 10_000.0,
            Layout::Packed => 500_000.0,
        };
        let pacer = config.flush.smoothing.then(|| Pacer::new(easy_rate / BATCHERS as f64, Instant::now()));
        let (config, metrics) = (config.clone(), metrics.clone());
        Self {
            inbox,
            writer,
            backlog,
            pacer,
            flush_bytes: FLUSH_BYTES,
            config,
            metrics,
            failure_log: Throttle::default(),
        }
    }

    pub async fn run(mut self, closing: CancellationToken) {
        let time_is_up = async {
            closing.cancelled().await;
            sleep(LAST_FLUSH_WITHIN).await;
        };
        tokio::select! {
            () = self.work() => {}
            () = time_is_up => {}
        }
        if let Some(backlog) = &mut self.backlog {
            backlog.rescue(&mut self.inbox);
        }
        let points = self.inbox.fail(&Unavailable::stopping(), |_| true);
        if points > 0 {
            error!(points, "points were lost: the daemon is stopping, and neither Redis nor a spool took them");
        }
    }

    async fn work(&mut self) {
        let mut redis_failed = false;
        loop {
            if let Some(backlog) = &mut self.backlog
                && (redis_failed || !backlog.is_empty())
                && !backlog.carry(&mut self.inbox, &mut self.writer, redis_failed).await
            {
                return;
            }
            if !self.inbox.occupied().await {
                return;
            }
            self.linger().await;
            let outcome = self.flush_paced().await;
            redis_failed = outcome.is_err();
            if let Err(cause) = &outcome
                && let Some(suppressed) = self.failure_log.allow()
            {
                warn!(suppressed, "a flush failed: {cause}");
            }
            if self.backlog.is_none() {
                self.drop_overdue(outcome).await;
            }
        }
    }

    /// Lets a partial batch fill. The jitter keeps batchers, and daemons, from beating together.
    async fn linger(&mut self) {
        let flush = &self.config.flush;
        let due = self.inbox.since() + flush.interval.get() + flush.jitter.get().mul_f64(rand::random());
        let is_full = |inbox: &Inbox| inbox.points() >= FULL || inbox.parcels().any(|parcel| parcel.whole() >= FULL);
        while !is_full(&self.inbox) && Instant::now() < due && timeout_at(due, self.inbox.receive()).await == Ok(true) {
        }
    }

    async fn flush_paced(&mut self) -> Result<(), Unavailable> {
        let (start, arrivals, inbox) = (Instant::now(), self.inbox.arrivals(), &self.inbox);
        let rate = self.pacer.as_mut().and_then(|pacer| {
            pacer.count(arrivals, start);
            pacer.rate(inbox.parcels().len(), inbox.points(), start - inbox.since())
        });
        let most = rate.map_or(FLUSH_POINTS, |rate| rate.points_in_a_step().min(FLUSH_POINTS));
        let parcels = inbox.enough_for(most, self.flush_bytes);
        let [points, bytes] = [Parcel::len, Parcel::bytes].map(|size| inbox.parcels().take(parcels).map(size).sum());

        // What is overdue, and was refused by the spool, has only Redis left.
        let due = self.inbox.since() + SPOOLED_AFTER;
        let failures = match self.backlog.as_ref().is_some_and(|backlog| start < due || !backlog.is_refusing()) {
            true => timeout_at(due, self.write(parcels)).await,
            false => Ok(self.write(parcels).await),
        };
        let allowed = std::mem::replace(&mut self.flush_bytes, CAUTIOUS_BYTES);
        let failures = failures.map_err(|_| too_slow())?.map_err(Unavailable::new)?;
        let took = start.elapsed();
        self.flush_bytes = if took <= BRISK { allowed.max(2 * bytes).min(FLUSH_BYTES) } else { allowed };
        self.inbox.forecast.note_flush(bytes, took, Instant::now());
        self.metrics.batch_points.observe(points as f64);
        self.metrics.flush_duration.observe(took.as_secs_f64());
        self.settle(parcels, failures);
        if let Some(rate) = rate {
            sleep_until(start + rate.time_for(points)).await;
        }
        Ok(())
    }

    async fn write(&mut self, parcels: usize) -> Result<Vec<Failure>, StoreError> {
        let mut points = Vec::with_capacity(self.inbox.parcels().take(parcels).map(Parcel::len).sum());
        self.inbox.parcels().take(parcels).for_each(|parcel| points.extend(parcel.points()));
        match self.writer.write(&points).await {
            // A connection that died while idle is no reason to spool.
            Err(error) if error.is_stale_connection() => self.writer.write(&points).await,
            outcome => outcome,
        }
    }

    fn settle(&mut self, parcels: usize, mut failures: Vec<Failure>) {
        failures.sort_by_key(|failure| failure.point);
        let (mut failures, mut start) = (failures.into_iter().peekable(), 0);
        for parcel in self.inbox.take(parcels) {
            let end = start + parcel.len();
            let own = std::iter::from_fn(|| failures.next_if(|failure| failure.point < end));
            parcel.stored(own.map(|failure| Failure { point: failure.point - start, ..failure }));
            start = end;
        }
    }

    /// Without a spool, what Redis did not take is tried again until its sender is about to be answered.
    async fn drop_overdue(&mut self, last_flush: Result<(), Unavailable>) {
        if last_flush.is_err() {
            sleep(retry_pause()).await;
        }
        if self.inbox.since().elapsed() >= DROPPED_AFTER {
            let overdue =
                |parcel: &Parcel| !parcel.terms().patient && parcel.terms().arrived.elapsed() >= DROPPED_AFTER;
            self.inbox.fail(&last_flush.err().unwrap_or_else(too_slow), overdue);
        }
    }
}

pub fn too_slow() -> Unavailable {
    Unavailable::new("Redis did not confirm the write in time")
}

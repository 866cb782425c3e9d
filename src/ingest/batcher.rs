//! Gathers pending writes into flushes and sees each one stored, spooled or failed.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::backlog::Backlog;
use super::inbox::Inbox;
use super::pacer::Pacer;
use super::queue::{PendingWrite, Unavailable};
use super::{BATCHERS, DROPPED_AFTER, SPOOLED_AFTER};
use crate::config::{Config, Layout};
use crate::model::ShardSet;
use crate::storage::{Failure, Writer, Written};
use crate::telemetry::{Metrics, Throttle};

/// A flush starts at once when this many points are ready, or when any come from a request of this many.
const FULL: usize = 1_000;
/// One flush stops growing here.
const FLUSH_POINTS: usize = 10_000;
const FLUSH_BYTES: usize = 2 << 20;
/// After a failure, flushes start again at this size, as a slow Redis would time out on a large flush every time.
const CAUTIOUS_BYTES: usize = 128 << 10;
/// The size doubles after a flush that took no longer than this.
const FAST_FLUSH: Duration = Duration::from_millis(500);
const LAST_FLUSH_WITHIN: Duration = Duration::from_secs(3);

pub struct Batcher {
    inbox: Inbox,
    writer: Arc<Writer>,
    backlog: Option<Arc<Backlog>>,
    pacer: Option<Pacer>,
    flush_bytes: usize,
    /// When the blocked points get their next try.
    retry_at: Instant,
    /// Why Redis did not take the blocked points.
    flush_error: Option<Unavailable>,
    /// Whether the last append to the spool failed.
    spool_refuses: bool,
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
        writer: Arc<Writer>,
        backlog: Option<Arc<Backlog>>,
        config: &Arc<Config>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        // About a tenth of what one Redis can take.
        let unpaced_rate = match config.storage.layout {
            Layout::Open => 10_000.0,
            Layout::Packed => 500_000.0,
        };
        Self {
            inbox,
            writer,
            backlog,
            pacer: config.flush.smoothing.then(|| Pacer::new(unpaced_rate / BATCHERS as f64, Instant::now())),
            flush_bytes: FLUSH_BYTES,
            retry_at: Instant::now(),
            flush_error: None,
            spool_refuses: false,
            config: config.clone(),
            metrics: metrics.clone(),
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
        self.inbox.collect();
        self.inbox.block(ShardSet::ALL);
        self.spool_blocked();
        let points = fail_all(self.inbox.remove(|_| true), &Unavailable::stopping());
        if points > 0 {
            error!(points, "points were lost: the daemon is stopping, and neither Redis nor a spool took them");
        }
    }

    async fn work(&mut self) {
        while self.wait_for_ready_points().await {
            self.linger().await;
            let mut spooled_shards = ShardSet::default();
            if let Some(backlog) = &self.backlog {
                backlog.let_replay_gain(self.inbox.ready.since()).await;
                spooled_shards = backlog.shards();
            }
            self.inbox.collect();
            // While points are blocked from an earlier round, they and those behind them wait for `retry_at`.
            let is_waiting_to_retry = !self.inbox.blocked.is_empty();
            self.inbox.block(spooled_shards);
            if !is_waiting_to_retry {
                self.spool_blocked();
            }
            if !self.inbox.ready.is_empty() {
                self.flush_paced().await;
            }
            if self.backlog.is_none() {
                self.drop_overdue();
            }
        }
    }

    /// False once the inbox is closed and empty.
    async fn wait_for_ready_points(&mut self) -> bool {
        self.inbox.collect();
        if self.inbox.blocked.is_empty() {
            return !self.inbox.ready.is_empty() || self.inbox.receive().await;
        }
        if self.inbox.ready.is_empty() && timeout_at(self.retry_at, self.inbox.receive()).await == Ok(false) {
            sleep_until(self.retry_at).await;
        }
        if Instant::now() >= self.retry_at {
            self.inbox.unblock();
        }
        true
    }

    /// Lets a partial batch fill. The jitter keeps batchers, and daemons, from beating together.
    async fn linger(&mut self) {
        let flush = &self.config.flush;
        let due = self.inbox.ready.since() + flush.interval.get() + flush.jitter.get().mul_f64(rand::random());
        while !self.has_full_batch() && Instant::now() < due {
            if timeout_at(due, self.inbox.receive()).await != Ok(true) {
                return;
            }
        }
    }

    fn has_full_batch(&self) -> bool {
        let cannot_wait = |write: &PendingWrite| write.batch_len() >= FULL || write.options().is_urgent;
        self.inbox.ready.points() >= FULL || self.inbox.ready.iter().any(cannot_wait)
    }

    async fn flush_paced(&mut self) {
        let start = Instant::now();
        let arrivals = self.inbox.take_arrivals();
        let ready = &self.inbox.ready;
        let rate = self.pacer.as_mut().and_then(|pacer| {
            pacer.count(arrivals, start);
            pacer.rate(ready.iter().len(), ready.points(), start - ready.since())
        });
        let max_points = rate.map_or(FLUSH_POINTS, |rate| rate.points_in_a_step().min(FLUSH_POINTS));
        let count = ready.enough_for(max_points, self.flush_bytes);
        let bytes = ready.iter().take(count).map(PendingWrite::bytes).sum();
        let mut points = Vec::with_capacity(ready.iter().take(count).map(PendingWrite::len).sum());
        for write in ready.iter().take(count) {
            points.extend(write.points());
        }

        let Written { failures, unfinished, error } = self.writer.write(&points, self.spooling_deadline()).await;
        let points = points.len();
        self.acknowledge(count, failures, unfinished);
        if let Some(cause) = error.map(Unavailable::new) {
            self.warn("a flush failed", &cause);
            self.flush_error = Some(cause);
            self.flush_bytes = CAUTIOUS_BYTES;
            self.retry_at = Instant::now() + retry_pause();
            self.inbox.collect();
            self.inbox.block(unfinished);
            return self.spool_blocked();
        }
        if self.inbox.blocked.is_empty() {
            self.flush_error = None;
        }
        self.note_flush(points, bytes, start.elapsed());
        if let Some(rate) = rate {
            sleep_until(start + rate.time_for(points)).await;
        }
    }

    /// When to stop waiting for Redis and use the spool.
    fn spooling_deadline(&self) -> Option<Instant> {
        let deadline = self.inbox.ready.since() + SPOOLED_AFTER;
        // What is overdue, and was refused by the spool, has only Redis left.
        let only_redis_is_left = self.backlog.is_none() || (self.spool_refuses && Instant::now() >= deadline);
        (!only_redis_is_left).then_some(deadline)
    }

    fn note_flush(&mut self, points: usize, bytes: usize, took: Duration) {
        if took <= FAST_FLUSH {
            self.flush_bytes = self.flush_bytes.max(2 * bytes).min(FLUSH_BYTES);
        }
        self.inbox.forecast.note_flush(bytes, took, Instant::now());
        self.metrics.batch_points.observe(points as f64);
        self.metrics.flush_duration.observe(took.as_secs_f64());
    }

    /// Answers for the first `count` ready writes. Their points in `unfinished` shards become blocked instead.
    fn acknowledge(&mut self, count: usize, mut failures: Vec<Failure>, unfinished: ShardSet) {
        failures.sort_by_key(|failure| failure.point);
        let mut failures = failures.into_iter().peekable();
        let mut start = 0;
        for write in self.inbox.take_ready(count) {
            let end = start + write.len();
            let mut refusals = Vec::new();
            while let Some(failure) = failures.next_if(|failure| failure.point < end) {
                refusals.push(write.refuse(Failure { point: failure.point - start, ..failure }));
            }
            start = end;
            let (blocked, finished) = write.partition(unfinished);
            if let Some(write) = finished {
                write.stored(refusals);
            }
            if let Some(write) = blocked {
                self.inbox.blocked.push(write);
            }
        }
    }

    /// If the spool refuses, requests get 503. Points from TCP and UDP stay blocked for a retry.
    fn spool_blocked(&mut self) {
        let unspoolable = self.inbox.blocked.remove(|write| !write.options().may_spool);
        if !unspoolable.is_empty() {
            let behind_spool = || Unavailable::new("earlier points are still in the spool");
            fail_all(unspoolable, &self.flush_error.clone().unwrap_or_else(behind_spool));
        }
        let Some(backlog) = &self.backlog else { return };
        while !self.inbox.blocked.is_empty() {
            let appended = backlog.append(&mut self.inbox.blocked);
            self.spool_refuses = appended.is_err();
            if let Err(cause) = appended {
                let cause = Unavailable::new(format!("Redis is not taking writes, and {cause}"));
                self.warn("cannot spool", &cause);
                fail_all(self.inbox.blocked.remove(|write| !write.options().has_no_deadline), &cause);
                self.retry_at = Instant::now() + retry_pause();
                return;
            }
        }
    }

    /// Without a spool, what Redis did not take is tried again until its sender is about to be answered.
    fn drop_overdue(&mut self) {
        let since = self.inbox.ready.since().min(self.inbox.blocked.since());
        if since.elapsed() >= DROPPED_AFTER {
            let is_overdue = |write: &PendingWrite| {
                !write.options().has_no_deadline && write.options().arrived.elapsed() >= DROPPED_AFTER
            };
            fail_all(self.inbox.remove(is_overdue), &self.flush_error.clone().unwrap_or_else(too_slow));
        }
    }

    fn warn(&self, what: &str, cause: &Unavailable) {
        if let Some(suppressed) = self.failure_log.allow() {
            warn!(suppressed, "{what}: {cause}");
        }
    }
}

/// Returns the number of their points.
fn fail_all(writes: Vec<PendingWrite>, cause: &Unavailable) -> usize {
    let points = writes.iter().map(PendingWrite::len).sum();
    for write in writes {
        write.fail(cause);
    }
    points
}

pub fn too_slow() -> Unavailable {
    Unavailable::new("Redis did not confirm the write in time")
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::codec::rows::Rows;
    use crate::ingest::queue::{Answers, Queue, WriteOptions};
    use crate::spool;
    use crate::storage::Store;
    use crate::telemetry::Protocol;
    use crate::testing::batch_of;

    /// Batchers whose Redis is a socket that nothing listens on.
    struct Outage {
        queue: Queue,
        backlogs: Vec<Arc<Backlog>>,
        _folder: TempDir,
    }

    impl Outage {
        fn start(spool_bytes: Option<usize>) -> Self {
            let folder = TempDir::new().unwrap();
            let mut config = Config::default();
            let url = format!("unix://{}/redis.sock", folder.path().display());
            config.redis.url = serde_json::from_value(url.into()).unwrap();
            let config = Arc::new(config);
            let metrics = Arc::new(Metrics::new().unwrap());
            let writer = Writer::new(&Store::new(config.clone(), metrics.clone()).unwrap(), BATCHERS, 0);

            let mut backlogs = Vec::new();
            if let Some(bytes) = spool_bytes {
                for spool in spool::open(&folder.path().join("spool"), bytes as u64, BATCHERS).unwrap() {
                    backlogs.push(Arc::new(Backlog::open(spool, bytes, &metrics).unwrap()));
                }
            }
            let (queue, outlets) = Queue::new(1 << 20, &metrics);
            for (place, (channel, forecast)) in outlets.into_iter().enumerate() {
                let inbox = Inbox::new(channel, forecast, CancellationToken::new());
                let batcher = Batcher::new(inbox, writer.clone(), backlogs.get(place).cloned(), &config, &metrics);
                tokio::spawn(batcher.run(CancellationToken::new()));
            }
            Self { queue, backlogs, _folder: folder }
        }

        fn submit(&self, lines: &str, waited: Duration, has_no_deadline: bool) -> Answers {
            let options = WriteOptions {
                protocol: Protocol::JSON,
                arrived: Instant::now() - waited,
                has_no_deadline,
                is_urgent: false,
                may_spool: true,
            };
            self.queue.submit(batch_of(lines), self.queue.try_reserve(0).unwrap(), options)
        }

        fn spooled_times(&self) -> Vec<i64> {
            let records = self.backlogs.iter().flat_map(|backlog| backlog.peek(usize::MAX).unwrap().0.records);
            let times =
                |record: Vec<u8>| Vec::from_iter(Rows::decode(&record).unwrap().rows.iter().map(|row| row.time));
            records.flat_map(times).collect()
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn what_redis_does_not_take_is_spooled_in_order_and_then_acknowledged() {
        let outage = Outage::start(Some(1 << 20));
        let answers = [3, 1, 2].map(|time| outage.submit(&format!("m v=1 {time}"), Duration::ZERO, false));
        for answer in answers {
            assert!(answer.gather().await.unwrap().is_empty());
        }
        assert_eq!(outage.spooled_times(), [3, 1, 2]);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_write_that_the_spool_has_no_room_for_fails() {
        let outage = Outage::start(Some(64));
        let lines = format!("m text=\"{}\" 1", "x".repeat(100));
        let cause = outage.submit(&lines, Duration::ZERO, false).gather().await.unwrap_err();
        assert!(cause.to_string().contains("spool"), "{cause}");
        assert_eq!(outage.spooled_times(), [0; 0]);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn without_a_spool_an_overdue_write_fails_unless_it_has_no_deadline() {
        let outage = Outage::start(None);
        let kept = outage.submit("m v=1 1", DROPPED_AFTER, true);
        outage.submit("m v=1 2", DROPPED_AFTER, false).gather().await.unwrap_err();
        assert!(timeout_at(Instant::now(), kept.gather()).await.is_err());
    }
}

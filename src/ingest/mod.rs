//! From parsed points to Redis: admission, the bounded queue, and the batchers that empty it.
//!
//! A series always goes through the same batcher, and a batcher works strictly in order. That is why the later of two
//! writes wins, whatever is retried or spooled on the way.

mod admit;
mod backlog;
mod batcher;
mod clock;
mod events;
mod forecast;
mod history;
mod inbox;
mod known;
mod live;
mod offsets;
mod owners;
mod pacer;
mod queue;
mod quota;
mod relabel;
mod replay;
mod samples;
mod skewed;
pub mod statsd;
mod survey;

use std::sync::Arc;
use std::time::Duration;

pub use admit::{Abort, Delivery, Origin, Receipt};
use backlog::Backlog;
use clock::Clock;
pub use events::{EventFailure, EventIntake, EventOrigin};
use queue::Queue;
pub use queue::Unavailable;
pub use relabel::RelabelFile;
pub use samples::SeriesSample;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::client::StoreError;
use crate::config::Config;
use crate::model::known::KnownSeries;
use crate::model::labels::Database;
use crate::model::{Series, Team};
use crate::spool::{self, SpoolError};
use crate::storage::{Health, OwnerRegistry, Store, Writer};
use crate::telemetry::{Metrics, Throttle};

/// This number is part of the spool's format: each batcher has its own folder there.
const BATCHERS: usize = 4;

// How long after a write's last byte each thing happens. Telegraf gives up after five seconds.
/// The pacer has let all of it go.
const PACED_WITHIN: Duration = Duration::from_millis(1500);
/// It is refused if the queue still has no room.
const QUEUED_WITHIN: Duration = Duration::from_millis(2000);
/// It goes to the spool if Redis has not taken it. With no spool, it is refused at once if it would wait that long.
const SPOOLED_AFTER: Duration = Duration::from_millis(2500);
/// Its batcher stops trying.
const DROPPED_AFTER: Duration = Duration::from_millis(3300);
/// The sender is answered, even if its batcher is still waiting for Redis.
const ANSWERED_WITHIN: Duration = Duration::from_millis(3500);

/// How long a request waits when it cannot be admitted yet, before it is told to try again.
const HELD_FOR: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How soon an idle writer notices that Redis was replaced.
const RESTORE_INTERVAL: Duration = Duration::from_millis(200);
/// How long a stopping daemon may take to send lost writes again.
const LAST_RESTORE_WITHIN: Duration = Duration::from_millis(700);

pub struct Ingest {
    queue: Queue,
    clock: Clock,
    known_series: known::CurrentSeries,
    relabel_file: Option<Arc<RelabelFile>>,
    owners: OwnerRegistry,
    quotas: Option<quota::Quotas>,
    store: Store,
    spool: Option<spool::Usage>,
    metrics: Arc<Metrics>,
    /// One for each batcher, or none without a spool.
    backlogs: Vec<Arc<Backlog>>,
    writer: Arc<Writer>,
    batchers: TaskTracker,
    closing: CancellationToken,
}

impl Ingest {
    pub fn start(
        config: &Arc<Config>,
        metrics: &Arc<Metrics>,
        store: &Store,
        relabel_file: Option<Arc<RelabelFile>>,
    ) -> Result<Self, SpoolError> {
        let max_spool_bytes = config.spool.max_size.bytes();
        let spools = match config.spool.dir.get() {
            Some(dir) => spool::open(dir, max_spool_bytes as u64, BATCHERS)?,
            None => Vec::new(),
        };
        let usage = spools.first().map(spool::Queue::usage);
        let batchers = TaskTracker::new();
        let closing = CancellationToken::new();
        if let Some(usage) = &usage {
            metrics.spool_max_bytes.set(max_spool_bytes as i64);
            metrics.spool_bytes.set(usage.bytes() as i64);
            batchers.spawn(closing.clone().run_until_cancelled_owned(backlog::watch_for_room(usage.clone())));
        }

        let (queue, channels) = Queue::new(config.limits.queue.bytes(), metrics);
        let mut backlogs = Vec::new();
        for spool in spools {
            backlogs.push(Arc::new(Backlog::open(spool, max_spool_bytes, metrics)?));
        }
        // Batchers that share a connection share its round trips. But WAIT holds up all that follows it there.
        let connections = if config.redis.wait_replicas == 0 { 1 } else { BATCHERS };
        // The writer keeps as much for resending as the queue holds.
        let writer = Writer::new(store, connections, config.limits.queue.bytes());
        batchers.spawn(closing.clone().run_until_cancelled_owned(keep_restoring(writer.clone())));

        let replay_turn = Arc::default();
        for backlog in &backlogs {
            let replay = replay::Replay {
                backlog: backlog.clone(),
                writer: writer.clone(),
                turn: Arc::clone(&replay_turn),
                metrics: metrics.clone(),
                log: Throttle::default(),
            };
            batchers.spawn(closing.clone().run_until_cancelled_owned(replay.run()));
        }
        for (place, (channel, forecast)) in channels.into_iter().enumerate() {
            let inbox = inbox::Inbox::new(channel, forecast, closing.clone());
            let batcher = batcher::Batcher::new(inbox, writer.clone(), backlogs.get(place).cloned(), config, metrics);
            batchers.spawn(batcher.run(closing.clone()));
        }

        let clock = Clock::new(config, metrics, store);
        let quotas = quota::Quotas::new(config, metrics, store);
        Ok(Self {
            queue,
            clock,
            known_series: known::CurrentSeries::default(),
            relabel_file,
            owners: OwnerRegistry::new(store),
            quotas,
            store: store.clone(),
            spool: usage,
            metrics: metrics.clone(),
            backlogs,
            writer,
            batchers,
            closing,
        })
    }

    /// Whether a write would be taken now. If so, it may come with a warning, such as that the spool would take it.
    pub fn readiness(&self) -> Result<Option<String>, Unavailable> {
        let health = self.store.poll_health();
        match (&self.spool, health) {
            (Some(spool), Health::Up) if spool.has_room() => Ok(None),
            (Some(spool), Health::Down(error) | Health::Partial(error)) if spool.has_room() => {
                Ok(Some(format!("Writes go to the spool. {error}.")))
            }
            (_, Health::Partial(error)) => Ok(Some(format!("Some series cannot be written. {error}."))),
            (Some(spool), health) if spool.bytes() > 0 => {
                let redis = health.error().map(|error| format!(", and {error}")).unwrap_or_default();
                Err(Unavailable::new(format!("the spool is full or cannot be written{redis}")))
            }
            (_, Health::Down(error)) => Err(Unavailable::new(error)),
            (_, Health::Up) => Ok(None),
        }
    }

    /// The label, if any, for points that are written to the Influx database `name`.
    pub async fn database(&self, name: &str) -> Result<Database, Unavailable> {
        let database = self.store.database(name);
        if let Database::Labelled(_) = database {
            // Points that were spooled before their label was known may be in another batcher's backlog. If they were
            // replayed after this write, they would overwrite it.
            let are_replayed = || !self.backlogs.iter().any(|backlog| backlog.has_pending_database());
            let late = |_| Unavailable::new("earlier points of this database are still being replayed from the spool");
            timeout(HELD_FOR, wait_until(are_replayed)).await.map_err(late)?;
        }
        Ok(database)
    }

    /// See [`Store::poll_health`].
    pub fn poll_health(&self) -> Health {
        self.store.poll_health()
    }

    /// The table for the parser of the next input.
    pub fn known_series(&self) -> Arc<KnownSeries> {
        self.known_series.get()
    }

    /// The series of `team` that have lately sent times from a wrong clock, each with the seconds that it was ahead.
    pub fn skewed(&self, team: &Team, now: i64) -> Vec<(Series, i64)> {
        let mut skewed = self.clock.skewed.list(now);
        skewed.retain(|(series, _)| team.may_see(series.text()));
        skewed
    }

    /// Returns once Redis has any recent points of this daemon again that a failover has lost.
    pub async fn resend_lost_points(&self) -> Result<(), StoreError> {
        self.writer.restore_all().await
    }

    /// Flushes or spools what is queued, for a few seconds at most, and ends the batchers.
    pub async fn close(&self) {
        self.closing.cancel();
        self.batchers.close();
        self.batchers.wait().await;
        _ = timeout(LAST_RESTORE_WITHIN, self.writer.restore_all()).await;
    }
}

async fn wait_until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(POLL_INTERVAL).await;
    }
}

/// A flush first resends what Redis lost of its own shards. This does the same for the shards that get no flush.
async fn keep_restoring(writer: Arc<Writer>) {
    loop {
        sleep(RESTORE_INTERVAL).await;
        if let Err(error) = writer.restore_all().await {
            tracing::debug!("cannot check what Redis has of recent writes: {error}");
        }
    }
}

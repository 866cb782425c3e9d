//! One batcher's part of the spool. While it holds points of a shard, that shard's new points go behind them.
//!
//! The batcher appends, and a task of its own replays: see `replay`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::info;

use super::inbox::PendingWrites;
use super::queue::PendingWrite;
use crate::codec::rows::{Encoder, Rows};
use crate::model::labels::split_pending;
use crate::model::{Point, SeriesId, ShardSet};
use crate::spool::{self, Peeked, SpoolError};
use crate::telemetry::Metrics;

/// One fsync covers at most this much.
const APPEND_BYTES: usize = 2 << 20;
/// Damage to the spool costs whole records, so they are kept small.
const RECORD_BYTES: usize = 64 << 10;
/// How long new writes may be kept waiting so that replay gains on them.
const MAX_HOLD: Duration = Duration::from_secs(1);
const ROOM_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Backlog {
    spool: Mutex<spool::Queue>,
    /// It changes to or from `Empty` only while `spool` is locked.
    state: watch::Sender<State>,
    /// Whether the spool may hold a point with a pending Influx database. Like the shards of `state`, it
    /// is cleared only when the spool is empty.
    has_pending_database: AtomicBool,
    append_bytes: usize,
    metrics: Arc<Metrics>,
}

/// `shards` are those that may have points in the spool. A restart replays a file from its start, so a shard stays
/// among them until the spool is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Empty,
    /// Redis has not taken the oldest points.
    Stalled {
        shards: ShardSet,
    },
    /// Redis is taking them. New writes wait until `owed` more bytes are replayed, or the spool would never shrink.
    Draining {
        shards: ShardSet,
        owed: usize,
    },
}

impl State {
    fn shards(self) -> ShardSet {
        match self {
            Self::Empty => ShardSet::default(),
            Self::Stalled { shards } | Self::Draining { shards, .. } => shards,
        }
    }

    fn owed(self) -> usize {
        match self {
            Self::Draining { owed, .. } => owed,
            Self::Empty | Self::Stalled { .. } => 0,
        }
    }

    fn after_append(self, appended: ShardSet, bytes: usize) -> Self {
        let shards = self.shards() | appended;
        match self {
            Self::Empty | Self::Stalled { .. } => Self::Stalled { shards },
            Self::Draining { owed, .. } => Self::Draining { shards, owed: owed + 2 * bytes },
        }
    }

    fn after_replay(self, bytes: usize) -> Self {
        Self::Draining { shards: self.shards(), owed: self.owed().saturating_sub(bytes) }
    }
}

impl Backlog {
    /// Reads what an earlier run left in `spool`, so that only the shards with points in it have to wait for replay.
    pub fn open(spool: spool::Queue, max_spool_bytes: usize, metrics: &Arc<Metrics>) -> Result<Self, SpoolError> {
        let mut shards = ShardSet::default();
        let mut has_pending_database = false;
        spool.scan(|record| {
            // Replay reports the records that cannot be decoded.
            for row in Rows::decode(record).unwrap_or_default().rows {
                let series = String::from_utf8_lossy(row.key);
                let (series, database) = split_pending(&series);
                shards.insert(SeriesId::of(series).shard());
                has_pending_database |= database.is_some();
            }
        })?;
        let state = if spool.is_empty() { State::Empty } else { State::Stalled { shards } };
        Ok(Self {
            spool: Mutex::new(spool),
            state: watch::Sender::new(state),
            has_pending_database: AtomicBool::new(has_pending_database),
            append_bytes: APPEND_BYTES.min(max_spool_bytes / 8),
            metrics: metrics.clone(),
        })
    }

    /// The shards whose new points must go to the spool.
    pub fn shards(&self) -> ShardSet {
        self.state.borrow().shards()
    }

    pub fn has_pending_database(&self) -> bool {
        self.has_pending_database.load(Ordering::Relaxed)
    }

    /// Waits a little for replay, on behalf of writes that have waited `since` then.
    pub async fn let_replay_gain(&self, since: Instant) {
        if self.state.borrow().owed() > 0 {
            let mut changes = self.state.subscribe();
            _ = timeout_at(since + MAX_HOLD, changes.wait_for(|state| state.owed() == 0)).await;
        }
    }

    /// Spools as many of the oldest pending writes as go into one fsync, and answers their senders.
    pub fn append(&self, writes: &mut PendingWrites) -> Result<(), SpoolError> {
        let count = writes.enough_for(usize::MAX, self.append_bytes);
        let shards = writes.iter().take(count).fold(ShardSet::default(), |shards, write| shards | write.shards());
        let points = || writes.iter().take(count).flat_map(PendingWrite::points);
        let records = encode(points());
        let has_pending_database = points().any(|point| split_pending(point.series).1.is_some());
        self.with_spool(|spool| {
            spool.append(&records)?;
            self.has_pending_database.fetch_or(has_pending_database, Ordering::Relaxed);
            self.state.send_modify(|state| *state = state.after_append(shards, total_bytes(&records)));
            Ok(())
        })?;
        for write in writes.take(count) {
            write.spooled();
        }
        Ok(())
    }

    pub async fn wait_for_points(&self) {
        _ = self.state.subscribe().wait_for(|&state| state != State::Empty).await;
    }

    /// Whether new writes are waiting for replay.
    pub fn is_holding_writes(&self) -> bool {
        self.state.borrow().owed() > 0
    }

    /// Also returns, for each record, a time by which it had been accepted.
    pub fn peek(&self, max_bytes: usize) -> Result<(Peeked, Vec<i64>), SpoolError> {
        let nanos = |time: &SystemTime| crate::model::time::nanos(time.duration_since(UNIX_EPOCH).unwrap_or_default());
        self.with_spool(|spool| Ok((spool.peek(max_bytes)?, spool.peeked_by.iter().map(nanos).collect())))
    }

    /// Drops the records of the last peek, which Redis now has.
    pub fn consume(&self, peeked: &Peeked) -> Result<(), SpoolError> {
        self.with_spool(|spool| {
            spool.consume()?;
            let bytes = total_bytes(&peeked.records);
            if spool.is_empty() {
                self.has_pending_database.store(false, Ordering::Relaxed);
                self.state.send_replace(State::Empty);
            } else {
                self.state.send_modify(|state| *state = state.after_replay(bytes));
            }
            if spool.usage().bytes() == 0 {
                info!("the spool has been replayed");
            }
            Ok(())
        })
    }

    pub fn note_stall(&self) {
        self.state.send_modify(|state| *state = State::Stalled { shards: state.shards() });
    }

    fn with_spool<T>(&self, work: impl FnOnce(&mut spool::Queue) -> Result<T, SpoolError>) -> Result<T, SpoolError> {
        block_in_place(|| {
            let mut spool = self.spool.lock();
            let outcome = work(&mut spool);
            export_size(&spool.usage(), &self.metrics);
            outcome
        })
    }
}

/// The lock keeps one batcher from setting the gauge to a size that another has already changed.
fn export_size(usage: &spool::Usage, metrics: &Metrics) {
    static EXPORTING: Mutex<()> = Mutex::new(());
    let _exporting = EXPORTING.lock();
    metrics.spool_bytes.set(usage.bytes() as i64);
}

pub async fn watch_for_room(usage: spool::Usage) {
    loop {
        sleep(ROOM_CHECK_INTERVAL).await;
        if !usage.has_room() {
            block_in_place(|| usage.recheck());
        }
    }
}

fn total_bytes(records: &[Vec<u8>]) -> usize {
    records.iter().map(Vec::len).sum()
}

fn encode<'a>(points: impl Iterator<Item = Point<'a>>) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    let mut points = points.peekable();
    while points.peek().is_some() {
        let mut record = Encoder::with_capacity(1024);
        while let Some(point) = points.next_if(|_| record.len() < RECORD_BYTES) {
            record.push(point.series.as_bytes(), point.time, point.shape, point.values);
        }
        records.push(record.finish());
    }
    records
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Shard;

    #[test]
    fn writes_are_held_only_while_replay_advances_and_until_it_has_done_twice_what_was_appended() {
        let first = ShardSet::from_iter([Shard::FIRST]);
        let stalled = State::Empty.after_append(first, 100);
        assert_eq!(stalled, State::Stalled { shards: first });
        assert_eq!(stalled.after_append(first, 100).owed(), 0);

        let draining = stalled.after_replay(10).after_append(ShardSet::ALL, 100);
        assert_eq!(draining, State::Draining { shards: ShardSet::ALL, owed: 200 });
        assert_eq!(draining.after_replay(150).owed(), 50);
        assert_eq!(draining.after_replay(500), State::Draining { shards: ShardSet::ALL, owed: 0 });
    }
}

//! Moves one batcher's spooled points to Redis, oldest first.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{error, warn};

use super::backlog::Backlog;
use super::batcher::retry_pause;
use super::queue::Unavailable;
use crate::client::StoreError;
use crate::codec::rows::Rows;
use crate::model::labels::split_pending;
use crate::model::wire::Damaged;
use crate::model::{Point, SeriesId, ShardSet};
use crate::spool::Peeked;
use crate::storage::Writer;
use crate::telemetry::{Metrics, Protocol, Throttle};

const ROUND_BYTES: usize = 128 << 10;
/// A round grows up to this while Redis gives an unknown error. The writer needs a good point to find the bad ones.
const MAX_ROUND_BYTES: usize = 4 << 20;

pub struct Replay {
    pub backlog: Arc<Backlog>,
    pub writer: Arc<Writer>,
    /// Batchers take turns to replay, so that together they leave Redis time for others.
    pub turn: Arc<Mutex<()>>,
    pub metrics: Arc<Metrics>,
    pub log: Throttle,
}

enum Round {
    Done,
    NeedsMorePoints,
}

impl Replay {
    pub async fn run(self) {
        let mut round_bytes = ROUND_BYTES;
        loop {
            self.backlog.wait_for_points().await;
            match self.round(round_bytes).await {
                Ok(Round::Done) => round_bytes = ROUND_BYTES,
                Ok(Round::NeedsMorePoints) => round_bytes = MAX_ROUND_BYTES.min(2 * round_bytes),
                Err(cause) => self.stall(&cause).await,
            }
        }
    }

    async fn round(&self, max_bytes: usize) -> Result<Round, Unavailable> {
        let (peeked, accepted_by) = self.backlog.peek(max_bytes).map_err(Unavailable::new)?;
        let decoded = Vec::from_iter(peeked.records.iter().map(|record| decode(record)));
        let mut points = Vec::new();
        let mut unreadable = Vec::new();
        for (rows, accepted_by) in decoded.iter().zip(accepted_by) {
            match rows.as_ref().map_err(|damage| *damage).and_then(Rows::points) {
                Ok(own) => points.extend(own.into_iter().map(|point| (point, accepted_by))),
                Err(damage) => unreadable.push(damage),
            }
        }
        for (point, _) in &mut points {
            // Points with a pending database must keep their order with the plain points of the same series.
            if let (series, Some(_)) = split_pending(point.series) {
                point.id = SeriesId::of(series);
            }
        }
        while let Err((unfinished, error)) = self.write(&points).await {
            points.retain(|(point, _)| unfinished.contains(point.id.shard()));
            self.stall(&Unavailable::new(&error)).await;
            if error.is_unknown() {
                return Ok(Round::NeedsMorePoints);
            }
        }
        self.backlog.consume(&peeked).map_err(Unavailable::new)?;
        self.report_damage(&peeked, &unreadable);
        Ok(Round::Done)
    }

    /// Each point comes with a time by which it was accepted. On failure, returns the shards whose points are still to be written.
    async fn write(&self, spooled: &[(Point<'_>, i64)]) -> Result<(), (ShardSet, StoreError)> {
        let _turn = self.turn.lock().await;
        let policy = self.writer.policy().await.map_err(|error| (ShardSet::ALL, error))?;
        let is_deleted = |(point, accepted_by): &(Point, i64)| {
            policy.has_deleted(split_pending(point.series).0, point.time, *accepted_by)
        };
        let points = &Vec::from_iter(spooled.iter().filter(|each| !is_deleted(each)).map(|(point, _)| *point));
        let start = Instant::now();
        let written = self.writer.write(points, None).await;
        let finished = points.iter().filter(|point| !written.unfinished.contains(point.id.shard())).count();
        self.metrics.stored.with_label_values(&[Protocol::SPOOL.0]).inc_by((finished - written.failures.len()) as u64);
        for failure in written.failures {
            self.metrics.refuse(Protocol::SPOOL, failure.reason, 1, failure.cause);
        }
        if let Some(error) = written.error {
            return Err((written.unfinished, error));
        }
        if !self.backlog.is_holding_writes() {
            sleep(start.elapsed() / 4).await;
        }
        Ok(())
    }

    async fn stall(&self, cause: &Unavailable) {
        self.backlog.note_stall();
        if let Some(suppressed) = self.log.allow() {
            warn!(suppressed, "replay must wait: {cause}");
        }
        sleep(retry_pause()).await;
    }

    fn report_damage(&self, peeked: &Peeked, unreadable: &[Damaged]) {
        self.metrics.spool_damaged.inc_by((peeked.damage.len() + unreadable.len()) as u64);
        let causes = peeked.damage.iter().map(ToString::to_string).chain(unreadable.iter().map(ToString::to_string));
        for cause in causes.take(5) {
            error!("a damaged spool record was skipped, and its points are lost: {cause}");
        }
    }
}

fn decode(record: &[u8]) -> Result<Rows<'_>, Damaged> {
    let rows = Rows::decode(record)?;
    rows.check_values()?;
    Ok(rows)
}

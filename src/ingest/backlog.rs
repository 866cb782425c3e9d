//! One batcher's use of the spool. While it holds anything, new writes go behind that rather than to Redis.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, info, warn};

use super::batcher::retry_pause;
use super::inbox::Inbox;
use super::queue::{Parcel, Unavailable};
use crate::codec::rows::{Encoder, Rows};
use crate::model::wire::Damaged;
use crate::model::{Point, SeriesId};
use crate::spool::{self, Peeked, SpoolError};
use crate::store::{StoreError, Writer};
use crate::telemetry::{Metrics, Protocol, Throttle};

/// Parcels for one fsync, and for one record, which is what damage costs.
const APPEND_BYTES: usize = 2 << 20;
const RECORD_BYTES: usize = 64 << 10;
const REPLAY_BYTES: usize = 128 << 10;
/// How long new writes may be kept waiting so that replay gains on them.
const HOLD: Duration = Duration::from_secs(1);
const RECHECK: Duration = Duration::from_secs(1);

pub struct Backlog {
    spool: spool::Queue,
    /// Batchers take turns to replay, so that together they leave Redis time for others.
    turn: Arc<Mutex<()>>,
    metrics: Arc<Metrics>,
    log: Throttle,
    /// If the last append failed: when the next may be tried.
    next_append: Option<Instant>,
}

impl Backlog {
    pub fn new(spool: spool::Queue, turn: &Arc<Mutex<()>>, metrics: &Arc<Metrics>) -> Self {
        let (turn, metrics) = (turn.clone(), metrics.clone());
        Self { spool, turn, metrics, log: Throttle::default(), next_append: None }
    }

    pub fn is_empty(&self) -> bool {
        self.spool.is_empty()
    }

    pub fn is_refusing(&self) -> bool {
        self.next_append.is_some()
    }

    /// Spools all that waits, unless the spool refuses.
    pub fn rescue(&mut self, inbox: &mut Inbox) {
        while self.append(inbox) > 0 {}
    }

    /// Spools what comes in, and replays, until the spool is empty. False if the inbox closed first.
    pub async fn carry(&mut self, inbox: &mut Inbox, writer: &mut Writer, mut failing: bool) -> bool {
        if failing {
            self.append(inbox);
        }
        let (turn, metrics) = (self.turn.clone(), self.metrics.clone());
        // Bytes to replay before more are appended: twice what was appended last.
        let mut owed = 0_usize;
        while !self.spool.is_empty() {
            let peeked = block_in_place(|| self.spool.peek(REPLAY_BYTES));
            let (pause, hurry) = (if failing { retry_pause() } else { Duration::ZERO }, owed > 0);
            let mut round = pin!(async {
                sleep(pause).await;
                let peeked = peeked.as_ref().map_err(Unavailable::new)?;
                let (_turn, start) = (turn.lock().await, Instant::now());
                let unreadable = replay(&peeked.records, writer, &metrics).await.map_err(Unavailable::new)?;
                sleep(if hurry { Duration::ZERO } else { start.elapsed() / 4 }).await;
                Ok::<_, Unavailable>((peeked, unreadable))
            });
            let replayed = loop {
                let hold = if failing || owed == 0 { Duration::ZERO } else { HOLD };
                let earliest = self.next_append.unwrap_or_else(Instant::now);
                let due = async {
                    let any = inbox.occupied().await;
                    if any {
                        sleep_until(earliest.max(inbox.since() + hold)).await;
                    }
                    any
                };
                tokio::select! {
                    replayed = &mut round => break replayed,
                    any = due => match any {
                        true => owed = 2 * self.append(inbox) + if failing { 0 } else { owed },
                        false => return false,
                    },
                }
            };
            let consumed =
                replayed.and_then(|(peeked, unreadable)| self.consume(peeked, unreadable).map_err(Unavailable::new));
            failing = consumed.is_err();
            match consumed {
                Ok(bytes) => owed = owed.saturating_sub(bytes),
                Err(cause) => self.warn("replay must wait", &cause),
            }
        }
        // Appending failed, so there was nothing to replay. Redis gets another try.
        if failing {
            sleep(retry_pause()).await;
        }
        true
    }

    /// Returns the bytes written. On failure, senders that can be told are, and the others keep their place.
    fn append(&mut self, inbox: &mut Inbox) -> usize {
        inbox.collect();
        let room = self.metrics.spool_max_bytes.get() as usize / 8;
        let parcels = inbox.enough_for(usize::MAX, APPEND_BYTES.min(room));
        let records = encode(inbox.parcels().take(parcels).flat_map(Parcel::points));
        let appended = block_in_place(|| self.spool.append(&records));
        self.metrics.spool_bytes.set(self.spool.usage().bytes() as i64);
        if let Err(cause) = appended {
            let cause = Unavailable::new(format!("Redis is not taking writes, and {cause}"));
            self.warn("cannot spool", &cause);
            inbox.fail(&cause, |parcel| !parcel.terms().patient);
            self.next_append = Some(Instant::now() + retry_pause());
            return 0;
        }
        self.next_append = None;
        inbox.take(parcels).for_each(Parcel::spooled);
        records.iter().map(Vec::len).sum()
    }

    /// Returns the bytes that were replayed.
    fn consume(&mut self, peeked: &Peeked, unreadable: Vec<Damaged>) -> Result<usize, SpoolError> {
        block_in_place(|| self.spool.consume())?;
        self.metrics.spool_bytes.set(self.spool.usage().bytes() as i64);
        self.metrics.spool_damaged.inc_by((peeked.damage.len() + unreadable.len()) as u64);
        let causes = peeked.damage.iter().map(ToString::to_string).chain(unreadable.iter().map(ToString::to_string));
        for cause in causes.take(5) {
            error!("a damaged spool record was skipped, and its points are lost: {cause}");
        }
        if self.spool.usage().bytes() == 0 {
            info!("the spool has been replayed");
        }
        Ok(peeked.records.iter().map(Vec::len).sum())
    }

    fn warn(&self, what: &str, cause: &Unavailable) {
        if let Some(suppressed) = self.log.allow() {
            warn!(suppressed, "{what}: {cause}");
        }
    }
}

pub async fn watch_for_room(usage: spool::Usage) {
    loop {
        sleep(RECHECK).await;
        if !usage.has_room() {
            block_in_place(|| usage.recheck());
        }
    }
}

fn encode<'a>(points: impl Iterator<Item = Point<'a>>) -> Vec<Vec<u8>> {
    let (mut records, mut points) = (Vec::new(), points.peekable());
    while points.peek().is_some() {
        let mut record = Encoder::with_capacity(1024);
        while let Some(point) = points.next_if(|_| record.len() < RECORD_BYTES) {
            record.push(point.series.as_bytes(), point.time, point.shape, point.values);
        }
        records.push(record.finish());
    }
    records
}

/// Stores the records' points, and returns what was wrong with each record that it could not read.
async fn replay(records: &[Vec<u8>], writer: &mut Writer, metrics: &Metrics) -> Result<Vec<Damaged>, StoreError> {
    let decoded = records.iter().map(|record| Rows::decode(record).and_then(|rows| rows.check_values().map(|()| rows)));
    let (decoded, mut points, mut unreadable) = (Vec::from_iter(decoded), Vec::new(), Vec::new());
    for rows in &decoded {
        match rows.as_ref().map_err(|damage| *damage).and_then(points_of) {
            Ok(mut own) => points.append(&mut own),
            Err(damage) => unreadable.push(damage),
        }
    }
    let failures = writer.write(&points).await?;
    metrics.stored.with_label_values(&[Protocol::SPOOL.0]).inc_by((points.len() - failures.len()) as u64);
    failures.into_iter().for_each(|failure| metrics.refuse(Protocol::SPOOL, failure.reason, 1, failure.cause));
    Ok(unreadable)
}

fn points_of<'a>(rows: &'a Rows) -> Result<Vec<Point<'a>>, Damaged> {
    let points = rows.rows.iter().map(|row| {
        let series = str::from_utf8(row.key).map_err(|_| Damaged("a series is not UTF-8"))?;
        Ok(Point {
            id: SeriesId::of(series),
            series,
            time: row.time,
            shape: &rows.shapes[row.shape],
            values: row.values,
        })
    });
    points.collect()
}

//! Appends to a journal, and keeps it from growing faster than it is folded.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::client::{Fence, StoreError, TransientKind};
use crate::codec::block::{HEAD_BYTES, Numbering, RowKind};
use crate::model::Point;
use crate::model::time::{self, DAY, SECOND};
use crate::storage::activity::Unfolded;
use crate::storage::connection::StoreConnection;
use crate::storage::keys::Partition;

/// Sent as source, not by hash. If Redis did not know the hash, the transaction would append its blocks and skip this.
const CHECK: &str = include_str!("../lua/journal_check.lua");

// A journal is crowded once it has a name and several points for each series, within these bounds for all journals
// together. Writes wait at twice that weight.
const WEIGHT_PER_SERIES: usize = 220;
const MIN_CROWDED_WEIGHT: usize = 32 << 20;
const MAX_CROWDED_WEIGHT: usize = 192 << 20;
/// A journal is also crowded at this length, as each block costs its readers something however small it is.
const CROWDED_BLOCKS: usize = 4_000;

const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// One writer's place in one journal.
#[derive(Default)]
pub struct Appender {
    /// It is taken out during each append. So after a failed or abandoned one, the next starts a new numbering.
    place: Option<Place>,
}

struct Place {
    numbering: Numbering,
    /// The journal's length after this writer's last block, and that block's head.
    length_then: usize,
    head: Vec<u8>,
}

impl Place {
    fn new() -> Self {
        Self { numbering: Numbering::new(rand::random()), length_then: 0, head: Vec::new() }
    }

    /// How full the journal is: 1 when it is crowded. Other writers' blocks are taken to be like this one's.
    fn fullness(&self, partitions: usize) -> f64 {
        let weight = self.numbering.weight() * self.length_then / self.numbering.blocks().max(1);
        let for_series = self.numbering.series() * WEIGHT_PER_SERIES;
        let crowded_weight = for_series.clamp(MIN_CROWDED_WEIGHT / partitions, MAX_CROWDED_WEIGHT / partitions);
        (weight as f64 / crowded_weight as f64).max(self.length_then as f64 / CROWDED_BLOCKS as f64)
    }
}

impl Appender {
    /// Waits a little while the journal is too full, and then fails.
    pub async fn wait_for_room(
        &mut self,
        connection: &StoreConnection,
        partition: Partition,
        fence: &Fence,
    ) -> Result<(), StoreError> {
        let deadline = Instant::now() + WAIT_FOR_ROOM;
        while let Some(place) = self.place.as_ref().filter(|place| place.fullness(partitions(connection)) >= 2.0) {
            if push(connection, partition, fence, place, &[], 0).await?.is_none() {
                self.place = None;
            } else if Instant::now() < deadline {
                let crowded = Unfolded { since: Instant::now(), has_late_points: false, is_crowded: true };
                connection.store.activity().note(partition, crowded);
                sleep(ROOM_POLL_INTERVAL).await;
            } else {
                let cause = "points arrive faster than the journal is compressed";
                return Err(StoreError::transient(TransientKind::Refused, cause));
            }
        }
        Ok(())
    }

    /// Returns once the journal has `points`, or for a listing once it lists them. It must not be given none.
    pub async fn append(
        &mut self,
        connection: &StoreConnection,
        partition: Partition,
        fence: &Fence,
        kind: RowKind,
        points: &[Point<'_>],
    ) -> Result<(), StoreError> {
        let (earliest, latest) = time_bounds(points);
        let activity = connection.store.activity();
        let mut place = self.place.take().unwrap_or_else(Place::new);
        loop {
            let blocks = place.numbering.encode(kind, points);
            if let Some(length) = push(connection, partition, fence, &place, &blocks, latest).await? {
                if let Some(last) = blocks.last() {
                    place.length_then = length;
                    place.head = last[..HEAD_BYTES].to_vec();
                }
                break;
            }
            // The journal was sealed or lost, and the names that it had must be sent again.
            place = Place::new();
            activity.forget(partition);
        }
        let has_late_points = connection.store.config().storage.bucket.bucket(earliest).end() <= time::now();
        let is_crowded = place.fullness(partitions(connection)) >= 1.0;
        activity.note(partition, Unfolded { since: Instant::now(), has_late_points, is_crowded });
        self.place = Some(place);
        Ok(())
    }
}

fn partitions(connection: &StoreConnection) -> usize {
    connection.keys.partition_count()
}

fn time_bounds(points: &[Point]) -> (i64, i64) {
    points
        .iter()
        .fold((i64::MAX, i64::MIN), |(earliest, latest), point| (earliest.min(point.time), latest.max(point.time)))
}

/// Appends `blocks`, unless the journal no longer has the writer's previous block. Returns its new length if it does.
async fn push(
    connection: &StoreConnection,
    partition: Partition,
    fence: &Fence,
    place: &Place,
    blocks: &[Vec<u8>],
    latest_time: i64,
) -> Result<Option<usize>, StoreError> {
    let node = connection.on_partition(partition);
    let key = &connection.keys.journal(partition);
    let policy = connection.store.policy();
    // Should no job ever fold it, its points must still last as long as any tier that is to be made from them.
    let life = policy.longest().saturating_add(policy.longest_hold() + 2 * DAY);
    let expiry = latest_time.max(time::now()).saturating_add(life) / SECOND;
    let bytes: usize = blocks.iter().map(Vec::len).sum();
    let transact = |deadline| {
        node.transact(bytes + CHECK.len() + 1024, move |commands| {
            // The blocks stay out of the script, because Lua hashes every byte of its arguments.
            if !blocks.is_empty() {
                commands.start("RPUSH", 1 + blocks.len()).arg(key);
                for block in blocks {
                    commands.arg(block);
                }
                commands.keep_until(key, expiry);
            }
            commands.start("EVAL", 7).arg(CHECK).number(1).arg(key);
            commands.number(deadline).number(blocks.len() as i64).number(place.length_then as i64).arg(&place.head);
        })
    };
    let numbers: Result<Vec<i64>, _> = fence.guard(node, transact).await?.into_iter().collect();
    let numbers = numbers.map_err(|text| node.record_error(StoreError::from_reply(&text, key)))?;
    Ok(numbers.last().and_then(|&length| usize::try_from(length).ok()))
}

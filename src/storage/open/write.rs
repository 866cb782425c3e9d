//! Writes one shard's points as transactions of ZADD, HSETNX and EXPIREAT.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serializer;

use super::merge::{self, BucketKeys, Conflict};
use super::{put_member, score};
use crate::client::{Commands, Fence, NodeHandle, Reply, StoreError};
use crate::model::time::{self, Bucket, Width};
use crate::model::{Point, Shard, Value};
use crate::storage::connection::StoreConnection;
use crate::storage::keys::{self, DETAIL};
use crate::storage::policy::Policy;

const MAX_TRANSACTION_COMMANDS: usize = 400;
const MAX_TRANSACTION_BYTES: usize = 512 * 1024;
/// With two, one can be built while Redis runs the other.
const TRANSACTIONS_IN_FLIGHT: usize = 2;

/// All that a flush has for one series at one time. `member` and `detail` are ranges of the transaction's buffers.
struct MergedPoint {
    time: i64,
    member: Range<usize>,
    detail: Range<usize>,
    /// Its range of the sorted points.
    points: Range<usize>,
}

/// Instants that go to one pair of keys.
struct Run<'a> {
    series: &'a str,
    /// The hash's name, as a range of the transaction's `names`. The sorted set's name is the start of it.
    detail_key: Range<usize>,
    expiry: i64,
    /// Whether the keys may be held for the archive. If so, a later expiry that they already have must be kept.
    may_be_held: bool,
    instants: Range<usize>,
    /// Its range of the sorted points.
    points: Range<usize>,
}

#[derive(Default)]
struct Transaction<'a> {
    runs: Vec<Run<'a>>,
    instants: Vec<MergedPoint>,
    /// The text of all keys and members, in one buffer so that a point needs no allocation.
    names: String,
    /// The JSON of all instants, likewise.
    details: Vec<u8>,
}

/// Returns the index of each point that Redis will always refuse, with the error.
pub async fn write(
    connection: &StoreConnection,
    fence: &Fence,
    shard: Shard,
    points: &[Point<'_>],
) -> Result<Vec<(usize, StoreError)>, StoreError> {
    write_with_min_expiry(connection, fence, shard, points, 0).await
}

/// Like [`write`], and no key expires before `min_expiry`, in Unix seconds.
pub async fn write_with_min_expiry(
    connection: &StoreConnection,
    fence: &Fence,
    shard: Shard,
    points: &[Point<'_>],
    min_expiry: i64,
) -> Result<Vec<(usize, StoreError)>, StoreError> {
    let order = sorted_indexes(points);
    let mut builder = Builder {
        connection,
        policy: connection.store.policy(),
        min_expiry,
        points,
        order: &order,
        now: time::now(),
        position: 0,
        bucket: None,
        values: Vec::new(),
    };
    let sends = std::iter::from_fn(move || {
        let transaction = builder.next_transaction()?;
        Some(send(connection, fence, shard, transaction))
    });
    let refused_ranges = stream::iter(sends).buffer_unordered(TRANSACTIONS_IN_FLIGHT).try_concat().await?;
    let mut refused = Vec::new();
    for (range, error) in refused_ranges {
        refused.extend(order[range].iter().map(|&index| (index, error.clone())));
    }
    Ok(refused)
}

/// The indexes of `points`, ordered by series, then time, then arrival.
fn sorted_indexes(points: &[Point]) -> Vec<usize> {
    // The first sort compares only a number that lies beside each index, which is much quicker than looking points up.
    let mut order = Vec::from_iter(points.iter().enumerate().map(|(index, point)| (point.id.bits(), index)));
    order.sort_unstable_by_key(|&(bits, _)| bits);
    for series in order.chunk_by_mut(|a, b| a.0 == b.0) {
        series.sort_unstable_by_key(|&(_, index)| (points[index].id, points[index].time, index));
    }
    order.into_iter().map(|(_, index)| index).collect()
}

/// Cuts the sorted points into transactions.
struct Builder<'a> {
    connection: &'a StoreConnection,
    policy: Arc<Policy>,
    min_expiry: i64,
    now: i64,
    points: &'a [Point<'a>],
    /// See [`sorted_indexes`].
    order: &'a [usize],
    /// How much of `order` is in transactions already.
    position: usize,
    /// The latest run's bucket and its name, which the next run usually shares.
    bucket: Option<(Bucket, String)>,
    /// A buffer for decoding one point's values.
    values: Vec<Value<'a>>,
}

impl<'a> Builder<'a> {
    fn next_transaction(&mut self) -> Option<Result<Transaction<'a>, StoreError>> {
        let mut transaction = Transaction::for_points(self.order.len() - self.position);
        while self.position < self.order.len() && !transaction.is_full() {
            if let Err(error) = self.add_run(&mut transaction) {
                return Some(Err(error));
            }
        }
        (!transaction.runs.is_empty()).then_some(Ok(transaction))
    }

    /// Adds the next points that share a series and a bucket, or as many of them as fit.
    fn add_run(&mut self, transaction: &mut Transaction<'a>) -> Result<(), StoreError> {
        let points = self.points;
        let first = points[self.order[self.position]];
        let first_position = self.position;
        let first_instant = transaction.instants.len();
        let key_start = transaction.names.len();
        let bucket = self.put_detail_key(&mut transaction.names, &first);
        let detail_key = key_start..transaction.names.len();

        let same_instant = |&a: &usize, &b: &usize| points[a].id == points[b].id && points[a].time == points[b].time;
        for indexes in self.order[self.position..].chunk_by(same_instant) {
            let Point { id, time, .. } = points[indexes[0]];
            if id != first.id || time >= bucket.end() {
                break;
            }
            self.add_instant(transaction, time, indexes)
                .ok_or_else(|| StoreError::damaged(&transaction.names[detail_key.clone()], "a point is unreadable"))?;
            if transaction.is_full() {
                break;
            }
        }

        let day = Width::Day.bucket(bucket.start);
        transaction.runs.push(Run {
            series: first.series,
            detail_key,
            expiry: keys::expiry(first.id, bucket, self.policy.of_series(first.series).raw_of(bucket))
                .max(self.min_expiry),
            may_be_held: self.policy.archive.is_some() && day.end() <= self.now,
            instants: first_instant..transaction.instants.len(),
            points: first_position..self.position,
        });
        Ok(())
    }

    /// Appends the name of the hash that `point` belongs in, and returns its bucket.
    fn put_detail_key(&mut self, out: &mut String, point: &Point) -> Bucket {
        if self.bucket.as_ref().is_some_and(|(last, _)| !last.range().contains(&point.time)) {
            self.bucket = None;
        }
        let (bucket, name) = self.bucket.get_or_insert_with(|| {
            let bucket = self.connection.store.config().storage.bucket.bucket(point.time);
            (bucket, bucket.to_string())
        });
        self.connection.keys.put_open_bucket(out, point.id, point.series, name);
        out.push_str(DETAIL);
        *bucket
    }

    /// Adds the points at `indexes`, which share a series and `time`. `None` if one of them cannot be decoded.
    fn add_instant(&mut self, transaction: &mut Transaction, time: i64, indexes: &[usize]) -> Option<()> {
        let member_start = transaction.names.len();
        put_member(&mut transaction.names, time);
        let detail_start = transaction.details.len();
        self.put_detail(&mut transaction.details, indexes)?;
        transaction.instants.push(MergedPoint {
            time,
            member: member_start..transaction.names.len(),
            detail: detail_start..transaction.details.len(),
            points: self.position..self.position + indexes.len(),
        });
        self.position += indexes.len();
        Some(())
    }

    /// Appends the fields of the points at `indexes` as one JSON object. Where two have a field, the later one wins.
    fn put_detail(&mut self, out: &mut Vec<u8>, indexes: &[usize]) -> Option<()> {
        let mut json = serde_json::Serializer::new(out);
        if let &[only] = indexes {
            let Point { shape, values, .. } = self.points[only];
            return json.collect_map(shape.fields(values, &mut self.values).ok()?).ok();
        }
        let mut merged = BTreeMap::new();
        for point in indexes.iter().map(|&index| &self.points[index]) {
            let fields = point.shape.fields(point.values, &mut self.values).ok()?;
            merged.extend(fields.map(|(name, value)| (name.to_owned(), value.clone())));
        }
        json.collect_map(merged).ok()
    }
}

impl Run<'_> {
    /// How many commands [`Transaction::add_points`] sends for this run.
    fn commands(&self) -> usize {
        let expiries = if self.may_be_held { 4 } else { 2 };
        1 + self.instants.len() + expiries
    }
}

impl Transaction<'_> {
    fn for_points(points: usize) -> Self {
        let points = points.min(MAX_TRANSACTION_COMMANDS / 4);
        Self {
            runs: Vec::with_capacity(points),
            instants: Vec::with_capacity(points),
            names: String::with_capacity(points * 100),
            details: Vec::with_capacity(points * 100),
        }
    }

    fn bytes(&self) -> usize {
        self.details.len()
    }

    fn is_full(&self) -> bool {
        // A run takes a ZADD and two EXPIREATs, and an instant takes an HSETNX.
        let commands = 3 * self.runs.len() + self.instants.len();
        commands >= MAX_TRANSACTION_COMMANDS || self.bytes() >= MAX_TRANSACTION_BYTES
    }

    fn keys(&self, run: &Run) -> BucketKeys<'_> {
        let hash = &self.names[run.detail_key.clone()];
        BucketKeys { sorted_set: &hash[..hash.len() - DETAIL.len()], hash }
    }

    /// The instants of `run` that were stored already, so that HSETNX left them alone and answered 0.
    fn conflicts<'t>(&'t self, run: &'t Run, replies: &'t [Reply]) -> impl Iterator<Item = Conflict<'t>> {
        let keys = self.keys(run);
        let hsetnx_replies = replies.iter().skip(1);
        let instants = self.instants[run.instants.clone()].iter().zip(hsetnx_replies);
        instants.filter(|(_, reply)| matches!(reply, Ok(0))).map(move |(instant, _)| Conflict {
            series: run.series,
            keys,
            expiry: run.expiry,
            time: instant.time,
            detail: &self.details[instant.detail.clone()],
            points: &instant.points,
        })
    }

    fn add_points(&self, commands: &mut Commands) {
        for run in &self.runs {
            let instants = &self.instants[run.instants.clone()];
            let BucketKeys { sorted_set, hash } = self.keys(run);
            commands.start("ZADD", 1 + 2 * instants.len()).arg(sorted_set);
            for MergedPoint { time, member, .. } in instants {
                commands.number(score(*time)).arg(&self.names[member.clone()]);
            }
            for MergedPoint { member, detail, .. } in instants {
                commands.start("HSETNX", 3).arg(hash);
                commands.arg(&self.names[member.clone()]).arg(&self.details[detail.clone()]);
            }
            let mut digits = itoa::Buffer::new();
            let expiry = digits.format(run.expiry);
            for key in [sorted_set, hash] {
                if run.may_be_held {
                    commands.keep_until(key, run.expiry);
                } else {
                    commands.start("EXPIREAT", 2).arg(key).arg(expiry);
                }
            }
        }
    }
}

/// Runs a transaction and merges its conflicts. Returns the ranges of sorted points that Redis will always refuse.
async fn send(
    connection: &StoreConnection,
    fence: &Fence,
    shard: Shard,
    transaction: Result<Transaction<'_>, StoreError>,
) -> Result<Vec<(Range<usize>, StoreError)>, StoreError> {
    let transaction = transaction?;
    let node = connection.on(shard);
    let fill = |commands: &mut Commands| transaction.add_points(commands);
    let replies = node.transact(transaction.bytes() + 8 * transaction.names.len(), fill).await?;

    let mut unread = &replies[..];
    let mut refused = Vec::new();
    let mut conflicts = Vec::new();
    for run in &transaction.runs {
        let of_run = unread.split_off(..run.commands()).unwrap_or_default();
        match first_error(node, transaction.keys(run), of_run) {
            Some(error @ StoreError::WrongType(_)) => refused.push((run.points.clone(), error)),
            Some(error) => return Err(error),
            None => conflicts.extend(transaction.conflicts(run, of_run)),
        }
    }
    refused.extend(merge::merge(connection, shard, fence, conflicts).await?);
    Ok(refused)
}

/// The first error among a run's replies. Only its first command, ZADD, can find the sorted set to be of a wrong type.
fn first_error(node: NodeHandle<'_>, keys: BucketKeys, replies: &[Reply]) -> Option<StoreError> {
    for (index, reply) in replies.iter().enumerate() {
        if let Err(text) = reply {
            let key = if index == 0 { keys.sorted_set } else { keys.hash };
            return Some(node.record_error(StoreError::from_reply(text, key)));
        }
    }
    None
}

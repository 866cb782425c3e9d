//! Writes one shard's points as transactions of ZADD, HSETNX and EXPIREAT.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use redis::{Cmd, Pipeline, Value as Reply};
use serde::Serializer;

use super::{member, merge, score};
use crate::model::time::{Bucket, Width};
use crate::model::{Point, Shard};
use crate::store::StoreError;
use crate::store::fence::Fence;
use crate::store::keys::{self, DETAIL};
use crate::store::marks::Marks;
use crate::store::session::Session;

const TRANSACTION_COMMANDS: usize = 400;
const TRANSACTION_BYTES: usize = 512 * 1024;
/// One is being built while Redis runs another.
const TRANSACTIONS_IN_FLIGHT: usize = 2;

/// All that a flush says about one series at one time.
pub(super) struct Instant {
    pub time: i64,
    pub member: String,
    /// JSON.
    pub detail: Vec<u8>,
}

/// Instants that go to one pair of keys.
pub(super) struct Run<'a> {
    pub series: &'a str,
    pub day: Bucket,
    /// That of the hash; the sorted set's is the start of it.
    detail_key: String,
    pub expiry: i64,
    /// Its part of the transaction's instants.
    instants: Range<usize>,
    /// Its part of the sorted points.
    points: Range<usize>,
}

impl Run<'_> {
    pub fn key(&self) -> &str {
        &self.detail_key[..self.detail_key.len() - DETAIL.len()]
    }

    pub fn detail_key(&self) -> &str {
        &self.detail_key
    }
}

#[derive(Default)]
struct Transaction<'a> {
    runs: Vec<Run<'a>>,
    instants: Vec<Instant>,
    bytes: usize,
}

/// Returns the points, by their place, that Redis will always refuse.
pub async fn write(
    session: &Session,
    fence: &Fence,
    shard: Shard,
    points: &[Point<'_>],
) -> Result<Vec<(usize, StoreError)>, StoreError> {
    let mut order: Vec<usize> = (0..points.len()).collect();
    order.sort_unstable_by_key(|&at| (points[at].id.bits(), points[at].id, points[at].time, at));
    let mut builder = Builder { session, points, order: &order, at: 0, bucket: None };
    let sending = std::iter::from_fn(move || Some(send(session, fence, shard, builder.next()?)));
    let failed = stream::iter(sending).buffer_unordered(TRANSACTIONS_IN_FLIGHT).try_concat().await?;
    let each_point =
        |(places, error): (Range<usize>, StoreError)| order[places].iter().map(move |&at| (at, error.clone()));
    Ok(failed.into_iter().flat_map(each_point).collect())
}

struct Builder<'a> {
    session: &'a Session,
    points: &'a [Point<'a>],
    /// By series, then time, then arrival.
    order: &'a [usize],
    at: usize,
    /// The last one met, and its name.
    bucket: Option<(Bucket, String)>,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Option<Result<Transaction<'a>, StoreError>> {
        let mut transaction = Transaction::default();
        while self.at < self.order.len() && !transaction.is_full() {
            if let Err(error) = self.add_run(&mut transaction) {
                return Some(Err(error));
            }
        }
        (!transaction.runs.is_empty()).then_some(Ok(transaction))
    }

    fn add_run(&mut self, transaction: &mut Transaction<'a>) -> Result<(), StoreError> {
        let (points, config) = (self.points, self.session.store.config());
        let (first, first_point, first_instant) = (points[self.order[self.at]], self.at, transaction.instants.len());
        let bucket = config.storage.bucket.bucket(first.time);
        self.bucket.take_if(|(last, _)| *last != bucket);
        let (_, name) = self.bucket.get_or_insert_with(|| (bucket, bucket.to_string()));
        let detail_key = self.session.keys.open_bucket(first.id, first.series, name) + DETAIL;

        let same_instant = |a: &usize, b: &usize| (points[*a].id, points[*a].time) == (points[*b].id, points[*b].time);
        for places in self.order[self.at..].chunk_by(same_instant) {
            let Point { id, time, .. } = points[places[0]];
            if id != first.id || time >= bucket.end() || transaction.is_full() {
                break;
            }
            let detail =
                detail(points, places).ok_or_else(|| StoreError::damaged(&detail_key, "a point is unreadable"))?;
            transaction.bytes += detail.len();
            transaction.instants.push(Instant { time, member: member(time), detail });
            self.at += places.len();
        }
        transaction.bytes += first.series.len();
        transaction.runs.push(Run {
            series: first.series,
            day: Width::Day.bucket(bucket.start),
            detail_key,
            expiry: keys::expiry(first.id, bucket, config.retention.raw.nanos()),
            instants: first_instant..transaction.instants.len(),
            points: first_point..self.at,
        });
        Ok(())
    }
}

/// The fields of the points at `places`, the later winning, as a JSON object.
fn detail(points: &[Point], places: &[usize]) -> Option<Vec<u8>> {
    let (first, mut scratch) = (points[places[0]], Vec::new());
    let mut json = serde_json::Serializer::new(Vec::with_capacity(2 * first.shape.encoded().len() + 32));
    if places.len() == 1 {
        json.collect_map(first.shape.fields(first.values, &mut scratch).ok()?).ok()?;
    } else {
        let mut merged = BTreeMap::new();
        for point in places.iter().map(|&at| &points[at]) {
            let fields = point.shape.fields(point.values, &mut scratch).ok()?;
            merged.extend(fields.map(|(name, value)| (name.to_owned(), value.clone())));
        }
        json.collect_map(merged).ok()?;
    }
    Some(json.into_inner())
}

impl Transaction<'_> {
    fn commands(&self) -> usize {
        3 * self.runs.len() + self.instants.len()
    }

    fn is_full(&self) -> bool {
        self.commands() >= TRANSACTION_COMMANDS || self.bytes >= TRANSACTION_BYTES
    }

    fn pipeline(&self) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(self.commands());
        pipeline.atomic();
        for run in &self.runs {
            let instants = &self.instants[run.instants.clone()];
            let start = |name: &str, key: &str, arguments: usize, bytes: usize| {
                let mut command = Cmd::with_capacity(2 + arguments, name.len() + key.len() + bytes);
                command.arg(name).arg(key);
                command
            };
            let mut times = start("ZADD", run.key(), 2 * instants.len(), 33 * instants.len());
            instants.iter().for_each(|instant| _ = times.arg(score(instant.time)).arg(&instant.member));
            pipeline.add_command(times);
            for Instant { member, detail, .. } in instants {
                let mut command = start("HSETNX", run.detail_key(), 2, member.len() + detail.len());
                command.arg(member).arg(&detail[..]);
                pipeline.add_command(command);
            }
            for key in [run.key(), run.detail_key()] {
                let mut command = start("EXPIREAT", key, 1, 10);
                command.arg(run.expiry);
                pipeline.add_command(command);
            }
        }
        pipeline
    }

    fn add_marks(&self, pipeline: &mut Pipeline, session: &Session, shard: Shard) {
        let mut runs = Vec::from_iter(&self.runs);
        runs.sort_by_key(|run| run.day);
        for runs in runs.chunk_by(|a, b| a.day == b.day) {
            let changes =
                runs.iter().filter_map(|run| Some((self.instants[run.instants.clone()].first()?.time, run.series)));
            Marks::new(session, shard, runs[0].day).add_to_pipeline(pipeline, changes);
        }
    }
}

/// Returns the runs of sorted points that Redis will always refuse.
async fn send(
    session: &Session,
    fence: &Fence,
    shard: Shard,
    transaction: Result<Transaction<'_>, StoreError>,
) -> Result<Vec<(Range<usize>, StoreError)>, StoreError> {
    let transaction = transaction?;
    let mut pipeline = transaction.pipeline();
    if session.store.marks_changes() {
        transaction.add_marks(&mut pipeline, session, shard);
    }
    let replies = session.on(shard).transact(&pipeline).await?;
    let (mut replies, mut failed, mut conflicts) = (&replies[..], Vec::new(), Vec::new());
    for run in &transaction.runs {
        let instants = &transaction.instants[run.instants.clone()];
        let own = replies.split_off(..instants.len() + 3).unwrap_or_default();
        let error = own.iter().enumerate().find_map(|(place, reply)| match reply {
            Reply::ServerError(error) => {
                Some(StoreError::from_server(error, if place == 0 { run.key() } else { run.detail_key() }))
            }
            _ => None,
        });
        match error.map(|error| session.note(error)) {
            Some(error @ StoreError::WrongType(_)) => failed.push((run.points.clone(), error)),
            Some(error) => return Err(error),
            None => {
                let answered = instants.iter().zip(own.iter().skip(1));
                let taken = Vec::from_iter(answered.filter(|(_, reply)| **reply == Reply::Int(0)).map(|(at, _)| at));
                if !taken.is_empty() {
                    conflicts.push(merge::merge(session, shard, fence, run, taken));
                }
            }
        }
    }
    if let Some(Reply::ServerError(error)) = replies.iter().find(|reply| matches!(reply, Reply::ServerError(_))) {
        return Err(session.note(StoreError::from_server(error, &session.keys.of_shard(shard, "todo", "*"))));
    }
    futures_util::future::try_join_all(conflicts).await?;
    Ok(failed)
}

//! Sends commands to the node that has their shard, for as long as the topology holds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, ScriptInvocation, Value, cmd};
use tokio::time::Instant;

use super::Store;
use super::error::{StoreError, Trouble};
use super::express::{Commands, Reply};
use super::keys::Keys;
use super::node::Node;
use super::topology::{self, Primaries};
use crate::model::Shard;

/// The reply to HSCAN or ZSCAN: the next cursor, and a page.
pub type ScannedPairs = (u64, Vec<(Vec<u8>, Vec<u8>)>);

/// Under the response timeout, so that missing replicas are reported as such.
const REPLICA_WAIT_MS: i64 = 1_000;
const CLOCK_READING_LIFE: Duration = Duration::from_secs(1);

pub struct Session {
    pub store: Store,
    pub keys: Keys,
    nodes: Vec<Node>,
    /// The node of each shard, and that of the meta key.
    owners: Vec<usize>,
    meta_owner: usize,
    /// For each node, its time in milliseconds and when that reading arrived.
    clocks: Mutex<Vec<Option<(i64, Instant)>>>,
    failovers: u64,
    broken: AtomicBool,
}

/// One node, through one session.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    session: &'a Session,
    node: usize,
}

impl Session {
    pub async fn open(store: &Store) -> Result<Self, StoreError> {
        let failovers = store.0.failovers.load(Ordering::Relaxed);
        let Primaries { nodes, slots } = store.0.topology.connect().await.inspect_err(|error| store.count(error))?;
        let keys = Keys::new(&store.config().storage.prefix.0, slots.is_some());
        let owner = |text: &str| {
            let (Some(slots), slot) = (&slots, topology::slot(text)) else { return Ok(0) };
            let range = slots.iter().find(|(first, last, _)| (first..=last).contains(&&slot));
            let unserved = || StoreError::passing(Trouble::Moved, format!("no Cluster node serves slot {slot}"));
            range.map(|&(.., node)| node).ok_or_else(unserved)
        };
        Ok(Self {
            store: store.clone(),
            owners: Shard::all().map(|shard| owner(Keys::tag(shard))).collect::<Result<_, _>>()?,
            meta_owner: owner(&keys.meta())?,
            clocks: Mutex::new(vec![None; nodes.len()]),
            broken: AtomicBool::new(false),
            keys,
            nodes,
            failovers,
        })
    }

    pub fn is_usable(&self) -> bool {
        !self.broken.load(Ordering::Relaxed) && self.failovers == self.store.0.failovers.load(Ordering::Relaxed)
    }

    pub fn on(&self, shard: Shard) -> Target<'_> {
        Target { session: self, node: self.owners[shard.index()] }
    }

    pub fn on_meta(&self) -> Target<'_> {
        Target { session: self, node: self.meta_owner }
    }

    pub fn primaries(&self) -> impl Iterator<Item = Target<'_>> {
        (0..self.nodes.len()).map(|node| Target { session: self, node })
    }

    /// One of `shards` for each node that has any of them.
    pub fn one_for_each_node(&self, shards: impl IntoIterator<Item = Shard>) -> Vec<Shard> {
        let mut shards: Vec<Shard> = shards.into_iter().collect();
        shards.sort_by_key(|shard| self.owners[shard.index()]);
        shards.dedup_by_key(|shard| self.owners[shard.index()]);
        shards
    }

    /// Waits until `redis.wait_replicas` replicas have what this session wrote to `shards`.
    pub async fn wait_for_replicas(&self, shards: impl IntoIterator<Item = Shard>) -> Result<(), StoreError> {
        let wanted = i64::from(self.store.config().redis.wait_replicas);
        if wanted == 0 {
            return Ok(());
        }
        let wait = |shard| self.on(shard).replicas(wanted);
        match try_join_all(self.one_for_each_node(shards).into_iter().map(wait)).await?.into_iter().min() {
            Some(confirmed) if confirmed < wanted => {
                let cause = format!("{confirmed} replicas confirmed the write, and redis.wait_replicas is {wanted}");
                Err(self.note(StoreError::passing(Trouble::Replicas, cause)))
            }
            _ => Ok(()),
        }
    }

    pub fn note(&self, error: StoreError) -> StoreError {
        self.store.count(&error);
        if matches!(error, StoreError::Passing { kind, .. } if kind.ends_session()) {
            self.broken.store(true, Ordering::Relaxed);
        }
        error
    }
}

/// In each call, `key` is the one that an error about a value will name.
impl<'a> Target<'a> {
    pub fn address(self) -> &'a str {
        &self.node().address
    }

    pub async fn call<T: FromRedisValue>(self, key: &str, command: &Cmd) -> Result<T, StoreError> {
        self.decode(key, command.query_async(&mut self.connection()).await)
    }

    /// Fails if any of its commands does.
    pub async fn pipeline<T: FromRedisValue>(self, key: &str, pipeline: &Pipeline) -> Result<T, StoreError> {
        self.decode(key, pipeline.query_async(&mut self.connection()).await)
    }

    pub async fn script<T: FromRedisValue>(self, key: &str, script: &ScriptInvocation<'_>) -> Result<T, StoreError> {
        self.decode(key, script.invoke_async(&mut self.connection()).await)
    }

    /// Runs the commands that `fill` adds, of about `bytes`, as a transaction. Each must return a number.
    pub async fn transact(self, bytes: usize, fill: impl FnOnce(&mut Commands)) -> Result<Vec<Reply>, StoreError> {
        let mut commands = Commands::with_capacity(bytes);
        fill(commands.start("MULTI", 0));
        let count = commands.start("EXEC", 0).count() - 2;
        Err(self.session.note(match self.node().express(commands).await {
            Ok(replies) if replies.len() == count => return Ok(replies),
            Ok(_) => StoreError::passing(Trouble::Connection, "a transaction's reply makes no sense"),
            Err(error) => error,
        }))
    }

    /// How many replicas confirm what has been written. WAIT answers only for its own connection.
    async fn replicas(self, wanted: i64) -> Result<i64, StoreError> {
        let on_express = async {
            if !self.node().has_express() {
                return Ok(wanted);
            }
            let mut wait = Commands::default();
            wait.start("WAIT", 2).number(wanted).number(REPLICA_WAIT_MS);
            let replies = self.node().express(wait).await.map_err(|error| self.session.note(error))?;
            Ok(replies.into_iter().flatten().next().unwrap_or_default())
        };
        let mut wait = cmd("WAIT");
        let (first, second) = tokio::try_join!(on_express, self.call("", wait.arg(wanted).arg(REPLICA_WAIT_MS)))?;
        Ok(first.min(second))
    }

    /// The node's own time, in milliseconds. It may be a little behind, and is never ahead.
    pub async fn clock(self) -> Result<i64, StoreError> {
        let reading = self.session.clocks.lock()[self.node];
        if let Some((millis, arrived)) = reading.filter(|(_, arrived)| arrived.elapsed() < CLOCK_READING_LIFE) {
            return Ok(millis + arrived.elapsed().as_millis() as i64);
        }
        let (seconds, micros): (i64, i64) = self.call("", &cmd("TIME")).await?;
        let millis = seconds * 1000 + micros / 1000;
        self.session.clocks.lock()[self.node] = Some((millis, Instant::now()));
        Ok(millis)
    }

    fn node(self) -> &'a Node {
        &self.session.nodes[self.node]
    }

    fn connection(self) -> redis::aio::MultiplexedConnection {
        self.node().connection.clone()
    }

    fn decode<T: FromRedisValue>(self, key: &str, reply: Result<Value, RedisError>) -> Result<T, StoreError> {
        let reply = reply.map_err(|error| self.session.note(StoreError::from_client(error, key)))?;
        redis::from_redis_value(reply).map_err(|error| StoreError::damaged(key, error))
    }
}

//! Finds the primaries: one server, the one that the sentinels name, or a Cluster's.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok, try_join_all};
use parking_lot::Mutex;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Value, cmd, from_redis_value, pipe};

use super::error::{StoreError, Trouble};
use super::node::{Dialer, Node};
use crate::config::{self, HostPort, RedisUrl};

const SENTINEL_TIMEOUT: Duration = Duration::from_millis(500);
pub const SLOTS: u16 = 16_384;

pub struct Topology {
    dialer: Dialer,
    first: ConnectionInfo,
    seeds: Vec<HostPort>,
    sentinels: Vec<ConnectionInfo>,
    sentinel_name: String,
    /// The Cluster's nodes as last seen, replicas included: any of them can say where the slots are now.
    known: Mutex<Vec<HostPort>>,
}

/// Open connections to every primary.
pub struct Primaries {
    pub nodes: Vec<Node>,
    /// On a Cluster, the first and last slot of each range, and the node that has it.
    pub slots: Option<Vec<(u16, u16, usize)>>,
}

impl Topology {
    pub fn new(settings: &config::Redis) -> Result<Self, StoreError> {
        let prepare = |setting, url: &RedisUrl| {
            let info = url.with_password().into_connection_info();
            info.map_err(|error| StoreError::Setting { setting, cause: error.to_string() })
        };
        Ok(Self {
            dialer: Dialer::new(settings)?,
            first: prepare("redis.url", &settings.url)?,
            seeds: settings.seeds.0.clone(),
            sentinels: settings
                .sentinels
                .0
                .iter()
                .map(|url| prepare("redis.sentinels", url))
                .collect::<Result<_, _>>()?,
            sentinel_name: settings.sentinel_name.clone(),
            known: Mutex::default(),
        })
    }

    pub async fn connect(&self) -> Result<Primaries, StoreError> {
        if let Some(primary) = self.ask_sentinels().await? {
            return Ok(Primaries { nodes: vec![self.dialer.open(self.at(&primary)).await?], slots: None });
        }
        let others = [self.seeds.clone(), self.known.lock().clone()].concat();
        let candidates = others.iter().map(|other| self.at(other)).chain([self.first.clone()]);
        let ((node, ranges), _) = select_ok(candidates.map(|info| ask_for_slots(&self.dialer, info).boxed())).await?;
        let Some(ranges) = ranges else { return Ok(Primaries { nodes: vec![node], slots: None }) };

        let (mut primaries, mut slots, mut known) = (Vec::new(), Vec::new(), Vec::new());
        for SlotRange { first, last, nodes } in ranges {
            let Some(primary) = nodes.first() else { continue };
            slots.push((first, last, place_in(&mut primaries, primary)));
            nodes.iter().for_each(|node| _ = place_in(&mut known, node));
        }
        *self.known.lock() = known;
        let nodes = try_join_all(primaries.iter().map(|primary| self.dialer.open(self.at(primary)))).await?;
        Ok(Primaries { nodes, slots: Some(slots) })
    }

    /// The primary in the newest configuration that any sentinel has; `None` if there are no sentinels.
    pub async fn ask_sentinels(&self) -> Result<Option<HostPort>, StoreError> {
        let ask = |info: &ConnectionInfo| {
            let (info, name) = (info.clone(), self.sentinel_name.clone());
            tokio::time::timeout(SENTINEL_TIMEOUT, async move {
                let mut sentinel = self.dialer.open(info).await?;
                // MASTER has the epoch, but gives the old address until every replica follows the new primary.
                let mut questions = pipe();
                questions.cmd("SENTINEL").arg("MASTER").arg(&name);
                questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&name);
                let asked = questions.query_async(&mut sentinel.connection).await;
                let (state, (host, port)): (HashMap<String, String>, _) = asked.map_err(|error| {
                    StoreError::passing(Trouble::Connection, format!("asking a sentinel for {name}: {error}"))
                })?;
                let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse::<u64>().ok());
                Ok((epoch.unwrap_or_default(), HostPort(host, port)))
            })
        };
        let silent = || StoreError::passing(Trouble::Timeout, "no sentinel answers");
        let answers = join_all(self.sentinels.iter().map(ask)).await;
        let answers = answers.into_iter().map(|answer| answer.unwrap_or_else(|_| Err(silent())));
        let newest = answers.max_by_key(|answer| answer.as_ref().ok().map(|(epoch, _)| *epoch));
        Ok(newest.transpose()?.map(|(_, primary)| primary))
    }

    /// The credentials and TLS settings of `redis.url`, for another address.
    fn at(&self, HostPort(host, port): &HostPort) -> ConnectionInfo {
        let address = match self.first.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host: host.clone(), port: *port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host.clone(), *port),
        };
        self.first.clone().set_addr(address)
    }
}

fn place_in(list: &mut Vec<HostPort>, node: &HostPort) -> usize {
    list.iter().position(|listed| listed == node).unwrap_or_else(|| {
        list.push(node.clone());
        list.len() - 1
    })
}

struct SlotRange {
    first: u16,
    last: u16,
    /// The primary first.
    nodes: Vec<HostPort>,
}

/// A connection to the server, and its slot ranges if it is part of a Cluster.
async fn ask_for_slots(dialer: &Dialer, info: ConnectionInfo) -> Result<(Node, Option<Vec<SlotRange>>), StoreError> {
    let own_host = match info.addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host.clone(),
        _ => String::new(),
    };
    let mut node = dialer.open(info).await?;
    let ranges: Vec<Vec<Value>> = match cmd("CLUSTER").arg("SLOTS").query_async(&mut node.connection).await {
        Ok(ranges) => ranges,
        Err(error) if error.code() == Some("ERR") => return Ok((node, None)),
        Err(error) if error.code() == Some("NOPERM") && !says_it_is_a_cluster(&mut node).await => {
            return Ok((node, None));
        }
        Err(error) => return Err(StoreError::from_client(error, "")),
    };
    let address = |entry: Value| {
        let mut parts = entry.into_sequence().ok()?.into_iter();
        // A node that does not know its own address leaves it empty.
        let host = from_redis_value(parts.next()?).ok().filter(|host: &String| !host.is_empty());
        Some(HostPort(host.unwrap_or_else(|| own_host.clone()), from_redis_value(parts.next()?).ok()?))
    };
    let range = |entry: Vec<Value>| {
        let mut parts = entry.into_iter();
        let (first, last) = (from_redis_value(parts.next()?).ok()?, from_redis_value(parts.next()?).ok()?);
        Some(SlotRange { first, last, nodes: parts.map(address).collect::<Option<_>>()? })
    };
    Ok((node, Some(ranges.into_iter().filter_map(range).collect())))
}

/// No ACL can deny HELLO. A Cluster node taken for a single server would be given a wrong meta key.
async fn says_it_is_a_cluster(node: &mut Node) -> bool {
    let hello = cmd("HELLO").query_async::<HashMap<String, Value>>(&mut node.connection).await;
    hello.is_ok_and(|mut hello| hello.remove("mode").is_some_and(|mode| mode == Value::BulkString(b"cluster".into())))
}

/// The Cluster slot of a hash tag, or of a key that has none.
pub fn slot(text: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(text.as_bytes()) % SLOTS
}

//! Joins servers into replication groups and Clusters.

use super::redis::admin;
use super::{Redis, eventually, free_port};

pub const SENTINEL_NAME: &str = "suite";
const SLOTS: usize = 16_384;
const PRIMARIES: usize = 3;

/// Starts a primary and its replicas, and returns them in that order.
pub fn replicated(replicas: usize, options: &[&str]) -> Vec<Redis> {
    let servers: Vec<_> = (0..=replicas).map(|_| Redis::start(options)).collect();
    for replica in &servers[1..] {
        follow(replica, &servers[0]);
    }
    servers
}

pub fn follow(replica: &Redis, primary: &Redis) {
    replica.call::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]);
    wait_until_in_step(replica);
}

/// Waits until a replica has finished its first synchronisation.
pub fn wait_until_in_step(replica: &Redis) {
    eventually("a replica to be in step", || replica.info("master_link_status") == "up");
}

/// A Sentinel that knows the primary and its replicas, and fails over by itself.
pub fn watch(servers: &[Redis]) -> Redis {
    let login =
        |admin| format!("sentinel auth-user {SENTINEL_NAME} {admin}\nsentinel auth-pass {SENTINEL_NAME} {admin}");
    let sentinel = Redis::sentinel(&format!(
        "sentinel monitor {SENTINEL_NAME} 127.0.0.1 {} 1\n\
         sentinel down-after-milliseconds {SENTINEL_NAME} 2000\n\
         sentinel failover-timeout {SENTINEL_NAME} 5000\n{}\n",
        servers[0].port,
        admin().map(login).unwrap_or_default()
    ));
    eventually("Sentinel to know the replicas", || {
        let replicas: Vec<redis::Value> = sentinel.call(&["SENTINEL", "REPLICAS", SENTINEL_NAME]);
        replicas.len() == servers.len() - 1
    });
    sentinel
}

/// Three primaries with equal shares of the slots, then their replicas: node `n` follows node `n % 3`.
pub fn cluster(replicas: usize, options: &[&str]) -> Vec<Redis> {
    let mut nodes: Vec<Redis> = Vec::new();
    let mut bus_ports: Vec<String> = Vec::new();
    for n in 0..PRIMARIES * (1 + replicas) {
        let bus_port = free_port().to_string();
        let node = Redis::start(&[&["--cluster-enabled", "yes", "--cluster-port", &bus_port], options].concat());
        node.call::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(n + 1).to_string()]);
        if n < PRIMARIES {
            let first = n * SLOTS / PRIMARIES;
            let last = (n + 1) * SLOTS / PRIMARIES - 1;
            node.call::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &last.to_string()]);
        }
        // Introducing every pair is quicker than gossip.
        for (other, other_bus_port) in nodes.iter().zip(&bus_ports) {
            node.call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &other.port.to_string(), other_bus_port]);
        }
        nodes.push(node);
        bus_ports.push(bus_port);
    }
    wait_until_whole(&nodes);
    for (n, replica) in nodes.iter().enumerate().skip(PRIMARIES) {
        replica.call::<()>(&["CLUSTER", "REPLICATE", &node_id(&nodes[n % PRIMARIES])]);
    }
    for replica in &nodes[PRIMARIES..] {
        wait_until_in_step(replica);
    }
    for node in &nodes {
        let known = || node.call::<String>(&["CLUSTER", "NODES"]).matches("slave").count();
        eventually("every node to know the replicas", || known() == PRIMARIES * replicas);
    }
    nodes
}

pub fn node_id(node: &Redis) -> String {
    node.call(&["CLUSTER", "MYID"])
}

/// Waits until every Cluster node among `servers` serves requests.
pub fn wait_until_whole(servers: &[Redis]) {
    for node in servers.iter().filter(|server| server.info("cluster_enabled") == "1") {
        eventually("the Cluster to be up", || {
            let info = node.call::<String>(&["CLUSTER", "INFO"]);
            // A node that does not require full coverage is `ok` before it has met the others.
            info.contains("cluster_state:ok") && info.contains(&format!("cluster_slots_assigned:{SLOTS}"))
        });
    }
}

/// The slots in which a node has keys, in order.
pub fn slots_in_use(node: &Redis) -> Vec<String> {
    let mut lookups = redis::pipe();
    for key in node.keys("*") {
        lookups.cmd("CLUSTER").arg("KEYSLOT").arg(key);
    }
    let mut slots: Vec<u16> = lookups.query(&mut node.connect()).unwrap();
    slots.sort_unstable();
    slots.dedup();
    slots.iter().map(ToString::to_string).collect()
}

/// Moves a slot as `redis-cli --cluster reshard` does, a few keys at a time, calling `between` after each step.
pub fn move_slot(slot: &str, from: &Redis, to: &Redis, mut between: impl FnMut()) {
    to.call::<()>(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &node_id(from)]);
    from.call::<()>(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &node_id(to)]);
    loop {
        between();
        let keys: Vec<String> = from.call(&["CLUSTER", "GETKEYSINSLOT", slot, "3"]);
        if keys.is_empty() {
            break;
        }
        let port = to.port.to_string();
        let mut migrate = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "20000", "KEYS"];
        migrate.extend(keys.iter().map(String::as_str));
        from.call::<()>(&migrate);
    }
    for node in [to, from] {
        node.call::<()>(&["CLUSTER", "SETSLOT", slot, "NODE", &node_id(to)]);
    }
}

//! How the listener describes itself. Clients choose their features by these versions, so they are those that it imitates.

use crate::protocol::resp::{Reply, Version};

const REDIS_VERSION: &str = "8.8.0";
const MODULE_NAME: &str = "timeseries";
const MODULE_VERSION: i64 = 80_800;

/// The reply to `HELLO`.
pub fn hello(reply: &mut Reply, client_id: u64) {
    reply.map(7);
    for (name, value) in [("server", "redis"), ("version", REDIS_VERSION), ("mode", "standalone"), ("role", "master")] {
        reply.bulk(name);
        reply.bulk(value);
    }
    reply.bulk("proto");
    reply.integer(if reply.version == Version::Two { 2 } else { 3 });
    reply.bulk("id");
    reply.integer(client_id as i64);
    reply.bulk("modules");
    modules(reply);
}

/// The reply to `MODULE LIST`.
pub fn modules(reply: &mut Reply) {
    reply.array(1);
    reply.map(2);
    reply.bulk("name");
    reply.bulk(MODULE_NAME);
    reply.bulk("ver");
    reply.integer(MODULE_VERSION);
}

/// The reply to `INFO`. It has what clients check as they connect, and nothing of the Redis behind the daemon.
pub fn info(reply: &mut Reply) {
    let own_version = env!("CARGO_PKG_VERSION");
    reply.bulk(format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\ntidegate_version:{own_version}\r\n\r\n\
         # Persistence\r\nloading:0\r\n\r\n\
         # Replication\r\nrole:master\r\n\r\n\
         # Modules\r\nmodule:name={MODULE_NAME},ver={MODULE_VERSION}\r\n\r\n\
         # Cluster\r\ncluster_enabled:0\r\n"
    ));
}

//! The listener for RedisTimeSeries's commands.
//!
//! A `connection` moves bytes, and its `session` runs the commands in order. What they do to keys is in `keys`.

mod batch;
mod connection;
mod keys;
mod output;
mod room;
mod server_info;
mod session;

use std::sync::Arc;

use connection::Listener;
pub use keys::KeyStore;
use tokio::net::TcpListener;

use crate::net::Serving;

const LISTENER: &str = "resp.tcp";
const BUSY_REPLY: &[u8] = b"-ERR max number of clients reached\r\n";

pub async fn serve(serving: Serving, socket: TcpListener, keys: KeyStore) {
    let keys = keys.start(&serving.stop);
    let listener = Arc::new(Listener::new(&serving, keys));
    // A TLS client could not read a reply in plain text.
    let busy_reply = if serving.access.tls().is_some() { b"" } else { BUSY_REPLY };
    let is_allowed = |peer| serving.config.auth.is_on() || serving.admits(LISTENER, peer);
    serving.accept(LISTENER, socket, busy_reply, is_allowed, |client| listener.clone().serve(client)).await;
}

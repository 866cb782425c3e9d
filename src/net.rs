//! What all listeners share: who may send to them, and the limit on TCP connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::TcpKeepalive;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use crate::access::Access;
use crate::config::Config;
use crate::telemetry::{Denial, Metrics, Throttle};

/// How long to wait after `accept` fails. The process is probably out of file descriptors, and would only spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Finds a peer that has vanished within two minutes, and keeps a quiet connection alive in NAT tables.
pub const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15)).with_retries(4);

/// A socket, or TLS over it.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// The parts of the daemon that every listener needs.
#[derive(Clone)]
pub struct Serving {
    pub config: Arc<Config>,
    pub metrics: Arc<Metrics>,
    pub access: Arc<Access>,
    /// Once cancelled, listeners close, and connections finish what they have begun.
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

/// A connection that a listener has accepted.
pub struct Client {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub limit: ConnectionLimit,
}

/// Holds one listener to `limits.connections`.
#[derive(Clone)]
pub struct ConnectionLimit {
    free: Arc<Semaphore>,
    total: usize,
}

impl ConnectionLimit {
    fn new(limit: usize) -> Self {
        let total = limit.min(Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(total)), total }
    }

    /// Whether more than nine tenths of the allowed connections are open.
    pub fn is_nearly_reached(&self) -> bool {
        self.free.available_permits() < self.total.div_ceil(10)
    }
}

impl Serving {
    /// Whether `peer` may send to a listener that cannot ask for a token. If not, that is counted and logged.
    pub fn admits(&self, listener: &str, peer: SocketAddr) -> bool {
        let allowed = self.config.auth.allows(peer.ip());
        if !allowed {
            self.metrics.deny(listener, Denial::Network, Some(peer), "the sender is not in auth.allowed_networks");
        }
        allowed
    }

    /// Serves each connection from an allowed peer in a task of its own, until the daemon stops. A connection past the
    /// limit is sent `busy_reply` and closed.
    pub async fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        listener: TcpListener,
        busy_reply: &[u8],
        is_allowed: impl Fn(SocketAddr) -> bool,
        serve: impl Fn(Client) -> F,
    ) {
        let limit = ConnectionLimit::new(self.config.limits.connections.get());
        let open = self.metrics.connections.with_label_values(&[name]);
        let refused = self.metrics.connections_refused.with_label_values(&[name]);
        let throttle = Throttle::default();
        let log_failure = |cause: &dyn std::fmt::Display| {
            if let Some(suppressed) = throttle.allow() {
                warn!(listener = name, suppressed, "cannot take a connection: {cause}");
            }
        };
        while let Some(accepted) = self.stop.run_until_cancelled(listener.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    log_failure(&error);
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            if !is_allowed(peer) {
                continue;
            }
            let Ok(permit) = limit.free.clone().try_acquire_owned() else {
                refused.inc();
                log_failure(&"limits.connections are open");
                _ = socket2::SockRef::from(&stream).send(busy_reply);
                continue;
            };
            let connection = serve(Client { stream, peer, limit: limit.clone() });
            let open = open.clone();
            open.inc();
            self.tasks.spawn(async move {
                connection.await;
                drop(permit);
                open.dec();
            });
        }
    }
}

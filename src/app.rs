//! Builds the daemon's parts, runs them, and stops them in order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{info, warn};

use crate::access::Access;
use crate::archive::CurrentArchive;
use crate::client::StoreError;
use crate::config::{Config, ConfigError, Listen, Optional};
use crate::ingest::{Ingest, RelabelFile};
use crate::net::Serving;
use crate::query::QueryService;
use crate::spool::SpoolError;
use crate::storage::{Authority, Store};
use crate::telemetry::Metrics;
use crate::{http, jobs, listen, resp};

/// How long clients get to finish when the daemon stops. With the batchers' last flush, stopping stays under the ten
/// seconds that Docker allows.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the daemon then gets to send its last replies, and to remove its entry from Redis.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
/// These two are large because a fleet of agents sends all at once. The kernel may allow less of either.
const TCP_BACKLOG: u32 = 4096;
const UDP_BUFFER_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    #[error("cannot listen on {address} ({setting}): {cause}")]
    Listen { setting: &'static str, address: SocketAddr, cause: io::Error },
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error("cannot start the threads for queries: {0}")]
    Threads(io::Error),
    #[error("setting spool.dir: {0}")]
    Spool(#[from] SpoolError),
    #[error(transparent)]
    Setting(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

/// Runs until SIGTERM or SIGINT, or until the store turns out to disagree with the settings.
pub async fn serve(config: Arc<Config>) -> Result<(), AppError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(AppError::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(AppError::Signals)?;
    // Operators and log rotation send SIGHUP to reload. Left uncaught, it would end the process without draining.
    let hangup = signal(SignalKind::hangup()).map_err(AppError::Signals)?;
    // The usual soft limit of 1,024 is below limits.connections. If it cannot be raised, a failed accept logs it.
    _ = rlimit::increase_nofile_limit(u64::MAX);

    let metrics = Arc::new(Metrics::new()?);
    let access = Arc::new(Access::new(&config)?);
    tokio::spawn(access.clone().keep_reloading(metrics.clone()));
    let relabel_file = RelabelFile::open(&config)?;
    if let Some(file) = &relabel_file {
        tokio::spawn(reload_on(hangup, file.clone(), metrics.clone()));
    }
    warn_if_exposed(&config);
    let store = Store::with_authority(config.clone(), metrics.clone(), Authority::Replace)?;
    let archive = CurrentArchive::new(&config, &metrics)?;
    let ingest = Arc::new(Ingest::start(&config, &metrics, &store, relabel_file)?);
    let serving =
        Serving { config: config.clone(), metrics, access, stop: CancellationToken::new(), tasks: TaskTracker::new() };

    start_raw_listeners(&serving, &ingest)?;
    let queries = QueryService::new(&config, &serving.metrics, &store, archive.clone()).map_err(AppError::Threads)?;
    if let Some(listener) = bind("resp.tcp", &config.resp.tcp, open_tcp)? {
        let keys = resp::KeyStore::new(&store, ingest.clone(), queries.clone(), archive.clone());
        serving.tasks.spawn(resp::serve(serving.clone(), listener, keys));
    }
    if let Some(listener) = bind("http.listen", &config.http.listen, open_tcp)? {
        serving.tasks.spawn(http::serve(serving.clone(), listener, ingest.clone(), queries, store.clone()));
    }
    jobs::start(&store, archive, &serving.tasks, &serving.stop);
    info!(version = env!("CARGO_PKG_VERSION"), redis = %config.redis.url, "started");

    tokio::spawn(store.clone().keep_trimming_pages());
    // The watcher keeps running while the daemon stops, because a failover may come then too.
    let mut watcher = AbortOnDropHandle::new(tokio::spawn(store.clone().watch()));
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        Ok(disagreement) = &mut watcher => Err(disagreement.into()),
    };
    info!("stopping");
    serving.stop.cancel();
    serving.tasks.close();
    _ = tokio::time::timeout(DRAIN_TIMEOUT, serving.tasks.wait()).await;
    ingest.close().await;
    drop(watcher);
    // Closing ingest has answered the writes that still waited. If leaving fails, the daemon's entry in Redis expires.
    _ = tokio::time::timeout(EXIT_TIMEOUT, join(serving.tasks.wait(), store.leave())).await;
    outcome
}

async fn reload_on(mut signal: Signal, file: Arc<RelabelFile>, metrics: Arc<Metrics>) {
    while signal.recv().await.is_some() {
        let file = file.clone();
        let metrics = metrics.clone();
        _ = tokio::task::spawn_blocking(move || file.reload(&metrics)).await;
    }
}

/// Starts the listeners that cannot ask for a token.
fn start_raw_listeners(serving: &Serving, ingest: &Arc<Ingest>) -> Result<(), AppError> {
    let config = &serving.config;
    if let Some(listener) = bind("line.tcp", &config.line.tcp, open_tcp)? {
        serving.tasks.spawn(listen::serve_tcp(serving.clone(), listener, listen::Influx, ingest.clone()));
    }
    if let Some(listener) = bind("graphite.tcp", &config.graphite.tcp, open_tcp)? {
        serving.tasks.spawn(listen::serve_tcp(serving.clone(), listener, listen::Graphite, ingest.clone()));
    }
    if let Some(socket) = bind("line.udp", &config.line.udp, open_udp)? {
        serving.tasks.spawn(listen::serve_udp(serving.clone(), socket, listen::Influx, ingest.clone()));
    }
    if let Some(socket) = bind("graphite.udp", &config.graphite.udp, open_udp)? {
        serving.tasks.spawn(listen::serve_udp(serving.clone(), socket, listen::Graphite, ingest.clone()));
    }
    if let Some(socket) = bind("statsd.udp", &config.statsd.udp, open_udp)? {
        serving.tasks.spawn(listen::serve_statsd(serving.clone(), socket, ingest.clone()));
    }
    Ok(())
}

/// Warns of each listener beyond loopback that anyone may use, or that nobody beyond loopback may use.
fn warn_if_exposed(config: &Config) {
    let has_tokens = config.auth.is_on();
    let has_networks = !config.auth.allowed_networks.0.is_empty();
    for (setting, value) in config.entries() {
        let takes_tokens = matches!(setting.as_str(), "http.listen" | "resp.tcp");
        let is_raw = !takes_tokens && (setting.ends_with(".tcp") || setting.ends_with(".udp"));
        let Some(address) = value.as_str().and_then(|text| text.parse::<SocketAddr>().ok()) else { continue };
        if address.ip().to_canonical().is_loopback() {
            continue;
        }
        // A raw listener cannot ask for a token, so only `auth.allowed_networks` says who may use it.
        let lacks_networks = is_raw && !has_networks;
        if !has_tokens && (takes_tokens || lacks_networks) {
            warn!(setting, %address, "listening beyond loopback without auth: set auth.token or auth.tokens_file");
        } else if lacks_networks {
            warn!(setting, %address, "only loopback may send here: set auth.allowed_networks");
        }
    }
}

/// Opens the socket that `setting` names. Returns `None` if that listener is turned off.
fn bind<T>(
    setting: &'static str,
    listen: &Optional<Listen>,
    open: fn(SocketAddr) -> io::Result<(SocketAddr, T)>,
) -> Result<Option<T>, AppError> {
    let Some(&Listen(address)) = listen.get() else { return Ok(None) };
    let (address, socket) = open(address).map_err(|cause| AppError::Listen { setting, address, cause })?;
    info!(listener = setting.trim_end_matches(".listen"), %address, "listening");
    Ok(Some(socket))
}

fn open_tcp(address: SocketAddr) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket.listen(TCP_BACKLOG)?))
}

fn open_udp(address: SocketAddr) -> io::Result<(SocketAddr, UdpSocket)> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    _ = socket2::SockRef::from(&socket).set_recv_buffer_size(UDP_BUFFER_BYTES);
    Ok((socket.local_addr()?, UdpSocket::from_std(socket)?))
}

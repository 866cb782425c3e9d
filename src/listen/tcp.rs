//! Lines over TCP. Nothing more is read until what was read is stored, which pushes back on the sender.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memchr::memchr;
use socket2::SockRef;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tracing::warn;

use super::foreign::Foreign;
use super::framed::{Framed, whole_lines};
use crate::ingest::{Delivery, Ingest, Origin};
use crate::model::{Reason, limits};
use crate::net::{Client, ConnectionLimit, KEEPALIVE, Serving};
use crate::telemetry::{Denial, Throttle};

/// Every connection may have a buffer of this size.
const SMALL_BUFFER_BYTES: usize = 8 << 10;
/// A connection needs a permit for a buffer of this size, which holds a long line or reads more at once. Together, the
/// large buffers take at most `limits.bodies`.
const LARGE_BUFFER_BYTES: usize = limits::LINE_BYTES + SMALL_BUFFER_BYTES;
/// A quote that stays open this long, with nothing following, was a stray and not the start of a longer string.
const OPEN_QUOTE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a connection that is past `limits.tcp_idle` checks whether it should make room for others.
const EVICTION_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long an HTTP client gets to read its refusal.
const LINGER: Duration = Duration::from_secs(2);

pub async fn serve_tcp<F: Framed>(serving: Serving, socket: TcpListener, format: F, ingest: Arc<Ingest>) {
    let max_large_buffers = (serving.config.limits.bodies.bytes() / LARGE_BUFFER_BYTES).max(1);
    let large_buffers = Arc::new(Semaphore::new(max_large_buffers));
    let listener = Arc::new(Listener { format, serving, ingest, large_buffers, eviction_log: Throttle::default() });
    let connect = |client| Connection::new(listener.clone(), client).run();
    let is_allowed = |peer| listener.serving.admits(F::TCP.setting, peer);
    listener.serving.accept(F::TCP.setting, socket, b"", is_allowed, connect).await;
}

/// What a listener's connections share.
struct Listener<F> {
    format: F,
    serving: Serving,
    ingest: Arc<Ingest>,
    large_buffers: Arc<Semaphore>,
    eviction_log: Throttle,
}

struct Connection<F> {
    listener: Arc<Listener<F>>,
    stream: TcpStream,
    peer: SocketAddr,
    limit: ConnectionLimit,
    /// What has been read but not yet stored.
    buffer: Vec<u8>,
    /// With this permit, `buffer` may grow to the large size.
    large_permit: Option<OwnedSemaphorePermit>,
    /// The rest of an overlong line is being thrown away.
    is_skipping_line: bool,
    /// The first line has been seen, and was not another protocol's.
    is_protocol_checked: bool,
}

#[derive(PartialEq)]
enum ReadOutcome {
    Data,
    WouldBlock,
    Closed,
    Broken,
}

/// What ends the wait for a sender.
#[derive(PartialEq)]
enum Wake {
    Readable,
    Stopping,
    /// The sender has been quiet for `limits.tcp_idle`, and others need its connection or its buffer.
    Evicted,
}

impl<F: Framed> Connection<F> {
    fn new(listener: Arc<Listener<F>>, Client { stream, peer, limit }: Client) -> Self {
        _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        Self {
            listener,
            stream,
            peer,
            limit,
            buffer: Vec::new(),
            large_permit: None,
            is_skipping_line: false,
            is_protocol_checked: false,
        }
    }

    async fn run(mut self) {
        let closed_in_order = loop {
            let wake = self.wait().await;
            if wake == Wake::Evicted {
                self.evict();
                break false;
            }
            let outcome = self.read().await;
            if let Some(foreign) = self.check_protocol() {
                return self.deny(foreign).await;
            }
            self.store(self.listener.format.complete_prefix(&self.buffer)).await;
            self.drop_overlong_line();
            match outcome {
                ReadOutcome::Closed => break true,
                ReadOutcome::Broken => break false,
                // A stopping daemon reads all that the kernel already has, because the sender takes it for delivered.
                ReadOutcome::WouldBlock if wake == Wake::Stopping => break false,
                ReadOutcome::WouldBlock | ReadOutcome::Data => {}
            }
        };
        // Only an orderly close shows that a last line without a newline is whole.
        let whole_bytes = if closed_in_order { self.buffer.len() } else { whole_lines(&self.buffer) };
        self.store(whole_bytes).await;
        if !self.buffer.trim_ascii().is_empty() {
            self.refuse(Reason::Malformed, "the connection ended in the middle of a line".into());
        }
    }

    async fn wait(&mut self) -> Wake {
        let max_idle = self.listener.serving.config.limits.tcp_idle.get();
        let start = Instant::now();
        loop {
            // A whole line stays in the buffer only if a quote in it has not been closed.
            let has_open_quote = whole_lines(&self.buffer) > 0;
            let max_wait = if has_open_quote {
                OPEN_QUOTE_TIMEOUT
            } else {
                max_idle.saturating_sub(start.elapsed()).max(EVICTION_CHECK_INTERVAL)
            };
            let readable = timeout(max_wait, self.stream.readable());
            match self.listener.serving.stop.run_until_cancelled(readable).await {
                None => return Wake::Stopping,
                Some(Ok(_)) => return Wake::Readable,
                Some(Err(_elapsed)) if has_open_quote => self.store(whole_lines(&self.buffer)).await,
                Some(Err(_elapsed)) if self.holds_scarce_resource() => return Wake::Evicted,
                Some(Err(_elapsed)) => {}
            }
        }
    }

    fn holds_scarce_resource(&self) -> bool {
        let holds_scarce_buffer = self.large_permit.is_some() && self.listener.large_buffers.available_permits() == 0;
        holds_scarce_buffer || self.limit.is_nearly_reached()
    }

    fn evict(&self) {
        // After an orderly close, the sender's next write would succeed and be lost. After a reset, it fails.
        _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        if let Some(suppressed) = self.listener.eviction_log.allow() {
            warn!(
                listener = F::TCP.setting,
                peer = %self.peer,
                suppressed,
                "closed a connection that was silent for limits.tcp_idle: \
                 limits.connections or limits.bodies is nearly spent"
            );
        }
    }

    /// Looks at the stream's start until its first line is whole. Nothing is stored before that.
    fn check_protocol(&mut self) -> Option<Foreign> {
        if self.is_protocol_checked {
            return None;
        }
        if let Some(foreign) = Foreign::recognise(&self.buffer) {
            return Some(foreign);
        }
        self.is_protocol_checked = self.buffer.trim_ascii_start().contains(&b'\n');
        if !self.is_protocol_checked && self.buffer.len() >= LARGE_BUFFER_BYTES {
            return Foreign::recognise_overlong(&self.buffer);
        }
        None
    }

    async fn deny(mut self, foreign: Foreign) {
        let serving = &self.listener.serving;
        serving.metrics.deny(F::TCP.setting, Denial::WrongProtocol, Some(self.peer), foreign.cause());
        if foreign != Foreign::Http {
            return;
        }
        self.buffer = Vec::new();
        self.large_permit = None;
        let body = serde_json::json!({"error": foreign.cause()}).to_string();
        let reply = format!(
            "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: application/json\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        );
        let explain = async {
            self.stream.write_all(reply.as_bytes()).await?;
            self.stream.shutdown().await?;
            // Closing with the request unread would reset the connection, and the client would never see why.
            copy(&mut self.stream, &mut sink()).await
        };
        _ = serving.stop.run_until_cancelled(timeout(LINGER, explain)).await;
    }

    async fn read(&mut self) -> ReadOutcome {
        if self.buffer.len() >= SMALL_BUFFER_BYTES && self.large_permit.is_none() {
            self.large_permit = self.listener.large_buffers.clone().acquire_owned().await.ok();
        }
        loop {
            let size = if self.large_permit.is_some() { LARGE_BUFFER_BYTES } else { SMALL_BUFFER_BYTES };
            self.buffer.reserve_exact(size.saturating_sub(self.buffer.len()).max(1));
            match self.stream.try_read_buf(&mut self.buffer) {
                Ok(0) => return ReadOutcome::Closed,
                Ok(_) => {}
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return ReadOutcome::WouldBlock,
                Err(_) => return ReadOutcome::Broken,
            }
            if self.is_skipping_line {
                self.skip_to_next_line();
            }
            if self.buffer.len() < SMALL_BUFFER_BYTES || self.large_permit.is_some() {
                return ReadOutcome::Data;
            }
            // The small buffer is full. If a large one is free, reading on makes for a larger batch.
            self.large_permit = self.listener.large_buffers.clone().try_acquire_owned().ok();
            if self.large_permit.is_none() {
                return ReadOutcome::Data;
            }
        }
    }

    fn skip_to_next_line(&mut self) {
        if let Some(newline) = memchr(b'\n', &self.buffer) {
            self.buffer.drain(..=newline);
            self.is_skipping_line = false;
        } else {
            self.buffer.clear();
        }
    }

    /// Stores the first `bytes` of the buffer, and gives back a large buffer that is no longer needed.
    async fn store(&mut self, bytes: usize) {
        if bytes > 0 {
            let on_skew = self.listener.serving.config.clock.on_skew;
            let origin = Origin::anonymous(F::TCP.protocol, Delivery::Stream, on_skew);
            let known = self.listener.ingest.known_series();
            let parser = self.listener.format.parser(&self.buffer[..bytes], &known);
            // Ingest counts and logs what it refuses, and the sender cannot be told.
            _ = self.listener.ingest.write(parser, bytes, &origin).await;
            self.buffer.drain(..bytes);
        }
        if self.buffer.len() < SMALL_BUFFER_BYTES && self.large_permit.is_some() {
            self.large_permit = None;
            self.buffer.shrink_to(SMALL_BUFFER_BYTES);
        }
    }

    fn drop_overlong_line(&mut self) {
        if self.buffer.len() >= LARGE_BUFFER_BYTES {
            self.refuse(Reason::Limit, format!("a line is longer than the limit of {} bytes", limits::LINE_BYTES));
            self.buffer = Vec::new();
            self.large_permit = None;
            self.is_skipping_line = true;
        }
    }

    fn refuse(&self, reason: Reason, cause: String) {
        self.listener.serving.metrics.refuse(F::TCP.protocol, reason, 1, cause);
    }
}

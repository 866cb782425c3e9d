//! Lines over TCP. Nothing more is read until what was read is stored, which pushes back on the sender.

use std::sync::Arc;
use std::time::Duration;

use memchr::{memchr, memrchr};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::framed::Framed;
use crate::ingest::{Delivery, Ingest, Origin};
use crate::model::{Reason, limits};
use crate::net::Serving;

/// Each connection may hold this much of its own.
const SMALL_BUFFER: usize = 8 << 10;
/// It needs one of these for a long line, or to read more at once. Together they are at most `limits.bodies`.
const LARGE_BUFFER: usize = limits::LINE_BYTES + SMALL_BUFFER;
/// A quote that stays open this long, with nothing following, was a stray and not the start of a longer string.
const QUOTE_PATIENCE: Duration = Duration::from_secs(2);

pub async fn serve_tcp<F: Framed>(serving: Serving, listener: TcpListener, format: F, ingest: Arc<Ingest>) {
    let large_buffers = Arc::new(Semaphore::new((serving.config.limits.bodies.bytes() / LARGE_BUFFER).max(1)));
    let connect = |stream| {
        let (serving, ingest, large_buffers) = (serving.clone(), ingest.clone(), large_buffers.clone());
        Connection { stream, format, serving, ingest, large_buffers, large: None, held: Vec::new(), skipping: false }
            .run()
    };
    serving.accept(F::LISTENER, listener, b"", connect).await;
}

struct Connection<F> {
    stream: TcpStream,
    format: F,
    serving: Serving,
    ingest: Arc<Ingest>,
    large_buffers: Arc<Semaphore>,
    large: Option<OwnedSemaphorePermit>,
    held: Vec<u8>,
    /// The rest of an overlong line is being thrown away.
    skipping: bool,
}

#[derive(PartialEq)]
enum Read {
    Some,
    Nothing,
    Closed,
    Broken,
}

impl<F: Framed> Connection<F> {
    async fn run(mut self) {
        let (idle, stop) = (self.serving.config.limits.tcp_idle.get(), self.serving.stop.clone());
        let ending = loop {
            let held_back = self.whole_lines() > 0;
            let patience = if held_back { QUOTE_PATIENCE.min(idle) } else { idle };
            let woken = stop.run_until_cancelled(timeout(patience, self.stream.readable())).await;
            let read = match woken {
                Some(Err(_)) if held_back => {
                    self.store(self.whole_lines()).await;
                    continue;
                }
                Some(Err(_)) => break Read::Nothing,
                Some(Ok(_)) | None => self.read().await,
            };
            self.store(self.format.complete_prefix(&self.held)).await;
            self.cut_overlong_line();
            // When stopping, what the kernel already has is still read: its sender takes it for delivered.
            if matches!(read, Read::Closed | Read::Broken) || (read == Read::Nothing && woken.is_none()) {
                break read;
            }
        };
        // Only an orderly close shows that a last line without a newline is whole.
        self.store(if ending == Read::Closed { self.held.len() } else { self.whole_lines() }).await;
        if !self.held.trim_ascii().is_empty() {
            self.refuse(Reason::Malformed, "the connection ended in the middle of a line".into());
        }
    }

    async fn read(&mut self) -> Read {
        if self.held.len() >= SMALL_BUFFER && self.large.is_none() {
            self.large = self.large_buffers.clone().acquire_owned().await.ok();
        }
        loop {
            let size = if self.large.is_some() { LARGE_BUFFER } else { SMALL_BUFFER };
            self.held.reserve_exact(size.saturating_sub(self.held.len()).max(1));
            match self.stream.try_read_buf(&mut self.held) {
                Ok(0) => return Read::Closed,
                Ok(_) => {}
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return Read::Nothing,
                Err(_) => return Read::Broken,
            }
            if self.skipping {
                let end = memchr(b'\n', &self.held);
                self.held.drain(..end.map_or(self.held.len(), |newline| newline + 1));
                self.skipping = end.is_none();
            }
            if self.held.len() < SMALL_BUFFER || self.large.is_some() {
                return Read::Some;
            }
            self.large = self.large_buffers.clone().try_acquire_owned().ok();
            if self.large.is_none() {
                return Read::Some;
            }
        }
    }

    fn whole_lines(&self) -> usize {
        memrchr(b'\n', &self.held).map_or(0, |newline| newline + 1)
    }

    async fn store(&mut self, bytes: usize) {
        if bytes > 0 {
            let on_skew = self.serving.config.clock.on_skew;
            let origin = Origin { protocol: F::PROTOCOL, delivery: Delivery::Stream, on_skew };
            // What is refused has been counted and logged, and there is nobody else to tell.
            _ = self.ingest.write(self.format.parser(&self.held[..bytes]), bytes, origin).await;
            self.held.drain(..bytes);
        }
        if self.held.len() < SMALL_BUFFER && self.large.take().is_some() {
            self.held.shrink_to(SMALL_BUFFER);
        }
    }

    fn cut_overlong_line(&mut self) {
        if self.held.len() >= LARGE_BUFFER {
            self.refuse(Reason::Limit, format!("a line is longer than the limit of {} bytes", limits::LINE_BYTES));
            (self.held, self.large, self.skipping) = (Vec::new(), None, true);
        }
    }

    fn refuse(&self, reason: Reason, cause: String) {
        self.serving.metrics.refuse(F::PROTOCOL, reason, 1, cause);
    }
}

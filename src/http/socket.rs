//! A client's socket, shared with hyper, so that the daemon can notice a disconnect or headers that come too slowly.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until};

/// A client that closes only its sending side, as `nc` does, looks disconnected too. It still gets an answer that is
/// ready before the first check.
const DISCONNECT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct WatchedSocket(Arc<Mutex<Socket>>);

struct Socket {
    stream: TcpStream,
    phase: Phase,
    /// Bytes that were read to be looked at, and that the next read gets.
    unread: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A request's headers are awaited: since its first byte, or since the connection was opened.
    Headers {
        since: Instant,
    },
    Answering,
    /// Nothing has arrived since the last reply.
    Idle,
}

impl Socket {
    /// The stream, for writing a reply. Bytes that arrived before the reply went out were the rest of its own request,
    /// such as a refused body, so they must not start the timeout for the next request's headers.
    fn writer(&mut self) -> Pin<&mut TcpStream> {
        if self.phase != Phase::Answering {
            self.phase = Phase::Idle;
        }
        Pin::new(&mut self.stream)
    }
}

impl WatchedSocket {
    pub fn new(stream: TcpStream) -> Self {
        let phase = Phase::Headers { since: Instant::now() };
        Self(Arc::new(Mutex::new(Socket { stream, phase, unread: Vec::new() })))
    }

    pub fn begin_answer(&self) {
        self.0.lock().phase = Phase::Answering;
    }

    pub fn end_answer(&self) {
        self.0.lock().phase = Phase::Idle;
    }

    /// Returns once a request's headers have taken longer than `timeout`. hyper's own timer would count idle time too.
    pub async fn wait_for_header_timeout(&self, timeout: Duration) {
        loop {
            let phase = self.0.lock().phase;
            match phase {
                Phase::Headers { since } if since.elapsed() >= timeout => return,
                Phase::Headers { since } => sleep_until(since + timeout).await,
                Phase::Answering | Phase::Idle => sleep(timeout).await,
            }
        }
    }

    /// The next byte, which stays to be read. Returns `None` if the connection has ended.
    pub async fn peek_byte(&self) -> Option<u8> {
        let mut byte = [0];
        let peeked = poll_fn(|context| self.0.lock().stream.poll_peek(context, &mut ReadBuf::new(&mut byte))).await;
        let length = peeked.ok()?;
        (length > 0).then_some(byte[0])
    }

    /// Whether the next bytes are `prefix`. They stay to be read.
    pub async fn starts_with(&self, prefix: &[u8]) -> bool {
        // Peeking would return at once, again and again, while only a part of them has arrived.
        let mut start = Vec::new();
        let mut reader = self.clone().take(prefix.len() as u64);
        while prefix.starts_with(&start) && matches!(reader.read_buf(&mut start).await, Ok(1..)) {}
        let is_there = start == prefix;
        self.0.lock().unread = start;
        is_there
    }

    /// Returns once the client has closed the connection.
    pub async fn wait_for_disconnect(self) {
        loop {
            sleep(DISCONNECT_CHECK_INTERVAL).await;
            let readiness = self.0.lock().stream.ready(Interest::READABLE).now_or_never();
            match readiness {
                Some(Ok(ready)) if ready.is_read_closed() => return,
                Some(Err(_)) => return,
                Some(Ok(_)) | None => {}
            }
        }
    }
}

impl AsyncRead for WatchedSocket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut socket = self.0.lock();
        if !socket.unread.is_empty() {
            let length = socket.unread.len().min(buffer.remaining());
            buffer.put_slice(socket.unread.drain(..length).as_slice());
            return Poll::Ready(Ok(()));
        }
        let filled = buffer.filled().len();
        let outcome = Pin::new(&mut socket.stream).poll_read(context, buffer);
        if socket.phase == Phase::Idle && buffer.filled().len() > filled {
            socket.phase = Phase::Headers { since: Instant::now() };
        }
        outcome
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.lock().writer().poll_write(context, bytes)
    }

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.0.lock().writer().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.0.lock().writer().poll_shutdown(context)
    }
}

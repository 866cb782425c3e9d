//! One client's connection: TLS, reading its commands, and writing its replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::BufMut;
use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf, copy, sink, split};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::LISTENER;
use super::keys::KeyStore;
use super::output::{Chunk, Closed, Output};
use super::room::{FREE_BYTES, Pool, Room};
use super::session::Session;
use crate::model::Reason;
use crate::net::{Client, ConnectionLimit, KEEPALIVE, Serving, Transport};
use crate::protocol::resp::{FrameError, Framer};
use crate::telemetry::{Denial, Protocol};
use crate::timeseries::Error;

/// A client that keeps its buffer full gets one of this size, so that its writes are stored in large batches.
const BUSY_BUFFER_BYTES: usize = 512 << 10;
/// A client that is quiet for this long gives its large buffer back.
const QUIET_AFTER: Duration = Duration::from_millis(200);
/// How long a client gets to read its last reply.
const LINGER: Duration = Duration::from_secs(2);

/// What all connections share.
pub struct Listener {
    serving: Serving,
    keys: Arc<KeyStore>,
    commands: Pool,
    replies: Pool,
    last_id: AtomicU64,
}

/// The reading half of a connection.
struct Input<'a> {
    listener: &'a Listener,
    stream: &'a mut ReadHalf<Box<dyn Transport>>,
    limit: ConnectionLimit,
    framer: Framer,
    room: Room,
    /// Counts the reads, so that the writing half can tell a client that is still sending from one that has stalled.
    reads: &'a AtomicU64,
}

impl Listener {
    pub fn new(serving: &Serving, keys: Arc<KeyStore>) -> Self {
        let pool = || Pool::new(serving.config.limits.bodies.bytes());
        Self { serving: serving.clone(), keys, commands: pool(), replies: pool(), last_id: 0.into() }
    }

    pub async fn serve(self: Arc<Self>, Client { stream, peer, limit }: Client) {
        _ = stream.set_nodelay(true);
        _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        let Serving { config, access, stop, .. } = &self.serving;
        let client_timeout = config.limits.client_timeout.get();
        let transport: Box<dyn Transport> = match access.tls() {
            None => Box::new(stream),
            Some(tls) => match stop.run_until_cancelled(timeout(client_timeout, self.accept_tls(&tls, stream))).await {
                Some(Ok(Some(secured))) => secured,
                _ => return,
            },
        };

        let (mut reader, writer) = split(transport);
        let (output, chunks) = Output::new(&self.replies);
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let session = Session::new(&self.serving, &self.keys, &self.commands, output, peer, id);
        let reads = &AtomicU64::new(0);
        let framer = Framer::new(config.limits.body.bytes());
        let room = Room::new(&self.commands);
        let input = Input { listener: &self, stream: &mut reader, limit, framer, room, reads };
        tokio::join!(Box::pin(input.run(session)), write_replies(writer, chunks, reads, client_timeout));
        // Closing with input unread would reset the connection, and the client might never see its last reply.
        _ = stop.run_until_cancelled(timeout(LINGER, copy(&mut reader, &mut sink()))).await;
    }

    async fn accept_tls(&self, tls: &TlsAcceptor, mut stream: TcpStream) -> Option<Box<dyn Transport>> {
        let peer = stream.peer_addr().ok();
        let deny = |cause: String| self.serving.metrics.deny(LISTENER, Denial::Tls, peer, cause);
        let mut first_byte = [0];
        // A load balancer's health check connects and sends nothing, which is no reason to log.
        stream.peek(&mut first_byte).await.ok().filter(|&count| count > 0)?;
        // A command starts with a printable character, and a TLS record never does.
        if first_byte[0].is_ascii_graphic() {
            deny("a plain command came to a port that expects TLS".into());
            _ = stream.write_all(b"-ERR this port expects TLS\r\n").await;
            _ = stream.shutdown().await;
            _ = timeout(LINGER, copy(&mut stream, &mut sink())).await;
            return None;
        }
        let secured = tls.accept(stream).await.inspect_err(|error| deny(format!("the TLS handshake failed: {error}")));
        Some(Box::new(secured.ok()?))
    }
}

impl Input<'_> {
    async fn run(mut self, mut session: Session<'_>) {
        while self.step(&mut session).await.is_ok() {}
        _ = session.output.flush().await;
    }

    /// Reads what has arrived, and runs the commands that are whole.
    async fn step(&mut self, session: &mut Session<'_>) -> Result<(), Closed> {
        self.listener.serving.stop.run_until_cancelled(self.read()).await.ok_or(Closed)??;
        let was_full = self.spare() == 0;
        loop {
            let framed = self.framer.frame();
            let has_commands = self.framer.has_commands();
            session.run(self.framer.commands()).await?;
            self.framer.consume();
            if let Err(error) = framed {
                return Err(self.refuse(session, error));
            }
            if !has_commands {
                break;
            }
        }
        if was_full {
            self.grow(session).await.map_err(|error| session.close_with(&error))?;
        }
        session.output.flush().await
    }

    /// Waits for some bytes, and then takes all that have arrived and fit.
    async fn read(&mut self) -> Result<(), Closed> {
        let limits = &self.listener.serving.config.limits;
        let mut first = timeout(QUIET_AFTER, self.read_once()).await;
        if first.is_err() {
            self.room.shrink_to(self.framer.input.len() + FREE_BYTES);
            self.framer.shrink_to(self.room.bytes());
            let is_within_command = !self.framer.input.is_empty();
            let patience = if is_within_command { limits.client_timeout } else { limits.tcp_idle };
            first = timeout(patience.get(), self.read_once()).await;
            // An idle client stays, unless others need its connection.
            if first.is_err() && !is_within_command && !self.limit.is_nearly_reached() {
                return Ok(());
            }
        }
        first.map_err(|_| Closed)??;
        // The end of the input is noticed by the next read, once the commands before it have run.
        while self.spare() > 0 && matches!(self.read_once().now_or_never(), Some(Ok(()))) {}
        self.reads.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    async fn read_once(&mut self) -> Result<(), Closed> {
        let spare = self.spare();
        self.framer.input.reserve_exact(spare);
        match self.stream.read_buf(&mut (&mut self.framer.input).limit(spare)).await {
            Ok(1..) => Ok(()),
            Ok(0) | Err(_) => Err(Closed),
        }
    }

    fn spare(&self) -> usize {
        self.room.bytes().saturating_sub(self.framer.input.len())
    }

    /// Call this when the client has filled the buffer.
    async fn grow(&mut self, session: &Session<'_>) -> Result<(), Error> {
        let is_one_command = self.spare() == 0;
        if session.is_authenticated() {
            self.room.try_grow_to(BUSY_BUFFER_BYTES);
        } else if is_one_command {
            return Err(Error::Redis("NOAUTH Authentication required, before any large command."));
        }
        if self.spare() == 0 {
            let largest = self.listener.serving.config.limits.body.bytes() + FREE_BYTES;
            self.room.grow_to(largest.min(2 * self.room.bytes()).max(self.room.bytes() + FREE_BYTES)).await?;
        }
        Ok(())
    }

    fn refuse(&self, session: &mut Session<'_>, error: FrameError) -> Closed {
        let metrics = &self.listener.serving.metrics;
        match error {
            FrameError::Http => metrics.deny(LISTENER, Denial::WrongProtocol, Some(session.peer), error),
            FrameError::LongWord | FrameError::LongCommand(_) => {
                metrics.refuse(Protocol::RESP, Reason::Limit, 1, error)
            }
            _ => metrics.refuse(Protocol::RESP, Reason::Malformed, 1, error),
        }
        session.close_with(&format_args!("ERR Protocol error: {error}"))
    }
}

/// Ends when the session has, or when the client has neither sent nor taken anything for `patience`.
async fn write_replies(
    mut stream: WriteHalf<impl AsyncRead + AsyncWrite>,
    mut chunks: UnboundedReceiver<Chunk>,
    reads: &AtomicU64,
    patience: Duration,
) -> Option<()> {
    while let Some(chunk) = chunks.recv().await {
        let mut unsent = chunk.bytes.as_slice();
        while !unsent.is_empty() {
            let reads_before = reads.load(Ordering::Relaxed);
            match timeout(patience, stream.write_buf(&mut unsent)).await {
                Ok(Ok(1..)) => {}
                Err(_) if reads.load(Ordering::Relaxed) > reads_before => {}
                _ => return None,
            }
        }
        timeout(patience, stream.flush()).await.ok()?.ok()?;
    }
    timeout(LINGER, stream.shutdown()).await.ok()?.ok()
}

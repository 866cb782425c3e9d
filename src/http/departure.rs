//! Notices that a client has left while its request is being answered.
//!
//! hyper can do that only for all requests or for none, and a write must go on without its sender.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// A client that only closes its sending side, as `nc` does, looks the same. It still gets an answer that takes less.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A connection that can be watched while hyper has it.
#[derive(Clone)]
pub struct Watched(Arc<Mutex<TcpStream>>);

impl Watched {
    pub fn new(stream: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    /// Without taking it.
    pub async fn next_byte(&self) -> Option<u8> {
        let mut byte = [0];
        let peeked = poll_fn(|context| self.0.lock().poll_peek(context, &mut ReadBuf::new(&mut byte))).await;
        (peeked.ok()? > 0).then_some(byte[0])
    }

    /// Ends once the client has closed the connection.
    pub async fn departure(self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let readiness = self.0.lock().ready(Interest::READABLE).now_or_never();
            if readiness.is_some_and(|ready| ready.map_or(true, |ready| ready.is_read_closed())) {
                return;
            }
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(context, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(context, bytes)
    }

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}

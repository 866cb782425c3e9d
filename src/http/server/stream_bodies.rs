//! The two bodies of an HTTP/2 stream, wrapped so that the server keeps track of them once it has passed them on.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

/// A request's body that outlives its route. Dropping a refused body unread would reset the stream, and some clients
/// would then never show why it was refused.
#[derive(Clone)]
pub struct SharedBody(Arc<Mutex<Incoming>>);

impl SharedBody {
    pub fn new(incoming: Incoming) -> Self {
        Self(Arc::new(Mutex::new(incoming)))
    }

    pub async fn discard_the_rest(mut self) {
        while let Some(Ok(_)) = self.frame().await {}
    }
}

impl HttpBody for SharedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        Pin::new(&mut *self.0.lock()).poll_frame(context)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}

/// A reply's body that tells when it has been sent. hyper takes all of a body at once, and holds its bytes for as long
/// as the client gives it no room to send them, so the bytes themselves must tell.
pub struct WatchedBody {
    body: Body,
    unsent: Arc<DropGuard>,
}

struct WatchedBytes {
    bytes: Bytes,
    _unsent: Arc<DropGuard>,
}

impl WatchedBody {
    /// `taken` is cancelled once the body and all its bytes have been dropped.
    pub fn wrap(body: Body, taken: &CancellationToken) -> Body {
        Body::new(Self { body, unsent: Arc::new(taken.clone().drop_guard()) })
    }
}

impl AsRef<[u8]> for WatchedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl HttpBody for WatchedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        let watch = |bytes| Bytes::from_owner(WatchedBytes { bytes, _unsent: self.unsent.clone() });
        polled.map_ok(|frame| frame.map_data(watch))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

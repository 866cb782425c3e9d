//! Cancels a read whose client has disconnected.
//!
//! hyper can do that only for all requests or for none, and a write must finish even if its sender has gone.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio_util::sync::CancellationToken;

use super::socket::WatchedSocket;

/// Where the client of a request waits for its answer.
#[derive(Clone)]
pub enum Asker {
    Socket(WatchedSocket),
    /// A stream of HTTP/2. The token is cancelled when the stream is reset, or its connection ends.
    Stream(CancellationToken),
}

impl Asker {
    async fn wait_for_disconnect(self) {
        match self {
            Self::Socket(socket) => socket.wait_for_disconnect().await,
            Self::Stream(abandoned) => abandoned.cancelled().await,
        }
    }
}

/// Marks a response that nobody waits for. The server ends the connection rather than send it.
#[derive(Clone)]
pub struct Disconnected;

pub async fn cancel_on_disconnect(request: Request, next: Next) -> Response {
    let Some(asker) = request.extensions().get::<Asker>().cloned() else { return next.run(request).await };
    tokio::select! {
        biased;
        response = next.run(request) => response,
        () = asker.wait_for_disconnect() => {
            let mut response = ().into_response();
            response.extensions_mut().insert(Disconnected);
            response
        }
    }
}

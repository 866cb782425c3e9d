//! Accepts connections, with TLS if it is on, and finds out which version of HTTP each one speaks.

mod http1;
mod http2;
mod stream_bodies;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::socket::WatchedSocket;
use crate::access::ALPN_HTTP_2;
use crate::net::{Client, Serving, Transport};
use crate::telemetry::Denial;

/// Bounds a request's headers, and in HTTP/1.1 what each connection buffers.
const MAX_HEADER_BYTES: usize = 32 << 10;
/// Without TLS, a client of HTTP/2 starts with this method, which is reserved for that.
const HTTP_2_START: &[u8] = b"PRI ";
/// How long a client gets to read its reply before a connection or a stream with unread input is closed.
const LINGER: Duration = Duration::from_secs(2);
const TOO_MANY_CONNECTIONS_REPLY: &str = "\
    HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
    content-type: application/json\r\ncontent-length: 39\r\n\r\n\
    {\"error\":\"limits.connections are open\"}";
const NOT_TLS_REPLY: &str = "\
    HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\
    content-type: application/json\r\ncontent-length: 47\r\n\r\n\
    {\"error\":\"this port expects TLS: use https://\"}";

struct Connection {
    serving: Serving,
    routes: TowerToHyperService<Router>,
    socket: WatchedSocket,
    peer: SocketAddr,
}

pub async fn run(serving: Serving, listener: TcpListener, routes: Router) {
    // A TLS client could not read a reply in plain text.
    let busy_reply = if serving.access.tls().is_some() { "" } else { TOO_MANY_CONNECTIONS_REPLY };
    // In HTTP/1.1, `limits.connections` also limits the open requests. HTTP/2 needs a count of its own for that.
    let http2_room = Arc::new(Semaphore::new(serving.config.limits.connections.get().min(Semaphore::MAX_PERMITS)));
    let connect = |client| Connection::new(&serving, &routes, client).serve(http2_room.clone());
    // HTTP checks tokens, so `auth.allowed_networks` does not apply to it.
    let is_allowed = |_| true;
    serving.accept("http", listener, busy_reply.as_bytes(), is_allowed, connect).await;
}

impl Connection {
    fn new(serving: &Serving, routes: &Router, Client { stream, peer, .. }: Client) -> Self {
        _ = stream.set_nodelay(true);
        // Ends the connection of a client that does not take its reply.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(serving.config.limits.client_timeout.get()));
        let routes = TowerToHyperService::new(routes.clone());
        Self { serving: serving.clone(), routes, socket: WatchedSocket::new(stream), peer }
    }

    async fn serve(self, http2_room: Arc<Semaphore>) {
        let stop = &self.serving.stop;
        let client_timeout = self.serving.config.limits.client_timeout.get();
        let mut socket = self.socket.clone();
        if let Some(tls) = self.serving.access.tls() {
            let handshake = timeout(client_timeout, self.accept_tls(&tls));
            if let Some(Ok(Some(mut secured))) = stop.run_until_cancelled(handshake).await {
                let is_http2 = secured.get_ref().1.alpn_protocol() == Some(ALPN_HTTP_2);
                self.serve_requests(&mut secured, is_http2, &http2_room).await;
                _ = timeout(client_timeout, secured.shutdown()).await;
            }
        } else {
            let first_bytes = timeout(client_timeout, self.socket.starts_with(HTTP_2_START));
            if let Some(Ok(is_http2)) = stop.run_until_cancelled(first_bytes).await {
                self.serve_requests(&mut socket, is_http2, &http2_room).await;
            }
        }
        // Closing with a refused body unread would reset the connection, and the client would never see why.
        _ = socket.shutdown().await;
        _ = stop.run_until_cancelled(timeout(LINGER, copy(&mut socket, &mut sink()))).await;
    }

    async fn serve_requests(&self, transport: &mut dyn Transport, is_http2: bool, http2_room: &Arc<Semaphore>) {
        if is_http2 {
            // In a box, its state takes no memory from the connections that speak HTTP/1.1.
            Box::pin(http2::serve(self, transport, http2_room)).await;
        } else {
            http1::serve(self, transport).await;
        }
    }

    async fn accept_tls(&self, tls: &TlsAcceptor) -> Option<TlsStream<WatchedSocket>> {
        let deny = |cause: String| self.serving.metrics.deny("http", Denial::Tls, Some(self.peer), cause);
        let mut socket = self.socket.clone();
        // A load balancer's health check connects and sends nothing, which is no reason to log.
        let first_byte = socket.peek_byte().await?;
        // An HTTP method starts with a capital letter, and a TLS record never does.
        if first_byte.is_ascii_uppercase() {
            deny("plain HTTP came to a port that expects TLS".into());
            _ = socket.write_all(NOT_TLS_REPLY.as_bytes()).await;
            return None;
        }
        tls.accept(socket).await.inspect_err(|error| deny(format!("the TLS handshake failed: {error}"))).ok()
    }
}

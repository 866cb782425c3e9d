//! Runs HTTP/1.1 on each connection, with TLS if it is on and the timeouts that axum's own server lacks.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::disconnect::Disconnected;
use super::socket::WatchedSocket;
use crate::net::{Client, Serving};
use crate::telemetry::Denial;

/// Bounds a request's headers, and what each connection buffers.
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// How long a client gets to read its reply before a connection with unread input is closed.
const LINGER: Duration = Duration::from_secs(2);
const TOO_MANY_CONNECTIONS_REPLY: &str = "\
    HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
    content-type: application/json\r\ncontent-length: 39\r\n\r\n\
    {\"error\":\"limits.connections are open\"}";
const NOT_TLS_REPLY: &str = "\
    HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\
    content-type: application/json\r\ncontent-length: 47\r\n\r\n\
    {\"error\":\"this port expects TLS: use https://\"}";

pub async fn run(serving: Serving, listener: TcpListener, routes: Router) {
    // A TLS client could not read a reply in plain text.
    let busy_reply = if serving.access.tls().is_some() { "" } else { TOO_MANY_CONNECTIONS_REPLY };
    let connect = |client: Client| serve_connection(serving.clone(), client.stream, client.peer, routes.clone());
    // HTTP checks tokens, so `auth.allowed_networks` does not apply to it.
    let is_allowed = |_| true;
    serving.accept("http", listener, busy_reply.as_bytes(), is_allowed, connect).await;
}

async fn serve_connection(serving: Serving, stream: TcpStream, peer: SocketAddr, routes: Router) {
    let client_timeout = serving.config.limits.client_timeout.get();
    _ = stream.set_nodelay(true);
    // Ends the connection of a client that does not take its reply.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(client_timeout));
    let mut stream = WatchedSocket::new(stream);
    if let Some(tls) = serving.access.tls() {
        let handshake = timeout(client_timeout, accept_tls(&serving, &tls, stream.clone(), peer));
        if let Some(Ok(Some(mut secured))) = serving.stop.run_until_cancelled(handshake).await {
            serve_requests(&serving, &mut secured, &stream, peer, routes).await;
            _ = timeout(client_timeout, secured.shutdown()).await;
        }
    } else {
        serve_requests(&serving, stream.clone(), &stream, peer, routes).await;
    }
    // Closing with a refused body unread would reset the connection, and the client would never see why.
    _ = stream.shutdown().await;
    _ = serving.stop.run_until_cancelled(timeout(LINGER, copy(&mut stream, &mut sink()))).await;
}

async fn accept_tls(
    serving: &Serving,
    tls: &TlsAcceptor,
    mut stream: WatchedSocket,
    peer: SocketAddr,
) -> Option<TlsStream<WatchedSocket>> {
    let deny = |cause: String| serving.metrics.deny("http", Denial::Tls, Some(peer), cause);
    // A load balancer's health check connects and sends nothing, which is no reason to log.
    let first_byte = stream.peek_byte().await?;
    // An HTTP method starts with a capital letter, and a TLS record never does.
    if first_byte.is_ascii_uppercase() {
        deny("plain HTTP came to a port that expects TLS".into());
        _ = stream.write_all(NOT_TLS_REPLY.as_bytes()).await;
        return None;
    }
    tls.accept(stream).await.inspect_err(|error| deny(format!("the TLS handshake failed: {error}"))).ok()
}

/// Answers requests until the connection ends. `stream` is `socket` itself, or TLS over it.
async fn serve_requests(
    serving: &Serving,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    socket: &WatchedSocket,
    peer: SocketAddr,
    routes: Router,
) {
    let routes = TowerToHyperService::new(routes);
    let answer = service_fn(|mut request| {
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(socket.clone());
        socket.begin_answer();
        let answer = routes.call(request);
        let socket = socket.clone();
        async move {
            let Ok(response) = answer.await;
            socket.end_answer();
            if response.extensions().get::<Disconnected>().is_some() {
                return Err(io::Error::from(ErrorKind::ConnectionAborted));
            }
            Ok(response)
        }
    });
    let limits = &serving.config.limits;
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).max_buf_size(MAX_BUFFER_BYTES);
    // Without this, a client that closes before its reply would cancel its write part-way, with nothing counted.
    server.half_close(true);
    // This timer starts when the last reply has been sent, so it is the limit on idling.
    server.header_read_timeout(limits.http_idle.get());
    let mut connection = pin!(server.serve_connection(TokioIo::new(stream), answer));
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = socket.wait_for_header_timeout(limits.client_timeout.get()) => {}
        () = serving.stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}

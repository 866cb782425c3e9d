//! Runs HTTP/1.1 on each connection, with the timeouts that axum's own server lacks.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};

use crate::net::Serving;

/// Bounds a request's headers, and what each connection buffers.
const BUFFER_BYTES: usize = 32 << 10;
const LINGER: Duration = Duration::from_secs(2);
const TOO_MANY: &str = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
                        content-type: application/json\r\ncontent-length: 39\r\n\r\n\
                        {\"error\":\"limits.connections are open\"}";

pub async fn run(serving: Serving, listener: TcpListener, routes: Router) {
    serving
        .accept("http", listener, TOO_MANY.as_bytes(), |stream| converse(serving.clone(), stream, routes.clone()))
        .await;
}

async fn converse(serving: Serving, mut stream: TcpStream, routes: Router) {
    let patience = serving.config.limits.client_timeout.get();
    _ = stream.set_nodelay(true);
    // Ends the connection of a client that does not take its reply.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(patience));
    {
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(server.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes)));
        if serving.stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
    // Closing with a refused body unread would reset the connection, and the client would never see why.
    _ = stream.shutdown().await;
    _ = serving.stop.run_until_cancelled(tokio::time::timeout(LINGER, copy(&mut stream, &mut sink()))).await;
}

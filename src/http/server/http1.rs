//! Runs HTTP/1.1 on a connection, with the timeouts that axum's own server lacks.

use std::io::{self, ErrorKind};
use std::pin::pin;

use hyper::server::conn::http1::Builder;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};

use super::{Connection, MAX_HEADER_BYTES, Transport};
use crate::http::disconnect::{Asker, Disconnected};

/// Answers requests until the connection ends.
pub(super) async fn serve(Connection { serving, routes, socket, peer }: &Connection, transport: &mut dyn Transport) {
    let answer = service_fn(|mut request| {
        request.extensions_mut().insert(*peer);
        request.extensions_mut().insert(Asker::Socket(socket.clone()));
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
    let mut server = Builder::new();
    server.timer(TokioTimer::new()).max_buf_size(MAX_HEADER_BYTES);
    // Without this, a client that closes before its reply would cancel its write part-way, with nothing counted.
    server.half_close(true);
    // This timer starts when the last reply has been sent, so it is the limit on idling.
    server.header_read_timeout(limits.http_idle.get());
    let mut connection = pin!(server.serve_connection(TokioIo::new(transport), answer));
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

//! Runs HTTP/2 on a connection, within the same limits as HTTP/1.1.
//!
//! Each request is answered by a task of its own. hyper drops a request whose stream is reset, and a write must finish
//! even if its sender has gone.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::header::HOST;
use axum::http::{HeaderValue, Request};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::stream_bodies::{SharedBody, WatchedBody};
use super::{Connection, LINGER, MAX_HEADER_BYTES, Transport};
use crate::http::ApiError;
use crate::http::disconnect::Asker;

/// The least that RFC 9113 recommends.
const MAX_STREAMS: u32 = 100;
/// How much a client may send ahead of what has been read, and so charged to `limits.bodies`.
const WINDOW_BYTES: u32 = 256 << 10;
/// How long a connection with no request stays open after GOAWAY, for a request that was already on its way.
const GOAWAY_GRACE: Duration = Duration::from_secs(1);

/// What the requests of one connection tell it.
#[derive(Clone, Default)]
struct Activity {
    open_requests: watch::Sender<usize>,
    /// Cancelled if the client does not take a reply in time.
    stalled: CancellationToken,
}

impl Activity {
    /// Returns once no request has been open for `span`.
    async fn wait_for_idling(&self, span: Duration) {
        let mut open = self.open_requests.subscribe();
        loop {
            _ = open.wait_for(|&count| count == 0).await;
            if timeout(span, open.changed()).await.is_err() {
                return;
            }
        }
    }
}

/// Answers requests until the connection ends. `room` has a permit for each request that may be open, on all
/// connections together.
pub(super) async fn serve(connection: &Connection, transport: &mut dyn Transport, room: &Arc<Semaphore>) {
    let serving = &connection.serving;
    let limits = &serving.config.limits;
    let activity = Activity::default();
    let answer = service_fn(|request| start_answer(connection, &activity, room, request));

    let mut server = Builder::new(TokioExecutor::new());
    server.timer(TokioTimer::new()).max_header_list_size(MAX_HEADER_BYTES as u32).max_concurrent_streams(MAX_STREAMS);
    server.initial_connection_window_size(WINDOW_BYTES).initial_stream_window_size(WINDOW_BYTES);
    // A client cannot answer a ping in the middle of a request's headers, so this is also the limit on sending those.
    let half_timeout = limits.client_timeout.get() / 2;
    server.keep_alive_interval(half_timeout).keep_alive_timeout(half_timeout);

    let mut running = pin!(server.serve_connection(TokioIo::new(transport), answer));
    let idling = async {
        let mut open = activity.open_requests.subscribe();
        // As in HTTP/1.1, a connection may idle only after its first request.
        if timeout(limits.client_timeout.get(), open.changed()).await.is_ok() {
            activity.wait_for_idling(limits.http_idle.get()).await;
        }
    };
    tokio::select! {
        _ = running.as_mut() => return,
        () = activity.stalled.cancelled() => return,
        _ = serving.stop.run_until_cancelled(idling) => running.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = running => {}
        () = activity.stalled.cancelled() => {}
        () = activity.wait_for_idling(GOAWAY_GRACE) => {}
    }
}

/// Starts the task that answers `request`. Dropping the returned future tells that task that nobody waits for it.
fn start_answer(
    Connection { serving, routes, peer, .. }: &Connection,
    activity: &Activity,
    room: &Arc<Semaphore>,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response, oneshot::error::RecvError>> + use<> {
    let abandoned = CancellationToken::new();
    request.extensions_mut().insert(*peer);
    request.extensions_mut().insert(Asker::Stream(abandoned.clone()));
    copy_authority_to_host(&mut request);

    let (reply, replied) = oneshot::channel();
    if let Ok(permit) = room.clone().try_acquire_owned() {
        let request = request.map(SharedBody::new);
        let request_body = request.body().clone();
        let answer = routes.call(request);
        let activity = activity.clone();
        let client_timeout = serving.config.limits.client_timeout.get();
        activity.open_requests.send_modify(|count| *count += 1);
        serving.tasks.spawn(async move {
            let Ok(response) = answer.await;
            let taken = CancellationToken::new();
            _ = reply.send(response.map(|body| WatchedBody::wrap(body, &taken)));
            _ = timeout(LINGER, request_body.discard_the_rest()).await;
            if timeout(client_timeout, taken.cancelled()).await.is_err() {
                activity.stalled.cancel();
            }
            activity.open_requests.send_modify(|count| *count -= 1);
            drop(permit);
        });
    } else {
        serving.metrics.connections_refused.with_label_values(&["http"]).inc();
        _ = reply.send(ApiError::unavailable("as many requests are open as limits.connections").into_response());
    }
    let abandon_on_drop = abandoned.drop_guard();
    async move {
        let _abandon_on_drop = abandon_on_drop;
        replied.await
    }
}

/// HTTP/2 names the host in the URI, and the checks on browsers read the Host header.
fn copy_authority_to_host(request: &mut Request<Incoming>) {
    if let Some(Ok(host)) = request.uri().authority().map(|authority| HeaderValue::from_str(authority.as_str())) {
        request.headers_mut().insert(HOST, host);
    }
}

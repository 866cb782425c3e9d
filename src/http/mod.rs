//! The HTTP interface. docs/reference/http.md describes each route.
//!
//! A route needs the token scope of the router that declares it: `open_routes`, `write_routes` or `read_routes`.
//! The last of these also takes the cookie of a session.
//! It reads through a [`Caller`], which sees only what the token's team may see.

mod body;
mod browser;
mod caller;
mod cookie;
mod disconnect;
mod error;
mod error_shape;
mod events;
mod explorer;
mod exposition;
mod grpc;
mod guard;
mod influx;
mod influx_v3;
mod names;
mod otlp;
mod parameters;
mod prometheus;
mod promql;
mod read;
mod reply;
mod server;
mod session;
mod socket;
mod status;
mod window;
mod write;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use caller::{Caller, QueryGate};
use error::ApiError;
use guard::Need;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::ingest::{EventIntake, Ingest};
use crate::net::Serving;
use crate::query::{Cache, QueryService};
use crate::quota::Counters;
use crate::storage::{Store, StoreConnector};

/// The memory for query results that slow clients have yet to take.
const REPLY_BUDGET_BYTES: usize = 128 << 20;

struct Api {
    serving: Serving,
    ingest: Arc<Ingest>,
    events: EventIntake,
    store: Store,
    /// Sessions have connections of their own, so that checking one never waits behind a large read.
    sessions: StoreConnector,
    sign_ins: Counters,
    queries: QueryGate,
    cache: Option<Cache<ApiError>>,
    /// One permit for each byte of `limits.bodies`.
    body_budget: Arc<Semaphore>,
    /// One permit for each byte of [`REPLY_BUDGET_BYTES`].
    reply_budget: Arc<Semaphore>,
    remote_reads: Semaphore,
    influx_names: influx::Catalog,
}

type Shared = State<Arc<Api>>;
type Routes = Router<Arc<Api>>;

pub async fn serve(serving: Serving, listener: TcpListener, ingest: Arc<Ingest>, queries: QueryService, store: Store) {
    let api = Arc::new(Api {
        serving: serving.clone(),
        ingest,
        events: EventIntake::new(&store),
        store: store.clone(),
        sessions: StoreConnector::new(&store),
        sign_ins: Counters::new(&store),
        queries: QueryGate::new(queries),
        cache: Cache::new(&serving.config, &serving.metrics, &store),
        body_budget: Arc::new(Semaphore::new(serving.config.limits.bodies.bytes())),
        reply_budget: Arc::new(Semaphore::new(REPLY_BUDGET_BYTES)),
        remote_reads: Semaphore::new(prometheus::MAX_CONCURRENT_READS),
        influx_names: influx::Catalog::default(),
    });
    server::run(serving, listener, router(api)).await;
}

/// A request passes the browser check, then the token check of its router, and then reaches its handler.
/// An error from any of them then gets the shape that the client reads.
fn router(api: Arc<Api>) -> Router {
    open_routes(&api)
        .merge(write_routes(&api))
        .merge(read_routes(&api))
        .merge(login_routes(&api))
        .merge(unknown_routes(&api))
        .layer(from_fn_with_state(api.serving.clone(), browser::refuse_other_sites))
        .layer(from_fn(error_shape::reshape_errors))
        .with_state(api)
}

/// The routes that need no token: those for probes and scrapers, and those that a browser needs in order to sign in.
fn open_routes(api: &Arc<Api>) -> Routes {
    let routes = Router::new()
        .route("/health", get(status::health))
        .route("/ready", get(status::ready))
        .route("/metrics", get(status::metrics))
        .route("/ping", get(influx::ping))
        .route("/", get(explorer::page))
        .route("/explorer/{file}", get(explorer::file))
        .route("/v1/session", post(session::sign_in).delete(session::sign_out));
    with_common_handling(api, routes)
}

/// The routes that need a token with the write scope.
fn write_routes(api: &Arc<Api>) -> Routes {
    let pushgateway = post(exposition::push).put(exposition::push).delete(exposition::delete_group);
    let routes = Router::new()
        .route("/v1/samples", post(write::samples))
        .route("/write", post(write::lines))
        .route("/api/v2/write", post(write::lines))
        .route("/api/v3/write_lp", post(influx_v3::write))
        .route("/api/v1/write", post(prometheus::write))
        .route("/api/v1/prom/write", post(prometheus::write))
        .route("/api/v1/import", post(write::import).put(write::import))
        .route("/api/v1/import/prometheus", post(exposition::import).put(exposition::import))
        .route("/api/v1/import/prometheus/metrics/{*key}", pushgateway.clone())
        .route("/metrics/{*key}", pushgateway)
        .route("/v1/metrics", post(otlp::export))
        .route("/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", post(otlp::export_over_grpc))
        // These read no points. They answer the handshakes that Influx clients make before they write.
        .route("/query", get(influx::v1::query).post(influx::v1::query))
        .route("/api/v2/orgs", get(influx::v2::list_orgs))
        .route("/api/v2/buckets", get(influx::v2::list_buckets).post(influx::v2::create_bucket))
        .route("/api/v2/buckets/{id}", get(influx::v2::bucket).patch(influx::v2::bucket));
    // Only one router may answer a path's wrong methods, and for this path `read_routes` does.
    let events = measured(api, Router::new().route("/v1/events", post(events::post)));
    guard::require(api, Need::Write, with_common_handling(api, routes).merge(events))
}

/// The routes that need a token with the read scope, or a session.
fn read_routes(api: &Arc<Api>) -> Routes {
    let routes = Router::new()
        .route("/api/v1/read", post(prometheus::read))
        .route("/api/v1/prom/read", post(prometheus::read))
        .route("/api/v1/query", get(promql::queries::instant).post(promql::queries::instant))
        .route("/api/v1/query_range", get(promql::queries::range).post(promql::queries::range))
        .route("/api/v1/format_query", get(promql::queries::format).post(promql::queries::format))
        .route("/api/v1/series", get(promql::listings::series).post(promql::listings::series))
        .route("/api/v1/labels", get(promql::listings::labels).post(promql::listings::labels))
        .route("/api/v1/label/{name}/values", get(promql::listings::values).post(promql::listings::values))
        .route("/api/v1/metadata", get(promql::listings::metadata).post(promql::listings::metadata))
        .route("/api/v1/status/buildinfo", get(promql::status::build).post(promql::status::build))
        .route("/api/v1/status/tsdb", get(promql::status::tsdb).post(promql::status::tsdb))
        .route("/api/v1/rules", get(promql::status::rules).post(promql::status::rules))
        .route("/api/v1/query_exemplars", get(promql::status::exemplars).post(promql::status::exemplars))
        .route("/v1/query", get(read::points))
        .route("/v1/latest", get(read::latest))
        .route("/v1/top", get(read::top))
        .route("/v1/series", get(read::series))
        .route("/v1/names/metrics", get(names::metrics))
        .route("/v1/names/fields", get(names::fields))
        .route("/v1/names/labels", get(names::labels))
        .route("/v1/names/values", get(names::values))
        .route("/v1/events", get(events::list))
        .route("/v1/status", get(status::summary));
    let routes = with_common_handling(api, routes).layer(from_fn(disconnect::cancel_on_disconnect));
    guard::require(api, Need::Read, routes)
}

/// A session will not do here, or it could outlive its end by beginning others.
fn login_routes(api: &Arc<Api>) -> Routes {
    let routes = Router::new().route("/v1/login", post(session::issue_code));
    guard::require(api, Need::ReadToken, with_common_handling(api, routes))
}

/// Any known token will do here, so that a client with a misspelt path hears of that, and not of a missing scope.
fn unknown_routes(api: &Arc<Api>) -> Routes {
    let routes = with_common_handling(api, Router::new().fallback(no_such_route));
    guard::require(api, Need::Anything, routes)
}

/// Answers a wrong method in JSON, and measures each request.
fn with_common_handling(api: &Arc<Api>, routes: Routes) -> Routes {
    measured(api, routes.method_not_allowed_fallback(wrong_method))
}

fn measured(api: &Arc<Api>, routes: Routes) -> Routes {
    routes.layer(from_fn_with_state(api.clone(), measure))
}

async fn no_such_route() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "no such route: samples go to /v1/samples or /write")
}

async fn wrong_method() -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method for this route")
}

async fn measure(State(api): Shared, request: Request, next: Next) -> Response {
    let start = Instant::now();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let status = response.status();
    let labels = [route.as_ref().map_or("other", MatchedPath::as_str), status.as_str()];
    api.serving.metrics.request_duration.with_label_values(&labels).observe(start.elapsed().as_secs_f64());
    response
}

//! The daemon's own metrics. Their names are a public interface: docs/reference/metrics.md lists them.

use std::fmt::Display;
use std::net::SocketAddr;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use super::Throttle;
use crate::model::Reason;

const DURATION_BUCKETS: &[f64] = &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0];
const POINT_BUCKETS: &[f64] = &[1.0, 10.0, 100.0, 1_000.0, 10_000.0, 100_000.0];
/// These run from a second to a year.
const AGE_BUCKETS: &[f64] = &[1.0, 10.0, 60.0, 600.0, 3_600.0, 10_800.0, 43_200.0, 86_400.0, 604_800.0, 31_557_600.0];

/// The way by which points came in: the `protocol` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protocol(pub &'static str);

impl Protocol {
    pub const JSON: Self = Self("json");
    pub const JSON_IMPORT: Self = Self("json_import");
    pub const LINE_HTTP: Self = Self("line_http");
    pub const LINE_TCP: Self = Self("line_tcp");
    pub const LINE_UDP: Self = Self("line_udp");
    pub const GRAPHITE: Self = Self("graphite");
    pub const STATSD: Self = Self("statsd");
    pub const REMOTE_WRITE: Self = Self("remote_write");
    pub const PROMETHEUS_TEXT: Self = Self("prometheus_text");
    pub const PUSHGATEWAY: Self = Self("pushgateway");
    pub const OTLP: Self = Self("otlp");
    pub const RESP: Self = Self("resp");
    /// Events, each of which counts as one point.
    pub const EVENTS: Self = Self("events");
    /// Points that were replayed from the spool.
    pub const SPOOL: Self = Self("spool");

    const ALL: &[Self] = &[
        Self::JSON,
        Self::JSON_IMPORT,
        Self::LINE_HTTP,
        Self::LINE_TCP,
        Self::LINE_UDP,
        Self::GRAPHITE,
        Self::STATSD,
        Self::REMOTE_WRITE,
        Self::PROMETHEUS_TEXT,
        Self::PUSHGATEWAY,
        Self::OTLP,
        Self::RESP,
        Self::EVENTS,
        Self::SPOOL,
    ];
}

/// Why a client was turned away before anything of its input was read.
#[derive(Clone, Copy)]
pub enum Denial {
    NoToken,
    WrongToken,
    Scope,
    Network,
    Tls,
    /// A browser sent it on behalf of another site's page.
    CrossSite,
    /// A browser reached the daemon under a name that may be another site's.
    ForeignHost,
    /// HTTP came to a port for lines.
    WrongProtocol,
    /// A code for signing in was useless, or came after too many wrong ones.
    WrongCode,
}

/// The `reason` label of each [`Denial`], in the enum's order.
const DENIAL_LABELS: [&str; 9] = [
    "no_token",
    "wrong_token",
    "scope",
    "network",
    "tls",
    "cross_site",
    "foreign_host",
    "wrong_protocol",
    "wrong_code",
];

const RELABEL_REASON: &str = "relabel";

pub struct Metrics {
    registry: Registry,
    refused: IntCounterVec,
    refusal_logs: [Throttle; Reason::ALL.len()],
    pub accepted: IntCounterVec,
    pub stored: IntCounterVec,
    pub spooled: IntCounterVec,
    pub corrected: IntCounterVec,
    dropped: IntCounterVec,
    drop_log: Throttle,
    pub resent: IntCounter,
    pub lost: IntCounter,
    pub exemplars_dropped: IntCounter,
    pub histograms_lowered: IntCounter,
    pub clock_skew: Histogram,
    pub point_lag: Histogram,
    pub queue_bytes: IntGauge,
    pub queue_points: IntGauge,
    pub batch_points: Histogram,
    pub flush_duration: Histogram,
    pub request_duration: HistogramVec,
    pub connections: IntGaugeVec,
    pub connections_refused: IntCounterVec,
    denied: IntCounterVec,
    denial_logs: [Throttle; DENIAL_LABELS.len()],
    pub reload_failing: IntGaugeVec,
    pub quota_unchecked: IntCounter,
    pub udp_dropped: IntCounter,
    pub spool_bytes: IntGauge,
    pub spool_max_bytes: IntGauge,
    pub spool_damaged: IntCounter,
    pub job_lag: IntGaugeVec,
    pub job_backlog: IntGaugeVec,
    pub job_failures: IntCounterVec,
    pub archive_written: IntCounter,
    pub archive_read: IntCounter,
    pub archive_skipped: IntCounter,
    pub query_cache: IntCounterVec,
    pub redis_up: IntGauge,
    pub redis_errors: IntCounterVec,
    pub redis_memory_used: IntGaugeVec,
    pub redis_memory_max: IntGaugeVec,
    pub redis_memory_limit: IntGaugeVec,
    pub redis_evicted: IntCounterVec,
    pub redis_eviction_risk: IntGaugeVec,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> prometheus::Result<C> {
    let collector = made?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("tidegate".into()), None)?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let counters =
            |name, labels: &[_], help| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help| register(&registry, IntGauge::new(name, help));
        let gauges = |name, label, help| register(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let options = |name, buckets: &[f64], help| HistogramOpts::new(name, help).buckets(buckets.into());
        let histogram = |name, buckets, help| register(&registry, Histogram::with_opts(options(name, buckets, help)));
        let requests =
            options("http_request_duration_seconds", DURATION_BUCKETS, "Time taken to answer an HTTP request.");

        let metrics = Self {
            refusal_logs: Default::default(),
            refused: counters("points_refused_total", &["protocol", "reason"], "Points refused or lost.")?,
            accepted: counters("points_accepted_total", &["protocol"], "Points let into the queue.")?,
            stored: counters("points_stored_total", &["protocol"], "Points that Redis has confirmed.")?,
            spooled: counters("points_spooled_total", &["protocol"], "Points written to the spool.")?,
            corrected: counters("points_corrected_total", &["protocol"], "Points moved to the server's time.")?,
            dropped: counters("points_dropped_total", &["protocol", "reason"], "Points that a rule asked to drop.")?,
            drop_log: Throttle::default(),
            resent: counter("points_resent_total", "Points sent again, as Redis lacked them after confirming them.")?,
            lost: counter("points_lost_total", "Points that Redis confirmed and lost, and that could not be resent.")?,
            exemplars_dropped: counter("exemplars_dropped_total", "Exemplars, which are not stored.")?,
            histograms_lowered: counter("histograms_lowered_total", "Histograms stored at a lower resolution.")?,
            clock_skew: histogram("clock_skew_seconds", AGE_BUCKETS, "How far a wrong timestamp was from now.")?,
            point_lag: histogram("point_lag_seconds", AGE_BUCKETS, "Age on arrival of points kept as sent.")?,
            queue_bytes: gauge("queue_bytes", "Memory held by points that wait for Redis.")?,
            queue_points: gauge("queue_points", "Points that wait for Redis.")?,
            batch_points: histogram("batch_points", POINT_BUCKETS, "Points in one flush.")?,
            flush_duration: histogram(
                "flush_duration_seconds",
                DURATION_BUCKETS,
                "Time that Redis took over one flush.",
            )?,
            request_duration: register(&registry, HistogramVec::new(requests, &["route", "status"]))?,
            connections: gauges("connections", "listener", "Open client connections.")?,
            connections_refused: counters("connections_refused_total", &["listener"], "Connections past the limit.")?,
            denied: counters("access_denied_total", &["listener", "reason"], "Clients that were turned away.")?,
            denial_logs: Default::default(),
            reload_failing: gauges("reload_failing", "setting", "Whether a changed file cannot be used.")?,
            quota_unchecked: counter("quota_unchecked_total", "Checks of a quota that Redis did not answer.")?,
            udp_dropped: counter("udp_dropped_datagrams_total", "Datagrams that the kernel had no room for.")?,
            spool_bytes: gauge("spool_bytes", "Size of the spool.")?,
            spool_max_bytes: gauge("spool_max_bytes", "The most that the spool may hold; 0 without one.")?,
            spool_damaged: counter("spool_damaged_records_total", "Spool records that could not be read.")?,
            job_lag: gauges("job_lag_seconds", "task", "How long the oldest work has been due.")?,
            job_backlog: gauges("job_backlog", "task", "Work that is due: journals, steps or days.")?,
            job_failures: counters("job_failures_total", &["task"], "Steps of background work that failed.")?,
            archive_written: counter("archive_written_bytes_total", "Size of the files put into the archive.")?,
            archive_read: counter("archive_read_bytes_total", "Bytes fetched from the archive.")?,
            archive_skipped: counter("archive_skipped_total", "Lookups that had to do without the archive.")?,
            query_cache: counters("query_cache_total", &["outcome"], "Queries that the cache had, or had not.")?,
            redis_up: gauge("redis_up", "Whether Redis takes writes.")?,
            redis_errors: counters("redis_errors_total", &["kind"], "Failed calls to Redis.")?,
            redis_memory_used: gauges("redis_memory_used_bytes", "node", "Redis's used_memory.")?,
            redis_memory_max: gauges("redis_memory_max_bytes", "node", "Redis's maxmemory; 0 for no limit.")?,
            redis_memory_limit: gauges("redis_memory_limit_bytes", "node", "storage.max_memory; 0 if unknown.")?,
            redis_evicted: counters("redis_evicted_keys_total", &["node"], "Keys that Redis has evicted.")?,
            redis_eviction_risk: gauges("redis_eviction_risk", "node", "Whether Redis is set to evict keys.")?,
            registry: registry.clone(),
        };
        metrics.start_counters_at_zero();
        Ok(metrics)
    }

    /// A counter that first appears with a value is invisible to Prometheus's `rate()`.
    fn start_counters_at_zero(&self) {
        for Protocol(protocol) in Protocol::ALL {
            for counter in [&self.accepted, &self.stored, &self.spooled, &self.corrected] {
                counter.with_label_values(&[protocol]);
            }
            self.dropped.with_label_values(&[*protocol, RELABEL_REASON]);
            for reason in Reason::ALL {
                self.refused.with_label_values(&[*protocol, reason.as_str()]);
            }
        }
        self.denied.with_label_values(&["http", DENIAL_LABELS[Denial::WrongToken as usize]]);
    }

    /// Counts points that were refused or lost, and logs why at a bounded rate.
    pub fn refuse(&self, Protocol(protocol): Protocol, reason: Reason, points: usize, cause: impl Display) {
        self.refused.with_label_values(&[protocol, reason.as_str()]).inc_by(points as u64);
        if let Some(suppressed) = self.refusal_logs[reason as usize].allow() {
            tracing::warn!(protocol, reason = reason.as_str(), points, suppressed, "refused: {cause}");
        }
    }

    /// Counts points that the relabelling rules dropped. That was asked for, so it is no refusal and no warning.
    pub fn count_dropped(&self, Protocol(protocol): Protocol, points: usize) {
        self.dropped.with_label_values(&[protocol, RELABEL_REASON]).inc_by(points as u64);
        if let Some(suppressed) = self.drop_log.allow() {
            tracing::debug!(protocol, points, suppressed, "dropped by ingest.relabel_file");
        }
    }

    /// Counts a request, connection or datagram that was turned away, and logs why at a bounded rate.
    pub fn deny(&self, listener: &str, denial: Denial, peer: Option<SocketAddr>, cause: impl Display) {
        let reason = DENIAL_LABELS[denial as usize];
        self.denied.with_label_values(&[listener, reason]).inc();
        if let Some(suppressed) = self.denial_logs[denial as usize].allow() {
            tracing::warn!(listener, reason, peer = peer.map(tracing::field::display), suppressed, "denied: {cause}");
        }
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

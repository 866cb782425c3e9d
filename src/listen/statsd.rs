//! StatsD over UDP: events are added up, and the totals stored at each interval and when the daemon stops.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;

use super::udp;
use crate::ingest::statsd::Aggregator;
use crate::ingest::{Delivery, Ingest, Origin};
use crate::model::{Reason, time};
use crate::net::Serving;
use crate::protocol::statsd::{Dialect, events};
use crate::telemetry::{Metrics, Protocol};

pub async fn serve_statsd(serving: Serving, socket: UdpSocket, ingest: Arc<Ingest>) {
    let settings = &serving.config.statsd;
    let aggregator = Arc::new(Mutex::new(Aggregator::new(settings.max_memory.bytes())));
    let handle = {
        let aggregator = aggregator.clone();
        let metrics = serving.metrics.clone();
        let dialect = settings.dialect;
        async move |datagram: &[u8]| add_events(datagram, dialect, &aggregator, &metrics)
    };
    let all_received = CancellationToken::new();
    let receive = async {
        udp::receive(&serving, "statsd.udp", socket, handle).await;
        all_received.cancel();
    };
    tokio::join!(receive, store_totals(&serving, &aggregator, &ingest, &all_received));
}

fn add_events(datagram: &[u8], dialect: Dialect, aggregator: &Mutex<Aggregator>, metrics: &Metrics) {
    for event in events(datagram, dialect) {
        match event {
            Ok(event) => {
                let added = aggregator.lock().add(event);
                if let Err(full) = added {
                    metrics.refuse(Protocol::STATSD, Reason::Overload, 1, full);
                }
            }
            Err(refusal) => metrics.refuse(Protocol::STATSD, refusal.reason, 1, refusal.cause),
        }
    }
}

/// Stores the totals at each interval, and a last time once `all_received` is cancelled.
async fn store_totals(
    serving: &Serving,
    aggregator: &Mutex<Aggregator>,
    ingest: &Ingest,
    all_received: &CancellationToken,
) {
    let on_skew = serving.config.clock.on_skew;
    let origin = Origin::anonymous(Protocol::STATSD, Delivery::Stream, on_skew);
    let interval = serving.config.statsd.interval.get();
    // Daemons that start together must not flush in the same millisecond, or Prometheus would see only one of them.
    let first_tick = Instant::now() + interval.mul_f64(rand::random_range(0.5..1.0));
    let mut ticks = interval_at(first_tick, interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let is_last = all_received.run_until_cancelled(ticks.tick()).await.is_none();
        let totals = aggregator.lock().flush(time::now());
        // While this waits for Redis, events go on being added up. Ingest counts and logs what it refuses.
        _ = ingest.write(totals.points(), totals.bytes(), &origin).await;
        if is_last {
            return;
        }
    }
}

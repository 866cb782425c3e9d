//! Accepts TCP connections, up to a limit, for any listener.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use crate::config::Config;
use crate::telemetry::{Metrics, Throttle};

/// What every listener runs under.
#[derive(Clone)]
pub struct Serving {
    pub config: Arc<Config>,
    pub metrics: Arc<Metrics>,
    /// Once cancelled, listeners close, and connections finish what they have begun.
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

impl Serving {
    /// Serves each connection in a task of its own. One past the limit is sent `farewell` and closed.
    pub async fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        listener: TcpListener,
        farewell: &[u8],
        serve: impl Fn(TcpStream) -> F,
    ) {
        let (places, log) =
            (Arc::new(Semaphore::new(self.config.limits.connections.get().min(1 << 24))), Throttle::default());
        let open = self.metrics.connections.with_label_values(&[name]);
        let refused = self.metrics.connections_refused.with_label_values(&[name]);
        let complain = |cause: &dyn std::fmt::Display| {
            if let Some(suppressed) = log.allow() {
                warn!(listener = name, suppressed, "cannot take a connection: {cause}");
            }
        };
        while let Some(accepted) = self.stop.run_until_cancelled(listener.accept()).await {
            match (accepted, places.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(place)) => {
                    let (serving, open) = (serve(stream), open.clone());
                    open.inc();
                    self.tasks.spawn(async move {
                        serving.await;
                        drop(place);
                        open.dec();
                    });
                }
                (Ok((stream, _)), Err(_)) => {
                    refused.inc();
                    complain(&"limits.connections are open");
                    _ = socket2::SockRef::from(&stream).send(farewell);
                }
                (Err(error), _) => {
                    // Out of file descriptors, most likely: trying again at once would only spin.
                    complain(&error);
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}

//! Background work: folding journals, merging segments, making rollups, applying a raised retention, archiving,
//! deleting, and upgrading a store of format 1.
//!
//! What is to be done follows from what is in Redis, and is done in small steps under a lease. So any daemon can do
//! it, and a step that is cut short is simply repeated.
//!
//! Each job has two entry points. A daemon calls `run`, which works until it is stopped. A command calls `finish`,
//! which does all that is waiting and returns.

pub mod archive;
mod compact;
pub mod delete;
mod fold;
mod retention;
mod upgrade;

use std::fmt::Display;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use rand::RngExt;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{debug, error};

use crate::archive::CurrentArchive;
use crate::client::{StoreError, TransientKind};
use crate::storage::{Partition, Store, StoreConnection, StoreConnector};
use crate::telemetry::Throttle;

/// Each of a command's threads takes the memory for folding one journal.
const MAX_COMMAND_THREADS: usize = 4;

/// One kind of work, and what it needs.
struct Job {
    name: &'static str,
    store: Store,
    /// Each job has connections of its own, so that background work never delays a write or a query.
    connector: StoreConnector,
    lag: IntGauge,
    backlog: IntGauge,
    failures: IntCounter,
    log: Throttle,
}

/// What [`compact`] has done.
#[derive(Debug, Default, serde::Serialize)]
pub struct Report {
    pub blocks_folded: usize,
    /// The pairs of series and day that were rolled up.
    pub series_days_settled: usize,
    /// Damaged keys, which are left as they are.
    pub errors: Vec<String>,
}

/// Starts the jobs. Each has a thread of its own, so that compressing never holds up a request.
pub fn start(store: &Store, archive: CurrentArchive, tasks: &TaskTracker, stop: &CancellationToken) {
    let job = |name| Job::new(name, store);
    let own_archive = archive.clone();
    job("delete").spawn(tasks, stop, async move |job, stop| delete::run(job, &own_archive, stop).await);
    job("archive").spawn(tasks, stop, async move |job, stop| archive::run(job, &archive, stop).await);
    job("fold").spawn(tasks, stop, fold::run);
    job("rollup").spawn(tasks, stop, compact::run);
    job("retention").spawn(tasks, stop, retention::run);
    job("upgrade").spawn(tasks, stop, upgrade::run);
}

/// Does all that there is to do now, unfinished windows included.
pub async fn compact(store: &Store) -> Result<Report, StoreError> {
    let job = Job::new("compact", store);
    let mut report = Report::default();
    let connection = job.connect_to_all().await?;
    upgrade::finish(&connection, &mut report).await?;
    retention::finish(&connection).await?;

    let partitions = Arc::new(Mutex::new(Vec::from_iter(connection.keys.partitions())));
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let mut threads = Vec::new();
    for _ in 0..cores.min(MAX_COMMAND_THREADS) {
        let connection = connection.clone();
        let partitions = partitions.clone();
        let work = move || Handle::current().block_on(compact_some(&connection, &partitions));
        threads.push(tokio::task::spawn_blocking(work));
    }
    for outcome in futures_util::future::join_all(threads).await {
        let own = outcome.map_err(|panic| StoreError::transient(TransientKind::Unknown, panic.to_string()))??;
        report.blocks_folded += own.blocks_folded;
        report.series_days_settled += own.series_days_settled;
        report.errors.extend(own.errors);
    }
    Ok(report)
}

/// Folds every journal, after any upgrade.
pub async fn fold_all(store: &Store) -> Result<Report, StoreError> {
    let connection = Job::new("fold", store).connect_to_all().await?;
    let mut report = Report::default();
    upgrade::finish(&connection, &mut report).await?;
    for partition in connection.keys.partitions() {
        fold::finish(&connection, partition, &mut report).await?;
    }
    Ok(report)
}

/// Takes partitions off the list until it is empty. A failure does not keep the others from being compacted.
async fn compact_some(connection: &StoreConnection, partitions: &Mutex<Vec<Partition>>) -> Result<Report, StoreError> {
    let mut report = Report::default();
    let mut outcome = Ok(());
    for partition in std::iter::from_fn(|| partitions.lock().pop()) {
        outcome = outcome.and(fold::finish(connection, partition, &mut report).await);
        outcome = outcome.and(compact::finish(connection, partition, &mut report).await);
    }
    outcome.map(|()| report)
}

impl Report {
    fn add_errors(&mut self, errors: &[StoreError]) {
        self.errors.extend(errors.iter().map(ToString::to_string));
    }
}

impl Job {
    fn new(name: &'static str, store: &Store) -> Self {
        let metrics = store.metrics();
        Self {
            name,
            store: store.clone(),
            connector: StoreConnector::new(store),
            lag: metrics.job_lag.with_label_values(&[name]),
            backlog: metrics.job_backlog.with_label_values(&[name]),
            failures: metrics.job_failures.with_label_values(&[name]),
            log: Throttle::default(),
        }
    }

    /// Fails if any primary is out of reach. A daemon's jobs work around one, but a command must not report success.
    async fn connect_to_all(&self) -> Result<Arc<StoreConnection>, StoreError> {
        let connection = self.connector.connect().await?;
        connection.check_all()?;
        Ok(connection)
    }

    fn spawn(
        self,
        tasks: &TaskTracker,
        stop: &CancellationToken,
        run: impl AsyncFnOnce(&Self, &CancellationToken) + Send + 'static,
    ) {
        let stop = stop.clone();
        tasks.spawn_blocking(move || Handle::current().block_on(run(&self, &stop)));
    }

    fn is_short_of_room(&self) -> bool {
        self.store.client().memory.is_tight()
    }

    fn report_failure(&self, error: &impl Display) {
        self.failures.inc();
        match self.log.allow() {
            // The watcher has already logged that Redis is down.
            Some(_) if self.store.health().is_err() => debug!(task = self.name, "{error}"),
            Some(suppressed) => error!(task = self.name, suppressed, "{error}"),
            None => {}
        }
    }
}

/// A random time from half of `span` to all of it, so that daemons do not all act at the same moment.
fn jittered(span: Duration) -> Duration {
    rand::rng().random_range(span / 2..=span)
}

/// Sleeps for `span`. Returns false, and early, if the daemon is stopping.
async fn pause(span: Duration, stop: &CancellationToken) -> bool {
    stop.run_until_cancelled(tokio::time::sleep(span)).await.is_some()
}

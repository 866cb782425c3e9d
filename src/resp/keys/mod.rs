//! RedisTimeSeries keys, on top of the store.
//!
//! A key is a record, which has its options and rules, and a series, which has its samples (`naming`). An agent's
//! series has no record, and is shown as a key for each field (`agents`). Times here are milliseconds.

mod agents;
mod cache;
mod edit;
mod eraser;
mod errors;
mod naming;
mod owner;
mod pending;
mod read;
mod samples;
mod sweep;
mod write;

use std::sync::Arc;

use cache::Cache;
pub use owner::Owner;
use samples::Reading;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
pub use write::{Done, MAX_CHANGES};

use crate::archive::CurrentArchive;
use crate::ingest::Ingest;
use crate::model::{Budget, Team};
use crate::query::{QueryService, Warnings};
use crate::storage::{Store, StoreConnector};

pub struct KeyStore {
    store: Store,
    connector: StoreConnector,
    ingest: Arc<Ingest>,
    queries: QueryService,
    archive: CurrentArchive,
    cache: Cache,
    /// The writes that need the lease. Each connection has one here at most.
    jobs: mpsc::UnboundedSender<write::Job>,
    waiting_jobs: Mutex<mpsc::UnboundedReceiver<write::Job>>,
    /// A delete takes a thread, so those of one daemon wait here and not for the lease.
    erasing: Arc<Mutex<()>>,
}

impl KeyStore {
    pub fn new(store: &Store, ingest: Arc<Ingest>, queries: QueryService, archive: CurrentArchive) -> Self {
        let (jobs, waiting_jobs) = mpsc::unbounded_channel();
        Self {
            store: store.clone(),
            connector: StoreConnector::new(store),
            ingest,
            queries,
            archive,
            cache: Cache::default(),
            jobs,
            waiting_jobs: Mutex::new(waiting_jobs),
            erasing: Arc::default(),
        }
    }

    /// Starts its background tasks. Writes go on after `stop`, for the connections that are finishing.
    pub fn start(self, stop: &CancellationToken) -> Arc<Self> {
        let keys = Arc::new(self);
        tokio::spawn(keys.clone().run_rounds());
        tokio::spawn(stop.clone().run_until_cancelled_owned(keys.clone().keep_sweeping()));
        keys
    }

    /// A new account with `query.max_memory`.
    pub fn budget(&self) -> Budget {
        self.queries.for_team(Team::UNRESTRICTED).budget()
    }

    fn reading(&self, owner: &Owner) -> Reading {
        let queries = self.queries.for_team(owner.team.clone());
        Reading { budget: queries.budget(), queries, warnings: Warnings::default() }
    }
}

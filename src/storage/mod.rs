//! How points and rollups are kept in Redis: the keys, both layouts, and the reader and writer.
//!
//! A write goes to its partition's `journal`. `compaction` folds that into `segments`, merges them, and makes rollups.
//! A `view` reads journals and segments together. The `open` layout keeps raw points in plain keys instead, and only
//! lists them in the journal.

mod activity;
pub mod compaction;
mod connection;
mod connector;
mod databases;
mod deletion;
pub mod erase;
pub mod events;
pub mod gaps;
pub mod journal;
pub mod keys;
pub mod keyspace;
mod lease;
pub mod meta;
mod metadata;
pub mod moving;
pub mod open;
mod outlook;
mod owners;
mod pace;
mod partial_read;
mod policy;
pub mod presence;
mod reader;
pub mod records;
mod retention;
pub mod script;
mod search;
pub mod segments;
pub mod sessions;
pub mod unarchived;
pub mod upgrade;
mod view;
mod watch;
mod writer;

pub use activity::{Activity, Unfolded};
pub use connection::StoreConnection;
pub use connector::StoreConnector;
pub use deletion::Deletion;
pub use keys::Partition;
pub use lease::{Lease, Work};
pub use owners::OwnerRegistry;
pub use pace::Pace;
pub use partial_read::{Amount, PartialRead};
pub use policy::{ArchivePolicy, Authority, Policy};
pub use reader::Reader;
pub use retention::{OWN_RETENTION_LABEL, is_own_rule};
pub use search::{ColumnSearch, FieldSearch, Found, Names, SeriesSearch, VisitColumn, has_selected};
pub use view::{Age, ColumnRange, ReadRequest, View};
pub use watch::Health;
pub use writer::{Failure, Writer, Written};

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use crate::client::{Client, StoreError, TransientKind};
use crate::config::{Config, Layout};
use crate::model::time::{self, DAY};
use crate::telemetry::Metrics;

/// How to leave the open layout, for the messages that advise it.
pub const SWITCH_TO_PACKED: &str = "stop the daemons, set storage.layout = \"packed\", and run `tidegate migrate`";

/// Longer than the pauses of most dashboards and alert rules, so that their pages stay.
const PAGE_TRIM_INTERVAL: Duration = Duration::from_secs(90);

/// What readers and writers are made from. Making it connects to nothing.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    authority: Authority,
    /// Until Redis has answered, it is made from the settings alone.
    policy: RwLock<Arc<Policy>>,
    /// Whether the store's policy has taken over what the settings were given.
    settings_applied: AtomicBool,
    first_admitted_database: OnceLock<String>,
    client: Arc<Client>,
    /// Whether the meta key has ever been found to agree with the settings.
    meta_checked: AtomicBool,
    health: Mutex<Health>,
    /// Tells the watcher that someone depends on `health` being fresh.
    in_use: tokio::sync::Notify,
    presence: presence::OwnPresence,
    losses: gaps::UnrecordedLosses,
    metadata: metadata::SentMetadata,
    manifests: segments::KnownManifests,
    pages: segments::PageCache,
    journals: journal::JournalCache,
    recorded_names: open::names::RecordedNames,
    activity: Activity,
    outlook: outlook::Outlook,
    /// A command has none.
    writer: Mutex<Weak<Writer>>,
}

impl Store {
    /// For a command.
    pub fn new(config: Arc<Config>, metrics: Arc<Metrics>) -> Result<Self, StoreError> {
        Self::with_authority(config, metrics, Authority::Extend)
    }

    pub fn with_authority(
        config: Arc<Config>,
        metrics: Arc<Metrics>,
        authority: Authority,
    ) -> Result<Self, StoreError> {
        let client = Arc::new(Client::new(&config, &metrics)?);
        let health = Mutex::new(Health::Down(StoreError::transient(TransientKind::Connection, "not connected yet")));
        Ok(Self(Arc::new(Shared {
            authority,
            first_admitted_database: OnceLock::new(),
            policy: RwLock::new(Arc::new(Policy::new(&config))),
            settings_applied: AtomicBool::new(false),
            presence: presence::OwnPresence::new(),
            losses: Default::default(),
            meta_checked: AtomicBool::new(false),
            in_use: Default::default(),
            config,
            metrics,
            client,
            health,
            metadata: Default::default(),
            manifests: Default::default(),
            pages: segments::PageCache::for_queries(),
            journals: Default::default(),
            recorded_names: Default::default(),
            activity: Activity::default(),
            outlook: Default::default(),
            writer: Mutex::default(),
        })))
    }

    /// Whether Redis took writes when [`Store::watch`] last looked.
    pub fn health(&self) -> Result<(), StoreError> {
        self.0.health.lock().error().cloned().map_or(Ok(()), Err)
    }

    /// Like [`Store::health`], for a client that will ask again: Redis is watched closely for a while.
    pub fn poll_health(&self) -> Health {
        self.0.in_use.notify_one();
        self.0.health.lock().clone()
    }

    /// Keeps dropping unused pages, or the cache would fill up with those of segments that have been merged away.
    pub async fn keep_trimming_pages(self) {
        loop {
            tokio::time::sleep(PAGE_TRIM_INTERVAL).await;
            self.0.pages.drop_unused();
        }
    }

    /// The store's policy as it was last read. Each new connection reads it, and so does [`Store::watch`].
    pub fn policy(&self) -> Arc<Policy> {
        self.0.policy.read().clone()
    }

    /// Whether [`Store::policy`] has come from Redis yet.
    pub fn knows_policy(&self) -> bool {
        self.0.settings_applied.load(Ordering::Relaxed)
    }

    fn writer(&self) -> Option<Arc<Writer>> {
        self.0.writer.lock().upgrade()
    }

    fn has_spooled_points(&self) -> bool {
        self.metrics().spool_bytes.get() > 0
    }

    /// Whether this daemon holds acknowledged points that Redis lacks, in its spool or to send them again.
    fn has_waiting_points(&self) -> bool {
        self.has_spooled_points() || self.writer().is_some_and(|writer| writer.is_resending())
    }

    pub fn activity(&self) -> &Activity {
        &self.0.activity
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.0.client
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub fn is_packed(&self) -> bool {
        self.config().storage.layout == Layout::Packed
    }

    pub fn manifests(&self) -> &segments::KnownManifests {
        &self.0.manifests
    }

    pub fn journals(&self) -> &journal::JournalCache {
        &self.0.journals
    }

    fn pages(&self) -> &segments::PageCache {
        &self.0.pages
    }

    /// The times that keys kept for `retention` can hold, with room for daemons whose clocks and settings differ.
    pub fn horizon(&self, retention: i64) -> RangeInclusive<i64> {
        let now = time::now();
        let kept = retention.saturating_add(self.policy().longest_hold());
        now - kept - 2 * DAY..=now.saturating_add(self.config().clock.max_future.nanos() + 31 * DAY)
    }
}

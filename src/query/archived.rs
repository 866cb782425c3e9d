//! Tells a query what the archive has that Redis may lack, also while days move there.
//!
//! Data is in the archive before it leaves Redis. So the catalog is always listed after the manifests were read, and a
//! read is repeated if its view has had to go on with new manifests.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntCounter;

use super::QueryError;
use super::warnings::{Warning, Warnings};
use crate::archive::{ArchiveError, Catalog, CurrentArchive, Owner};
use crate::model::time::{self, Bucket, DAY, Width};
use crate::storage::{Policy, View};
use crate::telemetry::Metrics;

/// For this long after a failure, queries that can do without the archive do not try it.
const BACK_OFF: Duration = Duration::from_secs(30);
/// A catalog is used again for this long, unless a manifest changes.
const MAX_CATALOG_AGE: Duration = Duration::from_secs(60);

pub struct Archived {
    archive: CurrentArchive,
    /// The last catalog of the store's own archive, with the versions of the policy and the manifests that it is for.
    cached: Mutex<Option<(String, Arc<Catalog>)>>,
    /// Held while the archive is listed, so that all the queries that wait share one catalog.
    listing: tokio::sync::Mutex<()>,
    /// When the archive last failed, and how.
    failure: Mutex<Option<(Instant, ArchiveError)>>,
    skipped: IntCounter,
}

/// One query's use of the archive.
pub struct Lookup {
    archived: Arc<Archived>,
    policy: Arc<Policy>,
    /// The part of the query's range in days that have ended. It is empty if the store has no archive.
    pub range: RangeInclusive<i64>,
    /// Whether a failure of the archive gives the query a warning, and not an error.
    pub may_go_without: bool,
    warnings: Warnings,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    snapshot: Option<Arc<Snapshot>>,
    has_given_up: bool,
    /// When each file was first found to be gone.
    gone_since: HashMap<String, Instant>,
}

/// What the archive adds to a view, as long as that has the same manifests.
#[derive(Default)]
pub struct Snapshot {
    reloads: u64,
    /// `None` if the archive is not needed, or has been given up.
    pub catalog: Option<Arc<Catalog>>,
    /// The days of which Redis has everything.
    pub whole_days: BTreeSet<Bucket>,
}

impl Snapshot {
    /// `None` if the archive can add nothing to the day.
    pub fn catalog_for(&self, day: Bucket) -> Option<&Catalog> {
        self.catalog.as_deref().filter(|_| !self.whole_days.contains(&day))
    }
}

impl Archived {
    pub fn new(metrics: &Metrics, archive: CurrentArchive) -> Self {
        let skipped = metrics.archive_skipped.clone();
        Self { archive, cached: Mutex::default(), listing: Default::default(), failure: Mutex::default(), skipped }
    }

    /// `retention` is how long the store keeps the data that the query can use, apart from the archive's raw points.
    pub fn lookup(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        range: &RangeInclusive<i64>,
        retention: i64,
        warnings: &Warnings,
    ) -> Lookup {
        let now = time::now();
        let ended = time::overlap(range, &(i64::MIN..=time::floor(now, DAY) - 1));
        Lookup {
            archived: self.clone(),
            policy: policy.clone(),
            range: if policy.archive.is_some() { ended } else { RangeInclusive::new(1, 0) },
            // The extra minute keeps `from=-7d` within a retention of 7d, also on the pages after the first.
            may_go_without: *range.start() >= now - retention - time::MINUTE,
            warnings: warnings.clone(),
            state: Mutex::default(),
        }
    }

    /// Returns `None` if the store no longer has an archive.
    async fn catalog(&self, policy: &Policy, view: &View) -> Result<Option<Arc<Catalog>>, ArchiveError> {
        let version = format!("{} {} {}", policy.id, policy.revision, view.version());
        let asked_at = Instant::now();
        let reusable = || {
            let (known_version, catalog) = self.cached.lock().clone()?;
            // Another store changes its archive without a sign in these manifests.
            let is_own = catalog.owner == Owner::ThisStore;
            let is_current = is_own && known_version == version && catalog.listed_at.elapsed() < MAX_CATALOG_AGE;
            (is_current || catalog.listed_at >= asked_at).then_some(catalog)
        };
        if let Some(catalog) = reusable() {
            return Ok(Some(catalog));
        }
        let _listing = self.listing.lock().await;
        if let Some(catalog) = reusable() {
            return Ok(Some(catalog));
        }
        if let Some((_, error)) = self.failure.lock().clone().filter(|(when, _)| *when >= asked_at) {
            // It has failed while this query waited. Trying in turn would make the queue longer and longer.
            return Err(error);
        }
        let Some(archive) = self.archive.of(policy)? else { return Ok(None) };
        let catalog = archive.catalog(policy, time::now()).await.inspect_err(|error| self.note_failure(error))?;
        let catalog = Arc::new(catalog);
        *self.cached.lock() = Some((version, catalog.clone()));
        *self.failure.lock() = None;
        Ok(Some(catalog))
    }

    fn note_failure(&self, error: &ArchiveError) {
        // Any other error is about one query or one file, and says nothing about the archive's health.
        if !matches!(error, ArchiveError::Unavailable(_)) {
            return;
        }
        let earlier = self.failure.lock().replace((Instant::now(), error.clone()));
        if earlier.is_none() {
            tracing::warn!("queries are answered from Redis alone, or fail: {error}");
        }
    }

    fn recent_failure(&self) -> Option<ArchiveError> {
        let (when, error) = self.failure.lock().clone()?;
        (when.elapsed() < BACK_OFF).then_some(error)
    }
}

impl Lookup {
    pub fn covers(&self, day: Bucket) -> bool {
        !time::overlap(&self.range, &day.range()).is_empty()
    }

    /// The snapshot that the last read had.
    pub fn last_snapshot(&self) -> Arc<Snapshot> {
        self.state.lock().snapshot.clone().unwrap_or_default()
    }

    /// Call this before a read, and pass the read's outcome to [`Lookup::accept`].
    pub async fn snapshot(&self, view: &View) -> Result<Arc<Snapshot>, QueryError> {
        let reloads = view.reloads();
        let known = self.state.lock().snapshot.clone().filter(|known| known.reloads == reloads);
        match known {
            Some(known) => Ok(known),
            None => Box::pin(self.take_snapshot(view, reloads)).await,
        }
    }

    /// Returns `None` if the read must be made again, with a new snapshot.
    pub fn accept<T>(
        &self,
        snapshot: &Snapshot,
        view: &View,
        outcome: Result<T, QueryError>,
    ) -> Result<Option<T>, QueryError> {
        match (outcome, &snapshot.catalog) {
            (Ok(value), _) => Ok((self.range.is_empty() || view.reloads() == snapshot.reloads).then_some(value)),
            (Err(QueryError::Archive(ArchiveError::Gone(file))), Some(catalog))
                if self.may_be_replaced(&file, catalog) =>
            {
                self.archived.cached.lock().take_if(|(_, cached)| Arc::ptr_eq(cached, catalog));
                self.state.lock().snapshot.take_if(|known| std::ptr::eq(&**known, snapshot));
                Ok(None)
            }
            (Err(QueryError::Archive(error)), Some(_)) => {
                self.archived.note_failure(&error);
                self.give_up(error).map(|()| None)
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn take_snapshot(&self, view: &View, reloads: u64) -> Result<Arc<Snapshot>, QueryError> {
        let mut snapshot = Snapshot { reloads, ..Snapshot::default() };
        if !self.range.is_empty() && !self.state.lock().has_given_up {
            snapshot.whole_days = view.whole_days();
            if !Width::Day.buckets(&self.range).all(|day| snapshot.whole_days.contains(&day)) {
                let listed = match self.archived.recent_failure().filter(|_| self.may_go_without) {
                    Some(error) => Err(error),
                    None => self.archived.catalog(&self.policy, view).await,
                };
                snapshot.catalog = listed.or_else(|error| self.give_up(error).map(|()| None))?;
            }
        }
        let snapshot = Arc::new(snapshot);
        self.state.lock().snapshot = Some(snapshot.clone());
        Ok(snapshot)
    }

    /// False if the file was gone before `catalog` was listed, and is listed all the same.
    fn may_be_replaced(&self, file: &str, catalog: &Catalog) -> bool {
        catalog.listed_at < *self.state.lock().gone_since.entry(file.into()).or_insert_with(Instant::now)
    }

    /// Goes on without the archive, or fails if the query may not.
    fn give_up(&self, error: ArchiveError) -> Result<(), QueryError> {
        if !self.may_go_without {
            return Err(error.into());
        }
        let mut state = self.state.lock();
        state.snapshot = None;
        if !std::mem::replace(&mut state.has_given_up, true) {
            self.archived.skipped.inc();
            self.warnings.add(Warning::ArchiveSkipped(error.to_string()));
        }
        Ok(())
    }
}

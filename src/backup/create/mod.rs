//! Makes a backup, while writes go on.
//!
//! Once the journals are folded, every acknowledged point is in a segment, in a key that a segment lists, or in the
//! archive. Leases then keep points from moving between those while they are copied.

mod destination;
mod open_keys;
mod original;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::error::BackupError;
use super::location::Location;
use super::manifest::{Entry, Manifest, total_bytes};
use super::progress::Progress;
use crate::archive::{Archive, CurrentArchive};
use crate::jobs;
use crate::model::time;
use crate::storage::{Lease, Partition, Reader, Store, StoreConnection, Work, segments};
use destination::Destination;
use original::Original;

const WAIT_FOR_SPOOLS: Duration = Duration::from_secs(60);
const SPOOL_POLL_INTERVAL: Duration = Duration::from_millis(200);
const FILES_AT_ONCE: usize = 4;

#[derive(Default, serde::Serialize)]
pub struct BackupReport {
    /// All that the backup has.
    pub files: u64,
    pub bytes: u64,
    /// What the destination did not have yet.
    pub files_copied: u64,
    pub bytes_copied: u64,
    /// The files that only the previous backup needed.
    pub files_removed: u64,
    /// What the store itself is known to have lost.
    pub warnings: Vec<String>,
}

pub async fn back_up(
    store: &Store,
    archive: &CurrentArchive,
    location: &Location,
    progress: &Progress<'_>,
) -> Result<BackupReport, BackupError> {
    let began_at = time::now();
    let reader = Reader::new(store);
    let connection = reader.connector.connect().await?;
    connection.check_all()?;
    destination::check(location, &store.policy()).await?;

    progress.begin("waiting for spools", 0);
    let mut warnings = wait_for_spools(&reader).await?;
    progress.begin("folding journals", 0);
    jobs::fold_all(store).await?;

    progress.begin("waiting for the store's jobs", 0);
    let lease = lease_without_deletes(&connection, archive).await?;
    let copy = async {
        let policy = store.policy();
        let archive = archive.of(&policy)?;
        let destination = Destination::open(location, &policy, began_at).await?;
        let run = Run { connection: &connection, destination: &destination, progress };
        let mut files = run.copy_redis(&mut warnings).await?;
        files.extend(run.copy_events_and_records().await?);
        if let Some(archive) = &archive {
            files.extend(run.copy_archive(archive).await?);
        }
        let manifest = Manifest { began_at, policy: Arc::unwrap_or_clone(store.policy()), files };
        // Had the lease run out, a day could have moved out of Redis unseen.
        lease.renew().await?;
        let files_removed = destination.finish(&manifest).await?;
        let (files_copied, bytes_copied) = destination.copied();
        let (files, bytes) = (manifest.files.len() as u64, total_bytes(&manifest.files));
        Ok(BackupReport { files, bytes, files_copied, bytes_copied, files_removed, warnings })
    };
    lease.hold_during(copy).await
}

/// Returns once Redis has every acknowledged point that it will get, with a sentence for each known loss.
async fn wait_for_spools(reader: &Reader) -> Result<Vec<String>, BackupError> {
    let deadline = Instant::now() + WAIT_FOR_SPOOLS;
    loop {
        let gaps = reader.gaps(&(i64::MIN..=i64::MAX)).await?;
        if gaps.pending.is_empty() {
            return Ok(gaps.lost);
        }
        if Instant::now() >= deadline {
            return Err(BackupError::PointsWaiting(gaps.pending.join(" ")));
        }
        sleep(SPOOL_POLL_INTERVAL).await;
    }
}

/// Takes the archive's lease once no delete is pending. It also keeps two backups of the store from writing at once.
async fn lease_without_deletes<'a>(
    connection: &'a StoreConnection,
    archive: &CurrentArchive,
) -> Result<Lease<'a>, BackupError> {
    loop {
        Box::pin(jobs::delete::finish(&connection.store, archive, &|_, _| {})).await?;
        let lease = Lease::wait_for(connection, Work::Archive).await?;
        if segments::pending_deletions(segments::load_all(connection).await?).is_empty() {
            return Ok(lease);
        }
        lease.hold_during(async {}).await;
    }
}

struct Run<'a> {
    connection: &'a StoreConnection,
    destination: &'a Destination<'a>,
    progress: &'a Progress<'a>,
}

impl Run<'_> {
    async fn copy_redis(&self, warnings: &mut Vec<String>) -> Result<Vec<Entry>, BackupError> {
        let mut work = BTreeMap::new();
        for partition in self.connection.keys.partitions() {
            let manifest = segments::load(self.connection, partition).await?;
            work.insert(partition, self.work_for(&original::in_partition(self.connection, partition, &manifest)));
        }
        self.progress.begin("copying from Redis", work.values().sum());
        let mut files = Vec::new();
        for partition in work.into_keys() {
            let lease = Lease::wait_for(self.connection, Work::Compact(partition)).await?;
            files.extend(lease.hold_during(self.copy_partition(partition, warnings)).await?);
        }
        Ok(files)
    }

    async fn copy_partition(
        &self,
        partition: Partition,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Entry>, BackupError> {
        let keys = &self.connection.keys;
        let manifest = segments::load(self.connection, partition).await?;
        if manifest.unknown > 0 {
            let cause = "it lists segments that this version cannot read".into();
            return Err(BackupError::Unreadable { what: format!("Redis key {}", keys.manifest(partition)), cause });
        }
        for (&sequence, _) in manifest.sealed.iter().filter(|(_, sealed)| sealed.damage.is_some()) {
            let key = keys.sealed_journal(partition, sequence);
            warnings.push(format!("Redis key {key} is damaged, so the backup lacks some of its points."));
        }
        self.copy_all(&original::in_partition(self.connection, partition, &manifest)).await
    }

    async fn copy_events_and_records(&self) -> Result<Vec<Entry>, BackupError> {
        let mut originals = original::of_events(self.connection).await?;
        originals.extend(original::of_records(self.connection).await?);
        self.progress.begin("copying events and keys", self.work_for(&originals));
        self.copy_all(&originals).await
    }

    async fn copy_archive(&self, archive: &Archive) -> Result<Vec<Entry>, BackupError> {
        let catalog = archive.catalog(&self.connection.store.policy(), self.connection.earliest_now().await?).await?;
        let originals = original::in_archive(&catalog).await?;
        self.progress.begin("copying the archive", self.work_for(&originals));
        self.copy_all(&originals).await
    }

    /// The entries are in the order of `originals`.
    async fn copy_all(&self, originals: &[Original<'_>]) -> Result<Vec<Entry>, BackupError> {
        let copies = stream::iter(originals).map(|original| Box::pin(self.copy(original)));
        let entries: Vec<Option<Entry>> = copies.buffered(FILES_AT_ONCE).try_collect().await?;
        Ok(entries.into_iter().flatten().collect())
    }

    /// `None` if the original has expired meanwhile.
    async fn copy(&self, original: &Original<'_>) -> Result<Option<Entry>, BackupError> {
        if let Some(entry) = self.destination.existing(&original.name) {
            return Ok(Some(Entry { holds: original.holds.clone(), ..entry.clone() }));
        }
        let copied = original.copy_to(self.destination).await;
        self.progress.advance(original.work());
        match copied {
            Err(_) if original.has_expired() => Ok(None),
            copied => copied.map(Some),
        }
    }

    fn work_for(&self, originals: &[Original]) -> u64 {
        let lacking = originals.iter().filter(|original| self.destination.existing(&original.name).is_none());
        lacking.map(Original::work).sum()
    }
}

//! The store that a backup is restored into: its policy, its archive, and the room in its Redis.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::verified::Backup;
use crate::archive::{Archive, CurrentArchive, Owner};
use crate::backup::error::BackupError;
use crate::client::StoreError;
use crate::jobs;
use crate::model::time::{self, Bucket};
use crate::storage::{Policy, Store, StoreConnection, StoreConnector, meta, presence, segments};

/// A running daemon reads a changed policy within this time.
const POLICY_ADOPTED_WITHIN: Duration = Duration::from_secs(6);

pub struct Target {
    pub store: Store,
    pub connection: Arc<StoreConnection>,
    pub archive: TargetArchive,
    /// The days of which Redis had raw points before the restore.
    pub raw_days: BTreeSet<Bucket>,
}

pub enum TargetArchive {
    None,
    Own(Archive),
    /// It belongs to the store that was backed up, which may still be running. So it is only read.
    OfOriginal,
}

impl Target {
    /// Makes the store keep the backup's data for as long as the original would have.
    pub async fn prepare(store: &Store, current: &CurrentArchive, backup: &Backup<'_>) -> Result<Self, BackupError> {
        let connection = StoreConnector::new(store).connect().await?;
        connection.check_all()?;
        let archive = find_archive(current, &store.policy(), backup).await?;
        // A pending delete would remove restored points.
        Box::pin(jobs::delete::finish(store, current, &|_, _| {})).await?;
        jobs::fold_all(store).await?;
        let mut raw_days = BTreeSet::new();
        let mut has_data = false;
        for manifest in segments::load_all(&connection).await? {
            raw_days.extend(manifest.raw_days());
            has_data |= manifest.segments().next().is_some();
        }
        if let TargetArchive::Own(archive) = &archive {
            let catalog = archive.catalog(&store.policy(), time::now()).await?;
            has_data |= catalog.raw_days().next().is_some() || !catalog.files.is_empty();
        }
        adopt_policy(&connection, backup, has_data).await?;
        Ok(Self { store: store.clone(), connection, archive, raw_days })
    }

    /// Does all pending work, which turns old points into rollups and moves old days to the archive. Returns what
    /// that work could not read or write.
    pub async fn settle(&self) -> Result<Vec<String>, BackupError> {
        let compacted = jobs::compact(&self.store).await;
        let mut errors = Vec::new();
        // This frees memory, so it is done even if compacting has found too little.
        if let TargetArchive::Own(archive) = &self.archive {
            errors = Box::pin(jobs::archive::finish(&self.store, archive, |_, _| {})).await?.errors;
        }
        match compacted {
            Ok(report) => errors.extend(report.errors),
            // The rollups are made once there is room.
            Err(error) if error.is_full() => {}
            Err(error) => return Err(error.into()),
        }
        self.read_memory_use().await?;
        Ok(errors)
    }

    /// Makes room before Redis is so full that live writes would have to wait.
    pub async fn settle_if_tight(&self) -> Result<(), BackupError> {
        if self.store.client().memory.is_tight() {
            Box::pin(self.settle()).await?;
        }
        Ok(())
    }

    /// Does `step`. If Redis is full, it makes room and tries once more.
    pub async fn with_room<T>(&self, mut step: impl AsyncFnMut() -> Result<T, BackupError>) -> Result<T, BackupError> {
        match Box::pin(step()).await {
            Err(BackupError::Store(error)) if error.is_full() => Box::pin(self.settle()).await?,
            outcome => return outcome,
        };
        match Box::pin(step()).await {
            Err(BackupError::Store(error)) if error.is_full() => Err(BackupError::Full(error)),
            outcome => outcome,
        }
    }

    async fn read_memory_use(&self) -> Result<(), StoreError> {
        for node in self.connection.primaries() {
            self.store.client().memory.read_info(node).await?;
        }
        Ok(())
    }
}

async fn find_archive(
    current: &CurrentArchive,
    policy: &Policy,
    backup: &Backup<'_>,
) -> Result<TargetArchive, BackupError> {
    if policy.archive.as_ref().is_some_and(|archive| backup.location.overlaps(&archive.url)) {
        return Err(BackupError::OverlapsArchive(backup.location.to_string()));
    }
    let Some(archive) = current.of(policy)? else { return Ok(TargetArchive::None) };
    let marker = archive.marker().await?;
    if Owner::of(marker.as_ref(), policy) != Owner::AnotherStore {
        Ok(TargetArchive::Own(archive))
    } else if Owner::of(marker.as_ref(), &backup.policy) == Owner::ThisStore {
        Ok(TargetArchive::OfOriginal)
    } else {
        Err(archive.not_ours().into())
    }
}

async fn adopt_policy(connection: &StoreConnection, backup: &Backup<'_>, has_data: bool) -> Result<(), BackupError> {
    let store = &connection.store;
    let before = store.policy();
    if let (Some(own), Some(restored)) = (&before.database, &backup.policy.database)
        && has_data
        && own != restored
    {
        return Err(BackupError::OtherDatabase { restored: restored.clone(), own: own.clone() });
    }
    let (original, config, now) = (&backup.policy, store.config(), time::now());
    let newest = backup.began_at.saturating_add(config.clock.max_future.nanos());
    let adopt = |policy: &mut Policy| {
        if !has_data {
            policy.adopt(original, config, now);
        }
        policy.keep_as_long_as(original, newest, now);
    };
    meta::amend(connection, &adopt).await?;
    // By its old policy, a daemon could take restored data for expired.
    if store.policy().revision != before.revision && !presence::daemons(connection).await?.is_empty() {
        tokio::time::sleep(POLICY_ADOPTED_WITHIN).await;
    }
    Ok(())
}

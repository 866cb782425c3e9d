//! Restores the files that came from an archive straight into the store's own, as far as that is possible.

use std::collections::BTreeSet;
use std::sync::Arc;

use object_store::ObjectMeta;

use super::merge::TierMerge;
use super::target::Target;
use super::tiers::TierFiles;
use super::verified::{Backup, File, bytes_of};
use crate::archive::{Archive, Catalog, Days, OutdatedNote, RollupFile, RollupName, Upload};
use crate::backup::error::BackupError;
use crate::backup::location::{checksum, pieces};
use crate::backup::manifest::{Day, Holds};
use crate::backup::progress::Progress;
use crate::jobs;
use crate::model::time::Bucket;
use crate::storage::segments::{Change, PageCache, Union};
use crate::storage::{Lease, Pace, Work};

/// Returns the days whose Parquet files the archive now has. Those of the others must be merged point by point.
pub async fn restore(
    target: &Target,
    archive: &Archive,
    backup: &Backup<'_>,
    tiers: &[TierFiles<'_>],
    progress: &Progress<'_>,
) -> Result<BTreeSet<Bucket>, BackupError> {
    let connection = &*target.connection;
    let parquet = backup.parquet_by_day();
    if parquet.is_empty() && tiers.is_empty() {
        return Ok(BTreeSet::new());
    }
    let all_files = parquet.values().chain(tiers.iter().map(|tier| &tier.files));
    progress.begin("restoring the archive", all_files.map(|files| bytes_of(files)).sum());
    let lease = Lease::wait_for(connection, Work::Archive).await?;
    let list =
        async || Ok::<_, BackupError>(archive.catalog(&target.store.policy(), connection.earliest_now().await?).await?);
    let copy = async {
        jobs::archive::claim(connection, archive).await?;
        archive.abort_other_uploads().await?;
        let mut copy = ArchiveCopy { lease: &lease, backup, catalog: list().await?, copied_days: BTreeSet::new() };
        for (&day, parts) in &parquet {
            // Redis's values would hide those of the files.
            if !target.raw_days.contains(&day) {
                copy.copy_day(day, parts).await?;
            }
            progress.advance(bytes_of(parts));
        }
        copy.catalog = list().await?;
        for (generation, tier) in (copy.catalog.next_generation()..).zip(tiers) {
            Box::pin(copy.merge_tier(tier, generation)).await?;
            progress.advance(bytes_of(&tier.files));
        }
        Ok::<_, BackupError>(copy.copied_days)
    };
    let copied_days = lease.hold_during(copy).await?;
    // Daemons list the archive anew when a manifest has changed.
    for partition in connection.keys.partitions() {
        Change::new(connection, partition).commit().await?;
    }
    Ok(copied_days)
}

struct ArchiveCopy<'a> {
    lease: &'a Lease<'a>,
    backup: &'a Backup<'a>,
    catalog: Catalog,
    /// The days whose Parquet files are exactly the backup's.
    copied_days: BTreeSet<Bucket>,
}

impl ArchiveCopy<'_> {
    /// Does nothing unless the archive's files of the day equal the first of `parts`. Such a day is merged point by point.
    async fn copy_day(&mut self, day: Bucket, parts: &[&File]) -> Result<(), BackupError> {
        let archive = &self.catalog.archive;
        let stored = archive.list_parts(day).await?;
        let Some(lacking) = parts.get(stored.len()..) else { return Ok(()) };
        for (stored, part) in stored.iter().zip(parts) {
            if !self.is_copy_of(stored, part).await? {
                return Ok(());
            }
        }
        if !lacking.is_empty() {
            self.catalog.note_outdated(day).await?;
        }
        for part in lacking {
            self.lease.renew().await?;
            let mut upload = archive.start_next_part(day).await?;
            for piece in pieces(part.stored.size) {
                upload.write(&self.backup.location.read(&part.stored, piece).await?).await?;
            }
            upload.end(&[]).await?;
            self.commit(upload).await?;
        }
        self.copied_days.insert(day);
        Ok(())
    }

    /// Writes a file with the tier's days, unless the archive has all their windows already.
    async fn merge_tier(&self, tier: &TierFiles<'_>, generation: u64) -> Result<(), BackupError> {
        let archive = &self.catalog.archive;
        let Some(days) = tier.days.iter().map(|&day| Days::one(day)).reduce(Days::union) else { return Ok(()) };
        let wanted_days = |file: &RollupFile| file.current.filter(|day| tier.days.contains(&day));
        let is_needed = |file: &&Arc<RollupFile>| file.name.step == tier.step && !wanted_days(file).is_empty();
        let stored = Vec::from_iter(self.catalog.files.iter().filter(is_needed));
        if let ([stored], [restored]) = (&stored[..], &tier.files[..])
            && wanted_days(stored) == days
            && self.is_copy_of(&stored.meta, restored).await?
        {
            return Ok(());
        }
        let cache = PageCache::for_archive();
        let mut readers = Vec::new();
        for file in stored {
            readers.push(archive.open_rollups(file, wanted_days(file), &cache).await?);
        }
        let restored = self.backup.open(&cache, &tier.files).await?;
        let mut merge = TierMerge { step: tier.step, restored, stored: Union::new(readers, "").await? };
        let mut writer = archive.write_rollups(RollupName { step: tier.step, days, generation }).await?;
        let mut has_changed = false;
        let mut pace = Pace::default();
        while let Some((series, columns)) = merge.next_series().await? {
            for column in columns.iter().filter(|column| tier.days.contains(&column.day)) {
                let merged = merge.merge(column).await?;
                has_changed |= merged.is_new;
                merged.add_to(&mut writer.builder, &series, column);
                writer.flush().await?;
            }
            pace.yield_if_due().await;
        }
        if !has_changed {
            return Ok(writer.abort().await?);
        }
        for &day in tier.days.iter().filter(|&&day| self.may_lack_points(tier, day)) {
            archive.put_note(OutdatedNote { day, generation }).await?;
        }
        self.commit(writer.finish().await?).await
    }

    /// Whether the day's Parquet files may have points that the merged tier has not seen.
    fn may_lack_points(&self, tier: &TierFiles, day: Bucket) -> bool {
        let was_outdated =
            |file: &&File| matches!(&file.entry.holds, Holds::Rollups { outdated, .. } if outdated.contains(&Day(day)));
        let has_other_points = self.catalog.has_raw(day) && !self.copied_days.contains(&day);
        has_other_points || self.catalog.is_outdated(day) || tier.files.iter().any(was_outdated)
    }

    async fn is_copy_of(&self, stored: &ObjectMeta, file: &File) -> Result<bool, BackupError> {
        Ok(stored.size == file.entry.bytes
            && checksum(&self.catalog.archive, stored, |_| {}).await? == file.entry.sha256)
    }

    async fn commit(&self, upload: Upload) -> Result<(), BackupError> {
        // If the lease is still ours, any next holder starts later, and so finds this upload and aborts it.
        self.lease.renew().await?;
        upload.commit().await?;
        Ok(())
    }
}

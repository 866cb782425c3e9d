//! Merges a backup into a store of any layout or topology.
//!
//! Rollups go first, and raw points after them, so that the store recomputes the windows that it has points of. Each
//! step has the same effect if it is done twice. So a restore that was cut short is simply run again.

mod archived;
mod events;
mod lines;
mod merge;
mod points;
mod records;
mod target;
mod tiers;
mod verified;

use std::collections::{BTreeMap, BTreeSet};

use super::error::BackupError;
use super::location::Location;
use super::manifest::{Day, Holds, total_bytes};
use super::progress::Progress;
use crate::archive::CurrentArchive;
use crate::model::time::{self, Bucket};
use crate::model::wording::counted;
use crate::storage::compaction::lifetime;
use crate::storage::events::{Action, audit};
use crate::storage::{Policy, Store, meta};
use points::PointWriter;
use target::{Target, TargetArchive};
use tiers::TierFiles;
use verified::{Backup, File, bytes_of};

#[derive(Default, serde::Serialize)]
pub struct RestoreReport {
    /// When the backup began.
    pub backup_time: String,
    pub files: u64,
    pub bytes: u64,
    /// The raw points that were written to Redis. Those in files that were copied to the archive are not counted.
    pub points: u64,
    /// The events that the store lacked.
    pub events: u64,
    /// The RedisTimeSeries keys that the store lacked.
    pub keys: u64,
    /// What the store could not keep.
    pub warnings: Vec<String>,
    /// What the store's jobs could not read or write afterwards.
    pub errors: Vec<String>,
}

pub async fn restore(
    store: &Store,
    archive: &CurrentArchive,
    location: &Location,
    progress: &Progress<'_>,
) -> Result<RestoreReport, BackupError> {
    let backup = Backup::verify(location, progress).await?;
    progress.begin("preparing the store", 0);
    let target = Box::pin(Target::prepare(store, archive, &backup)).await?;
    // This comes before the first write, so that a restore that is cut short is on record too.
    let backup_time = format!("{:.0}", time::timestamp(backup.began_at));
    audit(&target.connection, Action::Restore, format!("restore of the backup of {backup_time} from {location}")).await;
    let policy = store.policy();
    let mut warnings = Vec::new();

    let mut tiers = tiers_from_redis(&backup, &policy);
    let archived_tiers = tiers_from_archive(&backup, &policy);
    let mut raw = backup.parquet_by_day();
    match &target.archive {
        TargetArchive::Own(archive) => {
            let copied = Box::pin(archived::restore(&target, archive, &backup, &archived_tiers, progress)).await?;
            raw.retain(|day, _| !copied.contains(day));
        }
        TargetArchive::OfOriginal => {
            raw.clear();
            warnings.push(ARCHIVE_OF_ORIGINAL.into());
        }
        TargetArchive::None => {
            let loses_points = |day: &Bucket| {
                let life = if policy.has_rules() { policy.shortest_raw() } else { policy.raw_of(*day) };
                day.end().saturating_add(life) <= time::now()
            };
            warnings.extend(warn_of_old_days(raw.keys().copied().filter(loses_points)));
            let rolled_up = rolled_up_days(&backup, &policy);
            raw.retain(|day, _| !is_past_retention(&policy, *day) || !rolled_up.contains(day));
            tiers.splice(..0, archived_tiers);
        }
    }
    // What was in Redis is newer than what was in the archive, so it is written later.
    for (day, files) in backup.group(|holds| if let Holds::Samples { day } = holds { Some(day.0) } else { None }) {
        raw.entry(day).or_default().extend(files);
    }

    Box::pin(restore_tiers(&target, &backup, &tiers, progress)).await?;
    let mut writer = PointWriter::new(&target);
    let outcome = Box::pin(restore_points(&target, &backup, &raw, &mut writer, progress)).await;
    outcome.and(writer.withdraw().await)?;
    if let Some(cause) = &writer.first_refusal {
        warnings.push(format!("{} left out. The first: {cause}.", counted(writer.refused, "point was", "points were")));
    }
    let events = Box::pin(events::restore(&target, &backup, progress)).await?;
    let keys = Box::pin(records::restore(&target, &backup)).await?;
    progress.begin("compacting", 0);
    let errors = Box::pin(target.settle()).await?;
    if warnings.is_empty() {
        // The store now has all that the backup has, so its own backups may replace that one.
        meta::amend(&target.connection, &|policy| policy.restored_from = Some(backup.policy.id.clone())).await?;
    }
    Ok(RestoreReport {
        backup_time,
        files: backup.files.len() as u64,
        bytes: total_bytes(backup.files.iter().map(|file| &file.entry)),
        points: writer.written,
        events,
        keys,
        warnings,
        errors,
    })
}

const ARCHIVE_OF_ORIGINAL: &str = "The archive belongs to the store that was backed up, so its files were left as they \
    are. If this store replaces that one, run `tidegate archive --take-over`, and restore again.";

async fn restore_tiers(
    target: &Target,
    backup: &Backup<'_>,
    tiers: &[TierFiles<'_>],
    progress: &Progress<'_>,
) -> Result<(), BackupError> {
    progress.begin("restoring rollups", tiers.iter().map(|tier| bytes_of(&tier.files)).sum());
    for tier in tiers {
        tiers::restore(target, backup, tier).await?;
        progress.advance(bytes_of(&tier.files));
        // Only a move to the archive frees the room that rollups take.
        if let TargetArchive::Own(_) = target.archive {
            target.settle_if_tight().await?;
        }
    }
    Ok(())
}

async fn restore_points(
    target: &Target,
    backup: &Backup<'_>,
    by_day: &BTreeMap<Bucket, Vec<&File>>,
    writer: &mut PointWriter<'_>,
    progress: &Progress<'_>,
) -> Result<(), BackupError> {
    progress.begin("restoring points", by_day.values().map(|files| bytes_of(files)).sum());
    for files in by_day.values() {
        for file in files {
            match file.entry.holds {
                Holds::Parquet { .. } => writer.add_parquet(backup, file).await?,
                _ => writer.add_segment(backup, file).await?,
            }
            progress.advance(file.entry.bytes);
        }
        target.settle_if_tight().await?;
    }
    Ok(())
}

/// Like [`tiers_from_archive`], it leaves out what has expired.
fn tiers_from_redis<'a>(backup: &'a Backup, policy: &Policy) -> Vec<TierFiles<'a>> {
    let now = time::now();
    let groups = backup.group(|holds| match *holds {
        Holds::Windows { day: Day(day), step, .. } if lifetime::keeps_tier(policy, step, day, now) => Some((day, step)),
        _ => None,
    });
    groups.into_iter().map(|((day, step), files)| TierFiles { step, days: vec![day], files }).collect()
}

fn tiers_from_archive<'a>(backup: &'a Backup, policy: &Policy) -> Vec<TierFiles<'a>> {
    let now = time::now();
    let tier_of = |file: &'a File| {
        let Holds::Rollups { step, ref days, .. } = file.entry.holds else { return None };
        let days =
            Vec::from_iter(days.iter().map(|day| day.0).filter(|&day| lifetime::keeps_tier(policy, step, day, now)));
        (!days.is_empty()).then(|| TierFiles { step, days, files: vec![file] })
    };
    backup.files.iter().filter_map(tier_of).collect()
}

/// The archived days whose raw points would add nothing to any tier that the store keeps.
fn rolled_up_days(backup: &Backup, policy: &Policy) -> BTreeSet<Bucket> {
    let mut current = BTreeSet::new();
    for file in &backup.files {
        if let Holds::Rollups { step, days, outdated } = &file.entry.holds {
            current.extend(days.iter().filter(|day| !outdated.contains(day)).map(|day| (day.0, *step)));
        }
    }
    let now = time::now();
    let lacks = |day, step| lifetime::keeps_tier(policy, step, day, now) && !current.contains(&(day, step));
    let has_every_tier = |&day: &Bucket| !policy.tiers_of(day).all().iter().any(|tier| lacks(day, tier.step));
    backup.parquet_by_day().into_keys().filter(has_every_tier).collect()
}

fn is_past_retention(policy: &Policy, day: Bucket) -> bool {
    day.end().saturating_add(policy.raw_of(day)) <= time::now()
}

fn warn_of_old_days(days: impl Iterator<Item = Bucket>) -> Option<String> {
    let days = Vec::from_iter(days);
    let (first, last) = (days.first()?.date(), days.last()?.date());
    Some(format!(
        "The store has no archive, so it keeps only rollups of {}, from {first} to {last}. \
         For their raw points, set archive.url and restore again.",
        counted(days.len() as u64, "archived day", "archived days")
    ))
}

//! What the archive has: which days have raw points, and which file has each day's rollups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use object_store::ObjectMeta;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

use super::fetch::version_of;
use super::files::{days_among, is_upload};
use super::marker::Owner;
use super::rollup_name::{Days, OutdatedNote, RollupName};
use super::{Archive, ArchiveError};
use crate::model::time::{Bucket, overlap};
use crate::storage::Policy;
use crate::storage::compaction::lifetime;

/// The listings of a folder that keeps changing are united, up to this many.
const MAX_LISTINGS: usize = 5;

pub struct Catalog {
    pub archive: Archive,
    pub owner: Owner,
    /// When it began to be listed.
    pub listed_at: Instant,
    /// The days that have a folder. Each one's Parquet files are listed when they are first needed.
    raw_days: BTreeMap<Bucket, OnceCell<Vec<ObjectMeta>>>,
    /// All files of rollups, the newest first.
    pub files: Vec<Arc<RollupFile>>,
    /// The current file for each day and step.
    current: BTreeMap<(Bucket, i64), Arc<RollupFile>>,
    pub(super) notes: Vec<OutdatedNote>,
    /// Whether an upload of rollups or of the marker has not ended.
    pub has_uploads: bool,
    /// The archive's policy and the time, if that has retention rules.
    with_rules: Option<(Policy, i64)>,
}

pub struct RollupFile {
    pub name: RollupName,
    pub meta: ObjectMeta,
    /// Tells it from all other files, and from earlier ones of its name.
    pub(super) id: u64,
    /// Those of its days that have not expired, and that no newer file has.
    pub current: Days,
}

impl Archive {
    /// Lists the archive. Rollups that have expired by the time `now` are not current.
    pub async fn catalog(&self, policy: &Policy, now: i64) -> Result<Catalog, ArchiveError> {
        let listed_at = Instant::now();
        let (marker, root, listed) =
            tokio::try_join!(self.marker(), self.list(&self.0.backend.root), self.list_rollups())?;
        let owner = Owner::of(marker.as_ref(), policy);
        // Another store's archive has that store's retention.
        let retention = if owner == Owner::ThisStore {
            Some(policy)
        } else {
            marker.as_ref().and_then(|marker| marker.policy.as_ref())
        };
        let is_kept = |step, day| retention.is_none_or(|policy| lifetime::keeps_tier(policy, step, day, now));

        let mut named = Vec::from_iter(
            listed.iter().filter_map(|meta| Some((RollupName::parse(meta.location.filename()?)?, meta))),
        );
        named.sort_by_key(|(name, _)| Reverse(name.generation));
        let mut files = Vec::new();
        let mut current = BTreeMap::new();
        for (name, meta) in named {
            let days = name.days.filter(|day| !current.contains_key(&(day, name.step)) && is_kept(name.step, day));
            let id = xxh3_64(format!("{name} {}", version_of(meta)).as_bytes());
            let file = Arc::new(RollupFile { name, meta: meta.clone(), id, current: days });
            current.extend(days.iter().map(|day| ((day, name.step), file.clone())));
            files.push(file);
        }
        Ok(Catalog {
            archive: self.clone(),
            owner,
            listed_at,
            raw_days: days_among(&root.common_prefixes).into_iter().map(|day| (day, OnceCell::new())).collect(),
            files,
            current,
            notes: listed.iter().filter_map(|meta| OutdatedNote::parse(meta.location.filename()?)).collect(),
            with_rules: retention.filter(|policy| policy.has_rules()).map(|policy| (policy.clone(), now)),
            has_uploads: listed.iter().chain(&root.objects).any(|meta| is_upload(&meta.location)),
        })
    }

    /// The steps of all its files of rollups.
    pub async fn steps(&self) -> Result<BTreeSet<i64>, ArchiveError> {
        let listed = self.list_rollups().await?;
        Ok(listed.iter().filter_map(|meta| Some(RollupName::parse(meta.location.filename()?)?.step)).collect())
    }

    /// Lists until nothing new turns up, because one listing can miss both a file and the one that replaces it.
    async fn list_rollups(&self) -> Result<Vec<ObjectMeta>, ArchiveError> {
        let mut all = BTreeMap::new();
        for round in 0..MAX_LISTINGS {
            let count_before = all.len();
            let listed = self.list(&self.rollups_folder()).await?.objects;
            all.extend(listed.into_iter().map(|meta| (meta.location.clone(), meta)));
            if round > 0 && all.len() == count_before {
                break;
            }
        }
        Ok(all.into_values().collect())
    }
}

impl Catalog {
    pub fn has_raw(&self, day: Bucket) -> bool {
        self.raw_days.contains_key(&day)
    }

    /// The days that have raw points, in order.
    pub fn raw_days(&self) -> impl DoubleEndedIterator<Item = Bucket> {
        self.raw_days.keys().copied()
    }

    /// The days that have rollups.
    pub fn rolled_up_days(&self) -> BTreeSet<Bucket> {
        self.current.keys().map(|&(day, _)| day).collect()
    }

    /// The current file of each tier that has the day, the finest first.
    pub fn files_of(&self, day: Bucket) -> impl DoubleEndedIterator<Item = &Arc<RollupFile>> {
        self.current.range((day, i64::MIN)..=(day, i64::MAX)).map(|(_, file)| file)
    }

    pub fn file_of(&self, day: Bucket, step: i64) -> Option<&Arc<RollupFile>> {
        self.current.get(&(day, step))
    }

    /// False if a retention rule has ended the series' part of a current file.
    pub fn keeps(&self, series: &str, step: i64, day: Bucket) -> bool {
        self.with_rules
            .as_ref()
            .is_none_or(|(policy, now)| lifetime::keeps_tier(&policy.of_series(series), step, day, *now))
    }

    /// Whether this tier must keep the day's series past their rules, so that their raw points can be found.
    pub(super) fn names_raw_series(&self, step: i64, day: Bucket) -> bool {
        let naming_step = self.with_rules.as_ref().and_then(|(policy, _)| lifetime::naming_step(policy, day));
        self.has_raw(day) && naming_step == Some(step)
    }

    /// Whether the day's raw points may have changed since its rollups were made.
    pub fn is_outdated(&self, day: Bucket) -> bool {
        self.notes.iter().any(|note| note.day == day && self.applies(note))
    }

    pub(super) fn applies(&self, note: &OutdatedNote) -> bool {
        self.files_of(note.day).any(|file| file.name.generation <= note.generation)
    }

    /// Whether the day has rollups, and they have all of its series and points.
    pub fn is_rolled_up(&self, day: Bucket) -> bool {
        self.files_of(day).next().is_some() && !self.is_outdated(day)
    }

    /// The days of `range` whose series can be found only in their Parquet files.
    pub fn days_to_search(&self, range: &RangeInclusive<i64>) -> impl Iterator<Item = Bucket> {
        self.raw_days().filter(|&day| !overlap(range, &day.range()).is_empty() && !self.is_rolled_up(day))
    }

    /// Higher than that of any file or note.
    pub fn next_generation(&self) -> u64 {
        let of_notes = self.notes.iter().map(|note| note.generation);
        of_notes.chain(self.files.first().map(|file| file.name.generation)).max().unwrap_or(0) + 1
    }

    /// The day's Parquet files, in the order of their series.
    pub(super) async fn parts(&self, day: Bucket) -> Result<&[ObjectMeta], ArchiveError> {
        let Some(listed) = self.raw_days.get(&day) else { return Ok(&[]) };
        let list = || async {
            let parts = self.archive.parts(day).await?;
            if parts.is_empty() {
                // The whole archive may have gone since the day was listed.
                self.archive.marker().await?;
            }
            Ok(parts)
        };
        listed.get_or_try_init(list).await.map(Vec::as_slice)
    }
}

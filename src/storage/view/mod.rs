//! A view is what one query, or one step of a job, sees of the store: every point that was acknowledged before it.
//!
//! It holds the rows that the journals had, and reads everything else as it is asked. If a job replaces a segment
//! meanwhile, it goes on with the new manifest. If a segment is really lost, it goes on without, and says so.

mod find;
mod floats;
mod newest;
mod part;
mod points;
mod windows;

pub use floats::ColumnRange;
pub use points::{Age, ReadRequest};

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::connection::StoreConnection;
use super::deletion::Deletion;
use super::journal::StoredBlock;
use super::keys::Partition;
use super::pace::Pace;
use super::search::{ColumnFilter, QuickFilter};
use super::segments::{self, Manifest, ReadError, RedisReader, Segment};
use crate::client::StoreError;
use crate::codec::block::RowKind;
use crate::codec::journal::{SortedRows, Sorter, rows_within};
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket, DAY, MILLISECOND};
use crate::model::{ColumnSelector, Selector, Series};

/// A store with many lost keys would otherwise give an answer thousands of warnings.
const MAX_PROBLEMS: usize = 10;

pub struct View {
    connection: Arc<StoreConnection>,
    /// The whole days that it covers.
    range: RangeInclusive<i64>,
    now: i64,
    /// In the order of their partitions.
    parts: Vec<PartitionView>,
    deletions: Vec<Deletion>,
    problems: Mutex<BTreeSet<String>>,
    /// It stays locked while a manifest is replaced, so no read can see the new one and then the old count.
    reloads: Mutex<u64>,
}

struct PartitionView {
    partition: Partition,
    manifest: Mutex<Arc<Manifest>>,
    /// The ids of the segments that could not be read.
    unreadable: Mutex<HashSet<u64>>,
    /// The rows of its journals, which are newer than all its segments. The open layout has samples only from backfills.
    journal: SortedRows,
    listing: SortedRows,
}

/// Whether a series may be wanted, by its text.
type IsWanted<'a> = &'a (dyn Fn(&str) -> bool + Sync);

impl View {
    /// A view of the series that `selector` selects, in all partitions that can be reached.
    pub async fn of_selector(
        connection: Arc<StoreConnection>,
        selector: &Selector,
        range: &RangeInclusive<i64>,
    ) -> Result<Self, StoreError> {
        let filter = QuickFilter::new(selector);
        let partitions = connection.reachable_partitions();
        Self::open(connection, partitions, &|text| filter.may_select(text), range).await
    }

    /// Likewise, a view of the series that have a column that `selector` selects.
    pub async fn of_columns(
        connection: Arc<StoreConnection>,
        selector: &ColumnSelector,
        range: &RangeInclusive<i64>,
    ) -> Result<Self, StoreError> {
        let filter = ColumnFilter::new(selector);
        let partitions = connection.reachable_partitions();
        Self::open(connection, partitions, &|text| filter.may_select(text), range).await
    }

    pub async fn of_series(
        connection: Arc<StoreConnection>,
        series: &[&Series],
        range: &RangeInclusive<i64>,
    ) -> Result<Self, StoreError> {
        let texts = HashSet::from_iter(series.iter().map(|series| series.text()));
        let partitions =
            BTreeSet::from_iter(series.iter().map(|series| connection.keys.partition_of(series.id().shard())));
        Self::open(connection, partitions.into_iter().collect(), &|text| texts.contains(text), range).await
    }

    /// A view for a job, which leaves out the journals. Their rows are the job's work once they have been folded.
    pub async fn of_segments(
        connection: Arc<StoreConnection>,
        range: &RangeInclusive<i64>,
    ) -> Result<Self, StoreError> {
        let mut view = Self::empty(connection, range);
        for partition in view.connection.keys.partitions() {
            let manifest = segments::load(&view.connection, partition).await?;
            view.parts.push(view.part(partition, manifest, Default::default()));
        }
        Ok(view)
    }

    /// A sentence for each reason why what was read so far may be incomplete.
    pub fn problems(&self) -> Vec<String> {
        self.problems.lock().iter().cloned().collect()
    }

    /// The memory that it takes, apart from what all views share.
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.journal.index_bytes() + part.listing.index_bytes()).sum()
    }

    /// The partition's manifest, as the view has it now.
    pub fn manifest(&self, partition: Partition) -> Arc<Manifest> {
        self.parts.iter().find(|part| part.partition == partition).map(PartitionView::manifest).unwrap_or_default()
    }

    /// The deletes that were under way when it was opened. Its reads do not leave their points out.
    pub fn deletions(&self) -> &[Deletion] {
        &self.deletions
    }

    /// A count that rises whenever it goes on with a new manifest. Data may then have left it for the archive.
    pub fn reloads(&self) -> u64 {
        *self.reloads.lock()
    }

    /// A text that changes with each change to any of its manifests.
    pub fn version(&self) -> String {
        self.parts.iter().map(|part| part.manifest().version.clone()).collect()
    }

    /// Its days of which Redis is known to have all that the archive has.
    pub fn whole_days(&self) -> BTreeSet<Bucket> {
        let Some(first) = self.parts.first().filter(|_| self.connection.store.is_packed()) else {
            return BTreeSet::new();
        };
        let is_whole_in = |part: &PartitionView, day: Bucket| {
            let manifest = part.manifest();
            let raw = || manifest.on_days(&day.range()).filter(|segment| segment.header.content.is_raw());
            manifest.whole.contains_key(&day) && self.readable(part, manifest.raw_of(day)).len() == raw().count()
        };
        let mut days = BTreeSet::from_iter(first.manifest().whole.keys().copied());
        days.retain(|&day| self.range.contains(&day.start) && self.parts.iter().all(|part| is_whole_in(part, day)));
        days
    }

    fn empty(connection: Arc<StoreConnection>, range: &RangeInclusive<i64>) -> Self {
        Self {
            connection,
            range: time::widen(range, DAY),
            now: time::now(),
            parts: Vec::new(),
            deletions: Vec::new(),
            problems: Mutex::default(),
            reloads: Mutex::default(),
        }
    }

    async fn open(
        connection: Arc<StoreConnection>,
        partitions: Vec<Partition>,
        is_wanted: IsWanted<'_>,
        range: &RangeInclusive<i64>,
    ) -> Result<Self, StoreError> {
        let mut view = Self::empty(connection, range);
        let mut openings = Vec::new();
        for partition in partitions {
            openings.push(view.open_partition(partition, is_wanted));
        }
        view.parts = try_join_all(openings).await?;
        view.deletions = segments::pending_deletions(view.parts.iter().map(PartitionView::manifest));
        Ok(view)
    }

    /// Reads the open journal first, then the manifest, then the sealed journals. Points move only in that direction,
    /// and on to segments, so none is missed.
    async fn open_partition(&self, partition: Partition, is_wanted: IsWanted<'_>) -> Result<PartitionView, StoreError> {
        let connection = &*self.connection;
        let open = connection.store.journals().read_open(connection, partition).await?;
        let (manifest, mut journals) = self.read_sealed(partition).await?;
        journals.push(open);

        let mut samples = Sorter::default();
        let mut listing = Sorter::default();
        let mut damage = None;
        let mut pace = Pace::default();
        for stored in journals.into_iter().flatten() {
            match stored.block {
                Ok(block) if block.kind == RowKind::Samples => samples.add(block, is_wanted),
                Ok(block) => listing.add(block, is_wanted),
                Err(cause) => damage = Some(cause),
            }
            pace.yield_if_due().await;
        }
        let rows = (samples.finish(RowKind::Samples, &self.range), listing.finish(RowKind::Listing, &self.range));
        if let Some(cause) = damage.or(rows.0.damage).or(rows.1.damage) {
            self.note_problem(&StoreError::damaged(&connection.keys.journal(partition), cause));
        }
        Ok(self.part(partition, manifest, rows))
    }

    /// The manifest, and the blocks of each journal that it lists as waiting to be folded.
    async fn read_sealed(&self, partition: Partition) -> Result<(Arc<Manifest>, Vec<Vec<StoredBlock>>), StoreError> {
        let connection = &*self.connection;
        let mut manifest = segments::load(connection, partition).await?;
        let mut journals = Vec::new();
        for sequence in Vec::from_iter(manifest.unfolded()) {
            let blocks = connection.store.journals().read_sealed(connection, partition, sequence).await?;
            if !blocks.is_empty() {
                journals.push(blocks);
                continue;
            }
            manifest = segments::load(connection, partition).await?;
            if manifest.unfolded().any(|listed| listed == sequence) {
                let key = connection.keys.sealed_journal(partition, sequence);
                self.note_problem(&StoreError::damaged(&key, "it is missing"));
            } else {
                // Journals are folded in order, so the earlier ones are in segments too.
                journals.clear();
            }
        }
        Ok((manifest, journals))
    }

    /// Also notes the losses that the manifest has on record.
    fn part(
        &self,
        partition: Partition,
        manifest: Arc<Manifest>,
        (journal, listing): (SortedRows, SortedRows),
    ) -> PartitionView {
        let keys = &self.connection.keys;
        for segment in manifest.on_days(&self.range).filter(|segment| segment.is_damaged) {
            // While a day has raw points, its tiers matter only to those who read them.
            if segment.header.content.is_raw() || manifest.raw_of(segment.header.day()).next().is_none() {
                self.note_damaged(segment);
            }
        }
        let max_future = self.connection.store.config().clock.max_future.nanos();
        for (&sequence, sealed) in &manifest.sealed {
            let latest_time = (sequence as i64).saturating_mul(MILLISECOND).saturating_add(max_future);
            if let Some(cause) = sealed.damage.as_ref().filter(|_| *self.range.start() <= latest_time) {
                self.note_problem(&StoreError::damaged(&keys.sealed_journal(partition, sequence), cause));
            }
        }
        if manifest.unknown > 0 {
            self.note_problem(&StoreError::damaged(&keys.manifest(partition), "it lists segments of an unknown kind"));
        }
        PartitionView { partition, manifest: manifest.into(), unreadable: Mutex::default(), journal, listing }
    }

    fn note_damaged(&self, segment: &Segment) {
        let key = segment.key(&self.connection.keys);
        self.note_problem(&StoreError::damaged(&key, "a job could not read its segment"));
    }

    fn note_problem(&self, error: &StoreError) {
        let mut problems = self.problems.lock();
        if problems.len() < MAX_PROBLEMS {
            problems.insert(format!("Points may be missing from this answer, as {error}."));
        }
    }

    /// `None` if the series' partition is not in the view, because its primary is down.
    fn part_of(&self, series: &Series) -> Option<&PartitionView> {
        let partition = self.connection.keys.partition_of(series.id().shard());
        self.parts.binary_search_by_key(&partition, |part| part.partition).ok().map(|index| &self.parts[index])
    }

    /// The segments of one stack that are worth reading, oldest first.
    fn stack(&self, part: &PartitionView, bucket: Bucket, content: Content) -> Vec<Arc<Segment>> {
        let manifest = part.manifest();
        let stack = manifest.stack(bucket, content);
        for segment in stack.iter().filter(|segment| segment.is_damaged) {
            self.note_damaged(segment);
        }
        self.readable(part, stack.iter())
    }

    fn readable<'a>(&self, part: &PartitionView, all: impl Iterator<Item = &'a Arc<Segment>>) -> Vec<Arc<Segment>> {
        let unreadable = part.unreadable.lock();
        all.filter(|segment| !segment.has_expired(self.now) && !unreadable.contains(&segment.id)).cloned().collect()
    }

    async fn reader(&self, segment: &Arc<Segment>) -> Result<RedisReader<'_>, ReadError> {
        RedisReader::open(&self.connection, self.connection.store.pages(), segment).await
    }

    /// Returns `None` if the read failed at a segment. It should then be made again, which will not meet that segment.
    async fn recover<T>(&self, read: Result<T, ReadError>) -> Result<Option<T>, StoreError> {
        match read {
            Ok(value) => Ok(Some(value)),
            Err(ReadError::Store(error)) => Err(error),
            Err(ReadError::Unreadable(segment, error)) => {
                Box::pin(self.go_without(&segment, &error)).await.map(|()| None)
            }
        }
    }

    async fn go_without(&self, segment: &Segment, error: &StoreError) -> Result<(), StoreError> {
        let manifest = segments::load(&self.connection, segment.partition).await?;
        let redis_time = self.connection.on_partition(segment.partition).clock().await? * MILLISECOND;
        if manifest.has(segment) && !segment.has_expired(redis_time + time::SECOND) && !segment.is_damaged {
            self.note_problem(error);
        }
        for part in self.parts.iter().filter(|part| part.partition == segment.partition) {
            let mut reloads = self.reloads.lock();
            part.unreadable.lock().insert(segment.id);
            *part.manifest.lock() = manifest.clone();
            *reloads += 1;
        }
        Ok(())
    }
}

impl PartitionView {
    /// The time of the first row that the journals have of the series on `day`.
    fn first_row(&self, series: &Series, day: Bucket) -> Option<i64> {
        let first_of = |rows: &SortedRows| Some(rows_within(rows.of(series.text()), &day.range()).first()?.time);
        [&self.journal, &self.listing].into_iter().filter_map(first_of).min()
    }

    fn manifest(&self) -> Arc<Manifest> {
        self.manifest.lock().clone()
    }
}

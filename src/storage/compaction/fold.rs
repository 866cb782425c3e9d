//! Seals a journal, and turns it into a segment for each of its buckets.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::lifetime;
use crate::client::{Purpose, StoreError};
use crate::codec::block::{Block, RowKind};
use crate::codec::journal::Sorter;
use crate::codec::segment::{Content, Header};
use crate::model::Columns;
use crate::model::time::{self, Bucket, DAY, SECOND};
use crate::model::wire::Damaged;
use crate::storage::connection::StoreConnection;
use crate::storage::keys::Partition;
use crate::storage::segments::{self, Change, ClassWriters, Classifier, SealedJournal};
use crate::storage::{journal, open};

/// The pieces of a backfill may share windows, which are exact only if they are computed from all the pieces.
const BACKFILL_KEPT_FOR: i64 = DAY;

#[derive(Debug, Default)]
pub struct Folded {
    pub blocks: usize,
    /// The journals that had blocks which could not be read. They are kept, and answers warn of them.
    pub errors: Vec<StoreError>,
}

/// Folds all that the partition's journals have now.
pub fn fold(connection: &StoreConnection, partition: Partition) -> LocalBoxFuture<'_, Result<Folded, StoreError>> {
    Box::pin(seal_and_fold(connection, partition))
}

async fn seal_and_fold(connection: &StoreConnection, partition: Partition) -> Result<Folded, StoreError> {
    let mut folded = Folded::default();
    let mut has_sealed = false;
    loop {
        let manifest = segments::load(connection, partition).await?;
        // A journal is sealed only when no other waits. So the open one's length tells writers how far behind this is.
        if let Some(sequence) = manifest.unfolded().next() {
            fold_sealed(connection, partition, sequence, &mut folded).await?;
            continue;
        }
        if has_sealed {
            return Ok(folded);
        }
        connection.store.activity().forget(partition);
        if journal::length(connection, partition).await? == 0 {
            return Ok(folded);
        }
        let change = Change::new(connection, partition);
        change.seal(change.next_sequence(&manifest).await?);
        has_sealed = change.commit().await?;
    }
}

async fn fold_sealed(
    connection: &StoreConnection,
    partition: Partition,
    sequence: u64,
    folded: &mut Folded,
) -> Result<(), StoreError> {
    let journals = connection.store.journals();
    let stored = match journals.read_sealed(connection, partition, sequence).await {
        Err(StoreError::WrongType(_)) => Vec::new(),
        read => read?,
    };
    journals.forget(partition);
    let mut damage = stored.is_empty().then_some(Damaged("it is missing"));
    let mut blocks = Vec::new();
    for stored in stored {
        match stored.block {
            Ok(block) => blocks.push(block),
            Err(cause) => damage = Some(cause),
        }
    }

    let change = Change::new(connection, partition);
    change.require_sealed(sequence, &SealedJournal::default());
    let prepared = write_segments(&change, &blocks, sequence, &mut damage).await;
    match damage {
        Some(cause) => change.list_sealed(sequence, &SealedJournal { damage: Some(cause.to_string()) }),
        None => change.remove_sealed(sequence),
    }
    if change.commit_unless_failed(prepared).await? {
        folded.blocks += blocks.len();
        let key = connection.keys.sealed_journal(partition, sequence);
        folded.errors.extend(damage.map(|cause| StoreError::damaged(&key, cause)));
    }
    Ok(())
}

/// Sets `damage` if any row has to be left out.
async fn write_segments(
    change: &Change<'_>,
    blocks: &[Arc<Block>],
    sequence: u64,
    damage: &mut Option<Damaged>,
) -> Result<(), StoreError> {
    let width = change.connection.store.config().storage.bucket;
    for (kind, content) in [(RowKind::Samples, Content::Samples), (RowKind::Listing, Content::Listing)] {
        let mut sorter = Sorter::default();
        for block in blocks.iter().filter(|block| block.kind == kind) {
            sorter.add(block.clone(), |_| true);
        }
        let sorted = sorter.finish(kind, &(i64::MIN..=i64::MAX));
        *damage = damage.or(sorted.damage);

        let mut outputs = Outputs::new(change, content);
        let mut listed = Vec::new();
        for (text, mut rows) in sorted.iter() {
            while let Some(first) = rows.first() {
                let bucket = width.bucket(first.time);
                let (in_bucket, later) = rows.split_at(rows.partition_point(|row| row.time < bucket.end()).max(1));
                match sorted.columns(in_bucket, &[], usize::MAX) {
                    Ok((mut columns, _)) => {
                        columns.sort_and_dedup();
                        outputs.add(text, bucket, &columns).await?;
                    }
                    Err(cause) => *damage = Some(cause),
                }
                if kind == RowKind::Listing {
                    listed.push((text, bucket));
                }
                rows = later;
            }
        }
        outputs.finish(sequence, &BTreeMap::new()).await?;
        open::names::record(change.connection, &listed).await?;
    }
    Ok(())
}

/// New segments of samples or listings, one for each bucket and class.
pub(super) struct Outputs<'a> {
    change: &'a Change<'a>,
    content: Content,
    classifier: Classifier,
    /// Each with the times that it has so far.
    writers: BTreeMap<Bucket, (ClassWriters<'a>, RangeInclusive<i64>)>,
}

impl<'a> Outputs<'a> {
    pub fn new(change: &'a Change<'a>, content: Content) -> Self {
        Self { change, content, classifier: Classifier::new(change), writers: BTreeMap::new() }
    }

    /// Adds sorted columns. Series must be added in the order of their texts.
    pub async fn add(&mut self, series: &str, bucket: Bucket, columns: &Columns) -> Result<(), StoreError> {
        let Some(span) = columns.span() else { return Ok(()) };
        let start = || (ClassWriters::new(self.change, Purpose::Reclaim), span.clone());
        let (writers, times) = self.writers.entry(bucket).or_insert_with(start);
        *times = *times.start().min(span.start())..=*times.end().max(span.end());
        writers.of(self.classifier.class_of(series)).add_series(series, columns).await
    }

    /// `min_until` has the buckets that must be kept for longer than the policy says.
    pub async fn finish(self, sequence: u64, min_until: &BTreeMap<Bucket, i64>) -> Result<(), StoreError> {
        let content = self.content;
        let now = time::now();
        for (bucket, (of_bucket, times)) in self.writers {
            let (first, last) = times.into_inner();
            for (class, writer) in of_bucket.writers {
                let policy = self.classifier.policy.of_class(class.as_ref());
                let until = lifetime::until(&policy, content, bucket).max(min_until.get(&bucket).copied()).unwrap_or(0);
                let is_backfill = content == Content::Samples && until <= now / SECOND;
                let backfilled_until = is_backfill.then_some((now + BACKFILL_KEPT_FOR) / SECOND);
                let header =
                    Header { first, last, backfilled_until, class, ..Header::new(content, bucket, sequence, until) };
                let expiry = lifetime::first_expiry(&policy, &header);
                writer.finish(header, expiry).await?;
            }
        }
        Ok(())
    }
}

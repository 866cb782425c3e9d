//! Reads all the names in the store: those in the journals, and those in the segments.

use std::sync::Arc;

use foldhash::HashMap;

use super::Inspector;
use crate::client::StoreError;
use crate::codec::block::RowKind;
use crate::codec::journal::Sorter;
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket};
use crate::model::{Series, Shard};
use crate::storage::Partition;
use crate::storage::keyspace::catalog::Catalog;
use crate::storage::keyspace::kinds::Kind;
use crate::storage::open::names::Entries;
use crate::storage::segments::{self, PageCache, ReadError, RedisReader, Segment};

/// Is told a series' text, a bucket in which it has this content, and about how many bytes that takes.
pub type Visitor<'a> = &'a mut dyn FnMut(&str, Bucket, Content, u64);

/// What the names tell of the store.
#[derive(Default)]
pub struct Contents {
    pub catalog: Catalog,
    /// About what each escaped metric takes in journals and segments.
    pub bytes: HashMap<String, u64>,
}

impl Inspector {
    pub(super) async fn contents(&self) -> Result<Contents, StoreError> {
        let keys = &self.connection.keys;
        let any_bucket = self.connection.store.config().storage.bucket.bucket(time::now()).to_string();
        let mut contents = Contents::default();
        let mut add = |text: &str, _, _, bytes| {
            contents.catalog.add_series(text, keys, &any_bucket);
            let (metric, _) = Series::split(text);
            match contents.bytes.get_mut(metric) {
                Some(total) => *total += bytes,
                None => _ = contents.bytes.insert(metric.into(), bytes),
            }
        };
        self.visit_names(&|_| true, &mut add).await?;
        for segment in self.segments().await? {
            contents.catalog.add_segment(segment.id, segment.expiry);
        }
        // These tell the full name behind a shortened key, even if its listing is lost.
        for (shard, first_day) in self.name_hashes().await? {
            let mut entries = Entries::new(&self.connection, shard, first_day);
            while let Some(page) = self.throttled(entries.next()).await? {
                for entry in page {
                    contents.catalog.add_series(entry.series.text(), keys, &any_bucket);
                }
            }
        }
        Ok(contents)
    }

    /// Every segment, partition by partition.
    pub(super) async fn segments(&self) -> Result<Vec<Arc<Segment>>, StoreError> {
        Ok(self.manifests().await?.iter().flat_map(|manifest| manifest.segments().cloned()).collect())
    }

    /// Visits each series of each journal, and of each segment that `is_wanted`. What cannot be read is left out.
    pub(super) async fn visit_names(
        &self,
        is_wanted: &dyn Fn(&Segment) -> bool,
        visit: Visitor<'_>,
    ) -> Result<(), StoreError> {
        let cache = PageCache::for_one_pass();
        for partition in self.connection.keys.partitions() {
            self.visit_journals(partition, visit).await?;
            let mut visited = Vec::new();
            let mut may_have_changed = true;
            while std::mem::take(&mut may_have_changed) {
                for segment in self.manifest(partition).await?.segments().filter(|segment| is_wanted(segment)) {
                    if visited.contains(&segment.id) {
                        continue;
                    }
                    visited.push(segment.id);
                    match self.throttled(self.visit_segment(&cache, segment, visit)).await {
                        // A job may have replaced it.
                        Err(ReadError::Unreadable(..)) => may_have_changed = true,
                        outcome => outcome?,
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) async fn visit_segment(
        &self,
        cache: &PageCache,
        segment: &Arc<Segment>,
        visit: Visitor<'_>,
    ) -> Result<(), ReadError> {
        let reader = RedisReader::open(&self.connection, cache, segment).await?;
        let header = &segment.header;
        let last_page = reader.directory.names.len().saturating_sub(1);
        let last_place =
            reader.name_page(last_page).await?.and_then(|page| Some(page.place(page.len().checked_sub(1)?)));
        let chunks = last_place.map_or(0, |place| place.values + 1);
        let other_bytes = segment.bytes.saturating_sub(reader.directory.values.bytes()) / u64::from(chunks.max(1));
        for page_index in 0..=last_page {
            let Some(page) = reader.name_page(page_index).await? else { break };
            for index in 0..page.len() {
                let value_bytes = reader.directory.values.mean_bytes_around(page.place(index).values, chunks);
                visit(page.series(index), header.bucket(), header.content, value_bytes + other_bytes);
            }
        }
        Ok(())
    }

    async fn visit_journals(&self, partition: Partition, visit: Visitor<'_>) -> Result<(), StoreError> {
        let connection = &self.connection;
        let journals = connection.store.journals();
        let mut reads = vec![journals.read_open(connection, partition).await];
        for sequence in self.manifest(partition).await?.unfolded() {
            reads.push(journals.read_sealed(connection, partition, sequence).await);
        }
        journals.forget(partition);
        let mut blocks = Vec::new();
        // A key of the wrong type is reported as that.
        for read in reads.into_iter().filter(|read| !matches!(read, Err(StoreError::WrongType(_)))) {
            blocks.extend(read?.into_iter().filter_map(|stored| stored.block.ok()));
        }
        let width = connection.store.config().storage.bucket;
        for (kind, content) in [(RowKind::Samples, Content::Samples), (RowKind::Listing, Content::Listing)] {
            let mut sorter = Sorter::default();
            for block in blocks.iter().filter(|block| block.kind == kind) {
                sorter.add(block.clone(), |_| true);
            }
            let sorted = sorter.finish(kind, &(i64::MIN..=i64::MAX));
            for (text, rows) in sorted.iter() {
                for rows in rows.chunk_by(|a, b| width.bucket(a.time) == width.bucket(b.time)) {
                    visit(text, width.bucket(rows[0].time), content, sorted.bytes(rows));
                }
            }
        }
        Ok(())
    }

    /// A manifest of another type counts as empty, and is reported as a key of the wrong type.
    pub(super) async fn manifest(&self, partition: Partition) -> Result<Arc<segments::Manifest>, StoreError> {
        match Box::pin(segments::inspect(&self.connection, partition)).await {
            Err(StoreError::WrongType(_)) => Ok(Arc::default()),
            outcome => outcome,
        }
    }

    pub(super) async fn manifests(&self) -> Result<Vec<Arc<segments::Manifest>>, StoreError> {
        let mut manifests = Vec::new();
        for partition in self.connection.keys.partitions() {
            manifests.push(self.manifest(partition).await?);
        }
        Ok(manifests)
    }

    /// The shard and the first day of the month of each of the open layout's hashes of names.
    pub(super) async fn name_hashes(&self) -> Result<Vec<(Shard, Bucket)>, StoreError> {
        let mut hashes = Vec::new();
        self.walk("*ix:*:s", async |_, keys| {
            for key in keys.iter().filter(|key| key.is_valid()) {
                if let Kind::Names { shard, first_day } = key.kind {
                    hashes.push((shard, first_day));
                }
            }
            Ok(())
        })
        .await?;
        Ok(hashes)
    }
}

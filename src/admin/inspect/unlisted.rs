//! Finds the open layout's buckets that no listing names, and lists them again. Until then queries do not find them.

use foldhash::HashSet;

use super::{Inspector, Key};
use crate::client::{Fence, StoreError};
use crate::codec::block::RowKind;
use crate::codec::segment::Content;
use crate::model::time::{self, Bucket, SECOND};
use crate::model::{Batch, Series, SeriesId};
use crate::storage::journal::Appender;
use crate::storage::keyspace::catalog::Catalog;
use crate::storage::keyspace::kinds::Kind;
use crate::storage::{Amount, compaction, keys, open};

const POINTS_PER_READ: usize = 16 * 1024;

pub type Buckets = HashSet<(SeriesId, Bucket)>;

impl Inspector {
    /// The bucket of which `key` is the hash, if that is within its retention and so should be listed.
    pub(super) fn bucket_to_list(&self, key: &Key, catalog: &Catalog) -> Option<(SeriesId, Bucket)> {
        let Kind::Open { bucket, detail: true, series } = key.kind else { return None };
        let policy = self.policy();
        let own_raw = catalog.series_named(series).map(|series| policy.of_series(series.text()).raw_of(bucket));
        let is_retained =
            keys::last_expiry(bucket, own_raw.unwrap_or_else(|| policy.raw_of(bucket))) > time::now() / SECOND;
        let is_in_use = !self.connection.store.is_packed() && policy.upgrade.is_none();
        (key.is_valid() && is_retained && is_in_use).then_some((catalog.series_of(key.kind)?, bucket))
    }

    /// Leaves only the unlisted ones of `buckets`. A write lists its bucket last, so ask this after finding them.
    pub(super) async fn keep_unlisted(&self, buckets: &mut Buckets) -> Result<(), StoreError> {
        if buckets.is_empty() {
            return Ok(());
        }
        let mut strike = |text: &str, bucket, _, _| _ = buckets.remove(&(SeriesId::of(text), bucket));
        self.visit_names(&|segment| segment.header.content == Content::Listing, &mut strike).await
    }

    /// Returns how many it has listed. A shortened key whose full name is lost cannot be listed.
    pub(super) async fn list_again(&self, unlisted: &Buckets, catalog: &Catalog) -> Result<u64, StoreError> {
        if unlisted.is_empty() {
            return Ok(0);
        }
        let connection = &self.connection;
        let mut appenders = Vec::from_iter(connection.keys.partitions().map(|_| Appender::default()));
        let mut listed = 0;
        self.walk("*ms:*", async |_, keys| {
            for key in keys
                .iter()
                .filter(|key| self.bucket_to_list(key, catalog).is_some_and(|found| unlisted.contains(&found)))
            {
                if let Kind::Open { series, bucket, .. } = key.kind
                    && let Some(series) = catalog.series_named(series)
                {
                    let partition = connection.keys.partition_of(series.id().shard());
                    self.list_bucket(&mut appenders[partition.index()], &series, bucket).await?;
                    listed += 1;
                }
            }
            Ok(())
        })
        .await?;
        for partition in connection.keys.partitions() {
            compaction::fold(connection, partition).await?;
        }
        Ok(listed)
    }

    async fn list_bucket(&self, appender: &mut Appender, series: &Series, bucket: Bucket) -> Result<(), StoreError> {
        let connection = &self.connection;
        let partition = connection.keys.partition_of(series.id().shard());
        let mut from = Some(bucket.start);
        while let Some(start) = from {
            let range = start..=bucket.end() - 1;
            let part = open::read(connection, series, bucket, range, &[], Amount::points(POINTS_PER_READ)).await?;
            from = part.rest;
            let batch = Batch::of_columns(series, &part.columns)
                .map_err(|invalid| StoreError::damaged(series.text(), invalid))?;
            let points = Vec::from_iter(batch.points());
            if !points.is_empty() {
                appender.append(connection, partition, &Fence::default(), RowKind::Listing, &points).await?;
            }
        }
        Ok(())
    }
}

//! Reads one series' raw points, in either layout.

use std::ops::RangeInclusive;

use super::part::PartBuilder;
use super::{PartitionView, View};
use crate::client::StoreError;
use crate::codec::journal::rows_within;
use crate::codec::segment::{ChunkPlace, Content};
use crate::model::time::{Bucket, SECOND, overlap};
use crate::model::{Columns, Series};
use crate::storage::partial_read::{Amount, PartialRead};
use crate::storage::segments::{ReadError, RedisReader};
use crate::storage::{keys, open};

/// A journal's rows are decoded in runs of about this weight.
const ROW_RUN_WEIGHT: usize = 8 * 1024;

/// Which samples a read may return.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    /// Those within their retention.
    Retained,
    /// Also the overdue ones, which Redis keeps past their retention until their tiers have been made.
    Any,
}

#[derive(Clone)]
pub struct ReadRequest<'a> {
    pub series: &'a Series,
    pub days: &'a [Bucket],
    pub range: RangeInclusive<i64>,
    /// An empty list selects every field.
    pub fields: &'a [String],
    pub amount: Amount,
    pub age: Age,
}

impl<'a> ReadRequest<'a> {
    /// All the fields that Redis has, up to about `max_points`.
    pub fn all(series: &'a Series, days: &'a [Bucket], range: RangeInclusive<i64>, max_points: usize) -> Self {
        Self { series, days, range, fields: &[], amount: Amount::points(max_points), age: Age::Any }
    }
}

impl View {
    /// Reads from the start of the request's range.
    pub async fn read(&self, request: ReadRequest<'_>) -> Result<PartialRead, StoreError> {
        let mut all = PartialRead::default();
        let Some(part) = self.part_of(request.series) else { return Ok(all) };
        let storage = &self.connection.store.config().storage;
        let mut amount = request.amount;
        for &day in request.days {
            if !self.may_have_points(request.series, day) {
                continue;
            }
            for bucket in storage.bucket.buckets(&overlap(&request.range, &day.range())) {
                let range = overlap(&request.range, &bucket.range());
                if amount.is_spent() {
                    return Ok(PartialRead { rest: Some(*range.start()), ..all });
                }
                let read = self.read_bucket(part, bucket, ReadRequest { range, amount, ..request }).await?;
                amount = amount.less(read.points, read.columns.weight());
                all.columns.append(read.columns);
                all.points += read.points;
                if read.rest.is_some() {
                    return Ok(PartialRead { rest: read.rest, ..all });
                }
            }
        }
        Ok(all)
    }

    async fn read_bucket(
        &self,
        part: &PartitionView,
        bucket: Bucket,
        request: ReadRequest<'_>,
    ) -> Result<PartialRead, StoreError> {
        let ReadRequest { series, fields, amount, age, .. } = request;
        let is_packed = self.connection.store.is_packed();
        let has_samples = is_packed || self.has_samples(part, series, bucket);
        let is_hidden = || age == Age::Retained && self.is_overdue(part, series, bucket);
        let mut samples = PartialRead::default();
        if has_samples && !is_hidden() {
            samples = self.read_packed(part, bucket, &request).await?;
        }
        if is_packed {
            return Ok(samples);
        }
        let up_to = |rest: Option<i64>| *request.range.start()..=rest.map_or(*request.range.end(), |rest| rest - 1);
        let from_keys =
            Box::pin(open::read(&self.connection, series, bucket, up_to(samples.rest), fields, amount)).await?;
        let rest = from_keys.rest.or(samples.rest);
        if samples.columns.is_empty() {
            return Ok(PartialRead { rest, ..from_keys });
        }
        // Where a key and a backfilled sample have the same instant, the key wins: it was written after a retention was raised.
        let mut columns = samples.columns;
        columns.append(from_keys.columns);
        columns.sort_and_dedup();
        columns.narrow(&up_to(rest), &[]);
        Ok(PartialRead { points: columns.longest(), columns, rest })
    }

    /// False if the series is sure to have no samples in the bucket, which may be a whole day.
    pub(super) fn has_samples(&self, part: &PartitionView, series: &Series, bucket: Bucket) -> bool {
        let manifest = part.manifest();
        manifest.on_days(&bucket.range()).any(|segment| segment.header.content == Content::Samples)
            || !rows_within(part.journal.of(series.text()), &bucket.range()).is_empty()
    }

    /// False if Redis is sure to have no raw points of the series on `day`.
    pub fn may_have_points(&self, series: &Series, day: Bucket) -> bool {
        let store = &self.connection.store;
        if day.end() >= *store.horizon(store.policy().longest_raw()).start() {
            return true;
        }
        self.part_of(series).is_some_and(|part| self.has_samples(part, series, day))
    }

    /// Whether the series has overdue samples within `range`, which is within one day.
    pub async fn has_overdue(&self, series: &Series, range: &RangeInclusive<i64>) -> Result<bool, StoreError> {
        let store = &self.connection.store;
        let Some(part) = self.part_of(series) else { return Ok(false) };
        for bucket in
            store.config().storage.bucket.buckets(range).filter(|&bucket| self.is_overdue(part, series, bucket))
        {
            let request = ReadRequest::all(series, &[], overlap(range, &bucket.range()), 1);
            if !self.read_packed(part, bucket, &request).await?.columns.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_overdue(&self, part: &PartitionView, series: &Series, bucket: Bucket) -> bool {
        let policy = self.connection.store.policy();
        if policy.archive.is_some() {
            // Its samples are on their way to the archive, where they will be served too.
            return false;
        }
        let by_policy = keys::segment_expiry(bucket, policy.of_series(series.text()).raw_of(bucket));
        let has_ended = |until: i64| until <= self.now / SECOND;
        if !has_ended(by_policy) {
            return false;
        }
        let class = policy.class_of(series.text());
        let stack = self.stack(part, bucket, Content::Samples);
        stack.iter().filter(|segment| segment.header.class == class).all(|segment| has_ended(segment.header.until))
    }

    async fn read_packed(
        &self,
        part: &PartitionView,
        bucket: Bucket,
        request: &ReadRequest<'_>,
    ) -> Result<PartialRead, StoreError> {
        let mut builder = loop {
            if let Some(builder) = self.recover(self.read_segments(part, bucket, request).await).await? {
                break builder;
            }
        };
        let mut rows = part.journal.of(request.series.text());
        loop {
            rows = rows_within(rows, &builder.range);
            if rows.is_empty() {
                return Ok(builder.finish());
            }
            let damaged = |damage| StoreError::damaged(&self.connection.keys.journal(part.partition), damage);
            let (columns, taken) = part.journal.columns(rows, request.fields, ROW_RUN_WEIGHT).map_err(damaged)?;
            builder.add(columns).await;
            rows = &rows[taken..];
        }
    }

    async fn read_segments(
        &self,
        part: &PartitionView,
        bucket: Bucket,
        request: &ReadRequest<'_>,
    ) -> Result<PartBuilder, ReadError> {
        let mut builder = PartBuilder::new(request.range.clone(), request.amount);
        for segment in self.stack(part, bucket, Content::Samples) {
            if overlap(&builder.range, &segment.header.times()).is_empty() {
                continue;
            }
            let reader = self.reader(&segment).await?;
            for (field, chunks) in reader.columns_of(request.series.text()).await? {
                if request.fields.is_empty() || request.fields.contains(&field) {
                    add_column(&mut builder, &reader, &field, &chunks).await?;
                }
            }
        }
        Ok(builder)
    }
}

async fn add_column(
    builder: &mut PartBuilder,
    reader: &RedisReader<'_>,
    field: &str,
    chunks: &[ChunkPlace],
) -> Result<(), ReadError> {
    let first = chunks.partition_point(|chunk| chunk.first_time <= *builder.range.start()).saturating_sub(1);
    for &chunk in &chunks[first..] {
        if builder.range.is_empty() || chunk.first_time > *builder.range.end() {
            break;
        }
        builder.add(Columns([(field.into(), reader.cells(chunk).await?)].into())).await;
    }
    Ok(())
}

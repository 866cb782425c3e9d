//! Finds the time of a series' newest point, at a cost that does not grow with its points.

use super::{PartitionView, View};
use crate::client::StoreError;
use crate::codec::segment::Content;
use crate::model::Series;
use crate::model::time::Bucket;
use crate::storage::open;
use crate::storage::search::Found;
use crate::storage::segments::ReadError;

impl View {
    /// `None` if Redis has no raw point of it on the days on which it was found.
    pub async fn newest_time(&self, found: &Found) -> Result<Option<i64>, StoreError> {
        let Some(part) = self.part_of(&found.series) else { return Ok(None) };
        let store = &self.connection.store;
        for day in found.days.iter().rev() {
            let buckets = Vec::from_iter(store.config().storage.bucket.buckets(&day.range()));
            let newest = if store.is_packed() {
                self.newest_packed(part, &found.series, &buckets).await?
            } else {
                open::newest_time(&self.connection, &found.series, &buckets).await?
            };
            if newest.is_some() {
                return Ok(newest);
            }
        }
        Ok(None)
    }

    async fn newest_packed(
        &self,
        part: &PartitionView,
        series: &Series,
        buckets: &[Bucket],
    ) -> Result<Option<i64>, StoreError> {
        let last_row = part.journal.of(series.text()).last();
        let in_journal =
            last_row.map(|row| row.time).filter(|&time| buckets.first().is_some_and(|first| first.start <= time));
        loop {
            if let Some(newest) = self.recover(self.newest_in_segments(part, series, buckets, in_journal).await).await?
            {
                return Ok(newest);
            }
        }
    }

    /// It reads only the last chunk of each field, and only in the segments that could beat `newest`.
    async fn newest_in_segments(
        &self,
        part: &PartitionView,
        series: &Series,
        buckets: &[Bucket],
        mut newest: Option<i64>,
    ) -> Result<Option<i64>, ReadError> {
        let segments = Vec::from_iter(buckets.iter().flat_map(|&bucket| self.stack(part, bucket, Content::Samples)));
        for segment in segments.iter().rev() {
            if newest >= Some(segment.header.last) {
                continue;
            }
            let reader = self.reader(segment).await?;
            for (_, chunks) in reader.columns_of(series.text()).await? {
                if let Some(&last) = chunks.last() {
                    newest = newest.max(reader.times(last).await?.last().copied());
                }
            }
        }
        Ok(newest)
    }
}

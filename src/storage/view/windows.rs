//! Reads one series' stored rollups, and tells how far they are up to date.

use std::sync::Arc;

use super::{PartitionView, View};
use crate::client::StoreError;
use crate::codec::segment::Content;
use crate::model::Series;
use crate::model::time::{Bucket, Width};
use crate::storage::segments::{ReadError, Segment, WindowRead};

impl View {
    /// The time from which the day's rollups may be behind its points. Call this before reading the rollups, or a job
    /// could bring them up to date in between, and stale windows would pass for current ones.
    pub async fn rollups_behind_from(&self, series: &Series, day: Bucket) -> Result<Option<i64>, StoreError> {
        let Some(part) = self.part_of(series) else { return Ok(None) };
        let in_journal = part.first_row(series, day);
        loop {
            let mut newer = self.newer_than_rollups(part, day);
            newer.sort_by_key(|segment| segment.header.first);
            if let Some(earliest) = self.recover(self.first_with(series, &newer).await).await? {
                return Ok(earliest.map(|segment| segment.header.first).into_iter().chain(in_journal).min());
            }
        }
    }

    /// Whether the tier with `step` has any window of the series on `day`.
    pub async fn has_windows(&self, series: &Series, step: i64, day: Bucket) -> Result<bool, StoreError> {
        let Some(part) = self.part_of(series) else { return Ok(false) };
        loop {
            let stack = self.stack(part, day, Content::Windows(step));
            if let Some(found) = self.recover(self.first_with(series, &stack).await).await? {
                return Ok(found.is_some());
            }
        }
    }

    /// Carries out `unread`, which has no windows yet.
    pub async fn windows<'a>(&self, unread: &WindowRead<'a>) -> Result<WindowRead<'a>, StoreError> {
        let Some(part) = self.part_of(unread.series) else { return Ok(unread.clone()) };
        let day = Width::Day.bucket(*unread.range.start());
        loop {
            let stack = self.stack(part, day, Content::Windows(unread.step));
            let mut read = unread.clone();
            if self.recover(self.add_windows(&mut read, &stack).await).await?.is_some() {
                return Ok(read);
            }
        }
    }

    /// Whether Redis has any points or rollups of the series on `day`.
    pub async fn has_any(&self, series: &Series, day: Bucket) -> Result<bool, StoreError> {
        let Some(part) = self.part_of(series) else { return Ok(false) };
        if part.first_row(series, day).is_some() {
            return Ok(true);
        }
        loop {
            let segments = self.readable(part, part.manifest().on_days(&day.range()));
            if let Some(found) = self.recover(self.first_with(series, &segments).await).await? {
                return Ok(found.is_some());
            }
        }
    }

    /// The day's samples and listings that some stored tier has not been made from.
    fn newer_than_rollups(&self, part: &PartitionView, day: Bucket) -> Vec<Arc<Segment>> {
        let manifest = part.manifest();
        let segments = self.readable(part, manifest.on_days(&day.range()));
        let rolled_up = |segment: &Arc<Segment>| match segment.header.content {
            Content::Windows(step) => Some(manifest.rolled_up(day, step).unwrap_or(0)),
            _ => None,
        };
        // If no tier is stored, nothing can be behind.
        let covered = segments.iter().filter_map(rolled_up).min().unwrap_or(u64::MAX);
        segments
            .into_iter()
            .filter(|segment| segment.header.content.is_raw() && segment.header.sequence > covered)
            .collect()
    }

    /// The first of `segments` that has the series.
    async fn first_with<'a>(
        &self,
        series: &Series,
        segments: &'a [Arc<Segment>],
    ) -> Result<Option<&'a Segment>, ReadError> {
        for segment in segments {
            if !self.reader(segment).await?.columns_of(series.text()).await?.is_empty() {
                return Ok(Some(segment));
            }
        }
        Ok(None)
    }

    async fn add_windows(&self, read: &mut WindowRead<'_>, stack: &[Arc<Segment>]) -> Result<(), ReadError> {
        for segment in stack.iter().rev() {
            read.add(&self.reader(segment).await?).await?;
        }
        Ok(())
    }
}

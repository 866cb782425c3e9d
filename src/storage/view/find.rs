//! Runs searches over a view's journals and segments.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::View;
use crate::client::StoreError;
use crate::codec::journal::SortedRows;
use crate::model::Series;
use crate::model::time::{self, HOUR};
use crate::storage::search::{ColumnSearch, FieldSearch, SeriesSearch};
use crate::storage::segments::{ReadError, RedisReader, Segment, Union};

/// This many segments are opened together, so that they do not each wait for Redis in turn.
const SEGMENTS_AT_ONCE: usize = 16;

/// Any of the searches that read segments.
enum Search<'s, 'a> {
    Series(&'s mut SeriesSearch<'a>),
    Fields(&'s mut FieldSearch),
    Columns(&'s mut ColumnSearch<'a>),
}

impl Search<'_, '_> {
    async fn add_segments(&mut self, readers: &[RedisReader<'_>]) -> Result<(), ReadError> {
        match self {
            Self::Series(search) => search.add_segments(readers).await,
            Self::Fields(search) => search.add_segments(readers).await,
            Self::Columns(search) => search.add_segments(readers).await,
        }
    }
}

impl View {
    /// Adds the series that have points on the view's days.
    pub async fn find_series(&self, search: &mut SeriesSearch<'_>) -> Result<(), StoreError> {
        search.hidden = self.deletions().to_vec();
        for journal in self.journals() {
            search.add_journal(journal).await?;
        }
        self.search_segments(Search::Series(search), |_| true).await
    }

    /// Adds the fields that have points on the view's days.
    pub async fn find_fields(&self, search: &mut FieldSearch) -> Result<(), StoreError> {
        for journal in self.journals() {
            search.add_journal(journal).await;
        }
        self.search_segments(Search::Fields(search), |_| true).await
    }

    /// Adds the columns that may have points within `range`.
    pub async fn find_columns(
        &self,
        search: &mut ColumnSearch<'_>,
        range: &RangeInclusive<i64>,
    ) -> Result<(), StoreError> {
        // A listing has only the starts of hours.
        let range = if self.connection.store.is_packed() { range.clone() } else { time::widen(range, HOUR) };
        search.hidden = self.deletions().to_vec();
        for journal in self.journals() {
            search.add_journal(journal, &range).await?;
        }
        let is_in_range = |segment: &Segment| !time::overlap(&range, &segment.header.times()).is_empty();
        self.search_segments(Search::Columns(search), is_in_range).await
    }

    /// Gives `search` the segments that `is_wanted` picks, and starts over if a job replaces one meanwhile.
    async fn search_segments(
        &self,
        mut search: Search<'_, '_>,
        is_wanted: impl Fn(&Segment) -> bool,
    ) -> Result<(), StoreError> {
        loop {
            let mut all = self.all_segments();
            all.retain(|segment| is_wanted(segment));
            let attempt = async {
                for segments in all.chunks(SEGMENTS_AT_ONCE) {
                    search.add_segments(&self.readers(segments).await?).await?;
                }
                Ok(())
            };
            if self.recover(attempt.await).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// The next `count` series of the samples and listings that `is_wanted` picks, in order from just `after` one.
    pub async fn series_after(
        &self,
        after: &str,
        count: usize,
        is_wanted: impl Fn(&Segment) -> bool,
    ) -> Result<Vec<Series>, StoreError> {
        loop {
            let mut segments = self.all_segments();
            segments.retain(|segment| segment.header.content.is_raw() && is_wanted(segment));
            if let Some(series) = self.recover(self.list_series(&segments, after, count).await).await? {
                return Ok(series);
            }
        }
    }

    fn journals(&self) -> impl Iterator<Item = &SortedRows> {
        self.parts.iter().flat_map(|part| [&part.journal, &part.listing])
    }

    fn all_segments(&self) -> Vec<Arc<Segment>> {
        self.parts.iter().flat_map(|part| self.readable(part, part.manifest().on_days(&self.range))).collect()
    }

    async fn readers(&self, segments: &[Arc<Segment>]) -> Result<Vec<RedisReader<'_>>, ReadError> {
        let mut openings = Vec::new();
        for segment in segments {
            openings.push(self.reader(segment));
        }
        try_join_all(openings).await
    }

    async fn list_series(
        &self,
        segments: &[Arc<Segment>],
        after: &str,
        count: usize,
    ) -> Result<Vec<Series>, ReadError> {
        let mut union = Union::open(&self.connection, self.connection.store.pages(), segments, after).await?;
        let mut series = Vec::new();
        while series.len() < count
            && let Some(column) = union.next_series().await?.first()
        {
            if column.series != after {
                series.push(Series::from_text(&column.series));
            }
        }
        Ok(series)
    }
}

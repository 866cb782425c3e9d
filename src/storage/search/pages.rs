//! Goes through the pages of names that may have some metrics, in several segments.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::filter::MetricRange;
use crate::codec::segment::NamePage;
use crate::storage::pace::Pace;
use crate::storage::segments::{SegmentReader, Source};

/// This many pages are fetched together, so that they do not each wait in turn.
const PAGES_AT_ONCE: usize = 16;

pub struct NamePages<'a, S> {
    /// Each with the index of a page.
    unread: VecDeque<(&'a SegmentReader<S>, usize)>,
    /// The first of those pages.
    fetched: VecDeque<Option<Arc<NamePage>>>,
    pace: Pace,
}

impl<'a, S: Source> NamePages<'a, S> {
    pub fn new(readers: impl IntoIterator<Item = &'a SegmentReader<S>>, metrics: &MetricRange) -> Self {
        let mut unread = VecDeque::new();
        for reader in readers {
            let pages = reader.directory.names.iter().enumerate();
            let from_first = pages.skip(reader.directory.first_page_from(&metrics.first));
            let within = from_first.take_while(|(_, (first, _))| !metrics.is_past(first));
            unread.extend(within.map(|(index, _)| (reader, index)));
        }
        Self { unread, fetched: VecDeque::new(), pace: Pace::default() }
    }

    pub async fn next(&mut self) -> Result<Option<(&'a S, Arc<NamePage>)>, S::Error> {
        self.pace.yield_if_due().await;
        let Some(&(reader, index)) = self.unread.front() else { return Ok(None) };
        let mut page = self.fetched.pop_front().flatten().or_else(|| reader.cached_name_page(index));
        if page.is_none() {
            let mut fetches = Vec::new();
            for &(reader, index) in self.unread.iter().take(PAGES_AT_ONCE) {
                fetches.push(reader.name_page(index));
            }
            self.fetched = try_join_all(fetches).await?.into();
            page = self.fetched.pop_front().flatten();
        }
        self.unread.pop_front();
        Ok(page.map(|page| (&reader.source, page)))
    }
}

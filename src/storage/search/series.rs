//! Finds the series that a selector selects, and their days.

use foldhash::HashMap;

use super::filter::{Matchers, QuickFilter};
use super::pages::NamePages;
use crate::client::StoreError;
use crate::codec::journal::SortedRows;
use crate::codec::segment::NamePage;
use crate::config::SelectorText;
use crate::model::time::{self, Bucket, Width};
use crate::model::{Selector, Series};
use crate::storage::deletion::Deletion;
use crate::storage::segments::{SegmentReader, Source};

/// The texts of a query's series may take this many bytes for each series that it may have, or the minimum below.
const TEXT_BYTES_PER_SERIES: usize = 320;
const MIN_TEXT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct Found {
    pub series: Series,
    /// The days within the range on which it has had points, in order.
    pub days: Vec<Bucket>,
}

pub struct SeriesSearch<'a> {
    filter: QuickFilter,
    matchers: Matchers<'a>,
    days: HashMap<String, Vec<Bucket>>,
    max_series: usize,
    text_bytes: usize,
    /// A day that one of these is about to empty is left out.
    pub(in crate::storage) hidden: Vec<Deletion>,
}

/// Whether the reader sees any series that `selector` selects.
pub async fn has_selected<S: Source>(reader: &SegmentReader<S>, selector: &SelectorText) -> Result<bool, S::Error> {
    let filter = QuickFilter::new(selector.at_least());
    let mut pages = NamePages::new([reader], &filter.metrics);
    while let Some((source, page)) = pages.next().await? {
        let visible = (0..page.len()).filter(|&index| source.day_of(page.place(index)).is_some());
        if visible.map(|index| page.series(index)).any(|text| filter.may_select(text) && selector.selects(text)) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl<'a> SeriesSearch<'a> {
    /// It stops looking once it has more than `max_series`.
    pub fn new(selector: &'a Selector, max_series: usize) -> Self {
        let filter = QuickFilter::new(selector);
        Self {
            filter,
            matchers: Matchers::new(selector),
            days: HashMap::default(),
            max_series,
            text_bytes: 0,
            hidden: Vec::new(),
        }
    }

    pub async fn add_journal(&mut self, journal: &SortedRows) -> Result<(), StoreError> {
        for (text, rows) in journal.iter() {
            for of_day in rows.chunk_by(|a, b| Width::Day.bucket(a.time) == Width::Day.bucket(b.time)) {
                self.offer(text, Width::Day.bucket(of_day[0].time)).await?;
            }
        }
        Ok(())
    }

    pub async fn add_segments<S: Source>(&mut self, readers: &[SegmentReader<S>]) -> Result<(), S::Error> {
        let mut pages = NamePages::new(readers, &self.filter.metrics);
        while !self.is_full()
            && let Some((source, page)) = pages.next().await?
        {
            self.add_page(source, &page).await?;
        }
        Ok(())
    }

    /// The series, in the order of their texts.
    pub fn finish(self) -> Vec<Found> {
        let found = |(text, days): (String, _)| Found { series: Series::from_text(&text), days };
        let mut all = Vec::from_iter(self.days.into_iter().map(found));
        all.sort_unstable_by(|a, b| a.series.cmp(&b.series));
        all
    }

    pub fn is_empty(&self) -> bool {
        self.days.is_empty()
    }

    fn is_full(&self) -> bool {
        self.days.len() > self.max_series
    }

    async fn add_page(&mut self, source: &impl Source, page: &NamePage) -> Result<(), StoreError> {
        let mut next = page.first_from(&self.filter.metrics.first);
        let mut previous = None;
        while let Some(index) = self.filter.next_candidate(page, next) {
            next = index + 1;
            let Some(day) = source.day_of(page.place(index)) else { continue };
            if previous.replace((page.offset_of(index), day)) == Some((page.offset_of(index), day)) {
                continue;
            }
            let text = page.series(index);
            if self.filter.metrics.is_past(text) {
                break;
            }
            if self.filter.may_select(text) {
                self.offer(text, day).await?;
            }
        }
        Ok(())
    }

    /// Notes that a series of the selector's metric has points on `day`, if the matchers select it.
    pub async fn offer(&mut self, text: &str, day: Bucket) -> Result<(), StoreError> {
        if self.hidden.iter().any(|deletion| deletion.empties(text, day, time::now())) {
            return Ok(());
        }
        if let Some(days) = self.days.get_mut(text) {
            if let Err(place) = days.binary_search(&day) {
                days.insert(place, day);
            }
        } else if !self.is_full() && self.matchers.select(text).await {
            self.text_bytes += text.len();
            let max_bytes = self.max_series.saturating_mul(TEXT_BYTES_PER_SERIES).max(MIN_TEXT_BYTES);
            if self.text_bytes > max_bytes {
                let limit = max_bytes >> 20;
                return Err(StoreError::TooLarge(format!(
                    "the names of the series that match are past the limit of {limit} MiB: \
                     add a matcher, or raise query.max_series"
                )));
            }
            self.days.insert(text.into(), vec![day]);
        }
        Ok(())
    }
}

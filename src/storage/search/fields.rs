//! Finds the metrics that start with a prefix, and their fields.

use std::collections::{BTreeMap, BTreeSet};

use super::filter::MetricRange;
use super::pages::NamePages;
use crate::codec::journal::SortedRows;
use crate::codec::segment::NamePage;
use crate::model::Series;
use crate::storage::pace::Pace;
use crate::storage::segments::{SegmentReader, Source};

/// Each metric's fields.
pub type Names = BTreeMap<String, BTreeSet<String>>;

pub struct FieldSearch {
    metrics: MetricRange,
    /// Each is `<metric> <field>`, with the metric escaped.
    pairs: BTreeSet<String>,
    max_fields: usize,
    pace: Pace,
}

impl FieldSearch {
    /// It stops looking once it has more than `max_fields` fields in all.
    pub fn new(prefix: &str, max_fields: usize) -> Self {
        let metrics = MetricRange { first: Series::escape(prefix), is_one_metric: false };
        Self { metrics, pairs: BTreeSet::new(), max_fields, pace: Pace::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// `metric` is escaped.
    pub fn add(&mut self, metric: &str, field: &str) {
        if !self.is_full() {
            self.pairs.insert(format!("{metric} {field}"));
        }
    }

    pub async fn add_journal(&mut self, journal: &SortedRows) {
        let mut previous = None;
        for (text, rows) in journal.iter() {
            if !self.metrics.contains(text) {
                continue;
            }
            let (metric, _) = Series::split(text);
            for shape in rows.iter().filter_map(|row| journal.shape(row).ok()) {
                if previous.replace((metric, shape)) != Some((metric, shape)) {
                    shape.names().for_each(|field| self.add(metric, field));
                }
            }
            self.pace.yield_if_due().await;
        }
    }

    pub async fn add_segments<S: Source>(&mut self, readers: &[SegmentReader<S>]) -> Result<(), S::Error> {
        // A segment's list of fields is for all of its days, so it is of no use if some are hidden.
        let mut partly_hidden = Vec::new();
        for reader in readers {
            if reader.source.hides_days() {
                partly_hidden.push(reader);
            } else {
                self.add_list(reader).await?;
            }
        }
        let mut pages = NamePages::new(partly_hidden, &self.metrics);
        while !self.is_full()
            && let Some((source, page)) = pages.next().await?
        {
            self.add_page(source, &page);
        }
        Ok(())
    }

    /// `None` if there are too many fields.
    pub fn finish(self) -> Option<Names> {
        let mut names = Names::new();
        for (metric, field) in self.pairs.iter().filter_map(|pair| pair.split_once(' ')) {
            names.entry(Series::unescape(metric).into()).or_default().insert(field.into());
        }
        (!self.is_full()).then_some(names)
    }

    fn is_full(&self) -> bool {
        self.pairs.len() > self.max_fields
    }

    async fn add_list<S: Source>(&mut self, reader: &SegmentReader<S>) -> Result<(), S::Error> {
        for &place in &reader.directory.fields.0 {
            if self.is_full() {
                break;
            }
            let page = reader.item_page(place).await?;
            for pair in page.iter().filter_map(|item| str::from_utf8(item).ok()) {
                if self.metrics.contains(pair) && !self.pairs.contains(pair) {
                    self.pairs.insert(pair.into());
                }
            }
            self.pace.yield_if_due().await;
        }
        Ok(())
    }

    fn add_page(&mut self, source: &impl Source, page: &NamePage) {
        let mut previous = None;
        for index in (0..page.len()).filter(|&index| source.day_of(page.place(index)).is_some()) {
            let pair @ (metric, field) = (Series::split(page.series(index)).0, page.field(index));
            if previous.replace(pair) != Some(pair) && self.metrics.contains(metric) {
                self.add(metric, field);
            }
        }
    }
}

//! Finds columns by the names that they have in PromQL.
//!
//! The name `a_b_c` may be the field `value` of the metric `a_b_c`, the field `c` of `a_b`, or the field `b_c` of `a`.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::filter::{Matchers, MetricRange, QuickFilter};
use super::pages::NamePages;
use crate::client::StoreError;
use crate::codec::journal::{SortedRows, rows_within};
use crate::codec::segment::NamePage;
use crate::model::time::{self, Bucket, Width};
use crate::model::{ColumnSelector, Series, limits};
use crate::storage::deletion::Deletion;
use crate::storage::pace::Pace;
use crate::storage::segments::{SegmentReader, Source};

/// It is given a series' text, a field, and a day on which they have points. It may be given the same more than once.
pub type VisitColumn<'a> = &'a mut (dyn FnMut(&str, &str, Bucket) -> Result<(), StoreError> + Send);

/// The part of a [`ColumnSelector`] that can be tested without decoding a text.
pub struct ColumnFilter {
    labels: QuickFilter,
    /// The metrics whose own names may be selected. Shorter ones may have a selected field.
    named: MetricRange,
}

pub struct ColumnSearch<'a> {
    selector: &'a ColumnSelector,
    filter: ColumnFilter,
    matchers: Matchers<'a>,
    /// The escaped metric that was met last, and whether each of its fields has a selected name.
    metric: String,
    fields: HashMap<String, bool>,
    visit: VisitColumn<'a>,
    pub has_found_any: bool,
    /// A day that one of these is about to empty is left out.
    pub(in crate::storage) hidden: Vec<Deletion>,
    pace: Pace,
}

impl ColumnFilter {
    pub fn new(selector: &ColumnSelector) -> Self {
        let (prefix, is_one_metric) = selector.name_prefix();
        let named = MetricRange { first: Series::escape(prefix), is_one_metric };
        Self { labels: QuickFilter::new(&selector.series), named }
    }

    #[inline]
    pub fn may_select(&self, text: &str) -> bool {
        let is_shorter =
            || self.named.first.strip_prefix(Series::split(text).0).is_some_and(|rest| rest.starts_with('_'));
        (self.named.contains(text) || is_shorter()) && self.labels.may_select_any(text)
    }

    fn shorter_metrics(&self) -> Vec<MetricRange> {
        let name = &self.named.first;
        // An escape makes three bytes of one.
        let ends = name.match_indices('_').map(|(end, _)| end).take_while(|&end| end <= 3 * limits::NAME_BYTES);
        ends.map(|end| MetricRange { first: name[..end].into(), is_one_metric: true }).collect()
    }
}

impl<'a> ColumnSearch<'a> {
    pub fn new(selector: &'a ColumnSelector, visit: VisitColumn<'a>) -> Self {
        Self {
            selector,
            filter: ColumnFilter::new(selector),
            matchers: Matchers::new(&selector.series),
            metric: String::new(),
            fields: HashMap::default(),
            visit,
            has_found_any: false,
            hidden: Vec::new(),
            pace: Pace::default(),
        }
    }

    /// Visits a column that is known to be selected.
    pub fn add(&mut self, text: &str, field: &str, day: Bucket) -> Result<(), StoreError> {
        if self.hidden.iter().any(|deletion| deletion.empties(text, day, time::now())) {
            return Ok(());
        }
        self.has_found_any = true;
        (self.visit)(text, field, day)
    }

    pub async fn add_journal(&mut self, journal: &SortedRows, range: &RangeInclusive<i64>) -> Result<(), StoreError> {
        for (text, rows) in journal.iter() {
            let rows = rows_within(rows, range);
            if rows.is_empty() || !self.matchers.select(text).await {
                continue;
            }
            let mut previous = None;
            for row in rows {
                let day = Width::Day.bucket(row.time);
                let Ok(shape) = journal.shape(row) else { continue };
                if previous.replace((day, shape)) == Some((day, shape)) {
                    continue;
                }
                for field in shape.names() {
                    if self.selects_name(text, field) {
                        self.add(text, field, day)?;
                    }
                }
            }
            self.pace.yield_if_due().await;
        }
        Ok(())
    }

    pub async fn add_segments<S: Source>(&mut self, readers: &[SegmentReader<S>]) -> Result<(), S::Error> {
        let mut ranges = self.filter.shorter_metrics();
        ranges.push(self.filter.named.clone());
        for metrics in &ranges {
            let mut pages = NamePages::new(readers, metrics);
            while let Some((source, page)) = pages.next().await? {
                self.add_page(source, &page, metrics).await?;
            }
        }
        Ok(())
    }

    async fn add_page(
        &mut self,
        source: &impl Source,
        page: &NamePage,
        metrics: &MetricRange,
    ) -> Result<(), StoreError> {
        let mut next = page.first_from(&metrics.first);
        while let Some(index) = self.filter.labels.next_candidate(page, next) {
            let chunks = page.column_from(index);
            next = chunks.end;
            let text = page.series(index);
            if metrics.is_past(text) {
                break;
            }
            let field = page.field(index);
            let may_be_selected = metrics.contains(text) && self.filter.labels.may_select_any(text);
            if may_be_selected && self.selects_name(text, field) && self.matchers.select(text).await {
                for day in chunks.filter_map(|index| source.day_of(page.place(index))) {
                    self.add(text, field, day)?;
                }
            }
        }
        Ok(())
    }

    fn selects_name(&mut self, text: &str, field: &str) -> bool {
        let (metric, _) = Series::split(text);
        if metric != self.metric {
            metric.clone_into(&mut self.metric);
            self.fields.clear();
        }
        if let Some(&verdict) = self.fields.get(field) {
            return verdict;
        }
        let verdict = self.selector.selects_name(&Series::unescape(metric), field);
        self.fields.insert(field.into(), verdict);
        verdict
    }
}

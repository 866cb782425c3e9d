//! Finds series, and the names of metrics and fields, in the footers of Parquet files. Only the days that have no
//! rollups need this.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::ArchiveError;
use super::catalog::Catalog;
use super::fetch::decode_off_thread;
use super::footer::{Footer, SeriesEntry};
use crate::model::time::Bucket;
use crate::model::{Matcher, Selector, Series, limits};
use crate::storage::Names;

const CONCURRENT_DAYS: usize = 16;
/// A query holds about 50 bytes for each day of each series, and the archive may have any number of days.
const MAX_SERIES_DAYS: usize = if cfg!(test) { 100 } else { 2_000_000 };

/// Each series, with its number of values on each day.
pub type ValueCounts = BTreeMap<Series, BTreeMap<Bucket, u64>>;

/// Is called with each series of a day, and returns whether to go on with that day.
type Visitor = dyn Fn(Bucket, SeriesEntry) -> bool + Send + Sync;

#[derive(Default)]
struct FoundSeries {
    series: ValueCounts,
    series_days: usize,
}

#[derive(Default)]
struct FoundNames {
    names: Names,
    fields: usize,
}

impl Catalog {
    /// Finds the selected series that have raw points on `days`. Stops once it has more than `max_series`.
    pub async fn find_raw_series(
        &self,
        selector: &Selector,
        days: &BTreeSet<Bucket>,
        max_series: usize,
    ) -> Result<ValueCounts, ArchiveError> {
        let metric = selector.metric.as_deref().map(Series::escape);
        let matchers = selector.matchers.clone();
        let texts = metric.as_deref().map_or_else(|| texts_starting_with(""), texts_of_metric);
        // Patterns are matched on other threads, which would otherwise go on after the query has been cancelled.
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();

        let found = Arc::new(Mutex::new(FoundSeries::default()));
        let shared = found.clone();
        let visit = move |day, entry: SeriesEntry| {
            let series = Series::from_text(entry.text);
            let is_selected = metric.as_ref().is_none_or(|metric| metric == Series::split(entry.text).0)
                && matchers.iter().all(|matcher| !cancelled.is_cancelled() && matcher.selects(&series));
            if !is_selected {
                return true;
            }
            let mut found = shared.lock();
            found.series.entry(series).or_default().insert(day, entry.values);
            found.series_days += 1;
            found.series.len() <= max_series && found.series_days <= MAX_SERIES_DAYS
        };
        self.visit_series(days, &texts, Arc::new(visit)).await?;

        let found = std::mem::take(&mut *found.lock());
        if found.series_days > MAX_SERIES_DAYS {
            return Err(ArchiveError::TooWide(MAX_SERIES_DAYS));
        }
        Ok(found.series)
    }

    /// Finds the metrics that start with `prefix` on `days`, in the series that `matchers` select. Stops once they have
    /// more than `max_fields`.
    pub async fn find_raw_names(
        &self,
        prefix: &str,
        matchers: &[Matcher],
        days: &BTreeSet<Bucket>,
        max_fields: usize,
    ) -> Result<Names, ArchiveError> {
        let found = Arc::new(Mutex::new(FoundNames::default()));
        let shared = found.clone();
        let matchers = matchers.to_vec();
        let visit = move |_, entry: SeriesEntry| {
            if !matchers.iter().all(|matcher| matcher.accepts(&matcher.value_in(entry.text))) {
                return true;
            }
            let found = &mut *shared.lock();
            let metric = Series::unescape(Series::split(entry.text).0);
            let known_fields = found.names.entry(metric.into()).or_default();
            for field in entry.field_names() {
                found.fields += usize::from(known_fields.insert(field));
            }
            found.fields <= max_fields
        };
        self.visit_series(days, &texts_starting_with(&Series::escape(prefix)), Arc::new(visit)).await?;
        Ok(std::mem::take(&mut found.lock().names))
    }

    /// Visits every series whose text is within `texts`, on each of `days`.
    async fn visit_series(
        &self,
        days: &BTreeSet<Bucket>,
        texts: &Range<String>,
        visitor: Arc<Visitor>,
    ) -> Result<(), ArchiveError> {
        let visits = Vec::from_iter(days.iter().map(|&day| self.visit_day(day, texts, visitor.clone())));
        stream::iter(visits).buffer_unordered(CONCURRENT_DAYS).try_collect().await
    }

    async fn visit_day(&self, day: Bucket, texts: &Range<String>, visitor: Arc<Visitor>) -> Result<(), ArchiveError> {
        let parts = self.parts(day).await?;
        let first_part = self.archive.part_index(parts, &texts.start).await?;
        for file in &parts[first_part..] {
            let footer = self.archive.footer(file).await?;
            if footer.first.text() >= texts.end.as_str() {
                break;
            }
            if footer.last.text() < texts.start.as_str() {
                continue;
            }
            let texts = texts.clone();
            let visitor = visitor.clone();
            let go_on = decode_off_thread(&file.location, move || visit_file(&footer, day, &texts, &*visitor)).await?;
            if !go_on {
                break;
            }
        }
        Ok(())
    }
}

/// Returns whether the day's next file should be visited too.
fn visit_file(footer: &Footer, day: Bucket, texts: &Range<String>, visitor: &Visitor) -> io::Result<bool> {
    let mut go_on = true;
    footer.visit_series(|entry| {
        if entry.text >= texts.start.as_str() {
            go_on = entry.text < texts.end.as_str() && visitor(day, entry);
        }
        go_on
    })?;
    Ok(go_on)
}

/// A range that has the text of every series of `metric`, which is escaped.
fn texts_of_metric(metric: &str) -> Range<String> {
    // In a series' text a comma follows the metric, and the hyphen is the character after the comma.
    metric.into()..format!("{metric}-")
}

fn texts_starting_with(prefix: &str) -> Range<String> {
    // No name sorts after the highest character, repeated for the longest name's length.
    let end = prefix.to_owned() + &char::MAX.to_string().repeat(limits::NAME_BYTES);
    prefix.into()..end
}

//! Adds the archive's series and names to those that were found in Redis.
//!
//! A day's rollups have all its names. Only a day without them is searched in the footers of its Parquet files.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::QueryError;
use super::archived::{Lookup, Snapshot};
use crate::archive::rollups::FileReader;
use crate::archive::{ArchiveError, Catalog, ValueCounts};
use crate::model::time::Bucket;
use crate::model::{ColumnSelector, MatchKind, Selector, Series};
use crate::storage::{ColumnSearch, FieldSearch, SeriesSearch, View};

/// For more metrics than this, one pass over all series is quicker than looking each one up.
const MAX_METRIC_LOOKUPS: usize = 64;

/// What was found in the footers.
#[derive(Default)]
pub struct Footers {
    catalog: Option<Arc<Catalog>>,
    days: BTreeSet<Bucket>,
    pub values: ValueCounts,
}

/// Where one snapshot has names.
struct Places<'a> {
    catalog: &'a Catalog,
    rollups: Vec<FileReader<'a>>,
    footers: Footers,
}

/// What is looked for, with the search that collects it.
enum Wanted<'s, 'a> {
    Series(&'s Selector, &'s mut SeriesSearch<'a>),
    Columns(&'s ColumnSelector, &'s mut ColumnSearch<'a>),
    /// The fields of the metrics that have this prefix.
    Fields(&'s str, &'s mut FieldSearch),
}

impl Footers {
    pub fn values_of(&self, series: &Series, day: Bucket) -> Option<u64> {
        self.values.get(series)?.get(&day).copied()
    }

    /// Whether the search has shown that `catalog` has no raw points of the series on `day`.
    pub fn rule_out(&self, catalog: &Catalog, series: &Series, day: Bucket) -> bool {
        let was_searched = self.catalog.as_deref().is_some_and(|searched| std::ptr::eq(searched, catalog));
        was_searched && self.days.contains(&day) && self.values_of(series, day).is_none()
    }
}

impl Lookup {
    pub async fn find_series(
        &mut self,
        view: &View,
        selector: &Selector,
        search: &mut SeriesSearch<'_>,
        max_series: usize,
    ) -> Result<Footers, QueryError> {
        self.may_go_without &= !search.is_empty();
        self.search(view, Wanted::Series(selector, search), max_series).await
    }

    pub async fn find_columns(
        &mut self,
        view: &View,
        selector: &ColumnSelector,
        search: &mut ColumnSearch<'_>,
        max_series: usize,
    ) -> Result<Footers, QueryError> {
        self.may_go_without &= search.has_found_any;
        self.search(view, Wanted::Columns(selector, search), max_series).await
    }

    pub async fn find_fields(
        &mut self,
        view: &View,
        prefix: &str,
        search: &mut FieldSearch,
        max_fields: usize,
    ) -> Result<(), QueryError> {
        self.may_go_without &= !search.is_empty();
        self.search(view, Wanted::Fields(prefix, search), max_fields).await?;
        Ok(())
    }

    /// Searches the archive, and starts over if a day moves or a file is replaced meanwhile.
    async fn search(&self, view: &View, mut wanted: Wanted<'_, '_>, max_count: usize) -> Result<Footers, QueryError> {
        loop {
            let snapshot = self.snapshot(view).await?;
            let attempt = async {
                match self.places(&snapshot).await? {
                    Some(places) => wanted.find_in(places, max_count).await,
                    None => Ok(Footers::default()),
                }
            };
            if let Some(footers) = self.accept(&snapshot, view, attempt.await)? {
                return Ok(footers);
            }
        }
    }

    async fn places<'a>(&self, snapshot: &'a Snapshot) -> Result<Option<Places<'a>>, ArchiveError> {
        let Some(catalog) = &snapshot.catalog else { return Ok(None) };
        let is_wanted = |day| self.covers(day) && !snapshot.whole_days.contains(&day);
        let days = catalog.days_to_search(&self.range).filter(|&day| is_wanted(day)).collect();
        let footers = Footers { catalog: Some(catalog.clone()), days, values: ValueCounts::new() };
        Ok(Some(Places { catalog, rollups: catalog.open_days(&is_wanted).await?, footers }))
    }
}

impl Wanted<'_, '_> {
    async fn find_in(&mut self, places: Places<'_>, max_count: usize) -> Result<Footers, QueryError> {
        let Places { catalog, rollups, mut footers } = places;
        match self {
            Self::Series(selector, search) => {
                search.add_segments(&rollups).await?;
                footers.values = catalog.find_raw_series(selector, &footers.days, max_count).await?;
                for (series, days) in &footers.values {
                    for &day in days.keys() {
                        search.offer(series.text(), day).await?;
                    }
                }
            }
            Self::Columns(selector, search) => {
                search.add_segments(&rollups).await?;
                footers.values = find_raw_columns(catalog, selector, &footers.days, search, max_count).await?;
            }
            Self::Fields(prefix, search) => {
                search.add_segments(&rollups).await?;
                for (metric, fields) in catalog.find_raw_names(prefix, &[], &footers.days, max_count).await? {
                    fields.iter().for_each(|field| search.add(&Series::escape(&metric), field));
                }
            }
        }
        Ok(footers)
    }
}

async fn find_raw_columns(
    catalog: &Catalog,
    selector: &ColumnSelector,
    days: &BTreeSet<Bucket>,
    search: &mut ColumnSearch<'_>,
    max_series: usize,
) -> Result<ValueCounts, QueryError> {
    // Up to its first underscore, a column's name is its metric's.
    let prefix = selector.name_prefix().0.split('_').next().unwrap_or_default();
    // Each series below gets all its metric's fields, so those must not come from the series of another team.
    let equalities =
        Vec::from_iter(selector.series.matchers.iter().filter(|matcher| matcher.kind == MatchKind::Equal).cloned());
    let mut names = catalog.find_raw_names(prefix, &equalities, days, max_series).await?;
    if names.values().map(|fields| fields.len()).sum::<usize>() > max_series {
        return Err(ArchiveError::TooWide(max_series).into());
    }
    names.retain(|metric, fields| {
        fields.retain(|field| selector.selects_name(metric, field));
        !fields.is_empty()
    });
    let metrics =
        if names.len() <= MAX_METRIC_LOOKUPS { names.keys().cloned().map(Some).collect() } else { vec![None] };
    let mut values = ValueCounts::new();
    for metric in metrics {
        let of_metric = Selector { metric, ..selector.series.clone() };
        values.extend(catalog.find_raw_series(&of_metric, days, max_series - values.len()).await?);
        if values.len() > max_series {
            return Err(QueryError::TooManySeries(max_series));
        }
    }
    for (series, days) in &values {
        for field in names.get(&*series.metric()).into_iter().flatten() {
            days.keys().try_for_each(|&day| search.add(series.text(), field, day))?;
        }
    }
    Ok(values)
}

//! Answers Prometheus's queries. Prometheus allows fewer characters in a name, so its names may differ from ours.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::context::Context;
use super::ordered_reader::OrderedReader;
use super::series::read_points;
use super::{Queries, Query, QueryError, Warnings};
use crate::model::prometheus_view::{self, Labels, NAME_LABEL, STORED_LABEL, Samples, SeriesSamples};
use crate::model::time::MILLISECOND;
use crate::model::{Columns, MatchKind, Matcher, Selector, Series, Value};
use crate::storage::{Names, Pace};

/// For more metrics than this, one pass over the whole index is quicker than looking each one up.
const MAX_METRIC_LOOKUPS: usize = 64;
/// What a sample takes in memory. Labels count against `query.max_samples` at this rate.
const SAMPLE_BYTES: usize = 16;
/// What a label takes in memory, apart from its name and value.
const LABEL_OVERHEAD_BYTES: usize = 64;

/// A stored series and one of its fields.
type Origin = (Series, String);

/// Collects one query's result.
struct Collector<'a> {
    query: &'a prometheus_view::Query,
    on_name: Vec<&'a Matcher>,
    on_labels: Vec<&'a Matcher>,
    /// These matchers can only be applied at the end, once it is known which series get the label.
    on_stored_label: Vec<&'a Matcher>,
    samples: BTreeMap<Labels, BTreeMap<Origin, SeriesSamples>>,
    /// The samples of the whole request so far, with labels counted by their size.
    sample_count: usize,
    pace: Pace,
}

impl Queries {
    /// `sample_count` counts the samples of a whole request, against `query.max_samples`.
    pub async fn prometheus_series(
        &self,
        query: &prometheus_view::Query,
        sample_count: &mut usize,
        warnings: &Warnings,
    ) -> Result<Samples, QueryError> {
        let mut collector = Collector::new(query, *sample_count);
        match self.wanted_names(&mut collector, warnings).await? {
            Some(names) if names.len() <= MAX_METRIC_LOOKUPS => {
                for (metric, fields) in names {
                    self.collect_series(&mut collector, Some(metric), Vec::from_iter(fields), warnings).await?;
                }
            }
            _ => self.collect_series(&mut collector, None, Vec::new(), warnings).await?,
        }
        *sample_count = collector.sample_count;
        collector.finish().await
    }

    /// The stored metrics and fields that have a wanted name. Returns `None` if any name will do.
    async fn wanted_names(
        &self,
        collector: &mut Collector<'_>,
        warnings: &Warnings,
    ) -> Result<Option<Names>, QueryError> {
        if collector.on_name.is_empty() {
            return Ok(None);
        }
        let exact = collector.on_name.iter().find(|matcher| matcher.kind == MatchKind::Equal);
        // Up to its first underscore, a name is as it was stored.
        let prefix = exact.and_then(|matcher| matcher.value.split('_').next()).unwrap_or_default();
        let mut wanted = Names::new();
        for (metric, fields) in self.find_names(prefix, &collector.query.range, warnings).await? {
            for field in fields {
                if collector.wants_name(&metric, &field).await {
                    wanted.entry(metric.clone()).or_default().insert(field);
                }
            }
        }
        Ok(Some(wanted))
    }

    async fn collect_series(
        &self,
        collector: &mut Collector<'_>,
        metric: Option<String>,
        fields: Vec<String>,
        warnings: &Warnings,
    ) -> Result<(), QueryError> {
        // A label without an underscore can only be stored as it is spelled, so the index can look for it.
        let indexable = collector.on_labels.iter().copied().filter(|matcher| !matcher.label.contains('_'));
        let matchers = indexable.cloned().collect();
        let range = collector.query.range.clone();
        let query = Query { selector: Selector { metric, matchers }, fields, range, limit: None, cursor: None };
        let policy = self.reader.policy().await?;
        let mut scan = self.scan(&query, policy, &[], warnings).await?;
        for found in std::mem::take(&mut scan.series) {
            if collector.wants_labels(&found.series).await {
                scan.series.push(found);
            }
        }

        let max_samples = self.config.query.max_samples.get();
        let context = &Context::new(&scan, query.range(), warnings);
        let read = |found, range, amount| read_points(context, found, range, amount);
        let mut reader = OrderedReader::new(&query, &scan.series, read);
        while let Some((series, columns)) = reader.next_part(usize::MAX).await? {
            collector.add(series, &columns).await;
            if collector.sample_count > max_samples {
                return Err(QueryError::TooManySamples(max_samples));
            }
        }
        Ok(())
    }
}

impl<'a> Collector<'a> {
    fn new(query: &'a prometheus_view::Query, sample_count: usize) -> Self {
        let (on_name, others): (_, Vec<_>) = query.matchers.iter().partition(|matcher| matcher.label == NAME_LABEL);
        let (on_stored_label, on_labels) = others.into_iter().partition(|matcher| matcher.label == STORED_LABEL);
        Self {
            query,
            on_name,
            on_labels,
            on_stored_label,
            samples: BTreeMap::new(),
            sample_count,
            pace: Pace::default(),
        }
    }

    /// A name matches in either spelling, and `!=` and `!~` select the names that match in neither.
    async fn wants_name(&mut self, metric: &str, field: &str) -> bool {
        let stored = prometheus_view::stored_name(metric, field);
        let spelled = prometheus_view::metric_name(metric, field);
        for matcher in &self.on_name {
            self.pace.yield_if_due().await;
            let accepts = match matcher.kind {
                MatchKind::Equal | MatchKind::Like => matcher.accepts(&spelled) || matcher.accepts(&stored),
                MatchKind::NotEqual | MatchKind::Unlike => matcher.accepts(&spelled) && matcher.accepts(&stored),
            };
            if !accepts {
                return false;
            }
        }
        true
    }

    /// Applies the matchers that the index could not: those on a label whose name has an underscore.
    async fn wants_labels(&mut self, series: &Series) -> bool {
        let labels = prometheus_view::labels(series);
        for matcher in self.on_labels.iter().filter(|matcher| matcher.label.contains('_')) {
            self.pace.yield_if_due().await;
            let accepts = match labels.get(&matcher.label) {
                Some(value) => matcher.accepts(value),
                None => matcher.selects(series),
            };
            if !accepts {
                return false;
            }
        }
        true
    }

    async fn add(&mut self, series: &Series, columns: &Columns) {
        let metric = series.metric();
        let labels = prometheus_view::labels(series);
        for (field, cells) in &columns.0 {
            let has_samples = cells.iter().any(|(_, value)| value.text().is_none());
            if !has_samples || !self.wants_name(&metric, field).await {
                continue;
            }
            let mut labels = labels.clone();
            labels.insert(NAME_LABEL.into(), prometheus_view::metric_name(&metric, field));
            let label_bytes: usize =
                labels.iter().map(|(name, value)| LABEL_OVERHEAD_BYTES + name.len() + value.len()).sum();
            let origins = self.samples.entry(labels).or_default();
            let samples = match origins.entry((series.clone(), field.clone())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    self.sample_count += label_bytes / SAMPLE_BYTES;
                    new.insert(SeriesSamples::default())
                }
            };
            if !self.query.labels_only {
                self.sample_count += append_samples(samples, cells);
            }
        }
    }

    /// Series that have come to share a name and labels each get a label with their stored name.
    async fn finish(mut self) -> Result<Samples, QueryError> {
        let mut all = Samples::new();
        for (labels, origins) in self.samples {
            let is_shared = origins.len() > 1;
            for ((series, field), samples) in origins {
                self.pace.yield_if_due().await;
                let mut labels = labels.clone();
                let stored = || prometheus_view::stored_label(&series, &field);
                if is_shared {
                    labels.insert(STORED_LABEL.into(), stored());
                }
                let value = labels.get(STORED_LABEL).map_or("", String::as_str);
                let is_wanted = self.on_stored_label.iter().all(|matcher| matcher.accepts(value));
                if !is_wanted {
                    continue;
                }
                let replaced = all.insert(labels, samples);
                if replaced.is_some() {
                    return Err(QueryError::SameName(stored()));
                }
            }
        }
        Ok(all)
    }
}

/// Prometheus takes one sample for each millisecond, so the last value within a millisecond wins.
///
/// Returns how many samples were added, with a histogram counted by its size.
fn append_samples(SeriesSamples { floats, histograms }: &mut SeriesSamples, cells: &[(i64, Value)]) -> usize {
    let mut added = 0;
    for (time, value) in cells.iter().filter(|(_, value)| value.text().is_none()) {
        let millisecond = time.div_euclid(MILLISECOND);
        let replaces_float = floats.pop_if(|(last, _)| *last == millisecond).is_some();
        histograms.pop_if(|(last, _)| *last == millisecond);
        floats.extend(value.as_float().map(|float| (millisecond, float)));
        histograms.extend(value.histogram().map(|histogram| (millisecond, histogram.clone())));
        added += usize::from(!replaces_float) + value.heap_bytes() / SAMPLE_BYTES;
    }
    added
}

//! Answers Prometheus's queries, whose names are not always those stored, by ordinary ones.

use std::collections::BTreeSet;

use super::{Queries, Query, QueryError, Selector};
use crate::model::exposed::{self, Labels, NAME_LABEL, Samples};
use crate::model::time::MILLISECOND;
use crate::model::{Columns, MatchKind, Matcher, Series, Value};
use crate::store::Names;

/// For more metrics than this, one pass over the whole index is quicker than looking each one up.
const LOOKED_UP: usize = 64;
/// What a sample takes in memory: labels count against the limit at this rate.
const SAMPLE_BYTES: usize = 16;

/// One query's result, as it grows.
struct Gathering<'a> {
    query: &'a exposed::Query,
    on_name: Vec<&'a Matcher>,
    on_labels: Vec<&'a Matcher>,
    samples: Samples,
    size: usize,
}

impl Queries {
    /// `spent` counts the samples of a whole request, against `query.max_samples`.
    pub async fn exposed(&self, query: &exposed::Query, spent: &mut usize) -> Result<Samples, QueryError> {
        let (on_name, on_labels) = query.matchers.iter().partition(|matcher| matcher.label == NAME_LABEL);
        let mut gathering = Gathering { query, on_name, on_labels, samples: Samples::new(), size: *spent };
        let most = self.config.query.timeout;
        tokio::time::timeout(most.get(), self.gather(&mut gathering))
            .await
            .unwrap_or(Err(QueryError::TooSlow(most)))?;
        *spent = gathering.size;
        gathering.samples.values_mut().for_each(settle);
        Ok(gathering.samples)
    }

    async fn gather(&self, gathering: &mut Gathering<'_>) -> Result<(), QueryError> {
        let sources: Vec<(Option<String>, Vec<String>)> = match self.sources(gathering).await? {
            Some(names) if names.len() <= LOOKED_UP => {
                names.into_iter().map(|(metric, fields)| (Some(metric), Vec::from_iter(fields))).collect()
            }
            _ => vec![(None, Vec::new())],
        };
        for (metric, fields) in sources {
            let (selector, range) = (Selector { metric, matchers: Vec::new() }, gathering.query.range.clone());
            let mut query = Query { selector, fields, range, limit: None, cursor: None };
            self.narrow(&mut query, &gathering.on_labels).await?;
            loop {
                let page = self.points(&query).await?;
                page.series.iter().for_each(|(series, columns)| gathering.add(series, columns));
                if gathering.size > self.config.query.max_samples.get() {
                    return Err(QueryError::TooManySamples(self.config.query.max_samples.get()));
                }
                let Some(next) = page.next else { break };
                query.cursor = Some(next);
            }
        }
        Ok(())
    }

    /// The stored metrics and fields that have a wanted name. `None` if any name will do.
    async fn sources(&self, gathering: &Gathering<'_>) -> Result<Option<Names>, QueryError> {
        if gathering.on_name.is_empty() {
            return Ok(None);
        }
        let exact = gathering.on_name.iter().find(|matcher| matcher.kind == MatchKind::Equal);
        let exact = exact.map(|matcher| matcher.value.as_str());
        // Up to its first underscore, a name is as it was stored.
        let prefix = exact.and_then(|name| name.split('_').next()).unwrap_or_default();
        let mut names = self.names(prefix, &gathering.query.range).await?;
        names.retain(|metric, fields| {
            fields.retain(|field| gathering.wants(&exposed::metric_name(metric, field)));
            !fields.is_empty()
        });
        Ok(Some(names))
    }

    /// Gives `query` those of `matchers` that can be put in terms of stored labels, so that less is read.
    async fn narrow(&self, query: &mut Query, matchers: &[&Matcher]) -> Result<(), QueryError> {
        let (unsure, sure): (Vec<&Matcher>, _) = matchers.iter().partition(|matcher| matcher.label.contains('_'));
        query.selector.matchers = sure.into_iter().cloned().collect();
        if unsure.is_empty() {
            return Ok(());
        }
        let (mut listing, mut stored) = (query.clone(), BTreeSet::new());
        loop {
            let (series, next) = self.series(&listing).await?;
            let names = series.iter().flat_map(Series::labels).map(|(name, _)| name);
            let wanted = names.filter(|name| unsure.iter().any(|matcher| matcher.label == exposed::label_name(name)));
            stored.extend(wanted.map(String::from));
            let Some(next) = next else { break };
            listing.cursor = Some(next);
        }
        for matcher in unsure {
            let mut spellings = stored.iter().filter(|name| matcher.label == exposed::label_name(name));
            if let (Some(label), None) = (spellings.next(), spellings.next()) {
                let mut matcher = matcher.clone();
                matcher.label.clone_from(label);
                query.selector.matchers.push(matcher);
            }
        }
        Ok(())
    }
}

impl Gathering<'_> {
    fn wants(&self, name: &str) -> bool {
        self.on_name.iter().all(|matcher| matcher.accepts(name))
    }

    fn add(&mut self, series: &Series, columns: &Columns) {
        let labels = exposed::labels(series);
        if !self.on_labels.iter().all(|matcher| matcher.accepts(labels.get(&matcher.label).map_or("", |value| value))) {
            return;
        }
        for (field, cells) in &columns.0 {
            let name = exposed::metric_name(&series.metric(), field);
            let numbers = cells.iter().filter_map(|(time, value)| Some((time.div_euclid(MILLISECOND), float(value)?)));
            let mut numbers = numbers.peekable();
            if !self.wants(&name) || numbers.peek().is_none() {
                continue;
            }
            let mut labels: Labels = labels.clone();
            labels.insert(NAME_LABEL.into(), name);
            let samples = self.samples.entry(labels).or_insert_with_key(|labels| {
                self.size +=
                    labels.iter().map(|(name, value)| 64 + name.len() + value.len()).sum::<usize>() / SAMPLE_BYTES;
                Vec::new()
            });
            if !self.query.labels_only {
                let before = samples.len();
                samples.extend(numbers);
                self.size += samples.len() - before;
            }
        }
    }
}

fn float(value: &Value) -> Option<f64> {
    match *value {
        Value::Float(float) => Some(float),
        Value::Int(int) => Some(int as f64),
        Value::UInt(int) => Some(int as f64),
        Value::Bool(flag) => Some(u8::from(flag).into()),
        Value::Str(_) => None,
    }
}

/// Prometheus takes one sample for each millisecond, in order. The last is kept.
fn settle(samples: &mut Vec<(i64, f64)>) {
    samples.sort_by_key(|sample| sample.0);
    samples.dedup_by(|later, kept| {
        let same = later.0 == kept.0;
        if same {
            *kept = *later;
        }
        same
    });
}

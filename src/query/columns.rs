//! Finds what a PromQL selector selects. Each field of a stored series, which is called a column, is a series there.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::find::{Selection, longest_retention};
use super::scan::Scan;
use super::{Queries, QueryError, Warnings};
use crate::client::StoreError;
use crate::model::prometheus_view::{EXPORTED_NAME_LABEL, NAME_LABEL, STORED_LABEL, stored_label, stored_name};
use crate::model::time::Bucket;
use crate::model::{Budget, Charge, ColumnSelector, Matcher, SHARDS, Selector, Series, SeriesId};
use crate::promql::LabelSet;
use crate::storage::{ColumnSearch, Found, VisitColumn};

/// About what a column takes, apart from its texts.
const COLUMN_BYTES: usize = 320;

/// It is given a series' text and a field.
pub type IsWanted<'a> = &'a (dyn Fn(&str, &str) -> bool + Sync);

pub struct Column {
    pub found: Found,
    pub field: String,
}

pub struct Selected {
    pub scan: Scan<'static>,
    /// In the order of their series' texts.
    pub columns: Vec<Column>,
    /// One for each column, and no two the same.
    pub labels: Vec<LabelSet>,
    pub charge: Charge,
}

/// Gathers the days of each column as it is visited.
struct Gathered {
    by_series: HashMap<Box<str>, Vec<(String, Vec<Bucket>)>>,
    count: usize,
    max_count: usize,
    charge: Charge,
}

impl Queries {
    /// Call [`Self::warn_of_gaps`] first.
    pub(super) async fn select_columns(
        &self,
        matchers: &[Matcher],
        range: &RangeInclusive<i64>,
        budget: &Budget,
        warnings: &Warnings,
    ) -> Result<Selected, QueryError> {
        let (scan, mut columns, charge) = self.gather_columns(matchers, &|_, _| true, range, budget, warnings).await?;
        let mut labels =
            Vec::from_iter(columns.iter().map(|column| labels_of(column.found.series.text(), &column.field)));
        tell_apart(&columns, &mut labels)?;
        for matcher in matchers.iter().filter(|matcher| matcher.label == STORED_LABEL) {
            let mut verdicts = labels.iter().map(|labels| matcher.accepts(labels.get(&matcher.label)));
            columns.retain(|_| verdicts.next() == Some(true));
            labels.retain(|labels| matcher.accepts(labels.get(&matcher.label)));
        }
        Ok(Selected { scan, columns, labels, charge })
    }

    /// The columns that both `matchers` and `is_wanted` select, with a scan that can read them.
    pub(super) async fn gather_columns(
        &self,
        matchers: &[Matcher],
        is_wanted: IsWanted<'_>,
        range: &RangeInclusive<i64>,
        budget: &Budget,
        warnings: &Warnings,
    ) -> Result<(Scan<'static>, Vec<Column>, Charge), QueryError> {
        let max_count = self.config.query.max_series.get();
        let mut gathered =
            Gathered { by_series: HashMap::default(), count: 0, max_count, charge: budget.empty_charge() };
        let mut add =
            |text: &str, field: &str, day| if is_wanted(text, field) { gathered.add(text, field, day) } else { Ok(()) };
        let (scan, view_bytes) = self.visit_columns(matchers, range, warnings, &mut add).await?;
        let (columns, mut charge) = gathered.finish();
        charge.grow(view_bytes)?;
        Ok((scan, columns, charge))
    }

    /// Visits the columns in Redis and in the archive. Returns a scan that can read them, and the memory that it takes.
    pub(super) async fn visit_columns(
        &self,
        matchers: &[Matcher],
        range: &RangeInclusive<i64>,
        warnings: &Warnings,
        visit: VisitColumn<'_>,
    ) -> Result<(Scan<'static>, usize), QueryError> {
        let shards = self.reachable_shards(warnings).await?;
        let on_exported = Vec::from_iter(matchers.iter().filter(|matcher| matcher.label == EXPORTED_NAME_LABEL));
        let mut visit = |text: &str, field: &str, day| {
            // The archive also has the series of a primary that is down, but not their latest values.
            let is_reachable = shards.len() == SHARDS || shards.contains(&SeriesId::of(text).shard());
            let is_selected = on_exported.iter().all(|matcher| matcher.accepts(&exported_name(text)));
            if is_reachable && is_selected { visit(text, field, day) } else { Ok(()) }
        };
        let stored = matchers.iter().filter(|matcher| !is_made_up(&matcher.label)).cloned();
        let (on_name, matchers) = stored.partition(|matcher| matcher.label == NAME_LABEL);
        let selector = ColumnSelector { on_name, series: self.within_team(Selector { metric: None, matchers }) };

        let policy = self.reader.policy().await?;
        let redis = self.reader.view_of_columns(&selector, range).await?;
        let mut search = ColumnSearch::new(&selector, &mut visit);
        redis.find_columns(&mut search, range).await?;
        warnings.add_problems(&redis);

        let max_series = self.config.query.max_series.get();
        let mut archive =
            self.archived.lookup(&policy, range, longest_retention(&policy, policy.tiers().all()), warnings);
        let footers = Box::pin(archive.find_columns(&redis, &selector, &mut search, max_series)).await?;
        let bytes = redis.bytes();
        let selection = Selection { series: Vec::new(), redis, archive, footers };
        Ok((Scan::new(selection, &[], policy, self.config.storage.bucket, warnings), bytes))
    }
}

/// Whether PromQL shows a label under this name that is not stored so.
fn is_made_up(label: &str) -> bool {
    label == STORED_LABEL || label == EXPORTED_NAME_LABEL
}

/// A series' labels without its name. They may be out of order.
pub fn stored_labels(text: &str) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    Series::labels_of(text)
        .map(|(name, value)| (if name == NAME_LABEL { EXPORTED_NAME_LABEL.into() } else { name }, value))
}

fn exported_name(text: &str) -> Cow<'_, str> {
    stored_labels(text).find(|(name, _)| name == EXPORTED_NAME_LABEL).map(|(_, value)| value).unwrap_or_default()
}

pub fn name_of(text: &str, field: &str) -> String {
    stored_name(&Series::unescape(Series::split(text).0), field)
}

fn labels_of(text: &str, field: &str) -> LabelSet {
    let mut labels = Vec::with_capacity(12);
    labels.push((Cow::from(NAME_LABEL), Cow::from(name_of(text, field))));
    labels.extend(stored_labels(text));
    labels.sort_by(|a, b| a.0.cmp(&b.0));
    labels.dedup_by(|a, b| a.0 == b.0);
    LabelSet::from_sorted(labels.iter().map(|(name, value)| (&**name, &**value)), text.len() + field.len() + 8)
}

/// Columns that have come to share a name and labels each get a label with their stored name.
fn tell_apart(columns: &[Column], labels: &mut [LabelSet]) -> Result<(), QueryError> {
    // Only the names of different fields can be alike.
    if columns.iter().all(|column| column.field == columns[0].field) {
        return Ok(());
    }
    let stored = |index: usize| stored_label(&columns[index].found.series, &columns[index].field);
    for index in repeated(labels) {
        labels[index] = labels[index].with(STORED_LABEL, &stored(index));
    }
    repeated(labels).first().map_or(Ok(()), |&index| Err(QueryError::SameName(stored(index))))
}

/// The indexes of the sets that equal another.
fn repeated(labels: &[LabelSet]) -> Vec<usize> {
    let mut counts = HashMap::<&LabelSet, usize>::default();
    for set in labels {
        *counts.entry(set).or_default() += 1;
    }
    (0..labels.len()).filter(|&index| counts[&labels[index]] > 1).collect()
}

impl Gathered {
    fn add(&mut self, text: &str, field: &str, day: Bucket) -> Result<(), StoreError> {
        let fields = match self.by_series.get_mut(text) {
            Some(fields) => fields,
            None => self.by_series.entry(text.into()).or_insert_with(|| Vec::with_capacity(1)),
        };
        match fields.binary_search_by(|(own, _)| own.as_str().cmp(field)) {
            Ok(index) => {
                let days = &mut fields[index].1;
                if let Err(place) = days.binary_search(&day) {
                    self.charge.grow(2 * size_of::<Bucket>())?;
                    days.insert(place, day);
                }
            }
            Err(_) if self.count == self.max_count => {
                return Err(StoreError::TooLarge(QueryError::TooManySeries(self.max_count).to_string()));
            }
            Err(place) => {
                // The text is kept as the series, and again as its labels.
                self.charge.grow(COLUMN_BYTES + 2 * (text.len() + field.len()))?;
                self.count += 1;
                fields.insert(place, (field.into(), vec![day]));
            }
        }
        Ok(())
    }

    fn finish(self) -> (Vec<Column>, Charge) {
        let mut by_series = Vec::from_iter(self.by_series);
        by_series.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut columns = Vec::with_capacity(self.count);
        for (text, fields) in by_series {
            let column = |(field, days)| Column { found: Found { series: Series::from_text(&text), days }, field };
            columns.extend(fields.into_iter().map(column));
        }
        (columns, self.charge)
    }
}

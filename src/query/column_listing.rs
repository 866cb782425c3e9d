//! Lists series, labels and values as PromQL sees them. Times are milliseconds.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;

use super::column_reader::to_nanoseconds;
use super::columns::{name_of, stored_labels};
use super::scan::{SMALL_PART, Scan};
use super::{Queries, QueryError, Warnings};
use crate::client::StoreError;
use crate::model::prometheus_view::NAME_LABEL;
use crate::model::time::Bucket;
use crate::model::{Budget, Charge, LeftOut, Matcher, Series};
use crate::promql::LabelSet;
use crate::storage::{Amount, Found};

/// This many fields are tested together, so that they do not each wait for Redis in turn.
const FIELDS_AT_ONCE: usize = 32;
/// A field is left out of listings only if this many of its columns, or all, begin with strings.
const EXAMPLES_PER_FIELD: usize = 8;
/// About what an entry of a set or a map takes, apart from its text.
pub const ENTRY_BYTES: usize = 80;

/// What a listing is about.
pub struct Scope {
    /// Their union is listed. A selector without matchers selects everything.
    pub selectors: Vec<Vec<Matcher>>,
    pub range: RangeInclusive<i64>,
    pub budget: Budget,
    pub warnings: Warnings,
}

/// A few columns of each metric and field, on the latest day that it has.
struct Examples {
    /// By the escaped metric, a space and the field.
    by_field: HashMap<String, (Vec<Found>, String)>,
    key: String,
    charge: Charge,
}

impl Queries {
    pub async fn list_label_sets(&self, scope: &Scope) -> Result<BTreeSet<LabelSet>, QueryError> {
        let range = to_nanoseconds(&scope.range);
        self.warn_of_gaps(&range, &scope.warnings).await?;
        let mut all = BTreeSet::new();
        let mut charge = scope.budget.empty_charge();
        for matchers in &scope.selectors {
            let selected = self.select_columns(matchers, &range, &scope.budget, &scope.warnings).await?;
            let mut examples = Examples::new(&scope.budget);
            for column in &selected.columns {
                let Found { series, days } = &column.found;
                days.last().map_or(Ok(()), |&day| examples.add(series.text(), &column.field, day))?;
            }
            let numeric = examples.numeric_names(&selected.scan).await?;
            for labels in selected.labels.into_iter().filter(|labels| numeric.contains(labels.name())) {
                charge.grow(labels.bytes())?;
                all.insert(labels);
            }
        }
        Ok(all)
    }

    pub async fn list_label_names(&self, scope: &Scope) -> Result<BTreeSet<String>, QueryError> {
        self.list_words(scope, |text, add| {
            add(NAME_LABEL)?;
            stored_labels(text).try_for_each(|(name, _)| add(&name))
        })
        .await
    }

    pub async fn list_label_values(&self, label: &str, scope: &Scope) -> Result<BTreeSet<String>, QueryError> {
        if label == NAME_LABEL {
            return self.list_column_names(scope).await;
        }
        self.list_words(scope, |text, add| {
            stored_labels(text).filter(|(name, _)| name == label).try_for_each(|(_, value)| add(&value))
        })
        .await
    }

    async fn list_column_names(&self, scope: &Scope) -> Result<BTreeSet<String>, QueryError> {
        let range = to_nanoseconds(&scope.range);
        self.warn_of_gaps(&range, &scope.warnings).await?;
        let mut all = BTreeSet::new();
        for matchers in &scope.selectors {
            let mut examples = Examples::new(&scope.budget);
            let mut add = |text: &str, field: &str, day| examples.add(text, field, day);
            let (scan, _) = self.visit_columns(matchers, &range, &scope.warnings, &mut add).await?;
            all.extend(examples.numeric_names(&scan).await?);
        }
        Ok(all)
    }

    /// The distinct words that `words_of` finds in the texts of the series, however many series there are.
    async fn list_words(
        &self,
        scope: &Scope,
        words_of: impl Fn(&str, &mut dyn FnMut(&str) -> Result<(), StoreError>) -> Result<(), StoreError> + Sync,
    ) -> Result<BTreeSet<String>, QueryError> {
        let range = to_nanoseconds(&scope.range);
        self.warn_of_gaps(&range, &scope.warnings).await?;
        let mut words = HashSet::<String>::default();
        let mut charge = scope.budget.empty_charge();
        let mut add = |word: &str| {
            if !words.contains(word) {
                charge.grow(ENTRY_BYTES + word.len())?;
                words.insert(word.into());
            }
            Ok(())
        };
        for matchers in &scope.selectors {
            self.visit_columns(matchers, &range, &scope.warnings, &mut |text, _, _| words_of(text, &mut add)).await?;
        }
        Ok(words.into_iter().collect())
    }
}

impl Examples {
    fn new(budget: &Budget) -> Self {
        Self { by_field: HashMap::default(), key: String::new(), charge: budget.empty_charge() }
    }

    fn add(&mut self, text: &str, field: &str, day: Bucket) -> Result<(), StoreError> {
        self.key.clear();
        self.key.extend([Series::split(text).0, " ", field]);
        let columns = match self.by_field.get_mut(&self.key) {
            Some((columns, _)) => columns,
            None => {
                self.charge.grow((2 + EXAMPLES_PER_FIELD) * (ENTRY_BYTES + text.len() + field.len()))?;
                &mut self.by_field.entry(self.key.clone()).or_insert((Vec::new(), field.into())).0
            }
        };
        // The latest day is the most likely to have raw points still.
        columns.retain(|found| found.days[0] >= day);
        let is_new = |found: &Found| found.days[0] == day && found.series.text() != text;
        if columns.len() < EXAMPLES_PER_FIELD && columns.iter().all(is_new) {
            columns.push(Found { series: Series::from_text(text), days: vec![day] });
        }
        Ok(())
    }

    /// The names of the fields that may have numbers. No index has a field's type.
    async fn numeric_names(&self, scan: &Scan<'_>) -> Result<HashSet<String>, QueryError> {
        let mut names = HashSet::default();
        for some in Vec::from_iter(self.by_field.values()).chunks(FIELDS_AT_ONCE) {
            let mut tests = Vec::new();
            for (columns, field) in some {
                tests.push(numeric_name(scan, columns, field));
            }
            names.extend(try_join_all(tests).await?.into_iter().flatten());
        }
        Ok(names)
    }
}

/// The field's name in PromQL, unless all of `columns` begin with strings.
async fn numeric_name(scan: &Scan<'_>, columns: &[Found], field: &String) -> Result<Option<String>, QueryError> {
    for found in columns {
        if may_have_numbers(scan, found, field).await? {
            return Ok(Some(name_of(found.series.text(), field)));
        }
    }
    Ok(None)
}

/// False if the first of the days begins with strings.
pub async fn may_have_numbers(scan: &Scan<'_>, found: &Found, field: &String) -> Result<bool, QueryError> {
    let day = found.days[0];
    if let Some(&coarsest) = scan.moved_day(&found.series, day).await?.as_ref().and_then(|moved| moved.steps.last()) {
        let (windows, _) =
            scan.windows(&found.series, coarsest, &day.range(), std::slice::from_ref(field), usize::MAX).await?;
        return Ok(windows.all().any(|(_, summary)| {
            summary.count + summary.histogram_count() > 0 || summary.left_out != LeftOut::Strings
        }));
    }
    let part = scan.read_field(found, field, day.range(), Amount { points: 64, ..SMALL_PART }).await?;
    Ok(part.columns.is_empty() || part.columns.0.values().flatten().any(|(_, value)| value.text().is_none()))
}

//! Shows the series that have no record as keys. Each numeric field is one, named like `cpu_idle,host=a`.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;

use super::naming::DATABASE_LABEL;
use super::samples::{KEYS_AT_ONCE, Reading, is_plain_label};
use crate::model::prometheus_view::{NAME_LABEL, STORED_LABEL, metric_name, stored_label, stored_name};
use crate::model::time::MILLISECOND;
use crate::model::{MatchKind, Matcher, Series};
use crate::query::{Column, QueryError, SampleScan};
use crate::storage::Policy;
use crate::timeseries::{self, Filter, Glob, LAST_TIME, Labels};

/// Which keys to find.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Named(&'a [&'a str]),
    Selected(&'a Filter),
    Matching(&'a Glob),
}

pub struct AgentKeys {
    pub scan: SampleScan,
    /// Each key's name, with the index of its column in the scan.
    pub names: Vec<(String, usize)>,
}

/// A series counts as a key for as long as it has points within these times.
pub fn recent_times(policy: &Policy) -> RangeInclusive<i64> {
    (timeseries::now() - policy.longest_raw() / MILLISECOND).max(0)..=LAST_TIME
}

/// Whether a key of this name could hide an agent's series. One without labels shares that series instead.
pub fn has_labels(name: &str) -> bool {
    Series::labels_of(name).next().is_some()
}

pub fn labels_of(Column { found, field }: &Column) -> Labels {
    let stored = found.series.labels().filter(|(name, _)| name != NAME_LABEL);
    let name = (NAME_LABEL.into(), metric_name(&found.series.metric(), field));
    std::iter::once(name).chain(stored.map(|(name, value)| (name.into(), value.into()))).collect()
}

impl Reading {
    /// Also finds the series that do have a record.
    pub async fn agent_keys(
        &self,
        wanted: Wanted<'_>,
        database: u8,
        times: &RangeInclusive<i64>,
    ) -> Result<AgentKeys, QueryError> {
        let own_database = database.to_string();
        let untagged = match wanted {
            Wanted::Named(names) => HashSet::from_iter(names.iter().map(|name| without_tag(name))),
            _ => HashSet::default(),
        };
        let is_wanted = |text: &str, field: &str| {
            let is_selected = match wanted {
                Wanted::Named(_) => untagged.contains(name_of(text, field).as_str()),
                Wanted::Matching(pattern) => pattern.matches(&name_of(text, field)),
                Wanted::Selected(filter) => is_selected(filter, text, field),
            };
            is_selected && label_of(text, DATABASE_LABEL).as_deref().unwrap_or("0") == own_database
        };
        let matchers = wanted.matchers();
        let scan =
            Box::pin(self.queries.scan_samples(&matchers, &is_wanted, times, &self.budget, &self.warnings)).await?;
        let names = name_columns(&scan.columns, &numeric_columns(&scan).await?);
        Ok(AgentKeys { scan, names })
    }
}

impl Wanted<'_> {
    /// They select at least the wanted columns, and only spare the search most others.
    fn matchers(self) -> Vec<Matcher> {
        let required = match self {
            Self::Named([name]) => {
                let metric = (NAME_LABEL.into(), Series::unescape(Series::split(name).0));
                let labels = Series::labels_of(name).filter(|(name, _)| is_plain_label(name));
                labels.chain([metric]).map(|(name, value)| (name, vec![value.into()])).collect()
            }
            Self::Selected(filter) => filter.required().map(|(name, values)| (name.into(), values.to_vec())).collect(),
            _ => Vec::<(Cow<str>, Vec<String>)>::new(),
        };
        let matcher = |(name, values): &(Cow<str>, Vec<String>)| match (&**name, &values[..]) {
            (NAME_LABEL, _) => {
                // An underscore may stand for any character of the stored name, or at the start for none.
                let pattern = |value: &String| regex_syntax::escape(value).replace('_', ".?");
                Matcher::new(name, MatchKind::Like, &Vec::from_iter(values.iter().map(pattern)).join("|")).ok()
            }
            (name, [value]) if is_plain_label(name) => Some(Matcher::equal(name, value)),
            _ => None,
        };
        // One pattern is enough, and each takes memory.
        let (on_name, on_labels): (Vec<_>, Vec<_>) = required.iter().partition(|(name, _)| name == NAME_LABEL);
        on_name.into_iter().take(1).chain(on_labels).filter_map(matcher).collect()
    }
}

fn label_of<'a>(text: &'a str, wanted: &str) -> Option<Cow<'a, str>> {
    Series::labels_of(text).find(|(name, _)| name == wanted).map(|(_, value)| value)
}

/// A filter finds a metric under its stored name too, as remote read does.
fn is_selected(filter: &Filter, text: &str, field: &str) -> bool {
    let metric = Series::unescape(Series::split(text).0);
    let selects_as = |name: &str| {
        filter.selects(|label| if label == NAME_LABEL { Some(name.into()) } else { label_of(text, label) })
    };
    let is_required_as = |name: &str| {
        filter.required().any(|(label, values)| label == NAME_LABEL && values.iter().any(|value| value == name))
    };
    let stored = stored_name(&metric, field);
    selects_as(&if is_required_as(&stored) { stored } else { metric_name(&metric, field) })
}

fn name_of(text: &str, field: &str) -> String {
    let (metric, _) = Series::split(text);
    Series::escape(&metric_name(&Series::unescape(metric), field)) + &text[metric.len()..]
}

fn without_tag(name: &str) -> &str {
    name.rsplit_once(&format!(",{STORED_LABEL}=")).map_or(name, |(untagged, _)| untagged)
}

/// Columns that would share a name each get a tag with their stored name, as in PromQL.
fn name_columns(columns: &[Column], indexes: &[usize]) -> Vec<(String, usize)> {
    let name = |&index: &usize| (name_of(columns[index].found.series.text(), &columns[index].field), index);
    let mut names = Vec::from_iter(indexes.iter().map(name));
    names.sort_unstable();
    for alike in names.chunk_by_mut(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
        for (name, index) in alike {
            let Column { found, field } = &columns[*index];
            *name += &format!(",{STORED_LABEL}={}", Series::escape(&stored_label(&found.series, field)));
        }
    }
    names
}

/// No index has a field's type, so one column of each metric and field is read to find it.
async fn numeric_columns(scan: &SampleScan) -> Result<Vec<usize>, QueryError> {
    fn kind_of(column: &Column) -> (&str, &str) {
        (Series::split(column.found.series.text()).0, &column.field)
    }
    let examples = HashMap::from_iter(scan.columns.iter().map(|column| (kind_of(column), column)));
    let mut numeric = HashSet::default();
    for some in Vec::from_iter(examples.into_values()).chunks(KEYS_AT_ONCE) {
        let mut tests = Vec::new();
        for column in some {
            tests.push(scan.may_have_numbers(column));
        }
        let verdicts = some.iter().zip(try_join_all(tests).await?);
        numeric.extend(verdicts.filter(|(_, has_numbers)| *has_numbers).map(|(column, _)| kind_of(column)));
    }
    Ok((0..scan.columns.len()).filter(|&index| numeric.contains(&kind_of(&scan.columns[index]))).collect())
}

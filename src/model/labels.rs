//! Labels that a whole write gives to each of its points: `extra_label`, and its Influx database.

use std::borrow::Cow;
use std::str::FromStr;

use super::series::check_name;
use super::{Invalid, Series, excerpt, limits};

/// The label of any database but the store's first, while `influx.database_label` is off.
pub const DATABASE_LABEL: &str = "db";

/// A pending database follows a series' canonical text, between these two. A canonical text has neither.
const PENDING_START: &str = ",=";
const PENDING_END: char = '~';

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraLabel {
    name: String,
    value: String,
    /// `,name=value`, as in a canonical text.
    escaped: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ExtraLabelError {
    #[error("{0} is not name=value")]
    Syntax(String),
    #[error("label {0} is given two values")]
    Conflict(String),
    #[error("__name__ is the metric's name, and cannot be set as a label")]
    MetricName,
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// How the points of a write show its database.
#[derive(Clone, Debug, Default)]
pub enum Database {
    #[default]
    Unlabelled,
    Labelled(ExtraLabel),
    /// It is not known yet whether this is the store's first database, so the points carry the name with them, through
    /// the spool if need be. The store decides when it writes them.
    Pending(String),
}

#[derive(Clone, Debug, Default)]
pub struct WriteLabels {
    extra: Vec<ExtraLabel>,
    database: Database,
}

impl ExtraLabel {
    /// Neither `name` nor `value` may be empty.
    pub fn new(name: &str, value: &str) -> Self {
        let escaped = format!(",{}={}", Series::escape(name), Series::escape(value));
        Self { name: name.into(), value: value.into(), escaped }
    }

    pub fn checked(name: &str, value: &str) -> Result<Self, ExtraLabelError> {
        check_name("label", name)?;
        if name == "__name__" {
            return Err(ExtraLabelError::MetricName);
        }
        if value.is_empty() {
            return Err(Invalid::EmptyLabel(excerpt(name)).into());
        }
        Ok(Self::new(name, value))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn value(&self) -> &str {
        &self.value
    }

    pub(super) fn escaped(&self) -> &str {
        &self.escaped
    }

    /// Sets this label in the canonical text `series`. `scratch` spares an allocation for each point.
    pub(super) fn set_in(&self, series: &mut String, scratch: &mut String) {
        scratch.clear();
        self.set(series, scratch);
        std::mem::swap(series, scratch);
    }

    /// Appends `series` with this label to `out`. Returns the escaped value that it replaced, if any.
    fn set<'a>(&self, series: &'a str, out: &mut String) -> Option<&'a str> {
        let (metric, labels) = Series::split(series);
        let mut start = metric.len();
        let mut end = start;
        let mut replaced = None;
        for pair in labels.split_terminator(',') {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            // Labels are in the order of their names before escaping.
            let name = if name.contains('%') { Series::unescape(name) } else { Cow::Borrowed(name) };
            if *name > *self.name {
                break;
            }
            end += 1 + pair.len();
            if name == self.name {
                replaced = Some(value);
                break;
            }
            start = end;
        }
        out.extend([&series[..start], &self.escaped, &series[end..]]);
        replaced
    }

    /// Appends `series` with this label to `out`. The series' own label of that name becomes `exported_<name>`.
    pub fn add(&self, series: &str, out: &mut String) {
        let start = out.len();
        if let Some(own) = self.set(series, out) {
            let labelled = out.split_off(start);
            Self::new(&format!("exported_{}", self.name), &Series::unescape(own)).add(&labelled, out);
        }
    }
}

impl FromStr for ExtraLabel {
    type Err = ExtraLabelError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or_else(|| ExtraLabelError::Syntax(excerpt(text)))?;
        Self::checked(name.trim(), value.trim())
    }
}

impl WriteLabels {
    pub fn new(mut extra: Vec<ExtraLabel>, database: Database) -> Result<Self, ExtraLabelError> {
        check_extra(&mut extra)?;
        Ok(Self { extra, database })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.extra.is_empty() && matches!(self.database, Database::Unlabelled)
    }

    pub fn pending_database(&self) -> Option<&str> {
        match &self.database {
            Database::Pending(name) => Some(name),
            _ => None,
        }
    }

    /// Two writes with the same text get the same from [`Self::apply`].
    pub fn text(&self) -> String {
        let database = match &self.database {
            Database::Labelled(label) => label.escaped(),
            _ => "",
        };
        self.extra.iter().map(ExtraLabel::escaped).chain([" ", database]).collect()
    }

    /// Gives the labels to the canonical text in `series`, which may then exceed [the limits](check_limits).
    pub fn apply(&self, series: &mut String, scratch: &mut String) {
        for label in &self.extra {
            label.set_in(series, scratch);
        }
        if let Database::Labelled(label) = &self.database {
            scratch.clear();
            label.add(series, scratch);
            std::mem::swap(series, scratch);
        }
    }
}

/// Sorts the labels that a write asks for, and drops repeated ones. Fails if two differ only in their value.
pub fn check_extra(extra: &mut Vec<ExtraLabel>) -> Result<(), ExtraLabelError> {
    extra.sort_by(|a, b| a.name.cmp(&b.name));
    extra.dedup();
    if extra.len() > limits::LABELS {
        return Err(Invalid::ManyLabels.into());
    }
    if let Some(pair) = extra.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return Err(ExtraLabelError::Conflict(excerpt(&pair[0].name)));
    }
    Ok(())
}

pub fn check_limits(series: &str) -> Result<(), Invalid> {
    if series.len() > limits::SERIES_BYTES {
        return Err(Invalid::LongSeries);
    }
    if series.bytes().filter(|&byte| byte == b',').count() > limits::LABELS {
        return Err(Invalid::ManyLabels);
    }
    Ok(())
}

/// Appends a [pending](Database::Pending) database to a canonical text. The limits on a series do not count it, since
/// most often it will get no label.
pub fn push_pending(series: &mut String, database: &str) {
    series.extend([PENDING_START, &Series::escape(database)]);
    series.push(PENDING_END);
}

/// A point's series as its canonical text and, if it has one, its [pending](Database::Pending) database.
#[inline]
pub fn split_pending(series: &str) -> (&str, Option<Cow<'_, str>>) {
    match series.strip_suffix(PENDING_END).and_then(|rest| rest.rsplit_once(PENDING_START)) {
        Some((canonical, database)) => (canonical, Some(Series::unescape(database))),
        None => (series, None),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Label;
    use crate::testing::{any_series, awkward_text, seeded};

    fn applied(series: &str, extra: Vec<ExtraLabel>, database: Database) -> String {
        let mut series = series.to_owned();
        WriteLabels::new(extra, database).unwrap().apply(&mut series, &mut String::new());
        series
    }

    #[test]
    fn a_databases_label_moves_the_series_own_aside() {
        let database = Database::Labelled(ExtraLabel::new("db", "b"));
        let labelled = applied("m,db=x%20y,exported_db=z", Vec::new(), database);
        assert_eq!(labelled, "m,db=b,exported_db=x%20y,exported_exported_db=z");
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn the_result_is_canonical(
            (metric, mut labels) in any_series(),
            name in awkward_text(),
            value in awkward_text(),
        ) {
            let spell = |labels: &std::collections::BTreeMap<String, String>| {
                let mut labels: Vec<Label> = labels.iter().map(|(name, value)| (name.into(), value.into())).collect();
                Series::new(&metric, &mut labels).unwrap().text().to_owned()
            };
            let before = spell(&labels);
            prop_assert_eq!(split_pending(&before), (&*before, None));
            let mut pending = before.clone();
            push_pending(&mut pending, &value);
            prop_assert_eq!(split_pending(&pending), (&*before, Some(value.as_str().into())));

            let labelled = applied(&before, vec![ExtraLabel::new(&name, &value)], Database::Unlabelled);
            labels.insert(name, value);
            prop_assert_eq!(labelled, spell(&labels));
        }
    }
}

//! Relabelling, as Prometheus does it with `metric_relabel_configs`. docs/manage/relabel.md describes the actions.

mod file;
mod rule;

pub use file::RulesError;
use rule::{Rule, Verdict};

use crate::model::prometheus_view::{Labels, NAME_LABEL};
use crate::model::{Invalid, Label, Series};

pub struct Rules(Vec<Rule>);

impl Rules {
    pub fn parse(yaml: &str) -> Result<Self, RulesError> {
        file::parse(yaml).map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the rules make of the series with this canonical text. `None` if they drop it.
    pub fn apply(&self, text: &str) -> Result<Option<Series>, Invalid> {
        let mut labels = Labels::from_iter(Series::labels_of(text).map(|(name, value)| (name.into(), value.into())));
        // Line protocol allows a label of this name. The rules see the metric in its place.
        let hidden = labels.insert(NAME_LABEL.into(), Series::unescape(Series::split(text).0).into());
        for rule in &self.0 {
            if rule.apply(&mut labels) == Verdict::Drop {
                return Ok(None);
            }
        }
        if labels.is_empty() {
            return Ok(None);
        }
        let metric = labels.remove(NAME_LABEL).unwrap_or_default();
        labels.extend(hidden.map(|value| (NAME_LABEL.into(), value)));
        let mut labels: Vec<Label> = labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Series::new(&metric, &mut labels).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(yaml: &str, series: &str) -> Result<Option<String>, Invalid> {
        Ok(Rules::parse(yaml).unwrap().apply(series)?.map(|series| series.text().into()))
    }

    #[test]
    fn names_that_prometheus_2_lacks_are_kept_and_can_be_made() {
        let check = |yaml, series, expected: &str| assert_eq!(apply(yaml, series), Ok(Some(expected.into())));
        check("# none yet\n", "a%20b,k8s.pod=p%2Cq", "a%20b,k8s.pod=p%2Cq");
        check("[{source_labels: [k8s.pod], target_label: my pod}]", "m,k8s.pod=p", "m,k8s.pod=p,my%20pod=p");
        check("[{source_labels: [__name__], target_label: was}]", "m,__name__=x", "m,__name__=x,was=m");
        check("[{source_labels: [a], target_label: $1, replacement: x}]", "m", "m");
    }

    #[test]
    fn a_series_needs_a_name_unless_nothing_is_left_of_it() {
        let rules = "[{action: labelkeep, regex: host}]";
        assert_eq!(apply(rules, "m,host=a"), Err(Invalid::EmptyName("metric")));
        assert_eq!(apply(rules, "m,rack=a"), Ok(None));
    }
}

//! Tells from the latest new series which metric and label are running away.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;

use foldhash::HashSet;

use crate::model::{Series, Team, excerpt};

/// This many series are enough for a runaway to stand out, and few enough to look through for each refused datagram.
const KEPT: usize = 256;

#[derive(Default)]
pub struct Growth {
    /// The texts of new series, refused or not, oldest first.
    latest: VecDeque<Box<str>>,
    /// What [`Growth::culprit`] last found, until another series is noted.
    culprit: Option<String>,
}

impl Growth {
    pub fn note(&mut self, series: &str) {
        if self.latest.len() == KEPT {
            self.latest.pop_front();
        }
        self.latest.push_back(series.into());
        self.culprit = None;
    }

    pub fn of_team(&self, team: &Team) -> Self {
        Self { latest: self.latest.iter().filter(|series| team.may_see(series)).cloned().collect(), culprit: None }
    }

    /// Why a new series of the escaped `metric` is refused, when that metric is at its `cap`.
    pub fn blame(&self, metric: &str, cap: impl Display) -> String {
        let label = self.fastest_label(metric).map(|label| format!("; its fastest-growing label is {}", shown(label)));
        format!("a new series of metric {} would pass {cap}{}", shown(metric), label.unwrap_or_default())
    }

    /// The same for the `cap` on all series, which another metric may have used up.
    pub fn blame_any(&mut self, metric: &str, cap: impl Display) -> String {
        let culprit = self.culprit.take().unwrap_or_else(|| self.culprit());
        let cause = format!("a new series of metric {} would pass {cap}{culprit}", shown(metric));
        self.culprit = Some(culprit);
        cause
    }

    fn culprit(&self) -> String {
        let Some(metric) = most_varied(self.latest.iter().map(|series| Series::split(series))) else {
            return String::new();
        };
        let label = self.fastest_label(metric).map(|label| format!(", by its label {}", shown(label)));
        format!("; the fastest-growing metric is {}{}", shown(metric), label.unwrap_or_default())
    }

    fn fastest_label(&self, metric: &str) -> Option<&str> {
        let own = self.latest.iter().map(|series| Series::split(series)).filter(|(own, _)| *own == metric);
        most_varied(own.flat_map(|(_, labels)| labels.split(',')).filter_map(|label| label.split_once('=')))
    }
}

/// The name with the most distinct values. `None` if there are several and none has more than one.
fn most_varied<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Option<&'a str> {
    let mut values = BTreeMap::<_, HashSet<_>>::new();
    for (name, value) in pairs {
        values.entry(name).or_default().insert(value);
    }
    let (name, distinct) = values.iter().max_by_key(|(_, values)| values.len())?;
    (distinct.len() > 1 || values.len() == 1).then_some(name)
}

fn shown(escaped: &str) -> String {
    excerpt(&Series::unescape(escaped))
}

//! The reasons why an answer may be incomplete.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::time::spell;
use crate::model::{LeftOut, excerpt};
use crate::storage::View;

/// A query may meet thousands of fields or series, and each could get a warning of its own.
const MAX_REPEATED_WARNINGS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// Acknowledged points have yet to reach Redis. The store supplies the sentence.
    Pending(String),
    /// Redis has lost points. The store supplies the sentence.
    Lost(String),
    PrimaryDown,
    /// The archive could not be read, for this cause.
    ArchiveSkipped(String),
    /// Some points are left only as rollups of this step or coarser, which do not fit the query.
    OnlyRolledUp {
        step: i64,
    },
    /// The query's range begins or ends inside a window of this tier, and nothing finer is left.
    RangeCutsRollup {
        step: i64,
    },
    /// A calendar window begins inside a window of this tier, and nothing finer is left.
    CalendarCutsRollup {
        step: i64,
    },
    /// Only rollups of this step are left for some values of a PromQL query, and they cannot give the exact ones.
    Approximate {
        step: i64,
    },
    /// A list was cut to the request's limit.
    Truncated,
    /// PromQL's own warning about an expression.
    Promql(String),
    Strings {
        field: String,
    },
    Histograms {
        field: String,
    },
    OldRollup {
        field: String,
    },
}

impl Warning {
    /// Whether the same query may soon be answered without this warning.
    fn is_temporary(&self) -> bool {
        matches!(self, Self::Pending(_) | Self::PrimaryDown | Self::ArchiveSkipped(_))
    }

    fn may_repeat(&self) -> bool {
        matches!(self, Self::Strings { .. } | Self::Histograms { .. } | Self::OldRollup { .. } | Self::Promql(_))
    }
}

impl Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pending(sentence) | Self::Lost(sentence) => out.write_str(sentence),
            Self::PrimaryDown => {
                out.write_str("A primary of the Redis Cluster is down, and its series are not in this answer.")
            }
            Self::ArchiveSkipped(cause) => {
                write!(out, "Points that only the archive has are not in this answer ({cause}).")
            }
            Self::OnlyRolledUp { step } => write!(
                out,
                "Some points of this range are left only as {0} rollups, and are not in this answer: \
                 use a step that is a multiple of {0}.",
                spell(*step)
            ),
            Self::RangeCutsRollup { step } => write!(
                out,
                "The range begins or ends inside a {} rollup whose points are gone, so all of that rollup is counted.",
                spell(*step)
            ),
            Self::CalendarCutsRollup { step } => write!(
                out,
                "A window begins inside a {} rollup whose points are gone, so that rollup counts in the window before.",
                spell(*step)
            ),
            Self::Approximate { step } => write!(
                out,
                "Some values are approximate, as they come from {0} rollups and not from points. Those give exact results \
                 for rate, increase, delta and the simple _over_time functions, if times and ranges are multiples of {0}.",
                spell(*step)
            ),
            // Grafana looks for these very words.
            Self::Truncated => out.write_str("results truncated due to limit"),
            Self::Promql(sentence) => write!(out, "PromQL warning: {sentence}"),
            Self::Strings { field } => {
                write!(out, "The field {} has strings, which aggregates leave out.", excerpt(field))
            }
            Self::Histograms { field } => write!(
                out,
                "The field {} has histograms, which this aggregate leaves out: use PromQL's histogram functions.",
                excerpt(field)
            ),
            Self::OldRollup { field } => write!(
                out,
                "Rollups from version 0.1 leave out the booleans, strings or staleness markers of the field {}.",
                excerpt(field)
            ),
        }
    }
}

/// The warnings of one answer. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Warnings(Arc<Mutex<BTreeSet<Warning>>>);

impl Warnings {
    pub fn add(&self, warning: Warning) {
        let mut all = self.0.lock();
        let repeated = all.iter().filter(|other| other.may_repeat()).count();
        if !warning.may_repeat() || repeated < MAX_REPEATED_WARNINGS {
            all.insert(warning);
        }
    }

    pub fn add_truncated(&self) {
        self.add(Warning::Truncated);
    }

    /// Warns if an aggregate of `field` has left values out.
    pub fn add_left_out(&self, field: &str, left_out: LeftOut) {
        match left_out {
            LeftOut::Nothing => {}
            LeftOut::Strings => self.add(Warning::Strings { field: field.into() }),
            LeftOut::Unknown => self.add(Warning::OldRollup { field: field.into() }),
        }
    }

    pub fn add_histograms_left_out(&self, field: &str) {
        self.add(Warning::Histograms { field: field.into() });
    }

    /// Adds the keys that `view` has found lost or damaged so far.
    pub fn add_problems(&self, view: &View) {
        for sentence in view.problems() {
            self.add(Warning::Lost(sentence));
        }
    }

    pub fn any(&self, condition: impl Fn(&Warning) -> bool) -> bool {
        self.0.lock().iter().any(condition)
    }

    pub fn any_is_temporary(&self) -> bool {
        self.any(Warning::is_temporary)
    }

    /// Why the answer may lack points for now.
    pub fn temporary_cause(&self) -> Option<String> {
        self.0.lock().iter().find(|warning| warning.is_temporary()).map(Warning::to_string)
    }

    /// Why the answer lacks points for good.
    pub fn loss(&self) -> Option<String> {
        self.0.lock().iter().find(|warning| matches!(warning, Warning::Lost(_))).map(Warning::to_string)
    }

    /// The step of the longest rollup that the range cuts, and whose points are gone.
    pub fn cut_rollup(&self) -> Option<i64> {
        let step_of =
            |warning: &Warning| if let Warning::RangeCutsRollup { step } = warning { Some(*step) } else { None };
        self.0.lock().iter().filter_map(step_of).max()
    }

    pub fn sentences(&self) -> Vec<String> {
        self.0.lock().iter().map(Warning::to_string).collect()
    }
}

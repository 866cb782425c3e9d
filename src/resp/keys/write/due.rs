//! Works out which windows of a key's compaction rules must be computed, as samples are added. No I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::timeseries::{Record, Rule};

pub struct DueWindows {
    pub rule: Rule,
    /// The times of the windows that newer samples have closed.
    closed: Option<RangeInclusive<i64>>,
    /// The starts of the closed windows that have got a late sample.
    late: BTreeSet<i64>,
}

/// Notes a sample at `time` in `due`, which is by the rules' destinations. The newest sample before it was at `newest`.
pub fn note_sample(due: &mut BTreeMap<String, DueWindows>, record: &mut Cow<Record>, time: i64, newest: i64) {
    for place in 0..record.rules.len() {
        let rule = &record.rules[place];
        let window = rule.window_start(time);
        let open = rule.window_start(newest);
        if window == open {
            // As in the module, a late sample makes the rule cover all of its window.
            if time <= newest && rule.covers_from > open {
                record.to_mut().rules[place].covers_from = open;
            }
            continue;
        }
        let none_yet = || DueWindows { rule: rule.clone(), closed: None, late: BTreeSet::new() };
        let due = due.entry(rule.destination.clone()).or_insert_with(none_yet);
        if window < open {
            due.late.insert(window);
        } else {
            let first = due.closed.as_ref().map_or(open.max(rule.covers_from), |closed| *closed.start());
            due.closed = Some(first..=window - 1);
        }
    }
}

impl DueWindows {
    /// The times to compute. The late windows come last, because they cover more and so must replace closed ones.
    pub fn ranges(&self) -> Vec<RangeInclusive<i64>> {
        let mut late = Vec::<RangeInclusive<i64>>::new();
        for &start in &self.late {
            let adjoining = late.pop_if(|run| run.end() + 1 == start);
            late.push(adjoining.map_or(start, |run| *run.start())..=start + self.rule.step - 1);
        }
        let closed = self.closed.clone().filter(|closed| !closed.is_empty());
        closed.into_iter().chain(late).collect()
    }
}

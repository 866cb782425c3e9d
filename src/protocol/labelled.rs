//! Turns the series that any parser reads into those that are stored.
//!
//! A series gets the write's own labels and its team's. The relabelling rules see those, and then the team's labels are
//! set again, so that no rule can move a series to another team.

use std::sync::Arc;

use super::Parser;
use super::budget::ExpansionBudget;
use super::relabel::Rules;
use crate::model::known::{Entry, Key, KnownSeries, Lookup, Spelling};
use crate::model::labels::{DATABASE_LABEL, WriteLabels, check_limits, push_pending};
use crate::model::{Batch, Invalid, Refusal, Renamed, SeriesId, Team};

/// How a series that the rules drop is remembered. No canonical text is empty.
const DROPPED: &str = "";

#[derive(Clone)]
pub struct Labelled<'a, P> {
    parser: P,
    /// `None` if series are stored as they are sent.
    labeller: Option<Labeller<'a>>,
    /// Long labels on many short lines make a small request large. `None` once that has ended the request.
    budget: Option<ExpansionBudget>,
}

/// Rules, and what they have made of the series that they have met.
pub struct Relabelling {
    pub rules: Arc<Rules>,
    pub outcomes: Arc<KnownSeries>,
}

#[derive(Clone)]
struct Labeller<'a> {
    labels: &'a WriteLabels,
    team: &'a Team,
    pending_database: Option<&'a str>,
    relabeller: Option<Relabeller<'a>>,
}

#[derive(Clone)]
struct Relabeller<'a> {
    rules: &'a Rules,
    outcomes: Lookup<'a>,
    /// Stands for the write's labels and its team's, on which an outcome depends too.
    context: Key,
    /// The samples of one series often come in a row.
    last: Option<(SeriesId, &'a Entry)>,
}

impl<'a, P: Parser> Labelled<'a, P> {
    pub fn new(parser: P, labels: &'a WriteLabels, team: &'a Team, relabelling: Option<&'a Relabelling>) -> Self {
        let is_needed = !labels.is_empty() || team.is_restricted() || relabelling.is_some();
        let labeller = is_needed.then(|| Labeller::new(labels, team, relabelling));
        Self { parser, labeller, budget: Some(ExpansionBudget::default()) }
    }

    #[inline(never)]
    fn next_labelled(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        let labeller = self.labeller.as_mut()?;
        let budget = self.budget.as_mut()?;
        let first_row = batch.len();
        let bytes_before = batch.bytes();
        let outcome = self.parser.next(batch)?;
        let Some(position) = batch.rows().get(first_row).map(|row| row.position) else { return Some(outcome) };
        if let Err(refusal) = budget.check(position) {
            batch.rows_mut().truncate(first_row);
            self.budget = None;
            return Some(Err(refusal));
        }
        let labelled = labeller.label_from(first_row, batch).map_err(|invalid| labeller.refusal(invalid, position));
        budget.spend(batch.bytes().saturating_sub(bytes_before));
        Some(labelled.and(outcome))
    }
}

impl<P: Parser> Parser for Labelled<'_, P> {
    const ITEM: &'static str = P::ITEM;

    #[inline(always)]
    fn next(&mut self, batch: &mut Batch) -> Option<Result<(), Refusal>> {
        if self.labeller.is_none() { self.parser.next(batch) } else { self.next_labelled(batch) }
    }
}

impl<'a> Labeller<'a> {
    fn new(labels: &'a WriteLabels, team: &'a Team, relabelling: Option<&'a Relabelling>) -> Self {
        // The store labels a pending database later, and would then replace the team's label of that name.
        let team_has_database = team.labels().iter().any(|label| label.name() == DATABASE_LABEL);
        let pending_database = labels.pending_database().filter(|_| !team_has_database);
        let relabeller = relabelling.map(|Relabelling { rules, outcomes }| {
            let outcomes = Lookup::new(outcomes);
            let context = outcomes.key(Spelling::WriteLabels, format!("{} {}", labels.text(), team.text()).as_bytes());
            Relabeller { rules, outcomes, context, last: None }
        });
        Self { labels, team, pending_database, relabeller }
    }

    fn label_from(&mut self, first_row: usize, batch: &mut Batch) -> Result<(), Invalid> {
        batch.rename_from(first_row, |sent_id, sent, series, scratch| {
            let id = match self.relabeller.as_mut().and_then(|relabeller| relabeller.recall(sent_id)) {
                Some(known) if &*known.text == DROPPED => return Ok(Renamed::Dropped),
                Some(known) if known.id == sent_id && self.pending_database.is_none() => return Ok(Renamed::Same),
                Some(known) => {
                    series.push_str(&known.text);
                    known.id
                }
                None => {
                    series.push_str(sent);
                    self.label(sent_id, series, scratch)?;
                    if series == DROPPED {
                        return Ok(Renamed::Dropped);
                    }
                    SeriesId::of(series)
                }
            };
            if let Some(database) = self.pending_database {
                push_pending(series, database);
            }
            Ok(Renamed::To(id))
        })
    }

    /// Changes `series` from the text that was sent to the one that is stored, or to [`DROPPED`].
    fn label(&self, sent_id: SeriesId, series: &mut String, scratch: &mut String) -> Result<(), Invalid> {
        self.labels.apply(series, scratch);
        self.team.force_on(series, scratch);
        let Some(relabeller) = &self.relabeller else { return check_limits(series) };
        match relabeller.rules.apply(series)? {
            Some(relabelled) => {
                relabelled.text().clone_into(series);
                self.team.force_on(series, scratch);
                check_limits(series)?;
            }
            None => DROPPED.clone_into(series),
        }
        relabeller.outcomes.remember(relabeller.key(sent_id), series);
        Ok(())
    }

    fn refusal(&self, invalid: Invalid, position: u32) -> Refusal {
        let mut refusal = invalid.at(position);
        if self.relabeller.is_some() {
            refusal.cause.insert_str(0, "after relabelling, ");
        }
        refusal
    }
}

impl<'a> Relabeller<'a> {
    fn key(&self, sent_id: SeriesId) -> Key {
        self.outcomes.key_within(self.context, sent_id)
    }

    /// What the rules made of this series before.
    fn recall(&mut self, sent_id: SeriesId) -> Option<&'a Entry> {
        if self.last.is_none_or(|(id, _)| id != sent_id) {
            self.last = Some((sent_id, self.outcomes.find(self.key(sent_id))?.entry));
        }
        self.last.map(|(_, entry)| entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::labels::{Database, ExtraLabel};
    use crate::protocol::line::LineParser;

    fn relabelling(yaml: &str) -> Relabelling {
        Relabelling { rules: Arc::new(Rules::parse(yaml).unwrap()), outcomes: Arc::default() }
    }

    fn read_into(batch: &mut Batch, mut parser: impl Parser) {
        while parser.next(batch).transpose().unwrap().is_some() {}
    }

    fn stored(line: &str, database: Database, team: &Team, relabelling: Option<&Relabelling>) -> String {
        let labels = WriteLabels::new(Vec::new(), database).unwrap();
        let mut batch = Batch::default();
        read_into(&mut batch, Labelled::new(LineParser::new(line.as_bytes(), None), &labels, team, relabelling));
        batch.points().map(|point| point.series).collect()
    }

    #[test]
    fn neither_a_rule_nor_a_database_replaces_a_teams_label() {
        let rules = relabelling("[{source_labels: [db], target_label: seen}, {target_label: db, replacement: x}]");
        for name in ["a", "b", "a"] {
            let team = Team::new([("db", name)]).unwrap();
            let check =
                |database, rules, expected: String| assert_eq!(stored("m v=1", database, &team, rules), expected);
            check(Database::Unlabelled, Some(&rules), format!("m,db={name},seen={name}"));
            check(Database::Labelled(ExtraLabel::new("db", "x")), None, format!("m,db={name}"));
            check(Database::Pending("x".into()), None, format!("m,db={name}"));
        }
    }

    #[test]
    fn a_pending_database_is_not_remembered_with_its_series() {
        let rules = relabelling("[{action: labeldrop, regex: id}]");
        for line in ["m,id=1 v=1", "m v=1"] {
            let check =
                |database, expected| assert_eq!(stored(line, database, &Team::UNRESTRICTED, Some(&rules)), expected);
            check(Database::Pending("x".into()), "m,=x~");
            check(Database::Unlabelled, "m");
            check(Database::Pending("y".into()), "m,=y~");
        }
    }

    #[test]
    fn the_rules_do_not_run_for_a_series_that_they_have_met() {
        let rules = relabelling(
            "[{action: drop, source_labels: [n], regex: .*0}, {source_labels: [n], regex: .*1, target_label: odd, replacement: y}]",
        );
        let lines = String::from_iter((0..1000).map(|n| format!("m,n={n} v=1\n")));
        let labels = WriteLabels::default();
        let team = Team::UNRESTRICTED;
        let allocations = || {
            let parser = Labelled::new(LineParser::new(lines.as_bytes(), None), &labels, &team, Some(&rules));
            let mut batch = Batch::default();
            let count = allocation_counter::measure(|| read_into(&mut batch, parser)).count_total;
            let changed = batch.points().filter(|point| point.series.ends_with("1,odd=y")).count();
            assert_eq!((batch.len(), batch.dropped(), changed), (900, 100, 100));
            assert!(batch.points().all(|point| point.id == SeriesId::of(point.series)));
            count
        };
        assert!(allocations() > 1000);
        assert!(allocations() < 100);
    }
}

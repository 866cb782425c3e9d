//! Changes the records of a draft: makes keys, and sets their options, rules and expiries.

use std::borrow::Cow;

use super::Draft;
use crate::model::Series;
use crate::model::time::{self, MILLISECOND};
use crate::resp::keys::write::Done;
use crate::storage::Policy;
use crate::timeseries::{Error, Former, Options, Pending, Record, Rule};

const MAX_RULES: usize = 64;
const MAX_FORMER_SERIES: usize = 256;

impl Draft<'_> {
    pub(super) fn create(&mut self, index: usize, options: &Options) -> Result<(), Error> {
        let stored = &self.stored.keys[index];
        if let Some(obstacle) = &stored.obstacle {
            return Err(obstacle.clone());
        }
        let mut record = self.with_options(Record::new(&stored.name, self.now), options)?;
        self.note_if_shared(index, &mut record);
        self.replace_record(index, record);
        // Its first sample will need this, and one read can then answer both questions.
        self.newest_or_ask(index);
        Ok(())
    }

    /// Sets the options, and moves the key on to another series if it now needs one.
    pub(super) fn redefine(&mut self, index: usize, options: &Options) -> Result<(), Error> {
        let old = self.record(index)?.clone();
        let mut record = self.with_options(old.clone(), options)?;
        if record.series.as_ref().is_some_and(|series| !old.all_series().contains(&series)) {
            self.note_if_shared(index, &mut record);
        }
        if let Some(left) = old.series.filter(|left| Some(left) != record.series.as_ref()) {
            let until = self.newest_or_ask(index).map_or(-1, |newest| newest.time);
            leave(&mut record, Former { series: left, until })?;
        }
        self.replace_record(index, record);
        Ok(())
    }

    pub(super) fn create_rule(&mut self, source: usize, rule: &Rule) -> Result<(), Error> {
        let destination = self.stored.index_of(&rule.destination).ok_or(Error::NoKey)?;
        let refuse_if = |is_wrong, cause| if is_wrong { Err(Error::Invalid(cause)) } else { Ok(()) };
        refuse_if(source == destination, "the source key and destination key should be different")?;
        refuse_if(self.record(source)?.source.is_some(), "the source key already has a source rule")?;
        refuse_if(!self.record(destination)?.rules.is_empty(), "the destination key already has a dst rule")?;
        refuse_if(self.record(destination)?.source.is_some(), "the destination key already has a src rule")?;
        if self.record(source)?.rules.len() >= MAX_RULES {
            return Err(Error::refused(format!("the source key has {MAX_RULES} rules, which is the limit")));
        }
        self.check_keeps_window(source, rule)?;
        self.check_keeps_window(destination, rule)?;
        let covers_from = self.newest_or_ask(source).map_or(0, |newest| newest.time + 1);
        self.record_mut(source)?.rules.push(Rule { covers_from, ..rule.clone() });
        self.record_mut(destination)?.source = Some(self.stored.keys[source].name.clone());
        Ok(())
    }

    pub(super) fn delete_rule(&mut self, source: usize, destination: &str) -> Result<(), Error> {
        let place = self.record(source)?.rules.iter().position(|rule| rule.destination == destination);
        self.record_mut(source)?.rules.remove(place.ok_or(Error::NoRule)?);
        if let Some(record) = self.stored.index_of(destination).and_then(|index| self.record_mut(index).ok()) {
            record.source = None;
        }
        Ok(())
    }

    /// `is_allowed` is given the present expiry. The reply says whether the key has got the new one.
    pub(super) fn set_expiry(
        &mut self,
        index: usize,
        expiry: Option<i64>,
        is_allowed: impl Fn(Option<i64>) -> bool,
    ) -> Done {
        let Some(record) = self.keys[index].record.as_mut().filter(|record| is_allowed(record.expires_at)) else {
            return Done::Integer(0);
        };
        record.to_mut().expires_at = expiry;
        Done::Integer(1)
    }

    /// A window is computed from the source's stored samples, and is stored at the time of its start.
    fn check_keeps_window(&self, index: usize, rule: &Rule) -> Result<(), Error> {
        let record = self.record(index)?;
        let of_store = self.naming.policy.raw_anywhere(record.series.as_ref().map_or("", Series::text));
        if rule.step <= record.retention.max(of_store / MILLISECOND) {
            return Ok(());
        }
        let kept = time::spell(of_store);
        Err(Error::refused(format!(
            "a window is longer than the {kept} that the store keeps: give both keys a RETENTION"
        )))
    }

    fn with_options(&self, mut record: Record, options: &Options) -> Result<Record, Error> {
        record.set(options);
        for label in self.owner.team.labels() {
            record.labels.retain(|(name, _)| name != label.name());
            record.labels.push((label.name().into(), label.value().into()));
        }
        record.series = self.naming.series_of(self.owner, &record)?;
        Ok(record)
    }

    /// Call this when the key gets a series that it has not had. The guess is that the series has no points.
    fn note_if_shared(&mut self, index: usize, record: &mut Record) {
        let Some(series) = record.series.clone() else { return };
        match self.stored.keys[index].has_points.get(&series) {
            Some(true) => record.shared.push(series),
            Some(false) => {}
            None => self.keys[index].question.series.push(series),
        }
    }

    fn replace_record(&mut self, index: usize, mut record: Record) {
        let key = &mut self.keys[index];
        key.max_age = self.naming.max_age(&record);
        key.is_current = true;
        record.accepted_from = record.accepted_from.min(self.now - key.max_age);
        key.record = Some(Cow::Owned(record));
    }
}

/// Lists the series that the key has left.
fn leave(record: &mut Record, left: Former) -> Result<(), Error> {
    if record.series.as_ref().and_then(Policy::own_retention_of) > Policy::own_retention_of(&left.series) {
        record.pending.get_or_insert(Pending::MoveSamples);
    }
    let has_got_samples = record.former.last().is_none_or(|last| last.until < left.until);
    if has_got_samples || !record.former.iter().any(|former| former.series == left.series) {
        record.former.push(left);
    }
    if record.former.len() > MAX_FORMER_SERIES {
        return Err(Error::refused(format!("a key's labels can change only {MAX_FORMER_SERIES} times")));
    }
    Ok(())
}

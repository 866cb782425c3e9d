//! Adds samples to a draft, by their keys' retention, duplicate policy and `IGNORE`.

use super::Draft;
use crate::resp::keys::write::stored::Newest;
use crate::resp::keys::write::{Done, Outcome, due};
use crate::timeseries::{DuplicatePolicy, Error, Options, Sample};

/// The clocks of two daemons may differ by this much, and `TS.INCRBY` without a time still works on both.
const CLOCK_TOLERANCE: i64 = 1000;

impl Draft<'_> {
    /// Adds a window of a rule to its destination. No policy and no retention applies to it.
    pub fn add_window(&mut self, destination: &str, window: Sample) {
        let Some(index) = self.stored.index_of(destination) else { return };
        if self.renew(index).is_ok() {
            self.keys[index].written.insert(window.time, window.value);
        }
    }

    /// Runs `add`, on a new key if there is none. A sample that is refused leaves no new key behind.
    pub(super) fn with_key(
        &mut self,
        index: usize,
        if_new: Option<&Options>,
        add: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let if_new = if_new.filter(|_| self.keys[index].record.is_none());
        if let Some(options) = if_new {
            self.create(index, options)?;
        } else if !self.keys[index].is_current {
            self.redefine(index, &Options::default())?;
        }
        let outcome = add(self);
        let is_guess = self.keys[index].question.newest;
        if outcome.is_err() && if_new.is_some() && !is_guess {
            self.keys[index].record = None;
        }
        outcome
    }

    pub(super) fn increment(&mut self, index: usize, time: Option<i64>, by: f64) -> Outcome {
        let newest = self.newest_or_ask(index).unwrap_or(Sample { time: 0, value: 0.0 });
        let time = time.unwrap_or(newest.time.clamp(self.now, self.now + CLOCK_TOLERANCE));
        if time < newest.time {
            return Err(Error::IncrementInPast);
        }
        if newest.value.is_nan() {
            return Err(Error::Invalid("cannot increment/decrement NaN value"));
        }
        self.add(index, Sample { time, value: newest.value + by }, Some(DuplicatePolicy::Last))
    }

    pub(super) fn add(&mut self, index: usize, mut sample: Sample, policy: Option<DuplicatePolicy>) -> Outcome {
        let max_age = self.keys[index].max_age;
        let accepted = self.naming.accepted_times(max_age, self.now);
        let record = self.record(index)?;
        let policy = policy.unwrap_or(record.duplicate_policy);
        let is_last = policy == DuplicatePolicy::Last;
        let replaces_any = is_last && !sample.value.is_nan();
        let is_plain = replaces_any && record.is_plain() && sample.time >= record.oldest_time(*accepted.end());
        let newest = if is_plain { None } else { self.newest_or_ask(index) };

        let record = self.record(index)?;
        if newest.is_some_and(|newest| sample.time < record.oldest_time(newest.time)) {
            return Err(Error::OlderThanRetention);
        }
        if !accepted.contains(&sample.time) {
            return Err(self.naming.explain_refusal(sample.time, max_age, self.now));
        }
        if let Some(newest) = newest.filter(|&newest| is_last && record.ignores(sample, newest)) {
            return Ok(Done::Integer(newest.time));
        }
        if !replaces_any && let Some(old) = self.value_or_ask(index, sample.time) {
            sample.value = policy.resolve(old, sample.value)?;
        }
        if sample.value.is_infinite() {
            return Err(Error::Invalid("invalid value"));
        }

        self.renew(index)?;
        let key = &mut self.keys[index];
        key.written.insert(sample.time, sample.value);
        if let Some((record, newest)) = key.record.as_mut().zip(newest) {
            due::note_sample(&mut key.due, record, sample.time, newest.time);
        }
        Ok(Done::Integer(sample.time))
    }

    /// The key's value at `time`, with the changes so far. The guess is that it has none.
    fn value_or_ask(&mut self, index: usize, time: i64) -> Option<f64> {
        let stored = &self.stored.keys[index];
        let key = &mut self.keys[index];
        if let Some(&value) = key.written.get(&time) {
            return Some(value);
        }
        match stored.newest {
            Newest::Known(Some(newest)) if time == newest.time => Some(newest.value),
            Newest::Known(Some(newest)) if time < newest.time => {
                stored.values.get(&time).copied().unwrap_or_else(|| {
                    key.question.times.insert(time);
                    None
                })
            }
            _ => None,
        }
    }

    fn renew(&mut self, index: usize) -> Result<(), Error> {
        let (now, max_age) = (self.now, self.keys[index].max_age);
        if self.record(index)?.needs_renewal(now) {
            let record = self.record_mut(index)?;
            record.renewed_at = now;
            record.accepted_from = now - max_age;
        }
        Ok(())
    }
}

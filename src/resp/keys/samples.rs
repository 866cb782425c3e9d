//! Reads one key's samples, from all the series that it has had.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use foldhash::HashSet;

use crate::model::prometheus_view::{EXPORTED_NAME_LABEL, NAME_LABEL, STORED_LABEL};
use crate::model::time::{MILLISECOND, overlap};
use crate::model::{Budget, MatchKind, Matcher, SAMPLE_FIELD, Series, Summary};
use crate::query::{Column, Queries, QueryError, SampleScan, Warnings};
use crate::storage::Policy;
use crate::timeseries::{self, Aggregation, DAY, LAST_TIME, Pending, Record, Rows, Rule, Sample, Windows};

pub const ALL_TIMES: RangeInclusive<i64> = 0..=LAST_TIME;
/// This many keys are read together, so that they do not each wait for Redis in turn.
pub const KEYS_AT_ONCE: usize = 32;
/// A search for one sample reads a millisecond, and then this many times more with each try.
const SEARCH_GROWTH: i64 = 1024;

static NONE_UNWRITTEN: BTreeMap<i64, f64> = BTreeMap::new();

/// What every read needs.
#[derive(Clone)]
pub struct Reading {
    pub queries: Queries,
    pub budget: Budget,
    pub warnings: Warnings,
}

#[derive(Clone)]
pub struct KeySamples<'a> {
    scan: &'a SampleScan,
    /// Where two have a sample at the same time, the later one is right.
    pub columns: Vec<&'a Column>,
    /// The times of a delete that is under way.
    deleted: Option<RangeInclusive<i64>>,
    /// Values by their times, which count as if they were stored last.
    unwritten: &'a BTreeMap<i64, f64>,
}

impl Reading {
    /// Finds the records' samples on the days of `times`.
    pub async fn scan_records(
        &self,
        records: &[&Record],
        times: &RangeInclusive<i64>,
    ) -> Result<SampleScan, QueryError> {
        let all = Vec::from_iter(records.iter().flat_map(|record| record.all_series()));
        self.scan_series(&all, false, times).await
    }

    /// Finds the field `value` of each series, or with `has_all_fields` every field.
    pub async fn scan_series(
        &self,
        series: &[&Series],
        has_all_fields: bool,
        times: &RangeInclusive<i64>,
    ) -> Result<SampleScan, QueryError> {
        let texts = HashSet::from_iter(series.iter().map(|series| series.text()));
        let is_wanted = |text: &str, field: &str| (has_all_fields || field == SAMPLE_FIELD) && texts.contains(text);
        let matchers = shared_matchers(series, has_all_fields);
        Box::pin(self.queries.scan_samples(&matchers, &is_wanted, times, &self.budget, &self.warnings)).await
    }
}

/// Matchers that select all of `series`. They only spare the search most other series.
fn shared_matchers(series: &[&Series], has_all_fields: bool) -> Vec<Matcher> {
    let metrics = BTreeSet::from_iter(series.iter().map(|series| series.metric()));
    let (first, last) = (metrics.first().cloned().unwrap_or_default(), metrics.last().cloned().unwrap_or_default());
    let mut matchers = Vec::new();
    if first == last && !has_all_fields {
        matchers.push(Matcher::equal(NAME_LABEL, &first));
    } else {
        let prefix = String::from_iter(first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a));
        matchers.extend(Matcher::new(NAME_LABEL, MatchKind::Like, &format!("{}.*", regex_syntax::escape(&prefix))));
    }
    let of_first = series.first().into_iter().flat_map(|series| series.labels());
    let of_first = of_first.filter(|(name, _)| is_plain_label(name)).map(|(name, value)| Matcher::equal(&name, &value));
    matchers.extend(of_first.filter(|matcher| series.iter().all(|series| matcher.selects(series))));
    matchers
}

/// False for the names to which a search for columns gives a meaning of its own.
pub fn is_plain_label(name: &str) -> bool {
    ![NAME_LABEL, EXPORTED_NAME_LABEL, STORED_LABEL].contains(&name)
}

/// The times in which the key's newest sample must be, if that came by a command.
pub fn times_of_newest(record: &Record, policy: &Policy) -> RangeInclusive<i64> {
    let max_age = record.retention.min(LAST_TIME).max(policy.longest_raw() / MILLISECOND);
    let earliest = record.accepted_from.min(record.renewed_at.min(timeseries::now()) - max_age);
    (earliest - DAY).max(0)..=LAST_TIME
}

impl<'a> KeySamples<'a> {
    pub fn of_record(scan: &'a SampleScan, record: &Record) -> Self {
        let columns = record.all_series().into_iter().flat_map(|series| scan.columns_of(series.text()));
        let columns = columns.filter(|column| column.field == SAMPLE_FIELD).collect();
        let deleted = match &record.pending {
            Some(Pending::DeleteSamples { times, .. }) => Some(times.clone()),
            _ => None,
        };
        Self { scan, columns, deleted, unwritten: &NONE_UNWRITTEN }
    }

    pub fn of_column(scan: &'a SampleScan, column: &'a Column) -> Self {
        Self { scan, columns: vec![column], deleted: None, unwritten: &NONE_UNWRITTEN }
    }

    pub fn with_unwritten(self, unwritten: &'a BTreeMap<i64, f64>) -> Self {
        Self { unwritten, ..self }
    }

    pub fn policy(&self) -> &Policy {
        self.scan.policy()
    }

    /// The part of `times` in each day that may have samples, in order.
    pub fn days(&self, times: &RangeInclusive<i64>) -> Vec<RangeInclusive<i64>> {
        let stored = self.columns.iter().flat_map(|column| &column.found.days).map(|day| day.start / MILLISECOND);
        let unwritten = self.unwritten_within(times).map(|sample| sample.time - sample.time % DAY);
        let starts = BTreeSet::from_iter(stored.chain(unwritten));
        let parts = starts.into_iter().map(|start| overlap(times, &(start..=start + DAY - 1)));
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// The samples of a day or less, in time order.
    pub async fn read(&self, times: &RangeInclusive<i64>) -> Result<Vec<Sample>, QueryError> {
        let mut samples = Vec::new();
        for column in &self.columns {
            samples.extend(self.scan.read(column, times).await?.iter().map(|(time, value)| Sample { time, value }));
        }
        samples.extend(self.unwritten_within(times));
        if !samples.is_sorted_by(|a, b| a.time < b.time) {
            // The sort is stable, so reversing puts the last of each time first, where `dedup` keeps it.
            samples.reverse();
            samples.sort_by_key(|sample| sample.time);
            samples.dedup_by_key(|sample| sample.time);
        }
        if let Some(deleted) = &self.deleted {
            samples.retain(|sample| !deleted.contains(&sample.time));
        }
        Ok(samples)
    }

    /// Summaries of the windows of `step` within a day or less, in time order.
    pub async fn summarize(&self, times: &RangeInclusive<i64>, step: i64) -> Result<Vec<Summary>, QueryError> {
        let mut summaries = Vec::new();
        for column in &self.columns {
            summaries.extend(self.scan.summarize(column, times, step).await?);
        }
        summaries.sort_by_key(|summary| summary.first_time);
        Ok(summaries)
    }

    pub async fn newest(&self) -> Result<Option<Sample>, QueryError> {
        let mut newest_time = self.unwritten.keys().last().copied();
        for column in &self.columns {
            newest_time = newest_time.max(self.scan.newest_time(column).await?);
        }
        self.nearest(&(0..=newest_time.unwrap_or(LAST_TIME)), true, &|_| true).await
    }

    /// The first sample within `times` that `is_wanted` picks, or with `is_reverse` the last.
    pub async fn nearest(
        &self,
        times: &RangeInclusive<i64>,
        is_reverse: bool,
        is_wanted: &(dyn Fn(Sample) -> bool + Sync),
    ) -> Result<Option<Sample>, QueryError> {
        let mut days = self.days(times);
        if is_reverse {
            days.reverse();
        }
        for day in days {
            for part in growing_parts(day, is_reverse, 1, SEARCH_GROWTH) {
                let mut wanted = self.read(&part).await?.into_iter().filter(|&sample| is_wanted(sample));
                if let Some(found) = if is_reverse { wanted.next_back() } else { wanted.next() } {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// The numbers just before and just after `times`, if the aggregation depends on them. Both are within `bounds`.
    pub async fn neighbours(
        &self,
        aggregation: &Aggregation,
        times: &RangeInclusive<i64>,
        bounds: &RangeInclusive<i64>,
        keeps: &(dyn Fn(Sample) -> bool + Sync),
    ) -> Result<(Option<Sample>, Option<Sample>), QueryError> {
        if !aggregation.needs_neighbours() {
            return Ok((None, None));
        }
        let is_wanted = |sample: Sample| !sample.value.is_nan() && keeps(sample);
        let before = self.nearest(&(*bounds.start()..=times.start() - 1), true, &is_wanted).await?;
        let after = self.nearest(&(times.end() + 1..=*bounds.end()), false, &is_wanted).await?;
        Ok((before, after))
    }

    /// What a compaction rule makes of the samples within `times`: a row for each window that has any.
    pub async fn compact(&self, rule: &Rule, times: &RangeInclusive<i64>) -> Result<Rows, QueryError> {
        let aggregation = rule.aggregation();
        let whole_windows = rule.window_start(*times.start())..=rule.window_start(*times.end()) + rule.step;
        let bounds = rule.covers_from.min(*times.start())..=LAST_TIME;
        let (before, after) = self.neighbours(&aggregation, times, &bounds, &|_| true).await?;
        let mut windows = Windows::new(&aggregation, whole_windows, before, usize::MAX);
        for day in self.days(times) {
            self.read(&day).await?.into_iter().for_each(|sample| windows.add(sample));
        }
        Ok(windows.finish(after))
    }

    fn unwritten_within(&self, times: &RangeInclusive<i64>) -> impl Iterator<Item = Sample> {
        let within = (!times.is_empty()).then(|| self.unwritten.range(times.clone()));
        within.into_iter().flatten().map(|(&time, &value)| Sample { time, value })
    }
}

/// Ever longer parts from the start of `times`, or with `is_reverse` from its end. The last is the whole.
pub fn growing_parts(
    times: RangeInclusive<i64>,
    is_reverse: bool,
    first_length: i64,
    growth: i64,
) -> impl Iterator<Item = RangeInclusive<i64>> {
    let (from, to) = times.into_inner();
    let whole = to - from + 1;
    let longer = move |&length: &i64| (length < whole).then(|| length.saturating_mul(growth));
    let lengths = std::iter::successors(Some(first_length), longer).map(move |length| length.min(whole));
    lengths.map(move |length| if is_reverse { to - length + 1..=to } else { from..=from + length - 1 })
}

//! Computes what a range command returns for one key.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::model::Budget;
use crate::model::time::{MILLISECOND, overlap};
use crate::query::QueryError;
use crate::resp::keys::samples::{ALL_TIMES, KeySamples, growing_parts};
use crate::storage::Policy;
use crate::timeseries::{self, Aggregation, DAY, LAST_TIME, Range, Record, Rows, Sample, Windows};

/// With `COUNT`, a first try expects samples this many milliseconds apart. Each later one reads `GROWTH` times as much.
const FIRST_INTERVAL: i64 = 100;
const GROWTH: i64 = 16;

pub struct RowReader<'a> {
    pub samples: KeySamples<'a>,
    pub record: Option<&'a Record>,
    pub range: &'a Range,
    /// `query.max_samples`
    pub max_rows: usize,
    pub budget: &'a Budget,
}

/// Whether rollups can stand in for raw points that are gone.
pub fn may_use_rollups(range: &Range) -> bool {
    let follows = |aggregation: &Aggregation| aggregation.aggregators.iter().all(|each| each.follows_from_rollups());
    !range.is_filtered() && range.aggregation.as_ref().is_some_and(follows)
}

/// The times that the key's `RETENTION` leaves.
pub async fn retained_times(
    samples: &KeySamples<'_>,
    record: Option<&Record>,
) -> Result<RangeInclusive<i64>, QueryError> {
    let Some(record) = record.filter(|record| record.retention > 0) else { return Ok(ALL_TIMES) };
    Ok(samples.newest().await?.map_or(0, |newest| record.oldest_time(newest.time))..=LAST_TIME)
}

/// The window of the source's rule for `destination` that no later sample has closed yet.
pub async fn open_window(
    samples: &KeySamples<'_>,
    source: &Record,
    destination: &str,
) -> Result<BTreeMap<i64, f64>, QueryError> {
    let rule = source.rules.iter().find(|rule| rule.destination == destination);
    let Some((rule, newest)) = rule.zip(samples.newest().await?) else { return Ok(BTreeMap::new()) };
    let times = rule.window_start(newest.time).max(rule.covers_from)..=newest.time;
    Ok(samples.compact(rule, &times).await?.samples().map(|window| (window.time, window.value)).collect())
}

impl RowReader<'_> {
    /// In time order, also for a reverse command.
    pub async fn read(&self) -> Result<Rows, QueryError> {
        let Range { times, is_reverse, only_times, count, aggregation, .. } = self.range;
        let retained = retained_times(&self.samples, self.record).await?;
        let mut times = overlap(times, &retained);
        if let Some([first, .., last] | [first @ last]) = only_times.as_deref().filter(|_| aggregation.is_none()) {
            times = overlap(&times, &(*first..=*last));
        }
        let Some(count) = *count else { return self.read_part(&times, &retained).await };

        // Most often the rows are near one end, and the rest of the range need not be read.
        let newest = if *is_reverse { self.samples.newest().await? } else { None };
        let first_day = self.samples.days(&ALL_TIMES).first().map_or(0, |day| *day.start());
        times = overlap(&times, &(first_day..=newest.map_or(LAST_TIME, |newest| newest.time)));
        let interval = aggregation.as_ref().map_or(FIRST_INTERVAL, |aggregation| aggregation.step);
        let first_length = interval.saturating_mul((count as i64).saturating_add(1));
        let mut rows = Rows::new(1);
        for part in growing_parts(times, *is_reverse, first_length, GROWTH) {
            rows = self.read_part(&part, &retained).await?;
            // The row at the part's edge may lack samples, so it must be one too many.
            if rows.len() > count {
                break;
            }
        }
        rows.limit(count, *is_reverse);
        Ok(rows)
    }

    async fn read_part(&self, times: &RangeInclusive<i64>, retained: &RangeInclusive<i64>) -> Result<Rows, QueryError> {
        let rows = match &self.range.aggregation {
            _ if times.is_empty() => Rows::new(1),
            Some(aggregation) => self.read_windows(aggregation, times, retained).await?,
            None => self.read_samples(times).await?,
        };
        if rows.values.len() > self.max_rows { Err(QueryError::TooManySamples(self.max_rows)) } else { Ok(rows) }
    }

    async fn read_samples(&self, times: &RangeInclusive<i64>) -> Result<Rows, QueryError> {
        let mut rows = Rows::new(1);
        let mut charge = self.budget.empty_charge();
        for day in self.samples.days(times) {
            self.read_day(&day).await?.for_each(|sample| rows.push(sample));
            charge.grow(rows.bytes() - charge.bytes())?;
            if rows.len() > self.max_rows {
                break;
            }
        }
        Ok(rows)
    }

    async fn read_windows(
        &self,
        aggregation: &Aggregation,
        times: &RangeInclusive<i64>,
        retained: &RangeInclusive<i64>,
    ) -> Result<Rows, QueryError> {
        let keeps = |sample| self.range.keeps(sample);
        let (before, after) = self.samples.neighbours(aggregation, times, retained, &keeps).await?;
        let max_rows = self.max_rows / aggregation.aggregators.len() + 1;
        let mut windows = Windows::new(aggregation, times.clone(), before, max_rows);
        let rollups = self.rollups_for(aggregation);
        let mut charge = self.budget.empty_charge();
        for day in self.samples.days(times) {
            match rollups {
                Some((step, raw_from)) if *day.end() < raw_from => {
                    self.samples.summarize(&day, step).await?.iter().for_each(|summary| windows.add_rollup(summary));
                }
                _ => self.read_day(&day).await?.for_each(|sample| windows.add(sample)),
            }
            charge.grow(windows.bytes().saturating_sub(charge.bytes()))?;
        }
        Ok(windows.finish(after))
    }

    async fn read_day(&self, day: &RangeInclusive<i64>) -> Result<impl Iterator<Item = Sample>, QueryError> {
        Ok(self.samples.read(day).await?.into_iter().filter(|&sample| self.range.keeps(sample)))
    }

    /// The step in which to read rollups, and the start of the first day that still has its raw points.
    fn rollups_for(&self, aggregation: &Aggregation) -> Option<(i64, i64)> {
        let series = self.samples.columns.last().filter(|_| may_use_rollups(self.range))?.found.series.text();
        let policy: &Policy = self.samples.policy();
        let step = [aggregation.alignment, DAY].into_iter().fold(aggregation.step, greatest_common_divisor);
        let has_tier = !policy.of_series(series).tiers().chain(step * MILLISECOND).is_empty();
        let oldest_raw = timeseries::now() - policy.raw_anywhere(series) / MILLISECOND;
        has_tier.then_some((step, oldest_raw - oldest_raw.rem_euclid(DAY)))
    }
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

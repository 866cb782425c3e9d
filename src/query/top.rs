//! Ranks series by one aggregate over a whole range.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::context::Context;
use super::scan::SMALL_PART;
use super::series::read_windows;
use super::{QueryError, Warnings};
use crate::model::time::{DAY, SECOND, overlap};
use crate::model::{Aggregate, Grid, Number, Series, Summary, excerpt};
use crate::storage::Found;

const MAX_CONCURRENT_SERIES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Ranking {
    pub aggregate: Aggregate,
    pub lowest_first: bool,
}

#[derive(Debug)]
pub struct Ranked {
    pub series: Series,
    pub field: String,
    pub value: Number,
}

struct Score {
    /// The index of its series in the scan.
    series: usize,
    field: String,
    value: Number,
}

impl Ranking {
    /// NaN ranks last in either direction.
    fn compare(self, a: &Score, b: &Score) -> Ordering {
        match a.value.partial_cmp(&b.value) {
            Some(order) if self.lowest_first => order,
            Some(order) => order.reverse(),
            None => a.value.is_nan().cmp(&b.value.is_nan()),
        }
    }
}

/// The first `limit` series of the scan. Among equals, the one that reached its value first ranks first.
pub async fn rank(context: &Context<'_>, ranking: Ranking, limit: usize) -> Result<Vec<Ranked>, QueryError> {
    let mut scores = score_all(context, ranking.aggregate).await?;
    if let Some(other) = scores.iter().find(|score| score.field != scores[0].field) {
        return Err(QueryError::WhichField(excerpt(&scores[0].field), excerpt(&other.field)));
    }
    scores.sort_by(|a, b| ranking.compare(a, b));

    let mut ranked = Vec::new();
    for tied in scores.chunk_by(|a, b| ranking.compare(a, b) == Ordering::Equal) {
        if ranked.len() >= limit {
            break;
        }
        let ordered = break_tie(context, tied, ranking.aggregate).await?;
        for score in ordered.into_iter().take(limit - ranked.len()) {
            let series = context.scan.series[score.series].series.clone();
            ranked.push(Ranked { series, field: score.field.clone(), value: score.value });
        }
    }
    Ok(ranked)
}

/// A score for each series that has a number in the range.
async fn score_all(context: &Context<'_>, aggregate: Aggregate) -> Result<Vec<Score>, QueryError> {
    let scores = stream::iter(0..context.scan.series.len()).map(|series| score(context, series, aggregate));
    let scores: Vec<_> = scores.buffered(MAX_CONCURRENT_SERIES).try_collect().await?;
    Ok(scores.into_iter().flatten().collect())
}

/// Scores a series by its field named `value`, or else by its only field that has numbers or booleans.
async fn score(context: &Context<'_>, series: usize, aggregate: Aggregate) -> Result<Option<Score>, QueryError> {
    let totals = field_totals(context, &context.scan.series[series]).await?;
    let numeric: Vec<_> = totals.iter().filter(|(_, total)| total.count > 0).collect();
    let named_value = numeric.iter().find(|(field, _)| *field == "value");
    let (field, total) = match (named_value, &numeric[..]) {
        (Some(&chosen), _) | (None, &[chosen]) => chosen,
        (None, [(one, _), (other, _), ..]) => return Err(QueryError::WhichField(excerpt(one), excerpt(other))),
        (None, []) => {
            for (field, total) in &totals {
                warn_of_unranked(context, field, total);
            }
            return Ok(None);
        }
    };
    warn_of_unranked(context, field, total);
    Ok(total.get(aggregate).map(|value| Score { series, field: field.clone(), value }))
}

fn warn_of_unranked(context: &Context<'_>, field: &str, total: &Summary) {
    context.warnings.add_left_out(field, total.left_out);
    if total.histograms.is_some() {
        context.warnings.add_histograms_left_out(field);
    }
}

/// One summary of the whole range for each field of a series.
async fn field_totals(context: &Context<'_>, found: &Found) -> Result<BTreeMap<String, Summary>, QueryError> {
    let mut totals = BTreeMap::new();
    let mut next = Some(*context.range.start());
    while let Some(from) = next {
        let part = read_windows(context, found, &(from..=*context.range.end()), &Grid::Fixed(DAY), SMALL_PART).await?;
        for (field, days) in part.windows.0 {
            let total = totals.entry(field).or_insert(Summary::EMPTY);
            for (_, day) in &days {
                total.add(day);
            }
        }
        next = part.rest;
    }
    Ok(totals)
}

/// Orders equal scores by the time at which each was reached.
async fn break_tie<'s>(
    context: &Context<'_>,
    tied: &'s [Score],
    aggregate: Aggregate,
) -> Result<Vec<&'s Score>, QueryError> {
    if let [only] = tied {
        return Ok(vec![only]);
    }
    let times = stream::iter(0..tied.len()).map(|index| time_reached(context, &tied[index], aggregate));
    let times: Vec<i64> = times.buffered(MAX_CONCURRENT_SERIES).try_collect().await?;
    let mut timed: Vec<_> = times.into_iter().zip(tied).collect();
    timed.sort_by_key(|(time, _)| *time);
    Ok(timed.into_iter().map(|(_, score)| score).collect())
}

/// When the aggregate got to its value and stayed there. The search finds the day, then the hour of that day, and so
/// on, for as long as something finer is kept.
async fn time_reached(context: &Context<'_>, score: &Score, aggregate: Aggregate) -> Result<i64, QueryError> {
    let scan = context.scan;
    let found = &scan.series[score.series];
    let mut steps = vec![DAY];
    steps.extend(scan.policy.all_tiers().chain(DAY).iter().map(|tier| tier.step));
    steps.extend([SECOND, 1]);
    steps.dedup();

    let mut range = context.range.clone();
    let mut total_before_range = Summary::EMPTY;
    for step in steps {
        // These warnings are discarded: if nothing finer is kept, the search ends, but the ranking is still right.
        let search = Context::new(scan, range.clone(), &Warnings::default());
        let mut total = total_before_range.clone();
        let mut last_change = None;
        let mut next = Some(*range.start());
        while let Some(from) = next {
            let part = read_windows(&search, found, &(from..=*range.end()), &Grid::Fixed(step), SMALL_PART).await?;
            for (start, window) in part.windows.0.get(&score.field).into_iter().flatten() {
                if total.is_moved_by(window, aggregate) {
                    last_change = Some((*start, total.clone()));
                }
                total.add(window);
            }
            next = part.rest;
        }
        let Some((start, total_before_change)) = last_change else { break };
        range = overlap(&range, &(start..=start + (step - 1)));
        total_before_range = total_before_change;
    }
    Ok(*range.start())
}

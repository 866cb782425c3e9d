//! Ranks series by one aggregate over a whole range.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::QueryError;
use super::summaries::Summaries;
use crate::model::time::{DAY, SECOND, overlap};
use crate::model::{Aggregate, Number, Series, Summary, Windows, excerpt};
use crate::store::Found;

const SERIES_AT_ONCE: usize = 8;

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

struct Entry {
    place: usize,
    field: String,
    value: Number,
}

pub async fn rank(
    summaries: &Summaries<'_>,
    found: &[Found],
    range: &RangeInclusive<i64>,
    ranking: Ranking,
    limit: usize,
) -> Result<Vec<Ranked>, QueryError> {
    let enter = |place: usize| async move {
        let (days, _) = summaries.read(&found[place], range, DAY, usize::MAX).await?;
        Ok::<_, QueryError>(total(days, ranking.aggregate)?.map(|(field, value)| Entry { place, field, value }))
    };
    let entries: Vec<_> = stream::iter(0..found.len()).map(enter).buffered(SERIES_AT_ONCE).try_collect().await?;
    let mut entries = Vec::from_iter(entries.into_iter().flatten());
    if let Some(other) = entries.iter().find(|entry| entry.field != entries[0].field) {
        return Err(QueryError::WhichField(excerpt(&entries[0].field), excerpt(&other.field)));
    }
    let order = |a: &Entry, b: &Entry| match a.value.partial_cmp(&b.value) {
        Some(order) if ranking.lowest_first => order,
        Some(order) => order.reverse(),
        None => a.value.is_nan().cmp(&b.value.is_nan()),
    };
    entries.sort_by(order);

    let mut ranked = Vec::new();
    for tied in entries.chunk_by(|a, b| order(a, b) == Ordering::Equal) {
        if ranked.len() >= limit {
            break;
        }
        let time = |at: usize| async move {
            let Entry { place, field, .. } = &tied[at];
            let time =
                if tied.len() > 1 { reached(summaries, &found[*place], field, range, ranking).await? } else { 0 };
            Ok::<_, QueryError>((time, at))
        };
        let mut times: Vec<_> = stream::iter(0..tied.len()).map(time).buffered(SERIES_AT_ONCE).try_collect().await?;
        times.sort_unstable();
        for Entry { place, field, value } in times.into_iter().take(limit - ranked.len()).map(|(_, at)| &tied[at]) {
            ranked.push(Ranked { series: found[*place].series.clone(), field: field.clone(), value: *value });
        }
    }
    Ok(ranked)
}

/// The aggregate of the field named `value`, or of the only numeric one.
fn total(days: Windows, aggregate: Aggregate) -> Result<Option<(String, Number)>, QueryError> {
    let total = |(field, days): (String, Vec<(i64, Summary)>)| {
        let mut all = Summary::EMPTY;
        days.iter().for_each(|(_, day)| all.add(day));
        Some((field, all.get(aggregate)?))
    };
    let mut totals = Vec::from_iter(days.0.into_iter().filter_map(total));
    match (totals.iter().position(|(field, _)| field == "value"), &totals[..]) {
        (Some(at), _) => Ok(Some(totals.swap_remove(at))),
        (None, [one, other, ..]) => Err(QueryError::WhichField(excerpt(&one.0), excerpt(&other.0))),
        (None, _) => Ok(totals.pop()),
    }
}

/// When the aggregate got to its value and stayed there: found in the day, then in that day's hour, and so on, for as
/// long as something finer is kept.
async fn reached(
    summaries: &Summaries<'_>,
    found: &Found,
    field: &str,
    range: &RangeInclusive<i64>,
    Ranking { aggregate, .. }: Ranking,
) -> Result<i64, QueryError> {
    let mut steps =
        [vec![DAY], summaries.tiers.chain(DAY).iter().map(|tier| tier.step).collect(), vec![SECOND, 1]].concat();
    steps.dedup();
    let (mut range, mut before) = (range.clone(), Summary::EMPTY);
    for step in steps {
        let (windows, _) = summaries.read(found, &range, step, usize::MAX).await?;
        let (mut running, mut last_move) = (before, None);
        for (start, window) in windows.0.get(field).into_iter().flatten() {
            if running.is_moved_by(window, aggregate) {
                last_move = Some((*start, running));
            }
            running.add(window);
        }
        let Some((start, earlier)) = last_move else { break };
        (range, before) = (overlap(&range, &(start..=start + (step - 1))), earlier);
    }
    Ok(*range.start())
}

//! Reads one series across its days, as raw points or as windows.

use std::ops::RangeInclusive;

use futures_util::future::try_join_all;

use super::QueryError;
use super::context::{Context, PartialWindows, WindowLimit};
use super::day::Day;
use super::scan::covered_range;
use crate::model::time::{Bucket, DAY, overlap};
use crate::model::{Columns, Grid, Windows};
use crate::storage::{Age, Amount, Found, PartialRead};

/// This many days are opened together, so that they do not each wait for Redis in turn.
const DAYS_AHEAD: usize = 8;
/// A window takes the memory of several cells.
const WEIGHT_PER_WINDOW: usize = 4;

/// The raw points from the start of `range`. It adds a warning if points are gone that a rollup still counts.
pub async fn read_points(
    context: &Context<'_>,
    found: &Found,
    range: RangeInclusive<i64>,
    amount: Amount,
) -> Result<PartialRead, QueryError> {
    let part = context.scan.read(found, range.clone(), amount, Age::Retained).await?;
    let covered = covered_range(&range, part.rest);
    for &day in days_within(found, &covered) {
        if context.should_check_for_loss(found, day, has_points_on(&part.columns, day)) {
            let within_day = overlap(&covered, &day.range());
            Box::pin(Day::without_tiers(context, found, day, DAY).check_for_loss(&within_day)).await?;
        }
    }
    Ok(part)
}

/// The windows of `grid` from the start of `range`, which starts where the query or one of its windows does.
pub async fn read_windows(
    context: &Context<'_>,
    found: &Found,
    range: &RangeInclusive<i64>,
    grid: &Grid,
    amount: Amount,
) -> Result<PartialWindows, QueryError> {
    let limit = WindowLimit { per_field: amount.points, total: amount.weight / WEIGHT_PER_WINDOW };
    let step = step_within_day(grid);
    let mut windows = Windows::default();
    let first_field = context.scan.fields.first().map(String::as_str);
    context.scan.read_ahead(&found.series, first_field, step, days_within(found, range)).await;
    for days in days_within(found, range).chunks(DAYS_AHEAD) {
        let opened = try_join_all(days.iter().map(|&day| Day::open(context, found, day, step))).await?;
        for day in opened {
            for counted in split_at_calendar_windows(&overlap(range, &day.range()), grid) {
                let mut from = *counted.start();
                while counted.contains(&from) {
                    let part = day.windows(from..=*counted.end(), &counted, limit).await?;
                    add_to_grid(&mut windows, &part.windows, grid, from);
                    from = part.rest.unwrap_or(counted.end() + 1);
                    let boundary = *grid.window(from).start();
                    if range.contains(&from) && limit.should_stop(&windows, *range.start(), boundary) {
                        return Ok(PartialWindows::cut_at(windows, boundary));
                    }
                }
            }
        }
    }
    Ok(PartialWindows::complete(windows))
}

/// The step in which a day is summarized for `grid`. Only tiers that divide it are used.
pub fn step_within_day(grid: &Grid) -> i64 {
    match grid {
        Grid::Fixed(step) => *step,
        Grid::Calendar(..) => DAY,
    }
}

/// Adds `part`, which was read from the time `from`. On a calendar grid, all of it belongs to one window.
fn add_to_grid(windows: &mut Windows, part: &Windows, grid: &Grid, from: i64) {
    match grid {
        Grid::Fixed(step) => windows.add_windows(part, *step, i64::MIN),
        Grid::Calendar(..) => windows.add_to_window(part, *grid.window(from).start()),
    }
}

fn has_points_on(columns: &Columns, day: Bucket) -> bool {
    columns.0.values().any(|cells| {
        let first = cells.partition_point(|(time, _)| *time < day.start);
        cells.get(first).is_some_and(|(time, _)| *time < day.end())
    })
}

pub fn days_within<'a>(found: &'a Found, range: &RangeInclusive<i64>) -> &'a [Bucket] {
    if range.is_empty() {
        return &[];
    }
    let first = found.days.partition_point(|day| day.end() <= *range.start());
    let end = found.days.partition_point(|day| day.start <= *range.end());
    &found.days[first..end]
}

/// Splits a range within one UTC day wherever a calendar window begins, so that each piece belongs to one window.
fn split_at_calendar_windows(range: &RangeInclusive<i64>, grid: &Grid) -> Vec<RangeInclusive<i64>> {
    if let Grid::Fixed(_) = grid {
        return vec![range.clone()];
    }
    let mut pieces = Vec::new();
    let mut from = *range.start();
    loop {
        let end = (*grid.window(from).end()).min(*range.end());
        pieces.push(from..=end);
        if end == *range.end() {
            return pieces;
        }
        from = end + 1;
    }
}

//! Recomputes the windows of the open layout's series, from the hours that their listings name.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Done;
use super::tiers::{Fresh, TierWriters};
use crate::client::{Fence, StoreError};
use crate::codec::block::RowKind;
use crate::model::time::{self, HOUR};
use crate::model::{Batch, Columns, Series, Value, Window, add_cells, weight_of_window};
use crate::storage::connection::StoreConnection;
use crate::storage::journal::Appender;
use crate::storage::open;
use crate::storage::partial_read::Amount;
use crate::storage::segments::{Column, InRedis, ReadError, Union};

const POINTS_PER_READ: usize = 32 * 1024;
/// About 40 MiB. A series that has more windows is read several times, for some of its fields each time.
const MAX_WINDOWS: usize = 200_000;
const WORK_BETWEEN_PAUSES: Duration = Duration::from_millis(50);

/// For each field, its windows of each step.
type FieldWindows = BTreeMap<String, Vec<Vec<Window>>>;

/// The first `listings` of the union's segments are listings, and the others are tiers.
pub async fn from_buckets(
    connection: &StoreConnection,
    union: &mut Union<InRedis<'_>>,
    listings: usize,
    tiers: &mut TierWriters<'_>,
    is_paced: bool,
    done: &mut Done,
) -> Result<(), ReadError> {
    let mut last_pause = Instant::now();
    loop {
        let columns = union.next_series().await?;
        let Some(first) = columns.first() else { return Ok(()) };
        let series = Series::from_text(&first.series);
        let Some(hours) = changed_hours(union, listings, &columns).await? else { continue };
        match roll_up_series(connection, union, tiers, &series, &columns, &hours).await {
            Err(ReadError::Store(error @ (StoreError::Damaged { .. } | StoreError::WrongType(_)))) => {
                list_again(connection, &series, &first.field, &hours).await?;
                done.errors.push(error);
            }
            outcome => {
                outcome?;
                done.series += 1;
            }
        }
        if is_paced && last_pause.elapsed() > WORK_BETWEEN_PAUSES {
            sleep(last_pause.elapsed()).await;
            last_pause = Instant::now();
        }
    }
}

/// From the start of the first hour that is listed for a series to the end of the last. `None` if none is.
async fn changed_hours(
    union: &Union<InRedis<'_>>,
    listings: usize,
    columns: &[Column],
) -> Result<Option<RangeInclusive<i64>>, ReadError> {
    let mut hours = Vec::new();
    for part in columns.iter().flat_map(|column| &column.parts).filter(|part| part.reader < listings) {
        for &chunk in &part.chunks {
            hours.extend(union.readers[part.reader].cells(chunk).await?.iter().map(|cell| cell.0));
        }
    }
    Ok(hours.iter().min().zip(hours.iter().max()).map(|(&first, &last)| first..=last + HOUR - 1))
}

async fn roll_up_series(
    connection: &StoreConnection,
    union: &Union<InRedis<'_>>,
    tiers: &mut TierWriters<'_>,
    series: &Series,
    columns: &[Column],
    hours: &RangeInclusive<i64>,
) -> Result<(), ReadError> {
    let steps = tiers.raw_steps();
    let hours = &time::widen(hours, tiers.longest_unbacked_step(series.text()).unwrap_or(HOUR));
    let mut next_field = Some(String::new());
    while let Some(first_field) = next_field {
        let (fields, left_out) = summarize(connection, series, hours, &steps, &first_field).await?;
        next_field = left_out;
        for (field, windows) in fields {
            let stored = columns.binary_search_by(|column| column.field.cmp(&field));
            let parts = stored.map_or(&[][..], |index| &columns[index].parts);
            tiers
                .add(Fresh { series: series.text(), field: &field, windows, samples: None }, &union.readers, parts)
                .await?;
        }
    }
    Ok(())
}

/// The whole windows around `hours`, for as many fields from `first_field` on as fit. Also returns the next field.
async fn summarize(
    connection: &StoreConnection,
    series: &Series,
    hours: &RangeInclusive<i64>,
    steps: &[i64],
    first_field: &str,
) -> Result<(FieldWindows, Option<String>), StoreError> {
    let ranges = Vec::from_iter(steps.iter().map(|&step| time::widen(hours, step)));
    let start = ranges.iter().map(|range| *range.start()).fold(*hours.start(), i64::min);
    let end = ranges.iter().map(|range| *range.end()).fold(*hours.end(), i64::max);
    let mut fields = FieldWindows::new();
    let mut next_field = None::<String>;
    for bucket in connection.store.config().storage.bucket.buckets(&(start..=end)) {
        let mut from = Some(start.max(bucket.start));
        while let Some(part_start) = from {
            let range = part_start..=end.min(bucket.end() - 1);
            let part = open::read(connection, series, bucket, range, &[], Amount::points(POINTS_PER_READ)).await?;
            from = part.rest;
            for (field, cells) in part.columns.0 {
                if field.as_str() < first_field || next_field.as_ref().is_some_and(|next| field >= *next) {
                    continue;
                }
                let of_steps = fields.entry(field).or_insert_with(|| vec![Vec::new(); steps.len()]);
                for ((windows, &step), range) in of_steps.iter_mut().zip(steps).zip(&ranges) {
                    let cells = &cells[cells.partition_point(|cell| cell.0 < *range.start())..];
                    add_cells(windows, &cells[..cells.partition_point(|cell| cell.0 <= *range.end())], step);
                }
            }
            next_field = drop_last_fields(&mut fields).or(next_field);
        }
    }
    Ok((fields, next_field))
}

/// Drops fields until the windows fit, but keeps at least one. Returns the first that it dropped.
fn drop_last_fields(fields: &mut FieldWindows) -> Option<String> {
    let count = |of_steps: &Vec<Vec<Window>>| of_steps.iter().flatten().map(weight_of_window).sum::<usize>();
    let mut windows: usize = fields.values().map(count).sum();
    let mut first_dropped = None;
    while windows > MAX_WINDOWS && fields.len() > 1 {
        let (field, of_steps) = fields.pop_last()?;
        windows -= count(&of_steps);
        first_dropped = Some(field);
    }
    first_dropped
}

/// Lists a series' hours anew, so that they are tried again and their stored windows are not taken to be up to date.
async fn list_again(
    connection: &StoreConnection,
    series: &Series,
    field: &str,
    hours: &RangeInclusive<i64>,
) -> Result<(), StoreError> {
    let cells = time::Width::Hour.buckets(hours).map(|hour| (hour.start, Value::Bool(true)));
    let batch = Batch::of_columns(series, &Columns([(field.into(), cells.collect())].into()));
    let batch = batch.map_err(|invalid| StoreError::damaged(series.text(), invalid))?;
    let partition = connection.keys.partition_of(series.id().shard());
    let points = Vec::from_iter(batch.points());
    Appender::default().append(connection, partition, &Fence::default(), RowKind::Listing, &points).await
}

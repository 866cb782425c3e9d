//! Fills one page, series by series, in the order of their texts and then of time.

use std::ops::RangeInclusive;

use futures_util::future::try_join_all;

use super::{Cursor, Query, QueryError};
use crate::model::{Columns, Series, Value};
use crate::store::{Found, Portion};

/// A page ends early once its values take this much memory.
const PAGE_BYTES: usize = 16 << 20;
/// The start of this many series is read ahead, so that short ones do not each wait for Redis in turn.
const SERIES_AHEAD: usize = 16;
const POINTS_AHEAD: usize = 128;

#[derive(Debug, Default)]
pub struct Page {
    /// Each has at least one point.
    pub series: Vec<(Series, Columns)>,
    pub next: Option<Cursor>,
    /// If its points are windows.
    pub step: Option<i64>,
}

/// `read` gives a series' points from the start of a range, about as many as it is asked for.
pub async fn fill<'a, F: Future<Output = Result<Portion, QueryError>>>(
    query: &Query,
    found: &'a [Found],
    limit: usize,
    read: impl Fn(&'a Found, RangeInclusive<i64>, usize) -> F,
) -> Result<Page, QueryError> {
    let (range, mut page, mut room) = (query.range(), Page::default(), Room { points: limit, bytes: PAGE_BYTES });
    let start = |at: usize| {
        let cursor = query.cursor.as_ref().filter(|cursor| cursor.series == found[at].series.text());
        let from = cursor.map_or(*range.start(), |cursor| cursor.time.max(*range.start()));
        read(&found[at], from..=*range.end(), POINTS_AHEAD.min(limit + 1))
    };
    let mut starts = Vec::new().into_iter();
    for (at, own) in found.iter().enumerate() {
        if at % SERIES_AHEAD == 0 {
            // All are finished first: one left half done could hold something that the reads below wait for.
            starts = try_join_all((at..found.len().min(at + SERIES_AHEAD)).map(&start)).await?.into_iter();
        }
        let (mut portion, mut columns) = (starts.next().unwrap_or_default(), Columns::default());
        let left_out = loop {
            let left_out = room.fit(&mut portion.columns);
            columns.append(portion.columns);
            match portion.rest.filter(|_| left_out.is_none()) {
                // One more than fits shows whether there is a next page.
                Some(rest) => portion = read(own, rest..=*range.end(), room.points + 1).await?,
                None => break left_out,
            }
        };
        if !columns.is_empty() {
            page.series.push((own.series.clone(), columns));
        }
        if let Some(time) = left_out {
            page.next = Some(Cursor { range: range.clone(), series: own.series.text().into(), time });
            break;
        }
    }
    Ok(page)
}

struct Room {
    points: usize,
    bytes: usize,
}

impl Room {
    /// Cuts off the points that do not fit, and returns the time of the first of them.
    fn fit(&mut self, columns: &mut Columns) -> Option<i64> {
        let size = |(field, value): &(&str, &Value)| {
            40 + field.len() + if let Value::Str(text) = value { text.len() } else { 0 }
        };
        let (left_out, _) = columns.points().into_iter().find(|(_, fields)| {
            let full = self.points == 0 || self.bytes == 0;
            self.points = self.points.saturating_sub(1);
            self.bytes = self.bytes.saturating_sub(fields.iter().map(size).sum());
            full
        })?;
        columns.narrow(&(i64::MIN..=left_out.saturating_sub(1)), &[]);
        Some(left_out)
    }
}

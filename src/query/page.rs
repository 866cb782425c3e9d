//! Fills one page, series by series, ordered by series text and then by time.

use std::ops::RangeInclusive;

use super::ordered_reader::OrderedReader;
use super::{Cursor, Query, QueryError};
use crate::model::{Columns, Series, Value};
use crate::storage::{Amount, Found, PartialRead};

/// A page ends early once its values take this much memory.
const MAX_PAGE_BYTES: usize = 16 << 20;
/// What a value takes in memory, apart from its field's name and any text.
const VALUE_OVERHEAD_BYTES: usize = 40;

#[derive(Debug, Default)]
pub struct Page {
    /// Each series has at least one point.
    pub series: Vec<(Series, Columns)>,
    pub next: Option<Cursor>,
    /// The length of a window, if the points stand for windows.
    pub step: Option<i64>,
}

/// `read` gives a series' points from the start of a range.
pub async fn fill<'a, F: Future<Output = Result<PartialRead, QueryError>>>(
    query: &'a Query,
    found: &'a [Found],
    limit: usize,
    read: impl Fn(&'a Found, RangeInclusive<i64>, Amount) -> F,
) -> Result<Page, QueryError> {
    let mut page = Page::default();
    let mut capacity = Capacity { points: limit, bytes: MAX_PAGE_BYTES };
    let mut reader = OrderedReader::new(query, found, read);
    // Asking for one point more than fits shows whether there is a next page.
    while let Some((series, mut columns)) = reader.next_part(capacity.points.saturating_add(1)).await? {
        if let Some(time) = capacity.take(&columns) {
            columns.narrow(&(i64::MIN..=time.saturating_sub(1)), &[]);
            page.add(series, columns);
            page.next = Some(Cursor { range: query.range(), series: series.text().into(), time });
            break;
        }
        page.add(series, columns);
    }
    Ok(page)
}

impl Page {
    fn add(&mut self, series: &Series, columns: Columns) {
        match self.series.last_mut() {
            Some((last, earlier)) if last == series => earlier.append(columns),
            _ if columns.is_empty() => {}
            _ => self.series.push((series.clone(), columns)),
        }
    }
}

/// How much more a page can hold.
struct Capacity {
    points: usize,
    bytes: usize,
}

impl Capacity {
    /// Takes capacity for the points of `columns`. Returns the time of the first point that does not fit.
    fn take(&mut self, columns: &Columns) -> Option<i64> {
        for (time, fields) in columns.points() {
            if self.points == 0 || self.bytes == 0 {
                return Some(time);
            }
            let bytes = fields.iter().map(|(field, value)| value_bytes(field, value)).sum();
            self.points -= 1;
            self.bytes = self.bytes.saturating_sub(bytes);
        }
        None
    }
}

fn value_bytes(field: &str, value: &Value) -> usize {
    VALUE_OVERHEAD_BYTES + field.len() + value.heap_bytes()
}

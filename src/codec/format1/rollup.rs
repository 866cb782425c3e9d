//! Windows as the columns of a chunk.

use crate::model::wire::Damaged;
use crate::model::{Cell, Columns, LeftOut, Number, Summary, Value, Windows};

/// The columns that every window has.
const PARTS: [&str; 7] = ["seen", "count", "sum", "min", "max", "first", "last"];
/// The column that says whether a window left out strings. Only windows that counted fewer values than they saw have
/// a cell in it.
const STRINGS: &str = "strings";
const INCOMPLETE: Damaged = Damaged("a window lacks one of its numbers");

/// The windows of `step` in sorted columns. Format 1 did not record when a window's first and last values came.
pub fn windows(columns: &Columns, step: i64) -> Result<Windows, Damaged> {
    let mut windows = Windows::default();
    for field in columns.0.keys().filter_map(|name| name.strip_suffix(".seen")) {
        let column = |part: &str| columns.0.get(&format!("{field}.{part}")).map_or(&[][..], Vec::as_slice);
        let parts = PARTS.map(column);
        let strings = column(STRINGS);
        let count = parts[0].len();
        let decoded: Option<Vec<_>> = (0..count).map(|at| window(&parts, strings, at, step)).collect();
        windows.0.insert(field.into(), decoded.ok_or(INCOMPLETE)?);
    }
    Ok(windows)
}

/// The window at index `at` of one field's columns. `None` if a column has no fitting number for it.
fn window(parts: &[&[Cell]; 7], strings: &[Cell], at: usize, step: i64) -> Option<(i64, Summary)> {
    let [seen, count, sum, min, max, first, last] = *parts;
    let (start, _) = seen[at];
    let number = |column: &[Cell]| {
        let (time, value) = column.get(at)?;
        if *time == start { Number::of(value) } else { None }
    };
    let unsigned = |column: &[Cell]| match number(column)? {
        Number::Int(integer) => u64::try_from(integer).ok(),
        Number::Float(_) => None,
    };
    let seen = unsigned(seen)?;
    let count = unsigned(count).filter(|&count| count <= seen)?;
    let summary = Summary {
        histograms: None,
        seen,
        count,
        left_out: if count == seen { LeftOut::Nothing } else { left_out(strings, start) },
        sum: number(sum)?,
        min: number(min)?,
        max: number(max)?,
        first: number(first)?,
        last: number(last)?,
        first_time: if count == 0 { 0 } else { start },
        last_time: if count == 0 { 0 } else { start.saturating_add(step - 1) },
        before_resets: 0.0,
        is_timed: false,
        is_crowded: false,
    };
    Some((start, summary))
}

/// What the [`STRINGS`] column says of the window at `start`.
fn left_out(strings: &[Cell], start: i64) -> LeftOut {
    match strings.binary_search_by_key(&start, |cell| cell.0) {
        Ok(found) if strings[found].1 == Value::Bool(true) => LeftOut::Strings,
        Ok(_) => LeftOut::Nothing,
        Err(_) => LeftOut::Unknown,
    }
}

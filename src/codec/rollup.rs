//! Windows as the columns of a chunk. docs/format/keys.md names them.

use crate::model::wire::Damaged;
use crate::model::{Columns, Number, Summary, Windows};

const PARTS: [&str; 7] = ["seen", "count", "sum", "min", "max", "first", "last"];
const UNEVEN: Damaged = Damaged("a window lacks one of its numbers");

pub fn columns(windows: &Windows) -> Columns {
    let mut columns = Columns::default();
    for (field, windows) in &windows.0 {
        for (place, part) in PARTS.iter().enumerate() {
            let cells = windows.iter().map(|&(start, Summary { seen, count, sum, min, max, first, last })| {
                (
                    start,
                    [Number::Int(seen.into()), Number::Int(count.into()), sum, min, max, first, last][place].value(),
                )
            });
            columns.0.insert(format!("{field}.{part}"), cells.collect());
        }
    }
    columns
}

/// The windows of `fields`, or of all fields if none is given.
pub fn windows(columns: &Columns, fields: &[String]) -> Result<Windows, Damaged> {
    let (mut windows, stored) = (Windows::default(), columns.0.keys().filter_map(|name| name.strip_suffix(".seen")));
    for field in stored.filter(|field| fields.is_empty() || fields.iter().any(|wanted| wanted == field)) {
        let parts = PARTS.map(|part| columns.0.get(&format!("{field}.{part}")).map_or(&[][..], Vec::as_slice));
        let window = |(at, &(start, _)): (usize, &(i64, _))| {
            let number = |part: usize| Number::of(&parts[part].get(at).filter(|cell| cell.0 == start)?.1);
            let tally = |part| if let Number::Int(count) = number(part)? { u64::try_from(count).ok() } else { None };
            let (sum, min, max, first, last) = (number(2)?, number(3)?, number(4)?, number(5)?, number(6)?);
            Some((start, Summary { seen: tally(0)?, count: tally(1)?, sum, min, max, first, last }))
        };
        windows.0.insert(field.into(), parts[0].iter().enumerate().map(window).collect::<Option<_>>().ok_or(UNEVEN)?);
    }
    Ok(windows)
}

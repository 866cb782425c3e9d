//! The compressed columns of one series. Format 2 encodes times and values in the same way, but keeps columns apart.

use crate::codec::chunk::{MAX_CELLS, MAX_DECODED_BYTES, read_count, read_times, spend, values};
use crate::model::Columns;
use crate::model::wire::{Cursor, Damaged};

const VERSION: u8 = 1;
/// A name is stored without the prefix that it shares with the name before it. The first is compared with this one.
const NAME_BEFORE_FIRST: &str = "value";

/// The rest of the chunk from where a column's times and values start.
#[derive(Clone, Copy)]
struct Location<'a> {
    count: usize,
    times: &'a [u8],
    values: &'a [u8],
}

/// Reads exactly one chunk. The columns come back sorted.
pub fn decode(chunk: &[u8]) -> Result<Columns, Damaged> {
    let mut input = Cursor(checked_body(chunk)?);
    let mut columns = Columns::default();
    // A column may repeat the times or the values of any earlier one.
    let mut earlier = Vec::new();
    let mut cells_left = MAX_CELLS;
    let mut text_left = MAX_DECODED_BYTES;
    while !input.is_empty() {
        let previous = columns.0.keys().next_back().map(String::as_str);
        let name = read_name(&mut input, previous)?;

        let repeated_times = read_repeat(&mut input, &earlier)?.map(|source| source.times);
        let times_from = repeated_times.unwrap_or(input.0);
        let times = read_times(repeated_times.map(Cursor).as_mut().unwrap_or(&mut input), cells_left)?;
        spend(&mut cells_left, times.len())?;

        let source = read_repeat(&mut input, &earlier)?;
        if source.is_some_and(|source| source.count != times.len()) {
            return Err(Damaged("a field repeats one of another length"));
        }
        let repeated_values = source.map(|source| source.values);
        let values_from = repeated_values.unwrap_or(input.0);
        let cells = values::read(repeated_values.map(Cursor).as_mut().unwrap_or(&mut input), &times, &mut text_left)?;

        earlier.push(Location { count: times.len(), times: times_from, values: values_from });
        columns.0.insert(name, cells);
    }
    Ok(columns)
}

/// Checks a chunk's version and checksum, and returns what lies between them.
pub fn checked_body(chunk: &[u8]) -> Result<&[u8], Damaged> {
    let Some((covered @ [version, body @ ..], checksum)) = chunk.split_last_chunk() else {
        return Err(Damaged("it ends too early"));
    };
    if *version != VERSION {
        return Err(Damaged("its version is unknown"));
    }
    if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
        return Err(Damaged("its checksum does not match"));
    }
    Ok(body)
}

fn read_name(input: &mut Cursor, previous: Option<&str>) -> Result<String, Damaged> {
    let shared = usize::from(input.byte()?);
    let prefix = previous.unwrap_or(NAME_BEFORE_FIRST).as_bytes().get(..shared);
    let prefix = prefix.ok_or(Damaged("a name's prefix is too long"))?;
    let name = String::from_utf8([prefix, input.bytes()?].concat()).map_err(|_| Damaged("a name is not UTF-8"))?;
    if previous.is_some_and(|previous| previous >= name.as_str()) {
        return Err(Damaged("its fields are out of order"));
    }
    Ok(name)
}

/// The earlier column whose times or values come next, or `None` if they are written out here.
fn read_repeat<'a>(input: &mut Cursor, earlier: &[Location<'a>]) -> Result<Option<Location<'a>>, Damaged> {
    let position = read_count(input, earlier.len())?;
    Ok(position.checked_sub(1).map(|index| earlier[index]))
}

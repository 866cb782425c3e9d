//! Rows and their line numbers.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use crate::cli::import::Stop;
use crate::model::limits;

const BUFFER_BYTES: usize = 8 << 10;
/// Put after the text and one more line end. It makes a blank row, unless an open quote takes both into its cell.
const END: u8 = 0x1a;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub line_end: u8,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub line: u32,
    /// More than one, if a cell in quotes holds line ends.
    pub lines: usize,
    /// Without the empty ones at the end.
    pub cells: Vec<String>,
    pub fault: Option<&'static str>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    pub fn bytes(&self) -> usize {
        self.cells.iter().map(|cell| size_of::<String>() + cell.len()).sum()
    }
}

/// Gives the rows that are not blank.
pub struct Rows<R> {
    reader: Reader<io::Take<io::Chain<R, io::Cursor<[u8; 2]>>>>,
    record: ByteRecord,
    line_end: u8,
    count: u64,
}

impl<R: Read> Rows<R> {
    pub fn new(text: R, Dialect { delimiter, line_end }: Dialect) -> Self {
        let mut builder = ReaderBuilder::new();
        // With one line end, which every row has, the reader's count of lines is exact. A CR before it is trimmed.
        builder.has_headers(false).flexible(true).delimiter(delimiter).terminator(Terminator::Any(line_end));
        let reader =
            builder.buffer_capacity(BUFFER_BYTES).from_reader(text.chain(io::Cursor::new([line_end, END])).take(0));
        Self { reader, record: ByteRecord::new(), line_end, count: 0 }
    }

    fn read(&mut self) -> Result<Option<Row>, Stop> {
        // Else a quote that is never closed would take the rest of the file into memory.
        self.reader.get_mut().set_limit((limits::LINE_BYTES + BUFFER_BYTES) as u64);
        let before = self.reader.position().line();
        let found = self.reader.read_byte_record(&mut self.record).map_err(io::Error::other)?;
        if self.reader.get_ref().limit() == 0 {
            let limit = limits::LINE_BYTES;
            let cause =
                format!("line {before}: a row is longer than the limit of {limit} bytes: is a quote left open?");
            return Err(Stop::Content(cause));
        }
        if !found {
            return Ok(None);
        }
        let is_open = self.record.as_slice().ends_with(&[self.line_end, END]);
        let lines = memchr::memchr_iter(self.line_end, self.record.as_slice()).count() + usize::from(!is_open);
        self.count += lines as u64;
        let next_line = if self.line_end == b'\n' { self.reader.position().line() } else { self.count + 1 };
        let mut cells = Vec::from_iter(self.record.iter().map(|cell| tidy(&String::from_utf8_lossy(cell)).to_owned()));
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
        let fault = match self.record.iter().all(|cell| str::from_utf8(cell).is_ok()) {
            _ if is_open => Some("a quote is never closed"),
            true => None,
            false => Some("the row is not UTF-8: save the file as UTF-8"),
        };
        Ok(Some(Row { line: u32::try_from(next_line - lines as u64).unwrap_or(u32::MAX), lines, cells, fault }))
    }
}

impl<R: Read> Iterator for Rows<R> {
    type Item = Result<Row, Stop>;

    fn next(&mut self) -> Option<Self::Item> {
        std::iter::from_fn(|| self.read().transpose()).find(|row| !matches!(row, Ok(row) if row.cells.is_empty()))
    }
}

/// Removes padding, and what is put around text to keep a spreadsheet from changing or running it.
fn tidy(cell: &str) -> &str {
    let trimmed = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a'));
    // The reader sees no quotes after a space or `=`.
    let opened = trimmed.strip_prefix("=\"").or(trimmed.strip_prefix('"').filter(|_| cell.starts_with(' ')));
    let unguarded = trimmed.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@', '\'']));
    opened.and_then(|rest| rest.strip_suffix('"')).or(unguarded).unwrap_or(trimmed)
}

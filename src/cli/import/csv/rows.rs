//! Splits CSV into rows, each with its line number.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use crate::cli::import::StopReason;
use crate::model::limits;

const BUFFER_BYTES: usize = 8 << 10;
/// A line end and this byte are appended to the text, to detect a quote that is never closed. They make a blank row,
/// unless an open quote takes both into its cell.
const END_MARK: u8 = 0x1a;

#[derive(Clone, Debug)]
pub struct Row {
    pub line: u32,
    /// How many lines the row takes: more than one if a cell in quotes holds line ends.
    pub lines: usize,
    /// The cells, without any empty ones at the end.
    pub cells: Vec<String>,
    /// The cells that were changed by cleaning, as they were written, in the order of their columns.
    uncleaned: Vec<(usize, String)>,
    /// Why the row cannot be used, if it cannot.
    pub error: Option<&'static str>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    pub fn cell_as_written(&self, column: usize) -> &str {
        match self.uncleaned.binary_search_by_key(&column, |&(column, _)| column) {
            Ok(index) => &self.uncleaned[index].1,
            Err(_) => self.cell(column),
        }
    }

    pub fn is_padded(&self) -> bool {
        !self.uncleaned.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let uncleaned = self.uncleaned.iter().map(|(_, cell)| cell);
        self.cells.iter().chain(uncleaned).map(|cell| size_of::<String>() + cell.len()).sum()
    }
}

/// An iterator over the rows that are not blank.
pub struct Rows<R> {
    reader: Reader<io::Take<io::Chain<R, io::Cursor<[u8; 2]>>>>,
    record: ByteRecord,
}

impl<R: Read> Rows<R> {
    pub fn new(text: R, delimiter: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        // The reader's count of lines is exact only if every row ends with the same byte. A CR before it is trimmed.
        builder.has_headers(false).flexible(true).delimiter(delimiter).terminator(Terminator::Any(b'\n'));
        builder.buffer_capacity(BUFFER_BYTES);
        let marked = text.chain(io::Cursor::new([b'\n', END_MARK]));
        // The limit is set anew before each row.
        let reader = builder.from_reader(marked.take(0));
        Self { reader, record: ByteRecord::new() }
    }

    fn read(&mut self) -> Result<Option<Row>, StopReason> {
        // Without a limit, a quote that is never closed would take the rest of the file into memory.
        self.reader.get_mut().set_limit((limits::LINE_BYTES + BUFFER_BYTES) as u64);
        let before = self.reader.position().line();
        let found = self.reader.read_byte_record(&mut self.record).map_err(io::Error::other)?;
        if self.reader.get_ref().limit() == 0 {
            let limit = limits::LINE_BYTES;
            let cause =
                format!("line {before}: a row is longer than the limit of {limit} bytes: is a quote left open?");
            return Err(StopReason::Content(cause));
        }
        if !found {
            return Ok(None);
        }
        let has_open_quote = self.record.as_slice().ends_with(&[b'\n', END_MARK]);
        let lines = memchr::memchr_iter(b'\n', self.record.as_slice()).count() + usize::from(!has_open_quote);
        let line = u32::try_from(self.reader.position().line() - lines as u64).unwrap_or(u32::MAX);
        let error = if has_open_quote {
            Some("a quote is never closed")
        } else if self.record.iter().any(|cell| str::from_utf8(cell).is_err()) {
            Some("the row is not UTF-8: save the file as UTF-8")
        } else {
            None
        };
        let mut row = Row { line, lines, cells: Vec::with_capacity(self.record.len()), uncleaned: Vec::new(), error };
        self.fill_cells(&mut row);
        Ok(Some(row))
    }

    fn fill_cells(&self, row: &mut Row) {
        for (column, bytes) in self.record.iter().enumerate() {
            let is_last = column + 1 == self.record.len();
            let written = String::from_utf8_lossy(bytes.strip_suffix(b"\r").filter(|_| is_last).unwrap_or(bytes));
            let cleaned = clean(&written);
            row.cells.push(cleaned.into());
            if !cleaned.is_empty() && cleaned.len() != written.len() {
                row.uncleaned.push((column, written.into()));
            }
        }
        while row.cells.last().is_some_and(String::is_empty) {
            row.cells.pop();
        }
    }
}

impl<R: Read> Iterator for Rows<R> {
    type Item = Result<Row, StopReason>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.read() {
                Ok(Some(row)) if row.cells.is_empty() => {}
                other => return other.transpose(),
            }
        }
    }
}

/// Whether the first row ends in CR alone. Cells in quotes may still have line feeds.
pub fn first_ends_in_return(text: &[u8]) -> bool {
    let Some(end) = memchr::memchr2(b'\r', b'\n', text) else { return false };
    let is_in_quotes = memchr::memchr_iter(b'"', &text[..end]).count() % 2 == 1;
    !is_in_quotes && text[end..].iter().find(|&&byte| byte != b'\r') != Some(&b'\n')
}

/// Removes padding, and what is put around text to keep a spreadsheet from changing or running it.
fn clean(cell: &str) -> &str {
    let trimmed = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a'));
    // The CSV reader leaves the quotes in place if a space or `=` comes before them.
    let after_quote = if cell.starts_with(' ') { trimmed.strip_prefix('"') } else { None };
    let after_quote = trimmed.strip_prefix("=\"").or(after_quote);
    if let Some(quoted) = after_quote.and_then(|rest| rest.strip_suffix('"')) {
        return quoted;
    }
    // An apostrophe keeps a spreadsheet from taking the cell for a formula.
    match trimmed.strip_prefix('\'') {
        Some(rest) if rest.starts_with(['=', '+', '-', '@', '\'']) => rest,
        _ => trimmed,
    }
}

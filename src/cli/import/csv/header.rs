//! Finds the delimiter and the first header, and tells a later header from a row of data.

use std::cmp::Reverse;
use std::iter::Peekable;

use super::annotations::{self, Annotations};
use super::data_type::DataType;
use super::form::{self, Form};
use super::rows::{Row, Rows};
use super::{Options, date, names, time_columns};
use crate::cli::import::StopReason;
use crate::model::excerpt;

const DELIMITERS: &[u8] = b",;\t|";
const SEARCHED_ROWS: usize = 100;
const MAX_ANNOTATIONS: usize = 256;

/// How a file's first table is written, and where it starts, below any titles.
pub struct Start {
    pub delimiter: u8,
    pub line: u32,
}

/// What stands above the rows of one table.
#[derive(Debug)]
pub struct Header {
    pub form: Form,
    /// The row as it is in the file.
    pub row: Row,
    pub names: Vec<String>,
    pub annotations: Annotations,
    /// The column with the time, or with a part of it. Only a table for `influx write` may have none.
    pub time: Option<usize>,
}

impl Start {
    pub fn find(head: &[u8], options: &Options) -> Result<Self, String> {
        // Excel states the delimiter in a first line such as `sep=;`.
        let stated = head.strip_prefix(b"sep=").and_then(<[u8]>::first).copied().filter(u8::is_ascii);
        let delimiters = options.delimiter.or(stated).map_or(DELIMITERS.into(), |delimiter| vec![delimiter]);
        let mut candidates = Vec::new();
        for delimiter in delimiters {
            let rows = Vec::from_iter(Rows::new(head, delimiter).map_while(Result::ok).take(SEARCHED_ROWS));
            if let Some(line) = influx2_start(&rows) {
                return Ok(Self { delimiter, line });
            }
            for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.cells.len() > 1) {
                let Some(time) = time_column(&row.cells, Form::of(&row.cells, false), options) else { continue };
                let has_digit = |below: &Row| below.cell(time).contains(|c: char| c.is_ascii_digit());
                let has_data = rows[index + 1..].iter().take(5).any(has_digit);
                candidates.push((Self { delimiter, line: row.line }, has_data, row.cells.len()));
            }
        }
        // A title such as `Date:,Monday` can look like a header, so the widest candidate with data under it wins.
        let best = candidates.into_iter().min_by_key(|&(_, has_data, width)| (!has_data, Reverse(width)));
        best.map(|(start, ..)| start).ok_or_else(|| not_found(options))
    }
}

/// The first line of a table of InfluxDB 2's, with its annotations.
fn influx2_start(rows: &[Row]) -> Option<u32> {
    let mut annotated_from = None;
    let mut has_types = false;
    for row in rows {
        if let Some(keyword) = annotations::keyword(row) {
            annotated_from.get_or_insert(row.line);
            // Without a type, a row such as `#group A` is only a comment.
            has_types |= row.cells.len() > 1 && matches!(keyword, "#datatype" | "#constant" | "#concat");
        } else if !row.cell(0).starts_with('#') {
            let is_header = has_types || form::is_flux_header(&row.cells) || annotations::has_inline_types(&row.cells);
            if is_header && row.cells.len() > 1 {
                return Some(annotated_from.unwrap_or(row.line));
            }
            annotated_from = None;
            has_types = false;
        }
    }
    None
}

fn time_column(names: &[String], form: Form, options: &Options) -> Option<usize> {
    if let Some(name) = &options.time_column {
        return names::position(names, name);
    }
    let usual = form.time_names().iter().find_map(|name| names::position(names, name));
    usual.or_else(|| time_columns::find_by_name(names))
}

fn not_found(options: &Options) -> String {
    match &options.time_column {
        Some(name) => format!("no row of column names has {}: check --time-column and --delimiter", excerpt(name)),
        None => "as CSV, it has no row of column names with a time column: name one with --time-column, or see \
                 --delimiter and --format"
            .into(),
    }
}

impl Header {
    /// Reads the annotations and the header that `rows` start with. Returns `None` at the end of the file.
    pub fn read(
        rows: &mut Peekable<impl Iterator<Item = Result<Row, StopReason>>>,
        options: &Options,
    ) -> Result<Option<Self>, StopReason> {
        let mut above = Vec::new();
        let row = loop {
            let Some(row) = rows.next().transpose()? else { return Ok(None) };
            if let Some(cause) = row.error {
                return Err(StopReason::Content(format!("line {}: {cause}", row.line)));
            }
            if above.len() > MAX_ANNOTATIONS {
                let cause =
                    format!("line {}: there are more annotations than the limit of {MAX_ANNOTATIONS}", row.line);
                return Err(StopReason::Content(cause));
            }
            if annotations::keyword(&row).is_some() {
                above.push(row);
            } else if above.is_empty() || !row.cell(0).starts_with('#') {
                break row;
            }
        };
        if form::is_flux_error_header(&row.cells) {
            let error = rows.next().transpose()?.map(|row| row.cells.join(" ")).unwrap_or_default();
            let cause = format!("line {}: the query that wrote it failed with {}", row.line, excerpt(error.trim()));
            return Err(StopReason::Content(cause));
        }
        Self::new(&above, row, options).map(Some).map_err(StopReason::Unclear)
    }

    fn new(above: &[Row], row: Row, options: &Options) -> Result<Self, String> {
        let mut names = row.cells.clone();
        let is_annotated = !above.is_empty() || annotations::has_inline_types(&names);
        let annotations = if is_annotated { Annotations::read(above, &mut names)? } else { Annotations::default() };
        let form = Form::of(&names, is_annotated);
        let is_time = |column: &usize| matches!(annotations.data_type(*column), Some(DataType::Time(_)));
        let time = if form == Form::InfluxWrite && options.time_column.is_none() {
            let untyped = |column: &usize| annotations.data_type(*column).is_none();
            (0..names.len()).rfind(is_time).or_else(|| time_columns::find_by_name(&names).filter(untyped))
        } else {
            let missing = || format!("line {}: no column has the time: name one with --time-column", row.line);
            Some(time_column(&names, form, options).ok_or_else(missing)?)
        };
        Ok(Self { form, row, names, annotations, time })
    }

    /// Whether `row` starts another table, as when files have been joined or a query has several results.
    pub fn is_followed_by(&self, row: &Row) -> bool {
        if row.cells == self.row.cells {
            return false;
        }
        if matches!(self.form, Form::Flux | Form::InfluxWrite) {
            return annotations::keyword(row).is_some() || form::is_flux_header(&row.cells);
        }
        let Some(time) = self.time else { return false };
        let names_the_time = row.cells.iter().any(|cell| cell.eq_ignore_ascii_case(&self.names[time]));
        let has_no_time = || date::readings(row.cell(time), None) == [None; 3];
        names_the_time && row.cells.len() > 1 && !row.cell(0).starts_with('#') && has_no_time()
    }

    /// Whether `row` is data, and not a comment or the header again.
    pub fn is_data(&self, row: &Row) -> bool {
        let starts_with_text = self.time != Some(0) && !matches!(self.form, Form::Flux | Form::InfluxWrite);
        let is_comment = row.cell(0).starts_with('#') && (!starts_with_text || row.cells.len() == 1);
        !is_comment && row.cells != self.row.cells
    }
}

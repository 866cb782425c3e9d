//! Reads CSV as people save it and as other programs export it. A file has one or more tables, each under a header.
//! A row is a point, and each column holds its time, its metric, a label or a field.

mod annotations;
mod cells;
mod columns;
mod convention;
mod data_type;
mod date;
mod form;
mod header;
mod names;
mod number;
mod overwrites;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod time_columns;
mod units;

use std::io::BufRead;
use std::iter::Peekable;

use date::DateOrder;
use header::{Header, Start};
use jiff::tz::TimeZone;
use number::Decimal;
use overwrites::Overwrites;
use rows::{Row, Rows};
use table::{FileSettings, RowError, Table};
use time_columns::FirstHour;

use super::StopReason;
use super::input::Text;
use super::sink::Sink;
use crate::model::time::Unit;
use crate::model::{Batch, excerpt};

/// The columns' roles, the decimal mark and the date order are inferred from at most this many of the first rows.
const MAX_INFERENCE_ROWS: usize = 2_000;
const MAX_INFERENCE_BYTES: usize = 8 << 20;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "CSV")]
pub struct Options {
    /// The metric of every row, or of flat JSON objects [default: a column named metric, measurement or name, or else
    /// the file's name]
    #[arg(long, value_name = "NAME")]
    pub metric: Option<String>,
    /// [default: one named time, timestamp, date or the like]
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// A column that is a label though it holds numbers, or a member of flat JSON; may be repeated
    #[arg(long = "label", value_name = "COLUMN")]
    pub labels: Vec<String>,
    /// A column that is a field, though it holds text; may be repeated
    #[arg(id = "field", long = "field", value_name = "COLUMN")]
    fields: Vec<String>,
    /// One character, or "tab" [default: whichever of , ; | and tab gives a header]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The decimal mark, where 1,234 or 1.234 could be either number
    #[arg(long)]
    decimal: Option<Decimal>,
    /// Where 01/02/2024 could be either date
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// For times without a zone: UTC, Europe/Oslo, +02:00 or local
    #[arg(long, value_name = "ZONE", value_parser = date::parse_zone, allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
    /// The number of the hour that starts at midnight, where a column of hours runs to 24
    #[arg(long, value_name = "NUMBER")]
    first_hour: Option<FirstHour>,
    /// The unit to store, where a column mixes units such as ms and s; may be repeated
    #[arg(long = "unit", value_name = "UNIT", value_parser = units::parse_flag)]
    units: Vec<String>,
}

impl Options {
    /// Whether a flag is given that only CSV has a use for. JSON has one for `--metric` and `--label`.
    pub fn has_flags_of_its_own(&self) -> bool {
        *self != Self { metric: self.metric.clone(), labels: self.labels.clone(), ..Self::default() }
    }

    /// Each `--label` and `--field`, with the name that it gives.
    fn named_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let labels = self.labels.iter().map(|name| ("--label", name));
        labels.chain(self.fields.iter().map(|name| ("--field", name)))
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character, or \"tab\""),
    }
}

/// `file_name` is the metric if nothing else names one.
pub fn read(
    mut text: Text<impl BufRead>,
    file_name: Option<&str>,
    options: &Options,
    precision: Option<Unit>,
    sink: &mut Sink,
) -> Result<(), StopReason> {
    if text.head.trim_ascii().is_empty() {
        return Ok(());
    }
    if rows::first_ends_in_return(&text.head) {
        text.end_lines_at_returns();
    }
    let Start { delimiter, line } = Start::find(&text.head, options).map_err(StopReason::Content)?;
    let is_title = |row: &Result<Row, StopReason>| row.as_ref().is_ok_and(|row| row.line < line);
    let mut rows = Rows::new(text.whole(), delimiter).skip_while(is_title).peekable();
    let settings = FileSettings { name: file_name, delimiter, precision, options };
    let mut file = FileReader { settings, sink, overwrites: Overwrites::default(), gaps: 0 };
    let outcome = file.read_tables(&mut rows);
    if file.gaps > 0 {
        file.sink.summary.notes.push(format!("rows without a value were passed over: {}", file.gaps));
    }
    outcome
}

struct FileReader<'a, 's> {
    settings: FileSettings<'a>,
    sink: &'a mut Sink<'s>,
    overwrites: Overwrites,
    /// How many rows had no value.
    gaps: u64,
}

impl FileReader<'_, '_> {
    fn read_tables(
        &mut self,
        rows: &mut Peekable<impl Iterator<Item = Result<Row, StopReason>>>,
    ) -> Result<(), StopReason> {
        let mut unmatched_flags = Vec::from_iter(self.settings.options.named_columns());
        while let Some(header) = Header::read(rows, self.settings.options)? {
            unmatched_flags.retain(|(_, name)| names::position(&header.names, name).is_none());
            self.read_table(&header, std::iter::from_fn(|| next_data_row(rows, &header)))?;
        }
        match unmatched_flags.first() {
            Some((flag, name)) => Err(StopReason::Unclear(format!("{flag} {} names no column", excerpt(name)))),
            None => Ok(()),
        }
    }

    fn read_table(
        &mut self,
        header: &Header,
        rows: impl Iterator<Item = Result<Row, StopReason>>,
    ) -> Result<(), StopReason> {
        let mut rows = rows.fuse();
        let first_rows = take_first_rows(&mut rows)?;
        let mut table = Table::infer(header, &first_rows, self.settings).map_err(StopReason::Unclear)?;
        // A stream cannot be checked as a whole, so at least its first rows are, before any of them is stored.
        for row in &first_rows {
            if let Err(RowError::Ambiguous(cause)) = table.add(row, &mut Batch::default(), &mut self.overwrites) {
                return Err(StopReason::Unclear(cause));
            }
        }
        let outcome = first_rows.into_iter().map(Ok).chain(rows).try_for_each(|row| self.add(&row?, &mut table));
        // The notes are wanted even if reading has stopped early.
        self.sink.summary.form.get_or_insert(table.form_name());
        for note in table.notes() {
            self.sink.summary.add_note(note);
        }
        outcome
    }

    fn add(&mut self, row: &Row, table: &mut Table) -> Result<(), StopReason> {
        match table.add(row, &mut self.sink.batch, &mut self.overwrites) {
            Ok(()) => self.sink.record(row.line, Ok(())),
            Err(RowError::Refused(refusal)) => self.sink.record(row.line, Err(refusal)),
            Err(RowError::Ambiguous(cause)) => Err(StopReason::Unclear(cause)),
            Err(RowError::Gap) => {
                self.gaps += 1;
                Ok(())
            }
        }
    }
}

/// The next row under `header`, or `None` where another table starts.
fn next_data_row(
    rows: &mut Peekable<impl Iterator<Item = Result<Row, StopReason>>>,
    header: &Header,
) -> Option<Result<Row, StopReason>> {
    loop {
        match rows.next_if(|row| !row.as_ref().is_ok_and(|row| header.is_followed_by(row)))? {
            Ok(row) if !header.is_data(&row) => {}
            Ok(mut row) => {
                header.annotations.complete(&mut row);
                return Some(Ok(row));
            }
            Err(stop) => return Some(Err(stop)),
        }
    }
}

fn take_first_rows(rows: &mut impl Iterator<Item = Result<Row, StopReason>>) -> Result<Vec<Row>, StopReason> {
    let mut first_rows = Vec::new();
    let mut bytes = 0;
    while first_rows.len() < MAX_INFERENCE_ROWS && bytes < MAX_INFERENCE_BYTES {
        let Some(row) = rows.next().transpose()? else { break };
        bytes += row.bytes();
        first_rows.push(row);
    }
    Ok(first_rows)
}

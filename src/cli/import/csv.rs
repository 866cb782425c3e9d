//! CSV as people save it: a row is a point, and each column its time, its metric, a label or a field.

mod columns;
mod convention;
mod date;
mod header;
mod number;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use std::io::BufRead;

use date::DateOrder;
use header::Header;
use jiff::tz::TimeZone;
use number::Decimal;
use rows::Rows;
use table::{Fault, Table};

use super::Stop;
use super::input::Text;
use super::sink::Sink;
use crate::model::time::Unit;

/// The rows from which the columns' kinds and the file's spellings are worked out.
const STUDIED_ROWS: usize = 2_000;
const STUDIED_BYTES: usize = 8 << 20;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "CSV")]
pub struct Options {
    /// The metric of every row [default: a column named metric, measurement or name, or else the file's name]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// [default: one named time, timestamp, date or the like]
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// A column that is a label, though it holds numbers; may be repeated
    #[arg(long = "label", value_name = "COLUMN")]
    labels: Vec<String>,
    /// A column that is a field, though it holds text; may be repeated
    #[arg(id = "field", long = "field", value_name = "COLUMN")]
    fields: Vec<String>,
    /// One character, or "tab" [default: whichever of , ; | and tab gives a header]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The decimal mark, where 1,234 or 1.234 could be either number
    #[arg(long)]
    decimal: Option<Decimal>,
    /// Where 01/02/2024 could be either date
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// For times without a zone: UTC, Europe/Oslo, +02:00 or local
    #[arg(long, value_name = "ZONE", value_parser = date::zone, allow_hyphen_values = true)]
    timezone: Option<TimeZone>,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character, or \"tab\""),
    }
}

/// `file_name` is the metric if nothing else names one.
pub fn read(
    text: Text<impl BufRead>,
    file_name: Option<&str>,
    options: &Options,
    precision: Option<Unit>,
    sink: &mut Sink,
) -> Result<(), Stop> {
    if text.head.trim_ascii().is_empty() {
        return Ok(());
    }
    let header = Header::find(&text.head, options).map_err(Stop::Content)?;
    let rows = Rows::new(text.whole(), header.dialect);
    let mut rows = rows.filter(|row| row.as_ref().map_or(true, |row| header.is_above(row)));

    let (mut studied, mut bytes) = (Vec::new(), 0);
    while studied.len() < STUDIED_ROWS && bytes < STUDIED_BYTES {
        let Some(row) = rows.next().transpose()? else { break };
        bytes += row.bytes();
        studied.push(row);
    }
    let mut table = Table::study(&header, &studied, file_name, options, precision).map_err(Stop::Content)?;
    let mut gaps = 0_u64;
    let read = studied.into_iter().map(Ok).chain(rows).try_for_each(|row| {
        let row = row?;
        match table.add(&row, &mut sink.batch) {
            Ok(()) => sink.take(row.line, Ok(())),
            Err(Fault::Refused(refusal)) => sink.take(row.line, Err(refusal)),
            Err(Fault::Gap) => {
                gaps += 1;
                Ok(())
            }
            Err(Fault::Ambiguous(cause)) => Err(Stop::Content(format!("line {}: {cause}", row.line))),
        }
    });
    sink.summary.notes = table.notes();
    sink.summary.notes.extend((gaps > 0).then(|| format!("rows without a value were passed over: {gaps}")));
    read
}

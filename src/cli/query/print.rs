//! Prints points in the format that was asked for, holding no more than two pages of them at a time.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, BufWriter, Write, stderr, stdout};
use std::num::NonZeroUsize;
use std::process::ExitCode;

use serde::Serialize;

use crate::cli::Outcome;
use crate::cli::client::{self, Client};
use crate::cli::output::is_broken_pipe;
use crate::cli::pages::{Ending, Pages, SeriesPoints};
use crate::model::{Columns, Series};
use crate::protocol::line::{self, LineWriter};
use crate::query::{Sheet, SheetStyle};

type Printed = Result<(), Box<dyn Error>>;

/// The arguments of every command that prints points.
#[derive(clap::Args)]
#[group(skip)]
pub struct Output {
    /// Stop after this many points, or in PromQL this many series
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<NonZeroUsize>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    pub daemon: client::Arguments,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    #[value(alias = "line")]
    Lp,
}

impl Output {
    /// Prints all the pages of `path`, which has parameters already. `if_empty` says what it means to get no points.
    pub fn print_pages(&self, client: &Client, path: &str, if_empty: &str) -> Outcome {
        let pages = Pages::new(client, path, self.limit);
        let mut ending = Ending::default();
        to_stdout(|out| {
            match self.format() {
                Format::Json => write_json(out, pages, &mut ending),
                Format::Lp => write_line_pages(out, pages, &mut ending),
                Format::Csv => write_sheet(out, SheetStyle::Csv, pages, &mut ending),
                Format::Table => write_sheet(out, SheetStyle::Table, pages, &mut ending),
            }?;
            out.flush()?;
            write!(stderr(), "{}", ending.warning_lines())?;
            if ending.next.is_some() {
                writeln!(stderr(), "there are more points than --limit")?;
            } else if ending.points == 0 {
                writeln!(stderr(), "{if_empty}")?;
            }
            Ok(())
        })
    }

    /// Prints `json` or `series`, whichever the format asks for, and then `remarks` on standard error.
    pub fn print(&self, json: &impl Serialize, series: &[(Series, Columns)], remarks: &str) -> Outcome {
        to_stdout(|out| {
            match self.format() {
                Format::Json => writeln!(out, "{}", serde_json::to_string(json)?)?,
                Format::Csv => write_all(out, Sheet::of(SheetStyle::Csv, series).with_header(series))?,
                Format::Table => write_all(out, Sheet::of(SheetStyle::Table, series).with_header(series))?,
                Format::Lp if series.iter().any(|(series, _)| series.metric().is_empty()) => {
                    return Err(
                        "line protocol needs a metric, and the result has none: set one with label_replace".into()
                    );
                }
                Format::Lp => {
                    let commented = write_lines(out, series)?;
                    if commented > 0 {
                        writeln!(stderr(), "warning: {}", line::comment_warning(commented))?;
                    }
                }
            }
            out.flush()?;
            Ok(stderr().write_all(remarks.as_bytes())?)
        })
    }

    fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format }
    }
}

fn to_stdout(print: impl FnOnce(&mut BufWriter<io::StdoutLock<'static>>) -> Printed) -> Outcome {
    match print(&mut BufWriter::new(stdout().lock())) {
        Err(error) if !is_broken_pipe(&*error) => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Writes the pages as one reply of the route would have them.
fn write_json(out: &mut impl Write, pages: Pages, ending: &mut Ending) -> Printed {
    let mut open_series: Option<(String, BTreeMap<String, String>)> = None;
    for (index, page) in pages.enumerate() {
        let page = page?;
        ending.add(&page);
        if index == 0 {
            out.write_all(br#"{"series":["#)?;
        }
        for SeriesPoints { metric, labels, points } in page.series {
            let series = (metric, labels);
            // A series may go on from one page to the next.
            let goes_on = open_series.as_ref() == Some(&series);
            if !goes_on {
                let before = if open_series.is_some() { "]}," } else { "" };
                let metric = serde_json::to_string(&series.0)?;
                let labels = serde_json::to_string(&series.1)?;
                write!(out, r#"{before}{{"metric":{metric},"labels":{labels},"points":["#)?;
            }
            for (index, point) in points.iter().enumerate() {
                let separator = if goes_on || index > 0 { "," } else { "" };
                write!(out, "{separator}{}", serde_json::to_string(point)?)?;
            }
            open_series = Some(series);
        }
    }
    let closing = if open_series.is_some() { "]}" } else { "" };
    let other_members = serde_json::to_string(ending)?;
    Ok(writeln!(out, "{closing}],{}", other_members.trim_start_matches('{'))?)
}

fn write_line_pages(out: &mut impl Write, pages: Pages, ending: &mut Ending) -> Printed {
    let mut commented = 0;
    for page in pages {
        let page = page?;
        ending.add(&page);
        commented += write_lines(out, &page.into_columns()?)?;
    }
    if commented > 0 {
        ending.warn(&line::comment_warning(commented));
    }
    Ok(())
}

/// Returns how many values went into comments.
fn write_lines(out: &mut impl Write, series: &[(Series, Columns)]) -> io::Result<usize> {
    let mut commented = 0;
    for (series, columns) in series {
        let writer = LineWriter::new(series);
        for (time, fields) in columns.points() {
            commented += writer.write(out, time, &fields)?;
        }
    }
    Ok(commented)
}

/// The header needs the columns of every page, so the pages after the first are fetched twice.
fn write_sheet(out: &mut impl Write, style: SheetStyle, mut pages: Pages, ending: &mut Ending) -> Printed {
    let first = pages.next().transpose()?.unwrap_or_default();
    ending.add(&first);
    let first = first.into_columns()?;
    let mut sheet = Sheet::of(style, &first);
    for page in pages.clone() {
        sheet.make_room_for(&page?.into_columns()?);
    }
    write_all(out, sheet.with_header(&first))?;
    drop(first);
    for page in pages {
        let page = page?;
        ending.add(&page);
        let series = page.into_columns()?;
        if !sheet.has_columns_for(&series) {
            return Err("a new label or field was stored while the rows were printed: run the query again".into());
        }
        write_all(out, sheet.rows(&series))?;
    }
    Ok(())
}

fn write_all(out: &mut impl Write, mut lines: impl Iterator<Item = String>) -> io::Result<()> {
    lines.try_for_each(|line| out.write_all(line.as_bytes()))
}

//! How reports are printed.

use std::fmt::Display;
use std::io::{self, Write, stderr, stdout};
use std::process::ExitCode;

use serde::Serialize;

pub fn print(report: &(impl Display + Serialize), json: bool) -> io::Result<()> {
    until_closed(match json {
        true => writeln!(stdout(), "{}", serde_json::to_string_pretty(report)?),
        false => write!(stdout(), "{report}"),
    })
}

/// Prints the report of work that went on past its `errors`, and fails if there were any.
pub fn conclude(report: &(impl Display + Serialize), errors: &[String], json: bool) -> io::Result<ExitCode> {
    errors.iter().try_for_each(|error| writeln!(stderr(), "tidegate: {error}"))?;
    print(report, json)?;
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// It is no fault if the reader has seen enough, as `| head` does.
pub fn until_closed(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// With a comma between the thousands.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

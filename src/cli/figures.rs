//! How reports are printed.

use std::fmt::Display;
use std::io::{self, Write, stdout};

use serde::Serialize;

pub fn print(report: &(impl Display + Serialize), json: bool) -> io::Result<()> {
    until_closed(match json {
        true => writeln!(stdout(), "{}", serde_json::to_string_pretty(report)?),
        false => write!(stdout(), "{report}"),
    })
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

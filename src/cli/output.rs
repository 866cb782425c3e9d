//! Prints reports, and formats the numbers in them.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write, stderr, stdout};
use std::process::ExitCode;

use serde::Serialize;

pub use crate::model::wording::{count, counted};

pub fn print(report: &(impl Display + Serialize), json: bool) -> io::Result<()> {
    let printed = if json {
        writeln!(stdout(), "{}", serde_json::to_string_pretty(report)?)
    } else {
        write!(stdout(), "{report}")
    };
    ignore_broken_pipe(printed)
}

/// Prints the report of work that went on despite `errors`. The exit code is a failure if there were any.
pub fn print_with_errors(report: &(impl Display + Serialize), errors: &[String], json: bool) -> io::Result<ExitCode> {
    for error in errors {
        writeln!(stderr(), "tidegate: {error}")?;
    }
    print(report, json)?;
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A reader such as `head` closes the pipe when it has seen enough, which is not an error.
pub fn ignore_broken_pipe(printed: io::Result<()>) -> io::Result<()> {
    match printed {
        Err(error) if is_broken_pipe(&error) => Ok(()),
        other => other,
    }
}

pub fn is_broken_pipe(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Formats a size in binary units, such as `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

//! What became of each file.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use crate::cli::output::counted;

/// A daemon names this many errors in one reply, so those that are listed are always a file's first.
const MAX_LISTED_ERRORS: usize = 20;
/// A file with many tables could have notes on each.
const MAX_NOTES: usize = 20;

#[derive(Debug, Serialize)]
pub struct Summary {
    accepted: usize,
    refused: usize,
    files: Vec<FileSummary>,
}

#[derive(Debug, Default, Serialize)]
pub struct FileSummary {
    pub file: String,
    /// What it was recognised as, such as "Flux CSV".
    pub form: Option<&'static str>,
    pub accepted: usize,
    pub refused: usize,
    /// Points without a time, which were given the time of the import.
    pub untimed: usize,
    pub retries: usize,
    /// The choices that were made in reading the file, such as which columns are labels.
    pub notes: Vec<String>,
    /// The first of the refused lines.
    pub errors: Vec<LineError>,
    /// Why the file was not read to its end.
    pub stopped: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct LineError {
    pub line: u32,
    pub cause: String,
}

impl Display for LineError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "line {}: {}", self.line, self.cause)
    }
}

impl FileSummary {
    pub fn new(path: &Path) -> Self {
        let name = if path == Path::new("-") { "standard input".into() } else { path.to_string_lossy() };
        Self { file: name.replace(char::is_control, "?"), ..Self::default() }
    }

    pub fn add_note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Errors arrive out of order, as the daemon reports on a batch after later lines have been parsed.
    pub fn add_error(&mut self, line: u32, cause: String) {
        let index = self.errors.partition_point(|listed| listed.line <= line);
        self.errors.insert(index, LineError { line, cause });
        self.errors.truncate(MAX_LISTED_ERRORS);
    }
}

impl Summary {
    pub fn of(files: Vec<FileSummary>) -> Self {
        let accepted = files.iter().map(|file| file.accepted).sum();
        let refused = files.iter().map(|file| file.refused).sum();
        Self { accepted, refused, files }
    }

    pub fn is_clean(&self) -> bool {
        self.refused == 0 && self.files.iter().all(|file| file.stopped.is_none())
    }

    pub fn write(&self, is_dry_run: bool, out: &mut impl Write, error_out: &mut impl Write) -> io::Result<()> {
        let verb = if is_dry_run { "read" } else { "stored" };
        for FileSummary { file, form, accepted, refused, untimed, notes, errors, stopped, .. } in &self.files {
            if let Some(form) = form.filter(|_| is_dry_run) {
                writeln!(out, "{file}: recognised as {form}")?;
            }
            for note in notes {
                writeln!(out, "{file}: {note}")?;
            }
            if *untimed > 0 {
                writeln!(out, "{file}: {untimed} without a timestamp got the time of the import")?;
            }
            for error in errors {
                writeln!(error_out, "{file}: {error}")?;
            }
            if *refused > errors.len() {
                let more = counted((refused - errors.len()) as u64, "more was", "more were");
                writeln!(error_out, "{file}: {more} refused")?;
            }
            if let Some(cause) = stopped {
                writeln!(error_out, "{file}: stopped: {cause}")?;
            }
            writeln!(out, "{file}: {accepted} {verb}, {refused} refused")?;
        }
        if self.files.len() > 1 {
            writeln!(out, "in all: {} {verb}, {} refused", self.accepted, self.refused)?;
        }
        Ok(())
    }
}

//! What became of each file.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

/// As many as a daemon names in one reply, so that those listed are always the first.
const LISTED: usize = 20;

#[derive(Debug, Serialize)]
pub struct Summary {
    accepted: usize,
    refused: usize,
    files: Vec<FileSummary>,
}

#[derive(Debug, Default, Serialize)]
pub struct FileSummary {
    pub file: String,
    pub accepted: usize,
    pub refused: usize,
    /// They were given the time of the import.
    pub untimed: usize,
    pub retries: usize,
    /// How it was read, where that was decided here.
    pub notes: Vec<String>,
    /// The first of the refused lines.
    pub errors: Vec<LineError>,
    /// Why it was not read to its end.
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

    pub fn list(&mut self, line: u32, cause: String) {
        let place = self.errors.partition_point(|listed| listed.line <= line);
        self.errors.insert(place, LineError { line, cause });
        self.errors.truncate(LISTED);
    }
}

impl Summary {
    pub fn of(files: Vec<FileSummary>) -> Self {
        let (accepted, refused) = files.iter().fold((0, 0), |sum, file| (sum.0 + file.accepted, sum.1 + file.refused));
        Self { accepted, refused, files }
    }

    pub fn is_clean(&self) -> bool {
        self.refused == 0 && self.files.iter().all(|file| file.stopped.is_none())
    }

    /// `done` says what happened to the accepted points.
    pub fn write(&self, done: &str, out: &mut impl Write, faults: &mut impl Write) -> io::Result<()> {
        for FileSummary { file, accepted, refused, untimed, notes, errors, stopped, .. } in &self.files {
            notes.iter().try_for_each(|note| writeln!(out, "{file}: {note}"))?;
            if *untimed > 0 {
                writeln!(out, "{file}: {untimed} without a timestamp got the time of the import")?;
            }
            errors.iter().try_for_each(|error| writeln!(faults, "{file}: {error}"))?;
            if *refused > errors.len() {
                writeln!(faults, "{file}: {} more were refused", refused - errors.len())?;
            }
            stopped.iter().try_for_each(|cause| writeln!(faults, "{file}: stopped: {cause}"))?;
            writeln!(out, "{file}: {accepted} {done}, {refused} refused")?;
        }
        if self.files.len() > 1 {
            writeln!(out, "in all: {} {done}, {} refused", self.accepted, self.refused)?;
        }
        Ok(())
    }
}

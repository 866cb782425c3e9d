//! `tidegate import`: reads files here, and sends their points to a daemon as JSON samples.

mod answer;
mod csv;
mod format;
mod input;
mod json;
mod lines;
mod prometheus;
mod send;
mod sink;
mod summary;
#[cfg(test)]
mod tests;
mod victoria;

use std::io::{self, BufRead, Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use format::{Format, JsonForm};
use indicatif::ProgressBar;
use input::Text;
use send::Sender;
pub use sink::Destination;
use sink::{Discard, Sink};
pub use summary::FileSummary;
use summary::Summary;

use super::{Outcome, client, progress};
use crate::config::{Config, Span};
use crate::model::labels::{Database, ExtraLabel, WriteLabels};
use crate::model::time::Unit;
use crate::protocol::json::FlatSchema;

pub const EXAMPLES: &str = "Examples:
  tidegate import export.lp.gz
  tidegate import readings.csv --metric boiler --label site --timezone Europe/Oslo
  some-command | tidegate import -";

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, which may be gzipped; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    daemon: client::Arguments,
    /// How long to keep trying while the daemon cannot take points
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    retry_for: Span,
    /// Take points that are older than retention.raw too, into the rollups and the archive
    #[arg(long)]
    backfill: bool,
    /// Print the points as JSON samples, say which form each file has, and send nothing
    #[arg(long, conflicts_with = "json")]
    dry_run: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read_options: ReadOptions,
}

// The flags that say how to read a file, which `plan` has too.
#[derive(clap::Args, Default, PartialEq)]
pub struct ReadOptions {
    /// [default: by the file's name, or else its content]
    #[arg(long)]
    format: Option<Format>,
    /// The unit of Unix times: ns, us, ms, s, m or h [default: by their magnitude]
    #[arg(long, value_name = "UNIT")]
    precision: Option<Unit>,
    /// A label to set on every point; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    extra_label: Vec<ExtraLabel>,
    #[command(flatten)]
    csv: csv::Options,
}

impl ReadOptions {
    fn format(&self, path: &Path, head: &[u8]) -> Result<Format, StopReason> {
        let format = match self.format {
            Some(format) => format,
            None => Format::detect(path, head)?,
        };
        let has_unused_flags = match format {
            Format::Csv => false,
            Format::Json => self.csv.has_flags_of_its_own(),
            Format::Line | Format::Prometheus => self.csv != csv::Options::default(),
        };
        if has_unused_flags {
            return Err(StopReason::Content("it is not CSV, and flags for CSV were given: see --format".into()));
        }
        Ok(format)
    }
}

/// Why a file was not read to its end.
#[derive(Debug, thiserror::Error)]
pub enum StopReason {
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The file cannot be understood from here on.
    #[error("{0}")]
    Content(String),
    /// The file could mean two things, and a flag must decide. It is imported whole or not at all.
    #[error("{0}")]
    Unclear(String),
    /// The points could not be delivered, so there is no use in trying the next file.
    #[error("{0}")]
    Destination(String),
    /// The reader of standard output has gone, as after `--dry-run | head`.
    #[error("the output was closed")]
    Closed,
}

pub fn run(config: &Config, arguments: &Arguments) -> Outcome {
    let progress = progress::bytes(total_size(&arguments.files)?);
    let mut destination: Box<dyn Destination> = if arguments.dry_run {
        Box::new(send::Printer(stdout()))
    } else {
        Box::new(Sender::new(
            config,
            &arguments.daemon,
            arguments.retry_for.get(),
            arguments.backfill,
            progress.clone(),
        )?)
    };

    let mut files = Vec::from_iter(arguments.files.iter().map(|path| FileSummary::new(path)));
    let mut given_up = false;
    for (path, summary) in arguments.files.iter().zip(&mut files) {
        if given_up {
            summary.stopped = Some("it was not read".into());
            continue;
        }
        let checked = if arguments.dry_run { Ok(()) } else { check(path, &arguments.read_options, &progress) };
        let outcome = checked.and_then(|()| read(path, &arguments.read_options, &progress, &mut *destination, summary));
        if matches!(outcome, Err(StopReason::Closed)) {
            return Ok(ExitCode::SUCCESS);
        }
        given_up = matches!(outcome, Err(StopReason::Destination(_)));
        summary.stopped = outcome.err().map(|stop| stop.to_string());
    }
    progress.finish_and_clear();

    let summary = Summary::of(files);
    if arguments.json {
        writeln!(stdout(), "{}", serde_json::to_string_pretty(&summary)?)?;
    } else if arguments.dry_run {
        // Standard output has the points.
        summary.write(true, &mut stderr(), &mut stderr())?;
    } else {
        summary.write(false, &mut stdout(), &mut stderr())?;
    }
    Ok(if summary.is_clean() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns `None` if one of the files is a stream. It fails on a missing file, so that a misspelt name is found before
/// hours are spent on the files ahead of it.
fn total_size(files: &[PathBuf]) -> Result<Option<u64>, String> {
    let mut sizes = Vec::new();
    for path in files {
        sizes.push(input::size(path).map_err(|error| format!("{path:?}: {error}"))?);
    }
    Ok(sizes.into_iter().sum())
}

/// Reads a CSV file without storing it, and fails if any part could mean two things. A stream cannot be read twice.
fn check(path: &Path, read_options: &ReadOptions, progress: &ProgressBar) -> Result<(), StopReason> {
    if input::size(path)?.is_none() {
        return Ok(());
    }
    let start = progress.position();
    progress.set_message("checking");
    let text = Text::new(input::open(path, progress)?)?;
    let outcome = match read_options.format(path, &text.head)? {
        Format::Csv => import(path, text, read_options, Sink::new(&mut Discard, &mut FileSummary::default())),
        _ => Ok(()),
    };
    progress.set_position(start);
    progress.reset_eta();
    // After any other fault, the points before it are still worth storing.
    if matches!(outcome, Err(StopReason::Unclear(_))) { outcome } else { Ok(()) }
}

/// Gives a file's points to `destination`.
pub fn read(
    path: &Path,
    read_options: &ReadOptions,
    progress: &ProgressBar,
    destination: &mut dyn Destination,
    summary: &mut FileSummary,
) -> Result<(), StopReason> {
    import(path, Text::new(input::open(path, progress)?)?, read_options, Sink::new(destination, summary))
}

fn import(path: &Path, text: Text<impl BufRead>, read_options: &ReadOptions, mut sink: Sink) -> Result<(), StopReason> {
    let labels = WriteLabels::new(read_options.extra_label.clone(), Database::Unlabelled);
    sink.labels = labels.map_err(|error| StopReason::Content(format!("--extra-label: {error}")))?;
    let precision = read_options.precision;
    let outcome = match read_options.format(path, &text.head)? {
        Format::Csv => csv::read(text, input::stem(path), &read_options.csv, precision, &mut sink),
        Format::Json => read_json(text, read_options, &mut sink),
        Format::Line => {
            sink.summary.form = Some("line protocol");
            lines::read(text.whole(), precision, &mut sink)
        }
        Format::Prometheus => {
            sink.summary.form = Some("Prometheus text or OpenMetrics");
            prometheus::read(text.whole(), precision, &mut sink)
        }
    };
    // The points before an error in the file are good, so they are delivered unless delivery itself has failed.
    if !matches!(outcome, Err(StopReason::Destination(_))) {
        sink.flush()?;
    }
    outcome
}

fn read_json(text: Text<impl BufRead>, read_options: &ReadOptions, sink: &mut Sink) -> Result<(), StopReason> {
    let csv::Options { metric, labels, .. } = &read_options.csv;
    match (JsonForm::detect(&text.head), metric.as_deref(), &labels[..]) {
        (JsonForm::Samples, None, []) => {
            sink.summary.form = Some("JSON samples");
            json::read(text.whole(), read_options.precision, None, sink)
        }
        (JsonForm::Samples, Some(metric), _) => {
            sink.summary.form = Some("flat JSON objects");
            let schema = FlatSchema::new(metric, labels).map_err(|invalid| StopReason::Content(invalid.to_string()))?;
            json::read(text.whole(), read_options.precision, Some(&schema), sink)
        }
        (JsonForm::Answer, metric, []) => {
            sink.summary.form = Some("the JSON answer of a query");
            answer::read(text.whole(), metric, sink)
        }
        (JsonForm::Victoria, None, []) => {
            sink.summary.form = Some("VictoriaMetrics' JSON lines");
            victoria::read(text.whole(), sink)
        }
        _ => Err(StopReason::Content(
            "in JSON, --metric and --label are for flat objects, and --label needs --metric".into(),
        )),
    }
}

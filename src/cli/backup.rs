//! `tidegate backup`

use std::fmt::{self, Display};
use std::process::ExitCode;
use std::sync::Arc;

use super::output::{self, count, counted, size};
use super::{Outcome, progress};
use crate::archive::CurrentArchive;
use crate::backup::{BackupReport, Location, Progress, back_up};
use crate::config::Config;
use crate::storage::Store;
use crate::telemetry::Metrics;

pub const EXAMPLES: &str = "Examples:
  tidegate backup /var/backups/tidegate
  tidegate backup s3://backups/tidegate --json";

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder, or s3://bucket/prefix. It must be empty, or have an earlier backup of this store
    #[arg(value_name = "DEST")]
    destination: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let metrics = Arc::new(Metrics::new()?);
    let location = Location::new(&arguments.destination, config, &metrics)?;
    let archive = CurrentArchive::new(config, &metrics)?;
    let store = Store::new(config.clone(), metrics)?;
    let stages = progress::stages();
    let show = |stage, done, total| stages.show(stage, done, total);
    let report = Box::pin(back_up(&store, &archive, &location, &Progress::new(&show))).await?;
    drop(stages);
    output::print(&report, arguments.json)?;
    Ok(ExitCode::SUCCESS)
}

impl Display for BackupReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let copied = counted(self.files_copied, "file", "files");
        let removed = count(self.files_removed);
        writeln!(out, "copied {copied}, {}, and removed {removed}", size(self.bytes_copied))?;
        writeln!(out, "the backup has {}, {}", counted(self.files, "file", "files"), size(self.bytes))?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))
    }
}

//! `tidegate restore`

use std::fmt::{self, Display};
use std::sync::Arc;

use super::output::{self, counted, size};
use super::{Outcome, progress};
use crate::archive::CurrentArchive;
use crate::backup::{Location, Progress, RestoreReport, restore};
use crate::config::Config;
use crate::storage::Store;
use crate::telemetry::Metrics;

pub const EXAMPLES: &str = "Examples:
  tidegate restore /var/backups/tidegate
  TIDEGATE_STORAGE__LAYOUT=packed tidegate restore s3://backups/tidegate";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder or the s3://bucket/prefix that has the backup
    source: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let metrics = Arc::new(Metrics::new()?);
    let location = Location::new(&arguments.source, config, &metrics)?;
    let archive = CurrentArchive::new(config, &metrics)?;
    let store = Store::new(config.clone(), metrics)?;
    let stages = progress::stages();
    let show = |stage, done, total| stages.show(stage, done, total);
    let report = Box::pin(restore(&store, &archive, &location, &Progress::new(&show))).await?;
    drop(stages);
    Ok(output::print_with_errors(&report, &report.errors, arguments.json)?)
}

impl Display for RestoreReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let files = counted(self.files, "file", "files");
        let points = counted(self.points, "point", "points");
        let events = counted(self.events, "event", "events");
        let keys = counted(self.keys, "RedisTimeSeries key", "RedisTimeSeries keys");
        writeln!(out, "restored the backup of {}: {files}, {}", self.backup_time, size(self.bytes))?;
        writeln!(out, "wrote {points} to Redis, and added {events} and {keys}")?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))
    }
}

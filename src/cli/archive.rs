//! `tidegate archive`

use std::fmt::{self, Display};
use std::sync::Arc;

use super::output::{self, counted, size};
use super::{Outcome, progress};
use crate::config::Config;
use crate::jobs::archive::{Report, finish, locate};
use crate::storage::Store;
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Arguments {
    /// Make the archive this store's, if it was another's or is missing. Use it after Redis was emptied or replaced
    #[arg(long)]
    take_over: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let metrics = Arc::new(Metrics::new()?);
    let store = Store::new(config.clone(), metrics.clone())?;
    let Some(archive) = locate(config, &metrics, &store, arguments.take_over).await? else {
        return Err("the store has no archive: set archive.url to file:///a/directory or s3://bucket/prefix".into());
    };
    let bar = progress::bar("days");
    let report = finish(&store, &archive, |done, total| bar.show(done, total)).await?;
    Ok(output::print_with_errors(&report, &report.errors, arguments.json)?)
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let values = counted(self.values, "value", "values");
        let days = counted(self.days, "day", "days");
        let files = counted(self.files_written, "file", "files");
        writeln!(out, "archived {values} of {days}: wrote {files}, {}", size(self.bytes_written))?;
        if self.days_moved + self.files_removed > 0 {
            let moved = counted(self.days_moved, "day", "days");
            let removed = counted(self.files_removed, "file that was", "files that were");
            writeln!(out, "moved {moved} out of Redis, and removed {removed} replaced or had expired")?;
        }
        Ok(())
    }
}

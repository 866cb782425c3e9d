//! `tidegate archive`

use std::fmt::{self, Display};
use std::sync::Arc;

use super::Outcome;
use super::figures::{self, count, size};
use crate::archive::Archive;
use crate::config::Config;
use crate::jobs::archive::{Report, finish};
use crate::store::Store;
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let metrics = Arc::new(Metrics::new()?);
    let archive = Archive::open(&config.archive, &metrics)?;
    let archive = archive.ok_or("setting archive.url is empty: set it to file:///a/directory or s3://bucket/prefix")?;
    let (store, bar) = (Store::new(config.clone(), metrics.clone())?, super::progress::bar("days"));
    let report = finish(config, &metrics, &store, &archive, |done, all| bar.show(done, all)).await?;
    Ok(figures::conclude(&report, &report.errors, arguments.json)?)
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [values, days, files] = [self.values, self.days, self.files_written].map(count);
        writeln!(out, "archived {values} values of {days} days: wrote {files} files, {}", size(self.bytes_written))
    }
}

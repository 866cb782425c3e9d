//! `tidegate compact`

use std::fmt::{self, Display};
use std::sync::Arc;

use super::output::{self, counted};
use super::{Outcome, progress};
use crate::config::Config;
use crate::jobs::{self, Report};
use crate::storage::Store;
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let store = Store::new(config.clone(), Arc::new(Metrics::new()?))?;
    let report = progress::with_spinner("compacting", jobs::compact(&store)).await?;
    Ok(output::print_with_errors(&report, &report.errors, arguments.json)?)
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let blocks = counted(self.blocks_folded as u64, "block", "blocks");
        let days = counted(self.series_days_settled as u64, "day", "days");
        writeln!(out, "folded {blocks}, and rolled up {days} of series")
    }
}

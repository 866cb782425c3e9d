//! `tidegate compact`

use std::io::{Write, stderr, stdout};
use std::process::ExitCode;
use std::sync::Arc;

use super::{Outcome, progress};
use crate::config::Config;
use crate::jobs::{self, Report};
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
    let store = Store::new(config.clone(), metrics.clone())?;
    let report = progress::during("compacting", jobs::compact(config, &metrics, &store)).await?;
    let Report { blocks_folded, series_days_settled, errors } = &report;
    if arguments.json {
        writeln!(stdout(), "{}", serde_json::to_string(&report)?)?;
    } else {
        errors.iter().try_for_each(|error| writeln!(stderr(), "tidegate: {error}"))?;
        writeln!(stdout(), "folded {blocks_folded} blocks, and settled {series_days_settled} days of series")?;
    }
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

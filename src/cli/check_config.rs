//! `tidegate check-config`

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::Arc;

use super::Outcome;
use crate::access::Access;
use crate::archive::Archive;
use crate::config::Config;
use crate::ingest::RelabelFile;
use crate::storage::Store;
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON rather than TOML
    #[arg(long)]
    json: bool,
}

pub fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    // Building these parts checks what loading the settings does not, such as the rest of redis.url and the CA file.
    let metrics = Arc::new(Metrics::new()?);
    Store::new(config.clone(), metrics.clone())?;
    Archive::open(&config.archive, &metrics)?;
    Access::new(config)?;
    RelabelFile::open(config)?;
    if arguments.json {
        writeln!(stdout(), "{}", serde_json::to_string_pretty(&**config)?)?;
    } else {
        for (setting, value) in config.entries() {
            writeln!(stdout(), "{setting} = {value}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

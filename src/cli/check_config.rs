//! `tidegate check-config`

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::Value;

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
            writeln!(stdout(), "{setting} = {}", as_toml(&value))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// TOML spells all but tables as JSON does.
fn as_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(as_toml)).join(", ")),
        Value::Object(table) => {
            let members = table.iter().map(|(key, value)| format!("{key} = {}", as_toml(value)));
            format!("{{ {} }}", Vec::from_iter(members).join(", "))
        }
        other => other.to_string(),
    }
}

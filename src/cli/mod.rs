//! The command line.

mod check_config;
mod client;
mod health;
mod query;

use std::error::Error;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};

use crate::config::Config;
use crate::{app, telemetry};

/// Each command has typed errors of its own; here they only get printed.
type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Takes metrics from agents and stores them in plain Redis.
///
/// Settings come from the file given with --config, then from the environment: `[redis] url` is TIDEGATE_REDIS__URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    #[command(after_help = "Example:\n  TIDEGATE_REDIS__URL=redis://db:6379 tidegate serve")]
    Serve,
    /// Check the settings, and print those in effect
    #[command(after_help = "Example:\n  tidegate check-config --config tidegate.toml")]
    CheckConfig(check_config::Arguments),
    /// Ask a daemon for points, and print them as a table, CSV or JSON
    #[command(after_help = "Example:\n  tidegate query cpu --match host=web1 --from -24h --step 1h --agg max")]
    Query(Box<query::Arguments>),
    /// Exit with 0 if the daemon at http.listen is ready for writes
    Health,
}

/// Runs the command in the process's arguments.
pub fn run() -> ExitCode {
    dispatch(Arguments::parse()).unwrap_or_else(|error| {
        _ = writeln!(stderr(), "tidegate: {error}");
        ExitCode::FAILURE
    })
}

fn dispatch(Arguments { config, command }: Arguments) -> Outcome {
    let config = Arc::new(Config::load(config.as_deref())?);
    telemetry::start_log(&config.log);
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve => Ok(serve(config).await),
            Command::CheckConfig(arguments) => check_config::run(&config, &arguments),
            Command::Query(arguments) => query::run(&config, &arguments),
            Command::Health => health::run(&config),
        }
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Arc<Config>) -> ExitCode {
    // Through the log, so that a JSON log stays JSON.
    app::serve(config)
        .await
        .inspect_err(|error| tracing::error!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

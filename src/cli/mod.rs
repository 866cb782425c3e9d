//! The command line.

mod archive;
mod backup;
mod check_config;
mod client;
mod compact;
mod delete;
mod doctor;
mod export;
mod health;
mod import;
mod load;
mod login;
mod migrate;
mod output;
mod pages;
mod plan;
mod progress;
mod query;
mod restore;

use std::error::Error;
use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Config;
use crate::{app, telemetry};

/// How a command ended. Each command has typed errors of its own, which are boxed here because they are only printed.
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
    /// Ask a daemon for a metric's points or for PromQL, and print a table, CSV, JSON or line protocol
    #[command(after_help = query::EXAMPLES)]
    Query(Box<query::Arguments>),
    /// Print each series' newest point, or find the series that have gone silent
    #[command(after_help = "Example:\n  tidegate latest cpu --silent-for 5m")]
    Latest(query::LatestArguments),
    /// Do all folding, compaction and rollup work now, unfinished windows included
    #[command(after_help = "Example:\n  tidegate compact --config tidegate.toml")]
    Compact(compact::Arguments),
    /// Bring the archive up to date now with every day that has ended
    #[command(after_help = "Example:\n  TIDEGATE_ARCHIVE__URL=file:///var/lib/tidegate/archive tidegate archive")]
    Archive(archive::Arguments),
    /// Copy the store to a folder or S3, while writes go on. A later run copies only what has changed
    #[command(after_help = backup::EXAMPLES)]
    Backup(backup::Arguments),
    /// Check a backup, and merge it into the store
    #[command(after_help = restore::EXAMPLES)]
    Restore(restore::Arguments),
    /// Convert the store to the layout in storage.layout. Stop every daemon first
    #[command(after_help = "Example:\n  TIDEGATE_STORAGE__LAYOUT=packed tidegate migrate")]
    Migrate(migrate::Arguments),
    /// Send files of line protocol, JSON, CSV or Prometheus's text to a daemon
    #[command(after_help = import::EXAMPLES)]
    Import(Box<import::Arguments>),
    /// Print a selector's points, in a form that import reads back exactly
    #[command(after_help = export::EXAMPLES)]
    Export(Box<export::Arguments>),
    /// Remove a selector's points from Redis, the rollups and the archive. Without --yes, only say what would go
    #[command(after_help = delete::EXAMPLES)]
    Delete(Box<delete::Arguments>),
    /// Print a link that signs a browser in to the explorer. It works once, for five minutes
    #[command(after_help = login::EXAMPLES)]
    Login(login::Arguments),
    /// Exit with 0 if the daemon at http.listen is ready for writes
    #[command(after_help = "Example:\n  tidegate health --config tidegate.toml")]
    Health,
    /// Work out the memory that a load will take, and the maxmemory and bucket width to set
    #[command(after_help = plan::EXAMPLES)]
    Plan(plan::Arguments),
    /// Look for faults in the store and in Redis's settings. Exit with 1 if there is one
    #[command(after_help = doctor::EXAMPLES)]
    Doctor(doctor::Arguments),
    /// Play a fleet of hosts against a daemon, and check that what it acknowledged reads back
    #[command(after_help = load::EXAMPLES)]
    Load(load::Arguments),
    /// Print a script that completes tidegate's commands in a shell
    #[command(
        after_help = "Example:\n  tidegate completions bash > ~/.local/share/bash-completion/completions/tidegate"
    )]
    Completions { shell: clap_complete::Shell },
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
            Command::Latest(arguments) => query::latest(&config, &arguments),
            Command::Compact(arguments) => compact::run(&config, &arguments).await,
            Command::Archive(arguments) => archive::run(&config, &arguments).await,
            Command::Backup(arguments) => backup::run(&config, &arguments).await,
            Command::Restore(arguments) => restore::run(&config, &arguments).await,
            Command::Migrate(arguments) => migrate::run(&config, &arguments).await,
            Command::Import(arguments) => import::run(&config, &arguments),
            Command::Export(arguments) => export::run(&config, &arguments),
            Command::Delete(arguments) => delete::run(&config, &arguments).await,
            Command::Login(arguments) => login::run(&config, &arguments).await,
            Command::Health => health::run(&config),
            Command::Plan(arguments) => plan::run(&config, &arguments).await,
            Command::Doctor(arguments) => doctor::run(&config, &arguments).await,
            Command::Load(arguments) => load::run(&config, arguments),
            Command::Completions { shell } => print_completions(shell),
        }
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn print_completions(shell: clap_complete::Shell) -> Outcome {
    // The script goes through a buffer, because the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "tidegate", &mut script);
    stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(config: Arc<Config>) -> ExitCode {
    match app::serve(config).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // The error is logged rather than printed, so that a JSON log has only JSON in it.
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

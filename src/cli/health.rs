//! `tidegate health`, for containers that have no HTTP client of their own.

use std::process::ExitCode;
use std::time::Duration;

use super::Outcome;
use super::client::Client;
use crate::config::Config;

const PATIENCE: Duration = Duration::from_secs(3);

pub fn run(config: &Config) -> Outcome {
    let client = Client::local(config, None, PATIENCE)?;
    match client.get("/ready")? {
        reply if reply.status == 200 => Ok(ExitCode::SUCCESS),
        reply => Err(format!("the daemon at {} is not ready: {}", client.url, reply.cause()).into()),
    }
}

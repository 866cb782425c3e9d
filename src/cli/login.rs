//! `tidegate login`

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::{self, Display};
use std::io::{Write, stderr};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client::{self, Client, ClientError};
use super::{Outcome, output};
use crate::access::ReadToken;
use crate::config::{Config, Secret};
use crate::model::excerpt;
use crate::storage::sessions::{CODE_LIFETIME, Sessions};
use crate::storage::{Store, StoreConnection};
use crate::telemetry::Metrics;

pub const EXAMPLES: &str = "Examples:
  tidegate login --config tidegate.toml
  tidegate login --config tidegate.toml --name grafana
  TIDEGATE_AUTH__TOKEN=5be2a8c3 tidegate login --url https://metrics.example:8086";

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Sign in as this entry of auth.tokens_file [default: auth.token, or the only entry that may read]
    #[arg(long, conflicts_with = "token")]
    name: Option<String>,
    #[command(flatten)]
    daemon: client::Arguments,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
enum LoginError {
    #[error("no token in auth.tokens_file has the read scope, which signing in needs")]
    NoReader,
    #[error("several tokens in auth.tokens_file may read: choose one of {0} with --name")]
    Ambiguous(String),
    #[error("auth.tokens_file has no token that is named {0} and may read")]
    UnknownName(String),
    #[error("the daemon at {url} gave no code: {cause}")]
    Refused { url: String, cause: String },
    #[error("the daemon at {0} needs a token: set TIDEGATE_AUTH__TOKEN, or give this command the daemon's settings")]
    NeedsToken(String),
    #[error("auth is off, as neither auth.token nor auth.tokens_file is set: the explorer at {0}/ needs no signing in")]
    AuthIsOff(String),
    #[error(transparent)]
    Client(#[from] ClientError),
}

#[derive(Serialize)]
struct Link {
    url: String,
    code: String,
    expires_in_seconds: u64,
}

pub async fn run(config: &Arc<Config>, arguments: &Arguments) -> Outcome {
    let token = choose_token(config, arguments)?;
    let client = Client::with_token(config, &arguments.daemon, token.clone(), TIMEOUT)?;
    let code = match (ask_daemon(&client, token.is_some()), &token) {
        // The daemons may run elsewhere, or not yet. Whoever has their settings can leave the code in Redis instead.
        (Err(LoginError::Client(unreachable)), Some(token)) if !arguments.daemon.has_url() => {
            let code = leave_in_redis(config, token).await.map_err(|error| format!("{unreachable}. {error}"))?;
            writeln!(stderr(), "tidegate: {unreachable}. The code works on any daemon that has this token.")?;
            code
        }
        (Err(LoginError::Client(_)), None) if !arguments.daemon.has_url() => {
            return Err(LoginError::AuthIsOff(client.url).into());
        }
        (outcome, _) => outcome?,
    };
    let link = Link { url: format!("{}/#code={code}", client.url), code, expires_in_seconds: CODE_LIFETIME.as_secs() };
    output::print(&link, arguments.json)?;
    Ok(ExitCode::SUCCESS)
}

/// `None` if neither the arguments nor the settings have a token.
fn choose_token(config: &Config, arguments: &Arguments) -> Result<Option<Secret>, Box<dyn Error>> {
    if arguments.name.is_none() {
        let given = arguments.daemon.token(config)?;
        if given.is_some() || !config.auth.is_on() {
            return Ok(given);
        }
    }
    let tokens = ReadToken::all_in_file(config)?;
    Ok(Some(choose_from_file(tokens, arguments.name.as_deref())?))
}

fn choose_from_file(mut tokens: Vec<ReadToken>, name: Option<&str>) -> Result<Secret, LoginError> {
    tokens.retain(|token| name.is_none_or(|name| token.sender.name == name));
    let names = BTreeSet::from_iter(tokens.iter().map(|token| token.sender.name.as_str()));
    if names.len() > 1 {
        return Err(LoginError::Ambiguous(Vec::from_iter(names).join(", ")));
    }
    // While a token is being replaced, its name has two entries. The later one is taken to be the one that stays.
    match (tokens.pop(), name) {
        (Some(token), _) => Ok(token.secret),
        (None, Some(name)) => Err(LoginError::UnknownName(excerpt(name))),
        (None, None) => Err(LoginError::NoReader),
    }
}

fn ask_daemon(client: &Client, has_token: bool) -> Result<String, LoginError> {
    #[derive(Deserialize)]
    struct Issued {
        code: String,
    }
    let reply = client.post("/v1/login", &[])?;
    let url = client.url.clone();
    // The code is printed, so a server that is no daemon must not get control characters into it.
    let is_plain = |code: &str| code.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match (reply.status, serde_json::from_slice(&reply.body)) {
        (200, Ok(Issued { code })) if is_plain(&code) => Ok(code),
        (400, _) if !has_token => Err(LoginError::AuthIsOff(url)),
        (401, _) if !has_token => Err(LoginError::NeedsToken(url)),
        _ => Err(LoginError::Refused { url, cause: reply.cause() }),
    }
}

async fn leave_in_redis(config: &Arc<Config>, token: &Secret) -> Result<String, Box<dyn Error>> {
    let store = Store::new(config.clone(), Arc::new(Metrics::new()?))?;
    let connection = StoreConnection::open_reachable(&store).await?;
    let code = Sessions::on(&connection).issue_code(token).await?;
    Ok(code.reveal().to_owned())
}

/// The link stands alone, so that a script can hand it to a browser.
impl Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.url)
    }
}

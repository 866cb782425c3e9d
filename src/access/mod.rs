//! Who may do what over HTTP and RESP: the tokens and the TLS certificate, which are reloaded when their files change.

mod pass;
mod readers;
mod reloading;
mod tls;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

pub use pass::Pass;
pub use readers::ReadToken;
use reloading::Reloading;
pub use tls::{ALPN_HTTP_2, crypto_provider};
use tokens::Token;
pub use tokens::{Scope, Sender};
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, ConfigError};
use crate::telemetry::Metrics;

const RELOAD_INTERVAL: Duration = Duration::from_millis(250);

pub struct Access {
    /// The token of `auth.token`.
    default_token: Option<Token>,
    /// The tokens of `auth.tokens_file`.
    named_tokens: Option<Reloading<Vec<Token>, 1>>,
    tls: Option<Reloading<TlsAcceptor, 2>>,
}

/// The owner of a known token.
pub struct Identity {
    pub sender: Arc<Sender>,
    /// Whether the token has the scope that was asked for.
    pub has_scope: bool,
}

impl Access {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let default_token = config.auth.token.get().map(|secret| Token::with_all_scopes(secret, config.quota.points));
        Ok(Self { default_token, named_tokens: open_tokens_file(config)?, tls: open_tls_files(config)? })
    }

    /// Returns `None` if `offered` is not a token. If no `scope` is asked for, every token has it.
    pub fn identify(&self, offered: &[u8], scope: Option<Scope>) -> Option<Identity> {
        let named_tokens = self.named_tokens.as_ref().map(Reloading::current);
        let all = self.default_token.iter().chain(named_tokens.iter().flat_map(|tokens| tokens.iter()));
        let token = tokens::find(all, offered)?;
        let has_scope = scope.is_none_or(|scope| token.scopes.contains(&scope));
        Some(Identity { sender: token.sender.clone(), has_scope })
    }

    pub fn tls(&self) -> Option<Arc<TlsAcceptor>> {
        self.tls.as_ref().map(Reloading::current)
    }

    /// Applies changes to the files for as long as the daemon runs.
    pub async fn keep_reloading(self: Arc<Self>, metrics: Arc<Metrics>) {
        if self.named_tokens.is_none() && self.tls.is_none() {
            return;
        }
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let access = self.clone();
            let metrics = metrics.clone();
            _ = tokio::task::spawn_blocking(move || access.reload_if_changed(&metrics)).await;
        }
    }

    fn reload_if_changed(&self, metrics: &Metrics) {
        if let Some(named_tokens) = &self.named_tokens {
            named_tokens.reload_if_changed(metrics);
        }
        if let Some(tls) = &self.tls {
            tls.reload_if_changed(metrics);
        }
    }
}

fn open_tokens_file(config: &Config) -> Result<Option<Reloading<Vec<Token>, 1>>, ConfigError> {
    let Some(path) = config.auth.tokens_file.get() else { return Ok(None) };
    let default_quota = config.quota.points;
    let files = [("auth.tokens_file", path.clone())];
    Reloading::open(files, move |[text]| tokens::parse(text, default_quota)).map(Some)
}

fn open_tls_files(config: &Config) -> Result<Option<Reloading<TlsAcceptor, 2>>, ConfigError> {
    let Some(chain_path) = config.http.tls_cert_file.get() else { return Ok(None) };
    let Some(key_path) = config.http.tls_key_file.get() else { return Ok(None) };
    let files = [("http.tls_cert_file", chain_path.clone()), ("http.tls_key_file", key_path.clone())];
    Reloading::open(files, |[chain, key]| tls::acceptor(chain, key)).map(Some)
}

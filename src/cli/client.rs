//! The HTTP client of the commands that talk to a daemon.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, TlsConfig};
use url::Url;

use crate::access::crypto_provider;
use crate::config::{Config, Secret};
use crate::model::excerpt;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The daemon. For a private CA, set SSL_CERT_FILE [default: http.listen]
    #[arg(long)]
    url: Option<String>,
    /// Other users can see arguments, so prefer TIDEGATE_AUTH__TOKEN [default: auth.token]
    #[arg(long)]
    token: Option<String>,
}

impl Arguments {
    pub fn has_url(&self) -> bool {
        self.url.is_some()
    }

    /// `--token`, or else `auth.token`.
    pub fn token(&self, config: &Config) -> Result<Option<Secret>, ClientError> {
        match &self.token {
            Some(token) => token.trim().parse().map(Some).map_err(ClientError::Token),
            None => Ok(config.auth.token.get().cloned()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("http.listen is off, so there is no daemon to find")]
    NoListener,
    #[error("--url is not a URL such as http://127.0.0.1:8086, without a user or a password")]
    Url,
    #[error("--token: {0}")]
    Token(&'static str),
    #[error("no daemon answers at {url}: {cause}")]
    Unreachable { url: String, cause: ureq::Error },
}

pub struct Client {
    agent: Agent,
    /// The daemon's address, without a trailing slash.
    pub url: String,
    token: Option<Secret>,
}

pub struct Reply {
    pub status: u16,
    /// How many points had their time corrected, from the header `X-Tidegate-Corrected`.
    pub corrected: u64,
    pub body: Vec<u8>,
}

impl Client {
    /// A client for the daemon at `--url`, or else the local one. `timeout` applies to each request.
    pub fn new(config: &Config, arguments: &Arguments, timeout: Duration) -> Result<Self, ClientError> {
        Self::with_token(config, arguments, arguments.token(config)?, timeout)
    }

    /// Like [`Client::new`], for a command that chooses its token itself.
    pub fn with_token(
        config: &Config,
        arguments: &Arguments,
        token: Option<Secret>,
        timeout: Duration,
    ) -> Result<Self, ClientError> {
        let Some(url) = &arguments.url else { return Self::local(config, token, timeout) };
        let url = normalize_url(url).ok_or(ClientError::Url)?;
        Ok(Self::build(url, token, true, timeout))
    }

    /// A client for the daemon that runs with these same settings.
    pub fn local(config: &Config, token: Option<Secret>, timeout: Duration) -> Result<Self, ClientError> {
        let mut address = config.http.listen.get().ok_or(ClientError::NoListener)?.0;
        match address {
            SocketAddr::V4(v4) if v4.ip().is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(v6) if v6.ip().is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let scheme = if config.http.tls_cert_file.get().is_some() { "https" } else { "http" };
        // The certificate has the service's name and not this address, so verifying it would usually fail. It is
        // verified only if a token could otherwise leave the machine for an unknown server.
        let verify_certificate = token.is_some() && !address.ip().is_loopback();
        Ok(Self::build(format!("{scheme}://{address}"), token, verify_certificate, timeout))
    }

    fn build(url: String, token: Option<Secret>, verify_certificate: bool, timeout: Duration) -> Self {
        let roots = if url.starts_with("https:") { rustls_native_certs::load_native_certs().certs } else { Vec::new() };
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto_provider())
            .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
            .disable_verification(!verify_certificate);
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(usize::MAX)
            .max_idle_connections_per_host(usize::MAX)
            .http_status_as_error(false)
            .timeout_global(Some(timeout))
            .user_agent(concat!("tidegate/", env!("CARGO_PKG_VERSION")));
        Self { agent: agent.build().into(), url, token }
    }

    /// `path` starts with a slash, and may have parameters.
    pub fn get(&self, path: &str) -> Result<Reply, ClientError> {
        self.send("GET", path, ())
    }

    pub fn post(&self, path: &str, body: &[u8]) -> Result<Reply, ClientError> {
        self.send("POST", path, body)
    }

    fn send(&self, method: &str, path: &str, body: impl ureq::AsSendBody) -> Result<Reply, ClientError> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {}", token.reveal()));
        }
        let exchange = || {
            let response = self.agent.run(request.body(body)?)?;
            Reply::read(response)
        };
        exchange().map_err(|cause| ClientError::Unreachable { url: self.url.clone(), cause })
    }
}

/// Adds a missing scheme, and drops a trailing slash. Returns `None` unless it is a plain HTTP or HTTPS address.
fn normalize_url(text: &str) -> Option<String> {
    let text = text.trim();
    let with_scheme = if text.contains("://") { text.into() } else { format!("http://{text}") };
    let url = Url::parse(&with_scheme).ok()?;
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    let has_query_or_fragment = !url[url::Position::AfterPath..].is_empty();
    if has_credentials || has_query_or_fragment || !matches!(url.scheme(), "http" | "https") {
        return None;
    }
    Some(url.as_str().trim_end_matches('/').into())
}

impl Reply {
    fn read(response: Response<ureq::Body>) -> Result<Self, ureq::Error> {
        let (head, body) = response.into_parts();
        let corrected = head.headers.get("x-tidegate-corrected").and_then(|count| count.to_str().ok()?.parse().ok());
        let body = body.into_with_config().read_to_vec()?;
        Ok(Self { status: head.status.as_u16(), corrected: corrected.unwrap_or(0), body })
    }

    /// Whether the daemon, or a proxy in front of it, reports a transient error, so that a retry may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self.status, 429 | 502..=504)
    }

    /// The status, and what the daemon, or a proxy in front of it, gave as the cause.
    pub fn cause(&self) -> String {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let cause = json["error"].as_str().map_or_else(|| excerpt(&String::from_utf8_lossy(&self.body)), Into::into);
        format!("{}: {cause}", self.status)
    }
}

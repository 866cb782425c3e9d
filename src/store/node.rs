//! The connections to one server.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::error::{StoreError, Trouble};
use super::express::{Commands, Express, Reply, Stream};
use crate::access::crypto_provider;
use crate::config;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Short enough to leave time for the spool before an agent gives up.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Opens streams to servers, with TLS where their address asks for it.
#[derive(Clone)]
pub struct Dialer(TlsConnector);

impl Dialer {
    pub fn new(settings: &config::Redis) -> Result<Self, StoreError> {
        let bad = |cause: String| StoreError::Setting { setting: "redis.ca_file", cause };
        let mut roots = RootCertStore::empty();
        if let Some(path) = settings.ca_file.get() {
            let pem = std::fs::read(path).map_err(|error| bad(format!("cannot read {path:?}: {error}")))?;
            let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
            if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten()).0 == 0 {
                return Err(bad(format!("{path:?} holds no PEM certificate")));
            }
        } else if settings.sentinels.0.iter().chain([&settings.url]).any(config::RedisUrl::is_tls) {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let client = ClientConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
        let client = client.map_err(|error| bad(error.to_string()))?.with_root_certificates(roots);
        Ok(Self(Arc::new(client.with_no_client_auth()).into()))
    }

    pub async fn open(&self, info: ConnectionInfo) -> Result<Node, StoreError> {
        let address = info.addr().to_string();
        let (connection, driver) = connecting(&address, async {
            let (stream, options) = (self.dial(info.addr()).await?, AsyncConnectionConfig::new());
            let options = options.set_response_timeout(Some(RESPONSE_TIMEOUT));
            MultiplexedConnection::new_with_config(info.redis_settings(), stream, options)
                .await
                .map_err(io::Error::other)
        })
        .await?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok(Node { address, connection, _driver, express: OnceCell::new(), info, dialer: self.clone() })
    }

    async fn dial(&self, address: &ConnectionAddr) -> io::Result<Box<dyn Stream>> {
        Ok(match address {
            ConnectionAddr::Tcp(host, port) => Box::new(tcp(host, *port).await?),
            ConnectionAddr::TcpTls { host, port, .. } => {
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                Box::new(self.0.connect(name, tcp(host, *port).await?).await?)
            }
            ConnectionAddr::Unix(path) => Box::new(UnixStream::connect(path).await?),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        })
    }
}

/// Tries all of the host's addresses at once: a silent one would use up the time.
async fn tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempts = Vec::from_iter(lookup_host((host, port)).await?.map(|at| Box::pin(TcpStream::connect(at))));
    if attempts.is_empty() {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    }
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn connecting<T>(address: &str, work: impl Future<Output = io::Result<T>>) -> Result<T, StoreError> {
    let outcome = timeout(CONNECT_TIMEOUT, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    outcome.map_err(|error| StoreError::passing(Trouble::Connection, format!("cannot connect to {address}: {error}")))
}

pub struct Node {
    pub address: String,
    pub connection: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
    /// Opened by its first use.
    express: OnceCell<Express>,
    info: ConnectionInfo,
    dialer: Dialer,
}

impl Node {
    pub fn has_express(&self) -> bool {
        self.express.initialized()
    }

    pub async fn express(&self, commands: Commands) -> Result<Vec<Reply>, StoreError> {
        let express = self.express.get_or_try_init(|| connecting(&self.address, self.open_express())).await?;
        let silent = |_| StoreError::passing(Trouble::Timeout, "timed out");
        timeout(RESPONSE_TIMEOUT, express.send(commands)).await.map_err(silent)?
    }

    async fn open_express(&self) -> io::Result<Express> {
        let express = Express::over(self.dialer.dial(self.info.addr()).await?);
        let (settings, mut greeting) = (self.info.redis_settings(), Commands::default());
        if let Some(password) = settings.password() {
            greeting.start("AUTH", 2).arg(settings.username().unwrap_or("default")).arg(password);
        }
        if settings.db() != 0 {
            greeting.start("SELECT", 1).number(settings.db());
        }
        express.send(greeting).await.map_err(io::Error::other)?;
        Ok(express)
    }
}

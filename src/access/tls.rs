//! The HTTP listener's certificate.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::ConfigError;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that Redis's client uses")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The PEM reader's own errors are not passed on: they can quote the key.
pub fn acceptor(files: [&[u8]; 2]) -> Result<TlsAcceptor, ConfigError> {
    let [chain, key] = files.map(|pem| pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem));
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| ConfigError::value("http.tls_cert_file", "it holds no PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| ConfigError::value("http.tls_key_file", "it holds no PEM private key without a passphrase"))?;
    let server = ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
    let server =
        server.and_then(|server| server.with_no_client_auth().with_single_cert(chain, key)).map_err(|error| {
            ConfigError::value("http.tls_key_file", format!("it does not go with http.tls_cert_file: {error}"))
        })?;
    Ok(Arc::new(server).into())
}

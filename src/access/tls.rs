//! The HTTP listener's certificate.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::ConfigError;

/// The PEM reader's own errors are not passed on: they can quote the key.
pub fn acceptor(files: [&[u8]; 2]) -> Result<TlsAcceptor, ConfigError> {
    let [chain, key] = files.map(|pem| pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem));
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| ConfigError::value("http.tls_cert_file", "it holds no PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| ConfigError::value("http.tls_key_file", "it holds no PEM private key without a passphrase"))?;
    let server = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).map_err(|error| {
        ConfigError::value("http.tls_key_file", format!("it does not go with http.tls_cert_file: {error}"))
    })?;
    Ok(Arc::new(server).into())
}

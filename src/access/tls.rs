//! The certificate of the listeners for HTTP and RESP.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::ConfigError;

pub const ALPN_HTTP_2: &[u8] = b"h2";
/// HTTP/2 comes first, because some gRPC clients offer HTTP/1.1 too, but cannot work over it.
const ALPN_PROTOCOLS: [&[u8]; 3] = [ALPN_HTTP_2, b"http/1.1", b"http/1.0"];

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that Redis's client uses")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The PEM reader's own errors are not passed on, because they can quote the key.
pub fn acceptor(chain_pem: &str, key_pem: &str) -> Result<TlsAcceptor, ConfigError> {
    let chain = match CertificateDer::pem_slice_iter(chain_pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => chain,
        _ => return Err(ConfigError::value("http.tls_cert_file", "it holds no PEM certificate")),
    };
    let Ok(key) = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()) else {
        return Err(ConfigError::value("http.tls_key_file", "it holds no PEM private key without a passphrase"));
    };
    let mismatch = |error: rustls::Error| {
        ConfigError::value("http.tls_key_file", format!("it does not go with http.tls_cert_file: {error}"))
    };
    let builder = ServerConfig::builder_with_provider(crypto_provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(mismatch)?;
    let mut server = builder.with_no_client_auth().with_single_cert(chain, key).map_err(mismatch)?;
    server.alpn_protocols = ALPN_PROTOCOLS.map(Vec::from).into();
    Ok(Arc::new(server).into())
}

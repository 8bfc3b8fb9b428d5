//! The TLS settings that clients and servers share.

use std::sync::Arc;

use anyhow::ensure;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};

/// The ALPN name of HTTP/2.
pub(crate) const HTTP2: &[u8] = b"h2";

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the one provider that kube and sqlx use too"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Parses a PEM file. The parser's errors are dropped, because they quote the file, which may hold a private key.
pub(crate) fn certificates(text: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "expected a certificate in PEM, which begins with -----BEGIN CERTIFICATE-----");
    Ok(found)
}

/// The settings of a client that trusts these certificate authorities.
pub(crate) fn client_config(authorities: Vec<CertificateDer<'static>>) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    ensure!(roots.add_parsable_certificates(authorities).0 > 0, "there is no certificate authority to trust");
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(config.with_root_certificates(roots).with_no_client_auth())
}

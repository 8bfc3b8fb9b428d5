//! Accepting TLS connections.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use futures::{Stream, StreamExt};
use rustls::{
    ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::grpc::{
    reload::Reloading,
    tls::{HTTP2, certificates, provider},
};

/// The ALPN name of HTTP/1.1, which the gateway's clients may speak.
const HTTP1: &[u8] = b"http/1.1";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONCURRENT_HANDSHAKES: usize = 4096;

/// Answers TLS handshakes with the certificate that its files currently hold.
pub struct Acceptor(Reloading<TlsAcceptor, 2>);

impl Acceptor {
    /// Loads the certificate and its key, and fails if they are unusable.
    pub fn new(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        Reloading::new([("MUSTER_TLS_CERT", certificate), ("MUSTER_TLS_KEY", key)], parse).map(Self)
    }

    /// Performs the handshakes concurrently, so that a stalled client delays no other. Failed connections are dropped.
    pub fn secure<S: AsyncRead + AsyncWrite + Unpin>(
        self,
        plain: impl Stream<Item = S>,
    ) -> impl Stream<Item = io::Result<TlsStream<S>>> {
        let handshake = move |connection| {
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.0.get().accept(connection));
            async move {
                let result = handshake.await.ok()?;
                result.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok()
            }
        };
        plain.map(handshake).buffer_unordered(MAX_CONCURRENT_HANDSHAKES).filter_map(std::future::ready).map(Ok)
    }
}

fn parse([chain, key]: [&str; 2]) -> anyhow::Result<TlsAcceptor> {
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| anyhow!("expected a private key in PEM, with no passphrase"))?;
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?.with_no_client_auth();
    let mut config = config.with_single_cert(chain, key).context("the key must be that of the first certificate")?;
    config.alpn_protocols = vec![HTTP2.to_vec(), HTTP1.to_vec()];
    Ok(Arc::new(config).into())
}

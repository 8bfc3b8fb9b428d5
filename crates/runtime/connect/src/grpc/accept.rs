//! The server's end.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use futures::{Stream, StreamExt};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::grpc::{HTTP2, provider, reload::Reloading};

const HANDSHAKE: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 4096;

/// Answers TLS handshakes with the certificate that is in its files now.
pub struct Acceptor(Reloading<TlsAcceptor, 2>);

impl Acceptor {
    /// Fails if the files cannot be used now.
    pub fn new(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        Reloading::new([("MUSTER_TLS_CERT", certificate), ("MUSTER_TLS_KEY", key)], parse).map(Self)
    }

    /// The connections whose handshakes succeed. One that stalls holds up no other.
    pub fn secure<S: AsyncRead + AsyncWrite + Unpin>(
        self,
        plain: impl Stream<Item = io::Result<S>>,
    ) -> impl Stream<Item = io::Result<TlsStream<S>>> {
        let handshake = move |connection: io::Result<S>| {
            let acceptor = self.0.get();
            async move {
                match connection {
                    Err(error) => Some(Err(error)),
                    Ok(connection) => {
                        let secured = tokio::time::timeout(HANDSHAKE, acceptor.accept(connection)).await.ok()?;
                        secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed")).ok().map(Ok)
                    }
                }
            }
        };
        plain.map(handshake).buffer_unordered(HANDSHAKES_AT_ONCE).filter_map(std::future::ready)
    }
}

/// The parser's own errors quote lines of the file, so none of them is passed on.
pub(crate) fn certificates(text: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "expected a certificate in PEM, which begins with -----BEGIN CERTIFICATE-----");
    Ok(found)
}

fn parse([chain, key]: [&str; 2]) -> anyhow::Result<TlsAcceptor> {
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| anyhow!("expected a private key in PEM, with no passphrase"))?;
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?.with_no_client_auth();
    let mut config = config.with_single_cert(chain, key).context("the key must be that of the first certificate")?;
    config.alpn_protocols = vec![HTTP2.to_vec()];
    Ok(Arc::new(config).into())
}

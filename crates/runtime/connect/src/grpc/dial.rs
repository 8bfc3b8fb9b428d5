//! Connecting to a gRPC service, with TLS and a bearer token if they are configured.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{anyhow, ensure};
use http::{HeaderValue, Uri, uri::Scheme};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tonic::transport::Endpoint;

use crate::grpc::{
    connection::Connection,
    reload::{Reloading, Source},
    tls::{HTTP2, certificates, client_config},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The header in which the gateway names the address of its client.
pub const CLIENT_ADDRESS_HEADER: &str = "muster-client-address";
/// The header for the gateway's own token. The header `authorization` has its client's.
pub const GATEWAY_TOKEN_HEADER: &str = "muster-gateway-authorization";

/// Parses the URL of a service.
pub fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let is_valid = |url: &Uri| {
        let has_scheme = matches!(url.scheme_str(), Some("http" | "https"));
        let has_host = url.host().is_some_and(|host| !host.is_empty());
        let is_only_host = url.authority().map(|authority| authority.as_str()) == url.host();
        has_scheme && has_host && (is_only_host || url.port_u16().is_some())
    };
    text.trim().parse().ok().filter(is_valid).ok_or("expected a URL such as http://127.0.0.1:7400, or one with https")
}

/// Parses the address at which people reach the gateway. The result has no slash at its end.
pub fn parse_public_url(text: &str) -> Result<String, &'static str> {
    let expected = "expected a URL with no path, such as https://muster.example";
    let url = parse_url(text).ok().filter(|url| url.path() == "/" && url.query().is_none()).ok_or(expected)?;
    Ok(url.to_string().trim_end_matches('/').to_lowercase())
}

/// A service's address, and the credentials for it. Each path is paired with the name of its setting, for error
/// messages.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    /// The service's URL. With `https`, the server's certificate must be valid for this host.
    pub url: Uri,
    /// Where to connect if nothing answers at `url`. The certificate must still be valid for the host of `url`.
    pub fallback: Option<Uri>,
    /// The certificate authorities to trust, in place of the system's.
    pub authorities: Option<(&'static str, PathBuf)>,
    /// The bearer token.
    pub token: Option<(&'static str, PathBuf)>,
}

fn bearer([token]: [&str; 1]) -> anyhow::Result<HeaderValue> {
    ensure!(!token.trim().is_empty(), "it is empty");
    let mut value: HeaderValue =
        format!("Bearer {}", token.trim()).parse().map_err(|_| anyhow!("expected a token on one line"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn connector_for(authorities: Vec<CertificateDer<'static>>) -> anyhow::Result<TlsConnector> {
    let mut config = client_config(authorities)?;
    config.alpn_protocols = vec![HTTP2.to_vec()];
    Ok(Arc::new(config).into())
}

/// Returns a connector that trusts the current certificate authorities.
type Trust = Box<dyn Fn() -> TlsConnector + Send + Sync>;

fn trust(authorities: Option<Source>) -> anyhow::Result<Trust> {
    Ok(match authorities {
        Some(source) => {
            let given = Reloading::new([source], |[text]| connector_for(certificates(text)?))?;
            Box::new(move || given.get())
        }
        None => {
            let system = connector_for(rustls_native_certs::load_native_certs().certs)?;
            Box::new(move || system.clone())
        }
    })
}

fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

async fn open(url: &Uri) -> io::Result<TcpStream> {
    let port = url.port_u16().unwrap_or(if url.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 });
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((host_of(url), port))).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

struct Dialer {
    url: Uri,
    fallback: Option<Uri>,
    trust: Option<Trust>,
}

impl Dialer {
    async fn dial(self: Arc<Self>) -> io::Result<TokioIo<Either<TcpStream, TlsStream<TcpStream>>>> {
        let stream = match (open(&self.url).await, &self.fallback) {
            (Err(first), Some(fallback)) => open(fallback).await.map_err(|_| first)?,
            (opened, _) => opened?,
        };
        let Some(trust) = &self.trust else { return Ok(TokioIo::new(Either::Left(stream))) };
        let name = ServerName::try_from(host_of(&self.url).to_owned()).map_err(io::Error::other)?;
        Ok(TokioIo::new(Either::Right(timeout(CONNECT_TIMEOUT, trust().connect(name, stream)).await??)))
    }
}

impl Destination {
    /// Reads the credentials, and returns a connection that is opened on first use and reopened after it breaks.
    /// `configure` sets its timeouts and windows.
    pub fn connection(self, configure: impl FnOnce(Endpoint) -> Endpoint) -> anyhow::Result<Connection> {
        self.connection_with_token_in("authorization", configure)
    }

    /// A [`connection`](Self::connection) that sends its token in another header.
    pub fn connection_with_token_in(
        self,
        token_header: &'static str,
        configure: impl FnOnce(Endpoint) -> Endpoint,
    ) -> anyhow::Result<Connection> {
        let Self { url, fallback, authorities, token } = self;
        let is_secure = url.scheme() == Some(&Scheme::HTTPS);
        if let Some((setting, _)) = authorities.as_ref().filter(|_| !is_secure) {
            return Err(anyhow!("{setting} is set, so the URL must begin with https://, and {url} does not"));
        }
        let token = token.map(|source| Reloading::new([source], bearer)).transpose()?.map(Arc::new);
        // `Dialer` handles TLS. With an `http` URL here, tonic does not try to as well.
        let endpoint = Endpoint::from_static("http://unused").origin(url.clone());
        let trust = is_secure.then(|| trust(authorities)).transpose()?;
        let dialer = Arc::new(Dialer { url, fallback, trust });
        let channel =
            configure(endpoint).connect_with_connector_lazy(tower::service_fn(move |_| dialer.clone().dial()));
        Ok(Connection { channel, token, token_header })
    }
}

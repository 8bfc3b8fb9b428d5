//! The client's end.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{anyhow, ensure};
use http::{Uri, uri::Scheme};
use hyper_util::rt::TokioIo;
use muster_telemetry::trace;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tracing::Span;

use crate::grpc::{
    HTTP2,
    accept::certificates,
    provider,
    reload::{Reloading, Source},
};

const CONNECTING: Duration = Duration::from_secs(3);

/// Reads the URL of a service.
pub fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let url = text.trim().parse::<Uri>().ok();
    let has_valid_port = |url: &Uri| url.port_u16().is_some() || url.authority().map(|a| a.as_str()) == url.host();
    url.filter(|url| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    })
    .filter(has_valid_port)
    .ok_or("expected a URL such as http://127.0.0.1:7400, or one with https")
}

/// A service, and how to be known to it. Each file comes with the name of the setting that gave it.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    /// With `https`, its certificate must be for this host.
    pub url: Uri,
    /// Where to connect if nothing answers at `url`. The certificate must still be for that.
    pub fallback: Option<Uri>,
    /// The authorities to trust. With none, the system's.
    pub authorities: Option<(&'static str, PathBuf)>,
    /// The bearer token.
    pub token: Option<(&'static str, PathBuf)>,
}

/// What a generated client is made from.
pub type Connection = InterceptedService<Channel, Credentials>;

/// Puts the token, and the current span's trace context, on a call.
#[derive(Clone)]
pub struct Credentials(Option<Arc<Reloading<AsciiMetadataValue, 1>>>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let parent = trace::traceparent(&Span::current());
        if let Some(value) = parent.parse().ok().filter(|_| !parent.is_empty()) {
            request.metadata_mut().insert(trace::HEADER, value);
        }
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", token.get());
        }
        Ok(request)
    }
}

fn bearer([token]: [&str; 1]) -> anyhow::Result<AsciiMetadataValue> {
    ensure!(!token.trim().is_empty(), "it is empty");
    let mut value: AsciiMetadataValue =
        format!("Bearer {}", token.trim()).parse().map_err(|_| anyhow!("expected a token on one line"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn trusting(authorities: Vec<CertificateDer<'static>>) -> anyhow::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    ensure!(roots.add_parsable_certificates(authorities).0 > 0, "there is no certificate authority to trust");
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![HTTP2.to_vec()];
    Ok(Arc::new(config).into())
}

type Trust = Box<dyn Fn() -> TlsConnector + Send + Sync>;

fn trust(authorities: Option<Source>) -> anyhow::Result<Trust> {
    Ok(match authorities {
        Some(source) => {
            let given = Reloading::new([source], |[text]| trusting(certificates(text)?))?;
            Box::new(move || given.get())
        }
        None => {
            let system = trusting(rustls_native_certs::load_native_certs().certs)?;
            Box::new(move || system.clone())
        }
    })
}

fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

async fn open(url: &Uri) -> io::Result<TcpStream> {
    let port = url.port_u16().unwrap_or(if url.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 });
    let stream = timeout(CONNECTING, TcpStream::connect((host_of(url), port))).await??;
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
        Ok(TokioIo::new(Either::Right(timeout(CONNECTING, trust().connect(name, stream)).await??)))
    }
}

impl Destination {
    /// Reads the files. It connects on first use, and again whenever it must.
    pub fn connection(self, tune: impl FnOnce(Endpoint) -> Endpoint) -> anyhow::Result<Connection> {
        let Self { url, fallback, authorities, token } = self;
        let is_secure = url.scheme() == Some(&Scheme::HTTPS);
        if let Some((setting, _)) = authorities.as_ref().filter(|_| !is_secure) {
            return Err(anyhow!("{setting} is set, so the URL must begin with https://, and {url} does not"));
        }
        let token = token.map(|source| Reloading::new([source], bearer)).transpose()?.map(Arc::new);
        // The dialer does the TLS, so tonic must not think that it has to.
        let endpoint = Endpoint::from_static("http://unused").origin(url.clone());
        let dialer = Arc::new(Dialer { trust: is_secure.then(|| trust(authorities)).transpose()?, url, fallback });
        let channel = tune(endpoint).connect_with_connector_lazy(tower::service_fn(move |_| dialer.clone().dial()));
        Ok(InterceptedService::new(channel, Credentials(token)))
    }
}

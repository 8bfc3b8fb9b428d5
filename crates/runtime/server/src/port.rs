//! A service's main port: its settings, TLS, HTTP/2, health checks and reflection.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use axum::serve::Listener as _;
use futures::{FutureExt, StreamExt, stream};
use http::{Extensions, Request, Response};
use muster_connect::grpc::Acceptor;
use tonic::{
    body::Body,
    service::Routes,
    transport::{
        Server,
        server::{TcpConnectInfo, TlsConnectInfo},
    },
};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::Service;

use crate::{listener::Listener, process::Process, readiness::Readiness, reflection::Reflection};

/// Where the API is served.
#[derive(Clone, Debug, clap::Args)]
pub struct GrpcSettings<const PORT: u16> {
    /// The address to serve on
    #[arg(long, env = "MUSTER_LISTEN", default_value = format!("127.0.0.1:{PORT}"))]
    pub listen: SocketAddr,
    /// The most calls and streams open at once
    #[arg(long, env = "MUSTER_MAX_OPEN_CALLS", default_value = "10000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_open_calls: u32,
    /// The certificate chain, in PEM. It is read again when it changes [default: no TLS]
    #[arg(long, env = "MUSTER_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "MUSTER_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl<const PORT: u16> GrpcSettings<PORT> {
    /// Whether the port speaks TLS.
    pub fn has_tls(&self) -> bool {
        self.tls_cert.is_some()
    }
}

/// Health checks and reflection need no right, so their requests must be small.
const UNPRIVILEGED_REQUEST_BYTES: usize = 4 << 10;

/// h2 allows one unread small message for each 512 bytes of a connection's window, so this leaves room for two per
/// call.
const WINDOW_PER_CALL: u32 = 1024;

/// The versions of HTTP that a port speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocols {
    /// Only HTTP/2, which gRPC needs.
    Http2,
    /// HTTP/1.1 too, for browsers and curl.
    Http1And2,
}

/// A bound port.
pub struct Port {
    listener: Listener,
    pub(crate) max_open_calls: u32,
    acceptor: Option<Acceptor>,
}

impl Port {
    /// Binds the port. `takes_tokens` says whether callers send tokens to it.
    pub async fn bind<const PORT: u16>(settings: &GrpcSettings<PORT>, takes_tokens: bool) -> anyhow::Result<Self> {
        let tls_files = settings.tls_cert.clone().zip(settings.tls_key.clone());
        let acceptor = tls_files.map(|(chain, key)| Acceptor::new(chain, key)).transpose()?;
        if acceptor.is_none() && takes_tokens && !settings.listen.ip().is_loopback() {
            tracing::warn!(
                "callers' tokens arrive unencrypted; set MUSTER_TLS_CERT and MUSTER_TLS_KEY, unless a mesh encrypts them"
            );
        }
        let listener = Listener::grpc(settings.listen).await?;
        Ok(Self { listener, max_open_calls: settings.max_open_calls, acceptor })
    }

    /// Answers requests with `service`, as a task of `process`.
    pub fn serve<S>(self, service: S, protocols: Protocols, process: &mut Process) -> anyhow::Result<()>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + 'static,
    {
        tracing::info!(address = %self.listener.local_addr()?, "listening");
        let server = Server::builder()
            .accept_http1(protocols == Protocols::Http1And2)
            // h2 treats a burst of small or cancelled requests as an attack, and closes the connection. A server that
            // stalls for a moment sees exactly such a burst, so both limits are raised to cover all open calls.
            .initial_connection_window_size((self.max_open_calls * WINDOW_PER_CALL).max(1 << 20))
            .http2_max_pending_accept_reset_streams(Some(self.max_open_calls as usize))
            .http2_keepalive_interval(Some(Duration::from_secs(20)))
            .http2_keepalive_timeout(Some(Duration::from_secs(20)))
            // Above `max_open_calls`, because `CallPolicy` rejects excess calls with a reason, while this limit would
            // queue them silently.
            .max_concurrent_streams(self.max_open_calls + 100);
        let accept = async |mut listener: Listener| Some((listener.accept().await.0, listener));
        let connections = stream::unfold(self.listener, accept);
        let shutdown = process.shutdown().cancelled_owned();
        let server = match self.acceptor {
            Some(acceptor) => {
                server.serve_with_incoming_shutdown(service, acceptor.secure(connections), shutdown).boxed()
            }
            None => server.serve_with_incoming_shutdown(service, connections.map(io::Result::Ok), shutdown).boxed(),
        };
        process.spawn("server", async move { Ok(server.await?) });
        Ok(())
    }
}

/// The address of whoever sent a request to a [`Port`].
pub fn peer_of(extensions: &Extensions) -> Option<IpAddr> {
    let secure = extensions.get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
    Some(secure.or(extensions.get::<TcpConnectInfo>())?.remote_addr()?.ip().to_canonical())
}

/// Health checks and reflection, for the gRPC services with these names.
pub fn health_and_reflection(services: &[&'static str], process: &mut Process) -> Routes {
    let v1 = Reflection::new(services, |builder| {
        Ok(builder.build_v1()?.max_decoding_message_size(UNPRIVILEGED_REQUEST_BYTES))
    });
    let v1alpha = Reflection::new(services, |builder| {
        Ok(builder.build_v1alpha()?.max_decoding_message_size(UNPRIVILEGED_REQUEST_BYTES))
    });
    let (reporter, health) = tonic_health::server::health_reporter();
    process.spawn_until_shutdown("health reporter", report_health(reporter, services.to_vec(), process.readiness()));
    Routes::new(health.max_decoding_message_size(UNPRIVILEGED_REQUEST_BYTES)).add_service(v1).add_service(v1alpha)
}

async fn report_health(reporter: HealthReporter, services: Vec<&str>, readiness: Readiness) -> anyhow::Result<()> {
    let mut states = readiness.subscribe();
    loop {
        let ready = states.borrow_and_update().unready_reason.is_none();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in [""].iter().chain(&services) {
            reporter.set_service_status(service, status).await;
        }
        states.changed().await?;
    }
}

//! Serving one gRPC service with health, reflection, keepalives and the per-call rules.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use futures::{FutureExt, stream};
use muster_auth::Gate;
use muster_connect::grpc::Acceptor;
use tonic::{body::Body, server::NamedService, transport::Server};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::Service;

use crate::{Process, Readiness, call::CallLayer, listener::Listener, reflection::Reflection};

/// Where gRPC is served.
#[derive(Clone, Debug, clap::Args)]
pub struct GrpcSettings<const PORT: u16> {
    /// gRPC address
    #[arg(long, env = "MUSTER_LISTEN", default_value = format!("127.0.0.1:{PORT}"))]
    pub listen: SocketAddr,
    /// The most calls and streams open at once
    #[arg(long, env = "MUSTER_MAX_OPEN_CALLS", default_value = "10000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_open_calls: u32,
    /// The certificate chain, in PEM. It is read again when it changes [default: no TLS]
    #[arg(long, env = "MUSTER_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "MUSTER_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

/// Health and reflection need no right, so they get little memory.
const FREE_REQUEST_BYTES: usize = 4 << 10;

/// h2 allows one unread small message for each 512 bytes of a connection's window.
const WINDOW_PER_CALL: u32 = 1024;

/// Any of tonic's generated servers.
pub trait GrpcService:
    Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>
    + NamedService
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> GrpcService for S where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>
        + NamedService
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// A bound gRPC port.
pub struct Grpc {
    listener: Listener,
    max_open_calls: u32,
    acceptor: Option<Acceptor>,
    gate: Arc<Gate>,
}

impl Grpc {
    /// Binds the port.
    pub async fn bind<const PORT: u16>(settings: &GrpcSettings<PORT>, gate: Arc<Gate>) -> anyhow::Result<Self> {
        let acceptor = settings
            .tls_cert
            .clone()
            .zip(settings.tls_key.clone())
            .map(|(chain, key)| Acceptor::new(chain, key))
            .transpose()?;
        if acceptor.is_none() && gate.takes_tokens() && !settings.listen.ip().is_loopback() {
            tracing::warn!(
                "callers' tokens arrive unencrypted; set MUSTER_TLS_CERT and MUSTER_TLS_KEY, unless a mesh encrypts them"
            );
        }
        Ok(Self {
            listener: Listener::grpc(settings.listen).await?,
            max_open_calls: settings.max_open_calls,
            acceptor,
            gate,
        })
    }

    /// Serves `service` as a task of `process`.
    pub fn serve<S: GrpcService>(self, service: S, process: &mut Process) -> anyhow::Result<()> {
        let v1 = Reflection::new(S::NAME, |it| Ok(it.build_v1()?.max_decoding_message_size(FREE_REQUEST_BYTES)));
        let v1alpha =
            Reflection::new(S::NAME, |it| Ok(it.build_v1alpha()?.max_decoding_message_size(FREE_REQUEST_BYTES)));
        let (reporter, health) = tonic_health::server::health_reporter();
        process.spawn_until_shutdown("health reporter", report_health(reporter, S::NAME, process.readiness()));

        tracing::info!(service = S::NAME, address = %self.listener.address()?, "listening");
        let server = Server::builder()
            // h2 takes a burst of small requests, or of cancelled ones, for an attack, and closes the whole connection.
            // A process that was slow for a moment finds just such a burst. So both allowances cover all open calls.
            .initial_connection_window_size((self.max_open_calls * WINDOW_PER_CALL).max(1 << 20))
            .http2_max_pending_accept_reset_streams(Some(self.max_open_calls as usize))
            .http2_keepalive_interval(Some(Duration::from_secs(20)))
            .http2_keepalive_timeout(Some(Duration::from_secs(20)))
            // The call layer refuses with a reason, where a limit here would queue calls in silence.
            .max_concurrent_streams(self.max_open_calls + 100)
            .layer(CallLayer::new(self.max_open_calls, self.gate, process.shutdown()))
            .add_service(service)
            .add_service(health.max_decoding_message_size(FREE_REQUEST_BYTES))
            .add_service(v1)
            .add_service(v1alpha);
        let accept = async |mut listener: Listener| Some((Ok(listener.next().await.0), listener));
        let (plain, shutdown) = (stream::unfold(self.listener, accept), process.shutdown().cancelled_owned());
        let server = match self.acceptor {
            Some(acceptor) => server.serve_with_incoming_shutdown(acceptor.secure(plain), shutdown).boxed(),
            None => server.serve_with_incoming_shutdown(plain, shutdown).boxed(),
        };
        process.spawn("gRPC server", async move { Ok(server.await?) });
        Ok(())
    }
}

async fn report_health(reporter: HealthReporter, service: &str, readiness: Readiness) -> anyhow::Result<()> {
    let mut states = readiness.subscribe();
    loop {
        let ready = states.borrow_and_update().problem.is_none();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        reporter.set_service_status("", status).await;
        reporter.set_service_status(service, status).await;
        states.changed().await?;
    }
}

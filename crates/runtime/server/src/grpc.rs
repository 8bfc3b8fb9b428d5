//! Serving one gRPC service, together with health checks and reflection.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::serve::Listener as _;
use futures::{FutureExt, StreamExt, stream};
use muster_auth::Gate;
use muster_connect::grpc::Acceptor;
use tonic::{service::Routes, transport::Server};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    call::CallPolicy, listener::Listener, process::Process, readiness::Readiness, reflection::Reflection,
    service::GrpcService,
};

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
    /// The certificate's private key, in PEM
    #[arg(long, env = "MUSTER_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

/// Health checks and reflection need no right, so their requests must be small.
const UNPRIVILEGED_REQUEST_BYTES: usize = 4 << 10;

/// h2 allows one unread small message for each 512 bytes of a connection's window, so this leaves room for two per
/// call.
const WINDOW_PER_CALL: u32 = 1024;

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
        let tls_files = settings.tls_cert.clone().zip(settings.tls_key.clone());
        let acceptor = tls_files.map(|(chain, key)| Acceptor::new(chain, key)).transpose()?;
        if acceptor.is_none() && gate.takes_tokens() && !settings.listen.ip().is_loopback() {
            tracing::warn!(
                "callers' tokens arrive unencrypted; set MUSTER_TLS_CERT and MUSTER_TLS_KEY, unless a mesh encrypts them"
            );
        }
        let listener = Listener::grpc(settings.listen).await?;
        Ok(Self { listener, max_open_calls: settings.max_open_calls, acceptor, gate })
    }

    /// Serves `service` as a task of `process`.
    pub fn serve<S: GrpcService>(self, service: S, process: &mut Process) -> anyhow::Result<()> {
        let v1 = Reflection::new(S::NAME, |builder| {
            Ok(builder.build_v1()?.max_decoding_message_size(UNPRIVILEGED_REQUEST_BYTES))
        });
        let v1alpha = Reflection::new(S::NAME, |builder| {
            Ok(builder.build_v1alpha()?.max_decoding_message_size(UNPRIVILEGED_REQUEST_BYTES))
        });
        let (reporter, health) = tonic_health::server::health_reporter();
        process.spawn_until_shutdown("health reporter", report_health(reporter, S::NAME, process.readiness()));

        tracing::info!(service = S::NAME, address = %self.listener.local_addr()?, "listening");
        let policy = Arc::new(CallPolicy::new(self.max_open_calls, self.gate, process.shutdown()));
        let apply_policy = move |routes: Routes| {
            let policy = policy.clone();
            tower::service_fn(move |request| policy.apply(routes.clone(), request))
        };
        let server = Server::builder()
            // h2 treats a burst of small or cancelled requests as an attack, and closes the connection. A server that
            // stalls for a moment sees exactly such a burst, so both limits are raised to cover all open calls.
            .initial_connection_window_size((self.max_open_calls * WINDOW_PER_CALL).max(1 << 20))
            .http2_max_pending_accept_reset_streams(Some(self.max_open_calls as usize))
            .http2_keepalive_interval(Some(Duration::from_secs(20)))
            .http2_keepalive_timeout(Some(Duration::from_secs(20)))
            // Above `max_open_calls`, because `CallPolicy` rejects excess calls with a reason, while this limit would
            // queue them silently.
            .max_concurrent_streams(self.max_open_calls + 100)
            .layer(tower::layer::layer_fn(apply_policy))
            .add_service(service)
            .add_service(health.max_decoding_message_size(UNPRIVILEGED_REQUEST_BYTES))
            .add_service(v1)
            .add_service(v1alpha);
        let accept = async |mut listener: Listener| Some((listener.accept().await.0, listener));
        let connections = stream::unfold(self.listener, accept);
        let shutdown = process.shutdown().cancelled_owned();
        let server = match self.acceptor {
            Some(acceptor) => server.serve_with_incoming_shutdown(acceptor.secure(connections), shutdown).boxed(),
            None => server.serve_with_incoming_shutdown(connections.map(io::Result::Ok), shutdown).boxed(),
        };
        process.spawn("gRPC server", async move { Ok(server.await?) });
        Ok(())
    }
}

async fn report_health(reporter: HealthReporter, service: &str, readiness: Readiness) -> anyhow::Result<()> {
    let mut states = readiness.subscribe();
    loop {
        let ready = states.borrow_and_update().unready_reason.is_none();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        reporter.set_service_status("", status).await;
        reporter.set_service_status(service, status).await;
        states.changed().await?;
    }
}

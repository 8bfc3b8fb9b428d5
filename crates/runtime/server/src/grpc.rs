//! Serving one gRPC service behind a gate.

use std::sync::Arc;

use muster_auth::Gate;

use crate::{
    call::CallPolicy,
    port::{GrpcSettings, Port, Protocols, health_and_reflection},
    process::Process,
    service::GrpcService,
};

/// A bound gRPC port.
pub struct Grpc {
    port: Port,
    gate: Arc<Gate>,
}

impl Grpc {
    /// Binds the port.
    pub async fn bind<const PORT: u16>(settings: &GrpcSettings<PORT>, gate: Arc<Gate>) -> anyhow::Result<Self> {
        Ok(Self { port: Port::bind(settings, gate.takes_tokens()).await?, gate })
    }

    /// Serves `service` as a task of `process`.
    pub fn serve<S: GrpcService>(self, service: S, process: &mut Process) -> anyhow::Result<()> {
        let routes = health_and_reflection(&[S::NAME], process).add_service(service).prepare();
        let policy = Arc::new(CallPolicy::new(self.port.max_open_calls, self.gate, process.shutdown()));
        let with_policy = tower::service_fn(move |request| policy.apply(routes.clone(), request));
        self.port.serve(with_policy, Protocols::Http2, process)
    }
}

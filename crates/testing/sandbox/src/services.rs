//! Muster's own services, each as a process.

use std::path::PathBuf;

use crate::{
    control_plane::PROXY_VARIABLES,
    port::{Port, http_get},
    program::Program,
    sandbox::Sandbox,
};

/// One of the services that keep records, in the order of their default admin ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs, reason = "each is the name of a service")]
pub enum Service {
    StateStore,
    WorkerRegistry,
    BuildTracker,
    MachineHealth,
    KubeWatcher,
    Findings,
}

impl Service {
    /// The five that are needed. The findings service is optional.
    pub const ALL: [Self; 5] =
        [Self::StateStore, Self::WorkerRegistry, Self::BuildTracker, Self::MachineHealth, Self::KubeWatcher];

    /// Those five, and then the findings service.
    pub fn with_findings() -> impl DoubleEndedIterator<Item = Self> {
        Self::ALL.into_iter().chain([Self::Findings])
    }

    /// The default gRPC port, if the service has an API.
    fn grpc_port(self) -> Option<u16> {
        match self {
            Self::KubeWatcher => None,
            Self::Findings => Some(7404),
            _ => Some(7400 + self as u16),
        }
    }
}

/// What the services of one sandbox are connected to.
#[derive(Clone)]
pub struct Wiring {
    /// The sandbox.
    pub sandbox: Sandbox,
    /// The `muster` binary.
    pub binary: PathBuf,
    /// For the state-store.
    pub database_url: String,
    /// The kubeconfig of the sandbox's own cluster. With `None` the user's own settings apply.
    pub kubeconfig: Option<PathBuf>,
    /// True for people: the default ports where they are free, and their `MUSTER_*` variables apply.
    pub interactive: bool,
}

/// One process of a service.
pub struct Replica {
    /// The name that `muster serve` takes.
    pub name: &'static str,
    /// The process.
    pub program: Program,
    /// Its gRPC port. The kube-watcher does not use it.
    pub grpc: Port,
    /// Its port for probes and metrics.
    pub admin: Port,
}

impl Wiring {
    /// A replica that has not been started. `store` is the state-store that it talks to, unless it is one itself.
    pub fn replica(&self, service: Service, store: Option<&Replica>) -> anyhow::Result<Replica> {
        let port = |usual: Option<u16>| Port::preferring(usual.filter(|_| self.interactive));
        let mut replica = self.serving(service.into(), port(service.grpc_port())?, port(Some(7410 + service as u16))?);
        let command = &mut replica.program.command;
        // Short, so that a service that was killed is soon back at work.
        command.env("MUSTER_LEASE_DURATION", "3s");
        match store {
            Some(store) => command.env("MUSTER_STORE", store.grpc.url()),
            None => command.env("DATABASE_URL", &self.database_url),
        };
        Ok(replica)
    }

    /// A gateway that has not been started, in front of the domain services among `replicas`.
    pub fn gateway(&self, replicas: &[Replica]) -> anyhow::Result<Replica> {
        let port = |usual| Port::preferring(self.interactive.then_some(usual));
        let mut gateway = self.serving("gateway", port(7480)?, port(7416)?);
        gateway.program.command.env("MUSTER_FINDINGS_URL", "none");
        for replica in replicas {
            let variable = match replica.name {
                "worker-registry" => "MUSTER_WORKERS_URL",
                "build-tracker" => "MUSTER_BUILDS_URL",
                "machine-health" => "MUSTER_MACHINES_URL",
                "findings" => "MUSTER_FINDINGS_URL",
                _ => continue,
            };
            gateway.program.command.env(variable, replica.grpc.url());
        }
        Ok(gateway)
    }

    /// The process `muster serve NAME`, with no authentication.
    fn serving(&self, name: &'static str, grpc: Port, admin: Port) -> Replica {
        let log_name = if self.interactive { name.to_owned() } else { format!("{name}-{}", admin.address().port()) };
        let mut program = Program::new(&self.sandbox, &log_name, &self.binary);
        program.hide_variables(&[
            "PG",
            "DATABASE_URL",
            "MUSTER_MIGRAT",
            "MUSTER_TLS_",
            "MUSTER_TOKEN_FILE",
            "MUSTER_STORE_",
        ]);
        if !self.interactive {
            program.hide_variables(&["MUSTER_", "OTEL_", "KUBE"]);
        }
        if let Some(kubeconfig) = &self.kubeconfig {
            program.hide_variables(&[&PROXY_VARIABLES[..], &["MUSTER_CONTEXT"]].concat());
            program.command.env("KUBECONFIG", kubeconfig);
        }

        let command = program.command.args(["serve", name]).env("MUSTER_AUTH", "none");
        command.env("MUSTER_LISTEN", grpc.to_string()).env("MUSTER_ADMIN_LISTEN", admin.to_string());
        Replica { name, program, grpc, admin }
    }

    /// One replica of each service, in the order of [`Service::with_findings`]. None has been started.
    pub fn replicas(&self) -> anyhow::Result<Vec<Replica>> {
        let store = self.replica(Service::StateStore, None)?;
        let others: Vec<_> =
            Service::with_findings().skip(1).map(|service| self.replica(service, Some(&store))).collect();
        [Ok(store)].into_iter().chain(others).collect()
    }
}

impl Replica {
    /// Waits until `/readyz` says that it is ready.
    pub async fn ready(&mut self) -> anyhow::Result<()> {
        let admin = self.admin.address();
        self.program.wait_until(async || http_get(admin, "/readyz").await.is_some_and(|(code, _)| code == 200)).await
    }
}

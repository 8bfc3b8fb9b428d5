//! The worker-registry: one true record for every worker, whichever of record, pod and registration comes first.
//!
//! `rules` is the lifecycle, `domain` says what the rules read, `effects` is all that touches Kubernetes, and `api`
//! has the handlers. It may depend on the shared crates, and on no other service.

mod api;
mod domain;
mod effects;
mod metrics;
mod rules;

use muster_api::{
    limits::PUBLIC_MESSAGE_BYTES,
    v1::{
        Selection,
        worker_registry_server::{WorkerRegistry, WorkerRegistryServer},
    },
};
use muster_domain_service::{ManagedScope, Service, kinds_of};
use muster_filter::Selector;
use muster_model::{
    Domain, Scope,
    kinds::{ApiService, Workers},
};

use crate::{
    api::{Api, Heartbeats, PoolQueues},
    domain::WorkerDomain,
};

/// The service's name, which is also that of its lease.
pub const NAME: &str = ApiService::Workers.name();

/// Settings of the worker-registry.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// Track only the pods that match this label selector [default: all]
    #[arg(long, env = "MUSTER_WORKER_SELECTOR", default_value = "", hide_default_value = true)]
    worker_selector: Selector,
    #[command(flatten)]
    service: muster_domain_service::Settings<7401, 7411>,
}

/// Its rules with the default settings, which track everything and manage nothing.
pub fn rules() -> impl Domain {
    WorkerDomain::default()
}

/// The kinds of entry that it writes.
pub fn kinds() -> Vec<&'static str> {
    kinds_of(&rules())
}

/// Runs the worker-registry until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (service, api) = assemble(&settings, ManagedScope::new(&settings.service).await?);
    service
        .serve(&settings.service, WorkerRegistryServer::new(api).max_decoding_message_size(PUBLIC_MESSAGE_BYTES))
        .await
}

/// Its reconciler and its API, with no process around them.
pub fn assemble(settings: &Settings, managed_scope: ManagedScope) -> (Service, impl WorkerRegistry + use<>) {
    let domain = WorkerDomain {
        scope: Scope(settings.worker_selector.clone()),
        managed_namespaces: managed_scope.namespaces().to_vec(),
    };
    let mut service = Service::new(NAME, &settings.service, &managed_scope, domain, effects::perform);
    service
        .report_selectors(Selection { worker_selector: settings.worker_selector.to_string(), ..Selection::default() });
    metrics::add_to(&mut service);
    let workers = service.reader().records::<Workers>();
    let heartbeats = Heartbeats::new(workers.store().clone(), managed_scope.clone());
    let api = Api {
        reader: service.reader().clone(),
        heartbeats,
        queues: PoolQueues::default(),
        workers,
        pools: service.reader().records(),
        rollouts: service.reader().records(),
        managed_scope,
    };
    (service, api)
}

//! The machine-health service: a true record and a health verdict for every machine, a gate for a cluster's bootstrap,
//! and sets of machines on leased bare-metal hosts.
//!
//! `rules` is the lifecycle, `domain` says what the rules read, `effects` is all that touches Kubernetes, and `api`
//! has the handlers. It may depend on the shared crates, and on no other service.

mod api;
mod domain;
mod effects;
mod fleet_id;
mod metrics;
mod rules;

use std::time::Duration;

use muster_api::{
    limits::PUBLIC_MESSAGE_BYTES,
    v1::{
        Selection,
        machine_health_server::{MachineHealth, MachineHealthServer},
    },
};
use muster_domain_service::{ManagedScope, Service, kinds_of};
use muster_filter::Selector;
use muster_model::{Domain, Scope, kinds::ApiService};
use muster_text::{parse_duration_between, show_duration};

use crate::{api::Api, domain::MachineDomain, rules::fleet::BootstrapCriteria};

/// The service's name, which is also that of its lease.
pub const NAME: &str = ApiService::Machines.name();

/// Settings of the machine-health.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// Track only the Machines, and the Nodes with none, that match this label selector [default: all]
    #[arg(long, env = "MUSTER_MACHINE_SELECTOR", default_value = "", hide_default_value = true)]
    machine_selector: Selector,
    /// How many machines must be running for a fleet to be Available, if it expects more than one
    #[arg(long, env = "MUSTER_BOOTSTRAP_MINIMUM", default_value_t = BootstrapCriteria::default().minimum)]
    bootstrap_minimum: u16,
    /// How long after its first set was created a fleet that is not Available becomes Degraded
    #[arg(long, env = "MUSTER_BOOTSTRAP_GRACE", default_value = show_duration(BootstrapCriteria::default().grace))]
    #[arg(value_parser = |text: &str| parse_duration_between(text, Duration::ZERO, Duration::from_secs(86_400)))]
    bootstrap_grace: Duration,
    #[command(flatten)]
    service: muster_domain_service::Settings<7403, 7413>,
}

/// Its rules with the default settings, which track everything and manage nothing.
pub fn rules() -> impl Domain {
    MachineDomain::default()
}

/// The kinds of entry that it writes.
pub fn kinds() -> Vec<&'static str> {
    kinds_of(&rules())
}

/// Runs the machine-health until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (service, api) = assemble(&settings, ManagedScope::new(&settings.service).await?);
    service
        .serve(&settings.service, MachineHealthServer::new(api).max_decoding_message_size(PUBLIC_MESSAGE_BYTES))
        .await
}

/// Its reconciler and its API, with no process around them.
pub fn assemble(settings: &Settings, managed_scope: ManagedScope) -> (Service, impl MachineHealth + use<>) {
    let domain = MachineDomain {
        scope: Scope(settings.machine_selector.clone()),
        managed_namespaces: managed_scope.namespaces().to_vec(),
        bootstrap: BootstrapCriteria { minimum: settings.bootstrap_minimum, grace: settings.bootstrap_grace },
    };
    let mut service = Service::new(NAME, &settings.service, &managed_scope, domain, effects::perform);
    service.report_selectors(Selection {
        machine_selector: settings.machine_selector.to_string(),
        ..Selection::default()
    });
    metrics::add_to(&mut service);
    let api = Api {
        reader: service.reader().clone(),
        machines: service.reader().records(),
        hosts: service.reader().records(),
        sets: service.reader().records(),
        policies: service.reader().records(),
        fleets: service.reader().records(),
        managed_scope,
    };
    (service, api)
}

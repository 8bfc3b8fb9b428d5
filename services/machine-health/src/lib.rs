//! The machine-health service: a true record and a health verdict for every machine.
//!
//! `rules` is the lifecycle, `domain` says what the rules read, and `api` serves the records. It may depend on the
//! shared crates, and on no other service.

mod api;
mod domain;
mod record;
mod rules;

use muster_api::{limits::PUBLIC_MESSAGE_BYTES, v1::machine_health_server::MachineHealthServer};
use muster_domain_service::{Service, no_effects};
use muster_filter::Selector;
use muster_model::Scope;

use crate::{api::Api, domain::MachineDomain};

/// The service's name, which is also that of its lease.
pub const NAME: &str = "machine-health";

/// Settings of the machine-health.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// Track only the Nodes that match this label selector [default: all]
    #[arg(long, env = "MUSTER_MACHINE_SELECTOR", default_value = "", hide_default_value = true)]
    machine_selector: Selector,
    #[command(flatten)]
    service: muster_domain_service::Settings<7403, 7413>,
}

/// Runs the machine-health until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let domain = MachineDomain { scope: Scope(settings.machine_selector) };
    let service = Service::start(NAME, &settings.service, domain, no_effects()).await?;
    let api = MachineHealthServer::new(Api { machines: service.records() });
    service.serve(api.max_decoding_message_size(PUBLIC_MESSAGE_BYTES)).await
}

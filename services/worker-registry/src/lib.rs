//! The worker-registry: one true record for every pod of a Deployment or StatefulSet.
//!
//! `rules` is the lifecycle, `domain` says what the rules read, and `api` serves the records. It may depend on the
//! shared crates, and on no other service.

mod api;
mod domain;
mod record;
mod rules;

use muster_api::{limits::PUBLIC_MESSAGE_BYTES, v1::worker_registry_server::WorkerRegistryServer};
use muster_domain_service::{Service, no_effects};
use muster_filter::Selector;
use muster_model::Scope;

use crate::{api::Api, domain::WorkerDomain};

/// The service's name, which is also that of its lease.
pub const NAME: &str = "worker-registry";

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

/// Runs the worker-registry until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let domain = WorkerDomain { scope: Scope(settings.worker_selector) };
    let service = Service::start(NAME, &settings.service, domain, no_effects()).await?;
    let api = WorkerRegistryServer::new(Api { workers: service.records() });
    service.serve(api.max_decoding_message_size(PUBLIC_MESSAGE_BYTES)).await
}

//! The build-tracker: the true outcome of every Job.
//!
//! `rules` is the lifecycle, `domain` says what the rules read, and `api` serves the records. It may depend on the
//! shared crates, and on no other service.

mod api;
mod domain;
mod record;
mod rules;

use muster_api::{limits::PUBLIC_MESSAGE_BYTES, v1::build_tracker_server::BuildTrackerServer};
use muster_domain_service::{Service, no_effects};
use muster_filter::Selector;
use muster_model::Scope;

use crate::{api::Api, domain::BuildDomain};

/// The service's name, which is also that of its lease.
pub const NAME: &str = "build-tracker";

/// Settings of the build-tracker.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// Track only the Jobs that match this label selector [default: all]
    #[arg(long, env = "MUSTER_BUILD_SELECTOR", default_value = "", hide_default_value = true)]
    build_selector: Selector,
    #[command(flatten)]
    service: muster_domain_service::Settings<7402, 7412>,
}

/// Runs the build-tracker until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let domain = BuildDomain { scope: Scope(settings.build_selector) };
    let service = Service::start(NAME, &settings.service, domain, no_effects()).await?;
    let api = BuildTrackerServer::new(Api { builds: service.records() });
    service.serve(api.max_decoding_message_size(PUBLIC_MESSAGE_BYTES)).await
}

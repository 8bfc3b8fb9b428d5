//! The build-tracker: the true outcome of every build and its cause, and builds that Muster runs.
//!
//! `rules` is the lifecycle, `domain` says what the rules read, `effects` is all that touches Kubernetes, and `api`
//! has the handlers. It may depend on the shared crates, and on no other service.

mod api;
mod domain;
mod effects;
mod lifetime;
mod logs_url;
mod metrics;
mod rules;
mod template;

use muster_api::{
    limits::PUBLIC_MESSAGE_BYTES,
    v1::{
        Selection,
        build_tracker_server::{BuildTracker, BuildTrackerServer},
    },
};
use muster_connect::kubernetes::Namespaces;
use muster_domain_service::{ManagedScope, Service, kinds_of};
use muster_filter::{Selector, Selectors, is_label};
use muster_model::{Domain, Scope, kinds::ApiService};
use muster_observe::Skipped;

use crate::{
    api::Api,
    domain::{BuildDomain, RetryPolicy},
    logs_url::LogsUrl,
};

/// The service's name, which is also that of its lease.
pub const NAME: &str = ApiService::Builds.name();

/// Settings of the build-tracker.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// Track only the Jobs, pipeline runs, runners and CronJobs that match this label selector [default: all]
    #[arg(long, env = "MUSTER_BUILD_SELECTOR", default_value = "", hide_default_value = true)]
    build_selector: Selector,
    /// Also track the plain pods that match any of these label selectors, separated by semicolons [default: none]
    #[arg(long, env = "MUSTER_BUILD_POD_SELECTOR", default_value = "", hide_default_value = true)]
    build_pod_selector: Selectors,
    /// Optional sources that get no records, comma-separated. Give the kube-watcher the same
    #[arg(long, env = "MUSTER_SKIP_SOURCES", default_value = "", hide_default_value = true)]
    skip_sources: Skipped,
    /// The label whose value is a build's series
    #[arg(long, env = "MUSTER_SERIES_LABEL", default_value = domain::SERIES_LABEL, value_parser = parse_label_key)]
    series_label: String,
    /// A link to a build's logs, with placeholders such as {namespace} and {name}
    #[arg(long, env = "MUSTER_LOGS_URL", default_value = "", hide_default_value = true)]
    logs_url: LogsUrl,
    /// Namespaces whose tracked Jobs, PipelineRuns and Workflows Muster may run again, comma-separated [default: none]
    #[arg(long, env = "MUSTER_RETRY_NAMESPACES", default_value = "", hide_default_value = true)]
    retry_namespaces: Namespaces,
    /// The most automatic retries that begin in an hour, in the whole cluster
    #[arg(long, env = "MUSTER_RETRY_BUDGET", default_value = "60", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    retry_budget: u16,
    #[command(flatten)]
    service: muster_domain_service::Settings<7402, 7412>,
}

fn parse_label_key(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|key| is_label(key, ""))
        .ok_or("expected the key of a label, such as tekton.dev/task")
}

/// Its rules with the default settings, which track everything and manage nothing.
pub fn rules() -> impl Domain {
    rules_with_pods(&[], &Skipped::default())
}

/// The same, but a plain pod that matches any of `selectors` is a build too, and runners' pods may be `skipped`.
pub fn rules_with_pods(selectors: &[Selector], skipped: &Skipped) -> impl Domain + use<> {
    let pods = selectors.iter().cloned().map(Scope).collect();
    BuildDomain {
        pods,
        skips_runners: skipped.has_runners(),
        series_label: domain::SERIES_LABEL.to_owned(),
        ..BuildDomain::default()
    }
}

/// The kinds of entry that it writes.
pub fn kinds() -> Vec<&'static str> {
    kinds_of(&rules())
}

/// Runs the build-tracker until it is told to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let retries = !settings.retry_namespaces.0.is_empty();
    let (service, api) = assemble(&settings, ManagedScope::writing_elsewhere_too(&settings.service, retries).await?);
    service.serve(&settings.service, BuildTrackerServer::new(api).max_decoding_message_size(PUBLIC_MESSAGE_BYTES)).await
}

/// Its reconciler and its API, with no process around them.
pub fn assemble(settings: &Settings, managed_scope: ManagedScope) -> (Service, impl BuildTracker + use<>) {
    let domain = BuildDomain {
        jobs: Scope(settings.build_selector.clone()),
        skips_runners: settings.skip_sources.has_runners(),
        pods: settings.build_pod_selector.0.iter().cloned().map(Scope).collect(),
        series_label: settings.series_label.clone(),
        managed_namespaces: managed_scope.namespaces().to_vec(),
        retries: RetryPolicy { namespaces: settings.retry_namespaces.0.clone(), budget: settings.retry_budget.into() },
    };
    let mut service = Service::new(NAME, &settings.service, &managed_scope, domain, effects::perform);
    service.report_selectors(Selection {
        build_selector: settings.build_selector.to_string(),
        build_pod_selectors: settings.build_pod_selector.0.iter().map(Selector::to_string).collect(),
        skipped_sources: settings.skip_sources.names(),
        ..Selection::default()
    });
    metrics::add_to(&mut service);
    let api = Api {
        reader: service.reader().clone(),
        builds: service.reader().records(),
        definitions: service.reader().records(),
        schedules: service.reader().records(),
        managed_scope,
        retry_namespaces: settings.retry_namespaces.0.clone(),
        logs_url: settings.logs_url.clone(),
    };
    (service, api)
}

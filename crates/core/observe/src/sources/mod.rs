//! The table of sources. Each source has a file in this folder.

mod autoscaler;
mod certificate_request;
mod config_map;
mod cron_job;
mod future_time;
mod health_check;
mod host;
mod infrastructure;
mod job;
mod kueue;
mod machine;
mod machine_set;
mod node;
mod node_claim;
mod pod;
mod runner;
mod runs;
mod workloads;

pub use self::workloads::changes::template_changes;
use muster_api::{store::Observation, v1::ObjectReference};
use muster_model::ObjectState;

use crate::{
    object::group_of,
    source_info::{Family, SourceInfo},
};

/// Every Kubernetes kind that Muster watches.
///
/// `docs/contributing.md` says how to add a source.
pub static SOURCES: &[SourceInfo] = &[
    SourceInfo::of::<autoscaler::Autoscalers>(Family::Pool),
    SourceInfo::of::<config_map::ConfigMaps>(Family::Build),
    SourceInfo::of::<workloads::Deployments>(Family::Pool),
    SourceInfo::EVENTS,
    SourceInfo::of::<health_check::HealthChecks>(Family::Machine),
    SourceInfo::of::<host::Hosts>(Family::Machine),
    SourceInfo::of::<job::Jobs>(Family::Build),
    SourceInfo::of::<machine_set::MachineSets>(Family::Machine),
    SourceInfo::of::<machine::Machines>(Family::Machine),
    SourceInfo::of::<node::Nodes>(Family::Machine),
    SourceInfo::of::<pod::Pods>(Family::Shared),
    SourceInfo::of::<workloads::ReplicaSets>(Family::Pool),
    SourceInfo::of::<workloads::StatefulSets>(Family::Pool),
    // These are optional.
    SourceInfo::of::<runs::openshift::Builds>(Family::Build),
    SourceInfo::of::<certificate_request::CertificateRequests>(Family::Machine),
    SourceInfo::of::<cron_job::CronJobs>(Family::Build),
    SourceInfo::of::<workloads::daemon_set::DaemonSets>(Family::Pool),
    SourceInfo::of::<runner::EphemeralRunners>(Family::Build),
    SourceInfo::of::<infrastructure::InfrastructureMachines>(Family::Machine),
    SourceInfo::of::<runs::job_set::JobSets>(Family::Build),
    SourceInfo::of::<node_claim::NodeClaims>(Family::Machine),
    SourceInfo::of::<runs::tekton::PipelineRuns>(Family::Build),
    SourceInfo::of::<workloads::argo::Rollouts>(Family::Pool),
    SourceInfo::of::<runs::tekton::TaskRuns>(Family::Build),
    SourceInfo::of::<runs::argo::Workflows>(Family::Build),
    SourceInfo::of::<kueue::Workloads>(Family::Build),
];

/// The source of the objects that have this apiVersion and kind, and the `group` of their feed.
pub fn find_source(api_version: &str, kind: &str) -> Option<(&'static SourceInfo, &'static str)> {
    // Both APIs of Events serve the same objects.
    let api_version = if group_of(api_version) == "events.k8s.io" { "v1" } else { api_version };
    SOURCES.iter().filter(|source| source.reads(kind)).find_map(|source| {
        let group = source.groups.iter().find(|group| source.api_group(group) == group_of(api_version))?;
        Some((source, *group))
    })
}

/// An object's controlling owner, if a source reduces that owner to the state `T`.
pub fn owner_with_state<T: ObjectState>(object: &Observation) -> Option<&ObjectReference> {
    let mut sources = SOURCES.iter().filter(|source| source.stored_kind == T::KIND);
    object.owner.as_ref().filter(|_| sources.any(|source| source.owns(object)))
}

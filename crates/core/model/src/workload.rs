//! Telling what a pod belongs to, by the group and the kind of its owner. Other projects have kinds of the same names.

use muster_api::{store::Observation, v1::ObjectReference};

use crate::ObjectState;

/// References that were written before Kubernetes 1.16 may still name the group `extensions`.
const GROUPS: [&str; 2] = ["apps", "extensions"];

/// Whether a reference with this apiVersion can be to a built-in workload. One that names no group can.
pub fn is_built_in_workload(api_version: &str) -> bool {
    api_version.split_once('/').is_none_or(|(group, _version)| GROUPS.contains(&group))
}

/// An object's controlling owner, if that is the built-in workload `T`.
pub fn owning_workload<T: ObjectState>(object: &Observation) -> Option<&ObjectReference> {
    GROUPS.iter().find_map(|group| object.owner_in(group, T::KIND))
}

/// Whether a pod's owner is of a kind whose pods can be workers.
pub fn is_pod_of_workload(pod: &Observation) -> bool {
    let kinds = ["DaemonSet", "ReplicaSet", "StatefulSet"];
    GROUPS.iter().any(|group| kinds.iter().any(|kind| pod.owner_in(group, kind).is_some()))
}

/// Whether a pipeline engine made a pod for one of its runs.
pub fn is_pod_of_run(pod: &Observation) -> bool {
    let owners = [("tekton.dev", "TaskRun"), ("argoproj.io", "Workflow"), ("build.openshift.io", "Build")];
    owners.iter().any(|(group, kind)| pod.owner_in(group, kind).is_some())
}

/// How long all pods of a new template must stay available before its rollout is complete.
/// A container with no readiness probe counts as available for a moment even if it exits at once.
pub const SETTLING_TIME: std::time::Duration = std::time::Duration::from_secs(10);

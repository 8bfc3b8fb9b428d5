//! Telling Kubernetes' own Deployments, ReplicaSets and StatefulSets from other projects' kinds of the same name.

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

//! One file for each kind.

mod job;
mod node;
mod pod;
mod workloads;

use muster_api::store::{DeploymentState, JobState, NodeState, PodState, ReplicaSetState, StatefulSetState};

use crate::WatchedKind;

/// Every kind that the watcher follows.
pub static KINDS: &[WatchedKind] = &[
    WatchedKind::of::<DeploymentState>(),
    WatchedKind::of::<JobState>(),
    WatchedKind::of::<NodeState>(),
    WatchedKind::of::<PodState>(),
    WatchedKind::of::<ReplicaSetState>(),
    WatchedKind::of::<StatefulSetState>(),
];

//! One file for each kind.

mod autoscaler;
mod config_map;
mod event;
mod job;
mod node;
mod pod;
mod workloads;

use muster_api::store::{
    AutoscalerState, ConfigMapState, DeploymentState, EventState, JobState, NodeState, PodState, ReplicaSetState,
    StatefulSetState,
};

use crate::WatchedKind;

/// Every kind that the watcher follows.
pub static KINDS: &[WatchedKind] = &[
    WatchedKind::of::<AutoscalerState>(),
    WatchedKind::of::<ConfigMapState>(),
    WatchedKind::of::<DeploymentState>(),
    WatchedKind::of::<EventState>(),
    WatchedKind::of::<JobState>(),
    WatchedKind::of::<NodeState>(),
    WatchedKind::of::<PodState>(),
    WatchedKind::of::<ReplicaSetState>(),
    WatchedKind::of::<StatefulSetState>(),
];

//! One file for each kind.

mod autoscaler;
mod config_map;
mod event;
mod health_check;
mod host;
mod job;
mod machine;
mod machine_set;
mod machine_time;
mod node;
mod pod;
mod workloads;

use muster_api::store::{
    AutoscalerState, ConfigMapState, DeploymentState, EventState, HealthCheckState, HostState, JobState,
    MachineSetState, MachineState, NodeState, PodState, ReplicaSetState, StatefulSetState,
};

use crate::WatchedKind;

/// Every kind that the watcher follows.
pub static KINDS: &[WatchedKind] = &[
    WatchedKind::of::<AutoscalerState>(),
    WatchedKind::of::<ConfigMapState>(),
    WatchedKind::of::<DeploymentState>(),
    WatchedKind::of::<EventState>(),
    WatchedKind::of::<HealthCheckState>(),
    WatchedKind::of::<HostState>(),
    WatchedKind::of::<JobState>(),
    WatchedKind::of::<MachineSetState>(),
    WatchedKind::of::<MachineState>(),
    WatchedKind::of::<NodeState>(),
    WatchedKind::of::<PodState>(),
    WatchedKind::of::<ReplicaSetState>(),
    WatchedKind::of::<StatefulSetState>(),
];

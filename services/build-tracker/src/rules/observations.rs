//! What the rules are shown of the cluster.

use std::{collections::BTreeMap, time::Duration};

use muster_api::{
    Time,
    store::{AdmissionState, ConfigMapState, JobState, NodeState, PodState, RunState, RunnerState},
    v1::Event,
};
use muster_causes::Departure;
use muster_model::{Observed, Proof};

pub(crate) type ConfigMap = Observed<ConfigMapState>;
pub(crate) type Job = Observed<JobState>;
pub(crate) type Node = Observed<NodeState>;
pub(crate) type Pod = Observed<PodState>;
pub(crate) type Run = Observed<RunState>;

/// The observations that bear on a build, apart from its source.
#[derive(Clone, Default)]
pub(crate) struct Observations {
    /// The build's pods, oldest first, including those that are gone.
    pub pods: Vec<Pod>,
    pub pod_proof: Proof,
    /// The Nodes of the pods that have not succeeded.
    pub nodes: Vec<Node>,
    /// Why those Nodes are leaving or have left, by their UIDs.
    pub departures: BTreeMap<String, Departure>,
    /// Every Node, if the Job ran out of time with an unscheduled pod. Otherwise empty.
    pub all_nodes: Vec<Node>,
    pub node_coverage: NodeCoverage,
    /// When the Job decided to fail, and so gave up on its remaining pods.
    pub give_up_time: Option<Time>,
    /// The Job's `activeDeadlineSeconds`.
    pub time_limit: Option<Duration>,
    /// The Events about the Job, its pods and their claims, including those that only the record still has.
    pub events: Vec<Event>,
    /// The proof of Events. `None` if the build need not or cannot wait for Events.
    pub event_proof: Option<Proof>,
    /// What Kueue says of a suspended or gated source.
    pub admission: Option<AdmissionState>,
    /// The CI job that the owner of a runner's pod names.
    pub ci_job: Option<RunnerState>,
    /// The TaskRuns of a PipelineRun, oldest first.
    pub task_runs: Vec<Run>,
    /// The Jobs of a JobSet, oldest first.
    pub jobs: Vec<Job>,
}

/// Whether Muster knows which Nodes exist.
#[derive(Clone, Copy, Default)]
pub(crate) enum NodeCoverage {
    /// The build has no open question about Nodes, so its attempts keep what they already say.
    #[default]
    NotNeeded,
    /// The Node feed has never delivered a complete list.
    Unlisted,
    /// The Node feed has delivered a complete list, and has this proof.
    Listed(Proof),
}

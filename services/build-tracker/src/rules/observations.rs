//! What the rules are shown of the cluster.

use muster_api::{
    Time,
    store::{ConfigMapState, EventState, JobState, NodeState, PodState},
};
use muster_model::{Observed, Proof};

pub(crate) type ConfigMap = Observed<ConfigMapState>;
pub(crate) type Job = Observed<JobState>;
pub(crate) type Node = Observed<NodeState>;
pub(crate) type Pod = Observed<PodState>;

/// The observations that bear on a build, apart from its Job.
#[derive(Default)]
pub(crate) struct Observations {
    /// The build's pods, oldest first, including those that are gone.
    pub pods: Vec<Pod>,
    pub pod_proof: Proof,
    /// The Nodes of the pods that ended without succeeding.
    pub nodes: Vec<Node>,
    /// Every Node, if the Job ran out of time with an unscheduled pod. Otherwise empty.
    pub all_nodes: Vec<Node>,
    pub node_coverage: NodeCoverage,
    /// When the Job decided to fail, and so gave up on its remaining pods.
    pub give_up_time: Option<Time>,
    /// The Events in which the Job controller says that it could not create a pod.
    pub failed_creates: Vec<Observed<EventState>>,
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

//! What a worker's rules know besides its record and its pod.

use muster_api::{
    Time,
    store::{NodeState, PodState},
    v1::{Event, ObjectReference, WorkerPool, worker::Heartbeat},
};
use muster_causes::Departure;
use muster_model::{Observed, Proof};

use super::settings::Limits;

pub(crate) type Pod = Observed<PodState>;

/// The workload at the top of a pod's chain of owners.
#[derive(Clone)]
pub(crate) enum Owner {
    /// The pod belongs to this workload.
    Workload(ObjectReference),
    /// An owner in the chain has not been seen. Its feed may only be behind, so the rules wait.
    Unknown,
    /// The pod's workload has the annotation `muster.dev/ignore`.
    Ignored,
    /// No workload owns the pod.
    None,
}

#[derive(Clone)]
pub(crate) struct WorkerSituation {
    pub owner: Owner,
    pub pool: Option<WorkerPool>,
    /// The pod's Node. Read only while the pod is not ready.
    pub node: Option<Observed<NodeState>>,
    /// Why that Node is leaving or has left.
    pub departure: Option<Departure>,
    pub heartbeat: Option<Heartbeat>,
    /// The Events about the pod and the claims that it waits for.
    pub events: Vec<Event>,
    pub pod_proof: Proof,
    /// Since when Muster has been up with no break and, for a managed pool, free to write to Kubernetes.
    /// Timeouts that depend on Muster start no earlier, so that an outage of Muster fails no worker.
    pub available_since: Option<Time>,
    /// Whether the pod's namespace is in `MUSTER_MANAGE_NAMESPACES`.
    pub may_write: bool,
}

impl WorkerSituation {
    pub(super) fn limits(&self) -> Limits {
        Limits::of(self.pool.as_ref())
    }

    /// Whether there is a deadline, and the proof of pods has reached it.
    pub(super) fn has_passed(&self, deadline: Option<Time>) -> bool {
        deadline.is_some_and(|deadline| self.pod_proof.reaches(deadline))
    }
}

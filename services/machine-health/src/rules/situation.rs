//! The inputs of a machine's rule, besides its own record and object. The `domain` module gathers them.

use std::time::Duration;

use muster_api::{
    Time,
    store::Cause,
    v1::{HostTemplate, Machine},
};
use muster_causes::Departure;
use muster_model::{Proof, RecordUid, Scope};

use super::{
    health::HealthEvaluator, host, host_link::HostLink, node_link::NodeLink, objects::BareMetalHost, reason::Reason,
};

pub(crate) struct TrackedSituation {
    pub evaluator: HealthEvaluator,
    /// The proof of the Machine's own feed. The evaluator's also waits for Nodes, hosts and health checks.
    pub machine_proof: Proof,
    pub node_link: NodeLink,
    /// Since when the Machine's Node has been unready. This stays set after the Node is deleted.
    pub unready_since: Option<Time>,
    pub host_link: Option<HostLink>,
    /// The name of the Machine's set, and the uid of that set's record.
    pub set: Option<(String, RecordUid)>,
    pub neighbours: Neighbours,
}

/// What other objects and Events say about a tracked Machine.
#[derive(Default)]
pub(crate) struct Neighbours {
    /// What its infrastructure machine reports to be wrong. Read only while the Machine has no Node.
    pub infrastructure_fault: Option<Cause>,
    pub request: Option<WaitingRequest>,
    pub departure: Option<Departure>,
    /// Karpenter's words, if it deleted the NodeClaim because the cloud had no such instance.
    pub lack_of_capacity: Option<String>,
}

/// A kubelet's certificate request that nobody has approved.
pub(crate) struct WaitingRequest {
    pub name: String,
    /// False if the request does not say which Node it is for.
    pub is_its_own: bool,
}

pub(crate) struct ManagedSituation {
    pub evaluator: HealthEvaluator,
    /// The chosen host. Until the machine has seen its host lease, any host that shows that lease comes first.
    pub host_link: Option<HostLink>,
    pub node_link: NodeLink,
    /// Whether another working machine has the same Node. Set only while this machine is being deleted.
    pub node_is_shared: bool,
    /// The names of Nodes that may be running on the host, but are not linked to the machine.
    /// Filled only while the machine is UNHEALTHY or being deleted.
    pub unlinked_nodes: Vec<String>,
    /// `Paused` or `NotManaged`, if Muster must not change Kubernetes for this machine.
    pub blocked_by: Option<Reason>,
    /// Whether all of Muster's effects are paused. Rules still ask for effects, which wait until the pause ends.
    pub effects_paused: bool,
    /// Since when Muster has been able to perform effects. A claim's timeout starts no earlier.
    pub acting_since: Option<Time>,
    /// The current template of the machine's set.
    pub template: HostTemplate,
    pub drain_timeout: Option<Duration>,
    /// Why the machine's last effect failed. Empty while effects are paused, because none is tried.
    pub effect_error: String,
}

pub(super) const NODE_IGNORED: &str = "Its Node has the annotation muster.dev/ignore.";

/// The sentence for a value of [`ManagedSituation::blocked_by`].
pub(super) fn describe_block(reason: Reason) -> &'static str {
    match reason {
        Reason::Paused => "Its set is paused.",
        _ => "Its namespace is not in MUSTER_MANAGE_NAMESPACES.",
    }
}

impl ManagedSituation {
    pub(super) fn host(&self) -> Option<&BareMetalHost> {
        self.host_link.as_ref()?.present()
    }

    /// The host, if the machine holds its lease.
    pub(super) fn leased_host(&self, machine: &Machine) -> Option<&BareMetalHost> {
        self.host().filter(|host| host::is_leased_to(&host.state, machine))
    }

    pub(super) fn is_node_ignored(&self) -> bool {
        self.node_link.present().is_some_and(|node| Scope::is_ignored(node))
    }
}

//! The Kubernetes objects that the rules read, and how to read their fields.

use muster_api::{
    store::{HealthCheckState, HostState, MachineSetState, MachineState, NodeState, node_state},
    v1::machine::{Address, Phase},
};
use muster_model::Observed;

use super::reason::ConditionType;

pub(crate) type Node = Observed<NodeState>;
pub(crate) type BareMetalHost = Observed<HostState>;
/// A Machine of OpenShift or Cluster API. Muster's record of one is a `Machine`.
pub(crate) type MachineObject = Observed<MachineState>;
/// A MachineSet of OpenShift or Cluster API.
pub(crate) type SetObject = Observed<MachineSetState>;
pub(crate) type HealthCheck = Observed<HealthCheckState>;

// Types of address.
pub(super) const INTERNAL_IP: &str = "InternalIP";
pub(super) const HOSTNAME: &str = "Hostname";

// Phases of a `MachineObject`.
pub(super) const PENDING: &str = "Pending";
pub(super) const FAILED: &str = "Failed";

/// The phase that a Machine's controller reports. An empty or unknown phase is inferred from the Machine's fields.
pub(crate) fn phase_of(source: &MachineObject) -> Phase {
    match source.state.phase.as_str() {
        _ if source.is_deleted() => Phase::Deleted,
        _ if source.delete_time.is_some() => Phase::Deleting,
        "Deleting" | "Deleted" => Phase::Deleting,
        PENDING | "Provisioning" => Phase::Provisioning,
        "Provisioned" => Phase::Provisioned,
        "Running" | "Updating" => Phase::Running,
        FAILED => Phase::Failed,
        _ if source.state.node.is_some() => Phase::Running,
        _ if source.state.provision_time.is_some() => Phase::Provisioned,
        _ => Phase::Provisioning,
    }
}

pub(super) fn ready_condition(node: &NodeState) -> Option<&node_state::Condition> {
    node.conditions.iter().find(|condition| condition.r#type == ConditionType::Ready)
}

pub(crate) fn internal_ips(addresses: &[node_state::Address]) -> impl Iterator<Item = &String> {
    addresses.iter().filter(|found| found.r#type == INTERNAL_IP).map(|found| &found.address)
}

/// An object's addresses in the form that a record stores.
pub(super) fn record_addresses(addresses: &[node_state::Address]) -> Vec<Address> {
    addresses.iter().map(|found| Address { r#type: found.r#type.clone(), address: found.address.clone() }).collect()
}

//! The life of a machine, and Muster's verdict on its health. The two are separate: a RUNNING machine can be sick.
//!
//! A machine is a Node by itself (`node`), another controller's Machine (`tracked`), or Muster's own (`managed`, then
//! `release`). All three are judged alike (`health`), under the policies that select them (`policy`). Above them are
//! sets (`set`, and for managed ones `scaling` and `remediation`), and above those the fleet and its gate (`fleet`).
//! Every path that wipes a host asks `hold` first.

pub(crate) mod advice;
pub(crate) mod control_plane;
pub(crate) mod effect;
pub(crate) mod fleet;
pub(crate) mod health;
pub(crate) mod hold;
pub(crate) mod host;
pub(crate) mod identity;
mod leaving;
pub(crate) mod link;
pub(crate) mod managed;
pub(crate) mod mirror;
pub(crate) mod node;
pub(crate) mod policy;
pub(crate) mod provider_id;
pub(crate) mod release;
pub(crate) mod remediation;
pub(crate) mod scaling;
pub(crate) mod set;
pub(crate) mod tenure;
#[cfg(test)]
mod tests;
pub(crate) mod tracked;

use muster_api::{
    store::{HostState, NodeState, node_state},
    v1::{
        Machine,
        machine::{Address, Health, Phase},
    },
};
use muster_model::Observed;

pub(crate) type Node = Observed<NodeState>;
pub(crate) type BareMetalHost = Observed<HostState>;

/// Muster's own reasons for a machine's state. A tracked Machine's error keeps its controller's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantNames)]
pub(crate) enum Reason {
    // Coming up.
    FindingHost,
    InsufficientResources,
    ClaimingHost,
    Provisioning,
    HostError,
    ProvisioningTimeout,
    AwaitingNode,
    NodeStartupTimeout,
    // The Node.
    NodeReady,
    NodeNotReady,
    NodeNotReadyTimeout,
    NodeCondition,
    NodeConditionTimeout,
    NodeDeleted,
    NodeShutDown,
    NodeNotSeen,
    AmbiguousNode,
    HealthCheckFailed,
    MachineFailed,
    // The host.
    HostDeleted,
    HostReplaced,
    HostTaken,
    HostReleased,
    HostDeprovisioned,
    HostStateUnknown,
    // Going.
    MachineDeleted,
    ScaledDown,
    Remediated,
    SetDeleted,
    Draining,
    Deprovisioning,
    DeletingNode,
    ReleasingHost,
    OutOfScope,
    // Held up.
    Paused,
    NotManaged,
    HostOnHold,
    UnlinkedNode,
}

muster_model::compare_with_text!(Reason);

/// Ends a machine as LOST.
fn lose(machine: Machine, reason: String, message: String) -> Machine {
    let (phase, health) = (Phase::Lost.into(), Health::Unknown.into());
    Machine { phase, health, reason, message, end_time: None, advice: String::new(), ..machine }
}

fn addresses(found: &[node_state::Address]) -> Vec<Address> {
    found.iter().map(|found| Address { r#type: found.r#type.clone(), address: found.address.clone() }).collect()
}

/// Whether a machine exists and is not being deleted.
pub(crate) fn is_staying(machine: &Machine) -> bool {
    !matches!(machine.phase(), Phase::Deleting | Phase::Deleted | Phase::Lost)
}

fn count(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// Some of `total` things, and how many are left out.
fn enumerate(shown: impl IntoIterator<Item = String>, total: usize) -> String {
    let mut parts: Vec<_> = shown.into_iter().take(10).collect();
    if total > parts.len() {
        parts.push(format!("and {} more", total - parts.len()));
    }
    parts.join(", ")
}

/// The names of machines, each with its reason.
fn name_each<'a>(machines: impl IntoIterator<Item = &'a Machine>, total: usize) -> String {
    enumerate(machines.into_iter().map(|machine| format!("{} ({})", machine.name, machine.reason)), total)
}

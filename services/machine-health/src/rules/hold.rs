//! What forbids wiping a managed machine's host.
//!
//! Remediation checks this before it begins a deletion. Every deletion checks it again at each step up to the wipe.

use muster_api::{Time, v1::Machine};
use muster_model::host::Maintenance;

use super::{
    identity::HOST_UID_LABEL, node_link::NodeLink, reason::Reason, situation::ManagedSituation, summary::short_list,
};

/// Who wants the host wiped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WantedBy {
    /// A policy, because the machine is unhealthy.
    Remediation,
    /// Someone who deleted the machine or its set, or scaled the set down.
    Caller,
}

/// Why a host must not be wiped yet.
#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub reason: Reason,
    pub message: String,
    /// When the hold ends by itself, if it does.
    pub until: Option<Time>,
}

impl Hold {
    fn indefinite(reason: Reason, message: String) -> Self {
        Self { reason, message, until: None }
    }
}

/// The hold on a machine's host. `None` if nothing forbids a wipe, or the machine has no host with an image to wipe.
pub(super) fn find(machine: &Machine, situation: &ManagedSituation, wanted_by: WantedBy) -> Option<Hold> {
    let host = situation.leased_host(machine).filter(|host| host.state.has_image)?;
    if let Some(maintenance) = Maintenance::of(&host.state).filter(|found| forbids_wipe(*found, wanted_by)) {
        let message = format!("Its host {} {}.", host.name, describe(maintenance));
        return Some(Hold::indefinite(Reason::HostOnHold, message));
    }
    match &situation.node_link {
        NodeLink::Ambiguous(message) => return Some(Hold::indefinite(Reason::AmbiguousNode, message.clone())),
        NodeLink::Node(node) if situation.node_is_shared => {
            let message = format!("Its Node {} is also another machine's, so it cannot be drained.", node.name);
            return Some(Hold::indefinite(Reason::AmbiguousNode, message));
        }
        _ => {}
    }
    if !situation.unlinked_nodes.is_empty() {
        let names = short_list(situation.unlinked_nodes.iter().cloned(), situation.unlinked_nodes.len());
        let message = format!(
            "A Node that is not linked to it may be running on its host {}: {names}. Label that Node {HOST_UID_LABEL} \
             with the UID of its host, or drain and delete it.",
            host.name
        );
        return Some(Hold::indefinite(Reason::UnlinkedNode, message));
    }
    None
}

/// The hold on a remediation that has not begun. Besides what [`find`] checks, a machine whose host has just left
/// maintenance gets a whole timeout in which to recover.
pub(crate) fn before_remediation(machine: &Machine, situation: &ManagedSituation) -> Option<Hold> {
    find(machine, situation, WantedBy::Remediation).or_else(|| {
        let host = situation.leased_host(machine).filter(|host| host.state.has_image)?;
        let until = host.state.resume_time? + situation.evaluator.thresholds.for_recovery(machine);
        let message =
            format!("Its host {} has just come back from maintenance, and has until {until} to recover.", host.name);
        let hold = Hold { reason: Reason::HostOnHold, message, until: Some(until) };
        (!situation.evaluator.proof.reaches(until)).then_some(hold)
    })
}

fn forbids_wipe(maintenance: Maintenance, wanted_by: WantedBy) -> bool {
    match maintenance {
        // The operator would put off the wipe, and carry it out later at a moment that nobody chose.
        Maintenance::Paused | Maintenance::Detached | Maintenance::Servicing => true,
        // The other sorts explain why a Node is down, so they stop remediation.
        // A caller may still delete a machine whose host they have powered off.
        _ => wanted_by == WantedBy::Remediation,
    }
}

fn describe(maintenance: Maintenance) -> &'static str {
    match maintenance {
        Maintenance::Paused => "is paused",
        Maintenance::Detached => "is detached",
        Maintenance::Servicing => "is in servicing",
        Maintenance::ServicingFailed => "was in servicing, and that failed",
        Maintenance::Offline => "is offline (online: false)",
        Maintenance::Rebooting => "has a reboot.metal3.io annotation",
        Maintenance::ExternallyProvisioned => "is externally provisioned",
    }
}

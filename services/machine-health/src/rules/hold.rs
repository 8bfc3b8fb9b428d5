//! What keeps Muster from wiping a managed machine's host. Remediation asks before it begins a deletion, and every
//! deletion asks again at each step up to the wipe.

use muster_api::{Time, v1::Machine};
use muster_model::host::Maintenance;

use super::{Reason, enumerate, identity::HOST_UID_LABEL, link::Link, managed::Situation};

/// Who wants the host wiped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WantedBy {
    /// A policy, because the machine is unhealthy.
    Remediation,
    /// Someone who deleted the machine or its set, or scaled the set down.
    Caller,
}

/// Why a host may not be wiped now.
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

/// Why a machine's host may not be wiped. `None` if it may, or if the machine has no host with an image to wipe.
pub(super) fn find(machine: &Machine, situation: &Situation, wanted_by: WantedBy) -> Option<Hold> {
    let host = situation.own_host(machine).filter(|host| host.state.has_image)?;
    if let Some(maintenance) = Maintenance::of(&host.state).filter(|found| stops(*found, wanted_by)) {
        let message = format!("Its host {} {}.", host.name, describe(maintenance));
        return Some(Hold::indefinite(Reason::HostOnHold, message));
    }
    match &situation.link {
        Link::Ambiguous(message) => return Some(Hold::indefinite(Reason::AmbiguousNode, message.clone())),
        Link::Node(node) if situation.node_is_shared => {
            let message = format!("Its Node {} is also another machine's, so it cannot be drained.", node.name);
            return Some(Hold::indefinite(Reason::AmbiguousNode, message));
        }
        _ => {}
    }
    if !situation.unlinked_nodes.is_empty() {
        let names = enumerate(situation.unlinked_nodes.iter().cloned(), situation.unlinked_nodes.len());
        let message = format!(
            "A Node that is not linked to it may be running on its host {}: {names}. Label that Node {HOST_UID_LABEL} \
             with the UID of its host, or drain and delete it.",
            host.name
        );
        return Some(Hold::indefinite(Reason::UnlinkedNode, message));
    }
    None
}

/// The same for a remediation that has not begun. The time that a host spent in maintenance does not count against it,
/// so afterwards its machine gets a whole timeout in which to recover.
pub(crate) fn before_remediation(machine: &Machine, situation: &Situation) -> Option<Hold> {
    let recovering = || {
        let host = situation.own_host(machine).filter(|host| host.state.has_image)?;
        let until = host.state.resume_time? + situation.judge.thresholds.to_recover(machine);
        let message =
            format!("Its host {} has just come back from maintenance, and has until {until} to recover.", host.name);
        (situation.judge.now < Some(until)).then_some(Hold { reason: Reason::HostOnHold, message, until: Some(until) })
    };
    find(machine, situation, WantedBy::Remediation).or_else(recovering)
}

fn stops(maintenance: Maintenance, wanted_by: WantedBy) -> bool {
    // The operator would wipe such a host only later, at a moment that nobody chose.
    let is_out_of_reach = matches!(maintenance, Maintenance::Paused | Maintenance::Detached | Maintenance::Servicing);
    // The rest explain why a Node is down. They do not stop someone who deletes a host that they have powered off.
    is_out_of_reach || wanted_by == WantedBy::Remediation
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

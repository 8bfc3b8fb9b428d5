//! A Node that has no Machine, and so is listed as a machine by itself.

use muster_api::{
    store::NodeState,
    v1::{Machine, machine::Phase},
};
use muster_causes::Departure;
use muster_model::{Kind, Seen, Update, kinds::Machines, track};

use super::{
    health::{HealthEvaluator, HealthStatus},
    leaving,
    machine::end_as_lost,
    objects::{Node, record_addresses},
    reason::Reason,
};

/// What is known of a Node besides its own state.
pub(crate) struct NodeSituation {
    /// True if the Node names a Machine that Muster should see, and does not.
    pub lacks_named_machine: bool,
    /// True if Muster has seen a Machine of the Node, which has gone.
    pub had_machine: bool,
    pub departure: Option<Departure>,
}

pub(crate) fn decide(
    machine: Option<Machine>,
    node: &Seen<NodeState>,
    situation: &NodeSituation,
    evaluator: impl FnOnce(&Machine) -> HealthEvaluator,
) -> Option<Update<Machine>> {
    track::<Machines, _>(
        machine,
        node,
        |machine, node| follow(&evaluator(&machine), machine, node, situation),
        end_as_lost,
    )
}

fn follow(evaluator: &HealthEvaluator, machine: Machine, node: &Node, situation: &NodeSituation) -> Update<Machine> {
    if Machines::is_final(&machine) {
        return Update::new(machine, None);
    }
    let mut machine = Machine {
        phase: Phase::Running.into(),
        source: Some(node.reference()),
        node: Some(node.reference()),
        provider_id: node.state.provider_id.clone(),
        addresses: record_addresses(&node.state.addresses),
        ..machine
    };
    let status = evaluator.local_node(&mut machine, node);
    let mut status = leaving::adjust(status, &mut machine, &node.state, situation.departure, evaluator.proof);
    machine.orphan |= situation.had_machine;
    if situation.lacks_named_machine && node.state.unready_since.is_some() {
        status.message += &format!(" It is an orphan: its Machine {} was not found.", node.state.openshift_machine);
    } else if machine.orphan {
        status.message += " It is an orphan: it has outlived its Machine.";
    }
    let since @ Some(_) = node.deletion_began() else { return status.apply_to(machine) };
    if node.is_deleted() {
        let mut machine = Machine { phase: Phase::Deleted.into(), end_time: since, node_delete_time: since, ..machine };
        let mut status = HealthStatus::unknown(Reason::NodeDeleted, "The Node was deleted.");
        leaving::add_cause(&mut status.message, &mut machine, situation.departure);
        return HealthStatus { since, ..status }.apply_to(machine);
    }
    machine.set_phase(Phase::Deleting);
    let (reason, mut message) = (Reason::NodeDeleted.to_string(), "The Node is being deleted.".to_owned());
    leaving::add_cause(&mut message, &mut machine, situation.departure);
    HealthStatus { reason, message, since, ..status }.apply_to(machine)
}

/// The record of a Node whose NodeClaim has a record of its own now.
pub(crate) fn handed_over(machine: Machine, claim: &str) -> Update<Machine> {
    let message = format!("The record of its NodeClaim {claim} has taken the place of this one.");
    Update::new(end_as_lost(machine, Reason::OutOfScope.to_string(), message), None)
}

//! A Node that has no Machine, and so is listed as a machine by itself.

use muster_api::{
    store::NodeState,
    v1::{Machine, machine::Phase},
};
use muster_model::{Kind, Seen, Update, kinds::Machines, track};

use super::{
    health::{HealthEvaluator, HealthStatus},
    machine::end_as_lost,
    objects::{Node, record_addresses},
    reason::Reason,
};

/// `is_orphan` says that the Node names a Machine that Muster should see, and does not.
pub(crate) fn decide(
    machine: Option<Machine>,
    node: &Seen<NodeState>,
    is_orphan: bool,
    evaluator: impl FnOnce(&Machine) -> HealthEvaluator,
) -> Option<Update<Machine>> {
    track::<Machines, _>(
        machine,
        node,
        |machine, node| follow(&evaluator(&machine), machine, node, is_orphan),
        end_as_lost,
    )
}

fn follow(evaluator: &HealthEvaluator, machine: Machine, node: &Node, is_orphan: bool) -> Update<Machine> {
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
    let mut status = evaluator.local_node(&mut machine, node);
    if is_orphan && node.state.unready_since.is_some() {
        status.message += &format!(" It is an orphan: its Machine {} was not found.", node.state.openshift_machine);
    }
    let since @ Some(_) = node.deletion_began() else { return status.apply_to(machine) };
    if node.is_deleted() {
        let machine = Machine { phase: Phase::Deleted.into(), end_time: since, node_delete_time: since, ..machine };
        let status = HealthStatus::unknown(Reason::NodeDeleted, "The Node was deleted.");
        return HealthStatus { since, ..status }.apply_to(machine);
    }
    machine.set_phase(Phase::Deleting);
    let (reason, message) = (Reason::NodeDeleted.to_string(), "The Node is being deleted.".to_owned());
    HealthStatus { reason, message, since, ..status }.apply_to(machine)
}

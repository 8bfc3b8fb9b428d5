//! A Node that has no Machine.

use muster_api::{
    store::NodeState,
    v1::{
        Machine,
        machine::{Health, Phase},
    },
};
use muster_model::{Kind, Seen, Update, track};

use super::{Node, Reason, addresses, health::Judge, lose};
use crate::record::Machines;

pub(crate) fn decide(
    machine: Option<Machine>,
    node: &Seen<NodeState>,
    judge: impl FnOnce(&Machine) -> Judge,
) -> Option<Update<Machine>> {
    track::<Machines, _>(machine, node, |machine, node| follow(&judge(&machine), machine, node), lose)
}

fn follow(judge: &Judge, machine: Machine, node: &Node) -> Update<Machine> {
    if Machines::is_final(&machine) {
        return Update::new(machine, None);
    }
    let mut machine = Machine {
        phase: Phase::Running.into(),
        source: Some(node.reference()),
        node: Some(node.reference()),
        provider_id: node.state.provider_id.clone(),
        addresses: addresses(&node.state.addresses),
        ..machine
    };
    let mut verdict = judge.local(&mut machine, node);
    if let Some(began) = node.deletion_began() {
        (verdict.reason, verdict.since) = (Reason::NodeDeleted.to_string(), Some(began));
        if node.is_deleted() {
            (verdict.health, verdict.message, verdict.deadline) =
                (Health::Unknown, "The Node was deleted.".to_owned(), None);
            (machine.phase, machine.end_time, machine.node_delete_time) =
                (Phase::Deleted.into(), Some(began), Some(began));
        } else {
            (machine.phase, verdict.message) = (Phase::Deleting.into(), "The Node is being deleted.".to_owned());
        }
    }
    verdict.on(machine)
}

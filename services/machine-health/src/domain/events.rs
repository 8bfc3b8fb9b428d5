//! Copying the Events about a Machine and its Node into the machine's record.

use muster_api::{store::NodeState, v1::Machine};
use muster_causes::NODE_EVENTS_NAMESPACE;
use muster_model::{
    Kind, ObjectState, Update, View,
    events::{name_link, uid_link},
    kinds::Machines,
};

pub(super) fn keep(update: Option<&Update<Machine>>, view: &mut View<'_>) {
    let Some(Update { record: machine, .. }) = update else { return };
    if let Some(source) = machine.source.as_ref().filter(|source| source.kind != NodeState::KIND) {
        let namespace = if machine.namespace.is_empty() { NODE_EVENTS_NAMESPACE } else { &machine.namespace };
        let of_machine = view.linked_events(&uid_link(namespace, &source.uid), None);
        view.keep_events(of_machine);
    }
    // The kubelet gives a Node's name in place of its UID. So only the times tell it from other Nodes of that name.
    if let Some(node) = machine.node.as_ref().filter(|_| !machine.node_is_remote) {
        let link = name_link(NODE_EVENTS_NAMESPACE, NodeState::KIND, &node.name);
        let mut of_node = view.linked_events(&link, machine.create_time);
        of_node.retain(|event| !Machines::is_ended(machine) || event.last_time <= machine.end_time);
        view.keep_events(of_node);
    }
}

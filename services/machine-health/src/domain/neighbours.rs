//! Reading the objects beside a Machine that say why it is stuck, or why it went.

use muster_api::{
    store::{CertificateRequestState, InfrastructureState, NodeState},
    v1::Machine,
};
use muster_causes::{Departure, NODE_EVENTS_NAMESPACE};
use muster_model::{HasObjectUid, KARPENTER, Observed, View, events::uid_link};

use super::links::By;
use crate::rules::{
    node_link::NodeLink,
    objects::MachineObject,
    situation::{Neighbours, WaitingRequest},
};

/// The link of the waiting certificate requests of a Node. Names are compared without their domains.
pub(super) fn request_link(node: &str) -> String {
    let is_address = node.parse::<std::net::IpAddr>().is_ok();
    By::NodeName(if is_address { node } else { node.split('.').next().unwrap_or(node) }).link()
}

pub(super) fn of(machine: &Machine, source: &MachineObject, node_link: &NodeLink, view: &mut View<'_>) -> Neighbours {
    let mut neighbours =
        Neighbours { departure: Departure::of_karpenter(&source.state.disruption), ..Neighbours::default() };
    let node = match node_link {
        NodeLink::Node(node) => Some(Observed::clone(node)),
        NodeLink::Gone(node, _) => view.guarded_object::<NodeState>(&node.object_uid()).last().cloned(),
        NodeLink::Ambiguous(_) | NodeLink::None => None,
    };
    neighbours.departure = neighbours.departure.max(node.as_ref().and_then(|node| Departure::of(node, view)));
    if source.group == KARPENTER && source.deletion_began().is_some() {
        let events = view.linked_events(&uid_link(NODE_EVENTS_NAMESPACE, &source.uid), None);
        neighbours.departure = neighbours.departure.max(Departure::named_in(&events));
        let launch_failure = events.into_iter().rfind(|event| event.reason == "InsufficientCapacityError");
        neighbours.lack_of_capacity = launch_failure.map(|event| event.message);
    }
    if node.is_none() && source.state.node.is_none() {
        let owned = view.linked_objects::<InfrastructureState>(&By::Owner(&source.uid).link());
        let mut beside = owned.into_iter().filter(|object| object.is_present() && object.namespace == source.namespace);
        neighbours.infrastructure_fault = beside.find_map(|object| object.state.fault);
        if source.state.provision_time.is_some() {
            neighbours.request = waiting_request(machine, source, view);
        }
    }
    neighbours
}

/// A waiting request that names the machine, or else one whose Node is not known.
fn waiting_request(machine: &Machine, source: &MachineObject, view: &mut View<'_>) -> Option<WaitingRequest> {
    let names = machine.addresses.iter().map(|address| address.address.as_str()).chain([source.name.as_str(), ""]);
    let requests: Vec<_> =
        names.map(|name| view.linked_objects::<CertificateRequestState>(&request_link(name))).collect();
    let request =
        requests.into_iter().find_map(|named| named.into_iter().rfind(|it| it.create_time >= source.create_time))?;
    Some(WaitingRequest { name: request.name.clone(), is_its_own: !request.state.node.is_empty() })
}

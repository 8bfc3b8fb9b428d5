//! Finding the Nodes that may be running on a managed machine's host, although they are not linked to the machine.

use muster_api::{
    Time,
    store::{HostState, NodeState},
    v1::Machine,
};
use muster_model::{ObjectUid, Seen, View};

use super::{
    links::{self, By},
    nodes,
};
use crate::rules::{
    identity::{self, Resemblance},
    node_link::NodeLink,
    objects::{BareMetalHost, Node},
};

/// Their names, in order.
pub(super) fn names(machine: &Machine, host: &BareMetalHost, link: &NodeLink, view: &mut View<'_>) -> Vec<String> {
    let (linked_uid, nodeless_since) = match link {
        NodeLink::Node(node) => {
            (Some(&node.uid), node.state.unready_since.map(|since| not_before_claim(machine, since)))
        }
        _ => (None, machine.claim_time),
    };
    let mut places = links::identity_of_host(host);
    let mut names = Vec::new();
    if linked_uid.is_none() && places.iter().any(|place| has_unparsed_node(place, view)) {
        names.push("one that cannot be parsed".to_owned());
    }
    places.extend(nodeless_since.map(|_| By::Anonymous.link()));

    let mut candidates: Vec<_> = places.iter().flat_map(|place| view.linked_objects::<NodeState>(place)).collect();
    candidates.retain(|node| node.is_present() && Some(&node.uid) != linked_uid);
    // The host had no image when it was claimed. Until it is provisioned, only a Node that started since can be its own.
    candidates.retain(|node| machine.provision_time.is_some() || identity::has_started_since(node, machine.claim_time));
    candidates.retain(|node| match identity::resemblance(node, host, nodeless_since) {
        Some(Resemblance::Identity) => true,
        Some(Resemblance::Name) => !names_existing_host(node, view),
        Some(Resemblance::AddressOrTiming) => {
            !names_existing_host(node, view) && !has_name_of_host(node, view) && !nodes::has_machine(node, view)
        }
        None => false,
    });
    names.extend(candidates.iter().map(|node| node.name.clone()));
    names.sort();
    names.dedup();
    names
}

/// A Node that is left from the host's last life has been unready since before this machine had the host.
fn not_before_claim(machine: &Machine, time: Time) -> Time {
    machine.claim_time.map_or(time, |claimed| claimed.max(time))
}

/// A Node that has never been parsed is indexed by its name, but cannot be read.
fn has_unparsed_node(place: &str, view: &mut View<'_>) -> bool {
    view.count_objects::<NodeState>(place) > view.linked_objects::<NodeState>(place).len()
}

fn names_existing_host(node: &Node, view: &mut View<'_>) -> bool {
    identity::host_uid(node)
        .is_some_and(|uid| matches!(view.guarded_object::<HostState>(&ObjectUid::new(uid)), Seen::Present(_)))
}

/// Whether a Node is called after a host that has an image, and so most likely runs there.
fn has_name_of_host(node: &Node, view: &mut View<'_>) -> bool {
    let mut names = identity::names(node).filter_map(identity::short_name);
    names.any(|name| view.count_objects::<HostState>(&By::ShortName(&name).link()) > 0)
}

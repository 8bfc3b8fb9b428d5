//! Which Node is a machine's. No link is better than a wrong one.

use muster_api::{
    Time,
    store::{MachineState, node_state},
    v1::{Machine, ObjectReference, machine::Phase},
};
use muster_model::{CLUSTER_API, Observed};

use super::{Node, enumerate, identity, provider_id};

#[derive(Clone, Debug)]
pub(crate) enum Link {
    Node(Box<Node>),
    /// It had this Node, until this time.
    Gone(ObjectReference, Option<Time>),
    /// There are several matches, as this sentence says.
    Ambiguous(String),
    None,
}

/// What a machine has to go by.
#[derive(Debug)]
pub(crate) struct Claimant {
    /// The UID of a Machine, or the uid of a managed one.
    pub uid: String,
    name: String,
    /// The Node that its controller names. For a managed machine, only the UID of the one that it was linked to.
    pub named: Option<ObjectReference>,
    pub provider_id: String,
    pub ips: Vec<String>,
    /// The host of a managed machine, once that has been provisioned.
    pub host: Option<ClaimedHost>,
    /// Its Node may be in another cluster, where the same names and addresses are used.
    may_be_remote: bool,
    /// When its deletion began, if it has gone. A later Node of its Node's name is its successor's.
    went: Option<Time>,
    /// False if it has failed or gone. It then keeps the Node that it had, but stands in nobody's way.
    pub is_active: bool,
}

/// What a managed machine knows of its host, beyond the addresses.
#[derive(Debug)]
pub(crate) struct ClaimedHost {
    pub uid: String,
    /// The name of the BareMetalHost.
    pub object_name: String,
    /// The host name from its inspection. Empty if there is none.
    pub hostname: String,
    claim_time: Option<Time>,
}

/// The ways in which a Node can match a machine, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    ObjectName,
    Address,
    Hostname,
    HostnameAndAddress,
    HostUid,
    ProviderId,
    Reference,
}

pub(crate) fn internal_ips(addresses: &[node_state::Address]) -> impl Iterator<Item = &String> {
    addresses.iter().filter(|found| found.r#type == "InternalIP").map(|found| &found.address)
}

impl Claimant {
    pub(crate) fn tracked(machine: &Observed<MachineState>) -> Self {
        Self {
            uid: machine.uid.clone(),
            name: machine.name.clone(),
            named: machine.state.node.clone(),
            provider_id: machine.state.provider_id.clone(),
            ips: internal_ips(&machine.state.addresses).cloned().collect(),
            host: None,
            may_be_remote: machine.group == CLUSTER_API,
            went: machine.delete_time.or(machine.observe_time).filter(|_| !machine.is_present()),
            is_active: machine.is_present() && machine.state.phase != "Failed",
        }
    }

    pub(crate) fn managed(machine: &Machine) -> Self {
        let ips = machine.addresses.iter().filter(|found| found.r#type == "InternalIP");
        let hostname = machine.addresses.iter().find(|found| found.r#type == "Hostname");
        let host = machine.host.as_ref().filter(|_| machine.provision_time.is_some()).map(|host| ClaimedHost {
            uid: host.uid.clone(),
            object_name: host.name.clone(),
            hostname: hostname.map(|found| found.address.clone()).unwrap_or_default(),
            claim_time: machine.claim_time,
        });
        Self {
            uid: machine.uid.clone(),
            name: machine.name.clone(),
            named: machine.node.clone().map(|node| ObjectReference { name: String::new(), ..node }),
            provider_id: machine.provider_id.clone(),
            ips: ips.map(|found| found.address.clone()).collect(),
            host,
            may_be_remote: false,
            went: None,
            is_active: machine.phase() != Phase::Failed && !machine.host_lost,
        }
    }

    pub(crate) fn matches(&self, node: &Node) -> bool {
        self.strength(node).is_some()
    }

    fn strength(&self, node: &Node) -> Option<Strength> {
        let is_same_id = provider_id::same(&self.provider_id, &node.state.provider_id);
        let may_be_same = !provider_id::disagree(&self.provider_id, &node.state.provider_id);
        let is_same_address = may_be_same && internal_ips(&node.state.addresses).any(|ip| self.ips.contains(ip));
        match &self.named {
            Some(named) if named.uid == node.uid => Some(Strength::Reference),
            _ if self.went.is_some() && node.create_time > self.went => None,
            // A name is reused, here and in other clusters, so it needs a second witness.
            Some(named) if !named.name.is_empty() => {
                let is_plain = named.uid.is_empty() && !self.may_be_remote && may_be_same;
                (named.name == node.name && (is_same_id || is_same_address || is_plain)).then_some(Strength::Reference)
            }
            _ if !self.is_active => None,
            _ if is_same_id => Some(Strength::ProviderId),
            _ => match &self.host {
                Some(host) => self.strength_on(host, node, is_same_address),
                None => (is_same_address && !self.may_be_remote).then_some(Strength::Address),
            },
        }
    }

    /// How well a Node matches a managed machine whose provider ID it does not have.
    fn strength_on(&self, host: &ClaimedHost, node: &Node, is_same_address: bool) -> Option<Strength> {
        let labelled_uid = identity::host_uid(node);
        if labelled_uid == Some(&host.uid) {
            return Some(Strength::HostUid);
        }
        // A Node that outlives a host which is made again has the old UID in its label, and an ID of the same stem.
        let is_on_another_host = labelled_uid.is_some() && node.state.provider_id.is_empty();
        if is_on_another_host || provider_id::disagree(&self.provider_id, &node.state.provider_id) {
            return None;
        }
        // People choose the name of a BareMetalHost freely, so a Node that ran before the claim may just share it.
        let has_object_name =
            identity::has_name(node, &host.object_name) && identity::has_started_since(node, host.claim_time);
        match (identity::has_name(node, &host.hostname), is_same_address) {
            (true, true) => Some(Strength::HostnameAndAddress),
            (true, false) => Some(Strength::Hostname),
            (false, true) => Some(Strength::Address),
            (false, false) => has_object_name.then_some(Strength::ObjectName),
        }
    }

    /// The best of `nodes`, if there is only one and no machine among its `rivals` matches it as well.
    pub(crate) fn choose(&self, nodes: Vec<Node>, rivals: impl FnOnce(&Node) -> Vec<Self>) -> Link {
        let (mut present, gone): (Vec<_>, Vec<_>) = nodes.into_iter().partition(Observed::is_present);
        let Some(best) = present.iter().filter_map(|node| self.strength(node)).max() else {
            // Only by reference: the next machine on a host has the same ID and addresses as the last.
            let had = gone.iter().rfind(|node| self.strength(node) == Some(Strength::Reference));
            return had
                .map_or(Link::None, |node| Link::Gone(node.reference(), node.deletion_began().or(node.observe_time)));
        };
        present.retain(|node| self.strength(node) == Some(best));
        let node = match <[Node; 1]>::try_from(present) {
            Ok([node]) => node,
            Err(several) => {
                let names = enumerate(several.iter().map(|node| node.name.clone()), several.len());
                return Link::Ambiguous(format!("Several Nodes match it, so none is linked: {names}."));
            }
        };
        let mut rivals = if best == Strength::Reference { Vec::new() } else { rivals(&node) };
        rivals.retain(|rival| rival.uid != self.uid && rival.is_active && rival.strength(&node) >= Some(best));
        if rivals.is_empty() {
            return Link::Node(node.into());
        }
        let names = enumerate(rivals.iter().map(|rival| rival.name.clone()), rivals.len());
        Link::Ambiguous(format!("The Node {} matches other machines too, so it is not linked: {names}.", node.name))
    }
}

//! Which Node belongs to a machine. In doubt no Node is linked, because a wrong link could drain the wrong Node.

use muster_api::{
    Time,
    v1::{Machine, ObjectReference, machine::Phase},
};
use muster_model::{CLUSTER_API, Observed};

use super::{
    identity,
    objects::{FAILED, HOSTNAME, INTERNAL_IP, MachineObject, Node, internal_ips},
    provider_id,
    summary::short_list,
};

#[derive(Clone, Debug)]
pub(crate) enum NodeLink {
    Node(Box<Node>),
    /// The machine had this Node, which was deleted at this time.
    Gone(ObjectReference, Option<Time>),
    /// Several Nodes or several machines match. The text explains that to the user.
    Ambiguous(String),
    None,
}

impl NodeLink {
    pub(crate) fn present(&self) -> Option<&Node> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

/// The facts about a machine by which its Node is recognized.
#[derive(Debug)]
pub(crate) struct NodeMatcher {
    /// The object's UID for a tracked Machine, and the record's uid for a managed machine.
    pub uid: String,
    name: String,
    /// The Node that the Machine's controller names. For a managed machine, the last linked Node, by UID alone.
    pub named: Option<ObjectReference>,
    pub provider_id: String,
    pub ips: Vec<String>,
    /// The host of a managed machine, once the host is provisioned.
    pub host: Option<LeasedHost>,
    /// Whether the Node may be in another cluster, which can use the same names and addresses as this cluster.
    may_be_remote: bool,
    /// When the deletion began, if the Machine is gone. A Node created after that belongs to a later machine.
    gone_since: Option<Time>,
    /// False if the machine has failed or is gone. Such a machine keeps its Node, but competes for no Node.
    pub is_working: bool,
}

/// What a managed machine knows of its host, beyond the addresses.
#[derive(Debug)]
pub(crate) struct LeasedHost {
    pub uid: String,
    /// The name of the BareMetalHost.
    pub object_name: String,
    /// The host name from the inspection. Empty if there is none.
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

impl NodeMatcher {
    pub(crate) fn tracked(machine: &MachineObject) -> Self {
        Self {
            uid: machine.uid.clone(),
            name: machine.name.clone(),
            named: machine.state.node.clone(),
            provider_id: machine.state.provider_id.clone(),
            ips: internal_ips(&machine.state.addresses).cloned().collect(),
            host: None,
            may_be_remote: machine.group == CLUSTER_API,
            gone_since: machine.delete_time.or(machine.observe_time).filter(|_| !machine.is_present()),
            is_working: machine.is_present() && machine.state.phase != FAILED,
        }
    }

    pub(crate) fn managed(machine: &Machine) -> Self {
        let ips = machine.addresses.iter().filter(|found| found.r#type == INTERNAL_IP);
        let hostname = machine.addresses.iter().find(|found| found.r#type == HOSTNAME);
        let host = machine.host.as_ref().filter(|_| machine.provision_time.is_some()).map(|host| LeasedHost {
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
            gone_since: None,
            is_working: machine.phase() != Phase::Failed && !machine.host_lost,
        }
    }

    pub(crate) fn matches(&self, node: &Node) -> bool {
        self.strength(node).is_some()
    }

    /// Whether a working machine among `others` also has this machine's Node, so that the Node must be left alone.
    pub(crate) fn shares(&self, node: &Node, others: &[Self]) -> bool {
        let names_node =
            |other: &Self| other.named.iter().any(|named| named.uid == node.uid || named.name == node.name);
        let mut matching =
            others.iter().filter(|other| other.uid != self.uid && other.is_working && other.matches(node));
        // A machine that has failed yields to any match. A working machine yields only to an explicit reference.
        matching.any(|other| !self.is_working || names_node(other))
    }

    fn strength(&self, node: &Node) -> Option<Strength> {
        let is_same_id = provider_id::same(&self.provider_id, &node.state.provider_id);
        let may_be_same = !provider_id::disagree(&self.provider_id, &node.state.provider_id);
        let is_same_address = may_be_same && internal_ips(&node.state.addresses).any(|ip| self.ips.contains(ip));
        match &self.named {
            Some(named) if named.uid == node.uid => Some(Strength::Reference),
            _ if self.gone_since.is_some() && node.create_time > self.gone_since => None,
            // Names are reused, in this cluster and in others. So the provider ID or an address must usually match too.
            Some(named) if !named.name.is_empty() => {
                let name_is_enough = named.uid.is_empty() && !self.may_be_remote && may_be_same;
                (named.name == node.name && (is_same_id || is_same_address || name_is_enough))
                    .then_some(Strength::Reference)
            }
            _ if !self.is_working => None,
            _ if is_same_id => Some(Strength::ProviderId),
            _ => match &self.host {
                Some(host) => self.strength_on(host, node, is_same_address),
                None => (is_same_address && !self.may_be_remote).then_some(Strength::Address),
            },
        }
    }

    /// How well a Node matches a managed machine whose provider ID it does not have.
    fn strength_on(&self, host: &LeasedHost, node: &Node, is_same_address: bool) -> Option<Strength> {
        let labelled_uid = identity::host_uid(node);
        if labelled_uid == Some(&host.uid) {
            return Some(Strength::HostUid);
        }
        // Another UID in the label rules the Node out, unless the Node has a provider ID that agrees.
        // After a host is recreated, its Node has the old UID in its label and an ID with the same stem.
        let is_on_another_host = labelled_uid.is_some() && node.state.provider_id.is_empty();
        if is_on_another_host || provider_id::disagree(&self.provider_id, &node.state.provider_id) {
            return None;
        }
        // People choose the name of a BareMetalHost freely, so an older Node may have that name by chance.
        let has_object_name =
            identity::has_name(node, &host.object_name) && identity::has_started_since(node, host.claim_time);
        match (identity::has_name(node, &host.hostname), is_same_address) {
            (true, true) => Some(Strength::HostnameAndAddress),
            (true, false) => Some(Strength::Hostname),
            (false, true) => Some(Strength::Address),
            (false, false) => has_object_name.then_some(Strength::ObjectName),
        }
    }

    /// Links the best match among `nodes`, unless another Node matches as well, or another machine matches that Node
    /// as well. `competitors` gives the machines that have anything in common with a Node.
    pub(crate) fn choose(&self, nodes: Vec<Node>, competitors: impl FnOnce(&Node) -> Vec<Self>) -> NodeLink {
        let (mut present, gone): (Vec<_>, Vec<_>) = nodes.into_iter().partition(Observed::is_present);
        let Some(best) = present.iter().filter_map(|node| self.strength(node)).max() else {
            // A deleted Node counts only by reference, because successive machines on a host share their ID and addresses.
            let had = gone.iter().rfind(|node| self.strength(node) == Some(Strength::Reference));
            return had.map_or(NodeLink::None, |node| {
                NodeLink::Gone(node.reference(), node.deletion_began().or(node.observe_time))
            });
        };
        present.retain(|node| self.strength(node) == Some(best));
        let node = match <[Node; 1]>::try_from(present) {
            Ok([node]) => node,
            Err(several) => {
                let names = short_list(several.iter().map(|node| node.name.clone()), several.len());
                return NodeLink::Ambiguous(format!("Several Nodes match it, so none is linked: {names}."));
            }
        };
        let mut competitors = if best == Strength::Reference { Vec::new() } else { competitors(&node) };
        competitors.retain(|other| other.uid != self.uid && other.is_working && other.strength(&node) >= Some(best));
        if competitors.is_empty() {
            return NodeLink::Node(node.into());
        }
        let names = short_list(competitors.iter().map(|other| other.name.clone()), competitors.len());
        NodeLink::Ambiguous(format!("The Node {} matches other machines too, so it is not linked: {names}.", node.name))
    }
}

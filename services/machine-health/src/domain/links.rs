//! The names by which rules find objects and records.

use muster_api::{
    store::MachineState,
    v1::{
        Machine,
        machine::{Health, Phase},
    },
};
use muster_model::{
    Kind, Observed,
    kinds::{Machines, held_host},
};

use crate::{
    fleet_id::FleetId,
    rules::{
        host, identity,
        machine::is_active,
        node_link::NodeMatcher,
        objects::{BareMetalHost, Node, internal_ips},
        provider_id,
    },
};

#[derive(Clone, Copy, Debug)]
pub(super) enum By<'a> {
    /// Nodes that exist.
    Present,
    NodeName(&'a str),
    NodeUid(&'a str),
    ProviderStem(&'a str),
    Ip(&'a str),
    /// Nodes, managed machines and hosts that have an image, by a host name without its domain.
    ShortName(&'a str),
    /// Nodes and managed machines, by the UID of the host that they say they run on.
    RunsOn(&'a str),
    /// Nodes that exist, and do not say what they run on.
    Anonymous,
    /// Machines and MachineSets, by their name alone.
    Named(&'a str),
    Namespace(&'a str),
    /// Machines, by the UID of their controlling owner.
    Owner(&'a str),
    /// Machines in a namespace that have none.
    Unowned(&'a str),
    /// Hosts, by namespace and name.
    HostName(&'a str, &'a str),
    /// Hosts, by the namespace and name of their consumer.
    Consumer(&'a str, &'a str),
    /// Hosts, by the uid of the managed machine that holds their lease.
    LeaseHolder(&'a str),
    /// Hosts in a namespace that can be claimed.
    Free(&'a str),
    /// Machines that are or were on the host with this UID.
    OnHost(&'a str),
    /// The managed machine that holds the host with this UID.
    Holds(&'a str),
    Set(&'a str),
    Policy(&'a str, Group),
    Fleet(&'a FleetId, Group),
}

/// Some of the members of a policy or a fleet. Only `Deleting` has those that are being deleted.
#[derive(Clone, Copy, Debug, strum::Display)]
pub(super) enum Group {
    All,
    Deleting,
    Starting,
    Running,
    NotRunning,
    #[strum(to_string = "{0:?}")]
    With(Health),
    NotHealthy,
    #[strum(to_string = "Running{0:?}")]
    RunningWith(Health),
    /// Sets that loop, and hosts that fail again and again.
    Failing,
}

impl By<'_> {
    pub(super) fn link(self) -> String {
        let (tag, first, second) = match self {
            Self::Present => return "present".to_owned(),
            Self::Anonymous => return "anonymous".to_owned(),
            Self::Policy(uid, group) => return format!("policy/{uid}/{group}"),
            Self::Fleet(FleetId { namespace, name }, group) => return format!("fleet/{namespace}/{name}/{group}"),
            Self::NodeName(name) => ("node-name", name, ""),
            Self::NodeUid(uid) => ("node", uid, ""),
            Self::ProviderStem(stem) => ("id", stem, ""),
            Self::Ip(ip) => ("ip", ip, ""),
            Self::ShortName(name) => ("short-name", name, ""),
            Self::RunsOn(uid) => ("runs-on", uid, ""),
            Self::Named(name) => ("named", name, ""),
            Self::Namespace(namespace) => ("in", namespace, ""),
            Self::Owner(uid) => ("owner", uid, ""),
            Self::Unowned(namespace) => ("unowned", namespace, ""),
            Self::HostName(namespace, name) => ("name", namespace, name),
            Self::Consumer(namespace, name) => ("consumer", namespace, name),
            Self::LeaseHolder(uid) => ("lease", uid, ""),
            Self::Free(namespace) => ("free", namespace, ""),
            Self::OnHost(uid) => ("host", uid, ""),
            Self::Holds(uid) => ("holds", uid, ""),
            Self::Set(uid) => ("set", uid, ""),
        };
        format!("{tag}/{first}/{second}")
    }
}

fn links<'a>(all: impl IntoIterator<Item = By<'a>>) -> Vec<String> {
    let mut links: Vec<_> = all.into_iter().map(By::link).collect();
    links.sort();
    links.dedup();
    links
}

/// What a Node and its machine have in common.
fn identity<'a>(name: &'a str, uid: &'a str, id: &'a str, ips: impl Iterator<Item = &'a String>) -> Vec<String> {
    let parts = [(name, By::NodeName(name)), (uid, By::NodeUid(uid)), (id, By::ProviderStem(provider_id::stem(id)))];
    links(parts.into_iter().filter(|(text, _)| !text.is_empty()).map(|(_, by)| by).chain(ips.map(|ip| By::Ip(ip))))
}

/// What a Node and its host have in common, beyond addresses.
fn host_identity<'a>(host_uid: Option<&str>, names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let names: Vec<_> = names.into_iter().filter_map(identity::short_name).collect();
    links(names.iter().map(|name| By::ShortName(name)).chain(host_uid.map(By::RunsOn)))
}

/// The links of every Node that has anything in common with a host.
pub(super) fn identity_of_host(host: &BareMetalHost) -> Vec<String> {
    let names = [host.name.as_str(), &host.state.hostname];
    [host_identity(Some(&host.uid), names), links(host.state.ips.iter().map(|ip| By::Ip(ip)))].concat()
}

pub(super) fn identity_of_node(node: &Node) -> Vec<String> {
    let own = identity(&node.name, &node.uid, &node.state.provider_id, internal_ips(&node.state.addresses));
    let host_in_id = provider_id::host_in(&node.state.provider_id).map(|id| id.name);
    [own, host_identity(identity::host_uid(node), identity::names(node).chain(host_in_id))].concat()
}

pub(super) fn identity_of(matcher: &NodeMatcher) -> Vec<String> {
    let (name, uid) = matcher.named.as_ref().map_or(("", ""), |node| (&node.name, &node.uid));
    let mut found = identity(name, uid, &matcher.provider_id, matcher.ips.iter());
    if let Some(host) = &matcher.host {
        found.extend(host_identity(Some(&host.uid), [host.object_name.as_str(), &host.hostname]));
    }
    found
}

pub(super) fn of_node(node: &Node) -> Vec<String> {
    let groups = [(By::Present, node.is_present()), (By::Anonymous, node.is_present() && identity::is_anonymous(node))];
    [identity_of_node(node), links(members(groups))].concat()
}

pub(super) fn of_source(machine: &Observed<MachineState>) -> Vec<String> {
    let fleet = FleetId::of(&machine.namespace, &machine.state.fleet);
    let owner = machine.owner.as_ref().map_or(By::Unowned(&machine.namespace), |owner| By::Owner(&owner.uid));
    let places = [owner, By::Fleet(&fleet, Group::All)].into_iter().filter(|_| machine.is_present());
    [identity_of(&NodeMatcher::tracked(machine)), links(places.chain([By::Named(&machine.name)]))].concat()
}

pub(super) fn of_host(host: &BareMetalHost) -> Vec<String> {
    let consumer = host.state.consumer.as_ref().map(|consumer| By::Consumer(&host.namespace, &consumer.name));
    let free = host::is_free(host).then_some(By::Free(&host.namespace));
    let holder = host::lease_holder(&host.state);
    let current = [consumer, holder.as_deref().map(By::LeaseHolder), free].into_iter().flatten();
    let mut found = links(current.filter(|_| host.is_present()).chain([By::HostName(&host.namespace, &host.name)]));
    if host.is_present() && host.state.has_image {
        found.extend(host_identity(None, [host.name.as_str(), &host.state.hostname]));
    }
    found
}

pub(super) fn of_machine(machine: &Machine) -> Vec<String> {
    let (phase, health, is_live) = (machine.phase(), machine.health(), !Machines::is_ended(machine));
    let (is_running, is_counted) = (phase == Phase::Running, is_active(machine));
    let of_policy = [
        (Group::All, is_counted),
        (Group::Deleting, phase == Phase::Deleting),
        (Group::With(health), is_counted),
        (Group::NotHealthy, is_counted && health != Health::Healthy),
    ];
    let of_fleet = [
        (Group::Starting, matches!(phase, Phase::Provisioning | Phase::Provisioned)),
        (Group::Running, is_running),
        (Group::NotRunning, is_counted && !is_running),
        (Group::RunningWith(health), is_running),
    ];
    // A Cluster API cluster that manages itself is this cluster too.
    let is_here = machine.node.is_some() && !machine.node_is_remote;
    let fleets = [Some(FleetId::of(&machine.namespace, &machine.fleet)), is_here.then(FleetId::default)];
    let in_fleets = fleets
        .iter()
        .flatten()
        .flat_map(|fleet| members(of_policy).chain(members(of_fleet)).map(|group| By::Fleet(fleet, group)));
    let in_policies = machine.policy_uids.iter().flat_map(|uid| members(of_policy).map(|group| By::Policy(uid, group)));

    let is_bare_node = machine.source.is_some() && machine.source == machine.node;
    let own = [
        Some(By::Set(&machine.machine_set_uid)).filter(|_| !machine.machine_set_uid.is_empty()),
        machine.host.as_ref().map(|host| By::OnHost(&host.uid)),
        held_host(machine).map(|host| By::Holds(&host.uid)),
        machine
            .node
            .as_ref()
            .filter(|_| is_live && is_here && !is_bare_node && !machine.managed)
            .map(|node| By::NodeUid(&node.uid)),
    ];
    let identity = if is_live && machine.managed { identity_of(&NodeMatcher::managed(machine)) } else { Vec::new() };
    [links(own.into_iter().flatten().chain(in_fleets).chain(in_policies)), identity].concat()
}

fn members<T>(groups: impl IntoIterator<Item = (T, bool)>) -> impl Iterator<Item = T> {
    groups.into_iter().filter(|(_, is_member)| *is_member).map(|(group, _)| group)
}

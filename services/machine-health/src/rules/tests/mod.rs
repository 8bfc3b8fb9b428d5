//! The rules, run through the real fold and the real engine.

mod clocks;
mod dumps;
mod gate;
mod holds;
mod host_errors;
mod host_links;
mod hosts;
mod leaving;
mod links;
mod neighbours;
mod nodes;
mod policies;
mod release;
mod remediation;
mod stuck;
mod tracked;

use std::time::Duration;

use muster_api::{
    duration,
    v1::{machine_health_policy::NodeCondition, *},
};
use muster_model::{
    CLUSTER_API, OPENSHIFT,
    kinds::{Fleets, Hosts, Machines, Policies, Sets},
};
use muster_testkit::{Object, World, at, custom, node};
use serde_json::json;
use strum::VariantNames;

use crate::{
    domain::MachineDomain,
    rules::{effect::Effect, machine::is_active, reason::Reason},
};

type Site = World<MachineDomain>;

/// The three APIs of Machines.
const APIS: [&str; 3] = ["machine.openshift.io/v1beta1", "cluster.x-k8s.io/v1beta1", "cluster.x-k8s.io/v1beta2"];

/// An empty cluster that has been listed, in which Muster manages the namespace `default`.
fn site() -> Site {
    let mut site = World::new(MachineDomain { managed_namespaces: vec!["default".into()], ..MachineDomain::default() });
    site.confirm("13:00:00");
    site
}

fn ready(name: &str) -> Object {
    with_ready(&node(name), "True", "13:00:00")
}

fn with_ready(node: &Object, status: &str, since: &str) -> Object {
    node.clone().condition(&format!("Ready={status}"), since, "", "kubelet says so")
}

fn with_ip(object: Object, ip: &str) -> Object {
    object.set("status/addresses", json!([{"type": "InternalIP", "address": ip}]))
}

/// A Machine in a phase. One of Cluster API belongs to the cluster `edge`.
fn machine_of(api: &str, name: &str, phase: &str) -> Object {
    let machine = custom(api, "Machine", name).set("status/phase", phase);
    if api.starts_with(CLUSTER_API) { machine.set("spec/clusterName", "edge") } else { machine }
}

fn openshift(name: &str, phase: &str) -> Object {
    machine_of(APIS[0], name, phase)
}

/// A running Machine, and its Node of the same name.
fn pair(api: &str, name: &str) -> (Object, Object) {
    let node = ready(name).set("spec/providerID", format!("aws:///{name}"));
    let reference = if api == APIS[2] { json!({"name": name}) } else { json!({"name": name, "uid": node.uid()}) };
    (
        machine_of(api, name, "Running")
            .set("spec/providerID", format!("aws:///{name}"))
            .set("status/nodeRef", reference),
        node,
    )
}

fn ip_of(host: &str) -> String {
    format!("10.0.0.{}", host.bytes().last().unwrap())
}

fn host(name: &str) -> Object {
    let hardware = json!({"hostname": name, "nics": [{"ip": ip_of(name)}, {"ip": ""}, {"ip": ip_of(name)}]});
    in_state(&custom("metal3.io/v1alpha1", "BareMetalHost", name), "available").set("status/hardware", hardware)
}

fn in_state(host: &Object, state: &str) -> Object {
    host.clone().set("status/provisioning/state", state)
}

fn claimed(host: &Object, machine: &Machine) -> Object {
    let claim = json!({"apiVersion": "muster.dev/v1", "kind": "Machine", "name": machine.name, "uid": machine.uid});
    host.clone().set("spec/consumerRef", claim).set("spec/image/url", "http://images/os.img")
}

fn taken(host: &Object) -> Object {
    host.clone().set("spec/consumerRef", json!({"apiVersion": "other/v1", "kind": "Metal3Machine", "name": "theirs"}))
}

fn wiped(host: &Object, state: &str) -> Object {
    in_state(host, state).set("spec/image", json!(null))
}

fn unclaimed(host: &Object) -> Object {
    wiped(host, "available").set("spec/consumerRef", json!(null))
}

fn managed_set(name: &str, replicas: i32) -> MachineSet {
    let (uid, phase, template) =
        (format!("set-{name}"), machine_set::Phase::Active.into(), Some(HostTemplate::default()));
    let (namespace, name, create_time) = ("default".into(), name.into(), at("13:00:00"));
    MachineSet { namespace, name, uid, phase, managed: true, create_time, replicas, template, ..Default::default() }
}

fn policy(max_unhealthy: &str, remediate: bool) -> MachineHealthPolicy {
    let (namespace, name, uid, phase) =
        ("default".into(), "policy".into(), "policy".into(), machine_health_policy::Phase::Active.into());
    MachineHealthPolicy {
        namespace,
        name,
        uid,
        phase,
        managed: true,
        max_unhealthy: max_unhealthy.into(),
        remediate,
        ..Default::default()
    }
}

fn node_condition(condition: &str, seconds: u64) -> NodeCondition {
    let (name, status) = condition.split_once('=').unwrap();
    NodeCondition {
        r#type: name.into(),
        status: status.into(),
        timeout: Some(duration::to_proto(Duration::from_secs(seconds))),
    }
}

/// A managed machine that is running, with its host and its Node.
struct Member {
    uid: String,
    host: Object,
    node: Object,
}

/// Plays the operator and the kubelet for the machine that has chosen a host.
fn boot(site: &mut Site, name: &str, time: &str) -> Member {
    let machine = on_host(site, name);
    let host = in_state(&claimed(&host(name), &machine), "provisioned");
    let node = with_ip(with_ready(&node(name), "True", time), &ip_of(name))
        .set("metadata/uid", format!("node-of-{}", machine.uid));
    site.clock(time).see(&host).see(&node);
    let node = node.set("spec/providerID", format!("baremetalhost:///default/{name}/{}", host.uid()));
    site.see(&node);
    Member { uid: machine.uid, host, node }
}

/// A set `metal` of so many running machines, on the hosts `h1` and so on.
fn running(count: i32) -> (Site, Vec<Member>) {
    let (mut site, names): (_, Vec<_>) = (site(), (1..=count).map(|n| format!("h{n}")).collect());
    names.iter().fold(&mut site, |site, name| site.see(&host(name))).put::<Sets>(&managed_set("metal", count));
    let members = names.iter().map(|name| boot(&mut site, name, "13:00:00")).collect();
    site.effects.clear();
    (site, members)
}

fn change_set(site: &mut Site, change: impl FnOnce(&mut MachineSet)) -> &mut Site {
    let mut set = site.only::<Sets>();
    change(&mut set);
    site.put::<Sets>(&set)
}

/// The machine that has this host and is not going.
#[track_caller]
fn on_host(site: &Site, name: &str) -> Machine {
    let is_on = |machine: &Machine| machine.host.as_ref().is_some_and(|host| host.name == name) && !machine.host_lost;
    site.records::<Machines>().into_iter().filter(is_active).find(is_on).unwrap()
}

/// The machine with this name or uid.
#[track_caller]
fn get(site: &Site, id: &str) -> Machine {
    site.records::<Machines>().into_iter().rfind(|machine| machine.uid == id || machine.name == id).unwrap()
}

/// As `PHASE HEALTH Reason`.
fn show(machine: &Machine) -> String {
    format!("{} {} {}", machine.phase().as_str_name(), machine.health().as_str_name(), machine.reason)
}

#[track_caller]
fn state(site: &Site, id: &str) -> String {
    show(&get(site, id))
}

fn states(site: &Site) -> Vec<String> {
    let mut states: Vec<_> = site.records::<Machines>().iter().map(show).collect();
    states.sort();
    states
}

/// The effects since the last call, as `Verb object`.
fn effects(site: &mut Site) -> Vec<String> {
    let show = |effect| match effect {
        Effect::Claim { host, template: Some(_), .. } => format!("Claim {}", host.name),
        Effect::Claim { host, .. } => format!("ClaimEmpty {}", host.name),
        Effect::Wipe { host, .. } => format!("Wipe {}", host.name),
        Effect::Unclaim(host) => format!("Unclaim {}", host.name),
        Effect::SetProviderId { node, .. } => format!("SetProviderId {}", node.name),
        Effect::Cordon(node) => format!("Cordon {}", node.name),
        Effect::Drain { node, .. } => format!("Drain {}", node.name),
        Effect::DeleteNode(node) => format!("DeleteNode {}", node.name),
    };
    let mut effects: Vec<_> = std::mem::take(&mut site.effects).into_iter().map(show).collect();
    effects.sort();
    effects
}

const NONE: [&str; 0] = [];

/// As `Status Reason`, and the message.
#[track_caller]
fn condition(conditions: &[Condition], name: &str) -> (String, String) {
    let found = conditions.iter().find(|condition| condition.r#type == name).unwrap();
    (format!("{} {}", found.status, found.reason), found.message.clone())
}

#[test]
fn every_reason_of_a_machine_is_documented() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/machines.md")).unwrap();
    for reason in Reason::VARIANTS {
        assert!(page.contains(&format!("`{reason}`")), "{reason} is not in docs/machines.md");
    }
}

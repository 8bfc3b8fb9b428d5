//! Machines and Nodes that come, fail and go; and a managed set on hosts that others want too.

use muster_api::v1::{machine_health_client::MachineHealthClient, machine_health_policy::NodeCondition, *};
use muster_invariants::Request;
use muster_sandbox::{
    machines::{self, MachineState, OPENSHIFT},
    manifests::{self, owned_by},
};
use serde_json::{Value, json};

use super::actor::{Actor, call_with_retries, custom_object, mask, seconds};
use crate::{
    cluster::{Path, holds_since, take_host},
    process::Component,
    recorder::{MANAGED, NODE_TIMEOUT, TRACKED},
};

const CERTIFICATE_REQUEST: &str = "CertificateSigningRequest";

pub(super) async fn tracked(mut actor: Actor) {
    let api = actor.world.cluster.machine_api;
    let Some(set) = actor.create(TRACKED, machines::machine_set(api, "rack", 2)) else { return };
    actor.create(TRACKED, machines::health_check(api, "rack", NODE_TIMEOUT.as_secs().try_into().unwrap_or(0)));
    let [first, second, third] = [actor.fork(), actor.fork(), actor.fork()];
    tokio::join!(
        create_and_delete(first, "m0", Some(&set)),
        create_and_delete(second, "m1", Some(&set)),
        create_and_delete(third, "lone", None)
    );
}

/// The lives of the machines of one name. With no set, they are Nodes that have no Machine.
async fn create_and_delete(mut actor: Actor, name: &str, set: Option<&Value>) {
    let (machine, node) = (Path::new("Machine", TRACKED, name), Path::new("Node", "", name));
    let set_state = |actor: &Actor, state| set.into_iter().for_each(|set| write_machine(actor, set, name, state));
    let set_ready = |actor: &Actor, is_ready| {
        let was_ready = actor.etcd(|etcd| etcd.get(&node)).is_some_and(|node| holds_since(&node, "Ready").is_some());
        actor.etcd(|etcd| etcd.set_condition(&node, "Ready", is_ready));
        if is_ready != was_ready {
            set_state(actor, MachineState::Running(is_ready));
        }
    };
    for life in 0..2 {
        actor.wait_up_to(3).await;
        if actor.random.u8(..6) == 0 {
            set_state(&actor, MachineState::Failed("InsufficientResources", "there is no capacity"));
        } else {
            set_state(&actor, MachineState::Provisioned);
            request_certificate(&actor, name);
            actor.wait_up_to(3).await;
            actor.etcd(|etcd| etcd.remove(&Path::new(CERTIFICATE_REQUEST, "", name)));
            actor.add_node(name, false);
            set_state(&actor, MachineState::Running(true));
            actor.wait_up_to(4).await;
            if actor.random.u8(..4) > 0 {
                set_ready(&actor, false);
                actor.wait_up_to(if life == 0 { 24 } else { 8 }).await;
                let recovers = actor.random.u8(..4) > 0;
                set_ready(&actor, recovers);
            }
        }
        actor.wait_up_to(5).await;
        if actor.random.bool() {
            return;
        }
        actor.etcd(|etcd| {
            etcd.update(&machine, |it| it["metadata"]["finalizers"] = json!(["machine.machine.openshift.io"]));
            etcd.delete(&machine);
        });
        actor.wait_up_to(2).await;
        actor.etcd(|etcd| [&node, &machine].map(|path| etcd.remove(path)));
    }
}

/// Creates or updates a Machine. Under Cluster API, its provider's object says the same in more words.
fn write_machine(actor: &Actor, set: &Value, name: &str, state: MachineState<'_>) {
    let mut wanted = machines::machine(set, name, state);
    if let Some(time) = wanted.pointer_mut("/status/conditions/0/lastTransitionTime") {
        *time = json!(actor.stamp());
    }
    actor.create(TRACKED, wanted.clone());
    let machine = actor
        .etcd(|etcd| etcd.update(&Path::new("Machine", TRACKED, name), |it| it["status"] = wanted["status"].take()));
    if let Some(machine) = machine.filter(|_| set["apiVersion"] != OPENSHIFT) {
        let condition = match state {
            MachineState::Failed(reason, _) => actor.condition("InstanceReady", "False", reason),
            _ => actor.condition("InstanceReady", "True", "Ready"),
        };
        actor.create(
            TRACKED,
            owned_by(custom_object("Metal3Machine", name, json!({"conditions": [condition]})), &machine),
        );
    }
}

/// The request of a kubelet that has booted, which waits for approval.
fn request_certificate(actor: &Actor, node: &str) {
    let spec = json!({"signerName": "kubernetes.io/kubelet-serving", "username": format!("system:node:{node}")});
    let api_version = "certificates.k8s.io/v1";
    let request =
        json!({"apiVersion": api_version, "kind": CERTIFICATE_REQUEST, "metadata": {"name": node}, "spec": spec});
    actor.etcd(|etcd| etcd.create(request));
}

fn add_host(actor: &Actor, name: &str) {
    actor.create(MANAGED, machines::host(name, &[("takes", "2s")]));
}

/// Pauses a host or powers it off for a while, which takes its Node down.
async fn maintain(actor: &mut Actor, host: &Path, node: &Path) {
    let [begin, end] = if actor.random.bool() {
        [json!(""), Value::Null]
            .map(|value| json!({"metadata": {"annotations": {"baremetalhost.metal3.io/paused": value}}}))
    } else {
        [false, true].map(|online| json!({"spec": {"online": online}}))
    };
    actor.etcd(|etcd| {
        etcd.update(host, |host| json_patch::merge(host, &begin));
        etcd.set_condition(node, "Ready", false);
    });
    actor.wait_up_to(24).await;
    actor.etcd(|etcd| etcd.update(host, |host| json_patch::merge(host, &end)));
}

pub(super) async fn managed(mut actor: Actor) {
    let mut api = MachineHealthClient::new(actor.api_channel(Component::Machines));
    ["h0", "h1", "h2"].into_iter().for_each(|name| add_host(&actor, name));
    let (namespace, name) = (MANAGED.to_owned(), "metal".to_owned());
    let unready =
        NodeCondition { r#type: "Ready".into(), status: "False".into(), timeout: seconds(NODE_TIMEOUT.as_secs()) };
    let machine_health_policy = Some(MachineHealthPolicy {
        namespace: namespace.clone(),
        name: name.clone(),
        node_conditions: vec![unready],
        max_unhealthy: "100%".into(),
        remediate: actor.random.u8(..4) > 0,
        ..Default::default()
    });
    let request = CreateMachineHealthPolicyRequest {
        machine_health_policy,
        request_id: actor.request_id(),
        validate_only: false,
    };
    call_with_retries(async || api.create_machine_health_policy(request.clone()).await).await;

    let image = HostImage { url: "http://images.example/os".into(), checksum: "0".repeat(64), ..HostImage::default() };
    let template = Some(HostTemplate { image: Some(image), ..HostTemplate::default() });
    let set = MachineSet { namespace, name, template, drain_timeout: seconds(20), ..MachineSet::default() };
    for _ in 0..7 {
        let machine_set = Some(MachineSet { replicas: actor.random.i32(1..=3), ..set.clone() });
        let is_active = |set: &MachineSet| set.managed && set.phase() == machine_set::Phase::Active;
        let exists = actor.records("machine_set").iter().any(is_active);
        let is_live = |machine: &Machine| machine.managed && machine.deletion.is_none();
        let (machine, host) =
            (actor.records("machine").into_iter().find(is_live), actor.pick("BareMetalHost", MANAGED));
        let node = host.as_ref().map(|host| Path::new("Node", "", &host.name));
        match (actor.random.u8(..10), machine, host.zip(node)) {
            _ if !exists => {
                let request =
                    CreateMachineSetRequest { machine_set, request_id: actor.request_id(), validate_only: false };
                call_with_retries(async || api.create_machine_set(request.clone()).await).await;
            }
            (0, Some(Machine { uid, .. }), _) => {
                let keep_host = actor.random.u8(..4) == 0;
                actor.journal(Request::DeleteMachine { uid: uid.clone(), keep_host });
                let request = DeleteMachineRequest { uid, keep_host, ..Default::default() };
                call_with_retries(async || api.delete_machine(request.clone()).await).await;
            }
            (1, ..) => {
                let (namespace, name) = (set.namespace.clone(), set.name.clone());
                actor.journal(Request::DeleteSet(name.clone()));
                let request = DeleteMachineSetRequest { namespace, name, force: true, ..Default::default() };
                call_with_retries(async || api.delete_machine_set(request.clone()).await).await;
            }
            (2, _, Some((host, _))) => actor.etcd(|etcd| take_host(etcd, &host)),
            (3, _, Some((host, node))) => {
                actor.etcd(|etcd| {
                    etcd.remove(&host);
                    etcd.set_condition(&node, "Ready", false);
                });
                add_host(&actor, &host.name);
            }
            (4, _, Some((_, node))) => actor.etcd(|etcd| etcd.set_condition(&node, "Ready", false)),
            (5, _, Some((_, node))) => {
                let mut pod = manifests::pod_template("tenant", "Always", &[]);
                (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
                (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!(node.name), json!(node.name));
                actor.create("tenants", pod);
            }
            (6, _, Some((host, node))) => maintain(&mut actor, &host, &node).await,
            _ => {
                actor.journal(Request::UpdateSet(set.name.clone()));
                let request =
                    UpdateMachineSetRequest { machine_set, update_mask: mask(&["replicas"]), validate_only: false };
                call_with_retries(async || api.update_machine_set(request.clone()).await).await;
            }
        }
        actor.wait_up_to(9).await;
    }
}

//! Karpenter, and providers of Cluster API that are installed while Muster runs.

use jiff::Timestamp;
use muster_sandbox::{
    Service,
    machines::{self, CLUSTER_API_1, MachineState},
    manifests::{await_crd, crd, node, owned_by, stamp},
};
use serde_json::{Value, json};

use crate::harness::{Crds, Lab, on_both_crds};

const KARPENTER: &str = "karpenter.sh/v1";
const PROVIDER: &str = "infrastructure.cluster.x-k8s.io/v1beta1";

fn condition(name: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": stamp(Timestamp::now())})
}

on_both_crds!(a_node_claim_keeps_who_took_it_and_a_new_provider_explains_its_machine);

async fn a_node_claim_keeps_who_took_it_and_a_new_provider_explains_its_machine(crds: Crds) {
    let mut lab = Lab::prepare().await;
    if crds == Crds::Real {
        lab.install_real_crds("karpenter").await;
    } else {
        let mut minimal = crd(KARPENTER, "NodeClaim");
        minimal["spec"]["scope"] = json!("Cluster");
        lab.create(&minimal).await;
    }
    await_crd(&lab.cluster.client, KARPENTER, "NodeClaim").await.unwrap();
    lab.install(Crds::Minimal, CLUSTER_API_1).await;
    lab.start_all().await;

    lab.kill(Service::KubeWatcher);
    lab.kill(Service::MachineHealth);
    let spec = json!({"nodeClassRef": {"group": "example.com", "kind": "Class", "name": "a"}, "requirements": []});
    let conditions =
        [condition("Launched", "True", "Launched", ""), condition("DisruptionReason", "True", "Drifted", "")];
    let status = json!({"nodeName": "spot", "providerID": "sandbox://spot", "conditions": conditions});
    let claim = json!({"apiVersion": KARPENTER, "kind": "NodeClaim", "metadata": {"name": "claim"}, "spec": spec, "status": status});
    let (claim, node) = (lab.create(&claim).await, lab.create(&node("spot", None)).await);
    lab.delete(&node).await;
    lab.delete(&claim).await;
    lab.restart(Service::KubeWatcher);
    lab.restart(Service::MachineHealth);
    lab.machine_where("node.name = spot AND source.kind = NodeClaim AND phase = DELETED AND departure = Drift").await;

    let set = lab.create(&machines::machine_set(CLUSTER_API_1, "edge-workers", 1)).await;
    let mut stuck = machines::machine(&set, "stuck", MachineState::Provisioned);
    stuck["spec"].as_object_mut().unwrap().remove("providerID");
    stuck["status"] = json!({"phase": "Provisioning"});
    let stuck = lab.create(&stuck).await;
    lab.create(&crd(PROVIDER, "ExampleMachine")).await;
    await_crd(&lab.cluster.client, PROVIDER, "ExampleMachine").await.unwrap();
    let status = json!({"conditions": [condition("InstanceReady", "False", "Failed", "there is no such image")]});
    let provided =
        json!({"apiVersion": PROVIDER, "kind": "ExampleMachine", "metadata": {"name": "stuck"}, "status": status});
    lab.create(&owned_by(provided, &stuck)).await;
    lab.machine_where("message = 'It is not provisioned yet: there is no such image.'").await;
    lab.catch_up().await;
    lab.machine_where("node.name = spot").await;
}

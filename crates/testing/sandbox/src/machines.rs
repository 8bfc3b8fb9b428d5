//! Minimal CRDs for machines and hosts, and small objects of those kinds that the real CRDs accept too.

use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use crate::manifests::{Script, annotations, await_crd, crd, create, stamp};

/// The `apiVersion` of OpenShift's machines.
pub const OPENSHIFT: &str = "machine.openshift.io/v1beta1";
/// That of the older Cluster API.
pub const CLUSTER_API_1: &str = "cluster.x-k8s.io/v1beta1";
/// That of the newer.
pub const CLUSTER_API_2: &str = "cluster.x-k8s.io/v1beta2";
/// That of hosts.
pub const METAL3: &str = "metal3.io/v1alpha1";

/// The kinds that Muster watches in an API.
pub fn kinds(api_version: &str) -> &'static [&'static str] {
    if api_version == METAL3 { &["BareMetalHost"] } else { &["Machine", "MachineSet", "MachineHealthCheck"] }
}

/// Installs the minimal CRDs of an API.
pub async fn install(client: &Client, api_version: &str) -> anyhow::Result<()> {
    for kind in kinds(api_version) {
        create(client, &crd(api_version, kind)).await?;
    }
    served(client, api_version).await
}

/// Waits until the CRDs of an API can be used.
pub async fn served(client: &Client, api_version: &str) -> anyhow::Result<()> {
    for kind in kinds(api_version) {
        await_crd(client, api_version, kind).await?;
    }
    Ok(())
}

/// A host with no status, which the [simulated operator](crate::metal) makes available.
pub fn host(name: &str, script: Script<'_>) -> Value {
    let spec =
        json!({"online": false, "bmc": {"address": format!("ipmi://bmc-{name}.example"), "credentialsName": name}});
    json!({"apiVersion": METAL3, "kind": "BareMetalHost", "metadata": {"name": name, "annotations": annotations(script)}, "spec": spec})
}

/// The part of a spec that only Cluster API has. Its cluster is `edge`.
fn cluster_api_spec(api_version: &str, name: &str) -> Value {
    let mut infrastructure = json!({"kind": "Metal3Machine", "name": name});
    match api_version {
        OPENSHIFT => return json!({}),
        CLUSTER_API_1 => infrastructure["apiVersion"] = json!("infrastructure.cluster.x-k8s.io/v1beta1"),
        _ => infrastructure["apiGroup"] = json!("infrastructure.cluster.x-k8s.io"),
    }
    json!({"clusterName": "edge", "bootstrap": {"dataSecretName": "join"}, "infrastructureRef": infrastructure})
}

fn with_selector(api_version: &str, kind: &str, name: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"set": name}});
    if api_version != OPENSHIFT {
        spec["clusterName"] = json!("edge");
    }
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A MachineSet. No controller makes its machines.
pub fn machine_set(api_version: &str, name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"set": name}}, "spec": cluster_api_spec(api_version, name)});
    with_selector(api_version, "MachineSet", name, json!({"replicas": replicas, "template": template}))
}

/// A MachineHealthCheck for the machines of a set, under which a Node may be unready for so many seconds.
pub fn health_check(api_version: &str, set: &str, seconds: u32) -> Value {
    let spec = match api_version {
        CLUSTER_API_2 => json!({
            "checks": {"unhealthyNodeConditions": [{"type": "Ready", "status": "False", "timeoutSeconds": seconds}]},
            "remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": "20%"}},
        }),
        _ => json!({
            "unhealthyConditions": [{"type": "Ready", "status": "False", "timeout": format!("{seconds}s")}],
            "maxUnhealthy": "20%",
        }),
    };
    with_selector(api_version, "MachineHealthCheck", set, spec)
}

/// What a controller has made of a Machine.
#[derive(Clone, Copy)]
pub enum MachineState<'a> {
    /// It has an instance and no Node.
    Provisioned,
    /// It has a Node of its own name, which Cluster API reports as ready or not.
    Running(bool),
    /// It has failed, with this reason and message.
    Failed(&'a str, &'a str),
}

/// A Machine of a set that has been created. Its provider ID is that of [`crate::manifests::node`].
pub fn machine(set: &Value, name: &str, state: MachineState<'_>) -> Value {
    let (api_version, set_name) = (set["apiVersion"].as_str().unwrap_or_default(), &set["metadata"]["name"]);
    let mut spec = cluster_api_spec(api_version, name);
    if !matches!(state, MachineState::Failed(..)) {
        spec["providerID"] = json!(format!("sandbox://{name}"));
    }
    let status = match (state, api_version) {
        (MachineState::Provisioned, _) => json!({"phase": "Provisioned"}),
        (MachineState::Running(_), OPENSHIFT) => json!({"phase": "Running", "nodeRef": {"name": name}}),
        (MachineState::Running(is_ready), _) => {
            let condition = json!({
                "type": if api_version == CLUSTER_API_1 { "NodeHealthy" } else { "NodeReady" },
                "status": if is_ready { "True" } else { "False" },
                "reason": if is_ready { "NodeReady" } else { "NodeNotReady" },
                "message": "as its kubelet says",
                "lastTransitionTime": stamp(Timestamp::now()),
            });
            json!({"phase": "Running", "nodeRef": {"name": name}, "conditions": [condition]})
        }
        (MachineState::Failed(reason, message), OPENSHIFT) => {
            json!({"phase": "Failed", "errorReason": reason, "errorMessage": message})
        }
        (MachineState::Failed(reason, message), CLUSTER_API_1) => {
            json!({"phase": "Failed", "failureReason": reason, "failureMessage": message})
        }
        (MachineState::Failed(reason, message), _) => {
            json!({"phase": "Provisioning", "deprecated": {"v1beta1": {"failureReason": reason, "failureMessage": message}}})
        }
    };
    let owner = json!({"apiVersion": api_version, "kind": "MachineSet", "name": set_name, "uid": set["metadata"]["uid"], "controller": true});
    let metadata = json!({"name": name, "labels": {"set": set_name}, "ownerReferences": [owner]});
    json!({"apiVersion": api_version, "kind": "Machine", "metadata": metadata, "spec": spec, "status": status})
}

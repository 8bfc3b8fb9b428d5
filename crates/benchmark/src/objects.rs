//! Kubernetes objects of the size and shape that real controllers and kubelets give them.

use muster_sandbox::manifests;
use serde_json::{Value, json};

/// How many pods each Deployment has.
pub const POOL: usize = 100;
/// How many run on each Node, as in Kubernetes' own limits of 150,000 and 5,000.
pub const PODS_PER_NODE: usize = 30;
const HASH: &str = "7c9d8b6f5d";
pub const TIME: &str = "2026-01-01T00:00:00Z";

pub fn node(number: usize) -> Value {
    let mut node = manifests::node(&format!("node-{number:04}"), None);
    node["metadata"]["labels"] = json!({
        "kubernetes.io/hostname": node["metadata"]["name"],
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": format!("zone-{}", number % 3),
    });
    node
}

pub fn deployment(number: usize) -> Value {
    manifests::workload("Deployment", &format!("app-{number:04}"), POOL as u32, &[])
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn replica_set(deployment: &Value) -> Value {
    let mut set = manifests::workload("ReplicaSet", name(deployment), POOL as u32, &[]);
    set["metadata"] = json!({"name": format!("{}-{HASH}", name(deployment)), "ownerReferences": owned_by(deployment)});
    set
}

pub fn pod_name(number: usize) -> String {
    format!("app-{:04}-{HASH}-{number:06}", number / POOL)
}

/// A running pod, with a ReplicaSet as [`replica_set`] makes it.
pub fn pod(number: usize, set: &Value) -> Value {
    let (app, image) = (format!("app-{:04}", number / POOL), "registry.example/platform/queue-worker:4.12.7");
    let variable = |number| json!({"name": format!("SETTING_{number}"), "value": "https://service.example.svc:8443"});
    let probe = json!({"httpGet": {"path": "/readyz", "port": 8080}, "periodSeconds": 10});
    let condition = |name| json!({"type": name, "status": "True", "lastTransitionTime": TIME});
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let address = format!("10.{}.{}.{}", number >> 16, (number >> 8) & 255, number & 255);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(number),
            "labels": {"app": app, "pod-template-hash": HASH, "team": format!("team-{:02}", number / POOL % 20)},
            "ownerReferences": owned_by(set),
        },
        "spec": {
            "nodeName": format!("node-{:04}", number / PODS_PER_NODE),
            "containers": [{
                "name": "main",
                "image": image,
                "env": (0..6).map(variable).collect::<Vec<_>>(),
                "ports": [{"name": "http", "containerPort": 8080}],
                "readinessProbe": probe,
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            }],
        },
        "status": {
            "phase": "Running",
            "conditions": conditions.map(condition),
            "podIP": address,
            "startTime": TIME,
            "containerStatuses": [{
                "name": "main",
                "image": image,
                "imageID": format!("{image}@sha256:{:064x}", 1),
                "containerID": format!("containerd://{number:064x}"),
                "ready": true,
                "started": true,
                "restartCount": 0,
                "state": {"running": {"startedAt": TIME}},
            }],
        },
    })
}

//! The controllers of Jobs and of pools, the HorizontalPodAutoscaler's, and the garbage collector.
//!
//! Unlike the real ones they give each pod the first name that is free, so that names are reused all the time.

mod jobs;
mod pools;

use std::{collections::BTreeSet, sync::Arc};

use muster_sandbox::manifests::owned_by;
use serde_json::{Value, json};

use super::etcd::{Etcd, Path, text};

const OWNERS: [&str; 6] = ["Job", "Deployment", "Rollout", "ReplicaSet", "StatefulSet", "DaemonSet"];

/// Returns true if something waits for a time.
pub(super) fn step(etcd: &mut Etcd) -> bool {
    let mut is_waiting = false;
    autoscale(etcd);
    for kind in OWNERS {
        for owner in etcd.all(kind) {
            let has_replica_sets = ["Deployment", "Rollout"].contains(&kind);
            let children = children_of(etcd, &owner, if has_replica_sets { "ReplicaSet" } else { "Pod" });
            match kind {
                _ if is_deleting(&owner) && children.is_empty() => etcd.remove(&Path::of(&owner)),
                _ if is_deleting(&owner) => children.iter().for_each(|child| etcd.delete(&Path::of(child))),
                _ if has_replica_sets => pools::step_deployment(etcd, &owner, &children),
                "Job" => is_waiting |= jobs::step(etcd, &owner, children),
                "ReplicaSet" => pools::step_replica_set(etcd, &owner, children),
                _ => pools::step_set(etcd, &owner, &children),
            }
        }
    }
    collect_garbage(etcd);
    is_waiting
}

fn children_of(etcd: &Etcd, owner: &Value, kind: &'static str) -> Vec<Arc<Value>> {
    let mut children = etcd.all(kind);
    children.retain(|child| child["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]);
    children
}

fn is_deleting(json: &Value) -> bool {
    !json["metadata"]["deletionTimestamp"].is_null()
}

fn is_in(pod: &Value, phase: &str) -> bool {
    pod["status"]["phase"] == phase
}

pub(super) fn is_active(pod: &Value) -> bool {
    !is_deleting(pod) && !is_in(pod, "Succeeded") && !is_in(pod, "Failed")
}

fn child_of(owner: &Value, kind: &str, name: &str, mut child: Value) -> Value {
    (child["apiVersion"], child["kind"]) = (json!(if kind == "Pod" { "v1" } else { "apps/v1" }), json!(kind));
    (child["metadata"]["namespace"], child["metadata"]["name"]) = (owner["metadata"]["namespace"].clone(), json!(name));
    owned_by(child, owner)
}

/// Returns the pod's name.
fn create_pod(etcd: &mut Etcd, owner: &Value, template: &Value) -> String {
    let Path { namespace, name, .. } = Path::of(owner);
    let is_free = |name: &String| etcd.get(&Path::new("Pod", &namespace, name)).is_none();
    let name = (0..).map(|number| format!("{name}-{number}")).find(is_free).unwrap_or_default();
    let mut pod = child_of(owner, "Pod", &name, template.clone());
    pod["status"] = json!({"phase": "Pending"});
    etcd.create(pod);
    name
}

/// Each autoscaler holds its Deployment at its minimum, whoever else changes the replicas.
fn autoscale(etcd: &mut Etcd) {
    for autoscaler in etcd.all("HorizontalPodAutoscaler") {
        let (namespace, spec) = (text(&autoscaler["metadata"]["namespace"]), &autoscaler["spec"]);
        let target = Path::new("Deployment", namespace, text(&spec["scaleTargetRef"]["name"]));
        etcd.update(&target, |deployment| deployment["spec"]["replicas"] = spec["minReplicas"].clone());
    }
}

fn collect_garbage(etcd: &mut Etcd) {
    let objects = etcd.everything();
    let uids: BTreeSet<_> = objects.iter().map(|object| text(&object["metadata"]["uid"])).collect();
    for child in &objects {
        if child["metadata"]["ownerReferences"][0]["uid"].as_str().is_some_and(|owner| !uids.contains(owner)) {
            etcd.delete(&Path::of(child));
        }
    }
}

//! The controllers of Deployments, Argo Rollouts, ReplicaSets, StatefulSets and DaemonSets. A rollout replaces every pod at once.

use std::{
    cmp::Reverse,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{child_of, children_of, create_pod, is_active};
use crate::cluster::etcd::{Etcd, Path, holds_since, text};

/// A DaemonSet runs on this many Nodes.
const DAEMON_COUNT: usize = 2;

/// A workload's current template, with the label that tells its pods from those of other templates.
struct Revision {
    template: Value,
    label: &'static str,
    id: String,
}

impl Revision {
    fn of(workload: &Value) -> Self {
        let (mut template, mut hasher) = (workload["spec"]["template"].clone(), DefaultHasher::new());
        template.to_string().hash(&mut hasher);
        let hash = format!("{:x}", hasher.finish() >> 44);
        let (label, id) = match text(&workload["kind"]) {
            "Deployment" => ("pod-template-hash", hash),
            "Rollout" => ("rollouts-pod-template-hash", hash),
            "StatefulSet" => ("controller-revision-hash", hash),
            // Nothing but its template is ever edited.
            _ => ("pod-template-generation", workload["metadata"]["generation"].to_string()),
        };
        template["metadata"]["labels"][label] = json!(id);
        Self { template, label, id }
    }

    fn is_of(&self, pod: &Value) -> bool {
        pod["metadata"]["labels"][self.label] == self.id
    }

    /// How many of these pods are active, how many of those have this template, and how many are ready.
    fn count(&self, pods: &[Arc<Value>]) -> [usize; 3] {
        let active = || pods.iter().filter(|pod| is_active(pod));
        let ready = active().filter(|pod| holds_since(pod, "Ready").is_some());
        [active().count(), active().filter(|pod| self.is_of(pod)).count(), ready.count()]
    }
}

fn wanted(workload: &Value) -> usize {
    workload["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(DAEMON_COUNT)
}

/// A Deployment or an Argo Rollout.
pub(super) fn step_deployment(etcd: &mut Etcd, workload: &Value, sets: &[Arc<Value>]) {
    let (revision, is_argo) = (Revision::of(workload), workload["kind"] == "Rollout");
    let annotation = if is_argo { "rollout.argoproj.io/revision" } else { "deployment.kubernetes.io/revision" };
    let is_current = |set: &Value| revision.is_of(&set["spec"]["template"]);
    let number_of = |set: &Value| text(&set["metadata"]["annotations"][annotation]).parse().unwrap_or(0);
    let newest_old: u32 = sets.iter().filter(|set| !is_current(set)).map(|set| number_of(set)).max().unwrap_or(0);
    let number = json!((newest_old + 1).to_string());

    for set in sets {
        etcd.update(&Path::of(set), |set| {
            set["spec"]["replicas"] = json!(if is_current(set) { wanted(workload) } else { 0 });
            if is_current(set) {
                set["metadata"]["annotations"][annotation] = number.clone();
            }
        });
    }
    if !sets.iter().any(|set| is_current(set)) {
        let name = format!("{}-r{}", text(&workload["metadata"]["name"]), sets.len());
        let spec = json!({"replicas": wanted(workload), "template": revision.template});
        let metadata = json!({"labels": revision.template["metadata"]["labels"], "annotations": {annotation: number}});
        let set = json!({"metadata": metadata, "spec": spec});
        etcd.create(child_of(workload, "ReplicaSet", &name, set));
    }

    let pods: Vec<_> = sets.iter().flat_map(|set| children_of(etcd, set, "Pod")).collect();
    let mut status = status(workload, &revision, &pods);
    if is_argo {
        status["observedGeneration"] = json!(status["observedGeneration"].to_string());
        (status["currentPodHash"], status["stableRS"]) = (json!(revision.id), json!(revision.id));
    }
    etcd.update(&Path::of(workload), |it| (it["status"], it["metadata"]["annotations"][annotation]) = (status, number));
}

fn status(workload: &Value, revision: &Revision, pods: &[Arc<Value>]) -> Value {
    let [all, updated, available] = revision.count(pods);
    let mut status = match text(&workload["kind"]) {
        "DaemonSet" => json!({
            "desiredNumberScheduled": DAEMON_COUNT, "currentNumberScheduled": all,
            "updatedNumberScheduled": updated, "numberAvailable": available,
        }),
        _ => json!({"replicas": all, "updatedReplicas": updated, "availableReplicas": available}),
    };
    status["observedGeneration"] = workload["metadata"]["generation"].clone();
    status
}

pub(super) fn step_replica_set(etcd: &mut Etcd, set: &Value, mut pods: Vec<Arc<Value>>) {
    pods.retain(|pod| is_active(pod));
    for _ in pods.len()..wanted(set) {
        create_pod(etcd, set, &set["spec"]["template"]);
    }
    delete_surplus(etcd, pods, wanted(set));
}

/// A StatefulSet or a DaemonSet. Each waits for a pod to go before it makes the next in its place.
pub(super) fn step_set(etcd: &mut Etcd, set: &Value, pods: &[Arc<Value>]) {
    let revision = Revision::of(set);
    let (kept, replaced): (Vec<_>, Vec<_>) =
        pods.iter().cloned().partition(|pod| is_active(pod) && revision.is_of(pod));
    replaced.iter().for_each(|pod| etcd.delete(&Path::of(pod)));
    delete_surplus(etcd, kept, wanted(set));
    for _ in pods.len()..wanted(set) {
        create_pod(etcd, set, &revision.template);
    }
    etcd.update(&Path::of(set), |it| {
        it["status"] = status(set, &revision, pods);
        if set["kind"] == "DaemonSet" {
            it["metadata"]["annotations"]["deprecated.daemonset.template.generation"] = json!(revision.id);
        } else {
            it["status"]["updateRevision"] = json!(revision.id);
        }
    });
}

/// Deletes unready pods first, then the cheapest, then the newest.
fn delete_surplus(etcd: &mut Etcd, mut pods: Vec<Arc<Value>>, wanted: usize) {
    pods.sort_by_cached_key(|pod| {
        let cost =
            text(&pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"]).parse().unwrap_or(0);
        (holds_since(pod, "Ready").is_some(), cost, Reverse(text(&pod["metadata"]["creationTimestamp"]).to_owned()))
    });
    pods[..pods.len().saturating_sub(wanted)].iter().for_each(|pod| etcd.delete(&Path::of(pod)));
}

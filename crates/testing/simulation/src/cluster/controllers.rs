//! The controllers of Jobs, Deployments, ReplicaSets and StatefulSets, and the garbage collector.
//!
//! Unlike the real ones they give each pod the first name that is free, so that names are reused all the time.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use muster_sandbox::manifests;
use serde_json::{Value, json};

use super::etcd::{Etcd, Path, holds_since, merge_condition, text};

const OWNERS: [&str; 4] = ["Job", "Deployment", "ReplicaSet", "StatefulSet"];

/// Returns true if something waits for a time.
pub(super) fn step(etcd: &mut Etcd) -> bool {
    let mut is_waiting = false;
    for kind in OWNERS {
        for owner in etcd.all(kind) {
            let mut children = etcd.all(if kind == "Deployment" { "ReplicaSet" } else { "Pod" });
            children.retain(|child| child["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]);
            match kind {
                _ if is_deleting(&owner) && children.is_empty() => etcd.remove(&Path::of(&owner)),
                _ if is_deleting(&owner) => children.iter().for_each(|child| etcd.delete(&Path::of(child))),
                "Job" => is_waiting |= job(etcd, &owner, children),
                "Deployment" => deployment(etcd, &owner, &children),
                _ => replicate(etcd, &owner, children),
            }
        }
    }
    collect_garbage(etcd);
    is_waiting
}

fn is_deleting(json: &Value) -> bool {
    !json["metadata"]["deletionTimestamp"].is_null()
}

fn is_in(pod: &Value, phase: &str) -> bool {
    pod["status"]["phase"] == phase
}

fn is_active(pod: &Value) -> bool {
    !is_deleting(pod) && !is_in(pod, "Succeeded") && !is_in(pod, "Failed")
}

fn child_of(owner: &Value, kind: &str, name: &str, mut child: Value) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true});
    (child["apiVersion"], child["kind"]) = (json!(if kind == "Pod" { "v1" } else { "apps/v1" }), json!(kind));
    child["metadata"]["ownerReferences"] = json!([reference]);
    (child["metadata"]["namespace"], child["metadata"]["name"]) = (metadata["namespace"].clone(), json!(name));
    child
}

fn create_pod(etcd: &mut Etcd, owner: &Value) {
    let Path { namespace, name, .. } = Path::of(owner);
    let is_free = |name: &String| etcd.get(&Path::new("Pod", &namespace, name)).is_none();
    let name = (0..).map(|number| format!("{name}-{number}")).find(is_free).unwrap_or_default();
    let mut pod = child_of(owner, "Pod", &name, owner["spec"]["template"].clone());
    pod["status"] = json!({"phase": "Pending"});
    etcd.create(pod);
    if owner["kind"] == "Job" {
        report(etcd, owner, "Normal", "SuccessfulCreate", &format!("Created pod: {name}"));
    }
}

/// Writes an Event about the latest version of a Job.
fn report(etcd: &mut Etcd, job: &Value, kind: &str, reason: &str, message: &str) {
    if let Some(job) = etcd.get(&Path::of(job)) {
        etcd.create(manifests::event(&job, kind, reason, message, etcd.now().into()));
    }
}

fn job(etcd: &mut Etcd, job: &Value, pods: Vec<Arc<Value>>) -> bool {
    let (path, now) = (Path::of(job), etcd.stamp());
    if let Some(ended) = holds_since(job, "Complete").or(holds_since(job, "Failed")) {
        let expiry = job["spec"]["ttlSecondsAfterFinished"].as_u64().map(|ttl| ended + Duration::from_secs(ttl));
        if expiry.is_some_and(|expiry| expiry <= etcd.now()) {
            etcd.remove(&path);
        }
        return expiry.is_some();
    }
    let count = |phase| pods.iter().filter(|pod| !is_deleting(pod) && is_in(pod, phase)).count();
    let (succeeded, failed, is_suspended) = (count("Succeeded"), count("Failed"), job["spec"]["suspend"] == true);
    let is_out_of_retries = u64::try_from(failed).ok() > job["spec"]["backoffLimit"].as_u64();
    let condition = |r#type: &str, status: &str, reason: &str| json!({"type": r#type, "status": status, "reason": reason, "lastTransitionTime": now});
    etcd.update(&path, |job| {
        (job["status"]["succeeded"], job["status"]["failed"]) = (json!(succeeded), json!(failed));
        job["status"]["ready"] = json!(count("Running"));
        if succeeded > 0 {
            job["status"]["completionTime"] = json!(now);
            merge_condition(job, condition("Complete", "True", "CompletionsReached"));
        } else if is_out_of_retries {
            merge_condition(job, condition("Failed", "True", "BackoffLimitExceeded"));
        } else if is_suspended {
            merge_condition(job, condition("Suspended", "True", "JobSuspended"));
        } else if holds_since(job, "Suspended").is_some() {
            job["status"]["startTime"] = json!(now);
            merge_condition(job, condition("Suspended", "False", "JobResumed"));
        } else if job["status"]["startTime"].is_null() {
            job["status"]["startTime"] = json!(now);
        }
    });
    if succeeded > 0 {
        report(etcd, job, "Normal", "Completed", "Job completed");
    } else if is_out_of_retries {
        report(etcd, job, "Warning", "BackoffLimitExceeded", "Job has reached the specified backoff limit");
    }
    let mut active = pods.iter().filter(|pod| is_active(pod));
    if is_suspended {
        active.for_each(|pod| etcd.delete(&Path::of(pod)));
    } else if succeeded == 0 && !is_out_of_retries && active.next().is_none() {
        create_pod(etcd, job);
    }
    false
}

/// A rollout replaces every pod at once.
fn deployment(etcd: &mut Etcd, deployment: &Value, sets: &[Arc<Value>]) {
    let spec = &deployment["spec"];
    let is_current = |set: &Value| set["spec"]["template"] == spec["template"];
    for set in sets {
        let replicas = if is_current(set) { spec["replicas"].clone() } else { json!(0) };
        if set["spec"]["replicas"] != replicas {
            etcd.update(&Path::of(set), |set| set["spec"]["replicas"] = replicas);
        }
    }
    if !sets.iter().any(|set| is_current(set)) {
        let name = format!("{}-r{}", text(&deployment["metadata"]["name"]), sets.len());
        etcd.create(child_of(deployment, "ReplicaSet", &name, json!({"spec": spec})));
    }
}

fn replicate(etcd: &mut Etcd, owner: &Value, mut pods: Vec<Arc<Value>>) {
    // A StatefulSet waits for a pod to go before it makes the next of that name.
    let is_stateful = owner["kind"] == "StatefulSet";
    if is_stateful {
        pods.iter().filter(|pod| !is_active(pod)).for_each(|pod| etcd.delete(&Path::of(pod)));
    }
    let (wanted, named) =
        (owner["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0), pods.len());
    pods.retain(|pod| is_active(pod));
    pods.sort_by_cached_key(|pod| {
        let cost =
            text(&pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"]).parse().unwrap_or(0);
        (holds_since(pod, "Ready").is_some(), cost, Reverse(text(&pod["metadata"]["creationTimestamp"]).to_owned()))
    });
    pods[..pods.len().saturating_sub(wanted)].iter().for_each(|pod| etcd.delete(&Path::of(pod)));
    for _ in if is_stateful { named } else { pods.len() }..wanted {
        create_pod(etcd, owner);
    }
}

fn collect_garbage(etcd: &mut Etcd) {
    let owners: Vec<_> = OWNERS.into_iter().flat_map(|kind| etcd.all(kind)).collect();
    for child in [etcd.all("ReplicaSet"), etcd.all("Pod")].concat() {
        let owner = &child["metadata"]["ownerReferences"][0]["uid"];
        if owner.is_string() && owners.iter().all(|found| found["metadata"]["uid"] != *owner) {
            etcd.delete(&Path::of(&child));
        }
    }
}

//! Every way in which the model makes a pod fail. Each tells the checker what it really did.

use std::sync::Arc;

use muster_invariants::{Event, Harm};
use muster_sandbox::manifests::SCRIPT_PREFIX;
use serde_json::{Value, json};

use super::{
    controllers::is_active,
    etcd::{Etcd, Path, holds_since, merge_condition, text},
};

fn note(etcd: &Etcd, pod: &Value, harm: Harm) {
    let uid = text(&pod["metadata"]["uid"]);
    etcd.recorder.log(|| format!("HARM {harm:?} to {uid}"));
    etcd.recorder.note(Event::PodHarmed(uid.to_owned(), harm));
}

fn script<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][format!("{SCRIPT_PREFIX}{key}")].as_str()
}

/// Notes the failure of a pod that has ended as its script says.
pub(super) fn note_scripted_failure(etcd: &Etcd, pod: &Value) {
    let harm = match (script(pod, "probe-error"), script(pod, "exit-reason")) {
        (Some(_), _) => Harm::FailedLivenessProbe,
        (_, Some("OOMKilled")) => Harm::RanOutOfMemory,
        _ => Harm::Exited,
    };
    note(etcd, pod, harm);
}

/// Deletes a pod whose Job is out of time. What kept it from starting, if anything did, is the cause.
pub(super) fn stop_at_deadline(etcd: &mut Etcd, pod: &Value) {
    note_how_far_it_got(etcd, pod);
    etcd.delete(&Path::of(pod));
}

/// What a person does with `kubectl delete pod`.
pub(crate) fn delete(etcd: &mut Etcd, path: &Path) {
    note_deletion(etcd, path);
    etcd.delete(path);
}

/// The same with `--force`, which does not wait for the kubelet.
pub(crate) fn force_delete(etcd: &mut Etcd, path: &Path) {
    note_deletion(etcd, path);
    etcd.remove(path);
}

/// If the deadline of the pod's Job comes next, how far the pod got is a cause too.
fn note_deletion(etcd: &Etcd, path: &Path) {
    if let Some(pod) = etcd.get(path).filter(|pod| is_active(pod)) {
        note_how_far_it_got(etcd, &pod);
        note(etcd, &pod, Harm::Deleted);
    }
}

fn note_how_far_it_got(etcd: &Etcd, pod: &Value) {
    let harm = match text(&pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]) {
        "ContainerCreating" => Harm::LackedSecret,
        "ImagePullBackOff" => Harm::LackedImage,
        _ if pod["status"]["phase"] == "Running" => Harm::RanOutOfTime,
        _ => Harm::StartedTooLate,
    };
    note(etcd, pod, harm);
    // A pod that came too late may also lack its Secret or its image. Both are then true causes.
    if harm == Harm::StartedTooLate {
        if script(pod, "mount-error").is_some() {
            note(etcd, pod, Harm::LackedSecret);
        } else if text(&pod["spec"]["containers"][0]["image"]).ends_with("-typo") {
            note(etcd, pod, Harm::LackedImage);
        }
    }
}

/// What the kubelet does to a running pod when its Node is short of memory.
pub(crate) fn evict(etcd: &mut Etcd, pod: &Path) {
    if etcd.get(pod).is_some_and(|pod| pod["status"]["phase"] == "Running") {
        let status = json!({"reason": "Evicted", "message": "The node was low on resource: memory."});
        disrupt(etcd, pod, Harm::Evicted, "TerminationByKubelet", &status);
    }
}

/// What becomes of a running pod whose place the scheduler gives to another.
pub(crate) fn preempt(etcd: &mut Etcd, pod: &Path) {
    if etcd.get(pod).is_some_and(|pod| pod["status"]["phase"] == "Running") {
        disrupt(etcd, pod, Harm::Preempted, "PreemptionByScheduler", &json!({}));
    }
}

/// What the pod garbage collector does with a pod whose Node has gone. It removes the pod on its next turn.
pub(super) fn collect_orphan(etcd: &mut Etcd, path: &Path) {
    let Some(pod) = etcd.get(path) else { return };
    if !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"])) {
        disrupt(etcd, path, Harm::LostNode, "DeletionByPodGC", &json!({}));
    } else if !has_open_job(etcd, &pod) {
        etcd.remove(path);
    }
}

/// A finalizer keeps the pod of a Job until it has been counted. The model counts pods anew until the Job ends.
fn has_open_job(etcd: &Etcd, pod: &Value) -> bool {
    let is_open = |job: &Value| holds_since(job, "Complete").or(holds_since(job, "Failed")).is_none();
    etcd.all("Job")
        .iter()
        .any(|job| job["metadata"]["uid"] == pod["metadata"]["ownerReferences"][0]["uid"] && is_open(job))
}

fn disrupt(etcd: &mut Etcd, path: &Path, harm: Harm, reason: &str, status: &Value) {
    let now = etcd.stamp();
    let failed = etcd.update(path, |pod| {
        pod["status"]["phase"] = json!("Failed");
        json_patch::merge(&mut pod["status"], status);
        merge_condition(pod, json!({"type": "Ready", "status": "False", "lastTransitionTime": now}));
        merge_condition(
            pod,
            json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": now}),
        );
    });
    // A pod that was already being deleted has its cause.
    let is_cause = |pod: &Arc<Value>| harm == Harm::LostNode || pod["metadata"]["deletionTimestamp"].is_null();
    failed.into_iter().filter(is_cause).for_each(|pod| note(etcd, &pod, harm));
}

//! Every way in which the model makes a pod fail. Each tells the checker what it really did.

use muster_invariants::{Event, Harm};
use muster_sandbox::manifests::SCRIPT_PREFIX;
use serde_json::{Value, json};

use super::etcd::{Etcd, Path, merge_condition, text};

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
    etcd.delete(&Path::of(pod));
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
    if etcd.get(path).is_some_and(|pod| ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))) {
        etcd.remove(path);
    } else {
        disrupt(etcd, path, Harm::LostNode, "DeletionByPodGC", &json!({}));
    }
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
    failed.into_iter().for_each(|pod| note(etcd, &pod, harm));
}

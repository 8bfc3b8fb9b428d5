//! The status of a worker whose pod has ended, or is being deleted.

use muster_api::{
    store::Cause,
    v1::{Worker, worker::Phase},
};
use muster_causes::{Departure, KubeReason, pod};
use muster_text::sentence;

use super::{
    reason::Reason,
    situation::{Pod, WorkerSituation},
    status::WorkerStatus,
};

/// `None` if the pod has neither ended nor begun to be deleted.
pub(super) fn status(worker: &Worker, pod: &Pod, situation: &WorkerSituation) -> Option<WorkerStatus> {
    let mut status = own_ending(pod).or_else(|| deletion(worker, pod))?;
    if let Some(departure) = departure(pod, &status, situation) {
        status.message = format!("{} The pod went with it.", departure.describe_for_pod(&pod.state.node));
    }
    Some(status)
}

/// Who took the pod's Node, if that is what ended the pod.
fn departure(pod: &Pod, status: &WorkerStatus, situation: &WorkerSituation) -> Option<Departure> {
    let went_with_node = Departure::can_cause(&status.reason) || status.reason == Reason::NodeLost;
    let node = situation.node.as_ref().filter(|node| went_with_node && node.create_time <= pod.state.schedule_time)?;
    Departure::explaining(situation.departure, &node.state, status.since?, status.reason == "EvictionByEvictionAPI")
}

/// The status if the pod ended before anyone deleted it.
fn own_ending(pod: &Pod) -> Option<WorkerStatus> {
    if let Some(failed) = &pod.state.failed {
        return Some(failure(pod, failed));
    }
    // A container that handles SIGTERM well exits with 0, so a pod that Kubernetes ended can be Succeeded.
    let succeeded = pod.state.succeeded.as_ref()?;
    // The kubelet and the pod garbage collector end a pod where it is. Every other disruption deletes the pod.
    let deletes_pod = |disruption: &Cause| {
        disruption.reason != KubeReason::TerminationByKubelet && disruption.reason != KubeReason::DeletionByPodGC
    };
    match &pod.state.disruption {
        None if succeeded.reason.is_empty() => {
            let message = "The pod's containers all exited with code 0.";
            Some(WorkerStatus::new(Phase::Stopped, Reason::PodCompleted, message, succeeded.time))
        }
        Some(disruption) if deletes_pod(disruption) && pod.deletion_began().is_some() => None,
        _ => Some(failure(pod, succeeded)),
    }
}

/// `ending` has the reason, message and time of the pod's own status.
fn failure(pod: &Pod, ending: &Cause) -> WorkerStatus {
    let summary = if pod.state.failed.is_some() { "The pod failed" } else { "Kubernetes ended the pod" };
    let (reason, message) = match (&pod.state.disruption, pod::failed_container(&pod.state)) {
        _ if !ending.reason.is_empty() => (ending.reason.clone(), sentence(summary, &ending.message)),
        (Some(cause), _) if cause.reason == KubeReason::DeletionByPodGC => {
            (Reason::NodeLost.to_string(), sentence(format!("Its Node {} went", pod.state.node), &cause.message))
        }
        (Some(cause), _) => (cause.reason.clone(), sentence(summary, &cause.message)),
        (None, Some((container, run))) => (Reason::PodFailed.to_string(), pod::exit(container, run, &[])),
        (None, None) => (Reason::PodFailed.to_string(), "The pod failed.".to_owned()),
    };
    WorkerStatus::new(Phase::Failed, reason, message, ending.time)
}

fn deletion(worker: &Worker, pod: &Pod) -> Option<WorkerStatus> {
    let began = Some(pod::deletion_began(pod)?);
    let (reason, detail) = match (&pod.state.disruption, &worker.stop) {
        (Some(cause), _) if !cause.reason.is_empty() => (cause.reason.as_str(), cause.message.as_str()),
        (_, Some(stop)) => (stop.reason.as_str(), ""),
        _ => (Reason::PodDeleted.into(), ""),
    };
    if !pod.is_deleted() {
        return Some(WorkerStatus::new(Phase::Stopping, reason, sentence("The pod is being deleted", detail), began));
    }
    let last_exit = pod.state.containers.iter().filter_map(|container| container.terminated.as_ref()?.end_time).max();
    Some(WorkerStatus::new(Phase::Stopped, reason, sentence("The pod was deleted", detail), last_exit.max(began)))
}

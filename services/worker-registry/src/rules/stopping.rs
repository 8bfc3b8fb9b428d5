//! Stopping a worker: Muster asks it to drain, waits until it has, and then removes its pod.
//!
//! A pod that is to be replaced is deleted. A pod that is to go in a scale-down is *marked* with the lowest deletion
//! cost instead, so that Kubernetes picks that pod when `scaling` lowers the replicas.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Worker,
        worker::{Phase, Stop},
    },
};
use muster_model::{Kind, Proof, Target, Update, kinds::Workers, marks::LEAVING_ANNOTATION};

use super::{
    effect::Effect,
    heartbeat::Silence,
    reason::Reason,
    situation::{Pod, WorkerSituation},
    status::WorkerStatus,
};

/// How long a scale-down has to remove a marked pod, before Muster deletes the pod itself.
const SCALE_DOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// Asks a worker to drain and stop. A worker that has no pod ends at once.
pub(super) fn ask_to_stop(worker: Worker, reason: Reason, time: Option<Time>) -> Update<Worker> {
    if worker.pod.is_none() {
        return WorkerStatus::new(Phase::Stopped, reason, "It was stopped before it had a pod.", time).apply(worker);
    }
    let stop = Stop { reason: reason.to_string(), request_time: time, drain_time: None, marked: false };
    // A dead worker's pod still takes up a replica, but has nothing to drain.
    if Workers::is_ended(&worker) {
        return Update::new(Worker { stop: Some(Stop { drain_time: time, ..stop }), ..worker }, None);
    }
    let request_time = worker.stop.as_ref().map_or(time, |earlier| earlier.request_time);
    stopping(worker, Stop { request_time, ..stop })
}

/// Decides whether a worker that was asked to stop has drained.
/// Sets `silent_since` if the result holds only while no heartbeat has come since that time.
pub(super) fn drain(
    worker: Worker,
    mut stop: Stop,
    silence: Option<Silence>,
    situation: &WorkerSituation,
    silent_since: &mut Option<Time>,
) -> Update<Worker> {
    let grace_end = stop.request_time.max(situation.available_since).map(|since| since + situation.limits().stop_grace);
    // A worker that never registered cannot be told to drain, so there is nothing to wait for.
    let unregistered = stop.request_time.filter(|_| worker.register_time.is_none());
    let reported =
        situation.heartbeat.as_ref().filter(|heartbeat| heartbeat.drained).and_then(|heartbeat| heartbeat.time);
    let out_of_grace = grace_end.filter(|_| situation.has_passed(grace_end));
    stop.drain_time = stop.drain_time.or(unregistered).or(reported).or(out_of_grace);
    if stop.drain_time.is_some() {
        return stopping(worker, stop);
    }

    let heartbeat_deadline = silence.map(|silence| silence.deadline);
    if situation.has_passed(heartbeat_deadline) {
        *silent_since = silence.map(|silence| silence.since);
        return stopping(worker, Stop { drain_time: heartbeat_deadline, ..stop });
    }
    Update { deadline: grace_end.into_iter().chain(heartbeat_deadline).min(), ..stopping(worker, stop) }
}

fn stopping(worker: Worker, stop: Stop) -> Update<Worker> {
    let message = match stop.drain_time {
        Some(_) => "It has drained, and its pod is about to go.",
        None => "It is finishing its work.",
    };
    let status = WorkerStatus::new(Phase::Stopping, &stop.reason, message, stop.request_time);
    status.apply(Worker { stop: Some(stop), ..worker })
}

/// What to do to the live pod of a drained or dead worker. Sets the update's deadline if the answer is to wait.
pub(super) fn effect(update: &mut Update<Worker>, pod: &Pod, pod_proof: Proof) -> Option<Effect> {
    let worker = &update.record;
    let delete = || Effect::Delete(Target::of(pod));
    let mark = || Effect::Mark(Target::of(pod));
    if Workers::is_ended(worker) {
        return match worker.replace_time {
            Some(_) => worker.pod_lingers.then(delete),
            None => is_leaving(worker).then(mark),
        };
    }
    let stop = worker.stop.as_ref()?;
    let drain_time = stop.drain_time?;
    if stop.reason != Reason::ScaledDown {
        return Some(delete());
    }
    if !stop.marked {
        return Some(mark());
    }
    // Kubernetes removes an unready pod in preference to a marked pod, so the marked pod can outlast the scale-down.
    // Its worker takes no more work, so the pod must then be deleted and replaced.
    let marked_since = pod.observe_time.map_or(drain_time, |observed| observed.max(drain_time));
    let deadline = marked_since + SCALE_DOWN_TIMEOUT;
    let is_overdue = pod_proof.reaches(deadline);
    update.deadline = (!is_overdue).then_some(deadline);
    is_overdue.then(delete)
}

/// Copies to the record whether the pod has been marked.
pub(super) fn note_mark(worker: &mut Worker, pod: &Pod) {
    if let Some(stop) = &mut worker.stop {
        stop.marked = pod.annotations.contains_key(LEAVING_ANNOTATION);
    }
}

/// Whether a worker was chosen in a scale-down, and its pod is not marked yet. The pool keeps a replica for such a pod.
pub(crate) fn is_leaving(worker: &Worker) -> bool {
    let has_pod = worker.pod_lingers || !Workers::is_ended(worker);
    has_pod && worker.stop.as_ref().is_some_and(|stop| stop.reason == Reason::ScaledDown && !stop.marked)
}

//! Stopping a worker: asking it to drain, and then making its pod go.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Worker,
        worker::{Phase, Stop},
    },
};
use muster_model::{Kind, Target, Update, marks::LEAVING_ANNOTATION};

use super::{Pod, Reason, Status, enter};
use crate::{record::Workers, rules::effect::Effect};

/// How long a scale-down gets to take the pod that was marked for it, before Muster deletes that pod itself.
const SCALE_DOWN_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn draining(stop: &Stop) -> Status {
    let message = if stop.drain_time.is_some() {
        "It has drained, and its pod is about to go."
    } else {
        "It is finishing its work."
    };
    (Phase::Stopping, Reason::Other(stop.reason.clone()), message.to_owned(), stop.request_time)
}

/// Asks a worker to drain and stop. One that has no pod just ends.
pub(crate) fn ask_to_stop(worker: Worker, reason: Reason, now: Option<Time>) -> Update<Worker> {
    if worker.pod.is_none() {
        return enter(worker, (Phase::Stopped, reason, "It was stopped before it had a pod.".to_owned(), now));
    }
    let stop = Stop { reason: reason.to_string(), request_time: now, drain_time: None, marked: false };
    // A dead worker's pod still takes up a replica, and has nothing to drain.
    if Workers::is_ended(&worker) {
        return Update::new(Worker { stop: Some(Stop { drain_time: now, ..stop }), ..worker }, None);
    }
    let stop = Stop { request_time: worker.stop.as_ref().map_or(now, |earlier| earlier.request_time), ..stop };
    let status = draining(&stop);
    enter(Worker { stop: Some(stop), ..worker }, status)
}

pub(super) fn effect(update: &mut Update<Worker>, pod: &Pod, now: Option<Time>) -> Option<Effect> {
    let worker = &update.record;
    if Workers::is_ended(worker) {
        let effect = worker.replace_time.map(|_| Effect::Delete(Target::of(pod)));
        return effect
            .or_else(|| is_leaving(worker).then(|| Effect::Mark(Target::of(pod))))
            .filter(|_| worker.pod_lingers);
    }
    let stop = worker.stop.as_ref()?;
    let drained = stop.drain_time?;
    if stop.reason != Reason::ScaledDown.to_string() {
        return Some(Effect::Delete(Target::of(pod)));
    }
    if !stop.marked {
        return Some(Effect::Mark(Target::of(pod)));
    }
    // Kubernetes takes an unready pod before a marked one. This one takes no more work, so then it must be replaced.
    let overdue = Some(pod.observe_time.map_or(drained, |marked| marked.max(drained)) + SCALE_DOWN_PATIENCE);
    update.deadline = overdue.filter(|_| overdue > now);
    update.deadline.is_none().then(|| Effect::Delete(Target::of(pod)))
}

pub(super) fn note_mark(worker: &mut Worker, pod: &Pod) {
    if let Some(stop) = &mut worker.stop {
        stop.marked = pod.annotations.contains_key(LEAVING_ANNOTATION);
    }
}

/// Whether its pool must keep a replica for it although it has been chosen to go.
pub(crate) fn is_leaving(worker: &Worker) -> bool {
    let has_pod = worker.pod_lingers || !Workers::is_ended(worker);
    has_pod && worker.stop.as_ref().is_some_and(|stop| stop.reason == Reason::ScaledDown.to_string() && !stop.marked)
}

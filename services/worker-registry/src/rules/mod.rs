//! The life of a worker, which is that of its pod.

#[cfg(test)]
mod tests;

use muster_api::{
    Time,
    store::{Cause, PodState},
    v1::{ObjectReference, Worker, worker::Phase},
};
use muster_model::{Kind, Observed, Seen, Update, pod, track};

use crate::record::Workers;

type Pod = Observed<PodState>;

/// The pool that a pod's owners put it in.
pub(crate) enum Pool {
    /// That of this Deployment or StatefulSet.
    Of(ObjectReference),
    /// An owner has not been seen. Feeds race, so this means wait.
    Unknown,
    /// An owner asks to be ignored.
    Ignored,
    /// No Deployment or StatefulSet owns it.
    None,
}

#[derive(strum::Display)]
enum Reason {
    Starting,
    Ready,
    NotReady,
    PodDeleted,
    PodCompleted,
    PodFailed,
    /// Kubernetes' own word for an obstacle, a disruption or a failure.
    #[strum(to_string = "{0}")]
    Kubernetes(String),
}

type Status = (Phase, Reason, String, Option<Time>);

pub(crate) fn decide(worker: Option<Worker>, pod: Seen<PodState>, pool: &Pool) -> Option<Update<Worker>> {
    let pod = match pool {
        Pool::Of(_) => pod,
        Pool::Unknown if worker.is_none() => return None,
        Pool::Unknown => pod,
        Pool::Ignored => pod.unless(|_| Some("belongs to a workload that has the annotation muster.dev/ignore")),
        Pool::None => pod.unless(|_| Some("no longer belongs to a Deployment or StatefulSet")),
    };
    let lose =
        |worker, reason, message| Worker { phase: Phase::Lost.into(), reason, message, end_time: None, ..worker };
    track::<Workers, _>(worker, &pod, |worker, pod| follow(worker, pod, pool), lose)
}

fn follow(mut worker: Worker, pod: &Pod, pool: &Pool) -> Update<Worker> {
    if Workers::is_final(&worker) {
        return Update::new(worker, None);
    }
    if let Pool::Of(workload) = pool {
        (worker.pool, worker.workload) = (workload.name.clone(), Some(workload.clone()));
    }
    worker.pod = Some(pod.reference());
    worker.node.clone_from(&pod.state.node);
    worker.restart_count = pod::restart_count(&pod.state);
    worker.start_time = worker.start_time.or(pod.state.first_ready_time);

    let (phase, reason, message, since) =
        verdict(pod).or_else(|| deletion(pod)).unwrap_or_else(|| readiness(&worker, pod));
    (worker.phase, worker.reason, worker.message) = (phase.into(), reason.to_string(), message);
    worker.end_time = since.filter(|_| Workers::is_ended(&worker));
    Update::new(worker, since)
}

/// The pod ended by itself, before anyone deleted it.
fn verdict(pod: &Pod) -> Option<Status> {
    if let Some(Cause { reason, message, time }) = &pod.state.failed {
        let (reason, message) = match (&pod.state.disruption, pod::culprit(&pod.state)) {
            _ if !reason.is_empty() => (Reason::Kubernetes(reason.clone()), pod::sentence("The pod failed", message)),
            (Some(cause), _) => {
                (Reason::Kubernetes(cause.reason.clone()), pod::sentence("The pod failed", &cause.message))
            }
            (None, Some((container, run))) => (Reason::PodFailed, pod::exit(container, run)),
            (None, None) => (Reason::PodFailed, "The pod failed.".to_owned()),
        };
        return Some((Phase::Failed, reason, message, *time));
    }
    let time = pod.state.succeeded.as_ref()?.time;
    Some((Phase::Stopped, Reason::PodCompleted, "The pod's containers all exited with code 0.".to_owned(), time))
}

fn deletion(pod: &Pod) -> Option<Status> {
    let began = pod.deletion_began()?;
    let (reason, detail) = match &pod.state.disruption {
        Some(cause) if !cause.reason.is_empty() => (Reason::Kubernetes(cause.reason.clone()), cause.message.as_str()),
        _ => (Reason::PodDeleted, ""),
    };
    if !pod.is_deleted() {
        return Some((Phase::Stopping, reason, pod::sentence("The pod is being deleted", detail), Some(began)));
    }
    let last_exit = pod.state.containers.iter().filter_map(|container| container.terminated.as_ref()?.end_time).max();
    Some((Phase::Stopped, reason, pod::sentence("The pod was deleted", detail), last_exit.max(Some(began))))
}

fn readiness(worker: &Worker, pod: &Pod) -> Status {
    let readiness = pod.state.readiness.clone().unwrap_or_default();
    if pod.state.ready {
        return (Phase::Ready, Reason::Ready, "The pod is ready.".to_owned(), readiness.time);
    }
    match (worker.start_time, pod::obstacle(pod)) {
        (None, Some(Cause { reason, message, time })) => (Phase::Starting, Reason::Kubernetes(reason), message, time),
        (None, None) => (Phase::Starting, Reason::Starting, "The pod is starting.".to_owned(), pod.create_time),
        (Some(_), Some(Cause { reason, message, .. })) => {
            (Phase::Unready, Reason::Kubernetes(reason), message, readiness.time)
        }
        (Some(_), None) => (
            Phase::Unready,
            Reason::NotReady,
            pod::sentence("The pod is not ready", &readiness.message),
            readiness.time,
        ),
    }
}

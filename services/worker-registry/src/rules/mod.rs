//! The life of a worker that has a pod. How it comes by one is in `arrival`.

pub(crate) mod arrival;
pub(crate) mod effect;
mod live;
pub(crate) mod pool;
mod restarts;
pub(crate) mod rollout;
pub(crate) mod scaling;
pub(crate) mod settings;
pub(crate) mod stopping;
#[cfg(test)]
mod tests;

use muster_api::{
    Time,
    store::{Beat, Cause, NodeState, PodState},
    v1::{
        ObjectReference, Worker, WorkerPool,
        worker::{Heartbeat, Phase},
    },
};
use muster_causes::pod::{self, is_alive};
use muster_model::{HasObjectUid, Kind, Observed, Seen, Update, track, tracked_uid};
use muster_text::sentence;
use prost::Message;

use crate::{
    record::{Pools, Workers},
    rules::effect::Effect,
};

type Pod = Observed<PodState>;

/// The reason of a DisruptionTarget when the kubelet evicts a pod, or its Node shuts down.
const KUBELET_DISRUPTION: &str = "TerminationByKubelet";
/// The same when a pod's Node has gone.
const NODE_GONE_DISRUPTION: &str = "DeletionByPodGC";

/// What a pod's owners make of it.
#[derive(Clone)]
pub(crate) enum Owner {
    /// It belongs to this Deployment or StatefulSet.
    Workload(ObjectReference),
    /// An owner has not been seen. Feeds race, so this means wait.
    Unknown,
    /// Its workload asks to be ignored.
    Ignored,
    /// No Deployment or StatefulSet owns it.
    None,
}

#[derive(Clone)]
pub(crate) struct Situation {
    pub owner: Owner,
    pub pool: Option<WorkerPool>,
    /// The Node of a pod that is not ready.
    pub node: Option<Observed<NodeState>>,
    pub heartbeat: Option<Heartbeat>,
    /// The time through which every change to pods has been seen.
    pub now: Option<Time>,
    /// Since when Muster has been up with no break and, for a managed pool, free to write to Kubernetes.
    /// Time before that counts against nobody who needed Muster.
    pub listening_since: Option<Time>,
    pub may_write: bool,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub worker: Option<Update<Worker>>,
    /// The ended record that `worker` takes over from.
    pub predecessor: Option<Worker>,
    /// Set if the decision holds only while no heartbeat has come since then.
    pub silent_since: Option<Time>,
    pub effect: Option<Effect>,
}

#[derive(strum::Display)]
pub(crate) enum Reason {
    WaitingForPod,
    Starting,
    Ready,
    NotReady,
    NodeLost,
    CrashLoop,
    CrashLoopBackOff,
    StopRequested,
    ScaledDown,
    PoolDeleted,
    PodDeleted,
    PodCompleted,
    PodFailed,
    PodNeverSeen,
    StartTimeout,
    HeartbeatTimeout,
    /// The word for an obstacle, a disruption or a failure that came from Kubernetes.
    #[strum(to_string = "{0}")]
    Other(String),
}

type Status = (Phase, Reason, String, Option<Time>);

fn enter(worker: Worker, (phase, reason, message, since): Status) -> Update<Worker> {
    let mut worker = Worker { phase: phase.into(), reason: reason.to_string(), message, ..worker };
    worker.end_time = since.filter(|_| Workers::is_ended(&worker));
    worker.stalled &= phase == Phase::Starting;
    worker.stays_unready &= phase == Phase::Unready;
    Update::new(worker, since)
}

pub(crate) fn decide(mut worker: Option<Worker>, pod: Seen<PodState>, situation: &Situation) -> Outcome {
    let pod = match situation.owner {
        Owner::Unknown if worker.is_none() => return Outcome::default(),
        Owner::Workload(_) | Owner::Unknown => pod,
        Owner::Ignored => pod.unless(|_| Some("belongs to a workload that has the annotation muster.dev/ignore")),
        Owner::None => pod.unless(|_| Some("does not belong to a Deployment or StatefulSet")),
    };
    let mut outcome = Outcome::default();
    match (&worker, &pod) {
        (Some(announced), Seen::Absent)
            if announced.node.is_empty() && announced.register_time.is_some() && !Workers::is_ended(announced) =>
        {
            return Outcome { worker: Some(arrival::await_sighting(announced.clone(), situation.now)), ..outcome };
        }
        // A pod that turns ready after its worker was given up is a new worker. One that merely stays is not.
        (Some(dead), Seen::Present(pod)) if dead.pod_lingers && is_alive(pod) && ready_since(pod) > dead.end_time => {
            outcome.predecessor = worker.replace(arrival::successor(dead, ready_since(pod)));
        }
        // Only a restore of etcd brings a pod back from its end.
        (Some(ended), Seen::Present(pod)) if Workers::is_final(ended) && !ended.pod_lingers && is_alive(pod) => {
            outcome.predecessor = worker.replace(arrival::successor(ended, pod.observe_time.max(ended.end_time)));
        }
        _ => {}
    }

    let lose = |worker, reason, message| enter(worker, (Phase::Lost, Reason::Other(reason), message, None)).record;
    // The last state of a pod that was lost may be long out of date, so no timeout can rest on it.
    let timeless = matches!(pod, Seen::Lost(..)).then(|| Situation { now: None, ..situation.clone() });
    outcome.worker = track::<Workers, _>(
        worker,
        &pod,
        |worker, pod| follow(worker, pod, timeless.as_ref().unwrap_or(situation), &mut outcome.silent_since),
        lose,
    );
    if let Some(update) = &mut outcome.worker {
        let live_pod = pod.last().filter(|last| matches!(pod, Seen::Present(_)) && is_alive(last));
        update.record.pod_lingers &= live_pod.is_some() || matches!(pod, Seen::Unknown);
        live_pod.into_iter().for_each(|pod| stopping::note_mark(&mut update.record, pod));
        let may_act = situation.may_write && situation.pool.as_ref().is_some_and(|pool| pool.managed && !pool.paused);
        outcome.effect = live_pod.filter(|_| may_act).and_then(|pod| stopping::effect(update, pod, situation.now));
    }
    outcome
}

fn ready_since(pod: &Pod) -> Option<Time> {
    pod.state.readiness.as_ref().filter(|_| pod.state.ready)?.time
}

fn follow(mut worker: Worker, pod: &Pod, situation: &Situation, silent_since: &mut Option<Time>) -> Update<Worker> {
    if Workers::is_final(&worker) {
        return Update::new(worker, None);
    }
    // While it was LOST its heartbeats were not taken, so it owes none until it registers again.
    if worker.phase() == Phase::Lost {
        worker.register_time = None;
    }
    describe(&mut worker, pod, situation);
    let mut update = match verdict(pod).or_else(|| deletion(&worker, pod)) {
        Some(status) => enter(worker, status),
        None => live::decide(worker, pod, situation, silent_since),
    };
    if Workers::is_ended(&update.record) {
        update.record.heartbeat.clone_from(&situation.heartbeat);
    }
    update
}

fn describe(worker: &mut Worker, pod: &Pod, situation: &Situation) {
    if let Owner::Workload(workload) = &situation.owner {
        (worker.pool, worker.pool_uid) =
            (workload.name.clone(), tracked_uid::<Pools>(&workload.object_uid()).to_string());
        worker.workload = Some(workload.clone());
    }
    if let Some(pool) = situation.pool.as_ref().filter(|pool| !Pools::is_ended(pool)) {
        worker.managed = pool.managed;
        worker.stop.take_if(|_| !pool.managed);
    }
    worker.pod = Some(pod.reference());
    worker.node.clone_from(&pod.state.node);
    worker.start_time = worker.start_time.or(pod.state.first_ready_time);
    worker.restart_count = pod::restart_count(&pod.state);
    worker.restarts = restarts::of(pod);
}

/// The pod ended before anyone deleted it.
fn verdict(pod: &Pod) -> Option<Status> {
    if let Some(failed) = &pod.state.failed {
        return Some(failure(pod, failed));
    }
    let succeeded = pod.state.succeeded.as_ref()?;
    // A container that handles SIGTERM well exits with 0, so a pod that Kubernetes ended can be Succeeded.
    match pod.state.disruption.as_ref().map(|cause| cause.reason.as_str()) {
        None if succeeded.reason.is_empty() => {
            let message = "The pod's containers all exited with code 0.".to_owned();
            Some((Phase::Stopped, Reason::PodCompleted, message, succeeded.time))
        }
        None | Some(KUBELET_DISRUPTION | NODE_GONE_DISRUPTION) => Some(failure(pod, succeeded)),
        // All other disruptions delete the pod, and that deletion is the worker's ending.
        Some(_) if pod.deletion_began().is_some() => None,
        Some(_) => Some(failure(pod, succeeded)),
    }
}

/// `ending` has the reason, message and time of the pod's own status.
fn failure(pod: &Pod, ending: &Cause) -> Status {
    let start = if pod.state.failed.is_some() { "The pod failed" } else { "Kubernetes ended the pod" };
    let (reason, message) = match (&pod.state.disruption, pod::failed_container(&pod.state)) {
        _ if !ending.reason.is_empty() => (Reason::Other(ending.reason.clone()), sentence(start, &ending.message)),
        (Some(cause), _) if cause.reason == NODE_GONE_DISRUPTION => {
            (Reason::NodeLost, sentence(format!("Its Node {} went", pod.state.node), &cause.message))
        }
        (Some(cause), _) => (Reason::Other(cause.reason.clone()), sentence(start, &cause.message)),
        (None, Some((container, run))) => (Reason::PodFailed, pod::exit(container, run)),
        (None, None) => (Reason::PodFailed, "The pod failed.".to_owned()),
    };
    (Phase::Failed, reason, message, ending.time)
}

fn deletion(worker: &Worker, pod: &Pod) -> Option<Status> {
    let began = pod::deletion_began(pod)?;
    let (reason, detail) = match (&pod.state.disruption, &worker.stop) {
        (Some(cause), _) if !cause.reason.is_empty() => (Reason::Other(cause.reason.clone()), cause.message.as_str()),
        (_, Some(stop)) => (Reason::Other(stop.reason.clone()), ""),
        _ => (Reason::PodDeleted, ""),
    };
    if !pod.is_deleted() {
        return Some((Phase::Stopping, reason, sentence("The pod is being deleted", detail), Some(began)));
    }
    let last_exit = pod.state.containers.iter().filter_map(|container| container.terminated.as_ref()?.end_time).max();
    Some((Phase::Stopped, reason, sentence("The pod was deleted", detail), last_exit.max(Some(began))))
}

pub(crate) fn is_crash_looping(worker: &Worker) -> bool {
    worker.phase() == Phase::Unready && worker.reason == Reason::CrashLoop.to_string()
}

/// Whether its pool is degraded on its account.
pub(crate) fn is_troubled(worker: &Worker) -> bool {
    let is_backing_off = worker.reason == Reason::CrashLoopBackOff.to_string();
    worker.stalled || worker.stays_unready || worker.pod_lingers || is_crash_looping(worker) || is_backing_off
}

/// Whether something keeps its pod from being ready, which may yet pass by itself.
pub(crate) fn is_held_up(worker: &Worker) -> bool {
    let has_obstacle = match worker.phase() {
        Phase::Starting => worker.pod.is_some() && worker.reason != Reason::Starting.to_string(),
        phase => phase == Phase::Unready,
    };
    has_obstacle && !is_troubled(worker)
}

/// Whether its pod failed without ever being ready, as one does that the kubelet refuses.
pub(crate) fn has_failed_to_start(worker: &Worker) -> bool {
    let is_timeout = [Reason::StartTimeout, Reason::HeartbeatTimeout].iter().any(|it| worker.reason == it.to_string());
    worker.phase() == Phase::Failed && worker.start_time.is_none() && !is_timeout
}

/// What a beat says.
pub(crate) fn heartbeat_of(beat: &Beat) -> Heartbeat {
    Heartbeat { time: beat.time, ..Heartbeat::decode(&beat.body[..]).unwrap_or_default() }
}

//! The life of a worker that has a pod. How it comes by one is in `arrival`.

pub(crate) mod arrival;
pub(crate) mod pool;
pub(crate) mod scaling;
pub(crate) mod settings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::{Beat, Cause, NodeState, PodState},
    v1::{
        ObjectReference, Worker, WorkerPool,
        worker::{Heartbeat, Phase, Restart, Stop},
    },
};
use muster_model::{
    Kind, Observed, Seen, Update,
    marks::LEAVING_ANNOTATION,
    pod::{self, sentence},
    track, tracked_uid,
};
use prost::Message;

use self::settings::Limits;
use crate::{
    effects::{Effect, Target},
    record::{Pools, Workers},
};

type Pod = Observed<PodState>;

const RESTARTS_KEPT: usize = 16;
/// How long a scale-down gets to take the pod that was marked for it, before Muster deletes that pod itself.
const SCALE_DOWN_PATIENCE: Duration = Duration::from_secs(30);

/// What a pod's owners make of it.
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

pub(crate) struct Situation {
    pub owner: Owner,
    pub pool: Option<WorkerPool>,
    /// The Node of a pod that is not ready.
    pub node: Option<Observed<NodeState>>,
    pub heartbeat: Option<Heartbeat>,
    /// The time through which every change to pods has been seen.
    pub now: Option<Time>,
    /// Since when Muster has been up with no break. Time before that counts against nobody who needed Muster.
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
        _ => {}
    }

    let lose = |worker, reason, message| enter(worker, (Phase::Lost, Reason::Other(reason), message, None)).record;
    outcome.worker = track::<Workers, _>(
        worker,
        &pod,
        |worker, pod| follow(worker, pod, situation, &mut outcome.silent_since),
        lose,
    );
    if let Some(update) = &mut outcome.worker {
        let live_pod = pod.last().filter(|last| matches!(pod, Seen::Present(_)) && is_alive(last));
        update.record.pod_lingers &= live_pod.is_some() || matches!(pod, Seen::Unknown);
        let may_act = situation.may_write && situation.pool.as_ref().is_some_and(|pool| pool.managed && !pool.paused);
        outcome.effect = live_pod.filter(|_| may_act).and_then(|pod| effect(update, pod, situation.now));
    }
    outcome
}

fn is_alive(pod: &Pod) -> bool {
    pod.delete_time.is_none() && pod.state.failed.is_none() && pod.state.succeeded.is_none()
}

fn ready_since(pod: &Pod) -> Option<Time> {
    pod.state.readiness.as_ref().filter(|_| pod.state.ready)?.time
}

fn follow(mut worker: Worker, pod: &Pod, situation: &Situation, silent_since: &mut Option<Time>) -> Update<Worker> {
    if Workers::is_final(&worker) {
        return Update::new(worker, None);
    }
    describe(&mut worker, pod, situation);
    let mut update = match verdict(pod).or_else(|| deletion(&worker, pod)) {
        Some(status) => enter(worker, status),
        None => live(worker, pod, situation, silent_since),
    };
    if Workers::is_ended(&update.record) {
        update.record.heartbeat.clone_from(&situation.heartbeat);
    }
    update
}

fn describe(worker: &mut Worker, pod: &Pod, situation: &Situation) {
    if let Owner::Workload(workload) = &situation.owner {
        (worker.pool, worker.pool_uid) = (workload.name.clone(), tracked_uid::<Pools>(&workload.uid));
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
    let runs =
        pod.state.containers.iter().flat_map(|container| container.restarts.iter().map(move |run| (container, run)));
    let restarts = runs.map(|(container, run)| Restart {
        container: container.name.clone(),
        time: run.end_time,
        exit_code: run.exit_code,
        reason: run.reason.clone(),
        message: pod::exit(container, run),
    });
    worker.restarts = restarts.collect();
    worker.restarts.sort_by_key(|restart| restart.time);
    worker.restarts.drain(..worker.restarts.len().saturating_sub(RESTARTS_KEPT));
}

/// The pod ended by itself, before anyone deleted it.
fn verdict(pod: &Pod) -> Option<Status> {
    if let Some(Cause { reason, message, time }) = &pod.state.failed {
        let (reason, message) = match (&pod.state.disruption, pod::culprit(&pod.state)) {
            _ if !reason.is_empty() => (Reason::Other(reason.clone()), sentence("The pod failed", message)),
            (Some(cause), _) if cause.reason == "DeletionByPodGC" => {
                (Reason::NodeLost, sentence(format!("Its Node {} went", pod.state.node), &cause.message))
            }
            (Some(cause), _) => (Reason::Other(cause.reason.clone()), sentence("The pod failed", &cause.message)),
            (None, Some((container, run))) => (Reason::PodFailed, pod::exit(container, run)),
            (None, None) => (Reason::PodFailed, "The pod failed.".to_owned()),
        };
        return Some((Phase::Failed, reason, message, *time));
    }
    Some((
        Phase::Stopped,
        Reason::PodCompleted,
        "The pod's containers all exited with code 0.".to_owned(),
        pod.state.succeeded.as_ref()?.time,
    ))
}

fn deletion(worker: &Worker, pod: &Pod) -> Option<Status> {
    let began = pod.deletion_began()?;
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

/// A worker whose pod is there and not being deleted.
fn live(mut worker: Worker, pod: &Pod, situation: &Situation, silent_since: &mut Option<Time>) -> Update<Worker> {
    let Situation { now, listening_since, .. } = *situation;
    let limits = Limits::of(situation.pool.as_ref());
    let heard = situation.heartbeat.as_ref().and_then(|heartbeat| heartbeat.time);
    let quiet_since = worker
        .register_time
        .map(|registered| heard.max(listening_since).map_or(registered, |time| time.max(registered)));
    let silent_at = quiet_since.map(|since| since + limits.heartbeat_timeout);
    let has_passed = |deadline: Option<Time>| deadline.is_some() && deadline <= now;

    if let Some(stop) = &mut worker.stop {
        let grace_ends = stop.request_time.max(listening_since).map(|since| since + limits.stop_grace);
        // Only a heartbeat after the request shows that it has been told to take no more work.
        let idle_at = heard.filter(|_| {
            heard > stop.request_time && situation.heartbeat.as_ref().is_some_and(|heartbeat| !heartbeat.busy)
        });
        let gave_up = grace_ends.into_iter().chain(silent_at).min();
        let never_spoke = stop.request_time.filter(|_| worker.register_time.is_none());
        stop.drain_time = stop.drain_time.or(never_spoke).or(idle_at).or(gave_up.filter(|_| has_passed(gave_up)));
        stop.marked = pod.annotations.contains_key(LEAVING_ANNOTATION);
        let deadline = gave_up.filter(|_| stop.drain_time.is_none());
        let status = draining(stop);
        return Update { deadline, ..enter(worker, status) };
    }

    let (mut status, mut deadline) = condition(&worker, pod, situation, &limits);
    let timed_out = |worker, reason, start: String, cause: &Status, at| {
        let cause = if cause.0 == Phase::Ready { "Its pod is still ready." } else { &cause.2 };
        enter(Worker { pod_lingers: true, ..worker }, (Phase::Failed, reason, format!("{start} {cause}"), at))
    };
    if has_passed(silent_at) {
        *silent_since = quiet_since;
        let start = format!("It sent no heartbeat for {}.", duration::show(limits.heartbeat_timeout));
        return timed_out(worker, Reason::HeartbeatTimeout, start, &status, silent_at);
    }
    if worker.start_time.is_none() {
        // Failing it cannot be undone, so that waits for a whole timeout in which Muster was up.
        let stalls_at = worker.create_time.max(pod.create_time).map(|since| since + limits.start_timeout);
        let fails_at =
            stalls_at.max(listening_since.map(|since| since + limits.start_timeout)).filter(|_| worker.managed);
        let start = format!("It has not become ready in {}.", duration::show(limits.start_timeout));
        if has_passed(fails_at) {
            return timed_out(worker, Reason::StartTimeout, start, &status, fails_at);
        }
        worker.stalled = has_passed(stalls_at);
        if worker.stalled {
            status.2 = format!("{start} {}", status.2);
        }
        deadline = deadline.into_iter().chain(if worker.stalled { fails_at } else { stalls_at }).min();
    }
    Update { deadline: deadline.into_iter().chain(silent_at).min(), ..enter(worker, status) }
}

/// How the pod is doing, and when that changes by itself.
fn condition(worker: &Worker, pod: &Pod, situation: &Situation, limits: &Limits) -> (Status, Option<Time>) {
    let mut latest = worker.restarts.iter().rev();
    if let (Some(last), Some(first)) = (latest.clone().next(), latest.nth(limits.crash_loop_restarts))
        && let Some(over_at) = first
            .time
            .map(|time| time + limits.crash_loop_window)
            .filter(|end| Some(*end) > situation.now.max(last.time))
    {
        let window = duration::show(limits.crash_loop_window);
        let message =
            format!("It restarted more than {} times in {window}. {}", limits.crash_loop_restarts, last.message);
        return ((Phase::Unready, Reason::CrashLoop, message, last.time), Some(over_at));
    }

    let readiness = pod.state.readiness.clone().unwrap_or_default();
    let (phase, since) =
        if worker.start_time.is_some() { (Phase::Unready, readiness.time) } else { (Phase::Starting, pod.create_time) };
    let lost_node = situation.node.as_ref().filter(|node| !node.is_present() || node.state.unready_since.is_some());
    let status = match (lost_node, pod::obstacle(pod)) {
        _ if pod.state.ready => (Phase::Ready, Reason::Ready, "The pod is ready.".to_owned(), readiness.time),
        (Some(node), _) => (
            phase,
            Reason::NodeLost,
            format!("Its Node {} is {}.", node.name, if node.is_present() { "not ready" } else { "gone" }),
            since,
        ),
        (_, Some(Cause { reason, message, time })) => (phase, Reason::Other(reason), message, time.max(since)),
        _ if phase == Phase::Starting => (phase, Reason::Starting, "The pod is starting.".to_owned(), since),
        _ => (phase, Reason::NotReady, sentence("The pod is not ready", &readiness.message), since),
    };
    (status, None)
}

fn draining(stop: &Stop) -> Status {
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
    let status = draining(&stop);
    enter(Worker { stop: Some(stop), ..worker }, status)
}

fn effect(update: &mut Update<Worker>, pod: &Pod, now: Option<Time>) -> Option<Effect> {
    let worker = &update.record;
    if Workers::is_ended(worker) {
        return (worker.pod_lingers && worker.replace_time.is_some()).then(|| Effect::Delete(Target::of(pod)));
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

pub(crate) fn is_crash_looping(worker: &Worker) -> bool {
    worker.phase() == Phase::Unready && worker.reason == Reason::CrashLoop.to_string()
}

/// Whether its pool must keep a replica for it although it has been chosen to go.
pub(crate) fn is_leaving(worker: &Worker) -> bool {
    worker.stop.as_ref().is_some_and(|stop| stop.reason == Reason::ScaledDown.to_string() && !stop.marked)
}

/// What a beat says.
pub(crate) fn heartbeat_of(beat: &Beat) -> Heartbeat {
    Heartbeat { time: beat.time, ..Heartbeat::decode(&beat.body[..]).unwrap_or_default() }
}

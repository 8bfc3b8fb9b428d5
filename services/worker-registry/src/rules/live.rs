//! A worker whose pod is there and not being deleted: how it is doing, and its timeouts.

use muster_api::{
    Time, duration,
    store::{Cause, ContainerState},
    v1::{Worker, worker::Phase},
};
use muster_model::{
    Update,
    pod::{self, sentence},
};

use super::{Pod, Reason, Situation, Status, enter, is_crash_looping, settings::Limits, stopping::draining};

/// Sets `silent_since` if the result holds only while no heartbeat has come since then.
pub(super) fn decide(
    mut worker: Worker,
    pod: &Pod,
    situation: &Situation,
    silent_since: &mut Option<Time>,
) -> Update<Worker> {
    let Situation { now, listening_since, .. } = *situation;
    let limits = Limits::of(situation.pool.as_ref());
    let (quiet_since, silent_at) = silence(&worker, pod, situation, &limits).unzip();
    let has_passed = |deadline: Option<Time>| deadline.is_some() && deadline <= now;

    if let Some(stop) = &mut worker.stop {
        let grace_ends = stop.request_time.max(listening_since).map(|since| since + limits.stop_grace);
        let said_so =
            situation.heartbeat.as_ref().filter(|heartbeat| heartbeat.drained).and_then(|heartbeat| heartbeat.time);
        let never_spoke = stop.request_time.filter(|_| worker.register_time.is_none());
        stop.drain_time = stop.drain_time.or(never_spoke).or(said_so).or(grace_ends.filter(|_| has_passed(grace_ends)));
        if stop.drain_time.is_none() && has_passed(silent_at) {
            (stop.drain_time, *silent_since) = (silent_at, quiet_since);
        }
        let deadline = grace_ends.into_iter().chain(silent_at).min().filter(|_| stop.drain_time.is_none());
        let status = draining(stop);
        return Update { deadline, ..enter(worker, status) };
    }

    let (mut status, mut deadline) =
        crash_loop(&worker, pod, now, &limits).unwrap_or_else(|| (readiness(&worker, pod, situation), None));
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

/// Since when a worker has owed a heartbeat, and when it times out. One that is waiting to restart owes none.
fn silence(worker: &Worker, pod: &Pod, situation: &Situation, limits: &Limits) -> Option<(Time, Time)> {
    let mut restarted =
        pod.state.containers.iter().filter(|container| !container.init && !container.restarts.is_empty());
    let running_since = restarted
        .try_fold(None, |latest, container| container.waiting.is_none().then(|| container.running_since.max(latest)))?;
    let heard = situation.heartbeat.as_ref().and_then(|heartbeat| heartbeat.time).max(Some(worker.register_time?))?;
    let since = Some(heard).max(situation.listening_since).max(running_since)?;

    let control = situation.pool.as_ref().and_then(|pool| pool.control.as_ref());
    let uninformed = control.filter(|control| control.period_change_time >= Some(heard));
    let next_beat =
        uninformed.and_then(|control| duration::from_proto(control.earlier_period)).map(|period| heard + period);
    Some((since, next_beat.map_or(since, |next| next.max(since)) + limits.heartbeat_timeout))
}

/// The status of a worker in a crash loop, and when that is over. The kubelet's back-off soon spaces restarts too far
/// apart to count, so a loop lasts until a whole window has passed with none.
fn crash_loop(worker: &Worker, pod: &Pod, now: Option<Time>, limits: &Limits) -> Option<(Status, Option<Time>)> {
    let (last, window) = (worker.restarts.last()?, limits.crash_loop_window);
    let over_at = Some(last.time? + window).filter(|end| Some(*end) > now)?;
    let first = worker.restarts.iter().rev().nth(limits.crash_loop_restarts);
    let is_dense = first.is_some_and(|first| first.time.map(|time| time + window) > last.time);
    // Its longest back-off shows a loop that began before Muster was looking.
    let is_backed_off = |container: &ContainerState| {
        let is_longest = container.waiting.as_ref().is_some_and(|waiting| waiting.message.starts_with("back-off 5m0s"));
        is_longest && usize::try_from(container.restart_count).is_ok_and(|count| count > limits.crash_loop_restarts)
    };
    let message = format!("It keeps restarting, {} times so far. {}", worker.restart_count, last.message);
    (is_dense || is_crash_looping(worker) || pod.state.containers.iter().any(is_backed_off))
        .then_some(((Phase::Unready, Reason::CrashLoop, message, last.time), Some(over_at)))
}

fn readiness(worker: &Worker, pod: &Pod, situation: &Situation) -> Status {
    let readiness = pod.state.readiness.clone().unwrap_or_default();
    let (phase, since) =
        if worker.start_time.is_some() { (Phase::Unready, readiness.time) } else { (Phase::Starting, pod.create_time) };
    let lost_node = situation.node.as_ref().filter(|node| !node.is_present() || node.state.unready_since.is_some());
    match (lost_node, pod::obstacle(pod)) {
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
    }
}

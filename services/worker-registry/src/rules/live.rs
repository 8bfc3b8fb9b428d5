//! A worker whose pod is there and not being deleted: how it is doing, and its timeouts.

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::{Cause, ContainerState},
    v1::{Worker, worker::Phase},
};
use muster_causes::pod;
use muster_model::Update;
use muster_text::{sentence, show_duration};

use super::{Pod, Reason, Situation, Status, enter, is_crash_looping, restarts, settings::Limits, stopping::draining};

/// How soon after a pod is scheduled its kubelet has surely reported it as not ready.
const FIRST_REPORT: Duration = Duration::from_secs(60);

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

    let calm_at = restarts::calm_at(&worker, &limits);
    let (mut status, mut deadline) = match restarts::crash_loop(&worker, pod, now, &limits) {
        Some(status) => (status, calm_at),
        None => (readiness(&worker, pod, situation), None),
    };
    // The pod's own times are from inside the crash loop that has just ended.
    if is_crash_looping(&worker) && !matches!(status.1, Reason::CrashLoop) {
        status.3 = status.3.max(calm_at);
    }
    let timed_out = |worker, reason, start: String, cause: &Status, at| {
        let cause = if cause.0 == Phase::Ready { "Its pod is still ready." } else { &cause.2 };
        enter(Worker { pod_lingers: true, ..worker }, (Phase::Failed, reason, format!("{start} {cause}"), at))
    };
    if has_passed(silent_at) {
        *silent_since = quiet_since;
        let start = format!("It sent no heartbeat for {}.", show_duration(limits.heartbeat_timeout));
        return timed_out(worker, Reason::HeartbeatTimeout, start, &status, silent_at);
    }
    (worker.stalled, worker.stays_unready) = (false, false);
    if !has_been_ready(&worker, pod) {
        // Failing it cannot be undone, so that waits for a whole timeout in which Muster was up.
        let stalls_at = worker.create_time.max(pod.create_time).map(|since| since + limits.start_timeout);
        let fails_at =
            stalls_at.max(listening_since.map(|since| since + limits.start_timeout)).filter(|_| worker.managed);
        let start = format!("It has not become ready in {}.", show_duration(limits.start_timeout));
        if has_passed(fails_at) {
            return timed_out(worker, Reason::StartTimeout, start, &status, fails_at);
        }
        worker.stalled = has_passed(stalls_at);
        if worker.stalled {
            status.2 = format!("{start} {}", status.2);
        }
        deadline = deadline.into_iter().chain(if worker.stalled { fails_at } else { stalls_at }).min();
    } else if !pod.state.ready && !matches!(status.1, Reason::CrashLoop) {
        let unready_since = pod.state.readiness.as_ref().and_then(|readiness| readiness.time);
        let overdue_at = unready_since.or(pod.observe_time).map(|since| since + limits.start_timeout);
        worker.stays_unready = has_passed(overdue_at);
        if worker.stays_unready {
            status.2 = format!("It has been unready for over {}. {}", show_duration(limits.start_timeout), status.2);
        } else {
            deadline = overdue_at;
        }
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

/// Whether the pod has ever been ready, even if that was over before Muster first saw it.
///
/// The kubelet reports a new pod as not ready before it starts any container, and the time of that condition moves
/// only when its status does. So a later time means that the pod was ready in between.
fn has_been_ready(worker: &Worker, pod: &Pod) -> bool {
    if worker.start_time.is_some() {
        return true;
    }
    let unready_since = pod.state.readiness.as_ref().and_then(|readiness| readiness.time);
    let Some((unready_since, first_known_start)) = unready_since.zip(pod.state.first_start_time) else { return false };
    // Kubernetes keeps only a container's last two runs, so the first start may be long before the first known one.
    let has_forgotten_runs = |container: &ContainerState| {
        usize::try_from(container.restart_count).is_ok_and(|count| count > container.restarts.len())
    };
    let is_after_first_report = pod.state.schedule_time.is_some_and(|time| unready_since > time + FIRST_REPORT);
    unready_since > first_known_start || (is_after_first_report && pod.state.containers.iter().any(has_forgotten_runs))
}

/// A container that has crashed again, and that the kubelet has not yet called CrashLoopBackOff.
fn repeated_crash(pod: &Pod) -> Option<Cause> {
    pod.state.containers.iter().find_map(|container| {
        let run = container.terminated.as_ref().filter(|_| container.restart_count > 0)?;
        let has_done_its_job = container.init && !container.sidecar && run.exit_code == 0;
        let message = format!("{} It is waiting to restart.", pod::exit(container, run));
        (!has_done_its_job).then(|| Cause { reason: Reason::CrashLoopBackOff.to_string(), message, time: run.end_time })
    })
}

fn readiness(worker: &Worker, pod: &Pod, situation: &Situation) -> Status {
    let readiness = pod.state.readiness.clone().unwrap_or_default();
    if pod.state.ready {
        return (Phase::Ready, Reason::Ready, "The pod is ready.".to_owned(), readiness.time);
    }
    let (phase, phase_since) =
        if has_been_ready(worker, pod) { (Phase::Unready, readiness.time) } else { (Phase::Starting, pod.create_time) };
    if let Some(node) = situation.node.as_ref().filter(|node| !node.is_present() || node.state.unready_since.is_some())
    {
        let (state, lost_since) =
            if node.is_present() { ("not ready", node.state.unready_since) } else { ("gone", node.deletion_began()) };
        return (phase, Reason::NodeLost, format!("Its Node {} is {state}.", node.name), lost_since.max(phase_since));
    }
    if let Some(Cause { reason, message, time }) = pod::obstacle(pod).or_else(|| repeated_crash(pod)) {
        return (phase, Reason::Other(reason), message, time.max(phase_since));
    }
    // An earlier obstacle ended when the pod was scheduled, or when a container was last started.
    let last_start = pod.state.containers.iter().filter_map(|container| container.running_since).max();
    let had_obstacle = worker.phase() == phase && worker.reason != Reason::WaitingForPod.to_string();
    let since = if had_obstacle { phase_since.max(pod.state.schedule_time).max(last_start) } else { phase_since };
    if phase == Phase::Starting {
        (phase, Reason::Starting, "The pod is starting.".to_owned(), since)
    } else {
        (phase, Reason::NotReady, sentence("The pod is not ready", &readiness.message), since)
    }
}

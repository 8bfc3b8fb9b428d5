//! A worker whose pod has neither ended nor begun to be deleted: its status and its timeouts.

use muster_api::{
    Time,
    v1::{Worker, worker::Phase},
};
use muster_model::{Kind, Update, kinds::Workers};
use muster_text::show_duration;

use super::{
    health, heartbeat, readiness,
    reason::Reason,
    restarts,
    situation::{Pod, WorkerSituation},
    status::WorkerStatus,
    stopping,
};

/// Sets `silent_since` if the result holds only while no heartbeat has come since that time.
pub(super) fn decide(
    mut worker: Worker,
    pod: &Pod,
    situation: &WorkerSituation,
    silent_since: &mut Option<Time>,
) -> Update<Worker> {
    let silence = heartbeat::silence(&worker, pod, situation);
    if let Some(stop) = worker.stop.take() {
        return stopping::drain(worker, stop, silence, situation, silent_since);
    }

    let limits = situation.limits();
    let crash_loop_end = restarts::crash_loop_end(&worker, &limits);
    let crash_loop = restarts::crash_loop(&worker, pod, situation.pod_proof, &limits);
    let is_crash_loop = crash_loop.is_some();
    let mut status = crash_loop.unwrap_or_else(|| readiness::status(&worker, pod, situation));
    // When a crash loop has just ended, the pod's own times lie inside the loop and are too early.
    if health::is_crash_looping(&worker) && !is_crash_loop {
        status.since = status.since.max(crash_loop_end);
    }

    let heartbeat_deadline = silence.map(|silence| silence.deadline);
    if situation.has_passed(heartbeat_deadline) {
        *silent_since = silence.map(|silence| silence.since);
        let summary = format!("It sent no heartbeat for {}.", show_duration(limits.heartbeat_timeout));
        return time_out(worker, &status, Reason::HeartbeatTimeout, &summary, heartbeat_deadline);
    }

    worker.stalled = false;
    worker.stays_unready = false;
    let mut update = if !readiness::has_been_ready(&worker, pod) {
        await_start(worker, status, pod, situation)
    } else if !pod.state.ready && !is_crash_loop {
        await_recovery(worker, status, pod, situation)
    } else {
        status.apply(worker)
    };
    if !Workers::is_ended(&update.record) {
        let deadlines = [update.deadline, heartbeat_deadline, crash_loop_end.filter(|_| is_crash_loop)];
        update.deadline = deadlines.into_iter().flatten().min();
    }
    update
}

/// A worker that has never been ready stalls after the start timeout. In a managed pool it also fails.
fn await_start(mut worker: Worker, mut status: WorkerStatus, pod: &Pod, situation: &WorkerSituation) -> Update<Worker> {
    let timeout = situation.limits().start_timeout;
    let starting_since = worker.create_time.max(pod.create_time);
    let stall_time = starting_since.map(|since| since + timeout);
    // A failure cannot be undone, so it waits for a whole timeout during which Muster was available.
    let fail_time =
        starting_since.max(situation.available_since).map(|since| since + timeout).filter(|_| worker.managed);

    let summary = format!("It has not become ready in {}.", show_duration(timeout));
    if situation.has_passed(fail_time) {
        return time_out(worker, &status, Reason::StartTimeout, &summary, fail_time);
    }
    if !situation.has_passed(stall_time) {
        return Update { deadline: stall_time, ..status.apply(worker) };
    }
    worker.stalled = true;
    status.message = format!("{summary} {}", status.message);
    Update { deadline: fail_time, ..status.apply(worker) }
}

/// A worker that was once ready degrades its pool after it has been unready for the start timeout.
fn await_recovery(
    mut worker: Worker,
    mut status: WorkerStatus,
    pod: &Pod,
    situation: &WorkerSituation,
) -> Update<Worker> {
    let timeout = situation.limits().start_timeout;
    let unready_since = pod.state.readiness.as_ref().and_then(|readiness| readiness.time);
    let deadline = unready_since.or(pod.observe_time).map(|since| since + timeout);
    if !situation.has_passed(deadline) {
        return Update { deadline, ..status.apply(worker) };
    }
    worker.stays_unready = true;
    status.message = format!("It has been unready for over {}. {}", show_duration(timeout), status.message);
    status.apply(worker)
}

/// Fails a worker whose pod stays. `status` is what the worker's status would be without the timeout.
fn time_out(
    worker: Worker,
    status: &WorkerStatus,
    reason: Reason,
    summary: &str,
    time: Option<Time>,
) -> Update<Worker> {
    let cause = if status.phase == Phase::Ready { "Its pod is still ready." } else { &status.message };
    let failed = WorkerStatus::new(Phase::Failed, reason, format!("{summary} {cause}"), time);
    failed.apply(Worker { pod_lingers: true, ..worker })
}

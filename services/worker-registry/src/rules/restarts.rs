//! A worker's restarts, and whether they are a crash loop.

use muster_api::{
    Time,
    store::ContainerState,
    v1::{
        Event, Worker,
        worker::{Phase, Restart},
    },
};
use muster_causes::{events, pod};
use muster_model::Proof;

use super::{health::is_crash_looping, reason::Reason, settings::Limits, situation::Pod, status::WorkerStatus};

const RESTARTS_KEPT: usize = 16;

/// The latest restarts of a pod's containers, oldest first. `known` are those that the record has.
pub(super) fn of(pod: &Pod, events: &[Event], known: &[Restart]) -> Vec<Restart> {
    let of_pod = events::about(events, &pod.reference());
    let containers = pod.state.containers.iter();
    let mut restarts: Vec<_> =
        containers.flat_map(|container| of_container(container, pod.create_time, &of_pod)).collect();
    restarts.sort_by_key(|restart| restart.time);
    restarts.drain(..restarts.len().saturating_sub(RESTARTS_KEPT));
    // An Event dates only its first and its latest repeat, so only the record still knows why the runs between ended.
    for restart in restarts.iter_mut().rev().skip(1) {
        let is_same = |old: &&Restart| (&old.container, old.time) == (&restart.container, restart.time);
        if let Some(old) = known.iter().find(is_same).filter(|old| old.message.len() > restart.message.len()) {
            restart.message.clone_from(&old.message);
        }
    }
    restarts
}

/// A container's restarts, with each time capped at the start of the next run.
///
/// A later time comes from a Node whose clock was ahead. Left as it is, that time would count as the latest restart and
/// hide all the restarts that follow.
fn of_container(container: &ContainerState, pod_created: Option<Time>, of_pod: &[&Event]) -> Vec<Restart> {
    // A time from before the pod existed comes from a clock that was behind, and is not used as a cap.
    let plausible = |time: Option<Time>| time.filter(|_| time >= pod_created);
    let mut cap = plausible(container.running_since);
    let mut restarts = Vec::new();
    for run in container.restarts.iter().rev() {
        let time = run.end_time.map(|end| cap.map_or(end, |cap| end.min(cap)));
        cap = [cap, plausible(time), plausible(run.start_time)].into_iter().flatten().min();
        restarts.push(Restart {
            container: container.name.clone(),
            time,
            exit_code: run.exit_code,
            reason: run.reason.clone(),
            message: pod::exit(container, run, of_pod),
        });
    }
    restarts.reverse();
    restarts
}

/// When a crash loop would end: a whole window after the last restart.
pub(super) fn crash_loop_end(worker: &Worker, limits: &Limits) -> Option<Time> {
    Some(worker.restarts.last()?.time? + limits.crash_loop_window)
}

/// The status of a worker that is in a crash loop.
///
/// A loop begins with too many restarts in one window. The kubelet's back-off soon spaces restarts too far apart to
/// meet that test, so a loop that has begun lasts until [`crash_loop_end`].
pub(super) fn crash_loop(worker: &Worker, pod: &Pod, pod_proof: Proof, limits: &Limits) -> Option<WorkerStatus> {
    if pod_proof.reaches(crash_loop_end(worker, limits)?) {
        return None;
    }
    let last = worker.restarts.last()?;
    let first_of_too_many = worker.restarts.iter().rev().nth(limits.crash_loop_restarts).and_then(|first| first.time);
    let has_too_many = first_of_too_many.map(|first| first + limits.crash_loop_window) > last.time;
    // The kubelet's longest back-off shows a loop that began before Muster was watching.
    let is_backed_off = |container: &ContainerState| {
        let is_longest = container.waiting.as_ref().is_some_and(|waiting| waiting.message.starts_with("back-off 5m0s"));
        is_longest && usize::try_from(container.restart_count).is_ok_and(|count| count > limits.crash_loop_restarts)
    };
    let is_loop = has_too_many || is_crash_looping(worker) || pod.state.containers.iter().any(is_backed_off);
    let message = format!(
        "{} The pod has restarted {} times so far, with a CrashLoopBackOff between the runs.",
        last.message, worker.restart_count
    );
    is_loop.then(|| WorkerStatus::new(Phase::Unready, Reason::CrashLoop, message, last.time))
}

//! A worker's restarts, and whether they are a crash loop.

use muster_api::{
    Time,
    store::ContainerState,
    v1::{
        Worker,
        worker::{Phase, Restart},
    },
};
use muster_causes::pod;

use super::{Pod, Reason, Status, is_crash_looping, settings::Limits};

const RESTARTS_KEPT: usize = 16;

/// The latest restarts of a pod's containers, oldest first.
pub(super) fn of(pod: &Pod) -> Vec<Restart> {
    let mut restarts: Vec<_> = pod.state.containers.iter().flat_map(|it| of_container(it, pod.create_time)).collect();
    restarts.sort_by_key(|restart| restart.time);
    restarts.drain(..restarts.len().saturating_sub(RESTARTS_KEPT));
    restarts
}

/// A run cannot have ended after the next one began. If its time says so, the Node's clock was ahead, and that one
/// time would otherwise pass for the latest restart and hide all that follow.
fn of_container(container: &ContainerState, pod_created: Option<Time>) -> Vec<Restart> {
    // A time from before the pod existed comes from a clock that was behind, and sets no limit.
    let plausible = |time: Option<Time>| time.filter(|_| time >= pod_created);
    let mut limit = plausible(container.running_since);
    let mut restarts = Vec::new();
    for run in container.restarts.iter().rev() {
        let time = run.end_time.map(|end| limit.map_or(end, |limit| end.min(limit)));
        limit = [limit, plausible(time), plausible(run.start_time)].into_iter().flatten().min();
        restarts.push(Restart {
            container: container.name.clone(),
            time,
            exit_code: run.exit_code,
            reason: run.reason.clone(),
            message: pod::exit(container, run),
        });
    }
    restarts.reverse();
    restarts
}

/// When a whole window will have passed with no restart.
pub(super) fn calm_at(worker: &Worker, limits: &Limits) -> Option<Time> {
    Some(worker.restarts.last()?.time? + limits.crash_loop_window)
}

/// The status of a worker in a crash loop. The kubelet's back-off soon spaces restarts too far apart to count, so a
/// loop lasts until it is [calm](calm_at).
pub(super) fn crash_loop(worker: &Worker, pod: &Pod, now: Option<Time>, limits: &Limits) -> Option<Status> {
    let last = worker.restarts.last().filter(|_| calm_at(worker, limits) > now)?;
    let first = worker.restarts.iter().rev().nth(limits.crash_loop_restarts);
    let is_dense = first.is_some_and(|first| first.time.map(|time| time + limits.crash_loop_window) > last.time);
    // Its longest back-off shows a loop that began before Muster was looking.
    let is_backed_off = |container: &ContainerState| {
        let is_longest = container.waiting.as_ref().is_some_and(|waiting| waiting.message.starts_with("back-off 5m0s"));
        is_longest && usize::try_from(container.restart_count).is_ok_and(|count| count > limits.crash_loop_restarts)
    };
    let is_loop = is_dense || is_crash_looping(worker) || pod.state.containers.iter().any(is_backed_off);
    let message = format!("It keeps restarting, {} times so far. {}", worker.restart_count, last.message);
    is_loop.then_some((Phase::Unready, Reason::CrashLoop, message, last.time))
}

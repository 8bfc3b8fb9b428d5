//! Whether a pod ended by itself.
//!
//! A deleted pod becomes Failed or Succeeded, depending on how its containers exit when they are stopped. That phase
//! says nothing about the pod's work, so it is not stored as an outcome.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Cause, ContainerState, PodState, Termination},
};
use muster_causes::{KubeReason, pod::is_stopped_by_signal};

use super::json::{Spec, Status};
use crate::{object::cause, source::Context};

/// The kubelet makes the final delete of a pod within this time of stopping its last container.
const FINAL_DELETE_DELAY: Duration = Duration::from_secs(30);
/// How far the clock of a scheduler or a kubelet may be ahead of the API server's.
const CLOCK_DIFFERENCE: Duration = Duration::from_secs(5);

/// The fields of the same names in [`PodState`].
pub(super) struct Ending {
    pub succeeded: Option<Cause>,
    pub failed: Option<Cause>,
    pub kill_time: Option<Time>,
}

pub(super) fn reduce(
    spec: &Spec,
    status: &Status,
    containers: &[ContainerState],
    earlier: &PodState,
    context: &Context,
) -> Ending {
    if earlier.succeeded.is_some() || earlier.failed.is_some() {
        return Ending { succeeded: earlier.succeeded.clone(), failed: earlier.failed.clone(), kill_time: None };
    }
    let kill_time = earlier.kill_time.or_else(|| kill_time(spec, status, containers, earlier, context));
    let own_end = own_end(spec, status, containers, context).filter(|_| !context.was_deleting && kill_time.is_none());
    let outcome = |phase| {
        let time = own_end.filter(|_| status.phase == phase)?;
        Some(cause(&status.reason, &status.message, Some(time)))
    };
    Ending { succeeded: outcome("Succeeded"), failed: outcome("Failed"), kill_time }
}

/// When a pod whose phase is Succeeded or Failed ended. `None` if its deletion had begun by then.
fn own_end(spec: &Spec, status: &Status, containers: &[ContainerState], context: &Context) -> Option<Time> {
    let exit_time = |container: &ContainerState| container.terminated.as_ref()?.end_time;
    let last_exit = containers.iter().filter_map(exit_time).max();
    let all_exited = containers.iter().all(|container| container.init || exit_time(container).is_some());

    // If the Node died, only the init containers have exits, which may be days old. The pod then ended when Kubernetes
    // gave up on it.
    let given_up = own_deadline(spec, status).or_else(|| status.disruption().or(status.readiness())?.time);
    let end = if all_exited { last_exit } else { last_exit.max(given_up) };
    let Some(deleted) = context.delete_time else { return end.or(Some(context.now)) };

    // A pod that is deleted before its containers start is Failed with no exit. Its Ready condition keeps its first
    // time, which would wrongly date the failure before the deletion.
    if status.phase == "Failed" && !all_exited && !has_own_cause(status, containers) {
        return None;
    }
    match end {
        Some(end) => (end < deleted).then_some(end),
        None => Some(deleted),
    }
}

/// Whether a disruption struck a pod that was already being deleted, and so is not why the pod ended.
///
/// Whatever disrupts a pod marks it before deleting it. The pod garbage collector is the exception: it marks a pod
/// long after that pod's Node has failed.
pub(super) fn follows_deletion(disruption: &Cause, earlier: &PodState, context: &Context) -> bool {
    if earlier.disruption.is_some() || disruption.reason == KubeReason::DeletionByPodGC {
        return false;
    }
    let is_dated_later = context.delete_time.is_some_and(|deleted| disruption.time > Some(deleted + CLOCK_DIFFERENCE));
    context.was_deleting || is_dated_later
}

/// When the pod's own `activeDeadlineSeconds` ran out, if that is what ended it.
fn own_deadline(spec: &Spec, status: &Status) -> Option<Time> {
    let deadline = status.start_time? + Duration::from_secs(spec.active_deadline_seconds?);
    (status.reason == "DeadlineExceeded").then_some(deadline)
}

/// Whether something other than its deletion explains a pod's end.
fn has_own_cause(status: &Status, containers: &[ContainerState]) -> bool {
    let mut exits = containers.iter().filter_map(|container| container.terminated.as_ref());
    let has_failed_exit = exits.any(|run| run.end_time.is_some() && run.exit_code != 0);
    has_failed_exit || !status.reason.is_empty() || status.disruption().is_some()
}

/// When the deletion first killed a container. It is set only if that exit is dated before the deletion, and so would
/// look like the pod's own end.
///
/// From Kubernetes 1.33 the final delete moves `deletionTimestamp` to after the exits, and a list may show only that
/// version. A Node whose clock is behind also dates the exits before the deletion.
fn kill_time(
    spec: &Spec,
    status: &Status,
    containers: &[ContainerState],
    earlier: &PodState,
    context: &Context,
) -> Option<Time> {
    let deleted = context.delete_time.filter(|_| status.reason.is_empty())?;
    let had_exited =
        |name: &str| earlier.containers.iter().any(|known| known.name == name && known.terminated.is_some());
    let main_containers = containers.iter().filter(|container| !container.sidecar && !had_exited(&container.name));
    let new_exits: Vec<&Termination> = main_containers.filter_map(|container| container.terminated.as_ref()).collect();
    let first_signalled = new_exits.iter().filter(|run| is_stopped_by_signal(run)).filter_map(|run| run.end_time).min();
    if context.was_deleting {
        return first_signalled.filter(|time| *time < deleted);
    }

    let last_exit = new_exits.iter().filter_map(|run| run.end_time).max()?;
    let has_ended = ["Succeeded", "Failed"].contains(&status.phase.as_str());
    if !has_ended || last_exit + FINAL_DELETE_DELAY < deleted {
        return None;
    }
    let never_ends_by_itself = spec.restart_policy == "Always" && status.disruption().is_none();
    let killed = match status.observed_generation {
        _ if never_ends_by_itself => first_signalled.or(Some(last_exit)),
        // Deletion raises the generation. The kubelet reports the new generation only if the pod was still running.
        Some(observed) if observed < context.generation => None,
        Some(_) => first_signalled.or(Some(last_exit)),
        None => first_signalled,
    };
    killed.filter(|time| *time < deleted)
}

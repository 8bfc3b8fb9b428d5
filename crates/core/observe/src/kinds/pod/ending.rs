//! Whether a pod ended by itself.
//!
//! Deleting a pod makes it fail or succeed, as its containers happen to exit. That is no verdict on it.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Cause, ContainerState, PodState, Termination},
};
use muster_causes::pod::is_stopped_by_signal;

use super::{Spec, Status};
use crate::{fold::Life, object::cause};

/// The kubelet makes the final delete of a pod within this time of stopping its last container.
const FINAL_DELETE_DELAY: Duration = Duration::from_secs(30);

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
    life: &Life,
) -> Ending {
    if earlier.succeeded.is_some() || earlier.failed.is_some() {
        return Ending { succeeded: earlier.succeeded.clone(), failed: earlier.failed.clone(), kill_time: None };
    }
    let kill_time = earlier.kill_time.or_else(|| kill_time(spec, status, containers, earlier, life));
    let own_end = own_end(spec, status, containers, life).filter(|_| !life.was_deleting && kill_time.is_none());
    let verdict = |phase| {
        let time = own_end.filter(|_| status.phase == phase)?;
        Some(cause(&status.reason, &status.message, Some(time)))
    };
    Ending { succeeded: verdict("Succeeded"), failed: verdict("Failed"), kill_time }
}

/// When a pod whose phase is Succeeded or Failed ended. `None` if its deletion had begun by then.
fn own_end(spec: &Spec, status: &Status, containers: &[ContainerState], life: &Life) -> Option<Time> {
    let exit_time = |container: &ContainerState| container.terminated.as_ref()?.end_time;
    let last_exit = containers.iter().filter_map(exit_time).max();
    let all_exited = containers.iter().all(|container| container.init || exit_time(container).is_some());

    // On a Node that died only the init containers have exits, and those may be days old.
    let given_up = own_deadline(spec, status).or_else(|| status.disruption().or(status.readiness())?.time);
    let end = last_exit.max(given_up.filter(|_| !all_exited));
    let Some(deleted) = life.delete_time else { return end.or(Some(life.now)) };

    // A pod that is deleted before its containers start fails with no exit, and Ready keeps its first time.
    if status.phase == "Failed" && !all_exited && !has_own_cause(status, containers) {
        return None;
    }
    match end {
        Some(end) => (end < deleted).then_some(end),
        None => Some(deleted),
    }
}

/// When the pod's own `activeDeadlineSeconds` ran out, if that is what ended it.
fn own_deadline(spec: &Spec, status: &Status) -> Option<Time> {
    let deadline = status.start_time? + Duration::from_secs(spec.active_deadline_seconds?);
    (status.reason == "DeadlineExceeded").then_some(deadline)
}

/// Whether anything but its deletion accounts for the end of a pod.
fn has_own_cause(status: &Status, containers: &[ContainerState]) -> bool {
    let mut exits = containers.iter().filter_map(|container| container.terminated.as_ref());
    let has_failed_exit = exits.any(|run| run.end_time.is_some() && run.exit_code != 0);
    has_failed_exit || !status.reason.is_empty() || status.disruption().is_some()
}

/// When the deletion first killed a container, if by its time that exit would pass for the pod's own.
///
/// From Kubernetes 1.33 the final delete moves `deletionTimestamp` to after the exits, and a list may show only that
/// version. A Node whose clock is behind also dates the exits before the deletion.
fn kill_time(
    spec: &Spec,
    status: &Status,
    containers: &[ContainerState],
    earlier: &PodState,
    life: &Life,
) -> Option<Time> {
    let deleted = life.delete_time.filter(|_| status.reason.is_empty())?;
    let had_exited =
        |name: &str| earlier.containers.iter().any(|known| known.name == name && known.terminated.is_some());
    let workers = containers.iter().filter(|container| !container.sidecar && !had_exited(&container.name));
    let new_exits: Vec<&Termination> = workers.filter_map(|container| container.terminated.as_ref()).collect();
    let first_signalled = new_exits.iter().filter(|run| is_stopped_by_signal(run)).filter_map(|run| run.end_time).min();
    if life.was_deleting {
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
        // Deletion raises the generation. The kubelet has seen that only if the pod was still running then.
        Some(observed) if observed < life.generation => None,
        Some(_) => first_signalled.or(Some(last_exit)),
        None => first_signalled,
    };
    killed.filter(|time| *time < deleted)
}

//! One container of a pod: what it is doing, why it waits, and how its earlier runs ended.

use muster_api::{
    Time,
    store::{Cause, ContainerState, PodState, Termination},
};
use muster_causes::pod::{is_just_starting, is_start_error};

use super::{
    engines,
    json::{Container, Run, State, Status},
};
use crate::{
    object::{cause, push_recent},
    source::Context,
};

pub(super) fn reduce(
    spec: &Container,
    init: bool,
    pod: &Status,
    earlier: &PodState,
    context: &Context,
) -> ContainerState {
    let earlier = earlier.containers.iter().find(|container| container.name == spec.name);
    let mut container = ContainerState {
        name: spec.name.clone(),
        init,
        sidecar: if init { spec.restart_policy == "Always" } else { engines::is_sidecar(&spec.name, context) },
        memory_limit: spec.resources.limits.memory.clone(),
        ..earlier.cloned().unwrap_or_default()
    };
    let mut statuses = pod.init_container_statuses.iter().chain(&pod.container_statuses);
    let Some(status) = statuses.find(|status| status.name == spec.name) else { return container };

    container.restart_count = status.restart_count;
    container.waiting = waiting(&status.state, container.waiting.take(), context.delete_time.is_some());
    container.running_since = status.state.running.as_ref().and_then(|running| running.started_at);
    container.terminated = status.state.terminated.as_ref().map(Run::termination);
    if let Some(run) = &status.last_state.terminated {
        note_restart(&mut container.restarts, run.termination(), context.now);
    }
    container
}

/// Why a container waits. The `known` reason is kept until the container runs, or an equally specific reason replaces it.
fn waiting(state: &State, known: Option<Cause>, is_deleting: bool) -> Option<Cause> {
    // When the kubelet gives up on a pod, it also reports the containers that never ran as terminated.
    let has_run = |run: Termination| run.start_time.is_some() || is_start_error(&run.reason);
    if state.running.is_some() || state.terminated.as_ref().map(Run::termination).is_some_and(has_run) {
        return None;
    }
    let Some(reported) = &state.waiting else { return known };
    let reported = cause(&reported.reason, &muster_logs::mask_message(&reported.message), None);
    let Some(known) = known.filter(|known| !is_just_starting(&known.reason)) else { return Some(reported) };

    // Before Kubernetes 1.32, the message of a back-off names the image and not the error.
    let is_bare_back_off = reported.reason == "ImagePullBackOff" && !reported.message.contains("\": ");
    let hides_pull_error = is_bare_back_off && !known.message.is_empty() && known.reason != "CrashLoopBackOff";
    // The kubelet goes back to ContainerCreating when it restarts. While it stops a pod, it reports either that reason
    // or a cancelled pull.
    let is_vaguer = is_just_starting(&reported.reason) || hides_pull_error || is_deleting;
    Some(if is_vaguer { known } else { reported })
}

/// Adds a run to a container's earlier runs, unless it is already there. The runs stay in order of time.
fn note_restart(restarts: &mut Vec<Termination>, run: Termination, now: Time) {
    let is_same = |known: &Termination| (known.start_time, known.end_time) == (run.start_time, run.end_time);
    // The kubelet reports a run with no end time when it can no longer find the real run.
    let is_placeholder = run.end_time.is_none() && !restarts.is_empty();
    if is_placeholder || restarts.iter().any(is_same) {
        return;
    }
    for older in restarts.iter_mut() {
        // Only the latest run keeps its termination message.
        older.message.clear();
        // If an older run ends in the future and after the new run, its clock was ahead.
        if older.end_time > Some(now) && older.end_time > run.end_time {
            older.end_time = run.start_time.or(run.end_time);
            older.start_time = older.start_time.min(older.end_time);
        }
    }
    push_recent(restarts, run);
}

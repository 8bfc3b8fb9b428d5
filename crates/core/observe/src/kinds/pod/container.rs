//! One container of a pod: what it is doing, why it waits, and how its earlier runs ended.

use muster_api::{
    Time,
    store::{Cause, ContainerState, PodState, Termination},
};
use muster_causes::pod::{is_just_starting, is_start_error};
use muster_text::clip;
use serde::Deserialize;

use super::Status;
use crate::{
    fold::Life,
    object::{NAME_BYTES, cause, push_recent},
};

/// Kubernetes' own limit on a termination message.
const LAST_WORDS_BYTES: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    restart_policy: String,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    memory: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: String,
    restart_count: i32,
    pub state: State,
    pub last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct State {
    waiting: Option<Run>,
    pub running: Option<Run>,
    pub terminated: Option<Run>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Run {
    reason: String,
    message: String,
    exit_code: i32,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

impl Run {
    pub(super) fn termination(&self) -> Termination {
        // A container that could not start is given the start of 1970.
        let real = |time: Option<Time>| time.filter(|time| *time > Time::default());
        Termination {
            exit_code: self.exit_code,
            reason: clip(self.reason.clone(), NAME_BYTES),
            message: clip(self.message.clone(), LAST_WORDS_BYTES),
            start_time: real(self.started_at),
            end_time: real(self.finished_at),
        }
    }
}

pub(super) fn reduce(spec: &Container, init: bool, pod: &Status, earlier: &PodState, life: &Life) -> ContainerState {
    let earlier = earlier.containers.iter().find(|container| container.name == spec.name);
    let mut container = ContainerState {
        name: spec.name.clone(),
        init,
        sidecar: init && spec.restart_policy == "Always",
        memory_limit: spec.resources.limits.memory.clone(),
        ..earlier.cloned().unwrap_or_default()
    };
    let mut statuses = pod.init_container_statuses.iter().chain(&pod.container_statuses);
    let Some(status) = statuses.find(|status| status.name == spec.name) else { return container };

    container.restart_count = status.restart_count;
    container.waiting = waiting(&status.state, container.waiting.take(), life.delete_time.is_some());
    container.running_since = status.state.running.as_ref().and_then(|running| running.started_at);
    container.terminated = status.state.terminated.as_ref().map(Run::termination);
    if let Some(run) = &status.last_state.terminated {
        note_restart(&mut container.restarts, run.termination(), life.now);
    }
    container
}

/// Why a container waits. The reason that was `known` stays until the container runs, or a reason as specific comes.
fn waiting(state: &State, known: Option<Cause>, is_deleting: bool) -> Option<Cause> {
    // When the kubelet gives up on a pod, it also reports the containers that never ran as terminated.
    let has_run = |run: Termination| run.start_time.is_some() || is_start_error(&run.reason);
    if state.running.is_some() || state.terminated.as_ref().map(Run::termination).is_some_and(has_run) {
        return None;
    }
    let Some(reported) = &state.waiting else { return known };
    let reported = cause(&reported.reason, &reported.message, None);
    let Some(known) = known.filter(|known| !is_just_starting(&known.reason)) else { return Some(reported) };

    // Before Kubernetes 1.32, the message of a back-off names the image and not the error.
    let is_bare_back_off = reported.reason == "ImagePullBackOff" && !reported.message.contains("\": ");
    let hides_pull_error = is_bare_back_off && !known.message.is_empty() && known.reason != "CrashLoopBackOff";
    // A kubelet that restarts goes back to ContainerCreating. One that stops a pod does too, or reports a cancelled pull.
    let is_vaguer = is_just_starting(&reported.reason) || hides_pull_error || is_deleting;
    Some(if is_vaguer { known } else { reported })
}

/// Adds a run to a container's earlier runs, unless it is among them. They stay in the order of their times.
fn note_restart(restarts: &mut Vec<Termination>, run: Termination, now: Time) {
    let is_same = |known: &Termination| (known.start_time, known.end_time) == (run.start_time, run.end_time);
    // A run with no end is the kubelet's stand-in for one that it can no longer find.
    let is_stand_in = run.end_time.is_none() && !restarts.is_empty();
    if is_stand_in || restarts.iter().any(is_same) {
        return;
    }
    for older in restarts.iter_mut() {
        // Only the latest run keeps its last words.
        older.message.clear();
        // A run that ended in the future, and after the next one, was timed by a clock that was ahead.
        if older.end_time > Some(now) && older.end_time > run.end_time {
            older.end_time = run.start_time.or(run.end_time);
            older.start_time = older.start_time.min(older.end_time);
        }
    }
    push_recent(restarts, run);
}

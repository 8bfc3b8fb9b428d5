//! Pods.

use muster_api::{
    Time,
    store::{Cause, ContainerState, PodState, Termination},
    text::clip,
};
use serde::Deserialize;

use crate::{
    fold::{Api, Life, Reduce},
    object::{Condition, cause, earliest, find, push_recent},
};

const CONTAINERS_KEPT: usize = 100;
/// Kubernetes' own limit on a termination message.
const LAST_WORDS_BYTES: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    node_name: String,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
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
pub(crate) struct Status {
    phase: String,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    restart_count: i32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Run>,
    running: Option<Run>,
    terminated: Option<Run>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Run {
    reason: String,
    message: String,
    exit_code: i32,
    started_at: Option<Time>,
    finished_at: Option<Time>,
}

impl Run {
    fn termination(&self) -> Termination {
        // A container that could not start is given the start of 1970.
        let real = |time: Option<Time>| time.filter(|time| *time > Time::default());
        Termination {
            exit_code: self.exit_code,
            reason: clip(self.reason.clone(), 256),
            message: clip(self.message.clone(), LAST_WORDS_BYTES),
            start_time: real(self.started_at),
            end_time: real(self.finished_at),
        }
    }
}

impl Reduce for PodState {
    const API: Api = Api::BuiltIn("/api/v1");
    const PLURAL: &'static str = "pods";
    type Spec = Spec;
    type Status = Status;

    fn is_revived(status: &Status, earlier: &Self) -> bool {
        ["Pending", "Running"].contains(&status.phase.as_str())
            && (earlier.succeeded.is_some() || earlier.failed.is_some())
    }

    fn reduce(spec: Spec, status: Status, earlier: Self, life: &Life) -> Self {
        let specs = spec
            .init_containers
            .iter()
            .map(|spec| (spec, true))
            .chain(spec.containers.iter().map(|spec| (spec, false)));
        let containers: Vec<_> =
            specs.take(CONTAINERS_KEPT).map(|(spec, init)| container(spec, init, &status, &earlier)).collect();
        let starts = containers.iter().flat_map(|container| {
            container
                .terminated
                .iter()
                .chain(&container.restarts)
                .map(|run| run.start_time)
                .chain([container.running_since])
        });
        let condition = |r#type, value| find(&status.conditions, r#type, value).map(Condition::cause);
        let ready = condition("Ready", "True");
        let readiness = ready.clone().or_else(|| condition("Ready", "False"));
        let disruption = condition("DisruptionTarget", "True");

        // Deleting a pod makes it fail or succeed, as its containers happen to exit. That is no verdict on it.
        let (succeeded, failed) = if life.was_deleting || earlier.succeeded.is_some() || earlier.failed.is_some() {
            (earlier.succeeded, earlier.failed)
        } else {
            let last_exit = containers.iter().filter_map(|container| container.terminated.as_ref()?.end_time).max();
            let has_exited =
                |container: &ContainerState| container.terminated.as_ref().is_some_and(|run| run.end_time.is_some());
            // On a Node that died only the init containers have exits, and those may be days old.
            let given_up = disruption.as_ref().or(readiness.as_ref()).and_then(|cause| cause.time);
            let all_exited = containers.iter().all(|container| container.init || has_exited(container));
            let time = last_exit.max(given_up.filter(|_| !all_exited)).or(life.delete_time).or(Some(life.now));
            let before_deletion = life
                .delete_time
                .is_none_or(|deleted| time < Some(deleted) || (last_exit.is_none() && given_up.is_none()));
            let verdict = |phase| {
                (status.phase == phase && before_deletion).then(|| cause(&status.reason, &status.message, time))
            };
            (verdict("Succeeded"), verdict("Failed"))
        };
        // Draining a Node marks even the pods that ended long before.
        let ended = succeeded.as_ref().or(failed.as_ref()).and_then(|verdict| verdict.time);
        let disruption = disruption.filter(|disruption| ended.is_none() || disruption.time <= ended);
        let time_of = |cause: Option<Cause>| cause.and_then(|cause| cause.time);
        Self {
            succeeded,
            failed,
            unscheduled: condition("PodScheduled", "False").filter(|_| spec.node_name.is_empty()),
            schedule_time: earlier.schedule_time.or_else(|| time_of(condition("PodScheduled", "True"))),
            first_start_time: earliest(starts.chain([earlier.first_start_time])),
            first_ready_time: earlier
                .first_ready_time
                .or(ready.as_ref().map(|ready| ready.time.unwrap_or(life.create_time))),
            ready: ready.is_some(),
            readiness,
            disruption,
            containers,
            node: spec.node_name,
        }
    }
}

fn container(spec: &Container, init: bool, pod: &Status, earlier: &PodState) -> ContainerState {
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
    // When a pod is given up on, the kubelet replaces the reason why its container never started.
    if status.state.terminated.as_ref().is_none_or(|run| run.termination().start_time.is_some()) {
        container.waiting = status.state.waiting.as_ref().map(|waiting| cause(&waiting.reason, &waiting.message, None));
    }
    container.running_since = status.state.running.as_ref().and_then(|running| running.started_at);
    container.terminated = status.state.terminated.as_ref().map(Run::termination);
    if let Some(run) = status.last_state.terminated.as_ref().map(Run::termination)
        && container.restarts.last().is_none_or(|last| run.end_time > last.end_time)
    {
        // Only the latest run keeps its last words.
        container.restarts.iter_mut().for_each(|older| older.message.clear());
        push_recent(&mut container.restarts, run);
    }
    container
}

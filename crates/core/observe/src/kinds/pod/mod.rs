//! Pods.

mod clock;
mod container;
mod ending;
mod placement;

use muster_api::{
    Time,
    store::{Cause, PodState},
};
use serde::Deserialize;

use self::{
    container::{Container, ContainerStatus},
    ending::Ending,
    placement::Constraints,
};
use crate::{
    fold::{Api, Life, Reduce},
    object::{Condition, earliest, find},
};

const CONTAINERS_KEPT: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    node_name: String,
    restart_policy: String,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    active_deadline_seconds: Option<u64>,
    node_selector: std::collections::BTreeMap<String, String>,
    affinity: placement::Affinity,
    tolerations: Vec<placement::Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    phase: String,
    reason: String,
    message: String,
    start_time: Option<Time>,
    /// The generation that the kubelet had seen when it wrote this status. Kubernetes 1.34 and later set it.
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

impl Status {
    fn condition(&self, r#type: &str, status: &str) -> Option<Cause> {
        find(&self.conditions, r#type, status).map(Condition::cause)
    }

    /// The latest change of the Ready condition.
    fn readiness(&self) -> Option<Cause> {
        self.condition("Ready", "True").or_else(|| self.condition("Ready", "False"))
    }

    fn disruption(&self) -> Option<Cause> {
        self.condition("DisruptionTarget", "True")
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

    fn reduce(spec: Spec, mut status: Status, earlier: Self, life: &Life) -> Self {
        let time_corrections = clock::correct(&mut status, &earlier, life);
        let init_specs = spec.init_containers.iter().map(|spec| (spec, true));
        let main_specs = spec.containers.iter().map(|spec| (spec, false));
        let containers: Vec<_> = (init_specs.chain(main_specs).take(CONTAINERS_KEPT))
            .map(|(spec, init)| container::reduce(spec, init, &status, &earlier, life))
            .collect();
        let starts = containers.iter().flat_map(|container| {
            let ended_runs = container.terminated.iter().chain(&container.restarts);
            ended_runs.map(|run| run.start_time).chain([container.running_since])
        });
        let Ending { succeeded, failed, kill_time } = ending::reduce(&spec, &status, &containers, &earlier, life);

        // Draining a Node marks even the pods that ended long before. The kubelet marks only those that it stops itself,
        // but may do so after their containers have exited.
        let ended = succeeded.as_ref().or(failed.as_ref()).and_then(|verdict| verdict.time);
        let caused_end =
            |cause: &Cause| ended.is_none() || cause.time <= ended || cause.reason == "TerminationByKubelet";
        let disruption = status.disruption().filter(caused_end);
        let ready = status.condition("Ready", "True");
        let ready_time = ready.as_ref().map(|ready| ready.time.unwrap_or(life.create_time));
        let schedule_time = status.condition("PodScheduled", "True").and_then(|scheduled| scheduled.time);
        let unscheduled = status.condition("PodScheduled", "False").filter(|_| spec.node_name.is_empty());
        let placement = unscheduled.as_ref().and_then(|_| {
            Constraints { node_selector: spec.node_selector, affinity: spec.affinity, tolerations: spec.tolerations }
                .reduce()
        });
        Self {
            succeeded,
            failed,
            kill_time,
            unscheduled,
            placement,
            schedule_time: earlier.schedule_time.or(schedule_time),
            first_start_time: earliest(starts.chain([earlier.first_start_time])),
            first_ready_time: earlier.first_ready_time.or(ready_time),
            ready: ready.is_some(),
            readiness: status.readiness(),
            disruption,
            containers,
            time_corrections,
            node: spec.node_name,
        }
    }
}

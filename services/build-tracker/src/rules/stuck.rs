//! Pods that keep a build open, although their own status shows no error.

use std::time::Duration;

use muster_api::{
    Time,
    store::ContainerState,
    v1::{Build, Obstacle},
};
use muster_causes::pod;
use muster_model::workload::is_pod_of_run;
use muster_text::show_duration;

use super::{
    observations::{Observations, Pod},
    obstacle,
    status::Reason,
};

/// How long a pod may take to start, with nothing reported against it.
const SLOW_START: Duration = Duration::from_secs(600);
/// How long the other containers may take to stop, once the pod's outcome is clear.
const WINDING_DOWN: Duration = Duration::from_secs(120);
/// How long a container that is no known sidecar may run on after the pod's first container has finished.
const LONG_AFTER_MAIN: Duration = Duration::from_secs(3600);
/// A container whose name has one of these parts serves the others, and never ends by itself.
const SIDECAR_NAMES: [&str; 10] = [
    "sidecar",
    "proxy",
    "envoy",
    "vault-agent",
    "daprd",
    "fluent",
    "filebeat",
    "otc-container",
    "jaeger-agent",
    "dind",
];

/// How a build is stuck.
#[derive(Default)]
pub(super) struct Stuck {
    pub obstacle: Option<Obstacle>,
    /// When the build will count as stuck, if nothing changes.
    pub deadline: Option<Time>,
}

pub(super) fn find(build: &Build, observed: &Observations) -> Stuck {
    let unfinished = |pod: &&Pod| pod.is_present() && pod.state.failed.is_none() && pod.state.succeeded.is_none();
    let pods: Vec<_> = observed.pods.iter().filter(unfinished).collect();
    // The Job may have replaced a pod that cannot stop. That pod holds nothing up until its replacement is done.
    let has_live_pod = pods.iter().any(|pod| pod::is_alive(pod));
    let mut needed = pods.iter().filter(|pod| pod::is_alive(pod) || !has_live_pod);
    if let Some(obstacle) = needed.find_map(|pod| on_dead_node(pod, observed)) {
        return Stuck { obstacle: Some(obstacle), deadline: None };
    }

    let live_pods = pods.into_iter().filter(|pod| pod::is_alive(pod));
    let suspects = live_pods.filter_map(|pod| slow_start(pod).or_else(|| held_open(pod)));
    match suspects.min_by_key(|(due, _)| *due).filter(|_| build.obstacle.is_none()) {
        Some((due, obstacle)) if observed.pod_proof.reaches(due) => Stuck { obstacle: Some(obstacle), deadline: None },
        suspect => Stuck { obstacle: None, deadline: suspect.map(|(due, _)| due) },
    }
}

fn on_dead_node(pod: &Pod, observed: &Observations) -> Option<Obstacle> {
    let node = observed.nodes.iter().rfind(|node| node.name == pod.state.node)?;
    let since = node.state.unready_since?;
    let verb = if pod::is_alive(pod) { "finish" } else { "stop" };
    let message =
        format!("The Node {} has not been ready since {since}, so the pod {} cannot {verb}.", node.name, pod.name);
    Some(obstacle::new(Reason::NodeNotReady, message, Some(since).max(pod.create_time)))
}

/// The obstacle of a pod that has not started, and when it begins to count.
fn slow_start(pod: &Pod) -> Option<(Time, Obstacle)> {
    let due =
        pod.state.schedule_time.or(pod.create_time).filter(|_| pod.state.first_start_time.is_none())? + SLOW_START;
    let message =
        format!("The pod {} has not started in {}, and no error was reported.", pod.name, show_duration(SLOW_START));
    Some((due, obstacle::new(Reason::SlowStart, message, Some(due))))
}

/// The obstacle of a pod whose outcome is clear while some of its containers run on, and when it begins to count.
fn held_open(pod: &Pod) -> Option<(Time, Obstacle)> {
    // An engine runs its steps one after another, and stops its own sidecars.
    if is_pod_of_run(pod) {
        return None;
    }
    let containers: Vec<_> = pod.state.containers.iter().filter(|container| !container.init).collect();
    let running: Vec<_> = containers.iter().filter(|container| container.running_since.is_some()).collect();
    let names = running.iter().map(|container| container.name.as_str()).collect::<Vec<_>>().join(" and ");
    let exits = containers.iter().filter_map(|container| Some((*container, container.terminated.as_ref()?)));
    let (last_to_end, last_exit) = exits.max_by_key(|(_, run)| run.end_time).filter(|_| !running.is_empty())?;

    let (reason, exit, wait, what) = if let Some((container, run)) = pod::failed_container(&pod.state) {
        (Reason::ContainerFailed, run, WINDING_DOWN, pod::exit(container, run, &[]))
    } else {
        let is_sidecar = |container: &ContainerState| SIDECAR_NAMES.iter().any(|part| container.name.contains(part));
        let wait = match running.iter().all(|container| is_sidecar(container)) {
            true => WINDING_DOWN,
            // Steps that run one after another also leave the first container finished.
            false if containers.len() == 2 && containers[0].terminated.is_some() => LONG_AFTER_MAIN,
            false => return None,
        };
        (Reason::SidecarRunning, last_exit, wait, format!("The container {} has finished.", last_to_end.name))
    };
    let due = exit.end_time? + wait;
    let message = format!("{what} The pod {} stays open, because {names} still runs.", pod.name);
    Some((due, obstacle::new(reason, message, Some(due))))
}

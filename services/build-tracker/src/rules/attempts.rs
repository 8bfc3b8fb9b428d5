//! A build's pods, as attempts. The record keeps them after the pods have gone.

use std::cmp::Reverse;

use muster_api::{
    Time,
    store::{ContainerState, NodeState, Termination, observation::Presence},
    v1::{Attempt, Build, ContainerRun, attempt::Phase},
};
use muster_model::{Observed, pod};

use super::{Evidence, Pod, obstacle};
use crate::record::attempt_count;

const KEPT: usize = 20;
const CONTAINERS_KEPT: usize = 50;

/// Brings the attempts in line with the pods. `counted` is how many have ended by the Job's own count.
pub(super) fn merge(build: &mut Build, evidence: &Evidence, counted: i32) {
    let total_before = attempt_count(build);
    let mut earlier = std::mem::take(&mut build.attempts);
    let mut attempts = Vec::new();
    for pod in &evidence.pods {
        let is_same = |attempt: &mut Attempt| attempt.pod.as_ref().is_some_and(|same| same.uid == pod.uid);
        let before = earlier.extract_if(.., is_same).next().unwrap_or_default();
        attempts.push(with_node_fate(attempt(pod), &before, &evidence.nodes));
    }
    attempts.extend(earlier);

    let earliest =
        |known: Option<Time>, time: fn(&Attempt) -> Option<Time>| attempts.iter().filter_map(time).chain(known).min();
    build.schedule_time = earliest(build.schedule_time, |attempt| attempt.schedule_time);
    build.run_start_time = earliest(build.run_start_time, |attempt| attempt.start_time);

    let count = |attempts: &[Attempt]| i32::try_from(attempts.len()).unwrap_or(i32::MAX);
    let total = count(&attempts).max(total_before).max(counted);
    // The newest is always kept, since it may be the one that succeeded.
    attempts.sort_by_cached_key(|attempt| Reverse(age(attempt)));
    if let Some(older) = attempts.get_mut(1..) {
        older.sort_by_key(|attempt| attempt.phase() != Phase::Failed);
    }
    attempts.truncate(KEPT);
    attempts.sort_by_cached_key(age);
    (build.omitted_attempt_count, build.attempts) = (total - count(&attempts), attempts);
}

/// Orders attempts, the same whichever was seen first.
fn age(attempt: &Attempt) -> (Option<Time>, bool, Option<Time>, String) {
    let name = attempt.pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default();
    (attempt.create_time, attempt.end_time.is_none(), attempt.end_time, name)
}

fn attempt(pod: &Pod) -> Attempt {
    let state = &pod.state;
    let (phase, end_time) = match (&state.succeeded, &state.failed, pod.deletion_began()) {
        (Some(succeeded), ..) => (Phase::Succeeded, succeeded.time),
        (_, Some(failed), _) => (Phase::Failed, failed.time),
        (.., Some(deleted)) => (if state.disruption.is_some() { Phase::Failed } else { Phase::Deleted }, Some(deleted)),
        _ if pod.presence() != Presence::Present => (Phase::Lost, None),
        _ if state.first_start_time.is_some() => (Phase::Running, None),
        _ => (Phase::Pending, None),
    };
    // The pod's own reason (Evicted) says more than its condition's (TerminationByKubelet).
    let own_reason = state.failed.as_ref().filter(|failed| !failed.reason.is_empty());
    let disruption =
        own_reason.or(state.disruption.as_ref()).filter(|_| phase == Phase::Failed).cloned().unwrap_or_default();
    let mut attempt = Attempt {
        pod: Some(pod.reference()),
        node: state.node.clone(),
        phase: phase.into(),
        create_time: pod.create_time,
        schedule_time: state.schedule_time,
        start_time: state.first_start_time,
        end_time,
        restart_count: pod::restart_count(state),
        disruption: disruption.reason,
        disruption_message: disruption.message,
        obstacle: pod::obstacle(pod).map(obstacle::of),
        containers: state.containers.iter().filter_map(last_run).take(CONTAINERS_KEPT).collect(),
        ..Attempt::default()
    };
    if let Some((container, run)) = telling_exit(pod) {
        attempt.container.clone_from(&container.name);
        attempt.memory_limit.clone_from(&container.memory_limit);
        (attempt.exit_code, attempt.oom_killed) = (Some(run.exit_code), pod::is_oom(run));
        (attempt.exit_reason, attempt.termination_message) = (run.reason.clone(), run.message.clone());
    }
    attempt
}

fn last_run(container: &ContainerState) -> Option<ContainerRun> {
    let exit =
        container.terminated.as_ref().or(container.restarts.last().filter(|_| container.running_since.is_none()));
    Some(ContainerRun {
        name: container.name.clone(),
        init: container.init,
        sidecar: container.sidecar,
        start_time: Some(exit.map_or(container.running_since, |exit| exit.start_time.or(exit.end_time))?),
        end_time: exit.and_then(|exit| exit.end_time),
        exit_code: exit.map(|exit| exit.exit_code),
        exit_reason: exit.map(|exit| exit.reason.clone()).unwrap_or_default(),
    })
}

/// The exit that says most about a pod.
fn telling_exit(pod: &Pod) -> Option<(&ContainerState, &Termination)> {
    let workers = || pod.state.containers.iter().filter(|container| !container.sidecar);
    if pod.state.succeeded.is_some() {
        let exits = workers().filter_map(|container| Some((container, container.terminated.as_ref()?)));
        return exits.max_by_key(|(container, run)| (!run.message.is_empty(), !container.init));
    }
    // Deleting a pod kills its containers, and those exits say nothing about the work.
    let is_own = |run: &Termination| {
        pod.state.failed.is_some()
            || pod.delete_time.is_none()
            || (run.end_time.is_some() && run.end_time < pod.delete_time)
    };
    // With restartPolicy OnFailure the failure is in a container's last restart.
    let restarts =
        workers().filter_map(|container| Some((container, container.restarts.iter().rfind(|run| is_own(run))?)));
    pod::culprit(&pod.state).filter(|(_, run)| is_own(run)).or_else(|| restarts.max_by_key(|(_, run)| run.end_time))
}

/// Notes what became of the Node of an attempt that ended badly. What was noted before outlasts the Node's last state.
fn with_node_fate(mut attempt: Attempt, before: &Attempt, nodes: &[Observed<NodeState>]) -> Attempt {
    let Some(end) = attempt.end_time.filter(|_| attempt.phase() != Phase::Succeeded) else { return attempt };
    (attempt.node_unready_time, attempt.node_delete_time) = (before.node_unready_time, before.node_delete_time);
    // A later Node of the same name is another machine.
    let placed = attempt.schedule_time.unwrap_or(end);
    let Some(node) = nodes.iter().rfind(|node| node.name == attempt.node && node.create_time <= Some(placed)) else {
        return attempt;
    };

    let past = node.state.outages.iter().filter(|outage| outage.end_time >= Some(end)).map(|outage| outage.start_time);
    let outage = past.chain([node.state.unready_since]).flatten().find(|start| *start <= end);
    attempt.node_unready_time = outage;
    if attempt.phase() == Phase::Deleted || !attempt.disruption.is_empty() {
        let vanished = node.observe_time.filter(|_| node.presence() == Presence::Vanished);
        attempt.node_delete_time = node.deletion_began().or(vanished);
    }
    attempt
}

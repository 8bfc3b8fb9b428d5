//! A build's pods, as attempts. The record keeps them after the pods have gone.

use std::cmp::Reverse;

use muster_api::{
    Time,
    store::{ContainerState, Termination, observation::Presence},
    v1::{Attempt, Build, ContainerRun, attempt::Phase},
};
use muster_causes::pod;

use super::{Evidence, Pod, deciding::has_failed, nodes, obstacle};
use crate::record::attempt_count;

const KEPT: usize = 20;
const CONTAINERS_KEPT: usize = 50;

/// Brings the attempts in line with the pods. `counted` is how many have ended by the Job's own count.
pub(super) fn merge(build: &mut Build, evidence: &Evidence, counted: i32) {
    let total_before = attempt_count(build);
    let stored = std::mem::take(&mut build.attempts);
    let pod_of = |attempt: &Attempt| {
        let uid = &attempt.pod.as_ref()?.uid;
        evidence.pods.iter().find(|pod| pod.uid == *uid)
    };
    let outlived_their_pods = stored.iter().filter(|attempt| pod_of(attempt).is_none()).cloned();
    let mut attempts: Vec<_> = evidence.pods.iter().map(attempt).chain(outlived_their_pods).collect();

    let earliest =
        |known: Option<Time>, time: fn(&Attempt) -> Option<Time>| attempts.iter().filter_map(time).chain(known).min();
    build.schedule_time = earliest(build.schedule_time, |attempt| attempt.schedule_time);
    build.run_start_time = earliest(build.run_start_time, |attempt| attempt.start_time);

    let count = |attempts: &[Attempt]| i32::try_from(attempts.len()).unwrap_or(i32::MAX);
    let total = count(&attempts).max(total_before).max(counted);
    // The newest is always kept, since it may be the one that succeeded.
    attempts.sort_by_cached_key(|attempt| Reverse(age(attempt)));
    if let Some(older) = attempts.get_mut(1..) {
        older.sort_by_key(|attempt| !has_failed(attempt));
    }
    attempts.truncate(KEPT);
    attempts.sort_by_cached_key(age);
    for attempt in &mut attempts {
        if let Some(pod) = pod_of(attempt) {
            let before = stored.iter().find(|before| before.pod == attempt.pod).cloned().unwrap_or_default();
            nodes::note(attempt, &before, pod, evidence);
        }
    }
    (build.omitted_attempt_count, build.attempts) = (total - count(&attempts), attempts);
}

/// Orders attempts, the same whichever was seen first.
fn age(attempt: &Attempt) -> (Option<Time>, bool, Option<Time>, String) {
    let name = attempt.pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default();
    (attempt.create_time, attempt.end_time.is_none(), attempt.end_time, name)
}

fn attempt(pod: &Pod) -> Attempt {
    let state = &pod.state;
    let (phase, end_time) = match (&state.succeeded, &state.failed, pod::deletion_began(pod)) {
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
    attempt.unready_time = unready_while_running(pod, &attempt);
    if let Some((container, run)) = telling_exit(pod) {
        attempt.container.clone_from(&container.name);
        attempt.memory_limit.clone_from(&container.memory_limit);
        (attempt.exit_code, attempt.oom_killed) = (Some(run.exit_code), pod::is_oom(run));
        (attempt.exit_reason, attempt.termination_message) = (run.reason.clone(), run.message.clone());
    }
    attempt
}

/// When a pod lost its readiness, if that was after it started and before anything of it ended.
fn unready_while_running(pod: &Pod, attempt: &Attempt) -> Option<Time> {
    let unready = pod.state.readiness.as_ref().filter(|_| !pod.state.ready)?.time?;
    let main_runs = || attempt.containers.iter().filter(|run| !run.init);
    let started = main_runs().filter_map(|run| run.start_time).max()?;
    let first_end = main_runs().filter_map(|run| run.end_time).chain(attempt.end_time).min();
    (started < unready && first_end.is_none_or(|end| unready < end)).then_some(unready)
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
    let deleted = pod.state.kill_time.or(pod.delete_time);
    let is_own = |run: &Termination| {
        pod.state.failed.is_some() || deleted.is_none() || (run.end_time.is_some() && run.end_time < deleted)
    };
    // With restartPolicy OnFailure the failure is in a container's last restart.
    let restarts =
        workers().filter_map(|container| Some((container, container.restarts.iter().rfind(|run| is_own(run))?)));
    pod::failed_container(&pod.state)
        .filter(|(_, run)| is_own(run))
        .or_else(|| restarts.max_by_key(|(_, run)| run.end_time))
}

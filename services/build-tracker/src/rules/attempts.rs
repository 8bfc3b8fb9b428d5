//! A build's pods, as attempts. The record keeps an attempt after its pod is gone.

use std::{cmp::Reverse, time::Duration};

use muster_api::{
    Time, duration,
    store::{Cause, ContainerState, Termination},
    v1::{Attempt, Build, ContainerRun, attempt::Phase, build},
};
use muster_causes::pod;
use muster_model::kinds::attempt_count;

use super::{
    deciding_attempt::{CLEAN_UP, has_failed, is_of_step},
    nodes,
    observations::{Observations, Pod},
    obstacle, steps,
};

pub(super) const MAX_ATTEMPTS: usize = 20;
const MAX_CONTAINERS: usize = 50;

/// Brings a build's attempts up to date with its pods. `ended_pod_count` is the Job's own count.
pub(super) fn merge(build: &mut Build, observed: &Observations, ended_pod_count: i32) {
    let total_before = attempt_count(build);
    let stored = std::mem::take(&mut build.attempts);
    let pod_of = |attempt: &Attempt| {
        let uid = &attempt.pod.as_ref()?.uid;
        observed.pods.iter().find(|pod| pod.uid == *uid)
    };
    let outlived_their_pods = stored.iter().filter(|attempt| pod_of(attempt).is_none()).cloned();
    let mut attempts: Vec<_> =
        observed.pods.iter().map(|pod| attempt_of(pod, observed)).chain(outlived_their_pods).collect();

    let earliest =
        |known: Option<Time>, time: fn(&Attempt) -> Option<Time>| attempts.iter().filter_map(time).chain(known).min();
    build.schedule_time = earliest(build.schedule_time, |attempt| attempt.schedule_time);
    build.run_start_time = earliest(build.run_start_time, |attempt| attempt.start_time);

    let count = |attempts: &[Attempt]| i32::try_from(attempts.len()).unwrap_or(i32::MAX);
    let total = count(&attempts).max(total_before).max(ended_pod_count);
    // Keep the newest attempt, which may be the success. Then prefer the pod that failed a run, then failed attempts,
    // and newer to older.
    attempts.sort_by_cached_key(|attempt| Reverse(chronological(attempt)));
    if let Some(older) = attempts.get_mut(1..) {
        let failing_step = steps::failing(build);
        older
            .sort_by_key(|attempt| (!failing_step.is_some_and(|step| is_of_step(attempt, step)), !has_failed(attempt)));
    }
    attempts.truncate(MAX_ATTEMPTS);
    attempts.sort_by_cached_key(chronological);
    for attempt in &mut attempts {
        if let Some(pod) = pod_of(attempt) {
            let before = stored.iter().find(|before| before.pod == attempt.pod).cloned().unwrap_or_default();
            nodes::add_node_facts(attempt, &before, pod, observed);
        }
    }
    build.omitted_attempt_count = total - count(&attempts);
    build.attempts = attempts;
}

/// Whether a pod of a failed build is at work again, which takes a restore of etcd. It then says nothing of the failure.
pub(super) fn is_from_restore(pod: &Pod, build: &Build) -> bool {
    let Some(end) = build.end_time.filter(|_| build.phase() == build::Phase::Failed) else { return false };
    let is_by_then = |time: &Time| *time <= end + CLEAN_UP;
    let Some(stored) = build.attempts.iter().find(|attempt| attempt.pod.as_ref().is_some_and(|it| it.uid == pod.uid))
    else {
        return pod.create_time.is_some_and(|created| !is_by_then(&created));
    };
    let own_end = pod.state.succeeded.as_ref().or(pod.state.failed.as_ref()).and_then(|ending| ending.time);
    let has_same_end = [own_end, pod::deletion_began(pod)].iter().flatten().any(|time| Some(*time) <= stored.end_time);
    stored.end_time.as_ref().is_some_and(is_by_then) && !has_same_end
}

/// A sort key, oldest first, that does not depend on the order in which the pods were seen.
fn chronological(attempt: &Attempt) -> (Option<Time>, bool, Option<Time>, String) {
    let name = attempt.pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default();
    (attempt.create_time, attempt.end_time.is_none(), attempt.end_time, name)
}

fn attempt_of(pod: &Pod, observed: &Observations) -> Attempt {
    let state = &pod.state;
    let (phase, end_time) = match (&state.succeeded, &state.failed, pod::deletion_began(pod)) {
        (Some(succeeded), ..) => (Phase::Succeeded, succeeded.time),
        (_, Some(failed), _) => (Phase::Failed, failed.time),
        (.., Some(deleted)) if state.disruption.is_some() => (Phase::Failed, Some(deleted)),
        (.., Some(deleted)) => (Phase::Deleted, Some(deleted)),
        _ if !pod.is_present() => (Phase::Lost, None),
        _ if state.first_start_time.is_some() => (Phase::Running, None),
        _ => (Phase::Pending, None),
    };
    // The pod's own reason (Evicted) says more than its condition's (TerminationByKubelet).
    let own_reason = state.failed.as_ref().or(state.succeeded.as_ref()).filter(|ending| !ending.reason.is_empty());
    let disruption = match own_reason.or(state.disruption.as_ref()) {
        Some(disruption) if matches!(phase, Phase::Failed | Phase::Succeeded) => disruption.clone(),
        _ => Cause::default(),
    };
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
        obstacle: obstacle::of_pod(pod, observed),
        time_limit: state.time_limit_seconds.map(|seconds| duration::to_proto(Duration::from_secs(seconds))),
        containers: state.containers.iter().filter_map(last_run).take(MAX_CONTAINERS).collect(),
        ..Attempt::default()
    };
    attempt.unready_time = unready_while_running(pod, &attempt);
    if let Some((container, run)) = reported_exit(pod) {
        attempt.container.clone_from(&container.name);
        attempt.memory_limit.clone_from(&container.memory_limit);
        attempt.exit_code = Some(run.exit_code);
        attempt.oom_killed = pod::is_oom(run);
        attempt.exit_reason.clone_from(&run.reason);
        attempt.termination_message.clone_from(&run.message);
    }
    attempt
}

/// When a pod stopped being ready, if all its main containers were running then. That hints at a failed Node.
fn unready_while_running(pod: &Pod, attempt: &Attempt) -> Option<Time> {
    let unready = pod.state.readiness.as_ref().filter(|_| !pod.state.ready)?.time?;
    let main_runs = || attempt.containers.iter().filter(|run| !run.init);
    let started = main_runs().filter_map(|run| run.start_time).max()?;
    let first_end = main_runs().filter_map(|run| run.end_time).chain(attempt.end_time).min();
    (started < unready && first_end.is_none_or(|end| unready < end)).then_some(unready)
}

/// A container's latest run. `None` if the container has never started.
fn last_run(container: &ContainerState) -> Option<ContainerRun> {
    let crash = container.restarts.last().filter(|_| container.running_since.is_none());
    let exit = container.terminated.as_ref().or(crash);
    let start_time = exit.map_or(container.running_since, |exit| exit.start_time.or(exit.end_time))?;
    Some(ContainerRun {
        name: container.name.clone(),
        init: container.init,
        sidecar: container.sidecar,
        start_time: Some(start_time),
        end_time: exit.and_then(|exit| exit.end_time),
        exit_code: exit.map(|exit| exit.exit_code),
        exit_reason: exit.map(|exit| exit.reason.clone()).unwrap_or_default(),
    })
}

/// The exit that an attempt reports: the exit that failed the pod, or after a success an exit that left a message.
fn reported_exit(pod: &Pod) -> Option<(&ContainerState, &Termination)> {
    let containers = || pod.state.containers.iter().filter(|container| !container.sidecar);
    if pod.state.succeeded.is_some() {
        let exits = containers().filter_map(|container| Some((container, container.terminated.as_ref()?)));
        return exits.max_by_key(|(container, run)| (!run.message.is_empty(), !container.init));
    }
    // Deleting a pod kills its containers, and those exits say nothing about the work.
    let deleted = pod.state.kill_time.or(pod.delete_time);
    let is_own_exit = |run: &Termination| {
        // A runner deletes its pod in the same second in which it learns of an OOM kill.
        let killed_a_runner = pod.state.runner.is_some() && pod::is_oom(run);
        killed_a_runner
            || pod.state.failed.is_some()
            || deleted.is_none()
            || (run.end_time.is_some() && run.end_time < deleted)
    };
    // With restartPolicy OnFailure the failure is in a container's last restart.
    let restarts = containers()
        .filter_map(|container| Some((container, container.restarts.iter().rfind(|run| is_own_exit(run))?)));
    pod::failed_container(&pod.state)
        .filter(|(_, run)| is_own_exit(run))
        .or_else(|| restarts.max_by_key(|(_, run)| run.end_time))
}

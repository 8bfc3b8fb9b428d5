//! What an open build is doing, and since when.

use muster_api::{
    Time,
    store::{Cause, JobState, Observation},
    v1::{Attempt, Build, Obstacle, attempt, build::Phase},
};
use muster_causes::KubeReason;
use muster_model::Update;
use muster_text::sentence;

use super::{
    observations::Observations,
    obstacle, queue,
    status::{Reason, Status, enter, source_kind, status},
    stuck,
};

/// Brings an open build up to date. For a source that is no Job, `state` has the fields that apply to that source.
pub(super) fn follow(
    mut build: Build,
    source: &Observation,
    state: &JobState,
    observed: &Observations,
) -> Update<Build> {
    let coming_verdict = coming_verdict(state);
    if let (Some(suspended), None) = (&state.suspended, &coming_verdict) {
        let since = suspended.time.or(build.create_time);
        let message = queue::describe(source_kind(&build), source, observed.admission.as_ref());
        build.obstacle = Some(obstacle::new(Reason::Suspended, message.clone(), since));
        return enter(build, status(Phase::Suspended, Reason::Suspended, message, since));
    }

    let unstoppable = if coming_verdict.is_some() { pod_that_cannot_stop(&build, observed) } else { None };
    build.obstacle = unstoppable.or_else(|| obstacle::current(&build, state.resume_time, observed));
    // Kueue holds a plain pod with a scheduling gate.
    if let Some(gate) = build.obstacle.as_mut().filter(|_| observed.admission.is_some()) {
        gate.message = queue::describe("pod", source, observed.admission.as_ref());
    }
    let stuck = stuck::find(&build, observed);
    if coming_verdict.is_none() {
        build.obstacle = stuck.obstacle.or(build.obstacle);
    }
    let mut status = current_status(&build, state);
    if let Some(verdict) = coming_verdict {
        status.message = match &build.obstacle {
            Some(obstacle) => format!("{verdict} {}", obstacle.message),
            None => verdict,
        };
    }
    status.since = status.since.max(state.resume_time);
    Update { deadline: stuck.deadline, ..enter(build, status) }
}

/// Describes the verdict that a Job has decided on. Kubernetes sets the verdict only once all the pods have stopped.
fn coming_verdict(job: &JobState) -> Option<String> {
    if let Some(Cause { reason, message, .. }) = &job.failing {
        let label = if reason.is_empty() { "FailureTarget" } else { reason };
        return Some(sentence(format!("The Job is failing ({label}), and waits for its pods to stop"), message));
    }
    job.completing.as_ref().map(|_| "The Job has met its success criteria, and waits for its pods to stop.".to_owned())
}

/// Finds a pod whose failed Node cannot confirm that the pod has stopped. The Job does not end until that pod is gone.
fn pod_that_cannot_stop(build: &Build, observed: &Observations) -> Option<Obstacle> {
    build.attempts.iter().find_map(|attempt| {
        let since = attempt.node_unready_time?;
        let pod = observed.pods.iter().find(|pod| attempt.pod == Some(pod.reference()))?;
        let is_running =
            pod.is_present() && pod.state.containers.iter().any(|container| container.running_since.is_some());
        let message =
            format!("The Node {} has not been ready since {since}, so the pod {} cannot stop.", attempt.node, pod.name);
        let time = attempt.end_time.or(observed.give_up_time);
        is_running.then(|| obstacle::new(Reason::NodeNotReady, message, time))
    })
}

fn current_status(build: &Build, job: &JobState) -> Status {
    // Readiness is not enough: a pod that does its work in an init container stays Pending, and is never ready.
    let has_run = build.run_start_time.is_some() || job.ever_ready || job.succeeded_count > 0;
    let is_known_not_to_have_run = !build.attempts.is_empty() || build.pod_refusal.is_some();
    let decision = job.failing.as_ref().or(job.completing.as_ref());
    let is_running = has_run || (decision.is_some() && !is_known_not_to_have_run);
    let phase = if is_running { Phase::Running } else { Phase::Pending };

    if let Some(Obstacle { reason, message, start_time, .. }) = &build.obstacle {
        return status(phase, reason, message, *start_time);
    }
    if is_running {
        let message = match job.completions {
            ..=1 => "It is running.".to_owned(),
            wanted => format!("It is running; {} of {wanted} have succeeded.", job.succeeded_count),
        };
        let decided = decision.and_then(|condition| condition.time);
        return status(phase, Reason::Running, message, running_since(build).or(decided));
    }

    let is_starting = |attempt: &&Attempt| attempt.phase() == attempt::Phase::Pending;
    let newest = build.attempts.last().filter(|attempt| attempt.create_time >= job.resume_time);
    match (build.attempts.iter().find(is_starting), newest) {
        (Some(starting), _) => {
            // A pod that had been unschedulable began to start only when it was scheduled.
            let scheduled = starting.schedule_time.filter(|_| build.reason == KubeReason::Unschedulable);
            let since = scheduled.or(starting.create_time);
            status(phase, Reason::Starting, "Its pod is starting.", since)
        }
        (None, Some(gone)) => status(phase, Reason::Starting, "Its pod went before it started.", gone.end_time),
        (None, None) if build.attempts.is_empty() => status(
            phase,
            Reason::WaitingForPod,
            format!("The {} has no pod yet.", source_kind(build)),
            build.create_time,
        ),
        (None, None) => status(phase, Reason::WaitingForPod, "The Job has had no pod since it was resumed.", None),
    }
}

/// Since when a build has been running. For a build that ran before and then had to wait, this is its latest start.
fn running_since(build: &Build) -> Option<Time> {
    if !matches!(build.phase(), Phase::Running | Phase::Suspended) {
        return build.run_start_time;
    }
    let restarts = build.attempts.iter().flat_map(|attempt| &attempt.containers).map(|run| run.start_time);
    let new_pods = build.attempts.iter().map(|attempt| attempt.schedule_time.or(attempt.create_time));
    restarts.chain(new_pods).flatten().max()
}

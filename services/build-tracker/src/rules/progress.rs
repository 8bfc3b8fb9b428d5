//! What an open build is doing, and since when.

use muster_api::{
    Time,
    store::{Cause, JobState},
    v1::{Attempt, Build, Obstacle, attempt, build::Phase},
};
use muster_model::Update;
use muster_text::sentence;

use super::{Evidence, Job, Reason, Status, enter, hold, obstacle, status};

/// Brings a build that has not ended up to date. `job` is `None` for a plain pod.
pub(super) fn follow(mut build: Build, job: Option<&Job>, evidence: &Evidence) -> Update<Build> {
    let state = job.map(|job| job.state.clone()).unwrap_or_default();
    let outlook = outlook(&state);
    if let Some(suspended) = state.suspended.as_ref().filter(|_| outlook.is_none()) {
        let since = suspended.time.or(build.create_time);
        let message = match job.and_then(|job| hold::queue(job)) {
            Some(queue) => format!("The Job is suspended until Kueue admits it from the queue {queue}."),
            None => "The Job is suspended.".to_owned(),
        };
        build.obstacle =
            Some(obstacle::of(Cause { reason: "Suspended".into(), message: message.clone(), time: since }));
        return enter(build, status(Phase::Suspended, Reason::Suspended, message, since));
    }

    let stranded = outlook.as_ref().and_then(|_| stranded_pod(&build, evidence));
    build.obstacle = stranded.or_else(|| obstacle::current(&build, state.resume_time, evidence));
    let mut status = current(&build, &state, outlook.is_some());
    if let Some(outlook) = outlook {
        let detail = build.obstacle.as_ref().map(|obstacle| format!(" {}", obstacle.message));
        status.message = outlook + &detail.unwrap_or_default();
    }
    status.since = status.since.max(state.resume_time);
    enter(build, status)
}

/// What a Job has decided, while it waits for its pods to end before it says Complete or Failed.
fn outlook(job: &JobState) -> Option<String> {
    if let Some(Cause { reason, message, .. }) = &job.failing {
        let reason = if reason.is_empty() { "FailureTarget" } else { reason };
        return Some(sentence(format!("The Job is failing ({reason}), and waits for its pods to stop"), message));
    }
    job.completing.as_ref().map(|_| "The Job has met its success criteria, and waits for its pods to stop.".to_owned())
}

/// A deleted pod whose Node cannot confirm that it has stopped. Its Job does not end until the pod has gone.
fn stranded_pod(build: &Build, evidence: &Evidence) -> Option<Obstacle> {
    build.attempts.iter().find_map(|attempt| {
        let since = attempt.node_unready_time?;
        let pod = evidence.pods.iter().find(|pod| attempt.pod == Some(pod.reference()))?;
        let is_running = pod.is_present() && pod.state.containers.iter().any(|it| it.running_since.is_some());
        let message =
            format!("The Node {} has not been ready since {since}, so the pod {} cannot stop.", attempt.node, pod.name);
        let time = attempt.end_time.or(evidence.give_up_time);
        is_running.then(|| obstacle::of(Cause { reason: "NodeNotReady".into(), message, time }))
    })
}

fn current(build: &Build, job: &JobState, is_decided: bool) -> Status {
    // The work may be in an init container, in which case its pod is Pending and never ready.
    let has_run = build.run_start_time.is_some() || job.ever_ready || job.succeeded_count > 0;
    let is_known_not_to_have_run = !build.attempts.is_empty() || build.pod_refusal.is_some();
    let is_running = has_run || (is_decided && !is_known_not_to_have_run);
    let phase = if is_running { Phase::Running } else { Phase::Pending };

    if let Some(Obstacle { reason, message, start_time, .. }) = &build.obstacle {
        return status(phase, Reason::Other(reason.clone()), message, *start_time);
    }
    if is_running {
        let message = match job.completions {
            ..=1 => "It is running.".to_owned(),
            wanted => format!("It is running; {} of {wanted} have succeeded.", job.succeeded_count),
        };
        let decided = job.failing.as_ref().or(job.completing.as_ref()).and_then(|cause| cause.time);
        return status(phase, Reason::Running, message, running_since(build).or(decided));
    }

    let is_starting = |attempt: &&Attempt| attempt.phase() == attempt::Phase::Pending;
    let newest = build.attempts.last().filter(|attempt| attempt.create_time >= job.resume_time);
    match (build.attempts.iter().find(is_starting), newest) {
        (Some(starting), _) => {
            let since = starting.schedule_time.filter(|_| build.reason == "Unschedulable").or(starting.create_time);
            status(phase, Reason::Starting, "Its pod is starting.", since)
        }
        (None, Some(gone)) => status(phase, Reason::Starting, "Its pod went before it started.", gone.end_time),
        (None, None) if build.attempts.is_empty() => {
            status(phase, Reason::WaitingForPod, "The Job has no pod yet.", build.create_time)
        }
        (None, None) => status(phase, Reason::WaitingForPod, "The Job has had no pod since it was resumed.", None),
    }
}

/// Since when a build has been running. If it had run before and was then held up, that is its latest start.
fn running_since(build: &Build) -> Option<Time> {
    if !matches!(build.phase(), Phase::Running | Phase::Suspended) {
        return build.run_start_time;
    }
    let restarts = build.attempts.iter().flat_map(|attempt| &attempt.containers).map(|run| run.start_time);
    let new_pods = build.attempts.iter().map(|attempt| attempt.schedule_time.or(attempt.create_time));
    restarts.chain(new_pods).flatten().max()
}

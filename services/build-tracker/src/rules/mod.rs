//! The life of a build. A Job's conditions decide its outcome; its counters and its pods are detail.

#[cfg(test)]
mod tests;

use muster_api::{
    Time,
    store::{Cause, JobState, PodState},
    v1::{Build, build::Phase},
};
use muster_model::{Kind, Observed, Seen, Update, pod, track};

use crate::record::Builds;

type Job = Observed<JobState>;
type Pod = Observed<PodState>;

#[derive(strum::Display)]
enum Reason {
    WaitingForPod,
    Starting,
    Running,
    Suspended,
    Completed,
    JobDeleted,
    /// Kubernetes' own word for a failure or an obstacle.
    #[strum(to_string = "{0}")]
    Kubernetes(String),
}

struct Status {
    phase: Phase,
    reason: Reason,
    message: String,
    since: Option<Time>,
}

fn status(phase: Phase, reason: Reason, message: impl Into<String>, since: Option<Time>) -> Status {
    Status { phase, reason, message: message.into(), since }
}

pub(crate) fn decide(build: Option<Build>, job: &Seen<JobState>, pods: &[Pod]) -> Option<Update<Build>> {
    let lose = |build, reason, message| Build { phase: Phase::Lost.into(), reason, message, end_time: None, ..build };
    track::<Builds, _>(build, job, |build, job| follow(build, job, pods), lose)
}

fn follow(build: Build, job: &Job, pods: &[Pod]) -> Update<Build> {
    if Builds::is_final(&build) {
        return Update::new(build, None);
    }
    let ending = ending(job);
    let end_time = ending.as_ref().and_then(|ending| ending.since);
    let Status { phase, reason, message, since } = ending.unwrap_or_else(|| progress(&build, job, pods));
    let build = Build {
        phase: phase.into(),
        reason: reason.to_string(),
        message,
        source: Some(job.reference()),
        series: job.owner_of_kind("CronJob").map(|owner| owner.name.clone()).unwrap_or_default(),
        start_time: build.start_time.or(job.state.first_start_time),
        end_time,
        ..build
    };
    Update::new(build, since)
}

fn ending(job: &Job) -> Option<Status> {
    if let Some(completed) = &job.state.completed {
        return Some(status(Phase::Succeeded, Reason::Completed, "The Job completed.", completed.time));
    }
    if let Some(Cause { reason, message, time }) = &job.state.failed {
        let reason = Reason::Kubernetes(if reason.is_empty() { "Failed" } else { reason }.to_owned());
        return Some(status(Phase::Failed, reason, pod::sentence("The Job failed", message), *time));
    }
    let deleted = job.deletion_began()?;
    Some(status(Phase::Cancelled, Reason::JobDeleted, "The Job was deleted before it had a verdict.", Some(deleted)))
}

fn progress(build: &Build, job: &Job, pods: &[Pod]) -> Status {
    let JobState { suspended, ever_ready, succeeded_count, completions, .. } = &job.state;
    if let Some(suspended) = suspended {
        return status(
            Phase::Suspended,
            Reason::Suspended,
            "The Job is suspended.",
            suspended.time.or(job.create_time),
        );
    }
    // The work may be in an init container, in which case its pod is Pending and never ready.
    let first_start = pods.iter().filter_map(|pod| pod.state.first_start_time).min();
    if first_start.is_some() || *ever_ready || *succeeded_count > 0 || build.phase() == Phase::Running {
        let message = match completions {
            0 | 1 => "The Job is running.".to_owned(),
            _ => format!("The Job is running; {succeeded_count} of {completions} have succeeded."),
        };
        return status(Phase::Running, Reason::Running, message, first_start);
    }
    let waiting = || pods.iter().filter(|pod| pod.deletion_began().is_none());
    if let Some(Cause { reason, message, time }) = waiting().find_map(pod::obstacle) {
        return status(Phase::Pending, Reason::Kubernetes(reason), message, time);
    }
    match waiting().next() {
        Some(pod) => {
            status(Phase::Pending, Reason::Starting, format!("The pod {} is starting.", pod.name), pod.create_time)
        }
        None => status(Phase::Pending, Reason::WaitingForPod, "The Job has no pod yet.", job.create_time),
    }
}

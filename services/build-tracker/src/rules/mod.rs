//! The life of a build. A Job's conditions decide its phase and times; its counters and its pods are detail, which
//! may arrive before or after.

mod attempts;
pub(crate) mod definition;
pub(crate) mod effect;
pub(crate) mod failure;
mod image;
pub(crate) mod managed;
mod obstacle;
#[cfg(test)]
mod tests;

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::{Cause, EventState, JobState, NodeState, Observation, PodState},
    v1::{Attempt, Build, attempt, build::Phase},
};
use muster_model::{Kind, Observed, Seen, Update, marks, pod::sentence, track};

use crate::record::Builds;

pub(crate) type Job = Observed<JobState>;
pub(crate) type Pod = Observed<PodState>;

/// What else is known that bears on a build.
#[derive(Default)]
pub(crate) struct Evidence {
    /// Its pods, oldest first, gone ones included.
    pub pods: Vec<Pod>,
    /// The Nodes of those that ended badly.
    pub nodes: Vec<Observed<NodeState>>,
    /// The times that the Job controller could not create a pod.
    pub refusals: Vec<Observed<EventState>>,
    /// The time through which every change to pods has been seen.
    pub pods_proven: Option<Time>,
}

#[derive(strum::Display)]
pub(crate) enum Reason {
    CreatingJob,
    WaitingForPod,
    Starting,
    Running,
    Suspended,
    Completed,
    JobDeleted,
    PodDeleted,
    PodFailed,
    TemplateRejected,
    InputsChanged,
    CancelRequested,
    DefinitionDeleted,
    /// The word for a failure or an obstacle that came from Kubernetes.
    #[strum(to_string = "{0}")]
    Other(String),
}

/// A phase, why, and since when.
pub(crate) struct Status {
    phase: Phase,
    reason: Reason,
    message: String,
    since: Option<Time>,
}

pub(crate) fn status(phase: Phase, reason: Reason, message: impl Into<String>, since: Option<Time>) -> Status {
    Status { phase, reason, message: message.into(), since }
}

/// Puts a build into a status. If that is an ending, its time is the build's end.
pub(crate) fn enter(build: Build, Status { phase, reason, message, since }: Status) -> Update<Build> {
    let mut build = Build { phase: phase.into(), reason: reason.to_string(), message, ..build };
    if Builds::is_ended(&build) {
        (build.end_time, build.obstacle, build.trace_id) = (since, None, build.uid.replace('-', ""));
    }
    measure(&mut build);
    Update::new(build, since)
}

fn lose(build: Build, reason: String, message: String) -> Build {
    enter(build, status(Phase::Lost, Reason::Other(reason), message, None)).record
}

pub(crate) fn track_job(
    build: Option<Build>,
    job: &Seen<JobState>,
    evidence: &Evidence,
    series_label: &str,
) -> Option<Update<Build>> {
    track::<Builds, _>(build, job, |build, job| follow_job(describe(build, job, series_label), job, evidence), lose)
}

pub(crate) fn track_pod(
    build: Option<Build>,
    pod: &Seen<PodState>,
    evidence: &Evidence,
    series_label: &str,
) -> Option<Update<Build>> {
    track::<Builds, _>(build, pod, |build, pod| follow_pod(describe(build, pod, series_label), pod, evidence), lose)
}

fn describe(build: Build, source: &Observation, series_label: &str) -> Build {
    let cron_job = source.owner.as_ref().filter(|owner| owner.kind == "CronJob").map(|owner| &owner.name);
    let series = source.labels.get(series_label).or(cron_job).cloned();
    Build { series: series.unwrap_or(build.series), ..build }
}

fn follow_job(mut build: Build, job: &Job, evidence: &Evidence) -> Update<Build> {
    let JobState { first_start_time, succeeded_count, failed_count, .. } = job.state;
    let counted = succeeded_count.saturating_add(failed_count);
    build.source = Some(job.reference());
    gather(&mut build, job, evidence, counted);
    if !Builds::is_final(&build) {
        build.start_time = build.start_time.or(first_start_time);
    }
    let ended_at = if Builds::is_final(&build) { build.observe_time } else { job.observe_time };

    let mut update = match job_ending(job) {
        Some(ending) => conclude(build, ending, evidence),
        None if Builds::is_final(&build) => Update::new(build, None),
        None => progress(build, Some(job), evidence),
    };
    // Feeds race, so the pods' last states may be behind the Job's. Once their feed has caught up, there are no more.
    update.record.details_pending = lacks_details(&update.record, counted) && evidence.pods_proven < ended_at;
    update.deadline = ended_at.filter(|_| update.record.details_pending);
    update
}

/// The time through which pods must be confirmed before the last state of a Job that has gone can go too. The pods that
/// still run are deleted only after it.
pub(crate) fn awaits_pods(build: &Build, job: &Job, evidence: &Evidence) -> Option<Time> {
    const GARBAGE_COLLECTION: Duration = Duration::from_secs(60);
    let went = job.observe_time.filter(|_| !job.is_present() && build.attempts.iter().any(is_open))?;
    Some(went + evidence.pods_proven.map_or(Duration::ZERO, |_| GARBAGE_COLLECTION))
        .filter(|until| evidence.pods_proven < Some(*until))
}

fn is_open(attempt: &Attempt) -> bool {
    matches!(attempt.phase(), attempt::Phase::Pending | attempt::Phase::Running)
}

fn follow_pod(mut build: Build, pod: &Pod, evidence: &Evidence) -> Update<Build> {
    build.source = Some(pod.reference());
    build.start_time = pod.create_time;
    gather(&mut build, pod, evidence, 1);
    match pod_ending(pod) {
        Some(ending) => conclude(build, ending, evidence),
        None if Builds::is_final(&build) => Update::new(build, None),
        None => progress(build, None, evidence),
    }
}

/// Takes in all that does not depend on the phase.
fn gather(build: &mut Build, source: &Observation, evidence: &Evidence, counted: i32) {
    build.annotations.clone_from(&source.annotations);
    build.annotations.retain(|key, _| key != marks::IGNORE_ANNOTATION && key != marks::HELD_ANNOTATION);
    attempts::merge(build, evidence, counted);
    build.pod_refusal = obstacle::refusal(build, evidence);
    measure(build);
}

fn job_ending(job: &Job) -> Option<Status> {
    if let Some(completed) = &job.state.completed {
        return Some(status(Phase::Succeeded, Reason::Completed, "The Job completed.", completed.time));
    }
    if let Some(Cause { reason, message, time }) = &job.state.failed {
        let reason = Reason::Other(if reason.is_empty() { "Failed" } else { reason }.to_owned());
        return Some(status(Phase::Failed, reason, sentence("The Job failed", message), *time));
    }
    let deleted = job.deletion_began()?;
    Some(status(Phase::Cancelled, Reason::JobDeleted, "The Job was deleted before it had a verdict.", Some(deleted)))
}

fn pod_ending(pod: &Pod) -> Option<Status> {
    if let Some(succeeded) = &pod.state.succeeded {
        return Some(status(Phase::Succeeded, Reason::Completed, "The pod completed.", succeeded.time));
    }
    let failed = |time| status(Phase::Failed, Reason::PodFailed, "The pod failed.", time);
    if let Some(cause) = &pod.state.failed {
        return Some(failed(cause.time));
    }
    let deleted = Some(pod.deletion_began()?);
    Some(match pod.state.disruption {
        Some(_) => failed(deleted),
        None => status(Phase::Cancelled, Reason::PodDeleted, "The pod was deleted before it ended.", deleted),
    })
}

/// Ends a build, or brings the detail of the same ending up to date. Another ending that came first stands.
fn conclude(build: Build, mut ending: Status, evidence: &Evidence) -> Update<Build> {
    if Builds::is_final(&build) {
        if build.reason != ending.reason.to_string() {
            return Update::new(build, None);
        }
        ending.since = build.end_time;
    }
    let mut update = enter(build, ending);
    match update.record.phase() {
        Phase::Succeeded => image::note(&mut update.record, &evidence.pods),
        Phase::Failed => failure::note(&mut update.record),
        _ => {}
    }
    update
}

fn progress(mut build: Build, job: Option<&Job>, evidence: &Evidence) -> Update<Build> {
    let JobState { suspended, ever_ready, succeeded_count, completions, .. } =
        job.map(|job| job.state.clone()).unwrap_or_default();
    if let Some(suspended) = suspended {
        let since = suspended.time.or(build.create_time);
        build.obstacle = Some(obstacle::of(Cause {
            reason: "Suspended".into(),
            message: "The Job is suspended.".into(),
            time: since,
        }));
        return enter(build, status(Phase::Suspended, Reason::Suspended, "The Job is suspended.", since));
    }

    // The work may be in an init container, in which case its pod is Pending and never ready.
    let phase = if build.run_start_time.is_some() || ever_ready || succeeded_count > 0 {
        Phase::Running
    } else {
        Phase::Pending
    };
    let starting = build.attempts.iter().find(|attempt| attempt.phase() == attempt::Phase::Pending);
    build.obstacle = obstacle::current(&build, evidence);
    let status = match (&build.obstacle, phase, starting) {
        (Some(obstacle), ..) => {
            status(phase, Reason::Other(obstacle.reason.clone()), &obstacle.message, obstacle.start_time)
        }
        (None, Phase::Running, _) if completions > 1 => status(
            phase,
            Reason::Running,
            format!("It is running; {succeeded_count} of {completions} have succeeded."),
            build.run_start_time,
        ),
        (None, Phase::Running, _) => status(phase, Reason::Running, "It is running.", build.run_start_time),
        (None, _, Some(attempt)) => status(phase, Reason::Starting, "Its pod is starting.", attempt.create_time),
        (None, _, None) => status(phase, Reason::WaitingForPod, "The Job has no pod yet.", build.create_time),
    };
    enter(build, status)
}

/// Whether a verdict has come without the pods that must be behind it.
fn lacks_details(build: &Build, counted: i32) -> bool {
    let unseen = i32::try_from(build.attempts.len()).is_ok_and(|seen| seen < counted.max(1));
    matches!(build.phase(), Phase::Succeeded | Phase::Failed) && (unseen || build.attempts.iter().any(is_open))
}

fn measure(build: &mut Build) {
    let between = |start: Option<Time>, end: Option<Time>| Some(duration::to_proto(end?.since(start?)));
    build.queue_duration = between(build.create_time, build.schedule_time);
    build.startup_duration = between(build.schedule_time, build.run_start_time);
    build.run_duration = between(build.run_start_time, build.end_time);
    build.duration = between(build.start_time, build.end_time);
}

//! The life of a build. A Job's conditions decide its phase and times; its counters and its pods are detail, which
//! may arrive before or after.

mod attempts;
mod deciding;
pub(crate) mod definition;
pub(crate) mod effect;
pub(crate) mod failure;
mod hold;
mod image;
pub(crate) mod managed;
pub(crate) mod nodes;
mod obstacle;
mod progress;
#[cfg(test)]
mod tests;
mod unstarted;

use std::time::Duration;

use muster_api::{
    Time, duration,
    store::{Cause, EventState, JobState, Observation, PodState, observation::Presence},
    v1::{
        Attempt, Build, attempt,
        build::{FailureClass, Phase},
    },
};
use muster_causes::pod;
use muster_model::{Kind, Observed, Seen, Update, marks, track};
use muster_text::sentence;

use self::nodes::{Coverage, Node};
use crate::record::Builds;

pub(crate) type Job = Observed<JobState>;
pub(crate) type Pod = Observed<PodState>;

/// What else is known that bears on a build.
#[derive(Default)]
pub(crate) struct Evidence {
    /// Its pods, oldest first, gone ones included.
    pub pods: Vec<Pod>,
    /// The Nodes of those that did not succeed.
    pub nodes: Vec<Node>,
    /// Every Node, if the Job ran out of time with a pod that was not scheduled.
    pub all_nodes: Vec<Node>,
    pub node_coverage: Coverage,
    /// When the Job decided to fail, and so gave up on the pods that it still had.
    pub give_up_time: Option<Time>,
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
    track_with(build, job, |build, job| follow_job(describe(build, job, series_label), job, evidence))
}

/// Decides the build of a Job. `follow` brings it in line with a state of the Job.
fn track_with(
    build: Option<Build>,
    job: &Seen<JobState>,
    follow: impl FnOnce(Build, &Job) -> Update<Build>,
) -> Option<Update<Build>> {
    let mut update = track::<Builds, _>(build, job, follow, lose)?;
    // Pods are found through their Job, so without it no more details can come.
    update.record.details_pending &= job.last().is_some();
    Some(update)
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
    let cron_job = source.owner_in("batch", "CronJob").map(|owner| &owner.name);
    let series = source.labels.get(series_label).or(cron_job).cloned();
    Build { series: series.unwrap_or(build.series), ..build }
}

fn follow_job(mut build: Build, job: &Job, evidence: &Evidence) -> Update<Build> {
    let JobState { first_start_time, succeeded_count, failed_count, backoff_limit, .. } = job.state;
    let counted = succeeded_count.saturating_add(failed_count);
    let was_final = Builds::is_final(&build);
    // Whoever waits for a build takes its details once, so they never become pending again.
    let had_details = was_final && !build.details_pending;
    let ended_at = if was_final { build.observe_time } else { job.observe_time };

    (build.source, build.backoff_limit) = (Some(job.reference()), backoff_limit);
    gather(&mut build, job, evidence, counted);
    if !was_final {
        build.start_time = build.start_time.or(first_start_time);
    }
    let mut update = match job_ending(job) {
        Some(ending) => conclude(build, ending, evidence),
        None if was_final => Update::new(build, None),
        None => progress::follow(build, Some(job), evidence),
    };

    // Feeds race, so the pods' last states may be behind the Job's. Once their feed has caught up, there are no more.
    let is_watched = job.presence() != Presence::OutOfScope;
    let awaited = ended_at.zip(details_wait(&update.record, counted, evidence)).map(|(end, wait)| end + wait);
    update.deadline = awaited.filter(|until| is_watched && !had_details && evidence.pods_proven < Some(*until));
    update.record.details_pending = update.deadline.is_some();
    update
}

/// If a verdict has come without the evidence behind it: how long after the verdict to wait for that evidence.
fn details_wait(build: &Build, counted: i32, evidence: &Evidence) -> Option<Duration> {
    /// Nodes are not waited for without limit, since builds are recorded even when Nodes cannot be watched.
    const FOR_NODES: Duration = Duration::from_secs(60);
    if !matches!(build.phase(), Phase::Succeeded | Phase::Failed) {
        return None;
    }
    let needs_nodes = build.failure_class() == FailureClass::Unknown && build.failure_reason == "Unschedulable";
    if needs_nodes && matches!(evidence.node_coverage, Coverage::Through(_)) {
        return Some(FOR_NODES);
    }
    // The record keeps only some of the attempts.
    let seen = build.attempts.len().max(evidence.pods.len());
    let has_unseen_pods = i32::try_from(seen).is_ok_and(|seen| seen < counted.max(1));
    let has_open_pods =
        build.attempts.iter().any(is_open) || evidence.pods.iter().any(|pod| pod.is_present() && pod::is_alive(pod));
    (has_unseen_pods || has_open_pods).then_some(Duration::ZERO)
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
        None => progress::follow(build, None, evidence),
    }
}

/// Takes in all that does not depend on the phase.
fn gather(build: &mut Build, source: &Observation, evidence: &Evidence, counted: i32) {
    build.annotations.clone_from(&source.annotations);
    build.annotations.retain(|key, _| key != marks::IGNORE_ANNOTATION && !hold::is_own_annotation(key));
    attempts::merge(build, evidence, counted);
    build.pod_refusal = obstacle::refusal(build, evidence);
    measure(build);
}

fn job_ending(job: &Job) -> Option<Status> {
    let JobState { completed, failed, completing, failing, .. } = &job.state;
    let success = |cause: &Cause, message| status(Phase::Succeeded, Reason::Completed, message, cause.time);
    let failure = |Cause { reason, message, time }: &Cause| {
        let reason = Reason::Other(if reason.is_empty() { "Failed" } else { reason }.to_owned());
        status(Phase::Failed, reason, sentence("The Job failed", message), *time)
    };
    let verdict = completed.as_ref().map(|cause| success(cause, "The Job completed."));
    if let Some(verdict) = verdict.or_else(|| failed.as_ref().map(failure)) {
        return Some(verdict);
    }

    // A Job that goes while it waits for its pods to stop never gets its verdict, but it had decided which.
    let deleted = job.deletion_began();
    if deleted.is_none() && job.presence() != Presence::Vanished {
        return None;
    }
    let decided = (failing.as_ref().map(failure))
        .or_else(|| completing.as_ref().map(|cause| success(cause, "The Job met its success criteria.")));
    let cancelled =
        |time| status(Phase::Cancelled, Reason::JobDeleted, "The Job was deleted before it had a verdict.", Some(time));
    decided.or_else(|| deleted.map(cancelled))
}

fn pod_ending(pod: &Pod) -> Option<Status> {
    if let Some(succeeded) = &pod.state.succeeded {
        return Some(status(Phase::Succeeded, Reason::Completed, "The pod completed.", succeeded.time));
    }
    let failed = |time| status(Phase::Failed, Reason::PodFailed, "The pod failed.", time);
    if let Some(cause) = &pod.state.failed {
        return Some(failed(cause.time));
    }
    let deleted = Some(pod::deletion_began(pod)?);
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

fn measure(build: &mut Build) {
    let between = |start: Option<Time>, end: Option<Time>| Some(duration::to_proto(end?.since(start?)));
    build.queue_duration = between(build.create_time, build.schedule_time);
    build.startup_duration = between(build.schedule_time, build.run_start_time);
    build.run_duration = between(build.run_start_time, build.end_time);
    build.duration = between(build.start_time, build.end_time);
}

//! How a build follows its source, which is a Job or a plain pod, from the first observation to the ending.

use muster_api::{
    store::{JobState, Observation, PodState, observation::Presence},
    v1::{Build, build::Phase},
};
use muster_causes::pod;
use muster_model::{Kind, Seen, Update, kinds::Builds, marks, track};

use super::{
    attempts, details, evidence, failure, hold, image, job_ending,
    observations::{Job, Observations, Pod},
    obstacle, progress, runner, series,
    status::{Reason, Status, enter, set_durations, status},
};

/// Decides the build of a Job that Muster did not create. Returns `None` if the Job should have no build.
///
/// `is_inferred` says that the verdict in `job` comes from Events.
pub(crate) fn decide_job(
    build: Option<Build>,
    job: &Seen<JobState>,
    is_inferred: bool,
    observed: &Observations,
    series_label: &str,
) -> Option<Update<Build>> {
    track_job(build, job, |mut build, job| {
        build.inferred |= is_inferred && !Builds::is_final(&build);
        follow_job(series::set(build, job, series_label), job, observed)
    })
}

/// Decides the build of a plain pod. Returns `None` if the pod should have no build.
pub(crate) fn decide_pod(
    build: Option<Build>,
    pod: &Seen<PodState>,
    observed: &Observations,
    series_label: &str,
) -> Option<Update<Build>> {
    let follow = |build, pod: &Pod| {
        // The name of a runner's pod says nothing of its job, so its series is not inferred.
        let set_series = if pod.state.runner.is_some() { series::set_if_named } else { series::set };
        follow_pod(set_series(build, pod, series_label), pod, observed)
    };
    let mut update = track::<Builds, _>(build, pod, follow, lose)?;
    update.record.details_pending &= pod.last().is_some();
    Some(update)
}

/// Calls `follow` with the Job's last state, and ends the build as LOST if the Job went out of sight before it ended.
pub(super) fn track_job(
    build: Option<Build>,
    job: &Seen<JobState>,
    follow: impl FnOnce(Build, &Job) -> Update<Build>,
) -> Option<Update<Build>> {
    let mut update = track::<Builds, _>(build, job, follow, lose)?;
    // Pods are found through their Job, so no more details can come once the Job's observation is gone.
    update.record.details_pending &= job.last().is_some();
    Some(update)
}

/// Brings a build up to date with its Job.
pub(super) fn follow_job(build: Build, job: &Job, observed: &Observations) -> Update<Build> {
    let ended_pod_count = job.state.succeeded_count.saturating_add(job.state.failed_count);
    with_details(build, job, ended_pod_count, observed, |mut build, observed| {
        let was_final = Builds::is_final(&build);
        build.source = Some(job.reference());
        build.backoff_limit = job.state.backoff_limit;
        build.images.clone_from(&job.state.images);
        build.spec_hash =
            if job.state.spec_hash == 0 { String::new() } else { format!("{:016x}", job.state.spec_hash) };
        copy_details(&mut build, job, observed, ended_pod_count);
        if !was_final {
            build.start_time = build.start_time.or(job.state.first_start_time);
        }
        match job_ending::of(job) {
            Some(ending) => end(build, ending, observed),
            None if was_final => Update::new(build, None),
            None => progress::follow(build, job, &job.state, observed),
        }
    })
}

fn follow_pod(build: Build, pod: &Pod, observed: &Observations) -> Update<Build> {
    with_details(build, pod, 1, observed, |mut build, observed| {
        build.source = Some(pod.reference());
        build.start_time = pod.create_time;
        copy_details(&mut build, pod, observed, 1);
        runner::copy_job(&mut build, pod, observed);
        let ending = match &pod.state.runner {
            Some(runner) => runner::ending(&build, pod, &runner.system),
            None => pod_ending(pod),
        };
        match ending {
            Some(ending) => end(build, ending, observed),
            None if Builds::is_final(&build) => Update::new(build, None),
            None => progress::follow(build, pod, &JobState::default(), observed),
        }
    })
}

/// Runs `follow`, and decides whether an ended build still waits for details.
///
/// A caller of `WaitBuild` reads the details only once. So once they are in, they never become pending again, and no
/// later Event changes the class.
pub(super) fn with_details(
    build: Build,
    source: &Observation,
    ended_pod_count: i32,
    observed: &Observations,
    follow: impl Fn(Build, &Observations) -> Update<Build>,
) -> Update<Build> {
    if details::are_settled(&build) {
        let mut observed = observed.clone();
        observed.pods.retain(|pod| !attempts::is_from_restore(pod, &build));
        let observed = &observed;
        let update = follow(build.clone(), observed);
        let class = update.record.failure_class;
        let class_without_events =
            || follow(build.clone(), &Observations { events: Vec::new(), ..observed.clone() }).record.failure_class;
        let is_changed_by_events = class != build.failure_class && class != class_without_events();
        return if is_changed_by_events { Update::new(build, None) } else { update };
    }
    let verdict_seen = if Builds::is_final(&build) { build.observe_time } else { source.observe_time };
    let mut update = follow(build, observed);
    let wait = verdict_seen.filter(|_| source.presence() != Presence::OutOfScope);
    let wait = wait.and_then(|seen| details::deadline(&update.record, seen, ended_pod_count, observed));
    update.record.details_pending = wait.is_some();
    update.deadline = wait.or(update.deadline);
    update
}

/// How a plain pod has ended, if it has.
fn pod_ending(pod: &Pod) -> Option<Status> {
    if let Some(succeeded) = &pod.state.succeeded {
        return Some(status(Phase::Succeeded, Reason::Completed, "The pod completed.", succeeded.time));
    }
    let failure = |time| status(Phase::Failed, Reason::PodFailed, "The pod failed.", time);
    if let Some(failed) = &pod.state.failed {
        return Some(failure(failed.time));
    }
    let deleted = pod::deletion_began(pod)?;
    Some(match pod.state.disruption {
        Some(_) => failure(Some(deleted)),
        None => status(Phase::Cancelled, Reason::PodDeleted, "The pod was deleted before it ended.", Some(deleted)),
    })
}

/// Ends a build. If it already has this ending, only the details change. If it has another, that ending stays.
pub(super) fn end(build: Build, mut ending: Status, observed: &Observations) -> Update<Build> {
    if Builds::is_final(&build) {
        if build.reason != ending.reason {
            return Update::new(build, None);
        }
        ending.since = build.end_time;
    }
    let mut update = enter(build, ending);
    match update.record.phase() {
        Phase::Succeeded => image::set_output_image(&mut update.record, &observed.pods),
        Phase::Failed => failure::classify(&mut update.record, observed),
        _ => {}
    }
    let build = &mut update.record;
    if let Some(doubt) = evidence::doubt_about_success(build).filter(|_| build.phase() == Phase::Succeeded) {
        build.message += &format!(" {doubt}");
    }
    if build.inferred {
        build.message += " This outcome is inferred from Events, because the Job went while Muster could not see it.";
    }
    update
}

pub(super) fn lose(build: Build, reason: String, message: String) -> Build {
    enter(build, status(Phase::Lost, reason, message, None)).record
}

/// Updates the fields that do not depend on the phase.
pub(super) fn copy_details(build: &mut Build, source: &Observation, observed: &Observations, ended_pod_count: i32) {
    build.annotations.clone_from(&source.annotations);
    build.annotations.retain(|key, _| key != marks::IGNORE_ANNOTATION && !hold::is_hold_annotation(key));
    attempts::merge(build, observed, ended_pod_count);
    build.pod_refusal = obstacle::pod_refusal(build, observed);
    set_durations(build);
}

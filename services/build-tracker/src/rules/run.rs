//! How a build follows the run of a pipeline engine. The engine's verdict decides the phase and the times.
//! The run's steps and pods supply the details, as a Job's pods do.

use muster_api::{
    store::{JobState, RunState, observation::Presence, run_state::Outcome},
    v1::{Build, Obstacle, Step, build::Phase, step},
};
use muster_causes::pod;
use muster_model::{
    HasObjectUid, Kind, Loss, ObjectUid, Observed, RecordUid, Seen, Update, derived_uid, kinds::Builds, track,
    tracked_uid,
};
use muster_text::sentence;

use super::{
    observations::{Observations, Pod, Run},
    progress, series,
    status::{Reason, Status, status},
    steps,
    tracked::{copy_details, end, lose, with_details},
};

/// A run does not count its pods, so an ended run always waits until the feeds have caught up.
const UNKNOWN_POD_COUNT: i32 = i32::MAX;

/// The uid of a run's build. Each `argo retry` reopens the run, and gets a build of its own.
pub(crate) fn build_uid(run: &ObjectUid, reopen_count: i32) -> RecordUid {
    match reopen_count {
        0 => tracked_uid::<Builds>(run),
        count => RecordUid::new(&derived_uid::<Builds>(&[run, &count.to_string()])),
    }
}

/// A run as it was before each of its latest reopenings, and then as it is.
pub(crate) fn with_earlier_runs(run: Seen<RunState>) -> Vec<Seen<RunState>> {
    let Some(last) = run.last() else { return vec![run] };
    let as_it_was = |state: &RunState| {
        let mut object = (**last).clone();
        object.delete_time = None;
        object.set_presence(Presence::Present);
        let earlier = Observed::inferred(object, state.clone());
        match (&run, state.outcome()) {
            (Seen::Lost(_, loss @ Loss::Excluded(_)), _) => Seen::Lost(earlier, *loss),
            // It ended and was reopened while the watcher was blind.
            (_, Outcome::Unspecified) => Seen::Lost(earlier, Loss::Vanished),
            _ => Seen::Present(earlier),
        }
    };
    let earlier_runs: Vec<_> = last.state.earlier_runs.iter().map(as_it_was).collect();
    earlier_runs.into_iter().chain([run]).collect()
}

/// Whether a pod of a Workflow belongs to `run`, and not to an earlier or the `next` one. A retry keeps what succeeded.
pub(crate) fn has_pod(run: &RunState, next: Option<&RunState>, pod: &Pod) -> bool {
    let is_from_earlier = run.reopen_count > 0 && pod.create_time < run.start_time && pod.state.succeeded.is_none();
    !is_from_earlier && next.is_none_or(|next| pod.create_time < next.start_time)
}

/// Decides the build of a run. Returns `None` if the run should have no build.
pub(crate) fn decide(
    build: Option<Build>,
    run: &Seen<RunState>,
    observed: &Observations,
    series_label: &str,
) -> Option<Update<Build>> {
    let follow = |build, run: &Run| follow(series::set_of_run(as_retry(build, run), run, series_label), run, observed);
    let mut update = track::<Builds, _>(build, run, follow, lose)?;
    update.record.details_pending &= run.last().is_some();
    Some(update)
}

/// Makes the new build of a reopened run a build of its own.
fn as_retry(build: Build, run: &Run) -> Build {
    let count = run.state.reopen_count;
    if count == 0 || build.source.is_some() {
        return build;
    }
    let [uid, retry_of] = [count, count - 1].map(|count| build_uid(&run.object_uid(), count).to_string());
    Build { uid, retry_of, create_time: run.state.start_time, ..build }
}

fn follow(build: Build, run: &Run, observed: &Observations) -> Update<Build> {
    with_details(build, run, UNKNOWN_POD_COUNT, observed, |mut build, observed| {
        let was_final = Builds::is_final(&build);
        build.source = Some(run.reference());
        steps::merge(&mut build, run, observed);
        build.pod_refusal = pod_refusal(run, observed).or(build.pod_refusal);
        copy_details(&mut build, run, observed, 0);
        if !was_final {
            // A JobSet has no start time of its own.
            let first_step = build.steps.iter().filter_map(|step| step.start_time).min();
            build.start_time = build.start_time.or(run.state.start_time).or(first_step);
        }
        match ending(run) {
            Some(ending) => end(build, ending, observed),
            None if was_final => Update::new(build, None),
            None => {
                let has_run = |step: &Step| matches!(step.phase(), step::Phase::Running | step::Phase::Succeeded);
                let ever_ready = build.steps.iter().any(has_run);
                let as_job = JobState { suspended: run.state.suspended.clone(), ever_ready, ..JobState::default() };
                progress::follow(build, run, &as_job, observed)
            }
        }
    })
}

/// The API server's refusal to create a pod for the run or for one of its tasks.
fn pod_refusal(run: &Run, observed: &Observations) -> Option<Obstacle> {
    let refusal = [run].into_iter().chain(&observed.task_runs).find_map(|run| run.state.pod_refusal.as_ref())?;
    let cause = pod::creation_failure(&refusal.message, refusal.time);
    Some(Obstacle { reason: cause.reason, message: cause.message, start_time: cause.time, last_time: cause.time })
}

/// How a run has ended, if it has.
fn ending(run: &Run) -> Option<Status> {
    let (kind, verdict) = (&run.source_kind, run.state.verdict.clone().unwrap_or_default());
    let (phase, what, words) = match run.state.outcome() {
        Outcome::Succeeded => (Phase::Succeeded, "succeeded", ""),
        Outcome::Failed => (Phase::Failed, "failed", verdict.message.as_str()),
        Outcome::Cancelled => (Phase::Cancelled, "was cancelled", verdict.message.as_str()),
        Outcome::Unspecified => {
            let message = format!("The {kind} was deleted before it had a verdict.");
            return Some(status(Phase::Cancelled, Reason::RunDeleted, message, Some(run.deletion_began()?)));
        }
    };
    let mut message = sentence(format!("The {kind} {what}"), words);
    if run.state.steps_offloaded && phase == Phase::Failed {
        message += " Argo keeps its steps in its own database, where Muster cannot read them.";
    }
    let unexplained = if phase == Phase::Succeeded { Reason::Completed } else { Reason::Failed };
    let reason: &str = if verdict.reason.is_empty() { unexplained.into() } else { &verdict.reason };
    Some(status(phase, reason, message, verdict.time))
}

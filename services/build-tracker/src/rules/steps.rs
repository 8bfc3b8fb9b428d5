//! The steps of a run, and which of them failed it. The record keeps a step after its TaskRun or Job has gone.

use std::collections::{BTreeMap, HashMap};

use muster_api::{
    store::run_state::Outcome,
    v1::{Build, Step, build, step::Phase},
};
use muster_causes::KubeReason;
use muster_model::steps;

use super::{
    job_ending,
    observations::{Job, Observations, Pod, Run},
};

/// Tekton's reason for a TaskRun that failed under `onError: continue`.
const FAILURE_IGNORED: &str = "FailureIgnored";

/// Whether an engine's reason says that a run or a task ran out of time.
pub(crate) fn is_timeout(reason: &str) -> bool {
    *reason == KubeReason::DeadlineExceeded || ["PipelineRunTimeout", "TaskRunTimeout"].contains(&reason)
}

/// Whether a build failed because it ran out of time, or its failing step did.
pub(super) fn has_timed_out(build: &Build) -> bool {
    let failed_step = failing(build).filter(|step| step.phase() == Phase::Failed);
    is_timeout(failed_step.map_or(&build.reason, |step| &step.reason))
}

/// The step that failed a run: the first to fail, of those that the run did not outlive.
/// If time ran out first, it is the step that had been waiting or running longest.
pub(super) fn failing(build: &Build) -> Option<&Step> {
    let first_failure = |tolerated| {
        let failures = build.steps.iter().filter(|step| step.phase() == Phase::Failed && step.tolerated == tolerated);
        failures.min_by_key(|step| (step.end_time.is_none(), step.end_time))
    };
    let is_unfinished = |step: &&Step| matches!(step.phase(), Phase::Cancelled | Phase::Running | Phase::Pending);
    first_failure(false).or_else(|| match is_timeout(&build.reason) {
        true => build.steps.iter().find(is_unfinished),
        // An Argo task that depends on a failure runs on, and the Workflow may fail all the same.
        false => first_failure(true).filter(|step| step.reason != FAILURE_IGNORED && step.reason != "Continued"),
    })
}

/// Brings a build's steps up to date with its run, and with the objects that the run owns.
pub(super) fn merge(build: &mut Build, run: &Run, observed: &Observations) {
    let total_before = i32::try_from(build.steps.len()).unwrap_or(0).saturating_add(build.omitted_step_count);
    let stored = std::mem::take(&mut build.steps);
    let places: HashMap<_, _> =
        stored.iter().map(|step| (step.id.clone(), (step.pod.clone(), step.node.clone()))).collect();
    let pods = Pods::of(observed);

    // Only the steps that are objects of their own can go before their run does.
    let outlived = stored.into_iter().filter(|_| ["JobSet", "PipelineRun"].contains(&run.source_kind.as_str()));
    let of_children =
        observed.task_runs.iter().map(of_task_run).chain(observed.jobs.iter().map(|job| of_job(job, &pods)));
    let all = outlived.chain(run.state.steps.iter().cloned()).chain(of_children);
    let by_id: BTreeMap<_, _> = all.enumerate().map(|(place, step)| (step.id.clone(), (place, step))).collect();
    let mut placed: Vec<_> = by_id.into_values().collect();
    placed.sort_by_key(|(place, _)| *place);

    build.steps = placed.into_iter().map(|(_, step)| step).collect();
    let dropped = steps::arrange(&mut build.steps).saturating_add(run.state.omitted_step_count);
    let kept = i32::try_from(build.steps.len()).unwrap_or(0);
    build.omitted_step_count = dropped.max(total_before - kept).max(0);
    for step in &mut build.steps {
        if step.pod.is_empty() {
            let seen = pods.by_step.get(step.id.as_str()).map(|pod| &pod.name);
            step.pod = seen.or(places.get(&step.id).map(|(pod, _)| pod)).cloned().unwrap_or_default();
        }
        let stored_node = places.get(&step.id).map(|(_, node)| node).filter(|_| step.node.is_empty());
        if let Some(node) = pods.by_name.get(step.pod.as_str()).map(|pod| &pod.state.node).or(stored_node) {
            step.node.clone_from(node);
        }
    }
}

/// A run's pods, by what a step knows of them. Of several, each map has the pod that says most.
struct Pods<'a> {
    by_name: HashMap<&'a str, &'a Pod>,
    by_step: HashMap<&'a str, &'a Pod>,
    /// By the UID of the owner. A failed pod comes before others, and then a pod that has not succeeded.
    by_owner: HashMap<&'a str, &'a Pod>,
}

impl<'a> Pods<'a> {
    fn of(observed: &'a Observations) -> Self {
        let mut telling: Vec<_> = observed.pods.iter().collect();
        telling.sort_by_key(|pod| (pod.state.failed.is_some(), pod.state.succeeded.is_none()));
        Self {
            by_name: observed.pods.iter().map(|pod| (pod.name.as_str(), pod)).collect(),
            by_step: observed.pods.iter().map(|pod| (pod.state.step_id.as_str(), pod)).collect(),
            by_owner: telling.into_iter().filter_map(|pod| Some((pod.owner.as_ref()?.uid.as_str(), pod))).collect(),
        }
    }
}

fn of_task_run(task: &Run) -> Step {
    let state = &task.state;
    let has_started = state.steps.iter().any(|step| step.start_time.is_some());
    let phase = match state.outcome() {
        Outcome::Succeeded => Phase::Succeeded,
        Outcome::Failed => Phase::Failed,
        Outcome::Cancelled => Phase::Cancelled,
        Outcome::Unspecified if task.deletion_began().is_some() => Phase::Cancelled,
        Outcome::Unspecified if has_started => Phase::Running,
        Outcome::Unspecified => Phase::Pending,
    };
    let verdict = state.verdict.clone().unwrap_or_default();
    let failure = (phase == Phase::Failed).then_some(&verdict);
    let inner =
        state.steps.iter().find(|step| step.phase() == Phase::Failed && !step.tolerated).filter(|_| failure.is_some());
    // The TaskRun says only that a step failed. The step says whether it ran out of time or of memory.
    let inner_reason =
        inner.map(|step| &step.reason).filter(|reason| ["TimeoutExceeded", "OOMKilled"].contains(&reason.as_str()));
    Step {
        name: task.labels.get("tekton.dev/pipelineTask").unwrap_or(&task.name).clone(),
        id: task.name.clone(),
        phase: phase.into(),
        reason: inner_reason.or(failure.map(|cause| &cause.reason)).cloned().unwrap_or_default(),
        message: steps::clip_message(failure.map_or("", |cause| &cause.message)),
        start_time: state.start_time.or(task.create_time),
        end_time: verdict.time.or(task.deletion_began()),
        pod: state.pod.clone(),
        node: String::new(),
        exit_code: inner.and_then(|step| step.exit_code),
        retry_count: state.retry_count,
        tolerated: verdict.reason == FAILURE_IGNORED,
    }
}

fn of_job(job: &Job, pods: &Pods<'_>) -> Step {
    let ending = job_ending::of(job);
    let phase = match ending.as_ref().map(|ending| ending.phase) {
        Some(build::Phase::Succeeded) => Phase::Succeeded,
        Some(build::Phase::Failed) => Phase::Failed,
        Some(_) => Phase::Cancelled,
        None if job.state.ever_ready => Phase::Running,
        None => Phase::Pending,
    };
    let failure = ending.as_ref().filter(|_| phase == Phase::Failed);
    Step {
        name: job.name.clone(),
        id: job.name.clone(),
        phase: phase.into(),
        reason: failure.map(|ending| ending.reason.clone()).unwrap_or_default(),
        message: steps::clip_message(failure.map_or("", |ending| &ending.message)),
        start_time: job.state.first_start_time.or(job.create_time),
        end_time: ending.as_ref().and_then(|ending| ending.since),
        pod: pods.by_owner.get(job.uid.as_str()).map(|pod| pod.name.clone()).unwrap_or_default(),
        ..Step::default()
    }
}

//! What the findings service hears of a build that has ended.

use muster_api::{
    duration::from_proto,
    v1::{Attempt, Build, Problem, attempt, build::Phase},
};

use crate::signal::{Inputs, Run, Signal, Trouble};

/// The annotations and labels that name a build's commit, the most trusted first.
const COMMIT_KEYS: [&str; 2] = ["muster.dev/commit", "pipelinesascode.tekton.dev/sha"];

/// `problem` is the build's own, if it failed or was lost.
pub(super) fn of_ended(build: &Build, problem: Option<Problem>) -> Signal {
    let has_result = matches!(build.phase(), Phase::Succeeded | Phase::Failed);
    Signal {
        series: build.series.clone(),
        trouble: problem.map(|problem| trouble(build, problem)),
        run: has_result.then(|| run(build)),
        ..Signal::default()
    }
}

fn trouble(build: &Build, mut problem: Problem) -> Trouble {
    let failed_step = build.steps.iter().find(|step| step.name == build.failed_step);
    let is_of_failure = |attempt: &&Attempt| match failed_step {
        Some(step) => attempt.pod.as_ref().is_some_and(|pod| pod.name == step.pod),
        None => attempt.node == build.failure_node && attempt.phase() != attempt::Phase::Succeeded,
    };
    let attempt = build.attempts.iter().rfind(is_of_failure).cloned().unwrap_or_default();
    // The problem's own cause also quotes what the container wrote, which only some routes may be sent.
    problem.cause.clone_from(&build.message);
    if let Some(retry) = build.retry.as_ref().filter(|_| build.is_retry_open()) {
        problem.cause += &format!(" {}", retry.message);
    }
    Trouble {
        class: build.failure_class,
        is_ending: true,
        departure: attempt.node_departure,
        pod: attempt.pod.filter(|_| attempt.start_time.is_some()),
        container: attempt.container,
        ..Trouble::of(problem, &build.failure_reason)
    }
}

fn run(build: &Build) -> Run {
    let seconds = |duration| from_proto(duration).map(|length| length.as_secs().try_into().unwrap_or(u32::MAX));
    let commit = COMMIT_KEYS.iter().find_map(|key| build.annotations.get(*key).or(build.labels.get(*key)));
    // A run may tolerate a step that fails, so only the attempts of a Job show that it needed another try.
    let passed_alone = build.phase() == Phase::Succeeded && build.steps.is_empty();
    let failed_attempt = build.attempts.iter().find(|attempt| passed_alone && has_failed_by_itself(attempt));
    Run {
        end_time: build.end_time,
        run_seconds: seconds(build.run_duration.or(build.duration)),
        queue_seconds: seconds(build.queue_duration),
        failed_attempt_node: failed_attempt.map(|attempt| attempt.node.clone()),
        inputs: Some(Inputs {
            commit: commit.map(|commit| muster_text::clip(commit.trim().to_owned(), 128)).unwrap_or_default(),
            images: build.images.clone(),
            input_hash: build.input_hash.clone(),
            spec_hash: build.spec_hash.clone(),
        }),
        retry_of: build.retry_of.clone(),
    }
}

/// Whether an attempt's own program failed, and not its Node or its start.
fn has_failed_by_itself(attempt: &Attempt) -> bool {
    let was_disrupted = !attempt.disruption.is_empty() || attempt.node_unready_time.is_some();
    let has_exited =
        attempt.phase() == attempt::Phase::Failed && (attempt.exit_reason == "Error" || attempt.oom_killed);
    let has_restarted = attempt.restart_count > 0 && !attempt.containers.iter().any(|container| container.sidecar);
    !was_disrupted && attempt.node_departure.is_empty() && (has_exited || has_restarted)
}

//! What became of a build's attempts, in words.

use muster_api::v1::{Attempt, Build, attempt::Phase, build};
use muster_causes::KubeReason;
use muster_text::sentence;

use super::failure::{describe_exit, describe_node_failure, name_with_node};

/// One line for each attempt, for `ExplainBuild`. The lines leave out what the build's message already says.
pub(crate) fn of(build: &Build) -> Vec<String> {
    // The steps of a run already show what succeeded.
    let telling = build.attempts.iter().filter(|attempt| build.steps.is_empty() || attempt.phase() != Phase::Succeeded);
    let mut lines: Vec<_> = telling.map(|attempt| describe(attempt, &build.message)).collect();
    if build.phase() == build::Phase::Failed && build.reason == KubeReason::BackoffLimitExceeded {
        let limit = build.backoff_limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
        lines.push(format!("The Job gave up at its backoffLimit{limit}."));
    }
    lines
}

fn describe(attempt: &Attempt, already_said: &str) -> String {
    let is_new = |words: &str| !already_said.contains(words.trim().trim_end_matches('.'));
    let is_new_disruption = !attempt.disruption.is_empty() && is_new(&format!("({})", attempt.disruption));
    let details = [
        attempt.obstacle.as_ref().map(|obstacle| obstacle.message.clone()),
        is_new_disruption
            .then(|| sentence(format!("Kubernetes ended it ({})", attempt.disruption), &attempt.disruption_message)),
        attempt.exit_code.filter(|code| *code != 0).map(|code| sentence(describe_exit(attempt, code), "")),
        is_new(&attempt.termination_message)
            .then(|| format!("Its last words were {:?}.", attempt.termination_message.trim())),
        describe_node_failure(attempt),
    ];
    let state = format!("The {} is {}.", name_with_node(attempt), attempt.phase().as_str_name());
    let new_details = details.into_iter().flatten().filter(|detail| is_new(detail));
    [state].into_iter().chain(new_details).collect::<Vec<_>>().join(" ")
}

/// A warning for a build that succeeded although a pod of it was cut short. Such a pod exits with 0 if it handles the signal.
pub(super) fn doubt_about_success(build: &Build) -> Option<String> {
    let counted = build.attempts.iter().filter(|attempt| attempt.phase() == Phase::Succeeded);
    counted.chain(build.attempts.last()).find_map(|attempt| {
        let pod = name_with_node(attempt);
        if !attempt.disruption.is_empty() {
            let what =
                format!("Its work may be unfinished, because Kubernetes ended the {pod} ({})", attempt.disruption);
            return Some(sentence(what, &attempt.disruption_message));
        }
        let killed = attempt.containers.iter().find(|run| run.exit_reason == KubeReason::OOMKilled && !run.sidecar)?;
        Some(format!("Its work may be unfinished, because a process of the container {} was OOMKilled.", killed.name))
    })
}

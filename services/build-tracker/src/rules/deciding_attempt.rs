//! Which attempt caused a build's failure.
//!
//! A failing Job deletes its remaining pods. Those pods end last, but they are not why the Job failed.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{Attempt, Build, Step, attempt::Phase},
};
use muster_causes::KubeReason;

use super::steps;

/// The Job controller waits at least this long after a failure before it creates a retry. A pod that was created sooner
/// is no retry: the controller had not yet heard of the failure, because a kubelet takes seconds to report an exit.
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// A failing Job deletes all its remaining pods within this time.
pub(super) const CLEAN_UP: Duration = Duration::from_secs(5);
/// A pod that is younger than this may be starting normally.
const NORMAL_START: Duration = Duration::from_secs(10);

/// The attempt that caused a build's failure. `None` if every attempt succeeded, or the failing step's pod was not seen.
pub(crate) fn of(build: &Build) -> Option<&Attempt> {
    if let Some(step) = steps::failing(build) {
        return build.attempts.iter().rfind(|attempt| is_of_step(attempt, step));
    }
    let unsuccessful: Vec<_> = build.attempts.iter().filter(|attempt| attempt.phase() != Phase::Succeeded).collect();
    let failed = unsuccessful.iter().copied().filter(|attempt| has_failed(attempt));
    let last_failed = failed.max_by_key(|attempt| attempt.end_time);
    if steps::is_timeout(&build.reason) {
        return at_deadline(&unsuccessful, last_failed);
    }
    let Some(last_failed) = last_failed else { return deleted_past_backoff_limit(build, unsuccessful) };
    // If the Job outlived its last failure, then the deletion of the retry is what failed it.
    let newest = *unsuccessful.last()?;
    Some(if is_retry(build, newest.create_time, last_failed) { newest } else { last_failed })
}

pub(super) fn is_of_step(attempt: &Attempt, step: &Step) -> bool {
    attempt.pod.as_ref().is_some_and(|pod| pod.name == step.pod)
}

/// The phase is not enough: with `restartPolicy: OnFailure` only containers fail, and the Job then deletes the pod.
pub(super) fn has_failed(attempt: &Attempt) -> bool {
    attempt.phase() == Phase::Failed || attempt.exit_code.is_some_and(|code| code != 0)
}

/// Among the pods that the deadline stopped, prefers a pod in trouble, and then a pod that had started.
/// Falls back on the last failed pod if the deadline stopped none, or only a pod that was too young to judge.
fn at_deadline<'a>(unsuccessful: &[&'a Attempt], last_failed: Option<&'a Attempt>) -> Option<&'a Attempt> {
    let last_end = unsuccessful.iter().filter_map(|attempt| attempt.end_time).max();
    let was_stopped = |attempt: &&Attempt| {
        attempt.phase() != Phase::Failed && attempt.end_time.is_none_or(|end| Some(end + CLEAN_UP) >= last_end)
    };
    let stopped = unsuccessful.iter().copied().filter(was_stopped);
    let Some(best) = stopped.max_by_key(|attempt| (has_trouble(attempt), attempt.start_time.is_some())) else {
        return last_failed;
    };
    let is_young = best.create_time.zip(best.end_time).is_some_and(|(created, end)| end.since(created) < NORMAL_START);
    let was_starting_normally = is_young && !has_trouble(best) && best.start_time.is_none();
    if was_starting_normally { last_failed.or(Some(best)) } else { Some(best) }
}

fn has_trouble(attempt: &Attempt) -> bool {
    let has_lost_node = attempt.node_unready_time.is_some() || attempt.node_delete_time.is_some();
    has_failed(attempt) || attempt.obstacle.is_some() || has_lost_node
}

/// Whether the Job tolerated the failure of `failed`, so that a pod which it made at `create_time` was to try again.
pub(super) fn is_retry(build: &Build, create_time: Option<Time>, failed: &Attempt) -> bool {
    // Any other reason, such as PodFailurePolicy, means that the failed pod itself ended the Job.
    if build.reason != KubeReason::BackoffLimitExceeded {
        return false;
    }
    let Some(failure_time) = failed.end_time else { return false };
    let Some(limit) = backoff_limit(build) else { return create_time >= Some(failure_time + RETRY_DELAY) };
    let had_failed = |attempt: &&Attempt| {
        attempt.phase() != Phase::Succeeded && attempt.end_time.is_some_and(|end| end <= failure_time)
    };
    create_time >= Some(failure_time) && build.attempts.iter().filter(had_failed).count() <= limit
}

/// When no pod failed, deletions used up the Job's retries. Picks the deletion that passed the limit, because the Job
/// itself deleted the pods that ended later.
fn deleted_past_backoff_limit<'a>(build: &Build, mut unsuccessful: Vec<&'a Attempt>) -> Option<&'a Attempt> {
    unsuccessful.sort_by_key(|attempt| (attempt.end_time.is_none(), attempt.end_time));
    backoff_limit(build).and_then(|limit| unsuccessful.get(limit)).or(unsuccessful.last()).copied()
}

/// How many failures the Job tolerates. `None` if the record omits attempts, because failures cannot be counted then.
fn backoff_limit(build: &Build) -> Option<usize> {
    build.backoff_limit.filter(|_| build.omitted_attempt_count == 0)?.try_into().ok()
}

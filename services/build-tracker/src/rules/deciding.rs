//! Which attempt a build's failure is judged by.
//!
//! A failing Job deletes the pods that it still has. Those pods end last, but they are not why it failed.

use std::time::Duration;

use muster_api::v1::{Attempt, Build, attempt::Phase};

/// The Job controller waits at least this long after a failure before it makes another pod. A pod that was made sooner
/// was made before the controller knew of the failure, since a kubelet takes some seconds to report an exit.
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// A Job deletes its remaining pods within this time of each other.
const CLEAN_UP: Duration = Duration::from_secs(5);
/// A pod that is younger than this may be starting normally.
const NORMAL_START: Duration = Duration::from_secs(10);

pub(super) fn is_out_of_time(build: &Build) -> bool {
    build.reason == "DeadlineExceeded"
}

/// With `restartPolicy: OnFailure` a pod fails in its restarts, and the Job then deletes it.
pub(super) fn has_failed(attempt: &Attempt) -> bool {
    attempt.phase() == Phase::Failed || attempt.exit_code.is_some_and(|code| code != 0)
}

/// The attempt whose end was the build's. `None` if every attempt succeeded.
pub(super) fn attempt(build: &Build) -> Option<&Attempt> {
    let unsuccessful: Vec<_> = build.attempts.iter().filter(|attempt| attempt.phase() != Phase::Succeeded).collect();
    let failed = unsuccessful.iter().copied().filter(|attempt| has_failed(attempt));
    let last_failed = failed.max_by_key(|attempt| attempt.end_time);
    if is_out_of_time(build) {
        return at_deadline(&unsuccessful, last_failed);
    }
    let Some(last_failed) = last_failed else { return deleted_once_too_often(build, unsuccessful) };
    let newest = unsuccessful.last().copied();
    newest.filter(|newest| is_retry(build, newest, last_failed)).or(Some(last_failed))
}

/// Of the pods that the deadline stopped, the one that tells most. If it stopped none, the last to fail.
fn at_deadline<'a>(unsuccessful: &[&'a Attempt], last_failed: Option<&'a Attempt>) -> Option<&'a Attempt> {
    let last_end = unsuccessful.iter().filter_map(|attempt| attempt.end_time).max();
    let was_stopped = |attempt: &&Attempt| {
        attempt.phase() != Phase::Failed && attempt.end_time.is_none_or(|end| Some(end + CLEAN_UP) >= last_end)
    };
    let stopped = unsuccessful.iter().copied().filter(was_stopped);
    let Some(best) = stopped.max_by_key(|attempt| (has_trouble(attempt), attempt.start_time.is_some())) else {
        return last_failed;
    };
    let is_young = best.create_time.zip(best.end_time).is_some_and(|(made, end)| end.since(made) < NORMAL_START);
    let says_nothing = is_young && !has_trouble(best) && best.start_time.is_none();
    last_failed.filter(|_| says_nothing).or(Some(best))
}

fn has_trouble(attempt: &Attempt) -> bool {
    let has_lost_node = attempt.node_unready_time.is_some() || attempt.node_delete_time.is_some();
    has_failed(attempt) || attempt.obstacle.is_some() || has_lost_node
}

/// Whether the Job outlived `failed`, and made `newer` to try again.
fn is_retry(build: &Build, newer: &Attempt, failed: &Attempt) -> bool {
    // Every other reason names a rule that a failed pod has met.
    if build.reason != "BackoffLimitExceeded" {
        return false;
    }
    let Some(limit) = backoff_limit(build) else {
        return newer.create_time >= failed.end_time.map(|end| end + RETRY_DELAY) && failed.end_time.is_some();
    };
    let counts = |attempt: &&Attempt| {
        let had_ended = attempt.end_time.is_some() && attempt.end_time <= failed.end_time;
        attempt.phase() != Phase::Succeeded && had_ended
    };
    let failures = build.attempts.iter().filter(counts).count();
    failed.end_time.is_some() && newer.create_time >= failed.end_time && failures <= limit
}

/// No pod failed, so deletions used up the Job's retries. Those that followed were the Job's own doing.
fn deleted_once_too_often<'a>(build: &Build, mut unsuccessful: Vec<&'a Attempt>) -> Option<&'a Attempt> {
    unsuccessful.sort_by_key(|attempt| (attempt.end_time.is_none(), attempt.end_time));
    backoff_limit(build).and_then(|limit| unsuccessful.get(limit)).or(unsuccessful.last()).copied()
}

/// The number of failures that the Job tolerates, if the record has all the attempts to count against it.
fn backoff_limit(build: &Build) -> Option<usize> {
    build.backoff_limit.filter(|_| build.omitted_attempt_count == 0)?.try_into().ok()
}

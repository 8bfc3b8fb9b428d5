//! The pods of a Job that came and went while Muster could not see them.

use muster_api::{
    Time,
    v1::{Attempt, Build, Event, attempt::Phase},
};

use super::{attempts::MAX_ATTEMPTS, deciding_attempt, observations::Observations, steps};

/// The pod that the Job controller says it created, if the Event says that.
pub(crate) fn created_name(event: &Event) -> Option<&str> {
    event.message.strip_prefix("Created pod: ")
}

/// When the Job created the pods that only its Events name.
pub(super) fn creation_times(build: &Build, observed: &Observations) -> impl Iterator<Item = Time> {
    let is_seen = |name: &str| {
        let mut attempted = build.attempts.iter().filter_map(|attempt| attempt.pod.as_ref());
        attempted.any(|pod| pod.name == name) || observed.pods.iter().any(|pod| pod.name == name)
    };
    // A record that is full has dropped attempts that were seen. It never drops the newest.
    let newest = build.attempts.last().filter(|_| build.attempts.len() >= MAX_ATTEMPTS).map(|it| it.create_time);
    let unseen = observed.events.iter().filter(move |event| created_name(event).is_some_and(|name| !is_seen(name)));
    unseen.filter_map(|event| event.first_time).filter(move |time| Some(*time) > newest.flatten())
}

/// Whether the Job counts more pods than were seen.
pub(super) fn are_counted(build: &Build) -> bool {
    build.omitted_attempt_count > 0 && build.attempts.len() < MAX_ATTEMPTS
}

/// Whether the Job went on after an attempt, with a pod that was never seen. That pod then decided how the Job ended.
pub(super) fn followed(attempt: &Attempt, build: &Build, observed: &Observations) -> bool {
    if steps::failing(build).is_some() || attempt.end_time.is_some_and(|end| Some(end) >= build.end_time) {
        return false;
    }
    let has_timed_out = steps::is_timeout(&build.reason);
    let is_successor = |created: Time| match attempt.end_time {
        Some(end) if has_timed_out => created >= end,
        Some(_) => deciding_attempt::is_retry(build, Some(created), attempt),
        None => attempt.phase() == Phase::Lost && Some(created) > attempt.create_time,
    };
    // Events expire, but the Job's count of failures includes the pod that its deadline stopped.
    let is_counted = has_timed_out && attempt.phase() == Phase::Failed && are_counted(build);
    is_counted || creation_times(build, observed).any(is_successor)
}

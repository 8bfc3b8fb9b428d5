//! The outcome of a Job that went while Muster was blind, from the Events that outlast the Job.
//!
//! These rules only rebuild the Job's last state. The build then follows that state as it would follow the Job.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Cause, EventState, JobState, Observation, observation::Presence},
    v1::{Build, Event, build::Phase},
};
use muster_model::{Loss, Observed, Seen, TrackingReason};

use super::observations::Job;

/// How far the clock of the Job controller may be from the store's.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

/// The reasons of the Events in which the Job controller reports a verdict.
#[derive(PartialEq, strum::EnumString)]
enum Verdict {
    Completed,
    #[strum(serialize = "BackoffLimitExceeded", serialize = "DeadlineExceeded", serialize = "PodFailurePolicy")]
    #[strum(serialize = "FailedIndexes", serialize = "MaxFailedIndexesExceeded")]
    Failed,
}

/// The Event with a Job's verdict. `None` if there is none, or if Events contradict each other.
fn verdict(events: &EventState) -> Option<(Verdict, &Event)> {
    let mut verdicts = events.events.iter().filter_map(|event| Some((event.reason.parse().ok()?, event)));
    let first: (Verdict, _) = verdicts.next()?;
    verdicts.all(|(other, _)| other == first.0).then_some(first)
}

/// When a Job ended, by its Events.
pub(crate) fn end_time(events: &EventState) -> Option<Time> {
    verdict(events)?.1.first_time
}

/// Whether a Job that ended at `end` may have come and gone in a coverage gap.
pub(crate) fn ended_in_gap(end: Time, (gap_start, gap_end): (Time, Time)) -> bool {
    (gap_start - CLOCK_TOLERANCE..=gap_end + CLOCK_TOLERANCE).contains(&end)
}

/// The last state of a Job that has gone unseen, with the verdict from its Events.
///
/// `None` if the Job's own state must be used. `was_missed` says that the Job may never have been seen at all.
pub(crate) fn job(
    seen: &Seen<JobState>,
    build: Option<&Build>,
    events: &Observed<EventState>,
    was_missed: bool,
) -> Option<Job> {
    let (verdict, event) = verdict(&events.state)?;
    let is_lost = |build: &Build| build.phase() == Phase::Lost && build.reason != TrackingReason::OutOfScope;
    let (last, mut state) = match (seen, build) {
        (Seen::Lost(job, Loss::Vanished | Loss::Unreadable), _) if !has_decided(job) => {
            ((**job).clone(), job.state.clone())
        }
        (Seen::Absent, Some(build)) if is_lost(build) || build.inferred => from_build(build, events),
        (Seen::Absent, None) if was_missed => from_build(&Build::default(), events),
        _ => return None,
    };
    let condition =
        Some(Cause { reason: event.reason.clone(), message: event.message.clone(), time: event.first_time });
    match verdict {
        Verdict::Completed => state.completed = condition,
        Verdict::Failed => state.failed = condition,
    }
    Some(Observed::inferred(Observation { observe_time: last.observe_time.max(events.observe_time), ..last }, state))
}

/// Whether the Job's last seen state already decides how its build ends.
fn has_decided(job: &Job) -> bool {
    let JobState { completed, failed, completing, failing, .. } = &job.state;
    job.delete_time.is_some() || [completed, failed, completing, failing].iter().any(|condition| condition.is_some())
}

/// What a build and the Events still know of a Job that has no observation.
fn from_build(build: &Build, events: &Observed<EventState>) -> (Observation, JobState) {
    let job = Observation {
        uid: events.state.object_uid.clone(),
        namespace: events.namespace.clone(),
        name: events.name.clone(),
        create_time: events.create_time,
        labels: build.labels.clone(),
        annotations: build.annotations.clone(),
        presence: Presence::Vanished.into(),
        ..Observation::default()
    };
    (job, JobState { backoff_limit: build.backoff_limit, ..JobState::default() })
}

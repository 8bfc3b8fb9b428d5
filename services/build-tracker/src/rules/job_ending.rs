//! The ending that a Job's conditions give it.

use muster_api::{
    store::{Cause, JobState, observation::Presence},
    v1::build::Phase,
};
use muster_text::sentence;

use super::{
    observations::Job,
    status::{Reason, Status, status},
};

/// How a Job has ended, if it has.
pub(super) fn of(job: &Job) -> Option<Status> {
    let success = |condition: &Cause, message| status(Phase::Succeeded, Reason::Completed, message, condition.time);
    let failure = |Cause { reason, message, time }: &Cause| {
        let reason: &str = if reason.is_empty() { Reason::Failed.into() } else { reason };
        status(Phase::Failed, reason, sentence("The Job failed", message), *time)
    };
    let deleted = job.deletion_began();
    let is_going = deleted.is_some() || job.presence() == Presence::Vanished;
    Some(match &job.state {
        JobState { completed: Some(condition), .. } => success(condition, "The Job completed."),
        JobState { failed: Some(condition), .. } => failure(condition),
        _ if !is_going => return None,
        // A Job that is deleted while its pods stop never gets a verdict, but it had already decided on one.
        JobState { failing: Some(condition), .. } => failure(condition),
        JobState { completing: Some(condition), .. } => success(condition, "The Job met its success criteria."),
        _ => {
            status(Phase::Cancelled, Reason::JobDeleted, "The Job was deleted before it had a verdict.", Some(deleted?))
        }
    })
}

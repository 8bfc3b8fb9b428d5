//! The steps of a run, as observations and records keep them.

use muster_api::v1::{Step, step::Phase};

/// The most steps in an observation or a record.
const KEPT: usize = 200;

/// Puts steps in order of start, and drops some if there are too many. Returns how many it dropped.
///
/// The failures that ended first are kept before all others. Then come the steps that have not ended.
pub fn arrange(steps: &mut Vec<Step>) -> i32 {
    let dropped = steps.len().saturating_sub(KEPT);
    if dropped > 0 {
        steps.sort_by_key(|step| match step.phase() {
            Phase::Failed if !step.tolerated => (0, step.end_time),
            Phase::Running | Phase::Pending | Phase::Cancelled => (1, step.start_time),
            Phase::Failed => (2, step.start_time),
            _ => (3, step.start_time),
        });
        steps.truncate(KEPT);
    }
    steps.sort_by_key(|step| (step.start_time.is_none(), step.start_time));
    dropped.try_into().unwrap_or(i32::MAX)
}

/// A step's message, cut so that the steps that are kept fit in an observation.
pub fn clip_message(message: &str) -> String {
    muster_text::clip(message.to_owned(), 400)
}

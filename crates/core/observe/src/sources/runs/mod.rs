//! The runs of pipeline engines. All reduce to one state, so the build-tracker treats them alike.
//!
//! Parameters, results and artifacts are never parsed.

pub(super) mod argo;
mod argo_nodes;
pub(super) mod job_set;
pub(super) mod openshift;
pub(super) mod tekton;

use muster_api::store::{Observation, RunState, run_state::Outcome};
use muster_logs::mask_message;
use muster_model::{marks::HELD_ANNOTATION, steps};
use muster_text::clip;

use crate::{object::earliest, source::Context};

/// A step's texts are clipped to this, so that the steps that are kept fit in an observation.
const STEP_TEXT_BYTES: usize = 200;

fn has_ended(run: &RunState) -> bool {
    run.outcome() != Outcome::Unspecified
}

/// Whether a run is a copy that Muster has made, and has yet to release.
fn is_held(run: &Observation) -> bool {
    run.annotations.contains_key(HELD_ANNOTATION)
}

/// The state to store, given what the object `reported` just now. A verdict is final, and one that follows the run's
/// deletion does not count, because the deletion may have caused it.
pub(super) fn settle(mut reported: RunState, earlier: RunState, context: &Context) -> RunState {
    let end_time = reported.verdict.as_mut().map(|verdict| *verdict.time.get_or_insert(context.now));
    let follows_deletion = context.was_deleting || context.delete_time.is_some_and(|deleted| end_time > Some(deleted));
    if has_ended(&earlier) || follows_deletion {
        (reported.outcome, reported.verdict) = (earlier.outcome, earlier.verdict);
    }
    reported.start_time = earliest([earlier.start_time, reported.start_time]);
    reported.omitted_step_count = steps::arrange(&mut reported.steps);
    for step in &mut reported.steps {
        step.message = steps::clip_message(&mask_message(&step.message));
        for text in [&mut step.name, &mut step.reason, &mut step.node] {
            *text = clip(std::mem::take(text), STEP_TEXT_BYTES);
        }
    }
    reported
}

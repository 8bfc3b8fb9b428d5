//! OpenShift's Builds. Their `logSnippet` is a part of a log, so it is not parsed: the watcher captures the log itself.

use std::time::Duration;

use muster_api::{
    Time,
    store::{RunState, run_state::Outcome},
    v1::{Step, step::Phase},
};
use muster_text::clip;
use serde::Deserialize;

use super::settle;
use crate::{
    object::{Ignored, NAME_BYTES, masked_cause},
    source::{Api, Context, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    phase: String,
    reason: String,
    message: String,
    start_timestamp: Option<Time>,
    completion_timestamp: Option<Time>,
    stages: Vec<Stage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stage {
    name: String,
    start_time: Option<Time>,
    duration_milliseconds: u64,
}

pub(crate) struct Builds;

impl Source for Builds {
    type State = RunState;
    type Spec = Ignored;
    type Status = Status;
    const API: Api = Api::Custom { groups: &["build.openshift.io"], versions: &["v1"] };
    const KIND: &'static str = "Build";
    const PLURAL: &'static str = "builds";
    const OPTIONAL: bool = true;

    fn reduce(_: Ignored, status: Status, earlier: RunState, context: &Context) -> RunState {
        let outcome = match status.phase.as_str() {
            "Complete" => Outcome::Succeeded,
            "Failed" | "Error" => Outcome::Failed,
            "Cancelled" => Outcome::Cancelled,
            _ => Outcome::Unspecified,
        };
        let reason = if status.reason.is_empty() { &status.phase } else { &status.reason };
        let cause = |time| masked_cause(reason, &status.message, time);
        // A stage is listed once it is over, with no outcome. The last of a failed build may have failed, so it is left out.
        let mut steps: Vec<_> = status.stages.iter().map(finished).collect();
        if outcome == Outcome::Failed {
            steps.pop();
        }
        let is_refused = outcome == Outcome::Unspecified && status.reason == "CannotCreateBuildPod";
        let reported = RunState {
            outcome: outcome.into(),
            verdict: (outcome != Outcome::Unspecified).then(|| cause(status.completion_timestamp)),
            start_time: status.start_timestamp,
            pod_refusal: is_refused.then(|| cause(Some(context.create_time))),
            steps,
            ..RunState::default()
        };
        settle(reported, earlier, context)
    }
}

fn finished(stage: &Stage) -> Step {
    Step {
        name: stage.name.clone(),
        id: clip(stage.name.clone(), NAME_BYTES),
        phase: Phase::Succeeded.into(),
        start_time: stage.start_time,
        end_time: stage.start_time.map(|start| start + Duration::from_millis(stage.duration_milliseconds)),
        ..Step::default()
    }
}

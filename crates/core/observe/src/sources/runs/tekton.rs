//! Tekton's PipelineRuns and TaskRuns. A PipelineRun lists only its skipped tasks; the others are TaskRuns that it owns.

use muster_api::{
    Time,
    store::{Observation, RunState, run_state::Outcome},
    v1::{Step, step::Phase},
};
use muster_text::clip;
use serde::Deserialize;

use super::{has_ended, is_held, settle};
use crate::{
    object::{Condition, Ignored, NAME_BYTES, masked_cause},
    source::{Api, Context, Source},
};

const API: Api = Api::Custom { groups: &["tekton.dev"], versions: &["v1", "v1beta1"] };
/// No real pod has more containers than this.
const MOST_CONTAINERS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    conditions: Vec<Condition>,
    start_time: Option<Time>,
    completion_time: Option<Time>,
    pod_name: String,
    steps: Vec<StepStatus>,
    retries_status: Vec<Ignored>,
    skipped_tasks: Vec<SkippedTask>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SkippedTask {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StepStatus {
    name: String,
    termination_reason: String,
    running: Option<ContainerRun>,
    terminated: Option<ContainerRun>,
}

/// Its message has the step's results, so that is not parsed.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerRun {
    exit_code: i32,
    reason: String,
    started_at: Option<Time>,
    finished_at: Option<Time>,
}

impl Status {
    fn state(&self) -> RunState {
        let condition = self.conditions.iter().find(|it| it.r#type == "Succeeded").cloned().unwrap_or_default();
        let Condition { status, reason, message, last_transition_time, .. } = &condition;
        let outcome = match (status.as_str(), reason.as_str()) {
            ("True", _) => Outcome::Succeeded,
            ("False", "Cancelled" | "PipelineRunCancelled" | "TaskRunCancelled") => Outcome::Cancelled,
            ("False", _) => Outcome::Failed,
            _ => Outcome::Unspecified,
        };
        let cause = |time| masked_cause(reason, message, time);
        let if_reason = |wanted: &[&str]| wanted.contains(&reason.as_str()).then(|| cause(*last_transition_time));
        let skipped = |task: &SkippedTask| new_step(&task.name, Phase::Skipped);
        RunState {
            outcome: outcome.into(),
            verdict: (outcome != Outcome::Unspecified).then(|| cause(self.completion_time.or(*last_transition_time))),
            start_time: self.start_time,
            suspended: if_reason(&["PipelineRunPending", "TaskRunPending"]),
            pod_refusal: if_reason(&["ExceededResourceQuota"]),
            steps: self.skipped_tasks.iter().map(skipped).chain(self.steps()).collect(),
            pod: clip(self.pod_name.clone(), NAME_BYTES),
            retry_count: self.retries_status.len().try_into().unwrap_or(i32::MAX),
            ..RunState::default()
        }
    }

    /// The steps of a TaskRun. Their containers all start together, and each waits for the one before.
    fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        for status in self.steps.iter().take(MOST_CONTAINERS) {
            let has_passed =
                |before: &Step| matches!(before.phase(), Phase::Succeeded | Phase::Skipped) || before.tolerated;
            let has_turn = steps.iter().all(has_passed);
            let mut step = match (&status.terminated, &status.running) {
                (Some(exit), _) if has_turn => status.ended(exit),
                // The steps after a failure exit with 1 too, without having run.
                (Some(_), _) => new_step(&status.name, Phase::Skipped),
                (None, Some(run)) if has_turn => {
                    Step { start_time: run.started_at, ..new_step(&status.name, Phase::Running) }
                }
                (None, _) => new_step(&status.name, Phase::Pending),
            };
            step.pod = clip(self.pod_name.clone(), NAME_BYTES);
            if step.start_time.is_some() {
                step.start_time = step.start_time.max(steps.last().and_then(|before| before.end_time));
            }
            steps.push(step);
        }
        steps
    }
}

impl StepStatus {
    fn ended(&self, exit: &ContainerRun) -> Step {
        let reason = if self.termination_reason.is_empty() { &exit.reason } else { &self.termination_reason };
        let phase = match (reason.as_str(), exit.exit_code) {
            ("Skipped", _) => Phase::Skipped,
            ("Cancelled" | "TaskRunCancelled", _) => Phase::Cancelled,
            (_, 0) => Phase::Succeeded,
            _ => Phase::Failed,
        };
        // For any other reason, such as a timeout, Tekton makes up the exit code 1.
        let is_real_exit = ["", "Error", "OOMKilled", "Continued"].contains(&reason.as_str());
        Step {
            reason: if phase == Phase::Failed { reason.clone() } else { String::new() },
            start_time: exit.started_at,
            end_time: exit.finished_at,
            exit_code: Some(exit.exit_code).filter(|_| phase == Phase::Failed && is_real_exit),
            tolerated: phase == Phase::Failed && reason == "Continued",
            ..new_step(&self.name, phase)
        }
    }
}

fn new_step(name: &str, phase: Phase) -> Step {
    Step { name: name.to_owned(), id: clip(name.to_owned(), NAME_BYTES), phase: phase.into(), ..Step::default() }
}

macro_rules! tekton_source {
    ($name:ident, $kind:literal, $plural:literal) => {
        pub(crate) struct $name;

        impl Source for $name {
            type State = RunState;
            type Spec = Ignored;
            type Status = Status;
            const API: Api = API;
            const KIND: &'static str = $kind;
            const PLURAL: &'static str = $plural;
            const OPTIONAL: bool = true;

            fn reduce(_: Ignored, status: Status, earlier: RunState, context: &Context) -> RunState {
                settle(status.state(), earlier, context)
            }

            fn is_written_to(run: &Observation) -> bool {
                is_held(run)
            }

            fn is_running_again(status: &Status, earlier: &RunState) -> bool {
                has_ended(earlier) && !has_ended(&status.state())
            }
        }
    };
}

tekton_source!(PipelineRuns, "PipelineRun", "pipelineruns");
tekton_source!(TaskRuns, "TaskRun", "taskruns");

//! Argo Workflows. `argo retry` reopens an ended Workflow under the same UID, so the state keeps the earlier runs too.

use muster_api::{
    Time,
    store::{Cause, Observation, RunState, run_state::Outcome},
    v1::step,
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    argo_nodes::{self, Nodes},
    has_ended, is_held, settle,
};
use crate::{
    keyed_hash::keyed_hash,
    object::masked_cause,
    source::{Api, Context, Source},
};

/// How many earlier runs are kept, for a build-tracker that was away meanwhile.
const EARLIER_RUNS_KEPT: usize = 3;
/// How many steps each of those keeps.
const EARLIER_STEPS_KEPT: usize = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    suspend: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    phase: String,
    message: String,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    nodes: Option<Nodes>,
    compressed_nodes: String,
    offload_node_status_version: String,
}

pub(crate) struct Workflows;

impl Source for Workflows {
    type State = RunState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::Custom { groups: &["argoproj.io"], versions: &["v1alpha1"] };
    const KIND: &'static str = "Workflow";
    const PLURAL: &'static str = "workflows";
    const OPTIONAL: bool = true;

    fn reduce(spec: Spec, status: Status, mut earlier: RunState, context: &Context) -> RunState {
        let mut reported = reported_state(spec, status);
        note_edits(&mut reported, earlier.first_spec_hash, context);
        let has_new_start = earlier.start_time.is_some() && reported.start_time > earlier.start_time;
        if has_new_start || (has_ended(&earlier) && !has_ended(&reported)) {
            earlier = reopened(earlier);
            reported.start_time = reported.start_time.or(Some(context.now));
        }
        reported.reopen_count = earlier.reopen_count;
        reported.earlier_runs = std::mem::take(&mut earlier.earlier_runs);
        settle(reported, earlier, context)
    }

    fn is_written_to(workflow: &Observation) -> bool {
        is_held(workflow)
    }
}

/// Stores whether an ended Workflow still has the spec that it was created with.
///
/// Its generation cannot tell, because a Workflow has no status subresource, and so each change of its status counts.
fn note_edits(run: &mut RunState, first_spec_hash: u64, context: &Context) {
    run.first_spec_hash = if context.generation == 1 { spec_hash(context) } else { first_spec_hash };
    if has_ended(run) && run.first_spec_hash != 0 && run.first_spec_hash == spec_hash(context) {
        run.unedited_generation = context.generation;
    }
}

/// A hash of a Workflow's spec. Suspending it is no edit, and neither are the empty objects that the controller adds.
fn spec_hash(context: &Context) -> u64 {
    #[derive(Default, Deserialize)]
    struct Workflow {
        spec: Map<String, Value>,
    }
    let Workflow { mut spec } = serde_json::from_str(context.json).unwrap_or_default();
    spec.remove("suspend");
    let mut spec = Value::Object(spec);
    drop_empty_fields(&mut spec);
    spec.sort_all_objects();
    keyed_hash(context.hash_key, spec.to_string().as_bytes())
}

fn drop_empty_fields(value: &mut Value) {
    let is_empty = |field: &Value| field.is_null() || *field == "" || field.as_object().is_some_and(Map::is_empty);
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty_fields),
        Value::Object(fields) => {
            fields.values_mut().for_each(drop_empty_fields);
            fields.retain(|_, field| !is_empty(field));
        }
        _ => {}
    }
}

fn reported_state(spec: Spec, mut status: Status) -> RunState {
    let nodes = status.nodes.take().or_else(|| argo_nodes::decompress(&status.compressed_nodes));
    let Status { phase, message, .. } = &status;
    let (outcome, reason) = match phase.as_str() {
        "Succeeded" => (Outcome::Succeeded, "Succeeded"),
        "Failed" | "Error" if message.starts_with("Stopped with strategy") => (Outcome::Cancelled, "Stopped"),
        "Failed" | "Error" if message.starts_with("invalid spec") => (Outcome::Failed, "InvalidSpec"),
        "Failed" | "Error" => (Outcome::Failed, argo_nodes::failure_reason(phase, message)),
        _ => (Outcome::Unspecified, ""),
    };
    let is_stored_elsewhere = !status.offload_node_status_version.is_empty() || !status.compressed_nodes.is_empty();
    RunState {
        outcome: outcome.into(),
        verdict: (outcome != Outcome::Unspecified).then(|| masked_cause(reason, message, status.finished_at)),
        start_time: status.started_at,
        suspended: (spec.suspend == Some(true)).then(Cause::default),
        pod_refusal: nodes.as_ref().and_then(argo_nodes::pod_refusal),
        steps_offloaded: nodes.is_none() && is_stored_elsewhere,
        steps: nodes.as_ref().map(argo_nodes::steps).unwrap_or_default(),
        ..RunState::default()
    }
}

/// The state with which the next run of a Workflow begins.
fn reopened(mut ended: RunState) -> RunState {
    let mut earlier_runs = std::mem::take(&mut ended.earlier_runs);
    let step_count = ended.steps.len();
    ended.steps.retain(|step| step.phase() == step::Phase::Failed);
    ended.steps.sort_by_key(|step| (step.tolerated, step.end_time));
    ended.steps.truncate(EARLIER_STEPS_KEPT);
    let dropped = i32::try_from(step_count - ended.steps.len()).unwrap_or(0);
    ended.omitted_step_count = ended.omitted_step_count.saturating_add(dropped);

    let reopen_count = ended.reopen_count.saturating_add(1);
    earlier_runs.push(ended);
    earlier_runs.drain(..earlier_runs.len().saturating_sub(EARLIER_RUNS_KEPT));
    RunState { reopen_count, earlier_runs, ..RunState::default() }
}

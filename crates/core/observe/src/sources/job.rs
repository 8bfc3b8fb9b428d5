//! Jobs. A Job's conditions decide its outcome. Its pod counts only add detail.

use muster_api::{
    Time,
    store::{Cause, JobState, Observation},
};
use muster_model::marks::{BUILD_LABEL, HELD_ANNOTATION};
use muster_text::clip;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    keyed_hash::keyed_hash,
    object::{Condition, NAME_BYTES, earliest, find_condition},
    source::{Api, Context, Source},
};

const IMAGES_KEPT: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    completions: Option<i32>,
    backoff_limit: Option<i32>,
    active_deadline_seconds: Option<u64>,
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    conditions: Vec<Condition>,
    start_time: Option<Time>,
    completion_time: Option<Time>,
    succeeded: i32,
    failed: i32,
    ready: Option<i32>,
}

pub(crate) struct Jobs;

impl Source for Jobs {
    type State = JobState;
    type Spec = Spec;
    type Status = Status;
    const API: Api = Api::BuiltIn("batch/v1");
    const PLURAL: &'static str = "jobs";

    fn reduce(spec: Spec, status: Status, earlier: JobState, context: &Context) -> JobState {
        let holds = |r#type| find_condition(&status.conditions, r#type, "True").map(Condition::cause);
        // Deleting a Job kills its pods, which can make the Job fail. Such a failure says nothing about the work.
        let before_deletion = |outcome: &Cause| context.delete_time.is_none_or(|deleted| outcome.time <= Some(deleted));
        let has_ended = context.was_deleting || earlier.completed.is_some() || earlier.failed.is_some();
        let (completed, failed) = if has_ended {
            (earlier.completed, earlier.failed)
        } else {
            let completed =
                holds("Complete").map(|cause| Cause { time: status.completion_time.or(cause.time), ..cause });
            (completed.filter(before_deletion), holds("Failed").filter(before_deletion))
        };
        // The controller sets these conditions as soon as it knows the outcome. Complete and Failed follow when every
        // pod has ended.
        let (completing, failing) = if context.was_deleting {
            (earlier.completing, earlier.failing)
        } else {
            (holds("SuccessCriteriaMet").filter(before_deletion), holds("FailureTarget").filter(before_deletion))
        };
        // A Job's containers never change, so they are parsed once.
        let (images, spec_hash) = if earlier.spec_hash == 0 {
            containers(context).unwrap_or_default()
        } else {
            (earlier.images, earlier.spec_hash)
        };
        JobState {
            images,
            spec_hash,
            completing,
            failing,
            backoff_limit: spec.backoff_limit,
            time_limit_seconds: spec.active_deadline_seconds,
            resume_time: find_condition(&status.conditions, "Suspended", "False")
                .and_then(|resumed| resumed.last_transition_time),
            first_start_time: earliest([earlier.first_start_time, status.start_time.filter(|_| !has_ended)]),
            // The spec decides, because the condition is late both to appear and to go.
            suspended: spec.suspend.then(|| holds("Suspended").unwrap_or_default()),
            completed,
            failed,
            completions: spec.completions.unwrap_or(0),
            succeeded_count: status.succeeded,
            failed_count: status.failed,
            ever_ready: earlier.ever_ready || status.ready > Some(0),
        }
    }

    fn is_running_again(status: &Status, earlier: &JobState) -> bool {
        let has_ended =
            ["Complete", "Failed"].iter().any(|name| find_condition(&status.conditions, name, "True").is_some());
        !has_ended && (earlier.completed.is_some() || earlier.failed.is_some())
    }

    fn is_written_to(job: &Observation) -> bool {
        job.labels.contains_key(BUILD_LABEL) || job.annotations.contains_key(HELD_ANNOTATION)
    }
}

/// The images of a Job's containers, and a hash of what those containers run.
fn containers(context: &Context) -> Option<(Vec<String>, u64)> {
    let job: Value = serde_json::from_str(context.json).ok()?;
    let pod = job.pointer("/spec/template/spec")?;
    let all: Vec<_> =
        ["initContainers", "containers"].iter().filter_map(|list| pod[list].as_array()).flatten().collect();
    let mut commands: Value = all.iter().map(|it| json!([it["image"], it["command"], it["args"], it["env"]])).collect();
    commands.sort_all_objects();
    let images = all.iter().filter_map(|container| container["image"].as_str()).take(IMAGES_KEPT);
    let hash = keyed_hash(context.hash_key, commands.to_string().as_bytes());
    Some((images.map(|image| clip(image.to_owned(), NAME_BYTES)).collect(), hash))
}

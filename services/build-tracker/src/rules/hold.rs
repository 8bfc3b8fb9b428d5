//! The *hold*, which keeps a new Job from running until Muster has stored the Job's UID.
//!
//! Suspending the Job is not enough, because Kueue resumes the Jobs that it admits. So a held Job also has a parallelism
//! of 0, and lacks Kueue's label and annotation. Muster's annotations keep the original values until the release.

use muster_api::store::Observation;
use muster_model::marks::HELD_ANNOTATION;
use serde_json::{Map, Value, json};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// Kueue refuses a Job unless this value is below the parallelism, so a held Job cannot have it.
const MIN_PARALLELISM_ANNOTATION: &str = "kueue.x-k8s.io/job-min-parallelism";

const HELD_PARALLELISM: &str = "muster.dev/held-parallelism";
const HELD_QUEUE: &str = "muster.dev/held-queue";
const HELD_MIN_PARALLELISM: &str = "muster.dev/held-min-parallelism";
const ANNOTATIONS: [&str; 4] = [HELD_ANNOTATION, HELD_PARALLELISM, HELD_QUEUE, HELD_MIN_PARALLELISM];

pub(super) fn is_held(job: &Observation) -> bool {
    job.annotations.contains_key(HELD_ANNOTATION)
}

pub(super) fn is_hold_annotation(key: &str) -> bool {
    ANNOTATIONS.contains(&key)
}

/// The Kueue queue that a Job is in.
pub(super) fn queue(job: &Observation) -> Option<&String> {
    job.labels.get(QUEUE_LABEL)
}

/// Adds the hold to a manifest from [`crate::template::job`], which is already suspended.
pub(super) fn hold(mut job: Value) -> Value {
    let mut take = |part: &str, key: &str| job["metadata"][part].as_object_mut()?.remove(key);
    let queue = take("labels", QUEUE_LABEL);
    let min_parallelism = take("annotations", MIN_PARALLELISM_ANNOTATION);

    let spec = &mut job["spec"];
    // Kubernetes defaults the completions to 1 only if the parallelism is unset too.
    if spec["parallelism"].is_null() && spec["completions"].is_null() {
        spec["completions"] = json!(1);
    }
    let parallelism = std::mem::replace(&mut spec["parallelism"], json!(0)).as_u64().unwrap_or(1);

    let mut annotations = job["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| !is_hold_annotation(key));
    annotations.insert(HELD_PARALLELISM.to_owned(), json!(parallelism.to_string()));
    annotations.extend(queue.map(|queue| (HELD_QUEUE.to_owned(), queue)));
    annotations.extend(min_parallelism.map(|minimum| (HELD_MIN_PARALLELISM.to_owned(), minimum)));
    annotations.insert(HELD_ANNOTATION.to_owned(), json!("true"));
    job["metadata"]["annotations"] = annotations.into();
    job
}

/// The merge patch that ends the hold. A Job that belongs in a queue stays suspended, for Kueue to resume.
pub(super) fn release(job: &Observation) -> Value {
    let held = |key: &str| job.annotations.get(key);
    let mut annotations: Map<_, _> = ANNOTATIONS.iter().map(|key| ((*key).to_owned(), Value::Null)).collect();
    annotations
        .extend(held(HELD_MIN_PARALLELISM).map(|minimum| (MIN_PARALLELISM_ANNOTATION.to_owned(), json!(minimum))));

    // In a namespace with a default queue, Kueue may have labelled the held Job itself.
    let queue = held(HELD_QUEUE).or(queue(job));
    let mut patch = json!({"metadata": {"annotations": annotations}, "spec": {"suspend": queue.is_some()}});
    if let Some(queue) = queue {
        patch["metadata"]["labels"] = json!({QUEUE_LABEL: queue});
    }
    // A Job that Muster 0.1.0 created has no such annotation, and its parallelism was never changed.
    if let Some(parallelism) = held(HELD_PARALLELISM).and_then(|text| text.parse::<u32>().ok()) {
        patch["spec"]["parallelism"] = json!(parallelism);
    }
    patch
}

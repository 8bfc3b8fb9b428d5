//! Jobs. Conditions give the verdict; counters are detail.

use muster_api::{
    Time,
    store::{Cause, JobState, Observation},
};
use muster_model::marks::BUILD_LABEL;
use serde::Deserialize;

use crate::{
    fold::{Api, Life, Reduce},
    object::{Condition, earliest, find},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    completions: Option<i32>,
    backoff_limit: Option<i32>,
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

impl Reduce for JobState {
    const API: Api = Api::BuiltIn("/apis/batch/v1");
    const PLURAL: &'static str = "jobs";
    type Spec = Spec;
    type Status = Status;

    fn reduce(spec: Spec, status: Status, earlier: Self, life: &Life) -> Self {
        let holds = |r#type| find(&status.conditions, r#type, "True").map(Condition::cause);
        // Deleting a Job kills its pods, which can fail it. That is no verdict on the work.
        let before_deletion = |verdict: &Cause| life.delete_time.is_none_or(|deleted| verdict.time <= Some(deleted));
        let has_ended = life.was_deleting || earlier.completed.is_some() || earlier.failed.is_some();
        let (completed, failed) = if has_ended {
            (earlier.completed, earlier.failed)
        } else {
            let completed =
                holds("Complete").map(|cause| Cause { time: status.completion_time.or(cause.time), ..cause });
            (completed.filter(before_deletion), holds("Failed").filter(before_deletion))
        };
        // The Job controller sets one of these when it knows the outcome, and the verdict only once every pod has ended.
        let (completing, failing) = if life.was_deleting {
            (earlier.completing, earlier.failing)
        } else {
            (holds("SuccessCriteriaMet").filter(before_deletion), holds("FailureTarget").filter(before_deletion))
        };
        Self {
            completing,
            failing,
            backoff_limit: spec.backoff_limit,
            resume_time: find(&status.conditions, "Suspended", "False")
                .and_then(|resumed| resumed.last_transition_time),
            first_start_time: earliest([earlier.first_start_time, status.start_time.filter(|_| !has_ended)]),
            // The condition lags the spec, both ways.
            suspended: spec.suspend.then(|| holds("Suspended").unwrap_or_default()),
            completed,
            failed,
            completions: spec.completions.unwrap_or(0),
            succeeded_count: status.succeeded,
            failed_count: status.failed,
            ever_ready: earlier.ever_ready || status.ready > Some(0),
        }
    }

    fn is_revived(status: &Status, earlier: &Self) -> bool {
        let has_verdict =
            ["Complete", "Failed"].iter().any(|verdict| find(&status.conditions, verdict, "True").is_some());
        !has_verdict && (earlier.completed.is_some() || earlier.failed.is_some())
    }

    fn is_written_to(job: &Observation) -> bool {
        job.labels.contains_key(BUILD_LABEL)
    }
}

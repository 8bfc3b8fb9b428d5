//! Pipeline runs and CI runners: how each engine says that a run has ended, and whether a build agrees.

use muster_api::{Time, v1::Build};
use serde_json::Value;

use crate::{
    checker::Checker,
    object::{ObjectHistory, condition, holds_since, is_deleting, text, time},
    record::Record,
};

/// The kinds whose objects are runs. A TaskRun is one only if no PipelineRun owns it.
pub(crate) const RUN_KINDS: [&str; 5] = ["Build", "JobSet", "PipelineRun", "TaskRun", "Workflow"];

/// The phase that a run's engine has ended it with, and when.
pub(crate) fn verdict(run: &Value) -> Option<(&'static str, Time)> {
    let by_word = |word: &str, end: &str| {
        let phase = match word {
            "Succeeded" | "Complete" | "True" => "SUCCEEDED",
            "Failed" | "False" => "FAILED",
            _ => return None,
        };
        Some((phase, time(run, end)?))
    };
    match text(run, "/kind") {
        "PipelineRun" | "TaskRun" => by_word(text(condition(run, "Succeeded")?, "/status"), "/status/completionTime"),
        "Workflow" => by_word(text(run, "/status/phase"), "/status/finishedAt"),
        "Build" => by_word(text(run, "/status/phase"), "/status/completionTimestamp"),
        _ => {
            let succeeded = holds_since(run, "Completed").map(|at| ("SUCCEEDED", at));
            succeeded.or(holds_since(run, "Failed").map(|at| ("FAILED", at)))
        }
    }
}

/// Whether a pod is the runner of a CI system.
pub(crate) fn is_runner(pod: &ObjectHistory) -> bool {
    pod.annotation("job.runner.gitlab.com/url").is_some()
        || pod.label("jenkins") == Some("slave")
        || text(pod.last(), "/metadata/ownerReferences/0/kind") == "EphemeralRunner"
}

pub(crate) fn check_run(checker: &Checker, record: &Record, run: &ObjectHistory) -> Result<(), &'static str> {
    let mut verdicts = run.states().filter_map(verdict);
    if record.phase == "CANCELLED" {
        let went_undecided =
            run.deletion_began(record.at + checker.tolerance()) && (run.rewound || verdicts.next().is_none());
        return went_undecided.then_some(()).ok_or("its run was not deleted before its verdict");
    }
    let is_true = verdicts.any(|(phase, end)| (phase, Some(end)) == (record.phase, record.end_time));
    is_true.then_some(()).ok_or("its run did not end so at its end_time")
}

/// Kubernetes never learns the result of a runner's job, so a runner never succeeds.
/// It is cancelled only if it was deleted before it ran.
pub(crate) fn check_runner(record: &Record, pod: &ObjectHistory) -> Result<(), &'static str> {
    let reached = |phase| pod.states().any(|json| text(json, "/status/phase") == phase);
    let was_deleted = pod.states().any(is_deleting) || !pod.is_present();
    let is_true = match record.phase {
        "FAILED" => reached("Failed"),
        "FINISHED" => reached("Succeeded") || was_deleted,
        "CANCELLED" => was_deleted && (pod.rewound || !reached("Running")),
        _ => false,
    };
    is_true.then_some(()).ok_or("its runner did not end so")
}

/// The pod of a run is a build by itself only if Muster may have missed the run.
pub(crate) fn check_stray_pod(checker: &Checker, record: &Record, pod: &ObjectHistory) -> Result<(), &'static str> {
    if !checker.with_owners(pod).skip(1).any(|run| checker.may_have_missed_part_of(run, record.undone)) {
        return Err("its pod is part of a run that was in plain sight");
    }
    let is_true = match record.phase {
        "CANCELLED" => pod.deletion_began(record.at + checker.tolerance()),
        phase => pod.states().any(|json| text(json, "/status/phase").to_uppercase() == phase),
    };
    is_true.then_some(()).ok_or("its pod did not end so")
}

/// Why an open build no longer fits its run or its runner, if it does not.
pub(crate) fn compare_open(build: &Build, object: &ObjectHistory) -> Result<(), String> {
    let has_ended = match object.kind() {
        "Pod" => ["Succeeded", "Failed"].contains(&text(object.last(), "/status/phase")),
        _ => verdict(object.last()).is_some(),
    };
    if has_ended { Err(format!("it is {:?}, and its object has ended", build.phase())) } else { Ok(()) }
}

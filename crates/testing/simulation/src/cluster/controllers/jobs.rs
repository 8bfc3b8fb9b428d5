//! The Job controller.

use std::{sync::Arc, time::Duration};

use muster_api::Time;
use muster_sandbox::manifests;
use serde_json::{Value, json};

use super::{create_pod, is_active, is_deleting, is_in};
use crate::cluster::{
    etcd::{Etcd, Path, holds_since, merge_condition, text},
    harm,
};

/// Writes an Event about the latest version of a Job.
fn report(etcd: &mut Etcd, job: &Value, kind: &str, reason: &str, message: &str) {
    if let Some(job) = etcd.get(&Path::of(job)) {
        etcd.record_event(manifests::event(&job, kind, reason, message, etcd.now().into()));
    }
}

/// Returns true if the Job waits for a time.
pub(super) fn step(etcd: &mut Etcd, job: &Value, pods: Vec<Arc<Value>>) -> bool {
    let (path, now) = (Path::of(job), etcd.stamp());
    if let Some(ended) = holds_since(job, "Complete").or(holds_since(job, "Failed")) {
        let expiry = job["spec"]["ttlSecondsAfterFinished"].as_u64().map(|ttl| ended + Duration::from_secs(ttl));
        if expiry.is_some_and(|expiry| expiry <= etcd.now()) {
            etcd.remove(&path);
        }
        return expiry.is_some();
    }
    let count = |phase| pods.iter().filter(|pod| !is_deleting(pod) && is_in(pod, phase)).count();
    let (succeeded, failed, is_suspended) = (count("Succeeded"), count("Failed"), job["spec"]["suspend"] == true);
    let is_out_of_retries = u64::try_from(failed).ok() > job["spec"]["backoffLimit"].as_u64();
    let deadline = deadline(job).filter(|_| !is_suspended);
    let is_out_of_time =
        succeeded == 0 && !is_out_of_retries && deadline.is_some_and(|deadline| deadline <= etcd.now());
    let condition = |r#type: &str, status: &str, reason: &str| json!({"type": r#type, "status": status, "reason": reason, "lastTransitionTime": now});
    etcd.update(&path, |job| {
        (job["status"]["succeeded"], job["status"]["failed"]) = (json!(succeeded), json!(failed));
        job["status"]["ready"] = json!(count("Running"));
        if succeeded > 0 {
            job["status"]["completionTime"] = json!(now);
            merge_condition(job, condition("Complete", "True", "CompletionsReached"));
        } else if is_out_of_retries {
            merge_condition(job, condition("Failed", "True", "BackoffLimitExceeded"));
        } else if is_out_of_time {
            // The pods that the deadline stops count as failed.
            job["status"]["failed"] = json!(failed + pods.iter().filter(|pod| is_active(pod)).count());
            merge_condition(job, condition("Failed", "True", "DeadlineExceeded"));
        } else if is_suspended {
            merge_condition(job, condition("Suspended", "True", "JobSuspended"));
        } else if holds_since(job, "Suspended").is_some() {
            job["status"]["startTime"] = json!(now);
            merge_condition(job, condition("Suspended", "False", "JobResumed"));
        } else if job["status"]["startTime"].is_null() {
            job["status"]["startTime"] = json!(now);
        }
    });
    if succeeded > 0 {
        report(etcd, job, "Normal", "Completed", "Job completed");
    } else if is_out_of_retries {
        report(etcd, job, "Warning", "BackoffLimitExceeded", "Job has reached the specified backoff limit");
    } else if is_out_of_time {
        report(etcd, job, "Warning", "DeadlineExceeded", "Job was active longer than specified deadline");
    }
    let mut active = pods.iter().filter(|pod| is_active(pod));
    if is_out_of_time {
        active.for_each(|pod| harm::stop_at_deadline(etcd, pod));
    } else if is_suspended {
        active.for_each(|pod| etcd.delete(&Path::of(pod)));
    } else if succeeded == 0 && !is_out_of_retries && active.next().is_none() && job["spec"]["parallelism"] != 0 {
        let name = create_pod(etcd, job, &job["spec"]["template"]);
        report(etcd, job, "Normal", "SuccessfulCreate", &format!("Created pod: {name}"));
    }
    deadline.is_some()
}

fn deadline(job: &Value) -> Option<Time> {
    // A Job that is being resumed has yet to get its new start.
    let start =
        text(&job["status"]["startTime"]).parse::<Time>().ok().filter(|_| holds_since(job, "Suspended").is_none());
    Some(start? + Duration::from_secs(job["spec"]["activeDeadlineSeconds"].as_u64()?))
}

//! The Jobs and pods of a day that never was: three series, a flaky test, and a Node that ran short of disk.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::manifests::{job, owned_by, stamp};

/// The namespace of the past builds. The cluster itself has no such namespace.
pub const NAMESPACE: &str = "shop";

/// Each series: its name, the minutes between its builds, and the seconds that a build takes.
const SERIES: [(&str, i64, i64); 3] =
    [("api-build", 40, 260), ("checkout-tests", 30, 540), ("search-index", 120, 1300)];
/// From how many minutes ago to how many the Node node-2 evicted its pods.
const DISK_TROUBLE: std::ops::Range<i64> = 300..390;

const FLAKY_LOG: &str = "\
Running 64 tests against the staging database
ok      guest_can_check_out
ok      coupon_lowers_the_total
FAILED  payment_is_taken_once: timed out after 30s waiting for the payment stub
ok      receipt_is_sent
63 passed, 1 failed
";

/// One build of the past.
pub struct PastBuild {
    /// Its Job and its pod while it ran.
    pub running: [Value; 2],
    /// The same when it had ended.
    pub ended: [Value; 2],
    /// When its container started.
    pub start: Timestamp,
    /// When it ended.
    pub end: Timestamp,
    /// What its container wrote, if it failed by itself.
    pub log: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Succeeded,
    FailedTest,
    OutOfMemory,
    Evicted,
}

/// The builds of the day before `now`.
pub fn builds(now: Timestamp) -> Vec<PastBuild> {
    let mut builds = Vec::new();
    for (series, every, usual_seconds) in SERIES {
        for number in 1..24 * 60 / every {
            let minutes_ago = 24 * 60 - number * every - 5;
            // Arithmetic stands in for chance, so that the demo is the same each time.
            let noise = (number * number * 37 + every) % 23;
            let outcome = match series {
                _ if DISK_TROUBLE.contains(&minutes_ago) => Outcome::Evicted,
                "checkout-tests" if number % 7 == 3 => Outcome::FailedTest,
                "search-index" if number == 4 => Outcome::OutOfMemory,
                _ => Outcome::Succeeded,
            };
            let node = if outcome == Outcome::Evicted || number % 2 == 0 { "node-2" } else { "node-1" };
            let seconds = usual_seconds * if outcome == Outcome::Succeeded { 90 + noise } else { 40 + noise } / 100;
            let created = now - SignedDuration::from_mins(minutes_ago);
            builds.push(build(series, number, node, created, SignedDuration::from_secs(seconds), outcome));
        }
    }
    builds
}

fn build(
    series: &str,
    number: i64,
    node: &str,
    created: Timestamp,
    length: SignedDuration,
    outcome: Outcome,
) -> PastBuild {
    let (scheduled, start) = (created + SignedDuration::from_secs(6), created + SignedDuration::from_secs(25));
    let (end, name) = (start + length, format!("{series}-{number}"));
    let metadata = |name: &str| json!({"namespace": NAMESPACE, "name": name, "uid": Uuid::new_v4().to_string(), "resourceVersion": "1", "creationTimestamp": stamp(created)});
    let mut job = job(series, &[]);
    job["metadata"] = metadata(&name);
    job["metadata"]["labels"] = json!({"team": "shop", "muster.dev/series": series});
    job["status"] = json!({"startTime": stamp(created), "active": 1, "ready": 1});

    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(&format!("{name}-x7k2p")), "spec": job["spec"]["template"]["spec"]});
    pod["spec"]["nodeName"] = json!(node);
    pod["status"] = json!({
        "phase": "Running",
        "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(scheduled)}],
        "containerStatuses": [{"name": "main", "state": {"running": {"startedAt": stamp(start)}}}],
    });
    let running = [job.clone(), owned_by(pod, &job)];
    let ended = end_as(outcome, running.clone(), start, end);
    PastBuild { running, ended, start, end, log: (outcome == Outcome::FailedTest).then_some(FLAKY_LOG) }
}

fn end_as(outcome: Outcome, [mut job, mut pod]: [Value; 2], start: Timestamp, end: Timestamp) -> [Value; 2] {
    let (code, reason) = match outcome {
        Outcome::Succeeded => (0, "Completed"),
        Outcome::FailedTest => (1, "Error"),
        Outcome::OutOfMemory => (137, "OOMKilled"),
        Outcome::Evicted => (137, "Error"),
    };
    let exit = json!({"exitCode": code, "reason": reason, "startedAt": stamp(start), "finishedAt": stamp(end)});
    pod["status"]["containerStatuses"][0]["state"] = json!({"terminated": exit});
    pod["status"]["phase"] = json!(if code == 0 { "Succeeded" } else { "Failed" });
    if outcome == Outcome::Evicted {
        pod["status"]["reason"] = json!("Evicted");
        pod["status"]["message"] = json!("The node was low on resource: ephemeral-storage.");
    }

    let (count, verdict, reason) =
        if code == 0 { ("succeeded", "Complete", "") } else { ("failed", "Failed", "BackoffLimitExceeded") };
    let condition = json!({"type": verdict, "status": "True", "reason": reason, "lastTransitionTime": stamp(end)});
    job["status"] = json!({"startTime": job["status"]["startTime"], count: 1, "conditions": [condition]});
    [job, pod]
}

//! How long an ended build waits for its pods' last states, and for their Events.
//!
//! Jobs, pods and Events come through separate feeds, so a Job's verdict can arrive before what explains it.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Build, attempt,
        build::{FailureClass, Phase},
    },
};
use muster_causes::{KubeReason, pod};
use muster_model::{Kind, ObjectState, Observed, Proof, kinds::Builds};

use super::{
    failure,
    observations::{NodeCoverage, Observations},
    unseen_pods,
};

/// How long to wait for a Node feed that is behind. Builds must end even when Nodes cannot be watched.
const NODE_WAIT: Duration = Duration::from_secs(60);
/// How long to wait for a feed of Events that is behind.
const EVENT_WAIT: Duration = Duration::from_secs(300);
/// How far the store's clock may have stepped back, which makes older proof seem newer than a verdict.
const CLOCK_STEP: Duration = Duration::from_secs(10);
/// How long Kubernetes may take to delete the pods of a deleted Job.
const GARBAGE_COLLECTION: Duration = Duration::from_secs(60);
/// The limit on all waiting. The pod feed may be broken for good, and waiting keeps tombstones from being pruned.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Whether a build has ended for good, and waits for nothing more.
pub(crate) fn are_settled(build: &Build) -> bool {
    Builds::is_final(build) && !build.details_pending
}

/// If a build with a verdict still lacks details: the time that the pod feed's proof must reach to end the wait.
pub(super) fn deadline(
    build: &Build,
    verdict_seen: Time,
    ended_pod_count: i32,
    observed: &Observations,
) -> Option<Time> {
    if !matches!(build.phase(), Phase::Succeeded | Phase::Failed) {
        return None;
    }
    let needs_nodes =
        build.failure_class() == FailureClass::Unknown && build.failure_reason == KubeReason::Unschedulable;
    // The record keeps a limited number of attempts, so there may be more pods than attempts.
    let pod_count = build.attempts.len().max(observed.pods.len());
    // A Job does not count the pods that it deleted when it was suspended, so a deleted pod may stand for none of its count.
    let seen_count = pod_count - build.attempts.iter().filter(|it| it.phase() == attempt::Phase::Deleted).count();
    let has_unseen_pods = i32::try_from(seen_count).is_ok_and(|seen| seen < ended_pod_count.max(1))
        || unseen_pods::creation_times(build, observed).next().is_some();
    let has_live_pods = observed.pods.iter().any(|pod| pod.is_present() && pod::is_alive(pod));

    let are_events_behind = observed.event_proof.is_some_and(|proof| !proof.reaches(verdict_seen));
    let needs_events = are_events_behind && build.phase() == Phase::Failed && failure::may_depend_on_events(build);

    let deadline = match observed.node_coverage {
        _ if needs_events => verdict_seen + EVENT_WAIT,
        NodeCoverage::Listed(_) if needs_nodes => verdict_seen + NODE_WAIT,
        _ if has_live_pods && failure::is_unexplained(build) => verdict_seen + CLOCK_STEP,
        _ if has_unseen_pods || has_live_pods || has_open_attempt(build) => verdict_seen,
        _ => return None,
    };
    (!observed.pod_proof.reaches(deadline)).then_some(deadline)
}

/// What a decision must ask of the reconcile loop while its build waits for pods.
#[derive(Default)]
pub(crate) struct PodWait {
    pub deadline: Option<Time>,
    /// Pods are found through their Job, so the tombstone of a deleted Job must outlast the wait.
    pub keeps_job_tombstone: bool,
}

/// Waits for a build's details, and for the pods of a deleted Job or run to go. Gives up after [`LONGEST_WAIT`].
///
/// `job_proof` is called only while the build waits, because reading it makes each Job feed update run the rule again.
pub(crate) fn wait_for_pods<T: ObjectState>(
    build: &mut Build,
    job: &Observed<T>,
    pod_proof: Proof,
    job_proof: impl FnOnce() -> Proof,
) -> PodWait {
    let job_gone = job.observe_time.filter(|_| !job.is_present() && has_open_attempt(build));
    let pods_gone = job_gone.map(|gone| if pod_proof.exists() { gone + GARBAGE_COLLECTION } else { gone });
    let deadline = pods_gone.filter(|time| !pod_proof.reaches(*time));
    if deadline.is_none() && !build.details_pending {
        return PodWait::default();
    }
    let job_proof = job_proof();
    if job.observe_time.is_some_and(|changed| job_proof.reaches(changed + LONGEST_WAIT)) {
        build.details_pending = false;
        return PodWait::default();
    }
    // With no proof at all, the namespace may no longer be watched, and then no pod will ever be seen.
    PodWait { deadline, keeps_job_tombstone: !job.is_present() && pod_proof.exists() }
}

fn has_open_attempt(build: &Build) -> bool {
    build.attempts.iter().any(|attempt| matches!(attempt.phase(), attempt::Phase::Pending | attempt::Phase::Running))
}

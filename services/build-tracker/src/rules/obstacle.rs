//! Why a build is waiting.

use muster_api::{
    Time,
    store::Cause,
    v1::{Build, Obstacle, attempt::Phase},
};
use muster_causes::{events, pod};

use super::observations::{Observations, Pod};

pub(super) fn new(reason: impl ToString, message: String, start_time: Option<Time>) -> Obstacle {
    Obstacle { reason: reason.to_string(), message, start_time, last_time: None }
}

/// What keeps a pod from starting, if anything does.
pub(super) fn of_pod(pod: &Pod, observed: &Observations) -> Option<Obstacle> {
    pod::obstacle(pod, &observed.events).map(|Cause { reason, message, time }| new(reason, message, time))
}

/// What keeps an open build waiting. A build has no obstacle while any of its live pods has none.
pub(super) fn current(build: &Build, resume_time: Option<Time>, observed: &Observations) -> Option<Obstacle> {
    let live_pods = observed.pods.iter().filter(|pod| pod.is_present() && pod::is_alive(pod));
    let of_live_pods: Vec<Obstacle> = live_pods.map(|pod| of_pod(pod, observed)).collect::<Option<_>>()?;

    // A Job deletes a stuck pod just before it fails. That does not remove the obstacle.
    let newest = build.attempts.last().filter(|attempt| attempt.create_time >= resume_time);
    let deleted = newest.filter(|attempt| attempt.phase() == Phase::Deleted);
    let of_deleted_pod = deleted.and_then(|attempt| attempt.obstacle.as_ref());
    of_live_pods.first().or(build.pod_refusal.as_ref()).or(of_deleted_pod).cloned()
}

/// The API server's latest refusal to create a pod, unless a pod has been created since.
/// The record's own `pod_refusal` counts too, because the Events that report a refusal expire.
pub(super) fn pod_refusal(build: &Build, observed: &Observations) -> Option<Obstacle> {
    let reported = events::creation_failures(&observed.events).map(|event| {
        let Cause { reason, message, time } = pod::creation_failure(&event.message, event.first_time);
        Obstacle { reason, message, start_time: time, last_time: event.last_time }
    });
    let last_pod_created = build.attempts.iter().filter_map(|attempt| attempt.create_time).max();
    let refusals: Vec<_> =
        reported.chain(build.pod_refusal.clone()).filter(|refusal| refusal.last_time > last_pod_created).collect();
    let latest = refusals.iter().max_by_key(|refusal| (refusal.last_time, &refusal.message))?;
    let same_reason = refusals.iter().filter(|refusal| refusal.reason == latest.reason);
    let first_reported = same_reason.filter_map(|refusal| refusal.start_time).min();
    Some(Obstacle { start_time: first_reported.max(last_pod_created), ..latest.clone() })
}

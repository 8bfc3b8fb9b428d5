//! Why a build is waiting.

use muster_api::{
    Time,
    store::Cause,
    v1::{Build, Obstacle, attempt::Phase},
};
use muster_causes::pod;

use super::{Evidence, Pod};

pub(super) fn of(Cause { reason, message, time }: Cause) -> Obstacle {
    Obstacle { reason, message, start_time: time, last_time: None }
}

/// What is in the way of an open build. Nothing is, while any of its pods is at work.
pub(super) fn current(build: &Build, resume_time: Option<Time>, evidence: &Evidence) -> Option<Obstacle> {
    let is_live = |pod: &&Pod| pod.is_present() && pod::is_alive(pod);
    let obstacles: Option<Vec<_>> = evidence.pods.iter().filter(is_live).map(pod::obstacle).collect();
    let of_live_pod = obstacles?.into_iter().next().map(of);

    // Deleting a pod that is held up removes nothing from the way. A Job does that just before it fails.
    let newest = build.attempts.last().filter(|attempt| attempt.create_time >= resume_time);
    let of_deleted_pod = newest.filter(|attempt| attempt.phase() == Phase::Deleted).and_then(|it| it.obstacle.clone());
    of_live_pod.or_else(|| build.pod_refusal.clone()).or(of_deleted_pod)
}

/// The API server's latest refusal of a pod, if none has been made since. Events expire, so the record keeps it.
pub(super) fn refusal(build: &Build, evidence: &Evidence) -> Option<Obstacle> {
    let reported = evidence
        .refusals
        .iter()
        .map(|event| Obstacle { last_time: event.state.last_time, ..of(pod::creation_failure(&event.state)) });
    let newest_pod = build.attempts.iter().filter_map(|attempt| attempt.create_time).max();
    let standing: Vec<_> =
        reported.chain(build.pod_refusal.clone()).filter(|refusal| refusal.last_time > newest_pod).collect();
    let latest = standing.iter().max_by_key(|refusal| (refusal.last_time, &refusal.message))?;
    let same_reason = standing.iter().filter(|refusal| refusal.reason == latest.reason);
    Some(Obstacle {
        start_time: same_reason.filter_map(|refusal| refusal.start_time).min().max(newest_pod),
        ..latest.clone()
    })
}

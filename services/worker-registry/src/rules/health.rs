//! What a worker's record means for the health of its pool.

use muster_api::v1::{Worker, worker::Phase};
use muster_causes::KubeReason;

use super::reason::Reason;

pub(crate) fn is_crash_looping(worker: &Worker) -> bool {
    worker.phase() == Phase::Unready && worker.reason == Reason::CrashLoop
}

pub(crate) fn degrades_pool(worker: &Worker) -> bool {
    let is_backing_off = worker.reason == KubeReason::CrashLoopBackOff;
    worker.stalled || worker.stays_unready || worker.pod_lingers || is_crash_looping(worker) || is_backing_off
}

/// Whether something keeps the pod from being ready, but has not lasted long enough to degrade the pool.
pub(crate) fn is_obstructed(worker: &Worker) -> bool {
    let has_obstacle = match worker.phase() {
        Phase::Starting => worker.pod.is_some() && worker.reason != Reason::Starting,
        phase => phase == Phase::Unready,
    };
    has_obstacle && !degrades_pool(worker)
}

/// Whether the pod failed without ever being ready, as when the kubelet refuses it.
pub(crate) fn has_failed_to_start(worker: &Worker) -> bool {
    let is_timeout = worker.reason == Reason::StartTimeout || worker.reason == Reason::HeartbeatTimeout;
    worker.phase() == Phase::Failed && worker.start_time.is_none() && !is_timeout
}

//! Whether a live pod is starting, ready or unready, and why.

use std::time::Duration;

use muster_api::{
    store::{Cause, ContainerState},
    v1::{Event, Worker, worker::Phase},
};
use muster_causes::{KubeReason, events, pod};
use muster_text::sentence;

use super::{
    reason::Reason,
    situation::{Pod, WorkerSituation},
    status::WorkerStatus,
};

/// The longest that a kubelet takes, after a pod is scheduled, to report for the first time that the pod is not ready.
const FIRST_REPORT_DELAY: Duration = Duration::from_secs(60);

pub(super) fn status(worker: &Worker, pod: &Pod, situation: &WorkerSituation) -> WorkerStatus {
    let readiness = pod.state.readiness.clone().unwrap_or_default();
    if pod.state.ready {
        return WorkerStatus::new(Phase::Ready, Reason::Ready, "The pod is ready.", readiness.time);
    }
    let (phase, phase_since) =
        if has_been_ready(worker, pod) { (Phase::Unready, readiness.time) } else { (Phase::Starting, pod.create_time) };

    let lost_node = situation.node.as_ref().filter(|node| !node.is_present() || node.state.unready_since.is_some());
    if let Some(node) = lost_node {
        let (state, lost_since) =
            if node.is_present() { ("not ready", node.state.unready_since) } else { ("gone", node.deletion_began()) };
        let message = format!("Its Node {} is {state}.", node.name);
        return WorkerStatus::new(phase, Reason::NodeLost, message, lost_since.max(phase_since));
    }
    let of_pod = events::about(&situation.events, &pod.reference());
    if let Some(Cause { reason, message, time }) =
        pod::obstacle(pod, &situation.events).or_else(|| repeated_crash(pod, &of_pod))
    {
        return WorkerStatus::new(phase, reason, message, time.max(phase_since));
    }

    // If the worker had an obstacle, that obstacle ended when the pod was scheduled or a container last started.
    let last_start = pod.state.containers.iter().filter_map(|container| container.running_since).max();
    let had_obstacle = worker.phase() == phase && worker.reason != Reason::WaitingForPod;
    let since = if had_obstacle { phase_since.max(pod.state.schedule_time).max(last_start) } else { phase_since };
    let probe = events::failing_probe(&of_pod, last_start).filter(|_| last_start.is_some());
    if phase == Phase::Starting {
        WorkerStatus::new(phase, Reason::Starting, probe.unwrap_or_else(|| "The pod is starting.".to_owned()), since)
    } else {
        let message = probe.unwrap_or_else(|| sentence("The pod is not ready", &readiness.message));
        WorkerStatus::new(phase, Reason::NotReady, message, since)
    }
}

/// Whether the pod has ever been ready, even if only before Muster first saw it.
///
/// The kubelet reports a new pod as not ready before it starts any container. The time of the Ready condition moves
/// only when its status does. So if that time is later than the first start, the pod was ready in between.
pub(super) fn has_been_ready(worker: &Worker, pod: &Pod) -> bool {
    if worker.start_time.is_some() {
        return true;
    }
    let unready_since = pod.state.readiness.as_ref().and_then(|readiness| readiness.time);
    let Some((unready_since, first_known_start)) = unready_since.zip(pod.state.first_start_time) else { return false };
    // Kubernetes keeps only a container's last two runs, so the first start may be long before the earliest known start.
    let has_forgotten_runs = |container: &ContainerState| {
        usize::try_from(container.restart_count).is_ok_and(|count| count > container.restarts.len())
    };
    let is_after_first_report = pod.state.schedule_time.is_some_and(|time| unready_since > time + FIRST_REPORT_DELAY);
    unready_since > first_known_start || (is_after_first_report && pod.state.containers.iter().any(has_forgotten_runs))
}

/// A container that has crashed again, in the moment before the kubelet reports CrashLoopBackOff.
fn repeated_crash(pod: &Pod, of_pod: &[&Event]) -> Option<Cause> {
    pod.state.containers.iter().find_map(|container| {
        let run = container.terminated.as_ref().filter(|_| container.restart_count > 0)?;
        let is_finished_init = container.init && !container.sidecar && run.exit_code == 0;
        let message = format!("{} It is waiting to restart.", pod::exit(container, run, of_pod));
        (!is_finished_init).then(|| Cause {
            reason: KubeReason::CrashLoopBackOff.to_string(),
            message,
            time: run.end_time,
        })
    })
}

//! What a pod's state says about why it is not running. Builds and workers share these rules.

use muster_api::{
    Time,
    store::{Cause, ContainerState, PodState, Termination},
    v1::Event,
};
use muster_model::{
    Observed, View,
    events::{name_link, uid_link},
};
use muster_text::sentence;

use crate::{
    events::{self, Step},
    reason::KubeReason::{self, *},
};

/// Whether a pod has neither ended nor begun to be deleted.
pub fn is_alive(pod: &Observed<PodState>) -> bool {
    pod.delete_time.is_none() && pod.state.failed.is_none() && pod.state.succeeded.is_none()
}

/// When a pod's deletion began, if it has.
///
/// This prefers `kill_time`, because Kubernetes can move `delete_time` to after the exits that the deletion caused.
pub fn deletion_began(pod: &Observed<PodState>) -> Option<Time> {
    pod.state.kill_time.or(pod.deletion_began())
}

/// Whether a reason for waiting says only that the container has not started yet.
pub fn is_just_starting(reason: &str) -> bool {
    reason.is_empty() || matches!(KubeReason::of(reason), Some(ContainerCreating | PodInitializing))
}

/// Whether a reason for an exit says that the container's command could not be started.
pub fn is_start_error(reason: &str) -> bool {
    matches!(KubeReason::of(reason), Some(StartError | ContainerCannotRun))
}

/// Whether a run was ended by SIGKILL or SIGTERM, other than for using too much memory.
pub fn is_stopped_by_signal(run: &Termination) -> bool {
    matches!(run.exit_code, 137 | 143) && !is_oom(run)
}

/// What keeps a pod from starting, and since when. `None` if the pod has started or is merely slow.
///
/// The pod's own status comes first. `events` add what the status leaves out, and may include Events of other objects.
pub fn obstacle(pod: &Observed<PodState>, events: &[Event]) -> Option<Cause> {
    let mut of_pod = events::about(events, &pod.reference());
    of_pod.retain(|event| deletion_began(pod).is_none_or(|deleted| !events::results_from_deletion(event, deleted)));
    let claim = events::claim_obstacle(events, &pod.state.claims);
    let Some(mut own) = reported_obstacle(pod, &of_pod) else {
        let in_events = || events::start_obstacle(&of_pod, &steps_left_to_events(pod));
        return claim.or_else(in_events).filter(|_| !has_reached_start(&pod.state));
    };
    if let Some(claim) = claim {
        own.message = format!("{} {}", claim.message, own.message);
    }
    // Before Kubernetes 1.32, the message of a back-off names the image and not the error.
    let lacks_pull_error = own.reason == ImagePullBackOff && own.message.ends_with("\".");
    if let Some(pull) = events::start_obstacle(&of_pod, &[Step::PullingImages]).filter(|_| lacks_pull_error) {
        own.message = pull.message;
    }
    Some(own)
}

/// The steps of a pod's start whose failure is taken from its Events.
///
/// A failure to schedule the pod or to create a container also shows in its status, but up to a few seconds after the Event.
/// A live pod waits for that status. A pod that ends within those seconds never gets it.
fn steps_left_to_events(pod: &Observed<PodState>) -> Vec<Step> {
    let mut steps = vec![Step::AttachingVolumes, Step::MountingAndNetworking, Step::PullingImages];
    if !is_alive(pod) || !pod.is_present() {
        steps.push(if pod.state.node.is_empty() { Step::Scheduling } else { Step::CreatingContainers });
    }
    steps
}

/// Whether the runtime has started a container of the pod, or tried to. Volumes and images were then in place.
fn has_reached_start(pod: &PodState) -> bool {
    let mut runs = pod.containers.iter().flat_map(|container| container.terminated.iter().chain(&container.restarts));
    pod.first_start_time.is_some() || runs.any(|run| is_start_error(&run.reason))
}

/// The obstacle in the pod's own status.
fn reported_obstacle(pod: &Observed<PodState>, of_pod: &[&Event]) -> Option<Cause> {
    if let Some(cause) = &pod.state.unscheduled {
        let reason = if cause.reason.is_empty() { Unschedulable.to_string() } else { cause.reason.clone() };
        let message = sentence(format!("The pod {} cannot be scheduled", pod.name), &cause.message);
        return Some(Cause { reason, message, time: cause.time.or(pod.create_time) });
    }
    pod.state.containers.iter().find_map(|container| {
        let waiting = container.waiting.as_ref().filter(|waiting| !is_just_starting(&waiting.reason))?;
        // The kubelet alternates between ErrImagePull and ImagePullBackOff for the same fault, so report only one.
        let reason = if waiting.reason == ErrImagePull { ImagePullBackOff.to_string() } else { waiting.reason.clone() };
        let crash = container.restarts.last().filter(|_| reason == CrashLoopBackOff);
        let message = match crash {
            Some(run) => format!("{} It is waiting to restart.", exit(container, run, of_pod)),
            None => sentence(format!("The container {} cannot start", container.name), &waiting.message),
        };
        let time = crash.and_then(|run| run.end_time).or(pod.state.schedule_time).or(pod.create_time);
        Some(Cause { reason, message, time })
    })
}

/// Why a controller could not create a pod, from the API server's refusal.
pub fn creation_failure(refusal: &str, time: Option<Time>) -> Cause {
    let text = refusal.trim_start_matches("Error creating: ");
    let reason = match text {
        _ if text.contains("exceeded quota") || text.contains("failed quota") => "QuotaExceeded",
        _ if text.contains("service account") && text.contains("not found") => "ServiceAccountMissing",
        _ => FailedCreate.into(),
    };
    Cause { reason: reason.to_owned(), message: sentence("A pod cannot be created", text), time }
}

/// The total number of restarts of a pod's containers.
pub fn restart_count(pod: &PodState) -> i32 {
    pod.containers.iter().fold(0, |sum, container| sum.saturating_add(container.restart_count))
}

/// The container whose exit best explains a pod's failure: a container that ran out of memory, or else the first to fail.
///
/// Sidecars are left out, because the kubelet kills them when the other containers end.
pub fn failed_container(pod: &PodState) -> Option<(&ContainerState, &Termination)> {
    let containers = pod.containers.iter().filter(|container| !container.sidecar);
    let ended = containers.filter_map(|container| Some((container, container.terminated.as_ref()?)));
    ended.filter(|(_, run)| run.exit_code != 0 && !run.skipped).min_by_key(|(_, run)| (!is_oom(run), run.end_time))
}

/// Whether a run was killed for using too much memory.
pub fn is_oom(run: &Termination) -> bool {
    run.reason == OOMKilled
}

/// How a run of a container ended, as a sentence. `of_pod` are the pod's Events.
pub fn exit(container: &ContainerState, run: &Termination, of_pod: &[&Event]) -> String {
    let (start, end, was_signalled) = (run.start_time, run.end_time, is_stopped_by_signal(run));
    let kill = events::probe_kill(of_pod, &events::Run { container: &container.name, start, end, was_signalled });
    match kill.filter(|_| !is_oom(run)) {
        Some((_, words)) => format!("{words}."),
        None if is_start_error(&run.reason) => {
            sentence(format!("The container {} could not start", container.name), &run.message)
        }
        None => format!("{}.", exit_words(&container.name, run.exit_code, is_oom(run), &container.memory_limit)),
    }
}

/// How a run ended, as a sentence with no full stop.
pub fn exit_words(name: &str, exit_code: i32, oom_killed: bool, memory_limit: &str) -> String {
    match memory_limit {
        _ if !oom_killed => format!("The container {name} exited with code {exit_code}"),
        "" => format!("The container {name} was OOMKilled, with no memory limit of its own"),
        limit => format!("The container {name} was OOMKilled at its memory limit of {limit}"),
    }
}

/// The Events about a pod and about the claims that it waits for.
pub fn read_events(pod: &Observed<PodState>, view: &mut View<'_>) -> Vec<Event> {
    let mut found = view.linked_events(&uid_link(&pod.namespace, &pod.uid), None);
    for claim in &pod.state.claims {
        found.extend(view.linked_events(&name_link(&pod.namespace, events::CLAIM_KIND, claim), None));
    }
    found
}

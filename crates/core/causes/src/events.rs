//! What Kubernetes Events say about a pod.
//!
//! Events can be dropped or forged. So callers use them only where the objects themselves say nothing.

use std::time::Duration;

use muster_api::{
    Time,
    store::Cause,
    v1::{Event, ObjectReference},
};
use muster_text::sentence;

use crate::reason::KubeReason;

/// Kubernetes keeps whole seconds, so an Event can seem to come this long after what it caused.
const ROUNDING: Duration = Duration::from_secs(1);
/// How long after a probe's last failure the kubelet may begin to stop the container.
const PROBE_TO_KILL: Duration = Duration::from_secs(10);

/// The kubelet reports these beside the Event that has the real error: when it tires of waiting, and when it gives up on
/// a pod that is being deleted.
const SIDE_EFFECTS: [&str; 3] = ["timed out waiting for the condition", "\" not registered", "context canceled"];

/// The reason of an Event, as far as rules tell them apart.
#[derive(Clone, Copy, PartialEq, strum::EnumString)]
enum Reason {
    Evicted,
    ExternalProvisioning,
    Failed,
    FailedAttachVolume,
    FailedBinding,
    FailedCreate,
    FailedCreatePodSandBox,
    FailedMapVolume,
    FailedMount,
    FailedScheduling,
    Killing,
    NetworkNotReady,
    Preempted,
    ProvisioningFailed,
    ProvisioningSucceeded,
    Pulled,
    Pulling,
    ScaleDown,
    Scheduled,
    Started,
    SuccessfulAttachVolume,
    TaintManagerEviction,
    Unhealthy,
}

fn reason(event: &Event) -> Option<Reason> {
    event.reason.parse().ok()
}

/// The Events about one object.
pub fn about<'a>(events: &'a [Event], object: &ObjectReference) -> Vec<&'a Event> {
    events.iter().filter(|event| event.object.as_ref().is_some_and(|it| it.uid == object.uid)).collect()
}

/// A step in starting a pod, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "their names say it")]
pub enum Step {
    Scheduling,
    AttachingVolumes,
    MountingAndNetworking,
    PullingImages,
    CreatingContainers,
}

/// The step that an Event shows to have failed.
fn failed_step(event: &Event) -> Option<Step> {
    Some(match reason(event)? {
        Reason::FailedScheduling => Step::Scheduling,
        Reason::FailedAttachVolume => Step::AttachingVolumes,
        Reason::FailedMount | Reason::FailedMapVolume => Step::MountingAndNetworking,
        Reason::NetworkNotReady | Reason::FailedCreatePodSandBox => Step::MountingAndNetworking,
        Reason::Failed if event.message.starts_with("Failed to pull image") => Step::PullingImages,
        // After a failed pull the kubelet also reports "Error: ErrImagePull" and "Error: ImagePullBackOff".
        Reason::Failed if !event.message.contains("ImagePull") => Step::CreatingContainers,
        _ => return None,
    })
}

/// The last step that an Event shows to be done.
fn finished_step(event: &Event) -> Option<Step> {
    Some(match reason(event)? {
        Reason::Scheduled => Step::Scheduling,
        Reason::SuccessfulAttachVolume => Step::AttachingVolumes,
        Reason::Pulling => Step::MountingAndNetworking,
        Reason::Pulled => Step::PullingImages,
        Reason::Started => Step::CreatingContainers,
        _ => return None,
    })
}

fn is_side_effect(event: &Event) -> bool {
    SIDE_EFFECTS.iter().any(|phrase| event.message.contains(phrase))
}

/// Whether an Event first came after its pod's deletion began. Within the same second, only its words can tell.
pub(crate) fn results_from_deletion(event: &Event, deleted: Time) -> bool {
    event.first_time > Some(deleted) || (event.first_time == Some(deleted) && is_side_effect(event))
}

/// What keeps a pod from starting, by its own Events. Only failures of `steps` count.
pub fn start_obstacle(of_pod: &[&Event], steps: &[Step]) -> Option<Cause> {
    let is_unresolved = |failure: &Event, step: Step| {
        !of_pod.iter().any(|later| finished_step(later) >= Some(step) && later.last_time >= failure.last_time)
    };
    let failures = of_pod.iter().filter_map(|event| Some((*event, failed_step(event)?)));
    let unresolved = failures.filter(|(event, step)| steps.contains(step) && is_unresolved(event, *step));
    let (event, step) = unresolved.max_by_key(|(event, step)| (!is_side_effect(event), event.last_time, *step))?;

    let pod = event.object.as_ref().map_or("", |pod| &pod.name);
    let (id, what) = match (step, reason(event)?) {
        (Step::Scheduling, _) => (KubeReason::Unschedulable.into(), "cannot be scheduled"),
        (Step::PullingImages, _) => (KubeReason::ImagePullBackOff.into(), "cannot get its image"),
        (Step::CreatingContainers, _)
            if event.message.contains("Secret")
                || event.message.contains("ConfigMap")
                || event.message.ends_with("\" not found") =>
        {
            ("CreateContainerConfigError", "cannot start its container")
        }
        (Step::CreatingContainers, _) => ("CreateContainerError", "cannot start its container"),
        (_, Reason::NetworkNotReady | Reason::FailedCreatePodSandBox) => (&*event.reason, "cannot be set up"),
        _ => (&*event.reason, "cannot get a volume"),
    };
    let message = sentence(format!("The pod {pod} {what}"), event.message.trim_start_matches("Error: "));
    Some(Cause { reason: id.to_owned(), message, time: event.first_time })
}

/// Why one of a pod's claims has no volume.
pub(crate) fn claim_obstacle(events: &[Event], claims: &[String]) -> Option<Cause> {
    claims.iter().find_map(|claim| {
        let is_its =
            |event: &&Event| event.object.as_ref().is_some_and(|it| it.kind == CLAIM_KIND && it.name == *claim);
        let latest = |wanted| events.iter().filter(is_its).rfind(|event| reason(event) == Some(wanted));
        // Every new claim waits for its provisioner for a moment, and repeats the Event only if that is slow.
        let waiting = || latest(Reason::ExternalProvisioning).filter(|event| event.count > 2);
        let failure = latest(Reason::ProvisioningFailed).or_else(|| latest(Reason::FailedBinding)).or_else(waiting)?;
        let is_over = latest(Reason::ProvisioningSucceeded).is_some_and(|done| done.last_time >= failure.last_time);
        let message = sentence(format!("The claim {claim} has no volume"), &failure.message);
        (!is_over).then(|| Cause { reason: failure.reason.clone(), message, time: failure.first_time })
    })
}

/// The kind of the claims in [`PodState::claims`](muster_api::store::PodState::claims).
pub const CLAIM_KIND: &str = "PersistentVolumeClaim";

/// Why Kubernetes took a pod away, by the pod's own Events. The message is that of the Event.
pub fn disruption(of_pod: &[&Event]) -> Option<Cause> {
    of_pod.iter().rev().find_map(|event| {
        let id = match reason(event)? {
            Reason::Evicted | Reason::ScaleDown => &event.reason,
            Reason::Preempted => "PreemptionByScheduler",
            Reason::TaintManagerEviction if !event.message.starts_with("Cancelling") => "DeletionByTaintManager",
            _ => return None,
        };
        Some(Cause { reason: id.to_owned(), message: event.message.clone(), time: event.last_time })
    })
}

/// One run of a container that has ended.
pub struct Run<'a> {
    /// The container's name.
    pub container: &'a str,
    /// When the run began.
    pub start: Option<Time>,
    /// When it ended.
    pub end: Option<Time>,
    /// Whether it was ended by a signal.
    pub was_signalled: bool,
}

/// Why the kubelet killed a run, if it did so because of a probe. Returns the id of the cause and a sentence with no full stop.
pub fn probe_kill(of_pod: &[&Event], run: &Run<'_>) -> Option<(&'static str, String)> {
    let during = run.start?..=run.end? + ROUNDING;
    let is_of_run = |event: &Event| {
        let is_its_container = event.container.is_empty() || event.container == run.container;
        is_its_container && [event.first_time, event.last_time].iter().flatten().any(|time| during.contains(time))
    };
    [("LivenessProbeFailed", "liveness"), ("StartupProbeFailed", "startup")].into_iter().find_map(|(id, probe)| {
        let killing = format!("Container {} failed {probe} probe", run.container);
        let is_kill = |event: &&Event| reason(event) == Some(Reason::Killing) && event.message.starts_with(&killing);
        let was_killed = of_pod.iter().any(|event| is_kill(event) && is_of_run(event));
        let failure =
            of_pod.iter().rfind(|event| is_of_run(event) && failed_probe(event).is_some_and(|it| it.0 == probe));
        // If no container of the pod will run again, the kubelet stops the whole pod, and its Event names no probe.
        let stopping = format!("Stopping container {}", run.container);
        let follows_failure =
            |stop: &Event| failure.and_then(|it| it.last_time).map(|at| at + PROBE_TO_KILL) >= stop.first_time;
        let was_stopped =
            of_pod.iter().any(|event| event.message == stopping && is_of_run(event) && follows_failure(event));
        // A kubelet that has written many Events drops most of the next. An earlier kill then vouches for the probe.
        let was_killed_again = run.was_signalled && failure.is_some() && of_pod.iter().any(is_kill);
        let what = format!("The container {} was killed because it failed its {probe} probe", run.container);
        let output = failure.and_then(|event| failed_probe(event)).map_or("", |(_, output)| output);
        (was_killed || was_stopped || was_killed_again)
            .then(|| (id, sentence(what, output).trim_end_matches('.').to_owned()))
    })
}

/// The latest probe that a pod has failed at or after `since`, as a sentence.
pub fn failing_probe(of_pod: &[&Event], since: Option<Time>) -> Option<String> {
    of_pod.iter().rev().filter(|event| event.last_time >= since).find_map(|event| {
        let (probe, output) = failed_probe(event)?;
        let who = if event.container.is_empty() {
            "The pod".to_owned()
        } else {
            format!("The container {}", event.container)
        };
        Some(sentence(format!("{who} fails its {probe} probe"), output))
    })
}

/// Which probe failed and what it printed, from a message such as `Liveness probe failed: OUTPUT`.
fn failed_probe(event: &Event) -> Option<(String, &str)> {
    let (probe, rest) = event.message.split_once(" probe ").filter(|_| reason(event) == Some(Reason::Unhealthy))?;
    Some((probe.to_lowercase(), rest.split_once(':').map_or("", |(_, output)| output)))
}

/// The Events in which a controller says that it could not create a pod.
pub fn creation_failures(events: &[Event]) -> impl Iterator<Item = &Event> {
    events.iter().filter(|event| reason(event) == Some(Reason::FailedCreate))
}

//! Why a build failed. These rules say what happened, and the table in `muster-causes` says whose fault that is.
//!
//! They read only the record and its Events, so a failure keeps its cause after its pods and Nodes are gone.

use std::time::Duration;

use muster_api::{
    duration,
    store::Cause,
    v1::{Attempt, Build, Event, Obstacle, Step, attempt::Phase, build::FailureClass as Class},
};
use muster_causes::{
    CauseRule, Departure,
    KubeReason::{self, ContainerStatusUnknown, CrashLoopBackOff, DeadlineExceeded, OOMKilled},
    Symptoms, blames_claim,
    events::{self, Run, Step as StartStep},
    pod::{exit_words, is_start_error},
};
use muster_model::kinds::is_run;
use muster_text::{sentence, show_duration};

use self::FailureReason::*;
use super::{deciding_attempt, engine_words, observations::Observations, status::source_kind, steps, unseen_pods};

/// Muster's own values of `failure_reason`. The others come from Kubernetes.
#[derive(Clone, Copy, strum::Display, strum::IntoStaticStr)]
enum FailureReason {
    ContainerLost,
    NeverStarted,
    NoEvidence,
    NodeDeleted,
    NodeNotReady,
    NodeUnknown,
    NonZeroExit,
    PodDeleted,
}

muster_model::compare_with_text!(FailureReason);

/// Whether Muster missed the evidence that would tell a failure of the build's own code from one of the cluster.
pub(super) fn is_unexplained(build: &Build) -> bool {
    build.failure_reason == NoEvidence || build.failure_reason == NodeUnknown
}

/// The cause of a failure. The first sentence of `message` says it.
struct Diagnosis {
    class: Class,
    reason: String,
    message: String,
}

/// A diagnosis whose class is in the table. If the table lacks the reason, the class is `otherwise`.
fn by_table(reason: impl ToString, symptoms: Symptoms<'_>, otherwise: Class, message: String) -> Diagnosis {
    let reason = reason.to_string();
    Diagnosis { class: CauseRule::find(&reason, &symptoms).map_or(otherwise, |cause| cause.class), reason, message }
}

/// A diagnosis whose reason alone decides the class.
fn diagnosis(reason: impl ToString, message: String) -> Diagnosis {
    by_table(reason, Symptoms::default(), Class::Unknown, message)
}

/// Sets the failure fields and the message of a FAILED build. `build.message` has the Job's own words so far.
pub(super) fn classify(build: &mut Build, observed: &Observations) {
    let last_seen = deciding_attempt::of(build);
    let attempt = last_seen.filter(|attempt| is_run(build) || !unseen_pods::followed(attempt, build, observed));
    let step = steps::failing(build);
    let Diagnosis { class, reason, mut message } = match (last_seen, attempt) {
        _ if is_run(build) => diagnose_run(build, step, attempt, observed),
        (Some(earlier), None) => diagnose_after(earlier, build, observed),
        _ => diagnose(build, attempt, observed),
    };
    let departure = attempt.and_then(|attempt| Some((attempt, attempt.node_departure.parse::<Departure>().ok()?)));
    if let Some((attempt, departure)) = departure.filter(|_| class == Class::Infrastructure) {
        let pod = attempt.pod.as_ref().map_or("", |pod| &pod.name);
        let words = attempt.disruption_message.trim_end_matches('.');
        let evidence = if words.is_empty() { &reason } else { words };
        message = format!("{} The pod {pod} went with it ({evidence}).", departure.describe_for_pod(&attempt.node));
    }
    if steps::has_timed_out(build) && reason != DeadlineExceeded {
        message += &format!(" The {} then passed {}.", timed_out(build), deadline(observed.time_limit));
    }
    if let Some(step) = step.filter(|step| !message.contains(&format!("step {}", step.name))) {
        message += &format!(" That failed the step {}.", step.name);
    }
    let node = attempt.map(|attempt| &attempt.node).or(step.map(|step| &step.node)).cloned();
    build.failed_step = step.map(|step| step.name.clone()).unwrap_or_default();
    build.failure_node = node.unwrap_or_default();
    build.failure_class = class.into();
    build.failure_reason = reason;
    build.message = message;
}

/// Whether an Event that has not arrived yet could change the cause of a failure.
pub(super) fn may_depend_on_events(build: &Build) -> bool {
    let attempt = deciding_attempt::of(build);
    let was_killed = |attempt: &Attempt| {
        matches!(attempt.exit_code, Some(137 | 143)) && !attempt.oom_killed && attempt.disruption.is_empty()
    };
    let timed_out_starting = |attempt: &Attempt| attempt.disruption == DeadlineExceeded && attempt.start_time.is_none();
    build.failure_class() == Class::Unknown
        || steps::has_timed_out(build)
        || unseen_pods::are_counted(build)
        || attempt.is_some_and(|attempt| was_killed(attempt) || timed_out_starting(attempt))
}

fn deadline(limit: Option<Duration>) -> String {
    limit.map_or_else(|| "its deadline".to_owned(), |limit| format!("its deadline of {}", show_duration(limit)))
}

/// What to call the thing that ran out of time: the build's source, or else one of its steps.
fn timed_out(build: &Build) -> &str {
    if steps::is_timeout(&build.reason) { source_kind(build) } else { "step" }
}

/// The pod of the failing step knows best, since an engine calls an eviction a failed step. But where the pod shows
/// only an exit or a deletion, the engine may know what brought that about.
fn diagnose_run(build: &Build, step: Option<&Step>, attempt: Option<&Attempt>, observed: &Observations) -> Diagnosis {
    let has_refusal = build.pod_refusal.is_some() && steps::has_timed_out(build);
    let of_pod = (attempt.is_some() || has_refusal).then(|| diagnose(build, attempt, observed));
    let in_words = |(id, words): engine_words::Found| by_table(id, Symptoms::of(&words), Class::Unknown, words.clone());
    let says_nothing = |found: &Diagnosis| found.reason == NoEvidence || found.reason == PodDeleted;
    match (of_pod, engine_words::named_cause(build, step)) {
        (Some(found), Some(named)) if says_nothing(&found) || found.reason == NonZeroExit => in_words(named),
        (Some(found), _) => found,
        (None, Some(named)) => in_words(named),
        (None, None) => step.and_then(engine_words::exit_cause).map(in_words).unwrap_or_else(|| {
            let words = step.map_or_else(|| build.message.clone(), |step| engine_words::describe(step, build));
            diagnosis(NoEvidence, format!("{words} No pod was seen that says why."))
        }),
    }
}

fn diagnose(build: &Build, attempt: Option<&Attempt>, observed: &Observations) -> Diagnosis {
    let job_timed_out = steps::has_timed_out(build);
    if let Some(refusal) = build.pod_refusal.as_ref().filter(|_| job_timed_out) {
        return unstarted(&refusal.reason, &refusal.message, &Attempt::default());
    }
    if let Some(attempt) = attempt {
        return diagnose_attempt(build, attempt, observed);
    }
    let seen = if build.attempts.is_empty() {
        "None of its pods was seen."
    } else {
        "Every pod of it that was seen succeeded."
    };
    let no_evidence = || diagnosis(NoEvidence, format!("{} {seen}", build.message));
    diagnose_unseen_pod(build, &observed.events).unwrap_or_else(no_evidence)
}

/// The cause of a build whose last pod was never seen. The fate of the `earlier` pod is told, but decides nothing.
fn diagnose_after(earlier: &Attempt, build: &Build, observed: &Observations) -> Diagnosis {
    if build.pod_refusal.is_some() && steps::has_timed_out(build) {
        return diagnose(build, None, observed);
    }
    diagnose_unseen_pod(build, &observed.events).unwrap_or_else(|| {
        let mut message = "Its last pod came and went unseen.".to_owned();
        if deciding_attempt::has_failed(earlier) {
            message += &format!(" An earlier one had failed. {}", diagnose_attempt(build, earlier, observed).message);
        }
        diagnosis(NoEvidence, message)
    })
}

/// The cause in the Events of the latest pod that Muster never saw.
fn diagnose_unseen_pod(build: &Build, events: &[Event]) -> Option<Diagnosis> {
    let objects = events.iter().rev().filter_map(|event| event.object.as_ref());
    let mut pods = objects.filter(|object| object.kind == "Pod");
    let pod = pods.find(|pod| build.attempts.iter().all(|attempt| attempt.pod.as_ref() != Some(*pod)))?;
    let of_pod = events::about(events, pod);
    let steps = [
        StartStep::Scheduling,
        StartStep::AttachingVolumes,
        StartStep::MountingAndNetworking,
        StartStep::PullingImages,
        StartStep::CreatingContainers,
    ];
    if let Some(obstacle) = events::start_obstacle(&of_pod, &steps).filter(|_| build.reason == DeadlineExceeded) {
        return Some(unstarted(
            &obstacle.reason,
            &obstacle.message,
            &Attempt { node_unknown: true, ..Attempt::default() },
        ));
    }
    events::disruption(&of_pod).map(|cause| disrupted(&format!("pod {}", pod.name), &cause.reason, &cause.message))
}

/// The first cause that matches wins. Disruptions and Node failures come before exits, because they cause exits.
fn diagnose_attempt(build: &Build, attempt: &Attempt, observed: &Observations) -> Diagnosis {
    let pod = name_with_node(attempt);
    let node_failure = describe_node_failure(attempt).map(|text| format!(" {text}")).unwrap_or_default();
    let of_pod = attempt.pod.as_ref().map(|pod| events::about(&observed.events, pod)).unwrap_or_default();

    // A crash loop is explained by the container's exit, further down.
    let obstacle = attempt.obstacle.as_ref().filter(|obstacle| obstacle.reason != CrashLoopBackOff);
    let job_timed_out = steps::has_timed_out(build);
    let pod_timed_out = attempt.disruption == DeadlineExceeded;
    let pod_deadline = deadline(duration::from_proto(attempt.time_limit));

    if !attempt.disruption.is_empty() && !pod_timed_out {
        let mut found = disrupted(&pod, &attempt.disruption, &attempt.disruption_message);
        found.message += &node_failure;
        return found;
    }
    if pod_timed_out && attempt.start_time.is_some() && obstacle.is_none() {
        return diagnosis(DeadlineExceeded, format!("The {pod} was still running at {pod_deadline}.{node_failure}"));
    }
    if attempt.node_delete_time.is_some_and(|gone| Some(gone) <= attempt.end_time.max(build.end_time)) {
        return diagnosis(NodeDeleted, format!("The {pod} lost its Node.{node_failure}"));
    }
    if attempt.node_unready_time.is_some() && !attempt.oom_killed {
        return diagnosis(NodeNotReady, format!("The {pod} ended while its Node had failed.{node_failure}"));
    }
    if let Some(Obstacle { reason, message, .. }) = obstacle {
        let mut found = unstarted(reason, message, attempt);
        if pod_timed_out {
            found.message += &format!(" The pod then passed {pod_deadline}.");
        }
        return found;
    }
    if pod_timed_out || (job_timed_out && attempt.start_time.is_none()) {
        return diagnosis(
            NeverStarted,
            format!("The {pod} had not started when time ran out, and no error was reported."),
        );
    }
    if let Some(found) = diagnose_exit(attempt, &of_pod) {
        return found;
    }
    if job_timed_out {
        let never_stopped = attempt.containers.iter().any(|run| run.end_time.is_none());
        let message = format!(
            "The {} passed {}, while the {pod} was still running.",
            timed_out(build),
            deadline(observed.time_limit)
        );
        return unless_node_may_have_failed(attempt, never_stopped, diagnosis(DeadlineExceeded, message));
    }
    match events::disruption(&of_pod) {
        Some(Cause { reason, message, .. }) => disrupted(&pod, &reason, &message),
        None if attempt.phase() == Phase::Deleted => {
            diagnosis(PodDeleted, format!("The {pod} was deleted, and nothing says why."))
        }
        None => diagnosis(NoEvidence, format!("The {pod} left no sign of what went wrong.")),
    }
}

/// The cause in the exit of the attempt's container, if that exit is a failure.
fn diagnose_exit(attempt: &Attempt, of_pod: &[&Event]) -> Option<Diagnosis> {
    let (code, container, pod) = (attempt.exit_code?, &attempt.container, name_with_node(attempt));
    let last_words = Symptoms::of(&attempt.termination_message);
    if is_start_error(&attempt.exit_reason) {
        let message = sentence(format!("The {pod} could not start its container {container}"), last_words.text);
        return Some(by_table(&attempt.exit_reason, last_words, Class::Unknown, message));
    }
    if attempt.exit_reason == KubeReason::Unknown || attempt.exit_reason == ContainerStatusUnknown {
        return Some(diagnosis(
            ContainerLost,
            format!("The {pod} lost its container {container}, as when a Node restarts."),
        ));
    }
    let message = format!("{}, in the {pod}.", describe_exit(attempt, code));
    if code != 0 && attempt.oom_killed {
        return Some(diagnosis(OOMKilled, message));
    }
    // With restartPolicy OnFailure the exit may be that of an earlier run, so any time in the pod's life counts.
    let last_run = attempt.containers.iter().find(|run| run.name == *container && run.exit_code == Some(code));
    let (start, end) = last_run.map_or((attempt.start_time, attempt.end_time), |run| (run.start_time, run.end_time));
    let run = Run { container, start, end, was_signalled: matches!(code, 137 | 143) };
    if let Some((id, words)) = events::probe_kill(of_pod, &run) {
        return Some(diagnosis(id, format!("{words}. It ran in the {pod}.")));
    }
    // A Node that shuts down kills its containers (137, 143). A Node that restarts reports them with 255.
    let fits_node_failure = matches!(code, 137 | 143 | 255);
    let found = by_table(NonZeroExit, last_words, Class::Workload, message);
    (code != 0).then(|| unless_node_may_have_failed(attempt, fits_node_failure, found))
}

/// The cause of a pod that Kubernetes ended.
fn disrupted(pod: &str, reason: &str, words: &str) -> Diagnosis {
    let message = sentence(format!("Kubernetes ended the {pod} ({reason})"), words);
    by_table(reason, Symptoms::of(words), Class::Infrastructure, message)
}

/// The cause of a pod that could not be made, placed or started.
fn unstarted(reason: &str, words: &str, attempt: &Attempt) -> Diagnosis {
    let unavailable = if blames_claim(words) { "" } else { &attempt.unavailable_nodes };
    let symptoms = Symptoms {
        text: words,
        were_nodes_unavailable: !unavailable.is_empty(),
        are_nodes_unknown: attempt.node_unknown,
    };
    let mut found = by_table(reason, symptoms, Class::Configuration, words.to_owned());
    if !unavailable.is_empty() {
        found.message = format!("Every Node that could have run it was unavailable: {unavailable}. {words}");
    } else if found.class == Class::Unknown && *reason == KubeReason::Unschedulable {
        found.message += " Whether the Nodes were out of order is not known.";
    }
    found
}

/// Withholds blame from the workload if Muster has not seen the pod's Node, and the pod ended as pods on a failed Node do.
fn unless_node_may_have_failed(attempt: &Attempt, fits_node_failure: bool, mut found: Diagnosis) -> Diagnosis {
    if attempt.node_unknown && found.class == Class::Workload {
        found.message += " Whether its Node had failed is not known, as Muster has not seen that Node.";
        if fits_node_failure || attempt.unready_time.is_some() {
            return diagnosis(NodeUnknown, found.message);
        }
    }
    found
}

/// Such as "pod ci-1 on the Node node-1".
pub(super) fn name_with_node(attempt: &Attempt) -> String {
    let name = attempt.pod.as_ref().map_or("", |pod| &pod.name);
    if attempt.node.is_empty() { format!("pod {name}") } else { format!("pod {name} on the Node {}", attempt.node) }
}

pub(super) fn describe_exit(attempt: &Attempt, code: i32) -> String {
    exit_words(&attempt.container, code, attempt.oom_killed, &attempt.memory_limit)
}

pub(super) fn describe_node_failure(attempt: &Attempt) -> Option<String> {
    let failure = match (attempt.node_unready_time, attempt.node_delete_time) {
        (None, None) => return None,
        (Some(since), None) => format!("had not been ready since {since}"),
        (None, Some(gone)) => format!("was gone by {gone}"),
        (Some(since), Some(gone)) => format!("had not been ready since {since}, and was gone by {gone}"),
    };
    Some(format!("The Node {} {failure}.", attempt.node))
}

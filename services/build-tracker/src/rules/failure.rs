//! Whose fault a failure was: the workload's, the infrastructure's or the configuration's.
//!
//! These rules read only the record, so a failure can still be explained after its pods and Nodes are gone.

use muster_api::v1::{Attempt, Build, attempt::Phase, build::FailureClass as Class};
use muster_causes::{
    KubeReason::{self, ContainerStatusUnknown, CrashLoopBackOff, DeadlineExceeded, OOMKilled},
    pod::{exit_sentence, is_start_error},
};
use muster_text::sentence;

use self::FailureReason::*;
use super::{deciding_attempt, status::Reason, unstarted};

/// What the kubelet says when it evicts a pod for passing the pod's own storage limit.
const OVER_OWN_LIMIT: [&str; 3] = ["exceeds the total limit", "exceeded its local", "exceeds the limit"];

/// Muster's own values of `failure_reason`. The others come from Kubernetes.
#[derive(strum::Display)]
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

/// The cause of a failure, as a class, a reason and a message for people.
pub(crate) struct Diagnosis {
    class: Class,
    reason: String,
    pub message: String,
}

fn diagnosis(class: Class, reason: impl ToString, message: impl Into<String>) -> Diagnosis {
    Diagnosis { class, reason: reason.to_string(), message: message.into() }
}

/// Sets the failure fields of a FAILED build, and appends the cause to its message.
pub(super) fn classify(build: &mut Build) {
    let Diagnosis { class, reason, message } = diagnose(build);
    build.failure_node = deciding_attempt::of(build).map(|attempt| attempt.node.clone()).unwrap_or_default();
    build.failure_class = class.into();
    build.failure_reason = reason;
    build.message = format!("{} {message}", build.message);
}

pub(crate) fn diagnose(build: &Build) -> Diagnosis {
    if build.reason == Reason::TemplateRejected {
        return diagnosis(Class::Configuration, &build.reason, "No Job was made.");
    }
    match (&build.pod_refusal, deciding_attempt::of(build)) {
        (Some(refusal), _) if build.reason == DeadlineExceeded => {
            diagnosis(Class::Configuration, &refusal.reason, &refusal.message)
        }
        (_, Some(attempt)) => diagnose_attempt(build, attempt),
        _ if build.attempts.is_empty() => diagnosis(Class::Unknown, NoEvidence, "None of its pods was seen."),
        _ => diagnosis(Class::Unknown, NoEvidence, "Every pod of it that was seen succeeded."),
    }
}

/// The first cause that matches wins. Disruptions and Node failures come before exits, because they cause exits.
fn diagnose_attempt(build: &Build, attempt: &Attempt) -> Diagnosis {
    let on_node = if attempt.node.is_empty() { String::new() } else { format!(" on the Node {}", attempt.node) };
    let pod = format!("The pod {}{on_node}", pod_name(attempt));
    let node_failure = describe_node_failure(attempt).map(|text| format!(" {text}")).unwrap_or_default();

    // A crash loop is explained by the container's exit, further down.
    let obstacle = attempt.obstacle.as_ref().filter(|obstacle| obstacle.reason != CrashLoopBackOff);
    let job_timed_out = build.reason == DeadlineExceeded;
    let pod_timed_out = attempt.disruption == DeadlineExceeded;
    let pod_timed_out_starting = pod_timed_out && (attempt.start_time.is_none() || obstacle.is_some());

    if !attempt.disruption.is_empty() && !pod_timed_out_starting {
        let message =
            sentence(format!("{pod} was ended by Kubernetes ({})", attempt.disruption), &attempt.disruption_message);
        let is_over_own_limit = OVER_OWN_LIMIT.iter().any(|phrase| attempt.disruption_message.contains(phrase));
        let class = if is_over_own_limit || pod_timed_out { Class::Workload } else { Class::Infrastructure };
        return diagnosis(class, &attempt.disruption, message + &node_failure);
    }
    if attempt.node_delete_time.is_some_and(|gone| Some(gone) <= attempt.end_time.max(build.end_time)) {
        return diagnosis(Class::Infrastructure, NodeDeleted, format!("{pod} lost its Node.{node_failure}"));
    }
    if attempt.node_unready_time.is_some() && !attempt.oom_killed {
        let message = format!("{pod} ended while its Node had failed.{node_failure}");
        return diagnosis(Class::Infrastructure, NodeNotReady, message);
    }
    if let Some(obstacle) = obstacle {
        let (class, message) = unstarted::diagnose(attempt, obstacle);
        return diagnosis(class, &obstacle.reason, message);
    }
    if pod_timed_out_starting || (job_timed_out && attempt.start_time.is_none()) {
        let message = format!("{pod} had not started when time ran out, as when a volume cannot be mounted.");
        return diagnosis(Class::Unknown, NeverStarted, message);
    }
    match attempt.exit_code {
        Some(_) if is_start_error(&attempt.exit_reason) => {
            let summary = format!("{pod} could not start its container {}", attempt.container);
            diagnosis(Class::Configuration, &attempt.exit_reason, sentence(summary, &attempt.termination_message))
        }
        Some(_) if attempt.exit_reason == KubeReason::Unknown || attempt.exit_reason == ContainerStatusUnknown => {
            let message = format!("{pod} lost its container {}, as when a Node restarts.", attempt.container);
            diagnosis(Class::Infrastructure, ContainerLost, message)
        }
        Some(code) if code != 0 && attempt.oom_killed => {
            diagnosis(Class::Workload, OOMKilled, format!("{pod} failed. {}", describe_exit(attempt, code)))
        }
        Some(code) if code != 0 => {
            // A Node that shuts down kills its containers (137, 143). A Node that restarts reports them with 255.
            let was_killed = matches!(code, 137 | 143 | 255);
            blame_workload(attempt, was_killed, NonZeroExit, format!("{pod} failed. {}", describe_exit(attempt, code)))
        }
        _ if job_timed_out => {
            let never_stopped = attempt.containers.iter().any(|run| run.end_time.is_none());
            blame_workload(attempt, never_stopped, DeadlineExceeded, format!("{pod} was still running."))
        }
        _ if attempt.phase() == Phase::Deleted => {
            diagnosis(Class::Unknown, PodDeleted, format!("{pod} was deleted, and nothing says why."))
        }
        _ => diagnosis(Class::Unknown, NoEvidence, format!("{pod} left no sign of what went wrong.")),
    }
}

/// Blames the workload, unless Muster has not seen the pod's Node and the pod ended as pods on a failed Node do.
fn blame_workload(attempt: &Attempt, fits_node_failure: bool, reason: impl ToString, mut message: String) -> Diagnosis {
    if attempt.node_unknown {
        message += " Whether its Node had failed is not known, as Muster has not seen that Node.";
        if fits_node_failure || attempt.unready_time.is_some() {
            return diagnosis(Class::Unknown, NodeUnknown, message);
        }
    }
    diagnosis(Class::Workload, reason, message)
}

fn pod_name(attempt: &Attempt) -> &str {
    attempt.pod.as_ref().map_or("", |pod| &pod.name)
}

fn describe_exit(attempt: &Attempt, code: i32) -> String {
    exit_sentence(&attempt.container, code, attempt.oom_killed, &attempt.memory_limit)
}

fn describe_node_failure(attempt: &Attempt) -> Option<String> {
    let failure = match (attempt.node_unready_time, attempt.node_delete_time) {
        (None, None) => return None,
        (Some(since), None) => format!("had not been ready since {since}"),
        (None, Some(gone)) => format!("was gone by {gone}"),
        (Some(since), Some(gone)) => format!("had not been ready since {since}, and was gone by {gone}"),
    };
    Some(format!("The Node {} {failure}.", attempt.node))
}

/// What happened to an attempt, as one line for `ExplainBuild`.
pub(crate) fn describe_attempt(attempt: &Attempt) -> String {
    let place = if attempt.node.is_empty() { "no Node".to_owned() } else { format!("the Node {}", attempt.node) };
    let parts = [
        Some(format!("The pod {}, on {place}, is {}.", pod_name(attempt), attempt.phase().as_str_name())),
        attempt.obstacle.as_ref().map(|obstacle| obstacle.message.clone()),
        (!attempt.disruption.is_empty())
            .then(|| sentence(format!("Kubernetes ended it ({})", attempt.disruption), &attempt.disruption_message)),
        attempt.exit_code.map(|code| describe_exit(attempt, code)),
        (!attempt.termination_message.is_empty())
            .then(|| format!("Its last words were {:?}.", attempt.termination_message.trim())),
        describe_node_failure(attempt),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

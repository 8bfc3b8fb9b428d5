//! Was it the code or the infrastructure? Judged from the record alone, so that it can be explained at any later time.

use muster_api::{
    Time,
    v1::{Attempt, Build, attempt::Phase, build::FailureClass as Class},
};
use muster_causes::pod::{exit_sentence, is_start_error};
use muster_text::sentence;

use super::{
    Reason,
    deciding::{self, is_out_of_time},
    unstarted,
};

/// A class, the cause behind it, and that cause as a sentence.
pub(crate) struct Finding {
    class: Class,
    reason: String,
    pub because: String,
}

fn finding(class: Class, reason: &str, because: String) -> Finding {
    Finding { class, reason: reason.to_owned(), because }
}

/// Classes a FAILED build, and adds the cause to its message.
pub(super) fn note(build: &mut Build) {
    let Finding { class, reason, because } = judge(build);
    build.failure_node = deciding::attempt(build).map(|attempt| attempt.node.clone()).unwrap_or_default();
    (build.failure_class, build.failure_reason) = (class.into(), reason);
    build.message = format!("{} {because}", build.message);
}

pub(crate) fn judge(build: &Build) -> Finding {
    if build.reason == Reason::TemplateRejected.to_string() {
        return finding(Class::Configuration, &build.reason, "No Job was made.".to_owned());
    }
    match (&build.pod_refusal, deciding::attempt(build)) {
        (Some(refusal), _) if is_out_of_time(build) => {
            finding(Class::Configuration, &refusal.reason, refusal.message.clone())
        }
        (_, Some(attempt)) => judge_attempt(attempt, is_out_of_time(build), build.end_time),
        (_, None) if build.attempts.is_empty() => {
            finding(Class::Unknown, "NoEvidence", "None of its pods was seen.".to_owned())
        }
        (_, None) => finding(Class::Unknown, "NoEvidence", "Every pod of it that was seen succeeded.".to_owned()),
    }
}

fn judge_attempt(attempt: &Attempt, out_of_time: bool, end: Option<Time>) -> Finding {
    let on_node = if attempt.node.is_empty() { String::new() } else { format!(" on the Node {}", attempt.node) };
    let pod = format!("The pod {}{on_node}", pod_name(attempt));
    let fate = node_fate(attempt).map(|fate| format!(" {fate}")).unwrap_or_default();

    let obstacle = attempt.obstacle.as_ref().filter(|obstacle| obstacle.reason != "CrashLoopBackOff");
    let never_started_in_time =
        attempt.disruption == "DeadlineExceeded" && (attempt.start_time.is_none() || obstacle.is_some());
    if !attempt.disruption.is_empty() && !never_started_in_time {
        let because =
            sentence(format!("{pod} was ended by Kubernetes ({})", attempt.disruption), &attempt.disruption_message);
        // The kubelet also ends a pod for passing its own deadline or storage limit.
        let over_own_limit = ["exceeds the total limit", "exceeded its local", "exceeds the limit"]
            .iter()
            .any(|words| attempt.disruption_message.contains(words));
        let class = if over_own_limit || attempt.disruption == "DeadlineExceeded" {
            Class::Workload
        } else {
            Class::Infrastructure
        };
        return finding(class, &attempt.disruption, because + &fate);
    }
    if attempt.node_delete_time.is_some_and(|gone| Some(gone) <= attempt.end_time.max(end)) {
        return finding(Class::Infrastructure, "NodeDeleted", format!("{pod} lost its Node.{fate}"));
    }
    if attempt.node_unready_time.is_some() && !attempt.oom_killed {
        return finding(Class::Infrastructure, "NodeNotReady", format!("{pod} ended while its Node had failed.{fate}"));
    }
    if let Some(obstacle) = obstacle {
        let (class, because) = unstarted::judge(attempt, obstacle);
        return finding(class, &obstacle.reason, because);
    }
    match (attempt.exit_code, attempt.exit_reason.as_str()) {
        _ if never_started_in_time || (out_of_time && attempt.start_time.is_none()) => finding(
            Class::Unknown,
            "NeverStarted",
            format!("{pod} had not started when time ran out, as when a volume cannot be mounted."),
        ),
        (Some(_), reason) if is_start_error(reason) => {
            let start = format!("{pod} could not start its container {}", attempt.container);
            finding(Class::Configuration, reason, sentence(start, &attempt.termination_message))
        }
        (Some(_), "Unknown" | "ContainerStatusUnknown") => finding(
            Class::Infrastructure,
            "ContainerLost",
            format!("{pod} lost its container {}, as when a Node restarts.", attempt.container),
        ),
        (Some(code), _) if code != 0 && attempt.oom_killed => {
            finding(Class::Workload, "OOMKilled", format!("{pod} failed. {}", exit(attempt, code)))
        }
        (Some(code), _) if code != 0 => {
            // A Node that shuts down kills its containers, and one that restarts reports them with 255.
            let was_killed = matches!(code, 137 | 143 | 255);
            blame_workload(attempt, was_killed, "NonZeroExit", format!("{pod} failed. {}", exit(attempt, code)))
        }
        _ if out_of_time && attempt.start_time.is_some() => {
            let never_stopped = attempt.containers.iter().any(|run| run.end_time.is_none());
            blame_workload(attempt, never_stopped, "DeadlineExceeded", format!("{pod} was still running."))
        }
        _ if attempt.phase() == Phase::Deleted => {
            finding(Class::Unknown, "PodDeleted", format!("{pod} was deleted, and nothing says why."))
        }
        _ => finding(Class::Unknown, "NoEvidence", format!("{pod} left no sign of what went wrong.")),
    }
}

/// A failure that is the workload's if its Node was well. If the Node was not seen and the pod ended as pods on a
/// failed Node do, the class is not known.
fn blame_workload(attempt: &Attempt, looks_like_node_failure: bool, reason: &str, because: String) -> Finding {
    if !attempt.node_unknown {
        return finding(Class::Workload, reason, because);
    }
    let because = format!("{because} Whether its Node had failed is not known, as Muster has not seen that Node.");
    if looks_like_node_failure || attempt.unready_time.is_some() {
        finding(Class::Unknown, "NodeUnknown", because)
    } else {
        finding(Class::Workload, reason, because)
    }
}

fn pod_name(attempt: &Attempt) -> &str {
    attempt.pod.as_ref().map_or("", |pod| &pod.name)
}

fn exit(attempt: &Attempt, code: i32) -> String {
    exit_sentence(&attempt.container, code, attempt.oom_killed, &attempt.memory_limit)
}

fn node_fate(attempt: &Attempt) -> Option<String> {
    let fate = match (attempt.node_unready_time, attempt.node_delete_time) {
        (None, None) => return None,
        (Some(since), None) => format!("had not been ready since {since}"),
        (None, Some(gone)) => format!("was gone by {gone}"),
        (Some(since), Some(gone)) => format!("had not been ready since {since}, and was gone by {gone}"),
    };
    Some(format!("The Node {} {fate}.", attempt.node))
}

/// What became of an attempt, in a line.
pub(crate) fn account(attempt: &Attempt) -> String {
    let place = if attempt.node.is_empty() { "no Node".to_owned() } else { format!("the Node {}", attempt.node) };
    let parts = [
        Some(format!("The pod {}, on {place}, is {}.", pod_name(attempt), attempt.phase().as_str_name())),
        attempt.obstacle.as_ref().map(|obstacle| obstacle.message.clone()),
        (!attempt.disruption.is_empty())
            .then(|| sentence(format!("Kubernetes ended it ({})", attempt.disruption), &attempt.disruption_message)),
        attempt.exit_code.map(|code| exit(attempt, code)),
        (!attempt.termination_message.is_empty())
            .then(|| format!("Its last words were {:?}.", attempt.termination_message.trim())),
        node_fate(attempt),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

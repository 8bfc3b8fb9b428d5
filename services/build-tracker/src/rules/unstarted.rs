//! Whose fault it is that a pod could not start, as far as the words of the kubelet and the scheduler tell.

use muster_api::v1::{Attempt, Obstacle, build::FailureClass as Class};

use super::nodes::is_outage_taint;

/// The class of a failure that `obstacle` caused, and the cause in sentences.
pub(super) fn judge(attempt: &Attempt, obstacle: &Obstacle) -> (Class, String) {
    let because = obstacle.message.clone();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| obstacle.message.contains(phrase));
    match obstacle.reason.as_str() {
        "ImagePullBackOff" if says(&["Too Many Requests", "toomanyrequests", "TOOMANYREQUESTS"]) => {
            (Class::Infrastructure, because)
        }
        "Unschedulable" if !attempt.unavailable_nodes.is_empty() => {
            let nodes = &attempt.unavailable_nodes;
            (Class::Infrastructure, format!("Every Node that could have run it was unavailable: {nodes}. {because}"))
        }
        "Unschedulable" if says(&["Insufficient ", "Too many pods", "no nodes available"]) => {
            (Class::Infrastructure, because)
        }
        "Unschedulable" => {
            let refusals = refusals(&obstacle.message);
            let has = |sort| refusals.contains(&sort);
            if has(Refusal::Outage) && !has(Refusal::UnnamedTaint) && !has(Refusal::Other) {
                (Class::Infrastructure, because)
            } else if attempt.node_unknown && (has(Refusal::Outage) || has(Refusal::UnnamedTaint)) {
                (Class::Unknown, format!("{because} Whether the Nodes were out of order is not known."))
            } else {
                (Class::Configuration, because)
            }
        }
        _ => (Class::Configuration, because),
    }
}

/// Why the scheduler passed over some Nodes.
#[derive(Clone, Copy, PartialEq)]
enum Refusal {
    /// They were cordoned, not ready or under pressure.
    Outage,
    /// They are kept for the control plane.
    ControlPlane,
    /// They had a taint, and the scheduler does not say which.
    UnnamedTaint,
    Other,
}

/// Reads a message such as `0/3 nodes are available: 1 node(s) were unschedulable, 2 node(s) had …. preemption: …`.
fn refusals(message: &str) -> Vec<Refusal> {
    let Some((_, rest)) = message.split_once("nodes are available: ") else { return Vec::new() };
    let list = rest.split(". ").next().unwrap_or(rest).replace(", that the pod didn't tolerate", "");
    let sort = |clause: &str| {
        let taint_key = clause.split_once('{').and_then(|(_, taint)| taint.split([':', '}']).next());
        match taint_key {
            Some(key) if is_outage_taint(key) => Refusal::Outage,
            Some("node-role.kubernetes.io/control-plane" | "node-role.kubernetes.io/master") => Refusal::ControlPlane,
            None if clause.contains("were unschedulable") => Refusal::Outage,
            None if clause.contains("taint") => Refusal::UnnamedTaint,
            _ => Refusal::Other,
        }
    };
    list.split(", ").map(sort).collect()
}

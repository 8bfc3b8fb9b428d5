//! Whose fault it is that a pod could not start, judged from the messages of the kubelet and the scheduler.

use muster_api::v1::{Attempt, Obstacle, build::FailureClass as Class};
use muster_causes::KubeReason::{self, ImagePullBackOff, Unschedulable};

use super::nodes::is_outage_taint;

const RATE_LIMITED: &[&str] = &["Too Many Requests", "toomanyrequests", "TOOMANYREQUESTS"];
const NO_CAPACITY: &[&str] = &["Insufficient ", "Too many pods", "no nodes available"];

/// The class of a failure that `obstacle` caused, and a message that explains it.
pub(super) fn diagnose(attempt: &Attempt, obstacle: &Obstacle) -> (Class, String) {
    let message = obstacle.message.clone();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| obstacle.message.contains(phrase));
    match KubeReason::of(&obstacle.reason) {
        Some(ImagePullBackOff) if says(RATE_LIMITED) => (Class::Infrastructure, message),
        Some(Unschedulable) if !attempt.unavailable_nodes.is_empty() => {
            let nodes = &attempt.unavailable_nodes;
            (Class::Infrastructure, format!("Every Node that could have run it was unavailable: {nodes}. {message}"))
        }
        Some(Unschedulable) if says(NO_CAPACITY) => (Class::Infrastructure, message),
        Some(Unschedulable) => {
            let rejections = node_rejections(&obstacle.message);
            let has = |rejection| rejections.contains(&rejection);
            if has(NodeRejection::Outage) && !has(NodeRejection::UnnamedTaint) && !has(NodeRejection::Other) {
                (Class::Infrastructure, message)
            } else if attempt.node_unknown && (has(NodeRejection::Outage) || has(NodeRejection::UnnamedTaint)) {
                (Class::Unknown, format!("{message} Whether the Nodes were out of order is not known."))
            } else {
                (Class::Configuration, message)
            }
        }
        _ => (Class::Configuration, message),
    }
}

/// Why the scheduler rejected some Nodes for a pod.
#[derive(Clone, Copy, PartialEq)]
enum NodeRejection {
    /// The Nodes were cordoned, not ready or under pressure.
    Outage,
    /// The Nodes are reserved for the control plane.
    ControlPlane,
    /// The Nodes had a taint that the scheduler does not name.
    UnnamedTaint,
    Other,
}

/// Parses a message such as `0/3 nodes are available: 1 node(s) were unschedulable, 2 node(s) had …. preemption: …`.
fn node_rejections(message: &str) -> Vec<NodeRejection> {
    let Some((_, rest)) = message.split_once("nodes are available: ") else { return Vec::new() };
    let list = rest.split(". ").next().unwrap_or(rest).replace(", that the pod didn't tolerate", "");
    let classify = |clause: &str| {
        let taint_key = clause.split_once('{').and_then(|(_, taint)| taint.split([':', '}']).next());
        match taint_key {
            Some(key) if is_outage_taint(key) => NodeRejection::Outage,
            Some("node-role.kubernetes.io/control-plane" | "node-role.kubernetes.io/master") => {
                NodeRejection::ControlPlane
            }
            None if clause.contains("were unschedulable") => NodeRejection::Outage,
            None if clause.contains("taint") => NodeRejection::UnnamedTaint,
            _ => NodeRejection::Other,
        }
    };
    list.split(", ").map(classify).collect()
}

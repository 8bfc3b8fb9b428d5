//! Reading the message in which the scheduler says why no Node fits a pod.

/// Whether a taint means that a Node is out of order, and not that it is reserved for other work.
pub fn is_outage_taint(key: &str) -> bool {
    let prefixes = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
    let autoscaler_taints = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
    prefixes.iter().any(|prefix| key.starts_with(prefix)) || autoscaler_taints.contains(&key)
}

/// Whether the scheduler stopped at one of the pod's claims. It then looked at no Node, so their state does not matter.
pub fn blames_claim(message: &str) -> bool {
    message.contains("unbound immediate PersistentVolumeClaims") || message.contains("persistentvolumeclaim \"")
}

/// Whether the scheduler rejected Nodes only because they were out of order, or reserved for the control plane.
pub(crate) fn blames_outage(message: &str) -> bool {
    let rejections = node_rejections(message);
    let is_explained =
        |rejection: &NodeRejection| matches!(rejection, NodeRejection::Outage | NodeRejection::ControlPlane);
    rejections.contains(&NodeRejection::Outage) && rejections.iter().all(is_explained)
}

/// Whether the scheduler rejected any Node that may have been out of order.
pub(crate) fn may_blame_outage(message: &str) -> bool {
    node_rejections(message)
        .iter()
        .any(|rejection| matches!(rejection, NodeRejection::Outage | NodeRejection::UnnamedTaint))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damaged_message_blames_an_outage_without_naming_one() {
        let outage = "0/3 nodes are available: 1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }, \
                      2 node(s) had untolerated taint {node.kubernetes.io/not-ready: }. preemption: 0/3 nodes are available.";
        let full = "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) had untolerated taint {gpu: true}.";
        let mut blamed = 0;
        for (seed, message) in muster_testkit::damaged(&[outage, full], &["taint {", " node(s) "], 5000) {
            if blames_outage(&message) {
                assert!(
                    message.contains("node.kubernetes.io/") && may_blame_outage(&message),
                    "seed {seed}: {message}"
                );
                blamed += 1;
            }
        }
        assert!(blamed > 100, "{blamed}");
    }
}

//! Who took a Node.
//!
//! The Node's own taints and conditions say that it is leaving. Events only say more exactly why, since they can be forged.

use std::time::Duration;

use muster_api::{
    Time,
    store::{NodeState, node_state},
    v1::Event,
};
use muster_model::{ObjectState, Observed, View, events::name_link};

/// A Node has no namespace, and Kubernetes puts its Events here.
pub const NODE_EVENTS_NAMESPACE: &str = "default";
/// How long after a pod's end the sign of its Node's departure may be seen, and still explain that end.
const NOTICE_DELAY: Duration = Duration::from_secs(600);

/// Why a Node was taken out of service, from the vaguest reason to the most exact.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
pub enum Departure {
    /// Someone cordoned it. Its pods go only if it is drained too.
    Cordoned,
    /// It restarted.
    Rebooted,
    /// It was shut down.
    Shutdown,
    /// Karpenter took it, and did not say why.
    Disrupted,
    /// The cluster autoscaler no longer needed it.
    ScaleDown,
    /// Karpenter found it empty or little used.
    Consolidation,
    /// Karpenter found that it no longer fits its NodePool.
    Drift,
    /// Its cloud stopped it, other than as a spot instance.
    Maintenance,
    /// Its cloud took a spot instance back.
    SpotInterruption,
}

use Departure::*;

const TAINTS: [(&str, Departure); 8] = [
    ("ToBeDeletedByClusterAutoscaler", ScaleDown),
    ("aws-node-termination-handler/asg-lifecycle-termination", ScaleDown),
    ("aws-node-termination-handler/rebalance-recommendation", SpotInterruption),
    ("aws-node-termination-handler/scheduled-maintenance", Maintenance),
    ("aws-node-termination-handler/spot-itn", SpotInterruption),
    ("cloud.google.com/impending-node-termination", Maintenance),
    ("karpenter.sh/disrupted", Disrupted),
    ("remediator.kubernetes.azure.com/unschedulable", Maintenance),
];

impl Departure {
    /// The departure that a Node's own state shows. `is_spot` says that the Node is labelled as a spot instance.
    pub fn shown_by(node: &NodeState, is_spot: bool) -> Option<Self> {
        let of_taints = TAINTS.iter().filter(|(key, _)| node.taints.iter().any(|taint| taint.key == *key));
        let says_shutdown = |condition: &node_state::Condition| {
            condition.r#type == "Ready"
                && condition.cause.as_ref().is_some_and(|it| it.message.contains("node is shutting down"))
        };
        let shutdown = node.conditions.iter().any(says_shutdown).then_some(Shutdown);
        let found = of_taints
            .map(|(_, departure)| *departure)
            .chain(shutdown)
            .chain(node.unschedulable.then_some(Cordoned))
            .max()?;
        // Google and Azure give no other sign when they take a spot instance back.
        let is_by_cloud = |taint: &node_state::Taint| {
            taint.key.starts_with("cloud.google.com/") || taint.key.starts_with("remediator.")
        };
        let is_preempted =
            is_spot && (found == Shutdown || (found == Maintenance && node.taints.iter().any(is_by_cloud)));
        Some(if is_preempted { SpotInterruption } else { found })
    }

    /// The departure in Karpenter's word for a disruption.
    pub fn of_karpenter(reason: &str) -> Option<Self> {
        match reason.split('/').next()? {
            "Underutilized" | "Empty" => Some(Consolidation),
            "Drifted" => Some(Drift),
            _ => None,
        }
    }

    /// The most exact departure that Events name.
    pub fn named_in(events: &[Event]) -> Option<Self> {
        let named = |event: &Event| match event.reason.as_str() {
            "SpotInterrupted" | "PreemptScheduled" => Some(SpotInterruption),
            "InstanceStopping" | "InstanceTerminating" | "InstanceUnhealthy" => Some(Maintenance),
            "DisruptionTerminating" => Self::of_karpenter(event.message.rsplit(": ").next()?),
            _ => None,
        };
        events.iter().filter_map(named).max()
    }

    /// Why a Node is leaving or has left, by its state and its Events. `None` if the Node does not show that it is.
    pub fn of(node: &Observed<NodeState>, view: &mut View<'_>) -> Option<Self> {
        let shown = node.state.departure.as_ref().and_then(|departure| departure.reason.parse().ok());
        let Some(since) = node.state.departure.as_ref().and_then(|it| it.time).or(node.deletion_began()) else {
            return shown;
        };
        // The kubelet gives a Node's name in place of its UID. So only the times tell it from other Nodes of that name.
        let link = name_link(NODE_EVENTS_NAMESPACE, NodeState::KIND, &node.name);
        shown.max(Self::named_in(&view.linked_events(&link, node.create_time.max(Some(since - NOTICE_DELAY)))))
    }

    /// Whether a Node's departure is among the things that end a pod with this reason.
    pub fn can_cause(disruption: &str) -> bool {
        let reasons = [
            "DeletionByPodGC",
            "DeletionByTaintManager",
            "EvictionByEvictionAPI",
            "NodeShutdown",
            "Terminated",
            "TerminationByKubelet",
        ];
        reasons.contains(&disruption)
    }

    /// The departure that was `found`, if it explains a pod that Kubernetes ended at `end`. Or else a reboot, if one does.
    /// `was_evicted` says that the pod went through the Eviction API, as in a drain.
    pub fn explaining(found: Option<Self>, node: &NodeState, end: Time, was_evicted: bool) -> Option<Self> {
        let began = node.departure.as_ref().and_then(|departure| departure.time);
        let explains = |found: &Self| began <= Some(end + NOTICE_DELAY) && (*found != Cordoned || was_evicted);
        let has_rebooted =
            node.reboot_time.is_some_and(|time| (end - NOTICE_DELAY..=end + NOTICE_DELAY).contains(&time));
        found.filter(explains).or((has_rebooted && !was_evicted).then_some(Rebooted))
    }

    /// What happened to a Node, as a sentence.
    pub fn describe(self, node: &str) -> String {
        match self {
            Cordoned => format!("The Node {node} was cordoned."),
            Rebooted => format!("The Node {node} was rebooted."),
            Shutdown => format!("The Node {node} was shut down."),
            Disrupted => format!("Karpenter took the Node {node} away."),
            ScaleDown => format!("An autoscaler scaled down the Node {node}."),
            Consolidation => {
                format!("Karpenter took the Node {node} away in a consolidation, since it was little used.")
            }
            Drift => format!("Karpenter replaced the Node {node}, since it had drifted from its NodePool."),
            Maintenance => format!("The cloud stopped the Node {node}, as for maintenance."),
            SpotInterruption => format!("The cloud took the Node {node} back in a spot interruption."),
        }
    }

    /// What the owner of a build that went with the Node can do. `None` if the advice of the build's cause fits.
    pub fn advice(self) -> Option<&'static str> {
        match self {
            SpotInterruption => Some("Run it again. Keep builds that cannot be repeated off spot Nodes."),
            Consolidation | Drift | Disrupted => Some(
                "Run it again. The pod annotation karpenter.sh/do-not-disrupt: \"true\" makes Karpenter wait for it.",
            ),
            Rebooted | Shutdown | Maintenance => Some("Run it again."),
            Cordoned | ScaleDown => None,
        }
    }

    /// What happened to a Node, for a pod that went with it.
    pub fn describe_for_pod(self, node: &str) -> String {
        if self == Cordoned { format!("The Node {node} was cordoned and drained.") } else { self.describe(node) }
    }
}

//! What the Nodes say about an attempt that did not succeed. It is noted on the attempt, so it outlasts them.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::{NodeState, node_state::Taint, observation::Presence, pod_state::Placement},
    v1::{Attempt, Build, attempt::Phase},
};
use muster_filter::Selector;
use muster_model::{Kind, Observed};

use super::{Evidence, Pod};
use crate::record::Builds;

pub(crate) type Node = Observed<NodeState>;

/// The conditions under which a Node takes no pods, the taint that Kubernetes sets for each, and words for it.
const PRESSURES: [(&str, &str, &str); 4] = [
    ("DiskPressure", "node.kubernetes.io/disk-pressure", "under disk pressure"),
    ("MemoryPressure", "node.kubernetes.io/memory-pressure", "under memory pressure"),
    ("PIDPressure", "node.kubernetes.io/pid-pressure", "under PID pressure"),
    ("NetworkUnavailable", "node.kubernetes.io/network-unavailable", "without a network"),
];
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// How much is known of which Nodes there are.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Coverage {
    /// It does not matter to the build any more, so what its attempts have noted stands.
    #[default]
    NotAsked,
    /// No complete list of Nodes has been seen.
    Unlisted,
    /// Every change to Nodes has been seen through this time.
    Through(Time),
}

/// Whether a taint says that a Node is out of order, as opposed to being kept for other work.
pub(super) fn is_outage_taint(key: &str) -> bool {
    let prefixes = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
    let of_autoscalers = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
    prefixes.iter().any(|prefix| key.starts_with(prefix)) || of_autoscalers.contains(&key)
}

/// Whether a build has ended and has noted all that the list of Nodes can say about these pods.
pub(crate) fn is_settled(build: &Build, pods: &[&Pod]) -> bool {
    let is_noted = |pod: &&Pod| build.attempts.iter().any(|attempt| attempt.pod == Some(pod.reference()));
    Builds::is_final(build)
        && !build.details_pending
        && !build.attempts.iter().any(|attempt| attempt.node_unknown)
        && (build.omitted_attempt_count > 0 || pods.iter().all(is_noted))
}

/// Notes the Nodes' part in an attempt. `before` is the attempt as it was stored.
pub(super) fn note(attempt: &mut Attempt, before: &Attempt, pod: &Pod, evidence: &Evidence) {
    let Some(end) = attempt.end_time.or(evidence.give_up_time) else { return };
    if attempt.phase() == Phase::Succeeded {
        return;
    }
    if attempt.node.is_empty() {
        note_availability(attempt, before, pod, end, evidence);
    } else {
        note_fate(attempt, before, end, evidence);
    }
}

/// Notes whether an attempt's Node had failed or gone by `end`.
fn note_fate(attempt: &mut Attempt, before: &Attempt, end: Time, evidence: &Evidence) {
    (attempt.node_unready_time, attempt.node_delete_time) = (before.node_unready_time, before.node_delete_time);
    // A later Node of the same name is another machine.
    let placed = attempt.schedule_time.unwrap_or(end);
    let is_its_node = |node: &&Node| node.name == attempt.node && node.create_time <= Some(placed);
    let Some(node) = evidence.nodes.iter().rfind(is_its_node) else {
        let has_fate = attempt.node_unready_time.is_some() || attempt.node_delete_time.is_some();
        attempt.node_unknown = match evidence.node_coverage {
            Coverage::NotAsked => before.node_unknown,
            Coverage::Unlisted => !has_fate,
            Coverage::Through(_) => false,
        };
        return;
    };

    attempt.node_unready_time = unready_since(node, end);
    if attempt.phase() == Phase::Deleted || !attempt.disruption.is_empty() {
        attempt.node_delete_time = gone_since(node);
    }
}

/// The start of the outage that a Node was in at `time`, if it was in one.
fn unready_since(node: &Node, time: Time) -> Option<Time> {
    let past = node.state.outages.iter().filter(|outage| outage.end_time >= Some(time)).map(|outage| outage.start_time);
    past.chain([node.state.unready_since]).flatten().find(|start| *start <= time)
}

fn gone_since(node: &Node) -> Option<Time> {
    let vanished = node.observe_time.filter(|_| node.presence() == Presence::Vanished);
    node.deletion_began().or(vanished)
}

/// Notes whether any Node could have taken a pod that was still unscheduled at `end`.
fn note_availability(attempt: &mut Attempt, before: &Attempt, pod: &Pod, end: Time, evidence: &Evidence) {
    attempt.unavailable_nodes.clone_from(&before.unavailable_nodes);
    if !attempt.unavailable_nodes.is_empty() {
        return;
    }
    match evidence.node_coverage {
        Coverage::NotAsked => attempt.node_unknown = before.node_unknown,
        Coverage::Unlisted => attempt.node_unknown = true,
        Coverage::Through(proven) => {
            let placement = pod.state.placement.clone().unwrap_or_default();
            attempt.unavailable_nodes = unavailable(&evidence.all_nodes, &placement, end).unwrap_or_default();
            attempt.node_unknown = attempt.unavailable_nodes.is_empty() && proven < end;
        }
    }
}

/// If every Node that suits a pod was out of order at `time`: how many were, for each cause.
fn unavailable(nodes: &[Node], placement: &Placement, time: Time) -> Option<String> {
    let existed = |node: &&Node| node.create_time <= Some(time) && gone_since(node).is_none_or(|gone| gone > time);
    let existing: Vec<_> = nodes.iter().filter(existed).collect();

    let selectors: Vec<Selector> = placement.node_selectors.iter().filter_map(|text| text.parse().ok()).collect();
    let suits = |node: &&Node| {
        let is_selected = selectors.is_empty() || selectors.iter().any(|selector| selector.matches(&node.labels));
        let is_reserved = repelling_taints(node, placement).any(|taint| !is_outage_taint(&taint.key));
        is_selected && !is_reserved
    };
    let suitable: Vec<_> = existing.iter().copied().filter(suits).collect();
    // If none suits the pod, the cluster is at fault only if it could have run nothing at all.
    let candidates = if suitable.is_empty() { existing } else { suitable };

    let mut counts = BTreeMap::<_, usize>::new();
    for node in candidates {
        *counts.entry(outage(node, placement, time)?).or_default() += 1;
    }
    let parts: Vec<_> = counts.iter().map(|(cause, count)| format!("{count} {cause}")).collect();
    Some(parts.join(", "))
}

/// Why a Node was out of order for a pod at `time`, if it was.
fn outage(node: &Node, placement: &Placement, time: Time) -> Option<&'static str> {
    let minds = |key: &str| !tolerates(placement, key, "NoSchedule");
    // A condition that has changed since `time` had the other value then.
    let held_then = |name: &str| {
        let condition = node.state.conditions.iter().find(|condition| condition.r#type == name)?;
        let changed = condition.cause.as_ref().and_then(|cause| cause.time);
        Some((condition.status == "True") != (changed > Some(time)))
    };
    let has_recovered_since = node.state.unready_since.is_none() && held_then("Ready") == Some(false);
    if (unready_since(node, time).is_some() || has_recovered_since) && minds(NOT_READY_TAINT) {
        return Some("not ready");
    }
    // A Node that stops reporting turns every condition to Unknown, which says nothing about the time before.
    let is_reporting = node.state.unready_since.is_none_or(|since| since <= time);
    let pressure = PRESSURES.iter().find(|(name, taint, _)| held_then(name) == Some(true) && minds(taint));
    if let Some((.., words)) = pressure.filter(|_| is_reporting) {
        return Some(words);
    }

    let is_later = |taint: &Taint| taint.add_time > Some(time);
    let was_cordoned_later = node.state.taints.iter().any(|taint| taint.key == CORDON_TAINT && is_later(taint));
    if node.state.unschedulable && !was_cordoned_later && minds(CORDON_TAINT) {
        return Some("cordoned");
    }
    // A taint with no time is believed only while no condition has changed since.
    let has_changed_since =
        node.state.conditions.iter().any(|it| it.cause.as_ref().and_then(|it| it.time) > Some(time));
    let was_there = |taint: &Taint| taint.add_time.map_or(!has_changed_since, |added| added <= time);
    let mut taints = repelling_taints(node, placement);
    taints.any(|taint| is_outage_taint(&taint.key) && was_there(taint)).then_some("tainted as out of service")
}

/// The taints of a Node that keep a pod away.
fn repelling_taints<'a>(node: &'a Node, placement: &'a Placement) -> impl Iterator<Item = &'a Taint> {
    let repels =
        |taint: &&Taint| taint.effect != "PreferNoSchedule" && !tolerates(placement, &taint.key, &taint.effect);
    node.state.taints.iter().filter(repels)
}

fn tolerates(placement: &Placement, key: &str, effect: &str) -> bool {
    let covers = |given: &str, wanted: &str| given.is_empty() || given == wanted;
    placement.tolerations.iter().any(|it| covers(&it.key, key) && covers(&it.effect, effect))
}

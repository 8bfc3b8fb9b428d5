//! The part that Nodes played in an attempt that did not succeed. The attempt stores it, so it outlasts the Nodes.

use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::{Cause, node_state::Taint, observation::Presence, pod_state::Placement},
    v1::{Attempt, Build, attempt::Phase},
};
use muster_causes::{Departure, KubeReason, is_outage_taint};
use muster_filter::Selector;
use muster_model::{Kind, kinds::Builds};

use self::Condition::*;
use super::observations::{Node, NodeCoverage, Observations, Pod};

/// The types of a Node's conditions, spelled as Kubernetes spells them.
#[derive(Clone, Copy, strum::IntoStaticStr)]
enum Condition {
    Ready,
    DiskPressure,
    MemoryPressure,
    PIDPressure,
    NetworkUnavailable,
}

muster_model::compare_with_text!(Condition);

/// The conditions under which a Node takes no pods, each with the taint that Kubernetes sets and a description.
const PRESSURES: [(Condition, &str, &str); 4] = [
    (DiskPressure, "node.kubernetes.io/disk-pressure", "under disk pressure"),
    (MemoryPressure, "node.kubernetes.io/memory-pressure", "under memory pressure"),
    (PIDPressure, "node.kubernetes.io/pid-pressure", "under PID pressure"),
    (NetworkUnavailable, "node.kubernetes.io/network-unavailable", "without a network"),
];
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// Whether a build has ended, and already stores all that the list of Nodes can say about `pods`.
pub(crate) fn has_all_node_facts(build: &Build, pods: &[&Pod]) -> bool {
    let has_attempt = |pod: &&Pod| build.attempts.iter().any(|attempt| attempt.pod == Some(pod.reference()));
    Builds::is_final(build)
        && !build.details_pending
        && !build.attempts.iter().any(|attempt| attempt.node_unknown)
        && (build.omitted_attempt_count > 0 || pods.iter().all(has_attempt))
}

/// Fills in an attempt's fields about Nodes. `before` is the attempt as it was stored.
pub(super) fn add_node_facts(attempt: &mut Attempt, before: &Attempt, pod: &Pod, observed: &Observations) {
    let Some(end) = attempt.end_time.or(observed.give_up_time) else { return };
    match attempt.phase() {
        Phase::Succeeded => {}
        _ if attempt.node.is_empty() => add_unavailable_nodes(attempt, before, pod, end, observed),
        _ => add_node_failure(attempt, before, end, observed),
    }
}

/// Stores whether an attempt's Node had failed or gone by `end`.
fn add_node_failure(attempt: &mut Attempt, before: &Attempt, end: Time, observed: &Observations) {
    attempt.node_unready_time = before.node_unready_time;
    attempt.node_delete_time = before.node_delete_time;
    attempt.node_departure.clone_from(&before.node_departure);
    // A Node of the same name that was created after the pod was scheduled is another machine.
    let scheduled = attempt.schedule_time.unwrap_or(end);
    let is_its_node = |node: &&Node| node.name == attempt.node && node.create_time <= Some(scheduled);
    let Some(node) = observed.nodes.iter().rfind(is_its_node) else {
        attempt.node_unknown = match observed.node_coverage {
            NodeCoverage::NotNeeded => before.node_unknown,
            NodeCoverage::Unlisted => before.node_unready_time.is_none() && before.node_delete_time.is_none(),
            NodeCoverage::Listed(_) => false,
        };
        return;
    };

    attempt.node_unready_time = unready_since(node, end);
    // A Node that goes after its pod has exited by itself is not to blame.
    if attempt.phase() == Phase::Deleted || !attempt.disruption.is_empty() {
        attempt.node_delete_time = gone_since(node);
    }

    let was_evicted = attempt.disruption == "EvictionByEvictionAPI";
    let was_lost =
        attempt.exit_reason == KubeReason::Unknown || attempt.exit_reason == KubeReason::ContainerStatusUnknown;
    let went_with_node = Departure::can_cause(&attempt.disruption)
        || was_lost
        || attempt.node_unready_time.is_some()
        || attempt.node_delete_time.is_some();
    let departure = Departure::explaining(observed.departures.get(&node.uid).copied(), &node.state, end, was_evicted);
    // The Node's Events expire, and the Node then shows a vaguer reason.
    if let Some(departure) = departure.max(before.node_departure.parse().ok()).filter(|_| went_with_node) {
        attempt.node_departure = departure.to_string();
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

/// For a pod that was still unscheduled at `end`, stores why no Node could take it, if none could.
fn add_unavailable_nodes(attempt: &mut Attempt, before: &Attempt, pod: &Pod, end: Time, observed: &Observations) {
    attempt.unavailable_nodes.clone_from(&before.unavailable_nodes);
    if !attempt.unavailable_nodes.is_empty() {
        return;
    }
    match observed.node_coverage {
        NodeCoverage::NotNeeded => attempt.node_unknown = before.node_unknown,
        NodeCoverage::Unlisted => attempt.node_unknown = true,
        NodeCoverage::Listed(proof) => {
            let placement = pod.state.placement.clone().unwrap_or_default();
            attempt.unavailable_nodes = count_outages(&observed.all_nodes, &placement, end).unwrap_or_default();
            attempt.node_unknown = attempt.unavailable_nodes.is_empty() && !proof.reaches(end);
        }
    }
}

/// Returns a text such as "1 cordoned, 2 not ready" if every Node that suits a pod was out of order at `time`.
fn count_outages(nodes: &[Node], placement: &Placement, time: Time) -> Option<String> {
    let existed = |node: &&Node| node.create_time <= Some(time) && gone_since(node).is_none_or(|gone| gone > time);
    let existing: Vec<_> = nodes.iter().filter(existed).collect();

    let selectors: Vec<Selector> = placement.node_selectors.iter().filter_map(|text| text.parse().ok()).collect();
    let suits = |node: &&Node| {
        let is_selected = selectors.is_empty() || selectors.iter().any(|selector| selector.matches(&node.labels));
        let is_reserved = repelling_taints(node, placement).any(|taint| !is_outage_taint(&taint.key));
        is_selected && !is_reserved
    };
    let suitable: Vec<_> = existing.iter().copied().filter(suits).collect();
    // If no Node suits the pod, the cluster is at fault only if every Node was out of order.
    let candidates = if suitable.is_empty() { existing } else { suitable };

    let mut counts = BTreeMap::<_, usize>::new();
    for node in candidates {
        *counts.entry(outage(node, placement, time)?).or_default() += 1;
    }
    let parts: Vec<_> = counts.iter().map(|(outage, count)| format!("{count} {outage}")).collect();
    Some(parts.join(", "))
}

/// How a Node was out of order at `time`, if it was. An outage whose taint the pod tolerates does not count.
fn outage(node: &Node, placement: &Placement, time: Time) -> Option<&'static str> {
    let repels = |taint_key: &str| !tolerates(placement, taint_key, "NoSchedule");
    let has_changed = |change: &Option<Cause>| change.as_ref().is_some_and(|change| change.time > Some(time));
    let was_true = |wanted: Condition| {
        let condition = node.state.conditions.iter().find(|condition| condition.r#type == wanted)?;
        // A condition that has changed since `time` had the opposite value then.
        Some((condition.status == "True") != has_changed(&condition.cause))
    };
    let has_recovered_since = node.state.unready_since.is_none() && was_true(Ready) == Some(false);
    if (unready_since(node, time).is_some() || has_recovered_since) && repels(NOT_READY_TAINT) {
        return Some("not ready");
    }
    // When a Node stops reporting, all its conditions change to Unknown. That change says nothing about earlier values.
    let has_failed_since = node.state.unready_since.is_some_and(|since| since > time);
    let pressure = PRESSURES.iter().find(|(condition, taint, _)| was_true(*condition) == Some(true) && repels(taint));
    if let Some((.., description)) = pressure.filter(|_| !has_failed_since) {
        return Some(description);
    }

    let is_later = |taint: &Taint| taint.add_time > Some(time);
    let was_cordoned_later = node.state.taints.iter().any(|taint| taint.key == CORDON_TAINT && is_later(taint));
    if node.state.unschedulable && !was_cordoned_later && repels(CORDON_TAINT) {
        return Some("cordoned");
    }
    // A taint with no time may be newer than `time`. Count it only if none of the Node's conditions has changed since.
    let is_unchanged = !node.state.conditions.iter().any(|condition| has_changed(&condition.cause));
    let was_there = |taint: &Taint| taint.add_time.map_or(is_unchanged, |added| added <= time);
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
    placement.tolerations.iter().any(|toleration| covers(&toleration.key, key) && covers(&toleration.effect, effect))
}

//! Finding a machine's Node and a Node's machine, so that the two are never both listed.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Key, MachineState, NodeState, Write},
    v1::Machine,
};
use muster_causes::Departure;
use muster_model::{
    Decision, HasObjectUid, KARPENTER, Kind, ObjectUid, Seen, Update, View, kinds::Machines, note, tracked_uid,
};

use super::{
    events,
    links::{self, By},
    mirrors::is_mirror,
    policies,
    settings::MachineDomain,
};
use crate::rules::{
    advice::AppliedPolicies,
    effect::Effect,
    node::{self, NodeSituation},
    node_link::{NodeLink, NodeMatcher},
    objects::Node,
};

/// The note that a Node has had a machine. It outlasts that machine's last state, which may be pruned first.
pub(super) const HAD_MACHINE: &str = "had_machine";

/// A Node is listed after this long even if Machines cannot be seen. Its record goes again if it turns out to have one.
const WAIT_FOR_MACHINES: Duration = Duration::from_secs(30);

/// The machines that have anything in common with a Node, each with the time when it was seen to go, if it was.
fn matchers(node: &Node, view: &mut View<'_>) -> Vec<(NodeMatcher, Option<Time>)> {
    let mut found = Vec::new();
    for link in links::identity_of_node(node) {
        let mut tracked = view.linked_objects::<MachineState>(&link);
        tracked.retain(|machine| !is_mirror(machine, view));
        // A restore of etcd can bring back a Machine whose record has ended. Its Node then gets a record of its own.
        tracked.retain(|machine| {
            let record = view.record_summary::<Machines>(&tracked_uid::<Machines>(&machine.object_uid()));
            !machine.is_present() || !record.is_some_and(|record| Machines::is_final(&record))
        });
        found.extend(
            tracked
                .iter()
                .map(|machine| (NodeMatcher::tracked(machine), machine.observe_time.filter(|_| !machine.is_present()))),
        );
        let records = view.linked_records::<Machines>(&link, usize::MAX);
        found.extend(
            records.iter().filter(|machine| machine.managed).map(|machine| (NodeMatcher::managed(machine), None)),
        );
    }
    found.sort_by(|a, b| a.0.uid.cmp(&b.0.uid));
    found.dedup_by(|a, b| a.0.uid == b.0.uid);
    found
}

pub(super) fn competitors(node: &Node, view: &mut View<'_>) -> Vec<NodeMatcher> {
    matchers(node, view).into_iter().map(|(matcher, _)| matcher).collect()
}

/// Whether a Node is linked to a machine that has neither failed nor gone.
pub(super) fn has_machine(node: &Node, view: &mut View<'_>) -> bool {
    competitors(node, view).iter().any(|matcher| {
        matcher.is_working && matches!(choose(matcher, view), NodeLink::Node(found) if found.uid == node.uid)
    })
}

fn choose(matcher: &NodeMatcher, view: &mut View<'_>) -> NodeLink {
    let mut nodes: Vec<_> =
        links::identity_of(matcher).iter().flat_map(|link| view.linked_objects::<NodeState>(link)).collect();
    nodes.sort_by(|a, b| (a.create_time, &a.uid).cmp(&(b.create_time, &b.uid)));
    nodes.dedup_by(|a, b| a.uid == b.uid);
    matcher.choose(nodes, |node| competitors(node, view))
}

/// A machine's Node. One that it had and that has gone stays its Node until it has another.
pub(super) fn link(matcher: &NodeMatcher, machine: &Machine, view: &mut View<'_>) -> NodeLink {
    let link = choose(matcher, view);
    let is_still_named =
        |name: &str| matcher.named.as_ref().is_none_or(|named| named.name.is_empty() || named.name == name);
    let had = machine.node.as_ref().filter(|had| !machine.node_is_remote && is_still_named(&had.name));
    match (link, had) {
        (NodeLink::None, Some(had)) => match view.guarded_object::<NodeState>(&had.object_uid()) {
            Seen::Present(_) | Seen::Unknown => NodeLink::None,
            gone => {
                let seen_to_go = gone.last().and_then(|node| node.deletion_began().or(node.observe_time));
                NodeLink::Gone(
                    had.clone(),
                    machine.node_delete_time.or(seen_to_go).or_else(|| view.proof::<NodeState>("").time()),
                )
            }
        },
        (link, _) => link,
    }
}

impl MachineDomain {
    pub(super) fn evaluate_node(
        &self,
        uid: &ObjectUid,
        view: &mut View<'_>,
    ) -> (Option<Update<Machine>>, Seen<NodeState>) {
        let seen = view.guarded_object::<NodeState>(uid).unless(|node| self.scope.exclusion(node));
        let record = view.guarded_record::<Machines>(&tracked_uid::<Machines>(uid));
        let mut applied = AppliedPolicies::default();
        let named_machine = seen.last().and_then(|node| node.state.openshift_machine.split_once('/'));
        let situation = NodeSituation {
            lacks_named_machine: named_machine
                .is_some_and(|(namespace, _)| view.peek_is_served::<MachineState>(namespace)),
            had_machine: view.guarded_note(HAD_MACHINE, uid),
            departure: seen.last().and_then(|node| Departure::of(node, view)),
        };
        let update = node::decide(record, &seen, &situation, |machine| {
            applied = policies::applied_to(machine, view);
            applied.evaluator(view.proof::<NodeState>(""))
        });
        (update.map(|update| applied.annotate(update)), seen)
    }

    pub(super) fn follow_node(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let (seen, record) =
            (view.guarded_object::<NodeState>(uid), view.guarded_record::<Machines>(&tracked_uid::<Machines>(uid)));
        let is_noted = view.guarded_note(HAD_MACHINE, uid);
        if let Some(node) = seen.last().filter(|node| node.is_present() || record.is_none()) {
            let is_this_node = |link| match link {
                NodeLink::Node(found) => found.uid == **uid,
                NodeLink::Gone(found, _) => found.uid == **uid,
                NodeLink::Ambiguous(_) | NodeLink::None => false,
            };
            let mut owners = matchers(node, view);
            owners.retain(
                |(matcher, _)| {
                    if node.is_present() { is_this_node(choose(matcher, view)) } else { matcher.matches(node) }
                },
            );
            let has_machine = owners.iter().any(|(_, gone)| gone.is_none() || !node.is_present())
                || view.count_records::<Machines>(&By::NodeUid(uid).link()) > 0;
            if has_machine || (is_noted && !node.is_present()) {
                // The Node may have got a record before its machine was known. Delete that duplicate, unless it has ended.
                let duplicate =
                    record.filter(|record| !Machines::is_final(record)).map(|record| retire(record, node, view));
                let writes =
                    duplicate.into_iter().flatten().chain((!is_noted).then(|| note::<NodeState>(HAD_MACHINE, uid)));
                return Decision { writes: writes.collect(), ..Decision::default() };
            }
            if let Some(deadline) = record
                .is_none()
                .then(|| proof_needed(node, owners.iter().filter_map(|(_, gone)| *gone).max(), view))
                .flatten()
            {
                return Decision { deadline: Some(deadline), keeps_tombstones: true, ..Decision::default() };
            }
        }
        let (update, seen) = self.evaluate_node(uid, view);
        events::keep(update.as_ref(), view);
        let mut decision = view.decision::<Machines, _, _>(update, seen.last());
        decision
            .writes
            .extend((is_noted && matches!(seen, Seen::Present(_))).then(|| Write::delete(Key::new(HAD_MACHINE, uid))));
        decision
    }
}

/// The write that takes away the record of a Node that has turned out to have a machine.
///
/// A Node of Karpenter may have had its record for long, from before Muster watched NodeClaims. That record is ended, so
/// that its history stays.
fn retire(record: Machine, node: &Node, view: &mut View<'_>) -> Vec<Write> {
    let machines = view.linked_objects::<MachineState>(&By::NodeName(&node.name).link());
    match machines.iter().find(|machine| machine.group == KARPENTER) {
        Some(claim) => view.write_beside::<Machines>(node::handed_over(record, &claim.name)),
        None => vec![Write::delete(Key::new(Machines::NAME, &record.uid))],
    }
}

/// The time through which feeds must be confirmed before a Node counts as having no machine. `None` once they are.
fn proof_needed(node: &Node, machine_gone_time: Option<Time>, view: &mut View<'_>) -> Option<Time> {
    // A Node is deleted before its Machine, and the feeds may show that the other way round.
    if machine_gone_time.is_some_and(|time| !view.proof::<NodeState>("").reaches(time)) {
        return machine_gone_time;
    }
    // A Machine is created before its Node.
    let needed = if view.peek_is_served::<MachineState>("") { node.create_time.min(node.observe_time) } else { None };
    let proof = view.without_awaiting(|view| view.proof::<MachineState>("")).time();
    let now = view.proof::<NodeState>("").time();
    let is_worth_waiting = now < node.observe_time.map(|seen| seen + WAIT_FOR_MACHINES);
    ((proof.is_none() || proof < needed) && is_worth_waiting)
        .then(|| now.unwrap_or_default() + Duration::from_micros(1))
}

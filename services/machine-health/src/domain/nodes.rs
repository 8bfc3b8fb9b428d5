//! Finding a machine's Node and a Node's machine, so that the two are never both listed.

use std::time::Duration;

use muster_api::{
    Time,
    store::{Key, MachineState, NodeState, Write},
    v1::Machine,
};
use muster_model::{Decision, HasObjectUid, Kind, ObjectUid, Seen, Update, View, note, tracked_uid};

use super::{
    MachineDomain,
    links::{self, By},
    machine::Jury,
    mirrors::is_mirror,
};
use crate::{
    record::Machines,
    rules::{
        Node,
        effect::Effect,
        link::{Claimant, Link},
        node,
    },
};

/// The note that a Node has had a machine. It outlasts that machine's last state, which may be pruned first.
pub(super) const HAD_MACHINE: &str = "had_machine";

/// A Node is listed after this long even if Machines cannot be seen. Its record goes again if it turns out to have one.
const PATIENCE: Duration = Duration::from_secs(30);

/// The machines that have anything in common with a Node, each with the time when it was seen to go, if it was.
fn claimants(node: &Node, view: &mut View<'_>) -> Vec<(Claimant, Option<Time>)> {
    let mut found = Vec::new();
    for link in links::identity_of_node(node) {
        let mut tracked = view.linked_objects::<MachineState>(&link);
        tracked.retain(|machine| !is_mirror(machine, view));
        // The ending of one that a restore of etcd has brought back stands, so its Node must speak for itself.
        tracked.retain(|machine| {
            let record = view.record_summary::<Machines>(&tracked_uid::<Machines>(&machine.object_uid()));
            !machine.is_present() || !record.is_some_and(|record| Machines::is_final(&record))
        });
        found.extend(
            tracked
                .iter()
                .map(|machine| (Claimant::tracked(machine), machine.observe_time.filter(|_| !machine.is_present()))),
        );
        let records = view.linked_records::<Machines>(&link, usize::MAX);
        found
            .extend(records.iter().filter(|machine| machine.managed).map(|machine| (Claimant::managed(machine), None)));
    }
    found.sort_by(|a, b| a.0.uid.cmp(&b.0.uid));
    found.dedup_by(|a, b| a.0.uid == b.0.uid);
    found
}

pub(super) fn rivals(node: &Node, view: &mut View<'_>) -> Vec<Claimant> {
    claimants(node, view).into_iter().map(|(claimant, _)| claimant).collect()
}

/// Whether a Node is linked to a machine that has neither failed nor gone.
pub(super) fn has_machine(node: &Node, view: &mut View<'_>) -> bool {
    rivals(node, view).iter().any(|claimant| {
        claimant.is_active && matches!(choose(claimant, view), Link::Node(found) if found.uid == node.uid)
    })
}

fn choose(claimant: &Claimant, view: &mut View<'_>) -> Link {
    let mut nodes: Vec<_> =
        links::identity_of(claimant).iter().flat_map(|link| view.linked_objects::<NodeState>(link)).collect();
    nodes.sort_by(|a, b| (a.create_time, &a.uid).cmp(&(b.create_time, &b.uid)));
    nodes.dedup_by(|a, b| a.uid == b.uid);
    claimant.choose(nodes, |node| rivals(node, view))
}

/// A machine's Node. One that it had and that has gone stays its Node until it has another.
pub(super) fn link(claimant: &Claimant, machine: &Machine, view: &mut View<'_>) -> Link {
    let link = choose(claimant, view);
    let is_still_named =
        |name: &str| claimant.named.as_ref().is_none_or(|named| named.name.is_empty() || named.name == name);
    let had = machine.node.as_ref().filter(|had| !machine.node_is_remote && is_still_named(&had.name));
    match (link, had) {
        (Link::None, Some(had)) => match view.guarded_object::<NodeState>(&had.object_uid()) {
            Seen::Present(_) | Seen::Unknown => Link::None,
            gone => {
                let seen_to_go = gone.last().and_then(|node| node.deletion_began().or(node.observe_time));
                Link::Gone(
                    had.clone(),
                    machine.node_delete_time.or(seen_to_go).or_else(|| view.proof::<NodeState>("").time()),
                )
            }
        },
        (link, _) => link,
    }
}

impl MachineDomain {
    pub(super) fn judge_node(
        &self,
        uid: &ObjectUid,
        view: &mut View<'_>,
    ) -> (Option<Update<Machine>>, Seen<NodeState>) {
        let seen = view.guarded_object::<NodeState>(uid).unless(|node| self.scope.exclusion(node));
        let (record, mut jury) = (view.guarded_record::<Machines>(&tracked_uid::<Machines>(uid)), Jury::default());
        let update = node::decide(record, &seen, |machine| {
            jury = Jury::of(machine, view);
            jury.judge(view.proof::<NodeState>("").time())
        });
        (update.map(|update| jury.sign(update)), seen)
    }

    pub(super) fn follow_node(&self, uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
        let (seen, record) =
            (view.guarded_object::<NodeState>(uid), view.guarded_record::<Machines>(&tracked_uid::<Machines>(uid)));
        let is_noted = view.guarded_note(HAD_MACHINE, uid);
        if let Some(node) = seen.last().filter(|node| node.is_present() || record.is_none()) {
            let is_its = |link| match link {
                Link::Node(found) => found.uid == **uid,
                Link::Gone(found, _) => found.uid == **uid,
                Link::Ambiguous(_) | Link::None => false,
            };
            let mut owners = claimants(node, view);
            owners.retain(
                |(claimant, _)| if node.is_present() { is_its(choose(claimant, view)) } else { claimant.matches(node) },
            );
            let has_machine = owners.iter().any(|(_, gone)| gone.is_none() || !node.is_present())
                || view.count_records::<Machines>(&By::NodeUid(uid).link()) > 0;
            if has_machine || (is_noted && !node.is_present()) {
                // A record that it had before its machine was known would list it twice. An ending stands, though.
                let duplicate = record
                    .filter(|record| !Machines::is_final(record))
                    .map(|record| Write::delete(Key::new(Machines::NAME, &record.uid)));
                let writes = duplicate.into_iter().chain((!is_noted).then(|| note::<NodeState>(HAD_MACHINE, uid)));
                return Decision { writes: writes.collect(), ..Decision::default() };
            }
            if let Some(deadline) =
                record.is_none().then(|| doubt(node, owners.iter().filter_map(|(_, gone)| *gone).max(), view)).flatten()
            {
                return Decision { deadline: Some(deadline), keeps_tombstones: true, ..Decision::default() };
            }
        }
        let (update, seen) = self.judge_node(uid, view);
        let mut decision = view.decision::<Machines, _, _>(update, seen.last());
        decision
            .writes
            .extend((is_noted && matches!(seen, Seen::Present(_))).then(|| Write::delete(Key::new(HAD_MACHINE, uid))));
        decision
    }
}

/// The time through which feeds must be confirmed before a Node counts as having no machine. `None` once they are.
fn doubt(node: &Node, machine_went: Option<Time>, view: &mut View<'_>) -> Option<Time> {
    // A Node is deleted before its Machine, and the feeds may show that the other way round.
    if machine_went.is_some() && view.proof::<NodeState>("").time() < machine_went {
        return machine_went;
    }
    // A Machine is created before its Node.
    let needed = if view.peek_is_served::<MachineState>("") { node.create_time.min(node.observe_time) } else { None };
    let proof = view.without_awaiting(|view| view.proof::<MachineState>("")).time();
    let now = view.proof::<NodeState>("").time();
    let is_worth_waiting = now < node.observe_time.map(|seen| seen + PATIENCE);
    ((proof.is_none() || proof < needed) && is_worth_waiting)
        .then(|| now.unwrap_or_default() + Duration::from_micros(1))
}

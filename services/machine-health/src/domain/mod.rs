//! Connects the rules to the reconcile loop: which entries wake which key, and what each rule reads.

mod events;
mod fleet;
mod hosts;
mod links;
mod machine;
mod mirrors;
mod neighbours;
mod nodes;
mod policies;
mod sets;
mod settings;
mod unlinked;

use muster_api::{
    holds,
    store::{
        CertificateRequestState, HealthCheckState, HostState, InfrastructureState, MachineSetState, MachineState,
        NodeState,
    },
    v1::ObjectReference,
};
use muster_model::{
    Decision, Domain, Follow, HasObjectUid, Kind, ObjectState, ObjectUid, RecordUid, Route, View,
    kinds::{Fleets, Hosts, Machines, Policies, Sets},
};
use prost::Message;

use self::links::{By, Group};
use crate::{
    fleet_id::FleetId,
    rules::{effect::Effect, policy},
};

pub(crate) use self::settings::MachineDomain;

/// The key of a tracked record is its object's UID. The key of a managed record is its own uid.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Node(ObjectUid),
    TrackedMachine(ObjectUid),
    ManagedMachine(RecordUid),
    Host(ObjectUid),
    TrackedSet(ObjectUid),
    ManagedSet(RecordUid),
    Check(ObjectUid),
    Policy(RecordUid),
    Fleet(FleetId),
}

fn key_of(
    source: Option<&ObjectReference>,
    uid: &str,
    tracked: fn(ObjectUid) -> Key,
    managed: fn(RecordUid) -> Key,
) -> Key {
    source.map_or_else(|| managed(RecordUid::new(uid)), |source| tracked(source.object_uid()))
}

impl Domain for MachineDomain {
    type Key = Key;
    type Effect = Effect;

    fn follows(&self) -> Vec<Follow<Key>> {
        vec![
            Follow::objects::<NodeState>(|node| Route::to([Key::Node(node.object_uid())]).linked(links::of_node(node))),
            Follow::objects::<MachineState>(|machine| {
                let fleet = Key::Fleet(FleetId::of(&machine.namespace, &machine.state.fleet));
                Route::to([Key::TrackedMachine(machine.object_uid()), fleet]).linked(links::of_source(machine))
            }),
            Follow::objects::<HostState>(|host| Route::to([Key::Host(host.object_uid())]).linked(links::of_host(host))),
            Follow::objects::<MachineSetState>(|set| {
                let fleet = FleetId::of(&set.namespace, &set.state.fleet);
                let links = [By::Namespace(&set.namespace), By::Fleet(&fleet, Group::All)].map(By::link);
                Route::to([Key::TrackedSet(set.object_uid()), Key::Fleet(fleet)])
                    .linked(links.into_iter().filter(|_| set.is_present()).chain([By::Named(&set.name).link()]))
            }),
            Follow::objects::<HealthCheckState>(|check| {
                Route::to([Key::Check(check.object_uid())]).linked([By::Namespace(&check.namespace).link()])
            }),
            Follow::objects::<InfrastructureState>(|machine| {
                Route::default().linked(machine.owner.as_ref().map(|owner| By::Owner(&owner.uid).link()))
            })
            .as_detail(),
            Follow::objects::<CertificateRequestState>(|request| {
                let is_waiting = request.state.blocks_join && request.is_present();
                Route::default().linked(is_waiting.then(|| neighbours::request_link(&request.state.node)))
            })
            .as_detail(),
            Follow::events(&[NodeState::KIND, MachineState::KIND, "NodeClaim"], |_| None),
            Follow::notes(nodes::HAD_MACHINE),
            Follow::notes(mirrors::WAS_MIRROR),
            Follow::records::<Machines>(|machine| {
                let is_node = machine.source.as_ref().is_some_and(|source| source.kind == NodeState::KIND);
                let tracked = if is_node { Key::Node } else { Key::TrackedMachine };
                Route::to([key_of(machine.source.as_ref(), &machine.uid, tracked, Key::ManagedMachine)])
                    .linked(links::of_machine(machine))
                    .summarized_by(Machines::is_ended(machine))
            }),
            Follow::records::<Hosts>(|host| {
                let failing = host.failing_repeatedly.then(|| By::Fleet(&FleetId::default(), Group::Failing).link());
                Route::to(host.source.as_ref().map(|source| Key::Host(source.object_uid()))).linked(failing)
            }),
            Follow::records::<Sets>(|set| {
                let fleet = FleetId::of(&set.namespace, &set.fleet);
                let groups = [Some(Group::All), holds(&set.conditions, "ReplacementLoop").then_some(Group::Failing)];
                let groups = groups.into_iter().flatten().filter(|_| !Sets::is_ended(set));
                Route::to([key_of(set.source.as_ref(), &set.uid, Key::TrackedSet, Key::ManagedSet)])
                    .linked(groups.map(|group| By::Fleet(&fleet, group).link()))
                    .summarized_by((set.paused, set.drain_timeout, set.template.as_ref().map(Message::encode_to_vec)))
            }),
            Follow::records::<Policies>(|policy| {
                let in_force =
                    (policy.managed && !Policies::is_ended(policy)).then(|| By::Namespace(&policy.namespace).link());
                Route::to([key_of(policy.source.as_ref(), &policy.uid, Key::Check, Key::Policy)])
                    .linked(in_force)
                    .summarized_by((policies::thresholds_of(policy), policy::is_blocking(policy)))
            }),
            Follow::records::<Fleets>(|fleet| Route::to([Key::Fleet(FleetId::of(&fleet.namespace, &fleet.name))])),
        ]
    }

    fn standing_keys(&self) -> Vec<Key> {
        vec![Key::Fleet(FleetId::default())]
    }

    fn decide(&self, key: &Key, view: &mut View<'_>) -> Decision<Effect> {
        match key {
            Key::Node(uid) => self.follow_node(uid, view),
            Key::TrackedMachine(uid) => mirrors::unless_mirror::<Machines, MachineState>(uid, view, |view| {
                let (update, source) = self.evaluate_tracked(uid, view);
                events::keep(update.as_ref(), view);
                // The rule may still need the deleted Machine, to settle whether it had failed.
                let keeps_tombstones =
                    update.as_ref().is_some_and(|it| Machines::is_ended(&it.record) && it.deadline.is_some());
                Decision { keeps_tombstones, ..view.decision::<Machines, _, _>(update, source.last()) }
            }),
            Key::ManagedMachine(uid) => {
                let Some(machine) = view.guarded_record::<Machines>(uid) else { return Decision::default() };
                let machine::Evaluation { update, effect, host, .. } = self.evaluate_managed(machine, view);
                events::keep(Some(&update), view);
                Decision {
                    effects: effect.into_iter().collect(),
                    ..view.decision::<Machines, _, _>(Some(update), host.as_ref())
                }
            }
            Key::Host(uid) => hosts::follow(uid, view),
            Key::TrackedSet(uid) => {
                mirrors::unless_mirror::<Sets, MachineSetState>(uid, view, |view| sets::follow_tracked(uid, view))
            }
            Key::ManagedSet(uid) => self.run_set(uid, view),
            Key::Check(uid) => policies::follow_check(uid, view),
            Key::Policy(uid) => policies::follow_managed(uid, view),
            Key::Fleet(id) => self.evaluate_fleet(id, view),
        }
    }
}

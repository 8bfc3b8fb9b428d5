//! What each rule reads.

mod fleet;
mod links;
mod machine;
mod mirrors;
mod nodes;
mod sets;
mod unlinked;

use muster_api::{
    holds,
    store::{HealthCheckState, HostState, MachineSetState, MachineState, NodeState},
    v1::{MachineHealthPolicy, ObjectReference, machine::Health},
};
use muster_model::{
    Decision, Domain, Follow, HasObjectUid, Kind, ObjectState, ObjectUid, RecordUid, Route, Scope, View, tracked_uid,
};
use prost::Message;

use self::{
    links::{By, Group},
    machine::Managed,
};
use crate::{
    record::{FleetId, Fleets, Hosts, Machines, Policies, Sets},
    rules::{effect::Effect, fleet::Gate, host, policy},
};

#[derive(Default)]
pub(crate) struct MachineDomain {
    pub scope: Scope,
    pub managed_namespaces: Vec<String>,
    pub gate: Gate,
}

/// What is tracked is decided under its object's UID, and what is managed under its own uid.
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
                    .summarized_by((thresholds_of(policy), policy::is_blocking(policy)))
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
                let (update, source) = self.judge_tracked(uid, view);
                // Whether it had failed awaits a time of the cluster's clock, which may be ahead of the store's.
                let keeps_tombstones =
                    update.as_ref().is_some_and(|it| Machines::is_ended(&it.record) && it.deadline.is_some());
                Decision { keeps_tombstones, ..view.decision::<Machines, _, _>(update, source.last()) }
            }),
            Key::ManagedMachine(uid) => {
                let Some(machine) = view.guarded_record::<Machines>(uid) else { return Decision::default() };
                let Managed { update, effect, host, .. } = self.judge_managed(machine, view);
                Decision {
                    effects: effect.into_iter().collect(),
                    ..view.decision::<Machines, _, _>(Some(update), host.as_ref())
                }
            }
            Key::Host(uid) => follow_host(uid, view),
            Key::TrackedSet(uid) => {
                mirrors::unless_mirror::<Sets, MachineSetState>(uid, view, |view| sets::follow_tracked(uid, view))
            }
            Key::ManagedSet(uid) => self.run_set(uid, view),
            Key::Check(uid) => {
                let (check, record_uid) = (view.guarded_object::<HealthCheckState>(uid), tracked_uid::<Policies>(uid));
                let now = check
                    .last()
                    .and_then(|check| view.proof_in_group::<HealthCheckState>(&check.group, &check.namespace).time());
                let update = policy::track_check(
                    view.guarded_record::<Policies>(&record_uid),
                    &check,
                    &census(&record_uid, view),
                    now,
                );
                view.decision::<Policies, _, _>(update, check.last())
            }
            Key::Policy(uid) => {
                let in_force = view.guarded_record::<Policies>(uid).filter(|policy| !Policies::is_ended(policy));
                let update = in_force
                    .map(|policy| policy::tally(policy, &census(uid, view), view.proof::<NodeState>("").time()));
                view.decision::<Policies, NodeState, _>(update, None)
            }
            Key::Fleet(id) => self.judge_fleet(id, view),
        }
    }
}

/// The part of a policy that its machines read, so that its counts do not wake them all.
fn thresholds_of(policy: &MachineHealthPolicy) -> Vec<u8> {
    let MachineHealthPolicy { selector, node_conditions, startup_timeout, provision_timeout, remediate, .. } =
        policy.clone();
    MachineHealthPolicy {
        selector,
        node_conditions,
        startup_timeout,
        provision_timeout,
        remediate,
        ..Default::default()
    }
    .encode_to_vec()
}

fn census(policy_uid: &str, view: &mut View<'_>) -> policy::Census {
    let group = |group| By::Policy(policy_uid, group).link();
    policy::Census {
        total: view.count_records::<Machines>(&group(Group::All)),
        healthy: view.count_records::<Machines>(&group(Group::With(Health::Healthy))),
        others: view.linked_records::<Machines>(&group(Group::NotHealthy), 10),
    }
}

fn follow_host(uid: &ObjectUid, view: &mut View<'_>) -> Decision<Effect> {
    let (seen, record) =
        (view.guarded_object::<HostState>(uid), view.guarded_record::<Hosts>(&tracked_uid::<Hosts>(uid)));
    let machines = view.linked_records::<Machines>(&By::OnHost(uid).link(), usize::MAX);
    let is_orphan = seen.last().and_then(|host| host::claimant(&host.state)).is_some_and(|claimant| {
        // A machine that has yet to see a claim of its own will take this one up.
        let will_hold = |machine: muster_api::v1::Machine| machine.claim_time.is_none() || machines.contains(&machine);
        !view
            .record_summary::<Machines>(&RecordUid::new(claimant))
            .filter(|machine| !Machines::is_ended(machine))
            .is_some_and(will_hold)
    });
    let now = seen.last().and_then(|host| view.proof::<HostState>(&host.namespace).time());
    view.decision::<Hosts, _, _>(host::decide(record, &seen, &machines, is_orphan, now), seen.last())
}

//! What is read to judge a fleet. Once its gate has latched, that costs the same for any number of machines.

use muster_api::{
    Time,
    store::{Key, MachineSetState, MachineState, NodeState, Write},
    v1::{
        FleetStatus, Machine, MachineSet,
        machine::{Health, Phase},
        machine_set,
    },
};
use muster_model::{CLUSTER_API, Decision, Kind, OPENSHIFT, Observed, RecordUid, Scope, View};

use super::{
    MachineDomain,
    links::{By, Group},
    machine::adopter,
    mirrors::is_mirror,
};
use crate::{
    record::{FleetId, Fleets, Hosts, Machines, Sets},
    rules::{
        control_plane::ControlPlane,
        effect::Effect,
        fleet::{Census, ESTABLISHED, Roll},
        tracked,
    },
};

const SHOWN: usize = 100;

impl MachineDomain {
    pub(super) fn judge_fleet(&self, id: &FleetId, view: &mut View<'_>) -> Decision<Effect> {
        let record = view.guarded_record::<Fleets>(&RecordUid::new(&id.uid()));
        if !id.is_local() && is_empty(id, view) {
            let writes = record.map(|record| Write::delete(Key::new(Fleets::NAME, &record.uid))).into_iter().collect();
            return Decision { writes, ..Decision::default() };
        }
        let proofs = if id.is_local() {
            [
                view.proof_in_group::<MachineState>(OPENSHIFT, "").time(),
                view.proof_in_group::<MachineSetState>(OPENSHIFT, "").time().min(view.proof::<NodeState>("").time()),
            ]
        } else {
            [
                view.proof_in_group::<MachineState>(CLUSTER_API, &id.namespace).time(),
                view.proof_in_group::<MachineSetState>(CLUSTER_API, &id.namespace).time(),
            ]
        };
        let Some(now) = proofs.into_iter().min().flatten() else {
            return Decision { deadline: Some(Time::default()), ..Decision::default() };
        };
        let FleetId { namespace, name } = id.clone();
        let fleet = record.unwrap_or_else(|| FleetStatus { namespace, name, uid: id.uid(), ..FleetStatus::default() });
        let census = census(id, fleet.latched, view);
        view.decision::<Fleets, NodeState, _>(Some(self.gate.decide(fleet, census, now)), None)
    }
}

/// Whether a fleet has no Machine and no MachineSet, other than mirrors.
fn is_empty(id: &FleetId, view: &mut View<'_>) -> bool {
    let all = By::Fleet(id, Group::All).link();
    // A mirror has no record, so this spares a large fleet the reading of its objects.
    let has_recorded_machine = view.count_objects::<MachineState>(&all) > 0 && view.count_records::<Machines>(&all) > 0;
    !has_recorded_machine
        && view.linked_objects::<MachineSetState>(&all).iter().all(|set| is_mirror(set, view))
        && view.linked_objects::<MachineState>(&all).iter().all(|machine| is_mirror(machine, view))
}

fn control_plane(id: &FleetId, is_latched: bool, view: &mut View<'_>) -> ControlPlane {
    if id.is_local() || is_latched {
        return ControlPlane::Running;
    }
    ControlPlane::of(&view.linked_objects::<MachineState>(&By::Fleet(id, Group::All).link()))
}

fn census(id: &FleetId, is_latched: bool, view: &mut View<'_>) -> Census {
    let group = |group| By::Fleet(id, group).link();
    let by_name = |mut machines: Vec<Machine>| {
        machines.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        machines
    };
    let sick = [Health::Unhealthy, Health::Suspect, Health::Unknown]
        .map(|health| by_name(view.linked_records::<Machines>(&group(Group::RunningWith(health)), SHOWN)));
    let path = |namespace: &str, name: &str| format!("{namespace}/{name}");
    Census {
        sets: rolls(id, is_latched, view),
        control_plane: control_plane(id, is_latched, view),
        total: view.count_records::<Machines>(&group(Group::All)),
        running: view.count_records::<Machines>(&group(Group::Running)),
        starting: view.count_records::<Machines>(&group(Group::Starting)),
        deleting: view.count_records::<Machines>(&group(Group::Deleting)),
        healthy: view.count_records::<Machines>(&group(Group::With(Health::Healthy))),
        suspect: view.count_records::<Machines>(&group(Group::With(Health::Suspect))),
        unhealthy: view.count_records::<Machines>(&group(Group::With(Health::Unhealthy))),
        not_running: by_name(view.linked_records::<Machines>(&group(Group::NotRunning), SHOWN)),
        not_healthy: sick.into_iter().flatten().take(SHOWN).collect(),
        looping_sets: view
            .linked_records::<Sets>(&group(Group::Failing), SHOWN)
            .iter()
            .map(|set| path(&set.namespace, &set.name))
            .collect(),
        failing_hosts: view
            .linked_records::<Hosts>(&group(Group::Failing), SHOWN)
            .iter()
            .map(|host| path(&host.namespace, &host.name))
            .collect(),
    }
}

/// A gate latches for good, so until then it counts tracked sets from their objects. Their records may lag.
fn rolls(id: &FleetId, is_latched: bool, view: &mut View<'_>) -> Vec<Roll> {
    let all = By::Fleet(id, Group::All).link();
    let mut records = view.linked_records::<Sets>(&all, usize::MAX);
    records.retain(|set| set.phase() == machine_set::Phase::Active && (is_latched || set.managed));
    let mut rolls: Vec<_> = records.iter().map(|set| recorded(set, is_latched, view)).collect();
    if !is_latched {
        let mut sets = view.linked_objects::<MachineSetState>(&all);
        sets.retain(|set| !is_mirror(set, view));
        let gated = sets.iter().filter(|set| set.delete_time.is_none() && !Scope::is_ignored(set));
        rolls.extend(gated.map(|set| observed(set, &sets, view)));
    }
    rolls.sort_by(|a, b| a.name.cmp(&b.name));
    rolls
}

fn size(count: i32) -> usize {
    count.try_into().unwrap_or(0)
}

fn recorded(set: &MachineSet, is_latched: bool, view: &mut View<'_>) -> Roll {
    let roll =
        Roll { name: set.name.clone(), replicas: size(set.replicas), create_time: set.create_time, ..Roll::default() };
    if is_latched {
        return Roll { machines: size(set.machine_count), ..roll };
    }
    with_phases(roll, view.linked_records::<Machines>(&By::Set(&set.uid).link(), usize::MAX).iter().map(Machine::phase))
}

fn observed(set: &Observed<MachineSetState>, all: &[Observed<MachineSetState>], view: &mut View<'_>) -> Roll {
    let mut machines = view.linked_objects::<MachineState>(&By::Unowned(&set.namespace).link());
    machines.retain(|machine| adopter(machine, all).is_some_and(|adopter| adopter.uid == set.uid));
    machines.extend(view.linked_objects::<MachineState>(&By::Owner(&set.uid).link()));
    let roll = Roll {
        name: set.name.clone(),
        replicas: size(set.state.replicas),
        // A creation time in the future must not put off the end of the grace.
        create_time: set.create_time.into_iter().chain(set.state.first_seen_time).min(),
        is_established: set
            .state
            .first_seen_time
            .zip(set.create_time)
            .is_some_and(|(seen, created)| seen.since(created) > ESTABLISHED),
        seen_time: machines.iter().map(|machine| machine.observe_time).chain([set.observe_time]).max().flatten(),
        ..Roll::default()
    };
    with_phases(roll, machines.iter().map(tracked::phase_of))
}

fn with_phases(mut roll: Roll, phases: impl Iterator<Item = Phase>) -> Roll {
    for phase in phases.filter(|phase| !matches!(phase, Phase::Deleting | Phase::Deleted | Phase::Lost)) {
        roll.machines += 1;
        roll.running += usize::from(phase == Phase::Running);
        roll.failed += usize::from(phase == Phase::Failed);
    }
    roll
}

//! What is read to decide a fleet. Once the fleet has latched, this costs the same for any number of machines.

use muster_api::{
    Time,
    store::{Key, MachineSetState, MachineState, NodeState, Write},
    v1::{
        FleetStatus, Machine, MachineSet,
        machine::{Health, Phase},
        machine_set,
    },
};
use muster_model::{
    CLUSTER_API, Decision, Kind, OPENSHIFT, Observed, RecordUid, Scope, View,
    kinds::{Fleets, Hosts, Machines, Sets},
};

use super::{
    links::{By, Group},
    mirrors::is_mirror,
    settings::MachineDomain,
};
use crate::{
    fleet_id::FleetId,
    rules::{
        control_plane::ControlPlane,
        effect::Effect,
        fleet::{ESTABLISHED_AGE, FleetCounts, SetCounts},
        objects::phase_of,
        set::adopter,
    },
};

const SHOWN: usize = 100;

impl MachineDomain {
    pub(super) fn evaluate_fleet(&self, id: &FleetId, view: &mut View<'_>) -> Decision<Effect> {
        let record = view.guarded_record::<Fleets>(&RecordUid::new(&id.uid()));
        if !id.is_local() && is_empty(id, view) {
            let writes = record.map(|record| Write::delete(Key::new(Fleets::NAME, &record.uid))).into_iter().collect();
            return Decision { writes, ..Decision::default() };
        }
        let (group, namespace) = if id.is_local() { (OPENSHIFT, "") } else { (CLUSTER_API, id.namespace.as_str()) };
        let mut proof = view.proof_in_group::<MachineState>(group, namespace);
        proof = proof.min(view.proof_in_group::<MachineSetState>(group, namespace));
        if id.is_local() {
            proof = proof.min(view.proof::<NodeState>(""));
        }
        if !proof.exists() {
            // Any proof reaches this deadline.
            return Decision { deadline: Some(Time::default()), ..Decision::default() };
        }
        let FleetId { namespace, name } = id.clone();
        let fleet = record.unwrap_or_else(|| FleetStatus { namespace, name, uid: id.uid(), ..FleetStatus::default() });
        let counts = fleet_counts(id, fleet.latched, view);
        view.decision::<Fleets, NodeState, _>(Some(self.bootstrap.decide(fleet, counts, proof)), None)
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

fn fleet_counts(id: &FleetId, is_latched: bool, view: &mut View<'_>) -> FleetCounts {
    let group = |group| By::Fleet(id, group).link();
    let by_name = |mut machines: Vec<Machine>| {
        machines.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        machines
    };
    let sick = [Health::Unhealthy, Health::Suspect, Health::Unknown]
        .map(|health| by_name(view.linked_records::<Machines>(&group(Group::RunningWith(health)), SHOWN)));
    let path = |namespace: &str, name: &str| format!("{namespace}/{name}");
    FleetCounts {
        sets: set_counts(id, is_latched, view),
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

/// Latching cannot be undone. So until then, tracked sets are counted from their objects, because their records may lag.
fn set_counts(id: &FleetId, is_latched: bool, view: &mut View<'_>) -> Vec<SetCounts> {
    let all = By::Fleet(id, Group::All).link();
    let mut records = view.linked_records::<Sets>(&all, usize::MAX);
    records.retain(|set| set.phase() == machine_set::Phase::Active && (is_latched || set.managed));
    let mut set_counts: Vec<_> = records.iter().map(|set| recorded(set, is_latched, view)).collect();
    if !is_latched {
        let mut sets = view.linked_objects::<MachineSetState>(&all);
        sets.retain(|set| !is_mirror(set, view));
        let gated = sets.iter().filter(|set| set.delete_time.is_none() && !Scope::is_ignored(set));
        set_counts.extend(gated.map(|set| observed(set, &sets, view)));
    }
    set_counts.sort_by(|a, b| a.name.cmp(&b.name));
    set_counts
}

fn size(count: i32) -> usize {
    count.try_into().unwrap_or(0)
}

fn recorded(set: &MachineSet, is_latched: bool, view: &mut View<'_>) -> SetCounts {
    let counts = SetCounts {
        name: set.name.clone(),
        replicas: size(set.replicas),
        create_time: set.create_time,
        ..SetCounts::default()
    };
    if is_latched {
        return SetCounts { machines: size(set.machine_count), ..counts };
    }
    with_phases(
        counts,
        view.linked_records::<Machines>(&By::Set(&set.uid).link(), usize::MAX).iter().map(Machine::phase),
    )
}

fn observed(set: &Observed<MachineSetState>, all: &[Observed<MachineSetState>], view: &mut View<'_>) -> SetCounts {
    let mut machines = view.linked_objects::<MachineState>(&By::Unowned(&set.namespace).link());
    machines.retain(|machine| adopter(machine, all).is_some_and(|adopter| adopter.uid == set.uid));
    machines.extend(view.linked_objects::<MachineState>(&By::Owner(&set.uid).link()));
    let counts = SetCounts {
        name: set.name.clone(),
        replicas: size(set.state.replicas),
        // A creation time in the future must not put off the end of the grace.
        create_time: set.create_time.into_iter().chain(set.state.first_seen_time).min(),
        is_established: set
            .state
            .first_seen_time
            .zip(set.create_time)
            .is_some_and(|(seen, created)| seen.since(created) > ESTABLISHED_AGE),
        seen_time: machines.iter().map(|machine| machine.observe_time).chain([set.observe_time]).max().flatten(),
        ..SetCounts::default()
    };
    with_phases(counts, machines.iter().map(phase_of))
}

fn with_phases(mut counts: SetCounts, phases: impl Iterator<Item = Phase>) -> SetCounts {
    for phase in phases.filter(|phase| !matches!(phase, Phase::Deleting | Phase::Deleted | Phase::Lost)) {
        counts.machines += 1;
        counts.running += usize::from(phase == Phase::Running);
        counts.failed += usize::from(phase == Phase::Failed);
    }
    counts
}

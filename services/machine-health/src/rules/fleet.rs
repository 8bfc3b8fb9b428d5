//! The status of a fleet, which is all the machines of one cluster.
//!
//! A fleet is INITIALIZING until it meets the [`BootstrapCriteria`]. Then it is *latched*: it stays AVAILABLE for good,
//! and later faults show only in its conditions.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        FleetStatus, Machine,
        fleet_status::{Phase, Trouble},
        machine::Health,
    },
};
use muster_model::{Proof, Update, set_condition};
use muster_text::clip;

use super::{
    control_plane::ControlPlane,
    summary::{MOST_NAMED, count, list_machines, short_list},
};

/// If a set was this old when Muster first saw it, its cluster finished its bootstrap long ago.
pub(crate) const ESTABLISHED_AGE: Duration = Duration::from_secs(86_400);

/// A bootstrap is over when the control plane runs, every set has all its machines, and enough machines are running.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BootstrapCriteria {
    /// How many machines must be running, if more than one is expected.
    pub minimum: u16,
    /// How long the bootstrap may take before the fleet is DEGRADED.
    pub grace: Duration,
}

impl Default for BootstrapCriteria {
    fn default() -> Self {
        Self { minimum: 2, grace: Duration::from_secs(1200) }
    }
}

/// One set's size. Machines that are being deleted are not counted.
#[derive(Default)]
pub(crate) struct SetCounts {
    pub name: String,
    pub replicas: usize,
    pub machines: usize,
    pub running: usize,
    pub failed: usize,
    pub create_time: Option<Time>,
    /// Whether the set was older than [`ESTABLISHED_AGE`] when first seen.
    pub is_established: bool,
    /// When the latest change to the set or its machines was seen.
    pub seen_time: Option<Time>,
}

/// A fleet's machines, in sets or not. Only `deleting` counts machines that are being deleted.
pub(crate) struct FleetCounts {
    pub sets: Vec<SetCounts>,
    pub control_plane: ControlPlane,
    pub total: usize,
    pub running: usize,
    pub starting: usize,
    pub deleting: usize,
    pub healthy: usize,
    pub suspect: usize,
    pub unhealthy: usize,
    // Each of these lists is cut off at a limit.
    pub not_running: Vec<Machine>,
    pub not_healthy: Vec<Machine>,
    pub looping_sets: Vec<String>,
    pub failing_hosts: Vec<String>,
}

/// Why a fleet does not meet the criteria.
struct Unmet {
    message: String,
    /// Whether so many machines have failed that waiting cannot help.
    is_permanent: bool,
}

impl BootstrapCriteria {
    /// `proof` covers every feed of the fleet, and must not be empty.
    pub(crate) fn decide(self, mut fleet: FleetStatus, counts: FleetCounts, proof: Proof) -> Update<FleetStatus> {
        let is_established = counts.sets.iter().any(|set| set.is_established);
        fleet.latched |= is_established && counts.control_plane.obstacle().is_none();
        let unmet = self.unmet(&counts).filter(|_| !fleet.latched);

        // A fleet with no Machines must not latch, because the first Machine of its control plane may be yet to come.
        let may_latch = fleet.latched || !matches!(counts.control_plane, ControlPlane::Unknown);
        let last_change = counts.sets.iter().filter_map(|set| set.seen_time.or(proof.time())).max();
        let last_change = last_change.filter(|_| may_latch);
        let has_passed = unmet.is_none() && (fleet.latched || last_change.is_some());
        fleet.pass_time = fleet.pass_time.or(last_change).filter(|_| has_passed);
        // Latching needs proof, because a feed that is behind may still hide another set.
        fleet.latched |= fleet.pass_time.is_some_and(|time| proof.reaches(time));

        let starts = counts.sets.iter().filter_map(|set| set.create_time).chain(counts.control_plane.start_time());
        let grace_end = starts.min().map(|began| began + self.grace);
        let is_overdue = grace_end.is_none_or(|end| proof.reaches(end));
        let (phase, reason, message, deadline) = match unmet {
            Some(Unmet { message, is_permanent: true }) => (Phase::Degraded, "MachinesFailed", message, None),
            Some(Unmet { message, .. }) if is_overdue => (Phase::Degraded, "BootstrapTimeout", message, None),
            Some(Unmet { message, .. }) => (Phase::Initializing, "Initializing", message, grace_end),
            None if fleet.latched => (Phase::Available, "Initialized", "Its bootstrap is over.".to_owned(), None),
            None if last_change.is_none() => {
                (Phase::Available, "NoMachineSets", "It has no machine sets to wait for.".to_owned(), None)
            }
            None => {
                let message = "Enough machines are running, and Muster is confirming that.";
                (Phase::Initializing, "Initializing", message.to_owned(), fleet.pass_time)
            }
        };
        fleet.set_phase(phase);
        fleet.reason = reason.to_owned();
        fleet.message = message;
        set_conditions(&mut fleet, &counts, proof);

        let record = FleetStatus {
            create_time: fleet.create_time.or(proof.time()),
            expected_count: count(counts.sets.iter().map(|set| set.replicas).sum()),
            machine_count: count(counts.total),
            running_count: count(counts.running),
            healthy_count: count(counts.healthy),
            unhealthy_count: count(counts.unhealthy),
            not_running: counts.not_running.into_iter().map(trouble).collect(),
            not_healthy: counts.not_healthy.into_iter().map(trouble).collect(),
            looping_sets: counts.looping_sets,
            failing_hosts: counts.failing_hosts,
            ..fleet
        };
        Update { record, since: None, deadline }
    }

    fn unmet(self, counts: &FleetCounts) -> Option<Unmet> {
        let sum = |field: fn(&SetCounts) -> usize| counts.sets.iter().map(field).sum::<usize>();
        let expected = sum(|set| set.replicas);
        let running = sum(|set| set.running);
        let needed = if expected > 1 { expected.min(self.minimum.into()) } else { 0 };

        let mut sentences = Vec::from_iter(counts.control_plane.obstacle().map(str::to_owned));
        let wrong_size: Vec<_> = counts.sets.iter().filter(|set| set.machines != set.replicas).collect();
        if !wrong_size.is_empty() {
            let size = |set: &&SetCounts| format!("{} has {} of {} machines", set.name, set.machines, set.replicas);
            sentences.push(format!("The set {}.", short_list(wrong_size.iter().map(size), wrong_size.len())));
        }
        if running < needed {
            sentences.push(format!("{running} of {expected} machines are running, and {needed} must be."));
        }
        if sentences.is_empty() {
            return None;
        }

        let in_control_plane = counts.not_running.iter().filter(|machine| counts.control_plane.has(&machine.name));
        let in_sets = counts.not_running.iter().filter(|machine| !machine.machine_set.is_empty());
        let mut awaited = in_control_plane.chain(in_sets);
        for machine @ Machine { name, reason, message, .. } in awaited.by_ref().take(MOST_NAMED) {
            let phase = machine.phase().as_str_name();
            sentences.push(format!("{name} is {phase} ({reason}): {}", clip(message.clone(), 300)));
        }
        sentences.extend(awaited.next().map(|_| "More are in not_running.".to_owned()));

        let too_many_failed = expected.saturating_sub(sum(|set| set.failed)) < needed;
        let control_plane_failed = matches!(counts.control_plane, ControlPlane::Down { have_all_failed: true, .. });
        Some(Unmet { message: sentences.join(" "), is_permanent: too_many_failed || control_plane_failed })
    }
}

fn trouble(Machine { namespace, name, uid, phase, health, reason, message, .. }: Machine) -> Trouble {
    Trouble { namespace, name, uid, phase, health, reason, message: clip(message, 1024) }
}

fn set_conditions(fleet: &mut FleetStatus, counts: &FleetCounts, proof: Proof) {
    let FleetCounts { total, healthy, suspect, unhealthy, starting, deleting, .. } = *counts;
    let phase = fleet.phase();
    // Each of these is a reason and a message, if it applies.
    let own = (fleet.reason.as_str(), fleet.message.clone());
    let initializing = (phase != Phase::Available).then(|| ("Initializing", fleet.message.clone()));
    let degraded = (phase == Phase::Degraded).then(|| own.clone());
    let is_scaling = starting + deleting > 0 || counts.sets.iter().any(|set| set.machines != set.replicas);
    let scaling = is_scaling
        .then(|| ("Scaling", format!("Machines are coming or going: {starting} starting, {deleting} being deleted.")));
    let some_unhealthy = (unhealthy > 0).then(|| {
        let listed = counts.not_healthy.iter().chain(&counts.not_running);
        let names = list_machines(listed.filter(|machine| machine.health() == Health::Unhealthy), unhealthy);
        ("MachinesUnhealthy", format!("{unhealthy} of {total} machines are unhealthy: {names}."))
    });
    let progressing = initializing.clone().or(scaling.clone());
    let not_upgradeable = initializing.clone().or(some_unhealthy.clone()).or(scaling);

    let mut set = |name, holds: Option<bool>, applies: Option<(&str, String)>| {
        let (reason, message) = applies.unwrap_or(("AsExpected", String::new()));
        set_condition(&mut fleet.conditions, name, holds, (reason.to_owned(), message), proof.time());
    };
    set("Available", Some(initializing.is_none()), initializing.or(Some(own)));
    set("Progressing", Some(progressing.is_some()), progressing);
    set("Degraded", Some(degraded.is_some()), degraded);
    set("Upgradeable", Some(not_upgradeable.is_none()), not_upgradeable);
    if some_unhealthy.is_some() {
        set("MachinesHealthy", Some(false), some_unhealthy);
    } else if total > 0 && healthy + suspect == 0 {
        set("MachinesHealthy", None, Some(("NoVerdict", "No machine can be judged.".to_owned())));
    } else {
        let message = format!("{healthy} of {total} machines are healthy, and none is unhealthy.");
        set("MachinesHealthy", Some(true), Some(("AsExpected", message)));
    }
}

/// The status of a fleet whose machines have not been listed yet.
pub(crate) fn pending(mut fleet: FleetStatus) -> FleetStatus {
    let (reason, message) = ("NotListed".to_owned(), "Muster has not listed the machines yet.".to_owned());
    for name in ["Available", "Progressing", "Degraded", "Upgradeable", "MachinesHealthy"] {
        set_condition(&mut fleet.conditions, name, None, (reason.clone(), message.clone()), None);
    }
    FleetStatus { phase: Phase::Pending.into(), reason, message, ..fleet }
}

/// Sets everything that depends on the machines' health to unknown. For use while Muster's view is stale.
pub(crate) fn withhold(fleet: &mut FleetStatus, since: Option<Time>) {
    for name in ["Upgradeable", "MachinesHealthy"] {
        let stale = ("Stale".to_owned(), "Muster's view of the machines is stale.".to_owned());
        set_condition(&mut fleet.conditions, name, None, stale, since);
    }
    fleet.not_running.iter_mut().chain(&mut fleet.not_healthy).for_each(|machine| machine.set_health(Health::Unknown));
}

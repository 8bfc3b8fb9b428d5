//! A fleet's conditions, and the gate that its bootstrap must pass once.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        FleetStatus, Machine,
        fleet_status::{Phase, Trouble},
        machine::Health,
    },
};
use muster_model::{Update, set_condition};
use muster_text::clip;

use super::{control_plane::ControlPlane, count, enumerate, name_each};

/// A cluster whose sets were this old when first seen is not being installed.
pub(crate) const ESTABLISHED: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate {
    /// How many machines must be running, if more than one is expected.
    pub minimum: u16,
    pub grace: Duration,
}

impl Default for Gate {
    fn default() -> Self {
        Self { minimum: 2, grace: Duration::from_secs(1200) }
    }
}

/// One set, and its machines that are not being deleted.
#[derive(Default)]
pub(crate) struct Roll {
    pub name: String,
    pub replicas: usize,
    pub machines: usize,
    pub running: usize,
    pub failed: usize,
    pub create_time: Option<Time>,
    pub is_established: bool,
    /// When the latest of this was seen.
    pub seen_time: Option<Time>,
}

/// All of a fleet's machines that are not being deleted, in sets or not.
pub(crate) struct Census {
    pub sets: Vec<Roll>,
    pub control_plane: ControlPlane,
    pub total: usize,
    pub running: usize,
    pub starting: usize,
    pub deleting: usize,
    pub healthy: usize,
    pub suspect: usize,
    pub unhealthy: usize,
    /// Some of each.
    pub not_running: Vec<Machine>,
    pub not_healthy: Vec<Machine>,
    pub looping_sets: Vec<String>,
    pub failing_hosts: Vec<String>,
}

/// Why the gate is not passed, and whether it never can be.
struct Failure {
    message: String,
    is_hopeless: bool,
}

impl Gate {
    fn check(self, census: &Census) -> Option<Failure> {
        let sum = |field: fn(&Roll) -> usize| census.sets.iter().map(field).sum::<usize>();
        let (expected, running) = (sum(|set| set.replicas), sum(|set| set.running));
        let needed = if expected > 1 { expected.min(self.minimum.into()) } else { 0 };
        let mut parts: Vec<_> = census.control_plane.problem().map(str::to_owned).into_iter().collect();
        let miscounted: Vec<_> = census.sets.iter().filter(|set| set.machines != set.replicas).collect();
        if !miscounted.is_empty() {
            let each =
                miscounted.iter().map(|set| format!("{} has {} of {} machines", set.name, set.machines, set.replicas));
            parts.push(format!("The set {}.", enumerate(each, miscounted.len())));
        }
        if running < needed {
            parts.push(format!("{running} of {expected} machines are running, and {needed} must be."));
        }
        if parts.is_empty() {
            return None;
        }
        let of_control_plane =
            census.not_running.iter().filter(|machine| census.control_plane.has_member(&machine.name));
        let of_sets = census.not_running.iter().filter(|machine| !machine.machine_set.is_empty());
        let waited_for: Vec<_> = of_control_plane.chain(of_sets).collect();
        let causes = waited_for.iter().take(10).map(|machine| {
            format!(
                "{} is {} ({}): {}",
                machine.name,
                machine.phase().as_str_name(),
                machine.reason,
                clip(machine.message.clone(), 300)
            )
        });
        parts.extend(causes.chain((waited_for.len() > 10).then(|| "More are in not_running.".to_owned())));
        let too_many_failed = expected.saturating_sub(sum(|set| set.failed)) < needed;
        let control_plane_failed = matches!(census.control_plane, ControlPlane::Down { have_all_failed: true, .. });
        Some(Failure { message: parts.join(" "), is_hopeless: too_many_failed || control_plane_failed })
    }

    /// `now` is the time through which every change to the fleet has been seen.
    pub(crate) fn decide(self, mut fleet: FleetStatus, census: Census, now: Time) -> Update<FleetStatus> {
        let is_established = census.sets.iter().any(|set| set.is_established);
        fleet.latched |= is_established && census.control_plane.problem().is_none();
        let failure = self.check(&census).filter(|_| !fleet.latched);
        // Passing says that there is no other set, and that needs proof.
        let seen = census.sets.iter().map(|set| set.seen_time.unwrap_or(now)).max();
        // Sets of no machines have nothing to wait for, but the control plane's first Machine may be yet to come.
        let seen = seen.filter(|_| fleet.latched || !matches!(census.control_plane, ControlPlane::Unknown));
        fleet.pass_time = fleet.pass_time.or(seen).filter(|_| failure.is_none() && (fleet.latched || seen.is_some()));
        fleet.latched |= fleet.pass_time.is_some_and(|passed| now >= passed);

        let starts = census.sets.iter().filter_map(|set| set.create_time).chain(census.control_plane.start_time());
        let overdue = starts.min().map(|began| began + self.grace);
        let (phase, reason, message, deadline) = match failure {
            Some(Failure { message, is_hopeless: true }) => (Phase::Degraded, "MachinesFailed", message, None),
            Some(Failure { message, .. }) if Some(now) >= overdue => {
                (Phase::Degraded, "BootstrapTimeout", message, None)
            }
            Some(Failure { message, .. }) => (Phase::Initializing, "Initializing", message, overdue),
            None if fleet.latched => (Phase::Available, "Initialized", "Its bootstrap is over.".to_owned(), None),
            None if seen.is_none() => {
                (Phase::Available, "NoMachineSets", "It has no machine sets to wait for.".to_owned(), None)
            }
            None => (
                Phase::Initializing,
                "Initializing",
                "Enough machines are running, and Muster is confirming that.".to_owned(),
                fleet.pass_time,
            ),
        };
        (fleet.phase, fleet.reason, fleet.message) = (phase.into(), reason.to_owned(), message);
        set_conditions(&mut fleet, &census, now);

        let troubles = |machines: Vec<Machine>| machines.into_iter().map(trouble).collect();
        let record = FleetStatus {
            create_time: fleet.create_time.or(Some(now)),
            expected_count: count(census.sets.iter().map(|set| set.replicas).sum()),
            machine_count: count(census.total),
            running_count: count(census.running),
            healthy_count: count(census.healthy),
            unhealthy_count: count(census.unhealthy),
            not_running: troubles(census.not_running),
            not_healthy: troubles(census.not_healthy),
            looping_sets: census.looping_sets,
            failing_hosts: census.failing_hosts,
            ..fleet
        };
        Update { record, since: None, deadline }
    }
}

fn trouble(Machine { namespace, name, uid, phase, health, reason, message, .. }: Machine) -> Trouble {
    Trouble { namespace, name, uid, phase, health, reason, message: clip(message, 1024) }
}

fn set_conditions(fleet: &mut FleetStatus, census: &Census, now: Time) {
    let (phase, reason, message) = (fleet.phase(), fleet.reason.clone(), fleet.message.clone());
    let Census { total, healthy, unhealthy, starting, deleting, .. } = *census;
    let (is_available, fine) = (phase == Phase::Available, ("AsExpected", String::new()));
    let initializing = (!is_available).then(|| ("Initializing", message.clone()));
    let is_scaling = starting + deleting > 0 || census.sets.iter().any(|set| set.machines != set.replicas);
    let scaling = is_scaling
        .then(|| ("Scaling", format!("Machines are coming or going: {starting} starting, {deleting} being deleted.")));
    let progress = initializing.clone().or(scaling);
    let sick =
        census.not_healthy.iter().chain(&census.not_running).filter(|machine| machine.health() == Health::Unhealthy);
    let sickness = (unhealthy > 0).then(|| {
        ("MachinesUnhealthy", format!("{unhealthy} of {total} machines are unhealthy: {}.", name_each(sick, unhealthy)))
    });
    let is_unknown = total > 0 && healthy + unhealthy + census.suspect == 0;
    let hindrance = initializing.clone().or(sickness.clone()).or(progress.clone());
    let degraded = (phase == Phase::Degraded).then(|| (reason.as_str(), message.clone()));

    for (name, holds, (reason, message)) in [
        ("Available", Some(is_available), initializing.unwrap_or((&reason, message.clone()))),
        ("Progressing", Some(progress.is_some()), progress.unwrap_or(fine.clone())),
        ("Degraded", Some(degraded.is_some()), degraded.unwrap_or(fine.clone())),
        ("Upgradeable", Some(hindrance.is_none()), hindrance.unwrap_or(fine)),
        match sickness {
            Some(cause) => ("MachinesHealthy", Some(false), cause),
            None if is_unknown => ("MachinesHealthy", None, ("NoVerdict", "No machine can be judged.".to_owned())),
            None => (
                "MachinesHealthy",
                Some(true),
                ("AsExpected", format!("{healthy} of {total} machines are healthy, and none is unhealthy.")),
            ),
        },
    ] {
        set_condition(&mut fleet.conditions, name, holds, (reason.to_owned(), message), Some(now));
    }
}

/// A fleet of which nothing is known yet.
pub(crate) fn pending(mut fleet: FleetStatus) -> FleetStatus {
    (fleet.reason, fleet.message) = ("NotListed".to_owned(), "Muster has not listed the machines yet.".to_owned());
    for name in ["Available", "Progressing", "Degraded", "Upgradeable", "MachinesHealthy"] {
        set_condition(&mut fleet.conditions, name, None, (fleet.reason.clone(), fleet.message.clone()), None);
    }
    FleetStatus { phase: Phase::Pending.into(), ..fleet }
}

/// Takes back what would be a guess now that Muster cannot see the fleet.
pub(crate) fn withhold(fleet: &mut FleetStatus, since: Option<Time>) {
    for name in ["Upgradeable", "MachinesHealthy"] {
        let cause = ("Stale".to_owned(), "Muster's view of the machines is stale.".to_owned());
        set_condition(&mut fleet.conditions, name, None, cause, since);
    }
    fleet.not_running.iter_mut().chain(&mut fleet.not_healthy).for_each(|machine| machine.set_health(Health::Unknown));
}

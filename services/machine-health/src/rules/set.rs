//! What every set reports, tracked or managed: its counts, and whether its replacements keep failing.

use std::time::Duration;

use muster_api::{
    Time,
    store::MachineSetState,
    v1::{
        Machine, MachineSet,
        machine::{self, Health},
        machine_set::{Phase, Replacement},
    },
};
use muster_model::{Kind, Observed, Seen, Update, set_condition, track};
use muster_text::sentence;

use super::{Reason, count, health::failure, is_staying, name_each};
use crate::record::Sets;

/// A machine and two replacements that all failed are a loop.
const LOOP: i32 = 3;
/// A replacement that stays healthy this long ends a streak.
const RECOVERY: Duration = Duration::from_secs(1800);
const REPLACEMENTS_KEPT: usize = 10;

/// How many failures in a row came before a machine that was created at `time`.
pub(super) fn streak_before(set: &MachineSet, time: Option<Time>) -> i32 {
    streak_among(&set.replacements, set.recover_time, time)
}

fn streak_among(replacements: &[Replacement], recovered: Option<Time>, time: Option<Time>) -> i32 {
    let counts = |earlier: &&Replacement| time_of(earlier) > recovered && time_of(earlier) <= time;
    replacements.iter().filter(counts).map(|earlier| earlier.streak).max().unwrap_or(0)
}

fn time_of(replacement: &Replacement) -> Option<Time> {
    replacement.failure.as_ref()?.time
}

/// Notes the members that were deleted when they were not working. Returns when the streak would be over.
fn note_replacements(set: &mut MachineSet, members: &[Machine], now: Option<Time>) -> Option<Time> {
    let mut failed: Vec<_> = members
        .iter()
        .filter_map(|machine| machine.deletion.as_ref().filter(|it| it.failed).zip(Some(machine)))
        .collect();
    failed.sort_by_key(|(deletion, machine)| (deletion.time, &machine.uid));
    for (deletion, machine) in failed {
        let is_its = |known: &Replacement| known.failure.as_ref().is_some_and(|it| it.machine_uid == machine.uid);
        let is_forgotten =
            set.replacements.len() >= REPLACEMENTS_KEPT && deletion.time <= set.replacements.first().and_then(time_of);
        if let Some(place) = set.replacements.iter().position(is_its) {
            // An earlier failure may have been learned of since.
            let streak = streak_among(&set.replacements[..place], set.recover_time, machine.create_time);
            set.replacements[place].streak = set.replacements[place].streak.max(streak.saturating_add(1));
        } else if !is_forgotten {
            let cause = machine.last_failure.as_ref().filter(|_| machine.managed);
            let (reason, message) =
                cause.map_or((&deletion.reason, &deletion.message), |cause| (&cause.reason, &cause.message));
            let streak = streak_before(set, machine.create_time).saturating_add(1);
            set.replacements
                .push(Replacement { failure: Some(failure(machine, reason, message, deletion.time)), streak });
            set.replacements.sort_by_key(time_of);
            set.replacements.drain(..set.replacements.len().saturating_sub(REPLACEMENTS_KEPT));
        }
    }

    let last = set.replacements.last().and_then(time_of).filter(|last| Some(*last) > set.recover_time)?;
    let successors = members.iter().filter(|machine| is_staying(machine) && machine.create_time >= Some(last));
    let healthy_since = successors
        .filter(|machine| machine.health() == Health::Healthy)
        .filter_map(|machine| machine.health_time)
        .min();
    let over = healthy_since.map(|since| since.max(last) + RECOVERY).or((set.replicas == 0).then_some(last))?;
    if now < Some(over) {
        return Some(over);
    }
    set.recover_time = Some(last);
    None
}

/// Brings a living set's status in line with its members, ended ones included. `trouble` is a reason that the
/// members do not show.
pub(crate) fn tally(
    mut set: MachineSet,
    members: &[Machine],
    trouble: Option<(String, String)>,
    now: Option<Time>,
) -> Update<MachineSet> {
    let deadline = note_replacements(&mut set, members, now);
    let staying: Vec<_> = members.iter().filter(|machine| is_staying(machine)).collect();
    let others: Vec<_> = staying.iter().copied().filter(|machine| machine.health() != Health::Healthy).collect();
    let in_phase = |phase| count(members.iter().filter(|machine| machine.phase() == phase).count());
    (set.machine_count, set.healthy_count) = (count(staying.len()), count(staying.len() - others.len()));
    (set.running_count, set.deleting_count) = (in_phase(machine::Phase::Running), in_phase(machine::Phase::Deleting));

    let worst =
        set.replacements.iter().filter(|found| time_of(found) > set.recover_time).max_by_key(|found| found.streak);
    let looping = worst.filter(|worst| worst.streak >= LOOP).map(|Replacement { failure, streak }| {
        let last = failure.clone().unwrap_or_default();
        let message = format!(
            "{streak} machines in a row have failed and been deleted. The last was {}: {}",
            last.machine, last.message
        );
        ("ReplacementLoop".to_owned(), message)
    });
    let no_loop = || ("NoLoop".to_owned(), "Its replacements do not keep failing.".to_owned());
    set_condition(
        &mut set.conditions,
        "ReplacementLoop",
        looping.is_some(),
        looping.clone().unwrap_or_else(no_loop),
        now,
    );

    let is_ready = set.healthy_count == set.replicas && set.machine_count == set.replicas && set.deleting_count == 0;
    let reason = match () {
        () if is_ready => "Ready",
        () if others.iter().any(|machine| machine.reason == Reason::InsufficientResources) => "InsufficientResources",
        () if others.iter().any(|machine| machine.health() == Health::Unhealthy || machine.ever_healthy) => {
            "MachinesUnhealthy"
        }
        () => "Scaling",
    };
    let progress = format!("{} of {} machines are healthy", set.healthy_count, set.replicas);
    let message = match set.deleting_count {
        _ if !others.is_empty() => {
            format!("{progress}. These are not: {}.", name_each(others.iter().copied(), others.len()))
        }
        0 => format!("{progress}."),
        deleting => format!("{progress}, and {deleting} being deleted."),
    };
    let readiness = (reason.to_owned(), message);
    set_condition(&mut set.conditions, "Ready", is_ready, readiness.clone(), now);
    (set.reason, set.message) = trouble.or(looping).unwrap_or(readiness);
    Update { record: set, since: None, deadline }
}

/// A managed set that has just been created.
pub(crate) fn submitted(set: MachineSet, now: Time) -> MachineSet {
    let (reason, message) = ("Scaling".to_owned(), "It has just been created.".to_owned());
    MachineSet { phase: Phase::Active.into(), reason, message, managed: true, edit_time: Some(now), ..set }
}

/// A managed set whose deletion is asked for, or asked for again. A pause would hold that up.
pub(crate) fn begin_deletion(mut set: MachineSet, keep_hosts: bool) -> MachineSet {
    if set.phase() == Phase::Active {
        set.set_phase(Phase::Deleting);
        (set.reason, set.message) = ("Deleting".to_owned(), "It is being deleted.".to_owned());
    }
    MachineSet { keep_hosts, paused: false, ..set }
}

pub(super) fn end(set: MachineSet, message: &str, time: Option<Time>) -> Update<MachineSet> {
    let (reason, message) = ("Deleted".to_owned(), message.to_owned());
    Update::new(MachineSet { phase: Phase::Deleted.into(), reason, message, end_time: time, ..set }, time)
}

/// Decides the record of a MachineSet of OpenShift or Cluster API.
pub(crate) fn track_set(
    record: Option<MachineSet>,
    source: &Seen<MachineSetState>,
    members: &[Machine],
    now: Option<Time>,
) -> Option<Update<MachineSet>> {
    let follow = |set: MachineSet, source: &Observed<MachineSetState>| {
        if Sets::is_final(&set) {
            return Update::new(set, None);
        }
        let MachineSetState { replicas, fleet, error, .. } = source.state.clone();
        let (phase, trouble) = match source.deletion_began() {
            Some(_) => (Phase::Deleting, Some(("Deleting".to_owned(), "The MachineSet is being deleted.".to_owned()))),
            None => (
                Phase::Active,
                error.map(|error| ("SetError".to_owned(), sentence("Its controller reports an error", &error.message))),
            ),
        };
        let set = MachineSet { phase: phase.into(), replicas, fleet, source: Some(source.reference()), ..set };
        let update = tally(set, members, trouble, now);
        if source.is_deleted() {
            end(update.record, "The MachineSet was deleted.", source.deletion_began())
        } else {
            update
        }
    };
    let lose = |set, reason, message| MachineSet { phase: Phase::Lost.into(), reason, message, ..set };
    track::<Sets, _>(record, source, follow, lose)
}

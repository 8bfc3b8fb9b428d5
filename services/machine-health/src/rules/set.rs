//! What every set reports, tracked or managed: its counts, and whether its replacements keep failing.
//!
//! A *streak* is a number of machines that failed in a row, each created after the previous one was deleted.

use std::time::Duration;

use muster_api::{
    Time,
    store::MachineSetState,
    v1::{
        Machine, MachineSet,
        machine::{self, Deletion, Health},
        machine_set::{Phase, Replacement},
    },
};
use muster_filter::Selector;
use muster_model::{Kind, Proof, Seen, Update, kinds::Sets, set_condition, track};
use muster_text::sentence;

use super::{
    machine::{failure, is_active},
    objects::{MachineObject, SetObject},
    reason::{ConditionType, Reason},
    summary::{count, list_machines},
};

/// A streak of this length is a replacement loop: a machine and its two replacements have all failed.
const LOOP_STREAK: i32 = 3;
/// A replacement that stays healthy this long ends a streak.
const RECOVERY: Duration = Duration::from_secs(1800);
const REPLACEMENTS_KEPT: usize = 10;

/// Decides the record of a MachineSet of OpenShift or Cluster API.
pub(crate) fn decide_tracked(
    record: Option<MachineSet>,
    source: &Seen<MachineSetState>,
    members: &[Machine],
    proof: Proof,
) -> Option<Update<MachineSet>> {
    let follow = |set: MachineSet, source: &SetObject| {
        if Sets::is_final(&set) {
            return Update::new(set, None);
        }
        let MachineSetState { replicas, fleet, error, .. } = source.state.clone();
        let error = error.map(|error| ("SetError", sentence("Its controller reports an error", &error.message)));
        let (phase, own_reason) = match source.deletion_began() {
            Some(_) => (Phase::Deleting, Some(("Deleting", "The MachineSet is being deleted.".to_owned()))),
            None => (Phase::Active, error),
        };
        let set = MachineSet { phase: phase.into(), replicas, fleet, source: Some(source.reference()), ..set };
        let update = update_status(set, members, own_reason, proof);
        if source.is_deleted() {
            return end(update.record, "The MachineSet was deleted.", source.deletion_began());
        }
        update
    };
    let end_as_lost = |set, reason, message| MachineSet { phase: Phase::Lost.into(), reason, message, ..set };
    track::<Sets, _>(record, source, follow, end_as_lost)
}

/// The set that is about to adopt a Machine with no owner: the only set whose selector matches the Machine.
pub(crate) fn adopter<'a>(machine: &MachineObject, sets: &'a [SetObject]) -> Option<&'a SetObject> {
    let mut matching = sets.iter().filter(|set| {
        let selector = set.state.selector.as_ref().filter(|text| !text.is_empty());
        let selects = |text: &String| text.parse::<Selector>().is_ok_and(|selector| selector.matches(&machine.labels));
        let is_in_same_place =
            set.namespace == machine.namespace && set.group == machine.group && set.state.fleet == machine.state.fleet;
        is_in_same_place && selector.is_some_and(selects)
    });
    matching.next().filter(|_| matching.next().is_none())
}

/// Updates a live set's counts, conditions and reason from its `members`, which include ended machines.
/// `own_reason` is a reason and message that come from the set itself. It overrides what the members show.
pub(super) fn update_status(
    mut set: MachineSet,
    members: &[Machine],
    own_reason: Option<(&str, String)>,
    proof: Proof,
) -> Update<MachineSet> {
    record_replacements(&mut set, members);
    let streak_end = end_streak_if_recovered(&mut set, members, proof);

    let active = members.iter().filter(|machine| is_active(machine));
    let not_healthy: Vec<_> = active.clone().filter(|machine| machine.health() != Health::Healthy).collect();
    let in_phase = |phase| count(members.iter().filter(|machine| machine.phase() == phase).count());
    set.machine_count = count(active.count());
    set.healthy_count = set.machine_count - count(not_healthy.len());
    set.running_count = in_phase(machine::Phase::Running);
    set.deleting_count = in_phase(machine::Phase::Deleting);

    let owned = |(reason, message): (&str, String)| (reason.to_owned(), message);
    let looping = describe_loop(&set).map(|message| ("ReplacementLoop", message));
    let loop_reason = looping.clone().unwrap_or(("NoLoop", "Its replacements do not keep failing.".to_owned()));
    let is_ready = set.healthy_count == set.replicas && set.machine_count == set.replicas && set.deleting_count == 0;
    let ready_reason = describe_readiness(&set, is_ready, &not_healthy);
    let mut report = |name: ConditionType, holds: bool, reason| {
        set_condition(&mut set.conditions, name.into(), holds, owned(reason), proof.time());
    };
    report(ConditionType::ReplacementLoop, looping.is_some(), loop_reason);
    report(ConditionType::Ready, is_ready, ready_reason.clone());

    let (reason, message) = owned(own_reason.or(looping).unwrap_or(ready_reason));
    Update { record: MachineSet { reason, message, ..set }, since: None, deadline: streak_end }
}

pub(super) fn end(set: MachineSet, message: &str, time: Option<Time>) -> Update<MachineSet> {
    let (reason, message) = ("Deleted".to_owned(), message.to_owned());
    Update::new(MachineSet { phase: Phase::Deleted.into(), reason, message, end_time: time, ..set }, time)
}

/// The reason and message of the Ready condition.
fn describe_readiness(set: &MachineSet, is_ready: bool, not_healthy: &[&Machine]) -> (&'static str, String) {
    let reason = if is_ready {
        "Ready"
    } else if not_healthy.iter().any(|machine| machine.reason == Reason::InsufficientResources) {
        "InsufficientResources"
    } else if not_healthy.iter().any(|machine| machine.health() == Health::Unhealthy || machine.ever_healthy) {
        "MachinesUnhealthy"
    } else {
        "Scaling"
    };
    let progress = format!("{} of {} machines are healthy", set.healthy_count, set.replicas);
    let message = if !not_healthy.is_empty() {
        format!("{progress}. These are not: {}.", list_machines(not_healthy.iter().copied(), not_healthy.len()))
    } else if set.deleting_count == 0 {
        format!("{progress}.")
    } else {
        format!("{progress}, and {} being deleted.", set.deleting_count)
    };
    (reason, message)
}

fn describe_loop(set: &MachineSet) -> Option<String> {
    let since_recovery = set.replacements.iter().filter(|replacement| time_of(replacement) > set.recover_time);
    let Replacement { failure, streak } = since_recovery.max_by_key(|replacement| replacement.streak)?;
    let last = failure.clone().unwrap_or_default();
    let what = format!("{streak} machines in a row have failed and been deleted");
    (*streak >= LOOP_STREAK).then(|| format!("{what}. The last was {}: {}", last.machine, last.message))
}

/// Adds to `replacements` each member that had failed when it was deleted.
fn record_replacements(set: &mut MachineSet, members: &[Machine]) {
    let mut failed: Vec<(&Deletion, &Machine)> =
        members.iter().filter_map(|machine| Some((machine.deletion.as_ref()?, machine))).collect();
    failed.retain(|(deletion, _)| deletion.failed);
    failed.sort_by_key(|(deletion, machine)| (deletion.time, &machine.uid));
    for (deletion, machine) in failed {
        let is_for_machine = |known: &Replacement| known.failure.iter().any(|known| known.machine_uid == machine.uid);
        let is_full = set.replacements.len() >= REPLACEMENTS_KEPT;
        let is_too_old = is_full && deletion.time <= set.replacements.first().and_then(time_of);
        if let Some(index) = set.replacements.iter().position(is_for_machine) {
            // Muster may have learned of an earlier failure since, which makes this streak longer.
            let before = streak_among(&set.replacements[..index], set.recover_time, machine.create_time);
            let known = &mut set.replacements[index];
            known.streak = known.streak.max(before.saturating_add(1));
        } else if !is_too_old {
            let failure = match machine.last_failure.as_ref().filter(|_| machine.managed) {
                Some(last) => failure(machine, &last.reason, &last.message, deletion.time),
                None => failure(machine, &deletion.reason, &deletion.message, deletion.time),
            };
            let streak = streak_before(set, machine.create_time).saturating_add(1);
            set.replacements.push(Replacement { failure: Some(failure), streak });
            set.replacements.sort_by_key(time_of);
            set.replacements.drain(..set.replacements.len().saturating_sub(REPLACEMENTS_KEPT));
        }
    }
}

/// Ends the streak once a replacement has been healthy for long enough, or the set is scaled to zero.
/// If that is still to come, returns its time.
fn end_streak_if_recovered(set: &mut MachineSet, members: &[Machine], proof: Proof) -> Option<Time> {
    let last_failure = set.replacements.last().and_then(time_of).filter(|last| Some(*last) > set.recover_time)?;
    let successors = members.iter().filter(|machine| is_active(machine) && machine.create_time >= Some(last_failure));
    let healthy_successors = successors.filter(|machine| machine.health() == Health::Healthy);
    let end = match healthy_successors.filter_map(|machine| machine.health_time).min() {
        Some(healthy_since) => healthy_since.max(last_failure) + RECOVERY,
        None if set.replicas == 0 => last_failure,
        None => return None,
    };
    if !proof.reaches(end) {
        return Some(end);
    }
    set.recover_time = Some(last_failure);
    None
}

/// The length of the streak that came before a machine created at `time`.
pub(super) fn streak_before(set: &MachineSet, time: Option<Time>) -> i32 {
    streak_among(&set.replacements, set.recover_time, time)
}

fn streak_among(replacements: &[Replacement], recover_time: Option<Time>, time: Option<Time>) -> i32 {
    let counts = |earlier: &&Replacement| time_of(earlier) > recover_time && time_of(earlier) <= time;
    replacements.iter().filter(counts).map(|earlier| earlier.streak).max().unwrap_or(0)
}

fn time_of(replacement: &Replacement) -> Option<Time> {
    replacement.failure.as_ref()?.time
}

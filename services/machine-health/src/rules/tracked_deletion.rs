//! A tracked Machine that is being deleted, and whether it had failed before the deletion began.
//!
//! The recorded health is the best guide, but may be out of date: Muster may have been down, or a feed behind. So the
//! recorded health counts only if the objects do not contradict it. The Node's readiness counts only with proof.

use std::time::Duration;

use muster_api::{
    Time,
    v1::{
        Machine,
        machine::{Deletion, Health, Phase},
    },
};
use muster_causes::Departure;
use muster_model::Update;
use muster_text::{sentence, show_duration};

use super::{
    health::HealthStatus, leaving, node_link::NodeLink, objects::MachineObject, reason::Reason,
    situation::TrackedSituation,
};

/// The reasons of a machine that has no Node yet.
const STARTING: [Reason; 6] = [
    Reason::InsufficientResources,
    Reason::Provisioning,
    Reason::HostError,
    Reason::ProvisioningTimeout,
    Reason::AwaitingNode,
    Reason::NodeStartupTimeout,
];
const UNREADY: [Reason; 2] = [Reason::NodeNotReady, Reason::NodeNotReadyTimeout];

/// A deletion time is not believed if it is further ahead of the store's clock than this.
/// [`settle_failure`] waits for proof of that time, and the store cannot prune tombstones meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// A deletion that takes longer than this is a problem.
const STUCK_AFTER: Duration = Duration::from_secs(30 * 60);

/// A reason and a message.
type Explanation = (String, String);

/// The Node and the host are being taken down on purpose, so the machine's health is not evaluated again.
pub(super) fn follow(situation: &TrackedSituation, mut machine: Machine, source: &MachineObject) -> Update<Machine> {
    if machine.deletion.is_none() {
        machine.deletion = Some(new_deletion(situation, &machine, source));
    }
    match &situation.node_link {
        NodeLink::Node(node) => machine.node = Some(node.reference()),
        NodeLink::Gone(node, time) => {
            machine.node = Some(node.clone());
            machine.node_delete_time = *time;
        }
        _ => machine.node = machine.node.or(source.state.node.clone()),
    }
    if source.is_deleted() || machine.health() == Health::Unspecified {
        machine.set_health(Health::Unknown);
    }
    let began = machine.deletion.as_ref().and_then(|deletion| deletion.time);
    machine.end_time = began.max(source.observe_time).filter(|_| source.is_deleted());
    let mut update = settle_failure(situation, machine);
    note_if_stuck(situation, &mut update, source);
    update
}

/// Marks a deletion that has lasted too long, and says which step it waits for.
fn note_if_stuck(situation: &TrackedSituation, update: &mut Update<Machine>, source: &MachineObject) {
    let machine = &mut update.record;
    let is_deleting = machine.phase() == Phase::Deleting;
    let Some(deletion) = &mut machine.deletion else { return };
    let due = deletion.time.filter(|_| is_deleting).map(|began| began + STUCK_AFTER);
    deletion.stuck = due.is_some_and(|due| situation.machine_proof.reaches(due));
    if !deletion.stuck {
        update.deadline = update.deadline.or(due);
        return;
    }
    let step = source.state.deletion_obstacle.clone().unwrap_or_default();
    let what = format!("The Machine has been deleting for over {}", show_duration(STUCK_AFTER));
    machine.reason = Reason::DeletionStuck.to_string();
    machine.message = sentence(what, if step.message.is_empty() { &step.reason } else { &step.message });
    update.since = due;
}

/// The deletion as it looks when first seen. An unready Node does not set `failed` here, because that needs proof.
fn new_deletion(situation: &TrackedSituation, machine: &Machine, source: &MachineObject) -> Deletion {
    let state = &source.state;
    let latest_believed = source.observe_time.map(|seen| seen + LONGEST_WAIT);
    let began = source.deletion_began().filter(|began| Some(*began) <= latest_believed).or(source.observe_time);
    let unready = unready_before(situation, began);

    let was_unready = Reason::is_among(&machine.reason, &UNREADY);
    let has_started_since = Reason::is_among(&machine.reason, &STARTING) && state.node.is_some();
    let is_outdated = has_started_since || (was_unready && unready.is_none());
    let had_fault = matches!(machine.health(), Health::Suspect | Health::Unhealthy) && machine.health_time < began;
    let recorded = (had_fault && !is_outdated).then(|| (machine.reason.clone(), machine.message.clone()));

    let error = HealthStatus::of_controller_error(source).map(|error| (error.reason, error.message));
    let shown_by_object = if state.check_failed.is_some() {
        Some(explain(Reason::HealthCheckFailed, "A MachineHealthCheck found it unhealthy."))
    } else {
        (state.node.is_none() && machine.node.is_none()).then(|| explain(Reason::AwaitingNode, "It never had a Node."))
    };
    let failed = error.is_some() || shown_by_object.is_some() || (recorded.is_some() && !was_unready);
    let (reason, message) = recorded.or(error).or(unready).or(shown_by_object).unwrap_or_else(no_failure);
    Deletion { time: began, reason, message, failed, ..Deletion::default() }
}

/// Decides whether the Node was unready when the deletion began, once the proof reaches that time. That may be after
/// the record has ended. Also sets the record's reason and message.
pub(super) fn settle_failure(situation: &TrackedSituation, mut machine: Machine) -> Update<Machine> {
    let mut deletion = machine.deletion.take().unwrap_or_default();
    let deadline = deletion.time.filter(|began| !deletion.failed && !situation.evaluator.proof.reaches(*began));
    if !deletion.failed && deadline.is_none() {
        let unready = unready_before(situation, deletion.time);
        deletion.failed = unready.is_some();
        if deletion.failed != Reason::is_among(&deletion.reason, &UNREADY) {
            (deletion.reason, deletion.message) = unready.unwrap_or_else(no_failure);
        }
    }
    if let Some(words) = situation.neighbours.lack_of_capacity.as_ref().filter(|_| machine.provision_time.is_none()) {
        (deletion.reason, deletion.message) =
            explain(Reason::InsufficientResources, &sentence("It could not be launched", words));
    }
    let kind = machine.source.as_ref().map_or("Machine", |source| &source.kind);
    let what = format!("The {kind} {} deleted", if machine.phase() == Phase::Deleted { "was" } else { "is being" });
    machine.reason = Reason::MachineDeleted.to_string();
    let mut message = if deletion.failed {
        sentence(format!("{what}, and was not working"), &deletion.message)
    } else {
        sentence(what, "")
    };
    leaving::add_cause(&mut message, &mut machine, situation.neighbours.departure);
    machine.message = message;
    let since = machine.end_time.or(deletion.time);
    Update { record: Machine { deletion: Some(deletion), ..machine }, since, deadline }
}

fn unready_before(situation: &TrackedSituation, time: Option<Time>) -> Option<Explanation> {
    // These take a working Node away, and the Node may stop before its Machine is deleted.
    let was_taken = matches!(situation.neighbours.departure, Some(Departure::Shutdown | Departure::SpotInterruption));
    let was_unready = situation.unready_since.is_some() && situation.unready_since < time && !was_taken;
    was_unready.then(|| explain(Reason::NodeNotReady, "The Node was not ready."))
}

fn no_failure() -> Explanation {
    explain(Reason::MachineDeleted, "")
}

fn explain(reason: Reason, message: &str) -> Explanation {
    (reason.to_string(), message.to_owned())
}
